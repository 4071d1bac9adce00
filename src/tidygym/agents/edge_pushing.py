"""Push a flat object over an edge of the table, and grasp it there."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from tidygym.agents.edge_grasps import EdgePlanner
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.push_contacts import (
    MIN_FACING_COSINE,
    MIN_PUSH_DISTANCE,
    Push,
    can_push,
    get_max_push_y,
    has_contact,
    is_path_free,
    plan_push,
)
from tidygym.geometry import Array, Box, make_transform
from tidygym.skills import Skill

_DEVIATIONS = np.radians(
    [0, 10, -10, 20, -20]
)  # of the push from a side's normal; within the pads' friction cone
_DEVIATION_COST = 0.5  # m of push distance per radian
_MAX_OVERHANG = 0.06  # m, enough for the palm to pass beside the table
_MIN_SUPPORT_MARGIN = 0.018  # m from the centre of mass to the table's edge, for the error of both
_MAX_DISTANCE = 0.8  # m; farther edges are out of reach
_RIM_FRACTION = 0.9  # of the radius
_RIM_HEIGHT_RANGE = (
    0.012,
    0.035,
)  # m; a finger fits below a plate's rim, and a bowl's steeper wall slips out
_MAX_ATTEMPTS = 8  # each searches for a grasp at the end of the push
_CHOICE_REWARD = 0.05  # m for each second push that is possible, so that one remains if the first is inexact
_STAGING_DEVIATIONS = np.radians([0, 15, -15])  # an oblique push leaves a neighbour that touches the object
_STAGING_DISTANCES = (0.05, 0.1, 0.15, 0.22)  # m of a push that precedes the one to the edge


def plan_edge_transfer(planner: Planner, index: int, target_poses: Array, release: bool) -> Skill | None:
    """Like `Planner.plan_transfer`, with grasps across the object's edges."""
    target_poses = _select_edge_targets(planner, index, target_poses, release)
    return EdgePlanner.from_planner(planner).plan_transfer(index, target_poses, release)


def plan_enabling_push(planner: Planner, index: int, target_poses: Array, release: bool) -> Skill | None:
    """Return a push after which `plan_edge_transfer` has a grasp, or None if it has one already or gains none."""
    if len(_select_edge_targets(planner, index, target_poses, release)) == 0:
        return None
    has_grasp = any(EdgePlanner.from_planner(planner).generate_best_grasps(index))
    return None if has_grasp else plan_push_to_edge(planner, index)


def _select_edge_targets(planner: Planner, index: int, target_poses: Array, release: bool) -> Array:
    """An object cannot be set down flat from a grasp across its edge, because one finger is then below it.

    The exception is an inverted plate, whose rim is raised once it has been turned over.
    """
    obj = planner.objects[index]
    normal_heights = target_poses[:, 2, :3] @ (obj.sorted_axes[0] @ obj.pose[:3, :3])
    is_feasible = (np.abs(normal_heights) < MIN_FACING_COSINE) | (not release)
    rim_heights, is_flip = _compute_rim_heights(obj, target_poses), normal_heights * obj.sorted_axes[0, 2] < 0
    is_feasible |= is_flip & (rim_heights > _RIM_HEIGHT_RANGE[0]) & (rim_heights < _RIM_HEIGHT_RANGE[1])
    return np.asarray(target_poses[is_feasible & (planner.model.table is not None)])


def _compute_rim_heights(obj: PlanningObject, poses: Array) -> Array:
    """Return the heights (K,) of the outermost points of `obj` above its lowest one, at each of `poses` (K, 4, 4)."""
    offsets = obj.sparse_points - obj.center
    radii = np.linalg.norm(offsets @ obj.sorted_axes[1:].T, axis=1)
    heights = offsets @ obj.pose[:3, :3] @ poses[:, 2, :3].T
    return np.asarray(heights[radii > _RIM_FRACTION * radii.max()].min(axis=0) - heights.min(axis=0))


