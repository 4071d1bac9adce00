"""Frames and intrinsics of an RGB-D camera, simulated or real.

Camera axes follow OpenCV. Pixel centres have integer coordinates. Depth is measured along the optical axis, in
metres; 0 marks a missing measurement.
"""

import re
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

import numpy as np
from numba import njit

from tidygym.errors import InputError, check_choice, check_image_size
from tidygym.geometry import Array, Vector, invert_transform, make_look_at_pose, transform_points

CameraLink = Literal["world", "platform", "tool"]
_MAX_CAMERA_DISTANCE = 50.0  # m; it rejects millimetres
_MIN_PROJECTED_DEPTH = 1e-3  # m; a point behind the camera is projected at this depth


@dataclass(frozen=True)
class Intrinsics:
    """Pinhole camera parameters, in pixels."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def resize(self, size: tuple[int, int]) -> Intrinsics:
        """Return the intrinsics for `size` (width, height). A different aspect ratio crops instead of stretching."""
        check_image_size(size)
        width, height = map(int, size)
        scale = max(width / self.width, height / self.height)
        cx = (self.cx - (self.width - 1) / 2) * scale + (width - 1) / 2
        cy = (self.cy - (self.height - 1) / 2) * scale + (height - 1) / 2
        return Intrinsics(width, height, self.fx * scale, self.fy * scale, cx, cy)

    def unproject_depth(self, depth: Array) -> Array:
        """Return the camera-frame points (H, W, 3) of `depth` (H, W)."""
        x = ((np.arange(self.width) - self.cx) / self.fx).astype(depth.dtype)
        y = ((np.arange(self.height) - self.cy) / self.fy).astype(depth.dtype)
        return np.stack([x * depth, y[:, None] * depth, depth], axis=-1)

    def project_points(self, points: Array) -> Array:
        """Return the pixel coordinates (..., 2) of camera-frame `points` (..., 3) with z > 0."""
        return points[..., :2] / points[..., 2:] * (self.fx, self.fy) + (self.cx, self.cy)


@dataclass(frozen=True)
class CameraSpec:
    """A simulated camera whose pose, `link_from_camera`, is a 4 × 4 matrix. It is stored flattened.

    `link` is the world, the robot's platform, or the tool frame, which has its origin between the fingertips and z
    along the approach. `sensor` is a preset's name or a sensor file, and `intrinsics` replaces that sensor's. By
    default both are those of the cell's camera.
    """

    name: str
    link_from_camera: tuple[float, ...]
    link: CameraLink = "world"
    sensor: str | None = None
    intrinsics: Intrinsics | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w-]+", self.name):
            raise InputError(f"a camera's name must consist of letters, digits, _ and -, not {self.name!r}")
        check_choice(f"link of camera {self.name!r}:", self.link, get_args(CameraLink))
        if self.name != "cell":
            object.__setattr__(self, "link_from_camera", _flatten_pose(self.name, self.link_from_camera))
        elif len(self.link_from_camera):
            raise InputError("the camera name 'cell' is reserved for the cell's own camera; choose another")

    @classmethod
    def from_target(
        cls,
        name: str,
        position: Vector,
        target: Vector,
        link: CameraLink = "world",
        sensor: str | None = None,
    ) -> CameraSpec:
        """Create a camera at `position` that faces `target`, both in the frame of `link`.

        The image's top is towards +z of that frame, or towards -y of the tool frame.
        """
        if np.shape(position) != (3,) or np.shape(target) != (3,) or np.array_equal(position, target):
            raise InputError(f"camera {name!r} needs a position and a different target, each as (x, y, z)")
        level_from_link = np.eye(4)[[0, 2, 1, 3]] * (1, -1, 1, 1) if link == "tool" else np.eye(4)
        pose = make_look_at_pose(level_from_link[:3, :3] @ position, level_from_link[:3, :3] @ target)
        return cls(name, tuple((level_from_link.T @ pose).ravel()), link, sensor)

    @property
    def pose(self) -> Array | None:
        """`link_from_camera` (4, 4), or None for the cell's camera, whose pose is the scene's."""
        return np.reshape(self.link_from_camera, (4, 4)) if self.link_from_camera else None


def _flatten_pose(name: str, values: object) -> tuple[float, ...]:
    try:
        pose = np.array(values, float).reshape(4, 4)
    except TypeError, ValueError:
        raise InputError(f"the pose of camera {name!r} must be a 4 × 4 matrix, not {values!r}") from None
    rotation = pose[:3, :3]
    is_rigid = np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3) and np.allclose(pose[3], (0, 0, 0, 1))
    if not (is_rigid and np.linalg.det(rotation) > 0 and np.abs(pose[:3, 3]).max() <= _MAX_CAMERA_DISTANCE):
        raise InputError(
            f"the pose of camera {name!r} must be a rotation and a translation in metres, of at most "
            f"{_MAX_CAMERA_DISTANCE:g}, with (0, 0, 0, 1) as its last row"
        )
    return tuple(pose.ravel().tolist())


CELL_CAMERA = CameraSpec("cell", ())


@dataclass(frozen=True, eq=False)
class Frame:
    """One capture: `rgb` (H, W, 3) uint8 and `depth` (H, W) float32, registered to each other.

    `is_rectified` states that lens distortion has been removed, so that it is not removed a second time.
    """

    rgb: Array
    depth: Array
    intrinsics: Intrinsics
    world_from_camera: Array
    is_rectified: bool = False

    @classmethod
    def of_photo(cls, rgb: Array) -> Frame:
        """Create a frame without depth from `rgb` (H, W, 3), assuming a Kinect's field of view."""
        height, width = rgb.shape[:2]
        focal_length = 0.9 * max(width, height)
        intrinsics = Intrinsics(width, height, focal_length, focal_length, (width - 1) / 2, (height - 1) / 2)
        return cls(rgb, np.broadcast_to(np.float32(0), (height, width)), intrinsics, np.eye(4))

    @property
    def has_pose(self) -> bool:
        """Whether the camera pose is known. If not, `world_from_camera` is the identity."""
        return not np.array_equal(self.world_from_camera, np.eye(4))

    def check_images(self) -> None:
        """Raise `InputError` unless `rgb` and `depth` have valid dtypes and the size of `intrinsics`."""
        shape = (self.intrinsics.height, self.intrinsics.width)
        if self.rgb.dtype != np.uint8 or self.rgb.shape != (*shape, 3) or self.depth.shape != shape:
            raise InputError(
                f"a frame of {shape[1]} × {shape[0]} needs uint8 colour of shape {(*shape, 3)} and depth of shape "
                f"{shape}, not {self.rgb.dtype} {self.rgb.shape} and {self.depth.shape}"
            )
        if self.depth.dtype.kind != "f":
            raise InputError(f"frame depth must be in metres with a float dtype, not {self.depth.dtype}")

    def unproject_pixels(self, rows: Array, columns: Array) -> Array:
        """Return the camera-frame points (..., 3) of the pixels at `rows` and `columns`."""
        intrinsics, z = self.intrinsics, self.depth[rows, columns]
        return np.stack(
            [(columns - intrinsics.cx) / intrinsics.fx * z, (rows - intrinsics.cy) / intrinsics.fy * z, z],
            axis=-1,
        )

    def compute_world_points(self) -> Array:
        """Return the world points (N, 3) of the pixels with valid depth."""
        return _unproject_to_world(self.depth, np.linalg.inv(self.intrinsics.matrix), self.world_from_camera)

    def compute_point_map(self) -> Array:
        """Return the world point (H, W, 3) of each pixel. That of an invalid depth is the camera's position."""
        return transform_points(self.world_from_camera, self.intrinsics.unproject_depth(self.depth))

    def compute_gaps(self, points: Array) -> Array:
        """Return the metres (N,) from each of the world `points` (N, 3) to the surface that is measured behind it.

        A gap is positive if the camera saw through the point, and negative if a surface hides the point. It is NaN
        outside the image and where the depth is invalid.
        """
        intrinsics = self.intrinsics
        return _compute_depth_gaps(
            np.ascontiguousarray(self.depth),
            np.array([intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy], float),
            invert_transform(self.world_from_camera),
            np.ascontiguousarray(points, float),
        )


