"""Find rows and stacks of similar objects of any kind, such as cans, boxes, plates and bowls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tidygym.camera import Frame, compute_level_from_camera
from tidygym.geometry import Array, transform_points
from tidygym.perception.footprints import fit_footprint
from tidygym.perception.gravity import estimate_up_direction
from tidygym.perception.patterns.distances import find_clusters
from tidygym.perception.range_image import RangeImage, convert_depth_to_points

UNKNOWN_CATEGORY = "object"
_MIN_SIZE_RATIO = 0.7
_MIN_IMAGE_STACK_WIDTH_RATIO, _MAX_IMAGE_STACK_OFFSET = 0.8, 0.15  # the offset is in widths
_MAX_ROW_GAP = 0.8  # widths
_MAX_ROW_DEVIATION = 0.2  # of the mean spacing, as the RMS distance of the centres from their line
_MIN_STACK_STEP = 0.003  # m between the rims of two plates
_FOOTPRINT_MARGIN = 0.012  # m
_MIN_POINTS, _MAX_POINTS = 12, 200


@dataclass(frozen=True, eq=False)
class GroupCandidate:
    """An object's image `box`, and its `points` (N, 3) with z up, or None without depth.

    `is_stack` marks one detection that covers several identical objects.
    """

    category: str
    box: Array
    points: Array | None = None
    is_stack: bool = False

    @cached_property
    def size(self) -> Array:
        return self.box[2:] - self.box[:2]

    @cached_property
    def center(self) -> Array:
        return (self.box[:2] + self.box[2:]) / 2

    @cached_property
    def top(self) -> float:
        assert self.points is not None
        return float(np.quantile(self.points[:, 2], 0.9))

    @cached_property
    def footprint(self) -> tuple[Array, float]:
        """The centre (2,) and the long side of the rectangle around `points`, seen from above."""
        assert self.points is not None
        footprint = fit_footprint(self.points)
        return np.array(footprint.center), footprint.length

    def compute_distances(self, other: GroupCandidate) -> Array:
        """Return the horizontal distance of each point of `other` from this object's hull, negative inside."""
        assert self.points is not None and other.points is not None
        hull = cv2.convexHull(self.points[:, :2].astype(np.float32))
        return -np.array([cv2.pointPolygonTest(hull, point, True) for point in other.points[:, :2].tolist()])


def extract_level_points(frame: Frame, instances: Array, instance_ids: Sequence[int]) -> list[Array | None]:
    """Return the points (N, 3), with z up, of each of `instance_ids`, or None if it has too little depth."""
    if not (len(instance_ids) > 1 and frame.depth.any()):
        return [None] * len(instance_ids)
    level_from_camera = frame.world_from_camera
    if not frame.has_pose:
        points = convert_depth_to_points(frame.depth, frame.intrinsics)
        level_from_camera = compute_level_from_camera(estimate_up_direction(RangeImage.from_points(points)))
    # Depth at a mask's boundary is as likely to be that of the background.
    kernel = np.ones((3, 3), np.uint8)
    is_valid = (cv2.erode(instances, kernel) == cv2.dilate(instances, kernel)) & (instances > 0)
    rows, columns = np.nonzero(is_valid & (frame.depth > 0) & np.isfinite(frame.depth))
    points, ids = (
        transform_points(level_from_camera, frame.unproject_pixels(rows, columns)),
        instances[rows, columns],
    )
    rng, point_sets = np.random.default_rng(0), [points[ids == instance_id] for instance_id in instance_ids]
    return [
        _remove_outliers(rng.permutation(items)[:_MAX_POINTS]) if len(items) >= _MIN_POINTS else None
        for items in point_sets
    ]


def find_stacks(candidates: Sequence[GroupCandidate]) -> list[Array]:
    """Return the indices of each set of two or more `candidates` of similar width that rest on one another."""
    return _cluster_candidates(candidates, _is_stacked)


