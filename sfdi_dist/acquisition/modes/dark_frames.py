"""The warning for modes that measure the level of the light, which room light and the black level add to."""

from sfdi_dist.study.schema import Sample, Setup


def missing_dark_frames(setup: Setup, sample: Sample, light: str) -> list[str]:
    """A sentence if the sample has none. `light` names what was projected, as in "snapshots".

    It names no file, so that a study without any dark frames is told once.
    """
    if setup.dark or sample.dark:  # a study gives them to both a sample and its reference, or to neither
        return []
    return [
        f"With {light}, room light and the camera's black level count as signal, and there are no dark frames. "
        "Give `dark`: frames taken with the projector off, or a frame of zeros if they were subtracted."
    ]
