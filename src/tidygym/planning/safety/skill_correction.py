"""Correct a grasp and a release by millimetres, so that they press on nothing, or else refuse them.

The path check cannot decide this: it lets a contact move graze a surface, and ignores what lies flat on the table.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from tidygym.cell import FINGER_SIZE
from tidygym.geometry import Array, invert_transform, transform_points
from tidygym.planning.safety.contact_target import UnsafeTargetError, label_clusters
from tidygym.planning.safety.depth_view import MIN_OBSTACLE_HEIGHT, DepthView
from tidygym.planning.safety.finger_clearance import (
    MAX_PENETRATION,
    MIN_HIT_POINTS,
    RIGID_PENETRATION,
    correct_grasp_depth,
    count_fingers_in_vessel,
    find_enclosed_points,
    fit_grasp,
    has_fine_landing,
    has_landing,
    is_descending,
    raise_off_floor,
)
from tidygym.planning.safety.obstacle_map import ObstacleMap
from tidygym.planning.safety.point_selection import find_nearby_points
from tidygym.planning.safety.release_history import ReleaseHistory
from tidygym.skills import MAX_DROP_HEIGHT, Skill
from tidygym.tool_pose import ToolPose

_MIN_FLAT_HEIGHT = 0.0028  # m above the surrounding table: three times its depth noise, and less than a blade
_FLAT_OFFSET = (0, 0, MAX_PENETRATION - RIGID_PENETRATION)  # applies that limit in `has_landing`
_FLAT_CLEARANCE = (
    0.0015  # m around a finger: half a pixel plus the refined pose's error. A blade does not slide aside.
)
_MIN_OCCLUSION_GAP = 0.03  # m in front of a fingertip, from which a surface is not that of the flat tool
_MIN_TRUNCATION_GAP = 0.12  # m, more than to a neighbour in a pile
_HANDLE_HEIGHT_RATIO = 0.7  # of a mug's height, which its handle exceeds where a finger passes
_MIN_HANDLE_GAP = 0.01  # m along a ray, from which the rim hides that position
_TABLE_RADIUS = 0.12  # m around a grasp, within which the calibration's tilt changes no height
_MAX_TABLE_ERROR = 0.001  # m; a higher median is that of a board
_MAX_TOOL_RADIUS = 0.25  # m from a grasp to the far end of a flat tool
_MAX_TOOL_POINTS = 200  # of a target, about 40 cm²; a larger one may be a pile, whose flat parts stay behind
_MAX_TOOL_GRASP_HEIGHT = 0.02  # m; the flat points around a higher grasp are its support, such as a pan
_MIN_OBSTRUCTION_HEIGHT = 0.025  # m above a flat load; it may lean on the lower rim of a plate or a tray
_FLAT_CELL_SIZE = 0.01  # m; flat points in adjacent cells are connected
_FINGER_CLEARANCE = 0.004  # m above the points under a finger, since a rim's own edge returns no depth
_RELEASE_HEIGHT = 0.002  # m of a load's underside above its support
_MAX_LIFT = 0.02  # m; a release that is wrong by more is left to the path check
_SUPPORT_RADIUS = 0.03  # m around the centre of a load's footprint, in which its support is measured
_MIN_SUPPORT_POINTS = 10
_MIN_OBJECT_POINTS = 10  # between the fingers; a vessel's sloping wall has fewer
_MAX_OVERHANG = 0.08  # of a footprint; depth noise causes less
_MAX_FREE_FRACTION = 0.5  # of a footprint, below which no support is seen
_FAR_SIDE_MARGIN = 0.02  # m; the far edge of a load returns no depth, and `_MAX_OVERHANG` tolerates 1 cm
_SETBACKS = (0.0, 0.01, 0.02)  # m
_MAX_TILT = 0.05  # rad; a load that is turned further has another underside


def correct_grasp(skill: Skill, points: Array, low_points: Array, fine_points: Array) -> Skill:
    """Return `skill` with a grasp that clears the three sets of points (N, 3) of an `ObstacleMap` if possible.

    Raise `UnsafeTargetError` if a finger would still land on the table, on a flat object, or on a rim or a wire.
    """
    if skill.kind not in ("transfer", "fetch", "push"):
        return skill
    if skill.kind != "push":  # a shifted push would turn its object
        if (
            count_fingers_in_vessel(skill, points) == 2
            and find_enclosed_points(skill, points).sum() < _MIN_OBJECT_POINTS
        ):
            raise UnsafeTargetError("both fingers would enter a vessel, and close on nothing")
        skill = correct_grasp_depth(skill, points, fine_points)
        flat_points = _split_low_points(skill.start, low_points)[1] + _FLAT_OFFSET
        skill = fit_grasp(skill, np.concatenate([points, flat_points]), fine_points)
        skill = raise_off_floor(skill, np.concatenate([low_points, fine_points]))
    if reason := describe_landing(skill, low_points, fine_points):
        raise UnsafeTargetError(reason)
    return skill


def describe_landing(skill: Skill, low_points: Array, fine_points: Array) -> str:
    """Return what the gripper would land on at the start of `skill`, or "". The points are an `ObstacleMap`'s."""
    if has_fine_landing(skill, fine_points):
        return "a finger or the palm would land on an object"
    table_points, flat_points = _split_low_points(skill.start, low_points)
    if has_landing(skill, table_points, edge_margin=0.0) or has_landing(
        skill, flat_points + _FLAT_OFFSET, _FLAT_CLEARANCE, -_FLAT_CLEARANCE
    ):
        return "a finger would land on a flat object or on the table"
    return ""


