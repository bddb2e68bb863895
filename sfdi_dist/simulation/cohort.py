"""A cohort of simulated patients: their specimens, their scans and the truth about them."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, get_args

import numpy as np

from sfdi_dist.errors import UsageError
from sfdi_dist.optics.demodulation import demodulate
from sfdi_dist.simulation import Backdrop, BenignTissue, Contrast, Fault, ForeignObject, study_files, surroundings
from sfdi_dist.simulation.flaws import Flaws
from sfdi_dist.simulation.instrument import NOMINAL_EXPOSURE_MS, VirtualInstrument
from sfdi_dist.simulation.layout import Layout, draw_layout, pathology
from sfdi_dist.simulation.specimen import Specimen, make_slab, make_specimen

WRITES = ("study.yaml", "samples.csv", "phantom.tif", "phantom.csv", "scans", "labels", "truth")
_HIGHEST_DOME_MM = 30
_THICKEST_FILM_UM = 1000
_MOST_ISLANDS = 100
_MISSTATED_EXPOSURE = 3  # the `exposure` fault states one that is this many times too short


class _Stream(IntEnum):
    """Each part of the simulation draws its own random numbers, so that adding one leaves the others as they are."""

    PHANTOM = 0
    SPECIMEN = 1
    SCAN = 2
    REPLACEMENT = 3
    FOCUS = 4
    ISLANDS = 5
    CONDITIONS = 6
    DOME = 7
    BLOOD = 8
    BACKDROP = 9
    OBJECTS = 10
    RAISED = 11
    PHANTOM_PROFILE = 12
    PHANTOM_SAMPLE = 13


@dataclass(frozen=True)
class Case:
    """One patient's scan, in memory, with the truth about it."""

    name: str
    specimen: Specimen
    pathology: str  # positive or negative
    frames: np.ndarray  # uint16 (wavelength, frequency, phase, y, x)
    exposure_ms: float


