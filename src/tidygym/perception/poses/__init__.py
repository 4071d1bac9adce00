"""Estimate the 6-DoF pose of an object with a known mesh, from depth, colour and its mask or box.

Thousands of rotation hypotheses are initialised at the object's points and refined by ICP. Those with the most
inliers, the fewest model points in observed free space and the most similar colours advance to finer stages.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, Vector, make_transform, transform_points
from tidygym.mesh import Mesh
from tidygym.perception.poses.hypotheses import (
    generate_free_poses,
    generate_resting_poses,
    generate_similar_poses,
    perturb_poses,
    select_distinct_poses,
)
from tidygym.perception.poses.model import ObjectModel
from tidygym.perception.poses.observation import ObjectObservation
from tidygym.perception.poses.scoring import SearchStage, refine_and_score

MIN_SCORE = 0.2
"""Default threshold for reporting a pose. Correct poses in a real, cluttered frame (LM-O) scored 0.4 or more."""
_SILHOUETTE_CELLS_PER_DIAMETER = 40
_COARSE_STAGE = SearchStage(48, 100, (0.15, 0.12, 0.08, 0.06, 0.04), 100, tolerance=0.06, uses_color=False)
_MEDIUM_STAGE = SearchStage(160, 300, (0.06, 0.04, 0.04, 0.03, 0.03, 0.02), 12, tolerance=0.03)
_FINE_STAGE = SearchStage(600, 1000, (0.025, *[0.015] * 5), 6)
_ROTATION_STAGE = SearchStage(160, 300, (0.03, 0.02), 12, tolerance=0.03, damping=0.05)
_LOCAL_STAGE = SearchStage(300, 400, (0.02, 0.015), 6, damping=0.03)
_FINAL_STAGE = SearchStage(1500, 1500, (0.015,) * 3, 1, damping=0.03)
_LOCAL_ROUNDS, _LOCAL_HYPOTHESIS_COUNT = 3, 48
_DISTINCT_RADIUS = 0.04  # diameters


@dataclass(frozen=True, eq=False)
class PoseEstimate:
    """A pose with a `score` from 0 to 1.

    For `symmetries` (K, 4, 4), every `camera_from_model @ symmetries[k]` fits equally well, and
    `camera_from_model` is the one with the smallest rotation angle. `visible_fraction` is the area of the
    given region relative to that of the model's silhouette, at most 1.
    """

    camera_from_model: Array
    score: float
    symmetries: Array
    visible_fraction: float


def estimate_pose(
    frame: Frame, model: Mesh | ObjectModel, mask: Array | None = None, box: Vector | None = None
) -> PoseEstimate:
    """Estimate the pose from the object's `mask` (H, W), or its `box` x0, y0, x1, y1, which may include clutter.

    For many frames, preprocess the mesh once with `ObjectModel.from_mesh`.
    """
    model = model if isinstance(model, ObjectModel) else ObjectModel.from_mesh(model)
    observation = ObjectObservation.from_region(frame, mask, box)
    pose, score = _search_pose(observation, model)
    symmetries = model.symmetries if observation.features is None else model.appearance_symmetries
    equivalent_poses = np.linalg.inv(pose) @ make_transform(-model.center) @ symmetries
    return PoseEstimate(
        equivalent_poses[np.trace(equivalent_poses, axis1=1, axis2=2).argmax()],
        score,
        symmetries,
        _compute_visible_fraction(observation, model, equivalent_poses[0]),
    )


def select_best_pose(candidates: Sequence[PoseEstimate], min_score: float) -> PoseEstimate | None:
    """Return the best of one model's poses in different regions, or None if none reaches `min_score`.

    Scores are weighted by `visible_fraction`, because any small surface patch fits a model that is hidden behind it.
    """
    best = max(candidates, key=lambda pose: pose.score * pose.visible_fraction, default=None)
    return best if best and best.score * best.visible_fraction >= min_score else None


def _search_pose(observation: ObjectObservation, model: ObjectModel) -> tuple[Array, float]:
    """Return the best `model_from_camera` of the centered model, and its score.

    Poses that rest on the table are also refined apart, without leaving it: a few points do not hold them there.
    """

    def run_stages(poses: Array, *stages: SearchStage, is_planar: bool = False) -> Array:
        for stage in stages:
            ranks, _ = refine_and_score(poses, stage, observation, model, is_planar)
            poses = poses[
                select_distinct_poses(poses, ranks, stage.keep_count, _DISTINCT_RADIUS, model.diameter)
            ]
        return poses

    resting_poses = np.empty((0, 4, 4))
    if observation.has_table:
        resting_poses = generate_resting_poses(observation, model)
        resting_poses = run_stages(resting_poses, _COARSE_STAGE, _MEDIUM_STAGE, _FINE_STAGE, is_planar=True)
    poses = run_stages(generate_free_poses(observation, model), _COARSE_STAGE, _MEDIUM_STAGE)
    poses = run_stages(np.concatenate([poses, resting_poses]), _FINE_STAGE)
    if observation.features is not None and model.features is not None:
        poses = np.concatenate([poses, run_stages(generate_similar_poses(poses[0], model), _ROTATION_STAGE)])
        # ICP does not follow colours, so a random search moves along the directions that it leaves free.
        rng = np.random.default_rng(0)
        for _ in range(_LOCAL_ROUNDS):
            perturbed_poses = perturb_poses(
                poses, _LOCAL_HYPOTHESIS_COUNT + 2 * len(poses), model.diameter, rng
            )
            poses = run_stages(np.concatenate([poses, perturbed_poses]), _LOCAL_STAGE)
    poses = np.concatenate([run_stages(poses, _FINAL_STAGE), resting_poses[:2]])
    ranks, scores = refine_and_score(poses, replace(_FINAL_STAGE, bandwidths=()), observation, model)
    return poses[ranks.argmax()], float(scores[ranks.argmax()])


def _compute_visible_fraction(observation: ObjectObservation, model: ObjectModel, pose: Array) -> float:
    points = transform_points(pose, model.points)
    depths = np.maximum(points[:, 2:], 1e-3)
    cell_size = (
        model.diameter / _SILHOUETTE_CELLS_PER_DIAMETER / depths.mean()
    )  # in normalised image coordinates
    cell_count = len(np.unique(np.floor(points[:, :2] / depths / cell_size) @ (1, 1e6)))
    silhouette_area = cell_count * cell_size**2 * observation.intrinsics[:2].prod()
    return min(observation.pixel_count / float(silhouette_area), 1.0)
