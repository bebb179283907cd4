"""Runs the benchmarks of docs/performance.md, and prints their tables."""

import argparse
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import biology
import calls
import chart
import gaps
import numpy as np
import pipelines
import pyarrow as pa
import pyarrow.parquet as pq
import recipes
import sweep
import watch
from deltalake import write_deltalake
from inputs import (
    BROAD,
    COUNTS,
    DAYS,
    DEVICES,
    EMBED,
    MANY,
    NARROW,
    OCEAN,
    TABLE,
    WIDE,
    Inputs,
    Matrix,
    Shape,
    as_table,
)
from measure import Command, Rows, Timing, evict, in_turns, main_thread_seconds, once, ours, peer, table, warm

PEERS = {"BLAS script": "by_blas", "scikit-learn": "by_sklearn", "FAISS": "by_faiss"}


def workloads(inputs: Inputs) -> dict[str, tuple[Path, Shape]]:
    return {
        "table-parquet": (inputs.parquet(TABLE, 16), TABLE),
        "table-npy": (inputs.npy(TABLE), TABLE),
        "embed-parquet": (inputs.parquet(EMBED, 24), EMBED),
        "embed-npy": (inputs.npy(EMBED), EMBED),
    }


def against(timing: Timing, ours: Timing, exact: Matrix) -> list[object]:
    error = np.abs(timing.printed["explained_variance"] / exact - 1).max()
    return [
        f"{timing.seconds:.2f}",
        f"{timing.seconds / ours.seconds:.1f}x",
        f"{timing.megabytes:.0f}",
        f"{error:.0e}",
    ]


def race(inputs: Inputs) -> None:
    seconds: dict[str, dict[str, float]] = {}

    def rows() -> Rows:
        for name, (path, shape) in workloads(inputs).items():
            exact, fit = (
                inputs.variances(shape),
                ours("fit", warm(path), "-k", shape.kept, "-o", inputs.folder / "model"),
            )
            others = [peer(function, path, shape.kept) for function in PEERS.values()]
            timings = in_turns(fit, *others, rounds=1)
            seconds[name] = {}
            for tool, timing in zip(["eigenstream", *PEERS], timings, strict=True):
                seconds[name][tool] = timing.seconds
                yield [name, tool, *against(timing, timings[0], exact)]

    table(["Workload", "Tool", "Seconds", "Against ours", "MB", "Error"], rows())
    chart.draw(seconds, inputs.folder / "race.svg")


def wide(inputs: Inputs) -> None:
    def rows() -> Rows:
        cases = [
            ("10,000 x 50,000 .npy", inputs.npy(WIDE), WIDE, inputs.variances(WIDE), "by_sklearn"),
            ("200,000 x 20,000 .npz", inputs.counts(), COUNTS, inputs.count_variances(), "by_sparse_sklearn"),
        ]
        for name, path, shape, exact, function in cases:
            fit = ours("fit", warm(path), "-k", shape.kept, "-o", inputs.folder / "model")
            timings = in_turns(fit, peer(function, path, shape.kept), rounds=1)
            for tool, timing in zip(["eigenstream", "scikit-learn"], timings, strict=True):
                yield [name, tool, timing.printed.get("passes", ""), *against(timing, timings[0], exact)]

    table(["Workload", "Tool", "Passes", "Seconds", "Against ours", "MB", "Error"], rows())


def solve(inputs: Inputs) -> None:
    state = inputs.made("broad.state", lambda path: once(ours("accumulate", inputs.npy(BROAD), "-o", path)))
    loading, solving = in_turns(ours("show", warm(state)), ours("fit", state, "-k", BROAD.kept))
    table(
        ["Reading a state of 8,192 features, s", "Reading and solving it, s"],
        [[f"{t.seconds:.1f}" for t in (loading, solving)]],
    )


