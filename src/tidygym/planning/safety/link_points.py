"""The points of the door or the drawer that a skill moves. The tool and the arms pass where it has been."""

import numpy as np
from scipy import ndimage

from tidygym.articulation import Joint, fit_joint
from tidygym.geometry import Array, invert_transform
from tidygym.skills import Skill

_MAX_HANDLE_OFFSET = 0.16  # m from a grasp to the back of its panel: an oven's handle and a thick door
_MAX_EDGE_OFFSET = 0.12  # m from a grasp to a door's free edge
_HALF_THICKNESS = 0.05  # m on each side of a hinge's axis
_MIN_PUSH_COSINE = 0.5  # between the gripper's axis and a translation that closes a drawer
_CELL_SIZE = 0.025  # m; points in adjacent cells are connected, also on a face that is seen obliquely


def find_link_points(skill: Skill, points: Array) -> Array:
    """Return a mask (N,) of the `points` that are connected to the grasp of `skill`, where its link can be.

    A door is between the grasp and the hinge. A drawer that is pushed in is between the two ends of the motion.
    """
    mask = np.zeros(len(points), bool)
    if skill.kind != "actuate":
        return mask
    joint, distance = fit_joint(skill.end.matrix @ invert_transform(skill.start.matrix))
    if joint.type == "revolute":
        indices = np.flatnonzero(_find_sector_points(joint, skill.start.position, points))
    else:
        depths = (points - skill.start.position) @ joint.axis
        is_push = joint.axis @ skill.start.approach > _MIN_PUSH_COSINE
        indices = np.flatnonzero((depths > 0) & (depths < distance) & is_push)
    if len(indices):
        cells = ((points[indices] - points[indices].min(axis=0)) / _CELL_SIZE).astype(int)
        is_occupied = np.zeros(cells.max(axis=0) + 1, bool)
        is_occupied[*cells.T] = True
        labels = ndimage.label(is_occupied, np.ones((3, 3, 3)))[0][*cells.T]
        is_seed = np.linalg.norm(points[indices] - skill.start.position, axis=1) < _MAX_HANDLE_OFFSET
        mask[indices] = np.isin(labels, labels[is_seed])
    return mask


def _find_sector_points(joint: Joint, grasp_position: Array, points: Array) -> Array:
    tangent = joint.compute_velocity(grasp_position)
    radius, offsets = np.linalg.norm(tangent) + 1e-9, points - joint.origin
    fractions = offsets @ np.cross(tangent, joint.axis) / radius**2
    half_widths = _HALF_THICKNESS + fractions * (_MAX_HANDLE_OFFSET - _HALF_THICKNESS)
    is_within_radius = (fractions > 0) & (fractions < 1 + _MAX_EDGE_OFFSET / radius)
    return np.asarray(is_within_radius & (np.abs(offsets @ tangent) < radius * half_widths))
