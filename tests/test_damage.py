"""Cut and corrupted copies of small files of every format: an answer or an error, never a crash."""

import gzip
import random
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from biology import calls, cells, linked_calls, plink, write_fileset, write_folder
from support import lists, named, rows, save, spark_vectors

X = rows(40, 3).astype("f4")
TABLE = {"name": [f"row {i % 7}" for i in range(40)], **named(X), "count": np.arange(40, dtype="i2") % 5}
TEXT = pd.DataFrame(TABLE).to_csv(index=False).encode()
SPARSE = scipy.sparse.random(40, 12, density=0.2, format="csr", rng=0)
PAIRS = (" ".join(f"{j + 1}:{v:.3}" for j, v in zip(row.indices, row.data, strict=True)) for row in SPARSE)
FILES = {
    "plain.parquet": (TABLE, dict(compression="none", use_dictionary=False)),
    "snappy.parquet": (TABLE, dict(data_page_version="2.0", row_group_size=25)),
    "lz4.parquet": (TABLE, dict(compression="lz4")),
    "lists.parquet": ({"id": TABLE["name"], "v": lists(X)}, dict(compression="none")),
    "plain.arrow": ({"id": TABLE["name"], "v": lists(X)}, {}),
    "zstd.arrow": (TABLE, dict(compression="zstd")),
    "lz4.arrows": (TABLE, dict(compression="lz4", batch_rows=25)),
    "x.npy": (X[:8], {}),
    "x.fvecs": (b"".join(struct.pack("<i", 3) + row.tobytes() for row in X), {}),
    "x.fbin": (struct.pack("<ii", 8, 3) + X[:8].tobytes(), {}),
    "x.csv": (TEXT, {}),
    "x.csv.gz": (gzip.compress(TEXT, mtime=0), {}),
    "x.libsvm": ("".join(f"1 {pairs}\n" for pairs in PAIRS), {}),
    "x.npz": (SPARSE, {}),
    "vectors.parquet": ({"features": spark_vectors(SPARSE)}, dict(compression="none")),
    "vectors.arrow": ({"features": spark_vectors(SPARSE)}, {}),
}


def check_damaged_copies(program, name, opened, can_end_anywhere):
    whole, chance = Path(name).read_bytes(), random.Random(name)
    program.fit(opened, "-o", "m")
    for round in range(120):
        damaged = bytearray(whole)
        if round % 4 == 0:
            del damaged[chance.randrange(len(whole)) :]
        for _ in range(round % 4):
            at = chance.randrange(len(whole))
            damaged[at : at + 1] = bytes([chance.choice([0, 127, 255, chance.randrange(256)])])
        save(name, bytes(damaged))
        for command in (("fit", opened), ("transform", "m", opened, "-o", "y.parquet")):
            status, _, err = program.attempt(*command)
            assert status in (0, 1) and "internal error" not in err, (round, status, err)
            assert round % 4 or can_end_anywhere or (status == 1 and opened in err), (round, err)


@pytest.mark.parametrize("name", FILES)
def test_no_panic_and_no_hang(plain, name):
    data, options = FILES[name]
    save(name, data, **options)
    check_damaged_copies(plain, name, name, name in ("x.csv", "x.libsvm", "x.fvecs"))


@pytest.mark.parametrize("name", ["x.bed", "x.bim", "x.fam", "x/matrix.mtx", "x/genes.tsv"])
def test_one_file_of_several(plain, name):
    write_fileset("x", calls(13, 9))
    write_folder(cells(9, 12), "x", version=2)
    check_damaged_copies(plain, name, "x/matrix.mtx" if "/" in name else "x.bed", name != "x.bed")


@pytest.mark.parametrize("name", ["x.pgen", "x.pvar", "x.psam", "x.vcf", "x.vcf.gz", "x.bcf", "plain.bcf"])
def test_genotypes(plain, name):
    write_fileset("a", linked_calls(90, 40))
    for flags in (["--make-pgen"], ["--export", "vcf"], ["--export", "vcf", "bgz"], ["--export", "bcf"]):
        plink("--bfile", "a", *flags, "--out", "x")
    save("plain.bcf", gzip.decompress(Path("x.bcf").read_bytes()))
    opened = "x.pgen" if name.startswith("x.p") else name
    check_damaged_copies(plain, name, opened, name in ("x.pvar", "x.psam", "x.vcf", "plain.bcf"))


def test_anndata(plain):
    cells(9, 12).write_h5ad("x.h5ad")
    check_damaged_copies(plain, "x.h5ad", "x.h5ad", False)
