"""The accuracy promises, on numbers that break other tools."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.decomposition import PCA
from support import ROOT, close, exact, lapack, rows, save, scores

SOLVERS = ["auto", "eigen", "svd", "gradient"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_six_points(es, solver):
    x = np.array([[-1, 1], [-2, -1], [-3, -2], [1, 1], [2, 1], [3, 2]], float)
    peer = PCA(1, svd_solver="full").fit(x)
    summary = es.fit(save("x.npy", x), "-k", 1, "--solver", solver, "-o", "m")
    close(summary["explained_variance"], peer.explained_variance_)
    close(summary["noise_variance"], peer.noise_variance_)
    es("transform", "m", "x.npy", "-o", "y.npy")
    close(np.load("y.npy"), peer.transform(x))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(300, 9), (12, 30), (400, 70)])
@pytest.mark.parametrize(("dtype", "rtol"), [("f8", 1e-9), ("f4", 1e-5)])
def test_the_grid_against_scikit_learn(es, solver, shape, dtype, rtol):
    x = (rows(*shape) + 3).astype(dtype)
    peer = PCA(5, whiten=True, svd_solver="full").fit(x.astype(float))
    summary = es.fit(save("x.npy", x), "-k", 5, "--whiten", "--solver", solver, "-o", "m")
    for key in ("explained_variance", "explained_variance_ratio", "noise_variance"):
        close(summary[key], getattr(peer, key + "_"), rtol)
    assert (summary["passes"], summary["rank"]) == (1, min(shape[0] - 1, shape[1]))
    close(load_file("m")["components"], peer.components_, atol=rtol)
    es("transform", "m", "x.npy", "-o", "y.npy")
    assert np.load("y.npy").dtype == dtype
    close(np.load("y.npy"), peer.transform(x.astype(float)), atol=10 * rtol)


def test_a_tiny_spread_around_a_large_mean(es):
    x = rows(600, 4) * 1e-4 + 3e6
    close(es.variances(save("x.parquet", x, row_group_size=97)), exact(x))


@pytest.mark.parametrize(("dtype", "far", "rtol"), [("f8", 1e7, 1e-9), ("f4", 1e4, 1e-5)])
def test_a_far_outlier_as_the_first_row(es, dtype, far, rtol):
    x = rows(1500, 4).astype(dtype)
    x[0] = far * np.array([1, -2, 3, 1])
    close(es.variances(save("x.npy", x)), exact(x), rtol)


def test_a_mean_that_steps_between_files(es):
    parts = [rows(n, 3) + step for n, step in ((1, 5e6), (400, 0), (37, -1e6), (300, 1e6))]
    files = [save(f"{i}.npy", part) for i, part in enumerate(parts)]
    close(es.variances(*files), exact(np.concatenate(parts)))


def test_whole_numbers_beyond_the_digits_of_float64(es):
    x = (rows(300, 3) * 3000).astype("i8") + 1_700_000_000_000_000_000
    close(es.variances(save("x.parquet", x)), exact(x))
    close(es.variances(save("x.npy", x.astype("u8") * 10)), exact(x.astype("u8") * 10))


@pytest.mark.parametrize("scale", [1e-36, 1e-22, 1e22, 5e37])
def test_float32_at_any_scale(es, scale):
    x = (rows(700, 5) * scale).astype("f4")
    close(es.variances(save("x.npy", x), "--whiten", "-o", "m"), exact(x), 1e-5)
    es("transform", "m", "x.npy", "-o", "y.npy")
    close(np.load("y.npy").var(axis=0, ddof=1), np.ones(5), 1e-4)


def test_many_float32_rows(plain):
    n = 2**25
    summary = plain.fit(save("x.npy", np.tile(np.float32([199, 201]), n // 2)), "-o", "m")
    assert summary["rows"] == n and load_file("m")["mean"][0] == 200
    close(summary["explained_variance"], [n / (n - 1)], 1e-15)


def test_a_file_over_4_gib_and_states_past_2_to_the_32_rows(plain):
    """The file is one hole, but for its last row."""
    n = 2**29 + 3
    with open("x.bin", "wb") as file:
        file.seek(8 * (n - 1))
        file.write(bytes([200] * 8))
    plain("accumulate", "x.bin", "--raw", "u8", "--width", 8, "-o", "state")
    summary = plain.fit("state", "-k", 1)
    assert summary["rows"] == n
    close(summary["explained_variance"], [8 * 200**2 / n], 1e-14)
    for name, count in (("a", 2**32), ("b", 3)):
        data = save(f"{name}.parquet", {"x": [199.0, 201.0], "n": [count, count]})
        plain("accumulate", data, "--counts", "n", "-o", name)
    close(plain.variances("a", "b"), [(2**33 + 6) / (2**33 + 5)], 1e-15)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_constant_column_in_unequal_parts(es, dtype):
    x = np.c_[rows(1000, 2), np.full(1000, 0.3)].astype(dtype)
    files = [save(f"{i}.parquet", part) for i, part in enumerate(np.split(x, [1, 8, 700]))]
    summary = es.fit(*files, "--standardize", "--whiten", "-o", "m")
    assert summary["explained_variance"][2] == 0 and summary["constant_columns"] == ["c2"]
    assert (summary["rank"], summary["passes"], load_file("m")["scale"][2]) == (2, 1, 1)
    es("transform", "m", *files, "-o", "y.parquet")
    assert not scores("y.parquet")[:, 2].any()


@pytest.mark.parametrize(("dtype", "rtol"), [("f8", 1e-9), ("f4", 1e-5)])
def test_a_tiny_column_counts_as_varying(es, dtype, rtol):
    x = (rows(500, 2) * [1, 1e-20]).astype(dtype)
    close(es.variances(save("x.npy", x), "--standardize"), exact(x, standardize=True), rtol)
    close(es.variances("x.npy"), exact(x), rtol)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_dependent_columns_whitened(es, solver, dtype):
    x = (rows(900, 5) + 2).astype(dtype)
    data = save("x.npy", np.c_[x, x[:, 1], x[:, 0] + x[:, 4]])
    assert es.fit(data, "--whiten", "--solver", solver, "-o", "m")["rank"] == 5
    assert es.fit(data, "--variance", 1, "--solver", solver)["components"] == 5
    es("transform", "m", data, "--dtype", "f64", "-o", "y.npy")
    close(np.load("y.npy").var(axis=0, ddof=1), [1] * 5 + [0] * 2, 1e-9 if dtype == "f8" else 1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_variances_a_thousandth_apart(es, solver):
    basis = np.linalg.qr(np.c_[np.ones(200), rows(200, 4)])[0][:, 1:]
    axes = np.linalg.qr(rows(4, 4))[0]
    es.fit(
        save("x.npy", basis * np.sqrt([1.001, 1, 0.999, 0.2]) @ axes), "-k", 1, "--solver", solver, "-o", "m"
    )
    close(np.abs(load_file("m")["components"][0]), np.abs(axes[0]), atol=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "smallest", "rtol"), [("f8", 2e-16, 1e-9), ("f4", 2e-10, 1e-5)])
def test_the_smallest_promised_variances_take_two_passes(es, solver, dtype, smallest, rtol):
    x = rows(3000, 10, smallest).astype(dtype)
    summary = es.fit(save("x.npy", x), "--solver", solver)
    close(summary["explained_variance"], exact(x), rtol)
    # A small float32 job is multiplied in float64 from the start.
    assert summary["passes"] == (1 if dtype == "f4" and solver != "eigen" else 2)
    assert summary["rank"] == 10
    assert es.fit("x.npy", "-k", 2, "--solver", solver)["passes"] == 1


def test_the_estimate_covers_the_error_of_the_scales(es):
    x = (np.sign(rows(2000, 7, 1e-9)) * 0.3 + 1).astype("f4")
    summary = es.fit(save("x.npy", x), "-k", 5, "--standardize", "--no-center")
    error = np.abs(summary["explained_variance"] / exact(x, center=False, standardize=True)[:5] - 1)
    assert (error <= summary["relative_error"]).all()


def test_units_need_no_second_pass(es):
    x = rows(800, 9) * np.random.default_rng(0).permutation(np.logspace(-4, 4, 9))
    summary = es.fit(save("x.parquet", x))
    close(summary["explained_variance"], exact(x), 1e-12)
    assert summary["passes"] == 1


@pytest.mark.parametrize("offset", [0, 50, 1e6])
@pytest.mark.parametrize("standardize", [False, True])
def test_without_centring(es, offset, standardize):
    x = rows(700, 4) + offset
    found = es.variances(save("x.npy", x), "--no-center", *["--standardize"] * standardize, "-o", "m")
    close(found, exact(x, center=False, standardize=standardize))
    es("transform", "m", "x.npy", "-o", "y.npy")
    close((np.load("y.npy") ** 2).sum(axis=0) / 699, found, 1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_the_estimate_covers_the_error_of_a_single_pass(es, seed):
    """Odd seeds have few distinct values, whose roundings don't average out."""
    x = rows(2000, 8, 10.0 ** -(4 + seed), seed)
    x = np.sign(rows(2000, 8, seed=seed)) @ x[:8] if seed % 2 else x
    summary = es.fit(save("x.npy", x), "--passes", 1)
    found, expected = np.array(summary["explained_variance"]), exact(x)
    assert summary["passes"] == 1 and (np.abs(found / expected - 1) <= summary["relative_error"]).all()


