"""Simulates the files that the guides to fields, cells and genotypes use, in the current folder.

With a folder as its argument, it also runs each guide's job and draws the picture of it there.
"""

import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

CELL_TYPES = ["B", "T", "NK", "monocyte"]
PEOPLE, NEW_PEOPLE, VARIANTS = 600, 150, 12_000
JOBS = """
eigenstream fit sst.nc --where 'time.month in 12,1,2' --where-feature 'lat>=20' --regress time.month,time \
    --column-weights coslat -k 4 -o sst.model
eigenstream export sst.model --to netcdf -o eofs.nc
eigenstream transform sst.model sst.nc --where 'time.month in 12,1,2' -o pcs.nc
eigenstream fit cells.h5ad --where 'row.nonzero>=200 and row.share(MT-*)<0.05' --where-feature 'nonzero>=3' \
    --row-total median --log1p --top-variable 2000 --variable-by seurat_v3 --variable-within sample \
    --regress row.total --standardize --clip 10 -k 50 -o cells.model
eigenstream transform cells.model cells.h5ad --where 'row.nonzero>=200 and row.share(MT-*)<0.05' \
    --keep cell_type -o scores.parquet
eigenstream fit chr*.pgen --where-feature 'maf>=0.01 and missing<=0.02' --prune 0.2 -k 20 -o cohort.model
eigenstream transform cohort.model chr*.pgen -o cohort.eigenvec
eigenstream export cohort.model --to loadings -o loadings.csv
"""


def write_field() -> None:
    """Forty years of months in the Pacific: seasons, a warming, two patterns that wander, and noise."""
    random = np.random.default_rng(1)
    time = xr.DataArray(pd.date_range("1981", periods=480, freq="MS"), dims="time")
    lat = xr.DataArray(np.arange(-27.5, 65, 5), dims="lat", attrs={"units": "degrees_north"})
    lon = xr.DataArray(np.arange(122.5, 260, 5), dims="lon", attrs={"units": "degrees_east"})

    def patch(north: float, east: float, width: float) -> xr.DataArray:
        return xr.DataArray(np.exp(-(((lat - north) / 12) ** 2) - ((lon - east) / width) ** 2))

    def wandering() -> xr.DataArray:
        return xr.DataArray(np.convolve(random.normal(size=519), 0.9 ** np.arange(40), "valid"), dims="time")

    seasons = np.cos(2 * np.pi * (time.dt.month - 8) / 12) * lat / 10
    sst = seasons + 28 - lat**2 / 160 + 0.02 * (time.dt.year - 1981)
    sst = sst + 0.5 * wandering() * (patch(40, 180, 32) - 0.7 * patch(42, 230, 14))
    sst = sst + 0.25 * wandering() * (patch(53, 195, 30) - patch(27, 175, 30))
    sst = (sst + random.normal(0, 0.25, sst.shape)).where(lat < 75 - abs(lon - 190) ** 2 / 75)
    sst = sst.astype("f4").assign_attrs(units="degC").assign_coords(time=time, lat=lat, lon=lon)
    sst.to_dataset(name="sst").to_netcdf("sst.nc")


def write_cells() -> None:
    """Four types of cell in three samples. Some cells are nearly empty, and some are dying."""
    random, count, genes = np.random.default_rng(2), 1500, 3000
    kinds, usual = random.integers(4, size=count), random.gamma(0.4, 0.5, genes)
    usual[:13] = 1
    rates = (usual * random.choice([1, 6], (4, genes), p=[0.97, 0.03]))[kinds]
    rates[random.random(count) < 0.04, :13] *= 10
    counts = random.poisson(rates * random.lognormal(0, 0.45, (count, 1)))
    columns = {"cell_type": np.array(CELL_TYPES)[kinds], "sample": random.choice(["a", "b", "c"], count)}
    obs = pd.DataFrame(columns, [f"cell{i}" for i in range(count)])
    symbols = [f"MT-{j}" if j < 13 else f"GENE{j}" for j in range(genes)]
    var = pd.DataFrame(
        {"gene_ids": [f"G{j:04}" for j in range(genes)], "highly_variable": usual > 0.2}, symbols
    )
    anndata.AnnData(scipy.sparse.csr_matrix(counts, dtype="f4"), obs, var).write_h5ad("cells.h5ad")


