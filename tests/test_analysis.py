"""Scales, column weights, rotations, loadings and small scores, against NumPy, xeofs and FAISS."""

import faiss
import numpy as np
import onnxruntime
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xeofs
from fields import field
from safetensors.numpy import load_file
from support import close, lapack, lists, named, rows, save, scores

X = rows(400, 12) * np.logspace(0, 1, 12) + 3


def transformed(program, *flags, model="m", data="x.npy"):
    program("transform", model, data, *flags, "-o", "y.npy")
    return np.load("y.npy")


@pytest.mark.parametrize("route", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
@pytest.mark.parametrize("scale", ["none", "pareto", "binomial"])
def test_scales_and_weights_on_every_route(es, route, name, scale):
    random = np.random.default_rng(0)
    x, weights = random.binomial(2, random.uniform(0.05, 0.15, 300), (120, 300)), random.uniform(0.1, 9, 300)
    weights[7] = 0
    pd.DataFrame({"feature": range(300), "weight": weights})[::-1].to_csv("w.csv", index=False)
    p = x.mean(axis=0) / 2
    divisor = {"none": 1, "pareto": np.sqrt(x.std(axis=0, ddof=1)), "binomial": np.sqrt(2 * p * (1 - p))}[
        scale
    ]
    flags = ["-k", 3, "--scale", scale, "--column-weights", "w.csv", "--method", route, "-o", "m"]
    expected = lapack(x / divisor * np.sqrt(weights))[:3]
    close(es.variances(save(name, x.astype(float)), *flags), expected)
    close(transformed(es, data=name).var(axis=0, ddof=1), expected)


def test_weights_of_a_state_and_their_errors(plain):
    plain("accumulate", save("x.parquet", X[:, :2]), "-o", "s")
    pd.Series({"c1": 4.0, "c0": 1.0, "other": 2.0}).to_frame("w").to_parquet("w.parquet")
    close(
        plain.variances("s", "--standardize", "--column-weights", "w.parquet"),
        lapack(X[:, :2] / X[:, :2].std(axis=0, ddof=1) * [1, 2]),
    )
    for text, words in [
        ("c0,1", "'c1' is not"),
        ("c0,1\nc1,-2", "-2"),
        ("c0,1\nc0,1", "twice"),
        ("c0,1\nc1,0", "--exclude"),
    ]:
        plain.fails("fit", "s", "--column-weights", save("w.csv", "name,w\n" + text), saying=words)
    plain.fails("fit", "s", "--column-weights", "coslat", saying="latitude")
    plain.fails("fit", "s", "--scale", "binomial", saying="0 to 2")
    plain.fails("fit", "s", "--scale", "pareto", "--standardize", saying="--scale", status=2)


def test_a_field_as_xeofs_has_it(es):
    data = field().isel(lat=slice(4))
    data.rename(lat="y").assign_coords(y=("y", data["lat"].data, {"units": "degrees_north"})).to_netcdf(
        "x.nc"
    )
    peer = xeofs.single.EOF(4, use_coslat=True, solver="full").fit(data["sst"], dim="time")
    for flags, model in [
        ([], peer),
        (["--rotate", "varimax"], xeofs.single.EOFRotator(4, rtol=1e-14).fit(peer)),
    ]:
        close(
            es.variances("x.nc", "-k", 4, "--column-weights", "coslat", *flags, "-o", "m"),
            model.explained_variance(),
            1e-5,
        )
        close(np.abs(transformed(es, data="x.nc")), np.abs(model.scores().T), 0, 1e-3)
        es("export", "m", "--to", "loadings", "-o", "l.parquet")
        maps = pd.read_parquet("l.parquet").set_index(["component", "lat", "lon"])["loading"].to_xarray()
        close(np.abs(maps), np.abs(model.components()), 0, 1e-4)


def test_a_pole_weighs_next_to_nothing_and_still_comes_back(plain):
    data = field()
    data.to_netcdf("x.nc")
    weighted = (data["sst"] * np.sqrt(np.cos(np.radians(data["lat"])))).fillna(0).to_numpy().reshape(60, -1)
    close(plain.variances("x.nc", "-k", 3, "--column-weights", "coslat", "-o", "m"), lapack(weighted)[:3])
    transformed(plain, data="x.nc"), plain("inverse", "m", "y.npy", "-o", "back.npy")
    assert np.abs(np.load("back.npy") - 280).max() < 30


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--standardize", "--whiten"],
        ["--no-center"],
        ["--rotate", "varimax"],
        ["--scale", "pareto", "--no-center", "--rotate", "varimax"],
    ],
)
def test_correlations_are_those_of_the_scores(plain, flags):
    plain(
        "fit",
        save("x.parquet", {"=x": X[:, 0], "flat": np.ones(400), **named(X[:, 1:])}),
        "-k",
        3,
        *flags,
        "-o",
        "m",
    )
    plain("export", "m", "--to", "loadings", "-o", "l.csv")
    table = pd.read_csv("l.csv")
    assert list(table) == ["feature", "component", "loading", "correlation", "contribution"]
    assert table["feature"][0] == "'=x" and table["correlation"][1::13].isna().all()
    expected = np.corrcoef(transformed(plain, data="x.parquet").T, X.T)[:3, 3:]
    close(table["correlation"].dropna(), expected.ravel(), 0, 1e-9)
    close(table.groupby("component")["contribution"].sum(), [100] * 3)


