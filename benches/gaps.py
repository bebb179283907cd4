"""Missing values: what each policy costs, and how near it comes to the variances of the complete data."""

import shutil
from collections.abc import Callable
from pathlib import Path

import netCDF4
import numpy as np
import pyarrow.parquet as pq
from inputs import OCEAN, Inputs, Matrix, Shape
from measure import Rows, Timing, in_turns, once, ours, peer, table, warm
from numpy.typing import NDArray

SENSORS = Shape(2_000_000, 64, "float64", 10)
SMALL = Shape(300_000, 64, "float64", 10)
SHARE = 0.2
Mask = NDArray[np.bool_]


def at_random(x: Matrix) -> Mask:
    return np.random.default_rng(1).random(x.shape, np.float32) < SHARE


def added_late(x: Matrix) -> Mask:
    return np.asarray((np.arange(len(x)) < 0.6 * len(x))[:, None] & (np.arange(x.shape[1]) % 2 == 0))


def under_load(x: Matrix) -> Mask:
    """A third of the columns go silent whenever the others are high along their first component."""
    silent = np.arange(x.shape[1]) % 3 == 0
    others = x[:, ~silent] - x[:, ~silent].mean(axis=0)
    load = others @ np.linalg.svd(others, full_matrices=False)[2][0]
    return np.asarray((load > np.median(load))[:, None] & silent)


def with_gaps(inputs: Inputs, shape: Shape) -> Path:
    def write(path: Path) -> None:
        x = inputs.matrix(shape)
        np.save(path, np.where(at_random(x), np.nan, x))

    return inputs.made(f"{shape.rows}x{shape.width}-with-gaps.npy", write)


def with_clouds(inputs: Inputs) -> Path:
    """The ocean under clouds of ten degrees, which lie elsewhere each day."""

    def write(path: Path) -> None:
        shutil.copy(inputs.ocean(), path)
        random = np.random.default_rng(2)
        with netCDF4.Dataset(path, "a") as file:
            file.set_auto_mask(False)
            for day in range(OCEAN.rows):
                clouds = np.kron(random.random((18, 36)) < SHARE, np.ones((10, 10), bool))
                file["sst"][day] = np.where(np.roll(clouds, day, axis=1), np.nan, file["sst"][day])

    return inputs.made("ocean-with-clouds.nc", write)


def error(timing: Timing, complete: Timing) -> str:
    """The relative error that is largest among the variances."""
    errors = np.array(timing.printed["explained_variance"]) / complete.printed["explained_variance"] - 1
    return f"{errors[np.abs(errors).argmax()]:+.2%}"


def speed(inputs: Inputs) -> Rows:
    model, scores = inputs.folder / "model", inputs.folder / "scores.npy"
    cases = [
        ("2M x 64", inputs.npy(SENSORS), with_gaps(inputs, SENSORS), ["pairwise", "em"]),
        ("ocean", inputs.ocean(), with_clouds(inputs), ["em"]),
    ]
    for name, whole, gappy, policies in cases:
        fits = [ours("fit", warm(gappy), "-k", 10, "--missing", policy, "-o", model) for policy in policies]
        plain, *timings = in_turns(ours("fit", warm(whole), "-k", 10), *fits, rounds=1)
        for policy, timing in zip(policies, timings, strict=True):
            figures = [f"{timing.seconds:.2f}", f"{timing.seconds / plain.seconds:.1f}x"]
            yield [name, f"`{policy}`", *figures, f"{timing.megabytes:.0f}", timing.printed["rounds"] or ""]
        plain, timing = in_turns(*(ours("transform", model, rows, "-o", scores) for rows in (whole, gappy)))
        figures = [f"{timing.seconds:.2f}", f"{timing.seconds / plain.seconds:.1f}x"]
        yield [name, "Scores", *figures, f"{timing.megabytes:.0f}", ""]


def race(inputs: Inputs) -> Rows:
    gappy, complete = with_gaps(inputs, SMALL), once(ours("fit", inputs.npy(SMALL), "-k", SMALL.kept))
    fit = ours("fit", gappy, "-k", SMALL.kept, "--missing", "em")
    timings = in_turns(fit, peer("by_statsmodels", gappy, SMALL.kept), rounds=1)
    for tool, timing in zip(["eigenstream", "statsmodels"], timings, strict=True):
        ratio = timing.seconds / timings[0].seconds
        yield [tool, f"{timing.seconds:.2f}", f"{ratio:.0f}x", error(timing, complete)]


def errors(inputs: Inputs) -> Rows:
    table_rows = next(Shape(20_000, 30, "float64", 5).chunks())
    wide_rows = next(Shape(1000, 10_000, "float64", 5).chunks())
    digits = np.array(
        pq.read_table(Path(__file__).parent.parent / "data/digits.parquet")
        .to_pandas()
        .select_dtypes("number"),
        float,
    )
    cases: list[tuple[str, Matrix, Callable[[Matrix], Mask]]] = [
        ("20,000 x 30", table_rows, at_random),
        ("20,000 x 30", table_rows, added_late),
        ("20,000 x 30", table_rows, under_load),
        ("1,797 images of digits", digits, at_random),
        ("1,000 x 10,000", wide_rows, at_random),
    ]
    path = inputs.folder / "case.npy"
    for name, x, pattern in cases:
        np.save(path, x)
        complete, mask = once(ours("fit", path, "-k", 5)), pattern(x)
        np.save(path, np.where(mask, np.nan, x))
        # The pairs of wide rows would take gigabytes.
        policies = ["mean", "pairwise" if len(x) > x.shape[1] else "", "em"]
        found = [
            policy and error(once(ours("fit", path, "-k", 5, "--missing", policy)), complete)
            for policy in policies
        ]
        yield [name, f"{mask.mean():.0%}, {pattern.__name__.replace('_', ' ')}", *found]


def gaps(inputs: Inputs) -> None:
    table(["Rows", "Job", "Seconds", "Against complete rows", "MB", "Rounds"], speed(inputs))
    table(["Tool", "Seconds", "Against ours", "Error"], race(inputs))
    table(["Rows", "Gaps", "`mean`", "`pairwise`", "`em`"], errors(inputs))
