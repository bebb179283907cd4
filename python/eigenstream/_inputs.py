"""Whatever holds the rows, as the engine's data sets."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils import check_array

from eigenstream import _iceberg, _native
from eigenstream._slices import Grid, can_be_sliced, from_slices
from eigenstream._tensors import is_tensor, rows_of

# Any other type becomes the first.
STORED_TYPES = [
    np.dtype(code) for code in ("f8", "f4", "f2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?")
]
SMALL_FRAME = 1_000_000


@dataclass(frozen=True)
class Expected:
    """The columns of an earlier fit."""

    width: int
    names: list[str] | None
    # All columns of the frame that was fitted, features or not.
    frame_names: list[str] | None = None
    # How they lie, if a field was fitted.
    grid: Grid | None = None
    # Whether its labels were not text, as wavelengths are. scikit-learn takes those for no names.
    is_numbered: bool = False

    @classmethod
    def of(cls, names: list[str], naming: dict[str, Any]) -> "Expected":
        return cls(naming.get("width", len(names)), names if naming["by"] in ("name", "variant") else None)

    def of_frame(self, x: object) -> "Expected":
        labels = _numbered_labels(x)
        names = column_names(x) or labels
        frame_names = names if self.names and names else self.frame_names
        return replace(self, frame_names=frame_names, is_numbered=labels is not None)


def column_names(x: Any) -> list[str] | None:
    """Those of a pandas, Polars or Arrow table, if all are text. Asking a lazy frame would plan its query."""
    found = (
        None
        if hasattr(type(x), "collect_batches")
        else getattr(x, "column_names", getattr(x, "columns", None))
    )
    return None if found is None or not all(isinstance(name, str) for name in found) else list(found)


def _numbered_labels(x: Any) -> list[str] | None:
    """The labels of a pandas frame as text, if they are not all text and tell its columns apart."""
    if not (hasattr(x, "iloc") and hasattr(x, "columns")) or column_names(x) is not None:
        return None
    labels = [str(label).removesuffix(".0") for label in x.columns]
    return labels if len(set(labels)) == len(labels) else None


def is_float32(x: Any) -> bool:
    if hasattr(type(x), "collect_schema"):
        types = x.collect_schema().dtypes()
    elif hasattr(x, "dtypes") and hasattr(x, "columns"):
        types = list(x.dtypes)
    else:
        types = [getattr(x, "dtype", None)]

    return all(str(kind).lower().removeprefix("torch.") in ("float32", "bfloat16") for kind in set(types))


@dataclass(frozen=True)
class _Query:
    """Rows that are computed or read afresh for each stream."""

    start: Callable[[], Any]

    def __arrow_c_stream__(self) -> object:
        return self.start().__arrow_c_stream__()


@dataclass(frozen=True)
class Opened:
    """Rows that their caller has opened, with whatever options for reading apply to them."""

    data: _native.Data
    dtype: Any = None


def are_paths(x: object) -> bool:
    items = x if isinstance(x, list | tuple) else [x]
    return len(items) > 0 and all(isinstance(item, str | os.PathLike) for item in items)


def are_files(x: object) -> bool:
    """Whether the options for finding and reading files may apply to it."""
    return are_paths(x) or isinstance(x, Opened) or _iceberg.is_iceberg(x)


def is_one_shot(x: object) -> bool:
    """Whether it is an Arrow stream that may be used up, and not a table or a query."""
    return hasattr(x, "__arrow_c_stream__") and not hasattr(x, "columns")


def require_rereadable(x: object) -> None:
    if isinstance(x, Iterator) or (is_one_shot(x) and not hasattr(x, "__array__")):
        raise ValueError(
            "a stream can be read only once; read it into a table, or fit and transform one each"
        )


def _is_swapped(kind: Any) -> bool:
    return isinstance(kind, np.dtype) and not kind.isnative


def _typed(array: NDArray[Any]) -> tuple[Any, str]:
    # Image libraries store true as 255, and a frame keeps the byte order of the file that it was read from.
    if array.dtype == bool and array.view("u1").max(initial=0) > 1:
        array = array.astype("u1")
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    kind = "u" if array.dtype == bool else array.dtype.kind
    return np.ascontiguousarray(array).reshape(-1).view("u1"), f"{kind}{8 * array.itemsize}"


def _is_ready(x: Any, least_rows: int) -> bool:
    """Whether scikit-learn's check would return it as it is. That takes longer than a small transform."""
    is_matrix = type(x) is np.ndarray and x.ndim == 2 and x.dtype in STORED_TYPES
    return is_matrix and len(x) >= least_rows and x.size > 0


