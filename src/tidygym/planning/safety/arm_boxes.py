"""Approximate measured points by boxes, the only kind of obstacle that the collision model tests the arms against."""

import numpy as np

from tidygym.geometry import Array

_ARM_CELL_SIZE = 0.03  # m; the points in each cell form one box
ARM_BOX_EROSION = 0.006  # m of depth noise, which would otherwise add to the planner's clearance


def compute_arm_boxes(points: Array, top: float | None = None) -> tuple[Array, Array]:
    """Return the poses (K, 4, 4) and the half extents (K, 3) of boxes around the `points` (N, 3) in each grid cell.

    Each is turned to the main horizontal direction of its points, and extends up to the height `top` if given.
    """
    keys = np.floor(points / _ARM_CELL_SIZE).astype(np.int64) @ (1, 1000, 1_000_000)
    order = keys.argsort()
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys.min() - 1))
    points, counts = points[order], np.diff(starts, append=len(points))
    planar = points[:, 0] + 1j * points[:, 1]
    deviations = planar - np.repeat(np.add.reduceat(planar, starts) / counts, counts)
    rotations = np.exp(0.5j * np.angle(np.add.reduceat(deviations**2, starts)))
    planar /= np.repeat(rotations, counts)
    local_points = np.column_stack([planar.real, planar.imag, points[:, 2]])
    low, high = np.minimum.reduceat(local_points, starts), np.maximum.reduceat(local_points, starts)
    if top is not None:
        high[:, 2] = high[:, 2].clip(min=top)
    poses = np.tile(np.eye(4), (len(starts), 1, 1))
    poses[:, 0, 0] = poses[:, 1, 1] = rotations.real
    poses[:, 0, 1], poses[:, 1, 0] = -rotations.imag, rotations.imag
    poses[:, :3, 3:] = poses[:, :3, :3] @ (low + high)[..., None] / 2
    return poses, (high - low) / 2 - ARM_BOX_EROSION
