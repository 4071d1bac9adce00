"""Observations and actions in LeRobot's layout. Data sets, LeRobot's rollouts and `evaluate` all use this one."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np

from tidygym.cell import Cell
from tidygym.envs.controls import VelocityControl
from tidygym.envs.env import TidyEnv
from tidygym.errors import InputError, check_choice
from tidygym.geometry import Array

ActionForm = Literal["velocity", "pose"]
GOAL_IMAGE_NAME = "goal"
STATE, ACTION, IMAGE_PREFIX = "observation.state", "action", "observation.images."
"""LeRobot's names of the features that a policy reads and predicts."""
_GOAL_VECTOR_NAMES = {
    "desired_goal": ("goal_x", "goal_y", "goal_z"),
    "goal_pixel": ("goal_column", "goal_row"),
    "goal_region": ("goal_x", "goal_y", "goal_width", "goal_length"),
}
"""The goal entries that neither an image nor the instruction contains. They extend the state vector."""


class LeRobotInterface:
    """Converts the observations and actions of `env`, which must have colour images and 40 ms control."""

    def __init__(self, env: TidyEnv, action_form: ActionForm = "velocity") -> None:
        check_choice("action form", action_form, get_args(ActionForm))
        _check_env_supported(env)
        assert isinstance(env.control, VelocityControl)
        self.action_form, self._cell, self._control = action_form, env.cell, env.control
        spaces: Any = env.observation_space
        self._goal_keys = [key for key in _GOAL_VECTOR_NAMES if key in spaces.spaces]
        goal_names = [name for key in self._goal_keys for name in _GOAL_VECTOR_NAMES[key]]
        self.pose_names = ["x", "y", "z", *env.cell.wrist.joint_names, "opening"]
        self.state_names = self.pose_names + goal_names
        axes = ["motor_1", "motor_2", "motor_3"] if env.control_name == "joint" else self.pose_names[:3]
        self.velocity_names = [f"{name}_velocity" for name in (*axes, *env.cell.wrist.joint_names)]
        self.velocity_names.append("gripper")

    @property
    def action_names(self) -> list[str]:
        return self.pose_names if self.action_form == "pose" else self.velocity_names

    def create_state(self, pose_vector: Array, observation: Mapping[str, Array]) -> Array:
        """Return `pose_vector` followed by the goal vectors of `observation`, in the order of `state_names`."""
        return np.concatenate([pose_vector, *(observation[key] for key in self._goal_keys)], dtype=np.float32)

    def convert_observation(self, observation: Mapping[str, Array]) -> dict[str, Any]:
        """Return the entries "pixels", with the colour image of each camera, and "agent_pos"."""
        return {
            "pixels": select_images(observation, "rgb"),
            "agent_pos": self.create_state(extract_pose_vector(self._cell, observation), observation),
        }

    def convert_action(self, action: Array, observation: Mapping[str, Array]) -> Array:
        """Return the environment's action for `action`, which has this interface's form."""
        if self.action_form == "velocity":
            return action
        return convert_pose_to_velocity(
            self._cell, self._control, extract_pose_vector(self._cell, observation), action
        )


def select_images(observation: Mapping[str, Any], kind: Literal["rgb", "depth"]) -> dict[str, Any]:
    """Return the entries of `kind` by camera name. A goal image comes last, as `GOAL_IMAGE_NAME`."""
    images = {
        key.partition("_")[2] or "cell": observation[key]
        for key in sorted(observation)
        if key.partition("_")[0] == kind
    }
    return images | ({GOAL_IMAGE_NAME: observation[key]} if (key := f"goal_{kind}") in observation else {})


def extract_pose_vector(cell: Cell, observation: Mapping[str, Array]) -> Array:
    """Return the fingertips' position, the angle of each wrist joint and the opening, from an observation."""
    axes = list(cell.wrist.axis_indices)
    angle_indices = [3 + axes.index(name) for name in cell.wrist.joint_names]
    return observation["observation"][[0, 1, 2, *angle_indices, 3 + len(axes)]]


def convert_velocity_to_pose(cell: Cell, control: VelocityControl, joints: Array, velocity: Array) -> Array:
    """Return the pose vector that the action `velocity` commands at `joints`, which include the two fingers."""
    command = control.decode(velocity, joints)
    target_joints = joints[:-2] + command[:-1]
    return np.concatenate([cell.compute_pose(target_joints).position, target_joints[3:], command[-1:]])


def convert_pose_to_velocity(cell: Cell, control: VelocityControl, current: Array, target: Array) -> Array:
    """Return the action that moves from the pose vector `current` towards `target`, within the speed limits."""
    joints, target_joints = (_solve_joints(cell, vector) for vector in (current, target))
    return control.encode(np.append(target_joints - joints, target[-1]), joints)


def _solve_joints(cell: Cell, pose_vector: Array) -> Array:
    joints = np.append(np.zeros(3), pose_vector[3:-1])
    joints[:3] = pose_vector[:3] - cell.compute_pose(joints).position
    return joints


def _check_env_supported(env: TidyEnv) -> None:
    options = env.image_options
    if env.control_name == "primitive":
        raise InputError(
            "LeRobot requires a constant frame rate: control must be cartesian or joint, not primitive"
        )
    if env.obs_mode not in ("rgb", "rgbd"):
        raise InputError(f"LeRobot requires colour images: obs_mode must be rgb or rgbd, not {env.obs_mode}")
    if options.segmentation or options.point_cloud:
        raise InputError("the LeRobot format has no entries for segmentation or point_cloud")
    for name in (camera.name for camera in options.cameras):
        if name == GOAL_IMAGE_NAME or name.endswith("_depth"):
            raise InputError(f"in the LeRobot format, the camera name {name!r} is reserved; choose another")
