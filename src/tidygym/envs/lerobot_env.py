"""The environment that LeRobot's commands make. Importing this module registers it under the module's name.

LeRobot imports the part of an unregistered id that precedes any slash, so that name also works in its workers.
"""

from typing import Any, cast

import gymnasium as gym
import numpy as np

from tidygym.envs.env import TidyEnv
from tidygym.envs.lerobot_interface import ActionForm, LeRobotInterface, select_images
from tidygym.envs.registry import make_registered_env
from tidygym.geometry import Array

GYM_ID = __name__


class LeRobotEnv(gym.Env[dict[str, Any], Array]):
    """The task `env_id` with the observations "pixels" and "agent_pos". `options` are passed to `gym.make`.

    LeRobot counts an episode as a success if `is_success` holds in any step, so it is reported only in the last.
    """

    metadata = {"render_modes": [], "render_fps": TidyEnv.metadata["render_fps"]}  # noqa: RUF012

    def __init__(self, env_id: str, options: dict[str, Any], action_form: ActionForm = "velocity") -> None:
        self._env = make_registered_env(env_id, **{"obs_mode": "rgb"} | options)
        self.interface = LeRobotInterface(cast(TidyEnv, self._env.unwrapped), action_form)
        assert self._env.spec is not None
        self._max_episode_steps = self._env.spec.max_episode_steps  # LeRobot reads this attribute
        self.task, self.task_description = env_id, ""
        image_spaces = select_images(cast(gym.spaces.Dict, self._env.observation_space).spaces, "rgb")
        self.observation_space = gym.spaces.Dict(
            pixels=gym.spaces.Dict(image_spaces, sort_keys=False),
            agent_pos=gym.spaces.Box(-np.inf, np.inf, (len(self.interface.state_names),), np.float32),
        )
        limit = 1.0 if action_form == "velocity" else np.inf
        self.action_space = gym.spaces.Box(-limit, limit, self._env.action_space.shape, np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self._observation, info = self._env.reset(seed=seed, options=options)
        self.task_description = info["instruction"]
        return self.interface.convert_observation(self._observation), info | {"is_success": False}

    def step(self, action: Array) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        env_action = self.interface.convert_action(action, self._observation)
        self._observation, reward, terminated, truncated, info = self._env.step(env_action)
        info["is_success"] = bool(info["is_success"] and (terminated or truncated))
        info["metrics"] = {"goal_completion": info["goal_completion"]}
        observation = self.interface.convert_observation(self._observation)
        return observation, float(reward), terminated, truncated, info

    def close(self) -> None:
        self._env.close()


# LeRobot reads `task_description` from the outermost object, so no wrapper may be applied.
gym.register(GYM_ID, f"{__name__}:LeRobotEnv", order_enforce=False, disable_env_checker=True)