@pytest.mark.parametrize("whiten", [[], ["--whiten"]])
@pytest.mark.parametrize("how", ["varimax", "random"])
def test_a_rotation_keeps_all_that_the_span_decides(es, how, whiten):
    save("x.npy", X)
    es("fit", "x.npy", "-k", 5, *whiten, "-o", "plain")
    summary = es.fit("x.npy", "-k", 5, *whiten, "--rotate", how, "-o", "m")
    found = {}
    for model in ("plain", "m"):
        (
            es("transform", model, "x.npy", "--outliers", "-o", "y.parquet"),
            es("inverse", model, "y.parquet", "-o", "back.npy"),
        )
        found[model] = scores("y.parquet"), pd.read_parquet("y.parquet")[["t2", "q"]], np.load("back.npy")
    (principal, *kept), (turned, *also) = found.values()
    close(also[0], kept[0], 1e-8), close(also[1], kept[1], 1e-8)
    assert (
        np.abs(np.abs(turned) - np.abs(principal)).max() > 0.5
        and es.json("show", "m")["model_id"] == summary["model_id"]
    )
    if how == "random":
        close(turned, principal @ load_file("m")["rotation"].T, 0, 1e-9)
        close(np.linalg.norm(transformed(es, "-k", 3), axis=1), np.linalg.norm(principal[:, :3], axis=1))
    else:
        close(np.cov(turned.T), np.diag([1] * 5 if whiten else summary["explained_variance"]), 0, 1e-8)
        close(transformed(es, "-k", 3), turned[:, :3], 0, 1e-9)
    es("export", "m", "--to", "onnx", "--dtype", "f64", "-o", "m.onnx")
    close(onnxruntime.InferenceSession("m.onnx").run(None, {"x": X})[0], turned, 0, 1e-9)
    drift = es.fit(
        save("other.npy", X[:-1]), "-k", 5, *whiten, "--rotate", how, "--align", "m", "-o", "next"
    )["drift"]
    assert (
        drift["max_angle_degrees"] < 3
        and np.diag(np.corrcoef(transformed(es, model="next").T, turned.T), 5).min() > 0.9
    )


def test_fewer_turned_scores_are_inverted_as_they_were_made(plain):
    plain("fit", save("x.npy", X), "-k", 3, "-o", "three")
    plain("fit", "x.npy", "-k", 6, "--rotate", "random", "-o", "m")
    for model, flags in [("three", []), ("m", ["-k", 3])]:
        (
            plain("transform", model, "x.npy", *flags, "-o", "y.parquet"),
            plain("inverse", model, "y.parquet", "-o", f"{model}.npy"),
        )
    close(np.load("m.npy"), np.load("three.npy"), 0, 1e-9)


