"""A sample's page, in Chromium and in Firefox."""

import shutil
import subprocess
import unicodedata
from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image

from sfdi_dist.report import colour
from sfdi_dist.report.run import write_run_report
from sfdi_dist.storage.record import RunRecord
from tests.helpers import read_json
from tests.report.browsers import ARROW_DOWN, ARROW_RIGHT, CONTROL, ENTER, middle
from tests.report.scenes import ODD_NAME, SHAPE, TISSUE, DrawnMapper, X, Y, add_sample, disc

pytestmark = pytest.mark.browser
PHONE = (390, 844)
A4_CM = (21.0, 29.7)
LETTER_CM = (21.59, 27.94)
MARGIN_BLUE = (53, 208, 255)


@pytest.fixture
def folder(scenes):
    return scenes / "samples" / ODD_NAME


@pytest.fixture
def viewer(page, folder):
    """A slice with a region at its outline, a small region, a doubtful one, a speck and some glare."""
    page.open(folder / "report.html")
    return page


def on_screen(page, y, x):
    """Where the middle of a pixel of the scan is, as (x, y) in the window."""
    box = page.box(".base")
    return box["left"] + (x + 0.5) * box["width"] / SHAPE[1], box["top"] + (y + 0.5) * box["height"] / SHAPE[0]


def colours_at(page, *pixels):
    screenshot = page.screenshot()
    points = [on_screen(page, y, x) for y, x in pixels]
    return [screenshot[int(y), int(x)] for x, y in points]


def is_near(rgb, wanted, within=12):
    return np.abs(np.asarray(rgb, int) - wanted).max(axis=-1) <= within


def read_out(page):
    return dict(page.value("$$('#readout tr').map(row => [...row.cells].map(cell => cell.textContent))"))


def place_read(page):
    return tuple(map(int, read_out(page)["y, x"].split(", ")))


def holds(outer, inner):
    starts_inside = all(inner[side] >= outer[side] - 1.5 for side in ("left", "top"))
    return starts_inside and all(inner[side] <= outer[side] + 1.5 for side in ("right", "bottom"))


def overlap(first, second):
    across = min(first["right"], second["right"]) - max(first["left"], second["left"])
    down = min(first["bottom"], second["bottom"]) - max(first["top"], second["top"])
    return across > 0 and down > 0


def window(page):
    return page.value("({left: 0, top: 0, right: innerWidth, bottom: innerHeight})")


def assert_fitted(page):
    frame = page.box("#map")
    picture = page.box(".base")
    assert holds(window(page), frame) and holds(frame, picture)
    assert max(picture["width"] / frame["width"], picture["height"] / frame["height"]) > 0.99
    assert page.value("document.documentElement.scrollWidth <= innerWidth")


def test_the_page_gives_its_status_and_names_as_text_and_asks_no_server(viewer, folder):
    margins = read_json(folder / "margins.json")
    assert [viewer.text(part) for part in ("h1", "#status", "#reason")] == [ODD_NAME, "positive", margins["reason"]]
    assert "<b>x</b>" in viewer.text("main") and viewer.boxes("b") == []
    assert "simulated" in viewer.text("#stamp")
    assert viewer.value("performance.getEntriesByType('resource').filter(entry => /^http/.test(entry.name))") == []
    bar_mm = float(viewer.text("#scale").removesuffix(" mm"))
    assert viewer.box("#scale")["width"] / viewer.box(".base")["width"] == pytest.approx(bar_mm / 25, rel=0.02)


def test_a_margin_of_nothing_is_ringed_where_the_region_meets_the_outline(viewer):
    ring = viewer.boxes(".margin-mark")[-1]
    assert ring["width"] > 20 and viewer.text(".label.margin") == "0 mm"
    viewer.point(*middle(ring))
    y, x = place_read(viewer)
    assert not TISSUE[y, x] and TISSUE[y - 1 : y + 2, x - 1 : x + 2].any() and disc(80, 165, 16)[y, x]
    around = viewer.screenshot()[int(ring["top"]) : int(ring["bottom"]), int(ring["left"]) : int(ring["right"])]
    assert is_near(around, MARGIN_BLUE).sum() > 60


@pytest.mark.parametrize("size", [(1280, 800), PHONE])
def test_labels_cover_no_region_and_no_other_label(viewer, size):
    viewer.resize(*size)
    assert sorted(viewer.texts(".label")) == ["0 mm", "1", "2", "D1"]
    labels = viewer.boxes(".label")
    small_regions = viewer.boxes(".region")[1:]
    for index, label in enumerate(labels):
        assert not any(overlap(label, other) for other in labels[:index] + small_regions)


def test_a_row_leads_to_its_region_by_mouse_and_by_keyboard(viewer):
    viewer.click("#regions tbody tr:nth-child(2)")
    viewer.wait_until("$('.chosen')")
    region = viewer.boxes(".region")[1]
    assert region["width"] > 80 and holds(viewer.box("#map"), region)
    assert viewer.texts(".chosen td")[-1] + " mm" in viewer.texts(".label.margin")
    viewer.press("#regions tbody tr:nth-child(3) button", ENTER)
    assert viewer.text(".chosen button") == "D1" and holds(viewer.box("#map"), viewer.box(".region.doubtful"))


