"""The report, as headless Chromium shows it."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image
from support import ROOT, named, rows, save

pytestmark = pytest.mark.xdist_group("browser")
TAGS = "html head meta title style body h1 h2 h3 p div span b i table tbody tr th td"
TAGS += " svg g text path rect circle polyline label input"


def chromium(*flags, page="page.html"):
    program = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    assert program, "these tests need Chromium; put it on PATH, or name it in CHROMIUM"
    quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    quiet += " --disable-component-update --disable-sync"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            program,
            *quiet.split(),
            *as_root,
            f"--user-data-dir={profile}",
            *flags,
            Path(page).resolve().as_uri(),
        ]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + "\n"


def cloud():
    markup = re.search('<g class="cloud">(.*?)</g>', Path("page.html").read_text(), re.DOTALL)[1]
    return [attributes for tag, attributes in Page(markup).elements if tag == "circle"]


def seen_after_clicking(*buttons):
    """Where the browser draws each point, and the labels that it shows. This copy may run a script."""
    script = f"""<script>
    {list(buttons)}.forEach(id => document.getElementById(id).click());
    const all = selector => [...document.querySelectorAll(selector)];
    const shown = selector => all(selector).filter(node => node.getBoundingClientRect().width);
    const centre = box => [box.x + box.width / 2, box.y + box.height / 2];
    document.body.textContent = JSON.stringify([
        shown(".cloud circle").map(node => centre(node.getBoundingClientRect())),
        shown(".biplot text").map(node => node.textContent),
    ]);
    </script>"""
    save("driven.html", re.sub("<meta http-equiv.*", "", Path("page.html").read_text()) + script)
    return json.loads(re.search(r"<body>(.*\]\])", chromium("--dump-dom", page="driven.html"))[1])


def test_the_reader_chooses_the_pair_of_components(plain):
    plain("fit", save("x.parquet", rows(150, 6)), "-k", 5, "-o", "m")
    plain("report", "m", "x.parquet", "-o", "page.html"), plain("transform", "m", "x.parquet", "-o", "y.npy")
    order = [int(row) for row in re.findall(r"<title>row \d+ \(index (\d+)", Path("page.html").read_text())]
    for buttons, pair in [((), [0, 1]), (("x4", "y2"), [4, 2])]:
        places, labels = seen_after_clicking(*buttons)
        scores = np.load("y.npy")[order][:, pair]
        assert (np.diag(np.corrcoef(np.transpose(places), scores.T), 2) * [1, -1] > 0.999).all()
        assert sorted(label[:3] for label in labels if label[:2] == "pc") == sorted(
            f"pc{j + 1}" for j in pair
        )


def test_outliers_have_their_ids_and_the_scree_plot_its_noise(plain):
    x = rows(200, 8) * np.where(np.arange(200) == 5, 20, 1)[:, None]
    others = {name: [f"<{name}{row}>" for row in range(200)] for name in ("a", "b", "c", "lot_id")}
    plain("fit", save("x.parquet", {**named(x), **others}), "-k", 2, "-o", "m")
    for flags, shown, hidden in [([], "<lot_id5>", "<c5>"), (["--ids", "c"], "<c5>", "<lot_id5>")]:
        plain("report", "m", "x.parquet", *flags, "-o", "page.html")
        page = Page(chromium("--dump-dom"))
        assert shown in page.text.splitlines() and hidden not in page.text
    assert "edge of the noise" in page.text and page.text.count("Standard error") == 2


def test_names_and_values_stay_text(plain):
    names = ["<b>x</b>", "</svg><u>", '" hidden="', "a&amp;b"]
    labels = np.array(["<s>", "</td><hr>", "'&"])[np.arange(200) % 3]
    x = rows(200, 4) * np.where(np.arange(200) == 5, 20, 1)[:, None]
    save("x.parquet", {**dict(zip(names, named(x).values(), strict=True)), "<q>": labels})
    (
        plain("fit", "x.parquet", "-k", 2, "-o", "m"),
        plain("report", "m", "x.parquet", "--color", "<q>", "-o", "page.html"),
    )
    page = Page(chromium("--dump-dom"))
    assert {tag for tag, _ in page.elements} <= set(TAGS.split())
    assert not {"hidden", "src", "href"} & {name for _, attributes in page.elements for name in attributes}
    assert all(text in page.text for text in [*names, *labels[:3], "<q>", "row 6 "])
    assert not re.search(r"https?:|url\(|@import", Path("page.html").read_text())


def test_light_and_dark(plain):
    wine = ROOT / "data/wine.parquet"
    plain("fit", wine, "--standardize", "-k", 5, "-o", "m"), plain("report", "m", wine, "-o", "page.html")
    for scheme, is_light in ((1, True), (0, False)):
        chromium(
            "--screenshot=shot.png",
            "--window-size=1000,2200",
            f"--blink-settings=preferredColorScheme={scheme}",
        )
        pixels = np.asarray(Image.open("shot.png").convert("RGB"), int)
        assert (np.median(pixels) > 128) == is_light
        assert (np.ptp(pixels, axis=2) > 80).mean() > 0.005, "the bars and points have no colour"


def test_points_lie_at_their_scores(es):
    x = rows(120, 4)
    es(
        "fit",
        save("x.parquet", {**named(x), "size": np.arange(120)}),
        "--exclude",
        "size",
        "-k",
        2,
        "-o",
        "m",
    )
    (
        es("report", "m", "x.parquet", "--color", "size", "-o", "page.html"),
        es("transform", "m", "x.parquet", "-o", "y.npy"),
    )
    order = [int(row) for row in re.findall(r"<title>row \d+ \(index (\d+)", Path("page.html").read_text())]
    places, scores = (
        np.array([[point["cx"], point["cy"]] for point in cloud()], float),
        np.load("y.npy")[order],
    )
    assert sorted(order) == list(range(120)) and len({point["style"] for point in cloud()}) > 50
    assert (
        np.corrcoef(places[:, 0], scores[:, 0])[0, 1] > 0.999
        and np.corrcoef(places[:, 1], scores[:, 1])[0, 1] < -0.999
    )


def test_many_rows_give_a_seeded_sample_and_the_worst_outlier(plain):
    x = rows(60_000, 5)
    x[41_234, 3] += 40
    plain("fit", save("x.npy", x), "-k", 2, "-o", "m")
    pages = []
    for flags in (["--threads", 1], ["--threads", 3], ["--seed", 1], ["--sample", 500]):
        plain("report", "m", "x.npy", "-o", "page.html", *flags)
        pages.append(Path("page.html").read_text())
    assert pages[0] == pages[1] != pages[2] and len(pages[0]) < 2e6 and len(cloud()) == 500
    assert re.search(r"<td>row (\d+)", pages[0])[1] == "41235"


@pytest.mark.parametrize(
    ("shape", "flags"), [((30, 50_000), []), ((700, 600), []), ((40, 4), ["-k", 1]), ((9, 1), [])]
)
def test_any_shape_gives_a_small_page(plain, shape, flags):
    for x in (np.random.default_rng(0).normal(size=shape), np.ones(shape)):
        plain("fit", save("x.npy", x), "-o", "m", *flags)
        for data in ([], ["x.npy"]):
            plain("report", "m", *data, "-o", "page.html")
            page = Path("page.html").read_text()
            assert (
                len(page) < 2e6
                and not re.search(r"NaN|\binf\b", page)
                and ("<h2>Scores" in page) == bool(data)
            )
            assert page.rindex("<h2>") == page.index("<h2>The run")


def test_what_it_refuses(plain):
    plain("fit", save("x.parquet", rows(20, 3)), "-o", "m")
    plain.fails(
        "report", "m", "x.parquet", "--color", "absent", "-o", "page.html", saying=["absent", "--color"]
    )
    plain.fails("report", "m", "--color", "c0", "-o", "page.html", saying=["--color", "input"], status=2)
    for taken in ("m", "x.parquet"):
        plain.fails("report", "m", "x.parquet", "-o", taken, saying="overwrite")
    assert sorted(os.listdir()) == ["m", "x.parquet"]


def test_a_field_is_drawn_where_it_lies(plain):
    """The one pattern is positive in the north-west, and there is land in the south-east."""
    pattern = np.zeros((20, 30))
    pattern[:10, :15], pattern[10:, 15:] = 1, np.nan
    values = rows(40, 1)[:, :, None] * pattern
    coordinates = {
        "t<b>": pd.date_range("2001", periods=40, freq="MS"),
        "lat": np.arange(40.0, 0, -2),
        "lon": np.arange(30),
    }
    xr.DataArray(values, coordinates, list(coordinates)).to_netcdf("x.nc")
    plain("fit", "x.nc", "-k", 1, "-o", "m"), plain("report", "m", "x.nc", "-o", "page.html")
    page = Page(chromium("--dump-dom"))
    assert {tag for tag, _ in page.elements} <= set(TAGS.split()) - {"b"}
    assert ("i", {"class": "shades"}) in page.elements and "+0.08165" in page.text
    assert "Scores by t<b>" in page.text and "2003" in page.text
    chromium("--screenshot=page.png", "--window-size=1000,1100")
    pixels = np.asarray(Image.open("page.png").convert("RGB")).astype(int)
    orange, land = (
        np.argwhere(np.abs(pixels - colour).sum(axis=2) < 6) for colour in ([224, 123, 0], [125, 133, 144])
    )
    assert len(orange) > 10_000 and (np.median(orange, axis=0) + 80 < np.median(land, axis=0)).all()


def test_spectra_are_drawn_as_curves_in_the_order_of_their_wavelengths(plain):
    places = np.random.default_rng(0).permutation(21) * 10 + 400
    x = rows(30, 1) * np.exp(-(((places - 450) / 20) ** 2))
    plain("fit", save("x.parquet", dict(zip(map(str, places), x.T, strict=True))), "-k", 1, "-o", "m")
    plain("report", "m", "-o", "page.html")
    line = [
        attributes["points"]
        for tag, attributes in Page(Path("page.html").read_text()).elements
        if tag == "polyline"
    ][-1]
    across, down = np.array([point.split(",") for point in line.split()], float).T
    assert len(across) == 21 and (np.diff(across) > 0).all() and down.argmin() == 5
