"""Trim an open-top volume to its supporting surface, where the camera sees past that surface's edge."""

import numpy as np

from tidygym.assets.volumes import MIN_SIDE
from tidygym.geometry import Array, Box, invert_transform
from tidygym.perception.plane_fitting import fit_front_plane

_BIN_WIDTH = 0.03  # m
_SUPPORT_TOLERANCE = 0.012  # m from the floor
_MIN_DROP, _DROP_PER_METRE = 0.012, 0.008
"""A point is below the floor if it is lower by this many metres, plus this much per metre of depth."""
_MAX_FLOOR_ERROR = 0.05  # m
_MIN_SUPPORT_COUNT = 100
_MAX_DISTANCE = 2.5  # m from the camera; beyond it, a Kinect's noise exceeds `_SUPPORT_TOLERANCE`
_MIN_CAMERA_HEIGHT = 0.15  # m above the floor; at a lower angle, rays locate its edges poorly


def trim_to_support(volume: Box, points: Array, world_from_camera: Array) -> Box:
    """Return `volume` without the margins in which most rays to the camera-frame `points` (N, 3) pass its floor."""
    floor_from_camera = invert_transform(volume.pose) @ world_from_camera
    floor_from_camera[2, 3] += volume.size[2] / 2
    camera, rays = floor_from_camera[:3, 3], floor_from_camera[:3, :3].astype(np.float32) @ points.T
    if camera[2] < _MIN_CAMERA_HEIGHT or np.linalg.norm(camera) > _MAX_DISTANCE:
        return volume
    x, y, z = rays + camera[:, None].astype(np.float32)
    half_size = volume.size / 2
    is_near = (np.abs(x) < half_size[0]) & (np.abs(y) < half_size[1]) & (np.abs(z) < _MAX_FLOOR_ERROR)
    if is_near.sum() < _MIN_SUPPORT_COUNT:
        return volume
    # A fitted plane cancels the error of gravity.
    x_slope, y_slope, offset = fit_front_plane(np.column_stack([x[is_near], z[is_near], y[is_near]]))[
        0
    ].tolist()
    heights = z - x_slope * x - y_slope * y - offset
    is_support = np.abs(heights) < _SUPPORT_TOLERANCE
    is_evidence = is_support | (heights < -_MIN_DROP - _DROP_PER_METRE * points[:, 2])
    rays, is_support = rays[:, is_evidence], is_support[is_evidence]
    crossings = camera[:2, None] - rays[:2] * camera[2] / np.minimum(rays[2], -1e-6)
    low, high = -half_size, half_size.copy()
    for axis in np.argsort(half_size[:2]):
        is_inside = ((low[:2, None] < crossings) & (crossings < high[:2, None])).all(axis=0)
        if is_support[is_inside].sum() >= _MIN_SUPPORT_COUNT:
            low[axis], high[axis] = _find_supported_interval(
                crossings[axis, is_inside], is_support[is_inside], half_size[axis]
            )
    return (
        Box.from_bounds(low, high).apply_transform(volume.pose) if (high - low).min() > MIN_SIDE else volume
    )


def _find_supported_interval(positions: Array, is_support: Array, half_length: float) -> tuple[float, float]:
    """Return the widest interval within ±`half_length` in which supported `positions` (N,) most exceed the others."""
    edges = np.linspace(-half_length, half_length, 2 + int(2 * half_length / _BIN_WIDTH))
    # The small constant keeps the bins that no ray reaches.
    sums = np.append(0, (np.histogram(positions, edges, weights=2.0 * is_support - 1)[0] + 1e-3).cumsum())
    end = int((sums - np.minimum.accumulate(sums)).argmax())
    return float(edges[sums[: end + 1].argmin()]), float(edges[end])