def test_scores_name_their_model(plain):
    ids = [
        plain.fit(save("x.npy", X), *flags, "-o", name)["model_id"]
        for name, flags in [("m", []), ("other", ["--whiten"])]
    ]
    for name in ("y.parquet", "y.arrow"):
        assert (
            plain.json("transform", "m", "x.npy", "-k", 2, "--missing", "drop", "-o", name)["model_id"]
            == ids[0]
            != ids[1]
        )
        plain("inverse", "m", name, "-o", "back.npy")
        plain.fails("inverse", "other", name, "-o", "back.npy", saying=[name, *ids])
    assert pq.read_metadata("y.parquet").metadata[b"eigenstream.model_id"].decode() == ids[0]


@pytest.mark.parametrize("flags", [[], ["--whiten", "--normalize-output"]])
def test_small_scores(es, flags):
    step = es.fit(save("x.npy", X), "-k", 11, "--rotate", "random", *flags, "-o", "m")["i8_step"]
    exact, small = transformed(es), transformed(es, "--dtype", "i8")
    assert small.dtype == "i1" and (small == np.clip(np.round(exact / step), -127, 127)).all()
    assert np.abs(small).max() > 80 and (np.abs(small) == 127).mean() < 1e-3
    if not flags:
        es("inverse", "m", "y.npy", "-o", "back.npy")
        assert np.abs(np.load("back.npy") - X).mean() < 0.2
    assert (transformed(es, "--dtype", "bits") == np.packbits(exact > 0, axis=1)).all()
    es(
        "transform",
        "m",
        save("e.parquet", {"id": range(400), "e": lists(X)}),
        "--dtype",
        "bits",
        "-o",
        "y.parquet",
    )
    assert (np.stack(pd.read_parquet("y.parquet")["e"]) == np.load("y.npy")).all()
    es.fails("inverse", "m", "y.parquet", "-o", "back.npy", saying="inverse")
    gap = save("gap.npy", np.where(X > 9, np.nan, X))
    es.fails("transform", "m", gap, "--missing", "drop", "--dtype", "i8", "-o", "y.npy", saying=".parquet")


def test_recall_of_each_type_is_that_of_the_written_scores(plain):
    def neighbours(points):
        distances = ((points[:, None].astype(float) - points) ** 2).sum(axis=2) + np.diag(
            [np.inf] * len(points)
        )
        return np.argsort(distances, axis=1, kind="stable")[:, :10]

    plain("fit", save("x.npy", rows(300, 40)), "--rotate", "random", "-o", "m")
    truth, found = (
        neighbours(np.load("x.npy")),
        plain.json("evaluate", "m", "x.npy", "-k", 30, "--metric", "euclidean"),
    )
    assert [(row["dtype"], row["bytes"]) for row in found["storage"]] == [
        ("bits", 4),
        ("i8", 30),
        ("f16", 60),
        ("f32", 120),
    ]
    for row in found["storage"]:
        y = transformed(plain, "-k", 30, "--dtype", row["dtype"])
        near = neighbours(np.unpackbits(y, axis=1) if row["dtype"] == "bits" else y)
        expected = np.mean([np.isin(*pair) for pair in zip(near, truth, strict=True)])
        close(row["recall_at_10"], expected, 0, 0.03 if row["dtype"] == "bits" else 0.002)


@pytest.mark.parametrize(
    "flags", [["--normalize"], ["--normalize-output"], ["--normalize", "--normalize-output"]]
)
def test_faiss_normalises_in_a_chain(plain, flags):
    plain("fit", save("x.npy", X), "-k", 4, "--rotate", "random", *flags, "-o", "m")
    plain("export", "m", "--to", "faiss", "-o", "m.index")
    index = faiss.read_index("m.index")
    index.add(X.astype("f4"))
    assert index.chain.size() == len(flags) + 1 and list(index.search(X[:5].astype("f4"), 1)[1].ravel()) == [
        0,
        1,
        2,
        3,
        4,
    ]
    close(index.index.reconstruct_n(0, 400), transformed(plain), 0, 1e-5)
