"""What the repairs achieve, beside the uncorrected result, and how long they take."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
import yaml

from benchmarks.common import SHARED, seconds, table
from sfdi_dist.acquisition.calibration import Calibration, read_calibration
from sfdi_dist.acquisition.modes import phase_stepped
from sfdi_dist.acquisition.scan import Scan, finish_scan, read_scan
from sfdi_dist.mapping.estimator import PropertyMaps
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.optics.demodulation import calibrate, demodulate
from sfdi_dist.settings import Settings
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.simulation.flaws import Flaws
from sfdi_dist.simulation.instrument import VirtualInstrument
from sfdi_dist.study.loading import load_study
from sfdi_dist.study.schema import Study
from sfdi_dist.study.stacks import read_stack

TWO_FREQUENCIES = VirtualInstrument((550, 700), (0, 0.2), pixel_size_mm=0.2)
FLAWS = {
    "A step of room light, 4% of white": Flaws(room_light_step=0.04),
    "A step of room light, 1% of white": Flaws(room_light_step=0.01),
    "A shift of two pixels": Flaws(shift_pixels=2),
}
_WITHIN = 0.05
_LIT_FROM = 0.25  # of the amplitude's 90th percentile


def written(cohort: Cohort, folder: Path) -> Study:
    """The study of a cohort's first patient."""
    cohort = replace(cohort, patients=1)
    cohort.write_sample(str(folder), 0)
    return load_study(cohort.write_study(str(folder)))


def _calibration(study: Study) -> Calibration:
    return read_calibration(study.for_sample(study.samples[0]), "transport")


def scan_in_memory(frames: np.ndarray, study: Study) -> Scan:
    """The study's first sample, as if these were its frames."""
    sample = study.samples[0]
    return finish_scan(phase_stepped.measure_frames(frames, _calibration(study), study, sample), study, sample)


def bottle_study(folder: Path, first_phase: int) -> Study:
    """Every fourth frame of the real bottle, with the board as its reference.

    A study needs two frequencies. The frames at fx = 0 are made from the twelve phases' mean, and are not scored.
    """
    for name in ("board", "bottle"):
        twelve = tifffile.imread(SHARED / f"projector/{name}.tif")
        flat = np.round([twelve.mean(axis=0)] * 3).astype(np.uint8)
        tifffile.imwrite(folder / f"{name}.tif", np.concatenate([flat, twelve[first_phase::4]]))
    (folder / "board.csv").write_text("wavelength,mua,musp\n650,0.1,1\n")
    fields = {
        "wavelengths_nm": [650],
        "frequencies_per_mm": [0, 0.1],
        "references": {"board": {"images": "board.tif", "properties": "board.csv"}},
        "samples": [{"sample": "bottle", "images": "bottle.tif"}],
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(fields))
    return load_study(str(folder / "study.yaml"))


def bottle_errors(folder: Path, first_phase: int) -> tuple[float, float]:
    """Half the 16th–84th percentile range of three phases over twelve, on lit pixels: uncorrected, then corrected."""
    board, bottle = (tifffile.imread(SHARED / f"projector/{name}.tif") for name in ("board", "bottle"))
    amplitude = demodulate(bottle)
    lit = amplitude > _LIT_FROM * np.percentile(amplitude, 90)
    truth = calibrate(bottle, board, 1)

    study = bottle_study(folder, first_phase)
    # The measurement comes before the flags for steep slopes, which would excuse the bottle's hardest pixels.
    cube = phase_stepped.acquire(study, study.samples[0], "transport").cube
    corrected = cube[0, 1] / _calibration(study).rd[0, 1]
    uncorrected = calibrate(bottle[first_phase::4], board[first_phase::4], 1)

    def spread(result: np.ndarray) -> float:
        ratios = np.nan_to_num(result[lit] / truth[lit])  # a pixel without a value counts as wrong
        return float(np.ptp(np.percentile(ratios, [16, 84])) / 2)

    return spread(uncorrected), spread(corrected)


def agreement(maps: PropertyMaps, clean: PropertyMaps, tissue: np.ndarray) -> tuple[float, float]:
    """The share of pixels with μa and μs′ within 5% of the clean scan's or flagged, and the share that is flagged.

    Each wavelength of each pixel of `tissue` counts, if the clean scan has no flag there.
    """
    counted = tissue & (clean.quality == 0)
    close = (np.abs(maps.mua / clean.mua - 1) < _WITHIN) & (np.abs(maps.musp / clean.musp - 1) < _WITHIN)
    flagged = maps.quality != 0
    return float((close | flagged)[counted].mean()), float(flagged[counted].mean())


