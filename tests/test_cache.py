"""--cache over many nights, resuming, and output folders."""

import fcntl
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from faults import run_with_fault, traced_reads
from support import close, exact, lapack, named, rows, save, scores, visible


def entries():
    return sorted(Path("cache").glob("*.eigenstream-cache"))


def test_sixty_nights(es, shim):
    """A 10-day window. Night 20 rewrites a day, 30 deletes one, 40 adds a column, and 50 crashes."""
    days, columns = {}, ("--columns", "c*")

    def write(day, seed):
        days[day] = rows(400, 4, seed=seed) + day
        extra = {"added": days[day][:, 0]} if day >= 40 else {}
        save(f"t/day={day}/p.parquet", {**named(days[day]), **extra})

    for night in range(60):
        changed = {night}
        write(night, night)
        if night == 20:
            write(15, 99)
            changed.add(15)
        for gone in {night - 10, 25 if night == 30 else None} & set(days):
            shutil.rmtree(f"t/day={gone}")
            del days[gone]
        job = ("fit", "t", *columns, "--cache", "cache", "-o", "m", "--json")
        if night == 50:
            assert run_with_fault(es, shim, job, "rename", 1, "kill")[0] == -9
        summary, read = traced_reads(es, shim, job)
        assert (summary["files_read"], summary["files_reused"]) == (len(changed), len(days) - len(changed))
        for day in set(days) - changed:
            path = Path(f"t/day={day}/p.parquet").resolve()
            footer = path.stat().st_size - 8 - pq.read_metadata(path).serialized_size
            assert all(end <= 16 or start >= footer for start, end in read[str(path)])
        es.fit("t", *columns, "-o", "fresh")
        assert Path("m").read_bytes() == Path("fresh").read_bytes()
        close(summary["explained_variance"], lapack(np.concatenate(list(days.values()))))
        assert len(entries()) == len(days)


def test_small_wide_files_are_read_and_not_cached(es):
    x = rows(400, 200)
    files = [save(f"{i}.npy", part) for i, part in enumerate(np.split(x, [*range(5, 100, 5)]))]
    es.fit(*files, "--cache", "cache")
    summary = es.fit(*files, "--cache", "cache")
    close(summary["explained_variance"], lapack(x))
    assert (summary["files_reused"], len(entries())) == (1, 1)


def test_the_promise_holds_by_a_second_pass(es):
    x = rows(1500, 5, 1e-14)
    files = [save(f"{i}.npy", part) for i, part in enumerate(np.split(x, 3))]

    def files_read():
        summary = es.fit(*files, "--cache", "cache")
        close(summary["explained_variance"], exact(x))
        assert (summary["passes"], len(entries())) == (2, 6)
        return summary["files_read"]

    assert (files_read(), files_read()) == (3, 0)
    x[:500] *= 1.5
    save(files[0], x[:500])
    assert files_read() == 3


def test_a_fit_resumes_inside_one_file(plain, shim):
    job = ("fit", save("x.parquet", rows(6000, 4), row_group_size=100), "--block-rows", 50, "--threads", 1)
    plain(*job, "-o", "unbroken")
    for action in ("kill", "term", "5"):
        shutil.rmtree("cache", ignore_errors=True)
        status, _ = run_with_fault(
            plain, shim, (*job, "--cache", "cache", "-o", "m"), "read", 600, action, delay=1000
        )
        assert status == {"kill": -9, "term": 130, "5": 75}[action]
        assert 0 < plain.json(*job, "--cache", "cache", "-o", "m")["rows_reused"] < 6000
        assert Path("m").read_bytes() == Path("unbroken").read_bytes()


def test_a_cache_or_folder_in_use(plain):
    plain.fit(save("x.npy", rows(50, 2)), "--cache", "cache", "-o", "m")
    plain("transform", "m", "x.npy", "-o", "out/")
    with open("cache/.lock") as cache, open("out/_eigenstream/.lock") as out:
        fcntl.flock(cache, fcntl.LOCK_EX), fcntl.flock(out, fcntl.LOCK_EX)
        plain.fails("fit", "x.npy", "--cache", "cache", saying="another run", status=75)
        plain.fails("transform", "m", "x.npy", "-o", "out/", saying="another run", status=75)


def test_a_folder_gets_one_file_for_each_and_skips_the_finished(es):
    x = rows(300, 3)
    for day, part in enumerate(np.split(x, 3)):
        save(f"t/day={day}/p.parquet", part)
    es.fit("t", "-o", "m")
    job = ("transform", "m", "t", "-o", "out")
    assert es.json(*job)["files_read"] == 3 and Path("out/_SUCCESS").exists()
    assert pq.read_table("out").column_names == ["pc1", "pc2", "pc3", "day"]
    close(scores("out").var(axis=0, ddof=1), lapack(x))
    assert es.json(*job)["files_reused"] == 3
    save("t/day=0/p.parquet", x[:7]), save("out/day=1/p.parquet", "tampered")
    assert es.json(*job)["files_read"] == 2 and len(scores("out")) == 207
    assert es.json("transform", "m", "t/day=2", "-o", "out")["files_reused"] == 1

    before = visible("out")
    save("t/day=3/p.parquet", x * np.inf)
    es.fails(*job, "-k", 1, saying="day=3")
    assert visible("out") == before
    save("t/day=3/p.parquet", x[:0])
    assert es.json(*job, "-k", 1)["files_reused"] == 3 and scores("out").shape == (207, 1)
    es.fails("transform", "m", save("a/p.parquet", x), save("b/p.parquet", x), "-o", "o/", saying="both")
