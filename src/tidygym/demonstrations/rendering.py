"""Render a trajectory from its true states, without physics, as the frames of a LeRobot episode."""

from collections.abc import Iterator
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tidygym.demonstrations.frames import EpisodeHeader, FrameLayout
from tidygym.demonstrations.trajectory import (
    FURNITURE_JOINTS,
    OBJECT_POSES,
    PERTURBATION,
    ROBOT_JOINTS,
    Trajectory,
)
from tidygym.envs.camera_rig import CameraRig
from tidygym.envs.env import TidyEnv
from tidygym.envs.lerobot_interface import ActionForm
from tidygym.errors import InputError
from tidygym.geometry import Array, convert_poses_to_matrices

_MIN_FURNITURE_JOINTS = 16
"""Columns in a cell with furniture, since a user's model may have doors in any task."""
_INITIAL_POSE_TOLERANCE = 0.002  # m; a settled pile may differ slightly between machines


class _RecordedWorld:
    """The attributes of a `World` that a camera reads."""

    def __init__(self, env: TidyEnv) -> None:
        self.cell, self.scene = env.cell, env.world.scene

    def load_row(self, row: dict[str, Array]) -> None:
        object_poses = row[OBJECT_POSES][: 7 * len(self.scene.objects)].reshape(-1, 7)
        self.poses, self.joint_positions = convert_poses_to_matrices(object_poses), row[ROBOT_JOINTS]
        self.fixture_joint_positions = row[FURNITURE_JOINTS][: len(self.scene.links)]


class TrajectoryRenderer:
    """Renders the images that `env` would observe. The trajectory's seed selects the scene and the sensor noise."""

    def __init__(self, env: gym.Env[Any, Any], action_form: ActionForm) -> None:
        self._env = cast(TidyEnv, env.unwrapped)
        self._layout = FrameLayout(self._env, action_form)
        task, cell, intrinsics = self._env.task, self._env.cell, self._env.intrinsics
        size = (intrinsics.width, intrinsics.height)
        self._rig = CameraRig(self._env.image_options, self._env.obs_mode, size, has_goal_image=False)
        self._world: Any = None
        joint_count = max(task.max_joints, _MIN_FURNITURE_JOINTS * cell.has_furniture)
        self._widths = {OBJECT_POSES: 7 * task.max_objects, FURNITURE_JOINTS: joint_count}

    def render_episode(self, trajectory: Trajectory) -> tuple[EpisodeHeader, Iterator[dict[str, Array]]]:
        """Return the episode's header and its frames, which must be consumed before the next call."""
        env = self._env
        observation, info = env.reset(seed=trajectory.seed)
        self._check_initial_state(trajectory)
        # The rig's cameras keep one world, and so their cached layers.
        self._world = self._world or _RecordedWorld(env)
        self._world.scene = env.world.scene
        names = self._layout.vector_names | {PERTURBATION: self._layout.interface.velocity_names}
        return EpisodeHeader(info["instruction"], names), self._render_frames(trajectory, observation)

    def _render_frames(
        self, trajectory: Trajectory, observation: dict[str, Array]
    ) -> Iterator[dict[str, Array]]:
        columns = trajectory.columns | {"seed": np.full((len(trajectory), 1), trajectory.seed)}
        for name, width in self._widths.items():
            values = columns[name][:, :width]
            columns[name] = np.pad(values, ((0, 0), (0, width - values.shape[1])))
        for index in range(len(trajectory)):
            row = {name: values[index] for name, values in columns.items()}
            self._world.load_row(row)
            if index == 0:  # the reset has observed this step
                self._rig.start_episode(self._world, self._env.sensor, self._env.snapshot().noise_rng)
                cameras = self._rig.get_observation_cameras()
            else:
                observation |= self._rig.capture_images()
            yield self._layout.create_frame(row, observation, cameras, index == len(trajectory) - 1)

    def _check_initial_state(self, trajectory: Trajectory) -> None:
        world, row = self._env.world, trajectory.get_row(0)
        if len(world.scene.links) > self._widths[FURNITURE_JOINTS]:
            raise InputError(
                f"the scene has {len(world.scene.links)} doors and drawers; raise the task's max_joints"
            )
        positions = row[OBJECT_POSES].reshape(-1, 7)[:, :3][row[OBJECT_POSES].reshape(-1, 7).any(axis=1)]
        pairs = ((positions, world.poses[:, :3, 3]), (row[ROBOT_JOINTS], world.joint_positions))
        if not all(a.shape == b.shape and np.allclose(a, b, 0, _INITIAL_POSE_TOLERANCE) for a, b in pairs):
            raise InputError(
                f"seed {trajectory.seed} gives another scene or robot than the recorded one. Only cameras and "
                "appearance may differ, and the task must sample only from `rng`."
            )
