import numpy as np
import pytest
import tifffile

import sfdi_dist as sfdi
from benchmarks.error_bars import BRIGHT, DIM, stated_over_observed
from sfdi_dist.acquisition.scan import read_scan
from sfdi_dist.study.loading import load_study
from tests.helpers import write_yaml

PIXEL_SIZE_MM = 0.25


def snapshot_scans(folder, fx, light, count):
    """Scans of smooth tissue under slanted stripes, each with a new scan of the phantom."""
    rng = np.random.default_rng(0)
    y, x = np.indices((160, 200)) * PIXEL_SIZE_MM
    phantom = sfdi.reflectance(fx, mua=0.02, musp=np.full(x.shape, 2))
    tissue = sfdi.reflectance(fx, mua=0.03 + 0.01 * np.sin(y / 8), musp=1.5)
    stripes = np.cos(2 * np.pi * np.reshape(fx[1:], (-1, 1, 1)) * (0.96 * x + 0.28 * y))
    scans = []
    for index in range(count):
        for name, rd in ((f"phantom{index}", phantom), ("tissue", tissue)):
            counts = light * 30_000 * (0.5 * rd[0] + 0.45 * rd[1:] * stripes)
            tifffile.imwrite(folder / f"{name}.tif", rng.poisson(counts).astype("u2"), photometric="minisblack")
        fields = {
            "wavelengths_nm": [660],
            "frequencies_per_mm": fx,
            "phases": 1,
            "pixel_size_mm": PIXEL_SIZE_MM,
            "references": {"phantom": {"images": f"phantom{index}.tif", "reflectance": phantom[:, 0, 0].tolist()}},
            "samples": [{"sample": "a", "images": "tissue.tif"}],
        }
        study = load_study(str(write_yaml(folder / "study.yaml", fields)))
        scans.append(read_scan(study, study.samples[0], "transport"))
    return scans, study


@pytest.mark.parametrize(("fx", "light"), [([0, 0.2], BRIGHT), ([0, 0.2], DIM), ([0, 0.15, 0.4], DIM)])
def test_a_snapshots_stated_deviations_are_the_observed_spread(tmp_path, fx, light):
    ratios = stated_over_observed(*snapshot_scans(tmp_path, fx, light, 12))
    np.testing.assert_allclose([ratios["mua"], ratios["musp"]], 1, atol=0.25)
