"""The object segments of one frame, with the features used to match them and to infer support relations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, transform_points
from tidygym.mesh import Affordance
from tidygym.perception.changes.move import CONTAINER_CATEGORIES
from tidygym.perception.objects import MIN_SCORE, DetectedObject, ObjectDetections
from tidygym.perception.objects.resizing import resize_to_working_size
from tidygym.perception.rectangles import convert_box_to_slices
from tidygym.perception.table import fit_table_plane

_MIN_CANDIDATE_SCORE, _MIN_BORDER_SEGMENT_WIDTH = 0.1, 8
_DISH_CATEGORIES = (*CONTAINER_CATEGORIES, "plate", "cutting_board")
_TALL_CATEGORIES = ("bottle", "jar", "box", "mug", "cup", "can", "object")
_SAMPLE_COUNT = 500
_MIN_TOOL_ASPECT_RATIO = 4.0
_MIN_AFFORDANCE_FRACTION = 0.2
_RIM_THICKNESS, _MIN_CONTAINER_DEPTH = 0.006, 0.025  # m
_MIN_RIM_AREA = 1.5  # in squares of its radius; a circle has π
_MAX_DISTANCE_BELOW_TABLE = 0.15  # m


@dataclass(frozen=True, eq=False)
class ObjectSegment:
    """`pixels` (N, 2) are x and y at the working size, with their `affordances`.

    `points` (M, 3) are in the table frame, or None without depth. `border_fraction` is the part of its outline
    that lies on the image border. `is_off_table` requires depth.
    """

    detection: DetectedObject
    class_names: Sequence[str]
    pixels: Array
    affordances: Array
    points: Array | None
    border_fraction: float
    is_off_table: bool

    @property
    def is_confident(self) -> bool:
        """False for a thin segment on the image border, which appears and disappears with camera motion."""
        is_thin = self.border_fraction > 0 and self.sides[0] < _MIN_BORDER_SEGMENT_WIDTH
        return self.detection.score >= MIN_SCORE and not (is_thin or self.is_off_table)

    @cached_property
    def is_container(self) -> bool:
        if self.detection.category != "object":
            return self.detection.category in CONTAINER_CATEGORIES
        return (
            self._is_probably(CONTAINER_CATEGORIES)
            or self._has_affordance(Affordance.CONTAIN)
            or self._cavity_depth > _MIN_CONTAINER_DEPTH
        )

    @cached_property
    def is_dish(self) -> bool:
        """Whether it is a container, a plate or a board, whose rim may be higher than what it carries."""
        if self.detection.category != "object":
            return self.detection.category in _DISH_CATEGORIES
        return (
            self.is_container
            or self._is_probably(_DISH_CATEGORIES)
            or self._has_affordance(Affordance.SUPPORT)
            or self._cavity_depth > _RIM_THICKNESS
        )

    @cached_property
    def sampled_pixels(self) -> Array:
        """At most `_SAMPLE_COUNT` of `pixels`. Unlike a constant stride, the golden ratio does not alias with rows."""
        if len(self.pixels) <= _SAMPLE_COUNT:
            return self.pixels
        return self.pixels[(np.arange(_SAMPLE_COUNT) * 0.6180339887 % 1 * len(self.pixels)).astype(int)]

    @cached_property
    def length(self) -> float:
        """The diagonal, in metres, of the upright box around `points`."""
        assert self.points is not None
        points = self.points[:: len(self.points) // _SAMPLE_COUNT + 1]
        axes = np.linalg.eigh(np.cov(points[:, :2].T))[1]
        low, high = np.quantile(np.column_stack([points[:, :2] @ axes, points[:, 2]]), (0.02, 0.98), axis=0)
        return float(np.linalg.norm(high - low))

    @cached_property
    def sides(self) -> Array:
        """The short and long sides of the minimum-area rectangle around `pixels`."""
        return np.sort(cv2.minAreaRect(self.pixels.astype(np.float32))[1]) + 1

    @property
    def is_elongated(self) -> bool:
        """Whether it is an object of unknown class that has a tool's proportions, and so lies flat."""
        return self.detection.category == "object" and self.sides[1] > _MIN_TOOL_ASPECT_RATIO * self.sides[0]

    @cached_property
    def base_pixels(self) -> Array:
        """The pixels (K, 2) that approximate its contact with its support: the lower part of a tall object."""
        rows = self.pixels[:, 1]
        is_tall = self.detection.category in _TALL_CATEGORIES and not self.is_elongated
        return self.pixels[rows >= np.quantile(rows, 0.65 * is_tall)]

    @cached_property
    def support_hull(self) -> Array:
        """The convex hull (K, 1, 2), in pixels, of the region that can support other objects."""
        is_support = np.isin(self.affordances, (Affordance.CONTAIN, Affordance.SUPPORT))
        use_all_pixels = self.detection.category == "tray" or is_support.sum() < 5
        return cv2.convexHull((self.pixels if use_all_pixels else self.pixels[is_support]).astype(np.float32))

    @cached_property
    def centroid(self) -> Array:
        return np.asarray(self.pixels.mean(axis=0))

    @cached_property
    def footprint_hull(self) -> Array:
        """The convex hull (K, 1, 2) of `points` on the table."""
        assert self.points is not None
        points = self.points[:, :2]
        # Exclude a pan's handle, or the hull would include the table beside it.
        if self.detection.category in ("pan", "object") and self.is_container:
            distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
            points = points[distances < 1.15 * np.quantile(distances, 0.8)]
        return cv2.convexHull(points.astype(np.float32))

    def _is_probably(self, categories: Sequence[str]) -> bool:
        return bool(self.detection.class_probabilities @ np.isin(self.class_names, categories) > 0.5)

    def _has_affordance(self, affordance: Affordance) -> bool:
        return bool((self.affordances == affordance).mean() > _MIN_AFFORDANCE_FRACTION)

    @cached_property
    def _cavity_depth(self) -> float:
        """The distance in metres from the rim down to the surface that it encloses. 0 for a solid, or without depth."""
        if self.points is None:
            return 0.0
        points = self.points[:: len(self.points) // 400 + 1]
        rim_height = np.quantile(points[:, 2], 0.92)
        rim = points[points[:, 2] > rim_height - _RIM_THICKNESS, :2].astype(np.float32)
        center, radius = cv2.minEnclosingCircle(rim)
        is_enclosed = np.linalg.norm(points[:, :2] - center, axis=1) < 0.7 * radius
        # The highest points of a tilted solid lie along one edge, and enclose nothing.
        if cv2.contourArea(cv2.convexHull(rim)) < _MIN_RIM_AREA * radius**2 or is_enclosed.sum() < 8:
            return 0.0
        return float(rim_height - np.quantile(points[is_enclosed, 2], 0.8))


@dataclass(frozen=True, eq=False)
class SegmentedFrame:
    """A `frame` at the working size, its detected `objects`, and the `original_rgb` at the input size."""

    frame: Frame
    objects: ObjectDetections
    original_rgb: Array

    @classmethod
    def from_detections(cls, frame: Frame, objects: ObjectDetections) -> SegmentedFrame:
        return cls(resize_to_working_size(frame), objects.filter_by_score(_MIN_CANDIDATE_SCORE), frame.rgb)

    @cached_property
    def instances(self) -> Array:
        return self.objects.masks[0]

    @cached_property
    def has_depth(self) -> bool:
        return bool(self.frame.depth.any())

    @cached_property
    def nearest_depth(self) -> Array:
        """The minimum valid depth (H, W) in each pixel's 5 × 5 neighbourhood, or infinity."""
        depth = cv2.erode(
            np.where(self.frame.depth > 0, self.frame.depth, np.float32(1e6)), np.ones((5, 5), np.uint8)
        )
        return np.where(depth < 1e6, depth, np.float32(np.inf))

    @cached_property
    def noise_level(self) -> float:
        """The standard deviation of the difference between two nearby colours of `sample_colors` on a plain surface."""
        rows = self._blurred_rgb[::8]
        return (
            float(np.quantile(np.abs(rows[:, 4::8] - rows[:, :-4:8]), 0.3)) / 0.385
        )  # that quantile of a normal

    @cached_property
    def _blurred_rgb(self) -> Array:
        return cv2.GaussianBlur(self.frame.rgb.astype(np.float32), (7, 7), 1.2)

    @cached_property
    def _padded_instances(self) -> Array:
        return np.pad(self.instances, 3)

    def get_colors(self, pixels: Array) -> Array:
        return self.frame.rgb[pixels[:, 1], pixels[:, 0]]

    def sample_colors(self, pixels: Array) -> Array:
        """Return the slightly blurred RGB colours (..., 3) at `pixels` (..., 2), which are clipped to the image."""
        height, width = self.instances.shape
        indices = pixels[..., 1].clip(0, height - 1) * width + pixels[..., 0].clip(0, width - 1)
        return np.asarray(self._blurred_rgb.reshape(-1, 3).take(indices, axis=0))

    def is_near_segments(self, pixels: Array, segments: Sequence[ObjectSegment]) -> Array:
        """Return whether each of `pixels` (N, 2) is on one of `segments`, or 3 pixels from it along each axis."""
        if not segments:
            return np.zeros(len(pixels), bool)
        is_selected = np.zeros(max(item.id for item in self.objects.objects) + 1, bool)
        is_selected[[segment.detection.id for segment in segments]] = True
        row_offsets, column_offsets = 3 * np.array(np.divmod(np.arange(9), 3))[..., None]
        ids = self._padded_instances[pixels[:, 1] + row_offsets, pixels[:, 0] + column_offsets]
        return np.asarray(is_selected[ids].any(axis=0))

    @cached_property
    def table_from_camera(self) -> Array | None:
        is_near_object = cv2.dilate((self.instances > 0).view(np.uint8), np.ones((41, 41), np.uint8)) > 0
        return fit_table_plane(self.frame, is_near_object & (self.instances == 0))

    @cached_property
    def segments(self) -> list[ObjectSegment]:
        return [self._create_segment(item) for item in self.objects.objects]

    def _create_segment(self, detection: DetectedObject) -> ObjectSegment:
        box = detection.box * np.tile(np.divide(self.instances.shape[::-1], self.objects.size), 2)
        window = convert_box_to_slices(box, margin=2)
        mask = (self.instances[window] == detection.id).view(np.uint8)
        has_depth = self.frame.depth[window] > 0
        origin = np.array([window[1].start, window[0].start])
        pixels = np.argwhere(mask)[:, ::-1] + origin
        # Depth at a mask's boundary is as likely to be that of the background.
        interior = cv2.erode(mask, np.ones((3, 3), np.uint8), borderValue=0) > 0
        is_valid = has_depth & (interior if (interior & has_depth).sum() > 0.25 * len(pixels) else mask > 0)
        points, is_off_table = None, False
        if self.table_from_camera is not None:
            is_off_table = bool(has_depth.mean() < 0.1)  # even a glass is surrounded by readings of the table
            if is_valid.sum() > 8:
                rows, columns = (np.argwhere(is_valid) + origin[::-1]).T
                points = transform_points(self.table_from_camera, self.frame.unproject_pixels(rows, columns))
                is_off_table |= bool(np.quantile(points[:, 2], 0.9) < -_MAX_DISTANCE_BELOW_TABLE)
        border_count = ((pixels == 0) | (pixels + 1 == self.instances.shape[::-1])).sum()
        border_fraction = float(border_count / (len(pixels) - interior.sum()))
        u, v = pixels.T
        affordances = self.objects.masks[1][v, u]
        return ObjectSegment(
            detection, self.objects.classes, pixels, affordances, points, border_fraction, is_off_table
        )
