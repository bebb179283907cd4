"""Any iterable of batches, as one stream that the engine reads while the caller's thread fills it."""

import queue
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import scipy.sparse

from eigenstream._tensors import as_array, is_tensor

Result = TypeVar("Result")
WAITING_BATCHES = 2
# An object with any of these is one matrix or table.
OF_A_MATRIX = ("__array__", "__arrow_c_stream__", "__dlpack__", "shape", "obsm")


def are_batches(x: Any) -> bool:
    if isinstance(x, Sequence) and not isinstance(x, str | bytes):
        # A list of rows is one matrix.
        return len(x) > 0 and len(getattr(x[0], "shape", ())) > 1
    is_matrix = any(hasattr(type(x), name) for name in OF_A_MATRIX)
    return isinstance(x, Iterable) and not is_matrix and not isinstance(x, str | bytes | Mapping)


def matrices(batches: Iterable[Any]) -> Iterator[Any]:
    """Each batch as a table or a matrix. All axes of an array but the last are its rows."""
    for batch in batches:
        # A loader of a data set yields a list of tensors, one for each part of an example.
        if isinstance(batch, list | tuple) and batch and is_tensor(batch[0]):
            if len(batch) > 1:
                raise TypeError("a batch has several tensors; yield just the one with the features")
            batch = batch[0]
        if not (hasattr(batch, "columns") or scipy.sparse.issparse(batch)):
            batch = as_array(batch) if is_tensor(batch) else np.asanyarray(batch)
            if batch.ndim == 0 or batch.dtype.kind not in "biuf":
                raise TypeError(
                    "each batch must be an array, a tensor, a sparse matrix or a table of numbers"
                )
            batch = batch.reshape(-1, batch.shape[-1])
        if batch.shape[0]:
            yield batch


def _arrow_table(batch: Any) -> Any:
    """A copy, since a generator may fill the same array again while the engine reads it."""
    import pyarrow

    if hasattr(batch, "iloc") and all(isinstance(name, str) for name in batch.columns):
        return pyarrow.Table.from_pandas(batch.copy(), preserve_index=False)
    if hasattr(batch, "columns") and not hasattr(batch, "iloc"):
        return pyarrow.table(batch)
    rows = np.ma.asanyarray(batch.toarray() if scipy.sparse.issparse(batch) else batch)
    # Later batches of whole numbers may have fractions.
    kind = rows.dtype.newbyteorder("=") if rows.dtype.kind == "f" else np.dtype("f8")
    cells = np.ma.filled(rows.astype(kind, order="C"), np.nan).reshape(-1)
    return pyarrow.table({"features": pyarrow.FixedSizeListArray.from_arrays(cells, rows.shape[1])})


def _as_the_first(table: Any, schema: Any) -> Any:
    """A later `table` in the `schema` of the stream, unless that would lose anything."""
    import pyarrow

    if table.schema.equals(schema):
        return table
    with suppress(pyarrow.ArrowException):
        common = pyarrow.unify_schemas([schema, table.schema], promote_options="permissive")
        if common.equals(schema) and len(table.schema) == len(schema):
            return table.select(schema.names).cast(schema)
    found, first = (
        ", ".join(f"{one.name}: {one.type}" for one in fields) for fields in (table.schema, schema)
    )
    raise ValueError(f"a batch has other columns or wider types than the first: {found}, after {first}")


def with_stream(first: Any, others: Iterator[Any], read: Callable[[Any], Result]) -> Result:
    """Calls `read` with an Arrow stream of the matrices.

    They are drawn on this thread, since a database's cursor or PyTorch's `no_grad` holds only here.
    """
    import pyarrow

    start = _arrow_table(first)
    waiting: queue.Queue[Any] = queue.Queue(WAITING_BATCHES)

    def stream() -> Iterator[Any]:
        yield from start.to_batches()
        while (table := waiting.get()) is not None:
            if isinstance(table, BaseException):
                raise RuntimeError("the batches ended in an error")
            yield from table.to_batches()

    def hand_over(item: Any, reading: Future[Result]) -> None:
        while not reading.done():
            with suppress(queue.Full):
                return waiting.put(item, timeout=0.05)

    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(read, pyarrow.RecordBatchReader.from_batches(start.schema, stream()))
        end = None
        try:
            while not reading.done() and (batch := next(others, None)) is not None:
                hand_over(_as_the_first(_arrow_table(batch), start.schema), reading)
        except BaseException as error:
            end = error
            raise
        finally:
            hand_over(end, reading)
        return reading.result()
