"""An episode without its images: the true state and the command of each step, from which any camera can render it."""

from dataclasses import dataclass
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tidygym.demonstrations.disturbances import Disturbances
from tidygym.envs.controls import VelocityControl, validate_action
from tidygym.envs.env import TidyEnv
from tidygym.envs.lerobot_interface import convert_velocity_to_pose, extract_pose_vector
from tidygym.geometry import Array

ROBOT_JOINTS, OBJECT_POSES, FURNITURE_JOINTS = (
    f"true_state.{name}" for name in ("robot", "objects", "furniture")
)
TOOL_POSE, VELOCITY_COMMAND, POSE_COMMAND = "tool_pose", "command.velocity", "command.pose"
PERTURBATION, REWARD, SUCCESS = "perturbation", "next.reward", "next.success"
COLUMN_NAMES = (
    ROBOT_JOINTS,
    OBJECT_POSES,
    FURNITURE_JOINTS,
    TOOL_POSE,
    VELOCITY_COMMAND,
    POSE_COMMAND,
    PERTURBATION,
    REWARD,
    SUCCESS,
)


@dataclass(frozen=True, eq=False)
class Trajectory:
    """`columns` has an array (steps, N) for each of `COLUMN_NAMES`. A row's state precedes its command."""

    seed: int
    columns: dict[str, Array]

    def __len__(self) -> int:
        return len(self.columns[VELOCITY_COMMAND])

    def get_row(self, index: int) -> dict[str, Array]:
        return {name: values[index] for name, values in self.columns.items()}


class TrajectoryRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Records the episode since the last reset, which must have a seed. It adds `disturbances` to the actions."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._tidy_env = cast(TidyEnv, env.unwrapped)
        self.disturbances: Disturbances | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        assert seed is not None
        self._seed, self._rows, self.executed_actions = seed, list[dict[str, Any]](), list[Array]()
        self._observation, info = self.env.reset(seed=seed, options=options)
        return self._observation, info

    def step(self, action: Any) -> Any:
        env, world = self._tidy_env, self._tidy_env.world
        executed_action = command = validate_action(action, env.control.size).astype(np.float32)
        perturbation = np.zeros_like(command)
        if self.disturbances and (offset := self.disturbances.sample_offset(world, len(command))) is not None:
            executed_action = (command + (perturbation := offset)).clip(-1, 1)
        row = {
            ROBOT_JOINTS: world.joint_positions.copy(),
            OBJECT_POSES: world.quaternion_poses.flatten(),
            FURNITURE_JOINTS: world.fixture_joint_positions.copy(),
            TOOL_POSE: extract_pose_vector(env.cell, self._observation),
            VELOCITY_COMMAND: command,
            PERTURBATION: perturbation,
        }
        self._observation, reward, terminated, truncated, info = self.env.step(executed_action)
        self._rows.append(row | {REWARD: [np.float32(reward)], SUCCESS: [bool(info["is_success"])]})
        self.executed_actions.append(executed_action)
        return self._observation, reward, terminated, truncated, info

    def get_trajectory(self) -> Trajectory:
        """Return the recorded steps, of which there must be at least one, under 40 ms control."""
        cell, control = self._tidy_env.cell, self._tidy_env.control
        assert isinstance(control, VelocityControl)
        columns = {name: np.array([row[name] for row in self._rows]) for name in self._rows[0]}
        commands = zip(columns[ROBOT_JOINTS], columns[VELOCITY_COMMAND], strict=True)
        poses = [convert_velocity_to_pose(cell, control, joints, velocity) for joints, velocity in commands]
        return Trajectory(self._seed, columns | {POSE_COMMAND: np.array(poses, np.float32)})
