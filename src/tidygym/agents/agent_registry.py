"""Resolve the value of `--agent` to a policy: a built-in name, MODULE:CLASS, or the path of a trained model."""

from pathlib import Path
from typing import Any

import numpy as np

from tidygym.agents.baseline_policies import IdlePolicy, OraclePolicy, RandomPolicy
from tidygym.agents.episode import Episode
from tidygym.agents.learned.lerobot_policy import LeRobotPolicy, find_lerobot_checkpoint, load_lerobot_policy
from tidygym.agents.learned.model import BUNDLED_MODELS, OnnxPolicy, is_sb3_file, load_policy
from tidygym.agents.learned.sb3_policy import Sb3Policy, load_sb3_policy
from tidygym.agents.policy import Policy, uses_camera
from tidygym.agents.user_policy import UserPolicy, is_class_reference, load_user_policy
from tidygym.errors import InputError


def _create_random_policy(episode: Episode) -> Policy:
    return RandomPolicy(episode.unwrapped_env.control.size, np.random.default_rng([episode.seed, 1]))


def _create_idle_policy(episode: Episode) -> Policy:
    if episode.has_skill_control:
        return IdlePolicy(None)
    opening = episode.actions[-1][-1] if episode.actions else 1.0
    return IdlePolicy(np.append(np.zeros(episode.unwrapped_env.control.size - 1), opening))


def _create_scripted_policy(episode: Episode, is_naive: bool = False) -> Policy:
    from tidygym.agents.scripted.policy import NaivePolicy, ScriptedPolicy  # perception is slow to import

    env = episode.unwrapped_env
    if env.task.hint is None and not env.world.scene.volumes:
        raise InputError(
            f"the scripted agent has no policy for the goal of {type(env.task).__name__}: "
            'set the task\'s hint to "picture", and pass the target poses to its Goal'
        )
    return NaivePolicy() if is_naive else ScriptedPolicy()


_POLICY_FACTORIES = {
    "oracle": lambda _: OraclePolicy(),
    "random": _create_random_policy,
    "idle": _create_idle_policy,
    "scripted": _create_scripted_policy,
    "naive": lambda episode: _create_scripted_policy(episode, is_naive=True),
}
AGENT_NAMES = (*_POLICY_FACTORIES, *BUNDLED_MODELS)


def create_policy(agent: str, episode: Episode) -> Policy:
    """Return the policy that `agent` names. Raise `InputError` if it cannot run in `episode`."""
    if agent in _POLICY_FACTORIES:
        return _POLICY_FACTORIES[agent](episode)
    assert episode.env.spec is not None
    env, env_id = episode.unwrapped_env, episode.env.spec.id
    policy = _load_agent(agent, env_id)
    if isinstance(policy, Sb3Policy | LeRobotPolicy):
        policy.bind_spaces(episode.env)
    elif isinstance(policy, OnnxPolicy):
        if policy.reads_frames:
            return create_camera_policy(policy, env_id)
        policy.merge_env_options(env_id, {"obs_mode": env.obs_mode, "control": env.control_name})
        policy.check_spaces(episode.env)
    return policy


def create_camera_policy(model: OnnxPolicy, env_id: str) -> Policy:
    """Return the policy of a `model` that `reads_frames`. Raise `InputError` if it is for another environment."""
    # Perception is slow to import.
    from tidygym.agents.learned.generalist.policy import GeneralistPolicy
    from tidygym.agents.learned.visual_policy import VisualPolicy

    model.merge_env_options(env_id, {})
    return GeneralistPolicy(model) if model.is_generalist else VisualPolicy(model)


def resolve_env_options(agent: str, env_id: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return the `gym.make` arguments for `agent`: `options`, plus those that its model or class specifies."""
    if agent in _POLICY_FACTORIES:
        return options
    return _load_agent(agent, env_id).merge_env_options(env_id, options)


def has_camera_policy(agent: str, env_id: str) -> bool:
    """Return whether `agent` receives camera frames in place of the environment's observations."""
    if agent in _POLICY_FACTORIES:
        return agent not in ("oracle", "random", "idle")
    policy = _load_agent(agent, env_id)
    return policy.reads_frames if isinstance(policy, OnnxPolicy) else uses_camera(policy)


def find_agent_file(agent: str, env_id: str) -> Path | None:
    """Return the model or source file that defines `agent`, or None for a built-in agent."""
    return None if agent in AGENT_NAMES else _load_agent(agent, env_id).path


def _load_agent(agent: str, env_id: str) -> OnnxPolicy | Sb3Policy | LeRobotPolicy | UserPolicy:
    if is_class_reference(agent):
        return load_user_policy(agent)
    if agent not in BUNDLED_MODELS and not Path(agent).exists():
        raise InputError(
            f"unknown agent {agent!r}; choose from {', '.join(map(repr, AGENT_NAMES))}, or pass MODULE:CLASS "
            "or a trained model's path"
        )
    if is_sb3_file(agent):
        return load_sb3_policy(Path(agent))
    if agent not in BUNDLED_MODELS and (checkpoint := find_lerobot_checkpoint(Path(agent))):
        return load_lerobot_policy(checkpoint)
    return load_policy(agent, env_id.rpartition(":")[2])


def make_agent_path_absolute(agent: str) -> str:
    """Return `agent`, as an absolute path if it is a model's path."""
    return agent if agent in AGENT_NAMES or is_class_reference(agent) else str(Path(agent).absolute())
