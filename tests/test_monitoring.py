"""--align, --outliers, and what a scheduler is told."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy import linalg, stats
from sklearn.decomposition import PCA
from support import ROOT, close, named, rows, save

NOISE = np.random.default_rng(0).normal(size=(4000, 4))


def test_signs_continue_and_the_angle_is_scipys(plain):
    for name, axis in (("old", [1.1, -1, 0, 0]), ("new", [1, -1.1, 0.2, 0])):
        save(f"{name}.parquet", NOISE[:, :1] * axis * 5 + NOISE * [0.1, 0.1, 0.1, 1])
    plain.fit("old.parquet", "-k", 2, "-o", "old")
    drift = plain.fit("new.parquet", "-k", 2, "--align", "old", "--max-drift", 20, "-o", "new")["drift"]
    old, new = (load_file(name)["components"] for name in ("old", "new"))
    close([component["cosine"] for component in drift["components"]], (old * new).sum(axis=1))
    close(drift["max_angle_degrees"], np.degrees(linalg.subspace_angles(old.T, new.T).max()))
    assert [component["flipped"] for component in drift["components"]] == [True, False]

    before = open("old", "rb").read()
    status, out, err = plain.attempt(
        "fit", "new.parquet", "-k", 2, "--align", "old", "--max-drift", 1, "-o", "old"
    )
    assert status == 3 and "cosine" in out and "--max-drift" in err
    assert open("old", "rb").read() == before and not [name for name in os.listdir() if name.startswith(".")]


def test_swaps_ties_and_a_new_column(plain):
    plain.fit(save("old.parquet", NOISE[:, :3] * [3, 2, 1]), "-k", 2, "-o", "old")
    swapped = dict(reversed(named(NOISE * [2, 3, 1, 0.1]).items()))
    drift = plain.fit(save("new.parquet", swapped), "-k", 2, "--align", "old")["drift"]
    assert [(c["matches"], c["swapped"], c["near_tie"]) for c in drift["components"]] == [
        (2, True, False),
        (1, True, False),
    ]
    assert drift["max_angle_degrees"] < 2
    assert "near tie" in plain("fit", save("tied.parquet", NOISE[:, :3] * [3, 3, 1]), "--align", "old")
    plain.fails("fit", save("other.npy", NOISE), "--align", "old", saying="none of these features")


@pytest.mark.parametrize("flags", [(), ("--whiten",), ("--standardize",)])
def test_scores_limits_and_the_top_feature(es, flags):
    x = rows(900, 7, 1e-3) + 5
    unit = x.std(axis=0, ddof=1) if "--standardize" in flags else 1
    peer = PCA(3, svd_solver="full").fit(x / unit)
    limits = es.fit(save("x.parquet", x), "-k", 3, "--confidence", 0.95, "-o", "m", *flags)["control_limits"]
    close(limits["t2"], 3 * (900**2 - 1) / (900 * 897) * stats.f.ppf(0.95**0.5, 3, 897), 1e-6)
    x[5, 2] += 9
    es("transform", "m", save("new.parquet", x), "--outliers", "-o", "y.parquet")
    out, projected = pd.read_parquet("y.parquet"), peer.transform(x / unit)
    close(out.t2, (projected**2 / peer.explained_variance_).sum(axis=1))
    close(out.q, ((x / unit - peer.inverse_transform(projected)) ** 2).sum(axis=1))
    assert (out.outlier == ((out.t2 > limits["t2"]) | (out.q > limits["q"]))).all()
    assert (out.outlier[5], out.top_feature[5]) == (True, "c2")


@pytest.mark.parametrize(
    ("width", "kept", "smallest"), [(6, 2, 0.01), (6, 6, 0.1), (100, 5, 0.3), (80, 9, 1e-9)]
)
@pytest.mark.parametrize("confidence", [0.9, 0.99])
def test_flags_fire_at_the_stated_rate(plain, width, kept, smallest, confidence):
    x = rows(160_000, width, smallest).astype("f4")
    plain.fit(save("train.npy", x[:60_000]), "-k", kept, "--confidence", confidence, "-o", "m")
    report = plain.json("transform", "m", save("new.npy", x[60_000:]), "--outliers", "-o", "y.arrow")
    close(report["outliers"] / 100_000, 1 - confidence, 0.12)


def test_limits_follow_fewer_components_and_another_confidence(plain):
    data = save("x.npy", rows(20_000, 8))
    plain.fit(data, "-o", "all"), plain.fit(data, "-k", 2, "--confidence", 0.9, "-o", "two")
    cut = plain.json("transform", "all", data, "--outliers", "-k", 2, "--confidence", 0.9, "-o", "y.arrow")
    assert cut["outliers"] == plain.json("transform", "two", data, "--outliers", "-o", "y.arrow")["outliers"]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_row_that_breaks_an_exact_dependence(plain, dtype):
    x = (np.c_[NOISE[:, :2], NOISE[:, 0] + NOISE[:, 1]] + 1e3).astype(dtype)
    plain.fit(save("x.npy", x), "--confidence", 0.999999, "-o", "m")
    x[9, 2] += 0.01
    plain("transform", "m", save("x.npy", x), "--outliers", "-o", "y.parquet")
    assert np.flatnonzero(pd.read_parquet("y.parquet").outlier).tolist() == [9]


def test_a_sensor_in_new_units_fails_the_gate(plain):
    save("old.parquet", NOISE), save("new.parquet", NOISE * [1, 1.8, 1, 1] + [0, 32, 0, 0])
    plain("fit", "old.parquet", "--standardize", "-o", "old")
    gate = ("fit", "new.parquet", "--standardize", "--align", "old", "--max-drift", 1, "-o", "new")
    status, out, err = plain.attempt(*gate, "--max-shift", 3, "--json")
    assert (status, json.loads(out)["error"]["kind"]) == (3, "drift") and not os.path.exists("new")
    assert json.loads(out)["drift"]["features"][0]["name"] == "c1" and "1.80 times" in err
    assert "'c1': its mean moved by +3" in plain(*gate, "--max-shift", 40)


def test_the_gate_refuses_a_model_without_deviations(plain):
    earlier = ROOT / "tests/fixtures/model-v1.safetensors"
    plain.fails("fit", save("x.npy", NOISE), "--align", earlier, "--max-shift", 3, saying="fit once without")


@pytest.mark.parametrize("flags", [[], ["--calibrate"]])
def test_a_transform_reports_its_share_of_outliers(plain, flags):
    data = save("x.parquet", NOISE**3)
    assert plain.fit(data, "-k", 2, *flags, "-o", "m")["calibrated"] == bool(flags)
    summary = plain.json("transform", "m", data, "--outliers", "-o", "y.parquet")
    close(summary["outlier_share"], pd.read_parquet("y.parquet")["outlier"].mean())
    close(summary["expected_outlier_share"], 0.01)
    assert (summary["outlier_share"] <= 0.01) == summary["calibrated"] == bool(flags)
    assert "against 1.00% of" in plain("transform", "m", data, "--outliers", "-o", "y.parquet")


@pytest.mark.parametrize(
    ("arguments", "status", "kind"),
    [
        (["gap.csv"], 1, "missing_value"),
        (["absent.csv"], 1, "io"),
        (["x.npy", "-k", 9], 1, "too_little_data"),
        (["x.npy", "--memory", "1M"], 1, "memory"),
        (["x.npy", "--align", "x.npy"], 1, "bad_model"),
        (["x.npy", "--passes", 0], 2, "usage"),
        (["x.npy", "--colour"], 2, "usage"),
    ],
)
def test_a_failure_is_json_too(plain, arguments, status, kind):
    save("gap.csv", "a,b\n1,2\n3,\n4,7\n"), save("x.npy", NOISE)
    found, out, err = plain.attempt("fit", *arguments, "--json")
    error = json.loads(out)["error"]
    assert (found, error["kind"]) == (status, kind) and err.startswith(f"error: {error['message']}")
