"""The estimator, against scikit-learn's."""

import copy
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import duckdb
import joblib
import netCDF4
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.sparse
from eigenstream import PCA, IncrementalPCA
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from support import ROOT, close, exact, lapack, lists, named, rows, save

X = rows(400, 7) + 5
FRAME = pd.DataFrame(named(X))
ATTRIBUTES = "components explained_variance explained_variance_ratio singular_values mean noise_variance"


@estimator_checks.parametrize_with_checks([PCA(), IncrementalPCA(2, whiten=True)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "set_output_transform",
        "set_output_transform_pandas",
        "set_output_transform_polars",
        "transformer_get_feature_names_out_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid")
def test_its_checks_of_names(name):
    getattr(estimator_checks, f"check_{name}")("PCA", PCA(2))


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("kept", [None, 3, np.int64(3), 0.8, "mle"])
def test_a_change_of_import(kept, whiten):
    ours, theirs = (kind(kept, whiten=whiten, svd_solver="full").fit(X) for kind in (PCA, decomposition.PCA))
    for name in [*ATTRIBUTES.split(), "n_components", "n_features_in", "n_samples"]:
        close(getattr(ours, name + "_"), getattr(theirs, name + "_"), atol=1e-11)
    close(ours.transform(X), theirs.transform(X), atol=1e-10)
    close(ours.inverse_transform(ours.transform(X)), theirs.inverse_transform(theirs.transform(X)))
    theirs.whiten = False
    close(ours.score_samples(X), theirs.score_samples(X))
    close(ours.get_precision(), theirs.get_precision(), atol=1e-9)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    assert set(ours.get_params()) >= {*theirs.get_params(), *decomposition.IncrementalPCA().get_params()}


@pytest.mark.parametrize("batch", [1, 3, 150])
def test_partial_fit_is_exact_at_any_batch_size(batch):
    ours, theirs = IncrementalPCA(5), decomposition.IncrementalPCA(5).fit(X + 1e6)
    for start in range(0, len(X), batch):
        ours.partial_fit(X[start : start + batch] + 1e6)
        with pytest.raises(ValueError, match='row 2.*missing="drop"'):
            ours.partial_fit(X[:2] * [[1], [np.nan]])
    close(ours.explained_variance_, exact(X + 1e6)[:5])
    close(ours.var_, theirs.var_, 1e-8)
    assert ours.n_samples_seen_ == 400


def test_fits_go_on_merge_and_travel(plain):
    first, second = PCA(3).fit(X[:100]).partial_fit(X[100:150]), PCA(3).partial_fit(X[150:300])
    second = pickle.loads(pickle.dumps(second)).partial_fit(X[300:])
    close(first.merge(second).explained_variance_, lapack(X)[:3])
    with pytest.raises(ValueError, match="twice"):
        first.merge(copy.deepcopy(second))
    first.save("model"), first.save_state("state")
    close(plain.variances("state"), lapack(X))
    plain("transform", "model", save("x.npy", X), "-o", "y.npy")
    close(PCA.load("model").transform("x.npy"), np.load("y.npy"))
    close(PCA.load("state", n_components=2).partial_fit(X).explained_variance_, lapack(np.vstack([X, X]))[:2])
    with pytest.raises(ValueError, match="save_state"):
        PCA.load("model").partial_fit(X)


def on_disk():
    return np.load(save("x.npy", X), mmap_mode="r")


HOLDERS = {
    "list": X.tolist,
    "fortran": lambda: np.asfortranarray(X),
    "strided": lambda: np.repeat(X, 2, axis=1)[:, ::2],
    "big-endian": lambda: X.astype(">f8"),
    "memmap": on_disk,
    "csr": lambda: scipy.sparse.csr_array(X),
    "coo": lambda: scipy.sparse.coo_matrix(X),
    "path": lambda: save("x.parquet", X),
    "paths": lambda: [str(save("a.npy", X[:9])), save("b.npy", X[9:])],
    "pandas": lambda: FRAME.set_index(np.arange(400) ** 2),
    "pandas over rows": lambda: pd.DataFrame(X, columns=list("abcdefg"), copy=False),
    "pandas without names": lambda: pd.DataFrame(X),
    "pandas nullable": lambda: FRAME.astype("Float64"),
    "polars": lambda: polars.DataFrame(named(X)),
    "polars lazy": lambda: polars.scan_parquet(save("x.parquet", X, row_group_size=70)),
    "pyarrow data set": lambda: pyarrow.dataset.dataset(save("x.parquet", X, row_group_size=70)),
    "pyarrow": lambda: pa.concat_tables([pa.table(named(X[:9])), pa.table(named(X[9:]))]),
    "vectors": lambda: pa.table({"id": np.arange(400), "v": lists(X)}),
    "reader": lambda: pa.table(named(X)).to_reader(50),
    "duckdb": lambda: duckdb.connect().read_parquet(str(save("x.parquet", X))),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.filterwarnings("error")
def test_whatever_holds_the_rows(holder):
    fitted = PCA(3).fit(HOLDERS[holder]())
    close(fitted.explained_variance_, lapack(X)[:3])
    close(fitted.transform(HOLDERS[holder]()), decomposition.PCA(3).fit_transform(X), atol=1e-10)
    close(PCA(3).partial_fit(HOLDERS[holder]()).mean_, X.mean(axis=0))


def test_tables_and_queries_get_their_second_pass():
    x = rows(500, 6, 1e-14)
    frame, table = polars.DataFrame(named(x)), pa.table(named(x))
    for holder in (
        x,
        frame,
        frame.lazy(),
        pyarrow.dataset.dataset(table),
        duckdb.connect().from_arrow(table),
    ):
        fitted = PCA().fit(holder)
        close(fitted.explained_variance_, exact(x))
        assert fitted.summary_["passes"] == 2
    with pytest.raises(ValueError, match="only once"):
        PCA().fit_transform(HOLDERS["reader"]())


def test_frames_go_by_name_and_say_what_they_ignore():
    frame = FRAME.assign(label="a", weight=np.arange(400) % 3)
    with pytest.warns(UserWarning, match="label"):
        fitted = PCA(2, counts="weight").fit(frame)
    close(fitted.explained_variance_, lapack(np.repeat(X, np.arange(400) % 3, axis=0))[:2])
    close(fitted.transform(FRAME[FRAME.columns[::-1]]), fitted.transform(frame))
    with pytest.warns(UserWarning, match="feature names"):
        close(fitted.transform(X), fitted.transform(frame))
    with pytest.raises(ValueError, match="'c6'"):
        fitted.transform(FRAME.drop(columns="c6"))
    close(PCA(2).fit(X).transform(FRAME), PCA(2).fit_transform(X))


def test_the_command_lines_options(plain):
    x = np.ma.masked_greater(X, 6.5)
    ours = PCA(
        0.9, standardize=True, center=False, missing="mean", exclude=["1", "2"], memory="200M", threads=3
    ).fit(x)
    flags = "--variance 0.9 --standardize --no-center --missing mean --exclude 1,2".split()
    close(ours.explained_variance_, plain.variances(save("x.npy", x.filled(np.nan)), *flags))
    close(
        PCA(options={"raw": "f64", "width": 7}).fit(save("x.bin", X.tobytes())).explained_variance_, lapack(X)
    )
    wide = scipy.sparse.random(80, 3000, density=0.01, format="csr", rng=0)
    for holder, method in (
        (wide, "krylov"),
        (wide, "gram"),
        (wide.toarray(), "krylov"),
        (wide.toarray(order="F"), None),
    ):
        close(PCA(4, method=method, tol=1e-10).fit(holder).explained_variance_, lapack(wide.toarray())[:4])
    fitted = PCA(2).fit(FRAME)
    assert fitted.transform_to(FRAME.assign(id=7), "y.parquet", outliers=True, dtype="f4")[
        "carried_columns"
    ] == ["id"]
    assert (
        fitted.evaluate(FRAME, [2])["results"][0]["k"] == 2
        and fitted.align(fitted)["max_angle_degrees"] < 1e-6
    )
    fitted.export("a.npz", "npz"), fitted.report("page.html", FRAME)
    assert np.load("a.npz")["A"].shape == (2, 7) and "<svg" in Path("page.html").read_text()


def test_errors_are_pythons():
    for kind, saying, attempt in [
        (FileNotFoundError, "absent", lambda: PCA().fit("absent.parquet")),
        (MemoryError, "raise memory", lambda: PCA(memory="1M").fit(X)),
        (ValueError, "largest possible n_components is 7", lambda: PCA(8).fit(X)),
        (ValueError, "missing", lambda: PCA(missing="skip").fit(X)),
        (NotFittedError, "not fitted", lambda: PCA().transform(X)),
    ]:
        with pytest.raises(kind, match=saying):
            attempt()


def test_in_a_search():
    search = GridSearchCV(make_pipeline(PCA(), Ridge(1e-6)), {"pca__n_components": [1, 7]}, cv=2).fit(
        FRAME, X[:, 0] - X[:, 5]
    )
    assert search.best_params_ == {"pca__n_components": 7} and search.best_score_ > 0.999


@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_are_not_copied(order):
    x = np.asarray(rows(100_000, 20), "f4", order)
    PCA(2).fit(x[:9])
    tracemalloc.start()
    scores = PCA(2).fit_transform(x)
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < x.nbytes / 10 and scores.dtype == "f4" and scores.flags.writeable


def test_other_threads_run_and_ctrl_c_stops_a_fit():
    started, batch = threading.Event(), pa.record_batch(named(X))

    def for_ever():
        while True:
            started.set()
            yield batch

    threading.Thread(
        target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT), daemon=True
    ).start()
    previous, estimator = signal.signal(signal.SIGINT, signal.default_int_handler), PCA()
    try:
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(pa.RecordBatchReader.from_batches(batch.schema, for_ever()))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not hasattr(estimator, "components_")


COUNT_THREADS = """
import json, os, sys
import pyarrow as pa
from eigenstream import PCA

batch, counts = pa.record_batch({"x": [1.0, 2.0], "y": [0.0, 3.0]}), []

def batches():
    for _ in range(100):
        counts.append(len(os.listdir("/proc/self/task")))
        yield batch

PCA(threads=json.loads(sys.argv[1])).fit(pa.RecordBatchReader.from_batches(batch.schema, batches()))
print(max(counts))
"""


def test_omp_num_threads_sets_the_default_threads():
    def threads_in_use(asked):
        command = [sys.executable, "-c", COUNT_THREADS, asked]
        return int(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}))

    assert threads_in_use("null") == threads_in_use("1") < threads_in_use("3")


