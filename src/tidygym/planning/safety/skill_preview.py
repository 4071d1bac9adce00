"""Predict whether the monitor would refuse a skill, so that a policy can select another without a motion."""

import math
from dataclasses import dataclass, replace
from typing import override

from tidygym.cell import Cell
from tidygym.planning.safety.consistency import SafetyError
from tidygym.planning.safety.contact_target import UnsafeTargetError
from tidygym.planning.safety.monitor import SafetyMonitor
from tidygym.planning.safety.obstacle_map import ObstacleMap
from tidygym.planning.safety.release_history import ReleaseHistory
from tidygym.robot import RobotState
from tidygym.skills import Skill, execute_skill
from tidygym.tool_pose import ToolPose


@dataclass
class _KinematicRobot:
    """Implements `Robot`. Every move arrives, and every grasp holds an object of unknown width."""

    cell: Cell
    current_state: RobotState

    def state(self) -> RobotState:
        return self.current_state

    def move(self, target: ToolPose, speed: float) -> bool:
        self.current_state = replace(self.current_state, tool=target)
        return True

    def grip(self, opening: float) -> None:
        self.current_state = replace(self.current_state, opening=opening or math.nan)

    def wait(self, seconds: float) -> None:
        """Return at once, because nothing moves."""


class _PreviewMonitor(SafetyMonitor):
    """Checks the moves of a kinematic robot against what `monitor` has seen, and changes none of that."""

    _lift_tolerance = 0.0

    def __init__(self, monitor: SafetyMonitor) -> None:
        super().__init__(monitor._camera, _KinematicRobot(monitor.cell, monitor.state()))
        self._obstacles, self.releases = monitor.obstacles, ReleaseHistory(list(monitor.releases.clouds))

    @override
    def update_obstacles(self) -> ObstacleMap:
        return self.obstacles

    @override
    def _invalidate_target(self) -> None:
        """Keep the target, which has not moved."""


def is_skill_permitted(monitor: SafetyMonitor, skill: Skill) -> bool:
    """Return whether `monitor` would permit all of `skill`, if the scene stayed as in its last frame."""
    preview = _PreviewMonitor(monitor)
    try:
        with preview.permit_contact(skill) as corrected_skill:
            return execute_skill(preview, corrected_skill)
    except UnsafeTargetError, SafetyError:
        return False
