"""Fit the table plane with RANSAC."""

import numpy as np

from tidygym.camera import Frame, compute_level_from_camera
from tidygym.geometry import Array

_SAMPLE_COUNT, _HYPOTHESIS_COUNT = 1500, 96
_SAMPLED_COLUMN_COUNT = 160  # to which the image is subsampled
_MIN_PIXELS = 60  # with depth, after subsampling
_MIN_UP_COSINE = 0.95  # between the normal and a known vertical: 18°
_MAX_NORMAL_X, _MAX_NORMAL_Y = 0.55, 0.25  # in the frame of a camera without a pose, in which y is down
_MIN_TOLERANCE, _NOISE_FACTOR = 0.002, 0.002  # m, and 1 / m: the depth noise grows with the squared depth
_MIN_INLIER_FRACTION = 0.12
_REFIT_COUNT = 3


def fit_table_plane(frame: Frame, mask: Array | None = None) -> Array | None:
    """Return `table_from_camera`, with z = 0 on the dominant plane of the pixels in `mask`, or None.

    If `frame` has a pose, the plane must be horizontal. Otherwise it must not face down or sideways.
    """
    stride = max(frame.depth.shape[1] // _SAMPLED_COLUMN_COUNT, 1)
    rows, columns = np.nonzero(
        (frame.depth[::stride, ::stride] > 0) & (True if mask is None else mask[::stride, ::stride])
    )
    if len(rows) < _MIN_PIXELS:
        return None
    rng = np.random.default_rng(0)
    indices = rng.integers(len(rows), size=_SAMPLE_COUNT)
    points = frame.unproject_pixels(stride * rows[indices], stride * columns[indices])
    a, b, c = points[rng.integers(_SAMPLE_COUNT, size=(3, _HYPOTHESIS_COUNT))]
    normals = np.cross(b - a, c - a)
    normals *= -np.sign((normals * a).sum(axis=1, keepdims=True)) / (
        np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    )
    is_plausible = (
        normals @ frame.world_from_camera[2, :3] > _MIN_UP_COSINE
        if frame.has_pose
        else (normals[:, 1] < _MAX_NORMAL_Y) & (np.abs(normals[:, 0]) < _MAX_NORMAL_X)
    )
    tolerance = _MIN_TOLERANCE + _NOISE_FACTOR * points[:, 2] ** 2
    inlier_masks = np.abs(normals @ points.T - (normals * a).sum(axis=1, keepdims=True)) < tolerance
    inliers = inlier_masks[(inlier_masks.sum(axis=1) * is_plausible).argmax()]
    if not is_plausible.any() or inliers.mean() < _MIN_INLIER_FRACTION:
        return None
    for _ in range(_REFIT_COUNT):
        centroid = points[inliers].mean(axis=0)
        normal = np.linalg.eigh(np.cov(points[inliers].T))[1][:, 0]
        inliers = np.abs((points - centroid) @ normal) < tolerance
    table_from_camera = compute_level_from_camera(-normal * np.sign(normal @ centroid))
    table_from_camera[2, 3] = abs(normal @ centroid)
    return table_from_camera
