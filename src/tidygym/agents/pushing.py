"""Push an object that has no grasp: to its target, onto its side, off a stack, or away from its neighbours."""

import math
from dataclasses import replace

import numpy as np

from tidygym.agents.grasps import DOWN
from tidygym.agents.planner import Planner
from tidygym.agents.push_contacts import (
    MIN_FACING_COSINE,
    MIN_PUSH_DISTANCE,
    TABLE_TOLERANCE,
    Push,
    can_push,
    get_max_push_y,
    is_path_free,
    plan_push,
)
from tidygym.cell import MAX_OPENING
from tidygym.geometry import Array, make_unit_vector
from tidygym.skills import Skill

_MIN_UNTURNED_COSINE = math.cos(math.radians(5))
_MAX_TARGETS = 24  # of a push to the target, which are spread over its poses
_SEPARATION_DISTANCE = 0.1  # m, more than the open gripper needs
_SEPARATION_DIRECTIONS = [make_unit_vector(k * math.pi / 6, 0.0) for k in range(12)]
_FIXED_OBJECT_CLEARANCE = 0.02  # m, for the neighbours that a separating push takes along
_TOP_OVERLAP = 0.018  # m below an object's top
_UNSTACKING_GAP = 0.02  # m between an object and its former support
_MAX_TOPPLING_RATIO = 0.55  # of thickness to height; a thicker object slides instead
_TOPPLING_TRAVEL = 1.2  # of the thickness, which takes the centre of mass past the edge
_CLEARING_DISTANCES = (0.08, 0.14)  # m


