"""Row totals and logarithms, as NumPy computes them, through every front end and export."""

import json

import dask.array
import numpy as np
import onnxruntime
import pytest
import scipy.sparse
from eigenstream import PCA
from eigenstream.dask import PCA as DaskPCA
from safetensors import safe_open
from support import close, lapack, save

X = np.random.default_rng(0).poisson(np.linspace(0.05, 0.6, 30), (200, 30)).astype(float)
X[7] = 0
PREPARED = np.log1p(X * 1e4 / np.maximum(X.sum(axis=1, keepdims=True), 1))
FLAGS = ("--row-total", "1e4", "--log1p")


@pytest.mark.parametrize("method", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("name", ["x.parquet", "x.npz"])
def test_both_steps_in_their_order(es, name, method):
    summary = es.fit(save(name, X), *FLAGS, "-k", 4, "--method", method, "-o", "m")
    close(summary["explained_variance"], lapack(PREPARED)[:4], 1e-6)
    assert (summary["row_total"], summary["log1p"]) == (1e4, True)
    es("transform", "m", name, "-o", "y.npy")
    close(np.load("y.npy").var(axis=0, ddof=1), lapack(PREPARED)[:4], 1e-5)
    close(
        es.json("evaluate", "m", name, "-k", 4)["results"][0]["explained_variance_ratio"],
        sum(summary["explained_variance_ratio"]),
        1e-5,
    )


def test_the_total_is_over_the_features_and_states_keep_the_steps(plain):
    for part in (0, 1):
        data = save(f"{part}.npy", np.c_[X, X[:, 0] + 9][part::2])
        plain("accumulate", data, *FLAGS, "--exclude", 30, "-o", f"{part}.state")
    close(plain.variances("0.state", "1.state", "-o", "m"), lapack(PREPARED))
    for path in ("m", "0.state"):
        assert json.loads(safe_open(path, "np").metadata()["eigenstream"])["version"] == 3
    assert plain.json("show", "0.state")["row_total"] == 1e4 and "logarithms" in plain("show", "0.state")
    plain("accumulate", "1.npy", "--row-total", 1, "--log1p", "--exclude", 30, "-o", "other")
    plain.fails("fit", "0.state", "other", saying=["--row-total 10000", "--row-total 1 "])


def test_inverse_undoes_the_logarithm(plain):
    plain("fit", save("x.npy", X), "--log1p", "-o", "m"), plain("transform", "m", "x.npy", "-o", "y.npy")
    plain("inverse", "m", "y.npy", "-o", "back.npy")
    close(np.load("back.npy"), X, atol=1e-12)


def test_float32_keeps_small_differences_of_large_values(plain):
    x = (X + 1e6).astype("f4")
    close(plain.variances(save("x.npy", x), "--log1p"), lapack(np.log1p(x.astype(float))), 1e-5)
    plain("fit", "x.npy", "--log1p", "-o", "m"), plain("transform", "m", "x.npy", "-o", "y.npy")
    assert np.load("y.npy").dtype == "f4"


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_what_the_steps_refuse(es, name):
    x = X.copy()
    x[7, [3, 11]] = 1, -1
    es.fails("fit", save(name, x), "--log1p", saying=[name, "index 7", "'11'", "--log1p"])
    es.fails("fit", name, "--row-total", 1, saying=[name, "index 7", "sum to 0"])
    for flags in (("--missing", "mean"), ("--normalize",)):
        es.fails("fit", name, "--row-total", 1, *flags, saying="--row-total", status=2)


@pytest.mark.parametrize(("kind", "tolerance"), [("f32", 1e-4), ("f64", 1e-11)])
@pytest.mark.parametrize(("flags", "unit"), [(FLAGS, 1), (("--log1p", "--missing", "mean"), 1e-9)])
def test_onnx_has_the_steps_and_linear_maps_refuse_them(plain, kind, tolerance, flags, unit):
    x = X * unit
    x[3, 5] = np.nan if "mean" in flags else 0
    (
        plain("fit", save("x.npy", x), *flags, "-k", 5, "-o", "m"),
        plain("transform", "m", "x.npy", "-o", "y.npy"),
    )
    plain("export", "m", "--to", "onnx", "--dtype", kind, "-o", "m.onnx")
    [found] = onnxruntime.InferenceSession("m.onnx").run(
        None, {"x": x.astype("f4" if kind == "f32" else "f8")}
    )
    close(found, np.load("y.npy"), atol=tolerance * unit)
    plain.fails("export", "m", "--to", "npz", "-o", "m.npz", saying=[flags[0], "onnx"])


def test_python_and_dask():
    steps = {"row_total": 1e4, "log1p": True}
    fitted = PCA(4, **steps).fit(scipy.sparse.csr_array(X))
    others = [
        PCA(4, **steps).partial_fit(X[:9]).partial_fit(X[9:]),
        DaskPCA(4, **steps).fit(dask.array.from_array(X, 50)),
    ]
    for estimator in (fitted, *others):
        close(estimator.explained_variance_, lapack(PREPARED)[:4])
    fitted.save("m")
    assert steps.items() <= PCA.load("m", **steps).get_params().items()
    for changed in ({"row_total": 5}, {"log1p": False}, {"normalize": True}):
        with pytest.raises(ValueError, match=next(iter(changed))):
            PCA.load("m", **changed)
    with pytest.raises(ValueError, match='row_total=1 can.t be used with missing="mean"'):
        PCA(row_total=1, missing="mean").fit(X)
