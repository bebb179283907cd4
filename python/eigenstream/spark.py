"""PCA as a `pyspark.ml` estimator. The executors need this package too."""

import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyspark
from pyspark import TaskContext
from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseMatrix, DenseVector, VectorUDT
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasInputCol, HasInputCols, HasOutputCol, HasWeightCol
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import Column, DataFrame, functions, types
from pyspark.sql.pandas import functions as udfs
from pyspark.sql.pandas.types import to_arrow_schema

from eigenstream import _cluster, _native
from eigenstream._options import Options, checked, from_flags, plain

if TYPE_CHECKING:
    import eigenstream

__all__ = ["PCA", "PCAModel"]

# The names that the engine sees, so that a model works under any other.
VECTORS, WEIGHTS = "features", "eigenstream weight"
ANSWERS = "place long, answer binary"


def _parameter(name: str, meaning: str, convert: Any) -> "Param[Any]":
    return Param(Params._dummy(), name, meaning, convert)


class _Parameters(HasInputCol, HasInputCols, HasOutputCol, HasWeightCol):
    k = _parameter("k", "the number of components; by default all", TypeConverters.toInt)
    center = _parameter("center", "whether to subtract the mean", TypeConverters.toBoolean)
    standardize = _parameter(
        "standardize", "whether to divide features by their deviations", TypeConverters.toBoolean
    )
    whiten = _parameter("whiten", "whether to scale the scores to unit variance", TypeConverters.toBoolean)
    missing = _parameter(
        "missing", "what a null or a NaN leads to: error, drop, mean, pairwise or em", TypeConverters.toString
    )
    flags = _parameter(
        "flags", "more flags of `eigenstream fit`, such as --normalize", TypeConverters.toListString
    )

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(center=True, standardize=False, whiten=False, missing="error", flags=[])

    def _given(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None

    def getK(self) -> int:
        return int(self.getOrDefault(self.k))

    def setInputCol(self, value: str) -> Any:
        return self._set(inputCol=value)

    def setInputCols(self, value: list[str]) -> Any:
        return self._set(inputCols=value)

    def setOutputCol(self, value: str) -> Any:
        return self._set(outputCol=value)

    def _features(self, frame: DataFrame) -> dict[str, Column]:
        """By the names that the engine sees."""
        one, several = self._given("inputCol"), self._given("inputCols")
        if bool(one) == bool(several):
            raise ValueError("give either inputCol, for arrays or vectors, or inputCols, for numbers")
        names, known = several or [one], set(frame.columns)
        columns = [functions.col(_quoted(name) if name in known else name) for name in names]
        features = {}
        for name, column, field in zip(names, columns, frame.select(*columns).schema, strict=True):
            kind = field.dataType
            item = kind.elementType if one and isinstance(kind, types.ArrayType) else kind
            if one and isinstance(kind, VectorUDT):
                column = functions.unwrap_udt(column)
            elif not isinstance(item, types.NumericType | types.BooleanType):
                raise TypeError(f"column '{name}' holds {kind.simpleString()}, where numbers are needed")
            features[name if several else VECTORS] = column
        return features


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _nulls_as_gaps(frame: DataFrame, vectors: Column) -> Column:
    """A task that sees only null vectors can't tell their length, so they are filled with NaN or null."""
    first = frame.select(vectors).where(vectors.isNotNull()).head()
    if first is None:
        return vectors
    if isinstance(vector := first[0], list):
        return functions.coalesce(vectors, functions.array_repeat(functions.lit(None), len(vector)))
    values = f"array_repeat(double('nan'), {vector['size'] or len(vector['values'])})"
    dense = f"named_struct('type', 1Y, 'size', null, 'indices', null, 'values', {values})"
    return functions.coalesce(vectors, functions.expr(dense))


def _packed(frame: DataFrame) -> DataFrame | None:
    """The columns as one array, if that holds them exactly. Spark hands it over a third faster."""
    kinds = {kind for _, kind in frame.dtypes}
    if not kinds <= {"double", "float", "int", "smallint", "tinyint"}:
        return None
    common = "float" if kinds == {"float"} else "double"
    return frame.selectExpr(
        f"array({', '.join(f'{common}({_quoted(name)})' for name in frame.columns)}) as row"
    )


def _unpacked(batch: pa.RecordBatch, names: list[str]) -> _native.Data:
    values = batch.column(0).flatten().to_numpy(zero_copy_only=False)
    return _native.Data.matrix((values.view("u1"), f"f{8 * values.itemsize}"), len(names), False, names)


def _streamed(batches: Iterator[pa.RecordBatch], names: list[str]) -> Iterator[_native.Data]:
    named = (batch.rename_columns(names) for batch in batches)
    for first in itertools.islice(named, 1):
        reader = pa.RecordBatchReader.from_batches(first.schema, itertools.chain([first], named))
        yield _native.Data.arrow(reader, False, None)


def _for_this_task(options: Options) -> Options:
    context = TaskContext.get()
    return {**options, "threads": context.cpus() if context else 1}


def _place() -> int:
    """The number of this task's partition."""
    context = TaskContext.get()
    return context.partitionId() if context else 0


def _answer_at(place: int, answer: bytes) -> pa.RecordBatch:
    return pa.record_batch({"place": pa.array([place], pa.int64()), "answer": [answer]})


def _cells_by_group(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, Iterator[bytes]]]:
    """For rows of a group, a place and some bytes, which are sorted by the first two."""
    rows = (
        (group.as_py(), cells.as_py())
        for batch in batches
        for group, _, cells in zip(*batch.columns, strict=True)
    )
    for group, members in itertools.groupby(rows, lambda row: row[0]):
        yield group, (cells for _, cells in members)


