"""A simulated study on disk, with its ground truth."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BytesIO

import numpy as np
import tifffile
import yaml

from sfdi_dist.simulation import Fault
from sfdi_dist.simulation.instrument import NOMINAL_EXPOSURE_MS, VirtualInstrument, as_saved
from sfdi_dist.simulation.specimen import MALIGNANT, TISSUES, Specimen, make_specimen
from sfdi_dist.storage import files

WRITES = ("study.yaml", "samples.csv", "phantom.tif", "phantom.csv", "scans", "labels", "truth")


@dataclass(frozen=True)
class Cohort:
    patients: int = 32
    shape: tuple[int, int] = (256, 256)
    seed: int = 0
    view: str = "surface"
    variation: float = 1
    fault: Fault | None = None  # of the first sample, or of all where it is the instrument's
    instrument: VirtualInstrument = field(default_factory=VirtualInstrument)

    def name(self, index: int) -> str:
        return f"sim{self.seed}-{index + 1:03}"

    def exposure_ms(self, index: int) -> float:
        return (NOMINAL_EXPOSURE_MS + 2 * (index % 3)) * (4 if self._fault_of(index) == "saturation" else 1)

    def _fault_of(self, index: int | None) -> Fault | None:
        return self.fault if index == 0 or self.fault in ("order", "nonlinear") else None

    def specimen(self, index: int) -> Specimen:
        rng = np.random.default_rng([self.seed, 1, index])
        optics = self.instrument.wavelengths_nm, self.instrument.pixel_size_mm
        return make_specimen(rng, self.shape, *optics, tumour=index % 4 != 3, variation=self.variation)

    def frames(self, index: int, specimen: Specimen) -> np.ndarray:
        rng = np.random.default_rng([self.seed, 2, index])
        return self.instrument.scan(rng, specimen, self.exposure_ms(index), self._fault_of(index))

    def phantom_frames(self) -> np.ndarray:
        return self.instrument.scan_phantom(np.random.default_rng([self.seed, 0]), self.shape, self._fault_of(None))

    def write_sample(self, folder: str, index: int) -> None:
        name, specimen, fault = self.name(index), self.specimen(index), self._fault_of(index)
        scan = _tiff(as_saved(self.frames(index, specimen), fault))
        files.write_bytes(f"{folder}/scans/{name}.tif", scan[: len(scan) // 2] if fault == "truncated" else scan)
        files.write_bytes(f"{folder}/labels/{name}.tif", _tiff(specimen.labels))
        for part in ("classes", "mua", "musp", "gamma"):
            files.write_bytes(f"{folder}/truth/{name}/{part}.tif", _tiff(getattr(specimen, part)))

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
        yield "sample,patient,images,labels,exposure_ms\n"
        for index in range(self.patients):
            name = self.name(index)
            declared = self.exposure_ms(index) / (3 if self._fault_of(index) == "exposure" else 1)
            yield f"{name},patient-{name},scans/{name}.tif,labels/{name}.tif,{declared:g}\n"


def _tiff(array: np.ndarray) -> bytes:
    file = BytesIO()
    tifffile.imwrite(file, array, photometric="minisblack")
    return file.getvalue()
