"""Objects of any class on a table, separated by depth edges, and completed where the camera cannot see."""

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, invert_transform, make_transform, transform_points
from tidygym.perception.footprints import fit_footprint

_MAX_DEPTH_STEP = 0.014  # m between neighbouring pixels of one surface; above a Kinect's quantisation
_MIN_PIXELS = 30
_MIN_TOP_HEIGHT = 0.011  # m; a lower surface is depth noise on the table
_MAX_POINTS = 5000
_MAX_LINK_POINTS = 1000
_MAX_LINK_DISTANCE = 0.02  # m between two parts of one object, such as the near and the far wall of a cup
_LAB_WEIGHTS = (0.15, 1.0, 1.0)  # lightness varies with shading
_MAX_COLOR_DISTANCE = 14.0
_DEPTH_TOLERANCE = 0.004  # m in front of a measured surface, at which a point is not yet in free space
_TOP_THICKNESS = 0.01  # m below an object's top; that layer is visible on every side
_MIN_COMPLETED_HEIGHT = 0.025  # m; a lower object hides less than the fingers' clearance
_MIN_TOP_POINTS = 5
_FOOTPRINT_RESOLUTION = 0.005  # m


def segment_points(frame: Frame, bounds: Array, instances: Array | None = None) -> list[Array]:
    """Return the shuffled world points (N, 3) of each surface within `bounds` (2, 3).

    A surface ends at a step in depth and, if `instances` (H, W) are given, between two detections. Nearby
    surfaces of one colour are then joined.
    """
    points = np.zeros((*frame.depth.shape, 3))
    points[frame.depth > 0] = frame.compute_world_points()
    is_inside = (frame.depth > 0) & ((bounds[0] < points) & (points < bounds[1])).all(axis=2)
    is_interior = is_inside.copy()
    for first, second in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        is_edge = np.abs(frame.depth[first] - frame.depth[second]) > _MAX_DEPTH_STEP
        if instances is not None:
            is_edge |= (instances[first] != instances[second]) & (instances[first] * instances[second] > 0)
        is_interior[first] &= ~(is_edge & is_inside[second])
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_interior.view(np.uint8), connectivity=4)
    rng = np.random.default_rng(0)
    large_labels = np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= _MIN_PIXELS) + 1
    labels, inside_points = labels[is_inside], points[is_inside]
    masks = [labels == label for label in large_labels]
    colors = cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2Lab)[is_inside]
    segments = [rng.permutation(inside_points[mask]) for mask in masks]
    groups = _group_segments(
        segments, np.reshape([np.median(colors[mask], axis=0) for mask in masks], (-1, 3))
    )
    merged = (np.concatenate([segments[i] for i in np.flatnonzero(groups == g)]) for g in np.unique(groups))
    return [
        rng.permutation(points)[:_MAX_POINTS] for points in merged if points[:, 2].max() > _MIN_TOP_HEIGHT
    ]


def _group_segments(segments: list[Array], colors: Array) -> Array:
    """Return a group index (K,) for `segments`. Those that nearly touch and have similar Lab `colors` share one."""
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    trees = [KDTree(points[:_MAX_LINK_POINTS]) for points in segments]
    is_linked = np.linalg.norm((colors[:, None] - colors) * _LAB_WEIGHTS, axis=2) < _MAX_COLOR_DISTANCE
    for i, j in zip(*np.nonzero(np.triu(is_linked, 1)), strict=True):
        is_linked[i, j] = is_linked[j, i] = trees[i].count_neighbors(trees[j], _MAX_LINK_DISTANCE) > 0
    return np.asarray(connected_components(is_linked)[1]) if segments else np.empty(0, int)


def complete_points(frame: Frame, points: Array) -> Array:
    """Return `points` (N, 3) with those of their mirror images that `frame` does not show to be in free space.

    The mirrors are the vertical planes through the middle of the object's top, along and across it.
    """
    top = np.quantile(points[:, 2], 0.98)
    top_points = points[points[:, 2] > top - _TOP_THICKNESS, :2]
    if top - points[:, 2].min() < _MIN_COMPLETED_HEIGHT or len(top_points) < _MIN_TOP_POINTS:
        return points
    world_from_top = make_transform((*fit_footprint(top_points).center, 0), fit_footprint(points).yaw)
    local_points = transform_points(invert_transform(world_from_top), points)
    point_sets = [points]
    for index, signs in enumerate(((1, -1, 1), (-1, 1, 1), (-1, -1, 1))):
        mirrored = transform_points(world_from_top, local_points[index % 2 :: 2] * signs)
        is_free = frame.compute_gaps(mirrored) > _DEPTH_TOLERANCE
        # A mirror image that is mostly in free space shows that the object lacks this symmetry.
        point_sets += [mirrored[~is_free]] * bool(is_free.mean() < 0.5)
    return np.random.default_rng(0).permutation(np.concatenate(point_sets))


def fill_hidden_space(frame: Frame, points: Array, support_height: float) -> Array:
    """Return `points` (N, 3) with random points below them, down to `support_height`, where `frame` cannot see."""
    rng, filled = np.random.default_rng(0), points.copy()
    filled[:, 2] -= rng.random(len(points)) * (points[:, 2] - support_height)
    is_hidden = ~(frame.compute_gaps(filled) >= -_DEPTH_TOLERANCE)  # or unmeasured
    return rng.permutation(np.concatenate([points, filled[is_hidden]]))


def estimate_center(points: Array, support_height: float) -> Array:
    """Return the centroid (3,) of the solid between `support_height` and the top of `points` (N, 3)."""
    cells, inverse = np.unique(np.floor(points[:, :2] / _FOOTPRINT_RESOLUTION), axis=0, return_inverse=True)
    heights = np.full(len(cells), _FOOTPRINT_RESOLUTION)
    np.maximum.at(heights, inverse, points[:, 2] - support_height)
    center = np.average(np.column_stack([(cells + 0.5) * _FOOTPRINT_RESOLUTION, heights / 2]), 0, heights)
    return np.asarray(center + (0, 0, support_height))
