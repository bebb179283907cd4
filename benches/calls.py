"""Every command and Python call, on a small, a medium and a large input, beside the obvious script.

A command is timed as a whole process. A script runs in this one, so its start and its imports are free.
"""

import io
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import eigenstream
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
from inputs import Inputs, Matrix, Shape
from measure import Rows, ours, table
from sklearn import decomposition, preprocessing

SHAPES = Shape(3000, 20, "float64", 4), Shape(20_000, 200, "float32", 20), Shape(600_000, 96, "float64", 12)
Call = Callable[[], object]
Races = Iterator[tuple[str, Call, Call]]


def command(*arguments: object) -> Call:
    return lambda: subprocess.run(list(map(str, ours(*arguments))), check=True, capture_output=True)


def best_seconds(*calls: Call) -> list[float]:
    best = [float("inf")] * len(calls)
    for _ in range(3):
        for place, call in enumerate(calls):
            # The threads of BLAS and of Polars spin for a while after a call.
            time.sleep(0.15)
            started = time.perf_counter()
            call()
            best[place] = min(best[place], time.perf_counter() - started)
    return best


def outlier_scores(fitted: decomposition.PCA, x: Matrix) -> Matrix:
    scores = fitted.transform(x)
    t2 = (scores**2 / fitted.explained_variance_).sum(axis=1)
    return np.column_stack([scores, t2, ((x - fitted.inverse_transform(scores)) ** 2).sum(axis=1)])


def evaluate(fitted: decomposition.PCA, x: Matrix) -> None:
    """The error of reconstruction, and the neighbours among 5,000 rows for each k and each type."""
    scores = outlier_scores(fitted, x)[:5000]
    kept = fitted.n_components_
    spaces = [x[:5000]]
    for count in {kept, *(2**power for power in range(kept.bit_length()))}:
        leading = scores[:, :count]
        rounded = leading.astype("f2"), np.round(leading * 127 / np.abs(leading).max()), np.sign(leading)
        spaces += [x[:5000, :count], leading, *rounded]
    for space in spaces:
        unit = preprocessing.normalize(space.astype("f4"))
        np.argpartition(-(unit @ unit.T), 10, axis=1)


def plot(scores: Matrix) -> None:
    """A page of 5,000 points, as many as the report draws."""
    from matplotlib.figure import Figure

    figure = Figure()
    figure.subplots().scatter(*scores[:5000, :2].T)
    figure.savefig(io.BytesIO(), format="svg")


def commands(x: Matrix, kept: int, folder: Path) -> Races:
    """The scripts read and write with Polars, which is the fastest at it."""
    data, model, scores, out = (
        folder / name for name in ("x.parquet", "model", "scores.parquet", "out.parquet")
    )
    state, text = folder / "state", folder / "out.csv"
    pl.DataFrame(x).write_parquet(data)
    command("fit", data, "-k", kept, "-o", model)()
    command("transform", model, data, "-o", scores)()
    fitted = decomposition.PCA(kept).fit(x)

    def read(path: Path = data) -> Matrix:
        return pl.read_parquet(path).to_numpy()

    def write(rows: Matrix) -> None:
        pl.DataFrame(rows, orient="row").write_parquet(out, compression="uncompressed", statistics=False)

    def fit_sample() -> None:
        decomposition.PCA(kept).fit(pl.read_parquet(data).sample(len(x) // 20).to_numpy())

    def sum_up() -> None:
        rows = read()
        np.savez(folder / "sums.npz", rows.sum(axis=0), rows.T @ rows)

    yield "`fit`", command("fit", data, "-k", kept), lambda: decomposition.PCA(kept).fit(read())
    yield "`fit --sample`", command("fit", data, "-k", kept, "--sample", len(x) // 20), fit_sample
    yield "`accumulate`", command("accumulate", data, "-o", state), sum_up
    yield "`transform`", command("transform", model, data, "-o", out), lambda: write(fitted.transform(read()))
    yield (
        "`transform` to CSV",
        command("transform", model, data, "-o", text),
        lambda: pl.DataFrame(fitted.transform(read())).write_csv(text),
    )
    yield (
        "`transform --outliers`",
        command("transform", model, data, "--outliers", "-o", out),
        lambda: write(outlier_scores(fitted, read())),
    )
    yield (
        "`inverse`",
        command("inverse", model, scores, "-o", out),
        lambda: write(fitted.inverse_transform(read(scores))),
    )
    yield "`evaluate`", command("evaluate", model, data), lambda: evaluate(fitted, read())
    yield (
        "`report`",
        command("report", model, data, "-o", folder / "report.html"),
        lambda: plot(outlier_scores(fitted, read())),
    )


def python_calls(x: Matrix, kept: int) -> Races:
    """The same call on our estimator and on scikit-learn's."""
    fitted = eigenstream.PCA(kept).fit(x), decomposition.PCA(kept).fit(x)
    scores = fitted[1].transform(x)

    def call(name: str, method: str, rows: object) -> tuple[str, Call, Call]:
        own, other = (eigenstream.PCA(kept), decomposition.PCA(kept)) if method.startswith("fit") else fitted
        return name, lambda: getattr(own, method)(rows), lambda: getattr(other, method)(rows)

    for method in ("fit", "fit_transform", "transform", "score_samples"):
        yield call(f"`PCA.{method}`", method, x)
    yield call("`PCA.inverse_transform`", "inverse_transform", scores)
    for kind, frame in (("pandas", pd.DataFrame(x).add_prefix("x")), ("Polars", pl.DataFrame(x))):
        yield call(f"`PCA.fit` of a {kind} frame", "fit", frame)
        yield call(f"`PCA.fit_transform` of a {kind} frame", "fit_transform", frame)
    sparse = scipy.sparse.random(len(x) // 4, 40 * x.shape[1], 0.005, "csr", rng=np.random.default_rng(0))
    sparse = scipy.sparse.csr_matrix(sparse.multiply(1 / np.sqrt(np.arange(1, sparse.shape[1] + 1))))
    yield (
        "`center=False` on sparse rows",
        lambda: eigenstream.PCA(kept, center=False).fit_transform(sparse),
        lambda: decomposition.TruncatedSVD(kept).fit_transform(sparse),
    )


def calls(inputs: Inputs) -> None:
    folder = inputs.folder / "calls"
    folder.mkdir(exist_ok=True)
    cells: dict[str, list[object]] = {}
    for shape in SHAPES:
        x = np.concatenate(list(shape.chunks()))
        for races in commands(x, shape.kept, folder), python_calls(x, shape.kept):
            for name, own, other in races:
                own_seconds, other_seconds = best_seconds(own, other)
                cells.setdefault(name, []).extend(
                    [f"{1e3 * own_seconds:.1f}", f"{other_seconds / own_seconds:.1f}x"]
                )
    rows: Rows = ([name, *figures] for name, figures in cells.items())
    table(["Call", "Small, ms", "Ratio", "Medium, ms", "Ratio", "Large, ms", "Ratio"], rows)
