"""The oracle as a stateless policy, so that DAgger can label any state that a learner visits."""

import numpy as np

from tidygym.agents import oracle
from tidygym.cell import MAX_OPENING
from tidygym.envs.controls import SkillControl
from tidygym.envs.env import TidyEnv
from tidygym.geometry import Array
from tidygym.goal import At, ToolAt, WorldState
from tidygym.physics.sim_robot import SimRobot

_PROPORTIONAL_GAIN = 0.7  # fraction of the position error commanded per step; below 1 to limit overshoot
_ALIGNMENT_TOLERANCE = 0.011  # m of horizontal error at which the open fingers still clear the object
_HOVER_HEIGHT = 0.045  # m above the object's center while unaligned, to pass over its top
_GRASP_DEPTH = 0.006  # m below the object's center, so that the pads span it
_LOW_LATERAL_GAIN = 0.2  # factor on horizontal motion while the fingers are low enough to hit the object
_CLOSING_RADIUS = 1.4 * _ALIGNMENT_TOLERANCE  # m; wider than the tolerance, since closing centers the object
_CLOSING_HEIGHT = 0.012  # m above the object's center: closing starts during the descent


def has_expert_policy(env: TidyEnv) -> bool:
    """Return whether `get_expert_action` supports `env`.

    The oracle's skills are timed sequences, so per-step (40 ms) control is supported only for position goals.
    """
    return isinstance(env.control, SkillControl) or env.task.hint == "position"


def get_expert_action(env: TidyEnv) -> Array | None:
    """Return the expert's action in the current state, or None if no skill makes progress."""
    world = env.world
    if isinstance(env.control, SkillControl):
        skill = oracle.plan_next_skill(
            world, env.goal, SimRobot(world, lambda _: None), uses_default_routes=True
        )
        return None if skill is None else env.control.encode(skill)
    condition = env.goal.conditions[0]
    assert isinstance(condition, At | ToolAt)
    displacement, opening = (
        compute_pick_place_command(world, condition)
        if isinstance(condition, At)
        else (condition.position - world.tip_position, MAX_OPENING)
    )
    # A learner's wrist drifts, so the labels must return it to the orientation that the displacement assumes.
    wrist_errors = env.cell.rest_angles - world.joint_positions[3:-2]
    command = np.append(_PROPORTIONAL_GAIN * np.append(displacement, wrist_errors), opening)
    return env.control.encode(command, world.joint_positions)


def compute_pick_place_command(
    world: WorldState, condition: At, grasp_offset: Array | float = 0.0
) -> tuple[Array, float]:
    """Return the tool displacement (3,) and the opening: descend along a cone, close, and move to the target.

    `grasp_offset` (3,) displaces the grasp from the object's center.
    """
    center = world.poses[condition.object_index, :3, 3]
    if world.get_grasp_contacts(condition.object_index) is not None:
        return condition.position - center, 0.0
    error = center + grasp_offset - world.tip_position
    lateral_error = float(np.hypot(*error[:2]))
    displacement = error + (
        0,
        0,
        min(max(3 * (lateral_error - _ALIGNMENT_TOLERANCE), 0), _HOVER_HEIGHT) - _GRASP_DEPTH,
    )
    # Beside the object and too low to pass over it: rise first.
    if displacement[2] > _HOVER_HEIGHT / 3 and lateral_error < 2 * _HOVER_HEIGHT:
        displacement[:2] *= _LOW_LATERAL_GAIN
    should_close = lateral_error < _CLOSING_RADIUS and error[2] > -_CLOSING_HEIGHT
    return displacement, 0.0 if should_close else MAX_OPENING
