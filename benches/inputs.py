"""The benchmark's files: seeded, made on first use, and kept in one folder."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import scipy.sparse
import scipy.sparse.linalg
from numpy.typing import NDArray

Matrix = NDArray[np.floating]


@dataclass(frozen=True)
class Shape:
    rows: int
    width: int
    dtype: str
    kept: int

    def chunks(self, cells: int = 16_000_000) -> Iterator[Matrix]:
        """A spectrum that falls as one over the rank, a floor of noise, and means that are not 0."""
        random = np.random.default_rng([self.rows, self.width])
        factors = min(self.width, 200)
        mixing = random.normal(size=(factors, self.width)) / np.sqrt(np.arange(1, factors + 1))[:, None]
        mixing = (mixing * 10 / np.sqrt(self.width)).astype(self.dtype)
        centre = random.uniform(-2, 2, self.width).astype(self.dtype)
        step = cells // self.width
        for count in np.diff([*range(0, self.rows, step), self.rows]):
            signal = random.standard_normal((count, factors), np.float32) @ mixing
            yield signal + centre + random.random((count, self.width), np.float32) * 0.7


TABLE = Shape(4_000_000, 64, "float64", 10)
EMBED = Shape(500_000, 768, "float32", 128)
NARROW = Shape(32_000_000, 8, "float64", 2)
DAYS = Shape(90 * 150_000, 64, "float64", 10)
DEVICES = Shape(4_000_000, 50, "float64", 5)
OCEAN = Shape(3650, 180 * 360, "float32", 10)
WIDE = Shape(10_000, 50_000, "float32", 20)
COUNTS = Shape(200_000, 20_000, "float32", 50)
BROAD = Shape(20_000, 8192, "float32", 50)
MANY = Shape(30_000, 5000, "float32", 10)


def as_table(x: Matrix) -> pa.Table:
    return pa.table({f"f{j}": column for j, column in enumerate(np.asfortranarray(x).T)})


def as_vectors(x: Matrix) -> pa.Table:
    vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
    return pa.table({"vector": vectors.cast(pa.list_(vectors.type.value_type))})


class Inputs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def made(self, name: str, write: Callable[[Path], object]) -> Path:
        path, aside = self.folder / name, self.folder / f"unfinished-{name}"
        if not path.exists():
            shutil.rmtree(aside, ignore_errors=True)
            write(aside)
            aside.rename(path)
        return path

    def npy(self, shape: Shape) -> Path:
        def write(path: Path) -> None:
            out, row = np.lib.format.open_memmap(path, "w+", shape.dtype, (shape.rows, shape.width)), 0
            for chunk in shape.chunks():
                out[row : row + len(chunk)], row = chunk, row + len(chunk)

        return self.made(f"{shape.rows}x{shape.width}.npy", write)

    def matrix(self, shape: Shape) -> Matrix:
        return np.asarray(np.load(self.npy(shape), mmap_mode="r"))

    def parquet(self, shape: Shape, groups: int) -> Path:
        """With pyarrow's defaults; embeddings are one list column."""

        def write(path: Path) -> None:
            convert, parts = (
                as_vectors if shape == EMBED else as_table,
                np.array_split(self.matrix(shape), groups),
            )
            with pq.ParquetWriter(path, convert(parts[0][:1]).schema) as writer:
                for part in parts:
                    writer.write_table(convert(part), row_group_size=len(part))

        return self.made(f"{shape.rows}x{shape.width}-in-{groups}.parquet", write)

    def parts(self, shape: Shape, files: int) -> Path:
        def write(folder: Path) -> None:
            folder.mkdir()
            for index, part in enumerate(shape.chunks(shape.rows // files * shape.width)):
                pq.write_table(as_table(part), folder / f"{index:04}.parquet")

        return self.made(f"{shape.rows}x{shape.width}-in-{files}", write)

    def ocean(self) -> Path:
        """Ten years on a one-degree grid that is three tenths land, with a chunk for each day."""

        def write(path: Path) -> None:
            with netCDF4.Dataset(path, "w") as file:
                for name, values in [
                    ("time", np.arange(3650)),
                    ("lat", np.arange(-89.5, 90)),
                    ("lon", np.arange(360)),
                ]:
                    file.createDimension(name, len(values))
                    file.createVariable(name, "f8", name)[:] = values
                file["time"].units = "days since 2000-01-01"
                sst = file.createVariable(
                    "sst", "f4", ("time", "lat", "lon"), chunksizes=(1, 180, 360), fill_value=np.nan
                )
                start = 0
                for chunk in OCEAN.chunks():
                    days = chunk.reshape(-1, 180, 360)
                    days[:, :, np.arange(360) % 120 < 36] = np.nan
                    sst[start : start + len(days)] = days
                    start += len(days)

        return self.made("ocean.nc", write)

    def csv(self) -> Path:
        """About 1 GB, at full precision."""
        return self.made(
            "table.csv", lambda path: pyarrow.csv.write_csv(as_table(self.matrix(TABLE)[:820_000]), path)
        )

    def counts(self) -> Path:
        """Words in documents, 3% not zero: 100 topics of falling weight over a Zipf vocabulary."""

        def write(path: Path) -> None:
            random, topics, parts = np.random.default_rng(3), 100, []
            words = random.gamma(0.3, size=(topics, COUNTS.width)) / (np.arange(COUNTS.width) + 300)
            words, prior = (
                (words / words.sum(axis=1, keepdims=True)).astype("f4"),
                0.6 / np.arange(2, topics + 2),
            )
            for _ in range(COUNTS.rows // 2000):
                rates = random.dirichlet(prior, 2000).astype("f4") @ words * 730
                parts.append(scipy.sparse.csr_matrix(random.poisson(rates).astype(COUNTS.dtype)))
            scipy.sparse.save_npz(path, scipy.sparse.vstack(parts), compressed=False)

        return self.made("counts.npz", write)

    def count_variances(self) -> Matrix:
        """The exact answer, from ARPACK in float64."""

        def write(path: Path) -> None:
            x = scipy.sparse.load_npz(self.counts()).astype(float)
            mean, (rows, width) = np.asarray(x.mean(axis=0)).ravel(), x.shape
            scatter = scipy.sparse.linalg.LinearOperator(
                (width, width), lambda vector: x.T @ (x @ vector - mean @ vector), dtype=float
            )
            values = scipy.sparse.linalg.eigsh(scatter, COUNTS.kept, tol=1e-7, return_eigenvectors=False)
            np.save(path, np.sort(values)[::-1] / (rows - 1))

        return np.asarray(np.load(self.made("counts-variances.npy", write)))

    def variances(self, shape: Shape) -> Matrix:
        """The exact answer, from centred rows in float64."""

        def write(path: Path) -> None:
            x = self.matrix(shape)
            mean = x.mean(axis=0, dtype=float)
            if shape.rows < shape.width:
                slabs = zip(np.array_split(x, 40, axis=1), np.array_split(mean, 40), strict=True)
                centred = ((slab - centre).T for slab, centre in slabs)
            else:
                centred = (part - mean for part in np.array_split(x, 40))
            scatter = sum(part.T @ part for part in centred)
            np.save(path, np.linalg.eigvalsh(scatter)[::-1] / (shape.rows - 1))

        return np.asarray(
            np.load(self.made(f"{shape.rows}x{shape.width}-variances.npy", write))[: shape.kept]
        )