@dataclass(frozen=True)
class Cohort:
    """Simulated patients, with one scan each. A patient depends on the seed and its index, not on the cohort's size.

    Attributes
    ----------
    patients, shape, seed : how many scans there are, their (y, x) size in pixels, and their random seed.
    view : `surface` or `slice`, which decides what a positive margin is.
    variation : scales how much patients and regions differ.
    fault : spoils the first scan, or every scan and the phantom's where it is the instrument's.
    instrument : takes the scans.
    contrast : how the classes differ from each other.
    without : a benign tissue that no specimen has. It keeps its class number.
    foci_mm : diameters that the patients take in turn, each for one malignant focus; 0 means no tumour.
        If it is empty, three patients in four have a large tumour.
    focus_margin_mm : the distance from each focus to the outline. By default a focus lies anywhere.
    islands : the number of small benign islands in each specimen, as far as there is room.
    spread : whether light travels sideways in the tissue.
    backdrop : what the specimens lie on.
    blood_film_um : the mean thickness of a patchy film of blood.
    dome_mm : the height of each specimen's top above its rim.
    objects : what lies on each specimen. Name a kind twice for two of it.
    prevalence : the chance that a specimen has the backdrop, the film, the dome or an object, drawn for each.
    flaws : spoil every patient's scan, and no phantom's.
    raised_mm : the heights at which the reference phantom is also scanned.
    phantom_samples : (μa, μs′ at 500 nm) of flat phantoms that join the study as samples with `expected` tables.
    """

    patients: int = 32
    shape: tuple[int, int] = (256, 256)
    seed: int = 0
    view: str = "surface"
    variation: float = 1
    fault: Fault | None = None
    instrument: VirtualInstrument = field(default_factory=VirtualInstrument)
    contrast: Contrast = "texture"
    without: BenignTissue | None = None
    foci_mm: tuple[float, ...] = ()
    focus_margin_mm: float | None = None
    islands: int = 0
    spread: bool = False
    backdrop: Backdrop = "black"
    blood_film_um: float = 0
    dome_mm: float = 0
    objects: tuple[ForeignObject, ...] = ()
    prevalence: float = 1
    flaws: Flaws = field(default_factory=Flaws)
    raised_mm: tuple[float, ...] = ()
    phantom_samples: tuple[tuple[float, float], ...] = ()

    def __post_init__(self) -> None:
        _check_choice("contrast", self.contrast, Contrast)
        _check_choice("backdrop", self.backdrop, Backdrop)
        if self.fault is not None:
            _check_choice("fault", self.fault, Fault)
        if self.fault == "order" and self.instrument.colour:
            raise UsageError(
                "The simulator's `fault` cannot be 'order' with a colour camera, which saves all the wavelengths in "
                "one frame. Choose another fault, or a grey camera."
            )
        if self.without is not None:
            _check_choice("without", self.without, BenignTissue)
        for kind in self.objects:
            _check_choice("objects", kind, ForeignObject)
        _check_range("islands", self.islands, _MOST_ISLANDS)
        _check_range("blood_film_um", self.blood_film_um, _THICKEST_FILM_UM)
        _check_range("dome_mm", self.dome_mm, _HIGHEST_DOME_MM)
        _check_range("prevalence", self.prevalence, 1)
        for diameter_mm in self.foci_mm:
            _check_range("foci_mm", diameter_mm, min(self.shape) * self.instrument.pixel_size_mm / 2)

    def name(self, index: int) -> str:
        """The sample's name in the study. Here and below, `index` counts patients from 0."""
        return f"sim{self.seed}-{index + 1:03}"

    def exposure_ms(self, index: int) -> float:
        """The scan's true exposure, which varies between patients as an operator's choice would."""
        exposure_ms = NOMINAL_EXPOSURE_MS + 2 * (index % 3)
        if self._fault_of(index) == "saturation":
            return 4 * exposure_ms
        return exposure_ms

    def specimen(self, index: int) -> Specimen:
        """The patient's specimen, as it lies under the instrument."""
        rng = self._rng(_Stream.SPECIMEN, index)
        layout = self._layout(rng, index)
        wavelengths_nm = self.instrument.wavelengths_nm
        clean = make_specimen(rng, layout, wavelengths_nm, contrast=self.contrast, variation=self.variation)
        return self._as_it_arrives(index, clean)

    def frames(self, index: int, specimen: Specimen) -> np.ndarray:
        """The scan of `specimen`, as uint16 (wavelength, frequency, phase, y, x); see `VirtualInstrument`."""
        rng = self._rng(_Stream.SCAN, index)
        flaws = self.flaws.with_fault(self._fault_of(index))
        return self.instrument.scan(rng, specimen, self.exposure_ms(index), flaws=flaws, spread=self.spread)

    def profile_frames(self, index: int, specimen: Specimen) -> np.ndarray:
        """Stripes that shift with the specimen's height, at the last wavelength, as uint16 (phase, y, x)."""
        rng = self._rng(_Stream.SCAN, index)  # the scan's own stream puts the glare in the same places
        axis = self.instrument.geometry.offset_axis
        frames = self.instrument.profiler().scan(rng, specimen, self.exposure_ms(index), spread=self.spread, axis=axis)
        return frames[-1, 0]

    def phantom_frames(self, height_mm: float = 0) -> np.ndarray:
        """The scan of the reference phantom, with its top at `height_mm`, shaped as `frames` are."""
        if height_mm == 0:
            rng = np.random.default_rng([self.seed, _Stream.PHANTOM])
        else:
            rng = self._rng(_Stream.RAISED, _height_key(height_mm))
        flaws = Flaws().with_fault(self._fault_of(None))
        return self.instrument.scan_phantom(rng, self.shape, height_mm=height_mm, flaws=flaws)

    def phantom_profile_frames(self, height_mm: float = 0) -> np.ndarray:
        """As `profile_frames`, of the reference phantom with its top at `height_mm`."""
        rng = self._rng(_Stream.PHANTOM_PROFILE, _height_key(height_mm))
        axis = self.instrument.geometry.offset_axis
        return self.instrument.profiler().scan_phantom(rng, self.shape, height_mm=height_mm, axis=axis)[-1, 0]

    def case(self, index: int) -> Case:
        """The patient's specimen, truth and frames, without writing a file."""
        specimen = self.specimen(index)
        frames = self.frames(index, specimen)
        return Case(self.name(index), specimen, specimen.pathology(self.view), frames, self.exposure_ms(index))

    def reflectance(self, case: Case) -> np.ndarray:
        """A plain, phase-stepped scan calibrated against the phantom, as float32 (wavelength, frequency, y, x).

        Unlike a scan that is read from a study, it is neither checked nor flagged, so glare stays in it.
        """
        to_nominal_exposure = NOMINAL_EXPOSURE_MS / case.exposure_ms
        return demodulate(case.frames) * self._reflectance_per_count * to_nominal_exposure

    def write_sample(self, folder: str, index: int) -> None:
        """Write one patient's scan, labels and truth into the study's `folder`."""
        case = self.case(index)
        study_files.write_scan(f"{folder}/scans/{case.name}.tif", case.frames, self.instrument, self._fault_of(index))
        if self.instrument.profile_per_mm:
            profile = self.profile_frames(index, case.specimen)
            study_files.write_image(f"{folder}/scans/{case.name}-profile.tif", profile)
        if self.instrument.takes_dark_frames:
            dark = self._in_the_dark().frames(index, case.specimen)
            self._write_dark(f"{folder}/scans/{case.name}-dark.tif", dark)
        study_files.write_image(f"{folder}/labels/{case.name}.tif", case.specimen.labels)
        study_files.write_truth(f"{folder}/truth/{case.name}", case.specimen, self.view)

    def write_study(self, folder: str) -> str:
        """Write everything but the patients' own files. Returns the study file's path."""
        study_files.write_phantom_table(f"{folder}/phantom.csv", self.instrument.phantom)
        reference: dict[str, Any] = self._write_reference_scan(folder, height_mm=0)
        reference["properties"] = "phantom.csv"
        reference["exposure_ms"] = NOMINAL_EXPOSURE_MS
        if self.instrument.takes_dark_frames:
            reference["dark"] = "scans/phantom-dark.tif"
            self._write_dark(f"{folder}/{reference['dark']}", self._in_the_dark().phantom_frames())
        if self.raised_mm:
            reference["raised"] = [
                {"height_mm": height_mm, **self._write_reference_scan(folder, height_mm)}
                for height_mm in self.raised_mm
            ]
        rows = [self._sample_row(index) for index in range(self.patients)]
        rows += [self._write_phantom_sample(folder, index) for index in range(len(self.phantom_samples))]
        study_files.write_sample_table(f"{folder}/samples.csv", rows)
        study_files.write_study_file(f"{folder}/study.yaml", self.instrument, self.view, reference)
        return f"{folder}/study.yaml"

    @cached_property
    def _reflectance_per_count(self) -> np.ndarray:
        true_reflectance = self.instrument.phantom_reflectance()
        return true_reflectance / demodulate(self.phantom_frames())

    def _in_the_dark(self) -> "Cohort":
        return replace(self, instrument=self.instrument.darkened(), flaws=Flaws())

    def _write_dark(self, path: str, frames: np.ndarray) -> None:
        study_files.write_scan(path, frames, self.instrument.darkened())

    def _rng(self, stream: _Stream, index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, index])

    def _fault_of(self, index: int | None) -> Fault | None:
        """The fault in a patient's scan, or in the phantom's if `index` is None."""
        is_in_every_scan = self.fault in ("order", "nonlinear")  # these are faults of the instrument
        if index == 0 or is_in_every_scan:
            return self.fault
        return None

    def _layout(self, rng: np.random.Generator, index: int) -> Layout:
        large_tumour = not self.foci_mm and index % 4 != 3  # every fourth patient has none
        layout = draw_layout(rng, self.shape, self.instrument.pixel_size_mm, tumour=large_tumour)
        if self.without:
            layout.replace_tissue(self._rng(_Stream.REPLACEMENT, index), self.without)
        focus_mm = self.foci_mm[index % len(self.foci_mm)] if self.foci_mm else 0
        if focus_mm > 0:
            layout.add_focus(self._rng(_Stream.FOCUS, index), focus_mm, self.focus_margin_mm)
        layout.add_benign_islands(self._rng(_Stream.ISLANDS, index), self.islands, self.without)
        return layout

    def _as_it_arrives(self, index: int, specimen: Specimen) -> Specimen:
        """The clean specimen, given its dome, blood, backdrop and objects, each with the chance `prevalence`."""
        wavelengths_nm = self.instrument.wavelengths_nm
        chances = self._rng(_Stream.CONDITIONS, index).random(3 + len(self.objects))
        domed, bloody, on_backdrop, *has_object = chances < self.prevalence
        if domed and self.dome_mm > 0:
            specimen = surroundings.with_dome(self._rng(_Stream.DOME, index), specimen, self.dome_mm)
        if bloody and self.blood_film_um > 0:
            specimen = surroundings.with_blood_film(self._rng(_Stream.BLOOD, index), specimen, self.blood_film_um)
        if on_backdrop:
            rng = self._rng(_Stream.BACKDROP, index)
            specimen = surroundings.with_backdrop(rng, specimen, self.backdrop, wavelengths_nm)
        rng = self._rng(_Stream.OBJECTS, index)
        for kind, present in zip(self.objects, has_object, strict=True):
            if present:
                specimen = surroundings.with_object(rng, specimen, kind, wavelengths_nm)
        return specimen

    def _sample_row(self, index: int) -> dict[str, str]:
        name = self.name(index)
        stated_exposure_ms = self.exposure_ms(index)
        if self._fault_of(index) == "exposure":
            stated_exposure_ms /= _MISSTATED_EXPOSURE
        layout = self._layout(self._rng(_Stream.SPECIMEN, index), index)
        row = {
            "sample": name,
            "patient": f"patient-{name}",
            "images": f"scans/{name}.tif",
            "labels": f"labels/{name}.tif",
            "exposure_ms": f"{stated_exposure_ms:g}",
            "pathology": pathology(layout.classes(), self.view),
        }
        if self.instrument.profile_per_mm:
            row["profile"] = f"scans/{name}-profile.tif"
        if self.instrument.takes_dark_frames:
            row["dark"] = f"scans/{name}-dark.tif"
        return row

    def _write_reference_scan(self, folder: str, height_mm: float) -> dict[str, str]:
        """Write the reference phantom's frames at one height. Returns the study file's entries for them."""
        entries = {"images": f"scans/phantom-at-{height_mm:g}mm.tif" if height_mm else "phantom.tif"}
        frames = self.phantom_frames(height_mm)
        study_files.write_scan(f"{folder}/{entries['images']}", frames, self.instrument, self._fault_of(None))
        if self.instrument.profile_per_mm:
            entries["profile"] = f"scans/phantom-at-{height_mm:g}mm-profile.tif"
            study_files.write_image(f"{folder}/{entries['profile']}", self.phantom_profile_frames(height_mm))
        return entries

    def _write_phantom_sample(self, folder: str, index: int) -> dict[str, str]:
        """Write the scan and the known properties of one of `phantom_samples`. Returns its row of the samples."""
        name = f"phantom-{index + 1}"
        row = {
            "sample": name,
            "images": f"scans/{name}.tif",
            "exposure_ms": f"{NOMINAL_EXPOSURE_MS:g}",
            "expected": f"truth/{name}.csv",
        }
        table = self.instrument.phantom_table(*self.phantom_samples[index])
        slab = make_slab(table, self.shape, self.instrument.pixel_size_mm)
        rng = self._rng(_Stream.PHANTOM_SAMPLE, index)
        fault = self._fault_of(None)
        frames = self.instrument.scan(rng, slab, flaws=Flaws().with_fault(fault))
        study_files.write_scan(f"{folder}/{row['images']}", frames, self.instrument, fault)
        if self.instrument.takes_dark_frames:
            row["dark"] = f"scans/{name}-dark.tif"
            dark = self.instrument.darkened().scan(self._rng(_Stream.PHANTOM_SAMPLE, index), slab)
            self._write_dark(f"{folder}/{row['dark']}", dark)
        study_files.write_phantom_table(f"{folder}/{row['expected']}", table)
        return row


def _height_key(height_mm: float) -> int:
    """A number for the random stream of each height: its size in µm."""
    return round(1000 * abs(height_mm))


def _check_choice(name: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise UsageError(f"The simulator's `{name}` cannot be {value!r}. Choose from {', '.join(get_args(choices))}.")


def _check_range(name: str, value: float, most: float) -> None:
    if not 0 <= value <= most:
        raise UsageError(f"The simulator's `{name}` cannot be {value:g}. Give a value from 0 to {most:g}.")