def plan_push_to_edge(planner: Planner, index: int) -> Skill | None:
    """Return the shortest push after which object `index` overhangs `planner.model.table` and has a grasp, or None.

    If no single push does that, return the first of two.
    """
    if planner.model.table is None or not can_push(planner, index):
        return None
    for push, skill in itertools.islice(
        _generate_skills(planner, index, _list_edge_pushes(planner, index)), _MAX_ATTEMPTS
    ):
        if _has_grasp_after(planner, index, push.offset):
            return skill
    push_sets = (_list_staging_pushes(planner, index, deviation) for deviation in _STAGING_DEVIATIONS)
    return next(
        (skill for pushes in push_sets for _, skill in _generate_skills(planner, index, pushes)), None
    )


def _generate_skills(planner: Planner, index: int, pushes: list[Push]) -> Iterator[tuple[Push, Skill]]:
    """Yield those of `pushes` that the gripper can execute, the cheapest first."""
    for push in sorted(pushes, key=lambda push: push.cost):
        if skill := plan_push(planner, index, push.normal, push.offset):
            yield push, skill


def _list_edge_pushes(planner: Planner, index: int) -> list[Push]:
    """Return the pushes along a free path that end with object `index` over an edge."""
    obj, table = planner.objects[index], planner.model.table
    assert table is not None
    max_y = get_max_push_y(planner.cell) if planner.is_quick else math.inf
    return [
        push
        for push in _generate_pushes(obj, table, planner.headings)
        if obj.center[1] + push.offset[1] < max_y and is_path_free(planner, index, push.offset)
    ]


def _list_staging_pushes(planner: Planner, index: int, deviation: float) -> list[Push]:
    """Return the pushes, `deviation` radians off a normal, after which one to an edge is free. Each costs both."""
    obj, table, pushes = planner.objects[index], planner.model.table, []
    assert table is not None
    for normal, distance in itertools.product(obj.side_directions, _STAGING_DISTANCES):
        offset = distance * make_transform(yaw=deviation)[:3, :3] @ normal
        pose = make_transform(offset) @ obj.pose
        is_on_table = table.contains_points(np.append(pose[:2, 3], table.center[2]), -_MAX_OVERHANG)
        if is_on_table and pose[1, 3] < get_max_push_y(planner.cell) and is_path_free(planner, index, offset):
            moved_planner = planner.with_object_pose(index, pose)
            edge_pushes = (
                push
                for push in _list_edge_pushes(moved_planner, index)
                if has_contact(moved_planner, index, push)
            )
            if costs := [push.cost for push in edge_pushes if abs(push.normal @ normal) < MIN_FACING_COSINE]:
                pushes.append(Push(normal, offset, distance + min(costs) - _CHOICE_REWARD * len(costs)))
    return pushes


def _generate_pushes(obj: PlanningObject, table: Box, headings: Sequence[Array]) -> Iterator[Push]:
    """Yield the pushes that end when `obj` has its overhang at the first edge of `table` on the way.

    An edge that faces along one of `headings` is next to furniture, where the gripper has no room.
    """
    edge_normals = np.concatenate([table.pose[:3, :2].T, -table.pose[:3, :2].T])
    edge_distances = np.tile(table.size[:2] / 2, 2) - edge_normals @ (obj.center - table.center)
    extents = ((obj.points - obj.center) @ edge_normals.T).max(axis=0)
    gaps = edge_distances - np.maximum(extents - _MAX_OVERHANG, _MIN_SUPPORT_MARGIN)
    for normal, deviation in itertools.product(obj.side_directions, _DEVIATIONS):
        direction = make_transform(yaw=deviation)[:3, :3] @ normal
        rates = edge_normals @ direction
        distances = np.divide(gaps, rates, out=np.full(4, np.inf), where=rates > 1e-6)
        distance, edge_normal = float(distances.min()), edge_normals[distances.argmin()]
        is_open = all(edge_normal @ heading < MIN_FACING_COSINE for heading in headings)
        if is_open and MIN_PUSH_DISTANCE < distance < _MAX_DISTANCE:
            yield Push(normal, distance * direction, distance + _DEVIATION_COST * abs(deviation))


def _has_grasp_after(planner: Planner, index: int, offset: Array) -> bool:
    """Return whether object `index` has an accessible grasp once it has moved by `offset` (3,)."""
    pose = make_transform(offset) @ planner.objects[index].pose
    moved_planner = EdgePlanner.from_planner(planner).with_object_pose(index, pose)
    return any(moved_planner.generate_best_grasps(index))
