"""Whether the fingers pass beside the measured points, and the small change of a grasp after which they do."""

import math
from dataclasses import replace
from itertools import chain, product

import numpy as np

from tidygym.cell import FINGER_SIZE, MAX_OPENING, PALM_SIZE
from tidygym.geometry import Array, Box
from tidygym.planning.safety.point_selection import find_nearby_points
from tidygym.skills import Skill
from tidygym.tool_pose import ToolPose

MAX_PENETRATION = 0.005  # m along the approach, which depth noise explains
MIN_HIT_POINTS = 3
_ENCLOSURE_MARGIN = 0.008  # m around the space between the fingers
_GRAZING_MARGIN = 0.012  # m of opening
_EDGE_MARGIN = 0.003  # m by which a finger is grown outwards
_GRAZING_DEPTH = 0.002  # m by which a finger may overlap its target sideways, which it then pushes aside
_FINE_GRAZING_DEPTH = 0.0005  # m, likewise, among unfiltered points, whose noise already widens a surface
_MIN_RIM_CLEARANCE = 0.0015  # m from a pad; a measured rim may be this far inside the real one
_RIM_HALF_LENGTH = 0.014  # m beside a pad's centre, because a rim that is seen edge-on has gaps
_SUFFICIENT_CLEARANCE = (
    0.005  # m around a descending finger, for the calibration error and a rim's missing edge
)
_CORRECTION_COST = 0.04  # m of clearance that a correction must gain per metre of its size
_DESCENDING_SHIFT_WEIGHT = 7  # relative to opening further, which moves no finger towards a hidden side
_PALM_CLEARANCE = 0.004  # m above a rim, whose own edge returns no depth
_VESSEL_FLOOR_HEIGHT = 0.007  # m above a mug's support; the lowest fingertip in it
_MIN_WALL_HEIGHT, _MAX_VESSEL_DIAMETER = (
    0.025,
    0.09,
)  # m; the camera sees the floor of a lower or a wider vessel
_MAX_WALL_GAP = math.radians(30)  # as seen from a fingertip
RIGID_PENETRATION = 0.001  # m; a finger that is 2 mm into a rigid object presses with over 20 N
_FLOOR_CLEARANCE = 0.001  # m above a measured surface, as a grasp is above the table
_MIN_FLOOR_HEIGHT, _MAX_LOW_LIFT = 0.004, 0.0035  # m, for the floor of a bowl or a plate on the table
_FLOOR_QUANTILE = 0.75  # of the heights under a fingertip, whose edge meets a slope first
_MAX_DEPTH_CORRECTION = 0.016  # m
_MIN_GRASP_DEPTH = 0.004  # m of an object between the fingers; they slip off a shallower one
_DEEPENING = 0.008  # m added to such a grasp
_MIN_DEEPENED_HEIGHT = 0.03  # m; a lower grasp may be one of a flat object on a board
_MIN_DESCENT_SINE = 0.5
_NEIGHBOURHOOD_RADIUS = 0.15  # m from the fingertips; more than the palm's distance
_CORRECTIONS = list(
    product((0.0, 0.002, -0.002, 0.004, -0.004, 0.008, -0.008, 0.012, -0.012), (0.0, 0.012, 0.024))
)
"""Metres of shift along the closing direction and of further opening. The closing fingers centre the object again."""


def is_descending(pose: ToolPose) -> bool:
    """Return whether the gripper at `pose` approaches from above, as opposed to from the side."""
    return bool(-pose.approach[2] > _MIN_DESCENT_SINE)


def find_enclosed_points(skill: Skill, points: Array, margin: float = _ENCLOSURE_MARGIN) -> Array:
    """Return whether each of `points` (N, 3) is within `margin` metres of the space between the fingers of `skill`."""
    grasp_space = Box(np.array([0, 0, -FINGER_SIZE[2] / 2]), np.array([skill.opening, *FINGER_SIZE[1:]]))
    return grasp_space.contains_points((points - skill.start.position) @ skill.start.rotation, margin)


def has_landing(
    skill: Skill, points: Array, edge_margin: float = _EDGE_MARGIN, grazing_depth: float = _GRAZING_DEPTH
) -> bool:
    """Return whether a finger or the palm would land on `points` (N, 3), instead of passing beside them."""
    offsets = (points - skill.start.position) @ skill.start.rotation
    (x, y), z = np.abs(offsets[:, :2].T), offsets[:, 2]
    # A thin rim or handle has few points, and none at its edges, so the finger is grown outwards.
    is_under_finger = (x > skill.opening / 2 + grazing_depth) & (
        x < skill.opening / 2 + FINGER_SIZE[0] + edge_margin
    )
    hits_finger = is_under_finger & (y < FINGER_SIZE[1] / 2 + edge_margin) & (z < -MAX_PENETRATION)
    hits_palm = (x < PALM_SIZE[0] / 2) & (y < PALM_SIZE[1] / 2) & (z < -FINGER_SIZE[2] - MAX_PENETRATION)
    return bool(np.sum(hits_finger | hits_palm) >= MIN_HIT_POINTS)


