"""Propagate object poses from one frame to the other frames of a recording in which only the camera moves.

ArUco markers give an initial camera pose per frame. Multi-view ICP then refines the object poses, and per-frame ICP
refines each camera pose.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.geometry import Array, fit_rigid_transform, invert_transform, transform_points
from tidygym.perception.markers import detect_markers, unproject_onto_marker
from tidygym.sim2real.labelling.icp import Correspondences, solve_icp_step
from tidygym.sim2real.labelling.poses import (
    LabelTarget,
    PoseMap,
    find_correspondences,
    refine_poses_multiview,
)

_MAX_VIEWS = 24
_MAP_ITERATIONS = 12  # each adds the markers that share a frame with a mapped one
_CORNER_WEIGHT = 60
"""Weight of one marker corner relative to one object pixel, applied by repeating the corner."""
_MARKER_OUTLIER_DISTANCE = 0.02
"""Mean corner error in metres above which a marker is treated as misdetected or moved."""


class PoseLabel(NamedTuple):
    frame_index: int
    target: LabelTarget
    camera_from_model: Array


def propagate_poses(
    frames: Sequence[Frame],
    reference_index: int,
    world_from_reference: Array,
    object_poses: PoseMap,
    on_progress: Callable[[float], None] = lambda _: None,
    labels: Sequence[PoseLabel] = (),
) -> tuple[list[Array | None], PoseMap]:
    """Return each frame's `world_from_camera` and the refined object poses.

    The camera pose is None if the frame is unreadable or shows no mapped marker. A target that is not in
    `object_poses` gets its initial pose from the first of its `labels` whose frame has a camera pose.
    """
    observations = []
    for index in range(len(frames)):
        observations.append(_detect_marker_corners(frames, index))
        on_progress(len(observations) / len(frames) / 3)
    if not observations[reference_index]:
        raise InputError(
            f"no 4 × 4 ArUco marker is visible in frame {reference_index}, so it cannot be the reference: "
            "go to a labelled frame that shows markers"
        )
    camera_poses, marker_map = _build_marker_map(observations, reference_index, world_from_reference)
    object_poses = dict(object_poses)
    for index, target, camera_from_model in labels:
        if (world_from_camera := camera_poses[index]) is not None:
            object_poses.setdefault(target, world_from_camera @ camera_from_model)
    localised_indices = [index for index, pose in enumerate(camera_poses) if pose is not None]
    # Prefer the frames with most markers. The golden ratio spreads ties evenly over the recording.
    view_indices = sorted(
        localised_indices, key=lambda index: (-len(observations[index]), index * 0.618 % 1)
    )[:_MAX_VIEWS]
    views = [
        replace(frames[index], world_from_camera=np.asarray(camera_poses[index])) for index in view_indices
    ]
    object_poses = refine_poses_multiview(views, object_poses)
    for completed_count, index in enumerate(localised_indices, 1):
        frame = replace(frames[index], world_from_camera=np.asarray(camera_poses[index]))
        camera_poses[index] = _refine_camera_pose(
            frame, *_match_corners(observations[index], marker_map), object_poses
        )
        on_progress((1 + 2 * completed_count / len(localised_indices)) / 3)
    return camera_poses, object_poses


def _detect_marker_corners(frames: Sequence[Frame], index: int) -> dict[int, Array]:
    """Return the camera-frame corners (4, 3) by marker id. An unreadable frame has none."""
    try:
        frame = frames[index]
    except InputError, OSError:
        return {}
    return {
        marker_id: points
        for marker_id, corners in detect_markers(frame).items()
        if (points := unproject_onto_marker(frame, corners, corners)) is not None
    }


def _build_marker_map(
    observations: list[dict[int, Array]], reference_index: int, world_from_reference: Array
) -> tuple[list[Array | None], dict[int, Array]]:
    """Alternately estimate the camera poses and the markers' world corners, adding markers as they are observed."""
    marker_map = {
        marker_id: transform_points(world_from_reference, corners)
        for marker_id, corners in observations[reference_index].items()
    }
    for _ in range(_MAP_ITERATIONS):
        camera_poses = [
            fit_rigid_transform(*pairs)
            if len((pairs := _match_corners(observation, marker_map))[0])
            else None
            for observation in observations
        ]
        correction = world_from_reference @ invert_transform(np.asarray(camera_poses[reference_index]))
        camera_poses = [None if pose is None else correction @ pose for pose in camera_poses]
        corner_estimates: dict[int, list[Array]] = {}
        for pose, observation in zip(camera_poses, observations, strict=True):
            for marker_id, corners in observation.items() if pose is not None else ():
                corner_estimates.setdefault(marker_id, []).append(transform_points(np.asarray(pose), corners))
        marker_map = {
            marker_id: np.median(corners, axis=0) for marker_id, corners in corner_estimates.items()
        }
    return camera_poses, marker_map


def _match_corners(observation: dict[int, Array], marker_map: dict[int, Array]) -> tuple[Array, Array]:
    """Return corresponding corners (N, 3) in the camera and world frames, excluding outlier markers."""
    marker_ids = [marker_id for marker_id in observation if marker_id in marker_map]
    camera_corners, world_corners = (
        np.reshape([corner_set[marker_id] for marker_id in marker_ids], (-1, 4, 3))
        for corner_set in (observation, marker_map)
    )
    while len(camera_corners) > 2:
        errors = np.linalg.norm(
            transform_points(
                fit_rigid_transform(camera_corners.reshape(-1, 3), world_corners.reshape(-1, 3)),
                camera_corners,
            )
            - world_corners,
            axis=2,
        ).mean(1)
        if errors.max() < _MARKER_OUTLIER_DISTANCE:
            break
        camera_corners, world_corners = (
            np.delete(corner_set, errors.argmax(), 0) for corner_set in (camera_corners, world_corners)
        )
    return camera_corners.reshape(-1, 3), world_corners.reshape(-1, 3)


def _refine_camera_pose(frame: Frame, corners: Array, world_corners: Array, object_poses: PoseMap) -> Array:
    """Return the `world_from_camera` that jointly minimises the marker and object residuals."""
    for kernel_scale in (0.012, 0.008, 0.005, 0.003) if len(corners) <= 8 else (0.004, 0.003):
        # Each corner contributes one residual per axis.
        marker_matches = Correspondences(
            world_corners.repeat(3, axis=0),
            transform_points(frame.world_from_camera, corners).repeat(3, axis=0),
            np.tile(np.eye(3), (len(corners), 1)),
        )
        step = solve_icp_step(
            [marker_matches] * _CORNER_WEIGHT + find_correspondences(frame, object_poses), kernel_scale
        )
        frame = replace(frame, world_from_camera=invert_transform(step) @ frame.world_from_camera)
    return frame.world_from_camera
