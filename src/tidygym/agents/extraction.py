"""Take an object out of furniture: tilt or slide it until it has a grasp, pull it out, and pick it up if it falls."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from tidygym.agents.edge_grasps import EdgePlanner
from tidygym.agents.edge_pushing import plan_push_to_edge
from tidygym.agents.grasps import Grasp, compute_approach_frame, find_approach
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.push_contacts import TABLE_TOLERANCE
from tidygym.cell import FINGER_SIZE, ORIENTATION_TOLERANCE
from tidygym.geometry import Array
from tidygym.planning.collision_model import translate_joints
from tidygym.planning.motion_planner import UP
from tidygym.planning.tool_geometry import TRANSIT_MARGIN, ToolGeometry
from tidygym.skills import DRAG_OFFSET, HOVER_HEIGHT, PRE_DRAG_OPENING, Route, Skill
from tidygym.tool_pose import ToolPose, make_tool_rotation

_MAX_PRESS_DEPTH = FINGER_SIZE[2] - 0.005  # m behind the object's front; keeps the palm clear
_PRESS_DEPTH_FRACTION = 0.85  # of the object's depth: behind its center of mass, so that it does not tip
_TIPPING_PRESS_DEPTH = 0.009  # m; the finger must not touch an object that stands behind
_TIPPING_OVERSHOOT = 0.012  # m beyond the tipping point; at a larger tilt, the object's base slides backwards
_MAX_TIPPING_DISTANCE = 0.07  # m; topples the thickest object that the gripper can then hold
_TILT_PRESS_DEPTH = 0.015  # m behind a spine: beyond the error of its position, and near the pivot
_TILT_PROTRUSION = 0.045  # m; the fingertip stops the top of the tilted book there
_TILT_DESCENT_FRACTION, _MAX_TILT_PULL_FRACTION = 0.45, 0.42  # of the book's height
_MAX_TILT_ASPECT = 0.85  # depth over height; a deeper book slides instead
_TARGET_PROTRUSION = 0.042  # m that a dragged object must protrude to be grasped
_MAX_PROTRUSION_FRACTION = 0.36  # of the object's depth, so that it does not fall off its support
_MIN_DRAG_DISTANCE = 0.015  # m, so that each drag makes progress
_STANDOFF_RANGE = (0.03, 0.35, 0.01)  # m in front of the object at which the straight approach may start
_PULL_EXTENSION_FRACTIONS = np.linspace(1, 0.2, 5)  # of the extra distance, tried in turn
_MIN_EDGE_DISTANCE = 0.002  # m from the middle of the pads to the edge of the object
_PICKUP_LIFT = 0.05  # m, so that a tilted or sagging object clears the table
_SLIP_DISTANCE = 0.06  # m by which a fetch continues, because an object may slip or turn in the fingers
_MIN_UPRIGHT_COSINE = math.cos(math.radians(10))


def plan_fetch(planner: Planner, index: int, offset: Array) -> Skill | None:
    """Return the next skill that takes object `index` out of furniture by `offset` (3,), or None."""
    obj = planner.objects[index]
    is_tilted = np.abs(obj.pose[2, :3]).max() < _MIN_UPRIGHT_COSINE
    if (is_tilted or obj.support_height < TABLE_TOLERANCE) and (skill := plan_pickup(planner, index, offset)):
        return skill
    depth = np.ptp(obj.points @ offset) / np.linalg.norm(offset)
    is_inside = obj.support_height >= TABLE_TOLERANCE or np.linalg.norm(offset) > depth
    skill = plan_pull(planner, index, offset, _SLIP_DISTANCE)
    if skill or not is_inside:
        return skill

    def is_free(points: Array) -> bool:
        return bool(planner.model.find_free_translations(np.zeros((1, 3)), points, index).all())

    is_untried = not any(obj.is_near(pose.position) for pose in planner.tried_poses)
    skill = plan_tilt(planner, index, offset, is_free) if is_untried else None
    return skill or plan_drag(planner, index, offset)


def plan_pull(planner: Planner, index: int, offset: Array, extra_distance: float = 0.0) -> Skill | None:
    """Return a skill that grasps object `index` from the direction of `offset` (3,), and moves it by `offset`.

    It then continues for up to `extra_distance` metres, as far as there is room, in case the object is deeper than
    its points show.
    """
    if (approach := _find_pull_approach(planner, offset)) is None:
        return None
    extensions = -np.outer(extra_distance * _PULL_EXTENSION_FRACTIONS, approach) if extra_distance > 0 else ()
    skills = (
        _plan_straight_fetch(planner, index, grasp, offset, extensions)
        for grasp in planner.generate_free_grasps(index, approach)
        if _is_firm(grasp, planner.objects[index])
    )
    return next(filter(None, skills), None)


def _is_firm(grasp: Grasp, obj: PlanningObject) -> bool:
    """Return whether `grasp` closes horizontally or vertically, and has most of the pads' width on `obj`.

    An object between neighbours or on a stack cannot turn to meet the pads, and slips out of any other grasp.
    """
    offsets = (obj.points - grasp.pose.position) @ grasp.pose.rotation[:, 1]
    is_aligned = np.abs(grasp.pose.rotation[2, :2]).max() > _MIN_UPRIGHT_COSINE
    return bool(is_aligned and min(offsets.max(), -offsets.min()) > _MIN_EDGE_DISTANCE)


def plan_pickup(planner: Planner, index: int, offset: Array) -> Skill | None:
    """Return a skill that grasps the fallen object `index` from any side, lifts it and moves it by `offset` (3,).

    If it has no grasp, return a push that gives it one, or None.
    """
    extensions = np.outer(_SLIP_DISTANCE * _PULL_EXTENSION_FRACTIONS, offset / np.linalg.norm(offset))
    skills = (
        _plan_straight_fetch(planner, index, grasp, offset + _PICKUP_LIFT * UP, extensions)
        for grasp in EdgePlanner.from_planner(planner).generate_best_grasps(index)
    )
    return next(filter(None, skills), None) or plan_push_to_edge(planner, index)


def _plan_straight_fetch(
    planner: Planner, index: int, grasp: Grasp, offset: Array, extensions: Iterable[Array] = ()
) -> Skill | None:
    """Return a skill that moves `grasp` by `offset` (3,), and then by the first collision-free of `extensions`.

    The object touches its neighbours or the furniture, so only the gripper is checked for collisions.
    """
    cell, model, start = planner.cell, planner.model, planner.solve_grasp_joints(grasp.pose)
    geometry, end = ToolGeometry(cell, grasp.opening, index), translate_joints(start, offset)
    if model.has_segment_collision(geometry.exact, start, end) or not (
        poses := planner.plan_approach(start, geometry)
    ):
        return None
    start_pose = cell.compute_pose(start)
    carry = [start_pose.translate(UP * HOVER_HEIGHT / 2)]
    for extension in extensions:
        if not model.has_segment_collision(geometry.exact, end, translate_joints(end, extension)):
            carry, end = [*carry, cell.compute_pose(end)], translate_joints(end, extension)
            break
    return Skill("fetch", start_pose, cell.compute_pose(end), grasp.opening, Route(poses, carry))


def plan_drag(
    planner: Planner, index: int, offset: Array, protrusion: float = 0.0, lateral_offset: float = 0.0
) -> Skill | None:
    """Return a skill that presses on the top of object `index`, and slides or tips it towards `offset` (3,).

    `protrusion` is how far it already protrudes, in metres. `lateral_offset` moves the finger to its right.
    """
    if (approach := _find_pull_approach(planner, offset)) is None:
        return None
    obj, right = planner.objects[index], compute_approach_frame(approach)[0]
    depths, top = obj.points @ approach, obj.bounds[1, 2]
    depth = np.ptp(depths)
    # An object slides when pressed far back. One that stands face out, so that it is thinnest in depth, tips forward.
    if depth < min(top - obj.support_height, np.ptp(obj.points @ right)):
        press_depth = min(_TIPPING_PRESS_DEPTH, depth / 2)
        distance = min(depth + _TIPPING_OVERSHOOT, _MAX_TIPPING_DISTANCE)
    else:
        press_depth = min(_MAX_PRESS_DEPTH, _PRESS_DEPTH_FRACTION * depth)
        target_protrusion = min(_TARGET_PROTRUSION, _MAX_PROTRUSION_FRACTION * depth)
        distance = max(target_protrusion - protrusion, _MIN_DRAG_DISTANCE)
        if protrusion + _MIN_DRAG_DISTANCE > depth / 2:  # the center of mass would leave the support
            return None
    return _plan_press(planner, obj, approach, (lateral_offset, press_depth), -distance * approach)


def plan_tilt(
    planner: Planner, index: int, offset: Array, is_free: Callable[[Array], bool], lateral_offset: float = 0.0
) -> Skill | None:
    """Return a drag that tilts the shelved book `index` towards `offset` (3,) until it lies on its spine, or None.

    Its top then protrudes from the row, with both covers free. One gripper cannot hold a smaller tilt while it grasps.
    `is_free` tests the highest and the deepest point (2, 3) of the book's path. `plan_drag` defines `lateral_offset`.
    """
    if (approach := _find_pull_approach(planner, offset)) is None:
        return None
    obj, right = planner.objects[index], compute_approach_frame(approach)[0]
    depths, height = obj.points @ approach, obj.bounds[1, 2] - obj.support_height
    if not np.ptp(obj.points @ right) < (depth := np.ptp(depths)) < _MAX_TILT_ASPECT * height:
        return None
    pivot = obj.center @ right * right + depths.min() * approach + obj.support_height * UP
    distance = min(_TILT_PROTRUSION + _TILT_PRESS_DEPTH, _MAX_TILT_PULL_FRACTION * height)
    back = (height - distance + _TILT_PRESS_DEPTH) * approach + depth / 2 * UP
    if not is_free(pivot + np.array([math.hypot(height, depth) * UP + _TILT_PRESS_DEPTH * approach, back])):
        return None
    displacement = -distance * approach - _TILT_DESCENT_FRACTION * height * UP
    return _plan_press(planner, obj, approach, (lateral_offset, _TILT_PRESS_DEPTH), displacement)


def _plan_press(
    planner: Planner, obj: PlanningObject, approach: Array, contact: tuple[float, float], displacement: Array
) -> Skill | None:
    """Return a drag that presses on the top of `obj`, and moves by `displacement` (3,).

    `contact` is the finger's distance to the right of the center of `obj`, and behind its front, in metres.
    """
    cell, right, (lateral_offset, press_depth) = planner.cell, compute_approach_frame(approach)[0], contact
    front, top, distance = (obj.points @ approach).min(), obj.bounds[1, 2], -displacement @ approach
    position = (obj.center @ right + lateral_offset) * right + (front + press_depth) * approach + top * UP
    pose = ToolPose(position, make_tool_rotation(approach, -UP))
    if cell.solve_joints(pose)[1] > ORIENTATION_TOLERANCE:
        return None
    joints, geometry = (
        planner.solve_grasp_joints(pose.translate(DRAG_OFFSET)),
        ToolGeometry(cell, PRE_DRAG_OPENING),
    )
    # The fingers pass within millimetres of the neighbours, so the straight part is not checked for collisions.
    entries = (translate_joints(joints, -(press_depth + d) * approach) for d in np.arange(*_STANDOFF_RANGE))
    exits = planner.model.find_first_exit(geometry, np.array(list(entries)), -approach)
    if not exits or not (poses := planner.plan_approach(joints, geometry, exits[1])):
        return None
    start = cell.compute_pose(joints).translate(np.negative(DRAG_OFFSET))
    retreat_distance = max(math.dist(joints[:3], exits[1][:3]), distance + press_depth + TRANSIT_MARGIN)
    end = start.translate(displacement)
    retreat = end.translate((distance - retreat_distance) * approach + DRAG_OFFSET)
    return Skill("drag", start, end, route=Route(poses, (), [retreat]))


def _find_pull_approach(planner: Planner, offset: Array) -> Array | None:
    """Return the horizontal approach that opposes `offset`, or None if the wrist cannot point that way."""
    length = math.hypot(*offset[:2])
    return find_approach(planner.cell, offset * (-1, -1, 0) / length) if length > 1e-6 else None
