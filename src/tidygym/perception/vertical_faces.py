"""Find the vertical faces in a scan, at any heading and distance, and measure each as a `Front`."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from tidygym.geometry import Array, invert_transform, make_transform, transform_points
from tidygym.perception.compartments import select_points
from tidygym.perception.fronts import Front
from tidygym.perception.handles import DEFAULT_RESOLUTION, MAX_PROTRUSION, Resolution
from tidygym.perception.plane_fitting import find_vertical_plane_inliers, fit_front_plane, fit_shared_yaw
from tidygym.perception.scan import Scan

_MAX_PLANE_COUNT = 8
_MAX_RANGE = 3.0  # m; beyond it, a handle is within the noise of a consumer depth camera
_MIN_PIXEL_COUNT = 80  # of the range image
_HEADING_BIN_COUNT = 24
_MAX_HEADING_ERROR = math.radians(25)
_MAX_FIT_POINTS = 2000
_FACE_THICKNESS = 0.045  # m on each side of a plane, which includes a second sliding door
_MIN_FACE_SIZE = (0.21, 0.08)  # m, width and height
_MARGIN = 0.12  # m around a face in which rays are kept, to find its edges
_MIN_CARCASS_DEPTH, _MIN_BACKGROUND_FRACTION = 0.12, 0.01
"""This fraction of the rays around a front must end this many metres behind it, which excludes walls."""
_NOISE_BAND = 0.02  # m
_TOLERANCE_RATIO = 2.8  # to the median absolute residual, which makes about two standard deviations
_MAX_TOLERANCE, _MAX_NEAR_TOLERANCE, _MAX_TOLERANCE_GROWTH = 0.018, 0.005, 0.004
"""Metres: at any distance, at zero distance, and per squared metre of distance. A rougher face is not flat."""
_CELL_SIZE_RATIO = 1.2  # to the spacing of the points


def detect_fronts(scan: Scan) -> Iterator[tuple[Front, Array]]:
    """Yield each vertical face of `scan`, with the camera's position (3,) in the frame of that face."""
    image, world_from_camera = scan.image, scan.world_from_camera
    points = transform_points(world_from_camera, image.points)
    normals = image.normals @ world_from_camera[:3, :3].T
    is_unassigned = (image.depth > 0) & (image.depth < _MAX_RANGE)
    is_seed = is_unassigned & (np.hypot(normals[..., 0], normals[..., 1]) > 0.3 + np.abs(normals[..., 2]))
    yaws, dense_points = np.arctan2(normals[..., 0], -normals[..., 1]), scan.compute_dense_points()
    for _ in range(_MAX_PLANE_COUNT):
        if is_seed.sum() < _MIN_PIXEL_COUNT / 2:
            break
        world_from_plane = _fit_dominant_plane(points[is_seed], yaws[is_seed])
        plane_points = transform_points(invert_transform(world_from_plane), points)
        is_near = is_unassigned & (np.abs(plane_points[..., 1]) < _FACE_THICKNESS)
        is_seed &= ~is_near
        plane_from_camera = invert_transform(world_from_plane) @ world_from_camera
        for mask in _split_faces(is_near):
            bounds = np.quantile(plane_points[mask][:, ::2], (0.005, 0.995), axis=0)
            if (bounds[1] - bounds[0] > _MIN_FACE_SIZE).all() and plane_from_camera[1, 3] < -MAX_PROTRUSION:
                is_unassigned &= ~mask
                if front := _measure_front(dense_points, plane_from_camera, world_from_plane, bounds):
                    yield front, front.convert_to_front_frame(world_from_camera[:3, 3])


def project_onto_plane(points: Array, camera: Array, plane_y: float) -> Array:
    """Return the x and z (N, 2) at which the rays from `camera` (3,) to `points` (N, 3) reach y = `plane_y`."""
    (x, y, z), (camera_x, camera_y, camera_z) = points.T, camera.tolist()
    fractions = (plane_y - camera_y) / np.maximum(y - camera_y, 1e-6)
    return np.stack([camera_x + fractions * (x - camera_x), camera_z + fractions * (z - camera_z)]).T