def has_fine_landing(skill: Skill, fine_points: Array) -> bool:
    """Like `has_landing`, for unfiltered points (N, 3). From the side, a finger that grazes only pushes."""
    return is_descending(skill.start) and (
        has_landing(skill, fine_points, grazing_depth=_FINE_GRAZING_DEPTH)
        or _is_opening_too_narrow(skill, fine_points)
    )


def _is_opening_too_narrow(skill: Skill, fine_points: Array) -> bool:
    """Return whether one of `fine_points` (N, 3) is too near a finger of a gripper that can open little further."""
    if skill.opening < MAX_OPENING - _GRAZING_MARGIN:
        return False
    x, y, z = ((_crop_points(skill, fine_points) - skill.start.position) @ skill.start.rotation).T
    is_near_pad = np.abs(np.abs(x) - skill.opening / 2) < _MIN_RIM_CLEARANCE
    return bool((is_near_pad & (np.abs(y) < _RIM_HALF_LENGTH) & (z < -MAX_PENETRATION)).any())


def fit_grasp(skill: Skill, points: Array, fine_points: Array) -> Skill:
    """Return `skill`, opened wider or shifted if that keeps its fingers off `points` (N, 3) and `fine_points` (M, 3).

    A rim extends beyond its measured points, because a silhouette returns no depth.
    """
    points, fine_points = _crop_points(skill, points), _crop_points(skill, fine_points)

    def is_clear(candidate: Skill) -> bool:
        return not (has_landing(candidate, points) or has_fine_landing(candidate, fine_points))

    def has_margin(candidate: Skill) -> bool:
        return is_clear(candidate) and is_clear(_correct_grasp(candidate, 0.0, -_GRAZING_MARGIN))

    def is_above_table(candidate: Skill) -> bool:
        return _compute_finger_height(candidate) >= min(_compute_finger_height(skill), 0.0) - 1e-6

    if has_margin(skill):
        return skill
    candidates = [_correct_grasp(skill, *correction) for correction in _CORRECTIONS]
    candidates = [
        skill,
        *(c for c in candidates[1:] if find_enclosed_points(c, points).any() and is_above_table(c)),
    ]
    candidates.sort(key=lambda candidate: _measure_correction(skill, candidate))
    if is_descending(skill.start):
        # A finger that misses a rim by a millimetre in the image may land on it, so the widest gap is taken.
        all_points = np.concatenate([points, fine_points])
        candidates.sort(
            key=lambda c: _CORRECTION_COST * _measure_correction(skill, c) - _measure_clearance(c, all_points)
        )
        return next(filter(is_clear, candidates), skill)
    # A finger that enters from the side passes a face that the camera does not see, so it needs the margin.
    wider = filter(is_above_table, [_correct_grasp(skill, 0.0, _GRAZING_MARGIN)])
    return next(chain(filter(has_margin, candidates), filter(is_clear, chain(wider, candidates))), skill)


def _compute_finger_height(skill: Skill) -> float:
    """Return the world z of the lowest fingertip corner at the start of `skill`. A tilted one drops as it opens."""
    half_extents = (skill.opening / 2 + FINGER_SIZE[0], FINGER_SIZE[1] / 2)
    return float(skill.start.position[2] - np.abs(skill.start.rotation[2, :2]) @ half_extents)


def correct_grasp_depth(skill: Skill, points: Array, fine_points: Array) -> Skill:
    """Return a descending `skill` raised off a rim in `fine_points` (M, 3), or lowered if it would slip."""
    if not is_descending(skill.start):
        return skill
    rim_points = np.concatenate([_crop_points(skill, points), _crop_points(skill, fine_points)])
    offsets = (rim_points - skill.start.position) @ skill.start.rotation
    is_under_palm = (np.abs(offsets[:, :2]) < np.divide(PALM_SIZE[:2], 2)).all(axis=1)
    palm_depth, depth = (
        np.sort(np.append((skill.start.position - p) @ skill.start.approach, [-np.inf] * MIN_HIT_POINTS))[
            -MIN_HIT_POINTS
        ]
        for p in (rim_points[is_under_palm], points[find_enclosed_points(skill, points)])
    )
    if 0 < (excess := palm_depth + _PALM_CLEARANCE - FINGER_SIZE[2]) < _MAX_DEPTH_CORRECTION:
        return _advance_grasp(skill, -excess)
    if not -np.inf < depth < _MIN_GRASP_DEPTH or skill.start.position[2] < _MIN_DEEPENED_HEIGHT:
        return skill
    deepest = fit_grasp(_advance_grasp(skill, _DEEPENING + MAX_PENETRATION), points, points[:0])
    return skill if has_landing(deepest, points) else _advance_grasp(skill, _DEEPENING)


