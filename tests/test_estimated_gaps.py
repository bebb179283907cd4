"""Rows with gaps through the command line and Python, beside pandas and the PCA of the complete rows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from biology import calls, standardized, write_fileset
from eigenstream import PCA
from fields import field
from support import ROOT, close, lapack, named, rows, save, scores

COMPLETE = rows(900, 8, 1e-3) + 5
X = np.where(np.random.default_rng(0).random(COMPLETE.shape) < 0.2, np.nan, COMPLETE)


def test_pairwise_is_that_of_pandas_in_states_and_with_the_cache(es):
    expected = np.linalg.eigvalsh(pd.DataFrame(X).cov())[::-1][:3]
    flags = "--missing", "pairwise"
    for index, part in enumerate(np.array_split(X, [1, 400])):
        es("accumulate", save(f"t/{index}.parquet", part), *flags, "-o", f"{index}.state")
    close(es.variances("0.state", "1.state", "2.state", "-k", 3), expected)
    for files_read in (3, 0):
        summary = es.fit("t", *flags, "-k", 3, "--cache", "cache")
        close(summary["explained_variance"], expected)
        assert (summary["files_read"], summary["missing_cells"]) == (files_read, np.isnan(X).sum())
    close(PCA(3, missing="pairwise").partial_fit(X[:9]).partial_fit(X[9:]).explained_variance_, expected)


def test_the_summaries_say_what_became_of_the_gaps(plain):
    save("x.parquet", X)
    plain.fails("fit", "x.parquet", saying="--missing em")
    assert "has lost about 2" in plain("fit", "x.parquet", "--missing", "mean")
    summary = plain.fit("x.parquet", "--missing", "em", "-k", 3, "-o", "m")
    close(summary["explained_variance"], lapack(COMPLETE)[:3], 0.04)
    assert summary["passes"] == summary["rounds"] + 1 and 0 < summary["last_change"] < 1e-4
    assert f"estimated in {summary['rounds']} rounds" in plain("show", "m")


def test_real_images_whose_rank_is_not_k():
    digits = pd.read_parquet(ROOT / "data/digits.parquet").filter(like="pixel").to_numpy(float)
    for x in digits, digits.T:
        gappy = np.where(np.random.default_rng(0).random(x.shape) < 0.2, np.nan, x)
        close(PCA(3, missing="em").fit(gappy).explained_variance_, lapack(x)[:3], 0.05)


def test_filled_rows_keep_all_other_cells(es):
    table = {"id": [f"r{row}" for row in range(900)], **named(X)}
    save("x.parquet", table)
    es("fit", "x.parquet", "--missing", "em", "--log1p", "--standardize", "--clip", 9, "-o", "m")
    summary = es.json("transform", "m", "x.parquet", "--filled", "-o", "y.parquet")
    filled = pd.read_parquet("y.parquet")
    assert list(filled) == list(table) and list(filled["id"]) == table["id"]
    assert (summary["features"], summary["missing_cells"]) == (8, np.isnan(X).sum())
    cells, gaps = filled.iloc[:, 1:].to_numpy(), np.isnan(X)
    assert (cells[~gaps] == X[~gaps]).all()
    assert (cells - COMPLETE)[gaps].std() < 0.5 * COMPLETE.std()
    close(PCA.load("m").filled(pd.DataFrame(table)), cells)
    es.fails(
        "transform",
        "m",
        "x.parquet",
        "--filled",
        "--outliers",
        "-o",
        "y.parquet",
        saying="--filled",
        status=2,
    )


def test_groups_fill_their_own_rows(es):
    save("x.parquet", {"site": ["a"] * 900 + ["b"] * 900, **named(np.r_[X, -3 * X])})
    es("fit", "x.parquet", "--group-by", "site", "--missing", "em", "-o", "models")
    es("transform", "models", "x.parquet", "--filled", "-o", "y.parquet")
    filled = pd.read_parquet("y.parquet").drop(columns="site").to_numpy()
    close(filled[900:], -3 * filled[:900], 1e-6)


def test_a_field_with_land_clouds_and_blank_times(es):
    whole = field()
    cloudy = whole.copy(deep=True)
    cloudy["sst"].values[np.random.default_rng(0).random(whole["sst"].shape) < 0.15] = np.nan
    cloudy["sst"].values[[3, 4]] = np.nan
    whole.drop_isel(time=[3, 4]).to_netcdf("whole.nc"), cloudy.to_netcdf("cloudy.nc")
    expected = es.fit("whole.nc", "-k", 2)
    summary = es.fit("cloudy.nc", "--missing", "em", "-k", 2, "-o", "m")
    close(summary["explained_variance"], expected["explained_variance"], 0.08)
    assert [summary[key] for key in ("rows", "features")] == [expected["rows"], expected["features"]]
    assert (
        es.json("transform", "m", "cloudy.nc", "-o", "y.parquet")["empty_rows"] == summary["empty_rows"] == 2
    )
    assert list(np.flatnonzero(np.isnan(scores("y.parquet")[:, 0]))) == [3, 4]
    assert es.json("evaluate", "m", "cloudy.nc")["rows_dropped"] == 2
    filled = PCA.load("m").filled(xr.open_dataset("cloudy.nc")["sst"])
    assert (np.isnan(filled[5:]) == np.isnan(whole["sst"].values[5:])).all()


@pytest.mark.parametrize("flags", [[], ["--clip", 3]])
def test_a_dead_feed_has_no_outlier_scores(es, flags):
    es("fit", save("x.parquet", X), "--missing", "mean", "-k", 2, *flags, "-o", "m")
    save("new.parquet", np.r_[np.full((2, 8), np.nan), COMPLETE[:3]])
    assert es.json("transform", "m", "new.parquet", "--outliers", "-o", "y.parquet")["empty_rows"] == 2
    assert list(pd.read_parquet("y.parquet")["t2"].isna()) == [True, True, False, False, False]


def test_evaluate_sees_the_rows_as_they_are_scored(plain):
    x = rows(600, 40, 1e-9)
    plain("fit", save("x.npy", x), "--missing", "em", "-k", 20, "-o", "m")
    save("gaps.npy", np.where(np.random.default_rng(0).random(x.shape) < 0.2, np.nan, x))
    plain("fit", "x.npy", "--missing", "mean", "-k", 20, "-o", "by-means")
    whole, estimated, filled = (
        plain.json("evaluate", model, name, "-k", 4)["results"][0]["explained_variance_ratio"]
        for model, name in [("m", "x.npy"), ("m", "gaps.npy"), ("by-means", "gaps.npy")]
    )
    assert abs(estimated - whole) < abs(filled - whole) / 4


def test_an_export_can_not_estimate_gaps(plain):
    plain("fit", save("x.npy", X), "--missing", "em", "-o", "m")
    plain.fails("export", "m", "--to", "onnx", "-o", "m.onnx", saying="--missing mean")
    plain("export", "m", "--to", "onnx", "--missing", "mean", "-o", "m.onnx")
    plain("export", "m", "--to", "loadings", "-o", "loadings.csv")


@pytest.mark.parametrize(
    "flags", [["--method", name] for name in ("covariance", "gram", "krylov")] + [["--clip", 9]]
)
def test_genotypes_turn_to_em_once_someone_lacks_a_tenth(es, flags):
    counts = calls(150, 600)
    assert es.fit(write_fileset("good", counts), "-k", 2, *flags)["rounds"] == 0
    poor = counts.copy()
    poor[90:][np.random.default_rng(0).random(poor[90:].shape) < 0.6] = np.nan
    poor[7] = np.nan
    summary = es.fit(write_fileset("poor", poor), "-k", 2, *flags)
    assert summary["rounds"] > 1 and (summary["rows"], summary["empty_rows"]) == (149, 1)
    # The gaps of the good file have cost its own variances 6%.
    close(summary["explained_variance"], lapack(standardized(counts))[:2] / 0.94, 0.12)
    assert es.fit("poor.bed", "-k", 2, "--missing", "mean", *flags)["rounds"] == 0


def test_a_cap_on_the_passes_leaves_the_mean_with_a_note(plain):
    counts = calls()
    counts[0, :200] = np.nan
    assert "over a tenth" in str(plain.fit(write_fileset("a", counts), "-k", 2, "--passes", 2)["notes"])
