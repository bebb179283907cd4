"""Facts of rows and of features, choices of genes and outputs for fields, against xarray and scanpy."""

import anndata
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from biology import cells
from eigenstream.anndata import pca
from eigenstream.xarray import eof
from fields import WRITERS, field, ocean
from support import close, lapack, named, residuals, rows, save, scores


def anomalies(array, by):
    flat = ocean(array)
    return residuals(flat, pd.get_dummies(np.asarray(by)).to_numpy())


def test_row_facts_are_counted_over_all_features_as_stored(es):
    x = np.random.default_rng(0).poisson(1.0, (80, 6)).astype(float)
    x[::9, 2] = -999
    save("in/a.parquet", x)
    es("fit", "in", "--na", -999, "--where-feature", "missing=0", "-o", "m")
    facts = ["row.total", "row.nonzero", "row.missing", "row.share(c[01])", "row.file"]
    es(
        "transform",
        "m",
        "in",
        "--keep",
        ",".join(facts),
        "--where",
        "row.total>2 or row.missing>0",
        "-o",
        "y.tsv",
    )
    found, x = pd.read_table("y.tsv"), np.where(x < 0, np.nan, x)
    x = x[(np.nansum(x, axis=1) > 2) | np.isnan(x).any(axis=1)]
    total = np.nansum(x, axis=1)
    share = np.divide(x[:, :2].sum(axis=1), total, out=np.zeros(len(x)), where=total > 0)
    close(found[facts[:4]].T, [total, (x > 0).sum(axis=1), np.isnan(x).mean(axis=1), share])
    assert set(found["row.file"]) == {"a.parquet"} and list(found)[5:] == [f"pc{k}" for k in range(1, 6)]


def test_a_glob_that_matches_nothing_and_an_unknown_fact_are_refused(plain):
    cells().write_h5ad("a.h5ad")
    plain.fails("fit", "a.h5ad", "--where", "row.share(MT-*)<0.1", saying=["MT-*", "SYM0"])
    plain.fails("fit", "a.h5ad", "--where", "row.size>1", saying="row.size")
    plain.fails("fit", "a.h5ad", "--where-feature", "lat>1", saying=["'lat'", "'marked'"])
    plain.fails("fit", "a.h5ad", "--where-feature", "nonzero>999", saying="no feature passes", status=2)


def test_parts_of_times_in_tables(es):
    times = pd.date_range("2020-02-27", periods=90, freq="7h", tz="Asia/Tokyo")
    x = rows(90, 4)
    save("a.parquet", named(x) | {"at": times})
    pd.DataFrame(named(x) | {"at": times.tz_localize(None)}).to_csv("a.csv", index=False)
    kept = times.hour < 12
    for name in ("a.parquet", "a.csv"):
        found = es.variances(name, "--where", "at.hour<12 and at.year=2020", "--regress", "at")
        close(found, lapack(residuals(x[kept], times.asi8[kept] / 1e9)))
        groups = es.fit(name, "--group-by", "at.month")["groups"]
        assert {group["key"]: group["rows"] for group in groups} == {"2": 11, "3": 79}


def test_monthly_means_that_are_stamped_at_their_end(plain):
    data = field(48)
    edges = pd.date_range("2001", periods=49, freq="MS")
    data = data.assign_coords(time=edges[1:]).assign(bounds=(("time", "two"), np.c_[edges[:-1], edges[1:]]))
    data.time.attrs["bounds"], data.time.encoding["units"] = "bounds", "days since 2001-01-01"
    data.to_netcdf("a.nc")
    close(plain.variances("a.nc", "--where", "time.month=12", "-k", 2), lapack(ocean(data.sst[11::12]))[:2])
    plain("fit", "a.nc", "--regress", "time.month", "-o", "m")
    (
        plain("transform", "m", "a.nc", "-o", "y.parquet"),
        plain("inverse", "m", "y.parquet", "-o", "back.parquet"),
    )
    close(pd.read_parquet("back.parquet").filter(like="lat="), ocean(data.sst))


def test_a_leap_day_is_scored_by_the_days_beside_it(plain):
    days = pd.DatetimeIndex([f"{year}-{day}" for year in range(2001, 2021) for day in ("02-28", "03-01")])
    data = field(40).assign_coords(time=days)
    data.to_netcdf("a.nc")
    found = plain.variances("a.nc", "--regress", "time.monthday", "-k", 3, "-o", "m")
    close(found, lapack(anomalies(data.sst, days.month))[:3])
    data.mean("time").expand_dims(time=[pd.Timestamp("2024-02-29")]).to_netcdf("leap.nc")
    plain("transform", "m", "leap.nc", "-o", "y.parquet")
    close(scores("y.parquet"), 0 * scores("y.parquet"), atol=1e-10)


