"""Which directions are real and which are rounding, and how well the errors are estimated, on every route."""

import numpy as np
import pytest
from support import close, exact, lapack, rows, save

ROUTES = ["covariance", "gram", "krylov"]


def clock(n, tick):
    """A float32 time in seconds that moves by one step of its type."""
    return np.where(np.arange(n) < tick, 1.7e9, 1.7e9 + 128)


@pytest.mark.parametrize("method", ROUTES)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("tick", [1, 150])
def test_clocks_that_tick_once_hide_no_other_direction(es, method, standardize, tick):
    x = rows(300, 6).astype("f4")
    data = save("x.npy", np.c_[x[:, :2], clock(300, tick), x[:, 2:], clock(300, tick)].astype("f4"))
    summary = es.fit(data, "-k", 6, "--method", method, *["--standardize"] * standardize)
    close(summary["explained_variance"], exact(x, standardize=standardize), 1e-5)
    assert summary["constant_columns"] == ["2", "7"]


@pytest.mark.parametrize("method", ROUTES)
def test_a_sum_that_is_rounded_among_equal_values_is_constant(es, method):
    x = rows(300, 5)
    data = save("x.npy", np.c_[x, np.where(np.arange(300) % 7, 0.3, 0.1 + 0.2)])
    found = es.variances(data, "-k", 5, "--standardize", "--method", method)
    close(found, exact(x, standardize=True), 1e-6 if method == "krylov" else 1e-9)


@pytest.mark.parametrize("method", ["covariance", "gram"])
def test_the_rounding_of_large_columns_leaves_small_directions_alone(es, method):
    x = rows(200, 5).astype("f4")
    x[:, :2] = x[:, :2] * 1e3 + 1e6
    x[:, 2:] *= 5e-2
    x = np.c_[x, x[:, 0] + x[:, 1]]
    summary = es.fit(save("x.npy", x), "--method", method)
    # The sum's rounding is about as large as the three small directions, and is the only one to go.
    assert summary["rank"] == 5
    close(summary["explained_variance"][:2], exact(x)[:2], 1e-5)
    close(summary["explained_variance"][2:5], exact(x[:, :5])[2:], 0.1)


@pytest.mark.parametrize("n", [60, 2000])
def test_layer_normalised_rows_with_dead_columns_whiten_to_one_or_zero(es, n):
    x = rows(n, 40, 1e-3)
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    gains = np.r_[1e-32, 3e-31, np.linspace(0.5, 2, 38)]
    x[:, 2:] -= x[:, 2:].mean(axis=1, keepdims=True)
    data = save("x.npy", (x * gains + 0.1 * (gains > 0.1)).astype("f4"))
    es("fit", data, "--whiten", "-o", "m"), es("transform", "m", data, "-o", "y.npy")
    deviations = np.load("y.npy").std(axis=0, ddof=1, dtype="f8")
    close(deviations[deviations > 0], 1, 1e-2)
    assert np.count_nonzero(deviations) >= 37


@pytest.mark.parametrize("far", [30, 127, 4000])
@pytest.mark.parametrize("noise", [0, 1])
def test_the_iteration_owns_up_to_its_error_after_a_far_first_row(plain, far, noise):
    x = (noise * rows(2000, 200, 1e-4)).astype("f4")
    x[0] = far
    kept = 1 + 2 * noise
    summary = plain.fit(save("x.npy", x), "-k", kept, "--method", "krylov")
    errors = abs(np.array(summary["explained_variance"]) / lapack(x)[:kept] - 1)
    assert errors.max() <= 1e-6 and np.all(errors <= np.array(summary["relative_error"]) + 1e-13)


@pytest.mark.parametrize("method", ROUTES)
def test_the_last_kept_component_is_compared_with_the_next(plain, method):
    axes = np.linalg.qr(np.c_[np.ones(400), rows(400, 6)])[0][:, 1:]
    data = save("x.npy", axes * [9, 5, 4.999, 1, 0.5, 0.2])
    flags = ("-k", 2, "--method", method)
    plain("fit", data, *flags, "-o", "m")
    drift = plain.fit(data, *flags, "--align", "m")["drift"]
    assert [component["near_tie"] for component in drift["components"]] == [False, True]
