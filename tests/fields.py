"""A small climate field, and the ways in which people store one."""

import numpy as np
import pandas as pd
import xarray as xr
from support import rows

PACKED = {"dtype": "i2", "scale_factor": 0.002, "add_offset": 280.0, "_FillValue": -32767}
WRITERS = {
    "contiguous.nc": lambda data, path: data.to_netcdf(path),
    "steps.nc": lambda data, path: data.to_netcdf(path, unlimited_dims=["time"]),
    "series.nc": lambda data, path: data.to_netcdf(
        path, encoding={"sst": PACKED | {"zlib": True, "fletcher32": True, "chunksizes": (60, 2, 3)}}
    ),
    "classic.nc": lambda data, path: data.to_netcdf(path, format="NETCDF3_CLASSIC", encoding={"sst": PACKED}),
    "records.nc": lambda data, path: data.to_netcdf(
        path, format="NETCDF3_64BIT", unlimited_dims=["time"], encoding={"sst": {"_FillValue": 1e20}}
    ),
    "v2.zarr": lambda data, path: data.to_zarr(
        path, zarr_format=2, encoding={"sst": PACKED | {"chunks": (25, 2, 4)}}
    ),
    "v3.zarr": lambda data, path: data.to_zarr(
        path, zarr_format=3, consolidated=False, encoding={"sst": {"chunks": (7, 5, 3), "_FillValue": -9e9}}
    ),
    "shards.zarr": lambda data, path: data.to_zarr(
        path, zarr_format=3, consolidated=False, encoding={"sst": {"chunks": (8, 2, 3), "shards": (32, 4, 3)}}
    ),
}


def field(steps=60):
    """Five latitudes by seven longitudes, with land in the middle and in a corner."""
    values = (rows(steps, 35, 1e-3) * 5 + 280).reshape(steps, 5, 7)
    values[:, 1:3, 2:5] = values[:, 4, 6] = np.nan
    coordinates = {
        "time": pd.date_range("2000", periods=steps, freq="36h"),
        "lat": np.linspace(-70, 90, 5),
        "lon": np.arange(7) * 0.1,
    }
    return xr.Dataset({"sst": (("time", "lat", "lon"), values)}, coordinates)


def ocean(array):
    """The matrix of the cells that are not land."""
    flat = np.asarray(array, float).reshape(len(array), -1)
    return flat[:, ~np.isnan(flat).all(axis=0)]