def test_a_models_calendar_gives_the_trend_and_comes_back(plain):
    times = xr.date_range("1999-12-20", periods=60, freq="3D", calendar="360_day", use_cftime=True)
    data = field().assign_coords(time=times)
    data.to_netcdf("a.nc")
    expected = lapack(residuals(ocean(data.sst), np.arange(60)))[:3]
    close(plain.variances("a.nc", "--regress", "time", "-k", 3, "-o", "m"), expected)
    close(eof(data.sst, n_components=3, regress="time").explained_variance, expected)
    plain("transform", "m", "a.nc", "--outliers", "-o", "y.nc")
    found = xr.open_dataset("y.nc")
    assert list(found.time.values) == list(times) and found.scores.dims == ("time", "mode") and "t2" in found
    close(found.scores.var("time", ddof=1), expected)


@pytest.mark.parametrize("name", WRITERS)
def test_a_region_across_the_seam_in_every_layout(es, name):
    WRITERS[name](field().assign_coords(lon=np.arange(7) * 50.0), name)
    stored = xr.open_dataset(name).sst.isel(lat=[2, 3, 4], lon=[0, 1, 6])
    fitted = es.fit(
        name, "--where-feature", "lat>=0 and lon>=-70", "--where-feature", "longitude<=50", "-o", "m"
    )
    close(fitted["explained_variance"], lapack(ocean(stored)), 1e-8)
    es("transform", "m", name, "-o", "y.parquet")
    assert list(pd.read_parquet("y.parquet"))[:2] == ["time", "pc1"]


def test_a_region_reads_only_its_own_chunks(plain):
    field().to_zarr("a.zarr", zarr_format=2, encoding={"sst": {"chunks": (30, 1, 7)}})
    save("a.zarr/sst/0.0.0", b"damaged")
    plain.fails("fit", "a.zarr", saying="a.zarr")
    close(
        plain.variances("a.zarr", "--where-feature", "lat>-50", "-k", 3),
        lapack(ocean(field().sst[:, 1:]))[:3],
    )


def two_variables():
    data = field()
    data["wind"] = (("time", "y", "x"), rows(60, 6, seed=4).reshape(60, 2, 3).astype("f4"), {"units": "m/s"})
    data.sst.attrs["units"] = "K"
    return data, np.hstack([ocean(data.sst), ocean(data.wind)])


@pytest.mark.parametrize("chunks", [(1, 5, 7), (60, 1, 2), (7, 5, 7)])
def test_variables_on_other_grids_side_by_side(es, chunks):
    data, x = two_variables()
    data.to_netcdf("a.nc", encoding={"sst": {"chunksizes": chunks, "zlib": True}})
    es.fails("fit", "a.nc", "--array", "sst,wind", saying=["K, m/s", "--standardize"], status=2)
    found = es.variances("a.nc", "--array", "sst,wind", "--standardize", "-k", 4, "-o", "m")
    close(found, lapack(x / x.std(axis=0, ddof=1))[:4], 1e-7)
    es("transform", "m", "a.nc", "--array", "wind,sst", "-o", "y.nc")
    close(xr.open_dataset("y.nc").scores.var("time", ddof=1), found, 1e-6)


def test_variables_with_other_rows_are_refused(plain):
    data = field()
    data.assign(other=data.sst.rename(time="day").assign_coords(day=data.time.values[::-1])).to_netcdf("a.nc")
    plain.fails("fit", "a.nc", "--array", "sst,other", saying="same rows")


def test_maps_of_correlation_and_regression(plain):
    data = field().isel(lat=slice(None, None, -1))
    data.assign(twin=data.sst**2 / 500).to_netcdf("a.nc")
    plain("fit", "a.nc", "--array", "sst,twin", "--column-weights", "coslat", "-k", 2, "-o", "m")
    plain("export", "m", "--to", "netcdf", "-o", "maps.nc")
    plain("transform", "m", "a.nc", "--array", "sst,twin", "-o", "y.nc")
    maps, series = xr.open_dataset("maps.nc"), xr.open_dataset("y.nc").scores
    assert maps.components.dims == ("mode", "variable", "lat", "lon") and list(maps.lat) == list(data.lat)
    own = maps.sel(variable="sst").assign_coords(lon=data.lon).isel(lat=slice(1, None))
    close(own.correlation, xr.corr(series, data.sst[:, 1:], "time"), 1e-7)
    close(own.regression, xr.cov(series / series.std("time", ddof=1), data.sst[:, 1:], "time"), 1e-7)
    assert netCDF4.Dataset("maps.nc")["lat"].units == "degrees_north"


@pytest.mark.parametrize("is_lazy", [False, True])
def test_eofs_of_a_labelled_array(is_lazy):
    sst = field(200).sst.transpose("lat", "time", "lon")
    steps = {"where": "time.month in 1,2,3", "where_feature": "lat>=0", "regress": "time.month"}
    found = eof(sst.chunk(time=30) if is_lazy else sst, "time", 3, **steps)
    kept = sst.sel(time=sst.time.dt.month < 4, lat=slice(0, 90)).transpose("time", ...)
    left = anomalies(kept, kept.time.dt.month)
    close(found.explained_variance, lapack(left)[:3])
    close(found.scores, left @ ocean(found.components).T, atol=1e-9)
    assert (found.time == kept.time).all() and found.components.shape == (3, 3, 7)