@njit(cache=True)
def _compute_depth_gaps(depth: Array, pinhole: Array, camera_from_world: Array, points: Array) -> Array:
    gaps, m = np.full(len(points), np.nan), camera_from_world
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        distance = max(m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3], _MIN_PROJECTED_DEPTH)
        u = np.rint((m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]) / distance * pinhole[0] + pinhole[2])
        v = np.rint((m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]) / distance * pinhole[1] + pinhole[3])
        if 0 <= u < depth.shape[1] and 0 <= v < depth.shape[0] and depth[int(v), int(u)] > 0:
            gaps[index] = depth[int(v), int(u)] - distance
    return gaps


@njit(cache=True)
def _unproject_to_world(depth: Array, inverse_intrinsics: Array, world_from_camera: Array) -> Array:
    m, points, point_count = world_from_camera, np.empty((depth.size, 3)), 0
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            z = depth[v, u]
            if z > 0:
                x = (inverse_intrinsics[0, 0] * u + inverse_intrinsics[0, 2]) * z
                y = (inverse_intrinsics[1, 1] * v + inverse_intrinsics[1, 2]) * z
                for axis in range(3):
                    points[point_count, axis] = m[axis, 0] * x + m[axis, 1] * y + m[axis, 2] * z + m[axis, 3]
                point_count += 1
    return points[:point_count]


class Camera(Protocol):
    def capture(self) -> Frame:
        """Return a frame whose exposure started after this call."""
        ...


def compute_level_from_camera(up: Array) -> Array:
    """Return the rotation (4, 4) from camera axes to a frame with x right, y forward and z along `up`.

    `up` (3,) is given in camera axes.
    """
    up = up / np.linalg.norm(up)
    # Forward follows the optical axis or, if that is nearly vertical, the image's up direction.
    right = np.cross((0.0, 0.0, 1.0) if abs(up[2]) < 0.99 else (0.0, up[2], 0.0), up)
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(up, right), up
    return pose
