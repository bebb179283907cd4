"""Real Spark, with two executors in processes of their own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyspark
import pytest
from eigenstream import _cluster
from eigenstream.spark import PCA
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession
from support import ROOT, close, exact, fenced, lapack, lists, named, rows, save

pytestmark = pytest.mark.xdist_group("spark")
X = rows(600, 5) + 100


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    home = str(Path(pyspark.__file__).parent)
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1", SPARK_HOME=home, SPARK_SCALA_VERSION="2.13", PYSPARK_PYTHON=sys.executable
    )
    os.environ["SPARK_WORKER_DIR"] = scratch = str(tmp_path_factory.mktemp("spark"))
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": scratch,
        "spark.sql.execution.arrow.maxRecordsPerBatch": "64",
        "spark.executor.memory": "600m",
    }
    session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    yield session
    session.stop()


def frame(spark, columns):
    return spark.read.parquet(str(save("x.parquet", columns).resolve()))


def scores_of(model, data):
    found = model.transform(data).orderBy("id").select(model.getOutputCol()).collect()
    return np.array(
        [np.full(model.getK(), np.nan) if vector is None else vector.toArray() for (vector,) in found]
    )


def test_arrays_in_a_pipeline_that_is_saved_and_loaded(spark, plain):
    data, folder = frame(spark, {"id": np.arange(600), "v": lists(X)}), Path("saved").resolve()
    Pipeline(stages=[PCA(2, "v", "scores", whiten=True)]).save(str(folder / "pipeline"))
    Pipeline.load(str(folder / "pipeline")).fit(data).save(str(folder / "model"))
    [model] = PipelineModel.load(str(folder / "model")).stages
    close(model.explainedVariance, lapack(X)[:2] / lapack(X).sum())
    expected = (X - X.mean(axis=0)) @ model.pc.toArray() / np.sqrt(lapack(X)[:2])
    close(scores_of(model, data), expected, atol=1e-9)
    model.toLocal().save("m"), plain("transform", "m", save("x.npy", X), "-o", "y.npy")
    close(np.load("y.npy"), expected, atol=1e-9)


def test_dense_and_sparse_vectors_with_nulls(spark):
    x = np.where(X > 100.3, X, 0)
    vectors = [
        Vectors.dense(row) if index % 4 == 1 else Vectors.sparse(5, np.flatnonzero(row), row[row > 0])
        for index, row in enumerate(x)
    ]
    data = spark.createDataFrame(list(enumerate([None, *vectors])), ["id", "v"])
    model = PCA(k=3, inputCol="v", outputCol="y", missing="drop").fit(data)
    close(model.summary["explained_variance"], lapack(x)[:3])
    close(scores_of(model, data), [[np.nan] * 3, *(x - x.mean(axis=0)) @ model.pc.toArray()], atol=1e-9)


@pytest.mark.parametrize("kind, missing", [("array<float>", "mean"), ("array<int>", "drop"), (None, "mean")])
def test_a_partition_of_only_null_vectors(spark, kind, missing):
    x = np.round(10 * X[:20])
    whole = spark.createDataFrame([(row.tolist() if kind else Vectors.dense(row),) for row in x], ["v"])
    whole = whole.select(whole.v.cast(kind)) if kind else whole
    data = spark.createDataFrame([(None,)] * 3, whole.schema).union(whole)
    summary = PCA(inputCol="v", missing=missing).fit(data).summary
    filled = np.vstack([x, *[x.mean(axis=0)] * (3 if missing == "mean" else 0)])
    assert (summary["rows"], summary["rows_dropped"]) == (len(filled), 23 - len(filled))
    close(summary["explained_variance"], lapack(filled))


def test_numeric_columns_get_their_second_pass(spark):
    x = rows(600, 5, 1e-14)
    names = ["a.b", "c,d", "e*", "f", "g"]
    data = frame(spark, {"id": np.arange(600), **dict(zip(names, x.T.copy(), strict=True))})
    model = PCA(inputCols=names, outputCol="y").fit(data)
    close(model.summary["explained_variance"], exact(x))
    assert model.summary["passes"] == 2 and model.transform(data).columns == ["id", *names, "y"]
    with pytest.raises(TypeError, match="string"):
        PCA(1, "f").fit(data.selectExpr("string(f) as f"))


def test_the_driver_gets_few_states_and_weights_count(spark, monkeypatch):
    weights, merged, counts = np.arange(600) % 4 + 1, _cluster.merged, []
    # This runs only here, since executors import the module afresh.
    monkeypatch.setattr(
        _cluster, "merged", lambda states: counts.append(len(states := list(states))) or merged(states)
    )
    data = frame(spark, {**named(X), "w": weights}).repartition(20, "c0").where("c0 > 0").repartition(20, "w")
    model = PCA(inputCols=list(named(X)), weightCol="w").fit(data)
    close(model.summary["explained_variance"], np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1])
    assert max(counts) <= 2


@pytest.mark.parametrize("mishap", ["a task fails", "an executor is killed"])
def test_rows_count_once_after_a_mishap(spark, mishap):
    mark = str(Path("happened").resolve())

    def halfway(batches):
        for number, batch in enumerate(batches):
            if number == 2 and pyspark.TaskContext.get().partitionId() == 2 and not os.path.exists(mark):
                open(mark, "w").close()
                if mishap == "an executor is killed":
                    [executor] = [
                        p
                        for p in psutil.Process().parents()
                        if "CoarseGrainedExecutorBackend" in " ".join(p.cmdline())
                    ]
                    executor.send_signal(signal.SIGKILL)
                raise RuntimeError("on purpose")
            yield batch

    data = frame(spark, {"v": lists(X, pa.list_)}).repartition(3)
    summary = PCA(inputCol="v").fit(data.mapInArrow(halfway, data.schema)).summary
    assert os.path.exists(mark) and summary["rows"] == 600
    close(summary["explained_variance"], lapack(X))


def test_the_example_in_the_docs(spark, plain):
    exec(fenced("docs/clusters.md", "python")[0], {"spark": spark, "folder": ROOT / "data"})
    assert (
        plain.json("transform", "model.safetensors", ROOT / "data/wine.parquet", "-o", "y.npy")["rows"] == 178
    )


def test_spark_reads_the_scores_of_its_own_table(spark, plain):
    query = "select id * 1.5d as a, sin(id) as b, timestamp'9999-12-31 01:02:03' as valid_to from range(50)"
    table, out = str(Path("t").resolve()), Path("scores").resolve()
    spark.sql(query).write.parquet(table)
    plain("fit", table, "-o", "m"), plain("transform", "m", table, "-o", f"{out}/")
    before, after = (spark.read.parquet(str(path)).select("valid_to") for path in (table, out))
    assert after.dtypes == before.dtypes and after.count() == 50 and after.exceptAll(before).count() == 0


@pytest.mark.parametrize(
    "steps", [{"row_total": 50, "log1p": True}, {"flags": ["--row-total", "50", "--log1p"]}]
)
def test_row_steps(spark, steps):
    data = frame(spark, {"id": np.arange(len(X)), "v": lists(X)}).repartition(3)
    model = PCA(k=2, inputCol="v", outputCol="scores", **steps).fit(data)
    expected = lapack(np.log1p(X * 50 / X.sum(axis=1, keepdims=True)))[:2]
    close(model.summary["explained_variance"], expected)
    close(scores_of(model, data).var(axis=0, ddof=1), expected)


@pytest.mark.parametrize("method", ["gram", "krylov"])
def test_the_routes_for_wide_data(spark, method):
    x = rows(70, 300) * (rows(70, 300, seed=2) > 0.5)
    vectors = [(Vectors.sparse(300, np.flatnonzero(row), row[row != 0]), row.tolist()) for row in x]
    data = spark.createDataFrame(vectors, ["sparse", "dense"]).repartition(3, "dense")
    for column in data.columns:
        model = PCA(2, column, "scores", method=method, tol=1e-4).fit(data)
        close(model.summary["explained_variance"], lapack(x)[:2], 1e-4)
        assert model.summary["method"] == method
    assert model.transform(data).schema["scores"].metadata == {"ml_attr": {"num_attrs": 2}}


@pytest.mark.parametrize("kind", ["connect", "other"])
def test_other_kinds_of_spark(kind):
    python = sys.executable if kind == "connect" else os.environ.get("OTHER_SPARK_PYTHON")
    if not python:
        pytest.skip("set OTHER_SPARK_PYTHON to a Python with this package and another PySpark, such as 3.5")
    env = {name: value for name, value in os.environ.items() if not name.startswith("SPARK_")}
    env |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": python}
    subprocess.run([python, ROOT / "tests/spark_job.py", kind], env=env, check=True, timeout=600)
