"""Delta and Iceberg tables, as their Python packages write and read them."""

import json
import struct
import uuid
import zlib
from pathlib import Path

import eigenstream
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyroaring
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from support import close, lapack, rows, save

NAMES = ["a", "b", "c"]
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def day(number, count=200):
    frame = pd.DataFrame(rows(count, 3, seed=number) + number, columns=NAMES)
    return frame.assign(id=[f"{number}-{row}" for row in range(count)], day=f"2026/03 {number}")


def current(table="t"):
    """The rows that the format's own engine finds."""
    return pa.table(
        QueryBuilder().register("t", DeltaTable(table)).execute("select * from t").read_all()
    ).to_pandas()


def actions(kind):
    lines = [
        line for file in sorted(Path("t/_delta_log").glob("*.json")) for line in file.read_text().splitlines()
    ]
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def commit(*more):
    """Writes a version by hand, for what the package can read but not yet write."""
    Path(f"t/_delta_log/{DeltaTable('t').version() + 1:020}.json").write_text(
        "\n".join(map(json.dumps, more))
    )


def delete_by_vector(add, deleted):
    bitmap, name = struct.pack("<i", 1681511377) + pyroaring.BitMap64(deleted).serialize(), uuid.uuid4()
    framed = struct.pack(">i", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    Path(f"t/deletion_vector_{name}.bin").write_bytes(b"\1" + framed)
    spelt = "".join(
        Z85[word // 85**power % 85] for word in struct.unpack(">4I", name.bytes) for power in range(4, -1, -1)
    )
    vector = {"storageType": "u", "pathOrInlineDv": spelt, "offset": 1, "sizeInBytes": len(bitmap)}
    removal = {
        "path": add["path"],
        "dataChange": True,
        "deletionTimestamp": 0,
        "deletionVector": add.get("deletionVector"),
    }
    commit({"remove": removal}, {"add": {**add, "deletionVector": {**vector, "cardinality": len(deleted)}}})


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_partitions_deletes_checkpoints_and_versions(es, mapping):
    first = pd.concat([day(1), day(2), day(3).assign(day=None)], ignore_index=True)
    write_deltalake("t", first, partition_by=["day"], configuration={"delta.columnMapping.mode": mapping})
    DeltaTable("t").delete("day = '2026/03 2' and a > 2")
    DeltaTable("t").create_checkpoint()
    write_deltalake("t", day(4), mode="append")
    close(es.variances("t", "--table-version", 0), lapack(first[NAMES]))
    es.fails("fit", "t", "--table-version", 9, saying=["--table-version 9", "newest is 2"])
    now = current()
    Path(f"t/_delta_log/{0:020}.json").unlink()
    for inputs in (["t"], ["."], sorted(Path("t").glob("[!_]*/*.parquet"))):
        summary = es.fit(*inputs)
        assert summary["table_version"] == 2 and summary["feature_names"] == NAMES
        close(summary["explained_variance"], lapack(now[NAMES]))
    close(
        es.variances("t", "--where", "day>2026/03 1", "-o", "m"), lapack(now[now["day"] > "2026/03 1"][NAMES])
    )
    es("transform", "m", "t", "-o", "scores/")
    scores = pa.dataset.dataset("scores", partitioning="hive").to_table().to_pandas()
    assert (
        scores.set_index("id")["day"].sort_index().fillna("").tolist()
        == now.set_index("id")["day"].sort_index().fillna("").tolist()
    )


def test_deletion_vectors(es):
    for number in (1, 2):
        write_deltalake(
            "t", day(number), mode="append", configuration={"delta.enableDeletionVectors": "true"}
        )
    es("fit", "t", "--cache", "c", "-o", "m"), es("transform", "m", "t", "-o", "scores/")
    for deleted in ([0, 7, 199], [0, 7, *range(50, 120), 199]):
        delete_by_vector(actions("add")[-1], deleted)
        now, summary = current(), es.fit("t", "--cache", "c")
        assert (len(now), summary["files_reused"]) == (400 - len(deleted), 1)
        close(summary["explained_variance"], lapack(now[NAMES]))
        close(es.variances("t", "--method", "gram"), lapack(now[NAMES]))
        assert es.fit("t", "--sample", 300)["rows"] == 300
        assert es.json("transform", "m", "t", "-o", "scores/")["files_reused"] == 1
        assert sorted(pd.read_parquet("scores")["id"]) == sorted(now["id"])
    delete_by_vector(actions("add")[-1], range(200))
    close(es.variances("t"), lapack(day(1)[NAMES]))
    es("transform", "m", "t", "-o", "scores/")
    assert len(pd.read_parquet("scores")) == 200


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_columns_that_are_renamed_or_dropped(plain, mapping):
    frame = day(1).assign(point=[{"x": row} for row in range(200)])
    write_deltalake("t", frame, configuration={"delta.columnMapping.mode": mapping})
    before, [metadata] = plain.fit("t", "--columns", "b,c", "--cache", "c"), actions("metaData")
    schema = json.loads(metadata["schemaString"])
    _, second, third, *rest = schema["fields"]
    schema["fields"] = [{**second, "name": "c"}, {**third, "name": "b"}, *rest]
    commit({"metaData": {**metadata, "schemaString": json.dumps(schema)}})
    assert plain.fit("t", "--columns", "b,c", "--cache", "c", "-o", "m")["files_reused"] == 0
    close(eigenstream.PCA.load("m").mean_, frame[["c", "b"]].mean())
    close(plain.variances("t"), before["explained_variance"])
    plain("transform", "m", "t", "--where", "b>1", "-o", "y.parquet")
    scores = pd.read_parquet("y.parquet")
    assert list(scores) == ["id", "day", "point", "pc1", "pc2"]
    assert scores["point"].tolist() == frame.query("c > 1")["point"].tolist()


def test_a_column_that_is_added_is_null_in_older_files(plain):
    write_deltalake("t", day(1)), plain("fit", "t", "-o", "old")
    write_deltalake("t", day(2), mode="append")
    write_deltalake("t", day(3).assign(new=np.arange(200) ** 0.5), mode="append", schema_mode="merge")
    now = current()[[*NAMES, "new"]]
    plain.fails("fit", "t", saying=["'new'", "--columns-from"])
    close(plain.variances("t", "--columns-from", "old"), lapack(now[NAMES]))
    close(plain.variances("t", "--missing", "mean", "-o", "m"), lapack(now.fillna(now.mean())))
    assert plain.json("transform", "m", "t", "-o", "y.parquet")["rows"] == 600
    assert plain.fit("t", "--where", "new>=0")["rows"] == 200


def test_a_widened_column_is_carried_in_its_wider_type(plain):
    narrow = {"count": pa.int16(), "price": pa.decimal128(12, 2)}
    wide = {"count": pa.int64(), "price": pa.decimal128(20, 4)}
    table = pa.Table.from_pandas(day(1)[NAMES])
    for name, kind in narrow.items():
        table = table.append_column(name, pa.array(range(200), pa.int16()).cast(kind))
    write_deltalake("t", table)
    plain("fit", "t", "--columns", "a,b,c", "-o", "m")
    metadata = actions("metaData")[-1]
    schema = metadata["schemaString"].replace('"short"', '"long"').replace("(12,2)", "(20,4)")
    features = {"readerFeatures": ["typeWidening"], "writerFeatures": ["typeWidening"]}
    columns = {name: table[name].cast(wide.get(name, pa.float64())) for name in table.column_names}
    added = {"path": "new.parquet", "partitionValues": {}, "modificationTime": 0, "dataChange": True}
    commit(
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"metaData": metadata | {"schemaString": schema}},
        {"add": added | {"size": save("t/new.parquet", columns).stat().st_size}},
    )
    plain("transform", "m", "t", "--where", "price<100", "-o", "y.parquet")
    found = pyarrow.dataset.dataset("y.parquet").to_table()
    assert {name: found[name].type for name in wide} == wide
    assert sorted(found["price"].to_pylist()) == sorted([*range(100)] * 2)


def test_no_output_goes_where_the_log_would_not_list_it(plain):
    write_deltalake("t", day(1))
    plain("fit", "t", "-o", "m")
    for output in ("t/", "t/scores/", "t/scores.parquet"):
        plain.fails("transform", "m", "t", "-o", output, saying="Delta")
    plain("transform", "m", "t", "-o", "t/_scores/"), plain("transform", "m", "t", "-o", "t/../scores/")
    assert len(current()) == len(pd.read_parquet("scores")) == 200


def test_what_cannot_be_honoured_is_refused(plain):
    write_deltalake("t", day(1))
    plain.fails("fit", "t", "--table-version", 0, "--plain-files", saying="--table-version")
    next(Path("t").glob("*.parquet")).unlink()
    plain.fails("fit", "t", saying=".parquet")
    features = {"readerFeatures": ["timeTravelForward"], "writerFeatures": ["timeTravelForward"]}
    commit({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    plain.fails("fit", "t", saying="timeTravelForward")


@pytest.mark.filterwarnings("ignore:these columns are not features")
def test_iceberg(plain, tmp_path):
    catalog = SqlCatalog("tests", uri="sqlite:///catalog.db", warehouse=f"file://{tmp_path}/lake")
    catalog.create_namespace("plant")
    table = catalog.create_table("plant.readings", pa.table(day(1)).schema)
    table.update_spec().add_identity("day").commit()
    table.append(pa.table(day(1))), table.append(pa.table(day(2))), table.delete("a > 2.5")
    table.update_schema().rename_column("a", "first").delete_column("b").commit()
    # Only files that are read directly can be cached.
    for scan in (table, table.scan("day = '2026/03 2'", ("first", "c"))):
        expected = (table.scan() if scan is table else scan).to_pandas()[["first", "c"]]
        close(eigenstream.PCA(cache="c").fit(scan).explained_variance_, lapack(expected))
    for scan in (table.scan("c > 1.5"), table.scan(limit=50)):
        model = eigenstream.PCA().fit(scan)
        close(model.explained_variance_, lapack(scan.to_pandas()[["first", "c"]]))
        close(model.transform(scan).var(axis=0, ddof=1), model.explained_variance_)
        with pytest.raises(ValueError, match="only to files"):
            eigenstream.PCA(cache="c").fit(scan)
    plain.fails("fit", "lake", saying=["Iceberg", "pyiceberg"])
