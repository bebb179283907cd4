"""The formats, filters, pruning and projection of a cohort, against plink2 and the definitions."""

import gzip
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from biology import calls, linked_calls, plink, standardized, write_fileset, write_vcf
from eigenstream import PCA
from support import close, lapack, save, scores

FORMATS = {
    "b.pgen": ["--make-pgen"],
    "b.vcf": ["--export", "vcf"],
    "b.vcf.gz": ["--export", "vcf", "bgz"],
    "b.bcf": ["--export", "bcf"],
}
CALLS = calls()
LINKED = linked_calls(150, 1500)
TESTS = "maf>=0.053 and missing<=0.1"
PRUNE = ("--prune", 0.2, "--prune-window", 40)


def spelt(first, second, mark="/"):
    return np.strings.add(np.strings.add(first.astype(str), mark), second.astype(str))


def fields_of(counts):
    return np.where(
        np.isnan(counts), "./.", np.array(["0/0", "0/1", "1/1"])[np.nan_to_num(counts).astype(int)]
    )


def matrix_of(program, name):
    """The cells that are read, as the scores of a model that carries them."""
    program.fit(name, "-k", 1, "--missing", "mean", "-o", "m")
    program("transform", "m", name, "--keep", "rs*", "-o", "cells.parquet")
    return pd.read_parquet("cells.parquet").filter(like="rs").to_numpy()


def record_kinds(name, variants):
    stored = np.fromfile(name, "u1")
    kinds = stored[20:]
    return set(kinds[:variants] if stored[11] & 4 else np.c_[kinds & 15, kinds >> 4].ravel()[:variants])


def kept(summary):
    return [int(name[2:]) for name in summary["feature_names"]]


def pruned(counts, candidates, limit=0.2, window=40):
    """The definition, one variant after another."""
    squares, places = pd.DataFrame(counts[:, candidates]).corr().to_numpy() ** 2, []
    for place in np.flatnonzero(np.nanstd(counts[:, candidates], axis=0) > 0):
        if not any(squares[place, other] > limit for other in places if place - other < window):
            places.append(place)
    return list(np.asarray(candidates)[places])


def passing(counts):
    frequency = np.nanmean(counts, axis=0) / 2
    return np.flatnonzero(
        (np.minimum(frequency, 1 - frequency) >= 0.053) & (np.isnan(counts).mean(axis=0) <= 0.1)
    )


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("people", [255, 256, 1301])
def test_every_form_of_record_gives_the_calls(plain, name, people):
    random, counts = np.random.default_rng(people), linked_calls(people, 240)
    for variant, usual in zip(range(0, 240, 5), [0, 2, np.nan, 1] * 12, strict=True):
        counts[random.random(people) < random.choice([0.9, 0.995]), variant] = usual
    counts[:, 2::20] = 2 - counts[:, 1::20]
    counts[:, 3::20] = random.choice([0, 2], (people, 12))
    counts[0] = np.nan_to_num(counts[0])
    write_fileset("a", counts)
    plink("--bfile", "a", *FORMATS[name], "--out", "b")
    assert name != "b.pgen" or record_kinds(name, 240) == {0, 1, 2, 3, 4, 6, 7}
    np.testing.assert_array_equal(matrix_of(plain, name), counts)


@pytest.mark.parametrize("flags", [["format=2"], ["vzs"]])
def test_other_layouts_of_a_pgen(es, flags):
    write_fileset("a", CALLS)
    plink("--bfile", "a", "--make-pgen", *flags, "--out", "b")
    close(es.variances("b", "-k", 3), es.variances("a", "-k", 3), 1e-6)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_of_many_batches_and_blocks(plain, name):
    counts = np.tile(linked_calls(60, 700), 100)
    write_fileset("a", counts)
    plink("--bfile", "a", *FORMATS[name], "--out", "b")
    save("some.txt", "".join(f"rs{j}\n" for j in range(1, 70_000, 13)))
    for flags in [(), ("--features", "some.txt"), PRUNE]:
        ours, theirs = (plain.fit(source, "-k", 2, *flags) for source in (name, "a.bed"))
        assert ours["feature_names"] == theirs["feature_names"]
        assert ours["explained_variance"] == theirs["explained_variance"]


