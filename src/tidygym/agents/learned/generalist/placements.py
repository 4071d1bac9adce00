"""Sample poses of an object at a destination from geometry alone, and describe each for the network."""

import math

import numpy as np

from tidygym import placement
from tidygym.agents.learned.generalist.features import LENGTH_UNIT
from tidygym.agents.learned.generalist.layout import (
    DESTINATION_KINDS,
    Layout,
    LayoutDestination,
    LayoutObject,
)
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.scripted.instructed.requirements import is_top_in_view
from tidygym.agents.scripted.planning_scene import find_support_index, generate_support_poses
from tidygym.agents.temporary_placement import generate_temporary_poses
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, invert_transform, transform_points, wrap_angle
from tidygym.row_placement import generate_row_poses

PLACEMENT_SIZE = len(DESTINATION_KINDS) + 27
RANK_COLUMN = -1
"""Of a pose's row: its position in the sampler's order among the poses with its rotation, from 0 to 1."""
_MAX_POINTS = 1000  # of the object
_GOAL_YAWS = (0.0, 0.25, -0.25, 0.5, -0.5, math.pi / 2)  # rad from the current heading
_GOAL_OFFSETS = ((0, 0), (0.007, 0), (-0.007, 0), (0, 0.007), (0, -0.007))  # m from the goal image's object
_PROFILE_RESOLUTION = 0.004  # m along a shelf's front
_FLOOR_CLEARANCE = 0.012  # m of an object's underside that may overlap a measured floor
_PROBE_OFFSETS = np.array([(0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)]) * 0.8  # of a footprint's half size


def sample_placements(layout: Layout, planner: Planner, index: int, destination: LayoutDestination) -> Array:
    """Return poses (K, 4, 4) of object `index` at `destination`. Those with one rotation are consecutive."""
    obj, target = layout.objects[index], destination.target
    if destination.kind == "shelf":
        return _sample_shelf_poses(obj, planner, index, destination)
    geometry = obj.geometry
    if target is None or target.cloud is None:
        goals = (d.target for d in layout.destinations if d.kind == "goal" and d.target)
        reserved_points = np.concatenate([np.empty((0, 3)), *(goal.geometry.sparse_points for goal in goals)])
        if len(layout.objects) == 1 and not len(reserved_points):
            return np.empty((0, 4, 4))
        return generate_temporary_poses(
            planner, index, geometry.pose[:3, :3], geometry.center, reserved_points
        )
    if destination.kind == "support":
        return generate_support_poses(geometry, target.cloud)
    supports = [other.cloud for other in layout.objects if other.cloud and other is not obj]
    support_index = find_support_index(target.cloud, supports)
    height = geometry.center[2] - geometry.support_height
    pose_sets = [np.empty((0, 4, 4))]
    if support_index is not None:
        height += supports[support_index].support_center[2]
        pose_sets.append(generate_support_poses(geometry, supports[support_index]))
    positions = np.array([(*(target.cloud.center[:2] + offset), height) for offset in _GOAL_OFFSETS])
    aligned_yaw = wrap_angle(target.cloud.box.yaw - math.atan2(*geometry.pose[1::-1, 0]), math.pi)
    yaws = (*_GOAL_YAWS, aligned_yaw, aligned_yaw + math.pi)
    return np.concatenate([placement.make_yawed_poses(geometry.pose[:3, :3], positions, yaws), *pose_sets])


