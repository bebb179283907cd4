"""Folders, globs and several files as one matrix."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from support import close, lapack, named, rows, save, scores

X = np.round(rows(90, 3) * 40)
A, B, C = X.T


def test_a_pandas_index_is_no_feature(es):
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(90) ** 2)
    frame[:30].to_parquet("0.parquet")
    frame[30:60].to_parquet("1.parquet", index=False)
    frame[60:].rename_axis("key").to_parquet("2.parquet")
    close(es.variances("*.parquet", "-o", "m"), lapack(X))
    es("transform", "m", "*.parquet", "-o", "y.arrow")
    assert pd.read_feather("y.arrow").key.tolist()[59:61] == pytest.approx([np.nan, 3600], nan_ok=True)


def test_columns_match_by_name_across_types_and_formats(es):
    files = [
        save("0.parquet", {"a": A[:30], "b": B[:30], "c": C[:30]}),
        save("1.arrow", {"c": C[30:60].astype("f4"), "a": A[30:60], "b": B[30:60].astype("i2")}),
        save("2.csv", pd.DataFrame(X[60:], columns=list("abc"))[list("bca")].to_csv(index=False)),
    ]
    close(es.variances(*files, "-o", "m"), lapack(X))
    es("transform", "m", *files, "-o", "y.parquet")
    close(scores("y.parquet").var(axis=0, ddof=1), lapack(X))
    odd = save("odd.parquet", {"a": A, "b": B})
    extra = save("extra.parquet", {"d": A, "a": A, "b": B, "c": C})
    words = save("words.parquet", {"a": A, "b": B, "c": C.astype(str)})
    for order in (1, -1):
        es.fails("fit", *[*files, odd][::order], saying=["odd.parquet", "'c'"])
        es.fails("fit", *[*files, words][::order], saying=["words.parquet", "'c'"])
        summary = es.fit(*[*files, extra][::order])
        assert (summary["features"], summary["ignored_columns"]) == (3, ["d"])


def test_matrices_without_names_must_agree_in_width(plain):
    files = [save("0.npy", X), save("1.npy", X), save("2.npy", np.c_[X, A])]
    plain.fails("fit", *files, saying=["2.npy", "4 columns"])
    plain.fit("0.npy", "-o", "m")
    plain.fails("transform", "m", "2.npy", "-o", "y.npy", saying="4 columns")


def test_only_the_data_of_a_folder_is_read_in_sorted_order(es):
    save("t/year=2024/b.parquet", X[50:], row_group_size=9)
    save("t/year=2024/a.parquet", X[20:50])
    save("t/year=2023/empty.parquet", {"other": A[:0]})
    with pq.ParquetWriter("t/year=2023/z.parquet", pq.read_schema("t/year=2024/a.parquet")) as writer:
        for part in (X[:0], X[:20], X[:0]):
            writer.write_table(pq.read_table(save("part.parquet", part)))
    for junk in ("_SUCCESS", "_metadata", ".a.parquet.crc", "_temporary/0/p.parquet", "README.md"):
        save(f"t/{junk}", "junk")
    for data in ("t", "t/**/*.parquet", "t/*"):
        summary = es.fit(data, "-o", "t/model")
        close(summary["explained_variance"], lapack(X))
        assert summary["ignored_columns"] == ["year"]
    es("transform", "t/model", "t", "--keep", "c0,year", "-o", "y.parquet")
    out = pq.read_table("y.parquet")
    assert out["c0"].to_pylist() == list(A) and out["year"].to_pylist() == ["2023"] * 20 + ["2024"] * 70
    es.fails("fit", "t", save("t/stray.dat", b"\x00\x01" * 99).parent / "none*", saying="no file matches")
    es.fails("fit", "t", saying="stray.dat")


def test_a_list_of_more_files_than_descriptors(plain):
    x = rows(3000, 2)
    names = [str(save(f"many/part {i}.npy", part)) for i, part in enumerate(np.split(x, 1500))]
    save("list.txt", "\ufeff" + "\r\n".join(names) + "\r\n\r\n")
    close(plain.variances("--files-from", "list.txt"), lapack(x))
    close(plain.variances("--files-from", "-", stdin="\n".join(names).encode()), lapack(x))


def test_choosing_columns(es):
    x = rows(60, 5)
    data = save("x.parquet", {**named(x[:, :3]), "a,b": x[:, 3], "d[0]": x[:, 4], "c_text": ["t"] * 60})
    assert es.fit(data, "--columns", r"d[0],c*,a\,b", "--exclude", "c1")["feature_names"] == [
        "d[0]",
        "c0",
        "c2",
        "a,b",
    ]
    es.fails("fit", data, "--exclude", "typo", saying=["'typo'", "'c0'"])
    es.fails("fit", data, "--columns", "c_text", saying="must hold numbers")
    for matrix in (x, np.asfortranarray(x)):
        close(es.variances(save("x.npy", matrix), "--columns", "4,0,1", "-o", "m"), lapack(x[:, [4, 0, 1]]))
        es("transform", "m", "x.npy", "-o", "y.parquet")
        assert pq.read_table("y.parquet")["3"].to_pylist() == list(x[:, 3])