def hand_agreement(flaw: str) -> tuple[float, float, float]:
    """Add "room light" or a "shift" to the real hand's second phases. Gives `agreement` before, then both after."""
    study = load_study(str(SHARED / "hand_670nm/study.yaml"))
    frames = read_stack(str(study.samples[0].images), study, raw=True).astype(np.float32)
    mapper = Mapper(Settings())
    clean = mapper.properties(scan_in_memory(frames, study), study)
    if flaw == "shift":
        frames[:, :, 1] = np.roll(frames[:, :, 1], 2, axis=-2)
    else:
        frames[:, :, 1] += 0.08 * frames.mean(axis=2)

    calibration = _calibration(study)
    cube = calibrate(frames, calibration.frames, calibration.rd)
    everywhere = np.ones(frames.shape[-2:], bool)
    before, _ = agreement(mapper.properties(Scan(cube, calibration.quality, 0), study), clean, everywhere)
    return before, *agreement(mapper.properties(scan_in_memory(frames, study), study), clean, everywhere)


def _hand() -> None:
    row = table("Added to the real hand", "Within 5% or flagged: uncorrected, %", "Corrected, %", "Flagged, %")
    for flaw in ("room light", "shift"):
        row(flaw, *(100 * share for share in hand_agreement(flaw)))


def _uncorrected(cohort: Cohort, study: Study) -> Scan:
    cube = cohort.reflectance(cohort.case(0))
    return Scan(cube, np.zeros_like(cube[:, 0], np.uint8), study.lowest_frequency)


def _bottle(folder: Path) -> None:
    row = table("The real bottle, from phase", "Uncorrected, %", "Corrected, %")
    for first_phase in range(4):
        (its_folder := folder / f"bottle-{first_phase}").mkdir()
        row(first_phase + 1, *(100 * error for error in bottle_errors(its_folder, first_phase)))


def _flaws(folder: Path) -> None:
    mapper = Mapper(Settings())
    row = table("Simulated", "Frequencies", "Within 5% or flagged: uncorrected, %", "Corrected, %", "Flagged, %")
    for instrument in (TWO_FREQUENCIES, VirtualInstrument()):
        frequencies = len(instrument.frequencies_per_mm)
        cohort = Cohort(instrument=instrument)
        study = written(cohort, folder / f"clean-{frequencies}")
        clean = mapper.properties(read_scan(study, study.samples[0], "transport"), study)
        specimen = cohort.specimen(0)
        tissue = specimen.classes > 0

        flawed = {name: replace(cohort, flaws=flaws) for name, flaws in FLAWS.items()}
        for number, (name, its_cohort) in enumerate(flawed.items()):
            study = written(its_cohort, folder / f"flawed-{frequencies}-{number}")
            before, _ = agreement(mapper.properties(_uncorrected(its_cohort, study), study), clean, tissue)
            scan = read_scan(study, study.samples[0], "transport")
            after, flagged = agreement(mapper.properties(scan, study), clean, tissue)
            row(name, frequencies, 100 * before, 100 * after, 100 * flagged)

        # A shift moves the noise too, so no repair can agree with the clean scan much better than a second one does.
        again = instrument.scan(np.random.default_rng(1), specimen, cohort.exposure_ms(0))
        share, flagged = agreement(mapper.properties(scan_in_memory(again, study), study), clean, tissue)
        row("No flaw, but other noise", frequencies, 100 * share, "", 100 * flagged)


def _times(folder: Path) -> None:
    good = Cohort(shape=(1024, 1024))
    cohorts = {
        "None": good,
        "A repeated frame": replace(good, flaws=Flaws(repeated_frame=(1, 2, 2))),
        "A step of room light": replace(good, flaws=Flaws(room_light_step=0.04)),
        "A shift of two pixels": replace(good, flaws=Flaws(shift_pixels=2)),
        "A projector's gamma of 2.2": replace(good, instrument=VirtualInstrument(projector_gamma=2.2)),
    }
    row = table("Flaw in a 1024² scan of 48 frames", "Frames in memory to reflectance, s")
    for number, (name, cohort) in enumerate(cohorts.items()):
        study = written(cohort, folder / f"timed-{number}")
        calibration = _calibration(study)
        frames = cohort.case(0).frames
        row(name, seconds(partial(phase_stepped.measure_frames, frames, calibration, study, study.samples[0]), 3))


def main() -> None:
    """Print the tables."""
    with tempfile.TemporaryDirectory() as folder:
        if SHARED.is_dir():
            _bottle(Path(folder))
            _hand()
        _flaws(Path(folder))
        _times(Path(folder))


if __name__ == "__main__":
    main()
