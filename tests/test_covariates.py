"""Covariates against least squares: on every route, in states, for groups, and back again."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from biology import cells
from eigenstream import PCA
from support import close, lapack, named, residuals, rows, save, scores

N = 300
RANDOM = np.random.default_rng(5)
LOAD, SITE, SHIFT = RANDOM.uniform(1e3, 2e3, N), RANDOM.integers(4, size=N), RANDOM.integers(3, size=N)
X = rows(N, 12) + np.outer(LOAD, RANDOM.normal(size=12)) + 20 * RANDOM.normal(size=(4, 12))[SITE]
X += RANDOM.normal(size=(3, 12))[SHIFT]
FACTS = {"load": LOAD, "site": [f"s{site}" for site in SITE], "shift": pd.Categorical(SHIFT)}
DESIGN = np.column_stack([LOAD, np.eye(4)[SITE], np.eye(3)[SHIFT]])
REGRESS = "--regress", "load,site,shift"
ROUTES = ["covariance", "gram", "krylov"]


def table(name="a.parquet", x=X, part=slice(None), **facts):
    return save(name, dict(pd.DataFrame(named(x) | FACTS | facts)[part].items()))


@pytest.mark.parametrize("method", ROUTES)
def test_every_route_scores_and_restores(es, method):
    fitted = es.fit(table(), *REGRESS, "-k", 12 if method != "krylov" else 4, "--method", method, "-o", "m")
    close(fitted["explained_variance"], lapack(residuals(X, DESIGN))[: fitted["components"]])
    assert fitted["regress"] == ["load", "site", "shift"] and fitted["features"] == 12
    es("transform", "m", "a.parquet", "-o", "y.parquet")
    close(scores("y.parquet").var(axis=0, ddof=1), fitted["explained_variance"], 1e-8)
    if method != "krylov":
        es("inverse", "m", "y.parquet", "-o", "back.parquet")
        close(pd.read_parquet("back.parquet")[list(named(X))], X, 1e-11)


def test_scores_without_their_covariates_give_the_residuals_and_a_note(plain):
    plain("fit", table(), *REGRESS, "-o", "m")
    plain("transform", "m", "a.parquet", "--keep", "site", "-o", "y.parquet")
    assert "'load'" in plain.json("inverse", "m", "y.parquet", "-o", "back.parquet")["notes"][0]
    close(pd.read_parquet("back.parquet")[list(named(X))], residuals(X, DESIGN) + X.mean(axis=0), 1e-11)


def test_a_narrow_table_and_a_pipe_are_read_once(es):
    text = pd.DataFrame(named(X) | FACTS | {"shift": [f"shift {shift}" for shift in SHIFT]}).to_csv(
        index=False
    )
    for fitted in (es.fit("-", *REGRESS, stdin=text.encode()), es.fit(table(), *REGRESS)):
        close(fitted["explained_variance"], lapack(residuals(X, DESIGN)))
        assert fitted["passes"] == 1


@pytest.mark.parametrize("strength", [1, 1e4])
def test_states_with_other_levels_merge_exactly(es, strength):
    """The covariates explain all but 1e-13 of the variance, which plain sums would cancel."""
    order = np.argsort(SITE, kind="stable")
    added = np.outer(LOAD, np.arange(12)) * (strength - 1)
    for place, part in enumerate(np.array_split(order, 3)):
        kept = np.isin(np.arange(N), part)
        es("accumulate", table(f"{place}.parquet", X + added, kept), *REGRESS, "-o", f"{place}.state")
    es("merge", "2.state", "0.state", "-o", "both.state")
    expected = lapack(residuals(X, DESIGN))
    close(es.variances("both.state", "1.state"), expected, 1e-9 * strength**0.5)
    close(es.variances("both.state", "1.parquet"), expected, 1e-9 * strength**0.5)
    es.fails("fit", "both.state", "--regress", "load", saying="--regress load,site,shift")


def test_the_cache_reads_only_the_new_file(plain):
    for day in range(3):
        table(f"days/{day}.parquet", part=slice(100 * day, 100 * day + 100))
        fitted = plain.fit("days", *REGRESS, "--cache", "cache")
    close(fitted["explained_variance"], lapack(residuals(X, DESIGN)))
    assert fitted["files_read"] == 1


@pytest.mark.parametrize("more", [[], ["--method", "gram"], ["--clip", 50, "--standardize"]])
def test_each_group_has_its_own_fit(es, more):
    fitted = es.fit(table(), "--group-by", "shift", "--regress", "site,load", "-k", 3, *more, "-o", "m")
    es("transform", "m", "a.parquet", "-o", "y.parquet")
    for group in fitted["groups"]:
        own = int(group["key"]) == SHIFT
        left = residuals(X[own], DESIGN[own])
        left /= left.std(axis=0, ddof=1) if "--clip" in more else 1
        close(group["explained_variance"], lapack(left)[:3])
        close(scores("y.parquet")[own].var(axis=0, ddof=1), group["explained_variance"], 1e-8)


@pytest.mark.parametrize("kind", ["f8", "f4"])
@pytest.mark.parametrize("method", ROUTES)
def test_what_the_covariates_explain_wholly_is_constant(es, method, kind):
    x = np.column_stack([rows(N, 6), np.full(N, 0.1), 0.3 * LOAD + 7, np.sqrt([2, 3, 5, 7])[SITE]]).astype(
        kind
    )
    data = table(x=x, twice=2 * LOAD + 1, flat=np.full(N, 0.7))
    regress = "--regress", "load,twice,flat,site,shift"
    fitted = es.fit(data, *regress, "--standardize", "-k", 3, "--method", method)
    left = residuals(x[:, :6], DESIGN)
    close(
        fitted["explained_variance"],
        lapack(left / left.std(axis=0, ddof=1))[:3],
        1e-9 if kind == "f8" else 1e-5,
    )
    assert fitted["constant_columns"] == ["c6", "c7", "c8"]


def test_each_feature_is_fitted_over_the_rows_that_have_it(es):
    x = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
    left = np.zeros_like(x)
    for j, seen in enumerate(~np.isnan(x.T)):
        left[seen, j] = residuals(x[seen, j], DESIGN[seen])
    close(es.variances(table(x=x), *REGRESS, "--missing", "mean"), lapack(left))
    es("fit", "a.parquet", *REGRESS, "--missing", "em", "-k", 6, "-o", "m")
    es("transform", "m", "a.parquet", "--filled", "-o", "filled.parquet")
    assert abs(pd.read_parquet("filled.parquet")[list(named(X))] - X).max().max() < 3
    es.fails(
        "accumulate", "a.parquet", *REGRESS, "--missing", "mean", "-o", "s", saying="--regress", status=2
    )


@pytest.mark.parametrize("method", ROUTES[:2])
def test_weights_and_dropped_rows(es, method):
    counts, load = np.arange(N) % 3, np.where(np.arange(N) % 10 == 4, np.nan, LOAD)
    data = table(load=load, count=counts)
    es.fails("fit", data, *REGRESS, "--method", method, saying=["'load'", "row 5", "--missing drop"])
    kept = np.repeat(np.arange(N), np.where(np.isnan(load), 0, counts))
    found = es.variances(data, *REGRESS, "--counts", "count", "--missing", "drop", "--method", method)
    close(found, lapack(residuals(X[kept], DESIGN[kept])))


def test_refusals(plain):
    plain("fit", table(), *REGRESS, "-o", "m")
    plain.fails(
        "transform", "m", table("b.parquet", site=["new"] * N), "-o", "y.csv", saying=["'new'", "'site'"]
    )
    plain.fails("transform", "m", save("c.parquet", X), "-o", "y.csv", saying="--regress")
    plain.fails("export", "m", "--to", "onnx", "-o", "m.onnx", saying="--regress")
    plain.fails("fit", "a.parquet", "--regress", "lode", saying="'lode'")
    plain.fails("fit", "a.parquet", *REGRESS, "--no-center", saying="--no-center", status=2)


@pytest.mark.parametrize("clip", [[], ["--clip", 2]])
@pytest.mark.parametrize("method", ROUTES)
def test_sparse_counts(es, method, clip):
    data = cells(200, 90)
    data.X = scipy.sparse.csr_matrix(
        data.X.multiply(np.random.default_rng(2).random(data.shape) < 0.2), dtype="f8"
    )
    data.write_h5ad("a.h5ad")
    counts = data.X.toarray()
    left = residuals(
        np.log1p(counts), np.column_stack([counts.sum(axis=1), pd.get_dummies(data.obs["kind"])])
    )
    left = np.divide(left, left.std(axis=0, ddof=1), out=np.zeros_like(left), where=counts.any(axis=0))
    steps = "--log1p", "--regress", "kind,row.total", "--standardize", *clip
    expected = lapack(left.clip(-2, 2) if clip else left)[:4]
    close(es.variances("a.h5ad", *steps, "-k", 4, "--method", method, "-o", "m"), expected, 1e-8)
    es("transform", "m", "a.h5ad", "-o", "y.parquet")
    es("transform", "m", "a.h5ad", "--outliers", "-o", "judged.parquet")
    close(scores("y.parquet").var(axis=0, ddof=1), expected, 1e-7)
    close(scores("judged.parquet"), scores("y.parquet"), atol=1e-9)
    if method == "covariance" and not clip:
        for shard in (0, 1):
            es("accumulate", "a.h5ad", *steps[:3], "--shard", f"{shard}/2", "-o", f"{shard}.state")
        close(es.variances("0.state", "1.state", "--standardize", "-k", 4), expected, 1e-8)


def test_the_model_is_the_same_on_any_number_of_threads(es):
    for threads in (1, 3):
        es("fit", table(), *REGRESS, "--clip", 3, "--standardize", "--threads", threads, "-o", f"m{threads}")
    assert open("m1", "rb").read() == open("m3", "rb").read()


def test_frames_in_python():
    frame = pd.DataFrame(named(X) | FACTS)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        whole = PCA(3, regress=["load", "site", "shift"]).fit(frame)
    parts = PCA(3, regress="load,site,shift").partial_fit(frame[:7]).partial_fit(frame[7:])
    for model in (whole, parts):
        close(model.explained_variance_, lapack(residuals(X, DESIGN))[:3])
        close(model.transform(frame).var(axis=0, ddof=1), model.explained_variance_, 1e-8)
    assert json.dumps(whole.summary_["regress"]) == '["load", "site", "shift"]'


@pytest.mark.parametrize("steps", [(), ("--regress", "row.total"), ("--regress", "row.total", "--clip", 3)])
def test_sparse_rows_that_a_choice_leaves_full(plain, steps):
    random = np.random.default_rng(0)
    rates = np.where(np.arange(900) < 150, 0.3, 0.002) * random.gamma(2, 0.5, (12_000, 3)).repeat(300, axis=1)
    counts = random.poisson(rates).astype("f4")
    save("x.npz", scipy.sparse.csr_matrix(counts))
    job = ("x.npz", "--log1p", "--top-variable", 140, "--variable-by", "seurat_v3", "--standardize", "-k", 5)
    summary = plain.fit(*job, "--where-feature", "nonzero>=500", *steps)
    left = np.log1p(counts[:, np.array(summary["feature_names"], int)].astype(float))
    left = residuals(left, counts.sum(axis=1, dtype=float)[:, None]) if steps else left - left.mean(axis=0)
    scaled = (left - left.mean(axis=0)) / left.std(axis=0, ddof=1)
    close(
        summary["explained_variance"], lapack(scaled.clip(-3, 3) if "--clip" in steps else scaled)[:5], 1e-5
    )
