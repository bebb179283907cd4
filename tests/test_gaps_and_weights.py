"""--missing, --weights and --counts, against pandas and numpy.cov."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from safetensors.numpy import load_file
from support import close, exact, lapack, named, rows, save, scores


def with_gaps(x, share=0.1):
    x = x.copy()
    x[:, 1:][np.random.default_rng(0).random((len(x), x.shape[1] - 1)) < share] = np.nan
    x[: len(x) // 3, 1] = np.nan
    return x


def filled(x):
    return np.where(np.isnan(x), np.nanmean(x.astype(float), axis=0), x)


@pytest.mark.parametrize(("dtype", "rtol"), [("f8", 1e-9), ("f4", 1e-5)])
@pytest.mark.parametrize("center", [True, False])
def test_mean_is_filling_and_then_fitting(es, dtype, rtol, center):
    x = with_gaps(rows(900, 5) + np.linspace(0, 9, 900)[:, None] + 20).astype(dtype)
    files = [save(f"{i}.parquet", part) for i, part in enumerate(np.split(x, [100, 101, 600]))]
    summary = es.fit(*files, "--missing", "mean", "-k", 1, "-o", "m", *["--no-center"] * (not center))
    assert summary["passes"] == 1 and summary["rows"] == 900
    assert summary["missing_values"] == {f"c{j}": np.isnan(x[:, j]).sum() for j in range(1, 5)}
    found = es.variances(*files, "--missing", "mean", *["--no-center"] * (not center))
    close(found, exact(filled(x), center), rtol)
    es("transform", "m", *files, "-o", "y.parquet")
    close(
        scores("y.parquet"),
        (filled(x) - load_file("m")["mean"]) @ load_file("m")["components"].T,
        atol=10 * rtol,
    )


@pytest.mark.parametrize("name", ["x.parquet", "x.arrow"])
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float16", "bool"])
def test_nulls_in_any_type(es, name, dtype):
    x = with_gaps(np.abs(np.round(rows(400, 3) * 20)))
    x = x % 2 if dtype == "bool" else x
    columns = {key: pa.array(np.nan_to_num(v).astype(dtype), mask=np.isnan(v)) for key, v in named(x).items()}
    close(
        es.variances(save(name, columns), "--missing", "mean"),
        lapack(filled(x)),
        1e-6 if dtype == "float16" else 1e-9,
    )


def test_dropped_rows_keep_their_place(es):
    x = with_gaps(rows(300, 4))
    gone = np.isnan(x).any(axis=1)
    summary = es.fit(save("x.parquet", x), "--missing", "drop", "-o", "m")
    assert (summary["rows"], summary["rows_dropped"]) == ((~gone).sum(), gone.sum())
    close(summary["explained_variance"], lapack(x[~gone]))
    assert (
        es.json("transform", "m", "x.parquet", "--outliers", "-o", "y.parquet")["rows_dropped"] == gone.sum()
    )
    assert (pd.read_parquet("y.parquet").isna().all(axis=1) == gone).all()
    es("inverse", "m", "y.parquet", "-o", "back.npy")
    close(np.load("back.npy"), np.where(gone[:, None], np.nan, x), atol=1e-12)
    es.fails("transform", "m", "x.parquet", "--missing", "error", "-o", "z.npy", saying="index 0")


@pytest.mark.parametrize(("flag", "keyword"), [("--weights", "aweights"), ("--counts", "fweights")])
@pytest.mark.parametrize("name", ["x.parquet", "x.arrow", "x.csv"])
def test_weights(es, flag, keyword, name):
    x, w = rows(500, 3) + 1e3, np.random.default_rng(0).integers(0, 6, 500)
    x[w == 0] *= 1e9
    frame = pd.DataFrame({"w": w, **named(x)})
    summary = es.fit(
        save(name, frame.to_csv(index=False) if name == "x.csv" else frame), flag, "w", "-o", "m"
    )
    close(summary["explained_variance"], np.linalg.eigvalsh(np.cov(x.T, **{keyword: w}))[::-1])
    close(load_file("m")["mean"], np.average(x, axis=0, weights=w), 1e-14)
    es("transform", "m", save("bare.parquet", x), "-o", "y.npy")
