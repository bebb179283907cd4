"""Counts and genotypes in the files of their fields, with their recipes as references."""

import gzip
import subprocess
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

GENES = "Gene Expression"


def cells(n=240, d=300, seed=0):
    """Counts of three kinds of cell. Two genes share a symbol, and one is never seen."""
    random = np.random.default_rng(seed)
    kind = np.arange(n) % 3
    profiles = random.gamma(0.5, 1.5, d) * random.choice([1, 9], (3, d), p=[0.9, 0.1])
    counts = random.poisson(profiles[kind] * random.uniform(0.4, 1.6, (n, 1))).astype("f4")
    counts[:, 5] = 0
    obs = pd.DataFrame(
        {"kind": pd.Categorical(np.array(["B", "T", "NK"])[kind]), "depth": counts.sum(axis=1)},
        [f"AAC{i:04}-1" for i in range(n)],
    )
    var = pd.DataFrame(
        {"gene_name": [f"SYM{j if j != 8 else 7}" for j in range(d)], "marked": np.arange(d) % 4 == 1},
        [f"ENSG{j:05}" for j in range(d)],
    )
    return anndata.AnnData(scipy.sparse.csr_matrix(counts), obs, var)


def by_scanpy(data, top=None, mask=None, components=5):
    import scanpy as sc

    data = anndata.AnnData(data.X.astype("f8"), data.obs.copy(), data.var.copy())
    sc.pp.normalize_total(data, target_sum=1e4)
    sc.pp.log1p(data)
    if top:
        sc.pp.highly_variable_genes(data, n_top_genes=top, subset=True)
    data = data.copy() if mask is None else data[:, mask].copy()
    data.X = data.X.toarray()
    sc.pp.scale(data, max_value=4)
    sc.pp.pca(data, components, svd_solver="full", dtype="float64")
    return data


def write_folder(data, folder, kinds=None, version=3, sample=""):
    """Version 2 has no gzip and no kinds. GEO puts the name of the `sample` before each file's."""
    Path(folder).mkdir(exist_ok=True)
    features = pd.DataFrame({"id": data.var_names, "name": data.var["gene_name"].to_numpy()})
    if version == 3:
        features["kind"] = GENES if kinds is None else kinds
    name, end, write = ("features", ".gz", gzip.open) if version == 3 else ("genes", "", open)
    with write(f"{folder}/{sample}matrix.mtx{end}", "wb") as file:
        scipy.io.mmwrite(file, data.X.T.tocsc().astype(int))
    features.to_csv(f"{folder}/{sample}{name}.tsv{end}", sep="\t", header=False, index=False)
    pd.Series(data.obs_names).to_csv(f"{folder}/{sample}barcodes.tsv{end}", header=False, index=False)


def write_10x(data, path, kinds=None, version=3):
    ids, symbols = np.array(data.var_names, "S"), np.array(data.var["gene_name"], "S")
    arrays = {
        "data": data.X.data.astype("i4"),
        "indices": data.X.indices.astype("i8"),
        "indptr": data.X.indptr.astype("i8"),
        "shape": np.array(data.shape[::-1], "i4"),
        "barcodes": np.array(data.obs_names, "S"),
    }
    if version == 3:
        kinds = np.array([GENES] * data.n_vars if kinds is None else kinds, "S")
        arrays |= {"features/id": ids, "features/name": symbols, "features/feature_type": kinds}
    else:
        arrays |= {"genes": ids, "gene_names": symbols}
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(f"{'matrix' if version == 3 else 'GRCh38'}/{name}", data=array, compression=4)


def write_old_h5ad(data, path):
    """Before version 0.7 of AnnData, a table was an array of records, with its categories in `uns`."""
    with h5py.File(path, "w") as file:
        matrix = file.create_group("X")
        matrix.attrs.update(h5sparse_format="csr", h5sparse_shape=data.shape)
        for name in ("data", "indices", "indptr"):
            matrix[name] = getattr(data.X, name)
        kind = data.obs["kind"].cat
        file["obs"] = np.rec.fromarrays([np.array(data.obs_names, "S"), kind.codes], names="index,kind")
        file["var"] = np.rec.fromarrays(
            [np.array(data.var_names, "S"), data.var["marked"]], names="index,marked"
        )
        file["uns/kind_categories"] = np.array(kind.categories, "S")