def check_skill(skill: Skill, target_points: Array, obstacles: ObstacleMap, releases: ReleaseHistory) -> None:
    """Raise `UnsafeTargetError` if the corrected `skill`, whose load has `target_points` (N, 3), is still unsafe."""
    if skill.kind not in ("transfer", "fetch"):
        return
    _check_fingers_visible(skill, target_points, obstacles)
    check_release(skill, target_points, obstacles.low_points, obstacles.fine_points)
    if not is_descending(skill.end) and releases.overlaps_hidden_load(
        transform_points(compute_load_motion(skill), target_points), obstacles.view
    ):
        raise UnsafeTargetError("the load would be pushed into an earlier one that is now hidden")


def _check_fingers_visible(skill: Skill, target_points: Array, obstacles: ObstacleMap) -> None:
    """Raise `UnsafeTargetError` if another object hides, or shadows, where a finger descends beside the target.

    The target, whose points (N, 3) are `target_points`, may continue in that space.
    """
    if not is_descending(skill.start):
        return
    tips = np.outer((-1, 1), ((skill.opening + FINGER_SIZE[0]) / 2, 0, 0))
    tips, view = transform_points(skill.start.matrix, tips), obstacles.get_view_without_target()
    gaps = view.compute_gaps(tips, view.depth)
    is_hidden = (gaps < -_MIN_OCCLUSION_GAP).any() and _is_flat_tool(skill, target_points)
    # A shape that is fitted to the visible part ends where a tall object begins to hide it.
    is_truncated = (gaps < -_MIN_TRUNCATION_GAP).any() and skill.load_points is not None
    if is_hidden or is_truncated or any(map(obstacles.is_shadowed, tips)):
        raise UnsafeTargetError("a finger would descend where another object hides the table")
    has_hidden_tip = (obstacles.view.compute_gaps(tips, obstacles.view.depth) < -_MIN_OCCLUSION_GAP).any()
    if has_hidden_tip and find_enclosed_points(skill, obstacles.fine_points, 0.0).sum() < _MIN_OBJECT_POINTS:
        raise UnsafeTargetError(
            "a finger would descend in hidden space, with no object seen between the fingers"
        )
    if count_fingers_in_vessel(skill, target_points) == 1:
        inner_faces = transform_points(skill.start.matrix, np.outer((-1, 1), (skill.opening / 2, 0, 0)))
        inner_faces[:, 2] = max(_HANDLE_HEIGHT_RATIO * target_points[:, 2].max(), skill.start.position[2])
        outer_face = inner_faces[[np.linalg.norm(inner_faces - target_points.mean(axis=0), axis=1).argmax()]]
        if obstacles.view.compute_gaps(outer_face, obstacles.view.depth)[0] < -_MIN_HANDLE_GAP:
            raise UnsafeTargetError("a finger would descend where a vessel may hide its handle")