def _fit_dominant_plane(points: Array, yaws: Array) -> Array:
    """Return `world_from_front` of the largest plane with the most common of `yaws` (N,), among `points` (N, 3)."""
    counts, edges = np.histogram(yaws, _HEADING_BIN_COUNT, (-math.pi, math.pi))
    peak = (np.roll(counts, 1) + 2 * counts + np.roll(counts, -1)).argmax()
    world_from_axes = make_transform(yaw=edges[peak : peak + 2].mean())
    points = points[np.cos(yaws - edges[peak : peak + 2].mean()) > math.cos(_MAX_HEADING_ERROR)]
    points = points[:: len(points) // _MAX_FIT_POINTS + 1] @ world_from_axes[:3, :3]
    inliers = points[find_vertical_plane_inliers(points)]
    return world_from_axes @ make_transform(inliers.mean(axis=0), fit_shared_yaw([inliers]))


def _split_faces(mask: Array) -> Iterator[Array]:
    """Yield the large connected parts of `mask` (H, W), without the strips where other surfaces cross the plane."""
    opened_mask = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((4, 4), np.uint8))
    _, dilated_labels = cv2.connectedComponents(cv2.dilate(opened_mask, np.ones((3, 3), np.uint8)))
    labels: Array = np.where(opened_mask > 0, dilated_labels, 0)
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:] >= _MIN_PIXEL_COUNT) + 1:
        yield labels == label


def _measure_front(
    camera_points: Array, plane_from_camera: Array, world_from_plane: Array, bounds: Array
) -> Front | None:
    """Return the front within `bounds` (2, 2) in x and z of a coarsely fitted plane, or None for a wall or noise."""
    pose = plane_from_camera.astype(np.float32)
    camera = pose[:3, 3]
    points = (pose[:3, :3] @ camera_points.T + pose[:3, 3:]).T
    x, z = project_onto_plane(points, camera, 0.0).T
    (min_x, min_z), (max_x, max_z) = (bounds + [[-_MARGIN], [_MARGIN]]).tolist()
    points = points.T[:, (min_x < x) & (x < max_x) & (min_z < z) & (z < max_z)].T
    if (points[:, 1] > _MIN_CARCASS_DEPTH).sum() < _MIN_BACKGROUND_FRACTION * len(points):
        return None
    points = points.astype(float)
    face_points = select_points(points, *np.insert(bounds, 1, (-_FACE_THICKNESS, _FACE_THICKNESS), axis=1))
    if len(face_points) < _MIN_PIXEL_COUNT:
        return None
    samples = face_points[:: len(face_points) // _MAX_FIT_POINTS + 1]
    (x_slope, z_slope, offset), _ = fit_front_plane(samples)
    residuals = np.abs(samples @ (x_slope, -1, z_slope) + offset)
    tolerance = _TOLERANCE_RATIO * float(np.median(np.append(residuals[residuals < _NOISE_BAND], 0)))
    distance = math.dist(camera, samples.mean(axis=0))
    if tolerance > min(_MAX_NEAR_TOLERANCE + _MAX_TOLERANCE_GROWTH * distance**2, _MAX_TOLERANCE):
        return None
    plane_from_front = make_transform((0, offset, 0), math.atan(x_slope))
    points = transform_points(invert_transform(plane_from_front), points)
    # The front frame stays upright, so a shear removes the error of gravity.
    points[:, 1] -= z_slope * points[:, 2]
    columns, rows = ((face_points[:, axis] - bounds[0, axis // 2]) // _FACE_THICKNESS for axis in (0, 2))
    cell_counts = np.bincount((rows * (columns.max() + 1) + columns).astype(int))
    cell_size = _CELL_SIZE_RATIO * _FACE_THICKNESS / math.sqrt(np.median(cell_counts[cell_counts > 0]))
    resolution = Resolution(
        max(cell_size, DEFAULT_RESOLUTION.cell_size), max(tolerance, DEFAULT_RESOLUTION.tolerance)
    )
    return Front.from_points(world_from_plane @ plane_from_front, points, resolution)
