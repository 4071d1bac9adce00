"""Locate horizontal and vertical planes near an initial estimate, among outliers."""

import math

import numpy as np

from tidygym.geometry import Array

PLANE_INLIER_DISTANCE = 0.005
"""Metres from a plane within which a point belongs to it: about twice a Kinect's depth noise at 1 m."""
MIN_PLANE_POINTS = 20
_HEIGHT_SEARCH_RADIUS = 0.025  # m, the error of a detected volume's floor
_BIN_COUNT = 25
_FIT_BANDS = (0.015, 0.008, PLANE_INLIER_DISTANCE, PLANE_INLIER_DISTANCE)  # m, in successive iterations
_YAW_HYPOTHESES = np.radians(np.linspace(-45, 45, 61))
_MIN_PEAK_CONTRAST = 2.5  # of a plane's point density over that around it, which is 1 on a crossing surface
_MIN_RELATIVE_PEAK = 0.15  # of the dominant plane's points; a smaller plane may be noise


def estimate_plane_height(
    points: Array, initial_height: float, search_radius: float = _HEIGHT_SEARCH_RADIUS
) -> float | None:
    """Return the height of the dominant horizontal plane within `search_radius` of `initial_height`, or None."""
    return estimate_plane_offset(points[:, 2], initial_height - search_radius, initial_height + search_radius)


def estimate_plane_offset(coordinates: Array, low: float, high: float) -> float | None:
    """Return the mode between `low` and `high` of `coordinates` (N,) along a plane's normal, or None."""
    coordinates = coordinates[(low < coordinates) & (coordinates < high)]
    if len(coordinates) < MIN_PLANE_POINTS:
        return None
    counts, edges = np.histogram(coordinates, _BIN_COUNT, (low, high))
    peak = edges[np.convolve(counts, (1, 2, 1), "same").argmax()] + (high - low) / _BIN_COUNT / 2
    inliers = coordinates[np.abs(coordinates - peak) < PLANE_INLIER_DISTANCE]
    return float(np.median(inliers)) if len(inliers) else None


def estimate_lowest_plane_height(points: Array, low: float, high: float) -> float | None:
    """Return the height of the lowest horizontal plane of `points` (N, 3) between `low` and `high`, or None."""
    step = PLANE_INLIER_DISTANCE / 2
    counts, edges = np.histogram(points[:, 2], np.arange(low - 4 * step, high + 4 * step, step))
    peaks = np.convolve(counts, (0, 0, 0, 1, 1, 0, 0, 0), "valid")
    surroundings = np.maximum(
        *(np.convolve(counts, np.repeat(side, 2), "valid") for side in np.eye(4)[[0, 3]])
    )
    is_plane = peaks >= np.maximum(_MIN_PEAK_CONTRAST * surroundings, MIN_PLANE_POINTS)
    if not is_plane.any():
        return None
    index = (is_plane & (peaks >= _MIN_RELATIVE_PEAK * peaks[is_plane].max())).argmax()
    return estimate_plane_height(points, edges[index + 4], 2 * PLANE_INLIER_DISTANCE)


def find_vertical_plane_inliers(points: Array) -> Array:
    """Return the mask (N,) of the `points` (N, 3) on the dominant vertical plane within 45° of the x axis.

    A Hough transform finds the plane, and least squares refines it.
    """
    x, y = points[:, 0], points[:, 1]
    offsets = np.cos(_YAW_HYPOTHESES)[:, None] * y - np.sin(_YAW_HYPOTHESES)[:, None] * x
    bins = ((offsets - offsets.min()) / (PLANE_INLIER_DISTANCE / 2)).astype(int)
    counts = np.array([np.bincount(row, minlength=bins.max() + 3) for row in bins])
    votes = counts[:, :-2] + 2 * counts[:, 1:-1] + counts[:, 2:]
    yaw_index, first_bin = np.unravel_index(votes.argmax(), votes.shape)
    is_inlier = np.abs(bins[yaw_index] - first_bin - 1) <= 1
    for _ in range(2):
        yaw = fit_shared_yaw([points[is_inlier]])
        residuals = math.cos(yaw) * y - math.sin(yaw) * x
        is_inlier = np.abs(residuals - np.quantile(residuals[is_inlier], 0.5, method="lower")) < (
            PLANE_INLIER_DISTANCE
        )
    return is_inlier


def fit_shared_yaw(point_sets: list[Array]) -> float:
    """Return the yaw, in [-π/2, π/2], of parallel vertical planes, one through each of `point_sets` (N, 3)."""
    x, y = np.concatenate([points[:, :2] - points[:, :2].mean(axis=0) for points in point_sets]).T
    return math.atan2(2 * x @ y, x @ x - y @ y) / 2


def fit_front_plane(points: Array) -> tuple[Array, Array]:
    """Return a, b and c of the plane y = a x + b z + c that is near y = 0 at the origin, and its inliers (M, 3)."""
    design, plane = np.column_stack([points[:, ::2], np.ones(len(points))]), np.zeros(3)
    is_inlier = np.zeros(len(points), bool)
    for band in _FIT_BANDS:
        is_inlier = np.abs(design @ plane - points[:, 1]) < band
        plane = np.linalg.lstsq(design[is_inlier], points[is_inlier, 1])[0]
    return plane, points[is_inlier]


def find_densest_layer(
    heights: Array, thickness: float, low: float = -np.inf, high: float = np.inf
) -> tuple[float, int]:
    """Return the bottom of the layer of `thickness` that contains the most `heights` (N,), and their count.

    The bottom is one of `heights` between `low` and `high`. The count is 0 if there is none.
    """
    heights = np.sort(heights)
    counts = np.searchsorted(heights, heights + thickness) - np.arange(len(heights))
    counts *= (low < heights) & (heights < high)
    return heights[counts.argmax()], int(counts.max())
