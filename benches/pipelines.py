"""The benchmarks of the Python package, of Spark, and of reading over a network."""

import os
import re
import sys
import threading
import time
import timeit
from collections.abc import Callable
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from inputs import EMBED, TABLE, WIDE, Inputs, Matrix, as_table
from measure import ENVIRONMENT, Rows, in_turns, ours, peer, table, warm


def python(inputs: Inputs) -> None:
    def rows() -> Rows:
        for name, shape, job in [
            ("table", TABLE, "fit"),
            ("embed", EMBED, "fit"),
            ("wide", WIDE, "fit"),
            ("embed", EMBED, "partial_fit"),
        ]:
            commands = [
                peer("in_memory", package, job, warm(inputs.npy(shape)), shape.kept)
                for package in ("eigenstream", "sklearn.decomposition")
            ]
            a, b = in_turns(*commands, rounds=1)
            errors = [
                np.abs(timing.printed["explained_variance"] / inputs.variances(shape) - 1).max()
                for timing in (a, b)
            ]
            yield [
                name,
                job,
                f"{a.seconds:.2f}",
                f"{b.seconds:.2f}",
                f"{b.seconds / a.seconds:.1f}x",
                *(f"{error:.0e}" for error in errors),
            ]

    table(["Array", "Method", "Ours, s", "scikit-learn, s", "Ratio", "Our error", "Its error"], rows())
    table(["Features", "k", "Ours, microseconds", "scikit-learn", "Ratio"], one_vector(inputs))


def one_vector(inputs: Inputs) -> Rows:
    import eigenstream
    import sklearn.decomposition

    for shape in (TABLE, EMBED):
        x = np.array(inputs.matrix(shape)[:5000])
        calls = [
            partial(package.PCA(shape.kept).fit(x).transform, x[:1])
            for package in (eigenstream, sklearn.decomposition)
        ]
        a, b = (1e3 * min(timeit.repeat(call, number=1000, repeat=7)) for call in calls)
        yield [shape.width, shape.kept, f"{a:.0f}", f"{b:.0f}", f"{b / a:.1f}x"]


def timed(fit: Callable[[], object]) -> float:
    started = time.perf_counter()
    fit()
    return time.perf_counter() - started


def spark(inputs: Inputs) -> None:
    import eigenstream.spark
    from pyspark.ml import feature, functions
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = SparkSession.builder.master("local[*]").config("spark.driver.memory", "8g")
    session = (
        builder.config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )

    def rows() -> Rows:
        for name, shape, groups in [("table-parquet", TABLE, 16), ("embed-parquet", EMBED, 24)]:
            frame = session.read.parquet(str(warm(inputs.parquet(shape, groups))))
            if shape == EMBED:
                estimator, vectors = (
                    eigenstream.spark.PCA(shape.kept, "vector"),
                    frame.select(functions.array_to_vector(frame["vector"]).alias("v")),
                )
            else:
                estimator, vectors = (
                    eigenstream.spark.PCA(shape.kept, frame.columns),
                    feature.VectorAssembler(inputCols=frame.columns, outputCol="v").transform(frame),
                )
            seconds = min(timed(partial(estimator.fit, frame)) for _ in range(2))
            theirs = timed(partial(feature.PCA(k=shape.kept, inputCol="v").fit, vectors))
            yield [name, f"{seconds:.1f}", f"{theirs:.1f}", f"{theirs / seconds:.1f}x"]

    table(["Workload", "Ours, s", "MLlib, s", "Ratio"], rows())
    session.stop()


class Store(ThreadingHTTPServer):
    """As little of S3 as reading takes, so that the server costs next to nothing."""

    request_queue_size = 256

    def __init__(self, folder: Path, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), Answer)
        self.folder, self.delay = folder, delay
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Answer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Store

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        path = self.server.folder / self.path.removeprefix("/bucket/")
        size = path.stat().st_size
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{size - 1}")))
        self.send_response_only(206 if "Range" in self.headers else 200)
        headers = {
            "Content-Length": last + 1 - first,
            "Content-Range": f"bytes {first}-{last}/{size}",
            "ETag": '"1"',
            "Last-Modified": self.date_time_string(0),
        }
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with path.open("rb") as file:
                self.connection.sendfile(file, first, last + 1 - first)

    do_HEAD = do_GET


def store(inputs: Inputs) -> None:
    half: Matrix = inputs.matrix(TABLE)[:2_000_000]
    paths = [
        inputs.made(
            "half.parquet", lambda path: pq.write_table(as_table(half), path, row_group_size=250_000)
        ),
        inputs.made("half.npy", lambda path: np.save(path, half)),
        inputs.parquet(EMBED, 24),
    ]
    ports = [Store(inputs.folder, delay).server_port for delay in (0, 0.05)]
    ENVIRONMENT.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy")

    def rows() -> Rows:
        for path in map(warm, paths):
            fit = ours("fit", f"s3://bucket/{path.name}", "-k", 10)
            near, far = in_turns(
                *(["env", f"AWS_ENDPOINT_URL_S3=http://127.0.0.1:{port}", *fit] for port in ports)
            )
            size = f"{path.stat().st_size / 1e9:.1f} GB {path.suffix}"
            yield [
                size,
                f"{near.seconds:.2f}",
                f"{far.seconds:.2f}",
                f"{far.seconds / near.seconds:.2f}x",
                f"{far.megabytes:.0f}",
            ]

    table(["Object", "No delay, s", "50 ms a request, s", "Ratio", "MB"], rows())
