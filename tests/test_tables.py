"""Which files, rows and columns make the matrix."""

import bz2
import gzip
import json
import lzma
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from support import close, lapack, lists, named, rows, save

X = rows(60, 3).round(4)
FRAME = pd.DataFrame(named(X))


@pytest.mark.parametrize(
    ("test", "days"),
    [
        ("day<=2026-03-03", 3),
        ("day<2026-03-03", 2),
        ("day=2026-03-03", 1),
        ("day!=2026-03-03", 5),
        ("day>2026-03-03 00:00", 3),
        ("day>=2026-03-03T00:00:00Z", 4),
    ],
)
def test_folder_keys_that_are_timestamps_compare_as_times(plain, test, days):
    FRAME.assign(day=pd.date_range("2026-03-01", periods=6).repeat(10)).to_parquet(
        "t", partition_cols=["day"]
    )
    assert plain.fit("t", "--where", test)["rows"] == 10 * days


def test_a_hugging_face_folder_counts_each_row_once(plain):
    for name in ("data-00000-of-00001", "cache-0a1b2c3d4e5f6a7b"):
        save("stream.arrows", X).rename(save(f"t/train/{name}.arrow", b""))
    save("t/train/state.json", json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))
    save("t/train/dataset_info.json", "{}")
    assert plain.fit("t/train")["rows"] == plain.fit("t")["rows"] == 60


def test_the_splits_of_a_hugging_face_folder_are_not_pooled(plain):
    for split in ("train", "held_out"):
        save("stream.arrows", X).rename(save(f"saved/{split}/data-00000-of-00001.arrow", b""))
        save(
            f"saved/{split}/state.json",
            json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}),
        )
    save("saved/dataset_dict.json", json.dumps({"splits": ["train", "held_out"]}))
    plain.fails("fit", "saved", saying=["'train'", "'held_out'"])
    assert plain.fit("saved/train", "saved/held_out")["rows"] == 120
    for name in ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"):
        save(f"hub/data/{name}.parquet", X)
    plain.fails("fit", "hub", saying=["'train'", "'test'"])
    assert plain.fit("hub/data/train-*")["rows"] == 120 and plain.fit("hub", "--plain-files")["rows"] == 180


def test_two_vector_columns_need_a_choice(plain):
    data = save("x.parquet", {"id": np.arange(60), "a": lists(X), "b": lists(X * 2)})
    plain.fails("fit", data, saying=["a", "b", "--columns"])
    close(plain.variances(data, "--columns", "b"), lapack(X * 2))


def test_a_period_is_a_time_and_a_row_counter_is_pointed_out(plain):
    FRAME.assign(month=pd.period_range("2010-01", periods=60, freq="M"), n=range(1, 61)).to_parquet(
        "x.parquet"
    )
    summary = plain.fit("x.parquet")
    assert summary["ignored_columns"] == ["month"]
    assert any("'n'" in note and "--exclude" in note for note in summary["notes"])


@pytest.mark.parametrize("compression", ["uncompressed", "zstd"])
def test_polars_arrow_files_through_a_pipe_and_gzip(es, compression):
    frame = pl.DataFrame(named(X)).with_columns(kind=pl.Series(["a", "b"] * 30, dtype=pl.Categorical))
    frame.write_ipc("x.arrow", compression=compression)
    content = Path("x.arrow").read_bytes()
    close(es.variances("-", stdin=content), lapack(X))
    close(es.variances(save("x.arrow.gz", gzip.compress(content))), lapack(X))


@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_polars_128_bit_integers(es, writer):
    whole = (X * 1e4).astype("i8")
    getattr(pl.DataFrame(named(whole)).cast(pl.Int128), writer)("x")
    close(es.variances("x"), lapack(whole))
    vectors = pl.DataFrame({"name": ["a"] * 60, "e": whole.tolist()}).cast({"e": pl.List(pl.Int128)})
    getattr(vectors, writer)("x")
    close(es.variances("x"), lapack(whole))


@pytest.mark.parametrize("name", ["x.arrow", "x.arrows"])
@pytest.mark.parametrize("legacy", [False, True])
def test_arrow_metadata_version_4(es, name, legacy):
    options = {"metadata_version": pa.ipc.MetadataVersion.V4, "use_legacy_format": legacy}
    close(es.variances(save(name, X, **options)), lapack(X))


def test_a_dictionary_offset_of_zero_means_no_dictionary(es):
    content = save("x.parquet", {"a": X[:, 0]}, use_dictionary=False, write_statistics=False).read_bytes()
    (size,) = struct.unpack("<I", content[-8:-4])
    footer = content[-8 - size : -8]
    # In Thrift's compact form: field 9, the data's offset of 4, then field 13. Field 11 goes between.
    assert footer.count(b"\x26\x08\x49") == 1
    footer = footer.replace(b"\x26\x08\x49", b"\x26\x08\x26\x00\x29")
    save("x.parquet", content[: -8 - size] + footer + struct.pack("<I", len(footer)) + b"PAR1")
    close(es.variances("x.parquet"), lapack(X[:, :1]))


@pytest.mark.parametrize(("module", "name"), [(bz2, "bzip2"), (lzma, "xz")])
def test_other_compressions_are_named(plain, module, name):
    plain.fails("fit", save("x", module.compress(FRAME.to_csv().encode())), saying=name)


def test_a_damaged_sparse_archive_fails_its_checksum(plain):
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(X), compressed=False)
    content = bytearray(Path("x.npz").read_bytes())
    content[content.index(X[7].tobytes()) + 3] ^= 1
    plain.fails("fit", save("x.npz", bytes(content)), saying=["x.npz", "checksum"])


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_an_arrow_stream_whose_batches_grow(plain, compression):
    x = rows(300_000, 3)
    table = pa.table(named(x) | {"name": [f"row {i}" for i in range(len(x))]})
    with pa.ipc.new_stream("x", table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as out:
        out.write_table(table[:10]), out.write_table(table[10:])
    close(plain.variances("-", "-o", "m", stdin=Path("x").read_bytes()), lapack(x))
    plain("transform", "m", "x", "-o", "y.parquet")
    assert pd.read_parquet("y.parquet")["name"].tolist() == table["name"].to_pylist()