@pytest.mark.parametrize("method", ["covariance", "gram", "krylov"])
def test_dosages_beside_calls_and_phases(es, method):
    random, counts = np.random.default_rng(1), np.nan_to_num(calls(300, 90))
    share = np.tile([0, 0.01, 0.5, 1, 1, 0.3], 15)
    dosages = np.where(
        random.random(counts.shape) < share, abs(counts - random.integers(1, 99, counts.shape) / 1024), counts
    )
    is_phased = random.random(counts.shape) < np.tile([0, 1, 0.5, 1, 0], 18)
    fields = np.where(is_phased, np.strings.replace(fields_of(counts), "/", "|"), fields_of(counts))
    fields = np.strings.add(np.strings.add(fields, ":"), dosages.astype(str))
    fields[5, 3::6], dosages[5, 3::6] = "./.:.", np.nan
    write_vcf("a.vcf", fields, keys="GT:DS")
    plink("--vcf", "a.vcf", "dosage=DS", "--make-pgen", "--out", "b")
    assert {kind & 0x70 for kind in record_kinds("b.pgen", 90)} >= {0, 0x10, 0x20, 0x30, 0x40, 0x60, 0x70}
    np.testing.assert_array_equal(matrix_of(es, "b.pgen"), dosages)
    close(
        es.variances("b.pgen", "-k", 3, "--method", method, "--missing", "mean"),
        lapack(standardized(dosages))[:3],
        1e-5,
    )
    # The calls of a VCF come first, as in plink2. Its dosages count only where it has no calls.
    np.testing.assert_array_equal(matrix_of(es, "a.vcf"), np.where(np.isnan(dosages), np.nan, counts))
    write_vcf("c.vcf", np.where(np.isnan(dosages), ".", dosages.astype(str)), keys="DS")
    np.testing.assert_array_equal(matrix_of(es, "c.vcf"), dosages)


@pytest.mark.parametrize("name", ["a.vcf", "b.pgen", "b.bcf"])
@pytest.mark.parametrize("method", ["covariance", "gram", "krylov"])
def test_haploid_calls_half_calls_and_several_alleles_as_plink_has_them(es, name, method):
    random, alleles = np.random.default_rng(2), np.tile([2, 3, 2, 4, 5, 6, 7, 2, 18, 19], 8)
    rare = np.tile([0.02, 1, 0.3], 27)[:80]
    drawn = [
        random.choice(count, (2, 400), p=np.r_[1, 1, [share] * (count - 2)] / (2 + share * (count - 2)))
        for count, share in zip(alleles, rare, strict=True)
    ]
    first, second = np.stack(drawn, axis=2)
    first[:130, ::3] = 1
    fields = np.where(np.arange(400)[:, None] % 2, spelt(first, second), spelt(first, second, "|"))
    fields[7], fields[8, ::9], fields[9, ::8], fields[10, ::7] = first[7].astype(str), "./1", ".", "0|."
    alternatives = [",".join("A" + "C" * length for length in range(1, count)) for count in alleles]
    write_vcf("a.vcf", np.strings.add(fields, ":12"), alternatives, "GT:DP", ids=["."] * 80)
    source = ("--vcf", "a.vcf", "--vcf-half-call", "missing")
    plink(*source, "--make-pgen", "--out", "b"), plink(*source, "--export", "bcf", "--out", "b")
    plink(*source, "--pca", 3, "meanimpute", "--out", "p")
    found = es.variances(name, "-k", 3, "--method", method, "--missing", "mean", "-o", "m")
    close(found, np.loadtxt("p.eigenval") * 80 / 399, 1e-4)
    es("transform", "m", "b.pgen", "--missing", "mean", "-o", "y.eigenvec")
    ours, theirs = (pd.read_table(f"{stem}.eigenvec") for stem in "yp")
    assert list(ours) == list(theirs)
    close(abs(ours["PC1"]), abs(theirs["PC1"]), 0, 1e-4)


def test_a_vcf_as_people_save_and_pipe_it(plain):
    text = Path(write_vcf("a.vcf", fields_of(CALLS))).read_bytes()
    expected = lapack(standardized(CALLS))[:3]
    saved = {
        "b.vcf": b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n",
        "c.vcf.gz": gzip.compress(text),
        "d.txt": text[:-1],
    }
    for name, content in saved.items():
        close(plain.variances(save(name, content), "-k", 3), expected, 1e-5)
    assert kept(plain.fit("-", "-k", 3, *PRUNE, stdin=text)) == pruned(CALLS, range(330))


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        (lambda text: text[:-3], "cut short"),
        (lambda text: text[:-5] + "\n", "69 calls"),
        (lambda text: text.replace("\t1/1", "\t1/2", 1), "does not list"),
        (lambda text: text.replace("\t1/1", "\t1/1/0", 1), "diploid"),
        (lambda text: text.replace("\t1/1", "\t1/x", 1), "'1/x'"),
        (lambda text: text.replace("#CHROM", "CHROM"), "#CHROM"),
        (lambda text: text.replace("\t", " "), "tabs"),
    ],
)
def test_a_bad_vcf_is_named(plain, change, saying):
    save("a.vcf", change(Path(write_vcf("a.vcf", fields_of(CALLS))).read_text()))
    plain.fails("fit", "a.vcf", "-k", 2, saying=["a.vcf", saying])


