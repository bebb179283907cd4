"""Every binary format, type, encoding and codec, written by pyarrow and NumPy."""

import gzip
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from sklearn.decomposition import PCA
from support import close, lapack, lists, named, rows, save

X = np.round(rows(700, 4) * 14 + 60)
TYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]


def check(es, *data, x=X, **options):
    """Both commands read the values exactly."""
    close(es.variances(*data, "-o", "m", **options), lapack(x), 1e-11)
    es("transform", "m", *data, "--dtype", "f64", "-o", "y.npy", **options)
    es("inverse", "m", "y.npy", "-o", "back.npy")
    close(np.load("back.npy"), x, 1e-12, 1e-12 * np.abs(x).max())


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type(es, dtype):
    top = np.iinfo(dtype).max // 127 if dtype[0] in "iu" else 1
    x = (X - 60 * (dtype[0] != "u")).astype(dtype) * np.array(top, dtype)
    for name in ("x.parquet", "x.arrow"):
        check(es, save(name, x), x=x.astype(float))
        check(es, save(name, {"v": lists(x)}), x=x.astype(float))
    check(es, save("x.parquet", x, use_dictionary=False), x=x.astype(float))
    for order in "<>":
        check(es, save("x.npy", x.astype(order + dtype)), x=x.astype(float))
        check(es, save("x.npy", np.asfortranarray(x.astype(order + dtype))), x=x.astype(float))
    raw = ("--raw", f"{dtype[0]}{8 * int(dtype[1])}", "--width", 4)
    check(es, save("x.bin", x.tobytes()), *raw, x=x.astype(float))


def test_bfloat16(es):
    check(
        es,
        save("x.bin", (X.astype("f4").view("u4") >> 16).astype("u2").tobytes()),
        "--raw",
        "bf16",
        "--width",
        4,
    )


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_every_codec_and_page_version(es, codec, version):
    """Small pages, and a dictionary that overflows, put boundaries inside blocks and rows."""
    x = rows(700, 4)
    options = dict(compression=codec, data_page_version=version, write_page_checksum=True)
    options |= dict(data_page_size=500, dictionary_pagesize_limit=900, write_batch_size=13)
    check(es, save("x.parquet", x, **options), x=x)
    check(es, save("x.parquet", {"v": lists(x)}, **options), x=x)


@pytest.mark.parametrize(
    ("encoding", "dtype"),
    [
        ("BYTE_STREAM_SPLIT", "f4"),
        ("BYTE_STREAM_SPLIT", "f2"),
        ("BYTE_STREAM_SPLIT", "i8"),
        ("DELTA_BINARY_PACKED", "i4"),
    ],
)
def test_other_encodings_beside_plain_columns(es, encoding, dtype):
    check(es, save("x.parquet", X.astype(dtype), use_dictionary=False, column_encoding={"c1": encoding}))


@pytest.mark.parametrize("name", ["parquet", "arrow"])
def test_decimals_booleans_and_dictionaries(es, name):
    x = np.c_[X[:, 0] / 4, X[:, 1], X[:, 2] > 60]

    def part(x, decimal):
        money = pa.array([Decimal(value) for value in x[:, 0]], decimal)
        return {
            "money": money,
            "code": pa.array(x[:, 1].astype("i4")).dictionary_encode(),
            "flag": x[:, 2] > 0,
        }

    kinds = [pa.decimal128(6, 2), pa.decimal128(38, 18), pa.decimal256(50, 5), pa.decimal32(7, 3)]
    files = [save(f"{i}.{name}", part(piece, kinds[i])) for i, piece in enumerate(np.split(x, 4))]
    check(es, *files, x=x)


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, "fixed"])
@pytest.mark.parametrize("name", ["x.parquet", "x.arrow", "x.arrows"])
def test_lists_with_gaps(es, kind, name):
    check(es, save(name, {"v": lists(X, kind).slice(3)}), x=X[3:])
    values, list_type = X.tolist(), lists(X, kind).type
    values[400][2] = None
    for gone in ([400], [0, 400]):
        values[0] = None if 0 in gone else values[0]
        data = save(name, {"v": pa.array(values, list_type)})
        es.fails("fit", data, saying=[f"index {gone[0]}", "'v[", "--missing"])
        close(es.variances(data, "--missing", "drop"), lapack(np.delete(X, gone, axis=0)))


@pytest.mark.parametrize("name", ["x.parquet", "x.arrow"])
@pytest.mark.parametrize("lengths", [(3, 5), (5, 3), (3, 4), (0, 8)])
def test_ragged_lists_name_the_row(es, name, lengths):
    values = X.tolist()
    values[333], values[600] = [1.0] * lengths[0], [1.0] * lengths[1]
    es.fails("fit", save(name, {"v": values}), "--missing", "drop", saying=[name, "index 333", "'v'"])


def test_two_vector_columns_need_a_choice(plain):
    data = save("x.parquet", {"u": lists(X), "v": lists(X * 2)})
    plain.fails("fit", data, saying="--columns")
    close(plain.variances(data, "--columns", "v"), lapack(X * 2))


