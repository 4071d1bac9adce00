"""Select points by axis-aligned boxes. NumPy is slow to reduce along an axis of length 3."""

import numpy as np
from numba import njit

from tidygym.geometry import Array


def find_nearby_points(points: Array, center: Array, radius: float) -> Array:
    """Return whether each of `points` (N, 3) is within `radius` metres of `center` (3,) on every axis."""
    return find_points_in_boxes(points, np.array([[center - radius, center + radius]]))


def find_points_in_boxes(points: Array, bounds: Array) -> Array:
    """Return whether each of `points` (N, 3) is in one of the boxes whose corners are `bounds` (K, 2, 3)."""
    return _find_points_in_boxes(
        np.ascontiguousarray(points, float), np.array(bounds, float).reshape(-1, 2, 3)
    )


@njit(cache=True)
def _find_points_in_boxes(points: Array, bounds: Array) -> Array:
    mask = np.zeros(len(points), np.bool_)
    for box in range(len(bounds)):
        for index in range(len(points)):
            is_inside = True
            for axis in range(3):
                is_inside &= bounds[box, 0, axis] <= points[index, axis] <= bounds[box, 1, axis]
            mask[index] |= is_inside
    return mask