def test_joblib_workers_keep_to_their_share_of_the_threads():
    def threads_in_use(asked):
        return int(subprocess.check_output([sys.executable, "-c", COUNT_THREADS, asked]))

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        default, one = joblib.Parallel(2)(joblib.delayed(threads_in_use)(asked) for asked in ("null", "1"))
    assert default == one


def test_the_wheel_installs_the_command():
    command = [Path(sys.executable).with_name("eigenstream"), "fit"]
    assert b"178" in subprocess.check_output([*command, ROOT / "data/wine.parquet"])
    assert subprocess.run([*command, "absent"], capture_output=True).returncode == 1


def test_options_that_need_files_are_refused_for_a_frame():
    frame = pd.DataFrame(named(X)).assign(day=1)
    for options in ({"where": "day=1"}, {"align": "m"}, {"align": "m", "max_drift": 5}, {"delimiter": ";"}):
        with pytest.raises(ValueError, match="align|only to files"):
            PCA(2, options=options).fit(frame)


def test_load_applies_a_parameter_or_refuses_it():
    fitted = PCA(4).fit(X)
    fitted.save("m")
    close(PCA.load("m", n_components=2).transform(X), fitted.transform(X)[:, :2])
    for level in (0.5, 0.999):
        PCA.load("m", confidence=level).transform_to(X, "y.parquet", outliers=True)
        close(pd.read_parquet("y.parquet")["outlier"].mean(), 1 - level, atol=0.08)
    for parameters in ({"n_components": 5}, {"whiten": True}):
        with pytest.raises(ValueError):
            PCA.load("m", **parameters)


