"""A job for a Spark that needs a process of its own: Spark Connect, or that of another Python environment."""

import sys
from pathlib import Path

import numpy as np
from eigenstream.spark import PCA, PCAModel
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession

builder = (
    SparkSession.builder.remote("local[2]")
    if "connect" in sys.argv
    else SparkSession.builder.master("local[2]")
)
settings = {
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
}
spark = builder.config(map=settings).getOrCreate()
x = np.random.default_rng(0).normal(size=(90, 4)) * [5, 3, 2, 1]
expected = np.linalg.eigvalsh(np.cov(x.T))[::-1][:2]
records = [(place, *row, row, Vectors.dense(row)) for place, row in enumerate(x.tolist())]
frame = spark.createDataFrame(records, ["id", *"abcd", "list", "vector"]).repartition(3, "id")
for columns, method in [(list("abcd"), "covariance"), ("list", "gram"), ("vector", "krylov")]:
    model = PCA(2, columns, "scores", method=method).fit(frame)
    scored = model.transform(frame)
    scores = np.array([row.scores.toArray() for row in scored.collect()])
    assert model.summary["method"] == method
    assert scored.schema["scores"].metadata == {"ml_attr": {"num_attrs": 2}}
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), expected, rtol=1e-9)
model.save(str(Path("model").resolve()))
assert PCAModel.load(str(Path("model").resolve())).summary == model.summary
spark.stop()
