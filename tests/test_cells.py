"""Single-cell counts in the files that they come in, against scanpy."""

import anndata
import h5py
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from biology import GENES, by_scanpy, cells, write_10x, write_folder, write_old_h5ad
from eigenstream import PCA
from eigenstream.anndata import pca
from support import close, lapack, save, scores

PREPARED = ("-k", 5, "--row-total", "1e4", "--log1p", "--standardize", "--clip", 4)
RECIPE = (*PREPARED, "--top-variable", 60)
PARAMETERS = dict(row_total=1e4, log1p=True, standardize=True, clip=4)
DATA = cells()
COUNTS = DATA.X.toarray()


@pytest.fixture(scope="module")
def peer():
    return by_scanpy(DATA, top=60)


def stored(matrix):
    return anndata.AnnData(matrix, DATA.obs.copy(), DATA.var.copy())


def write_zarr(data, path, version):
    with anndata.settings.override(zarr_write_format=version):
        data.write_zarr(path)


WRITERS = {
    "csr.h5ad": lambda path: DATA.copy().write_h5ad(path),
    "csc.h5ad": lambda path: stored(DATA.X.tocsc()).write_h5ad(path, compression="lzf"),
    "dense.h5ad": lambda path: stored(COUNTS).write_h5ad(path, compression="gzip"),
    "integers.h5ad": lambda path: stored(DATA.X.astype("u2")).write_h5ad(path, compression="gzip"),
    "old.h5ad": lambda path: write_old_h5ad(DATA, path),
    "v2.zarr": lambda path: write_zarr(stored(DATA.X.tocsc()), path, 2),
    "v3.zarr": lambda path: write_zarr(DATA.copy(), path, 3),
    "dense.zarr": lambda path: write_zarr(stored(COUNTS), path, 3),
    "v2.h5": lambda path: write_10x(DATA, path, version=2),
    "v3.h5": lambda path: write_10x(DATA, path),
    "v2": lambda path: write_folder(DATA, path, version=2),
    "v3": lambda path: write_folder(DATA, path),
    "geo": lambda path: write_folder(DATA, path, sample="GSM1_liver_"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_one_command_is_the_whole_recipe(es, peer, name):
    WRITERS[name](name)
    summary = es.fit(name, *RECIPE, "-o", "m")
    assert summary["feature_names"] == list(peer.var_names) and summary["passes"] == 2
    close(summary["explained_variance"], peer.uns["pca"]["variance"], 1e-6)
    es("transform", "m", name, "-o", "y.parquet")
    found = pd.read_parquet("y.parquet")
    assert list(found.iloc[:, 0]) == list(DATA.obs_names) and found.shape[1] == 6
    close(abs(scores("y.parquet")), abs(peer.obsm["X_pca"]), 0, 1e-4)


def test_raw_counts_layers_and_embeddings(es):
    data = DATA.copy()
    data.raw = data
    data = data[:, :40].copy()
    data.layers["twice"], data.obsm["X_old"] = 2 * data.X.tocsc(), COUNTS[:, 50:54]
    data.write_h5ad("x.h5ad")
    for array, expected in {
        "raw/X": COUNTS,
        "layers/twice": 2 * COUNTS[:, :40],
        "obsm/X_old": COUNTS[:, 50:54],
    }.items():
        close(es.variances("x.h5ad", "-k", 3, "--array", array), lapack(expected)[:3], 1e-6)
    turned = es.fit("x.h5ad", "-k", 3, "--transpose")
    assert turned["feature_names"] == list(DATA.obs_names)
    close(turned["explained_variance"], lapack(COUNTS[:, :40].T)[:3], 1e-6)


def test_chosen_genes_keep_the_totals_of_all(es):
    DATA.copy().write_h5ad("x.h5ad")
    marked = DATA.var["marked"].to_numpy()
    save("ids.txt", "\r\n".join(DATA.var_names[marked][::-1]))
    save("symbols.txt", "\n".join(DATA.var["gene_name"][marked]) + "\nUNKNOWN\n")
    save("others.txt", "\n".join(DATA.var_names[~marked]))
    expected = by_scanpy(DATA, mask=marked).uns["pca"]["variance"]
    for choice in [
        ("--mask-var", "marked"),
        ("--features", "ids.txt"),
        ("--features", "symbols.txt"),
    ]:
        summary = es.fit("x.h5ad", *PREPARED, *choice)
        assert summary["feature_names"] == list(DATA.var_names[marked])
        close(summary["explained_variance"], expected, 1e-6)
    found = es.variances("x.h5ad", *PREPARED, "--exclude-features", "others.txt")
    close(found, by_scanpy(DATA[:, marked].copy()).uns["pca"]["variance"], 1e-6)
    es.fails("fit", "x.h5ad", "--mask-var", "gene_name", saying="gene_name")
    es.fails("fit", "x.h5ad", "--mask-var", "absent", saying=["absent", "marked"])
    es.fails("fit", "x.h5ad", "--features", save("none.txt", "a\nb\n"), saying="--features")


def test_genes_go_by_ids_or_by_names_made_unique(plain):
    data = DATA.copy()
    data.var = pd.DataFrame({"gene_ids": DATA.var_names}, DATA.var["gene_name"].to_numpy())
    data.write_h5ad("ids.h5ad")
    del data.var["gene_ids"]
    data.write_h5ad("symbols.h5ad")
    assert plain.fit("ids.h5ad", "-k", 2, "--columns", "SYM1,SYM2")["feature_names"] == [
        "ENSG00001",
        "ENSG00002",
    ]
    summary = plain.fit("symbols.h5ad", "-k", 2, "-o", "m")
    assert summary["feature_names"][7:9] == ["SYM7", "SYM7-1"] and "repeat" in str(summary["notes"])
    assert plain.json("transform", "m", "ids.h5ad", "-o", "y.parquet")["overlap"]["matched"] == 300


@pytest.mark.parametrize("write", [write_10x, write_folder])
def test_only_the_gene_expression_is_taken(es, write):
    write(DATA, "x", kinds=[GENES] * 280 + ["Antibody Capture"] * 20)
    summary = es.fit("x", "-k", 3)
    close(summary["explained_variance"], lapack(COUNTS[:, :280])[:3], 1e-6)
    assert "Antibody Capture" in str(summary["notes"])


@pytest.mark.parametrize("name", ["csr.h5ad", "old.h5ad", "v2.zarr"])
def test_obs_columns_filter_colour_and_are_kept(es, name):
    WRITERS[name](name)
    is_t = (DATA.obs["kind"] == "T").to_numpy()
    close(es.variances(name, "-k", 3, "--where", "kind=T", "-o", "m"), lapack(COUNTS[is_t])[:3], 1e-6)
    save("cells.txt", "\n".join(DATA.obs_names[is_t]))
    close(es.variances(name, "-k", 3, "--exclude-rows", "cells.txt"), lapack(COUNTS[~is_t])[:3], 1e-6)
    es("transform", "m", name, "--keep", "kind", "-o", "y.csv")
    found = pd.read_csv("y.csv")
    assert list(found.columns[:2]) == ["obs_names", "kind"] and list(found["kind"]) == list(DATA.obs["kind"])
    es("report", "m", name, "--color", "kind", "-o", "page.html")
    assert "NK" in open("page.html").read()
    assert len(es.fit(name, "-k", 2, "--group-by", "kind")["groups"]) == 3


def test_a_new_sample_is_scored_by_gene(es, peer):
    DATA.copy().write_h5ad("x.h5ad")
    es.fit("x.h5ad", *RECIPE, "-o", "m")
    lacking = [*peer.var_names[:3], *DATA.var_names.difference(peer.var_names)[:4]]
    stored(scipy.sparse.csr_matrix(COUNTS * ~DATA.var_names.isin(lacking))).write_h5ad("zeros.h5ad")
    write_10x(DATA[:, DATA.var_names.difference(lacking)[::-1]].copy(), "other.h5")
    overlap = es.json("transform", "m", "other.h5", "-o", "other.parquet")["overlap"]
    assert [overlap[key] for key in ("features", "matched", "absent", "absent_inputs")] == [60, 57, 3, 4]
    es("transform", "m", "zeros.h5ad", "-o", "zeros.parquet")
    close(scores("other.parquet"), scores("zeros.parquet"), 0, 1e-5)
    DATA[:, :60].copy().write_h5ad("few.h5ad")
    es.fails("transform", "m", "few.h5ad", "-o", "few.parquet", saying=["few.h5ad", "--allow-absent"])
    es("transform", "m", "few.h5ad", "-o", "few.parquet", "--allow-absent")


def test_samples_in_several_files_are_one_table(es, peer):
    write_folder(DATA[:100].copy(), "samples", sample="a_")
    write_folder(DATA[100:].copy(), "samples", sample="b_")
    close(es.variances("samples", *RECIPE), peer.uns["pca"]["variance"], 1e-6)


def test_the_cache_follows_the_chosen_genes(plain):
    write_folder(DATA, "samples", sample="a_")
    assert plain.fit("samples", *RECIPE, "--dry-run")["measures_first"]
    for seed in (1, 1, 2):
        write_folder(cells(seed=seed), "samples", sample="b_")
        close(plain.variances("samples", *RECIPE, "--cache", "cache"), plain.variances("samples", *RECIPE))


def test_onnx_does_the_whole_recipe(plain, peer):
    plain.fit(save("x.npy", COUNTS), *RECIPE, "-o", "m")
    plain("export", "m", "--to", "onnx", "-o", "m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: COUNTS})
    close(abs(found), abs(peer.obsm["X_pca"]), 0, 1e-4)


def test_steps_that_need_a_pass_are_refused_where_there_is_none(plain):
    text = b"a,b\n1,2\n3,9\n0,4\n"
    plain.fails("fit", "-", "--top-variable", 1, stdin=text, saying="--top-variable", status=2)
    plain.fails("fit", "-", "--clip", 1, stdin=text, saying="--clip", status=2)
    with pytest.raises(ValueError, match="clip"):
        PCA(2, clip=3).partial_fit(COUNTS)


@pytest.mark.parametrize("kind", ["general", "symmetric", "skew-symmetric", "pattern"])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
def test_matrix_market_of_every_kind(es, kind, layout):
    square = COUNTS[:30, :30].astype(float) / 8
    x = {"symmetric": square + square.T, "skew-symmetric": square - square.T, "pattern": np.sign(square)}.get(
        kind, square[:, :20]
    )
    is_pattern = kind == "pattern" and layout is not np.asarray
    scipy.io.mmwrite(
        "x.mtx",
        layout(x),
        field="pattern" if is_pattern else "real",
        symmetry="general" if kind == "pattern" else kind,
    )
    close(es.variances("x.mtx", "-k", 4), lapack(x)[:4])
    close(es.variances("x.mtx", "-k", 4, "--transpose"), lapack(x.T)[:4])


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        ("real general\n2 2 3\n1 1 1\n2 2 5\n", "states 3 entries"),
        ("real general\n2 2 1\n1 1 1\n2 2 5\n", "line 4"),
        ("real general\n2 2 2\n1 1 1\n3 2 5\n", "outside"),
        ("real general\n2 2 2\n0 1 1\n1 2 5\n", "count from 1"),
        ("real symmetric\n2 2 2\n2 1 1\n1 2 1\n", "both"),
        ("complex general\n2 2 1\n1 1 1 2\n", "complex"),
    ],
)
def test_inconsistent_matrix_market(es, body, saying):
    es.fails("fit", save("x.mtx", "%%MatrixMarket matrix coordinate " + body), saying=["x.mtx", saying])


@pytest.mark.parametrize("name", ["csr.h5ad", "csc.h5ad"])
@pytest.mark.parametrize(
    ("array", "value"), [("indices", 300), ("indices", -1), ("indptr", 0), ("indptr", 10**8)]
)
def test_indices_out_of_range(es, name, array, value):
    WRITERS[name](name)
    with h5py.File(name, "r+") as file:
        file["X"][array][40] = value
    es.fails("fit", name, "-k", 2, saying=name)


def test_lists_of_another_length(plain):
    write_folder(DATA, "x", version=2)
    save("x/barcodes.tsv", "\n".join(DATA.obs_names[1:]))
    plain.fails("fit", "x", saying=["matrix.mtx", "239 barcodes"])


@pytest.mark.parametrize("backed", [None, "r"])
def test_anndata_is_filled_as_scanpy_fills_it(peer, backed):
    import scanpy as sc

    DATA.copy().write_h5ad("x.h5ad")
    data = anndata.read_h5ad("x.h5ad", backed=backed)
    assert pca(data, 5, top_variable=60, **PARAMETERS) is None
    chosen = DATA.var_names.isin(peer.var_names)
    close(abs(data.obsm["X_pca"]), abs(peer.obsm["X_pca"]), 0, 1e-4)
    close(abs(data.varm["PCs"][chosen]), abs(peer.varm["PCs"]), 0, 1e-5)
    assert not data.varm["PCs"][~chosen].any()
    close(data.uns["pca"]["variance_ratio"], peer.uns["pca"]["variance_ratio"], 1e-6)
    sc.pp.neighbors(data, 5, method="gauss", transformer="sklearn")
    assert data.obsp["distances"].shape == (240, 240)
    data.write_h5ad("again.h5ad")


def test_anndata_takes_scanpys_parameters():
    import scanpy as sc

    data = stored(DATA.X.astype("f8"))
    data.var["highly_variable"], data.layers["logs"] = data.var["marked"], data.X.log1p()
    for parameters in [{}, {"mask_var": None}, {"layer": "logs"}, {"key_added": "own"}]:
        ours, theirs = (
            function(data, 4, copy=True, svd_solver="arpack", **parameters) for function in (pca, sc.pp.pca)
        )
        key = parameters.get("key_added")
        close(abs(ours.obsm[key or "X_pca"]), abs(theirs.obsm[key or "X_pca"]), 0, 1e-3)
        assert ours.uns[key or "pca"]["params"] == theirs.uns[key or "pca"]["params"]
    assert not data.obsm


def test_a_budget_that_the_plan_accepts_lasts_beyond_the_measuring_pass(plain):
    counts = np.random.default_rng(0).poisson(np.r_[[0.01] * 2700, [3.0] * 300], (3000, 3000)).astype("f4")
    counts[::2, -300:] *= 5
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(counts))
    job = ["fit", "x.npz", "-k", 3, "--row-total", 100, "--top-variable", 300, "--clip", 10, "--threads", 1]
    least = next(
        size for size in range(30, 200) if plain.attempt(*job, "--dry-run", "--memory", f"{size}M")[0] == 0
    )
    assert plain.json(*job, "--memory", f"{least}M")["features"] == 300


def test_the_estimator_points_anndata_to_its_own_call():
    with pytest.raises(TypeError, match="eigenstream.anndata.pca"):
        PCA().fit(anndata.AnnData(np.eye(3)))


def test_a_view_of_a_backed_file():
    DATA.copy().write_h5ad("x.h5ad")
    view = anndata.read_h5ad("x.h5ad", backed="r")[::2, 20:90]
    with pytest.raises(ValueError, match="copy=True"):
        pca(view, 3)
    found = pca(view, 3, copy=True)
    close(found.uns["pca"]["variance"], lapack(COUNTS[::2, 20:90])[:3], 1e-6)
