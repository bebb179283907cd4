"""Unit lengths, samples, and `evaluate` against FAISS's exact search."""

import faiss
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.preprocessing import normalize
from support import close, lapack, lists, named, rows, save

X = (rows(500, 24, 1e-3) + 0.3) * np.geomspace(0.1, 10, 500)[:, None]


@pytest.mark.parametrize("method", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("name", ["x.npy", "x.parquet", "x.npz"])
def test_rows_and_scores_at_unit_length(es, name, method):
    x = X[:90] * (np.random.default_rng(0).random((90, 24)) < 0.25)
    x[3] = 0
    unit, x[5], x[6] = normalize(x), x[5] * 1e200, x[6] * 1e-200
    summary = es.fit(
        save(name, x), "-k", 6, "--normalize", "--normalize-output", "--whiten", "--method", method, "-o", "m"
    )
    close(summary["explained_variance"], lapack(unit)[:6], 1e-6 if method == "krylov" else 1e-9)
    model = load_file("m")
    es("transform", "m", name, "-k", 4, "-o", "y.npy")
    close(
        np.load("y.npy"),
        normalize(
            ((unit - model["mean"]) @ model["components"].T / np.sqrt(model["explained_variance"]))[:, :4]
        ),
        atol=1e-9,
    )


def test_what_unit_lengths_rule_out(plain):
    save("x.npy", X.astype("f4")), save("y.npy", X)
    plain("accumulate", "x.npy", "--normalize", "-o", "unit"), plain("accumulate", "y.npy", "-o", "raw")
    close(plain.variances("unit", "-o", "m"), lapack(normalize(X)), 1e-5)
    assert plain.json("show", "m")["normalize"]
    plain.fails("merge", "unit", "raw", "-o", "both", saying="--normalize")
    plain.fails("fit", "raw", "--normalize", saying="can't be changed")
    plain.fails("fit", "x.npy", "--normalize", "--missing", "mean", saying="gaps", status=2)
    plain("fit", "x.npy", "--normalize-output", "-o", "m"), plain("transform", "m", "x.npy", "-o", "z.npy")
    plain.fails("inverse", "m", "z.npy", "-o", "back.npy", saying="no inverse")
    gap = X.copy()
    gap[3, 7] = np.nan
    plain.fails("fit", save("gap.npy", gap), "--normalize", saying="'7'")


@pytest.mark.parametrize("kind", ["npy", "parquet", "arrow", "npz", "csv"])
def test_a_sample_is_seeded_exact_in_size_and_spread_over_all_files(es, kind):
    # Each row has a column of its own, so the means tell which rows were drawn, and how often.
    x = np.eye(300)
    for part, (start, end) in enumerate([(0, 100), (100, 130), (130, 300)]):
        save(
            f"parts/{part}.{kind}",
            pd.DataFrame(named(x[start:end])).to_csv(index=False) if kind == "csv" else x[start:end],
        )

    def drawn(*flags):
        summary = es.fit("parts", "-k", 1, "-o", "m", *flags)
        return (load_file("m")["mean"] * summary["rows"]).round(6)

    first = drawn("--sample", 90)
    assert sorted(first) == [0] * 210 + [1] * 90 and all(
        15 <= third.sum() <= 45 for third in np.split(first, 3)
    )
    assert (drawn("--sample", 90, "--threads", 1, "--method", "covariance") == first).all()
    assert (drawn("--sample", 90, "--seed", 1) != first).any() and (drawn("--sample", 999) == 1).all()


def test_a_sample_names_the_true_row_and_refuses_a_pipe(plain):
    x = rows(200_000, 3)
    close(plain.variances(save("x.parquet", x, row_group_size=50_000), "--sample", 20_000), lapack(x), 0.05)
    x[150_000:, 1] = np.nan
    plain.fails("fit", save("x.npy", x), "--sample", 199_999, saying="row 1500")
    plain.fails("fit", "-", "--sample", 9, stdin=b"a\n1\n2\n", saying="pipe", status=2)


def neighbours(points, metric):
    points = np.ascontiguousarray(normalize(points) if metric == "cosine" else points, "f4")
    index = (faiss.IndexFlatIP if metric == "cosine" else faiss.IndexFlatL2)(points.shape[1])
    index.add(points)
    return [
        [other for other in found if other != row][:10]
        for row, found in enumerate(index.search(points, 11)[1])
    ]


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("flags", ["", "--whiten --standardize", "--normalize --normalize-output"])
def test_evaluate_agrees_with_faiss(es, metric, flags):
    es("fit", save("train.npy", X[::2]), "-k", 12, "-o", "m", *flags.split())
    found = es.json("evaluate", "m", save("x.parquet", {"v": lists(X)}), "-k", "12,4", "--metric", metric)
    x, model = normalize(X) if "--normalize" in flags else X, load_file("m")
    truth, z = neighbours(x, metric), (x - model["mean"]) / model["scale"]

    def recall(points):
        return np.mean(
            [len({*a} & {*b}) / 10 for a, b in zip(truth, neighbours(points, metric), strict=True)]
        )

    assert (found["rows"], found["sample"], [result["k"] for result in found["results"]]) == (
        500,
        500,
        [4, 12],
    )
    for result in found["results"]:
        k, axes = result["k"], model["components"][: result["k"]]
        es("transform", "m", "x.parquet", "-k", k, "-o", "y.npy")
        residual = z - z @ axes.T @ axes
        close(result["reconstruction_error"], (residual**2).sum(axis=1).mean())
        close(result["explained_variance_ratio"], 1 - (residual**2).sum() / (z**2).sum())
        close(
            [result["recall_at_10"], result["truncation_recall_at_10"]],
            [recall(np.load("y.npy")), recall(x[:, :k])],
            atol=1e-3,
        )


def test_evaluate_on_sparse_gappy_and_repeated_rows(es):
    x = np.repeat(X[:40] * (X[:40] > 0.5), 15, axis=0)
    x[7, 2] = np.nan
    es("fit", save("x.npy", x), "--missing", "drop", "-o", "m")
    flags = ("--sample", 200, "--metric", "euclidean")
    dense, sparse = (
        es.json("evaluate", "m", "x.npy", *flags),
        es.json("evaluate", "m", save("x.npz", x), *flags, "--threads", 1),
    )
    assert (dense["rows"], dense["rows_dropped"], dense["sample"]) == (599, 1, 200)
    close(pd.DataFrame(dense["results"]), pd.DataFrame(sparse["results"]), atol=2e-3)
    assert [result["k"] for result in dense["results"]] == [1, 2, 4, 8, 16, 24] and dense["results"][-1][
        "recall_at_10"
    ] == 1
    assert "Recall" in es("evaluate", "m", "x.npy")
    es.fails("evaluate", "m", "x.npy", "-k", 25, saying="24")
