"""The features of a frame in a LeRobot data set.

A LeRobot policy reads every feature whose name starts with "observation", and predicts those that start with
"action". True state, calibration and the second action form therefore have other names.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tidygym.camera import Intrinsics
from tidygym.demonstrations.trajectory import POSE_COMMAND, TOOL_POSE, VELOCITY_COMMAND
from tidygym.envs.env import TidyEnv
from tidygym.envs.lerobot_interface import (
    ACTION,
    IMAGE_PREFIX,
    STATE,
    ActionForm,
    LeRobotInterface,
    select_images,
)
from tidygym.geometry import Array, convert_matrix_to_pose

DONE = "next.done"


@dataclass(frozen=True)
class EpisodeHeader:
    """`names` has the names of the components of some vector features."""

    instruction: str
    names: dict[str, list[str]]


class CalibratedCamera(Protocol):
    @property
    def intrinsics(self) -> Intrinsics: ...

    @property
    def world_from_camera(self) -> Array: ...


class FrameLayout:
    """Builds the frames of `env`'s task and cameras, from simulated or from real data."""

    def __init__(self, env: TidyEnv, action_form: ActionForm) -> None:
        self.interface = interface = LeRobotInterface(env, action_form)
        self._action_column = POSE_COMMAND if action_form == "pose" else VELOCITY_COMMAND
        self.vector_names = {
            STATE: interface.state_names,
            ACTION: interface.action_names,
            VELOCITY_COMMAND: interface.velocity_names,
            POSE_COMMAND: interface.pose_names,
        }
        for camera in env.image_options.cameras:
            self.vector_names[f"calibration.{camera.name}.intrinsics"] = ["fx", "fy", "cx", "cy"]
            self.vector_names[f"calibration.{camera.name}.pose"] = ["x", "y", "z", "qx", "qy", "qz", "qw"]

    def create_frame(
        self,
        row: Mapping[str, Array],
        observation: Mapping[str, Array],
        cameras: Mapping[str, CalibratedCamera],
        is_last: bool,
    ) -> dict[str, Array]:
        """Return the images and the goal of `observation`, the calibration of `cameras`, and the vectors of `row`.

        `row` must have `TOOL_POSE` and both commands. Depth images are (H, W, 1) float32, in metres.
        """
        frame = {IMAGE_PREFIX + name: image for name, image in select_images(observation, "rgb").items()}
        for name, depth in select_images(observation, "depth").items():
            frame[f"{IMAGE_PREFIX}{name}_depth"] = depth[0, :, :, None]
        frame[STATE] = self.interface.create_state(row[TOOL_POSE], observation)
        frame[ACTION], frame[DONE] = row[self._action_column], np.array([is_last])
        frame |= {name: values for name, values in row.items() if name != TOOL_POSE and values.size}
        for name, camera in cameras.items():
            k, pose = camera.intrinsics, convert_matrix_to_pose(camera.world_from_camera)
            frame[f"calibration.{name}.intrinsics"] = np.array([k.fx, k.fy, k.cx, k.cy], np.float32)
            frame[f"calibration.{name}.pose"] = np.array(pose, np.float32)
        return frame
