"""Point cloud registration with Open3D, which is imported on first use because loading it takes seconds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tidygym.errors import InputError, require_extra
from tidygym.geometry import Array, make_transform

_MIN_CORRESPONDENCES = 12
_DAMPING = 2e-3
"""Weight of the zero-motion prior, relative to all correspondences together."""


class Correspondences(NamedTuple):
    """Matched `source_points` and `target_points`, and the unit `normals` along which residuals are measured.

    All are (N, 3), in one frame.
    """

    source_points: Array
    target_points: Array
    normals: Array


def register_points(
    source_points: Array, target_points: Array, initial_pose: Array, max_distance: float
) -> Array:
    """Return `target_from_source` by point-to-point ICP, matching nearest neighbours within `max_distance` (m)."""
    registration = _import_open3d().pipelines.registration
    source, target = _create_point_cloud(source_points), _create_point_cloud(target_points)
    return np.array(registration.registration_icp(source, target, max_distance, initial_pose).transformation)


def solve_icp_step(correspondences: Sequence[Correspondences], kernel_scale: float) -> Array:
    """Return the small rigid motion of the source points that minimises the point-to-plane residuals.

    A Geman-McClure kernel suppresses residuals much larger than `kernel_scale` (m).
    """
    source_points, target_points, normals = map(np.concatenate, zip(*correspondences, strict=True))
    if len(source_points) < _MIN_CORRESPONDENCES:
        return np.eye(4)
    # Open3D linearises the rotation about the origin.
    center = source_points.mean(axis=0)
    centered = Correspondences(source_points - center, target_points - center, normals)
    source_points, target_points, normals = map(
        np.concatenate, zip(centered, _create_damping_prior(centered), strict=True)
    )
    open3d = _import_open3d()
    registration, target = open3d.pipelines.registration, _create_point_cloud(target_points)
    target.normals = open3d.utility.Vector3dVector(normals)
    index_pairs = open3d.utility.Vector2iVector(
        np.arange(len(normals), dtype=np.int32).repeat(2).reshape(-1, 2)
    )
    estimator = registration.TransformationEstimationPointToPlane(registration.GMLoss(kernel_scale**2))
    step: Array = estimator.compute_transformation(_create_point_cloud(source_points), target, index_pairs)
    return make_transform(center) @ step @ make_transform(-center)


def _create_damping_prior(centered: Correspondences) -> Correspondences:
    """Return six points around the origin, each matched to itself along x, y and z.

    Open3D's solver is undamped, so it diverges along unconstrained directions, as for a box with only two visible
    faces. It has no per-point weights either, so the squared length of the normals acts as the weight.
    """
    radius = np.linalg.norm(centered.source_points, axis=1).mean()
    # At this distance, rotations (scaled by `radius`) and translations are damped equally.
    points = np.sqrt(1.5) * radius * np.vstack([np.eye(3), -np.eye(3)]).repeat(3, axis=0)
    weight = _DAMPING * len(centered.source_points) / 6
    return Correspondences(points, points, np.sqrt(weight) * np.tile(np.eye(3), (6, 1)))


def _create_point_cloud(points: Array) -> Any:
    open3d = _import_open3d()
    return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(np.array(points, float)))


def _import_open3d() -> Any:
    try:
        with require_extra("real", "pose labelling"):
            import open3d
    except ImportError as error:
        raise InputError(
            f"Open3D cannot be loaded ({error}); on Debian and Ubuntu it requires libegl1, libgl1 and libusb-1.0-0"
        ) from None
    return open3d