def _sample_shelf_poses(
    obj: LayoutObject, planner: Planner, index: int, destination: LayoutDestination
) -> Array:
    """A three-axis wrist stands a fitted object on any face in the front row. Another wrist only translates it."""
    assert destination.box is not None
    geometry, shelves = obj.geometry, [destination.box]
    points, rotation = geometry.local_points[:-1], geometry.pose[:3, :3]
    points = points[:: len(points) // _MAX_POINTS + 1]
    if planner.cell.has_full_wrist:
        faces = placement.FACE_ROTATIONS[: None if obj.attributes.get("is_fitted") else 1]
        return generate_row_poses(points, rotation, faces, shelves, destination.get_obstacles()[:, None])
    poses = placement.generate_storage_poses(geometry.local_points, rotation, [], shelves, planner.cell)
    offsets = geometry.compute_load_points(np.eye(3), _FLOOR_CLEARANCE) - geometry.center
    return np.asarray(poses[planner.model.find_free_translations(offsets, poses[:, :3, 3], index)])


def describe_placements(
    frame: Frame, obj: PlanningObject, destination: LayoutDestination, poses: Array
) -> Array:
    """Return a row (K, `PLACEMENT_SIZE`) for each of `poses` (K, 4, 4), of which there must be at least one."""
    box = destination.box or Box(obj.center, np.ones(3))
    points = obj.local_points[:: len(obj.local_points) // _MAX_POINTS + 1]
    center, rows = destination.target.geometry.center if destination.target else box.center, []
    for group in placement.split_by_rotation(poses):
        rotation, positions = group[0, :3, :3], transform_points(invert_transform(box.pose), group[:, :3, 3])
        local_points = points @ (rotation.T @ box.pose[:3, :3])
        low, high = positions + local_points.min(axis=0), positions + local_points.max(axis=0)
        extents = high[0] - low[0]
        turn = rotation @ obj.pose[:3, :3].T
        orientation = [*rotation[2], *np.abs(rotation[2, :2]), turn[2, 2], np.trace(turn) / 3]
        shared = [*np.equal(DESTINATION_KINDS, destination.kind), *orientation, extents[2] / extents.max()]
        shared += [*extents / LENGTH_UNIT / 2]
        lengths = [
            *(low + box.size / 2).T,
            *(box.size / 2 - high).T,
            np.linalg.norm(group[:, :2, 3] - center[:2], axis=1),
            np.linalg.norm((low + high)[:, :2], axis=1) / 2,
            low[:, 2] + box.center[2],
            *_measure_clearances(box, destination.get_obstacles(), low, high),
        ]
        others = [
            np.abs(group[:, 0, 3]) / (4 * LENGTH_UNIT),
            _compute_seen_fractions(frame, box, low, high),
            is_top_in_view(points, group, frame),
            np.arange(len(group)) / len(group),
        ]
        columns = [*np.tanh(np.divide(lengths, LENGTH_UNIT)) * 2, *others]
        rows.append(np.column_stack([np.tile(shared, (len(group), 1)), *columns]))
    return np.concatenate(rows, dtype=np.float32)


def _measure_clearances(box: Box, obstacles: Array, low: Array, high: Array) -> list[Array]:
    """Return the metres (K,) to the left, to the right and behind the bounds `low`, `high` (K, 3) in `box`'s frame.

    Whatever is nearer to the front than an object's back counts as beside it, since the object must pass it.
    """
    x, y, _ = transform_points(invert_transform(box.pose), obstacles).T
    half_width, half_depth, _ = box.size / 2
    xs = np.arange(-half_width, half_width, _PROFILE_RESOLUTION) + _PROFILE_RESOLUTION / 2
    fronts = np.full(len(xs), half_depth)
    np.minimum.at(fronts, ((x + half_width) / _PROFILE_RESOLUTION).astype(int).clip(0, len(xs) - 1), y)
    is_beside, is_left = fronts < high[:, 1:2], xs < (low[:, :1] + high[:, :1]) / 2
    return [
        low[:, 0] - np.where(is_beside & is_left, xs, -half_width).max(axis=1, initial=-half_width),
        np.where(is_beside & ~is_left, xs, half_width).min(axis=1, initial=half_width) - high[:, 0],
        np.where((low[:, :1] < xs) & (xs < high[:, :1]), fronts, half_depth).min(axis=1, initial=half_depth)
        - high[:, 1],
    ]


def _compute_seen_fractions(frame: Frame, box: Box, low: Array, high: Array) -> Array:
    """Return the fraction (K,) of a few points just above each footprint that the camera has seen through."""
    xy = ((low + high)[:, None, :2] + (high - low)[:, None, :2] * _PROBE_OFFSETS) / 2
    probes = np.dstack([xy, np.repeat(low[:, 2:] + 2 * _FLOOR_CLEARANCE, len(_PROBE_OFFSETS), axis=1)])
    gaps = frame.compute_gaps(transform_points(box.pose, probes.reshape(-1, 3)))
    return np.asarray((gaps > 0).reshape(len(low), -1).mean(axis=1))
