"""The benchmarks of single-cell counts and of genotypes, at a usual size and at ten times that."""

from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse
from inputs import Inputs
from measure import Command, Rows, in_turns, ours, peer, table, warm

CELLS, GENES, KINDS = 200_000, 20_000, 40
PEOPLE, VARIANTS, POPULATIONS = 10_000, 50_000, 12
RECIPE = ("-k", 50, "--row-total", 1e4, "--log1p", "--top-variable", 2000, "--standardize", "--clip", 10)
HEADER = ["Rows", "Passes", "Fit, s", "Transform, s", "MB", "Peer, s", "Its MB", "Ratio"]


def counts() -> scipy.sparse.csr_matrix:
    """A cell shows about 1,000 genes. Each kind of cell expresses a few far more than the others do."""
    random, parts = np.random.default_rng(4), []
    usual = random.lognormal(0, 1.5, GENES)
    for _ in range(KINDS):
        shares = np.cumsum(usual * random.choice([1, 8], GENES, p=[0.98, 0.02]))
        starts = np.cumsum([0, *random.integers(500, 2200, CELLS // KINDS)])
        genes = shares.searchsorted(shares[-1] * random.random(starts[-1]))
        parts.append(
            scipy.sparse.csr_matrix((np.ones(len(genes), "f4"), genes, starts), (CELLS // KINDS, GENES))
        )
        parts[-1].sum_duplicates()
    return scipy.sparse.vstack(parts)[random.permutation(CELLS)]


def write_cells(path: Path, copies: int) -> None:
    x = counts()
    with h5py.File(path, "w") as file:
        for side, count in [("obs", copies * CELLS), ("var", GENES)]:
            anndata.io.write_elem(file, side, pd.DataFrame(index=[f"{side}{i}" for i in range(count)]))
        anndata.io.write_elem(file, "X", x, dataset_kwargs={"indptr_dtype": "int64"})
        for _ in range(copies - 1):
            anndata.io.sparse_dataset(file["X"]).append(x)


def write_genotypes(folder: Path, people: int) -> None:
    """The populations have drifted apart by different amounts, and one call in 128 is missing."""
    random, drift = np.random.default_rng(5), np.linspace(0.02, 0.06, POPULATIONS)
    folder.mkdir()
    (folder / "x.fam").write_text("".join(f"f{i} p{i} 0 0 0 -9\n" for i in range(people)))
    (folder / "x.bim").write_text("".join(f"1 v{j} 0 {j + 1} C T\n" for j in range(VARIANTS)))
    population = random.integers(POPULATIONS, size=people)
    with (folder / "x.bed").open("wb") as bed:
        bed.write(b"l\x1b\x01")
        for _ in range(VARIANTS):
            shares = random.normal(random.uniform(0.1, 0.9), drift).clip(0.01, 0.99)
            draws = np.frombuffer(random.bytes(3 * people), "u1").reshape(3, people)
            first, second = draws[:2] < (256 * shares).astype("u1")[population]
            is_missing = draws[2] < 2
            bits = np.column_stack([is_missing | ~(first | second), ~is_missing & ~(first & second)])
            bed.write(np.packbits(bits, bitorder="little").tobytes())


def job(inputs: Inputs, path: Path, flags: Command, theirs: Command | None) -> list[object]:
    model = inputs.folder / "model"
    fit, transform = in_turns(
        ours("fit", path, *flags, "-o", model),
        ours("transform", model, path, "-o", inputs.folder / "scores.parquet"),
    )
    row: list[object] = [
        f"{fit.printed['rows']:,}",
        fit.printed["passes"],
        f"{fit.seconds:.1f}",
        f"{transform.seconds:.1f}",
    ]
    row.append(f"{max(fit.megabytes, transform.megabytes):.0f}")
    if theirs is None:
        return [*row, "", "", ""]
    (other,) = in_turns(theirs, rounds=1)
    ratio = other.seconds / (fit.seconds + transform.seconds)
    return [*row, f"{other.seconds:.1f}", f"{other.megabytes:.0f}", f"{ratio:.1f}x"]


def cells(inputs: Inputs) -> None:
    """The larger file takes 16 GB, and is deleted afterwards."""

    def rows() -> Rows:
        path = warm(inputs.made("cells.h5ad", lambda path: write_cells(path, 1)))
        yield job(inputs, path, RECIPE, peer("by_scanpy", path, 50))
        path = warm(inputs.made("more-cells.h5ad", lambda path: write_cells(path, 10)))
        yield job(inputs, path, RECIPE, None)
        path.unlink()

    table(HEADER, rows())


def require_fast_blas() -> None:
    """Debian's plink2 takes the system's BLAS, and about three times as long if that is the reference one."""
    if any(library.resolve().parent.name == "blas" for library in Path("/usr/lib").glob("*/libblas.so.3")):
        raise SystemExit("the system's BLAS is the reference one; install libopenblas0")


def genotypes(inputs: Inputs) -> None:
    """It needs plink2 on the path, linked to an optimised BLAS as its makers' builds are."""
    require_fast_blas()

    def rows() -> Rows:
        path = warm(inputs.made("cohort", lambda folder: write_genotypes(folder, PEOPLE))) / "x.bed"
        yield job(inputs, path, ("-k", 10), peer("by_plink", path, 10))
        path = warm(inputs.made("biobank", lambda folder: write_genotypes(folder, 10 * PEOPLE))) / "x.bed"
        yield job(inputs, path, ("-k", 10), None)

    table(HEADER, rows())
