"""Outputs as other tools read them: carried columns, folders, and cells that a spreadsheet would run."""

import datetime
import uuid
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file
from support import close, named, rows, save

X = rows(40, 3)


def test_int96_timestamps_keep_their_values(es):
    moments = [
        datetime.datetime(9999, 12, 31, 1, 2, 3, 4),
        datetime.datetime(1, 1, 1),
        None,
        datetime.datetime.max,
    ]
    times = pa.array(moments * 10, pa.timestamp("us"))
    columns = named(X) | {"at": times, "nested": pa.StructArray.from_arrays([times], ["at"])}
    data = save("x.parquet", columns, use_deprecated_int96_timestamps=True, store_schema=False)
    es("fit", data, "-o", "m"), es("transform", "m", data, "-o", "y.parquet")
    out = pq.read_table("y.parquet")
    for column in (out["at"], out["nested"].combine_chunks().field("at")):
        assert (
            column.type.unit == "us" and column.cast("int64").to_pylist() == times.cast("int64").to_pylist()
        )


def test_uuid_json_and_interval_columns_keep_their_types(es):
    ids = [uuid.UUID(int=7**20 * i) for i in range(40)]
    frame = pd.DataFrame(named(X)).assign(id=[str(value) for value in ids], i=range(40))
    query = (
        "select c0, c1, c2, id::uuid as id, json_object('i', i) as doc, to_months(i) + to_seconds(i) as span"
    )
    duckdb.from_df(frame).query("frame", f"{query} from frame").write_parquet("x.parquet")
    es("fit", "x.parquet", "-o", "m"), es("transform", "m", "x.parquet", "-o", "y.parquet")
    before, after = (duckdb.sql(f"select id, doc, span from '{name}.parquet'") for name in "xy")
    assert [str(kind) for kind in after.types] == ["UUID", "JSON", "INTERVAL"]
    assert after.fetchall() == before.fetchall()


@pytest.fixture
def scored(plain):
    for day in (1, 2):
        save(f"events/day={day}/part-aa.parquet", X * day)
    plain("fit", "events", "-k", 2, "-o", "m")
    return lambda *flags: plain.json("transform", "m", "events", "-o", "scores/", *flags)


def test_every_reader_opens_an_output_folder(scored):
    scored()
    assert len(pd.read_parquet("scores")) == len(pl.read_parquet("scores")) == 80
    assert duckdb.sql("select count(*) from 'scores/**/*.parquet'").fetchall() == [(80,)]
    assert sorted(path.name for path in Path().iterdir()) == ["events", "m", "scores"]


def test_a_folder_key_that_is_kept_stands_in_the_paths_alone(scored):
    scored("--keep", "day")
    assert pd.read_parquet("scores")["day"].value_counts().to_dict() == {1: 40, 2: 40}


def test_the_output_of_a_replaced_file_is_never_counted_twice(plain, scored):
    scored()
    Path("events/day=1/part-aa.parquet").rename("events/day=1/part-bb.parquet")
    plain.fails("transform", "m", "events", "-o", "scores/", saying=["part-aa", "--stale"])
    assert len(pd.read_parquet("scores")) == 80
    scored("--where", "day=2")
    scored("--stale", "keep")
    assert len(pd.read_parquet("scores")) == 120
    scored("--stale", "remove", "--where", "day=1")
    assert sorted(path.name for path in Path("scores").rglob("*.parquet")) == [
        "part-aa.parquet",
        "part-bb.parquet",
    ]


def test_outputs_of_days_that_have_expired_and_foreign_files_stay(scored):
    scored()
    Path("events/day=1/part-aa.parquet").unlink()
    foreign = save("scores/day=2/theirs.parquet", X)
    scored("--stale", "remove")
    assert foreign.exists() and Path("scores/day=1/part-aa.parquet").exists()


@pytest.mark.parametrize("suffix", ["csv", "npy", "arrow"])
def test_stamps_in_every_format(plain, suffix):
    data = save(f"events/a.{suffix}", pd.DataFrame(named(X)).to_csv(index=False) if suffix == "csv" else X)
    plain("fit", "events", "-o", "m")
    job = ("transform", "m", "events", "-o", "scores/")
    plain(*job)
    written = Path(f"scores/a.{suffix}").stat().st_mtime_ns
    plain(*job)
    assert Path(f"scores/a.{suffix}").stat().st_mtime_ns == written
    filled = [path.name for path in Path("scores").rglob("*") if path.is_file() and path.stat().st_size]
    assert filled == [f"a.{suffix}"]
    data.rename(f"events/b.{suffix}")
    plain.fails(*job, saying=[f"a.{suffix}", "--stale"])


def test_csv_cells_that_a_spreadsheet_would_run_stay_text(es):
    risky = ["=1+1", "+cmd|' /c calc'!A0", "-2+3", "@SUM(A1:A9)", "\t=1", " =1"]
    inert = ["-abc123", "@name", "-1.5e3", "+44", "a=b", "-"]
    labels = pa.array(risky + inert)
    data = save("x.parquet", named(X[:12]) | {"=name": labels, "coded": labels.dictionary_encode()})
    es("fit", data, "-o", "m"), es("transform", "m", data, "-o", "y.csv")
    out = pd.read_csv("y.csv", dtype=str)
    assert list(out["'=name"]) == list(out["coded"]) == ["'" + text for text in risky] + inert
    es("transform", "m", data, "-o", "y.csv", "--verbatim")
    assert list(pd.read_csv("y.csv", dtype=str)["=name"]) == risky + inert


@pytest.mark.parametrize("chosen", [[0, 2], [1], [2, 0]])
@pytest.mark.parametrize("whiten", [False, True])
def test_inverse_takes_components_by_name(es, chosen, whiten):
    es("fit", save("x.parquet", X), *["--whiten"] * whiten, "-o", "m")
    es("transform", "m", "x.parquet", "-o", "y.parquet")
    some = pq.read_table("y.parquet", columns=[f"pc{place + 1}" for place in chosen])
    es("inverse", "m", save("some.parquet", some), "-o", "back.npy")
    axes = load_file("m")["components"][chosen]
    close(np.load("back.npy"), (X - X.mean(axis=0)) @ axes.T @ axes + X.mean(axis=0), atol=1e-12)
