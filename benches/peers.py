"""The other tools. `peers.py NAME FILE ARGUMENT` prints JSON with its seconds, imports left out."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib import import_module

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import scipy.sparse
from inputs import Matrix
from safetensors.numpy import load_file
from sklearn.decomposition import PCA
from statsmodels.multivariate.pca import PCA as multivariate_pca


def to_matrix(table: pa.Table) -> Matrix:
    if table.num_columns == 1:
        return np.asarray(table[0].combine_chunks().flatten()).reshape(len(table), -1)
    return np.asarray(np.array([column.to_numpy() for column in table.columns]).T)


def load(path: str) -> Matrix:
    return (
        np.asarray(np.load(path, mmap_mode="r")) if path.endswith(".npy") else to_matrix(pq.read_table(path))
    )


def stream(path: str) -> Iterator[Matrix]:
    if path.endswith(".npy"):
        x = load(path)
        yield from np.array_split(x, x.size // 4_000_000)
    else:
        file = pq.ParquetFile(path)
        yield from (to_matrix(file.read_row_group(index)) for index in range(file.num_row_groups))


def by_sklearn(path: str, kept: str) -> Matrix:
    return np.asarray(PCA(int(kept), random_state=1).fit(load(path)).explained_variance_)


def by_sparse_sklearn(path: str, kept: str) -> Matrix:
    return np.asarray(PCA(int(kept), random_state=1).fit(scipy.sparse.load_npz(path)).explained_variance_)


def by_statsmodels(path: str, kept: str) -> Matrix:
    x = np.array(load(path))
    fitted = multivariate_pca(x, int(kept), standardize=False, method="eig", missing="fill-em")
    return np.asarray(fitted.eigenvals / (len(x) - 1))


def by_faiss(path: str, kept: str) -> Matrix:
    x = load(path)
    trained = faiss.PCAMatrix(x.shape[1], int(kept))
    # Otherwise it fits on a sample.
    trained.max_points_per_d = len(x)
    trained.train(x)
    return np.asarray(faiss.vector_to_array(trained.eigenvalues)[: int(kept)] / (len(x) - 1))


def by_blas(path: str, kept: str) -> Matrix:
    """A streaming script: BLAS's symmetric product of shifted chunks, added up in float64."""
    chunks = stream(path)
    chunk: Matrix | None = next(chunks)
    assert chunk is not None
    origin, width = chunk[:1000].mean(axis=0), chunk.shape[1]
    count, sums, products = 0, np.zeros(width), np.zeros((width, width))
    while chunk is not None:
        shifted = chunk - origin
        products += shifted.T @ shifted
        sums += np.ones(len(chunk), chunk.dtype) @ shifted
        count, chunk = count + len(chunk), next(chunks, None)
    values, _ = np.linalg.eigh((products - sums[:, None] * sums / count) / (count - 1))
    return np.asarray(values[: -int(kept) - 1 : -1])


def by_xeofs(path: str, kept: str) -> Matrix:
    xarray, xeofs = import_module("xarray"), import_module("xeofs")
    model = xeofs.single.EOF(int(kept), use_coslat=True, random_state=0)
    return np.asarray(model.fit(xarray.open_dataset(path)["sst"], dim="time").explained_variance())


def by_scanpy(path: str, kept: str) -> Matrix:
    global started
    scanpy, started = import_module("scanpy"), time.perf_counter()
    cells = scanpy.read_h5ad(path)
    scanpy.pp.normalize_total(cells, target_sum=1e4)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
    scanpy.pp.scale(cells, max_value=10)
    scanpy.pp.pca(cells, int(kept), svd_solver="covariance_eigh")
    return np.asarray(cells.uns["pca"]["variance"])


def by_plink(path: str, kept: str) -> Matrix:
    """Its eigenvalues are the variances times (people - 1) / variants."""
    prefix = path.removesuffix(".bed")
    command = ["plink2", "--bfile", prefix, "--pca", "approx", kept, "--out", prefix]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return np.loadtxt(prefix + ".eigenval")


