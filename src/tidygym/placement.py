"""Candidate poses (K, 4, 4) for an object in a storage volume or on a surface, best first.

The object is given as `points` (N, 3) in its own frame. No pose is checked against other objects: planners do that.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tidygym.cell import Cell
from tidygym.geometry import Array, Box, Vector, get_yaw, make_transform, transform_points, wrap_angle
from tidygym.shape import SupportSurface

_WALL_CLEARANCE = 0.006  # m between an object and the sides of a volume or a rim
_CEILING_CLEARANCE = 0.015  # m above an object, which is carried in above the shelf
_MIN_FLOOR_HEIGHT = -0.005  # m; admits a volume at table height despite measurement error
_FLOOR_HEADROOM = 0.05  # m from a volume's floor to the top of the workspace, for the grasp height
_VOLUME_RESOLUTION = (0.005, 0.012)  # m; fine across the front, because objects are packed side by side
_LATERAL_WEIGHT = 0.1  # of the offset from a volume's center, relative to depth: keeps the middle free
_PREFERRED_LATERAL_OFFSET = 0.3
"""Metres along the front from the robot's axis; farther poses take longer and are seen worse."""
_SURFACE_RESOLUTION = 0.008  # m
_MAX_PACKED_FRACTION = 0.5
"""Fraction of a surface's length; a smaller object starts at one end, leaving room for others."""
_REGION_RESOLUTION = 0.02  # m between target positions
_REGION_INSET = 0.01  # m inside a region's edge, since an object may settle away from where it is released
_LAYER_HEIGHTS = (0.0, 0.03, 0.06, 0.09, 0.12)  # m above the table; a full region is filled in layers
_REGION_YAWS = (0.0, math.pi / 2, -math.pi / 2)
_BASE_THICKNESS = 0.003  # m above an object's lowest point that count as its base
_MIN_TOPPLING_ANGLE = math.radians(5)
_BASE_DIRECTIONS = np.array([(math.cos(k * math.pi / 4), math.sin(k * math.pi / 4)) for k in range(8)]).T

_QUARTER_TURNS = [make_transform(yaw=k * math.pi / 2)[:3, :3].round() for k in range(4)]
FACE_ROTATIONS = [
    make_transform(pitch=pitch * math.pi / 2, roll=roll * math.pi / 2)[:3, :3].round()
    for pitch, roll in ((0, 0), (-1, 0), (1, 0), (0, 1), (0, -1), (0, 2))
]
"""The rotations that stand an object on each face of its bounding box. The identity is first."""
ON_REAR_END, ON_FRONT_END = FACE_ROTATIONS[1:3]
"""The rotations that stand an object on its -x and on its +x face."""


def find_stable_faces(points: Array) -> list[Array]:
    """Return the rotations (3, 3) that stand the object stably on a face of its bounding box, the identity first.

    The origin of `points` must be the centre of mass.
    """
    rotations = []
    for rotation in FACE_ROTATIONS:
        rotated = points @ rotation.T
        height = -rotated[:, 2].min()
        base = rotated[rotated[:, 2] < _BASE_THICKNESS - height, :2]
        if (base @ _BASE_DIRECTIONS).max(axis=0).min() > height * math.tan(_MIN_TOPPLING_ANGLE):
            rotations.append(rotation)
    return rotations


def generate_parallel_rotations(rotation: Array, yaw: float) -> list[Array]:
    """Return `rotation` (3, 3) turned so that its x axis is along `yaw`, against it and across it, and unturned."""
    aligned = wrap_angle(yaw - get_yaw(rotation), math.pi)
    yaw_deltas = (aligned, aligned + math.pi, aligned + math.pi / 2, 0.0)
    return [make_transform(yaw=yaw_delta)[:3, :3] @ rotation for yaw_delta in yaw_deltas]


