"""A real Dask cluster of two processes."""

import os
import signal
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from biology import linked_calls
from distributed import Client, LocalCluster
from eigenstream.dask import PCA
from sklearn import decomposition
from support import close, exact, fenced, lapack, lists, named, residuals, rows, save

pytestmark = pytest.mark.xdist_group("dask")
X = rows(900, 6) + 100
SCORES = decomposition.PCA(2, svd_solver="full").fit_transform(X)


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    scratch = str(tmp_path_factory.mktemp("dask"))
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=scratch,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as local,
        Client(local),
    ):
        yield


@pytest.mark.parametrize("steps", [{}, {"standardize": True, "clip": 99}, {"method": "gram"}])
def test_covariates(steps):
    load, site = np.arange(900.0) ** 2, np.arange(900) // 200
    frame = pd.DataFrame(
        named(X + np.outer(load, range(6))) | {"load": load, "site": [f"s{s}" for s in site]}
    )
    model = PCA(2, regress="site,load", **steps).fit(dd.from_pandas(frame, npartitions=3))
    left = residuals(X, np.column_stack([load, np.eye(5)[site]]))
    close(model.explained_variance_, lapack(left / (left.std(axis=0, ddof=1) if "clip" in steps else 1))[:2])


def test_pruning():
    counts, steps = linked_calls(90, 1300), dict(prune=0.3, prune_window=50, missing="mean")
    fitted, local = PCA(2, **steps).fit(da.from_array(counts, (40, 1300))), PCA(2, **steps).fit(counts)
    assert fitted.summary_["feature_names"] == local.summary_["feature_names"]
    assert local.summary_["features"] < 1000
    close(fitted.explained_variance_, local.explained_variance_)


@pytest.mark.parametrize("missing", ["pairwise", "em"])
def test_gaps(missing):
    x = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    fitted = PCA(2, missing=missing).fit(da.from_array(x, (200, 6)))
    local = PCA(2, missing=missing).fit(x)
    close(fitted.explained_variance_, local.explained_variance_, 1e-6)
    close(fitted.transform(da.from_array(x, (200, 6))).compute(), local.transform(x), atol=1e-5)


@pytest.mark.parametrize("chunks", [(900, 6), (37, 4), ((0, 1, 899, 0), 6)])
def test_arrays(chunks):
    x = da.from_array(X, chunks)
    fitted = PCA(2).fit(x)
    scores = fitted.transform(x)
    assert isinstance(scores, da.Array) and scores.shape == (900, 2)
    close(scores.compute(), SCORES, atol=1e-9)
    close(fitted.inverse_transform(scores).compute(), fitted.inverse_transform(SCORES))
    close(fitted.partial_fit(x).explained_variance_, lapack(np.vstack([X, X]))[:2])


def test_frames_keep_their_index():
    frame = dd.from_pandas(pd.DataFrame(named(X), index=np.arange(900) * 3).assign(label="a"), npartitions=11)
    frame = frame[frame.index.to_series() >= 300]
    scores = PCA(2, exclude="label").fit_transform(frame)
    assert isinstance(scores, dd.DataFrame) and list(scores.columns) == ["pca0", "pca1"]
    close(scores.compute(), decomposition.PCA(2, svd_solver="full").fit_transform(X[100:]), atol=1e-9)
    assert scores.compute().index.tolist() == list(range(300, 2700, 3))


def test_a_column_of_vectors():
    frame = dd.read_parquet(
        save("x.parquet", {"v": lists(X)}, row_group_size=200).resolve(), split_row_groups=True
    )
    close(PCA(2).fit_transform(frame).compute(), SCORES, atol=1e-9)


def test_the_second_pass_runs_on_the_cluster():
    x = rows(900, 6, 1e-14)
    gappy = np.vstack([x, np.full((3, 6), np.nan)])
    fitted = PCA(missing="drop").fit(da.from_array(gappy, (100, 6)))
    close(fitted.explained_variance_, exact(x))
    assert (fitted.summary_["passes"], fitted.summary_["rows_dropped"]) == (2, 3)
    with pytest.raises(ValueError, match="missing"):
        PCA().fit(da.from_array(gappy, (100, 6)))


def test_rows_count_once_after_a_worker_is_killed():
    mark = Path("happened").resolve()

    def dying(block, block_id=None):
        if block_id[0] == 9 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    fitted = PCA().fit(da.from_array(X, (50, 6)).map_blocks(dying, meta=X[:0]))
    assert mark.exists() and fitted.n_samples_ == 900
    close(fitted.explained_variance_, lapack(X))


def test_the_example_in_the_docs():
    exec(fenced("docs/clusters.md", "python")[1], names := {})
    assert names["scores"].shape == (10_000, 5)


@pytest.mark.parametrize(
    ("method", "shape"), [("gram", (60, 5000)), ("krylov", (900, 300)), (None, (60, 5000))]
)
def test_the_routes_for_wide_data(method, shape):
    x = np.random.default_rng(0).normal(size=shape) / np.arange(1, shape[1] + 1)
    model = PCA(3, method=method).fit(da.from_array(x, chunks=((0, 25, shape[0] - 25), 2000)))
    close(model.transform(x).var(axis=0, ddof=1), lapack(x)[:3])
    assert model.summary_["method"] == (method or "gram")


def test_the_median_total_is_that_of_all_chunks():
    counts = np.random.default_rng(0).poisson(np.linspace(1, 30, 900)[:, None], (900, 6)).astype(float) + 1
    totals = counts.sum(axis=1, keepdims=True)
    fitted = PCA(2, row_total="median", log1p=True).fit(da.from_array(counts, (100, 6)))
    assert fitted.summary_["row_total"] == np.median(totals)
    close(fitted.explained_variance_, lapack(np.log1p(counts / totals * np.median(totals)))[:2])


def test_a_sample_is_drawn_from_all_chunks():
    x = np.column_stack([np.arange(900.0), X[:, 0]])
    fitted = PCA(1, sample=200).fit(da.from_array(x, (100, 2)))
    assert fitted.n_samples_ == 200 and abs(fitted.mean_[0] - 450) < 80


def test_calibrated_limits_flag_the_stated_share():
    x = np.random.default_rng(0).standard_t(3, (4000, 6))
    fitted = PCA(2, calibrate=True, confidence=0.95).fit(da.from_array(x, (500, 6)))
    limits, scores = fitted.summary_["control_limits"], fitted.transform(x)
    t2 = (scores**2 / fitted.explained_variance_).sum(axis=1)
    q = ((x - fitted.inverse_transform(scores)) ** 2).sum(axis=1)
    assert abs(np.mean((t2 > limits["t2"]) | (q > limits["q"])) - 0.05) < 0.002