def write_genotypes() -> None:
    """Three populations on six chromosomes, with short linked runs, and a long inversion on the last."""
    random, people = np.random.default_rng(3), PEOPLE + NEW_PEOPLE
    shares = (random.beta(0.8, 1.6, VARIANTS) + random.normal(0, 0.035, (3, VARIANTS))).clip(0.002, 0.99)
    copies = random.random((2, people, VARIANTS)) < shares[np.arange(people) % 3]
    for variant in np.flatnonzero(random.random(VARIANTS) < 0.5)[1:]:
        copies[..., variant] = copies[..., variant - 1] ^ (random.random((2, people)) < 0.03)
    is_inverted = random.random((2, people, 1)) < 0.4
    copies[..., 10_600:10_900] = np.where(
        random.random((2, people, 300)) < 0.5, is_inverted, copies[..., 10_600:10_900]
    )
    calls = np.array(["0/0", "0/1", "1/1"])[copies.sum(axis=0)]
    calls[random.random(calls.shape) < random.choice([0.002, 0.05], VARIANTS, p=[0.97, 0.03])] = "./."

    def write(name: str, rows: range, variants: range) -> None:
        names = "\t".join(f"p{i}" for i in rows)
        lines = [f"##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{names}"]
        for j in variants:
            site = f"{1 + j // 2000}\t{50_000 * (1 + j % 2000)}\trs{j}\tA\tG\t.\t.\t.\tGT"
            lines.append("\t".join([site, *calls[rows.start : rows.stop, j]]))
        Path(name).write_text("\n".join(lines) + "\n")

    write("others.vcf", range(PEOPLE, people), range(VARIANTS))
    write("cohort.vcf", range(PEOPLE), range(VARIANTS))
    for number in "123456":
        flags = [
            "--vcf",
            "cohort.vcf",
            "--chr",
            number,
            "--memory",
            "700",
            "--make-pgen",
            "--out",
            f"chr{number}",
        ]
        subprocess.run(["plink2", *flags], check=True, capture_output=True)
    Path("related.txt").write_text("p1\np7\n")


def draw(folder: Path) -> None:
    import matplotlib.pyplot as plt

    subprocess.run(["bash", "-ec", JOBS], check=True)
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 2.8), layout="constrained")
    left.set_facecolor("0.85")
    xr.open_dataset("eofs.nc")["regression"].sel(mode=1).plot.pcolormesh(ax=left)
    xr.open_dataset("pcs.nc")["scores"].sel(mode=1).plot.line(".", ax=right)
    right.set_xticks(pd.date_range("1980", "2020", freq="10YS"), map(str, range(1980, 2021, 10)))
    figure.savefig(folder / "fields.png", dpi=90)

    figure, panels = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
    for panel, (x, y) in zip(panels, [("pc1", "pc2"), ("pc3", "pc4")], strict=True):
        for kind, cells in pd.read_parquet("scores.parquet").groupby("cell_type", observed=True):
            panel.scatter(cells[x], cells[y], 4, label=kind)
        panel.set(xlabel=x, ylabel=y)
    panels[1].legend(markerscale=3, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(folder / "cells.png", dpi=90)

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3), width_ratios=[2, 3], layout="constrained")
    people = pd.read_table("cohort.eigenvec")
    left.scatter(people["PC2"], people["PC3"], 5, [f"C{i % 3}" for i in range(PEOPLE)])
    left.set(xlabel="PC2", ylabel="PC3")
    loadings = pd.read_csv("loadings.csv")
    first = loadings[loadings["component"] == loadings["component"].unique()[0]]
    places = first["feature"].str[2:].astype(int)
    right.scatter(places / 2000 + 0.5, first["loading"].abs(), 2, [f"C{j // 2000 % 2}" for j in places])
    right.set(xlabel="Chromosome", ylabel="Size of the loading on PC1")
    figure.savefig(folder / "genotypes.png", dpi=90)


if __name__ == "__main__":
    write_field()
    write_cells()
    write_genotypes()
    for argument in sys.argv[1:]:
        draw(Path(argument))
