"""The three routes against one reference, and the iteration's errors against the truth."""

import gzip
import os

import h5py
import numpy as np
import pytest
import scipy.sparse
from safetensors.numpy import load_file
from support import close, exact, lapack, lists, named, save

METHODS = ["covariance", "gram", "krylov"]


def counts(n=70, d=150, seed=0):
    """Sparse rows with a column far from 0, a constant one and an empty one."""
    random = np.random.default_rng(seed)
    x = random.poisson(3, (n, d)) * (random.random((n, d)) < 0.06) * np.geomspace(4, 1, d).round(2)
    x[:, 3], x[:, 5], x[:, 8] = 1e6 + random.normal(size=n).round(2), 0.3, 0
    return x


def reference(x, flags, weights):
    """The scaled matrix's mean, scale, variances and axes, by NumPy alone."""
    kind = {"aweights": weights} if "--weights" in flags else {"fweights": weights.astype(int)}
    if not {"--weights", "--counts"} & set(flags):
        weights, kind = np.ones(len(x)), {}
    if "drop" in flags:
        weights = np.where(np.isnan(x).any(axis=1), 0, weights)
        kind = {name: np.where(weights > 0, given, 0) for name, given in kind.items()}
        kind = kind or {"fweights": weights.astype(int)}
    first = np.nan_to_num(x[np.isfinite(x).all(axis=1)][0])
    mean = first + np.ma.average(np.ma.masked_invalid(x - first), axis=0, weights=weights).data
    centred = np.nan_to_num(x - mean)
    covariance = np.cov(centred.T, **kind)
    divisor = (weights @ centred[:, 0] ** 2) / covariance[0, 0]
    scale = np.sqrt(np.diag(covariance)) if "--standardize" in flags else np.ones(x.shape[1])
    scale[scale == 0] = 1
    shift = np.zeros_like(mean) if "--no-center" in flags else mean
    z = (centred + (mean - shift)) / scale * np.sqrt(weights / divisor)[:, None]
    _, roots, axes = np.linalg.svd(z, full_matrices=False)
    return shift, scale, roots**2, axes, (centred + (mean - shift)) / scale


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", ["npy", "npz"])
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--standardize --whiten",
        "--no-center",
        "--weights 150",
        "--counts 150 --standardize --no-center",
        "--missing drop --counts 150",
        "--missing mean",
        "--missing mean --weights 150 --no-center",
    ],
)
def test_every_route_means_the_same(es, method, layout, flags):
    x, flags, k = counts(), flags.split(), 6
    weights = np.random.default_rng(1).integers(0, 4, len(x)).astype(float)
    if "--missing" in flags:
        x[[0, 9, 9, 40], [2, 3, 77, 77]] = np.nan
    stored = np.column_stack([x, weights]) if "150" in flags else x
    path = save(f"x.{layout}", stored)
    summary = es.fit(path, "-k", k, "--method", method, "--tol", 1e-10, "-o", "m", *flags)
    mean, scale, variances, axes, z = reference(x, flags, weights)
    model = load_file("m")
    assert summary["method"] == method and {"5", "8"} <= set(summary["constant_columns"])
    assert (summary["rows"], summary["rows_dropped"]) == ((67, 3) if "drop" in flags else (70, 0))
    assert summary["missing_values"] == ({"2": 1, "3": 1, "77": 2} if "--missing" in flags else {})
    close(summary["explained_variance"], variances[:k])
    close(summary["total_variance"], variances.sum())
    close(model["mean"], mean, 1e-12, 1e-14), close(model["scale"], scale)
    close(np.abs(model["components"] @ axes[:k].T), np.eye(k), atol=1e-4 if method == "krylov" else 1e-8)
    close(model["components"] @ model["components"].T, np.eye(k), atol=1e-12)
    es("transform", "m", path, "-o", "y.npy")
    expected = z @ model["components"].T / (np.sqrt(variances[:k]) if "--whiten" in flags else 1)
    expected[np.isnan(x).any(axis=1) & ("drop" in flags)] = np.nan
    close(np.load("y.npy"), expected, atol=1e-7)


def with_spectrum(values, n, d, seed=0):
    """Rows whose covariance has exactly these eigenvalues."""
    random = np.random.default_rng(seed)
    left = random.normal(size=(n, len(values)))
    left, right = (
        np.linalg.qr(left - left.mean(axis=0))[0],
        np.linalg.qr(random.normal(size=(d, len(values))))[0],
    )
    return left * np.sqrt(np.asarray(values) * (n - 1)) @ right.T + 3


