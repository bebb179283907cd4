"""Drives the built binary, makes inputs, and holds the independent references."""

import json
import os
import re
import subprocess
from pathlib import Path

import mpmath
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

ROOT = Path(__file__).resolve().parent.parent
BINARY = os.environ.get("EIGENSTREAM", str(ROOT / "target/release/eigenstream"))


class Program:
    def __init__(self, flags):
        self.flags = flags

    def command(self, *args):
        return [BINARY, *map(str, [*args, *self.flags])]

    def attempt(self, *args, stdin=b"", env=None):
        done = subprocess.run(self.command(*args), input=stdin, capture_output=True, timeout=120, env=env)
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    def __call__(self, *args, **options):
        status, out, err = self.attempt(*args, **options)
        assert status == 0, err
        return out

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options))

    def fit(self, *args, **options):
        return self.json("fit", *args, **options)

    def variances(self, *args, **options):
        return np.array(self.fit(*args, **options)["explained_variance"])

    def fails(self, *args, saying, status=1, **options):
        found, _, err = self.attempt(*args, **options)
        assert found == status and "internal error" not in err, (found, err)
        assert status == 2 or len(err.strip().splitlines()) == 1, err
        for words in [saying] if isinstance(saying, str) else saying:
            assert words in err, err


def close(found, expected, rtol=1e-9, atol=0.0):
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=rtol, atol=atol)


def lapack(x):
    """The variances of well-conditioned rows."""
    x = np.asarray(x, float)
    return np.linalg.svd(x - x.mean(axis=0), compute_uv=False) ** 2 / (len(x) - 1)


def residuals(x, design):
    """What least squares on a constant and the columns of a `design` leaves."""
    x, design = np.asarray(x, float), np.asarray(design, float).reshape(len(x), -1)
    x, design = x - x.mean(axis=0), design - design.mean(axis=0)
    return x - design @ np.linalg.lstsq(design, x, rcond=1e-12)[0]


def exact(x, center=True, standardize=False):
    """The variances of the numbers as stored: whole-number sums, then 100-digit eigenvalues."""
    ratios = [[value.as_integer_ratio() for value in row] for row in np.asarray(x).tolist()]
    unit = max(below for row in ratios for _, below in row)
    whole = np.array([[above * (unit // below) for above, below in row] for row in ratios], dtype=object)
    if len(whole) < whole.shape[1] and center and not standardize:
        n, centred = len(whole), len(whole) * whole - whole.sum(axis=0)
        with mpmath.workdps(100):
            gram = mpmath.matrix(centred.dot(centred.T).tolist()) / (unit**2 * n**2 * (n - 1))
            return np.array(sorted(map(float, mpmath.eigsy(gram, eigvals_only=True)), reverse=True))
    (n, d), sums = whole.shape, whole.sum(axis=0)
    about_zero = n * whole.T.dot(whole)
    about_mean = about_zero - np.outer(sums, sums)
    with mpmath.workdps(100):
        matrix = mpmath.matrix((about_mean if center else about_zero).tolist())
        units = [about_mean[j, j] if standardize else unit**2 * n * (n - 1) for j in range(d)]
        scaling = mpmath.diag([1 / mpmath.sqrt(value) for value in units])
        values = mpmath.eigsy(scaling * matrix * scaling, eigvals_only=True)
        return np.array(sorted(map(float, values), reverse=True))


def rows(n, d, smallest=0.05, seed=1):
    """Gaussian rows whose variances fall evenly in logarithm from 1, along random axes."""
    random = np.random.default_rng([seed, n, d])
    axes, _, _ = np.linalg.svd(random.normal(size=(d, d)))
    return random.normal(scale=np.sqrt(np.logspace(0, np.log10(smallest), d)), size=(n, d)) @ axes


def named(x):
    return {f"c{j}": np.ascontiguousarray(column) for j, column in enumerate(x.T)}


def lists(x, kind=None):
    fixed = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
    return fixed if kind == "fixed" else fixed.cast((kind or pa.list_)(fixed.type.value_type))


def spark_vectors(x):
    """The rows of a CSR matrix, as Spark stores them."""
    fields = {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
    found = [{"type": 0, "size": x.shape[1], "indices": row.indices, "values": row.data} for row in x]
    return pa.array(found, pa.struct(fields))


def save(name, data, **options):
    """Writes a matrix or a dict of columns in the format that `name` ends in."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(data, str | bytes):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    elif path.suffix == ".npy":
        np.save(path, data)
    elif path.suffix == ".npz":
        scipy.sparse.save_npz(path, scipy.sparse.csr_array(data))
    else:
        table = pa.table(named(data) if isinstance(data, np.ndarray) else data)
        if path.suffix == ".parquet":
            pq.write_table(table, path, **options)
        else:
            batch_rows = options.pop("batch_rows", None)
            start = pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream
            with start(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
                writer.write_table(table, batch_rows)
    return path


def scores(path):
    table = pq.read_table(path)
    return np.column_stack([table[name] for name in table.column_names if name.startswith("pc")])


def fenced(page, language):
    """The blocks of code on a page of the docs."""
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    return re.findall(
        r"^    ((?:cat .* \| )?eigenstream (?:.*\\\n)*.*)$", (ROOT / page).read_text(), re.MULTILINE
    )


def shell(*command, env=os.environ):
    env = dict(env, PATH=f"{Path(BINARY).parent}{os.pathsep}{os.environ['PATH']}")
    return subprocess.run(["sh", *command], env=env).returncode


def visible(folder="."):
    """Every file below `folder` that a reader of it would see, with its bytes."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in files if "_eigenstream" not in path.parts}
