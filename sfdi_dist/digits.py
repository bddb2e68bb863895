"""Numbers as people read them, in the pages and in the reason for a status."""

import numpy as np

_USUAL_DIGITS = 3
_MOST_DIGITS = 17  # that a float has


def figure(value: float | None, digits: int = _USUAL_DIGITS) -> str:
    """A number to this many significant digits, with no exponent. A larger one is written whole, and None as a dash."""
    if value is None:
        return "–"
    if abs(value) >= 10**digits:
        return f"{value:.0f}"
    text = f"{value:.{digits}g}"
    if "e" in text:
        return np.format_float_positional(float(text), trim="-")
    return text


def figure_among(value: float | None, *others: float | None) -> str:
    """A number with enough digits to tell it from those that it is judged against.

    A margin of 1.996 mm is `close` under a limit of 2 mm, so it must not be written as 2.
    """
    different = [other for other in others if other is not None and other != value]
    for digits in range(_USUAL_DIGITS, _MOST_DIGITS):
        text = figure(value, digits)
        if all(text != figure(other, digits) for other in different):
            return text
    return repr(value)
