"""The limits of a model's verdict, and what they did on the patients on whom they were fitted."""

from pydantic import BaseModel


class FocusTrials(BaseModel):
    """Discs of a held-out patient's own tumour, pasted into its other tissue."""

    diameter_mm: float
    tried: int
    found: int
    """Those that scored enough to rule out `clear`."""


class VerdictLimits(BaseModel):
    """Fitted on whole maps of patients whom the network that mapped them had not trained on."""

    threshold: float
    """The probability of malignancy from which pixels form an area."""
    power: float
    """An area's score is its size in mm², with each pixel weighted by its probability to this power."""
    clear_below: float
    """An area that scores less is ignored."""
    positive_from: float
    """An area that scores this much is a malignant region. Between the two limits it is doubtful."""
    tumours: int
    """The held-out patients with a tumour."""
    tumours_called_clear: int
    """Those of them that scored under the limit that the others gave, in any scan."""
    called_clear_interval: tuple[float, float]
    """The exact 95% interval of that share: what to expect of tumours like these in new patients."""
    tumour_free: int
    """The held-out scans without a tumour."""
    foci: list[FocusTrials]
    smallest_focus_mm: float | None
    """The diameter from which at least four foci in five were found, or None if no size was."""

    @property
    def were_checked(self) -> bool:
        """Whether each tumour could be judged by limits that others gave. A lone tumour cannot."""
        return self.tumours > 1