def test_spark_vectors_dense_and_sparse(es):
    x = np.where(X > 62, X, 0)
    fields = {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
    dense = [{"type": 1, "values": row} for row in x.tolist()]
    sparse = [{"type": 0, "size": 4, "indices": np.flatnonzero(row), "values": row[row != 0]} for row in x]
    mixed = [pair[i % 3 == 0] for i, pair in enumerate(zip(sparse, dense, strict=True))]
    check(es, save("x.parquet", {"label": x[:, 0], "features": pa.array(mixed, pa.struct(fields))}), x=x)
    mixed[5] = {"type": 0, "size": 4, "indices": [4], "values": [1.0]}
    es.fails("fit", save("x.parquet", {"features": pa.array(mixed, pa.struct(fields))}), saying="index 5")


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
@pytest.mark.parametrize("name", ["x.arrow", "x.arrows"])
def test_arrow_from_files_and_pipes(es, codec, name):
    kinds = pa.array(["a", "b"] * 350).dictionary_encode()
    data = save(name, {**named(X), "kind": kinds}, compression=codec, batch_rows=99)
    check(es, data)
    check(es, "-", stdin=data.read_bytes())


def test_a_stream_that_stops_between_batches_is_cut(plain):
    whole = save("x.arrows", X).read_bytes()
    plain.fails("fit", "-", stdin=whole[:-8], saying="end marker")
    plain.fails("fit", "-", stdin=whole + whole, saying="second")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions_and_streams(es, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, X, version)
    whole = open("x.npy", "rb").read()
    check(es, "x.npy")
    check(es, "-", stdin=whole)
    check(es, save("x.npy.gz", gzip.compress(whole)))
    es.fails("fit", "-", stdin=whole[:-32], saying="promises 700 rows")


def test_what_cannot_be_read_says_why(plain):
    plain.fails("fit", save("x.npy", X), "--raw", "f64", "--width", 4, saying="leave out --raw")
    plain.fails("fit", save("complex.npy", X * 1j), saying="c16")
    plain.fails("fit", save("x.dat", X.tobytes()), saying="--raw")
    plain.fails("fit", "x.dat", "--raw", "f64", "--width", 3, saying="--width")
    plain.fails("fit", "-", stdin=save("x.parquet", X).read_bytes(), saying="pipe")
    plain.fails("fit", save("book.xlsx", b"PK\x03\x04" + bytes(99)), saying="CSV")


@pytest.mark.parametrize(
    ("extension", "dtype"), [("fvecs", "f4"), ("bvecs", "u1"), ("fbin", "f4"), ("u8bin", "u1")]
)
def test_vector_files(es, extension, dtype):
    stored = [row.tobytes() for row in X.astype(dtype)]
    if extension.endswith("vecs"):
        stored = [struct.pack("<i", 4) + row for row in stored]
        wrong = [*stored[:9], struct.pack("<i", 5) + stored[9][4:], *stored[10:]]
        es.fails("fit", save(f"wrong.{extension}", b"".join(wrong)), saying="index 9")
    else:
        stored.insert(0, struct.pack("<ii", *X.shape))
    check(es, save(f"x.{extension}", b"".join(stored)))
    es.fails("fit", save(f"cut.{extension}", b"".join(stored)[:-1]), saying="cut short")


def test_absurd_headers_allocate_nothing(plain):
    for shape in ((10**15, 4), (0, 10**12), (2**63, 2**20)):
        with open("x.npy", "wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f8", "fortran_order": False, "shape": shape}
            )
        plain.fails("fit", "x.npy", saying="x.npy")
    plain.fails("fit", save("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff"), saying="limit")
    plain.fails("fit", save("x.fbin", b"\xff" * 64), saying="limit")
    plain.fails(
        "fit", save("wide.npy", np.eye(2, 300_000)), "--memory", "64M", saying=["needs", "300000 features"]
    )


def test_a_failed_checksum(plain):
    options = dict(compression="none", use_dictionary=False, write_page_checksum=True)
    stored = bytearray(save("x.parquet", X, **options).read_bytes())
    stored[999] ^= 1
    plain.fails("fit", save("x.parquet", bytes(stored)), saying=["x.parquet", "checksum"])


def test_a_row_group_larger_than_the_budget_gives_the_same_bits(plain):
    """The open pages of these columns don't fit the budget together, so they are read in slabs."""
    x = rows(30_000, 300)
    x[::977, 5] = np.nan
    flags = (save("x.parquet", x), "-k", 3, "--missing", "drop", "--threads", 2)
    plain.fit(*flags, "-o", "roomy")
    close(plain.variances(*flags, "--memory", "64M", "-o", "tight"), lapack(x[~np.isnan(x[:, 5])])[:3])
    assert open("roomy", "rb").read() == open("tight", "rb").read()
    plain("transform", "tight", "x.parquet", "--memory", "80M", "-o", "y.npy")
    close(
        np.load("y.npy")[1:977],
        PCA(3, svd_solver="full").fit(x[~np.isnan(x[:, 5])]).transform(x[1:977]),
        atol=1e-8,
    )


def test_5000_columns(plain):
    x = np.random.default_rng(0).normal(size=(300, 5000))
    close(plain.variances(save("x.parquet", x), "-k", 4, "--memory", "450M", "--threads", 2), lapack(x)[:4])
