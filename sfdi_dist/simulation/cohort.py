"""A cohort of simulated patients: their specimens, their scans and the truth about them."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from enum import IntEnum
from functools import cached_property
from io import BytesIO

import numpy as np
import tifffile
import yaml

from sfdi_dist.optics.demodulation import demodulate
from sfdi_dist.simulation import Backdrop, BenignTissue, Contrast, Fault, ForeignObject, surroundings
from sfdi_dist.simulation.instrument import NOMINAL_EXPOSURE_MS, VirtualInstrument, as_saved
from sfdi_dist.simulation.layout import draw_layout
from sfdi_dist.simulation.specimen import Specimen, make_specimen
from sfdi_dist.simulation.tissues import MALIGNANT, TISSUES
from sfdi_dist.storage import files

WRITES = ("study.yaml", "samples.csv", "phantom.tif", "phantom.csv", "scans", "labels", "truth")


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
        return self._as_it_arrives(index, self._clean_specimen(index))

    def frames(self, index: int, specimen: Specimen) -> np.ndarray:
        """The scan of `specimen`, as uint16 (wavelength, frequency, phase, y, x)."""
        rng = self._rng(_Stream.SCAN, index)
        return self.instrument.scan(rng, specimen, self.exposure_ms(index), self._fault_of(index), self.spread)

    def phantom_frames(self) -> np.ndarray:
        """The scan of the reference phantom, at the nominal exposure, shaped as `frames` are."""
        rng = np.random.default_rng([self.seed, _Stream.PHANTOM])
        return self.instrument.scan_phantom(rng, self.shape, self._fault_of(None))

    def case(self, index: int) -> Case:
        """The patient's specimen, truth and frames, without writing a file."""
        specimen = self.specimen(index)
        frames = self.frames(index, specimen)
        return Case(self.name(index), specimen, specimen.pathology(self.view), frames, self.exposure_ms(index))

    def reflectance(self, case: Case) -> np.ndarray:
        """A phase-stepped scan calibrated against the phantom, as float32 (wavelength, frequency, y, x).

        Unlike a scan that is read from a study, it is neither checked nor flagged, so glare stays in it.
        """
        return demodulate(case.frames) * self._reflectance_per_count * (NOMINAL_EXPOSURE_MS / case.exposure_ms)

    @cached_property
    def _reflectance_per_count(self) -> np.ndarray:
        true_reflectance = self.instrument.phantom_reflectance(self.instrument.frequencies_per_mm)
        return true_reflectance / demodulate(self.phantom_frames())

    def _rng(self, stream: _Stream, index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, index])

    def _fault_of(self, index: int | None) -> Fault | None:
        """The fault in a patient's scan, or in the phantom's if `index` is None."""
        if index == 0 or self.fault in ("order", "nonlinear"):
            return self.fault
        return None

    def _clean_specimen(self, index: int) -> Specimen:
        rng = self._rng(_Stream.SPECIMEN, index)
        large_tumour = not self.foci_mm and index % 4 != 3
        layout = draw_layout(rng, self.shape, self.instrument.pixel_size_mm, tumour=large_tumour)
        if self.without:
            layout.replace_tissue(self._rng(_Stream.REPLACEMENT, index), self.without)
        focus_mm = self.foci_mm[index % len(self.foci_mm)] if self.foci_mm else 0
        if focus_mm > 0:
            layout.add_focus(self._rng(_Stream.FOCUS, index), focus_mm, self.focus_margin_mm)
        layout.add_benign_islands(self._rng(_Stream.ISLANDS, index), self.islands, self.without)
        wavelengths_nm = self.instrument.wavelengths_nm
        return make_specimen(rng, layout, wavelengths_nm, contrast=self.contrast, variation=self.variation)

    def _as_it_arrives(self, index: int, specimen: Specimen) -> Specimen:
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

    def write_sample(self, folder: str, index: int) -> None:
        """Write one patient's scan, labels and truth."""
        name, specimen, fault = self.name(index), self.specimen(index), self._fault_of(index)
        scan = _tiff(as_saved(self.frames(index, specimen), fault))
        files.write_bytes(f"{folder}/scans/{name}.tif", scan[: len(scan) // 2] if fault == "truncated" else scan)
        files.write_bytes(f"{folder}/labels/{name}.tif", _tiff(specimen.labels))
        for part in ("classes", "mua", "musp", "gamma", "height_mm", "blood_film_um", "objects"):
            if getattr(specimen, part) is not None:
                files.write_bytes(f"{folder}/truth/{name}/{part}.tif", _tiff(getattr(specimen, part)))
        truth = {
            "pathology": specimen.pathology(self.view),
            "closest_margin_mm": specimen.closest_margin_mm(),
            "islands": [asdict(island) for island in specimen.islands],
        }
        files.write_bytes(f"{folder}/truth/{name}/specimen.json", json.dumps(truth, indent=2).encode())

    def write_study(self, folder: str) -> str:
        """Everything but the samples' own files. Returns the study file's path."""
        files.write_bytes(f"{folder}/phantom.tif", _tiff(as_saved(self.phantom_frames(), self._fault_of(None))))
        phantom = [",".join(f"{value:g}" for value in row) for row in self.instrument.phantom]
        files.write_bytes(f"{folder}/phantom.csv", "\n".join(["wavelength,mua,musp,n,gamma", *phantom, ""]).encode())
        files.write_bytes(f"{folder}/samples.csv", "".join(self._sample_rows()).encode())
        fx = self.instrument.frequencies_per_mm
        study = {
            "simulated": True,
            "wavelengths_nm": list(self.instrument.wavelengths_nm),
            "frequencies_per_mm": list(fx),
            "phases": self.instrument.phases,
            "pixel_size_mm": self.instrument.pixel_size_mm,
            **({"gamma": 1.8} if len(fx) == 2 else {}),
            "view": self.view,
            "references": {
                "phantom": {"images": "phantom.tif", "properties": "phantom.csv", "exposure_ms": NOMINAL_EXPOSURE_MS}
            },
            "classes": list(TISSUES),
            "malignant": [MALIGNANT],
            "samples": "samples.csv",
        }
        files.write_bytes(
            f"{folder}/study.yaml", yaml.safe_dump(study, sort_keys=False, default_flow_style=None).encode()
        )
        return f"{folder}/study.yaml"

    def _sample_rows(self) -> Iterator[str]:
        yield "sample,patient,images,labels,exposure_ms,pathology\n"
        for index in range(self.patients):
            name = self.name(index)
            declared = self.exposure_ms(index) / (3 if self._fault_of(index) == "exposure" else 1)
            pathology = self._clean_specimen(index).pathology(self.view)
            yield f"{name},patient-{name},scans/{name}.tif,labels/{name}.tif,{declared:g},{pathology}\n"


def _tiff(array: np.ndarray) -> bytes:
    file = BytesIO()
    tifffile.imwrite(file, array, photometric="minisblack")
    return file.getvalue()
