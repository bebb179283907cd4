"""Arrays of any shape in their containers, against the libraries that write them."""

import gzip
import json
from pathlib import Path

import h5py
import hdf5plugin
import netCDF4
import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from fields import WRITERS, field, ocean
from safetensors.numpy import save_file
from support import close, lapack, named, rows, save, scores
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec

CUBE = rows(13 * 6, 5).reshape(13, 6, 5)


def reads(program, expected, *args, rtol=1e-9):
    """Checks every cell: all components of the rows give them back."""
    expected = np.asarray(expected, float).reshape(len(expected), -1)
    program("fit", *args, "-o", "m")
    program("transform", "m", *args, "--dtype", "f64", "-o", "y.npy")
    program("inverse", "m", "y.npy", "-o", "x.out.npy")
    close(np.load("x.out.npy"), expected, 0, rtol * np.abs(expected).max())


@pytest.mark.parametrize("name", WRITERS)
def test_a_field(es, name):
    WRITERS[name](field(), name)
    stored = xr.open_dataset(name)["sst"]
    reads(es, ocean(stored), name)
    assert es.fit(name)["feature_names"][:4:3] == ["lat=-70 lon=0", "lat=-70 lon=0.3"]
    es("transform", "m", name, "-k", 2, "-o", "y.parquet")
    found = pd.read_parquet("y.parquet")
    assert list(found) == ["time", "pc1", "pc2"] and (found["time"] == stored["time"].to_numpy()).all()


def test_a_folder_of_years_matches_cells_by_their_coordinates(es):
    data, _ = field(), Path("years").mkdir()
    data.isel(time=slice(20)).to_netcdf("years/1.nc")
    data.isel(time=slice(20, 45), lat=slice(None, None, -1)).to_zarr("years/2.zarr", zarr_format=2)
    data.isel(time=slice(45, None)).assign_coords(lon=data["lon"].astype("f4")).to_netcdf("years/3.nc")
    reads(es, ocean(data["sst"]), "years")
    es("transform", "m", "years", "-o", "scores/")
    assert (pd.read_parquet("scores")["time"] == data["time"].to_numpy()).all()
    close(es.variances("years", "--where", "time>=2000-01-16"), lapack(ocean(data["sst"])[10:]))
    data.isel(time=slice(45, None), lon=slice(None, None, -1)).to_netcdf("years/3.nc")
    reads(es, ocean(data["sst"]), "years")
    data.rename(sst="wind").to_netcdf("years/4.nc")
    es.fails("fit", "years", saying=["4.nc", "'wind'", "'sst'"])
    data.assign_coords(lon=data["lon"] + 1).to_netcdf("moved.nc")
    es.fails("transform", "m", "moved.nc", "-o", "y.csv", saying="lat=-70 lon=0")


@pytest.mark.parametrize(
    ("units", "calendar"),
    [
        ("hours since 1-1-1 00:00:0.0", "standard"),
        ("days since 1850-01-01T06:00:00+02:00", "proleptic_gregorian"),
        ("days since 0001-01-01", "noleap"),
        ("seconds since 1999-2-30", "360_day"),
        ("days since 1900-01-01", "julian"),
    ],
)
def test_calendars(plain, units, calendar):
    times = np.arange(9) * 44.25 + (17_500_000 if "hours" in units else 0)
    times = times.round() * 86400 if "seconds" in units else times
    time = ("time", times, {"units": units, "calendar": calendar})
    xr.Dataset({"x": (("time", "n"), rows(9, 2))}, {"time": time}).to_netcdf("x.nc")
    plain("fit", "x.nc", "-o", "m"), plain("transform", "m", "x.nc", "-o", "y.csv")
    expected = [date.isoformat() for date in netCDF4.num2date(times, units, calendar)]
    assert list(pd.read_csv("y.csv")["time"]) == expected


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_64BIT_DATA"])
def test_fill_values_and_valid_ranges_as_netcdf_has_them(es, kind):
    x = np.round(rows(40, 3) * 20 + 128)
    with netCDF4.Dataset("x.nc", "w", format=kind) as file:
        file.createDimension("time"), file.createDimension("n", 3), file.createDimension("letter", 4)
        file.createVariable("n", "S1", ("n", "letter"))[:] = np.array(
            [list("ab\0\0"), list("cdef"), list("g\0\0\0")]
        )
        for name, dtype, attributes in [
            ("unwritten", "f4", {}),
            ("range", "i2", {"valid_range": np.int16([100, 150]), "scale_factor": 0.5}),
            ("markers", "f8", {"missing_value": np.unique(x)[5:8]}),
            ("unsigned", "i1", {"_Unsigned": "true", "valid_max": np.int8(-100)}),
        ]:
            variable = file.createVariable(name, dtype, ("time", "n"))
            variable.setncatts(attributes), variable.set_auto_maskandscale(False)
            count = 30 if name == "unwritten" else 40
            variable[:count] = x[:count].astype("i8").astype(dtype)
        file["unwritten"][39] = x[39]
    es.fails("fit", "x.nc", saying=["--array", "'unwritten', 'range'"])
    for name in ("unwritten", "range", "markers", "unsigned"):
        with netCDF4.Dataset("x.nc") as file:
            kept = np.ma.compress_rows(file[name][:])
        summary = es.fit("x.nc", "--array", name, "--missing", "drop")
        assert 10 < summary["rows"] == len(kept) < 40 and summary["feature_names"] == ["ab", "cdef", "g"]
        close(summary["explained_variance"], lapack(kept), 1e-5)


