"""How long the pages take to write and to open. It needs `chromium` and `chromedriver`, as the browser tests do."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import seconds, study_of, table
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.report.run import write_run_report
from sfdi_dist.report.sample import sample_page, sample_thumbnail
from sfdi_dist.report.summary import sample_summary
from sfdi_dist.settings import resolve_settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.storage.record import Outcome, RunRecord, SampleRecord
from tests.report.browsers import Browser, chromium

SPECIMEN = Cohort(patients=1, shape=(1024, 1024), seed=14)
STATUSES = ("positive", "close", "indeterminate", "clear")


def record_of(samples: int) -> RunRecord:
    """A run of slices with made-up figures in every column, and two faces to a specimen."""
    rng = np.random.default_rng(0)
    record = RunRecord()
    for number in range(samples):
        margin, score, malignant, doubtful, no_call = rng.exponential(3, 5).tolist()
        summary = {
            "status": STATUSES[rng.integers(len(STATUSES))],
            "reason": f"A malignant region of {malignant:.3g} mm² lies {margin:.3g} mm from the outline.",
            "patient_role": "unseen",
            "closest_margin_mm": margin,
            "margin_mm": 2.0,
            "score": score,
            "clear_below": 0.5,
            "positive_from": 1.5,
            "malignant_area_mm2": malignant,
            "doubtful_area_mm2": doubtful,
            "no_call_area_mm2": no_call,
        }
        identity = {"patient": f"patient-{number // 2}", "specimen": f"lump-{number // 2}", "face": str(number % 2)}
        record.samples[f"scan-{number}"] = SampleRecord(identity=identity, maps=Outcome(status="done", summary=summary))
    return record


def run_pages(browser: Browser, folder: Path, thumbnail: bytes) -> None:
    row = table("Samples", "Writing the page and tables (s)", "Page (MB)", "Opening (s)", "Sorting (s)")
    for samples in (24, 500, 5000):
        out = folder / str(samples)
        record = record_of(samples)
        for name in record.samples:
            (out / "samples" / name).mkdir(parents=True)
            (out / "samples" / name / "overview.jpg").write_bytes(thumbnail)
        page = out / "report.html"

        def sort() -> None:
            browser.click("[data-key=score]")
            browser.settle()

        writing = seconds(lambda: write_run_report(str(out), record))
        opening = seconds(lambda: browser.open(page))  # until it has loaded and been drawn
        row(samples, writing, page.stat().st_size / 1e6, opening, seconds(sort))


def sample_pages(browser: Browser, folder: Path) -> bytes:
    """Time the page of a simulated specimen's properties, and return its thumbnail."""
    study = study_of(SPECIMEN)
    mapper = Mapper(resolve_settings())
    maps = mapper(read_scan(study, study.samples[0], mapper.light_model), study)
    summary = sample_summary(study, study.samples[0], mapper.light_model)
    thumbnail = sample_thumbnail(maps, study, None)
    page = folder / "report.html"

    row = table("Sample's page", "Writing (s)", "Page (MB)", "Opening (s)")
    writing = seconds(lambda: page.write_bytes(sample_page(maps, study, mapper, summary, [], thumbnail)))
    row("1024², properties", writing, page.stat().st_size / 1e6, seconds(lambda: browser.open(page)))
    return thumbnail


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary, chromium(Path(temporary)) as browser, browser.new_tab():
        thumbnail = sample_pages(browser, Path(temporary))
        run_pages(browser, Path(temporary), thumbnail)


if __name__ == "__main__":
    main()
