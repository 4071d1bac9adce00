"""The input of storage detection: a point cloud from a single camera view."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numba import njit

from tidygym.camera import Frame, Intrinsics, compute_level_from_camera
from tidygym.errors import InputError
from tidygym.geometry import Array, invert_transform
from tidygym.perception.depth_encodings import find_far_plane
from tidygym.perception.gravity import estimate_up_direction
from tidygym.perception.range_image import RangeImage, convert_depth_to_points
from tidygym.perception.viewpoints import estimate_input_from_camera

_MIN_POINTS = 200
_DENSE_POINT_COUNT = 640 * 480


@dataclass(frozen=True, eq=False)
class Scan:
    """`points` (N, 3) float32 in OpenCV's camera frame. `known_pose` is `world_from_camera` with z up, if known.

    `camera_from_input` is the transform that was applied to an input point cloud. `source_image` is the depth
    image that `points` were subsampled from.
    """

    points: Array
    known_pose: Array | None = None
    camera_from_input: Array = field(default_factory=lambda: np.eye(4))
    source_image: tuple[Array, Intrinsics] | None = field(default=None, repr=False)

    @classmethod
    def of_depth(cls, depth: Array, intrinsics: Intrinsics, known_pose: Array | None = None) -> Scan:
        """Create a scan from `depth` (H, W) in metres. Zero, NaN, infinity and a far plane are missing readings."""
        if depth.shape != (intrinsics.height, intrinsics.width):
            raise InputError(f"the depth image has shape {depth.shape}, which does not match {intrinsics}")
        source_image = np.asarray(depth, np.float32), intrinsics
        points = _remove_far_plane(convert_depth_to_points(*source_image))
        return cls(points, known_pose, source_image=source_image)

    @classmethod
    def from_frame(cls, frame: Frame) -> Scan:
        return cls.of_depth(frame.depth, frame.intrinsics, frame.world_from_camera)

    @classmethod
    def from_point_cloud(cls, points: Array, is_z_up: bool = False, viewpoint: Array | None = None) -> Scan:
        """Create a scan from `points` (N, 3) in metres, with the camera at the origin or at `viewpoint` (4, 4).

        Unless `is_z_up`, the axis convention is inferred by `estimate_input_from_camera`.
        """
        points = _filter_valid_points(np.asarray(points, np.float32))
        input_from_camera = estimate_input_from_camera(points, is_z_up, viewpoint)
        pose = input_from_camera.astype(np.float32)
        camera_points = _remove_far_plane((points - pose[:3, 3]) @ pose[:3, :3])
        return cls(camera_points, input_from_camera if is_z_up else None, invert_transform(input_from_camera))

    @property
    def is_empty(self) -> bool:
        return len(self.points) < _MIN_POINTS

    def compute_dense_points(self) -> Array:
        """Return the camera-frame points (N, 3) at up to about VGA resolution, for parts as small as handles."""
        if self.source_image:
            return convert_depth_to_points(*self.source_image, _DENSE_POINT_COUNT)
        return self.points[:: max(round(len(self.points) / _DENSE_POINT_COUNT), 1)]

    @cached_property
    def image(self) -> RangeImage:
        return RangeImage.from_points(self.points)

    @cached_property
    def world_from_camera(self) -> Array:
        """`known_pose`, or else a gravity-aligned pose estimated from the points, with its origin at the camera."""
        return (
            compute_level_from_camera(estimate_up_direction(self.image))
            if self.known_pose is None
            else self.known_pose
        )


def _remove_far_plane(points: Array) -> Array:
    far_plane = find_far_plane(points[:, 2])
    return points if far_plane == np.inf else points[points[:, 2] < far_plane]


@njit(cache=True)
def _filter_valid_points(points: Array) -> Array:
    """Return `points` without those that files mark as missing: NaN, infinity, the largest float, or the origin."""
    valid, count = np.empty((len(points), 3), np.float32), 0
    for i in range(len(points)):
        valid[count, 0], valid[count, 1], valid[count, 2] = points[i, 0], points[i, 1], points[i, 2]
        count += 1e-9 < abs(points[i, 0]) + abs(points[i, 1]) + abs(points[i, 2]) < 1e9
    return valid[:count]
