"""Maps a made-up scan, so that a replica's first real one is as quick as the rest.

That loads the libraries, compiles the kernels, builds the solver's tables and traces the network.
"""

import tempfile

import numpy as np

from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.runs.sample_files import map_sample
from sfdi_dist.simulation.cohort import Cohort
from sfdi_dist.storage import files
from sfdi_dist.storage.record import Provenance
from sfdi_dist.study.loading import load_study

_SHAPE = (64, 64)
_BRIGHTEST = 0.5  # reflectance at fx = 0
_HALVED_AT_PER_MM = 0.15  # the frequency at which reflectance has halved, roughly as in tissue


def rehearse(mapper: Mapper, provenance: Provenance) -> None:
    """Take `mapper` once through all that a request does. `provenance` describes its model's instrument."""
    with tempfile.TemporaryDirectory(prefix="sfdi-rehearsal-") as folder:
        _read_raw_frames(f"{folder}/raw", mapper.light_model)
        study = load_study(_write_cube_study(folder, provenance), light_model=mapper.light_model)
        map_sample(mapper, study, study.samples[0], f"{folder}/out")


def _read_raw_frames(folder: str, light_model: str) -> None:
    """Simulate and read a small raw scan, to compile the demodulation kernels, which all instruments share."""
    cohort = Cohort(patients=1, shape=_SHAPE)
    cohort.write_sample(folder, 0)
    study = load_study(cohort.write_study(folder), light_model=light_model)
    read_scan(study, study.samples[0], light_model)


def _write_cube_study(folder: str, provenance: Provenance) -> str:
    """A study of one even reflectance cube from the model's instrument. Returns its path."""
    instrument = provenance.instrument
    frequencies = np.array(instrument.frequencies_per_mm)
    reflectance = _BRIGHTEST / (1 + frequencies / _HALVED_AT_PER_MM)
    cube = np.empty((len(instrument.wavelengths_nm), len(frequencies), *_SHAPE), np.float32)
    cube[:] = reflectance[:, None, None]
    np.save(f"{folder}/cube.npy", cube)

    study = {
        "wavelengths_nm": instrument.wavelengths_nm,
        "frequencies_per_mm": instrument.frequencies_per_mm,
        "pixel_size_mm": instrument.pixel_size_mm,
        "refractive_index": provenance.refractive_index,
        "samples": [{"sample": "rehearsal", "reflectance": "cube.npy"}],
    }
    if instrument.crossed_polarisers:
        study["polarisers"] = "crossed"
    if provenance.gamma is not None:
        study["gamma"] = provenance.gamma
    path = f"{folder}/study.yaml"
    files.write_json(path, study)  # JSON is YAML too
    return path