def by_group():
    """Groups one after another, each with a mean and columns of its own."""
    random = np.random.default_rng(0)
    x = np.zeros((600, 900))
    for group in range(6):
        own = random.normal(size=(100, 150)) * np.geomspace(1 + group, 0.1, 150)
        x[100 * group :][:100, 150 * group :][:, :150] = own + group
    return x


SPECTRA = {
    "slow": lambda: with_spectrum(1 / np.sqrt(np.arange(1, 600)), 600, 900),
    "noise": lambda: np.random.default_rng(0).normal(size=(600, 900)),
    "level": lambda: with_spectrum(np.ones(500), 600, 900),
    "spike": lambda: with_spectrum([1.5, *np.linspace(1, 0.9, 598)], 600, 900),
    "clusters": lambda: with_spectrum(np.repeat([9, 8.99, 4, 1], [5, 40, 100, 300]), 600, 900),
    "groups": by_group,
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", SPECTRA)
def test_the_error_is_honest_at_any_cap(plain, name, dtype):
    x = SPECTRA[name]().astype(dtype)
    flags, truth = (save("x.npy", x), "-k", 10, "--method", "krylov"), lapack(x)
    for cap in [1, 2, 3, 4, 6, 9, 14, None]:
        summary = plain.fit(*flags, *(["--passes", cap] if cap else []))
        error = np.abs(summary["explained_variance"] / truth[:10] - 1)
        assert (
            summary["passes"] <= (cap or 60) and (error <= np.array(summary["relative_error"]) + 1e-13).all()
        ), cap
        close(summary["total_variance"], truth.sum(), 1e-6 if dtype == "f4" else 1e-12)
    assert max(summary["relative_error"]) <= 1e-6 and "passes" in summary["notes"][0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("cap", [2, 3, 4, 5, 9])
def test_no_value_of_a_repeated_one_is_lifted_by_rounding(plain, dtype, cap):
    x = np.kron(np.eye(100), np.ones((21, 50))).astype(dtype)
    summary = plain.fit(save("x.npy", x), "-k", 50, "--method", "krylov", "--passes", cap)
    error = np.abs(np.array(summary["explained_variance"]) / (21 * 50 / 2099) - 1)
    assert (error <= np.array(summary["relative_error"]) + 1e-13).all()


@pytest.mark.parametrize("method", ["gram", "krylov"])
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e7), ("f4", 0), ("f4", 300)])
def test_rounding_is_beyond_the_rank(es, method, dtype, offset):
    x = (with_spectrum([50, 20, 9, 4], 60, 400) + offset).astype(dtype)
    summary = es.fit(save("x.npy", x), "-k", 9, "--method", method, "--whiten", "-o", "m")
    assert (summary["rank"], summary["rank_is_partial"]) == (4, False) and summary["explained_variance"][
        4:
    ] == [0] * 5
    close(summary["explained_variance"][:4], lapack(x)[:4], 1e-6)
    close(load_file("m")["components"] @ load_file("m")["components"].T, np.eye(9), atol=1e-12)
    assert es.fit("x.npy", "--variance", 1, "--method", method)["components"] == 4


@pytest.mark.parametrize("method", ["gram", "krylov"])
@pytest.mark.parametrize("layout", ["npy", "npz"])
@pytest.mark.parametrize("size", [1, 1e-130, 1e130])
def test_columns_in_very_different_units(es, method, layout, size):
    random = np.random.default_rng(0)
    x = random.normal(size=(14, 120)) * (random.random((14, 120)) < 0.2)
    x[:, :3] = random.normal(size=(14, 3)) * [1e7, 1e5, 1e2] + [0, 1e12, 0]
    summary = es.fit(save(f"x.{layout}", x * size), "-k", 8, "--method", method)
    close(summary["explained_variance"], exact(x * size)[:8], 1e-9 if method == "gram" else 1e-6)
    assert method == "krylov" or summary["passes"] <= 2


@pytest.mark.parametrize("method", METHODS)
def test_the_error_counts_the_rounding_of_small_variances(plain, method):
    x = with_spectrum([1, 1e-11, 1e-14], 20, 200)
    summary = plain.fit(save("x.npy", x), "-k", 3, "--method", method)
    assert (np.abs(summary["explained_variance"] / exact(x)[:3] - 1) <= summary["relative_error"]).all()