def test_a_netcdf_variable_keeps_its_mask():
    with netCDF4.Dataset("x.nc", "w") as file:
        axes = [file.createDimension(name, size) for name, size in zip("rc", X.shape, strict=True)]
        variable = file.createVariable("v", "f8", axes, fill_value=1e20)
        variable[:] = np.ma.masked_array(X, np.arange(X.size).reshape(X.shape) == 9)
        close(PCA(missing="drop").fit(variable).explained_variance_, lapack(np.delete(X, 1, axis=0)))
        with pytest.raises(ValueError, match="missing"):
            PCA().fit(variable)


def test_frames_as_pipelines_make_them():
    frame = pd.DataFrame(named(X))
    chosen = PCA(2, columns=frame.columns[:3]).fit(frame)
    close(chosen.explained_variance_, lapack(X[:, :3])[:2])
    assert (
        list(chosen.feature_names_in_) == list(frame) and len(chosen.get_feature_names_out(list(frame))) == 2
    )
    dummies = pd.get_dummies(frame.assign(kind=list("wxyz") * 100), sparse=True)
    close(PCA(3).fit(dummies).explained_variance_, lapack(dummies.to_numpy(float))[:3])


SWAP = """
import eigenstream, sklearn.decomposition as module
module.PCA, module.IncrementalPCA = eigenstream.PCA, eigenstream.IncrementalPCA
"""
# These assert a message, a private name, or a limit of scikit-learn's that we don't have. The score
# differs because scikit-learn's changes with `whiten`, and a likelihood should not.
NOT_FOR_US = """test_sparse_pca_solver_error test_pca_validation test_n_components_mle_error test_pca_score
test_pca_svd_solver_auto test_fit_mle_too_few_samples test_incremental_pca_sparse
test_incremental_pca_validation test_incremental_pca_set_params""".split()


