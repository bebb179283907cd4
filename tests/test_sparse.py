"""libsvm text, SciPy's archives and Spark's vectors."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file
from support import close, lapack, save, scores, spark_vectors


@pytest.fixture
def x():
    random = np.random.default_rng(0)
    x = random.integers(1, 9, (60, 12)) * (random.random((60, 12)) < 0.2) / 4
    x[0, [0, 11]], x[7] = 1, 0
    return x


def dump(name, x, **options):
    dump_svmlight_file(x, np.arange(len(x)) % 3, name, **options)
    return Path(name)


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm_as_people_save_it(es, x, zero_based):
    text = dump("x.libsvm", x, zero_based=zero_based).read_text()
    dump("queries.txt", x, zero_based=zero_based, query_id=np.arange(60) // 9, comment="made up")
    spellings = {
        "train": text,
        "windows.txt": b"\xef\xbb\xbf" + text.replace("\n", " \r\n").encode(),
        "tabs.dat": text.replace(" ", "\t").replace("\n", ' # a "remark\n\n').rstrip(),
        "labels.txt": text.replace("\n1 ", "\n+1,4 "),
        "packed.gz": gzip.compress(text.encode()),
        "utf16.txt": text.encode("utf-16"),
    }
    for path in ["x.libsvm", "queries.txt", "-", *(save(name, data) for name, data in spellings.items())]:
        summary = es.fit(path, stdin=text.encode())
        close(summary["explained_variance"], lapack(x))
        assert summary["ignored_columns"] == (["label", "qid"] if path == "queries.txt" else ["label"])


@pytest.mark.parametrize("zero_based", [True, False])
def test_a_model_remembers_how_the_indices_count(es, x, zero_based):
    es("fit", dump("x.libsvm", x, zero_based=zero_based), "-k", 3, "-o", "sparse")
    es("fit", save("x.npy", x), "-k", 3, "-o", "dense")
    x[:, [0, 11]] = 0
    es("transform", "sparse", save("inner.npy", x), "-o", "expected.npy")
    es("transform", "sparse", dump("inner.libsvm", x, zero_based=zero_based), "-o", "y.parquet")
    close(scores("y.parquet"), np.load("expected.npy"), atol=1e-12)
    assert pd.read_parquet("y.parquet")["label"].tolist() == ["0", "1", "2"] * 20
    es.fails("transform", "dense", "inner.libsvm", "-o", "y.npy", saying="--first-index")
    es("transform", "dense", "inner.libsvm", "-o", "y.npy", "--first-index", 1 - zero_based)
    close(np.load("y.npy"), np.load("expected.npy"), atol=1e-12)
    es("transform", "dense", "x.libsvm", "-o", "y.npy")
    save("wider.libsvm", "1 2:1\n0 3:1 40:2\n")
    es.fails("transform", "sparse", "wider.libsvm", "-o", "y.npy", saying=["line 2", "40", "--width"])
    assert es.fit("x.libsvm", "--width", 50)["features"] == 50


def test_files_share_one_width_and_columns_can_be_chosen(es, x):
    x[30:, [0, 10, 11]] = 0
    Path("parts").mkdir(), dump("parts/a.svm", x[:30]), dump("parts/b.svm", x[30:])
    close(es.variances("parts"), lapack(x))
    close(es.variances("parts", "--columns", "7,2,11"), lapack(x[:, [7, 2, 11]]))
    close(es.variances(save("x.npz", x), "--exclude", "1*"), lapack(np.delete(x, [1, 10, 11], axis=1)))
    close(es.variances("parts", "--counts", "label"), lapack(np.repeat(x, np.arange(60) % 3, axis=0)))
    close(es.variances("parts/a.svm", save("b.npy", x[30:])), lapack(x))


@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ("1 3:1 2:1 4:1", "must rise"),
        ("1 2:1 2:1", "must rise"),
        ("1 2:1,5", "not a number"),
        ("1 2:", "not a number"),
        ("1 2 3:1", "INDEX:VALUE"),
        ("1 -2:1", "INDEX:VALUE"),
        ("1 2:nan", "missing"),
        ("1 2:inf", "infinite"),
        ("1 99999999999:1", "limit"),
    ],
)
def test_bad_libsvm_lines(es, line, saying):
    es.fails("fit", save("x.txt", f"1 1:0.5 4:2\n\n-1 2:3\n{line}\n"), saying=["x.txt", "line 4", saying])


def test_times_of_day_are_not_pairs(es):
    table = "".join(f"{row * row} {row + 8}:30\n" for row in range(9))
    assert es.fit(save("x.txt", table), "--no-header", "--exclude", 1)["feature_names"] == ["0"]


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1", "bool"])
def test_scipy_archives(es, x, dtype, compressed):
    x = (4 * x).astype(dtype)
    matrix = scipy.sparse.csr_array(x)
    matrix.indices, matrix.indptr = (
        part.astype("i8" if compressed else "i4") for part in (matrix.indices, matrix.indptr)
    )
    scipy.sparse.save_npz("x.npz", matrix, compressed)
    close(es.variances("x.npz", "-o", "m"), lapack(x))
    es("transform", "m", "x.npz", "-o", "y.parquet", "--outliers", "-k", 3)
    es("transform", "m", save("x.npy", x), "-o", "z.parquet", "--outliers", "-k", 3)
    pd.testing.assert_frame_equal(pd.read_parquet("y.parquet"), pd.read_parquet("z.parquet"))


def test_unsorted_and_repeated_indices_add_up(es):
    matrix = scipy.sparse.csr_matrix(([1.0, 2, 4, 8, 3], [2, 0, 2, 1, 0], [0, 3, 3, 4, 5]), shape=(4, 3))
    scipy.sparse.save_npz("x.npz", matrix)
    close(es.variances("x.npz"), lapack(matrix.toarray()))


def test_other_and_damaged_archives(plain, x):
    scipy.sparse.save_npz("blocks.npz", scipy.sparse.bsr_matrix(x))
    plain.fails("fit", "blocks.npz", saying=["'bsr'", "tocsr"])
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_matrix(x), compressed=False)
    whole, parts = Path("x.npz").read_bytes(), dict(np.load("x.npz"))
    plain.fails("fit", save("cut.npz", whole[:-90]), saying="damaged")
    plain.fails(
        "fit",
        save("bit.npz", whole.replace(parts["data"].tobytes(), parts["data"][::-1].tobytes())),
        saying="checksum",
    )
    for name, wrong, saying in [
        ("indices", parts["indices"] + 1, "outside"),
        ("indices", parts["indices"] - 1, "outside"),
        ("indptr", parts["indptr"][::-1], "row starts"),
        ("indptr", parts["indptr"] * 2, "row starts"),
        ("indptr", parts["indptr"] // 2, "row starts"),
        ("shape", [61, 12], "shape"),
        ("shape", [60, 10**12], "limit"),
    ]:
        np.savez("wrong.npz", **{**parts, name: wrong})
        plain.fails("fit", "wrong.npz", saying=["wrong.npz", saying])


@pytest.mark.parametrize("name", ["x.parquet", "x.arrow", "x.arrows"])
def test_spark_vectors_stay_sparse(plain, name):
    x = scipy.sparse.random(200, 200_000, density=1e-4, format="csr", rng=0)
    save(name, {"features": spark_vectors(x)})
    variances = plain.variances(name, "-k", 3, "--memory", "200M", "-o", "m")
    close(variances, plain.variances(save("x.npz", x), "-k", 3))
    plain("transform", "m", name, "-o", "y.npy", "--memory", "200M")
    close(np.load("y.npy").var(axis=0, ddof=1), variances)


def test_columns_that_fill_up_later_are_centred_then(es):
    random = np.random.default_rng(0)
    x = random.normal(size=(2500, 70)) * (random.random((2500, 70)) < 0.02)
    x[3:, 0], x[:, 1], x[:2400, 2] = 30 + random.normal(size=2497), 1e9 + random.normal(size=2500), 5
    close(es.variances(save("x.npz", x), "-k", 20), lapack(x - np.median(x, axis=0))[:20])