def generate_storage_poses(
    points: Array, rotation: Array, faces: Sequence[Array], volumes: Sequence[Box], cell: Cell
) -> Array:
    """Return poses in the reachable `volumes`, for an object that now has `rotation` (3, 3).

    They stand it on each of `faces` in turn, aligned with the volume, if the wrist can reorient it. The current
    rotation follows those of the first face.
    """
    volumes_by_yaw: dict[float, list[Box]] = {}
    for volume in volumes:
        if is_volume_in_range(volume, cell.target_box):
            volumes_by_yaw.setdefault(round(volume.yaw, 6), []).append(volume)
    pose_sets = [np.empty((0, 4, 4))]
    for yaw, aligned_volumes in volumes_by_yaw.items():
        rotations = generate_aligned_rotations(faces, yaw, rotation) if cell.has_full_wrist else []
        rotations.insert(len(_QUARTER_TURNS), rotation)
        pose_sets += [_generate_volume_poses(points, r, aligned_volumes, cell.target_box) for r in rotations]
    return np.concatenate(pose_sets)


def generate_aligned_rotations(faces: Sequence[Array], yaw: float, current_rotation: Array) -> list[Array]:
    """Return each of `faces` (3, 3) at the four headings that align it with `yaw`, nearest to the current first."""
    heading = make_transform(yaw=yaw)[:3, :3]
    return [
        rotation
        for face in faces
        for rotation in sorted(
            (heading @ turn @ face for turn in _QUARTER_TURNS),
            key=lambda r: -float((r * current_rotation).sum()),
        )
    ]


def is_volume_in_range(volume: Box, bounds: Array) -> bool:
    """Return whether a part of the floor of `volume` is within `bounds` (2, 3), with room above it for a grasp."""
    low, high = volume.bounds
    overlaps = bool((low[:2] < bounds[1, :2]).all() and (high[:2] > bounds[0, :2]).all())
    return overlaps and _MIN_FLOOR_HEIGHT <= low[2] < bounds[1, 2] - _FLOOR_HEADROOM


def _generate_volume_poses(points: Array, rotation: Array, volumes: Sequence[Box], bounds: Array) -> Array:
    """Return poses with `rotation` (3, 3) on the floors of `volumes`, within `bounds` (2, 3).

    A volume's y axis points inwards. The deepest poses are first, and of those the outermost.
    """
    position_sets, cost_sets = [np.empty((0, 3))], [np.empty(0)]
    for volume in volumes:
        local_points = points @ (rotation.T @ volume.pose[:3, :3])
        low = -volume.size / 2 - local_points.min(axis=0) + (_WALL_CLEARANCE, _WALL_CLEARANCE, 0)
        high = (
            volume.size / 2
            - local_points.max(axis=0)
            - (_WALL_CLEARANCE, _WALL_CLEARANCE, _CEILING_CLEARANCE)
        )
        if (high < low).any():
            continue
        grid = _create_grid(low, high, _VOLUME_RESOLUTION)
        positions = transform_points(volume.pose, grid)
        in_bounds = ((bounds[0, :2] <= positions[:, :2]) & (positions[:, :2] <= bounds[1, :2])).all(axis=1)
        if in_bounds.any():
            x, y, _ = grid[in_bounds].T
            position_sets.append(positions[in_bounds])
            excess = (np.abs(positions[in_bounds] @ volume.pose[:3, 0]) - _PREFERRED_LATERAL_OFFSET).clip(
                min=0
            )
            cost_sets.append(low[1] - y - _LATERAL_WEIGHT * np.abs(x - (x.min() + x.max()) / 2) + excess)
    return make_poses(
        rotation, np.concatenate(position_sets)[np.concatenate(cost_sets).argsort(kind="stable")]
    )


