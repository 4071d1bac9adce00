"""Lens distortion: the mapping between a camera's raw images and those of an ideal pinhole camera."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from tidygym.camera import Intrinsics
from tidygym.geometry import Array, Vector

DistortionModel = Literal["plumb_bob", "equidistant"]
_INVERSION_ITERATIONS = 20
_FLAT_CURVATURE = 0.002
"""In 1/m: slightly less than one disparity step of a Kinect."""
_BOX_EDGE_MIDPOINTS = np.array([[0, 0.5], [0.5, 0], [1, 0.5], [0.5, 1]])


@dataclass(frozen=True)
class Distortion:
    """`coefficients` are in OpenCV's order. `skew` is the camera matrix's element (0, 1), in pixels."""

    coefficients: tuple[float, ...]
    model: DistortionModel = "plumb_bob"
    skew: float = 0.0


@dataclass(frozen=True)
class Lens:
    """Raw and undistorted images share `intrinsics`. Without `distortion`, every mapping is the identity."""

    intrinsics: Intrinsics
    distortion: Distortion | None = None

    def undistort_image(self, image: Array, interpolate: bool = False) -> Array:
        """Resample the raw `image` (H, W, ...), with 0 outside it. Depth and labels must not be interpolated."""
        if self.distortion is None:
            return image
        return _remap_image(image, _compute_raw_pixels(self.intrinsics, self.distortion), interpolate)

    def distort_image(self, image: Array) -> Array:
        """Resample the undistorted label `image` (H, W) to the raw image's pixels."""
        if self.distortion is None:
            return image
        pixels = np.ascontiguousarray(np.indices(image.shape, np.float32)[::-1].transpose(1, 2, 0))
        return _remap_image(image, _undistort_pixels(pixels, self.intrinsics, self.distortion), False)

    def detect_distortion(self, depth: Array) -> bool | None:
        """Return whether undistortion flattens the planes in `depth` (H, W), in metres, or None without evidence."""
        raw, undistorted = map(_compute_curvatures, (depth, self.undistort_image(depth)))
        is_planar = np.maximum(raw, undistorted) < 30 * _FLAT_CURVATURE
        flattened_count, bent_count = (
            np.count_nonzero(is_planar & (smaller < _FLAT_CURVATURE) & (larger > 3 * _FLAT_CURVATURE))
            for smaller, larger in ((undistorted, raw), (raw, undistorted))
        )
        if max(flattened_count, bent_count) < max(2.5 * min(flattened_count, bent_count), 200):
            return None
        return bool(flattened_count > bent_count)

    def undistort_box(self, box: Vector) -> Array:
        """Map a box x0, y0, x1, y1 from the raw image to the undistorted one."""
        return self._map_box(box, is_raw=True)

    def distort_box(self, box: Vector) -> Array:
        """Map a box x0, y0, x1, y1 from the undistorted image to the raw one."""
        return self._map_box(box, is_raw=False)

    def _map_box(self, box: Vector, is_raw: bool) -> Array:
        bounds = np.asarray(box, float)
        if self.distortion is None:
            return bounds
        # Box coordinates are pixel edges, and the distortion model uses pixel centres.
        midpoints = bounds[:2] + _BOX_EDGE_MIDPOINTS * (bounds[2:] - bounds[:2]) - 0.5
        map_pixels = _undistort_pixels if is_raw else _distort_pixels
        mapped = map_pixels(midpoints[None], self.intrinsics, self.distortion)[0, range(4), [0, 1, 0, 1]]
        return np.clip(mapped + 0.5, 0, (self.intrinsics.width, self.intrinsics.height) * 2)


def _compute_curvatures(depth: Array) -> Array:
    """Return second differences of inverse depth over long baselines, which are 0 on planes without distortion."""
    stride = max(max(depth.shape) // 80, 1)
    inverse_depth = 1 / np.where(depth > 0, depth, np.nan)[::stride, ::stride]
    return np.concatenate(
        [
            np.abs(rows[: -2 * offset] + rows[2 * offset :] - 2 * rows[offset:-offset]).ravel()
            for rows in (inverse_depth, inverse_depth.T)
            for offset in (8, 12, 16)
        ]
    )


def _remap_image(image: Array, source_pixels: Array, interpolate: bool) -> Array:
    import cv2

    interpolation = cv2.INTER_LINEAR if interpolate else cv2.INTER_NEAREST
    source = image if interpolate else image.astype(np.float32)
    return cv2.remap(source, source_pixels.astype(np.float32, copy=False), None, interpolation).astype(
        image.dtype, copy=False
    )


@lru_cache(4)
def _compute_raw_pixels(intrinsics: Intrinsics, distortion: Distortion) -> Array:
    """Return the raw coordinates (H, W, 2) of each undistorted pixel."""
    import cv2

    module = cv2.fisheye if distortion.model == "equidistant" else cv2
    matrix, size = intrinsics.matrix, (intrinsics.width, intrinsics.height)
    u, v = module.initUndistortRectifyMap(
        matrix, np.array(distortion.coefficients), np.eye(3), matrix, size, cv2.CV_32FC1
    )
    return np.dstack([u + distortion.skew * (v - intrinsics.cy) / intrinsics.fy, v]).astype(np.float32)


def _distort_pixels(pixels: Array, intrinsics: Intrinsics, distortion: Distortion) -> Array:
    """Return the raw coordinates of `pixels` (H, W, 2), which are clamped to the undistorted image."""
    import cv2

    return cv2.remap(
        _compute_raw_pixels(intrinsics, distortion),
        pixels.astype(np.float32),
        None,
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _undistort_pixels(raw_pixels: Array, intrinsics: Intrinsics, distortion: Distortion) -> Array:
    """Invert `_distort_pixels` by fixed-point iteration. OpenCV's default of five iterations leaves pixels of error."""
    pixels = raw_pixels.astype(np.float32)
    for _ in range(_INVERSION_ITERATIONS):
        pixels += raw_pixels - _distort_pixels(pixels, intrinsics, distortion)
    return pixels
