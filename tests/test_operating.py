"""Options from a file, the plan, progress, and stopping."""

import os
import pty
import signal
import subprocess
import sys
import time

import pytest
from support import rows, save

CONFIG = """
threads = 3
standardize = true
inputs = ["x.parquet"]
keep = []

[fit]
k = 2
columns = ["c0", "c1", "c3"]
output = "m"

[transform]
model = "m"
output = "y.npy"
"""


def test_options_from_a_file(plain):
    save("x.parquet", rows(50, 4)), save("job.toml", CONFIG)
    summary = plain.fit("--config", "job.toml")
    assert (summary["components"], summary["standardize"], summary["ignored_columns"]) == (2, True, ["c2"])
    assert plain.json("transform", "--config", "job.toml")["rows"] == 50
    summary = plain.fit(
        save("other.parquet", rows(9, 4)), "--config", "job.toml", "--variance", 1, "--columns", "c*"
    )
    assert (summary["rows"], summary["components"]) == (9, 4)
    assert plain.fit("--config", "job.toml", "--dry-run")["threads"] == 3
    for text, saying in (
        ("standardise = true", "standardise"),
        ("[show]\nk = 1", "'k'"),
        ("k = [", "line 1"),
    ):
        plain.fails(
            "fit", "x.parquet", "--config", save("bad.toml", text), saying=["bad.toml", saying], status=2
        )


def test_the_plan_reads_no_rows_and_follows_the_budget(plain):
    x = rows(3000, 700)
    x[0, 0] = float("nan")
    flags = (save("x.npy", x), "-k", 5, "--dry-run", "--threads", 32, "-o", "m")
    roomy, tight = plain.fit(*flags), plain.fit(*flags, "--memory", "160M")
    assert (
        roomy["readers"] == 32 > tight["readers"]
        and tight["peak_bytes"] <= tight["budget_bytes"] == 160 << 20
    )
    assert "Memory" in plain("fit", *flags) and not os.path.exists("m")


@pytest.mark.skipif(sys.platform != "linux", reason="processor affinity")
def test_threads_default_to_the_cores_that_are_allowed(plain):
    one = {min(os.sched_getaffinity(0))}
    command = plain.command("fit", save("x.npy", rows(9, 2)), "--dry-run")
    assert b"Threads   1," in subprocess.check_output(
        command, preexec_fn=lambda: os.sched_setaffinity(0, one)
    )


def start_on_an_open_pipe(program, stderr):
    """A fit that has rows to show for itself, and waits for more."""
    process = subprocess.Popen(program.command("fit", "-", "-o", "m"), stdin=subprocess.PIPE, stderr=stderr)
    process.stdin.write(b"a,b\n" + b"1.5,2\n3,4.5\n" * 500_000)
    process.stdin.flush()
    return process


def test_plain_lines_without_a_terminal_and_a_stop_while_waiting(plain):
    with start_on_an_open_pipe(plain, subprocess.PIPE) as process:
        line = process.stderr.readline()
        assert line.startswith(b"pass 1: ") and b"rows/s" in line and b"\x1b" not in line
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=60) == 130
    assert os.listdir() == []


def test_a_bar_on_a_terminal(plain):
    screen, terminal = pty.openpty()
    with start_on_an_open_pipe(plain, terminal) as process:
        shown, deadline = b"", time.monotonic() + 60
        while b"rows/s" not in shown and time.monotonic() < deadline:
            shown += os.read(screen, 999)
        assert b"pass 1   [" in shown and b"rows/s" in shown
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
