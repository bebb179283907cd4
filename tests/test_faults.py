"""Whatever fails and whenever, there is the old output or the new one, and the rerun is right."""

import errno
import itertools
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from faults import run_with_fault
from support import named, rows, save, visible

JOBS = {
    "fit": ("fit", "t", "--cache", "cache", "-o", "out/m"),
    "accumulate": ("accumulate", "t", "-o", "out/state"),
    "parquet": ("transform", "m", "t", "-o", "out/y.parquet"),
    "arrow": ("transform", "m", "t/0.parquet", "-o", "out/y.arrow"),
    "npy": ("transform", "m", "t/0.parquet", "-o", "out/y.npy"),
    "folder": ("transform", "m", "t", "-o", "out"),
}


class Stage:
    """Three files, the output of some older data, and the output that the job should leave."""

    def __init__(self, program, job):
        self.program, self.job = program, job
        Path("out").mkdir()
        for seed in (1, 2):
            x = rows(90, 2, seed=seed)
            save("t/0.parquet", {**named(x[:30]), "id": ["a"] * 30}, row_group_size=15)
            save("t/1.arrow", x[30:60])
            save("t/2.csv", pd.DataFrame(named(x[60:])).to_csv(index=False))
            program.fit("t", "-o", "m")
            self.old = visible("out")
            program(*job)
        self.new = visible("out")

    def reset(self):
        for folder in ("out", "cache"):
            shutil.rmtree(folder, ignore_errors=True)
        for path, content in self.old.items():
            save(path, content)

    def check(self, was_killed=False):
        found = {
            path: content for path, content in visible("out").items() if not (was_killed and "/." in path)
        }
        if "out/_SUCCESS" in self.new and "out/_SUCCESS" not in found:
            assert all(content in (self.old[path], self.new[path]) for path, content in found.items())
        else:
            assert found in (self.old, self.new)
        self.program(*self.job)
        assert visible("out") == self.new


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize(
    ("kind", "code"),
    [("read", errno.EIO), ("write", errno.ENOSPC), ("sync", errno.EIO), ("rename", errno.EIO)],
)
def test_the_nth_call_fails(plain, shim, name, kind, code):
    stage = Stage(plain, JOBS[name])
    for at in itertools.count(1):
        stage.reset()
        status, struck = run_with_fault(plain, shim, stage.job, kind, at, code)
        if not struck:
            assert status == 0 and at > 1
            return
        assert status == 75 or (status == 0 and kind == "read" and visible("out") == stage.new), at
        stage.check()


@pytest.mark.parametrize("name", ["fit", "parquet", "folder"])
def test_killed_at_a_hundred_moments(plain, shim, name):
    stage, chance, kills = Stage(plain, JOBS[name]), random.Random(name), 0
    while kills < 100:
        stage.reset()
        kind = chance.choice(["any", "any", "write", "sync", "rename"])
        status, struck = run_with_fault(
            plain, shim, stage.job, kind, chance.randint(1, 70 if kind == "any" else 5), "kill"
        )
        assert status == (-9 if struck else 0)
        kills += struck
        stage.check(was_killed=True)


@pytest.mark.parametrize("signal", ["int", "term"])
@pytest.mark.parametrize("name", ["fit", "parquet"])
def test_a_signal_leaves_nothing_half_written(plain, shim, name, signal):
    stage = Stage(plain, JOBS[name])
    stage.reset()
    assert run_with_fault(plain, shim, stage.job, "read", 30, signal, delay=20_000) == (130, True)
    assert visible("out") == stage.old


@pytest.mark.parametrize("name", ["x.npy", "x.arrow", "x.parquet"])
@pytest.mark.parametrize("action", ["cut", "touch"])
def test_a_file_that_changes_during_the_run(plain, shim, name, action):
    x = np.tile(rows(500, 2, 1e-14), (10, 1))
    for at in itertools.count(1):
        status, struck = run_with_fault(plain, shim, ("fit", save(name, x), "-o", "m"), "read", at, action)
        if not struck:
            assert status == 0 and at > 3
            return
        assert status == 75 and not Path("m").exists(), at


def test_a_file_system_without_locks_is_not_a_held_lock(plain, shim):
    save("t/0.parquet", rows(30, 2))
    for job in (JOBS["fit"][:-1] + ("m",), JOBS["folder"][:-1] + ("out/",)):
        assert run_with_fault(plain, shim, job, "lock", 1, errno.ENOSYS) == (0, True)
    assert len(pd.read_parquet("out")) == 30