HDF5 = {
    "contiguous": {},
    "big-endian": {"dtype": ">f8"},
    "chunked": {"chunks": (4, 4, 2)},
    "gzip": {"chunks": (5, 6, 5), "compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"chunks": (13, 1, 2), "compression": "lzf", "shuffle": True},
    "single chunk": {"chunks": (13, 6, 5), "compression": "gzip"},
    "may grow": {"chunks": (2, 4, 3), "maxshape": (20, 17, 9)},
    "unlimited": {"chunks": (2, 4, 3), "maxshape": (20, None, 9), "compression": "gzip"},
    "twice unlimited": {"chunks": (2, 4, 3), "maxshape": (None, None, 5), "compression": "gzip"},
    "szip": {"chunks": (8, 6, 5), "compression": "szip"},
    "blosc": {"chunks": (8, 6, 5), **hdf5plugin.Blosc("zstd")},
    "zstd": {"chunks": (8, 6, 5), **hdf5plugin.Zstd()},
}


@pytest.mark.parametrize("version", ["earliest", "latest"])
@pytest.mark.parametrize("layout", HDF5)
def test_hdf5_layouts(es, layout, version):
    with h5py.File("x.h5", "w", libver=version, userblock_size=512 * (layout == "gzip")) as file:
        file.create_dataset("a/b/x", data=CUBE, **HDF5[layout])
        file["labels"], file["a/loop"] = np.arange(13), file["a"]
    reads(es, CUBE, "x.h5")
    reads(es, CUBE.transpose(2, 0, 1).reshape(65, 6), "x.h5", "--array", "/a/b/x", "--row-axes", "2,0")


@pytest.mark.parametrize("dtype", ["i2", ">i4", "f4", "f8"])
def test_hdf5_scale_offset(plain, dtype):
    with h5py.File("x.h5", "w") as file:
        cells = (100 * CUBE).astype(dtype)
        file.create_dataset("x", data=cells, chunks=(8, 6, 5), scaleoffset=2 * ("f" in dtype))
    with h5py.File("x.h5") as file:
        stored = file["x"][:].reshape(13, -1)
    close(plain.variances("x.h5", "-k", 5), lapack(stored)[:5])


def test_hdf5_numbers_that_take_only_some_bits(plain):
    def write(dtype, change):
        kind, layout = h5py.h5t.py_create(np.dtype(dtype)).copy(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        change(kind), layout.set_chunk((8, 4)), layout.set_filter(h5py.h5z.FILTER_NBIT)
        with h5py.File("x.h5", "w") as file:
            space = h5py.h5s.create_simple(cells.shape)
            h5py.Dataset(h5py.h5d.create(file.id, b"x", kind, space, layout))[:] = cells.astype(dtype)

    cells = np.random.default_rng(0).integers(1000, size=(20, 6))
    write("u2", lambda kind: kind.set_precision(11))
    close(plain.variances("x.h5"), lapack(cells))
    for dtype, change in [
        ("i2", lambda kind: kind.set_precision(11)),
        ("u2", lambda kind: (kind.set_precision(11), kind.set_offset(3))),
        ("f4", lambda kind: (kind.set_fields(19, 13, 6, 0, 13), kind.set_precision(20), kind.set_ebias(31))),
    ]:
        write(dtype, change)
        plain.fails("fit", "x.h5", saying=["'x'", "layout of bits"])


ZARR = {
    "2, in Fortran order": {"zarr_format": 2, "order": "F", "compressors": numcodecs.Blosc("lz4", shuffle=2)},
    "2, nested": {
        "zarr_format": 2,
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
        "compressors": None,
    },
    "2, zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib(), "filters": [numcodecs.Shuffle(8)]},
    "2, lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4()},
    "3": {},
    "3, blosc": {"compressors": BloscCodec(cname="zlib"), "filters": [TransposeCodec(order=(1, 2, 0))]},
    "3, big-endian": {"serializer": BytesCodec(endian="big"), "compressors": [GzipCodec(), Crc32cCodec()]},
    "3, shards": {"shards": (8, 6, 4)},
    "3, index first": {
        "serializer": ShardingCodec(chunk_shape=(2, 3, 1), index_location="start"),
        "compressors": None,
    },
}


@pytest.mark.parametrize("layout", ZARR)
def test_zarr_layouts_with_absent_chunks(es, layout):
    array = zarr.create_array(
        "x.zarr", shape=CUBE.shape, chunks=(4, 3, 2), dtype="f8", fill_value=2.5, **ZARR[layout]
    )
    array[:4], array[8:, 3:] = CUBE[:4], CUBE[8:, 3:]
    reads(es, array[:], "x.zarr")
    reads(es, array[:].reshape(13, 30).T, "x.zarr", "--transpose")


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4"])
def test_types(plain, dtype):
    x = (CUBE[:, 0] > 0 if dtype == "?" else np.abs(CUBE[:, 0]) * 40).astype(dtype)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(3, 2), shuffle=True)
    zarr.save_array("x.zarr", x), save_file({"x": x}, "x.safetensors"), np.savez_compressed("x.npz", x)
    for name in ("x.h5", "x.zarr", "x.safetensors", "x.npz"):
        close(plain.variances(name), lapack(x), 1e-5)


@pytest.mark.parametrize("order", "CF")
def test_axes_of_numpy_arrays(es, order):
    cube = np.asarray(CUBE, order=order)
    np.save("x.npy", cube), np.savez("x.npz", x=cube, names=np.array(["a"]), y=np.arange(13))
    for name in ("x.npy", "x.npz"):
        reads(es, cube, name)
        reads(es, cube.reshape(-1, 5), name, "--row-axes", "0,1")
        reads(es, cube.transpose(2, 0, 1), name, "--row-axes", "-1")
    found = es.variances("-", "--row-axes", 1, stdin=gzip.compress(Path("x.npy").read_bytes()))
    close(found[:5], lapack(cube.transpose(1, 0, 2).reshape(6, -1))[:5])
    es.fails("fit", "x.npy", "--row-axes", "0,3", saying="0 to 2")
    es.fails("fit", "x.npy", "--array", "x", saying="--array")
    es.fails("fit", save("x.csv", "a,b\n1,2\n"), "--row-axes", 1, saying="--row-axes")


@pytest.mark.parametrize(
    "layout", [{"chunks": (700, 3, 5), "compression": "lzf"}, {"chunks": (700, 1, 1)}, None]
)
def test_a_band_that_is_too_large_to_hold(plain, layout):
    x = np.random.default_rng(0).normal(size=(1000, 4)) @ np.random.default_rng(1).normal(size=(4, 70 * 61))
    with h5py.File("x.h5", "w") as file:
        cube = x.reshape(1000, 70, 61)
        file.create_dataset("x", data=cube if layout else cube.transpose(1, 2, 0), **layout or {})
    args = ["x.h5", "--row-axes", 0 if layout else 2, "--memory", "120M"]
    found = [plain.fit(*args, "-k", 4, "--threads", threads, "-o", "m")["model_id"] for threads in (1, 3)]
    plain("transform", "m", *args, "-o", "y.npy"), plain("inverse", "m", "y.npy", "-o", "back.npy")
    close(np.load("back.npy"), x, 0, 1e-7)
    assert found[0] == found[1]


def test_labels_and_other_coordinates(es):
    coordinates = {"name": ["é", "b", "é"], "id": ("row", list("uvwxyz")), "depth": ("row", np.arange(6) / 2)}
    data = xr.Dataset({"x": (("row", "name"), rows(6, 3))}, coordinates)
    data.to_netcdf("x.nc"), data.to_zarr("x.zarr", zarr_format=2)
    data.assign_coords(name=data["name"].astype(object)).to_zarr("3.zarr", consolidated=False)
    for name in ("x.nc", "x.zarr", "3.zarr", "x.zarr/x"):
        assert es.fit(name, "-k", 1, "-o", "m")["feature_names"] == ["é", "b", "é-1"]
        es("transform", "m", name, "-o", "y.csv")
        found = pd.read_csv("y.csv")
        assert list(found["id"]) == list("uvwxyz") and list(found["depth"]) == list(data["depth"])
    close(es.variances("x.nc", "--where", "depth>0"), lapack(data["x"][1:]))


def test_the_cache_notices_a_chunk_and_the_choice_of_array(plain):
    group = zarr.open_group("x.zarr", mode="w")
    a, b = (
        group.create_array(name, data=rows(50, 3, seed=seed), chunks=(10, 3))
        for seed, name in enumerate("ab")
    )
    for array, reused in [(a, 0), (a, 1), (b, 0), (b, None), (b, 0)]:
        if reused is None:
            array[12] = 7
            continue
        summary = plain.fit("x.zarr", "--array", array.basename, "--cache", "cache")
        close(summary["explained_variance"], lapack(array[:]))
        assert summary["files_reused"] == reused


@pytest.mark.parametrize("name", ["series.nc", "contiguous.nc", "records.nc", "v2.zarr", "shards.zarr"])
def test_in_a_bucket(s3, name):
    WRITERS[name](field(), name)
    for path in filter(Path.is_file, [Path(name), *Path(name).rglob("*")]):
        s3.put(f"t/{path}", path.read_bytes())
    for url in (f"{s3.url}/t/{name}", f"{s3.url}/t/"):
        close(s3.variances(url), lapack(ocean(xr.open_dataset(name)["sst"])))


def test_what_leads_elsewhere_or_cannot_be_read_is_named(plain):
    with h5py.File("other.h5", "w") as file:
        file["x"] = CUBE[0]
    virtual = h5py.VirtualLayout((6, 5), "f8")
    virtual[:] = h5py.VirtualSource("other.h5", "x", (6, 5))
    CUBE.tofile("values.bin")
    cases = {
        "other.h5": lambda file: file.__setitem__("x", h5py.ExternalLink("other.h5", "x")),
        "virtual": lambda file: file.create_virtual_dataset("x", virtual),
        "external": lambda file: file.create_dataset("x", (6, 5), "f8", external=[("values.bin", 0, 240)]),
        "filter 307": lambda file: file.create_dataset("x", data=CUBE, **hdf5plugin.BZip2()),
        "limit": lambda file: file.create_dataset("x", (2**50, 4), "f4", chunks=(2, 2)),
        "2097152": lambda file: file.create_dataset("x", (4, 2**11, 2**11), "f4", chunks=(1, 2, 2)),
        "written": lambda file: file.create_dataset("x", (2**30, 4), "f4", chunks=(2, 2)),
        "1 in 100000": lambda file: file.create_dataset("x", (2**30, 4), "f4", chunks=(2, 2)).__setitem__(
            0, 1
        ),
        "no array of numbers": lambda file: file.create_dataset("x", data=CUBE.astype(complex)),
    }
    for words, write in cases.items():
        with h5py.File("x.h5", "w") as file:
            write(file)
        plain.fails("fit", "x.h5", saying=["x.h5", words])
    zarr.create_array("x.zarr", data=CUBE, zarr_format=2, compressors=numcodecs.BZ2())
    plain.fails("fit", "x.zarr", saying="bz2")


@pytest.mark.parametrize("name", [*WRITERS, "x.safetensors", "x.npz"])
def test_damage_gives_no_more_than_one_error(plain, name):
    if name in WRITERS:
        WRITERS[name](field(), name)
    else:
        save_file({"x": CUBE}, "x.safetensors"), np.savez_compressed("x.npz", x=CUBE)
    files = [path for path in [Path(name), *Path(name).glob("sst/**/*")] if path.is_file()]
    largest, random = (
        max(files, key=lambda path: path.stat().st_size * (path.name[0].isdigit() + 1e-6)),
        np.random.default_rng(0),
    )
    whole = largest.read_bytes()
    largest.write_bytes(whole[: len(whole) // 2])
    plain.fails("fit", name, saying=[name, "damaged"])
    for _ in range(25):
        changed = np.frombuffer(whole, "u1").copy()
        changed[random.integers(min(len(whole), 6000), size=3)] = random.integers(256, size=3)
        largest.write_bytes(changed.tobytes())
        status, _, err = plain.attempt("fit", name, "-q", "--memory", "200M")
        assert status == 0 or (status == 1 and len(err.splitlines()) == 1 and "internal" not in err), err


def test_samples_in_columns(es):
    x, genes = rows(5, 40).round(5), [f"g{j % 39}" for j in range(40)]
    frame = pd.DataFrame(x.T, genes, [f"s{i}" for i in range(5)])
    frame.to_csv("x.csv"), frame.to_parquet("x.parquet")
    frame.set_axis(np.arange(40) / 2 + 400).rename_axis("nm").to_csv("spectra.csv")
    for name, last in [("x.csv", "g0-1"), ("x.parquet", "g0-1"), ("spectra.csv", "419.5")]:
        reads(es, x, name, "--transpose")
        assert es.json("show", "m")["feature_names"][-1] == last
        es("transform", "m", name, "--transpose", "--where", "sample!=s1", "-o", "y.csv")
        assert list(pd.read_csv("y.csv")["sample"]) == ["s0", "s2", "s3", "s4"]
    reads(es, x, save("x.npz", x.T), "--transpose")


def test_json_lines(es):
    x = rows(3000, 40)
    records = [
        {"id": i, "text": 'a "b"\n', "data": {"embedding": list(row)}, "tags": ["x"]}
        for i, row in enumerate(x)
    ]
    lines = [json.dumps(record) for record in records]
    save("x.jsonl", "\ufeff" + "\r\n".join([*lines[:7], "", *lines[7:-1], lines[-1][:-1] + ', "late": 1}']))
    assert "'late'" in " ".join(es.fit("x.jsonl")["notes"])
    reads(es, x, "x.jsonl")
    es("transform", "m", "x.jsonl", "-o", "y.parquet")
    found = pd.read_parquet("y.parquet")
    assert list(found["id"]) == list(range(3000)) and found["id"].dtype == "i8"
    assert found["text"][5] == 'a "b"\n' and found["tags"][0] == '["x"]'
    records[2]["data"]["embedding"][1] = np.nan
    with_gap = "\n".join(map(json.dumps, records[:50])).encode()
    close(es.variances("-", "--missing", "drop", stdin=with_gap), lapack(np.delete(x[:50], 2, 0)))
    es.fails("fit", save("cut.jsonl", "\n".join(lines)[:-9]), saying="line 3000")
    es.fails("fit", save("short.jsonl", '{"v": [1, 2]}\n{"v": [1]}\n'), saying="row 2")


def test_json_lines_of_plain_numbers(es):
    x = rows(30, 3)
    x[:20, 0] = x[:20, 0].round()
    pd.DataFrame(named(x)).assign(kind="a").to_json(
        "x.jsonl", orient="records", lines=True, double_precision=15
    )
    Path("x.jsonl").rename("x.txt")
    es("fit", "x.txt", "-o", "m"), es("transform", "m", "x.txt", "-o", "y.parquet")
    close(scores("y.parquet").var(axis=0, ddof=1), lapack(x))
