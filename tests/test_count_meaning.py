"""Which way round counts and genotypes lie, and what was already done to them."""

import shutil
from pathlib import Path

import eigenstream.anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from biology import calls, cells, standardized, write_10x, write_fileset, write_folder
from support import close, lapack, rows, save, scores

DATA = cells(90, 120)
COUNTS = DATA.X.toarray()
EXPECTED = lapack(COUNTS)[:3]
CALLS = calls()


def logged(base=None):
    import scanpy as sc

    data = cells()
    data.X = data.X.astype("f8")
    data.layers["counts"] = data.X.copy()
    sc.pp.normalize_total(data, target_sum=1e4)
    sc.pp.log1p(data, base=base)
    data.write("logged.h5ad")
    return data


@pytest.mark.parametrize("base", [None, 2])
def test_the_variable_genes_of_logarithms_are_scanpys(es, base):
    import scanpy as sc

    data = logged(base)
    own = eigenstream.anndata.pca(data, 3, top_variable=100, copy=True)
    sc.pp.highly_variable_genes(data, n_top_genes=100, subset=True)
    summary = es.fit("logged.h5ad", "--top-variable", 100, "-k", 3)
    assert summary["feature_names"] == list(data.var_names)
    close(summary["explained_variance"], lapack(data.X.toarray())[:3])
    close(own.uns["pca"]["variance"], summary["explained_variance"])
    data.X = data.X.toarray()
    sc.pp.scale(data, max_value=3)
    found = es.variances("logged.h5ad", "--top-variable", 100, "--standardize", "--clip", 3, "-k", 3)
    close(found, lapack(data.X)[:3], 1e-7)


def test_no_logarithm_is_taken_twice(plain):
    data, recipe = logged(), ("--row-total", 1e4, "--log1p", "-k", 3)
    plain.fails("fit", "logged.h5ad", *recipe, saying=["logarithms", "--logged no", "--array"])
    with pytest.raises(ValueError, match="logarithms"):
        eigenstream.anndata.pca(data, 3, log1p=True)
    expected = lapack(data.X.toarray())[:3]
    close(plain.variances("logged.h5ad", "--array", "layers/counts", *recipe, "-o", "m"), expected)
    close(
        eigenstream.anndata.pca(data, 3, layer="counts", row_total=1e4, log1p=True, copy=True).uns["pca"][
            "variance"
        ],
        expected,
    )
    plain.fails("transform", "m", "logged.h5ad", "-o", "y.csv", saying="logarithms")
    cells().write("counts.h5ad")
    plain.fails("fit", "counts.h5ad", "logged.h5ad", saying="logarithms")
    close(
        plain.variances("logged.h5ad", "--logged", "no", "--log1p", "-k", 3),
        lapack(np.log1p(data.X.toarray()))[:3],
    )


