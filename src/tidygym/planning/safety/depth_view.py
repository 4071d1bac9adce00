"""A reduced, denoised depth image, and the queries that compare it with geometry."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from tidygym.camera import Frame, Intrinsics
from tidygym.geometry import Array, invert_transform, transform_points
from tidygym.planning.safety.color_evidence import fill_depth_holes, find_contrasting_pixels
from tidygym.planning.safety.wire_cages import fill_wire_cages

MIN_OBSTACLE_HEIGHT = 0.012  # m; lower points may be the table's depth noise
_WIDTH = 320  # pixels; at 1.2 m, the points are then 4 mm apart
_MIN_DEPTH_STEP = 0.03  # m between neighbouring pixels at a silhouette
_MAX_DROPOUT_WIDTH = 4  # pixels without depth that a silhouette or a wire causes
_FOOTPRINT_RESOLUTION = 0.005  # m
_MIN_OVERHANG_GAP = 0.08  # m; a height error of 1 cm causes this much on a shelf that is seen at 7°
_MAX_SUPPORT_GAP = 0.02  # m in front of a point on a shelf, beyond which a surface hides that point
_EDGE_OFFSETS = 0.025 * np.arange(-8, 9)  # m along a shelf's edge, to see past what stands on it
_OCCLUSION_OFFSETS = np.arange(0.012, 0.4, 0.006)
"""Metres behind a silhouette at which occluded space is sampled. The range exceeds the depth of any furniture."""


@dataclass(frozen=True, eq=False)
class DepthView:
    """`depth` (H, W) is 0 where nothing is known. `frame` is its source, at full resolution."""

    depth: Array
    intrinsics: Intrinsics
    world_from_camera: Array
    frame: Frame | None = None

    @classmethod
    def from_frame(cls, frame: Frame) -> DepthView:
        full, stride = frame.intrinsics, max(frame.intrinsics.width // _WIDTH, 1)
        depth = cv2.medianBlur(np.ascontiguousarray(frame.depth[::stride, ::stride], np.float32), 3)
        pinhole = (value / stride for value in (full.fx, full.fy, full.cx, full.cy))
        return cls(
            depth, Intrinsics(depth.shape[1], depth.shape[0], *pinhole), frame.world_from_camera, frame
        )

    def with_depth(self, depth: Array) -> DepthView:
        return replace(self, depth=depth)

    @cached_property
    def min_depth(self) -> Array:
        """The minimum over each pixel's neighbours, which absorbs the sensor's lateral noise."""
        return cv2.erode(self.depth, np.ones((3, 3), np.uint8))

    def compute_points(self, mask: Array) -> Array:
        """Return the world points (N, 3) of the pixels in `mask` (H, W) that have a depth, in row-major order."""
        return self._create_frame(np.where(mask, self.depth, 0)).compute_world_points()

    def _create_frame(self, depth: Array) -> Frame:
        return Frame(np.empty(0, np.uint8), depth, self.intrinsics, self.world_from_camera)

    def compute_fine_points(self, mask: Array) -> Array:
        """Return the unfiltered world points (N, 3) of `frame` in `mask` (H, W), which include wires and thin rims."""
        if (frame := self.frame) is None:
            return self.compute_points(mask)
        mask = _resize_mask(mask, frame)
        depth = fill_depth_holes(frame.depth, frame.rgb, mask) if frame.rgb.size else frame.depth
        return self._unproject_mask(
            replace(frame, depth=fill_wire_cages(depth, mask, frame.intrinsics.fx)), mask
        )

    def compute_contrasting_points(self, is_table: Array) -> Array:
        """Return the unfiltered world points (N, 3) in `is_table` (H, W) whose colour is not the table's."""
        if (frame := self.frame) is None or not frame.rgb.size:
            return np.empty((0, 3))
        return self._unproject_mask(frame, find_contrasting_pixels(frame.rgb, _resize_mask(is_table, frame)))

    def _unproject_mask(self, frame: Frame, mask: Array) -> Array:
        depth = np.where(mask, frame.depth, 0)
        return replace(frame, depth=depth, world_from_camera=self.world_from_camera).compute_world_points()

    def compute_gaps(self, points: Array, depth: Array | None = None) -> Array:
        """Return `Frame.compute_gaps` of `points` (N, 3) for `depth` (H, W), which defaults to `min_depth`."""
        return self._create_frame(self.min_depth if depth is None else depth).compute_gaps(points)

    def find_occluders(self, points: Array) -> Array:
        """Return the measured point (N, 3) on the ray through each of the world `points` (N, 3), or NaN."""
        rays = points - self.world_from_camera[:3, 3]
        fractions = self.compute_gaps(points, self.depth) / (rays @ self.world_from_camera[:3, 2])
        return np.asarray(points + rays * fractions[:, None])

    def is_shadowed(self, point: Array, is_ignored: Array) -> bool:
        """Return whether the world `point` (3,) is in a projector shadow that no pixel of `is_ignored` (H, W) casts.

        The nearer of the surfaces at both ends of a row's gap casts it.
        """
        camera_point = transform_points(invert_transform(self.world_from_camera), point[None])
        column, row = np.rint(self.intrinsics.project_points(camera_point)[0]).astype(int)
        if not 0 <= row < len(self.depth):
            return False
        columns = np.flatnonzero(self.depth[row] > 0)
        index = int(np.searchsorted(columns, column))
        if not 0 < index < len(columns) or columns[index] == column:
            return False
        ends = columns[index - 1 : index + 1]
        return bool(
            np.ptp(ends) > _MAX_DROPOUT_WIDTH and not is_ignored[row, ends[self.depth[row, ends].argmin()]]
        )

    def compute_overhang(self, points: Array, support_height: float, edge_direction: Array) -> float:
        """Return the fraction of the footprint of `points` (N, 3) that is seen to be free at `support_height`.

        A hidden part counts if it is seen to be free on both sides along the shelf's `edge_direction` (3,), and
        supported on neither.
        """
        footprint = np.unique(np.rint(points[:, :2] / _FOOTPRINT_RESOLUTION), axis=0) * _FOOTPRINT_RESOLUTION
        offsets = _EDGE_OFFSETS[:, None, None] * edge_direction * (1, 1, 0)
        samples = np.insert(footprint, 2, support_height, axis=1) + offsets
        gaps = self.compute_gaps(samples.reshape(-1, 3), self.depth).reshape(samples.shape[:2])
        is_free, is_supported = (
            gaps > _MIN_OVERHANG_GAP,
            (gaps > -_MAX_SUPPORT_GAP) & (gaps <= _MIN_OVERHANG_GAP),
        )
        is_flanked = is_free[_EDGE_OFFSETS < 0].any(axis=0) & is_free[_EDGE_OFFSETS > 0].any(axis=0)
        is_overhanging = is_free[_EDGE_OFFSETS == 0] | (is_flanked & ~is_supported.any(axis=0))
        return float(is_overhanging.sum() / max(len(footprint), 1))

    def find_connected_pixels(self, mask: Array, seeds: Array) -> Array:
        """Return the pixels of `mask` (H, W) that a surface without a depth step connects to those of `seeds`."""
        kernel = np.ones((3, 3), np.uint8)
        is_smooth = mask & (cv2.dilate(self.depth, kernel) - self.min_depth < _MIN_DEPTH_STEP)
        labels = cv2.connectedComponents(is_smooth.view(np.uint8))[1]
        is_connected = np.isin(labels, labels[seeds & is_smooth])
        return np.asarray(mask & (cv2.dilate(is_connected.view(np.uint8), kernel) > 0))

    def sample_occlusion_boundary(self, mask: Array) -> Array:
        """Return points (N, 3) on the boundary of the space above the table that the pixels in `mask` occlude."""
        background = cv2.dilate(np.where(self.depth > 0, self.depth, np.inf), np.ones((3, 3), np.uint8))
        is_silhouette = mask & (background > self.depth + _MIN_DEPTH_STEP)
        origins = self.compute_points(is_silhouette)
        rays = (origins - self.world_from_camera[:3, 3]) / self.depth[is_silhouette, None]
        is_occluded = (background - self.depth)[is_silhouette, None] > _OCCLUSION_OFFSETS
        is_occluded &= origins[:, 2:] + rays[:, 2:] * _OCCLUSION_OFFSETS > MIN_OBSTACLE_HEIGHT
        ray_indices, offset_indices = np.nonzero(is_occluded)
        return np.asarray(origins[ray_indices] + rays[ray_indices] * _OCCLUSION_OFFSETS[offset_indices, None])


def _resize_mask(mask: Array, frame: Frame) -> Array:
    return np.asarray(
        cv2.resize(mask.view(np.uint8), frame.depth.shape[::-1], interpolation=cv2.INTER_NEAREST) > 0
    )
