"""A scan's margin status, and the reason for it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sfdi_dist.digits import figure, figure_among
from sfdi_dist.margins.regions import Findings, View, find_regions
from sfdi_dist.margins.rule import MarginRule

Status = Literal["positive", "close", "indeterminate", "clear"]


@dataclass(frozen=True)
class Margins(Findings):
    """The findings, and the status that follows from them. Every number in `reason` is one of them, or the rule's."""

    status: Status
    reason: str


def measure_margins(
    risk: np.ndarray,
    uncalled: np.ndarray,
    tissue: np.ndarray,
    rule: MarginRule,
    *,
    pixel_size_mm: float,
    view: View,
    height_mm: np.ndarray | None = None,
) -> Margins:
    """Find a scan's regions and give it a status. The parameters are those of `find_regions`."""
    findings = find_regions(risk, uncalled, tissue, rule, pixel_size_mm=pixel_size_mm, view=view, height_mm=height_mm)
    status, reason = _status_of(findings, rule)
    return Margins(**vars(findings), status=status, reason=reason)


def _status_of(findings: Findings, rule: MarginRule) -> tuple[Status, str]:
    if findings.regions:
        nearest = findings.regions[0]
        region = f"A malignant region of {figure(nearest.area_mm2)} mm²"
        if findings.view == "surface":
            return "positive", f"{region} lies on the surface."
        if nearest.distance_mm == 0:
            return "positive", f"{region} touches the outline."
        if nearest.distance_mm is not None and nearest.distance_mm < rule.margin_mm:
            distance = figure_among(nearest.distance_mm, rule.margin_mm)
            return "close", f"{region} lies {distance} mm from the outline, which is under {rule.margin_mm:g} mm."
    if not findings.has_called_tissue:
        return "indeterminate", "No tissue could be called."
    if findings.view == "slice" and findings.leaves_frame:
        return "indeterminate", "The outline leaves the frame."
    if any(area.is_within(rule.margin_mm) for area in findings.doubtful):
        return "indeterminate", _why_doubtful(findings, rule)
    if findings.hidden_area_mm2 > 0:
        return "indeterminate", (
            f"An area of {figure(findings.hidden_area_mm2)} mm², some or all of it without a call, could hide a "
            "malignant region."
        )
    return "clear", _why_clear(findings, rule)


def _why_doubtful(findings: Findings, rule: MarginRule) -> str:
    if findings.score >= rule.positive_from and rule.trims_regions:
        return f"A doubtful area that adjoins a malignant region scores {figure(findings.score)}."
    if findings.score >= rule.positive_from:
        return (
            f"A doubtful area passes the threshold of {figure(rule.threshold)}, but is nowhere more likely malignant "
            "than not."
        )
    score = figure_among(findings.score, rule.clear_below, rule.positive_from)
    lower_limit = figure_among(rule.clear_below, findings.score, rule.positive_from)
    upper_limit = figure_among(rule.positive_from, findings.score, rule.clear_below)
    return (
        f"A doubtful area scores {score}. That is not under {lower_limit}, as `clear` needs, and short of the "
        f"{upper_limit} that makes a malignant region."
    )


def _why_clear(findings: Findings, rule: MarginRule) -> str:
    place = "on the surface" if findings.view == "surface" else f"within {rule.margin_mm:g} mm of the outline"
    reason = f"No malignant region was found {place}."
    if findings.score > 0:
        score = figure_among(findings.score, rule.clear_below)
        limit = figure_among(rule.clear_below, findings.score)
        reason += f" The most suspicious area there scores {score}, under the limit of {limit}."
    return reason
