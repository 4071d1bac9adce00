"""Refine pose hypotheses, and score them by depth, free space, extent and colour."""

from dataclasses import dataclass

import numpy as np

from tidygym.camera import compute_level_from_camera
from tidygym.geometry import Array
from tidygym.perception.poses.appearance import compute_color_similarities
from tidygym.perception.poses.model import ObjectModel
from tidygym.perception.poses.observation import ObjectObservation
from tidygym.perception.poses.search import compute_visibility_violations, match_points, refine_poses_icp
from tidygym.perception.rectangles import compute_box_areas

_VIOLATION_WEIGHT = 5.0
_MIN_RESTING_BONUS, _RESTING_BONUS_POINT_COUNT = 0.25, 250  # the prior counts more if few points are measured
_RESTING_DISTANCE = 0.012  # m from the table
_TILTED_DIRECTIONS = np.array(
    [
        (0, 0, 1),
        *((0.2 * np.cos(angle), 0.2 * np.sin(angle), 0.96**0.5) for angle in np.arange(6) * np.pi / 3),
    ]
)
_MAX_RELATIVE_DROP = 0.02  # diameters by which the center may sink when a resting model tilts to one of those
_MIN_COLOR_FACTOR = 0.4  # of the score, if the colours do not agree at all; a mesh may have other colours
_HUE_TOLERANCE = 0.6  # in colour features; a lamp's tint shifts them by about 0.2


@dataclass(frozen=True)
class SearchStage:
    """The numbers of points to use, each ICP iteration's bandwidth, and the number of hypotheses to keep.

    `bandwidths` and the inlier `tolerance` are in diameters, and are raised to the depth noise. A high `damping`
    keeps ICP from drifting in the directions that the shape does not constrain.
    """

    observed_count: int
    model_count: int
    bandwidths: tuple[float, ...]
    keep_count: int
    tolerance: float = 0.0
    damping: float = 0.002
    uses_color: bool = True


def refine_and_score(
    poses: Array,
    stage: SearchStage,
    observation: ObjectObservation,
    model: ObjectModel,
    is_planar: bool = False,
) -> tuple[Array, Array]:
    """Refine the `model_from_camera` `poses` in place. Return the values (N,) to rank them by, and their scores.

    With `is_planar`, ICP keeps each height and tilt relative to the table. The ranks compare poses, and prefer
    those that rest on the table. The scores say whether any pose fits.
    """
    points, geometry = observation.points[: stage.observed_count], model.centered_geometry
    bandwidths = np.maximum(np.multiply(stage.bandwidths, model.diameter), observation.depth_noise)
    tolerance = max(stage.tolerance * model.diameter, observation.depth_noise)
    plane_normal = observation.table_plane[:3] * is_planar
    refine_poses_icp(poses, points, *geometry, bandwidths, model.diameter, stage.damping, plane_normal)
    indices, weights = match_points(poses, points, *geometry, tolerance)
    scores = weights.mean(axis=1) * _score_silhouettes(
        poses, geometry[0][: stage.model_count], observation, tolerance
    )
    resting_bonus = _MIN_RESTING_BONUS + 1 / (1 + (len(observation.points) / _RESTING_BONUS_POINT_COUNT) ** 2)
    ranks = scores * (1 + resting_bonus * _compute_resting_weights(poses, observation, model))
    if observation.features is None or model.features is None or not stage.uses_color:
        return ranks, scores
    observed, predicted = observation.features[: len(points)], model.features.take(indices, axis=0)
    similarities = compute_color_similarities(
        observed, predicted, model.normals.take(indices, axis=0), weights
    )
    hue_errors = np.einsum("pn,pnc->pc", weights, (observed - predicted)[..., 1:])
    hue_errors = np.linalg.norm(hue_errors, axis=1) / np.maximum(weights.sum(axis=1), 1e-9)
    agreements = (0.5 + similarities).clip(0, 1) * np.exp(-np.square(hue_errors / _HUE_TOLERANCE))
    return ranks * np.exp(similarities), scores * (_MIN_COLOR_FACTOR + (1 - _MIN_COLOR_FACTOR) * agreements)


def _score_silhouettes(
    poses: Array, model_points: Array, observation: ObjectObservation, tolerance: float
) -> Array:
    """Return factors (N,) up to 1, which fall if the model fills free space or does not span the observed region."""
    violation_fractions, boxes = compute_visibility_violations(
        np.linalg.inv(poses),
        model_points,
        observation.depth,
        observation.dilated_mask,
        observation.intrinsics,
        observation.table_plane,
        tolerance,
    )
    box = observation.box
    intersections = np.hstack([np.maximum(boxes[:, :2], box[:2]), np.minimum(boxes[:, 2:], box[2:])])
    coverages = compute_box_areas(intersections) / compute_box_areas(box)
    return np.asarray(
        np.exp(-_VIOLATION_WEIGHT * violation_fractions) * coverages ** (0.5 if observation.has_mask else 2)
    )


def _compute_resting_weights(poses: Array, observation: ObjectObservation, model: ObjectModel) -> Array:
    """Return how nearly, from 0 to 1, each of `poses` touches the table and would not topple. It may roll."""
    if not observation.has_table:
        return np.zeros(len(poses))
    up = observation.table_plane[:3]
    tilted_directions = _TILTED_DIRECTIONS @ compute_level_from_camera(up)[:3, :3]
    directions = (poses[:, :3, :3] @ tilted_directions.T).transpose(0, 2, 1).astype(np.float32)
    contact_heights = -(model.hull_points @ directions.reshape(-1, 3).T).min(axis=0).reshape(len(poses), -1)
    heights = observation.table_plane[3] - (directions[:, 0] * poses[:, :3, 3]).sum(axis=1)
    gaps = (heights - contact_heights[:, 0]) / _RESTING_DISTANCE
    drops = (contact_heights[:, 0] - contact_heights.min(axis=1)) / (_MAX_RELATIVE_DROP * model.diameter)
    return np.asarray(np.exp(-(gaps**2) - drops**2))
