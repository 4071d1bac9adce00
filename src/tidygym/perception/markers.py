"""Detect ArUco markers of the 4 × 4 dictionary with 50 ids."""

from functools import cache

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array
from tidygym.perception.rectangles import convert_box_to_slices

DICTIONARY = cv2.aruco.DICT_4X4_50
_MIN_IMAGE_SIDE = 16  # pixels; a smaller marker cannot be decoded


@cache
def _get_detector() -> cv2.aruco.ArucoDetector:
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    return cv2.aruco.ArucoDetector(cv2.aruco.getPredefinedDictionary(DICTIONARY), parameters)


def detect_markers(frame: Frame, region: Array | None = None) -> dict[int, Array]:
    """Return the corner pixels (4, 2) by marker id, omitting ids that are detected more than once.

    `region` (4,) limits the search to a box of pixels: its minimum x and y, and its maximum x and y.
    """
    left, top, right, bottom = (0, 0, None, None) if region is None else region.astype(int).clip(min=0)
    if min((image := frame.rgb[top:bottom, left:right]).shape[:2]) < _MIN_IMAGE_SIDE:
        return {}
    corners, ids, _ = _get_detector().detectMarkers(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    marker_ids = [] if ids is None else list(map(int, np.ravel(ids)))
    return {
        marker_id: np.reshape(marker_corners, (4, 2)).astype(float) + (left, top)
        for marker_id, marker_corners in zip(marker_ids, corners, strict=True)
        if marker_ids.count(marker_id) == 1
    }


def unproject_onto_marker(frame: Frame, corners: Array, pixels: Array) -> Array | None:
    """Return camera-frame points (N, 3) where the rays of `pixels` (N, 2) intersect the marker's plane.

    The plane is fitted to the depth around `corners`, including the white border, because black cells may have no
    valid depth. Return None if too few pixels are valid.
    """
    outline = corners.mean(axis=0) + 1.2 * (corners - corners.mean(axis=0))
    roi = convert_box_to_slices(np.concatenate([outline.min(axis=0), outline.max(axis=0)]))
    mask = cv2.fillConvexPoly(np.zeros(frame.depth.shape, np.uint8), np.rint(outline).astype(np.int32), (1,))
    rows, columns = np.nonzero(mask[roi] * frame.depth[roi])
    if len(rows) < 40:
        return None
    rows, columns = rows + roi[0].start, columns + roi[1].start
    design_matrix = np.column_stack([columns, rows, np.ones(len(rows))])
    inverse_depth = 1 / frame.depth[rows, columns]
    plane = np.array([0, 0, np.median(inverse_depth)])
    for inlier_fraction in (0.7, 0.8, 0.9):
        residuals = np.abs(design_matrix @ plane - inverse_depth)
        inliers = residuals <= np.quantile(residuals, inlier_fraction)
        plane = np.linalg.lstsq(design_matrix[inliers], inverse_depth[inliers], rcond=None)[0]
    rays = np.column_stack([pixels, np.ones(len(pixels))])
    return rays @ np.linalg.inv(frame.intrinsics.matrix).T / (rays @ plane)[:, None]


def compute_marker_center(corners: Array) -> Array:
    """Return the intersection of the diagonals, which is invariant under perspective projection."""
    a, b, c, d = np.column_stack([corners, np.ones(4)])
    intersection = np.cross(np.cross(a, c), np.cross(b, d))
    return intersection[:2] / intersection[2]


def locate_marker(frame: Frame, corners: Array) -> Array | None:
    """Return the centre (3,) of the marker at `corners` in the camera frame, or None if it has no depth."""
    points = unproject_onto_marker(frame, corners, compute_marker_center(corners)[None])
    return None if points is None else points[0]
