"""Delimited text as pandas, NumPy, R and spreadsheets write it."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import close, lapack, rows, save

X = np.round(rows(40, 3) * 900, 2)
FRAME = pd.DataFrame(X, columns=["größe", "b", "c"])
CLEAN = FRAME.to_csv(index=False)
LABELLED = FRAME.assign(name=[f"item {i}; ok" for i in range(40)])[["name", *FRAME]]


def by_numpy(**options):
    text = io.StringIO()
    np.savetxt(text, X, **options)
    return text.getvalue()


def grouped(template, marks):
    cells = [[template.format(value).translate(str.maketrans(",.", marks)) for value in row] for row in X]
    return pd.DataFrame(cells, columns=FRAME.columns)


SAME = {
    "utf-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "semicolons and commas": LABELLED.to_csv(index=False, sep=";", decimal=","),
    "quoted commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": LABELLED.to_csv(index=False, sep="\t"),
    "pipes": LABELLED.to_csv(index=False, sep="|"),
    "all quoted": LABELLED.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "excel's separator line": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "no header, labels": LABELLED.to_csv(index=False, header=False),
    "pandas index": FRAME.to_csv(),
    "pandas index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "pandas numbered": pd.DataFrame(X).to_csv(index=False),
    "pandas numbered with index": pd.DataFrame(X).to_csv(),
    "r write.csv": FRAME.rename(str).to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "r write.table": FRAME.rename(str).to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "numpy": by_numpy(),
    "numpy commented": by_numpy(header="made by a script\na b c", footer="the end"),
    "numpy with commas": by_numpy(delimiter=",", header="a,b,c"),
    "aligned": FRAME.to_string(index=False),
    "thousands": grouped("{:,.2f}", ",.").to_csv(index=False),
    "thousands, German": grouped("{:,.2f}", ".,").to_csv(index=False, sep=";"),
    "thousands, French": grouped("{:,.2f}", "\u202f,").to_csv(index=False, sep=";"),
    "gzip": gzip.compress(CLEAN[:99].encode()) + gzip.compress(CLEAN[99:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", SAME)
def test_as_the_clean_file(es, name):
    data = save("x.csv", SAME[name])
    close(es.variances(data, "-o", "m"), lapack(X))
    es("transform", "m", "-", "-o", "y.npy", stdin=data.read_bytes())
    close(np.load("y.npy").var(axis=0, ddof=1), lapack(X))


def test_the_summary_says_what_was_guessed(plain):
    text = plain("fit", save("x.csv", "Title\n" + SAME["semicolons and commas"]))
    for words in ("separated by ';'", "decimal mark is a comma", "starts at line 2", "is a header"):
        assert words in text
    assert "guessed" not in plain("fit", save("y.csv", CLEAN), "--delimiter", ",", "--header")


def test_quoted_line_breaks_across_chunks_and_text_as_it_went_in(es):
    n = 6000 if es.flags else 90_000
    x = np.round(rows(n, 2), 3)
    notes = [['one\n1,2,"3"\r\ntwo', "", " padded ", "NA", "=1+1"][i % 5] for i in range(n)]
    frame = pd.DataFrame({"id": [f"{i:07}" for i in range(n)], "a": x[:, 0], "note": notes, "b": x[:, 1]})
    data = save("x.csv", frame.to_csv(index=False, lineterminator="\r\n"))
    close(es.variances(data, "--exclude", "id", "--threads", 4, "-o", "m"), lapack(x))
    es("transform", "m", data, "-o", "y.csv", "--verbatim")
    es("transform", "m", data, "-o", "y.parquet")
    for out in (
        pd.read_csv("y.csv", dtype=str, keep_default_na=False),
        pq.read_table("y.parquet").to_pandas(),
    ):
        assert list(out.id) == list(frame.id) and list(out.note.fillna("")) == notes
    save(data, data.read_bytes() + b"1,2,x,oops\r\n")
    es.fails("fit", data, saying=f"line {n + 2 * n // 5 + 2}, column 'b'")


def test_compressed_text_that_is_cut(es):
    es.fails("fit", save("x.csv.gz", gzip.compress(CLEAN.encode())[:-5]), saying="cut short")


SMALL = rows(60, 3).round(4)


def lines(cells, separator=","):
    return "".join(separator.join(map(str, line)) + "\n" for line in cells)


def test_word_vectors(es):
    words = ['"', "#", "1984", ",", *(f"w{i}" for i in range(56))]
    body = lines(([word, *row, ""] for word, row in zip(words, SMALL, strict=True)), " ")
    close(es.variances(save("x.vec", "60 3\n" + body), "-o", "m"), lapack(SMALL))
    es("transform", "m", "x.vec", "-o", "y.parquet")
    assert pq.read_table("y.parquet").column(0).to_pylist() == words


@pytest.mark.parametrize("written", [lambda row: str(row.tolist()), lambda row: str(row)])
def test_vectors_in_a_cell(es, written):
    frame = pd.DataFrame({"id": range(60), "embedding": [written(row) for row in SMALL]})
    close(es.variances(save("x.csv", frame.to_csv(index=False))), lapack(SMALL))
    frame.loc[40, "embedding"] = "[1, 2]"
    es.fails("fit", save("x.csv", frame.to_csv(index=False)), saying=["line 42", "embedding"])


def test_two_header_rows_join_where_the_upper_names_repeat(es):
    names = pd.MultiIndex.from_tuples([("temp", "north"), ("temp", "south"), ("flow", "north")])
    data = save("x.csv", pd.DataFrame(SMALL, columns=names).to_csv(index=False))
    close(es.variances(data, "--columns", "temp_north,flow"), lapack(SMALL[:, [0, 2]]))
