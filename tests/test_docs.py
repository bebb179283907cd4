"""The recipes in the docs, run as they stand."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from biology import calls, write_fileset
from support import ROOT, commands, fenced, rows, save, shell

PAGES = ["README.md", "ARCHITECTURE.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


@pytest.fixture
def events():
    x = rows(3000, 6, 1e-3)
    for day in (1, 2, 3):
        save(f"events/day=2026-03-0{day}/p.parquet", x[day - 1 :: 3])


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    subprocess.run([sys.executable, ROOT / "scripts/examples.py"], cwd=folder, check=True)
    return folder


@pytest.fixture
def examples(simulated):
    shutil.copytree(simulated, ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "data", "data")
    write_fileset("cohort", calls())


def test_the_options_file(plain, events):
    save("job.toml", fenced("docs/scheduled-runs.md", "toml")[0])
    plain("fit", "--config", "job.toml"), plain("transform", "--config", "job.toml")
    assert "t2" in pd.read_parquet("scores")


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and "object-stores" not in page])
def test_the_commands(events, examples, page):
    """Those that need a bucket or a cluster run beside the tests that have one."""
    save("events.csv", "a,b\n1,2\n3,5\n")
    wine = pd.read_parquet("data/wine.parquet").select_dtypes("number")
    wine.mask(np.random.default_rng(0).random(wine.shape) < 0.2).to_parquet("wine-with-gaps.parquet")
    pd.DataFrame(rows(30, 6), pd.Index(range(400, 430), name="nm")).add_prefix("s").to_csv("spectra.csv")
    pd.DataFrame({"embedding": list(rows(200, 40))}).to_json("vectors.jsonl", orient="records", lines=True)
    assert [shell("-c", command) for command in commands(page)] == [0] * len(commands(page))


def test_the_python(plain, examples):
    plain("fit", "sst.nc", "-k", 2, "-o", "m"), plain("export", "m", "--to", "netcdf", "-o", "eofs.nc")
    plain("transform", "m", "sst.nc", "-o", "pcs.nc")
    blocks = [
        block
        for page in ("README.md", "docs/python.md", "docs/formats.md", "docs/cells.md", "docs/fields.md")
        for block in fenced(page, "python")
    ]
    assert len(blocks) == 8
    for block in blocks:
        exec(block, {})


@pytest.mark.parametrize("page", PAGES)
def test_the_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert path.exists() and (
            not anchor or anchor in [title.lower().replace(" ", "-") for title in titles]
        ), target


@pytest.mark.parametrize("name", ["bash", "zsh", "fish"])
def test_completions_and_man_pages_know_every_flag(plain, name):
    assert "normalize-output" in plain("completions", name) and ".TH eigenstream" in plain("man")
    plain("man", "-o", "pages")
    assert "normalize\\-output" in open("pages/eigenstream-fit.1").read()
