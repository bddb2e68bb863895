import os
import shutil
from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.helpers import read_json, sfdi, simulated_sample, variant_of

pytestmark = pytest.mark.browser
NAME = "=1+1 Müller #3"


@pytest.fixture(scope="module")
def out(cohort, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    study = variant_of(cohort, folder, [simulated_sample(cohort, 1, sample=NAME, patient="<b>x</b>")], view="slice")
    sfdi("map", study, "--model", run / "model", "--out", folder / "out")
    return folder / "out"


@pytest.fixture
def page(out):
    """The sample's page, reached offline from the run's."""
    from playwright.sync_api import sync_playwright

    browser_path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert browser_path, "these tests need `chromium` on PATH, or CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=browser_path, args=["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, troubles = browser.new_page(viewport={"width": 1280, "height": 1100}, offline=True), []
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or troubles.append(request.url))
        page.goto((out / "report.html").as_uri())
        page.get_by_role("link", name=NAME).first.click()
        page.wait_for_load_state()
        yield page
        assert troubles == []


def screen_point(page, y, x):
    box = page.locator("#base").bounding_box()
    return box["x"] + (x + 0.5) * box["width"] / 160, box["y"] + (y + 0.5) * box["height"] / 160


def read_out(page):
    return dict(row.split("\t") for row in page.locator("#readout tr").all_inner_texts())


def orange_pixels(page):
    rgb = np.asarray(Image.open(BytesIO(page.locator("#window").screenshot())).convert("RGB")).astype(int)
    return int((np.abs(rgb - [213, 94, 0]).max(axis=-1) < 6).sum())


def test_status_regions_and_names_are_shown_as_text(page, out):
    margins = read_json(out / "samples" / NAME / "margins.json")
    assert (page.inner_text("h1"), page.inner_text("#status")) == (NAME, margins["status"])
    assert "<b>x</b>" in page.inner_text("table") and page.locator("b").count() == 0
    assert page.locator("#regions path").count() == len(margins["regions"]) >= page.locator("#regions line").count() > 0
    assert f"{margins['regions'][0]['area_mm2']:.3g} mm²" in page.locator("#regions text").first.text_content()
    assert "simulated" in page.inner_text("#stamp") and page.inner_text("#scale").endswith(" mm")


def test_values_under_the_cursor_are_the_maps_after_zooming_and_panning(page, out):
    page.mouse.move(*screen_point(page, 70, 90))
    before = page.locator("#base").bounding_box()
    page.mouse.wheel(0, -400)
    page.wait_for_function("view.zoom > 8")
    assert screen_point(page, 70, 90) == pytest.approx(
        (before["x"] + 90.5 * before["width"] / 160, before["y"] + 70.5 * before["height"] / 160), abs=3
    )
    x, y = screen_point(page, 70, 90)
    page.mouse.down()
    page.mouse.move(x + 60, y - 40)
    page.mouse.up()
    assert screen_point(page, 70, 90) == pytest.approx((x + 60, y - 40), abs=2)

    page.mouse.move(*screen_point(page, 75, 82))
    shown, maps = (
        read_out(page),
        {name: tifffile.imread(out / "samples" / NAME / f"{name}.ome.tif") for name in ("musp", "probabilities")},
    )
    assert shown["y, x"] == "75, 82"
    assert float(shown["μs′ at 550 nm"].split()[0]) == pytest.approx(maps["musp"][1, 75, 82], rel=0.02)
    assert float(shown["Probability of malignancy"]) == pytest.approx(maps["probabilities"][4, 75, 82], abs=0.004)


def test_layers_opacity_and_threshold(page):
    page.fill("#opacity", "1")
    counts = []
    for threshold in ("0.01", "0.4", "1"):
        page.fill("#threshold", threshold)
        counts.append(orange_pixels(page))
    assert counts[0] > counts[1] > counts[2]
    page.fill("#threshold", "0.01")
    page.fill("#opacity", "0")
    assert orange_pixels(page) < counts[0] / 100
    page.select_option("#layer", label="γ at 700 nm")
    assert page.get_attribute("#base", "src") == page.get_attribute('img[alt="γ at 700 nm"]', "src")


def test_the_table_downloads_as_csv(page, out):
    page.go_back()
    with page.expect_download() as download:
        page.click("#csv")
    assert download.value.path().read_bytes() == (out / "specimens.csv").read_bytes()
