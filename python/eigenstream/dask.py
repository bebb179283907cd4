"""PCA of Dask arrays and data frames."""

from typing import Any, Literal, Self

import dask.array
import numpy as np
from dask.base import is_dask_collection
from dask.delayed import delayed

from eigenstream import _cluster, _estimator, _native
from eigenstream._fitted import Fit
from eigenstream._inputs import Expected, from_scores, to_data
from eigenstream._options import Options, checked

__all__ = ["PCA"]


def _answer(rows: Any, options: Options, request: bytes) -> bytes:
    return _cluster.answered(
        request, [to_data(rows, checked(options), None)] if rows.shape[0] else [], options
    )


def _apply(rows: Any, model: _native.Model, expected: Expected | None, options: Options, like: Any) -> Any:
    """Scores, or without `expected` columns the features, in the form of the empty `like`."""
    is_frame = hasattr(like, "columns")
    results = np.asarray(like)
    if rows.shape[0]:
        data = to_data(rows, checked(options), expected) if expected else from_scores(rows)
        kind: Literal["scores", "inverse"] = "inverse" if expected is None else "scores"
        floats, *_ = model.apply(data, checked(options), results=kind, is_partition=True)
        results = (
            np.asarray(floats)
            .reshape(rows.shape[0], -1)[:, : like.shape[1]]
            .astype(results.dtype, copy=False)
        )
    return type(like)(results, index=rows.index, columns=like.columns) if is_frame else results


def _whole_rows(x: Any) -> Any:
    if not isinstance(x, dask.array.Array) or x.numblocks[1:] == (1,):
        return x
    if x.ndim != 2:
        raise ValueError(f"expected an array of rows and columns, and this one has {x.ndim} dimensions")
    return x.rechunk({0: "auto", 1: -1})


def _split(rows: Any, options: Options, request: bytes, count: int) -> list[bytes]:
    return (
        _cluster.split(request, to_data(rows, checked(options), None), options)
        if rows.shape[0]
        else [b""] * count
    )


def _answer_for_columns(pieces: list[bytes], options: Options, request: bytes) -> bytes:
    return _cluster.answered_for_columns(request, filter(None, pieces), options)


def _merged(answers: list[Any]) -> bytes:
    while len(answers) > 1:
        starts = range(0, len(answers), _cluster.FAN_IN)
        answers = [delayed(_cluster.merged)(answers[at : at + _cluster.FAN_IN]) for at in starts]
    return bytes(answers[0].compute())


class _Rows:
    def __init__(self, x: Any, options: Options) -> None:
        self.parts, self.options = np.ravel(_whole_rows(x).to_delayed()), delayed(options, traverse=False)
        self.columns: list[tuple[Any, ...]] = []

    def read(self, request: bytes) -> bytes:
        shared = delayed(request)
        return _merged([delayed(_answer)(part, self.options, shared) for part in self.parts])

    def split(self, request: bytes, count: int) -> None:
        shared = delayed(request)
        pieces = [delayed(_split, nout=count)(part, self.options, shared, count) for part in self.parts]
        self.columns = list(zip(*pieces, strict=True))

    def read_columns(self, request: bytes) -> bytes:
        shared = delayed(request)
        return _merged(
            [delayed(_answer_for_columns)(list(pieces), self.options, shared) for pieces in self.columns]
        )


class PCA(_estimator.PCA):
    """`eigenstream.PCA`, which also takes Dask's collections.

    `fit` computes: in each pass a task reads each partition, and their answers are merged as a tree.
    `transform` and `inverse_transform` are lazy. A task uses one thread unless `threads` is given.
    """

    def _task_options(self) -> Options:
        if any(checked(self._options()).arrangement()):
            raise ValueError(
                "row_axes and transpose can't be applied to each partition; transpose the collection"
            )
        return {"threads": 1, **self._options()}

    def fit(self, X: Any, y: object = None) -> Self:
        if not is_dask_collection(X):
            return super().fit(X)
        model, sums = _cluster.fit(self._options(), _Rows(X, self._task_options()))
        return self._adopt_first(Fit.of_model(self._options(), model, sums), X)

    def partial_fit(self, X: Any, y: object = None, check_input: bool = True) -> Self:
        if not is_dask_collection(X):
            return super().partial_fit(X)
        sums = _cluster.sums(self._options(), _Rows(X, {**self._task_options(), "method": "covariance"}))
        return self.merge(PCA()._adopt(Fit.of_sums(self._options(), sums)))

    def _lazily(self, x: Any, expected: Expected | None, names: list[str]) -> Any:
        # One node of the graph holds the model for all tasks.
        shared = (
            delayed(self._fitted.model),
            delayed(expected, traverse=False),
            delayed(self._task_options(), traverse=False),
        )
        if isinstance(x, dask.array.Array):
            like = np.empty((0, len(names)), "f4" if x.dtype in ("f2", "f4") else "f8")
            x = _whole_rows(x)
            return x.map_blocks(_apply, *shared, like=like, chunks=(x.chunks[0], (len(names),)), meta=like)
        import pandas

        types = x.dtypes[expected.names] if expected and expected.names else x.dtypes
        is_single_precision = all(kind in ("float16", "float32") for kind in types)
        like = pandas.DataFrame(
            columns=names, dtype="f4" if is_single_precision else "f8", index=x._meta.index
        )
        return x.map_partitions(_apply, *shared, like=like, meta=like)

    def transform(self, X: Any, *, dtype: Any = None, unshrink: bool = False) -> Any:
        if not is_dask_collection(X):
            return super().transform(X, dtype=dtype, unshrink=unshrink)
        if dtype is not None or unshrink:
            raise ValueError("dtype and unshrink apply to rows in memory; map transform over the partitions")
        return self._lazily(X, self._fitted.expected, list(self.get_feature_names_out()))

    def inverse_transform(self, X: Any, *, like: Any = None) -> Any:
        if like is not None or not is_dask_collection(X):
            return super().inverse_transform(X, like=like)
        return self._lazily(X, None, self._fitted.facts["feature_names"])