def test_chromosomes_in_files_of_any_format_are_joined(plain):
    write_fileset("a", LINKED, chromosomes=np.arange(1500) // 375 + 1)
    Path("parts").mkdir()
    for number, flags in enumerate(FORMATS.values(), 1):
        plink("--bfile", "a", "--chr", number, "--output-chr", "chrM", "--make-bed", "--out", "one")
        save("one.fam", "".join(f"0 p{i} 0 0 1 -9\n" for i in range(150)))
        plink("--bfile", "one", *flags, "--out", f"parts/chr{number}")
    save("parts/chr3.vcf.gz.tbi", b"TBI")
    ours, theirs = (plain.fit(source, "-k", 3, *PRUNE) for source in ("parts", "a.bed"))
    assert (
        kept(ours)
        == kept(theirs)
        == [j for first in range(0, 1500, 375) for j in pruned(LINKED, range(first, first + 375))]
    )
    close(ours["explained_variance"], theirs["explained_variance"], 1e-6)
    save("parts/chr3.vcf.gz", Path("parts/chr3.vcf.gz").read_bytes()[:-28])
    plain.fails("fit", "parts", "-k", 3, saying=["chr3.vcf.gz", "cut short"])


def test_tests_and_pruning_count_over_the_people_who_are_fitted(es):
    write_fileset("a", LINKED)
    job = ("-k", 2, "--where-feature", TESTS, *PRUNE)
    expected = pruned(LINKED[1::2], passing(LINKED[1::2]))
    summary = es.fit("a.bed", *job, "--where", "SEX=2")
    assert kept(summary) == expected
    close(summary["explained_variance"], lapack(standardized(LINKED[1::2][:, expected]))[:2], 1e-5)
    es.fit("a.bed", *job, "--group-by", "SEX", "-o", "groups")
    assert kept(es.json("show", "groups", "--group", 2)) == expected

    write_fileset("b", LINKED[:71]), write_fileset("c", LINKED[71:], first_person=71)
    assert kept(es.fit("b.bed", "c.bed", *job)) == pruned(LINKED, passing(LINKED))
    in_memory = PCA(2, where_feature=TESTS, prune=0.2, prune_window=40, missing="mean", scale="binomial")
    close(in_memory.fit(LINKED).explained_variance_, es.variances("b.bed", "c.bed", *job), 1e-5)
    close(in_memory.fit("a.bed").explained_variance_, es.variances("b.bed", "c.bed", *job), 1e-5)


def test_a_persons_gaps_are_counted_over_all_variants(es):
    counts = LINKED.copy()
    counts[::10, 1000:] = np.nan
    write_fileset("a", counts)
    job = ("a.bed", "--where", "row.missing<=0.2")
    summary = es.fit(*job, "--where-feature", f"pos<=900 and {TESTS}", "-k", 2, "-o", "m")
    assert kept(summary) == list(passing(counts[np.arange(150) % 10 > 0, :900]))
    es("transform", "m", *job, "--keep", "row.missing", "-o", "y.parquet")
    close(pd.read_parquet("y.parquet")["row.missing"], np.isnan(counts[np.arange(150) % 10 > 0]).mean(axis=1))


@pytest.mark.parametrize("flags", [(), ("--exclude", "rs329")])
def test_a_region_is_left_out_however_its_chromosome_is_spelt(plain, flags):
    write_fileset("a", CALLS, chromosomes=np.array(["chr2", "chr6", "chr10"])[np.arange(330) // 110])
    for test, expected in [
        ("not (chrom=6 and pos>=120 and pos<=200)", [*range(119), *range(200, 329)]),
        ("chrom!=chr6", [*range(110), *range(220, 329)]),
        ("chrom>=6", [*range(110, 329)]),
    ]:
        assert kept(plain.fit("a.bed", "-k", 2, "--where-feature", test, *flags))[: len(expected)] == expected


def test_pruning_keeps_about_as_many_as_plink(plain):
    write_fileset("a", linked_calls(400, 6000))
    for limit in (0.1, 0.2, 0.5):
        plink("--bfile", "a", "--indep-pairwise", 1000, 1, limit, "--out", "p")
        assert plain.fit("a.bed", "-k", 2, "--prune", limit)["features"] >= 0.9 * len(
            Path("p.prune.in").read_text().split()
        )


def test_a_lone_variant_stays_and_a_swapped_copy_goes(es):
    write_fileset(
        "a", np.c_[CALLS[:, 0], 2 - CALLS[:, 0], CALLS[:, 1], CALLS[:, 1]], chromosomes=[1, 1, 1, 2]
    )
    assert kept(es.fit("a.bed", "--prune", 0.5)) == [0, 2, 3]
    write_fileset("b", CALLS, chromosomes=np.arange(330) % 2 + 1)
    es.fails("fit", "b.bed", "--prune", 0.2, saying="together")
    es.fails("fit", save("c.npy", CALLS + 0.5), "--prune", 0.2, saying="0, 1 or 2")
    es.fails("fit", "a.bed", "--prune-window", 5, saying="needs --prune", status=2)


def test_other_ids_and_the_other_strand_are_matched(es):
    reference, new, ids = CALLS[:50], CALLS[50:], np.arange(330)
    alleles = np.array(["AG", "AC", "AT"])[ids % 3]
    es.fit(write_fileset("a", reference, alleles=alleles), "-k", 3, "--missing", "mean", "-o", "m")
    write_fileset("b", new, alleles=np.where(ids < 90, np.array(["TC", "TG", "TA"])[ids % 3], alleles))
    save("b.bim", Path("b.bim").read_text().replace("rs", "chip"))
    overlap = es.json("transform", "m", "b.bed", "-o", "y.parquet")["overlap"]
    assert [overlap[key] for key in ("matched", "renamed", "flipped", "ambiguous")] == [300, 300, 60, 30]
    usable = (ids >= 90) | (ids % 3 < 2)
    close(scores("y.parquet"), (standardized(new, reference) * usable) @ PCA.load("m").components_.T, 0, 1e-4)


def test_plink_takes_the_eigenvectors_as_covariates(plain):
    write_fileset("a", CALLS)
    save("trait.txt", "#FID IID Y\n" + "".join(f"fam{i // 2} p{i} {np.sin(i):.3f}\n" for i in range(70)))
    plain.fit("a.bed", "-k", 3, "-o", "m"), plain("transform", "m", "a.bed", "-o", "y.eigenvec")
    plink("--bfile", "a", "--pheno", "trait.txt", "--covar", "y.eigenvec", "--glm", "--out", "g")
    assert set(pd.read_table("g.Y.glm.linear")["TEST"]) == {"ADD", "PC1", "PC2", "PC3"}
    with pytest.raises(subprocess.CalledProcessError):
        plink("--bfile", "a", "--pheno", "trait.txt", "--covar", "a.bim", "--glm", "--out", "g")


def test_new_people_are_unshrunk(plain):
    counts = calls(500, 12_000)
    counts[:, 2500:] = np.random.default_rng(0).permuted(counts[:, 2500:], axis=0)
    plain.fit(write_fileset("a", counts[:90]), "-k", 2, "-o", "m")
    write_fileset("b", counts[90:], first_person=90)
    spreads = {}
    for name, job in {"fitted": ["a.bed"], "new": ["b.bed"], "unshrunk": ["b.bed", "--unshrink"]}.items():
        notes = str(plain.json("transform", "m", *job, "-o", "y.parquet")["notes"])
        assert name != "new" or "--unshrink" in notes
        spreads[name] = scores("y.parquet").std(axis=0)
    assert (spreads["new"] < 0.85 * spreads["fitted"]).all()
    close(spreads["unshrunk"], spreads["fitted"], 0.06)


def test_the_report_shows_a_linked_region_as_a_spike(plain):
    counts = np.random.default_rng(0).binomial(2, 0.4, (70, 330)).astype(float)
    counts[:, 200:230] = counts[:, [200]]
    plain.fit(write_fileset("a", counts, chromosomes=np.arange(330) // 60 + 1), "-k", 2, "-o", "m")
    plain("report", "m", "-o", "report.html")
    assert "the largest is at 4:2" in Path("report.html").read_text()


def test_the_limit_on_columns_is_on_those_that_are_kept(plain):
    count = 2_100_000
    stored = np.full((count, 2), 0xFF, "u1")
    stored[::500] = np.random.default_rng(0).choice(np.uint8([0xEB, 0xBE, 0x3B, 0xF8, 0x2F]), (4200, 2))
    save("a.bed", b"l\x1b\x01" + stored.tobytes())
    save("a.bim", "".join(f"1 rs{j} 0 {j + 1} A G\n" for j in range(count)))
    save("a.fam", "".join(f"0 p{i} 0 0 0 -9\n" for i in range(8)))
    plain.fails("fit", "a.bed", "-k", 2, saying=["2097152", "--where-feature"])
    assert (
        plain.fit("a.bed", "-k", 2, "--where-feature", "maf>0", "--memory", "128M", "-o", "m")["features"]
        == 4200
    )
    assert plain.json("transform", "m", "a.bed", "--memory", "128M", "-o", "y.eigenvec")["rows"] == 8