def jobs(inputs: Inputs) -> None:
    def row(name: str, first: Command, other: str, second: Command) -> list[object]:
        a, b = in_turns(first, second)
        return [
            name,
            f"{a.seconds:.2f}",
            f"{a.megabytes:.0f}",
            other,
            f"{b.seconds:.2f}",
            f"{b.seconds / a.seconds:.1f}x",
        ]

    def rows() -> Rows:
        model, vectors = inputs.folder / "model", warm(inputs.parquet(EMBED, 24))
        once(ours("fit", vectors, "-k", EMBED.kept, "-o", model))
        transform = ours("transform", model, vectors, "-o", inputs.folder / "scores.parquet")
        yield row(
            "Transform embed-parquet",
            transform,
            "pyarrow and NumPy",
            peer("transform_by_numpy", vectors, model),
        )
        text = warm(inputs.csv())
        yield row(
            "Fit 1 GB of CSV",
            ours("fit", text),
            "pyarrow's reader alone",
            peer("read_csv_by_pyarrow", text, ""),
        )
        quantized = inputs.made(
            "bytes.npy", lambda path: np.save(path, (inputs.matrix(EMBED) * 12).astype("int8"))
        )
        bytes_fit, floats_fit = (
            ours("fit", warm(path), "-k", EMBED.kept) for path in (quantized, inputs.npy(EMBED))
        )
        yield row("Fit embed-npy as int8", bytes_fit, "our float32", floats_fit)
        narrow = warm(inputs.npy(NARROW))
        one_thread = ours("fit", narrow, "--threads", 1)
        yield row(
            "Fit 32M x 8, one thread", one_thread, "NumPy's sum of it", peer("scan_by_numpy", narrow, "")
        )

    table(["Job", "Seconds", "MB", "Beside", "Seconds", "Ratio"], rows())


def threads(inputs: Inputs) -> None:
    def rows() -> Rows:
        more = {
            "one row group": (inputs.parquet(TABLE, 1), TABLE),
            "2,000 files": (inputs.parts(TABLE, 2000), TABLE),
        }
        for name, (path, shape) in (workloads(inputs) | more).items():
            fit, state = ("fit", warm(path), "-k", shape.kept), inputs.folder / "state"
            one, two = in_turns(ours(*fit, "--threads", 1), ours(*fit, "--threads", 2), rounds=4)
            once(ours("accumulate", path, "-o", state))
            solve = ours("fit", state, "-k", shape.kept, "--threads", 1)

            def merging(workers: int, fit: Command = fit, state: Path = state) -> float:
                """The main thread's time, less what it takes when there is nothing to merge."""
                whole, idle = (
                    min(main_thread_seconds(ours(*job, "--threads", workers)) for _ in range(3))
                    for job in (fit, ("show", state))
                )
                return whole - idle

            # Starting and solving count whole, though parts of the solve run in parallel.
            shares = [merging(2), merging(64), in_turns(solve)[0].seconds]
            yield [
                name,
                f"{one.seconds:.2f}",
                f"{one.seconds / two.seconds:.2f}x",
                *(f"{seconds / one.seconds:.1%}" for seconds in shares),
            ]

    table(
        ["Workload", "1 thread, s", "2 threads", "Merging, 2 workers", "64 workers", "Start and solve"],
        rows(),
    )


