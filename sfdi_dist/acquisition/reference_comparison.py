"""Whether a study's references agree. Each is measured as a sample against the first, and should give its own R."""

from contextlib import suppress

import numpy as np

from sfdi_dist.acquisition.checks import channel_name
from sfdi_dist.acquisition.measurement import phantom_as_sample
from sfdi_dist.acquisition.modes import mode_of
from sfdi_dist.errors import SfdiError
from sfdi_dist.study.schema import Setup
from sfdi_dist.study.spectral_tables import reference_reflectance

_TOLERATED_LIGHT = 0.08  # at the lowest frequency; a lamp's drift and a phantom's table each allow a few percent
_TOLERATED_CONTRAST = 0.15  # at the others, over that; focus and the phantom's γ matter there too
_FEWEST_FOR_A_MEDIAN = 3


def responses(setup: Setup, names: list[str], light_model: str) -> dict[str, np.ndarray]:
    """The instrument's signal for each unit of reflectance and exposure, as each of these references shows it.

    Each is (wavelength, frequency), relative to the median of the references, or to the first if there are only two.
    A reference is left out if it cannot be compared with the first: its frames have another size, or only one of the
    two states its exposure.
    """
    first = names[0]
    states_exposure = setup.references[first].exposure_ms is not None
    found = {}
    for name in names:
        reference = setup.references[name]
        if (reference.exposure_ms is not None) != states_exposure:
            continue
        sample = phantom_as_sample(reference, reference.images, against=first)
        with suppress(SfdiError):
            cube = mode_of(setup, sample).acquire(setup, sample, light_model).cube
            known = np.ma.masked_invalid(cube[..., ::2, ::2])
            measured = np.ma.median(known, axis=(2, 3)).filled(np.nan)  # (wavelength, frequency)
            found[name] = measured / reference_reflectance(setup, reference, light_model)
    if len(found) < _FEWEST_FOR_A_MEDIAN:
        return found
    all_responses = np.ma.masked_invalid(list(found.values()))  # (reference, wavelength, frequency)
    usual = np.ma.median(all_responses, axis=0).filled(np.nan)
    return {name: response / usual for name, response in found.items()}


def standard_of(found: dict[str, np.ndarray]) -> str:
    """What these `responses` are relative to, as a phrase."""
    if len(found) < _FEWEST_FOR_A_MEDIAN:
        return f"reference {next(iter(found))}"
    return "the median reference"


def disagreements(found: dict[str, np.ndarray], setup: Setup) -> list[str]:
    """A sentence on each of these `responses` that departs too far from one, at the channel where it does most."""
    lowest = setup.lowest_frequency
    sentences = []
    for name, response in found.items():
        source = setup.references[name].images
        # Relative errors: of the light as (wavelength,), and of the contrast as (wavelength, frequency).
        light = np.nan_to_num(response[:, lowest] - 1)
        contrast = np.nan_to_num(response / response[:, [lowest]] - 1)
        if np.abs(light).max() > _TOLERATED_LIGHT:
            wavelength = int(np.abs(light).argmax())
            change = "dimmer" if light[wavelength] < 0 else "brighter"
            sentences.append(
                f"{source}: reference {name} is {abs(light[wavelength]):.0%} {change} than {standard_of(found)} at "
                f"{setup.wavelengths_nm[wavelength]:g} nm, allowing for their exposures and phantoms. Check "
                "`exposure_ms`, the phantom's table and its height, and whether the lamp had warmed up."
            )
        elif np.abs(contrast).max() > _TOLERATED_CONTRAST:
            wavelength, frequency = np.argwhere(np.abs(contrast) == np.abs(contrast).max())[0]
            change = "less" if contrast[wavelength, frequency] < 0 else "more"
            sentences.append(
                f"{source}: reference {name} has {abs(contrast[wavelength, frequency]):.0%} {change} contrast than "
                f"{standard_of(found)} at {channel_name(setup, wavelength, frequency)}. Check the focus, and the "
                "phantom's table and height."
            )
    return sentences