@pytest.mark.parametrize("smallest", [1e-8, 1e-12, 2e-16])
def test_a_pipe_is_as_exact_as_a_file(es, smallest):
    x = rows(3000, 10, smallest) + 5
    summary = es.fit("-", stdin=save("x.npy", x).read_bytes())
    error = np.abs(summary["explained_variance"] / exact(x) - 1)
    assert summary["passes"] == 1 and error.max() <= 1e-8 and (error <= summary["relative_error"]).all()


def test_what_one_pass_cannot_resolve_is_beyond_the_rank(es):
    summary = es.fit(save("x.npy", rows(500, 3, 1e-18)), "--passes", 1)
    assert (summary["rank"], summary["explained_variance"][2], summary["relative_error"][2]) == (2, 0, 1)


@pytest.mark.parametrize(
    "kind", ["smooth", "heavy-tailed", "far row", "sorted", "twins", "binary later", "steep", "steeper"]
)
def test_16_bit_products_keep_the_promise_and_their_estimate(plain, kind):
    """The first rows allow them, where the processor does, except on the steep spectra."""
    random = np.random.default_rng(1)
    x = rows(170_000, 500, {"steep": 1e-20, "steeper": 1e-60}.get(kind, 0.1)) + 2
    if kind == "heavy-tailed":
        x[500:] = 2 + (x[500:] - 2) * random.standard_t(3, (len(x) - 500, 1))
    elif kind == "far row":
        x[90_000] = 2 + (x[90_000] - 2) * 3000
    elif kind == "sorted":
        x[:, :100] += np.linspace(0, 3, len(x))[:, None]
    elif kind == "twins":
        x[:, :100] = x[:, :1]
    elif kind == "binary later":
        x[500:] = 0.3 * (x[500:] > 2.5)
    path = save("x.npy", x.astype("f4"))
    flags = (path, "-k", 60, "--method", "covariance")
    plan, summary = plain.fit(*flags, "--dry-run"), plain.fit(*flags)
    fastest = "int16" if plan["instruction_set"] in ("AVX2", "AVX-512 VNNI") else "float32"
    assert plan["arithmetic"] == {"steep": "float32", "steeper": "float64"}.get(kind, fastest)
    assert summary["passes"] == 1 or kind not in ("smooth", "heavy-tailed", "steep", "steeper")
    expected = np.linalg.eigvalsh(np.cov(np.load(path).T))[::-1][:60]
    error = np.abs(summary["explained_variance"] / expected - 1)
    assert error.max() <= 1e-5 and (error <= np.array(summary["relative_error"]) + 1e-11).all()