def plan_push_to_target(planner: Planner, index: int, target_poses: Array, release: bool) -> Skill | None:
    """Return a push that slides object `index` along the table to one of `target_poses` (K, 4, 4), or None."""
    obj = planner.objects[index]
    offsets = target_poses[:, :3, 3] - obj.center
    is_unturned = (target_poses[:, :3, :3] * obj.pose[:3, :3]).sum(axis=1).min(axis=1) > _MIN_UNTURNED_COSINE
    offsets = offsets[is_unturned & (np.abs(offsets[:, 2]) < TABLE_TOLERANCE)] * (1, 1, 0)
    if not (release and len(offsets) and can_push(planner, index)):
        return None
    points = obj.compute_load_points(np.eye(3), TABLE_TOLERANCE)
    offsets = offsets[planner.model.find_free_translations(points, offsets, index)]
    for offset in offsets[:: len(offsets) // _MAX_TARGETS + 1]:
        distance = np.linalg.norm(offset)
        is_free = distance > MIN_PUSH_DISTANCE and is_path_free(planner, index, offset)
        if is_free and (skill := plan_push(planner, index, offset / distance, offset)):
            return skill
    return None


def plan_separating_push(planner: Planner, index: int, target_poses: Array, release: bool) -> Skill | None:
    """Return a push of the loose object `index` that breaks up its pile, towards `target_poses` if possible."""
    if index not in planner.loose_indices or not planner.cell.can_point(DOWN):
        return None
    offset = target_poses[:, :3, 3].mean(axis=0) - planner.objects[index].center
    skills = (
        plan_push(planner, index, direction, _SEPARATION_DISTANCE * direction, checks_sweep=False)
        for direction in sorted(_SEPARATION_DIRECTIONS, key=lambda direction: -direction @ offset)
        if _avoids_fixed_objects(planner, index, _SEPARATION_DISTANCE * direction)
    )
    return next(filter(None, skills), None)


def _avoids_fixed_objects(planner: Planner, index: int, offset: Array) -> bool:
    """Return whether object `index` stays away from furniture and `fixed_indices` as it moves by `offset` (3,)."""
    if planner.objects[index].center[1] + offset[1] > get_max_push_y(planner.cell) and offset[1] > 0:
        return False
    swept_bounds = planner.objects[index].bounds + np.sort([np.zeros(3), offset], axis=0)
    low, high = swept_bounds[:, :2] + np.array([[-1], [1]]) * _FIXED_OBJECT_CLEARANCE
    return not any(
        ((low < other.bounds[1, :2]) & (other.bounds[0, :2] < high)).all()
        for other_index, other in enumerate(planner.objects)
        if other_index in planner.fixed_indices
    )


def plan_clearing_push(planner: Planner, index: int, target_poses: Array, release: bool) -> Skill | None:
    """Return a push of object `index` away from a neighbour that leaves no room for the fingers, or None.

    Of the pushes that end in the middle of a table in front of furniture, it leaves the most room around the object.
    """
    obj, cell = planner.objects[index], planner.cell
    others = np.concatenate([np.empty((0, 3)), *(o.sparse_points for o in planner.objects if o is not obj)])
    if not (cell.has_furniture and len(others) and can_push(planner, index)):
        return None
    from scipy.spatial import KDTree  # deferred: the import is slow

    tree = KDTree(others[:, :2])

    def measure_clearance(offset: Array) -> float:
        return min(float(tree.query((obj.sparse_points + offset)[:, :2])[0].min()), _SEPARATION_DISTANCE)

    pushes = [
        Push(normal, distance * normal, distance)
        for normal in obj.side_directions
        for distance in _CLEARING_DISTANCES
    ]
    min_clearance = measure_clearance(np.zeros(3)) + MAX_OPENING / 4
    for push in sorted(pushes, key=lambda push: push.cost / 10 - measure_clearance(push.offset)):
        is_useful = (
            _is_end_central(planner, index, push.offset)
            and measure_clearance(push.offset) > min_clearance
            and is_path_free(planner, index, push.offset)
        )
        if is_useful and (skill := plan_push(planner, index, push.normal, push.offset)):
            return skill
    return None


def plan_toppling_push(planner: Planner, index: int, target_poses: Array, release: bool) -> Skill | None:
    """Return a push that tips the thin, standing object `index` onto the face that it has in `target_poses`, or None.

    A gripper cannot set such an object down flat, because one finger would be below it.
    """
    if not can_push(planner, index):
        return None
    obj = planner.objects[index]
    height, raised_planner = obj.bounds[1, 2], _raise_contact(planner, index)
    target_ups = target_poses[:, 2, :3] @ obj.pose[:3, :3].T  # the directions that must end up vertical
    for direction in obj.side_directions:
        thickness = float(np.ptp(obj.points @ direction))
        if (
            (target_ups @ direction).min() < -MIN_FACING_COSINE
            and thickness < _MAX_TOPPLING_RATIO * height
            and is_path_free(planner, index, height * direction)
            and (
                skill := plan_push(raised_planner, index, direction, thickness * _TOPPLING_TRAVEL * direction)
            )
        ):
            return skill
    return None


def plan_unstacking_push(planner: Planner, index: int, target_poses: Array, release: bool) -> Skill | None:
    """Return the shortest push that slides the flat object `index` off the movable one under it, or None."""
    obj = planner.objects[index]
    supports = [
        other
        for other_index, other in enumerate(planner.objects)
        if other is not obj and other_index not in planner.fixed_indices and obj.rests_on(other)
    ]
    if not (obj.is_flat and supports and planner.cell.can_point(DOWN)):
        return None
    points, raised_planner = (
        np.concatenate([s.sparse_points for s in supports]),
        _raise_contact(planner, index),
    )
    offsets = [
        direction * ((points @ direction).max() - (obj.points @ direction).min() + _UNSTACKING_GAP)
        for direction in obj.side_directions
    ]
    skills = (
        plan_push(raised_planner, index, offset / np.linalg.norm(offset), offset)
        for offset in sorted(offsets, key=lambda offset: float(offset @ offset))
        if _is_end_central(planner, index, offset) and is_path_free(planner, index, offset)
    )
    return next(filter(None, skills), None)


def _raise_contact(planner: Planner, index: int) -> Planner:
    """Return a planner whose pushes touch object `index` just below its top."""
    obj, objects = planner.objects[index], list(planner.objects)
    objects[index] = replace(obj, support_height=obj.bounds[1, 2] - _TOP_OVERLAP)
    return replace(planner, objects=objects)


def _is_end_central(planner: Planner, index: int, offset: Array) -> bool:
    """Return whether `offset` (3,) leaves object `index` in the middle of the table, or no farther from it."""
    (low, high), center = planner.cell.work_box[:, :2].copy(), planner.objects[index].center[:2]
    if planner.cell.has_furniture:
        low[1], high[1] = 0.0, get_max_push_y(planner.cell)
    end = center + offset[:2]
    return bool(((np.minimum(low, center) <= end) & (end <= np.maximum(high, center))).all())
