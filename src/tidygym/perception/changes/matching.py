"""Align two frames and match their objects."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import cv2
import numpy as np

from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.perception.changes.alignment import estimate_image_motion
from tidygym.perception.changes.descriptors import (
    compute_area_ratio,
    compute_dissimilarity,
    compute_histograms,
    is_plausible_match,
)
from tidygym.perception.changes.evidence import SegmentEvidence, collect_evidence, compute_lost_edge_fraction
from tidygym.perception.changes.pixel_comparison import PixelComparison
from tidygym.perception.changes.segments import ObjectSegment, SegmentedFrame

Match = tuple[ObjectSegment, ObjectSegment, bool]
_MAX_MATCH_COST = 0.62
"""Two segments with a higher cost are different objects."""
_MAX_COLOR_DISTANCE = 14.0
_POSITION_BONUS = 0.05
"""Subtracted from the cost of segments that coincide but differ pixel by pixel, so that twins keep their positions."""
_MIN_OVERLAP = 0.15  # of a segment that is on its counterpart
_MIN_PIVOTED_SIMILARITY, _MIN_PIVOTED_CHANGE = 0.8, 0.15
_MAX_LOST_BACKGROUND_EDGES = 0.55
_UNCHANGED_PIXEL_FRACTION = 0.94  # of an object that has not moved; a shift of 2 cm in 25 changes a tenth
_MIN_TINT_CHANGE = 0.01  # of two chromaticities together; less may be noise or shading


@dataclass(frozen=True, eq=False)
class FramePair:
    """Two frames of one scene. The camera may have moved slightly between them, and the lighting may differ."""

    before: SegmentedFrame
    after: SegmentedFrame

    @cached_property
    def comparisons(self) -> tuple[PixelComparison, PixelComparison]:
        """From `before` to `after`, and the reverse."""
        after_from_before = estimate_image_motion(self.before.frame.rgb, self.after.frame.rgb)
        return (
            PixelComparison(self.before, self.after, after_from_before),
            PixelComparison(self.after, self.before, np.linalg.inv(after_from_before)),
        )

    @cached_property
    def color_similarities(self) -> Array:
        """The Bhattacharyya coefficients (before, after) of the segments' colours.

        Each is the better of those with and without the lighting correction, which a tone curve can mislead.
        """
        colors = [self.before.get_colors(item.sampled_pixels) for item in self.before.segments]
        relit_colors = [
            self.comparisons[0].relight_colors(item.sampled_pixels, item_colors)
            for item, item_colors in zip(self.before.segments, colors, strict=True)
        ]
        histograms = compute_histograms(
            [self.after.get_colors(item.sampled_pixels) for item in self.after.segments]
        )
        return np.maximum(*(compute_histograms(items) @ histograms.T for items in (colors, relit_colors)))

    @cached_property
    def evidence(self) -> dict[ObjectSegment, SegmentEvidence]:
        return collect_evidence(self.comparisons, self.color_similarities)

    def warp_pixels(self, pixels: Array, forward: bool = True) -> Array:
        """Map `pixels` (N, 2) from `before` to `after`, or the reverse if not `forward`."""
        comparison = self.comparisons[not forward]
        return comparison.clip_pixels(comparison.warp_pixels(pixels))

    def is_color_unchanged(self, segment: ObjectSegment, forward: bool, fraction: float) -> bool:
        """Return whether `fraction` of the pixels of `segment` are equal in the other frame, given equal lighting."""
        frame, other = (self.before, self.after) if forward else (self.after, self.before)
        colors = frame.get_colors(segment.pixels)
        other_colors = other.get_colors(self.warp_pixels(segment.pixels, forward))
        color_distances = np.abs(_convert_to_lab(other_colors) - _convert_to_lab(colors)).sum(axis=1)
        return bool(np.quantile(color_distances, fraction) < _MAX_COLOR_DISTANCE)

    def match_segments(self) -> list[Match]:
        """Return (before, after, is_stationary) for each object that is matched between the frames."""
        from scipy.optimize import linear_sum_assignment

        segments_before, segments_after = self.before.segments, self.after.segments
        costs, stationary = np.zeros((2, len(segments_before), len(segments_after)))
        for (i, j), similarity in np.ndenumerate(self.color_similarities):
            costs[i, j], stationary[i, j] = self._compute_cost(
                segments_before[i], segments_after[j], similarity
            )
        rows, columns = linear_sum_assignment(np.minimum(costs, _MAX_MATCH_COST))
        matches = [
            (segments_before[i], segments_after[j], bool(stationary[i, j]))
            for i, j in zip(rows, columns, strict=True)
            if costs[i, j] < _MAX_MATCH_COST
        ]
        # Two objects of one shape and of similar colours appear stationary after they have changed positions.
        for i, j in combinations(range(len(matches)), 2):
            if self._are_swapped(first := matches[i], second := matches[j]):
                matches[i], matches[j] = (first[0], second[1], False), (second[0], first[1], False)
        return matches

    def is_slightly_changed(self, match: Match) -> bool:
        """Return whether `match` is a confident, stationary one, though some of its pixels differ."""
        before, after, is_stationary = match
        return (
            is_stationary
            and before.is_confident
            and after.is_confident
            and not self.is_color_unchanged(before, True, _UNCHANGED_PIXEL_FRACTION)
        )

    def check_same_scene(self, matches: list[Match]) -> None:
        """Raise `InputError` if the frames show different scenes.

        One scene keeps either its background or most objects stationary, and always has some matching objects.
        """
        confident_matches = [match for match in matches if match[0].is_confident and match[1].is_confident]
        objects = [
            [item for item in frame.segments if item.is_confident] for frame in (self.before, self.after)
        ]
        min_object_count = min(map(len, objects))
        stationary_count = max(
            sum(self.evidence[item].is_unchanged for item in segments) for segments in objects
        )
        if stationary_count >= max(min_object_count / 2, 1):
            return
        background_differs = all(
            compute_lost_edge_fraction(
                item.compare_pixels(item.grid_pixels, is_rigid=False), item.is_background
            )
            > _MAX_LOST_BACKGROUND_EDGES
            for item in self.comparisons
        )
        if background_differs or (
            min_object_count >= 2 and not stationary_count and len(confident_matches) <= min_object_count / 2
        ):
            mismatch = "background" if background_differs else "objects"
            raise InputError(
                f"the two images appear to show different scenes or views: no match for their {mismatch}"
            )

    def _are_swapped(self, first: Match, second: Match) -> bool:
        """Return whether two stationary matches have exchanged their tints. A change of lighting cannot do that."""
        if not (first[2] and second[2]):
            return False
        colors = (
            frame.get_colors(segment.sampled_pixels).mean(axis=0)
            for match in (first, second)
            for frame, segment in ((self.before, match[0]), (self.after, match[1]))
        )
        a, a_after, b, b_after = (color / (color.sum() + 1) for color in colors)
        kept = math.dist(a, a_after) + math.dist(b, b_after)
        exchanged = math.dist(a, b_after) + math.dist(b, a_after)
        return kept > max(2 * exchanged, _MIN_TINT_CHANGE) and all(
            map(self.is_slightly_changed, (first, second))
        )

    def _compute_cost(
        self, a: ObjectSegment, b: ObjectSegment, color_similarity: float
    ) -> tuple[float, bool]:
        """Return the cost of matching `a` to `b`, and whether that object would be stationary."""
        evidence = self.evidence[a], self.evidence[b]
        overlap, is_coincident = self._measure_overlap(a, b)
        dissimilarity = compute_dissimilarity(a, b, color_similarity)
        is_unchanged = any(item.is_unchanged for item in evidence)
        is_changed = any(item.is_changed for item in evidence)
        if is_unchanged and not is_changed:
            return (
                0.3 * dissimilarity - overlap * compute_area_ratio(a, b)
                if overlap >= _MIN_OVERLAP
                else np.inf
            ), True
        if is_unchanged:  # one mask includes part of a neighbour, or the object has pivoted
            is_same = overlap >= _MIN_OVERLAP and color_similarity > _MIN_PIVOTED_SIMILARITY
            return dissimilarity if is_same else np.inf, not all(
                item.change > _MIN_PIVOTED_CHANGE for item in evidence
            )
        if not is_plausible_match(a, b, color_similarity):
            return np.inf, False
        if is_coincident:  # it has turned, or a similar object has taken its position
            return 0.9 * dissimilarity - _POSITION_BONUS, not any(
                item.is_strongly_changed for item in evidence
            )
        return dissimilarity + 0.12 * (
            2 - a.is_confident - b.is_confident
        ), not is_changed and overlap >= _MIN_OVERLAP

    def _measure_overlap(self, a: ObjectSegment, b: ObjectSegment) -> tuple[float, bool]:
        """Return the larger fraction of one segment that is on the other, and whether they coincide.

        Segments coincide if each lies on the other, apart from pixels that another object occludes.
        """
        if math.dist(self.evidence[a].pixels.center, b.centroid) > 0.6 * (a.sides[1] + b.sides[1]):
            return 0.0, False
        overlaps, is_coincident = [], True
        for segment, counterpart, frame in ((a, b, self.after), (b, a, self.before)):
            positions = self.evidence[segment].pixels.positions
            is_on_counterpart = frame.is_near_segments(positions, [counterpart])
            is_on_background = frame.instances[positions[:, 1], positions[:, 0]] == 0
            overlaps.append(float(is_on_counterpart.mean()))
            is_coincident &= (
                overlaps[-1] >= _MIN_OVERLAP and (~is_on_counterpart & is_on_background).mean() <= 0.2
            )
        return max(overlaps), bool(is_coincident)


def _convert_to_lab(colors: Array) -> Array:
    return cv2.cvtColor(colors.astype(np.uint8)[None], cv2.COLOR_RGB2Lab)[0].astype(np.float32)
