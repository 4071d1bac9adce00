"""Candidate poses (K, 4, 4) in the gaps of the row along a shelf's front, and on the tops of stacks.

There are few of them, and none if there is no room, so that a planner fails quickly. The object is given as `points`
(N, 3) in its own frame, with its current `rotation` (3, 3). `faces` are the rotations that it may rest in.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tidygym.cell import MAX_OPENING
from tidygym.geometry import Array, Box, invert_transform, make_transform, transform_points
from tidygym.placement import generate_aligned_rotations, make_poses

MIN_CLEARANCE, TIGHT_CLEARANCE, PREFERRED_CLEARANCE = 0.016, 0.018, 0.024
"""Metres beside the object, for an open finger."""
_INSET_COSTS = {0.02: 0.0, 0.012: 0.02, 0.034: 0.03}
"""Metres behind the front. The first allows for the error of a grasp, and a drawer's front panel needs the last."""
_REAR_CLEARANCE, _CEILING_CLEARANCE = 0.004, 0.012  # m
_FLOOR_TOLERANCE = 0.01  # m; lower obstacles are the floor's depth noise
_RESOLUTION = 0.006  # m along the row
_MAX_POSITIONS = 48  # per rotation and volume
_LATERAL_REACH = 0.47  # m from the robot's axis
_MAX_EXCESS_WIDTH = 0.014
"""Metres by which an oblique heading, such as that of a mug's handle, may widen an object."""
_MIN_LEVEL_COSINE = math.cos(math.radians(20))
_MIN_DISTINCT_COSINE = math.cos(math.radians(8))


def generate_row_poses(
    points: Array,
    rotation: Array,
    faces: Sequence[Array],
    volumes: Sequence[Box],
    obstacles: Array,
    clearance: float = PREFERRED_CLEARANCE,
) -> Array:
    """Return poses with room for the fingers between `obstacles`, those that leave the least unusable room first.

    `obstacles` (M, C, 3) holds the world corners of each other object, or with C = 1, observed points. `clearance`
    is the preferred distance in metres from a neighbour.
    """
    pose_sets = [np.empty((0, 4, 4))]
    intervals = [_measure_obstacles(volume, obstacles) for volume in volumes]
    for target in _generate_rotations(points, rotation, faces, volumes[0].yaw) if volumes else ():
        results = [
            _find_positions(points @ target.T, *pair, clearance)
            for pair in zip(volumes, intervals, strict=True)
        ]
        positions, costs = map(np.concatenate, zip(*results, strict=True))
        pose_sets.append(make_poses(target, positions[costs.argsort(kind="stable")]))
    return np.concatenate(pose_sets)


def generate_stack_poses(
    points: Array, rotation: Array, faces: Sequence[Array], volume: Box, tops: Array
) -> Array:
    """Return poses in `volume` with the centre of mass above each of `tops` (T, 3), the lowest first."""
    tops = tops[volume.contains_points(tops)]
    tops, pose_sets = tops[tops[:, 2].argsort()], [np.empty((0, 4, 4))]
    for target in _generate_rotations(points, rotation, faces, volume.yaw):
        heights = points @ target[2]
        fits = tops[:, 2] + np.ptp(heights) < volume.bottom_z + volume.size[2]
        pose_sets.append(make_poses(target, tops[fits] - (0, 0, heights.min())))
    return np.concatenate(pose_sets)


