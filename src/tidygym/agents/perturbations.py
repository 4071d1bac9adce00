"""Inject a real cell's disturbances into a simulation: calibration error and a forced drop."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tidygym.camera import Camera, Frame
from tidygym.errors import check_range
from tidygym.geometry import Array
from tidygym.physics.world import World

_MAX_TRANSLATION_ERROR = 0.1  # m; a larger value is probably in the wrong unit
_MAX_ROTATION_ERROR = 0.2  # rad; likewise
_DROP_DISTANCE_RANGE = (0.02, 0.08)  # m carried before the drop: clear of the support, short of the target
_OPEN_STEP_COUNT = 6  # for which the fingers are forced open, until the object has left them
_DROP_SPEED = 0.1  # m/s, horizontal, so that the object lands away from its initial pose


@dataclass(frozen=True)
class PerturbationConfig:
    """The disturbances of an episode.

    The reported camera pose is off by exactly `translation_error` metres and `rotation_error` radians, in random
    directions. With `force_drop`, the first carried object is ejected from the gripper. `true_masks` removes a
    disturbance: a camera policy receives the simulator's masks and classes in place of the detector's.
    """

    translation_error: float = 0.0
    rotation_error: float = 0.0
    force_drop: bool = False
    true_masks: bool = False

    def __post_init__(self) -> None:
        check_range("the calibration error in metres", self.translation_error, 0, _MAX_TRANSLATION_ERROR)
        check_range("the calibration error in radians", self.rotation_error, 0, _MAX_ROTATION_ERROR)

    def perturb_camera(self, camera: Camera, rng: np.random.Generator) -> Camera:
        """Wrap `camera` so that its frames report a pose with the calibration error."""
        from scipy.spatial.transform import Rotation

        directions = rng.normal(size=(2, 3))
        translation, rotation_vector = (
            directions
            / np.linalg.norm(directions, axis=1, keepdims=True)
            * [[self.translation_error], [self.rotation_error]]
        )
        pose_error = np.eye(4)
        pose_error[:3, :3], pose_error[:3, 3] = Rotation.from_rotvec(rotation_vector).as_matrix(), translation
        return _MiscalibratedCamera(camera, pose_error)


@dataclass(frozen=True, eq=False)
class _MiscalibratedCamera:
    camera: Camera
    pose_error: Array

    def capture(self) -> Frame:
        frame = self.camera.capture()
        return replace(frame, world_from_camera=frame.world_from_camera @ self.pose_error)


class DropPerturbation:
    """Opens the gripper and pushes the held object, once per episode. Call it after each step."""

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self._world = world
        self._drop_distance = rng.uniform(*_DROP_DISTANCE_RANGE)
        self._heading = rng.uniform(0, 2 * math.pi)
        self._grasp_position: Array | None = None
        self._steps_since_drop = 0

    def __call__(self) -> None:
        world = self._world
        if self._steps_since_drop:
            self._steps_since_drop += 1
            if self._steps_since_drop < _OPEN_STEP_COUNT:
                world.force_gripper_open()
            return
        if (held_index := world.find_grasped_object()) is None:
            self._grasp_position = None
        elif self._grasp_position is None:
            self._grasp_position = world.tip_position
        elif math.dist(world.tip_position, self._grasp_position) > self._drop_distance:
            self._steps_since_drop = 1
            world.force_gripper_open()
            world.set_linear_velocity(
                held_index, _DROP_SPEED * np.array([math.cos(self._heading), math.sin(self._heading), 0])
            )
