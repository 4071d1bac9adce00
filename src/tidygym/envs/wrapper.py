"""The outermost wrapper that `gym.make` applies. Stored `EnvSpec`s refer to it by module and name."""

from collections.abc import Callable
from typing import Any, cast

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

from tidygym import DefaultStepLimit
from tidygym.envs.env import TidyEnv
from tidygym.envs.goal_env import GoalEnv
from tidygym.envs.spec_options import encode_options
from tidygym.geometry import Array


class TidyWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Applies the settings that depend on what `gym.make` does after it has called the entry point.

    It makes the spec serialisable, selects the step limit of primitive control and exposes `compute_reward`.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        unwrapped_env = cast(TidyEnv, env.unwrapped)
        assert unwrapped_env.spec is not None
        # This must precede any read of `env.spec`, since each wrapper caches a copy.
        unwrapped_env.spec.kwargs = encode_options(unwrapped_env.spec.kwargs, type(unwrapped_env.task))
        # `gym.make_vec(env.spec)` must apply the spec's wrappers, so it falls back to Gymnasium's vector environment.
        unwrapped_env.spec.vector_entry_point = None
        if unwrapped_env.control_name == "primitive":
            assert env.spec is not None
            step_limit = env.spec.max_episode_steps
            if isinstance(env, TimeLimit) and isinstance(step_limit, DefaultStepLimit):
                env = TimeLimit(env.env, unwrapped_env.task.max_skills)
            else:
                unwrapped_env.max_skills = step_limit
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    @property
    def compute_reward(self) -> Callable[..., Array]:
        """`GoalEnv.compute_reward`, which SB3's `check_env` calls on the outermost wrapper. Other envs lack it."""
        return cast(GoalEnv, self.unwrapped).compute_reward