def find_rows(candidates: Sequence[GroupCandidate]) -> list[Array]:
    """Return the indices of each set of two or more `candidates` of similar size that are adjacent along a line."""
    clusters = _cluster_candidates(candidates, _is_adjacent)
    return [members for members in clusters if _is_collinear([candidates[index] for index in members])]


def _remove_outliers(points: Array) -> Array:
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    return points[distances <= 1.5 * np.quantile(distances, 0.85)]


def _cluster_candidates(
    candidates: Sequence[GroupCandidate], is_linked: Callable[[GroupCandidate, GroupCandidate], bool]
) -> list[Array]:
    boxes = np.reshape([item.box for item in candidates], (-1, 4))
    margins = (boxes[:, 2] - boxes[:, 0])[:, None]
    is_near = (boxes[:, None, :2] - boxes[:, 2:] < margins).all(axis=2)
    pairs = [
        (i, j)
        for i, j in np.argwhere(np.triu(is_near & is_near.T, 1)).tolist()
        if len({candidates[i].category, candidates[j].category} - {UNKNOWN_CATEGORY}) < 2
        and is_linked(candidates[i], candidates[j])
    ]
    return find_clusters(np.array(pairs, int).reshape(-1, 2), len(candidates))


def _compute_ratio(first: float, second: float) -> float:
    return min(first, second) / max(first, second, 1e-9)


def _is_stacked(a: GroupCandidate, b: GroupCandidate) -> bool:
    width_ratio, gaps = (
        _compute_ratio(a.size[0], b.size[0]),
        np.abs(a.center - b.center) - (a.size + b.size) / 2,
    )
    if width_ratio < _MIN_SIZE_RATIO or gaps[1] > 0.1 * min(a.size[1], b.size[1]) or gaps[0] > 0:
        return False
    if a.points is None or b.points is None:
        offset = abs(a.center[0] - b.center[0]) / max(a.size[0], b.size[0])
        return bool(width_ratio > _MIN_IMAGE_STACK_WIDTH_RATIO and offset < _MAX_IMAGE_STACK_OFFSET)
    overlap = max(
        (lower.compute_distances(upper) < _FOOTPRINT_MARGIN).mean() for lower, upper in ((a, b), (b, a))
    )
    return bool(abs(a.top - b.top) > _MIN_STACK_STEP and overlap > 0.6)


def _is_adjacent(a: GroupCandidate, b: GroupCandidate) -> bool:
    if a.points is None or b.points is None:
        offset, mean_size = np.abs(a.center - b.center), (a.size + b.size) / 2
        return bool(
            min(map(_compute_ratio, a.size, b.size, strict=True)) > _MIN_SIZE_RATIO
            and 0.5 < offset[0] / mean_size[0] < 1 + _MAX_ROW_GAP
            and offset[1] < 0.35 * mean_size[1]
        )
    # An object's neighbour may hide much of it, but rarely its top.
    (_, length_a), (_, length_b) = a.footprint, b.footprint
    height = max(item.top - item.points[:, 2].min() for item in (a, b) if item.points is not None)
    return bool(
        _compute_ratio(length_a, length_b) > _MIN_SIZE_RATIO
        and abs(a.top - b.top) < max((1 - _MIN_SIZE_RATIO) * height, _FOOTPRINT_MARGIN)
        and a.compute_distances(b).min() < _MAX_ROW_GAP * min(length_a, length_b)
    )


def _is_collinear(members: Sequence[GroupCandidate]) -> bool:
    has_points = all(item.points is not None for item in members)
    centers = np.array([item.footprint[0] if has_points else item.center for item in members])
    centers = centers - centers.mean(axis=0)
    along, across = (centers @ np.linalg.svd(centers, full_matrices=False)[2].T).T
    return bool(across.std() < _MAX_ROW_DEVIATION * np.ptp(along) / (len(members) - 1))
