"""Which of a study's classes is meant by the name of a mask or the classification of an outline.

A "grouped class" is one of the study's `groups`, or a class that is in none of them.
"""

from collections.abc import Sequence

from sfdi_dist.errors import SfdiError
from sfdi_dist.study.names import matching_names
from sfdi_dist.study.schema import Setup


def label_of(name: str, setup: Setup) -> int:
    """The value that stands for a class or a group in a label image: k for the k-th of the grouped classes."""
    return setup.grouped_classes.index(setup.group_of(name)) + 1


def find_class(name: str, setup: Setup, path: str) -> str | None:
    """The grouped class that a name in the file `path` stands for, or None. An ambiguous name is an SfdiError."""
    # Each name that may be written, with the class or group that it stands for.
    meanings = {known: known for known in (*setup.classes, *setup.groups)} | setup.aliases
    matches = matching_names(name, meanings)
    classes = {setup.group_of(meanings[match]) for match in matches}
    if len(classes) > 1:
        raise SfdiError(f"{path}: {name!r} could be {' or '.join(matches)}. Spell it as the study does.")
    return classes.pop() if classes else None


def find_derived_class(names: Sequence[str], setup: Setup, path: str) -> str | None:
    """The grouped class for QuPath's classification `Tumor: Invasive`, given as its names from the broadest down.

    The study may know it whole, by its first few names, or by any one of them. The narrowest reading wins.
    """
    for count in range(len(names), 1, -1):
        found = find_class(": ".join(names[:count]), setup, path)
        if found:
            return found
    each = [find_class(name, setup, path) for name in names]
    known = [found for found in each if found]
    is_malignant = [found in setup.grouped_malignant for found in known]
    if any(is_malignant) and not all(is_malignant):
        whole = ": ".join(names)
        raise SfdiError(
            f"{path}: {whole!r} names a malignant class and another. Say which it is, as "
            f'`aliases: {{"{whole}": {known[0]}}}`.'
        )
    return known[-1] if known else None


def unknown_class(name: str, setup: Setup, path: str) -> SfdiError:
    """The error for a name that stands for no class."""
    listed = ", ".join(setup.classes) or "none yet"
    return SfdiError(
        f"{path}: unknown class {name!r}. Add it to `classes` ({listed}), or say which of them it is, as "
        f'`aliases: {{"{name}": CLASS}}`.'
    )
