"""accumulate, merge and shards."""

import os

import pandas as pd
import pytest
from support import close, exact, named, rows, save

X = rows(600, 4) + 1e5


@pytest.fixture(autouse=True)
def folder_for_states(in_scratch_folder):
    os.mkdir("s")


def test_states_that_do_not_belong_together(plain):
    plain("accumulate", save("a.parquet", X), "-o", "a")
    other = save("b.parquet", X + 1)
    for flags, saying in ((("--exclude", "c2"), "'c2'"), (("--missing", "drop"), "--missing drop")):
        plain("accumulate", other, *flags, "-o", "b")
        plain.fails("merge", "a", "b", "-o", "both", saying=saying)
    plain("accumulate", "a.parquet", other, "-o", "b")
    plain.fails("merge", "a", "b", "-o", "both", saying=["a.parquet", "twice"])
    plain.fails("fit", "a", "a.parquet", saying="twice")
    os.rename("a.parquet", "moved.parquet")
    plain.fails("fit", "a", "moved.parquet", saying="twice")
    plain.fails("fit", "a", save("a.parquet", X * 2), saying="two versions")
    plain.fails("fit", "a", "--missing", "mean", saying="--missing error")
    plain.fails("fit", "a", "--exclude", "c0", saying="fixed", status=2)
    plain.fails("merge", "a", other, "-o", "both", saying="not a state")
    plain.fails("merge", "a", "-o", "a", saying="overwrite")
    plain.fails("transform", "a", other, "-o", "y.npy", saying="state")
    plain.fails("fit", save("cut", open("a", "rb").read()[:-8]), saying="cut")
    assert not os.path.exists("both")


@pytest.mark.parametrize("numbers", [range(3), range(1, 4)])
def test_shards_cover_each_row_once(es, numbers):
    save("t/a.parquet", X[:300], row_group_size=70), save("t/b.arrow", X[300:350])
    save("t/c.csv", pd.DataFrame(named(X[350:])).to_csv(index=False))
    for number in numbers:
        assert 0 < es.json("accumulate", "t", "--shard", f"{number}/3", "-o", f"s/{number}")["rows"] < 600
    summary = es.fit("s")
    close(summary["explained_variance"], exact(X))
    assert (summary["rows"], summary["notes"]) == (600, [])
    assert "2 of the 3 shards" in es("fit", "s/1", "s/2")
    es("accumulate", "t", "--shard", "0/2", "-o", "half")
    es.fails("merge", "s/1", "half", "-o", "both", saying="shard counts")
    es.fails("accumulate", "t", "--shard", "4/3", "-o", "x", saying="I/N", status=2)
