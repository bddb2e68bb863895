"""A model on the scans of a second instrument."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sfdi_dist.acquisition.scan import Scan
from sfdi_dist.errors import UsageError
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.mapping.matching import require_mappable, resampled_back, resampled_cube, with_channels_of
from sfdi_dist.models.card import ModelCard
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.optics.quality import Quality
from sfdi_dist.settings import Settings
from sfdi_dist.study.schema import Setup

MODEL = str(Path(__file__).parents[1] / "storage/format-1/model")
FIRST = Instrument(wavelengths_nm=(660,), frequencies_per_mm=(0, 0.2), pixel_size_mm=0.125)
SECOND = {"wavelengths_nm": (550, 660.5), "frequencies_per_mm": (0.2, 0.1, 0)}


def scene(pixel_size_mm, side_mm=12):
    """The same smooth tissue at any pixel size, as the model's channels (1, 2, y, x)."""
    centres = (np.arange(round(side_mm / pixel_size_mm)) + 0.5) * pixel_size_mm
    texture = 1 + 0.15 * np.sin(2.5 * centres)[:, None] * np.cos(1.7 * centres) + 0.03 * (centres - 6)
    return (np.array([0.45, 0.15])[None, :, None, None] * texture).astype(np.float32)


def second_scan(cube):
    """A scan with the channels of SECOND, of which those that the model does not need are spoilt."""
    wider = np.full((2, 3, *cube.shape[-2:]), np.nan, np.float32)
    wider[1, [2, 0]] = cube[0]
    return Scan(wider, np.full((2, *cube.shape[-2:]), Quality.SPOILT, np.uint8), lowest_frequency=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pixel_size_mm": 0.2}, "resamples only from 0.0833 to 0.188"),
        ({"pixel_size_mm": 0.08}, "resamples only from"),
        ({"wavelengths_nm": (550, 670)}, "wavelengths_nm lack 660"),
        ({"frequencies_per_mm": (0.01, 0.2)}, "frequencies_per_mm lack 0,"),
        ({"crossed_polarisers": True}, "needs `polarisers: none`"),
    ],
)
def test_what_cannot_be_matched_is_refused(change, message):
    with pytest.raises(UsageError, match=message):
        require_mappable(FIRST, FIRST.model_copy(update=change), "study.yaml")


def test_channels_are_picked_in_the_models_order_without_the_others_faults():
    cube = scene(0.125)
    matched = with_channels_of(FIRST, second_scan(cube), FIRST.model_copy(update=SECOND))
    np.testing.assert_array_equal(matched.cube, cube)
    assert matched.lowest_frequency == 0
    assert not matched.quality.any()


@pytest.mark.parametrize("pixel_size_mm", [1 / 12, 0.1875])
def test_resampling_keeps_the_scene_in_place_and_its_holes(pixel_size_mm):
    cube = scene(pixel_size_mm)
    middle = cube.shape[-1] // 2
    cube[..., middle, middle] = np.nan
    resampled = resampled_cube(cube, pixel_size_mm, 0.125)
    holes = np.isnan(resampled)
    assert holes[..., 48, 48].all()
    assert holes[0, 0].sum() <= 36
    np.testing.assert_allclose(resampled[~holes], scene(0.125)[~holes], rtol=0.03)

    probabilities, unfamiliar = resampled_back(np.full((4, 96, 96), 0.25), holes[0, 0], cube.shape[-2:])
    np.testing.assert_allclose(probabilities.sum(axis=0), 1, rtol=1e-6)
    assert unfamiliar[middle, middle]


def test_a_stored_model_maps_a_second_instrument_as_it_maps_its_own():
    mapper = Mapper(Settings(), MODEL, ModelCard.read(MODEL))
    own_setup = Setup(**FIRST.model_dump(exclude={"crossed_polarisers", "single_snapshot"}))
    own = mapper.calls(Scan(scene(0.125), np.zeros((1, 96, 96), np.uint8), 0), own_setup).probabilities

    setup = Setup(**SECOND, pixel_size_mm=1 / 12)
    mapper.require_same_instrument(setup, "study.yaml")
    scan = replace(second_scan(scene(1 / 12)), tissue=np.ones((144, 144), bool))
    maps = mapper(scan, setup)
    assert maps["classes"].values.shape == (144, 144)
    assert "resampled from" in maps.calls.rule.foci_found
    expected, _ = resampled_back(own, np.zeros((96, 96), bool), (144, 144))
    misstated = mapper.calls(scan, setup.model_copy(update={"pixel_size_mm": 0.125})).probabilities
    assert np.abs(maps.calls.probabilities - expected).mean() < 0.5 * np.abs(misstated - expected).mean()
