"""An option is applied or refused, and an error advises only what can be done."""

import numpy as np
import pandas as pd
import pytest
from eigenstream import PCA
from support import close, exact, lapack, named, rows, save, scores

X = rows(80, 4)


@pytest.mark.parametrize(
    "flags",
    [
        ("--delimiter", ";"),
        ("--no-header",),
        ("--encoding", "latin1"),
        ("--width", 4),
        ("--first-index", 1),
        ("--autosomes", 26),
        ("--annotations", "c0"),
        ("--repeated-times",),
    ],
)
def test_an_option_of_another_format(plain, flags):
    plain.fails("fit", save("x.parquet", X), *flags, saying=flags[0])


def test_options_for_reading_need_one_file_that_takes_them(plain):
    pd.DataFrame(named(X)).to_csv("x.csv", sep=";", index=False)
    assert plain.fit("x.csv", save("x.parquet", X), "--delimiter", ";", "-o", "m")["rows"] == 160
    plain("accumulate", "x.csv", "-o", "state")
    for flag in ("--transpose", "--header", "--allow-absent"):
        plain.fails("fit", "state", flag, saying=[flag, "state"])
    plain("fit", "state", "--config", save("job.toml", 'delimiter = ";"\nseed = 3\n'))
    plain.fails(
        "fit", "state", "--config", save("job.toml", '[fit]\ndelimiter = ";"\n'), saying="--delimiter"
    )
    pca = PCA(options={"delimiter": ";"}).fit("x.csv")
    close(pca.transform("x.parquet"), pca.transform("x.csv"))
    plain.fails("report", "m", "--transpose", "-o", "page.html", saying="input", status=2)
    plain.fails("fit", "x.csv", "--seed", 3, saying="--seed", status=2)
    plain.fails("transform", "m", "x.csv", "--verbatim", "-o", "y.parquet", saying="--verbatim", status=2)
    plain.fails("fit", "x.csv", "--standardize", "--align", "m", saying=["--standardize", "--align"])


def test_transform_advises_only_its_own_flags(plain):
    plain("fit", save("x.npy", X), "-o", "m")
    save("gap.npy", np.where(X > 1, np.nan, X))
    assert "--exclude" in plain.attempt("fit", "gap.npy")[2]
    said = plain.attempt("transform", "m", "gap.npy", "-o", "y.csv")[2]
    assert "--missing drop" in said and "--exclude" not in said
    assert "--" not in plain.attempt("evaluate", "m", "gap.npy")[2]


def test_lists_and_weights_as_people_keep_them(plain):
    save("x.parquet", X)
    for text in (
        "c1 \rc3 \r",
        "c1\tdrifts, since May\nc3\n",
        '"c1","old"\r\n"c3",""\r\n',
        "c1  # noisy\nc3 too",
    ):
        assert plain.fit("x.parquet", "--features", save("list", text))["feature_names"] == ["c1", "c3"]
    for text in (
        "name,weight,remark\nc0 ,1,as is\nc1,2,\nc2,3,\nc3,4,as is\n",
        "name\tweight\tremark\rc0\t1\t\rc1\t2 \t\rc2\t3\t\rc3\t4\t\r",
    ):
        close(
            plain.variances("x.parquet", "--column-weights", save("w.csv", text)),
            lapack(X * np.sqrt([1, 2, 3, 4])),
        )
    assert plain.fit("--files-from", save("files", "x.parquet \r"))["rows"] == 80


@pytest.mark.parametrize(("count", "passes"), [(60, None), (40_000, 1)])
def test_unit_rows_of_float32(plain, count, passes):
    """Rows that hardly differ need float64, and others of the same number still take one pass."""
    spread = rows(count, 40)
    for x in ((spread * 1e-4 + 20).astype("f4"), spread.astype("f4")):
        unit = x / np.linalg.norm(x.astype("f8"), axis=1, keepdims=True)
        summary = plain.fit(save("x.npy", x), "--normalize", "-k", 8, "-o", "m")
        close(summary["explained_variance"], (exact if count < 100 else lapack)(unit)[:8], 1e-5)
        plain("transform", "m", "x.npy", "-o", "y.parquet")
        close(scores("y.parquet").astype("f8").var(axis=0, ddof=1), summary["explained_variance"], 1e-5)
    assert passes is None or summary["passes"] == passes


def test_frames_whose_labels_are_numbers():
    frame = pd.DataFrame(X, columns=[400.0, 410.5, 420.0, 430.0])
    pca, expected = PCA(2).fit(frame), PCA(2).fit_transform(X)
    pca.save("m")
    assert not hasattr(pca, "feature_names_in_")
    for rows_given in (frame.iloc[:, ::-1], X, pd.DataFrame(X)):
        close(pca.transform(rows_given), expected, atol=1e-12)
    close(PCA.load("m").transform(frame.iloc[:, ::-1]), expected, atol=1e-12)
    close(PCA(2).fit(pd.DataFrame(X)).transform(pd.DataFrame(X)[[2, 0, 3, 1]]), expected, atol=1e-12)
    close(
        PCA(2).partial_fit(frame[:30]).partial_fit(frame.iloc[30:, ::-1]).explained_variance_, lapack(X)[:2]
    )
    with pytest.raises(ValueError, match="430"):
        pca.transform(frame.rename(columns={430.0: 440.0}))


def test_byte_order_and_the_byte_of_true():
    whole = (X * 300).astype(">i2")
    for frame in (
        pd.DataFrame(whole),
        pd.DataFrame(named(whole)),
        pd.DataFrame(named(whole)).astype({"c1": "f8"}),
    ):
        close(PCA().fit(frame).explained_variance_, lapack(whole))
    truths = ((X > 0) * np.uint8(255)).view(bool)
    for holder in (truths, pd.DataFrame(named(truths)), truths.reshape(80, 2, 2)):
        close(PCA().fit(holder).explained_variance_, lapack(X > 0))