def test_only_regions_that_count_are_painted(viewer):
    viewer.choose("#opacity", "1")
    region, speck, doubtful, plain = colours_at(viewer, (100, 75), (50, 110), (45, 70), (60, 110))
    assert is_near(region, colour.MALIGNANT)
    assert is_near(speck, plain) and np.ptp(doubtful) < 4
    assert viewer.value("$('.region.doubtful').getAttribute('stroke-dasharray')")
    assert "doubtful region" in viewer.text("#legend")

    viewer.choose("#trial", "0.5")
    speck, doubtful = colours_at(viewer, (50, 110), (45, 70))
    assert not is_near(speck, plain) and not is_near(speck, colour.MALIGNANT) and np.ptp(doubtful) < 4
    assert "trial threshold" in viewer.text("#legend") and viewer.text("#status") == "positive"


def test_a_layer_keeps_the_colours_of_the_legend_beside_it(viewer, folder):
    viewer.choose("#layer", "mua-660.0")
    assert viewer.text("#legend strong") == "μa at 660 nm"
    assert holds(window(viewer), viewer.box("#legend")) and holds(window(viewer), viewer.box("#map"))

    low, high = (float(text.split()[0]) for text in viewer.texts("#legend .ends span"))
    mua = tifffile.imread(folder / "mua.ome.tif").reshape(SHAPE)
    bar = viewer.box("#legend [data-layer^=mua] .ramp")
    on_bar = viewer.screenshot()[int(middle(bar)[1]), int(bar["left"]) : int(bar["right"])]
    pixels = [(100, 75), (112, 112), (60, 40)]  # in a region, under the hatching, and elsewhere
    for pixel, rgb in zip(pixels, colours_at(viewer, *pixels), strict=True):
        assert is_near(rgb, on_bar[round((mua[pixel] - low) / (high - low) * len(on_bar))], within=6)


def test_the_wheel_scrolls_the_page_unless_control_is_held(viewer):
    width = viewer.box(".base")["width"]
    x, y = on_screen(viewer, 70, 90)
    viewer.wheel(x, y, -200, holding=CONTROL)
    viewer.wait_until(f"$('.base').width > {1.3 * width}")
    assert on_screen(viewer, 70, 90) == pytest.approx((x, y), abs=3) and viewer.value("scrollY") == 0

    width = viewer.box(".base")["width"]
    viewer.wheel(x, y, 200)
    viewer.wait_until("scrollY > 50")
    assert viewer.box(".base")["width"] == pytest.approx(width)


def test_the_mouse_pans_and_reads_the_maps_values(viewer, folder):
    viewer.press("#map", "+")
    x, y = on_screen(viewer, 70, 90)
    viewer.drag((x, y), (x + 60, y - 40))
    assert on_screen(viewer, 70, 90) == pytest.approx((x + 60, y - 40), abs=2)

    viewer.point(*on_screen(viewer, 100, 75))
    shown = read_out(viewer)
    assert (shown["y, x"], shown["Class"]) == ("100, 75", "carcinoma")
    assert float(shown["Probability of malignancy"]) == pytest.approx(0.95, abs=0.004)
    musp = tifffile.imread(folder / "musp.ome.tif").reshape(SHAPE)
    assert float(shown["μs′ at 660 nm"].split()[0]) == pytest.approx(musp[100, 75], rel=0.01)
    viewer.click("#reset")
    assert_fitted(viewer)


def test_the_keyboard_zooms_pans_and_reads(viewer):
    width = viewer.box(".base")["width"]
    viewer.press("#map", "+")
    assert viewer.box(".base")["width"] == pytest.approx(2 * width, abs=2)
    assert place_read(viewer) == pytest.approx((80, 100), abs=1)
    for key in (ARROW_RIGHT, ARROW_DOWN):
        viewer.press("#map", key)
        viewer.wait_until("!$('.leaflet-pan-anim')")
    y, x = place_read(viewer)
    assert y > 81 and x > 101 and on_screen(viewer, y, x) == pytest.approx(middle(viewer.box("#map")), abs=6)
    assert viewer.text("#value") == "Class: connective"
    viewer.press("#map", "0")
    assert_fitted(viewer)


def test_fingers_zoom_pan_and_read(viewer):
    viewer.resize(*PHONE)
    assert "pan-y" in viewer.value("getComputedStyle($('#map')).touchAction")  # a finger can still scroll the page
    width = viewer.box(".base")["width"]
    x, y = middle(viewer.box("#map"))
    viewer.swipe(((x - 30, y), (x - 90, y)), ((x + 30, y), (x + 90, y)))
    viewer.wait_until(f"$('.base').width > {2 * width}")

    x, y = on_screen(viewer, 80, 100)
    viewer.swipe(((x, y), (x + 50, y - 40)))
    assert on_screen(viewer, 80, 100) == pytest.approx((x + 50, y - 40), abs=3)
    viewer.tap(*on_screen(viewer, 100, 75))
    viewer.wait_until("$('#value').textContent == 'Class: carcinoma'")
    assert place_read(viewer) == (100, 75)


