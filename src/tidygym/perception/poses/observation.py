"""The measurements of one object in a frame, from its mask or its box."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.geometry import Array, Vector, transform_points
from tidygym.perception.masks import compute_mask_extents
from tidygym.perception.poses.appearance import compute_color_features
from tidygym.perception.rectangles import compute_box_areas, convert_box_to_slices
from tidygym.perception.table import fit_table_plane

MIN_POINTS = 12
_MIN_HEIGHT = 0.008  # m above the table
_MAX_RELATIVE_DEPTH_STEP = 0.012  # between neighbouring pixels of one surface
_MAX_OUTSIDE_FRACTION = 0.3  # of a surface of the object, within a window of twice the box's size
_MIN_BOX_COVERAGE = 0.25
_NO_PLANE = np.array([0.0, 0, 0, 1])  # every point is 1 m above it


@dataclass(frozen=True, eq=False)
class ObjectObservation:
    """Shuffled camera-frame `points` (N, 3) and their colour `features`, or None if the image has no colour.

    `depth` is the minimum over each pixel's 3 × 3 neighbourhood. `intrinsics` is fx, fy, cx, cy.
    """

    points: Array
    features: Array | None
    box: Array
    depth: Array
    dilated_mask: Array
    intrinsics: Array
    table_plane: Array
    has_mask: bool
    pixel_count: int

    @classmethod
    def from_region(cls, frame: Frame, mask: Array | None, box: Vector | None) -> ObjectObservation:
        region, intrinsics = _build_region_mask(frame, mask, box), frame.intrinsics
        bounds = compute_mask_extents(region.view(np.uint8), 1)[1, :4].astype(float)
        search_mask, kernel = np.zeros_like(region), np.ones((3, 3), np.uint8)
        search_mask[convert_box_to_slices(bounds, intrinsics.width // 8)] = True
        table_from_camera = fit_table_plane(frame, search_mask & ~region)
        eroded_region = cv2.erode(region.view(np.uint8), kernel).view(bool)
        interior = eroded_region if eroded_region.sum() > 0.6 * region.sum() else region
        pixels = np.random.default_rng(0).permutation(np.argwhere(interior & (frame.depth > 0)))
        points, table_plane = frame.unproject_pixels(*pixels.T).astype(float), _NO_PLANE
        if table_from_camera is not None and len(points):
            heights = transform_points(table_from_camera, points)[:, 2]
            if np.quantile(heights, 0.3) > -0.01:
                table_plane, is_above_table = table_from_camera[2], heights > _MIN_HEIGHT
                if mask is None and is_above_table.mean() > 0.1:
                    pixels, points = pixels[is_above_table], points[is_above_table]
        if mask is None and len(points):
            is_kept = _reject_occluders(frame, bounds, table_plane, pixels)
            pixels, points = pixels[is_kept], points[is_kept]
        if len(points) < MIN_POINTS:
            raise InputError(
                f"the object has {len(points)} depth readings; pose estimation requires at least {MIN_POINTS}"
            )
        return cls(
            points,
            _sample_features(frame.rgb, pixels),
            bounds,
            cv2.erode(frame.depth.astype(np.float32), kernel),
            cv2.dilate(region.view(np.uint8), kernel, iterations=2),
            np.array([intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy]),
            table_plane,
            mask is not None,
            int(region.sum()),
        )

    @property
    def has_table(self) -> bool:
        return bool(self.table_plane[:3].any())

    @cached_property
    def depth_noise(self) -> float:
        """About twice a Kinect's depth noise at the object's distance, in metres."""
        return 0.002 + 0.002 * float(np.median(self.points[:200, 2])) ** 2


def _sample_features(rgb: Array, pixels: Array) -> Array | None:
    """Return the colour features at `pixels` (N, 2), or None if `rgb` is empty, blank or grey."""
    if not (rgb.size and np.ptp(rgb[::8, ::8], axis=2).any()):
        return None
    return compute_color_features(cv2.GaussianBlur(np.ascontiguousarray(rgb), (3, 3), 0)[*pixels.T])


def _reject_occluders(frame: Frame, box: Array, table_plane: Array, pixels: Array) -> Array:
    """Return which of `pixels` (N, 2), as rows and columns, are on surfaces that end within `box`.

    If those span little of the box, the object touches a neighbour, and all are kept.
    """
    window = convert_box_to_slices(box, int((box[2:] - box[:2]).max() / 2))
    depth = frame.depth[window]
    rows, columns = np.indices(depth.shape) + np.reshape([window[0].start, window[1].start], (2, 1, 1))
    is_surface = (depth > 0) & (
        frame.unproject_pixels(rows, columns) @ table_plane[:3] + table_plane[3] > _MIN_HEIGHT
    )
    # Of the two pixels at a step in depth, remove the farther.
    nearest = cv2.erode(
        np.where(depth > 0, depth, 1e6).astype(np.float32), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    )
    is_surface &= depth - nearest < _MAX_RELATIVE_DEPTH_STEP * depth
    label_count, labels = cv2.connectedComponents(is_surface.view(np.uint8), connectivity=4)
    is_outside = (columns < box[0] - 2) | (rows < box[1] - 2) | (columns >= box[2] + 2) | (rows >= box[3] + 2)
    outside_counts, counts = (
        np.bincount(labels.ravel(), weights, label_count) for weights in (is_outside.ravel(), None)
    )
    is_enclosed = (outside_counts < _MAX_OUTSIDE_FRACTION * counts) & (counts >= MIN_POINTS)
    is_enclosed[0] = False
    is_kept = is_enclosed[labels[pixels[:, 0] - window[0].start, pixels[:, 1] - window[1].start]]
    if is_kept.sum() < 4 * MIN_POINTS or np.ptp(
        pixels[is_kept], axis=0
    ).prod() < _MIN_BOX_COVERAGE * compute_box_areas(box):
        return np.ones(len(pixels), bool)
    return is_kept


def _build_region_mask(frame: Frame, mask: Array | None, box: Vector | None) -> Array:
    if (mask is None) == (box is None):
        raise InputError("pass either mask or box, but not both")
    if mask is not None and np.shape(mask) != frame.depth.shape:
        raise InputError(f"the mask has shape {np.shape(mask)}, but the depth image has {frame.depth.shape}")
    region = np.zeros(frame.depth.shape, bool) if mask is None else np.asarray(mask) > 0
    if box is not None:
        if np.shape(box) != (4,) or not np.isfinite(box).all():
            raise InputError(f"box must be four finite numbers x0, y0, x1, y1, not {box}")
        region[convert_box_to_slices(np.asarray(box))] = True
    if not region.any():
        raise InputError("the object's mask or box contains no pixel of the image")
    return region