def test_loom(es):
    with h5py.File("a.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = COUNTS.T, COUNTS.T // 2
        file["row_attrs/Accession"], file["row_attrs/Gene"] = (
            list(DATA.var_names),
            list(DATA.var["gene_name"]),
        )
        file["col_attrs/Age"], file["col_attrs/CellID"] = np.arange(90), list(DATA.obs_names)
    summary = es.fit("a.loom", "-k", 3, "-o", "m")
    close(summary["explained_variance"], EXPECTED, 1e-5)
    assert summary["feature_names"] == list(DATA.var_names)
    close(es.variances("a.loom", "--transpose", "-k", 3), EXPECTED, 1e-5)
    close(es.variances("a.loom", "--row-axes", 0, "-k", 3), lapack(COUNTS.T)[:3], 1e-5)
    close(es.variances("a.loom", "--array", "layers/spliced", "-k", 3), lapack(COUNTS // 2)[:3], 1e-5)
    es("transform", "m", "a.loom", "--where", "Age<5", "-o", "y.csv")
    assert list(pd.read_csv("y.csv")["CellID"]) == list(DATA.obs_names[:5])


@pytest.mark.parametrize(
    ("matrix", "barcodes", "genes", "is_turned"),
    [
        ("spliced.mtx", "barcodes.tsv", "features.tsv", True),
        ("cells_x_genes.mtx", "cells_x_genes.barcodes.txt", "cells_x_genes.genes.txt", False),
        ("GSM1_raw_counts.mtx", "GSM1_barcodes.tsv", None, True),
    ],
)
def test_a_matrix_of_any_name_beside_its_lists(es, matrix, barcodes, genes, is_turned):
    save(f"run/{barcodes}", "\r".join(DATA.obs_names))
    if genes:
        save(f"run/{genes}", "\n".join(DATA.var_names))
    scipy.io.mmwrite(f"run/{matrix}", DATA.X.T if is_turned else DATA.X)
    for given in ("run", f"run/{matrix}"):
        close(es.variances(given, "-k", 3), EXPECTED, 1e-5)
    assert es.fit("run", "--transpose")["rows"] == (90 if is_turned else 120)
    save(f"run/{barcodes}", "one\ntwo\n")
    es.fails("fit", "run", saying=["2 barcodes", "--transpose"])
    assert es.fit("run", "--row-axes", 0)["rows"] == (120 if is_turned else 90)


def test_the_matrices_of_one_run_are_never_stacked(plain):
    Path("outs").mkdir()
    write_folder(DATA, "outs/filtered_feature_bc_matrix")
    close(plain.variances("outs", "-k", 3), EXPECTED, 1e-5)
    write_10x(DATA, "outs/raw_feature_bc_matrix.h5")
    plain.fails("fit", "outs", saying=["raw_feature_bc_matrix.h5", "filtered_feature_bc_matrix"])
    write_folder(DATA, "velocyto", version=2)
    shutil.copy("velocyto/matrix.mtx", "velocyto/unspliced.mtx")
    plain.fails("fit", "velocyto", saying="twice")
    with h5py.File("molecule_info.h5", "w") as file:
        file["umi"] = file["barcode_idx"] = file["count"] = np.arange(50)
        file["barcode_info/pass_filter"] = np.arange(30).reshape(10, 3)
    plain.fails("fit", "molecule_info.h5", saying="molecules")


def test_mudata(plain):
    import anndata

    def write(**modalities):
        with h5py.File("a.h5mu", "w", userblock_size=512) as file:
            for name, part in {"obs": DATA.obs, "var": DATA.var, "mod": modalities}.items():
                anndata.io.write_elem(file, name, part)

    write(rna=DATA)
    close(plain.variances("a.h5mu", "-k", 3), EXPECTED, 1e-5)
    write(rna=DATA, protein=DATA[:, :9].copy())
    plain.fails("fit", "a.h5mu", saying=["'mod/rna/X'", "'mod/protein/X'", "--array"])
    assert plain.fit("a.h5mu", "--array", "mod/protein/X", "--where", "kind=B")["rows"] == 30


def test_annotations_never_become_samples(es):
    x, genes = rows(6, 40).round(4), [f"g{j}" for j in range(40)]
    samples, noise = pd.DataFrame(x.T, columns=list("abcdef")), np.random.default_rng(0).permutation(40) * 100
    for annotations in [
        {"Geneid": genes, "Chr": 1, "Start": noise, "End": noise + 50, "Strand": "+", "Length": noise // 7},
        {"band": genes, "centre": 400 + 2.5 * np.arange(40)},
        {"Wavelength (nm)": noise, "spacer": None},
    ]:
        pd.DataFrame(annotations).join(samples).to_csv("a.tsv", sep="\t", index=False)
        close(es.variances("a.tsv", "--transpose", "-k", 3), lapack(x)[:3])
    pd.DataFrame({"name": genes, "mass": np.arange(40) ** 2}).join(samples).to_csv("a.csv", index=False)
    es.fails("fit", "a.csv", "--transpose", saying=["'mass'", "--annotations"])
    samples.assign(centre=np.arange(40) / 2).to_parquet("a.parquet")
    es.fails("fit", "a.parquet", "--transpose", saying=["'centre'", "--annotations"])
    close(es.variances("a.csv", "--transpose", "--annotations", "mass,f", "-k", 3), lapack(x[:5])[:3])
    assert es.fit("a.csv", "--transpose", "--annotations", "")["rows"] == 7
    body = (
        pd.DataFrame({"id": np.arange(40) + 780, "score": noise}).join(samples).to_csv(sep="\t", index=False)
    )
    header, lines = body.split("\n", 1)
    save("a.gct", f"#1.2\n40\t6\n{body}")
    save(
        "b.gct",
        f"#1.3\n40\t6\t1\t2\n{header}\ndose\tna" + "\t10" * 6 + "\nplate\tna" + "\tp" * 6 + f"\n{lines}",
    )
    for name in ("a.gct", "b.gct"):
        summary = es.fit(name, "--transpose", "-k", 3)
        close(summary["explained_variance"], lapack(x)[:3])
        assert summary["feature_names"][0] == "780"


def test_plinks_text_has_labels_and_counts(es):
    counts = np.nan_to_num(CALLS[:, :20]).astype(int)
    people = pd.DataFrame({"FID": range(70), "IID": range(70), "PAT": 0, "MAT": 0, "SEX": 2, "PHENOTYPE": -9})
    people.join(pd.DataFrame(counts).add_prefix("rs")).to_csv("a.raw", sep=" ", index=False)
    close(es.variances("a.raw", "-k", 3), lapack(counts)[:3])


def test_the_autosomes_of_another_species(plain):
    chromosomes = 1 + np.arange(330) % 27
    bed = write_fileset("a", CALLS[:, chromosomes < 27], chromosomes=chromosomes[chromosomes < 27])
    assert "--autosomes" in str(plain.fit(bed)["notes"])
    expected = lapack(standardized(CALLS[:, chromosomes < 27]))[:3]
    for bed in ("a.bed", write_fileset("b", CALLS, chromosomes=chromosomes)):
        close(plain.variances(bed, "--autosomes", 26, "-k", 3), expected, 1e-5)


def test_python_spells_the_options_in_the_notes_of_every_report(plain):
    bed = write_fileset("a", CALLS, chromosomes=1 + np.arange(330) % 26)
    model = eigenstream.PCA(3).fit(bed)
    for report in (model.transform_to(bed, "scores.parquet"), model.evaluate(bed)):
        notes = " ".join(report["notes"])
        assert "give autosomes" in notes and "[[" not in notes


def test_a_split_site_matches_by_its_alleles_and_is_listed_whole(plain):
    whole = write_fileset("whole", CALLS)
    alleles = np.array(["AG"] * 330 + ["TG"])
    split = write_fileset("split", np.c_[CALLS, CALLS[:, 0]], [*range(330), 9], alleles)
    plain("fit", whole, "-k", 3, "-o", "m")
    plain("transform", "m", whole, "-o", "a.parquet"), plain("transform", "m", split, "-o", "b.parquet")
    close(scores("b.parquet"), scores("a.parquet"))
    assert pd.read_parquet("a.parquet").columns[1] == "IID"
    assert plain.fit(split, "--exclude-features", save("list", "rs9\tsplit\n"))["features"] == 329
    assert plain.fit(split, "--exclude", "rs9")["features"] == 329
    plain(
        "transform",
        "m",
        whole,
        "--keep",
        "PHENO1",
        "--rows",
        save("people", "#IID SEX\np3 2\np4 1\n"),
        "-o",
        "c.parquet",
    )
    found = pd.read_parquet("c.parquet")
    assert list(found["IID"]) == ["p3", "p4"] and found["PHENO1"].isna().all()
