"""Filters on typed columns and their statistics, against DuckDB."""

import datetime
import decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from support import close, lapack, named, rows, save

X, ROW = rows(600, 3), np.arange(600)
START = datetime.datetime(2026, 3, 1)
HOURS = [START + datetime.timedelta(hours=int(row)) for row in ROW]
COLUMNS = {
    "big": pa.array(ROW + 2**60),
    "huge": pa.array(ROW.astype("u8") + np.uint64(2**63 - 300)),
    "single": pa.array((ROW / 10).astype("f4")),
    "gaps": pa.array(np.where(ROW % 7, ROW, np.nan)),
    "nulls": pa.array(ROW, mask=(ROW % 5 == 0) | (ROW < 100)),
    "money": pa.array([decimal.Decimal(int(row)) / 100 for row in ROW]),
    "flag": pa.array(ROW > 333),
    "date": pa.array([time.date() for time in HOURS]),
    "text": pa.array([time.date().isoformat() for time in HOURS]),
    "naive": pa.array(HOURS, pa.timestamp("ms")),
    "zoned": pa.array(HOURS, pa.timestamp("us", "Asia/Tokyo")),
    "code": pa.array(np.array(["007", "7", "é"])[ROW // 200]).dictionary_encode(),
}
TESTS = {
    f"big>{2**60 + 300}": None,
    f"huge>={2**63}": None,
    "single<=20.1": "single <= 20.1::float",
    "gaps>=200": "gaps >= 200 and not isnan(gaps)",
    "nulls!=301": None,
    "money in 0.10,0.3,4.01,5.5": "money in (0.10, 0.3, 4.01, 5.5)",
    "flag=true": None,
    "date>='2026-03-09'": None,
    "date<2026-03-09T01:00": "date <= '2026-03-09'",
    "text>=2026-3-12": "text >= '2026-03-12'",
    "naive<'2026-03-09 12:00'": None,
    "zoned<2026-03-09": "zoned < '2026-03-09 00:00:00+09'",
    "zoned<2026-03-09T00:00Z": "zoned < '2026-03-09 00:00:00+00'",
    "code='007'": None,
    "code not in 7,é": "code = '007'",
    "flag,nulls>false,250": "nulls > 250 or flag",
}


@pytest.mark.parametrize("name", ["x.parquet", "x.arrow"])
def test_every_type(es, name):
    table = pa.table({**COLUMNS, **named(X)})
    save(name, table, **{"row_group_size": 50} if name == "x.parquet" else {})
    for test, query in TESTS.items():
        expected = duckdb.from_arrow(table).filter(query or test).select("c0, c1, c2").df()
        summary = es.fit(name, "--columns", "c?", "--where", test)
        assert summary["rows"] == len(expected), test
        close(summary["explained_variance"], lapack(expected))


def test_a_bound_of_the_wrong_kind(plain):
    save("x.parquet", {**COLUMNS, "list": [[1]] * 600, **named(X)})
    for test, saying in {
        "date>soon": "a date",
        "big=x": "a number",
        "list=1": "compared",
        "big<0": "no row",
    }.items():
        plain.fails("fit", "x.parquet", "--columns", "c?", "--where", test, saying=saying)


def test_a_window_reuses_the_files_that_lie_wholly_inside(plain):
    for part in range(6):
        save(f"t/{part}.parquet", pa.table({"date": COLUMNS["date"], **named(X)})[100 * part :][:100])
    for first, counts in [(2, (6, 0)), (6, (1, 4))]:
        summary = plain.fit("t", "--where", f"date>=2026-03-0{first}", "--cache", "c")
        assert (summary["files_read"], summary["files_reused"]) == counts
        close(summary["explained_variance"], lapack(X[24 * first - 24 :]))
