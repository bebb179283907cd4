"""Matrices in the containers of SciPy, MATLAB, Zarr and HDF5, as their own libraries write them."""

import shutil

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import zarr
from fields import field, ocean
from support import close, lapack, rows
from zarr.codecs import BytesCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec

X = rows(50, 9)
SPARSE = np.where(X > 0.2, X, 0)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("kind", ["f8", "?"])
def test_scipys_forms(es, form, kind):
    scipy.sparse.save_npz("a.npz", scipy.sparse.coo_array(SPARSE.astype(kind)).asformat(form))
    close(es.variances("a.npz"), lapack(SPARSE.astype(kind)))
    close(es.variances("a.npz", "--transpose", "-k", 3), lapack(SPARSE.astype(kind).T)[:3])


def test_cells_that_are_listed_twice_add_up(es):
    once = scipy.sparse.coo_array(SPARSE)
    twice = scipy.sparse.coo_array((np.tile(once.data, 2), np.tile(once.coords, 2)), once.shape)
    scipy.sparse.save_npz("a.npz", twice)
    close(es.variances("a.npz", "--log1p"), lapack(np.log1p(twice.toarray())))


def test_matlab(es):
    columns = scipy.sparse.csc_array(SPARSE)
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        for name, value, kind in [
            ("X", X.T, "double"),
            ("y", X[:, :1].T, "double"),
            ("names", [[65, 66]] * 3, "char"),
        ]:
            file.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_(kind)
    close(es.variances("a.mat"), lapack(X))
    with h5py.File("a.mat", "a") as file:
        file["S/data"], file["S/ir"], file["S/jc"] = columns.data, columns.indices, columns.indptr
        file["S"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(50))
    es.fails("fit", "a.mat", saying=["'S'", "'X'"])
    close(es.variances("a.mat", "--array", "S"), lapack(SPARSE))
    scipy.io.savemat("old.mat", {"X": X})
    es.fails("fit", "old.mat", saying=["MATLAB", "-v7.3"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [2, 3])
def test_a_zipped_store(es, version):
    data = field()
    with zarr.storage.ZipStore("stored.zarr.zip", mode="w") as store:
        data.to_zarr(store, zarr_format=version, encoding={"sst": {"chunks": (16, 3, 7)}})
    data.to_zarr("a.zarr", zarr_format=version)
    for name in ("stored.zarr.zip", shutil.make_archive("deflated", "zip", base_dir="a.zarr")):
        close(es.variances(name, "--where", "time>=2000-01-16"), lapack(ocean(data["sst"])[10:]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("filters", [[], [TransposeCodec(order=(1, 0))]])
def test_shards_that_are_compressed_as_a_whole(es, filters):
    sharding = ShardingCodec(chunk_shape=(2, 2), codecs=[BytesCodec(endian="big"), GzipCodec()])
    options = {"serializer": sharding, "filters": filters, "compressors": ZstdCodec(), "fill_value": 3}
    array = zarr.create_array("a.zarr", shape=X.shape, dtype="f8", chunks=(16, 4), **options)
    array[:21], array[48:] = X[:21], X[48:]
    close(es.variances("a.zarr"), lapack(array[:]))


@pytest.mark.parametrize("block", [0, 512])
def test_a_group_with_a_heap_of_nested_tables(plain, block):
    with h5py.File("a.h5", "w", libver="latest", userblock_size=block) as file:
        for number in range(9000):
            file[f"{number:0>400}"] = number
        file["x"] = X
        file["x"].attrs.update({f"{number:0>400}": number for number in range(3000)} | {"scale_factor": 2.0})
    close(plain.variances("a.h5"), lapack(2 * X))
