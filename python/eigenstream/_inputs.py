"""Whatever holds the rows, as the engine's data sets."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils import check_array

from eigenstream import _native

# Any other type becomes the first.
STORED_TYPES = [
    np.dtype(code) for code in ("f8", "f4", "f2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?")
]


@dataclass(frozen=True)
class Expected:
    """The columns of an earlier fit."""

    width: int
    names: list[str] | None

    @classmethod
    def of(cls, names: list[str], naming: dict[str, Any]) -> "Expected":
        return cls(naming.get("width", len(names)), names if naming["by"] == "name" else None)


@dataclass(frozen=True)
class _Query:
    """Rows that are computed or read afresh for each stream."""

    start: Callable[[], Any]

    def __arrow_c_stream__(self) -> object:
        return self.start().__arrow_c_stream__()


def are_paths(x: object) -> bool:
    items = x if isinstance(x, list | tuple) else [x]
    return len(items) > 0 and all(isinstance(item, str | os.PathLike) for item in items)


def is_one_shot(x: object) -> bool:
    """Whether it is an Arrow stream that may be used up, and not a table or a query."""
    return hasattr(x, "__arrow_c_stream__") and not hasattr(x, "columns")


def _typed(array: NDArray[Any]) -> tuple[Any, str]:
    kind = "u" if array.dtype == bool else array.dtype.kind
    return np.ascontiguousarray(array).reshape(-1).view("u1"), f"{kind}{8 * array.itemsize}"


def from_array(
    x: Any, expected: Expected | None, least_rows: int, names: list[str] | None = None
) -> _native.Data:
    if isinstance(x, np.ma.MaskedArray):
        x = np.ma.filled(x if x.dtype.kind == "f" else x.astype(float), np.nan)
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
        if width != expected.width:
            raise ValueError(
                f"X has {width} features, but PCA is expecting {expected.width} features as input."
            )
        if names := expected.names:
            warnings.warn(
                "X does not have valid feature names, but PCA was fitted with feature names", stacklevel=4
            )
    if scipy.sparse.issparse(x):
        return _native.Data.csr(
            _typed(x.indptr), _typed(x.indices[: x.nnz]), _typed(x.data[: x.nnz]), width, names
        )
    by_columns = x.flags.f_contiguous and not x.flags.c_contiguous
    return _native.Data.matrix(_typed(x.T if by_columns else x), width, by_columns, names)


def _from_pandas(frame: Any, expected: Expected | None, least_rows: int) -> _native.Data:
    names, types = list(frame.columns), set(frame.dtypes)
    if not names or not all(isinstance(name, str) for name in names):
        return from_array(frame, expected, least_rows)
    is_matrix = len(types) == 1 and any(stored == next(iter(types)) for stored in STORED_TYPES)
    # Arrow would copy each column of a frame that wraps a matrix of rows.
    if all(hasattr(kind, "fill_value") for kind in types) or (
        is_matrix and not frame.iloc[:, 0].to_numpy().flags.contiguous
    ):
        return from_array(frame, expected, least_rows, names)
    import pyarrow

    return _native.Data.arrow(pyarrow.Table.from_pandas(frame, preserve_index=False), True, len(frame))


def to_data(x: Any, options: _native.Options, expected: Expected | None, least_rows: int = 1) -> _native.Data:
    if are_paths(x):
        return _native.Data.files(x if isinstance(x, list | tuple) else [x], options)
    # Polars' lazy frames and pyarrow's data sets are not streams, but start them.
    if hasattr(type(x), "collect_batches"):
        return _native.Data.arrow(_Query(x.collect_batches), True, None)
    if hasattr(type(x), "scanner"):
        return _native.Data.arrow(_Query(lambda: x.scanner().to_reader()), True, None)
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
        return _from_pandas(x, expected, least_rows)
    # Counting the rows of a query would run it once more.
    counts = [getattr(x, name) for name in ("num_rows", "height") if hasattr(type(x), name)]
    return _native.Data.arrow(x, True, counts[0] if counts else None)
