"""Decide from the aligned images, not from the other frame's detections, whether each object is still there."""

from dataclasses import dataclass

import numpy as np

from tidygym.geometry import Array
from tidygym.perception.changes.pixel_comparison import PixelComparison, PixelEvidence
from tidygym.perception.changes.segments import ObjectSegment

_MIN_VISIBLE_FRACTION, _MIN_VISIBLE_SAMPLES = 0.05, 12
_MIN_CHANGE = 0.3
_MIN_STRONG_CHANGE = 0.6
_EDGE_PRIOR = 4.0  # the weight of imaginary persistent edges, so that a few weak ones decide nothing
_MIN_DEPTH_COVERAGE = 0.3
_MIN_SOLID_HEIGHT = 0.03  # m; depth alone shows whether a taller object is still there
_SOLID_COLOR_WEIGHT = 0.5  # colour must then show that a different object has the same shape
_MIN_OCCLUDER_SIMILARITY = 0.75


@dataclass(frozen=True, eq=False)
class SegmentEvidence:
    """`change` is the fraction, from 0 to 1, of the object's visible part that differs in the other frame.

    `is_hidden` means that too little of its position is visible there to tell.
    """

    change: float
    is_hidden: bool
    pixels: PixelEvidence

    @property
    def is_changed(self) -> bool:
        return not self.is_hidden and self.change > _MIN_CHANGE

    @property
    def is_unchanged(self) -> bool:
        return not self.is_hidden and self.change <= _MIN_CHANGE

    @property
    def is_strongly_changed(self) -> bool:
        return not self.is_hidden and self.change > _MIN_STRONG_CHANGE


def collect_evidence(
    comparisons: tuple[PixelComparison, PixelComparison], similarities: Array
) -> dict[ObjectSegment, SegmentEvidence]:
    """Return the evidence for the segments of both frames. `comparisons` are forward and backward.

    `similarities` (before, after) are those of the segments' colours. A first pass finds the segments that changed.
    The second excludes the pixels that those cover or border, since they may hide a stationary object.
    """
    samples = {
        segment: comparison.compare_pixels(segment.sampled_pixels)
        for comparison in comparisons
        for segment in comparison.frame.segments
    }
    initial = {
        segment: _summarize_pixels(segment, pixels, pixels.is_in_view) for segment, pixels in samples.items()
    }
    evidence = {}
    for comparison, rows in zip(comparisons, (similarities, similarities.T), strict=True):
        frame, other = comparison.frame, comparison.other
        for segment, row in zip(frame.segments, rows, strict=True):
            pixels = samples[segment]
            neighbours = [item for item in frame.segments if initial[item].is_changed and item is not segment]
            occluders = [
                item
                for item, similarity in zip(other.segments, row, strict=True)
                if initial[item].change > max(initial[segment].change, _MIN_CHANGE)
                and similarity < max(row.max(), _MIN_OCCLUDER_SIMILARITY)
            ]
            is_covered = other.is_near_segments(pixels.positions, occluders) & ~(pixels.depth_gaps > 0)
            is_excluded = (
                is_covered | frame.is_near_segments(segment.sampled_pixels, neighbours) | pixels.is_occluded
            )
            evidence[segment] = _summarize_pixels(segment, pixels, pixels.is_in_view & ~is_excluded)
    return evidence


def compute_lost_edge_fraction(pixels: PixelEvidence, is_included: Array) -> float:
    weights = pixels.edge_weights * is_included
    return float(weights @ pixels.is_edge_lost / (weights.sum() + _EDGE_PRIOR))


def _summarize_pixels(segment: ObjectSegment, pixels: PixelEvidence, is_visible: Array) -> SegmentEvidence:
    if is_visible.sum() < max(_MIN_VISIBLE_FRACTION * len(is_visible), _MIN_VISIBLE_SAMPLES):
        return SegmentEvidence(0.0, True, pixels)
    change = max(compute_lost_edge_fraction(pixels, is_visible), pixels.is_recolored[is_visible].mean())
    gaps = pixels.depth_gaps[is_visible]
    if np.isfinite(gaps).mean() > _MIN_DEPTH_COVERAGE:
        is_solid = segment.points is not None and np.median(segment.points[:, 2]) > _MIN_SOLID_HEIGHT
        change = max((gaps[np.isfinite(gaps)] > 0).mean(), change * (_SOLID_COLOR_WEIGHT if is_solid else 1))
    return SegmentEvidence(float(change), False, pixels)