def winters_by_xeofs(path: str, kept: str) -> Matrix:
    """The region and the months are chosen before anything is loaded."""
    global started
    xarray, xeofs, started = import_module("xarray"), import_module("xeofs"), time.perf_counter()
    sst = xarray.open_dataset(path)["sst"].sel(lat=slice(20, 90))
    sst = sst.sel(time=sst.time.dt.month.isin([12, 1, 2])).load()
    left = (sst.groupby("time.month") - sst.groupby("time.month").mean()).drop_vars("month")
    left -= xarray.polyval(left.time, left.polyfit("time", 1).polyfit_coefficients).astype(left.dtype)
    model = xeofs.single.EOF(int(kept), use_coslat=True, random_state=0).fit(left, "time")
    model.scores().drop_attrs().to_netcdf(path + ".peer.nc")
    return np.asarray(model.explained_variance())


def tutorial_by_scanpy(path: str, kept: str) -> Matrix:
    global started
    scanpy, started = import_module("scanpy"), time.perf_counter()
    cells = scanpy.read_h5ad(path)
    cells.var["mt"] = cells.var_names.str.startswith("MT-")
    scanpy.pp.calculate_qc_metrics(cells, qc_vars=["mt"], percent_top=None, log1p=False, inplace=True)
    cells = cells[(cells.obs["n_genes_by_counts"] >= 200) & (cells.obs["pct_counts_mt"] < 5)].copy()
    scanpy.pp.filter_genes(cells, min_cells=3)
    scanpy.pp.highly_variable_genes(cells, flavor="seurat_v3", n_top_genes=2000, batch_key="sample")
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    cells = cells[:, cells.var["highly_variable"]].copy()
    scanpy.pp.regress_out(cells, ["total_counts"])
    scanpy.pp.scale(cells, max_value=10)
    scanpy.pp.pca(cells, int(kept), svd_solver="covariance_eigh")
    return np.asarray(cells.uns["pca"]["variance"])


def cohort_by_plink(path: str, kept: str) -> Matrix:
    """A VCF is converted once, by the run that filters and prunes."""
    out = path + ".peer"
    is_vcf = path.endswith(".vcf.gz")
    source = ["--vcf", path, "--make-pgen"] if is_vcf else ["--pfile", path.removesuffix(".pgen")]
    prune = [*source, "--maf", "0.01", "--geno", "0.02", "--indep-pairwise", "1000", "1", "0.2"]
    fit = [*(["--pfile", out] if is_vcf else source), "--extract", out + ".prune.in", "--pca", "approx", kept]
    for flags in (prune, fit):
        subprocess.run(["plink2", *flags, "--out", out], stdout=subprocess.DEVNULL, check=True)
    return np.loadtxt(out + ".eigenval")


def in_memory(package: str, job: str, path: str, kept: str) -> Matrix:
    """Either package's estimator on an array that is loaded already."""
    global started
    estimator = getattr(import_module(package), "PCA" if job == "fit" else "IncrementalPCA")(int(kept))
    x, started = np.load(path), time.perf_counter()
    for part in [x] if job == "fit" else np.array_split(x, x.size // 4_000_000):
        getattr(estimator, job)(part)
    return np.asarray(estimator.explained_variance_)


def transform_by_numpy(path: str, model: str) -> Matrix:
    """With the writer's fastest settings for such data, and no sync."""
    mean, components = (load_file(model)[name].astype("float32") for name in ("mean", "components"))
    schema = pa.schema({"vector": pa.list_(pa.float32(), len(components))})
    options = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    with pq.ParquetWriter(model + ".peer.parquet", schema, **options) as writer:
        for chunk in stream(path):
            scores = pa.FixedSizeListArray.from_arrays(
                ((chunk - mean) @ components.T).ravel(), len(components)
            )
            writer.write_table(pa.table([scores], schema=schema))
    return np.zeros(0)


def read_csv_by_pyarrow(path: str, _: str) -> Matrix:
    pyarrow.csv.read_csv(path)
    return np.zeros(0)


def scan_by_numpy(path: str, _: str) -> Matrix:
    """The least that touching every byte of a mapped file costs one thread."""
    return np.array([load(path).ravel().view("int64").sum()], float)


if __name__ == "__main__":
    started = time.perf_counter()
    result = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"own_seconds": time.perf_counter() - started, "explained_variance": result.tolist()}))
