"""Relate storage volumes to doors and drawers. Every box is an array (2, 3) of minimum and maximum corners."""

import numpy as np

from tidygym.assets.volumes import MIN_SIDE
from tidygym.geometry import Array

DIRECTIONS = np.array([(0, -1, 0), (1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, 0, 1)])
"""The four sides, counter-clockwise from -y, and then up."""
UP_INDEX = 4
_OVERLAP_TOLERANCE = 0.001
"""Metres. Models round their coordinates, so that parts which touch overlap slightly."""
_RAY_POSITIONS = (np.arange(16) + 0.5) / 16


def trim_volume(volume: Array, obstacles: Array) -> Array | None:
    """Return `volume` shrunk clear of `obstacles` (N, 2, 3) with the same floor, or None if too little remains."""
    while True:
        overlaps = np.minimum(volume[1], obstacles[:, 1]) - np.maximum(volume[0], obstacles[:, 0])
        obstacles = obstacles[(overlaps > _OVERLAP_TOLERANCE).all(axis=1)]
        if not len(obstacles):
            return volume
        # Each obstacle has five cuts: three lower a maximum to its minimum, and two raise a minimum to its maximum.
        lengths = np.hstack([obstacles[:, 0] - volume[0], volume[1, :2] - obstacles[:, 1, :2]])
        fractions = np.where(lengths >= MIN_SIDE, lengths / (volume[1] - volume[0])[[0, 1, 2, 0, 1]], 0)
        index = fractions.max(axis=1).argmin()
        if not fractions[index].any():
            return None
        side, axis = divmod(int(fractions[index].argmax()), 3)
        volume = volume.copy()
        volume[1 - side, axis] = obstacles[index, side, axis]


def cast_rays(volume: Array, obstacles: Array, group_indices: Array, group_count: int) -> Array:
    """Return whether each of R rays from `volume`, in each of `DIRECTIONS`, hits each group: (`group_count`, 5, R).

    `group_indices` (N,) assigns each of `obstacles` to a group.
    """
    hits = np.zeros((group_count, len(DIRECTIONS), len(_RAY_POSITIONS) ** 2), bool)
    offsets = obstacles.mean(axis=1) - volume.mean(axis=0)
    overlaps = (obstacles[:, 0] <= volume[1]) & (obstacles[:, 1] >= volume[0])
    for index, direction in enumerate(DIRECTIONS):
        is_lateral = direction == 0
        is_in_path = (offsets @ direction > 0) & overlaps[:, is_lateral].all(axis=1)
        rectangles, (low, high) = obstacles[is_in_path][:, :, is_lateral], volume[:, is_lateral]
        coordinates = low + _RAY_POSITIONS[:, None] * (high - low)
        is_inside = (coordinates >= rectangles[:, :1]) & (coordinates <= rectangles[:, 1:])
        is_hit = (is_inside[:, :, None, 0] & is_inside[:, None, :, 1]).reshape(-1, hits.shape[2])
        obstacle_indices, ray_indices = is_hit.nonzero()
        hits[group_indices[is_in_path][obstacle_indices], index, ray_indices] = True
    return hits
