"""Generate pose hypotheses. They are `model_from_camera` (N, 4, 4), with the model centered at its origin."""

from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from tidygym.camera import compute_level_from_camera
from tidygym.geometry import Array, make_transform, transform_points
from tidygym.perception.poses.model import ObjectModel
from tidygym.perception.poses.observation import ObjectObservation
from tidygym.stable_pose import make_levelling_rotation

_ROTATIONS_PER_CENTER = 500
_AXIAL_ANGLES = np.radians(np.arange(0, 360, 10))
_RESTING_YAWS = np.radians(np.arange(0, 360, 20))
_QUARTER_TURNS = np.radians(np.arange(0, 360, 90))
_MAX_ROUND_VARIANCE_RATIO = 1.3  # of two principal variances; the shape may then look alike at any angle
_SPHERE_ROTATION_COUNT = 1500
_TRANSLATED_FRACTION = 0.4
_PERTURBATION_ANGLE, _PERTURBATION_DISTANCE = 0.15, 0.025  # standard deviations, in radians and diameters


def generate_free_poses(observation: ObjectObservation, model: ObjectModel) -> Array:
    """Return poses with uniformly distributed rotations, at each of the likely centers."""
    centers = _estimate_centers(observation, model.diameter)
    rotations = _generate_uniform_rotations(_ROTATIONS_PER_CENTER * len(centers))
    poses = np.tile(np.eye(4), (len(rotations), 1, 1))
    poses[:, :3, :3] = rotations
    poses[:, :3, 3] = -np.einsum("nij,nj->ni", rotations, np.resize(centers, (len(rotations), 3)))
    return poses


def generate_resting_poses(observation: ObjectObservation, model: ObjectModel) -> Array:
    """Return the poses in which `model` rests on the table below each of the likely centers, at several yaws."""
    centers = _estimate_centers(observation, model.diameter)
    table_from_camera = compute_level_from_camera(observation.table_plane[:3])
    table_from_camera[2, 3] = observation.table_plane[3]
    yaws = np.array([make_transform(yaw=yaw) for yaw in _RESTING_YAWS])
    table_from_model = np.array([yaws @ make_levelling_rotation(plane[:3]) for plane in model.resting_planes])
    table_from_model = np.repeat(table_from_model[None], len(centers), axis=0)
    table_from_model[..., :2, 3] = transform_points(table_from_camera, centers)[:, None, None, :2]
    table_from_model[..., 2, 3] = model.resting_planes[:, 3:]
    return np.linalg.inv(table_from_model.reshape(-1, 4, 4)) @ table_from_camera


def generate_similar_poses(pose: Array, model: ObjectModel) -> Array:
    """Return `pose` turned about the principal axes of `model`, in ways that depth may not distinguish."""
    variances, axes = np.linalg.eigh(np.cov(model.points.T))
    if variances[2] < _MAX_ROUND_VARIANCE_RATIO * variances[0]:
        rotations = _generate_uniform_rotations(_SPHERE_ROTATION_COUNT)
    else:
        axis_index = 2 if variances[1] / variances[0] < variances[2] / variances[1] else 0
        is_round = min(variances[1:] / variances[:2]) < _MAX_ROUND_VARIANCE_RATIO
        increments = Rotation.from_rotvec(
            np.outer(_AXIAL_ANGLES if is_round else _QUARTER_TURNS, axes[:, axis_index])
        )
        flip = Rotation.from_rotvec(np.pi * axes[:, 1])
        rotations = np.concatenate([increments.as_matrix(), (increments * flip).as_matrix()])
    poses = np.tile(pose, (len(rotations), 1, 1))
    poses[:, :3] = rotations @ pose[:3]
    return poses


def perturb_poses(poses: Array, count: int, diameter: float, rng: np.random.Generator) -> Array:
    """Return `count` poses near `poses`, at scales from a quarter of the standard deviations to twice them."""
    perturbed = poses[np.arange(count) % len(poses)]
    scales = 2 ** rng.uniform(-2, 1, (count, 1))
    rotations = Rotation.from_rotvec(_PERTURBATION_ANGLE * scales * rng.standard_normal((count, 3)))
    perturbed[:, :3] = rotations.as_matrix() @ perturbed[:, :3]
    scales *= rng.random((count, 1)) < _TRANSLATED_FRACTION
    perturbed[:, :3, 3] += _PERTURBATION_DISTANCE * diameter * scales * rng.standard_normal((count, 3))
    return perturbed


def select_distinct_poses(poses: Array, scores: Array, count: int, radius: float, diameter: float) -> Array:
    """Return the indices of the `count` best of `poses` that are more than `radius` diameters from a better one."""
    # The distance between two of these vectors approximates the mean displacement of the model's points.
    centers = -np.einsum("nji,nj->ni", poses[:, :3, :3], poses[:, :3, 3])
    vectors = np.hstack([0.2 * poses[:, :3, :3].reshape(-1, 9), centers / diameter])
    order, indices = np.argsort(-scores, kind="stable"), list[int]()
    while len(order) and len(indices) < count:
        indices.append(order[0])
        order = order[1:][np.square(vectors[order[1:]] - vectors[order[0]]).sum(axis=1) > radius**2]
    return np.array(indices)


def _estimate_centers(observation: ObjectObservation, diameter: float) -> Array:
    """Return positions (N, 3) for the model's center, slightly behind the observed surface."""
    points = observation.points
    positions = [np.median(points, axis=0), (points.min(axis=0) + points.max(axis=0)) / 2]
    if not observation.has_mask:
        fx, fy, cx, cy = observation.intrinsics
        ray = np.append(((observation.box[:2] + observation.box[2:]) / 2 - (cx, cy)) / (fx, fy), 1)
        positions = [*(ray * z for z in np.quantile(points[:, 2], (0.1, 0.3, 0.5, 0.7, 0.9))), *points[:7]]
    return np.array([position * (1 + 0.12 * diameter / np.linalg.norm(position)) for position in positions])


@cache
def _generate_uniform_rotations(count: int) -> Array:
    """Return `count` rotations by "Super-Fibonacci Spirals: Fast, Low-Discrepancy Sampling of SO(3)"."""
    s = np.arange(count) + 0.5
    inner_radius = np.sqrt(s / count)
    outer_radius = np.sqrt(1 - s / count)
    alpha = s * 2 * np.pi / 2**0.5
    beta = s * 2 * np.pi / 1.533751168755204
    return Rotation.from_quat(
        np.column_stack(
            [
                inner_radius * np.sin(alpha),
                inner_radius * np.cos(alpha),
                outer_radius * np.sin(beta),
                outer_radius * np.cos(beta),
            ]
        )
    ).as_matrix()