def calls(people=70, variants=330, seed=0):
    """The copies of the counted allele in three populations, with gaps. Variant 3 does not vary."""
    random = np.random.default_rng(seed)
    shares = random.beta(2, 2, variants) + random.normal(0, 0.15, (3, variants))
    counts = random.binomial(2, shares.clip(0.03, 0.97)[np.arange(people) % 3]).astype(float)
    counts[:, 3] = 2
    return np.where(random.random(counts.shape) < 0.03, np.nan, counts)


def write_fileset(prefix, counts, ids=None, alleles="AG", chromosomes=1, first_person=0):
    people, variants = counts.shape
    low, high = np.isnan(counts) | (counts == 0), (counts == 1) | (counts == 0)
    bits = np.stack([low.T, high.T], axis=2).reshape(variants, -1)
    Path(f"{prefix}.bed").write_bytes(b"l\x1b\x01" + np.packbits(bits, axis=1, bitorder="little").tobytes())
    ids = range(variants) if ids is None else ids
    lines = zip(np.broadcast_to(chromosomes, variants), ids, np.broadcast_to(alleles, variants), strict=True)
    Path(f"{prefix}.bim").write_text("".join(f"{c}\trs{j}\t0\t{j + 1}\t{a}\t{b}\n" for c, j, (a, b) in lines))
    numbers = range(first_person, first_person + people)
    Path(f"{prefix}.fam").write_text("".join(f"fam{i // 2} p{i} 0 0 {1 + i % 2} -9\n" for i in numbers))
    return f"{prefix}.bed"


def standardized(counts, reference=None):
    """As PLINK defines it, with the allele frequencies of the `reference`."""
    p = np.nanmean(counts if reference is None else reference, axis=0) / 2
    with np.errstate(all="ignore"):
        return np.nan_to_num((counts - 2 * p) / np.sqrt(2 * p * (1 - p)), posinf=0, neginf=0)


def linked_calls(people, variants):
    """Runs of variants that mostly copy the one before, of which some are rare or badly called."""
    random, counts = np.random.default_rng(3), np.nan_to_num(calls(people, variants))
    counts[:, ::7] = random.binomial(2, 0.02, counts[:, ::7].shape)
    for variant in np.flatnonzero(random.random(variants) < 0.6)[1:]:
        is_copied = random.random(people) > random.choice([0.02, 0.2, 0.5])
        counts[is_copied, variant] = counts[is_copied, max(variant - random.choice([1, 1, 1, 9, 30]), 0)]
    return np.where(
        random.random(counts.shape) < np.where(np.arange(variants) % 11, 0.005, 0.2), np.nan, counts
    )


def write_vcf(name, fields, alternatives="C", keys="GT", ids=None):
    people, variants = fields.shape
    kinds = {"GT": "String", "DS": "Float", "DP": "Integer"}
    lines = ["##fileformat=VCFv4.2", "##contig=<ID=chr1>"]
    lines += [
        f'##FORMAT=<ID={key},Number=1,Type={kinds[key]},Description="{key}">' for key in keys.split(":")
    ]
    lines.append(
        "\t".join(
            ["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *(f"p{i}" for i in range(people))]
        )
    )
    for j, others in enumerate(np.broadcast_to(alternatives, variants)):
        site = f"chr1\t{j + 1}\t{ids[j] if ids else f'rs{j}'}\tA\t{others}\t.\t.\t.\t{keys}"
        lines.append("\t".join([site, *fields[:, j]]))
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def plink(*flags):
    command = ["plink2", "--threads", "1", "--memory", "700", *map(str, flags)]
    subprocess.run(command, check=True, capture_output=True)
