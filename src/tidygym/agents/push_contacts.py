"""The skill that slides an object with the sides of the open fingers.

They touch it at two points on either side of its centre of mass, so that it translates without rotating.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tidygym.agents.grasps import DOWN
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.cell import FINGER_SIZE, MAX_OPENING, Cell
from tidygym.geometry import Array
from tidygym.planning.collision_model import translate_joints
from tidygym.planning.motion_planner import UP
from tidygym.planning.tool_geometry import ToolGeometry
from tidygym.skills import Route, Skill
from tidygym.tool_pose import ToolPose, make_tool_rotation

TABLE_TOLERANCE = 0.01
"""Height in metres up to which an object's support counts as the table."""
MIN_PUSH_DISTANCE = 0.008  # m; a shorter push is within the measurement error
MIN_FACING_COSINE = math.cos(math.radians(30))
_SWEEP_STEP = 0.01  # m between collision checks of the object
_FURNITURE_CLEARANCE = 0.17  # m from the furniture to an object's centre
_MAX_ESCAPE_DISTANCE = 0.06  # m in which a pushed object must leave those that it touches
_TILTS = np.radians([0, 14, -14, 26, -26])  # along the pushed side, to keep the arms off furniture
_FINGERTIP_HEIGHT = 0.004  # m above the object's support
_MIN_CONTACT_HEIGHT = 0.01  # m by which the higher finger of a tilted gripper must overlap the side
_STANDOFF = 0.014  # m between the descending fingers and the object, for its measurement error
_MAX_SPAN_FRACTION = 0.7  # of the object's width, so that neither finger slips past it


@dataclass(frozen=True, eq=False)
class Push:
    """A translation by `offset` (3,) from fingers on the side whose inward normal is `normal` (3,)."""

    normal: Array
    offset: Array
    cost: float


def can_push(planner: Planner, index: int) -> bool:
    return planner.objects[index].support_height < TABLE_TOLERANCE and planner.cell.can_point(DOWN)


def get_max_push_y(cell: Cell) -> float:
    """Return the y up to which an object may be pushed. Nearer to the furniture, most grasps are blocked."""
    return cell.furniture_distance - _FURNITURE_CLEARANCE if cell.has_furniture else math.inf


def is_path_free(planner: Planner, index: int, offset: Array) -> bool:
    """Return whether object `index`, and what lies on it, meets no obstacle along `offset` (3,) once it is moving."""
    obj = planner.objects[index]
    fractions = np.linspace(0, 1, math.ceil(np.linalg.norm(offset) / _SWEEP_STEP) + 1)
    for other_index, other in enumerate(planner.objects):
        if other is obj or other.rests_on(obj):
            points = other.compute_load_points(np.eye(3), TABLE_TOLERANCE)
            points[:, 2] = points[:, 2].clip(
                max=max(other.bounds[1, 2] - TABLE_TOLERANCE, points[:, 2].min())
            )
            is_free = planner.model.find_free_translations(points, np.outer(fractions, offset), other_index)
            first_free_index = int(is_free.argmax())
            if not is_free[first_free_index:].all() or first_free_index * _SWEEP_STEP >= _MAX_ESCAPE_DISTANCE:
                return False
    return True


def plan_push(
    planner: Planner, index: int, normal: Array, offset: Array, checks_sweep: bool = True
) -> Skill | None:
    """Return a skill that pushes object `index` by `offset` (3,), on the side whose inward normal is `normal` (3,).

    Unless `checks_sweep` is set, the fingers may meet other objects on the way.
    """
    obj, cell, direction = planner.objects[index], planner.cell, offset / np.linalg.norm(offset)
    for start, end, opening in _generate_strokes(planner, index, Push(normal, offset, 0.0), checks_sweep):
        if poses := planner.plan_approach(start, ToolGeometry(cell, opening)):
            end_pose = cell.compute_pose(end)
            retreat = end_pose.translate(
                -_STANDOFF * direction - (obj.bounds[1, 2] + _STANDOFF) * end_pose.approach
            )
            return Skill("push", cell.compute_pose(start), end_pose, opening, Route(poses, (), [retreat]))
    return None


def has_contact(planner: Planner, index: int, push: Push) -> bool:
    """Return whether the gripper can execute `push` of object `index`, whether or not it can get there."""
    return next(_generate_strokes(planner, index, push, True), None) is not None


def _generate_strokes(
    planner: Planner, index: int, push: Push, checks_sweep: bool
) -> Iterator[tuple[Array, Array, float]]:
    """Yield the joints at the start and at the end of `push`, and the opening, for each feasible contact."""
    cell, direction = planner.cell, push.offset / np.linalg.norm(push.offset)
    for pose, opening in _generate_contacts(planner.objects[index], push.normal, direction):
        is_reachable = cell.is_reachable(pose) and cell.is_reachable(pose.translate(push.offset))
        if not is_reachable or planner.is_tried(pose.translate(-_STANDOFF * direction)):
            continue
        contact, body = planner.solve_grasp_joints(pose), ToolGeometry(cell, opening, index).exact
        start, end = translate_joints(contact, -_STANDOFF * direction), translate_joints(contact, push.offset)
        if not (checks_sweep and planner.model.has_segment_collision(body, start, end)):
            yield start, end, opening


def _generate_contacts(
    obj: PlanningObject, normal: Array, direction: Array
) -> Iterator[tuple[ToolPose, float]]:
    """Yield poses and openings at which the fingers touch the side of `obj` with the inward `normal` (3,).

    The line along `direction` (3,) through the centre of mass passes between the fingers.
    """
    tangent, height = np.cross(UP, normal), obj.bounds[1, 2] - obj.support_height
    depths, positions = (obj.points - obj.center) @ normal, (obj.points - obj.center) @ tangent
    lateral_offset = direction @ tangent * depths.min() / (direction @ normal)
    positions = positions - lateral_offset
    max_span = 2 * _MAX_SPAN_FRACTION * min(positions.max(), -positions.min())
    for tilt in _TILTS:
        sine, cosine = math.sin(tilt), math.cos(tilt)
        max_rise = height - _FINGERTIP_HEIGHT - _MIN_CONTACT_HEIGHT
        span = min(max_span, max_rise / abs(sine)) if tilt else max_span
        opening = float(np.clip(span - FINGER_SIZE[0], 0, MAX_OPENING))
        tip_height = _FINGERTIP_HEIGHT + (opening / 2 + FINGER_SIZE[0]) * abs(sine)
        is_ahead = np.abs(np.abs(positions) - (opening + FINGER_SIZE[0]) / 2) < FINGER_SIZE[0]
        is_ahead |= obj.points[:, 2] > obj.support_height + FINGER_SIZE[2]  # of the palm
        if not is_ahead.any():
            continue
        # The middle of the fingers' overlap with the side, not their tips, is at the contact position.
        shift = lateral_offset + max(height - tip_height, 0) / 2 * sine / cosine
        position = obj.center + (depths[is_ahead].min() - FINGER_SIZE[1] / 2) * normal + shift * tangent
        rotation = make_tool_rotation(cosine * DOWN + sine * tangent, cosine * tangent + sine * UP)
        yield ToolPose(position, rotation).with_height(obj.support_height + tip_height), opening