@pytest.mark.parametrize("kind", ["smooth", "binary", "steep", "sorted", "twins"])
def test_float32_products_keep_the_promise(plain, kind):
    x = rows(140_000, 128, 1e-4 if kind == "steep" else 0.05) + 1
    x = {
        "binary": (x > 1.7) * 0.3,
        "sorted": x + np.repeat(rows(14, 128) * 9, 10_000, axis=0),
        "twins": np.repeat(np.sign(x[:, :2] - 1) @ [[1, 1], [0.02, -0.02]], 64, axis=1),
    }.get(kind, x).astype("f4")
    flags = (save("x.npy", x), "-k", 2 if kind == "twins" else 128)
    assert plain.fit(*flags, "--dry-run")["arithmetic"] == "float32"
    summary = plain.fit(*flags)
    error = np.abs(summary["explained_variance"] / lapack(x)[: flags[2]] - 1)
    assert (error <= np.maximum(summary["relative_error"], 1e-11)).all() and error.max() < 1e-5
    assert kind != "smooth" or summary["passes"] == 1


def test_bytes_are_multiplied_exactly(es):
    x = np.clip(rows(2000, 20) * 90, -128, 127).astype("i1")
    for data in (save("x.npy", x), save("x.parquet", x), save("u.npy", (x + np.int16(128)).astype("u1"))):
        assert es.fit(data, "--dry-run")["arithmetic"] == "integer"
        close(es.variances(data), lapack(x), 1e-13)


@pytest.mark.parametrize("name", ["digits", "wine"])
@pytest.mark.parametrize(("flags", "choice"), [(("--variance", 0.9), 0.9), (("-k", "mle"), "mle")])
def test_choosing_k_on_the_samples(plain, name, flags, choice):
    x = pd.read_parquet(ROOT / f"data/{name}.parquet").select_dtypes("number").to_numpy(float)
    found = plain.variances(ROOT / f"data/{name}.parquet", *flags)
    close(found, PCA(choice, svd_solver="full").fit(x).explained_variance_)


@pytest.mark.parametrize("factors", [1, 3, 8])
def test_minkas_estimate_at_any_scale(plain, factors):
    random = np.random.default_rng(factors)
    x = random.normal(size=(150, factors)) @ random.normal(size=(factors, 14)) * 0.4 + random.normal(
        size=(150, 14)
    )
    expected = PCA("mle", svd_solver="full").fit(x).n_components_
    assert [plain.fit(save("x.npy", x * scale), "-k", "mle")["components"] for scale in (1, 1e-12)] == [
        expected
    ] * 2


@pytest.mark.parametrize(
    ("shape", "dtype", "smallest"), [((9000, 20), "f8", 1e-13), ((2500, 600), "f4", 0.1)]
)
def test_the_bits_do_not_depend_on_threads_or_memory(plain, shape, dtype, smallest):
    data = save("x.parquet", rows(*shape, smallest).astype(dtype), row_group_size=1100)
    runs = [("--threads", 1), ("--threads", 2), ("--threads", 9), ("--threads", 3, "--memory", "80M")]
    models = set()
    for flags in runs:
        plain.fit(data, "-k", 20, "-o", "m", "--block-rows", 64, *flags)
        models.add(open("m", "rb").read())
    assert len(models) == 1
