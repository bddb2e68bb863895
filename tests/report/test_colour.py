import numpy as np

from sfdi_dist.mapping.photo import true_colour
from sfdi_dist.report.colour import ramp


def test_true_colour_of_grey_and_of_blood():
    spectra = np.array([[0.18] * 4, [0.05, 0.02, 0.3, 0.6]]).T[:, None]
    grey, blood = true_colour(spectra, (490, 550, 600, 700))[0].astype(int)
    assert np.abs(grey - 118).max() <= 1  # sRGB's value for 18% grey
    assert blood[0] > 2 * max(blood[1:])
    np.testing.assert_array_equal(true_colour(spectra[::-1], (700, 600, 550, 490))[0], [grey, blood])


def test_a_colour_gives_back_its_value():
    for name in ("viridis", "inferno"):
        assert len(np.unique(ramp(name), axis=0)) == 255
