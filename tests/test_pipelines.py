"""The Python package in someone's pipeline: iterables, tensors, small scores and TruncatedSVD."""

import ctypes
import sqlite3
import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from eigenstream import PCA, FaultyBatchError, GroupedPCA, TruncatedSVD
from sklearn import decomposition
from sklearn.utils.estimator_checks import check_estimator
from support import close, lapack, named, rows, save

X = rows(600, 8)


class Tensor:
    """An array that offers only DLPack. With `code`, its values get that kind of number."""

    def __init__(self, array, code=None):
        self.array, self.code, self.shape = array, code, array.shape

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self):
        class Head(ctypes.Structure):
            _fields_ = [
                ("data", ctypes.c_void_p),
                ("device_and_rank", ctypes.c_int32 * 3),
                ("code", ctypes.c_uint8),
            ]

        capsule = self.array.__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(Head), ctypes.py_object, ctypes.c_char_p)
        if self.code:
            pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(
                capsule, b"dltensor"
            ).contents.code = self.code
        return capsule


KINDS = {
    "arrays": np.asarray,
    "lists": np.ndarray.tolist,
    "tensors": lambda part: [Tensor(part.reshape(2, -1, 8))],
    "sparse": scipy.sparse.csr_array,
    "pandas": lambda part: pd.DataFrame(named(part)),
    "polars": lambda part: pl.DataFrame(named(part)),
    "arrow": lambda part: pa.record_batch(named(part)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_batches_of_any_kind(kind):
    parts = np.split(X, [2, 100, 102, 400] if kind in ("lists", "tensors") else [0, 2, 100, 100])
    fitted = PCA(3).fit(map(KINDS[kind], parts))
    close(fitted.explained_variance_, lapack(X)[:3])
    close(fitted.transform(map(KINDS[kind], parts)), PCA(3).fit_transform(X), atol=1e-9)


def test_batches_are_drawn_on_the_callers_thread_and_may_reuse_their_array():
    database, cells = sqlite3.connect(":memory:"), np.empty((20, 8))

    def batches():
        for part in np.split(X, 30):
            database.execute("select 1")
            cells[:] = part
            yield cells

    close(PCA(3).fit(batches()).explained_variance_, lapack(X)[:3])


def test_many_batches_and_wide_ones_are_not_held():
    PCA(2).fit(iter([X]))
    tracemalloc.start()
    assert PCA(2).fit(X for _ in range(3000)).n_samples_ == 3000 * len(X)
    assert tracemalloc.get_traced_memory()[1] < 3000 * X.nbytes / 4
    tracemalloc.stop()
    wide = np.random.default_rng(0).normal(size=(40, 30_000))
    close(PCA(2, memory="300M").fit(iter(np.split(wide, 4))).explained_variance_, lapack(wide)[:2])


def test_bad_batches():
    def broken():
        yield X
        raise KeyError("the source is gone")

    with pytest.raises(KeyError, match="is gone"):
        PCA(2).fit(broken())
    for batches, words in [
        ([X, X[:, :5]], "other columns"),
        ([X.astype("f4"), X], "wider types"),
        ([X, np.nan * X] + [X] * 500, "missing"),
        ([], "no rows"),
    ]:
        with pytest.raises(ValueError, match=words):
            PCA(2).fit(iter(batches))
    with pytest.raises(ValueError, match="only once"):
        PCA(2).fit_transform(iter([X]))
    with pytest.raises(TypeError, match="several tensors"):
        PCA(2).fit(iter([(Tensor(X), Tensor(X[:, 0]))]))


def test_tensors_have_their_features_on_the_last_axis():
    narrow = X.astype(ml_dtypes.bfloat16)
    for tensor, values in [
        (Tensor(X.reshape(6, 100, 8)), X),
        (Tensor(np.asfortranarray(X)), X),
        (Tensor(narrow.view("u2").reshape(2, 3, 100, 8), code=4), narrow.astype(float)),
        (narrow, narrow.astype(float)),
    ]:
        fitted = PCA(3).fit(tensor)
        close(fitted.explained_variance_, lapack(values)[:3], 1e-5)
        close(fitted.transform(tensor), PCA(3).fit_transform(values), atol=1e-4)
        close(PCA(3).fit([tensor, tensor]).explained_variance_, lapack(np.vstack([values] * 2))[:3], 1e-5)


def test_outliers_and_small_scores_are_those_of_the_files():
    frame = pd.DataFrame(named(X), index=np.arange(600) * 2)
    fitted = PCA(7, robust=True).fit(frame)
    fitted.transform_to(frame, "y.parquet", outliers=True)
    expected = pd.read_parquet("y.parquet")[["t2", "q", "outlier", "top_feature"]].set_axis(frame.index)
    pd.testing.assert_frame_equal(fitted.outliers(frame), expected)
    assert fitted.outliers(pl.from_pandas(frame))["q"].to_list() == list(expected["q"])
    for dtype in ("i8", "bits", "f16"):
        fitted.transform_to(frame, "y.npy", dtype=dtype)
        np.testing.assert_array_equal(fitted.transform(frame, dtype=dtype), np.load("y.npy"), strict=True)
    with pytest.raises(ValueError, match="can't mark"):
        PCA(2, missing="drop").fit(X).transform(np.where(X > 1, np.nan, X), dtype="i8")


def test_a_faulty_batch_is_an_error_once_it_is_written():
    frame = pd.DataFrame(named(X)).assign(key="a")
    for fitted in (PCA(2, exclude="key").fit(frame), GroupedPCA(PCA(2), "key").fit(frame)):
        assert fitted.transform_to(frame, "y.parquet", max_shift=1)["batch"]["passed"]
        with pytest.raises(FaultyBatchError, match="'c3' changed by more than max_shift") as caught:
            fitted.transform_to(frame.assign(c3=frame["c3"] + 9), "z.parquet", max_shift=1)
        assert caught.value.report["batch"]["features"][0]["name"] == "c3"
        assert len(pd.read_parquet("z.parquet")) == 600


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, lambda x: save("x.npy", x)])
def test_truncated_svd_is_scikit_learns(form):
    x = np.maximum(X, 0)
    ours, theirs = TruncatedSVD(3).fit(form(x)), decomposition.TruncatedSVD(3, algorithm="arpack").fit(x)
    for name in ("components_", "singular_values_", "explained_variance_", "explained_variance_ratio_"):
        close(getattr(ours, name), getattr(theirs, name), 1e-8, 1e-12)
    scores = theirs.transform(x)
    close(ours.transform(form(x)), scores, atol=1e-9)
    close(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


def test_truncated_svd_passes_the_estimator_checks():
    check_estimator(TruncatedSVD())
