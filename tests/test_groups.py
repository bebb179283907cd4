"""Fits by groups, from the command line and from Python."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from eigenstream import PCA, GroupedPCA
from support import close, lapack, lists, named, rows, save

X = rows(900, 4)
KEYS = np.arange(900) % 3


def test_the_commands(es):
    save("x.parquet", {"unit": KEYS, "v": lists(X.astype("f4"))})
    job = ("fit", "x.parquet", "--group-by", "unit", "-k", 2)
    summary = es.json(*job, "-o", "models")
    assert [group["key"] for group in summary["groups"]] == ["0", "1", "2"] and "Groups    3, by unit" in es(
        "show", "models"
    )
    close(es.json("show", "models", "--group", 1)["explained_variance"], lapack(X[1::3])[:2], 1e-5)
    es("transform", "models", "x.parquet", "-k", 1, "--keep", "", "-o", "y.npy")
    close(np.load("y.npy")[2::3].var(ddof=1), lapack(X[2::3])[0], 1e-5)
    es("export", "models", "--group", 1, "--to", "csv", "-o", "1.csv")
    es.fails("export", "models", "--to", "csv", "-o", "1.csv", saying="--group", status=2)
    es.fails("show", "models", "--group", 5, saying=["'5'", "'2'"])
    es.fails("fit", "x.parquet", "--align", "models", saying="--group-by", status=2)
    assert es.json(*job, "--dry-run")["method"] == "covariance"

    save("x.parquet", {"unit": KEYS, "v": lists((X + 9 * (KEYS == 2)[:, None]).astype("f4"))})
    status, out, err = es.attempt(*job, "--align", "models", "--max-shift", 3, "-o", "models", "--json")
    assert (
        status == 3
        and "group '2'" in err
        and "group '1'" not in err
        and "drift" in json.loads(out)["groups"][0]
    )
    assert es.json("show", "models")["groups"] == summary["groups"]


def test_the_estimator(plain):
    frame = pd.DataFrame({**named(X), "unit": pd.Categorical.from_codes(KEYS, ["a", "b", "c"])})
    fitted = pickle.loads(pickle.dumps(GroupedPCA(PCA(2), "unit").fit(frame)))
    close(fitted.groups_["b"].explained_variance_, lapack(X[1::3])[:2])
    close(fitted.transform(frame)[1::3], fitted.groups_["b"].transform(frame[1::3]), atol=1e-12)
    (
        fitted.save("models"),
        frame.to_parquet("x.parquet"),
        plain("transform", "models", "x.parquet", "-o", "y.npy"),
    )
    close(np.load("y.npy"), GroupedPCA.load("models").transform("x.parquet"), atol=1e-12)
    assert fitted.transform_to(frame, "y.parquet", outliers=True)["rows"] == 900
    assert fitted.align(fitted)["c"]["max_angle_degrees"] < 1e-5
    with pytest.raises(ValueError, match="'z'.*skip_new_groups"):
        fitted.transform(frame.assign(unit="z"))
    with pytest.raises(ValueError, match="group_by"):
        PCA(options={"group_by": "unit"}).fit(frame)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_whole_number_is_one_key_in_any_type(es, suffix):
    for name, part, kind in [("a", slice(450), int), ("b", slice(450, None), float)]:
        frame = pd.DataFrame(named(X[part]) | {"unit": KEYS[part].astype(kind)})
        getattr(frame, f"to_{suffix}")(f"{name}.{suffix}", index=False)
    flags = "--group-by", "unit", "--cache", "cache"
    assert es.fit(f"b.{suffix}", *flags, "-o", "floats")["groups"][0]["key"] == "0.0"
    groups = es.fit(f"a.{suffix}", f"b.{suffix}", *flags)["groups"]
    assert [(group["key"], group["rows"]) for group in groups] == [("0", 300), ("1", 300), ("2", 300)]
    assert es.json("transform", "floats", f"a.{suffix}", "-o", "y.csv")["rows"] == 450
