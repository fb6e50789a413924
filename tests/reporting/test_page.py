import base64
import csv
import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from cibp_jax.reporting.page import Figure, Section, Table, Text, new_figure, write_page
from cibp_jax.reporting.plots import legend, name_ticks, score_axis

ODD_NAMES = ["<b>bold</b>", "$x^$", "_first", "=1+1", "病院\x01"]
ORANGE = (213, 94, 0)


@pytest.fixture
def page(tmp_path):
    figure, (axes,) = new_figure()
    bars = axes.bar(range(5), range(1, 6), color=np.divide(ORANGE, 255))
    name_ticks(axes, ODD_NAMES)
    legend(axes, bars, ODD_NAMES)
    table = Table(ODD_NAMES[0], ["Name", "@Value"], [[name, -0.123456789] for name in ODD_NAMES] + [["none", None]])
    blocks = [Text(ODD_NAMES[0]), Text(ODD_NAMES), Figure('"quoted"', figure), table]
    write_page(tmp_path / "report.html", ODD_NAMES[0], [Section(ODD_NAMES[0], blocks)])
    return tmp_path / "report.html"


def download(page, name):
    return base64.b64decode(re.search(rf'download="{name}" href="[^,]+,([^"]+)"', page.read_text(encoding="utf-8"))[1])


def test_text_is_escaped_and_nothing_is_fetched(page):
    html = page.read_text(encoding="utf-8")
    assert "<b>bold" not in html
    assert "&lt;b&gt;bold" in html
    assert {link[:1] if link[0] == "#" else link[:5] for link in re.findall(r'(?:src|href)="([^"]*)"', html)} == {
        "#",
        "data:",
    }


def test_a_saved_figure_is_valid_svg_with_names_as_written(page):
    texts = [
        element.text.strip() for element in ElementTree.fromstring(download(page, "figure-1.svg")).findall(".//{*}text")
    ]
    assert [texts.count(name.strip("\x01")) for name in ODD_NAMES] == [2] * 5


def test_a_saved_table_keeps_its_digits_and_holds_no_formula(page):
    rows = list(csv.reader(io.StringIO(download(page, "table-1.csv").decode("utf-8-sig"))))
    assert rows[0] == ["Name", "'@Value"]
    assert rows[4] == ["'=1+1", "-0.123456789"]
    assert rows[6] == ["none", ""]


def test_a_browser_draws_the_figure_in_a_narrow_window(page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Needs Chromium or Chrome.")
    switches = [
        "headless",
        "no-sandbox",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
    ]
    switches += ["disable-component-update", "disable-sync", f"user-data-dir={tmp_path / 'profile'}"]
    switches += ["window-size=500,900", f"screenshot={tmp_path / 'shot.png'}"]
    subprocess.run(
        [browser, *(f"--{s}" for s in switches), page.as_uri()], check=True, capture_output=True, timeout=120
    )
    is_bar = (np.asarray(Image.open(tmp_path / "shot.png").convert("RGB")) == ORANGE).all(axis=-1)
    assert is_bar.sum() > 5000
    assert not is_bar[:, -5:].any()


def test_no_accuracy_axis_passes_one():
    _, (accuracy, error) = new_figure(1, 2)
    for axes, score in (accuracy, "balanced_accuracy"), (error, "mae"):
        axes.plot([0.5, 1.0])
        score_axis(axes, "y", score)
    assert accuracy.get_ylim()[1] == 1 < error.get_ylim()[1]