def raise_off_floor(skill: Skill, points: Array) -> Skill:
    """Return a descending `skill` raised off a surface in `points` (N, 3) that a fingertip would press into.

    `has_landing` tolerates `MAX_PENETRATION` for the noise of single points. All the points under a fingertip together
    locate a vessel's floor, a sloping wall or a board to about a millimetre. A vessel may hide its floor, which is
    above the surface under the other fingertip.
    """
    if not is_descending(skill.start):
        return skill
    points = _crop_points(skill, points)
    height, is_in_vessel = skill.start.position[2], count_fingers_in_vessel(skill, points) > 0
    if height < _VESSEL_FLOOR_HEIGHT and is_in_vessel:
        return _advance_grasp(skill, height - _VESSEL_FLOOR_HEIGHT)
    clearance = _VESSEL_FLOOR_HEIGHT if is_in_vessel else _FLOOR_CLEARANCE
    x, y, z = ((points - skill.start.position) @ skill.start.rotation).T
    is_level = (np.abs(z) < _VESSEL_FLOOR_HEIGHT) & (np.abs(y) < FINGER_SIZE[1] / 2)
    lift = 0.0
    for side in (-1, 1):
        depths = -z[is_level & (np.abs(side * x - (skill.opening + FINGER_SIZE[0]) / 2) < FINGER_SIZE[0] / 2)]
        if len(depths) >= MIN_HIT_POINTS:
            lift = max(lift, float(np.quantile(depths, _FLOOR_QUANTILE)) + clearance)
    # Near the table, a lower surface is its noise, and a higher one is a flat object that `describe_landing` refuses.
    is_floor = height >= _VESSEL_FLOOR_HEIGHT or (height + lift > _MIN_FLOOR_HEIGHT and lift < _MAX_LOW_LIFT)
    return _advance_grasp(skill, -lift) if lift and is_floor else skill


def count_fingers_in_vessel(skill: Skill, points: Array) -> int:
    """Return the number of descending fingers that a wall in `points` (N, 3) surrounds. It may hide a floor."""
    points = _crop_points(skill, points)
    walls, count = points[(points[:, 2] > _MIN_WALL_HEIGHT) & is_descending(skill.start), :2], 0
    for side in (-1, 1):
        tip = skill.start.position + side * skill.opening / 2 * skill.start.rotation[:, 0]
        offsets = (walls - tip[:2]) @ (1, 1j)
        angles = np.sort(np.angle(offsets[np.abs(offsets) < _MAX_VESSEL_DIAMETER]))
        count += bool(len(angles) and np.diff(angles, append=angles[0] + 2 * np.pi).max() < _MAX_WALL_GAP)
    return count


def _crop_points(skill: Skill, points: Array) -> Array:
    return np.asarray(points[find_nearby_points(points, skill.start.position, _NEIGHBOURHOOD_RADIUS)])


def _advance_grasp(skill: Skill, distance: float) -> Skill:
    start, end = (pose.translate(distance * pose.approach) for pose in (skill.start, skill.end))
    return replace(skill, start=start, end=end)


def _measure_correction(skill: Skill, candidate: Skill) -> float:
    weight = _DESCENDING_SHIFT_WEIGHT if is_descending(skill.start) else 2
    shift = math.dist(skill.start.position, candidate.start.position)
    return weight * shift + candidate.opening - skill.opening


def _measure_clearance(skill: Skill, points: Array) -> float:
    """Return the metres from the fingers' path to `points` (N, 3), without outliers, up to `_SUFFICIENT_CLEARANCE`."""
    offsets = (points - skill.start.position) @ skill.start.rotation
    x, y = np.abs(offsets[offsets[:, 2] < -MAX_PENETRATION, :2].T)
    distances = np.maximum(
        np.abs(x - (skill.opening + FINGER_SIZE[0]) / 2) - FINGER_SIZE[0] / 2, y - FINGER_SIZE[1] / 2
    )
    distances = np.sort(distances[distances < _SUFFICIENT_CLEARANCE])
    return float(distances[MIN_HIT_POINTS - 1]) if len(distances) >= MIN_HIT_POINTS else _SUFFICIENT_CLEARANCE


def _correct_grasp(skill: Skill, shift: float, opening_change: float) -> Skill:
    """The pre-grasp pose of a route is shifted too, so that the approach stays along the gripper's axis."""
    offset, route = shift * skill.start.rotation[:, 0], skill.route
    if route and route.approach:
        route = replace(route, approach=[*route.approach[:-1], route.approach[-1].translate(offset)])
    opening = min(skill.opening + opening_change, MAX_OPENING)
    return replace(skill, start=skill.start.translate(offset), opening=opening, route=route)