def _merged_by_frames(answers: DataFrame) -> bytes:
    """Spark Connect does not tell how many partitions there are, so the tree always has two levels."""

    def merge(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for group, members in _cells_by_group(batches):
            yield _answer_at(group, _cluster.merged(members))

    for fan_in in (64, 4096):
        groups = answers.selectExpr(f"place div {fan_in} as group", "place", "answer").repartition("group")
        answers = groups.sortWithinPartitions("group", "place").mapInArrow(merge, ANSWERS)
    return _cluster.merged(bytes(answer) for _, answer in sorted(answers.collect()))


def _merged(answers: DataFrame, fan_in: int) -> bytes:
    """Merges the `answers` by their places, so that the bits don't depend on which task finished first."""
    if ".connect." in type(answers).__module__:
        return _merged_by_frames(answers)

    def merge(index: int, numbered: Iterable[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
        return [(index, _cluster.merged(answer for _, answer in sorted(numbered)))]

    numbered = answers.rdd.map(lambda row: (row.place, bytes(row.answer)))
    while (count := numbered.getNumPartitions()) > 2:
        groups = numbered.partitionBy(-(-count // fan_in), lambda place: place // fan_in)
        numbered = groups.mapPartitionsWithIndex(merge)
    return _cluster.merged(answer for _, answer in sorted(numbered.collect()))


def _parts(batches: Iterator[pa.RecordBatch], names: list[str], is_packed: bool) -> Iterator[_native.Data]:
    return (_unpacked(batch, names) for batch in batches) if is_packed else _streamed(batches, names)


class _Rows:
    """Spark keeps the output of one attempt at each task, so a task that is retried counts once."""

    def __init__(self, frame: DataFrame, options: Options) -> None:
        self.names, self.options, packed = frame.columns, options, _packed(frame)
        self.is_packed = packed is not None
        # mapInArrow takes a dot in a name for a field.
        self.sent = frame.toDF(*map(str, range(len(self.names)))) if packed is None else packed
        self.pieces: DataFrame | None = None

    def read(self, request: bytes) -> bytes:
        # The tasks must not take the frames with them.
        names, is_packed, options = self.names, self.is_packed, self.options

        def answer(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield _answer_at(
                _place(),
                _cluster.answered(request, _parts(batches, names, is_packed), _for_this_task(options)),
            )

        # A round takes as long as a small job does, and the sums of few features are small.
        return _merged(
            self.sent.mapInArrow(answer, ANSWERS),
            _cluster.FAN_IN * (8 if is_packed and len(names) <= 256 else 1),
        )

    def split(self, request: bytes, count: int) -> None:
        names, is_packed, options = self.names, self.is_packed, self.options

        def cut(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for part, data in enumerate(_parts(batches, names, is_packed)):
                for piece, cells in enumerate(_cluster.split(request, data, _for_this_task(options))):
                    yield pa.record_batch(
                        {"piece": [piece], "place": [(_place() << 32) + part], "cells": [cells]}
                    )

        pieces = self.sent.mapInArrow(cut, "piece long, place long, cells binary").repartition(count, "piece")
        self.pieces = pieces.sortWithinPartitions("piece", "place").persist()

    def read_columns(self, request: bytes) -> bytes:
        options = self.options

        def answer(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for piece, cells in _cells_by_group(batches):
                yield _answer_at(
                    piece, _cluster.answered_for_columns(request, cells, _for_this_task(options))
                )

        assert self.pieces is not None
        return _merged(self.pieces.mapInArrow(answer, ANSWERS), _cluster.FAN_IN)

    def close(self) -> None:
        if self.pieces is not None:
            self.pieces.unpersist()


def _as_function(score: Callable[[pa.RecordBatch], pa.Array], kind: types.StructType) -> Any:
    """`score` as a function of a column of this `kind`. Before Spark 4.1, that goes through pandas."""

    def through_arrow(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return (score(pa.RecordBatch.from_struct_array(rows)) for rows in batches)

    def through_pandas(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        batches = (
            pa.RecordBatch.from_pandas(frame, to_arrow_schema(kind), preserve_index=False) for frame in frames
        )
        return (score(batch).to_pandas() for batch in batches)

    if hasattr(udfs, "arrow_udf"):
        return udfs.arrow_udf(through_arrow, "array<double>")  # type: ignore[call-overload]
    return udfs.pandas_udf(through_pandas, "array<double>")  # type: ignore[call-overload]


class PCA(Estimator["PCAModel"], _Parameters, DefaultParamsReadable["PCA"], DefaultParamsWritable):
    """Exact PCA of an array or vector column (`inputCol`), or of numeric columns (`inputCols`).

    The other parameters are `center`, `standardize`, `whiten`, `missing`, `weightCol` and `flags`.
    """

    def __init__(
        self,
        k: int | None = None,
        inputCol: str | list[str] | None = None,
        outputCol: str | None = None,
        **parameters: Any,
    ) -> None:
        super().__init__()
        self.setParams(
            k=k,
            outputCol=outputCol,
            **{"inputCol" if isinstance(inputCol, str) else "inputCols": inputCol, **parameters},
        )

    def setParams(self, **parameters: Any) -> "PCA":
        """A name that is no Spark parameter is taken for an option of the fit, and joins `flags`."""
        for name, value in parameters.items():
            if self.hasParam(name) and value is not None:
                self._set(**{name: value})
        for name, value in plain({k: v for k, v in parameters.items() if not self.hasParam(k)}).items():
            texts = (
                value
                if isinstance(value, list)
                else [str(value).lower() if isinstance(value, bool) else value]
            )
            self._set(flags=[*self._given("flags"), *(f"--{name}={text}" for text in texts)])
        checked(plain(from_flags(self._given("flags"))))
        return self

    def setK(self, value: int) -> "PCA":
        return self._set(k=value)

    def _fit(self, dataset: DataFrame) -> "PCAModel":
        columns, weights = self._features(dataset), self._given("weightCol")
        options = {name: self._given(name) for name in ("standardize", "whiten", "missing")}
        options |= {
            "components": self._given("k"),
            "no_center": not self._given("center"),
            "columns": list(columns),
        }
        if self._given("inputCol") and options["missing"] != "error":
            columns[VECTORS] = _nulls_as_gaps(dataset, columns[VECTORS])
        if weights:
            columns[WEIGHTS], options["weights"] = dataset[weights], WEIGHTS
        options |= from_flags(self._given("flags"))
        frame = dataset.select(*(column.alias(name) for name, column in columns.items()))
        with closing(_Rows(frame, plain(options))) as rows:
            model, _ = _cluster.fit(plain(options), rows)
        return self._copyValues(PCAModel(model))


class PCAModel(Model, _Parameters, MLReadable["PCAModel"], MLWritable):
    """Adds `outputCol`, a vector of scores. Unlike MLlib's, they are centred."""

    def __init__(self, model: _native.Model) -> None:
        super().__init__()
        self._model = model

    @property
    def summary(self) -> dict[str, Any]:
        """What `eigenstream show --json` prints."""
        return dict(json.loads(self._model.describe()))

    @property
    def pc(self) -> DenseMatrix:
        """One column for each component."""
        summary = self.summary
        return DenseMatrix(summary["features"], summary["components"], np.asarray(self._model.tensors()[0]))

    @property
    def explainedVariance(self) -> DenseVector:
        """Each component's share of the variance, as in MLlib."""
        return DenseVector(self.summary["explained_variance_ratio"])

    def toLocal(self) -> "eigenstream.PCA":
        """The same model as a scikit-learn estimator, which also saves it for the command line."""
        from eigenstream import PCA

        return PCA()._adopt_model(self._model)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        model, count, output = self._model, self.summary["components"], self.getOutputCol()
        if output in dataset.columns:
            raise ValueError(f"the output column '{output}' is there already")

        def score(rows: pa.RecordBatch) -> pa.Array:
            data, options = _native.Data.arrow(rows, False, len(rows)), checked(_for_this_task({}))
            scores = np.asarray(model.apply(data, options, is_partition=True)[0], float)
            starts = np.arange(0, len(scores) + 1, count, dtype="i4")
            return pa.ListArray.from_arrays(starts, scores, mask=pa.array(np.isnan(scores[::count])))

        features = [column.alias(name) for name, column in self._features(dataset).items()]
        function = _as_function(score, dataset.select(*features).schema)
        scored = dataset.withColumn(output, function(functions.struct(*features)))
        scores = scored[_quoted(output)]
        scored = scored.withColumn(output, functions.when(scores.isNotNull(), array_to_vector(scores)))
        # MLlib's later stages read the length of the vectors here.
        return scored.withMetadata(output, {"ml_attr": {"num_attrs": count}})

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> "MLReader[PCAModel]":
        return _Reader()


def _context(owner: Any) -> Any:
    """What Spark's own writer and reader of parameters take, which was no session before version 4."""
    return owner.sc if pyspark.__version__.startswith("3.") else owner.sparkSession


class _Writer(MLWriter):
    def __init__(self, instance: PCAModel) -> None:
        super().__init__()
        self.instance = instance

    def saveImpl(self, path: str) -> None:
        DefaultParamsWriter.saveMetadata(self.instance, path, _context(self))
        stored = self.sparkSession.createDataFrame([(self.instance._model.to_bytes(),)], "model binary")
        stored.coalesce(1).write.parquet(os.path.join(path, "data"))


class _Reader(MLReader[PCAModel]):
    def load(self, path: str) -> PCAModel:
        metadata = DefaultParamsReader.loadMetadata(path, _context(self), "eigenstream.spark.PCAModel")
        [(stored,)] = self.sparkSession.read.parquet(os.path.join(path, "data")).collect()
        instance = PCAModel(_native.Model(bytes(stored)))
        instance._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(instance, metadata)
        return instance