def from_array(
    x: Any, expected: Expected | None, least_rows: int, names: list[str] | None = None
) -> _native.Data:
    is_bfloat = False
    if is_tensor(x):
        x, is_bfloat = rows_of(x)
    # scikit-learn's conversion would drop the masks of a netCDF4 variable, or of a list of masked rows.
    if hasattr(x, "__array__") and not hasattr(x, "columns"):
        x = np.asanyarray(x)
    elif isinstance(x, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in x):
        x = np.ma.array(x)
    if isinstance(x, np.ma.MaskedArray):
        x = np.ma.filled(x if x.dtype.kind == "f" else x.astype(float), np.nan)
    if not _is_ready(x, least_rows):
        x = check_array(
            x,
            accept_sparse="csr",
            dtype=STORED_TYPES,
            ensure_all_finite=False,
            ensure_min_samples=least_rows,
            estimator="PCA",
        )
    width = x.shape[1]
    if expected is not None and names is None:
        whole = len(expected.frame_names) if expected.frame_names else expected.width
        if width not in (whole, expected.width):
            raise ValueError(f"X has {width} features, but PCA is expecting {whole} features as input.")
        names = (width == whole and expected.frame_names) or expected.names
        if names and not expected.is_numbered:
            warnings.warn(
                "X does not have valid feature names, but PCA was fitted with feature names", stacklevel=4
            )
    if scipy.sparse.issparse(x):
        return _native.Data.csr(
            _typed(x.indptr), _typed(x.indices[: x.nnz]), _typed(x.data[: x.nnz]), width, names
        )
    by_columns = x.flags.f_contiguous and not x.flags.c_contiguous
    cells, kind = _typed(x.T if by_columns else x)
    return _native.Data.matrix((cells, "bf16" if is_bfloat else kind), width, by_columns, names)


def from_scores(x: Any) -> _native.Data:
    """Columns that are named as our scores (`pc1`) or as scikit-learn's (`pca0`) go by their names."""
    found = [re.fullmatch(r"pc(\d+)|[a-z]*pca(\d+)", name) for name in column_names(x) or []]
    numbers = [int(match[1] or int(match[2]) + 1) for match in found if match]
    return from_array(x, None, 1, [f"pc{number}" for number in numbers] if found and all(found) else None)


def _sparse_matrix(frame: Any) -> Any:
    """A frame of numbers, whose sparse columns are filled with 0, without writing their zeros out."""
    arrays = [column.array for _, column in frame.items()]
    rows = [
        array.sp_index.indices if hasattr(array, "sp_index") else np.arange(len(array)) for array in arrays
    ]
    values = [getattr(array, "sp_values", array) for array in arrays]
    starts = np.cumsum([0, *map(len, rows)])
    return scipy.sparse.csc_array((np.concatenate(values), np.concatenate(rows), starts), frame.shape)


def _from_numbered(frame: Any, labels: list[str], expected: Expected | None, least_rows: int) -> _native.Data:
    """Its columns go by their `labels`, unless those only count them, or the fit knew no labels."""
    places = [str(place) for place in range(len(labels))]
    if expected is None:
        are_names = labels != places
    elif expected.names:
        are_names = set(expected.names) <= set(labels) or (expected.is_numbered and labels != places)
    else:
        are_names = False
        if expected.is_numbered and labels != places and set(labels) == set(places):
            frame = frame.iloc[:, np.argsort([int(label) for label in labels])]
    return _from_pandas(frame, labels if are_names else None, expected, least_rows)


def _is_cheap_as_array(frame: Any) -> bool:
    """Whether a frame of one type is small or wraps one matrix. Arrow would take longer over each column."""
    if frame.size < SMALL_FRAME:
        return True
    # Only the top of a frame with one block gives its cells without a copy.
    return bool(np.may_share_memory(frame.iloc[:2].to_numpy(), frame.iloc[:, 0].to_numpy()))


