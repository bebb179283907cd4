"""Arrays that are read a slice at a time, such as those of h5py, netCDF4, Zarr and xarray."""

import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from eigenstream import _native
from eigenstream._tensors import is_tensor

SLICE_BYTES = 8 << 20
# The netCDF library must not be called from two threads at once, even for two files.
ONE_AT_A_TIME = threading.Lock()


def can_be_sliced(x: Any) -> bool:
    is_array = hasattr(type(x), "__getitem__") and isinstance(getattr(x, "dtype", None), np.dtype)
    return is_array and len(getattr(x, "shape", ())) > 1 and not (scipy.sparse.issparse(x) or is_tensor(x))


def is_field(x: Any) -> bool:
    return can_be_sliced(x) and len(x.shape) > 2


def _axes(x: Any) -> list[str]:
    names = x.dims if hasattr(x, "coords") else getattr(x, "dimensions", ())
    return [str(name) for name in names]


def _slice_shape(x: Any, size: int) -> list[int]:
    """Whole chunks of the array, joined from the last axis on."""
    own = getattr(x, "chunks", None) or getattr(x, "encoding", {}).get("chunksizes")
    own = own or getattr(x, "encoding", {}).get("chunks") or getattr(x, "chunking", list)()
    if not isinstance(own, list | tuple) or len(own) != len(x.shape):
        own = [1] * len(x.shape)
    # Dask lists the lengths of all its chunks.
    shape = [max(min(np.max(length), whole), 1) for length, whole in zip(own, x.shape, strict=True)]
    for axis in reversed(range(len(shape))):
        times = max(SLICE_BYTES // (math.prod(shape) * size), 1)
        shape[axis] = max(min(shape[axis] * times, x.shape[axis]), 1)
    return [int(length) for length in shape]


def _units(x: Any) -> str:
    units = getattr(x, "attrs", {}).get("units", getattr(x, "units", ""))
    return (units.decode(errors="replace") if isinstance(units, bytes) else str(units)).strip()


def labels_of(column: Any, units: str = "") -> tuple[list[Any], str]:
    """The values of a coordinate or an annotation, with their units or their calendar."""
    values = np.ravel(column)
    if values.dtype.kind == "M":
        return values.astype("M8[us]").view("i8").tolist(), "datetime64[us]"
    if values.dtype.kind in "biuf" and not hasattr(column, "cat"):
        return values.tolist(), units
    calendar = getattr(next(iter(values), None), "calendar", units)
    # Only NaN differs from itself.
    return [None if value is None or value != value else str(value) for value in values], calendar


def _coordinates(x: Any) -> list[tuple[str, list[str], list[Any], str]]:
    """Each one's name, axes, values and units."""
    if hasattr(x, "coords"):
        found = {name: values for name, values in x.coords.items() if values.dtype.kind != "V"}
    else:
        beside = x.group().variables if hasattr(x, "group") else {}
        found = {name: beside[name] for name in _axes(x) if name in beside}
    coordinates = []
    for name, variable in found.items():
        coordinates.append((str(name), _axes(variable), *labels_of(variable[...], _units(variable))))
    return coordinates


def from_slices(
    x: Any, options: _native.Options, by_coordinates: bool, names: list[str] | None
) -> _native.Data:
    """The features are named by their coordinates, or else by any `names`, or else by their places."""
    with ONE_AT_A_TIME:
        # A netCDF4 variable unpacks and masks its values, so only a slice shows their type.
        first = x[(slice(0, 1),) * len(x.shape)]
        coordinates, units = (_coordinates(x), _units(x)) if by_coordinates else ([], "")
    kind = np.dtype(first.dtype).newbyteorder("=")
    if kind.kind not in "biuf":
        raise ValueError(f"the array holds {kind}, and only integers and floats can be used")
    if kind.itemsize > 8 or (kind.kind != "f" and isinstance(first, np.ma.MaskedArray)):
        kind = np.dtype("f8")
    elif kind.kind == "b":
        # The conversion gives 1 for any byte that stands for true.
        kind = np.dtype("u1")
    shape = _slice_shape(x, kind.itemsize)
    grid = [-(-whole // length) for whole, length in zip(x.shape, shape, strict=True)]

    def read(number: int) -> NDArray[np.uint8]:
        corner = np.multiply(np.unravel_index(number, grid), shape).tolist()
        with ONE_AT_A_TIME:
            part = np.asanyarray(x[tuple(map(slice, corner, np.add(corner, shape).tolist()))])
        cells = np.ma.filled(part.astype(kind, copy=False), np.nan if kind.kind == "f" else 0)
        if list(cells.shape) != shape:
            cells = np.pad(cells, [(0, int(rest)) for rest in np.subtract(shape, cells.shape)])
        return np.ascontiguousarray(cells).reshape(-1).view("u1")

    code = f"{kind.kind}{8 * kind.itemsize}"
    layout = (list(x.shape), shape, code, _axes(x) if by_coordinates else [], units or None)
    return _native.Data.sliced(layout, read, coordinates, options, names)


@dataclass(frozen=True)
class Grid:
    """How the features of a field lie."""

    shape: tuple[int, ...]
    # The name of each cell as a feature, in C order.
    names: list[str]
    # The axes and the coordinates of a DataArray, without those of its rows.
    labelled: tuple[list[Any], dict[Any, Any]] | None

    @classmethod
    def of(cls, x: Any, options: _native.Options) -> "Grid":
        data = from_slices(x, options, True, None)
        names, rows = data.column_names(), data.row_axes()
        axes = [axis for axis in range(len(x.shape)) if axis not in rows]
        shape, labelled = tuple(x.shape[axis] for axis in axes), None
        if hasattr(x, "coords"):
            dims = [x.dims[axis] for axis in axes]
            own = {name: values for name, values in x.coords.items() if set(values.dims) <= set(dims)}
            labelled = dims, {name: (values.dims, values.to_numpy()) for name, values in own.items()}
        return cls(shape, names[: math.prod(shape)], labelled)

    def fields(self, rows: NDArray[Any], features: list[str]) -> Any:
        """Each of the `rows` of these `features` as a field. Its other cells are NaN."""
        places = {name: place for place, name in enumerate(self.names)}
        if absent := [name for name in features if name not in places]:
            raise ValueError(f"this field lacks the model's feature '{absent[0]}'")
        cells = np.full((len(rows), len(places)), np.nan, rows.dtype)
        cells[:, [places[name] for name in features]] = rows
        fields = cells.reshape(len(rows), *self.shape)
        if self.labelled is None:
            return fields
        import xarray

        dims, coordinates = self.labelled
        return xarray.DataArray(fields, coordinates, ["row", *dims])