def check_release(skill: Skill, target_points: Array, low_points: Array, fine_points: Array) -> None:
    """Raise `UnsafeTargetError` if the closed fingers would land on wires or on a flat tool at the end of `skill`."""
    if skill.kind != "transfer" or not is_descending(skill.end):
        return
    flat_points, is_carried = _find_carried_points(skill, target_points, low_points)
    load_points = np.concatenate([target_points, flat_points[is_carried]])
    grasp_offsets = (
        load_points[find_enclosed_points(skill, load_points)] - skill.start.position
    ) @ skill.start.rotation
    held_width = min(np.ptp(grasp_offsets[:, 0]), skill.opening) if len(grasp_offsets) else 0.0
    half_extents = np.array([held_width / 2 + FINGER_SIZE[0], FINGER_SIZE[1] / 2]) + _FLAT_CLEARANCE

    def count_hits(points: Array, max_depth: float) -> int:
        offsets = (points - skill.end.position) @ skill.end.rotation
        points = points[(np.abs(offsets[:, :2]) < half_extents).all(axis=1) & (offsets[:, 2] < max_depth)]
        if len(points) and len(load_points):  # the load has left its own points by then
            points = points[KDTree(load_points).query(points)[0] > _FLAT_CELL_SIZE]
        return len(points)

    is_below_palm = fine_points[:, 2] < skill.end.position[2] + FINGER_SIZE[2]
    if count_hits(fine_points[is_below_palm], -MAX_PENETRATION) >= MIN_HIT_POINTS:
        raise UnsafeTargetError("a finger would land on an object at the release")
    # The median is that of the table, whatever its calibration error, or of a support such as a plate's floor.
    near_points = low_points[find_nearby_points(low_points, skill.end.position * (1, 1, 0), _SUPPORT_RADIUS)]
    if not (_is_flat_tool(skill, target_points) and len(near_points)):
        return
    raised_points = near_points[near_points[:, 2] > np.median(near_points[:, 2]) + _MIN_FLAT_HEIGHT]
    if count_hits(raised_points, _MAX_LIFT) >= MIN_HIT_POINTS:
        raise UnsafeTargetError("the load would be set down on a flat object")


def _is_flat_tool(skill: Skill, target_points: Array) -> bool:
    return len(target_points) < _MAX_TOOL_POINTS and bool(skill.start.position[2] < _MAX_TOOL_GRASP_HEIGHT)


def correct_release(
    skill: Skill, points: Array, is_target: Array, low_points: Array, view: DepthView
) -> Skill:
    """Return `skill` with its end raised so that it presses on nothing, and set back from the rear edge of a shelf.

    The mask `is_target` (N,) selects the load among the obstacle `points` (N, 3). Raise `UnsafeTargetError` if a flat
    load, which the path check does not model, would land on a tall object, or if `view` shows that a load would
    overhang a shelf.
    """
    if skill.kind != "transfer":
        return skill
    flat_points, is_carried = _find_carried_points(skill, points[is_target], low_points)
    if _is_flat_tool(skill, points[is_target]) and _is_load_obstructed(
        skill, flat_points[is_carried], points[~is_target]
    ):
        raise UnsafeTargetError("the load would be set down on another object")
    obstacles = np.concatenate([points[~is_target], flat_points[~is_carried]])
    offset = _compute_load_offset(skill, points[is_target], obstacles, view)
    # Flat points that touch the load may belong to another object, which stays behind.
    offset[2] = max(offset[2], _compute_finger_lift(skill, np.concatenate([points[~is_target], flat_points])))
    if not offset.any():
        return skill
    if (route := skill.route) and route.retreat and not is_descending(skill.end):
        # The gripper must not descend again as it leaves a shelf.
        route = replace(route, retreat=[route.retreat[0].translate((0, 0, offset[2])), *route.retreat[1:]])
    return replace(skill, end=skill.end.translate(offset), route=route)


def _split_low_points(pose: ToolPose, low_points: Array) -> tuple[Array, Array]:
    """Return the points (N, 3) of the table and those (M, 3) of flat objects, if the gripper descends to `pose`."""
    points = low_points[find_nearby_points(low_points, pose.position, _MAX_TOOL_RADIUS) & is_descending(pose)]
    heights = points[find_nearby_points(points, pose.position, _TABLE_RADIUS), 2]
    if not len(heights):
        return points[:0], points[:0]
    table_height = min(np.median(heights), _MAX_TABLE_ERROR)
    is_flat = points[:, 2] > table_height + _MIN_FLAT_HEIGHT
    return points[~is_flat], points[is_flat] - (0, 0, table_height)


def _find_carried_points(skill: Skill, target_points: Array, low_points: Array) -> tuple[Array, Array]:
    """Return the flat points (N, 3) around both ends of `skill`, and a mask (N,) of those that belong to its load."""
    near_start, near_end = (_split_low_points(pose, low_points)[1] for pose in (skill.start, skill.end))
    is_distinct = ~find_nearby_points(near_end, skill.start.position, _MAX_TOOL_RADIUS)
    flat_points = np.concatenate([near_start, near_end[is_distinct]])
    points = np.concatenate([flat_points, target_points])
    labels = label_clusters(points, _FLAT_CELL_SIZE)
    return flat_points, np.isin(labels[: len(flat_points)], labels[find_enclosed_points(skill, points)])


