"""The camera, the goal specification and the control loop of a camera policy in a simulated episode."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tidygym.agents.episode import Episode
from tidygym.agents.policy import Policy
from tidygym.envs.env import TidyEnv
from tidygym.envs.goal_observations import build_goal_observation
from tidygym.envs.sim_camera import SimCamera
from tidygym.errors import InputError
from tidygym.goal import JointAt
from tidygym.goal_spec import GoalSpec
from tidygym.instructions import parse_instruction
from tidygym.shape import CATEGORIES

if TYPE_CHECKING:
    from tidygym.agents.frame_acquisition import SceneObservation
    from tidygym.agents.skill_policy import Decision

_SETTLING_TIME = 2.0  # s after the agent stops: success requires objects at rest


def create_camera(episode: Episode) -> SimCamera:
    env = episode.unwrapped_env
    camera_class = SimCamera
    if episode.perturbations.true_masks:
        from tidygym.agents.true_masks import TrueMaskCamera  # perception is slow to import

        camera_class = TrueMaskCamera
    rng, quality = np.random.default_rng([episode.seed, 2]), env.image_options.render_quality
    return camera_class(env.world, env.sensor, env.sensor.intrinsics, rng, quality=quality)


def create_goal_spec(env: TidyEnv, camera: SimCamera) -> GoalSpec:
    """Return the goal of `env` in the form that `Task.hint` selects. Images and pixels are those of `camera`."""
    goal_spec = GoalSpec(
        env.instruction, is_enclosed=any(isinstance(c, JointAt) for c in env.goal.conditions)
    )
    if env.task.hint == "instruction":
        return replace(goal_spec, is_enclosed=False, rules=parse_instruction(goal_spec.instruction))
    if env.task.hint == "picture":
        frame = camera.measure_frame(camera.render_view(env.goal.target_poses))
        return replace(goal_spec, image=replace(frame, world_from_camera=np.eye(4)))
    match build_goal_observation(env.task, env.world, env.goal, camera):
        case {"goal_category": one_hot}:
            return replace(goal_spec, category=CATEGORIES[one_hot.argmax()])
        case {"goal_region": region}:
            return replace(goal_spec, region=region.astype(float))
        case {"goal_pixel": pixel}:
            return replace(goal_spec, pixel=tuple(pixel.tolist()))
        case {"desired_goal": position}:
            is_tool_position = not env.goal.target_indices
            return replace(goal_spec, position=position.astype(float), is_tool_position=is_tool_position)
    return goal_spec


def run_camera_policy(episode: Episode, policy: Policy, camera: SimCamera, should_park: bool) -> None:
    """Run `policy`, which has been reset, in `tidy`: the loop that also runs on hardware."""
    from tidygym.agents.scripted import tidy  # perception is slow to import

    if episode.has_skill_control:
        raise InputError("a camera policy parks between skills, so it requires cartesian or joint control")

    def on_decision(observation: SceneObservation, decision: Decision) -> None:
        episode.skills.append(decision.skill)
        if episode.on_decision:
            episode.on_decision(observation, decision)

    result = tidy(
        episode.perturbations.perturb_camera(camera, camera.rng),
        episode.robot,
        policy,
        on_decision,
        should_park,
        getattr(camera, "detect_objects", None),
        should_stop=lambda: episode.is_finished,
        has_instruction=episode.unwrapped_env.task.hint == "instruction",
    )
    if not episode.is_finished:
        episode.cause, episode.reason = result.cause, result.reason
        episode.robot.wait(_SETTLING_TIME)
