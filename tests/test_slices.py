"""Python's estimator on arrays that are read a slice at a time."""

import pickle

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from eigenstream import PCA
from fields import WRITERS, field, ocean
from support import close, lapack, rows

OPENERS = {
    "h5py": ("contiguous.nc", lambda name: h5py.File(name)["sst"]),
    "netCDF4": ("series.nc", lambda name: netCDF4.Dataset(name)["sst"]),
    "zarr": ("shards.zarr", lambda name: zarr.open(name, mode="r")["sst"]),
    "xarray": ("series.nc", lambda name: xr.open_dataset(name)["sst"]),
    "dask": ("v2.zarr", lambda name: xr.open_zarr(name)["sst"]),
    "numpy": ("classic.nc", lambda name: xr.open_dataset(name)["sst"].to_numpy()),
}


@pytest.mark.parametrize("kind", OPENERS)
def test_fields_come_back_in_their_shape(kind):
    name, opener = OPENERS[kind]
    WRITERS[name](field(), name)
    x, stored = opener(name), xr.open_dataset(name)["sst"]
    model = pickle.loads(pickle.dumps(PCA().fit(x)))
    close(model.explained_variance_, lapack(ocean(stored)))
    back = model.inverse_transform(model.transform(x))
    close(back, stored)
    assert isinstance(back, xr.DataArray) == isinstance(x, xr.DataArray)


def test_a_file_and_its_array_give_one_model():
    data = field()
    data.to_netcdf("x.nc")
    model, turned = PCA(3, column_weights="coslat").fit("x.nc"), data["sst"].transpose("lat", "lon", "time")
    other = PCA(3, column_weights="coslat", row_axes="time").fit(turned)
    close(other.transform(turned), model.transform(data["sst"]), 0, 1e-9)
    back = model.inverse_transform(model.transform("x.nc"), like=data["sst"])
    assert back.dims == ("row", "lat", "lon") and np.isnan(back.sel(lat=-30, lon=0.2)).all()
    model.transform_to(data["sst"], "y.parquet", k=2, dtype="i8")
    found = pd.read_parquet("y.parquet")
    assert (
        list(found) == ["time", "pc1", "pc2"]
        and found["pc1"].dtype == "i1"
        and (found["time"] == data["time"]).all()
    )


def test_nothing_is_loaded_whole_and_a_failure_gets_through():
    class Sliced:
        x = np.tile(rows(1000, 100), (25, 1))
        shape, dtype, largest = x.shape, x.dtype, 0

        def __getitem__(self, where):
            self.largest = max(self.largest, self.x[where].size)
            return self.x[where]

    x = Sliced()
    close(PCA(3).fit(x).explained_variance_, lapack(x.x)[:3])
    assert x.largest < x.x.size / 2
    Sliced.__getitem__ = lambda self, where: self.x[where] if where[0].start == 0 else 1 / 0
    with pytest.raises(OSError, match="ZeroDivisionError"):
        PCA(3).fit(x)


def test_transposed_rows_in_memory():
    x = rows(6, 6)
    model = PCA(2, transpose=True).fit(x)
    close(model.transform(x), PCA(2).fit_transform(x.T), 0, 1e-12)
    with pytest.raises(ValueError, match="transpose"):
        model.fit(pd.DataFrame(x))


def test_a_rotation_leaves_the_likelihood_as_it_was():
    x = rows(200, 6)
    plain, turned = PCA(3).fit(x), PCA(3, rotate="varimax").fit(x)
    close(turned.score_samples(x), plain.score_samples(x))
    close(turned.get_covariance(), plain.get_covariance(), 0, 1e-12)
    close(turned.transform(x) @ turned.components_, plain.transform(x) @ plain.components_, 0, 1e-12)
    turned.export("m.npz", "npz", k=2)
    close(x @ np.load("m.npz")["A"].T + np.load("m.npz")["b"], turned.transform(x)[:, :2], 0, 1e-12)