def test_scikit_learns_own_tests():
    save("swap.py", SWAP)
    modules = [f"sklearn.decomposition.tests.{name}" for name in ("test_pca", "test_incremental_pca")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "swap", "--tb=no", "-rf", "--pyargs", *modules]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    failed = re.findall(r"^FAILED \S*::(\w+)", report, re.MULTILINE)
    assert set(failed) <= set(NOT_FOR_US) and len(failed) <= 35, report
    assert int(re.search(r"(\d+) passed", report)[1]) > 350


FOREIGN_FAULT = """
import ctypes, os, signal, numpy, eigenstream
signal.signal(signal.SIGBUS, lambda *_: print("theirs"))
numpy.save("x.npy", numpy.random.default_rng(0).normal(size=(200_000, 8)))
eigenstream.PCA().fit("x.npy")
def handler():
    action = ctypes.create_string_buffer(256)
    ctypes.CDLL(None).sigaction(signal.SIGBUS, None, action)
    return action.raw[:8]
ours = handler()
for _ in range(2):
    os.kill(os.getpid(), signal.SIGBUS)
print(handler() == ours)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the handler through the C library")
def test_a_bus_error_that_is_not_ours_is_passed_on_each_time():
    done = subprocess.run([sys.executable, "-c", FOREIGN_FAULT], capture_output=True, text=True)
    assert done.stdout.split() == ["theirs", "theirs", "True"], done.stderr


def test_pickles_of_format_version_2_open():
    """They are a whitened fit and a partial fit of these rows, and an estimator that is not fitted."""
    x = np.array([[3.0, 3], [-3, -3], [1, -1], [-1, 1]])
    fitted, summed, fresh = pickle.loads((ROOT / "tests/fixtures/estimators-v2.pickle").read_bytes())
    close(fitted.transform(x[:1]), [[1.5**0.5]])
    close(summed.explained_variance_, [12])
    close(summed.partial_fit(x).explained_variance_, [72 / 7])
    assert fresh.get_params() == PCA(2).get_params()


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "i4"])
@pytest.mark.parametrize("options", [{}, {"whiten": True, "log1p": True}, {"columns": "2,0,1,3,4,5,6"}])
def test_one_vector_scores_as_it_does_in_a_large_array(dtype, options):
    x = np.tile(abs(X) * 10, (200, 1)).astype(dtype)
    pca = PCA(3, **options).fit(x)
    many = pca.transform(x)
    for few in (x[5:6], np.asfortranarray(x[5:8]), x[5:7, ::-1].copy()[:, ::-1]):
        scores = pca.transform(few)
        assert scores.dtype == many.dtype and np.array_equal(scores, many[5 : 5 + len(few)])


@pytest.mark.parametrize("shape", [(9001, 130), (331, 2500)])
def test_calls_that_share_out_a_short_array_and_reuse_its_map(shape):
    x = (np.random.default_rng(0).standard_normal(shape) + 3).astype("f4").astype("f8")
    pca = PCA(9, threads=5).fit(x)
    expected = (x - pca.mean_) @ pca.components_.T
    for dtype, tolerance in [("f4", 1e-4), ("f8", 1e-11), ("f4", 1e-4)]:
        scores = pca.transform(x.astype(dtype))
        assert scores.dtype == dtype and np.abs(scores - expected).max() < tolerance
    assert np.array_equal(scores, PCA(9, threads=1).fit(x).transform(x.astype("f4")))
    assert np.allclose(pca.outliers(x)["t2"], (expected**2 / pca.explained_variance_).sum(axis=1), 1e-9, 0)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("rank", [12, 150, 299])
def test_a_few_components_come_with_the_whole_rank(dtype, rank):
    random = np.random.default_rng(rank)
    axes = np.linalg.qr(random.standard_normal((300, rank)))[0]
    x = random.standard_normal((2000, rank)) @ axes.T * 10 ** random.uniform(-2, 2, 300)
    assert PCA(3).fit(x.astype(dtype)).rank_ == rank


def test_one_bad_vector_gets_the_usual_error():
    pca = PCA(3).fit(X)
    with pytest.raises(ValueError, match="NaN"):
        pca.transform(np.full((1, 7), np.nan))
    with pytest.raises(ValueError, match="features"):
        pca.transform(X[:1, :6])


def test_rows_added_after_a_fit_are_exact_or_refused():
    x = np.r_[np.full((1, 7), -1e7), X]
    for estimator in (PCA, IncrementalPCA):
        close(estimator().fit(x[:200]).partial_fit(x[200:]).explained_variance_, lapack(x), 1e-8)
    large = np.random.default_rng(0).standard_normal((9000, 500))
    large[0] = -1e7
    close(
        IncrementalPCA(3).fit(large[:-5]).partial_fit(large[-5:]).explained_variance_, lapack(large)[:3], 1e-8
    )
    pca = pickle.loads(pickle.dumps(PCA(3).fit(large[:-5])))
    for attempt in (
        lambda: pca.partial_fit(large[-5:]),
        lambda: PCA(3).merge(pca),
        lambda: pca.save_state("s"),
    ):
        with pytest.raises(ValueError, match="IncrementalPCA"):
            attempt()
    close(pca.explained_variance_, lapack(large[:-5])[:3], 1e-8)
    close(PCA(3).fit(large[1:-5]).partial_fit(large[-5:]).explained_variance_, lapack(large[1:])[:3])


def test_the_summary_is_what_show_prints(plain):
    pca = PCA(2).fit(FRAME)
    pca.save("model")
    assert pca.summary_.keys() == plain.json("show", "model").keys()


def test_pinned_columns_and_calibrated_limits():
    PCA().fit(FRAME).save("model")
    files = [save("a.parquet", X[:200]), save("b.parquet", named(X[200:, :6]) | {"new": X[200:, 0]})]
    pca = PCA(2, columns_from="model", missing="mean", calibrate=True).fit(files)
    close(pca.explained_variance_, lapack(np.c_[X[:, :6], np.r_[X[:200, 6], [X[:200, 6].mean()] * 200]])[:2])
    assert pca.summary_["calibrated"] and pca.summary_["ignored_columns"] == ["new"]
    with pytest.raises(ValueError, match="calibrate"):
        PCA(2, calibrate=True).partial_fit(X).transform(X)