def read_once(inputs: Inputs) -> None:
    """What it costs to keep sums exact: a state against a fit's pass, which needs no factor."""

    model = inputs.folder / "model"

    def rows() -> Rows:
        for width in (64, 768):
            shape = Shape(128_000_000 // width, width, "float64", 1)
            x = inputs.matrix(shape)
            kinds = {
                "well conditioned": x,
                "one far row": np.r_[np.full((1, width), -1e7), x],
                "a repeated column": x[:, [1, *range(1, width)]],
                "a low rank and faint noise": x[:, :8] @ x[:8] + 1e-4 * x[::-1],
            }
            for name, cells in kinds.items():
                np.save(path := inputs.folder / "case.npy", np.ascontiguousarray(cells))
                plain, stored = in_turns(
                    ours("fit", warm(path), "-k", 1, "--passes", 1, "--method", "covariance", "-o", model),
                    ours("accumulate", path, "-o", inputs.folder / "state"),
                )
                yield [
                    width,
                    name,
                    f"{plain.seconds:.2f}",
                    f"{stored.seconds:.2f}",
                    f"{stored.seconds / plain.seconds:.2f}x",
                ]

    table(["Features", "Rows", "One plain pass and a solve, s", "A state, s", "Ratio"], rows())


def budget(inputs: Inputs) -> None:
    model, out = inputs.folder / "model", inputs.folder / "scores.parquet"
    group, vectors, many = inputs.parquet(TABLE, 1), inputs.parquet(EMBED, 24), inputs.parquet(MANY, 1)
    cases: list[tuple[str, Command, str]] = [
        ("One 2 GB row group", ("fit", group, "-o", model), "128M"),
        ("Its transform", ("transform", model, group, "-o", out), "256M"),
        ("table-parquet, 32 threads", ("fit", inputs.parquet(TABLE, 16), "--threads", 32), "256M"),
        ("embed-parquet, 32 threads", ("fit", vectors, "-k", 128, "--threads", 32, "-o", model), "256M"),
        ("Its transform", ("transform", model, vectors, "--threads", 32, "-o", out), "256M"),
        ("1 GB of CSV, 32 threads", ("fit", inputs.csv(), "--threads", 32), "128M"),
        ("30,000 x 5,000 Parquet", ("fit", many, "-k", 10), "512M"),
    ]

    def rows() -> Rows:
        for name, job, bound in cases:
            planned = once(ours(*job, "--memory", bound, "--dry-run")).printed["peak_bytes"] / 2**20
            timing = once(ours(*job, "--memory", bound))
            yield [name, bound, f"{planned:.0f}", f"{timing.megabytes:.0f}", f"{timing.seconds:.1f}"]

    table(["Job", "Budget", "Planned MB", "Measured MB", "Seconds"], rows())


def night(inputs: Inputs) -> None:
    days, cache = warm(inputs.parts(DAYS, 90)), inputs.folder / "cache"
    shutil.rmtree(cache, ignore_errors=True)
    cached, nights, fresh = ours("fit", days, "-k", 10, "--cache", cache), [], []
    once(cached)
    for file in sorted(days.iterdir())[:5]:
        file.touch()
        time.sleep(0.1)
        nights.append(once(cached).seconds)
        fresh.append(once(ours("fit", days, "-k", 10)).seconds)
    ratio = min(fresh) / min(nights)
    table(
        ["Fresh fit of 90 files, s", "With 1 changed, s", "Ratio"],
        [[f"{min(fresh):.2f}", f"{min(nights):.3f}", f"{ratio:.0f}x"]],
    )


def tables(inputs: Inputs) -> None:
    def write(path: Path) -> None:
        x = as_table(np.vstack(list(DEVICES.chunks())))
        keys = np.random.default_rng(0).integers(1000, size=len(x))
        write_deltalake(path, x.append_column("device", pa.array(keys.astype(str))))

    fit = ["fit", warm(inputs.made("devices", write)), "-k", DEVICES.kept]
    jobs: dict[str, list[object]] = {
        "Its files, by `--plain-files`": ["--plain-files"],
        "The Delta table": [],
        "A filter that passes half of the rows": ["--where", "device<500"],
        "1,000 groups, mixed row by row": ["--group-by", "device"],
    }
    timings = in_turns(*(ours(*fit, *flags) for flags in jobs.values()))
    rows = (
        [
            name,
            f"{timing.seconds:.2f}",
            f"{timing.seconds / timings[0].seconds:.2f}x",
            f"{timing.megabytes:.0f}",
        ]
        for name, timing in zip(jobs, timings, strict=True)
    )
    table(["Fit", "Seconds", "Against the first", "MB"], rows)


def field(inputs: Inputs) -> None:
    path, model = warm(inputs.ocean()), inputs.folder / "model"
    fit, transform, theirs = in_turns(
        ours("fit", path, "-k", OCEAN.kept, "--column-weights", "coslat", "-o", model),
        ours("transform", model, path, "-o", inputs.folder / "scores.parquet"),
        peer("by_xeofs", path, OCEAN.kept),
        rounds=1,
    )
    seconds = [fit.seconds, transform.seconds, theirs.seconds]
    sizes = [f"{max(fit.megabytes, transform.megabytes):.0f}", f"{theirs.megabytes:.0f}"]
    table(
        ["Fit, s", "Transform, s", "xeofs, s", "Ratio", "Our MB", "Its MB"],
        [[*(f"{value:.2f}" for value in seconds), f"{seconds[2] / sum(seconds[:2]):.1f}x", *sizes]],
    )


def beyond_memory(inputs: Inputs) -> None:
    """Each file is 10% larger than the machine's memory, and is deleted afterwards."""
    chunk = next(TABLE.chunks())
    tenth = round(0.11 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / chunk.nbytes)
    if shutil.disk_usage(inputs.folder).free < 13 * tenth * chunk.nbytes:
        raise SystemExit("beyond-memory needs 1.5 times the machine's memory in free disk")

    def write(path: Path, copies: int) -> None:
        if path.suffix == ".bin":
            with path.open("wb") as file:
                file.writelines([chunk.data] * copies)
        else:
            part = as_table(chunk)
            with pq.ParquetWriter(path, part.schema, use_dictionary=False, write_statistics=False) as writer:
                for _ in range(copies):
                    writer.write_table(part)

    def rows() -> Rows:
        for suffix, flags in ((".bin", ["--raw", "f64", "--width", 64]), (".parquet", [])):
            small, large = (inputs.folder / f"{name}{suffix}" for name in ("tenth", "beyond"))
            try:
                write(small, tenth)
                fit_small, fit_large = (
                    ours("fit", path, "--memory", "256M", *flags) for path in (small, large)
                )
                [in_cache] = in_turns(fit_small)
                write(large, 10 * tenth)
                evict(small)
                evict(large)
                cold_small, cold, started = once(fit_small), once(fit_large), time.perf_counter()
                subprocess.run(
                    ["dd", f"if={large}", "of=/dev/null", "bs=8M", "iflag=direct", "status=none"], check=True
                )
                size = large.stat().st_size / 1e9
                rates = [
                    size / (time.perf_counter() - started),
                    size / 10 / in_cache.seconds,
                    size / cold.seconds,
                ]
                memory = f"{cold.megabytes:.0f} against {cold_small.megabytes:.0f} MB"
                scaling = f"{cold.seconds / cold_small.seconds:.1f}x, {memory}"
                yield [
                    f"{size:.0f} GB {suffix}",
                    *[f"{rate:.2f}" for rate in rates],
                    f"{rates[2] / min(rates[:2]):.0%}",
                    scaling,
                ]
            finally:
                small.unlink(missing_ok=True)
                large.unlink(missing_ok=True)

    table(
        ["File", "Disk GB/s", "In cache GB/s", "Cold GB/s", "Of the lesser", "Against a tenth of the rows"],
        rows(),
    )


BENCHMARKS: dict[str, Callable[[Inputs], None]] = {
    "race": race,
    "wide": wide,
    "solve": solve,
    "sweep": sweep.sweep,
    "jobs": jobs,
    "calls": calls.calls,
    "read-once": read_once,
    "python": pipelines.python,
    "spark": pipelines.spark,
    "store": pipelines.store,
    "threads": threads,
    "budget": budget,
    "night": night,
    "tables": tables,
    "field": field,
    "gaps": gaps.gaps,
    "watch": watch.watch,
    "cells": biology.cells,
    "genotypes": biology.genotypes,
    "anomalies": recipes.anomalies,
    "tutorial": recipes.tutorial,
    "cohort": recipes.cohort,
    "beyond-memory": beyond_memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the inputs are kept; all of them take about 30 GB")
    parser.add_argument("names", nargs="*", default=["race"], help=f"any of {', '.join(BENCHMARKS)}")
    arguments = parser.parse_args()
    for benchmark in [BENCHMARKS[name] for name in arguments.names]:
        benchmark(Inputs(arguments.folder))
