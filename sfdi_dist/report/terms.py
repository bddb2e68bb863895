"""What the pages call each thing, and the sentence with which they explain it."""

from typing import NamedTuple


class Term(NamedTuple):
    """A heading, and what it means to a reader who is new to the project."""

    title: str
    meaning: str
    unit: str = ""
    limits: tuple[str, ...] = ()
    """The keys, in a sample's summary, of the limits that this figure is judged against."""


STATUSES = {
    "positive": "Malignant tissue was found at the margin.",
    "close": "Malignant tissue was found nearer the outline than the wanted margin.",
    "indeterminate": "The scan can neither show malignant tissue at the margin nor rule it out.",
    "clear": "No malignant tissue was found at the margin.",
    "failed": "The scan could not be read or mapped.",
    "stale": "The scan's files have changed since it was mapped. Run the command again.",
    "pending": "The work on it is not finished.",
    "done": "It has maps of optical properties, and no margin map.",
    "ingested": "It gave patches for training, and has no maps.",
    "unmapped": "None of the specimen's faces has a margin map.",
}

# The figures of a sample, by their keys in its summary.
COLUMNS = {
    "closest_margin_mm": Term(
        "Closest margin",
        "The least distance from a malignant region to the outline. It lies in the imaged face, and is no depth.",
        "mm",
        ("margin_mm",),
    ),
    "score": Term(
        "Score",
        "The most suspicious area in the margin, in mm² weighted by its probability of malignancy.",
        limits=("clear_below", "positive_from"),
    ),
    "malignant_area_mm2": Term(
        "Malignant", "The area of the regions that count as malignant.", "mm²", ("smallest_region_mm2",)
    ),
    "doubtful_area_mm2": Term(
        "Doubtful", "The area of the regions that look malignant, but not surely enough to count.", "mm²"
    ),
    "no_call_area_mm2": Term(
        "No call", "Tissue that the model does not judge: glare, ink, or anything unlike its training.", "mm²"
    ),
    "balanced_error": Term(
        "Balanced error", "The share that was called wrongly, averaged over the labelled classes. 0 is perfect."
    ),
}

# The rule that turned a sample's maps into its status.
RULE = {
    "margin_mm": Term("Wanted margin", "A malignant region nearer the outline than this is close.", "mm"),
    "clear_below": Term(
        "Clear below", "A scan can be clear only if its score is under this.", limits=("score", "positive_from")
    ),
    "positive_from": Term(
        "Positive from",
        "An area is a malignant region from this score on. Between the two limits it is doubtful.",
        limits=("score", "clear_below"),
    ),
    "threshold": Term("Threshold", "The probability of malignancy from which a pixel may belong to a region."),
    "smallest_region_mm2": Term("Smallest region", "A speck under this area is not counted, and not painted.", "mm²"),
    "smallest_focus_mm": Term(
        "Smallest focus",
        "The width of the smallest tumour that this model was shown to find.",
        "mm",
    ),
    "hidden_area_mm2": Term(
        "Hidden", "The largest area in the margin that has no call, and so could hide a malignant region.", "mm²"
    ),
    "unfamiliar_area_mm2": Term(
        "Unfamiliar", "The part of the tissue without a call that is unlike anything in training.", "mm²"
    ),
}

RECONSTRUCTION = {
    "level_error": Term("Level error", "How far a redrawn patch's mean log reflectance is off. 0.02 is 2%."),
    "texture_error": Term(
        "Texture error", "How far the power of its coarse and fine detail is off. 0 is perfect, and 1 is tenfold."
    ),
    "relative_to_own_mean": Term(
        "Pixel error", "Its squared error, over that of a flat patch. Under 1, the pattern was redrawn in its place."
    ),
}
SCORES = {
    "balanced_error": COLUMNS["balanced_error"],
    "malignant_auc": Term(
        "Malignant AUC", "How often malignant tissue is ranked above benign tissue. 1 is perfect, and 0.5 is chance."
    ),
    "sensitivity": Term("Sensitivity", "The share of malignant tissue that reaches the threshold."),
    "specificity": Term("Specificity", "The share of benign tissue that stays under the threshold."),
    "calibration_error": Term(
        "Calibration error", "The mean gap between how sure the model is and how often it is right. 0 is perfect."
    ),
}

# Cross-validation of the status, by their keys in evaluation.json.
BY_SPECIMEN = {
    "sensitivity": Term("Sensitivity", "Specimens with tumour in the margin that were called positive or close."),
    "specificity": Term("Specificity", "Specimens without tumour in the margin that were called clear."),
    "tumours_called_clear": Term("Tumours called clear", "Specimens with tumour in the margin, yet called clear."),
    "indeterminate": Term("Indeterminate", "Specimens that got no answer either way."),
}
BY_MAP = {
    "auc": Term("AUC", "How often a specimen with tumour scores above one without. 1 is perfect, and 0.5 is chance."),
    "foci_found": Term("Foci found", "Connected areas of labelled tumour that a malignant region overlaps."),
    "false_regions": Term("False regions", "Malignant regions in tissue that is known to be benign."),
}

ROLES = {
    "training": "The model was trained on this patient, so this result flatters it.",
    "validation": "This patient helped to set the model's limits, so this result flatters it.",
    "unseen": "The model has never seen this patient.",
    "unknown": "No patient is named, so the model may have seen this one.",
}
