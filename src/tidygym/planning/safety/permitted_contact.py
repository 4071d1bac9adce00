"""Turn a policy's skill into a corrected one, and the part of the scene that it may touch."""

from dataclasses import dataclass, field, replace

import numpy as np

from tidygym.cell import Cell
from tidygym.geometry import Array, Box
from tidygym.planning.safety.contact_target import (
    Zone,
    compute_contact_path,
    estimate_support_height,
    find_declared_points,
    find_target_points,
    is_guided,
)
from tidygym.planning.safety.load import Load
from tidygym.planning.safety.obstacle_map import ObstacleMap
from tidygym.planning.safety.release_history import ReleaseHistory
from tidygym.planning.safety.skill_correction import check_skill, correct_grasp, correct_release
from tidygym.skills import Skill

_TARGET_MARGIN = 0.03  # m around the target, within which contact may displace it


@dataclass(frozen=True, eq=False)
class ContactTarget:
    """The world `points` (N, 3) that a skill may touch, with the fingertips at the positions (3,) of `path`.

    Unless `is_separate`, they are a part of something larger, on a surface at `support_height`.
    """

    points: Array = field(default_factory=lambda: np.empty((0, 3)))
    path: list[Array] = field(default_factory=list)
    is_separate: bool = False
    support_height: float = 0.0

    def compute_zones(self, skill: Skill) -> list[Zone]:
        """Return the zones in which `skill` may displace the target without lifting it."""
        zones: list[Zone] = []
        if len(self.points):
            low, high = self.points.min(axis=0), self.points.max(axis=0)
            zones.append((np.eye(4), Box.from_bounds(low - _TARGET_MARGIN, high + _TARGET_MARGIN)))
        if is_guided(skill):  # the target moves with the fingers, whether or not they close
            zones += Load.from_world_points(self.points, skill.start, self.is_separate).compute_zones(
                skill.end
            )
        return zones


def prepare_skill(
    cell: Cell, skill: Skill, obstacles: ObstacleMap, releases: ReleaseHistory
) -> tuple[Skill, ContactTarget]:
    """Return the corrected `skill` and its target, which is labelled in `obstacles`, or raise `UnsafeTargetError`."""
    skill = correct_grasp(skill, obstacles.points, obstacles.low_points, obstacles.fine_points)
    path = compute_contact_path(cell, skill)
    is_target, is_separate = find_target_points(skill, path, obstacles.points)
    if (is_declared := find_declared_points(skill, obstacles.points)) is None:
        skill = replace(skill, load_points=None)
    else:
        is_target, is_separate = is_declared, True
    skill = correct_release(skill, obstacles.points, is_target, obstacles.low_points, obstacles.view)
    obstacles.set_target(is_target)
    points = obstacles.points[is_target]
    check_skill(skill, points, obstacles, releases)
    support_height = 0.0 if is_separate else estimate_support_height(obstacles.points, skill.start.position)
    return skill, ContactTarget(points, path, is_separate, support_height)
