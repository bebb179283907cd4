"""PLINK's filesets, against the definition of its PCA."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from biology import calls, standardized, write_fileset
from eigenstream import PCA
from support import close, lapack, save, scores

CALLS = calls()
IDS = np.arange(330)


def expected(counts):
    return lapack(standardized(counts))[:3]


@pytest.mark.parametrize("method", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("people", [69, 300])
def test_every_route_gives_plinks_pca(es, method, people):
    counts = calls(people)
    bed = write_fileset("a", counts)
    summary = es.fit(bed, "-k", 3, "--method", method, "-o", "m")
    close(summary["explained_variance"], expected(counts), 1e-5)
    close(summary["total_variance"], lapack(standardized(counts)).sum(), 1e-5)
    es("transform", "m", bed, "--missing", "mean", "-o", "y.parquet")
    assert list(pd.read_parquet("y.parquet").iloc[3, :2]) == ["fam1", "p3"]
    close(scores("y.parquet"), standardized(counts) @ PCA.load("m").components_.T, 0, 1e-4)


@pytest.mark.parametrize("method", ["covariance", "gram", "krylov"])
def test_other_steps_see_the_same_numbers_as_in_a_plain_matrix(es, method):
    counts = np.where(np.arange(70)[:, None] % 9 == 0, CALLS, np.nan_to_num(CALLS))
    write_fileset("a", counts), save("a.npy", counts)
    for flags in [
        ("--scale", "none", "--missing", "drop"),
        ("--standardize", "--missing", "mean", "--clip", 2),
    ]:
        packed, plain = (
            es.variances(name, "-k", 3, "--method", method, *flags) for name in ("a.bed", "a.npy")
        )
        close(packed, plain, 1e-5)


def test_only_the_autosomes_count(es):
    chromosomes = np.array(["1", "chr22", "XY", "25", "0", "X", "chrY", "MT", "23", "26"])[IDS % 10]
    summary = es.fit(write_fileset("a", CALLS, chromosomes=chromosomes), "-k", 3)
    close(summary["explained_variance"], expected(CALLS[:, IDS % 10 < 5]), 1e-5)
    assert "autosomes" in str(summary["notes"])


def test_lists_of_people_and_variants(es):
    bed, people, variants = write_fileset("a", CALLS), np.arange(70) % 5 > 0, IDS % 3 > 0
    save("keep.txt", "".join(f"fam{i // 2}\tp{i}\n" for i in np.flatnonzero(people)))
    save("remove.txt", "".join(f"p{i}\r\n" for i in np.flatnonzero(~people)))
    save("extract.txt", "".join(f"rs{j}\n" for j in IDS[variants]))
    save("exclude.txt", "".join(f"rs{j}\n" for j in IDS[~variants]))
    for flags in [
        ("--rows", "keep.txt", "--features", "extract.txt"),
        ("--exclude-rows", "remove.txt", "--exclude-features", "exclude.txt"),
    ]:
        for method in ("gram", "krylov"):
            found = es.variances(bed, "-k", 3, "--method", method, *flags)
            close(found, expected(CALLS[people][:, variants]), 1e-5)
    close(es.variances(bed, "-k", 3, "--where", "SEX=2"), expected(CALLS[1::2]), 1e-5)
    es.fails("fit", bed, "--rows", "extract.txt", saying=["extract.txt", "rs1"])
    os.truncate("extract.txt", 1 << 30)
    es.fails("fit", bed, "--features", "extract.txt", saying=["extract.txt", "1 GiB"])


def test_filesets_are_joined_by_variants_and_stacked_by_people(es):
    Path("parts").mkdir()
    for first in (0, 35):
        for chromosome, ids in enumerate(np.array_split(IDS, 3), 1):
            write_fileset(
                f"parts/{first}_chr{chromosome}", CALLS[first : first + 35, ids], ids, "AG", chromosome, first
            )
    summary = es.fit("parts", "-k", 3)
    assert (summary["rows"], summary["features"]) == (70, 330)
    close(summary["explained_variance"], expected(CALLS), 1e-5)
    write_fileset("a", CALLS), write_fileset("b", CALLS), write_fileset("c", CALLS, IDS + 330, first_person=1)
    es.fails("fit", "a.bed", "b.bed", saying="count twice")
    es.fails("fit", "a.bed", "c.bed", saying="same people")


def test_another_cohort_is_matched_by_id_and_allele(es):
    reference, new = CALLS[:50], CALLS[50:]
    es.fit(write_fileset("a", reference), "-k", 3, "--missing", "mean", "-o", "m")
    components = PCA.load("m").components_
    order, swapped = np.random.default_rng(0).permutation(330), IDS % 4 == 0
    turned, alleles = np.where(swapped, 2 - new, new), np.where(swapped, "GA", "AG")
    write_fileset("b", turned[:, order], order, alleles[order])
    assert es.json("transform", "m", "b.bed", "-o", "b.parquet")["overlap"]["swapped"] == swapped.sum()
    close(scores("b.parquet"), standardized(new, reference) @ components.T, 0, 1e-4)

    alleles[11] = "AC"
    write_fileset("c", turned[:, 10:], IDS[10:], alleles[10:])
    es.fails("transform", "m", "c.bed", "-o", "c.parquet", saying=["c.bed", "rs0", "--allow-absent"])
    overlap = es.json("transform", "m", "c.bed", "-o", "c.parquet", "--allow-absent")["overlap"]
    assert [overlap[key] for key in ("matched", "absent", "mismatched")] == [319, 10, 1]
    usable = (IDS >= 10) & (IDS != 11)
    close(scores("c.parquet"), (standardized(new, reference) * usable) @ components.T, 0, 1e-4)


def test_python_opens_a_fileset_by_its_prefix():
    write_fileset("a", CALLS)
    close(PCA(3).fit("a").explained_variance_, expected(CALLS), 1e-5)


@pytest.mark.parametrize(
    ("name", "change", "saying"),
    [
        ("a.fam", lambda lines: lines[:-5], ".fam"),
        ("a.fam", lambda lines: lines[:-1], "more people"),
        ("a.fam", lambda lines: [*lines, b"f new 0 0 1 -9\n"], "fewer people"),
        ("a.fam", lambda lines: [b"f p\n", *lines[1:]], "line 1"),
        ("a.bim", lambda lines: lines[1:], "329 variants"),
        ("a.bed", lambda lines: [b"".join(lines)[:-1]], "bytes"),
        ("a.bed", lambda lines: [b"l\x1b\x00" + b"".join(lines)[3:]], "--make-bed"),
    ],
)
def test_files_that_do_not_belong_together(plain, name, change, saying):
    write_fileset("a", CALLS)
    save(name, b"".join(change(Path(name).read_bytes().splitlines(keepends=True))))
    plain.fails("fit", "a.bed", "-k", 2, saying=["a.bed", saying])


def test_other_formats_are_refused_with_their_conversion(plain):
    plain.fails("fit", save("a.bgen", bytes(20)), saying="plink2 --bgen")
    plain.fails("fit", save("a.pvar", "1 rs1 0 5 A G\n"), saying=".pgen")
    write_fileset("b", CALLS), Path("b.bim").unlink()
    plain.fails("fit", "b.bed", saying="b.bim")