def test_few_rows_keep_all_components(es):
    x = np.random.default_rng(0).normal(size=(20, 3000)) + 1e6
    summary = es.fit(save("x.npy", x), "-o", "m")
    assert (summary["method"], summary["passes"], summary["components"], summary["rank"]) == (
        "gram",
        2,
        20,
        19,
    )
    close(summary["explained_variance"], [*lapack(x - 1e6)[:19], 0])
    es("transform", "m", "x.npy", "-o", "y.npy"), es("inverse", "m", "y.npy", "-o", "z.npy")
    close(np.load("z.npy"), x, 1e-14)
    assert es.fit("x.npy", "--passes", 1)["passes"] == 1


@pytest.mark.parametrize("method", ["gram", "krylov"])
def test_a_share_of_the_variance(plain, method):
    values = 1 / np.arange(1, 400)
    path = save("x.npy", with_spectrum(values, 400, 1200))
    for share in (0.3, 0.8):
        wanted = np.searchsorted(np.cumsum(values) / values.sum(), share) + 1
        close(plain.variances(path, "--variance", share, "--method", method), values[:wanted], 1e-6)


@pytest.mark.parametrize("method", ["gram", "krylov"])
def test_every_format_and_a_pipe(es, method):
    x = np.random.default_rng(0).integers(0, 3, (40, 300)).astype("int8")
    text = "\n".join(",".join(map(str, row)) for row in [[f"c{j}" for j in range(300)], *x]).encode()
    save("parts/a.npy", x[:15]), save("parts/b.npy", x[15:].astype("f8"))
    paths = [save("x.npy", x), save("f.npy", np.asfortranarray(x)), save("x.parquet", named(x)), "parts"]
    paths += [save("v.arrow", {"v": lists(x)}), save("x.csv.gz", gzip.compress(text)), "-"]
    for path in paths:
        close(es.variances(path, "-k", 5, "--method", method, stdin=text), lapack(x)[:5], 1e-6)