def _is_load_obstructed(skill: Skill, flat_points: Array, points: Array) -> bool:
    """Return whether tall `points` (N, 3) stand where `skill` sets down the `flat_points` (M, 3) of its load."""
    moved_points = transform_points(compute_load_motion(skill), flat_points)
    heights = points[:, 2] - moved_points[:, 2].max(initial=0)
    points = points[(heights > _MIN_OBSTRUCTION_HEIGHT) & is_descending(skill.end)]
    distances = KDTree(moved_points[:, :2]).query(points[:, :2], distance_upper_bound=_FLAT_CELL_SIZE / 2)[0]
    return bool(np.isfinite(distances).sum() >= MIN_HIT_POINTS)


def compute_load_motion(skill: Skill) -> Array:
    """Return the transform (4, 4) in the world frame that `skill` applies to its load."""
    return np.asarray(
        skill.end.matrix @ invert_transform(skill.start.matrix) @ skill.compute_closing_motion()
    )


def _compute_finger_lift(skill: Skill, points: Array) -> float:
    """Return the metres by which the fingers at the end of `skill` must rise to clear the low `points` under them."""
    end, half_extents = skill.end, np.array([skill.opening + 2 * FINGER_SIZE[0], *FINGER_SIZE[1:]]) / 2
    center = end.position - half_extents[2] * end.approach
    offsets = points[find_nearby_points(points, center, 2 * half_extents.max())] - center
    lifts = np.arange(0, _MAX_LIFT + _FINGER_CLEARANCE, RIGID_PENETRATION)
    local_points = (offsets - np.outer(lifts - _FINGER_CLEARANCE, (0, 0, 1))[:, None]) @ end.rotation
    is_clear = (np.abs(local_points) < half_extents).all(axis=2).sum(axis=1) < MIN_HIT_POINTS
    return float(lifts[is_clear.argmax()])


def _compute_load_offset(skill: Skill, load_points: Array, points: Array, view: DepthView) -> Array:
    """Return the translation (3,) after which a load that stands on the table rests on the `points` at its target.

    Held from the side, a load that is pressed down tilts in the fingers, and topples when they open.
    """
    motion = compute_load_motion(skill)
    is_standing = len(load_points) > 0 and load_points[:, 2].min() < 2 * MIN_OBSTACLE_HEIGHT
    if is_descending(skill.end) or not is_standing or motion[2, 2] < np.cos(_MAX_TILT):
        return np.zeros(3)
    base_point = transform_points(motion, load_points.mean(axis=0) * (1, 1, 0))
    heights = points[find_nearby_points(points, base_point, _SUPPORT_RADIUS), 2]
    end_points = transform_points(motion, load_points)
    if len(heights) < _MIN_SUPPORT_POINTS:
        lowest_height = base_point[2] - MAX_DROP_HEIGHT  # the monitor lowers no load below the table
        if lowest_height < 0 and (
            view.compute_overhang(end_points, lowest_height, skill.end.rotation[:, 0]) > _MAX_FREE_FRACTION
        ):
            raise UnsafeTargetError("the load would be released over empty space")
        return np.zeros(3)
    support_height = float(np.median(heights))
    if skill.load_points is None:
        offset = _compute_setback(skill.end, end_points, support_height, view)
    else:  # the far side is known, and a stack need support only the middle
        middle = (
            transform_points(motion, skill.load_points[:: len(skill.load_points) // len(end_points) + 1])
            + base_point
        ) / 2
        if view.compute_overhang(middle, support_height, skill.end.rotation[:, 0]) > _MAX_OVERHANG:
            raise UnsafeTargetError("the load would overhang the edge of its support")
        offset = np.zeros(3)
    penetration = support_height - base_point[2]
    offset[2] = penetration + _RELEASE_HEIGHT if 0 < penetration < _MAX_LIFT else 0.0
    return offset


def _compute_setback(pose: ToolPose, points: Array, support_height: float, view: DepthView) -> Array:
    """Return the translation (3,) that keeps a load's `points` (N, 3), and its far side, off a shelf's rear edge."""
    direction, edge_direction = pose.approach * (1, 1, 0), pose.rotation[:, 0]
    extended_points = np.concatenate([points, points + _FAR_SIDE_MARGIN * direction])
    for offset in np.outer(_SETBACKS, -direction):
        if view.compute_overhang(extended_points + offset, support_height, edge_direction) <= _MAX_OVERHANG:
            return np.asarray(offset)
    if view.compute_overhang(points, support_height, edge_direction) > _MAX_OVERHANG:
        raise UnsafeTargetError("the load would overhang the edge of its support")
    return np.zeros(3)
