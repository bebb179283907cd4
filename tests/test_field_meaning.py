"""What a field says of its axes, times, units and grid, as xarray reads it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from eigenstream import PCA
from fields import field, ocean
from support import close, lapack, rows, scores

SST = field()["sst"].assign_attrs(units="K")
EXPECTED = lapack(ocean(SST))[:3]


def weighted(array, latitudes):
    return lapack(ocean(array * np.sqrt(np.cos(np.radians(latitudes)))))[:3]


@pytest.mark.parametrize("order", [("lat", "lon", "time"), ("lon", "time", "lat")])
def test_times_are_the_rows_wherever_their_axis_is(es, order):
    turned = SST.transpose(*order)
    turned.to_netcdf("a.nc"), turned.to_zarr("a.zarr", zarr_format=2)
    for name in ("a.nc", "a.zarr"):
        close(es.variances(name, "-k", 3), EXPECTED)
    assert es("fit", "a.nc").splitlines()[0] == "Matrix    60 times x 28 cells of sst, in K"
    pca = PCA(3).fit(turned)
    close(pca.explained_variance_, EXPECTED)
    close(pca.transform(SST), pca.transform(turned), atol=1e-9)
    assert pca.inverse_transform(pca.transform(turned)).dims[1:] == tuple(a for a in order if a != "time")
    assert es.fit("a.nc", "--row-axes", 0, "--missing", "mean")["rows"] == turned.shape[0]


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_one_map_in_each_file(es, suffix):
    Path("maps").mkdir()
    for step in range(12):
        one = SST[step]
        one.to_netcdf(f"maps/{step}.nc") if suffix == ".nc" else one.to_zarr(
            f"maps/{step}.zarr", zarr_format=2
        )
    close(es.variances("maps", "-k", 3, "-o", "m"), lapack(ocean(SST[:12]))[:3])
    es("transform", "m", "maps", "-o", "y.parquet")
    assert (pd.read_parquet("y.parquet")["time"] == SST["time"][:12].to_numpy()).all()
    close(PCA.load("m").transform(SST[4]), scores("y.parquet")[4:5], atol=1e-9)
    es.fails("fit", f"maps/0{suffix}", saying=["1 row", "--row-axes"])


def test_maps_without_a_time_are_refused_with_both_readings(plain):
    for step in range(5):
        SST[step].drop_vars("time").to_netcdf(f"{step}.nc")
    plain.fails("fit", "*.nc", saying="--row-axes none")
    close(plain.variances("*.nc", "--row-axes", "none", "-k", 3), lapack(ocean(SST[:5]))[:3])


def test_units_must_agree_in_meaning(plain):
    SST[:30].to_netcdf("a.nc")
    SST[30:].assign_attrs(units="degrees Kelvin").to_netcdf("b.nc")
    (SST[30:] - 273.15).assign_attrs(units="degC").to_netcdf("c.nc")
    close(plain.variances("a.nc", "b.nc", "-k", 3, "-o", "m"), EXPECTED)
    for name in "ac":
        plain("accumulate", f"{name}.nc", "-o", f"{name}.state")
    for command in [
        ("fit", "a.nc", "c.nc"),
        ("fit", "a.state", "c.state"),
        ("fit", "a.state", "c.nc"),
        ("fit", "c.nc", "--align", "m"),
        ("transform", "m", "c.nc", "-o", "y.csv"),
        ("evaluate", "m", "c.nc"),
    ]:
        plain.fails(*command, saying=["degC", " K"])
    with pytest.raises(ValueError, match="degC"):
        PCA.load("m").transform(xr.open_dataarray("c.nc"))
    assert plain.fit("a.nc", "c.nc", "--units", "K")["meaning"]["units"] == "K"


def test_no_time_counts_twice(plain):
    SST[:40].to_netcdf("a.nc")
    SST[30:].to_netcdf("b.nc", encoding={"time": {"units": "minutes since 1990-06-01"}})
    for name in "ab":
        plain("accumulate", f"{name}.nc", "-o", f"{name}.state")
    for inputs in [("a.nc", "b.nc"), ("a.state", "b.state"), ("a.state", "b.nc")]:
        plain.fails("fit", *inputs, saying=["2000-02-15", "--repeated-times"])
    assert plain.fit("a.nc", "b.nc", "--repeated-times")["rows"] == 70
    assert plain.fit("a.nc", "b.nc", "--where", "time<2000-02-15")["rows"] == 30
    for member in (1, 2):
        SST.assign_coords(realization=member).to_netcdf(f"member{member}.nc")
        plain("accumulate", "a.nc", "--shard", f"{member}/2", "-o", f"{member}.state")
    assert plain.fit("member*.nc")["rows"] == 120 and plain.fit("1.state", "2.state")["rows"] == 40


def test_one_grid_in_two_spellings_serves_fits_states_and_models(es):
    east = SST.assign_coords(lon=np.arange(7) * 50.1)
    west = east.assign_coords(lon=((east["lon"] + 180) % 360 - 180).astype("f4")).sortby("lon")
    west = west.rename(lat="latitude", lon="longitude").transpose("time", "longitude", "latitude")
    (
        east[:25].to_netcdf("a.nc"),
        west[25:].to_netcdf("b.nc"),
        west.to_netcdf("west.nc"),
        east.to_netcdf("east.nc"),
    )
    close(es.variances("a.nc", "b.nc", "-k", 3, "-o", "m"), EXPECTED)
    es("accumulate", "a.nc", "-o", "a.state"), es("accumulate", "b.nc", "-o", "b.state")
    close(es.variances("a.state", "b.state", "-k", 3), EXPECTED)
    es("transform", "m", "west.nc", "-o", "w.parquet"), es("transform", "m", "east.nc", "-o", "e.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("w.parquet"), pd.read_parquet("e.parquet"))
    assert es.fit("west.nc", "-k", 3, "--align", "m")["drift"]["max_angle_degrees"] < 1e-4


def test_coslat_finds_the_latitudes_and_never_takes_indices(plain):
    values, degrees = rows(20, 12).reshape(20, 3, 4), np.linspace(-60, 80, 12).reshape(3, 4)
    indices = {"lat": range(3), "lon": range(4)}
    for latitudes in [
        {"nav_lat": (("lat", "lon"), degrees, {"units": "degrees_north"})},
        {"XLAT": (("time", "lat", "lon"), np.broadcast_to(degrees, values.shape), {"units": "degree_north"})},
        {"phi": (("lat", "lon"), np.radians(degrees), {"standard_name": "latitude", "units": "radian"})},
    ]:
        xr.DataArray(values, indices | latitudes, ("time", "lat", "lon"), "v").to_netcdf("a.nc")
        close(plain.variances("a.nc", "--column-weights", "coslat", "-k", 3), weighted(values, degrees), 1e-7)
    for coordinates in ({}, indices):
        xr.DataArray(values, coordinates, ("time", "lat", "lon"), "v").to_netcdf("a.nc")
        plain.fails("fit", "a.nc", "--column-weights", "coslat", saying="no latitude")


def test_a_pole_does_not_steer_varimax(plain):
    data = SST.fillna(280)
    data.to_netcdf("a.nc"), data[:, :-1].to_netcdf("b.nc")
    flags = "--column-weights", "coslat", "--rotate", "varimax", "-k", 3
    close(plain.variances("a.nc", *flags), plain.variances("b.nc", *flags), 1e-6)


@pytest.mark.parametrize("method", ["covariance", "gram", "krylov"])
def test_the_error_for_a_gap_names_its_attribute(plain, method):
    data = SST.fillna(280)
    data[7, 0, 0] = 400
    data.assign_attrs(valid_max=350.0).to_netcdf("a.nc")
    plain.fails("fit", "a.nc", "--method", method, "-k", 2, saying=["400", "valid_max"])


def test_the_last_day_of_february_in_a_year_of_360_days(plain):
    time = ("time", np.arange(90), {"units": "DAYS since 2000-1-1", "calendar": "360_day"})
    xr.Dataset({"x": (("time", "n"), rows(90, 2))}, {"time": time}).to_netcdf("a.nc")
    counts = [plain.fit("a.nc", "--where", f"time<={day}")["rows"] for day in ("2000-02-29", "2000-02-30")]
    assert counts == [59, 60]


def test_a_store_whose_times_changed_is_read_again(plain):
    SST.to_zarr("in/a.zarr", zarr_format=2)
    flags = "in/a.zarr", "--where", "time<2000-01-16", "--cache", "cache"
    assert plain.fit(*flags, "-o", "m")["rows"] == 10
    plain("transform", "m", "in", "-o", "scores/")
    assert plain.fit(*flags)["files_reused"] == 1
    earlier = xr.Dataset(coords={"time": SST["time"] - np.timedelta64(3, "D")})
    earlier.to_zarr("in/a.zarr", mode="a", zarr_format=2)
    assert plain.fit(*flags)["rows"] == 12
    plain("transform", "m", "in", "-o", "scores/")
    assert (pd.read_parquet("scores")["time"] == earlier["time"].to_numpy()).all()
