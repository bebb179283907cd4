"""Markers of missing values, and columns that are missing in every row."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from support import close, lapack, lists, named, rows, save, scores

X = rows(60, 5).round(3)
ROUTES = ["covariance", "gram", "krylov"]


def write(name, x):
    if name.endswith(".csv"):
        return save(name, pd.DataFrame(named(x)).to_csv(index=False))
    return save(name, {"e": lists(x)} if name.startswith("vectors") else x)


def with_empty(x):
    return np.insert(x, [1, 4], np.nan, axis=1)


@pytest.mark.parametrize("method", ROUTES)
@pytest.mark.parametrize("name", ["x.csv", "x.parquet", "x.npy", "x.npz", "vectors.arrow"])
def test_a_marker_matches_by_value_in_every_format(es, name, method):
    x = X.copy()
    x[5, 1] = -999
    flags = ("--na=-999", "-k", 2, "--method", method)
    es.fails("fit", write(name, x), *flags, saying="missing")
    close(es.variances(name, *flags, "--missing", "drop"), lapack(np.delete(x, 5, axis=0))[:2], 1e-6)
    x[5, 1] = np.delete(x[:, 1], 5).mean()
    close(es.variances(name, *flags, "--missing", "mean"), lapack(x)[:2], 1e-6)


def test_the_model_and_its_export_keep_the_marker(plain):
    x = X.copy()
    x[5, 1] = -999
    plain("fit", save("x.npy", x), "--na=-999", "--missing", "mean", "-k", 2, "-o", "m")
    plain("transform", "m", "x.npy", "-o", "marked.npy")
    plain("transform", "m", save("gap.npy", np.where(x == -999, np.nan, x)), "-o", "filled.npy")
    close(np.load("marked.npy"), np.load("filled.npy"))
    plain("export", "m", "--to", "onnx", "-o", "m.onnx", "--dtype", "f64")
    session = onnxruntime.InferenceSession("m.onnx")
    close(session.run(None, {session.get_inputs()[0].name: x})[0], np.load("filled.npy"), atol=1e-12)


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
@pytest.mark.parametrize("method", ROUTES)
@pytest.mark.parametrize("name", ["x.csv", "x.parquet", "x.npy", "x.npz", "vectors.parquet"])
def test_an_empty_column_is_left_out_and_named(es, name, method, missing):
    flags = ("-k", 2, "--method", method, "--missing", missing)
    summary = es.fit(write(name, with_empty(X)), *flags, "-o", "m")
    close(summary["explained_variance"], lapack(X)[:2], 1e-6)
    assert (summary["rows"], len(summary["empty_columns"])) == (60, 2)
    es("transform", "m", name, "-o", "y.parquet")
    assert list(pd.read_parquet("y.parquet")) in (["pc1", "pc2"], ["e"])
    es("transform", "m", name, "-o", "y.npy")
    close(np.load("y.npy").var(axis=0, ddof=1), lapack(X)[:2], 1e-6)


def test_a_transform_says_what_it_dropped(es):
    x = X.copy()
    es("fit", save("x.parquet", x), "--missing", "drop", "-o", "m")
    x[:4, 3] = np.nan
    assert es.json("transform", "m", save("x.parquet", x), "-o", "y.parquet")["rows_dropped"] == 4
    kept = scores("y.parquet")
    x[:, 3] = np.nan
    es.fails("transform", "m", save("x.parquet", x), "-o", "y.parquet", saying="c3")
    np.testing.assert_array_equal(scores("y.parquet"), kept)