def _from_pandas(
    frame: Any, names: list[str] | None, expected: Expected | None, least_rows: int
) -> _native.Data:
    types = set(frame.dtypes)
    if sparse := [kind for kind in types if hasattr(kind, "fill_value")]:
        are_numbers = all(getattr(kind, "subtype", kind) in STORED_TYPES for kind in types)
        if are_numbers and all(kind.fill_value == 0 for kind in sparse):
            return from_array(_sparse_matrix(frame), expected, least_rows, names)
        frame = frame.copy(deep=False)
        for place, (_, column) in enumerate(frame.items()):
            frame.isetitem(place, column.sparse.to_dense() if column.dtype in sparse else column)
    is_matrix = len(types) == 1 and any(stored == next(iter(types)) for stored in STORED_TYPES)
    if not column_names(frame) or (is_matrix and _is_cheap_as_array(frame)):
        return from_array(frame.to_numpy() if is_matrix else frame, expected, least_rows, names or None)
    import pyarrow

    if swapped := {name: kind for name, kind in frame.dtypes.items() if _is_swapped(kind)}:
        frame = frame.astype({name: kind.newbyteorder("=") for name, kind in swapped.items()})
    # Starting pyarrow's threads takes longer than converting a small frame.
    threads = 1 if frame.size < SMALL_FRAME else None
    table = pyarrow.Table.from_pandas(frame, preserve_index=False, nthreads=threads)
    return _native.Data.arrow(table, True, len(frame))


def to_data(
    x: Any,
    options: _native.Options,
    expected: Expected | None,
    least_rows: int = 1,
    purpose: _native.Purpose | None = None,
) -> _native.Data:
    if isinstance(x, Opened):
        return x.data
    if are_paths(x):
        return _native.Data.files(x if isinstance(x, list | tuple) else [x], options, purpose=purpose)
    if hasattr(type(x), "obsm"):
        raise TypeError("for an AnnData object, call eigenstream.anndata.pca(adata), or give adata.X here")
    if _iceberg.is_iceberg(x):
        scan = _iceberg.scan_of(x)
        if paths := _iceberg.plain_files(scan):
            return _native.Data.files(paths, options, _iceberg.columns_of(scan))
        options.require_no_files()
        return _native.Data.arrow(_Query(scan.to_arrow_batch_reader), True, None)
    is_arranged = any(options.arrangement())
    if is_tensor(x):
        if is_arranged:
            raise ValueError(
                "a tensor's last axis has its features; in place of row_axes or transpose, permute it"
            )
        return from_array(x, expected, least_rows)
    if can_be_sliced(x) and (is_arranged or len(x.shape) > 2 or not isinstance(x, np.ndarray)):
        # A matrix goes by the places of its columns, as in scikit-learn, unless coordinates are called for.
        names = expected.names if expected and len(x.shape) == 2 else None
        by_coordinates = (
            len(x.shape) > 2 or is_arranged or options.needs_coordinates() or "=" in (names or [""])[0]
        )
        return from_slices(x, options, by_coordinates, names)
    if is_arranged:
        raise ValueError("row_axes and transpose apply to arrays and files; transpose this table yourself")
    if hasattr(type(x), "collect_schema") and hasattr(type(x), "cast"):
        # Arrow has no 128-bit integers, so Polars exports them in a form of its own.
        wide = {kind for kind in x.collect_schema().dtypes() if str(kind) in ("Int128", "UInt128")}
        x = x.cast(dict.fromkeys(wide, float)) if wide else x
    # Polars' lazy frames and pyarrow's data sets are not streams, but start them.
    if hasattr(type(x), "collect_batches"):
        return _native.Data.arrow(_Query(x.collect_batches), True, None)
    if hasattr(type(x), "scanner"):
        return _native.Data.arrow(_Query(lambda: x.scanner().to_reader()), True, None)
    if labels := _numbered_labels(x):
        return _from_numbered(x, labels, expected, least_rows)
    columns = getattr(x, "columns", None)
    if is_one_shot(x) and not hasattr(x, "__array__"):
        return _native.Data.arrow(x, False, None)
    if columns is None or not hasattr(x, "__arrow_c_stream__"):
        return from_array(x, expected, least_rows)
    # As in scikit-learn, a fit without names takes a table's columns in their order.
    if (
        expected is not None
        and expected.names is None
        and len(columns) == expected.width
        and hasattr(x, "__array__")
    ):
        return from_array(x, expected, least_rows)
    if hasattr(x, "iloc"):
        return _from_pandas(x, column_names(x), expected, least_rows)
    # Counting the rows of a query would run it once more.
    counts = [getattr(x, name) for name in ("num_rows", "height") if hasattr(type(x), name)]
    return _native.Data.arrow(x, True, counts[0] if counts else None)
