"""Times whole processes, and takes their peak memory from GNU time. Linux only."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("EIGENSTREAM", str(HERE.parent / "target/release/eigenstream"))
ROUNDS = 2
# Where these are set, they hold OpenBLAS to an older kernel, which would be unfair to the peers.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}

Command = Sequence[object]
Rows = Iterator[list[object]]


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    printed: dict[str, Any]


def ours(*arguments: object) -> Command:
    return [BINARY, *arguments, "--json", "--quiet"]


def peer(*arguments: object) -> Command:
    return [sys.executable, HERE / "peers.py", *arguments]


def once(command: Command, timeout: float | None = None) -> Timing:
    started = time.perf_counter()
    words = ["/usr/bin/time", "-f", "%M", *map(str, command)]
    # `timeout` ends GNU time's child too.
    limit = [] if timeout is None else ["timeout", "--signal", "KILL", f"{timeout:.3f}"]
    done = subprocess.run(limit + words, capture_output=True, text=True, env=ENVIRONMENT)
    seconds = time.perf_counter() - started
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    printed = json.loads(done.stdout)
    return Timing(printed.get("own_seconds", seconds), int(done.stderr.split()[-1]) / 1024, printed)


def in_turns(*commands: Command, rounds: int = ROUNDS) -> list[Timing]:
    """Each command's best time and worst memory.

    A turn is two runs, since a virtual machine is slow to hand out memory that nobody has just used,
    which would count against the tools that need the most.
    """
    runs: list[list[Timing]] = [[] for _ in commands]
    for _ in range(rounds):
        for command, timings in zip(commands, runs, strict=True):
            timings += [once(command), once(command)]
    return [Timing(min(t.seconds for t in ts), max(t.megabytes for t in ts), ts[0].printed) for ts in runs]


def main_thread_seconds(command: Command) -> float:
    """The processor time of the one thread that starts the job, merges and writes."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9


def warm(path: Path) -> Path:
    """Brings a file, or a folder of them, into the page cache."""
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    subprocess.run(["cat", *files], stdout=subprocess.DEVNULL, check=True)
    return path


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