def _generate_rotations(
    points: Array, rotation: Array, faces: Sequence[Array], yaw: float
) -> Iterator[Array]:
    """Yield the distinct rotations (3, 3) in which the fingers can span the object from a front with heading `yaw`."""
    heading, selected = make_transform(yaw=yaw)[:3, :3], list[Array]()
    for face in sorted(faces, key=lambda face: -float(face[2] @ rotation[2] > _MIN_LEVEL_COSINE)):
        if face[2] @ rotation[2] > _MIN_LEVEL_COSINE:  # it keeps its heading
            lateral = rotation[:2].T @ heading[:2, 0]
        else:  # the side that is now up turns to the front, so that a grasp from above can place it
            lateral = np.cross(face[2], rotation[2])
        x, y, _ = face @ lateral
        free = heading @ make_transform(yaw=-math.atan2(y, x))[:3, :3] @ face
        targets = [free, *generate_aligned_rotations([face], yaw, free)]
        widths = np.array([np.ptp(points @ (target.T @ heading[:, 0])) for target in targets])
        excess, is_narrow = widths[0] - widths.min(), widths < MAX_OPENING
        is_narrow[0] &= excess < _MAX_EXCESS_WIDTH
        for target in [
            targets[i] for i in np.roll(range(len(targets)), -int(excess > _RESOLUTION / 2)) if is_narrow[i]
        ]:
            if all((target * other).sum(axis=1).min() < _MIN_DISTINCT_COSINE for other in selected):
                selected.append(target)
                yield target


def _measure_obstacles(volume: Box, obstacles: Array) -> Array:
    """Return the least x, the greatest x and the least y (M, 3) of the `obstacles` in `volume`, in its frame."""
    corners = transform_points(invert_transform(volume.pose), obstacles)
    low, high, half_size = corners.min(axis=1), corners.max(axis=1), volume.size / 2
    is_inside = ((low < half_size) & (high > -half_size + (0, 0, _FLOOR_TOLERANCE))).all(axis=1)
    rows = np.column_stack([low[:, 0], high[:, 0], low[:, 1]])[is_inside]
    return np.asarray(rows[rows[:, 0].argsort()])


def _find_positions(points: Array, volume: Box, obstacles: Array, clearance: float) -> tuple[Array, Array]:
    """Return world positions (K, 3) in `volume` for the rotated `points` (N, 3), and their costs (K,) in metres."""
    local_points, half_size = points @ volume.pose[:3, :3], volume.size / 2
    low, high = local_points.min(axis=0), local_points.max(axis=0)
    rows = [np.empty((0, 4))]
    for inset in _INSET_COSTS if high[2] - low[2] + _CEILING_CLEARANCE < volume.size[2] else ():
        y = inset - half_size[1] - low[1]
        near = obstacles[obstacles[:, 2] < y + high[1] + _REAR_CLEARANCE]
        starts = np.maximum.accumulate(np.append(-half_size[0], near[:, 1])) - low[0]
        ends = np.append(near[:, 0], half_size[0]) - high[0]
        is_gap = (ends - starts > 2 * MIN_CLEARANCE) & (y + high[1] < half_size[1])
        for start, end in zip(starts[is_gap], ends[is_gap], strict=True):
            xs, costs = _sample_gap(start, end, clearance)
            rows.append(
                np.column_stack(
                    [xs, np.full((len(xs), 2), (y, -half_size[2] - low[2])), costs + _INSET_COSTS[inset]]
                )
            )
    table = np.concatenate(rows)
    positions = transform_points(volume.pose, table[:, :3])
    indices = np.flatnonzero(np.abs(positions[:, 0]) < _LATERAL_REACH)
    indices = indices[table[indices, 3].argsort(kind="stable")]
    stride = len(indices) // _MAX_POSITIONS + 1
    indices = np.concatenate([indices[:stride], indices[stride::stride]])
    return positions[indices], table[indices, 3]


def _sample_gap(start: float, end: float, clearance: float) -> tuple[Array, Array]:
    """Return positions (K,) between those at which the object touches either side of a gap, and their costs (K,).

    The best is `clearance` from one side of the narrowest gap, which keeps the wide gaps for later objects.
    """
    offsets = np.arange(TIGHT_CLEARANCE, (end - start - _RESOLUTION) / 2, _RESOLUTION)
    xs = np.concatenate([start + offsets, [(start + end) / 2], end - offsets[::-1]])
    clearances = np.minimum(xs - start, end - xs)
    return xs, 0.1 * (end - start) + clearances + 20 * (clearance - clearances).clip(min=0)
