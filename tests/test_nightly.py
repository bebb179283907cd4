"""The docs' scheduled job, night after night against an S3 server. Set NIGHTS=60 for the long form."""

import datetime
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from support import BINARY, close, fenced, lapack, rows, save

pytestmark = pytest.mark.xdist_group("store")
NIGHTS, NAMES = int(os.environ.get("NIGHTS", 6)), list("abcdef")
FIRST = datetime.date(2025, 12, 29)
# Heavy tails, which Gaussian limits would flag too often.
NOISE = np.random.default_rng(0)
AXES = rows(6, 6)[:3] * [[9], [6], [4]]


def readings(night, count=600):
    cells = NOISE.normal(size=(count, 3)) @ AXES + 0.1 * NOISE.standard_t(5, (count, 6))
    ids = [f"{night}-{row}" for row in range(count)]
    day = FIRST + datetime.timedelta(night)
    return pd.DataFrame(cells, columns=NAMES).assign(id=ids, day=day, device=np.resize(["p1", "p/2"], count))


class Lake:
    def __init__(self, s3):
        self.s3, self.table = s3, f"{s3.url}/events"
        self.store = {"storage_options": {**s3.env, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}}
        self.script = save("nightly.sh", fenced("docs/scheduled-runs.md", "sh")[0])
        self.env = {
            **s3.env,
            "LAKE": s3.url,
            "PATH": f"{Path(BINARY).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def write(self, frame, **options):
        write_deltalake(
            self.table, frame, **{"mode": "append", "schema_mode": "merge", **options}, **self.store
        )

    def delta(self):
        return DeltaTable(self.table, **self.store)

    def start(self, night, *more):
        command = ["sh", self.script, str(FIRST + datetime.timedelta(night)), *more]
        return subprocess.Popen(command, env=self.env, stdout=subprocess.DEVNULL, start_new_session=True)

    def kill(self, night, requests):
        """Kills the job once it has made so many requests."""
        job, limit = self.start(night), len(self.s3.proxy.requests) + requests
        while job.poll() is None and len(self.s3.proxy.requests) < limit:
            time.sleep(0.001)
        if job.poll() is None:
            os.killpg(job.pid, signal.SIGKILL)
        job.wait()

    def run(self, night):
        before = len(self.s3.proxy.requests)
        assert self.start(night).wait() == 0
        requests, last = len(self.s3.proxy.requests) - before, FIRST + datetime.timedelta(night)
        table = self.delta().to_pandas(engine="datafusion")
        window = table[table["day"].between(last - datetime.timedelta(29), last)]
        groups = self.s3.json("show", f"{self.s3.url}/models/{last}/")["groups"]
        for group, (key, own) in zip(groups, window.groupby("device"), strict=True):
            assert (group["key"], group["rows"]) == (key, len(own))
            close(group["explained_variance"], lapack(own[NAMES] / own[NAMES].std())[:5])
        return requests

    def scores(self):
        keys = [key for key in self.s3.keys() if key.startswith("scores/") and key.endswith(".parquet")]
        return pd.concat(pd.read_parquet(self.s3.get(key)) for key in keys)


@pytest.mark.skipif(sys.platform != "linux", reason="the script uses GNU date")
@pytest.mark.parametrize("partition_by", [None, ["day"]])
def test_the_nightly_job(s3, partition_by):
    lake, chance, requests = Lake(s3), random.Random(1), 60
    lake.write(readings(0, 6000), partition_by=partition_by)
    assert lake.start(0, "first").wait() == 0
    for night in range(1, NIGHTS + 1):
        step, earlier = night % 20, FIRST + datetime.timedelta(max(night - 2, 0))
        frame = readings(night).assign(**{"added": 1.5} if night >= 4 else {})
        lake.write(frame[:400]), lake.write(frame[400:])
        if step == 3:
            lake.delta().optimize.compact()
        if step in (3, 5):
            again = readings(night - 2, 500).assign(**{"added": 1.5} if night >= 6 else {})
            lake.write(again, mode="overwrite", predicate=f"day = '{earlier}'")
            lake.run(night - 2)
        if step == 4:
            lake.delta().delete(f"day = '{earlier}' and a > 0")
            lake.delta().create_checkpoint()
            lake.run(night - 2)
        lake.kill(night, chance.randrange(requests))
        requests = lake.run(night)
        scores, table = lake.scores(), lake.delta().to_pandas(engine="datafusion")
        assert (
            sorted(scores["id"]) == sorted(table[table["day"] > FIRST]["id"])
            and "scores/_SUCCESS" in s3.keys()
        )
    assert 0.004 < scores["outlier"].mean() < 0.018
    lake.write(readings(NIGHTS + 1).assign(a=500.0))
    assert lake.start(NIGHTS + 1).wait() == 3