@pytest.mark.parametrize("name", [ODD_NAME, "properties"])
def test_the_picture_fits_the_screen_also_after_rotating(page, scenes, name):
    page.resize(*PHONE)
    page.open(scenes / "samples" / name / "report.html")
    for size in (PHONE, PHONE[::-1], PHONE, (1280, 800)):
        page.resize(*size)
        assert_fitted(page)
    page.resize(*PHONE)
    page.choose("#layer", "musp-660.0")
    assert holds(window(page), page.box("#legend"))


def printed(pdf):
    """(the text of each page, a picture of the first)."""
    text = subprocess.run(["pdftotext", "-layout", "-", "-"], input=pdf, capture_output=True, check=True).stdout
    picture = subprocess.run(["pdftoppm", "-r", "96", "-l", "1"], input=pdf, capture_output=True, check=True).stdout
    return unicodedata.normalize("NFKC", text.decode()).split("\f")[:-1], np.asarray(Image.open(BytesIO(picture)))


def test_it_prints_whole_on_one_page_with_its_colour_bar(viewer):
    viewer.choose("#layer", "mua-660.0")
    viewer.press("#map", "++")
    zoomed = viewer.box(".base")
    (text,), picture = printed(viewer.pdf())
    assert all(words in text for words in ("positive", "Closest margin", "0 mm", "D1", "660 nm", "malignant region"))

    for rgb in colour.ramp("viridis")[[5, 80, 170, 250]]:
        assert is_near(picture[:, :480], rgb, within=5).sum() > 100  # in the picture
        assert is_near(picture[:, 500:], rgb, within=5).sum() > 10  # and in the bar beside it
    assert is_near(picture[:, :480], MARGIN_BLUE).sum() > 60  # the ring, which the zoomed screen does not show
    viewer.wait_until(f"Math.abs($('.base').width - {zoomed['width']}) < 2")


def test_a_crowded_sample_still_prints_on_one_page(page, tmp_path):
    spots = (Y % 16 < 10) & (X % 16 < 10)
    add_sample(RunRecord(), tmp_path / "out", "long name " * 15 + "1", DrawnMapper(1.0 * spots, ["Dim. " * 90] * 6))
    page.open(next(tmp_path.glob("out/samples/*/report.html")))
    assert len(page.boxes(".region")) > 50
    page.choose("#layer", "classes")
    for paper in (A4_CM, LETTER_CM):
        (text,), _ = printed(page.pdf(*paper))
        assert "3 more warnings" in text and "fibroadenoma" in text


def test_controls_match_the_picture_after_back_and_forward(page, scenes):
    def assert_as_left():
        page.wait_until("$('#opacity')?.value == '0.25' && $('#layer').value == 'risk'")
        assert page.value("$('.base').src == $('#risk').src && $('#threshold-value').textContent == '0.7'")
        assert page.text("#legend strong") == "Probability of malignancy"

    page.open(scenes / "report.html")
    page.click("#samples tbody a")
    page.wait_until("$('#next')?.checkVisibility()")
    for control, value in {"#opacity": "0.25", "#trial": "0.7", "#layer": "risk"}.items():
        page.choose(control, value)
    page.click("#next")
    page.wait_until("document.title == 'clear' && $('.base').src == $('#risk').src")
    page.go(-1)
    assert_as_left()
    page.go(-1)
    page.wait_until("document.title == 'SFDI run'")
    page.go(1)
    assert_as_left()


def test_links_follow_the_list_as_it_grows_without_a_page_being_rewritten(page, scenes, tmp_path):
    out = shutil.copytree(scenes, tmp_path / "out")
    path = out / "samples/close/report.html"
    page.open(path)
    page.wait_until("$('#next').checkVisibility()")
    assert page.texts("nav a") == ["All samples", "‹ surface", "indeterminate ›"]

    record = RunRecord.read(str(out))
    add_sample(record, out, "100% #2", DrawnMapper(0.95 * disc(80, 146, 12)))
    write_run_report(str(out), record)
    assert path.read_bytes() == (scenes / "samples/close/report.html").read_bytes()
    page.open(path)
    page.wait_until("$('#next').textContent == '100% #2 ›'")
    page.click("#next")
    page.wait_until("document.title == '100% #2' && $('#list').checkVisibility()")
    page.click("#list")
    page.wait_until("document.title == 'SFDI run'")


@pytest.mark.parametrize("place", ["maps", "samples/close"])
def test_a_page_that_has_left_its_run_works_and_has_no_links(page, scenes, tmp_path, place):
    page.open(shutil.copytree(scenes / "samples/close", tmp_path / place) / "report.html")
    page.value("linkToNeighbours()")
    assert page.texts("nav a") == [] and page.text(".label.margin") == "1.38 mm"
    assert_fitted(page)
    page.errors = [error for error in page.errors if "report.js" not in error]
