"""The run's page, in Chromium and in Firefox."""

import shutil
import sys
from base64 import b64decode

import pytest

from sfdi_dist.report.run import write_run_report
from sfdi_dist.storage.record import Outcome, RunRecord, SampleRecord
from tests.helpers import free_port, is_listening, running, wait_for
from tests.report.browsers import ENTER
from tests.report.scenes import ODD_NAME

pytestmark = pytest.mark.browser


def listed(page, table="#samples"):
    return page.value(f"$$('{table} [data-status]').map(row => row.cells[0].firstChild.textContent.trim())")


def test_it_opens_with_counts_and_a_table_by_specimen(page, scenes):
    page.open(scenes / "report.html")
    counts = ["2 positive", "1 close", "1 indeterminate", "1 failed", "1 clear", "1 done"]
    assert page.texts("#samples .count") == counts
    assert page.box("#samples table")["top"] < 300
    assert listed(page) == [ODD_NAME, "clear", "surface", "close", "indeterminate", "broken", "properties"]
    assert listed(page, "#training") == ["trained"]
    assert page.text("#samples .specimen") == "lump 1 positive A specimen with 2 faces. The worst is deep."
    assert all(len(reason) > 20 for reason in page.texts("[data-status] td:last-child"))
    assert "cut short" in page.text("[data-status=failed]") and page.boxes("b") == []

    page.click("#samples summary")
    assert {"indeterminate", "No call", "Score"} <= set(page.texts("#samples dt"))
    assert b64decode(page.value("$('#csv').href").partition(",")[2]) == (scenes / "specimens.csv").read_bytes()


def test_the_table_sorts_and_filters_and_back_keeps_that(page, scenes):
    page.open(scenes / "report.html")
    page.press("#samples [data-key=patient] button", ENTER)
    assert listed(page)[2:] == ["close", "surface", "properties", "indeterminate", "broken"]  # P2, P4, P5, P10, none
    page.press("#samples [data-key=closest_margin_mm] button", ENTER * 2)
    assert listed(page)[:3] == ["close", ODD_NAME, "clear"]  # a specimen's faces stay together

    page.click("#samples .count.positive")
    page.click("#samples .count.close")
    assert listed(page) == ["close", ODD_NAME, "surface"]
    page.press("#samples input", "LUMP")
    assert listed(page) == [ODD_NAME] and page.text("#samples .shown") == "Showing 1 of 7 samples."

    page.click("#samples tbody a")
    page.wait_until("$('#map')")
    page.go(-1)
    page.wait_until("$('#samples input')?.value == 'LUMP'")
    assert listed(page) == [ODD_NAME] and page.texts("[aria-pressed=true]") == ["2 positive", "1 close"]


def test_it_is_no_wider_than_a_phone_either_way_up(page, scenes):
    page.open(scenes / "report.html")
    for size in ((390, 844), (844, 390)):
        page.resize(*size)
        assert page.value("document.documentElement.scrollWidth <= innerWidth")


def test_sorting_and_filtering_reach_every_one_of_thousands(page, tmp_path):
    samples = {}
    for number in range(5000):
        summary = {"status": "clear", "reason": "Nothing was found.", "no_call_area_mm2": float(number)}
        samples[f"s{number}"] = SampleRecord(maps=Outcome(status="done", summary=summary))
    write_run_report(str(tmp_path), RunRecord(samples=samples))
    page.open(tmp_path / "report.html")
    assert page.text(".count") == "5000 clear" and listed(page)[::199] == ["s4999", "s4800"]
    page.click("[data-key=no_call_area_mm2]")
    assert listed(page)[:3] == ["s0", "s1", "s2"]
    page.click(".more")
    assert len(listed(page)) == 1200
    page.press("input", "s2345")
    assert listed(page) == ["s2345"]


@pytest.fixture(params=["file", "http"])
def watched(request, scenes, tmp_path):
    """(a run's folder, the address of its page)."""
    out = shutil.copytree(scenes, tmp_path / "out")
    if request.param == "file":
        yield out, (out / "report.html").as_uri()
        return
    port = free_port()
    with running([sys.executable, "-m", "http.server", port, "--bind", "127.0.0.1", "-d", out], tmp_path / "log"):
        wait_for(lambda: is_listening(port))
        yield out, f"http://127.0.0.1:{port}/report.html"


def test_a_watched_page_shows_each_new_scan_and_keeps_the_readers_choices(page, watched):
    out, address = watched
    record = RunRecord.read(str(out))
    arriving = {name: record.samples.pop(name) for name in ("surface", "broken")}
    write_run_report(str(out), record, watching=True)
    page.open(address)
    page.click("#samples .count.positive")
    page.press("#samples [data-key=sample] button", ENTER * 2)
    page.press("#samples input", "region")
    page.value("scrollTo(0, 500)")

    for name, words in (("surface", "positive"), ("broken", "cut short")):
        record.samples[name] = arriving[name]
        write_run_report(str(out), record, watching=True, newest=name)
        page.wait_until(f"$('#newest h2')?.textContent.startsWith('{name}')")
        newest = page.box("#newest")
        assert words in page.text("#newest") and newest["top"] > 0 and newest["bottom"] < 800
        assert listed(page) == ["surface", ODD_NAME]
        assert page.value("document.activeElement.value") == "region"

    write_run_report(str(out), record)
    page.wait_until("!$('#watching')")
    page.click("#samples tbody a")
    page.wait_until("$('#next')?.textContent == 'close ›'")
