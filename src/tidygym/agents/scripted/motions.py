"""Motions between skills: parking outside the camera's view, and showing the tool to the camera."""

import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.cell import Cell
from tidygym.planning.safety.consistency import CALIBRATION_INSTRUCTION
from tidygym.robot import Robot
from tidygym.skills import (
    MIN_TRAVEL_HEIGHT,
    TRAVEL_SPEED,
    retract_pose,
)
from tidygym.tool_pose import ToolPose

_SIDE_OFFSET = (-0.25, 0.0, 0.0)  # m from the home position, away from the camera's side
_CALIBRATION_POSE_SCALE = (0, 0.1, 1)  # of the workspace's upper corner: central, at the parking height
_MARKER_POSE_SCALES = ((-0.7, 0.1, 1), (0.7, 0.1, 1))  # likewise; far apart, to measure the camera's heading


def park_robot(robot: Robot) -> None:
    """Retract, rise and park. This route avoids the cell's nominal furniture, for a `robot` without a monitor."""
    cell, pose = robot.cell, robot.state().tool
    retracted, top = retract_pose(cell, pose), cell.work_box[1, 2]
    height = min(max(MIN_TRAVEL_HEIGHT if cell.has_furniture else top, pose.position[2]), top)
    for via_pose in filter(cell.is_reachable, (retracted, retracted.with_height(height))):
        robot.move(via_pose, TRAVEL_SPEED)
    move_to_parking_pose(robot)


def move_to_parking_pose(robot: Robot, clears_view: bool = False) -> None:
    """Move to a pose that does not occlude the workspace. A `SafetyMonitor` plans the path around what it has seen.

    With `clears_view`, the pose is farther to the side if possible, so that the arms hide no shelf within reach.
    """
    cell, top = robot.cell, robot.cell.work_box[1, 2]
    # The last joint turns the gripper about its own axis, which need not be undone.
    angles = np.append(cell.rest_angles[:-1], cell.solve_joints(robot.state().tool)[0][3:][-1:])
    pose = cell.make_pose(cell.home_pose.with_height(top).position, angles)
    side_poses = filter(cell.is_reachable, [pose.translate(_SIDE_OFFSET)] * clears_view)
    if not any(robot.move(candidate, TRAVEL_SPEED) for candidate in (*side_poses, pose)):
        raise AgentFailureError(
            "planning",
            "the robot is blocked, and cannot park outside the camera's view. Remove what is near the tool, "
            f"or if nothing is, {CALIBRATION_INSTRUCTION}",
        )


def get_calibration_poses(cell: Cell) -> list[ToolPose]:
    """Return the poses at which the camera sees the gripper. In front of furniture, it does so when it is parked."""
    if cell.has_furniture:
        return []
    scales = _MARKER_POSE_SCALES if cell.marker_offset else (_CALIBRATION_POSE_SCALE,)
    return [cell.make_pose(cell.work_box[1] * scale) for scale in scales]
