"""Exports, loaded by the real NumPy, ONNX Runtime and FAISS."""

import faiss
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from support import close, named, rows, save

X = rows(300, 9) * np.arange(1, 10) + 20


def by_onnx(x):
    onnx.checker.check_model("out", full_check=True)
    session = onnxruntime.InferenceSession("out", providers=["CPUExecutionProvider"])
    return session.run(["y"], {"x": x.astype("f8" if "double" in session.get_inputs()[0].type else "f4")})[0]


def by_csv(x):
    table = pd.read_csv("out", index_col="feature")
    return (x - table.pop("mean").to_numpy()) @ table.to_numpy()


TARGETS = {
    "npz": (lambda x: x @ np.load("out")["A"].T + np.load("out")["b"], 1e-10),
    "onnx": (by_onnx, 1e-4),
    "faiss": (lambda x: faiss.read_VectorTransform("out").apply(x.astype("f4")), 1e-4),
    "csv": (by_csv, 1e-10),
}


def transformed(program, x, *flags):
    program("transform", "m", save("new.npy", x), "-o", "y.npy", *flags)
    return np.load("y.npy")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("flags", ["", "--standardize --whiten", "--no-center --missing drop"])
def test_each_target_gives_transforms_scores(plain, target, flags):
    plain("fit", save("x.npy", X), "-k", 5, "-o", "m", *flags.split())
    plain("export", "m", "--to", target, "-k", 4, "-o", "out")
    apply, tolerance = TARGETS[target]
    close(apply(X), transformed(plain, X, "-k", 4), atol=tolerance)


@pytest.mark.parametrize(
    "flags", ["--normalize", "--normalize-output --whiten", "--missing mean", "--missing mean --no-center"]
)
def test_only_onnx_expresses_the_other_steps(plain, flags):
    x = X.copy()
    x[0], x[4, 2] = 0, np.nan if "mean" in flags else 1
    plain("fit", save("x.npy", x), "-k", 4, "-o", "m", *flags.split())
    for dtype, tolerance in (("f32", 1e-4), ("f64", 1e-10)):
        plain("export", "m", "--to", "onnx", "--dtype", dtype, "-o", "out")
        close(by_onnx(x), transformed(plain, x), atol=tolerance)
    for target in ("npz", "faiss", "csv") if "mean" in flags else ("npz", "csv"):
        plain.fails("export", "m", "--to", target, "-o", "other", saying=["can't", "onnx"])
    if "mean" in flags:
        plain("export", "m", "--to", "npz", "--missing", "error", "-o", "out")


def test_float32_is_refused_where_it_would_blur_the_scores(plain):
    x = (X + 1e6).astype("f4")
    plain("fit", save("x.npy", x), "-k", 3, "-o", "m")
    plain.fails("export", "m", "--to", "faiss", "-o", "out", saying="float32")
    plain("export", "m", "--to", "onnx", "-o", "out")
    close(by_onnx(x), transformed(plain, x), atol=1e-4)
    plain.fails("export", "m", "--to", "npz", "-o", "m", saying="overwrite")


def test_names_stay_text_in_a_spreadsheet(plain):
    names = ["=1+1", "+f(1)", "-1+a|b", "@SUM(A1)", "\t=d", 'e,"f"', "g\nh", "-b", "a=b"]
    plain("fit", save("x.parquet", dict(zip(names, named(X).values(), strict=True))), "-o", "m")
    plain("export", "m", "--to", "csv", "-o", "out")
    assert pd.read_csv("out")["feature"].tolist() == ["'" + name for name in names[:5]] + names[5:]
    plain("export", "m", "--to", "csv", "-o", "out", "--verbatim")
    assert pd.read_csv("out")["feature"].tolist() == names
