"""Execute a skill, and leave the gripper empty and in free space if it fails."""

import numpy as np

from tidygym.agents.failures import FailureCause
from tidygym.cell import MAX_OPENING
from tidygym.robot import Robot
from tidygym.skills import MIN_GRASP_WIDTH, TRAVEL_SPEED, Skill, Waypoint, execute_waypoints, release_link

_RELEASE_TOLERANCE = 0.02  # m; a load that is blocked this close to its target has reached its support
_RETURN_HEIGHT = (
    0.002  # m above its grasp at which a load is put back, so that it is not pressed into its support
)


def execute_skill_with_recovery(robot: Robot, skill: Skill) -> FailureCause | None:
    """Execute `skill`, and return None on success.

    On failure, release any load, return to free space along the skill's path, and return the cause.
    """
    waypoints = skill.plan_waypoints(robot.cell, robot.state().tool)
    completed_count = execute_waypoints(robot, waypoints)
    if skill.kind == "actuate" and completed_count < len(waypoints):
        release_link(robot, skill)
        return "grasp"
    if completed_count == len(waypoints) and skill.kind == "fetch":
        robot.grip(0.0)  # the fingers may still be closing after losing their load
    state, expects_load = robot.state(), waypoints[min(completed_count, len(waypoints) - 1)].requires_grasp
    loaded_indices = [index for index, waypoint in enumerate(waypoints) if waypoint.requires_grasp]
    if expects_load and state.opening < MIN_GRASP_WIDTH:
        robot.grip(skill.opening)
        if completed_count <= loaded_indices[0] + 1:  # still at the object
            _retrace_waypoints(robot, waypoints[loaded_indices[0] - 2 : loaded_indices[0] - 1])
        return "grasp"
    if completed_count == len(waypoints):
        return None
    if not expects_load:
        robot.move(waypoints[max(completed_count - 1, 0)].pose, TRAVEL_SPEED / 2)
        return "grasp"
    if (
        np.linalg.norm(state.tool.position - skill.end.position) < _RELEASE_TOLERANCE
        and skill.kind == "transfer"
    ):
        robot.grip(min(skill.opening, MAX_OPENING))
        execute_waypoints(robot, waypoints[loaded_indices[-1] + 1 :])
        return None
    _retrace_waypoints(robot, waypoints[loaded_indices[0] : completed_count])
    robot.move(skill.start.translate((0, 0, _RETURN_HEIGHT)), TRAVEL_SPEED / 2)
    robot.grip(skill.opening)
    _retrace_waypoints(robot, waypoints[loaded_indices[0] - 2 : loaded_indices[0] - 1])
    return "placement"


def _retrace_waypoints(robot: Robot, waypoints: list[Waypoint]) -> None:
    for waypoint in reversed(waypoints):
        robot.move(waypoint.pose, TRAVEL_SPEED / 2)
