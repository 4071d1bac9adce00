"""Decompose an object's points into primitive shapes, projected along the approach direction.

This follows the grasping method of "Scene Understanding in Pick-and-Place Tasks: Analyzing Transformations
Between Initial and Final Scenes". The primitives are fitted geometrically, to the visible part of the object.
Points are in the approach frame: two lateral axes, and a height axis along which the gripper descends.
"""

from dataclasses import dataclass

import numpy as np

from tidygym.geometry import Array

_RECTANGLE_ANGLES = np.radians(np.arange(0, 90, 3))
_OUTLINE_RESOLUTION = np.radians(2.5)
_MAX_POINTS = 1200
_MIN_POINTS = 12
_MAX_SPLIT_AREA_FRACTION = 0.8  # of a rectangle's area; parts that cover more do not justify a split
_CIRCLE_TOLERANCE = 0.0035  # m of radial error, about the depth noise
_CIRCLE_RELATIVE_TOLERANCE = 0.08  # of the radius, so that a small square does not pass as a circle
_MIN_CAVITY_DEPTH = 0.012  # m below the rim, enough to insert a fingertip
_RIM_QUANTILE = 0.9  # of the heights on the circle: the top, without outliers


@dataclass(frozen=True, eq=False)
class Cuboid:
    """`half_extents` (2,) are along the direction `angle` and perpendicular to it."""

    center: Array
    half_extents: Array
    angle: float


@dataclass(frozen=True, eq=False)
class Cylinder:
    """A solid cylinder, or the wall of a vessel if `is_hollow`."""

    center: Array
    radius: float
    is_hollow: bool


def fit_primitives(points: Array) -> list[Cuboid | Cylinder]:
    """Return primitives whose union covers `points` (N, 3)."""
    points = points[:: len(points) // _MAX_POINTS + 1]
    cylinder = _fit_cylinder(points)
    if cylinder is None:
        return list(_fit_cuboids(points[:, :2], max_depth=3))
    outliers = points[
        np.linalg.norm(points[:, :2] - cylinder.center, axis=1) > cylinder.radius + 2 * _CIRCLE_TOLERANCE
    ]
    return [cylinder, *(_fit_cuboids(outliers[:, :2], max_depth=1) if len(outliers) >= _MIN_POINTS else ())]


def _fit_cylinder(points: Array) -> Cylinder | None:
    """Fit a circle to the convex hull by RANSAC, so that handles do not bias it. Return None without consensus."""
    from scipy.spatial import ConvexHull, QhullError

    xy = points[:, :2]
    try:
        hull = xy[ConvexHull(xy).vertices]
    except QhullError, ValueError:
        return None
    triples = hull[np.random.default_rng(0).integers(len(hull), size=(80, 3))]
    a, b = triples[:, 1] - triples[:, 0], triples[:, 2] - triples[:, 0]
    denominator = 2 * (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0])[:, None]
    numerator = (b * (a * a).sum(1, keepdims=True) - a * (b * b).sum(1, keepdims=True))[:, ::-1] * (1, -1)
    centers = triples[:, 0] + numerator / np.where(np.abs(denominator) < 1e-9, 1e-9, denominator)
    radii = np.linalg.norm(centers - triples[:, 0], axis=1)
    offsets = _select_outline(xy, hull.mean(axis=0)) - centers[:, None]
    residuals = np.linalg.norm(offsets, axis=2) - radii[:, None]
    sectors = ((np.arctan2(offsets[..., 1], offsets[..., 0]) / np.pi + 1) * 12).astype(int) % 24
    # A sector is an inlier if its outermost point lies on the circle.
    max_residuals = np.full((len(centers), 24), -np.inf)
    np.maximum.at(max_residuals, (np.arange(len(centers))[:, None], sectors), residuals)
    tolerances = np.minimum(_CIRCLE_TOLERANCE, _CIRCLE_RELATIVE_TOLERANCE * radii[:, None])
    inlier_counts = (np.abs(max_residuals) < tolerances).sum(axis=1)
    best = inlier_counts.argmax()
    if inlier_counts[best] < 16:
        return None
    radius, heights = float(radii[best]), points[:, 2]
    distances = np.linalg.norm(xy - centers[best], axis=1)
    interior, rim = distances < radius / 2, np.abs(distances - radius) < _CIRCLE_TOLERANCE
    is_hollow = (
        not interior.any()
        or heights[interior].max() < np.quantile(heights[rim], _RIM_QUANTILE) - _MIN_CAVITY_DEPTH
    )
    return Cylinder(centers[best], radius, bool(is_hollow))


def _select_outline(xy: Array, center: Array) -> Array:
    """Return the outermost of `xy` (N, 2) in each narrow sector around `center` (2,)."""
    offsets = (xy - center) @ (1, 1j)
    order = (-np.abs(offsets)).argsort()
    sectors = np.floor(np.angle(offsets[order]) / _OUTLINE_RESOLUTION)
    return np.asarray(xy[order[np.unique(sectors, return_index=True)[1]]])


def _fit_cuboids(xy: Array, max_depth: int) -> list[Cuboid]:
    """Fit a rectangle to `xy` (N, 2), and split it recursively along its length while that reduces the area."""
    cuboid = _fit_min_area_rectangle(xy)
    if max_depth == 0 or len(xy) < 2 * _MIN_POINTS:
        return [cuboid]
    u = xy @ (np.cos(cuboid.angle), np.sin(cuboid.angle))
    sorted_xy = xy[u.argsort()]
    u, v = np.sort(u), sorted_xy @ (-np.sin(cuboid.angle), np.cos(cuboid.angle))
    prefix_areas = (np.maximum.accumulate(v) - np.minimum.accumulate(v)) * (u - u[0])
    suffix_areas = (np.maximum.accumulate(v[::-1]) - np.minimum.accumulate(v[::-1]))[::-1] * (u[-1] - u)
    areas = (prefix_areas[:-1] + suffix_areas[1:])[_MIN_POINTS - 1 : 1 - _MIN_POINTS]
    if areas.min() > _MAX_SPLIT_AREA_FRACTION * 4 * cuboid.half_extents.prod():
        return [cuboid]
    split_index = int(areas.argmin()) + _MIN_POINTS
    return _fit_cuboids(sorted_xy[:split_index], max_depth - 1) + _fit_cuboids(
        sorted_xy[split_index:], max_depth - 1
    )


def _fit_min_area_rectangle(xy: Array) -> Cuboid:
    """Return the minimum-area rectangle around `xy` (N, 2), with its long side along `angle`."""
    angles = _RECTANGLE_ANGLES
    axes = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]])
    projections = xy @ axes
    low, high = projections.min(axis=1), projections.max(axis=1)
    best = (high - low).prod(axis=0).argmin()
    half_extents, center = (high - low)[:, best] / 2, (high + low)[:, best] / 2 @ axes[:, :, best]
    if half_extents[0] >= half_extents[1]:
        return Cuboid(center, half_extents, float(angles[best]))
    return Cuboid(center, half_extents[::-1], float(angles[best] - np.pi / 2))
