"""Whole jobs from the raw file to the scores, beside each field's own tools."""

import subprocess
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from biology import CELLS, GENES, PEOPLE, POPULATIONS, counts, require_fast_blas
from inputs import Inputs
from measure import Command, Rows, in_turns, ours, peer, table, warm

HEADER = ["Job", "Passes", "Fit, s", "Transform, s", "MB", "Peer, s", "Its MB", "Ratio"]
WINTER = ("--where", "time.month in 12,1,2")
OF_A_FIELD = ("-k", 10, "--column-weights", "coslat")
GOOD_CELLS = ("--where", "row.nonzero>=200 and row.share(MT-*)<0.05")
OF_CELLS = (
    *("--where-feature", "nonzero>=3", "--row-total", "median", "--log1p"),
    *("--top-variable", 2000, "--variable-by", "seurat_v3", "--variable-within", "sample"),
    *("--regress", "row.total", "--standardize", "--clip", 10, "-k", 50),
)
OF_A_COHORT = ("--where-feature", "maf>=0.01 and missing<=0.02", "--prune", 0.2, "-k", 20)
LINKED_VARIANTS, CHROMOSOMES = 200_000, 20


def job(name: str, source: Command, flags: Command, scores: Path, theirs: Command | None) -> list[object]:
    """The `source` is the input with its choice of rows, which the fit and the transform share."""
    model = scores.with_name("model")
    fit, transform = in_turns(
        ours("fit", *source, *flags, "-o", model), ours("transform", model, *source, "-o", scores), rounds=1
    )
    row: list[object] = [name, fit.printed["passes"], f"{fit.seconds:.2f}", f"{transform.seconds:.2f}"]
    row.append(f"{max(fit.megabytes, transform.megabytes):.0f}")
    if theirs is None:
        return [*row, "", "", ""]
    (other,) = in_turns(theirs, rounds=1)
    ratio = other.seconds / (fit.seconds + transform.seconds)
    return [*row, f"{other.seconds:.1f}", f"{other.megabytes:.0f}", f"{ratio:.1f}x"]


def anomalies(inputs: Inputs) -> None:
    path, scores = warm(inputs.ocean()), inputs.folder / "scores.nc"
    region = ("--where-feature", "lat>=20", "--regress", "time.month,time", *OF_A_FIELD)

    def rows() -> Rows:
        yield job("Winters of a region", (path, *WINTER), region, scores, peer("winters_by_xeofs", path, 10))
        yield job("All days", (path,), OF_A_FIELD, scores, None)
        yield job("Their monthly anomalies", (path,), ("--regress", "time.month", *OF_A_FIELD), scores, None)

    table(HEADER, rows())


def write_samples(path: Path) -> None:
    """Eight samples. Some genes are named as mitochondrial ones, and hold just under 4% of the counts."""
    x = counts()
    shares = np.cumsum(np.asarray(x.sum(axis=0)).ravel()) / x.sum()
    names = [f"MT-{gene}" if shares[gene] < 0.039 else f"gene{gene}" for gene in range(GENES)]
    samples = pd.Categorical([f"sample{cell * 8 // CELLS}" for cell in range(CELLS)])
    obs = pd.DataFrame({"sample": samples}, [f"cell{cell}" for cell in range(CELLS)])
    anndata.AnnData(x, obs, pd.DataFrame(index=names)).write_h5ad(path)


def tutorial(inputs: Inputs) -> None:
    path = warm(inputs.made("samples.h5ad", write_samples))
    scores, theirs = inputs.folder / "scores.parquet", peer("tutorial_by_scanpy", path, 50)
    table(HEADER, [job("Cells", (path, *GOOD_CELLS), OF_CELLS, scores, theirs)])


def write_linked(folder: Path, people: int, formats: list[list[str]]) -> None:
    """Each copy of a chromosome mostly keeps its allele from one variant to the next, in runs of about eight.

    A tenth of the runs are rare, and one variant in fifty is badly called. plink2 writes the other `formats`.
    """
    random, drift = np.random.default_rng(6), np.linspace(0.02, 0.06, POPULATIONS)
    folder.mkdir()
    (folder / "x.fam").write_text("".join(f"0 p{i} 0 0 0 -9\n" for i in range(people)))
    lines = (
        f"{1 + j * CHROMOSOMES // LINKED_VARIANTS} v{j} 0 {1000 * j + 1} C T\n"
        for j in range(LINKED_VARIANTS)
    )
    (folder / "x.bim").write_text("".join(lines))
    population = random.integers(POPULATIONS, size=people)
    # Slices of one long draw stand in for fresh draws, which would take most of the time.
    pool = np.frombuffer(random.bytes(1 << 26), "u1")
    with (folder / "x.bed").open("wb") as bed:
        bed.write(b"l\x1b\x01")
        for variant in range(LINKED_VARIANTS):
            start = random.integers(len(pool) - 5 * people)
            draws = pool[start : start + 5 * people].reshape(5, people)
            if variant == 0 or random.random() < 1 / 8:
                usual = random.uniform(0.1, 0.9) if random.random() < 0.9 else -0.1
                limits = (256 * random.normal(usual, drift).clip(0.004, 0.99)).astype("u1")[population]
                copies = draws[:2] < limits
            redrawn = draws[2:4] < random.choice([3, 12, 50])
            copies = (copies & ~redrawn) | (redrawn & (draws[:2] < limits))
            is_missing = draws[4] < (13 if random.random() < 0.02 else 1)
            bits = np.column_stack(
                [is_missing | ~(copies[0] | copies[1]), ~is_missing & ~(copies[0] & copies[1])]
            )
            bed.write(np.packbits(bits, bitorder="little").tobytes())
    for flags in formats:
        subprocess.run(
            ["plink2", "--bfile", "x", *flags, "--out", "y"], cwd=folder, check=True, capture_output=True
        )
    (folder / "x.bed").unlink()


def cohort(inputs: Inputs) -> None:
    """It needs plink2 on the path, linked to an optimised BLAS as its makers' builds are."""
    require_fast_blas()
    scores, formats = inputs.folder / "cohort.eigenvec", [["--make-pgen"], ["--export", "vcf", "bgz"]]

    def rows() -> Rows:
        folder = warm(inputs.made("linked", lambda folder: write_linked(folder, PEOPLE, formats)))
        for name in ("y.pgen", "y.vcf.gz"):
            theirs = peer("cohort_by_plink", folder / name, 20)
            yield job(f"{PEOPLE:,} people, {name[1:]}", (folder / name,), OF_A_COHORT, scores, theirs)
        folder = warm(
            inputs.made("more-linked", lambda folder: write_linked(folder, 10 * PEOPLE, formats[:1]))
        )
        yield job(f"{10 * PEOPLE:,} people, .pgen", (folder / "y.pgen",), OF_A_COHORT, scores, None)

    table(HEADER, rows())
