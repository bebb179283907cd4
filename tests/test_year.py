"""The limits of the docs' nightly job, over a year with seasons, long spells and heavy tails."""

import re

import numpy as np
import pandas as pd
import scipy.signal
from support import fenced, save

SCRIPT = fenced("docs/scheduled-runs.md", "sh")[0]
OF_FIT = re.search(r"(-k \S+ --standardize .*?) \\", SCRIPT)[1].split()
OF_BATCH, OF_DRIFT = (
    re.search(pattern, SCRIPT)[0].split()
    for pattern in (r"--max-shift \S+ --max-missing \S+ --max-outliers \S+", r"--max-drift \S+")
)
READINGS, DAYS, WINDOW = 144, 395, 30


def weather(seed=0):
    random, days = np.random.default_rng(seed), np.arange(DAYS * READINGS) / READINGS

    def spells(length):
        memory = np.exp(-1 / (length * READINGS))
        shocks = random.standard_t(4, len(days)) * np.sqrt((1 - memory**2) / 2)
        return scipy.signal.lfilter([1], [1, -memory], shocks)

    def noise(size):
        return size * (spells(0.1) + random.standard_t(4, len(days)) / 2)

    season, sun = -np.cos(2 * np.pi * days / 365), -np.cos(2 * np.pi * days)
    warmth, damp, storm = spells(3), spells(1), spells(1.5)
    air = 55 + 20 * season + (6 + 2 * season) * sun + 7 * warmth
    dryness = 10 + 5 * sun - 4 * damp
    columns = {
        "air": air + noise(0.7),
        "shade": air - sun + noise(0.7),
        "roof": air + 4 * sun + noise(1),
        "dew_point": air - dryness + noise(1),
        "humidity": 95 - 2.2 * dryness + noise(2),
        "pressure": 1015 - (6 - 2 * season) * storm - warmth + noise(0.6),
        "wind": np.exp(2 + 0.35 * storm + 0.1 * sun + noise(0.12)),
        "gust": np.exp(2.5 + 0.35 * storm + 0.15 * sun + noise(0.15)),
    }
    return pd.DataFrame(columns)


FAULTS = {
    "a changed unit": (lambda day: day.assign(shade=(day["shade"] - 32) / 1.8), {"shade"}),
    "a dead sensor": (lambda day: day.assign(wind=np.nan), {"wind"}),
    "a stuck sensor": (lambda day: day.assign(humidity=day["humidity"].iloc[0]), {"humidity"}),
    "swapped columns": (
        lambda day: day.assign(dew_point=day["roof"], roof=day["dew_point"]),
        {"dew_point", "roof"},
    ),
}


def test_ordinary_nights_pass_and_each_fault_fails_at_once(plain):
    year, failed = weather(), []

    def fit(day, *flags):
        month = save("month.parquet", year[(day - WINDOW) * READINGS : day * READINGS])
        return plain.attempt("fit", month, *OF_FIT, *flags, "-o", "m")[0]

    def score(rows):
        return plain.attempt("transform", "m", save("day.parquet", rows), *OF_BATCH, "-o", "y.npy")

    assert fit(WINDOW) == 0
    for day in range(WINDOW, DAYS):
        rows = year[day * READINGS : (day + 1) * READINGS]
        for fault, (spoil, names) in FAULTS.items() if day % 12 == 0 else ():
            status, _, message = score(spoil(rows))
            assert status == 3 and any(f"'{name}'" in message for name in names), (day, fault, message)
        statuses = score(rows)[0], fit(day + 1, "--align", "m", *OF_DRIFT)
        assert set(statuses) <= {0, 3}
        if any(statuses):
            failed.append(day)
            assert fit(day + 1) == 0
    assert len(failed) <= 0.02 * 365, failed
