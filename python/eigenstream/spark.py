"""PCA as a `pyspark.ml` estimator. The executors need this package too."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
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
from pyspark.sql.pandas.functions import arrow_udf

from eigenstream import _cluster, _native
from eigenstream._options import Options, checked, from_flags, plain

if TYPE_CHECKING:
    import eigenstream

__all__ = ["PCA", "PCAModel"]

# The names that the engine sees, so that a model works under any other.
VECTORS, WEIGHTS = "features", "eigenstream weight"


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
        "missing", "what a null or a NaN leads to: error, drop or mean", TypeConverters.toString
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


def _run_pass(frame: DataFrame, options: Options, request: bytes) -> bytes:
    """Spark keeps the output of one attempt at each task, so a task that is retried counts once."""

    names, packed = frame.columns, _packed(frame)
    is_packed = packed is not None

    def sum_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        parts = (_unpacked(batch, names) for batch in batches) if is_packed else _streamed(batches, names)
        yield pa.record_batch({"state": [_cluster.answered(request, parts, _for_this_task(options))]})

    def merge_partition(index: int, numbered: Iterable[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
        # In a fixed order, so that the bits don't depend on which task finished first.
        return [(index, _cluster.merged(state for _, state in sorted(numbered)))]

    # mapInArrow takes a dot in a name for a field.
    sent = frame.toDF(*map(str, range(len(names)))) if packed is None else packed
    rows = sent.mapInArrow(sum_partition, "state binary").rdd
    states = rows.mapPartitionsWithIndex(lambda index, found: [(index, bytes(row.state)) for row in found])
    # A round takes as long as a small job does, and the states of few features are small.
    fan_in = _cluster.FAN_IN * (8 if is_packed and len(names) <= 256 else 1)
    while (count := states.getNumPartitions()) > 2:
        groups = states.partitionBy(-(-count // fan_in), lambda index: index // fan_in)
        states = groups.mapPartitionsWithIndex(merge_partition)
    return _cluster.merged(state for _, state in states.collect())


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
        model, _ = _cluster.fit(plain(options), lambda request: _run_pass(frame, plain(options), request))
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

        def score(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            options = checked(_for_this_task({}))
            for rows in batches:
                data = _native.Data.arrow(pa.RecordBatch.from_struct_array(rows), False, len(rows))
                scores = np.asarray(model.apply(data, options, is_partition=True)[0], float)
                starts = np.arange(0, len(scores) + 1, count, dtype="i4")
                yield pa.ListArray.from_arrays(starts, scores, mask=pa.array(np.isnan(scores[::count])))

        features = functions.struct(*(column.alias(name) for name, column in self._features(dataset).items()))
        scored = dataset.withColumn(output, arrow_udf(score, "array<double>")(features))  # type: ignore[call-overload]
        scores = scored[_quoted(output)]
        return scored.withColumn(output, functions.when(scores.isNotNull(), array_to_vector(scores)))

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> "MLReader[PCAModel]":
        return _Reader()


class _Writer(MLWriter):
    def __init__(self, instance: PCAModel) -> None:
        super().__init__()
        self.instance = instance

    def saveImpl(self, path: str) -> None:
        DefaultParamsWriter.saveMetadata(self.instance, path, self.sparkSession)
        stored = self.sparkSession.createDataFrame([(self.instance._model.to_bytes(),)], "model binary")
        stored.coalesce(1).write.parquet(os.path.join(path, "data"))


class _Reader(MLReader[PCAModel]):
    def load(self, path: str) -> PCAModel:
        metadata = DefaultParamsReader.loadMetadata(path, self.sparkSession, "eigenstream.spark.PCAModel")
        [(stored,)] = self.sparkSession.read.parquet(os.path.join(path, "data")).collect()
        instance = PCAModel(_native.Model(bytes(stored)))
        instance._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(instance, metadata)
        return instance
