"""The baselines that a model can be compared with, by name."""

from typing import Literal, NamedTuple


class Recipe(NamedTuple):
    """What a baseline reads from a patch, and which of `classical_classifiers` it gives that to."""

    features: Literal["spectrum", "spectrum and texture", "properties"]
    classifier: Literal["logistic", "trees"]


BASELINES = {
    "classical-logistic": Recipe("spectrum and texture", "logistic"),
    "classical-trees": Recipe("spectrum and texture", "trees"),
    "mean-spectrum": Recipe("spectrum", "logistic"),
    "properties": Recipe("properties", "logistic"),
}
CLASSICAL = "classical-logistic", "classical-trees"  # what `--compare classical` stands for
