"""The contents of a camera file, and their application to images."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tidygym.camera import Frame, Intrinsics
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.io.lens import Distortion, Lens

DepthEncoding = Literal["linear", "kinect_raw", "sunrgbd"]
_FOV_RANGE_DEGREES = (15, 140)
_MIN_FOCAL_RATIO, _MAX_FOCAL_RATIO = 0.67, 1.5  # fy / fx
_MIN_CENTER_FRACTION, _MAX_CENTER_FRACTION = 0.3, 0.7  # cx / width and cy / height


@dataclass(frozen=True, eq=False)
class Calibration:
    """`pinhole` is (fx, fy, cx, cy) and `size` is (width, height), in pixels. Only `pinhole` is required.

    `distortion` is that of the images that the calibration applies to. `is_rectified` states that they have been
    undistorted already. `z_buffer` is the (near, far) clip range in metres, if depth is an OpenGL depth buffer.
    `raw_calibration` is set if `is_rectified` is only assumed, and describes the camera's raw images.
    """

    pinhole: tuple[float, ...]
    size: tuple[int, int] | None = None
    units_per_metre: float | None = None
    world_from_camera: Array | None = None
    distortion: Distortion | None = None
    is_rectified: bool = False
    depth_encoding: DepthEncoding | None = None
    z_buffer: tuple[float, ...] | None = None
    raw_calibration: Calibration | None = None

    def __post_init__(self) -> None:
        if self.z_buffer and not (
            len(self.z_buffer) == 2 and 0 < self.z_buffer[0] < self.z_buffer[1] < math.inf
        ):
            raise InputError(
                f"the z-buffer's range must be NEAR FAR with 0 < NEAR < FAR, not {self.z_buffer}"
            )

    def get_intrinsics(self, width: int, height: int) -> Intrinsics:
        """Return the intrinsics of a `width` × `height` image. Raise `InputError` if they are implausible."""
        if self.size not in (None, (width, height)):
            raise InputError(
                f"the camera file is for images of size {self.size}, but the image has size {(width, height)}"
            )
        fx, fy, cx, cy = self.pinhole
        prefix = (
            f"intrinsics fx={fx:g} fy={fy:g} cx={cx:g} cy={cy:g} are invalid for a {width} × {height} image"
        )
        if not (0 < fx < math.inf and _MIN_FOCAL_RATIO < fy / fx < _MAX_FOCAL_RATIO):
            raise InputError(
                f"{prefix}: fx and fy must be positive, "
                f"with fy / fx between {_MIN_FOCAL_RATIO} and {_MAX_FOCAL_RATIO}"
            )
        fov_degrees = math.degrees(2 * math.atan(max(width / fx, height / fy) / 2))
        if not _FOV_RANGE_DEGREES[0] < fov_degrees < _FOV_RANGE_DEGREES[1]:
            raise InputError(
                f"{prefix}: the field of view would be {fov_degrees:.0f}°. Specify them in pixels"
            )
        if not all(_MIN_CENTER_FRACTION < x < _MAX_CENTER_FRACTION for x in (cx / width, cy / height)):
            raise InputError(
                f"{prefix}: the principal point is far from the image centre. Are they for another resolution?"
            )
        offset, transposed_offset = (
            math.dist(point, (width / 2, height / 2)) for point in ((cx, cy), (cy, cx))
        )
        if offset > max(4 * transposed_offset, 0.1 * max(width, height)):
            raise InputError(
                f"{prefix}: they are for a {height} × {width} image. Images are rotated as their orientation tag "
                "specifies; give the intrinsics of the rotated image"
            )
        return Intrinsics(width, height, fx, fy, cx, cy)

    def get_lens(self, width: int, height: int) -> Lens:
        return Lens(self.get_intrinsics(width, height), self.distortion)

    def check_image_type(self, depth: Array) -> None:
        """Raise `InputError` if the planes in `depth` (H, W), in metres, contradict an assumed `is_rectified`."""
        if self.raw_calibration is None:
            return
        if self.raw_calibration.get_lens(*depth.shape[::-1]).detect_distortion(depth) == self.is_rectified:
            image_type = "raw" if self.is_rectified else "rectified"
            raise InputError(
                f"the camera file describes both raw and rectified images, and the planes in the depth image suggest "
                f'a {image_type} one. Give --image-type {image_type}, or set "rectified" in the camera file'
            )

    def create_frame(self, rgb: Array, depth: Array) -> Frame:
        """Return the undistorted `Frame` of this camera's images. Its pose is the identity if there is none."""
        if rgb.shape[:2] != depth.shape:
            raise InputError(
                f"the colour image has shape {rgb.shape[:2]} but the depth image has shape {depth.shape}; "
                "depth must be registered to the colour image, at the same size"
            )
        lens = self.get_lens(*rgb.shape[1::-1])
        return Frame(
            lens.undistort_image(rgb, interpolate=True),
            lens.undistort_image(depth),
            lens.intrinsics,
            np.eye(4) if self.world_from_camera is None else self.world_from_camera,
            self.is_rectified or self.distortion is not None,
        )
