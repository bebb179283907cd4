"""Delimited text as people and programs write it."""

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
HEADER, *LINES = CLEAN.splitlines()
LABELLED = FRAME.assign(name=[f"item {i}; ok" for i in range(40)])[["name", *FRAME]]


def by_numpy(**options):
    text = io.StringIO()
    np.savetxt(text, X, **options)
    return text.getvalue()


def joined(*lines):
    return "\n".join(lines) + "\n"


def grouped(template, marks):
    cells = [[template.format(value).translate(str.maketrans(",.", marks)) for value in row] for row in X]
    return pd.DataFrame(cells, columns=FRAME.columns)


SAME = {
    "bom": "\ufeff" + CLEAN,
    "utf-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.strip(),
    "semicolons and commas": LABELLED.to_csv(index=False, sep=";", decimal=","),
    "quoted commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": LABELLED.to_csv(index=False, sep="\t"),
    "pipes": LABELLED.to_csv(index=False, sep="|"),
    "padding": CLEAN.replace(",", " ,  "),
    "all quoted": LABELLED.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "blank rows": joined(HEADER, "", *LINES[:9], "  ", ",,", *LINES[9:], ",,", ""),
    "title": joined("Survey of 2024", "", HEADER, *LINES),
    "padded title": joined("Survey,,", "Exported,2024-01-31,", ",,", HEADER, *LINES),
    "title without header": joined("Survey of 2024", *LINES),
    "excel's separator line": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "no header": joined(*LINES),
    "no header, labels": LABELLED.to_csv(index=False, header=False),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing in rows only": joined(HEADER, *[line + "," for line in LINES]),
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
    "typographic minus": CLEAN.replace("-", "−"),
    "a bare quote": joined("size," + HEADER, *['5" nail,' + line for line in LINES]),
    "gzip": gzip.compress(CLEAN[:99].encode()) + gzip.compress(CLEAN[99:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", SAME)
def test_as_the_clean_file(es, name):
    data = save("x.csv", SAME[name])
    close(es.variances(data, "-o", "m"), lapack(X))
    es("transform", "m", "-", "-o", "y.npy", stdin=data.read_bytes())
    close(np.load("y.npy").var(axis=0, ddof=1), lapack(X))


NEEDS_A_FLAG = {
    "years as names": (joined("2019,2020,2021", *LINES), "--header", ()),
    "units row": (joined(HEADER, "cm,kg,s", *LINES), "--header-rows", (2,)),
    "serial dates": (
        FRAME.assign(OrderDate=range(45300, 45340)).to_csv(index=False),
        "--exclude",
        ("OrderDate",),
    ),
    "dashes for units": (joined(HEADER, "-,-,-", *LINES), "--header-rows", (2,)),
    "two headers": (joined("left,middle,right", HEADER, *LINES), "--skip-rows", (1,)),
    "totals": (LABELLED.to_csv(index=False) + "Total,1,2,3\n,,,\n", "--skip-footer", (1,)),
    "footnote": (CLEAN + "Source: the archive\n", "--skip-footer", (1,)),
    "windows-1252": (CLEAN.encode("cp1252"), "--encoding", ("windows-1252",)),
}


@pytest.mark.parametrize("name", NEEDS_A_FLAG)
def test_the_message_names_the_flag_that_helps(es, name):
    text, flag, values = NEEDS_A_FLAG[name]
    es.fails("fit", save("x.csv", text), saying=["x.csv", flag])
    close(es.variances("x.csv", flag, *values), lapack(X))


def test_the_summary_says_what_was_guessed(plain):
    text = plain("fit", save("x.csv", "Title\n" + SAME["semicolons and commas"]))
    for words in ("separated by ';'", "decimal mark is a comma", "starts at line 2", "is a header"):
        assert words in text
    assert "guessed" not in plain("fit", save("y.csv", CLEAN), "--delimiter", ",", "--header")


@pytest.mark.parametrize(("delimiter", "late"), [(",", "2.5"), (";", "2,5"), (";", "2.5")])
def test_whole_numbers_and_then_a_fraction(plain, delimiter, late):
    x = np.r_[np.round(rows(90_000, 2) * 50), [[2.5, 1]]]
    lines = [delimiter.join(f"{value:.0f}" for value in row) for row in x[:-1]]
    data = save("x.csv", joined(f"a{delimiter}b", *lines, f"{late}{delimiter}1"))
    close(plain.variances(data), lapack(x))
    data.write_text(data.read_text() + f"\n1{delimiter}2.o\n")
    plain.fails("fit", data, saying=["line 90004", "'b'", "'2.o'"])


def test_rows_of_bare_delimiters_are_missing_where_that_is_allowed(es):
    es.fit(save("x.csv", joined(HEADER, *LINES[:3], ",,", *LINES[3:])), "--missing", "drop", "-o", "m")
    es("transform", "m", "x.csv", "-o", "y.npy")
    assert np.flatnonzero(np.isnan(np.load("y.npy")[:, 0])).tolist() == [3]


def test_booleans(es):
    frame = FRAME.assign(flag=X[:, 0] > 0)
    close(es.variances(save("x.csv", frame.to_csv(index=False))), lapack(frame))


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


def test_limits(plain):
    plain.fails("fit", save("line.csv", "1" * (65 << 20)), saying="64 MiB")
    plain.fails("fit", save("field.csv", CLEAN + '"' + "x\n" * (33 << 20)), saying=["line 42", "64 MiB"])
    plain.fails("fit", save("columns.csv", "1," * 2_200_000 + "1\n"), "--delimiter", ",", saying="2097152")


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