def batches():
    data = cells(900, 700)
    data.X = data.X.astype("f8")
    data.obs["batch"] = pd.Categorical(np.arange(900) // 300)
    return data


def by_scanpy(data, flavor, key):
    import scanpy as sc

    data = data.copy()
    sc.pp.filter_genes(data, min_cells=3)
    if flavor == "seurat":
        sc.pp.normalize_total(data), sc.pp.log1p(data)
    sc.pp.highly_variable_genes(data, flavor=flavor, n_top_genes=100, batch_key=key)
    return set(data.var_names[data.var["highly_variable"]])


STEPS = "--where-feature", "nonzero>=3", "--row-total", "median", "--log1p", "--top-variable", 100, "-k", 3


@pytest.mark.parametrize(
    ("flavor", "key"), [("seurat_v3", None), ("seurat_v3", "batch"), ("seurat", "batch")]
)
def test_the_genes_are_scanpys(es, flavor, key):
    batches().write_h5ad("a.h5ad")
    fitted = es.fit("a.h5ad", *STEPS, "--variable-by", flavor, *(["--variable-within", key] if key else []))
    assert len(set(fitted["feature_names"]) & by_scanpy(batches(), flavor, key)) >= 97


def test_samples_in_files_of_one_name_are_batches_and_a_lone_cell_is_named(plain):
    data = batches()
    for sample, part in enumerate([data[:300], data[300:600], data[600:], data[:1]]):
        save(f"s{sample}/keep", "")
        part.copy().write_h5ad(f"s{sample}/counts.h5ad")
    job = "s*/counts.h5ad", *STEPS, "--variable-by", "seurat_v3", "--variable-within", "row.file"
    fitted = plain.fit(*job)
    assert len(set(fitted["feature_names"]) & by_scanpy(data, "seurat_v3", "batch")) >= 97
    assert any("'s3/counts.h5ad'" in note for note in fitted["notes"])
    assert len(plain.fit(*job, "--dry-run")["passes_before"]) == 2 == fitted["passes"] - 1


def test_many_genes_of_one_mean(plain):
    counts = np.zeros((50, 400))
    counts[np.arange(400) % 50, np.arange(400)] = 1
    counts[:, :30] = np.random.default_rng(0).poisson(np.arange(1, 31), (50, 30))
    fitted = plain.fit(save("a.npy", counts), "--top-variable", 60, "--variable-by", "seurat_v3", "-k", 2)
    assert fitted["features"] == 60


def test_loadings_and_the_report_show_symbols(plain):
    cells().write_h5ad("a.h5ad")
    plain("fit", "a.h5ad", "--where-feature", "marked=true", "-k", 1, "-o", "m")
    plain("export", "m", "--to", "loadings", "-o", "l.csv")
    plain("report", "m", "a.h5ad", "--color", "row.total", "-o", "r.html")
    table = pd.read_csv("l.csv")
    assert list(table["symbol"][:2]) == ["SYM1", "SYM5"] and len(table) == 75
    top = table.loc[table["loading"].abs().idxmax()]
    assert f"{top['symbol']} {top['feature']}" in open("r.html").read()


@pytest.mark.parametrize("backed", [None, "r"])
def test_anndata_fits_some_cells_and_scores_all(plain, backed):
    batches().write_h5ad("a.h5ad")
    data = anndata.read_h5ad("a.h5ad", backed=backed)
    data.obs["good"], data.obs["lane"] = data.obs["kind"] != "B", data.obs["batch"].map("lane {}".format)
    choice = {"top_variable": 100, "variable_by": "seurat_v3", "variable_within": "lane"}
    pca(data, 3, mask_obs="good", where="row.nonzero>300", log1p=True, regress="lane,row.total", **choice)
    job = (
        "--where",
        "kind!=B and row.nonzero>300",
        "--log1p",
        "--top-variable",
        100,
        "--variable-by",
        "seurat_v3",
    )
    fitted = plain.fit(
        "a.h5ad", *job, "--variable-within", "batch", "--regress", "batch,row.total", "-k", 3, "-o", "m"
    )
    close(data.uns["pca"]["variance"], fitted["explained_variance"])
    assert (
        list(data.var_names[data.var["highly_variable"]]) == fitted["feature_names"] and fitted["rows"] < 600
    )
    plain("transform", "m", "a.h5ad", "-o", "y.parquet")
    close(data.obsm["X_pca"], scores("y.parquet"), atol=1e-5)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("months", [[2], [1, 5, 6], [12]])
def test_times_that_cannot_pass_are_skipped_and_no_others(es, name, months):
    data, test = field(400), ("--where", f"time.month in {','.join(map(str, months))}")
    WRITERS[name](data, name)
    chosen = xr.open_dataset(name)["sst"][data["time"].dt.month.isin(months)]
    close(es.variances(name, *test, "-k", 3, "-o", "m"), lapack(ocean(chosen))[:3], 1e-8)
    es("transform", "m", name, *test, "-o", "y.parquet")
    assert list(pd.read_parquet("y.parquet")["time"]) == list(chosen["time"].to_index())