@pytest.mark.parametrize("method", ["gram", "krylov"])
@pytest.mark.parametrize("layout", ["npy", "npz", "parquet"])
def test_bad_cells_and_too_few_rows(es, method, layout):
    x, flags = counts(40, 700), ("-k", 1, "--method", method)
    for value, saying in ((np.nan, "missing"), (np.inf, "infinite")):
        x[33, 650] = value
        es.fails("fit", save(f"x.{layout}", x), *flags, saying=[f"x.{layout}", "row 34", "650'", saying])
    es.fails("fit", save(f"x.{layout}", x[:1]), *flags, saying="only 1 row")
    es.fails("fit", save(f"x.{layout}", x[:0]), *flags, saying="no rows")
    x[:20, 650] = x[20:, 651] = x[33, 650] = np.nan
    es.fails("fit", save(f"x.{layout}", x), *flags, "--missing", "drop", saying="no rows left")
    assert es.fit(save(f"x.{layout}", np.ones((9, 700))), *flags)["explained_variance"] == [0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", ["npy", "npz"])
def test_the_bits_do_not_depend_on_the_threads(es, method, layout):
    path, models = save(f"x.{layout}", counts(200, 600).astype("f4")), set()
    for threads in (1, 2, 7):
        es("fit", path, "-k", 4, "--method", method, "--threads", threads, "-o", "m")
        models.add(open("m", "rb").read())
    assert len(models) == 1


def test_an_iteration_resumes_from_the_cache(plain):
    flags = (save("x.npy", SPECTRA["slow"]()), "-k", 5, "--method", "krylov")
    whole = plain.fit(*flags, "-o", "whole")
    plain.fit(*flags, "--cache", "cache", "--passes", 3)
    resumed = plain.fit(*flags, "--cache", "cache", "-o", "resumed")
    assert (resumed["passes_reused"], resumed["passes"]) == (3, whole["passes"])
    assert open("whole", "rb").read() == open("resumed", "rb").read()
    assert plain.fit(*flags, "--cache", "cache")["files_reused"] == 1
    save("x.npy", SPECTRA["noise"]())
    assert plain.fit(*flags, "--cache", "cache")["passes_reused"] == 0


def test_what_an_iteration_refuses(plain):
    flags = (save("x.npy", SPECTRA["noise"]()), "--method", "krylov")
    plain.fails("fit", *flags, saying="-k", status=2)
    plain.fails("fit", *flags, "-k", 3, "--standardize", "--passes", 1, saying="at least 2", status=2)
    plain.fails("fit", *flags, "-k", 3, "--tol", 0, saying="--tol", status=2)
    # The products' rounding is more than this share of so small a variance.
    save("x.npy", with_spectrum([1, 1e-14, 1e-15], 60, 200) - 3)
    plain.fails("fit", *flags, "-k", 3, "--tol", 1e-13, "--quiet", saying=["--tol", "--passes"])
    env = dict(os.environ, TMPDIR="absent")
    plain.fails("fit", "-", "-k", 1, "--method", "krylov", stdin=b"a,b\n1,2\n3,5\n", env=env, saying="TMPDIR")


def hollow(path, n, d, dtype="f4"):
    """A matrix of zeros that takes no room on the disk."""
    np.lib.format.open_memmap(path, "w+", dtype, (n, d))
    return path


def test_a_wide_job_that_cannot_fit_is_refused(plain):
    plain.fails("fit", hollow("x.npy", 30_000, 30_000), "--memory", "1G", saying=["-k", "needs", "--memory"])
    plain.fails("fit", "x.npy", "-k", 2000, "--memory", "200M", saying=["needs", "--memory"])


@pytest.mark.parametrize(
    "values", [1 / np.arange(1, 301), np.ones(300), [5, 3, 1]], ids=["falling", "level", "low"]
)
def test_leading_pairs_of_a_large_covariance(plain, values):
    x = with_spectrum(values, 400, 2100)
    summary = plain.fit(save("x.npy", x), "-k", 12, "--method", "covariance", "--passes", 1, "-o", "m")
    close(summary["explained_variance"], [*values, *[0] * 12][:12])
    axes, centred = load_file("m")["components"], x - x.mean(axis=0)
    close(centred.T @ (centred @ axes.T) / 399, axes.T * summary["explained_variance"], atol=1e-9)
    assert summary["rank_is_partial"] == (len(values) > 3)


def test_leading_pairs_beyond_the_rank_of_float32_products(plain):
    values = np.linspace(2, 1, 45)
    path = save("x.npy", with_spectrum(values, 2200, 2100).astype("f4"))
    close(plain.variances(path, "-k", 46, "--method", "covariance"), [*values, 0], 1e-5)


@pytest.mark.parametrize("method", ["covariance", "krylov"])
def test_a_rank_that_large_columns_hide_is_partial(plain, method):
    x = np.random.default_rng(0).normal(size=(300, 2100))
    x[:, :3] *= 1e8
    summary = plain.fit(save("x.npy", x), "-k", 3, "--method", method)
    assert summary["rank_is_partial"] or summary["rank"] == 299


def test_sparse_rows_cost_what_their_cells_do(plain):
    x = scipy.sparse.random(300, 400_000, density=1e-4, format="csr", rng=0)
    gram = (x @ x.T).toarray()
    gram -= gram.mean(axis=0) + gram.mean(axis=1, keepdims=True) - gram.mean()
    summary = plain.fit(save("x.npz", x), "-k", 4, "--memory", "256M", "-o", "m")
    close(summary["explained_variance"], np.linalg.eigvalsh(gram)[:-5:-1] / 299)
    plain("transform", "m", "x.npz", "-o", "y.npy", "--memory", "320M")
    close(np.load("y.npy").var(axis=0, ddof=1), summary["explained_variance"])


@pytest.mark.parametrize("power", [0.3, 1, 2])
def test_outlier_limits_from_an_iteration_are_near_the_exact_ones(plain, power):
    values, path = np.arange(1, 500.0) ** -power, "x.npy"
    save(path, with_spectrum(values, 500, 800))
    approximate, true = (
        plain.fit(path, "-k", 10, "--method", name)["control_limits"] for name in ("krylov", "gram")
    )
    close(approximate["q"] - values[10:].sum(), true["q"] - values[10:].sum(), 0.2)


def test_the_gram_route_takes_a_pipe_of_few_features(plain):
    x = counts(30, 12)
    text = "\n".join(",".join(map(str, row)) for row in x).encode()
    close(plain.variances("-", "-k", 3, "--method", "gram", stdin=text), lapack(x)[:3], 1e-6)


@pytest.mark.parametrize("method", ["gram", "krylov"])
@pytest.mark.parametrize("missing", ["error", "drop"])
def test_the_copy_of_a_slow_file_leaves_out_its_empty_columns(es, method, missing):
    x, dropped = with_spectrum([9, 5, 2], 40, 30), 0 if missing == "error" else 12
    x[:, [0, 7, 8]], x[:dropped, 20], x[: dropped // 2] = np.nan, np.nan, np.nan
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(3, 30), compression="gzip")
    summary = es.fit("x.h5", "-k", 3, "--method", method, "--missing", missing)
    assert (summary["rows_dropped"], summary["empty_columns"]) == (dropped, ["0", "7", "8"])
    assert not any("once more" in note for note in summary["notes"])
    close(summary["explained_variance"], lapack(np.delete(x[dropped:], [0, 7, 8], axis=1))[:3])
