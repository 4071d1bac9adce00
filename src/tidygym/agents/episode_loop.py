"""The episode loop. It owns the simulator: it passes observations to a policy, and executes the policy's actions."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from tidygym.agents.agent_registry import create_policy
from tidygym.agents.baseline_policies import OraclePolicy, TrueState
from tidygym.agents.camera_agent import create_camera, create_goal_spec, run_camera_policy
from tidygym.agents.episode import Episode
from tidygym.agents.failures import AgentFailureError
from tidygym.agents.perturbations import PerturbationConfig
from tidygym.agents.policy import Policy, uses_camera
from tidygym.envs.controls import validate_action
from tidygym.errors import InputError
from tidygym.physics.solver import STEP_SECONDS

_MAX_ORACLE_SKILLS, _SKILLS_PER_CONDITION = 12, 3
_REPLAN_DELAY = 0.6  # s after a drag or a failed skill, so that objects stop before the next plan
_REST_TIMEOUT = 1.5  # s
_REST_STEPS = 3  # an object that rocks is momentarily still at each end of its swing
_SETTLING_TIME = 3.0  # s after the last skill: success requires objects at rest


def run_episode(
    env: gym.Env[Any, Any],
    agent: str | Policy,
    seed: int,
    on_step: Callable[[], None] | None = None,
    perturbations: PerturbationConfig = PerturbationConfig(),
    on_decision: Callable[[Any, Any], None] | None = None,
) -> Episode:
    """Reset `env` with `seed`, and run `agent`, a policy or a value of `--agent`, for one episode."""
    episode = Episode(env, seed, on_step, perturbations, on_decision)
    run_policy(episode, create_policy(agent, episode) if isinstance(agent, str) else agent)
    return episode


def run_policy(episode: Episode, policy: Policy) -> None:
    """Reset `policy`, and run it from the current state until it stops or `episode` is finished."""
    if isinstance(policy, OraclePolicy):
        return _run_oracle(episode, policy)
    camera = create_camera(episode)
    goal_spec = create_goal_spec(episode.unwrapped_env, camera)
    policy.reset(goal_spec)
    if uses_camera(policy):
        return run_camera_policy(episode, policy, camera, should_park=goal_spec.position is None)
    return _run_action_policy(episode, policy)


def plans_skills(policy: Policy) -> bool:
    """Return whether `policy` plans whole skills, each of which starts with an empty gripper."""
    return isinstance(policy, OraclePolicy) or uses_camera(policy)


def _run_action_policy(episode: Episode, policy: Policy) -> None:
    env = episode.unwrapped_env
    while not episode.is_finished:
        try:
            action = policy.get_action(episode.observation)
        except AgentFailureError as failure:
            episode.cause, episode.reason = failure.cause, str(failure)
            return
        try:
            values = validate_action(action, env.control.size)
        except (InputError, RuntimeError) as error:  # a tensor that requires gradients raises RuntimeError
            raise InputError(
                f"the policy's get_action returned an invalid {type(action).__name__} at step "
                f"{len(episode.actions)} of seed {episode.seed}, with control={env.control_name}: {error}"
            ) from None
        episode.step(values.astype(np.float32))


def _run_oracle(episode: Episode, policy: OraclePolicy) -> None:
    robot, env = episode.robot, episode.unwrapped_env
    for _ in range(_MAX_ORACLE_SKILLS + _SKILLS_PER_CONDITION * len(env.goal.conditions)):
        if episode.is_finished:
            return
        skill = policy.get_action(
            TrueState(env.world, env.goal, robot, episode.has_skill_control, episode.skills)
        )
        if skill is None and _can_retry_from_parking_pose(episode):
            from tidygym.agents.scripted.motions import park_robot  # its package is slow to import

            # The gripper may be propping up an object, or standing in the way of the next move.
            with contextlib.suppress(AgentFailureError):
                park_robot(robot)
            robot.wait(_REPLAN_DELAY)
            skill = policy.get_action(TrueState(env.world, env.goal, robot, history=episode.skills))
        if skill is None:
            episode.cause, episode.reason = "planning", "no feasible skill makes progress towards the goal"
            break
        if not episode.execute_skill(skill) or skill.kind in ("drag", "push"):
            robot.wait(_REPLAN_DELAY)
        _wait_until_resting(episode)
    robot.wait(_SETTLING_TIME)


def _wait_until_resting(episode: Episode) -> None:
    """Wait for at most `_REST_TIMEOUT`, so that the oracle does not plan for an object that still rocks or rolls."""
    env, pending_steps = episode.unwrapped_env, 1
    for _ in range(round(_REST_TIMEOUT / STEP_SECONDS) * env.goal.require_release):
        is_resting = all(map(env.world.is_resting, env.goal.target_indices))
        if not (pending_steps := pending_steps - 1 if is_resting else _REST_STEPS):
            return
        episode.robot.wait(STEP_SECONDS)


def _can_retry_from_parking_pose(episode: Episode) -> bool:
    env = episode.unwrapped_env
    is_satisfied = all(condition.is_satisfied(env.world) for condition in env.goal.conditions)
    return bool(episode.skills) and not (is_satisfied or episode.has_skill_control or env.goal.is_continuing)