def generate_surface_poses(
    points: Array, rotation: Array, surface: SupportSurface, support_pose: Array
) -> Array:
    """Return poses with `rotation` (3, 3) on `surface`, which is given in the frame `support_pose` (4, 4).

    A small object is packed from one end. Any other starts at the centre, and may overhang by one grid step.
    """
    local_points = points @ (rotation.T @ support_pose[:3, :3])
    low, high = local_points.min(axis=0), local_points.max(axis=0)
    max_offsets = np.subtract(surface.half_extents, (high - low)[:2] / 2 + _WALL_CLEARANCE).clip(min=0)
    is_packed = (high - low)[:2].max() < 2 * _MAX_PACKED_FRACTION * max(surface.half_extents)
    if is_packed:
        offsets = _create_grid(
            np.append(-max_offsets, 0), np.append(max_offsets, 0), (_SURFACE_RESOLUTION,) * 2
        )
    else:
        half_size = np.append(np.maximum(max_offsets // _SURFACE_RESOLUTION, 1), 0) * _SURFACE_RESOLUTION
        offsets = _create_grid(-half_size, half_size, (_SURFACE_RESOLUTION,) * 2)
    radii = np.linalg.norm(offsets, axis=1)
    order = np.argsort(-radii if is_packed else radii, kind="stable")
    if surface.is_round:
        footprint_radius = np.linalg.norm((local_points - (low + high) / 2)[:, :2], axis=1).max()
        max_radius = surface.half_extents[0] - footprint_radius - _WALL_CLEARANCE
        order = order[radii[order] <= max(max_radius, 1.01 * _SURFACE_RESOLUTION)]
    centered_position = np.subtract(surface.center, (*(low + high)[:2] / 2, low[2]))
    return make_poses(rotation, transform_points(support_pose, centered_position + offsets[order]))


def generate_region_poses(
    points: Array, rotations: Sequence[Array], center: Vector, size: Vector, origin: Array
) -> Array:
    """Return poses (K, 4, 4) of `points` (N, 3) in a rectangle on the table, farthest from `origin` (3,) first."""
    half_size, pose_sets = (np.divide(size, 2) - _REGION_INSET).clip(min=0), []
    for rotation, yaw in itertools.product(rotations, _REGION_YAWS):
        rotation = make_transform(yaw=yaw)[:3, :3] @ rotation
        rotated_points = rotation @ points.T
        # The whole object stays inside, as far as it fits.
        low = np.append(np.minimum(-half_size - rotated_points[:2].min(axis=1), 0), -rotated_points[2].min())
        high = np.maximum(half_size - rotated_points[:2].max(axis=1), 0)
        grid = _create_grid(low, high, (_REGION_RESOLUTION,) * 2) + (*center, 0.0)
        pose_sets.append(
            make_poses(rotation, grid[np.argsort(-np.linalg.norm(grid - origin, axis=1), kind="stable")])
        )
    heights = _LAYER_HEIGHTS if half_size.any() else _LAYER_HEIGHTS[:1]
    return np.concatenate(
        [make_transform((0, 0, height)) @ poses for height in heights for poses in pose_sets]
    )


def replace_rotation(poses: Array, rotation: Array, points: Array) -> Array:
    """Return `poses` (K, 4, 4) with `rotation` (3, 3), moved vertically so that the lowest point keeps its height."""
    replaced = make_poses(rotation, poses[:, :3, 3])
    replaced[:, 2, 3] += (poses[:, 2, :3] @ points.T).min(axis=1) - (points @ rotation[2]).min()
    return replaced


def split_by_rotation(poses: Array) -> list[Array]:
    """Split `poses` (K, 4, 4) wherever the rotation changes."""
    has_changed = (poses[1:, :3, :3] != poses[:-1, :3, :3]).any(axis=(1, 2))
    return np.split(poses, np.flatnonzero(has_changed) + 1) if len(poses) else []


def make_poses(rotation: Array, positions: Array) -> Array:
    """Return the poses (K, 4, 4) with one `rotation` (3, 3) and `positions` (K, 3)."""
    poses = np.zeros((len(positions), 4, 4))
    poses[:, :3, :3], poses[:, :3, 3], poses[:, 3, 3] = rotation, positions, 1
    return poses


def make_yawed_poses(rotation: Array, positions: Array, yaw_deltas: Sequence[float]) -> Array:
    """Return the poses at `positions` (K, 3) for `rotation` (3, 3) turned by each of `yaw_deltas`."""
    return np.concatenate(
        [make_poses(make_transform(yaw=yaw)[:3, :3] @ rotation, positions) for yaw in yaw_deltas]
    )


def _create_grid(low: Array, high: Array, resolution: Sequence[float]) -> Array:
    """Return points (K, 3) from `low` to `high` in x and y, at the height of `low`."""
    x, y = (
        np.linspace(low[k], high[k], 1 + math.ceil((high[k] - low[k]) / resolution[k] - 1e-6))
        for k in range(2)
    )
    return np.column_stack([np.tile(x, len(y)), y.repeat(len(x)), np.full(len(x) * len(y), low[2])])
