"""transform, inverse and show; errors; and what a person sees."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn.decomposition import PCA
from support import ROOT, close, lists, named, rows, save, scores, visible

X = rows(230, 6) * [1, 2, 3, 4, 5, 6] + 100
READERS = {
    "y.parquet": pd.read_parquet,
    "y.arrow": lambda path: pa.ipc.open_file(path).read_pandas(),
    "y.csv": pd.read_csv,
}


@pytest.mark.parametrize("out", READERS)
def test_tables_round_trip_beside_their_other_columns(es, out):
    labels = [f'say "{i}",\nthen é' for i in range(len(X))]
    data = save("x.parquet", {"label": labels, **named(X)}, row_group_size=50)
    es.fit(data, "--standardize", "--whiten", "-o", "m")
    es("transform", "m", data, "-o", out, "--threads", 3)
    table = READERS[out](out)
    assert list(table) == ["label"] + [f"pc{i}" for i in range(1, 7)] and list(table.label) == labels
    close(
        table.iloc[:, 1:], PCA(whiten=True, svd_solver="full").fit_transform(X / X.std(0, ddof=1)), atol=1e-9
    )
    es("inverse", "m", out, "-o", "back.parquet")
    back = pd.read_parquet("back.parquet")
    assert list(back) == ["label", *named(X)]
    close(back.iloc[:, 1:], X, 1e-13)


def test_fewer_components_and_other_types(es):
    es.fit(save("x.npy", X), "-o", "m")
    peer = PCA(2, svd_solver="full").fit(X)
    for name, dtype, atol in (("f16", "f2", 1e-2), ("f32", "f4", 1e-6), ("f64", "f8", 1e-10)):
        es("transform", "m", "x.npy", "-k", 2, "--dtype", name, "-o", "y.npy")
        assert np.load("y.npy").dtype == dtype
        close(np.load("y.npy"), peer.transform(X), atol=atol)
    es("inverse", "m", "y.npy", "-o", "back.npy")
    close(np.load("back.npy"), peer.inverse_transform(peer.transform(X)))
    es.fails(
        "transform",
        "m",
        save("big.npy", X * 1e6),
        "--dtype",
        "f16",
        "-o",
        "z.npy",
        saying="too large for f16",
    )
    es.fails("transform", "m", "x.npy", "-k", 7, "-o", "z.npy", saying="is 6")
    es.fails("inverse", "m", save("wide.npy", np.ones((3, 7))), "-o", "z.npy", saying="6 components")


def test_vectors_stay_vectors(es):
    x = (rows(150, 12) + 1e4).astype("f4")
    data = save("x.parquet", {"id": np.arange(150), "e": lists(x)})
    assert es.fit(data, "-o", "m")["ignored_columns"] == ["id"]
    es("transform", "m", data, "-o", "y.parquet")
    out = pq.read_table("y.parquet")
    assert out["e"].type.list_size == 12 and out["e"].type.value_type == pa.float32()
    close(out["e"].to_pylist(), PCA(svd_solver="full").fit_transform(x.astype(float)), atol=1e-5)
    es("inverse", "m", "y.parquet", "-o", "back.arrow")
    assert pa.ipc.open_file("back.arrow").read_all().to_pydict() == pq.read_table(data).to_pydict()
    es("transform", "m", save("x.npy", x), "-o", "y.npy")
    assert np.load("y.npy").tolist() == out["e"].to_pylist()


def test_carried_columns_are_unchanged(es):
    n = len(X)
    others = {
        "when": pa.array(np.arange(n) * 10**9, pa.timestamp("ns", "Europe/Paris")),
        "kind": pa.array([["a", "b", None][i % 3] for i in range(n)]).dictionary_encode(),
        "tags": pa.array([["t"] * (i % 3) for i in range(n)]),
        "blob": pa.array([bytes([i]) for i in range(n)]),
        "big": pa.array(np.arange(n, dtype="u8") + 2**63),
    }
    data = save("x.parquet", {**named(X), **others}, row_group_size=60)
    es.fit(data, "--exclude", "big", "-k", 1, "-o", "m")
    es("transform", "m", data, "-o", "y.parquet")
    es("transform", "m", data, "-o", "y.arrow")
    for out in (pq.read_table("y.parquet"), pa.ipc.open_file("y.arrow").read_all()):
        assert out.drop_columns("pc1").to_pydict() == pa.table(others).to_pydict()
    es.fails("transform", "m", data, "-o", "y.csv", saying=["tags", "--keep"])
    assert es("transform", "m", data, "--keep", "when,c1", "-o", "-").startswith("when,c1,pc1\n1970-01-01T01")
    assert es("transform", "m", data, "--keep", "", "-o", "-").startswith("pc1\n")
    es.fails("transform", "m", save("z.parquet", {**named(X), "pc1": X[:, 0]}), "-o", "y.csv", saying="pc1")


def test_no_rows_give_an_empty_output(es):
    es.fit(save("x.parquet", X), "-k", 2, "-o", "m")
    for out in ("y.npy", *READERS):
        es("transform", "m", save("none.parquet", X[:0]), "-o", out)
        assert READERS.get(out, np.load)(out).shape == (0, 2)


def test_a_closed_pipe_is_no_error(plain):
    plain.fit(save("x.npy", rows(200_000, 4)), "-o", "m")
    command = plain.command("transform", "m", "x.npy", "-o", "-")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"pc1,pc2,pc3,pc4\n"
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_bad_input_gets_one_message_and_loses_nothing(es):
    good = save("good.parquet", X)
    es.fit(good, "-o", "m")
    es("transform", "m", good, "-o", "y.parquet")
    gap, endless = X.copy(), X.copy()
    gap[201, 4] = gap[220, 0] = np.nan
    endless[7, 2] = -np.inf
    cases = {
        "absent.parquet": "absent.parquet",
        save("cut.parquet", good.read_bytes()[:-9]): "cut.parquet",
        save("gap.parquet", gap, row_group_size=40): ["gap.parquet", "index 201", "'c4'", "--missing"],
        save("endless.parquet", endless): ["endless.parquet", "index 7", "'c2'", "infinite"],
    }
    save("lacking.parquet", X[:, :5]), save("one.npy", X[:1]), save("none.npy", X[:0])
    before = visible()
    for data, saying in cases.items():
        es.fails("fit", data, "-o", "m", saying=saying)
        es.fails("transform", "m", data, "-o", "y.parquet", saying=saying)
        es.fails("transform", "m", data, "-o", "new.npy", saying=saying)
    es.fails("fit", "endless.parquet", "--missing", "drop", saying="infinite")
    es.fails("transform", "m", "lacking.parquet", "-o", "y.parquet", saying=["lacking.parquet", "'c5'"])
    es.fails("fit", "one.npy", "-o", "m", saying=["one.npy", "only 1 row"])
    es.fails("fit", "none.npy", "-o", "m", saying=["none.npy", "no rows"])
    es.fails("fit", good, "-k", 7, "-o", "m", saying="is 6")
    es.fails("fit", good, "--solver", "gradient", "--gradient-iterations", 2, "-o", "m", saying="converge")
    es.fails("fit", good, "--memory", "1M", "-o", "m", saying=["needs", "--memory"])
    es.fails("fit", good, "-o", "nowhere/m", saying="nowhere/m")
    assert visible() == before


def test_an_output_never_overwrites_an_input(plain):
    data = save("in/x.parquet", X)
    plain.fit(data, "-o", "m.csv")
    os.link(data, "hard.parquet"), os.symlink(data, "soft.parquet")
    before = visible()
    for out in (data, "in/../in/x.parquet", "hard.parquet", "soft.parquet"):
        plain.fails("fit", "in", "-o", out, saying="overwrite")
        plain.fails("transform", "m.csv", "in", "-o", out, saying="overwrite")
    plain.fails("transform", "m.csv", "in", "-o", "in", saying="overwrite")
    plain.fails("transform", "m.csv", "in", "-o", "m.csv", saying="overwrite")
    assert visible() == before


@pytest.mark.parametrize(
    "flags",
    [("-k", 0), ("-k", 0.5), ("--variance", 1.5), ("-k", 1, "--variance", 0.5), ("--threads", 0),
     ("--memory", "lots"), ("--raw", "f32"), ("--confidence", 99), ("--max-drift", 5), ("-o", "-")],
)  # fmt: skip
def test_wrong_usage(plain, flags):
    plain.fails("fit", save("x.npy", X), *flags, status=2, saying="error")


def test_damaged_and_foreign_models(plain):
    plain.fit(save("x.npy", X), "-o", "m")
    good = Path("m").read_bytes()
    for at in range(0, len(good), 37):
        save("flipped", good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
        plain.fails("show", "flipped", saying="flipped")
        plain.fails("show", save("cut", good[:at]), saying="cut")
    plain.fails("transform", "x.npy", "x.npy", "-o", "y.npy", saying="not an eigenstream model")
    entry = json.loads(safe_open("m", "np").metadata()["eigenstream"])
    save_file(load_file("m"), "later", {"eigenstream": json.dumps({**entry, "version": 99})})
    plain.fails("show", "later", saying="version 99")


def test_the_model_opens_in_numpy_and_show_repeats_the_fit(plain):
    fitted = plain.fit(save("x.parquet", X), "-k", 3, "--standardize", "-o", "m")
    model = load_file("m")
    assert {name: value.shape for name, value in model.items()} == {
        "components": (3, 6), "mean": (6,), "scale": (6,), "explained_variance": (3,), "deviation": (6,),
    }  # fmt: skip
    plain("transform", "m", "x.parquet", "-o", "y.parquet")
    close(scores("y.parquet"), (X - model["mean"]) / model["scale"] @ model["components"].T, atol=1e-12)
    assert plain.json("show", "m").items() <= fitted.items()


def test_the_summary(plain):
    wine = ROOT / "data/wine.parquet"
    status, text, err = plain.attempt("fit", wine, "-k", 3)
    assert (status, err) == (0, "")
    for words in ("178", "alcohol", "Ignored   cultivar", "99.81%", "█", "+1.00 proline", "Hint: 'proline'"):
        assert words in text, text
    assert "Hint" not in plain("fit", wine, "--standardize")
    assert "\x1b" not in plain("fit", save("x.parquet", {"\x1b[2J": X[:, 0], "b": X[:, 1]}))


@pytest.mark.parametrize("command", ["", "fit", "transform", "inverse", "show", "accumulate", "merge"])
def test_help_has_examples(plain, command):
    assert "\n  eigenstream " + command in plain(*command.split(), "--help")


@pytest.mark.parametrize("command", ["fit", "transform", "report", "accumulate"])
def test_brief_help_fits_a_screen_and_the_whole_has_every_flag_under_a_task(plain, command):
    assert len(plain(command, "-h").splitlines()) <= 24
    groups = [group.splitlines() for group in plain(command, "--help").split("\n\n")]
    assert max(map(len, groups)) <= 12 and all(len(group) < 4 for group in groups if group[0] == "Options:")
