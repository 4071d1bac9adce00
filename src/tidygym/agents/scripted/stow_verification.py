"""Confirm from the first and the last observation that every object on the table is now in the furniture."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.furniture_model import find_furniture_points
from tidygym.agents.scripted.goal_differences import (
    MIN_BLOB_PIXELS,
    MIN_DEPTH_CHANGE,
    POSITION_TOLERANCE,
    format_position,
)
from tidygym.agents.scripted.stow import StowPolicy
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, transform_points
from tidygym.perception.furniture import FurniturePiece, detect_furniture
from tidygym.planning.safety.contact_target import label_clusters
from tidygym.planning.safety.depth_view import MIN_OBSTACLE_HEIGHT, DepthView
from tidygym.planning.safety.finger_clearance import find_enclosed_points
from tidygym.planning.safety.robot_mask import find_robot_points
from tidygym.planning.safety.skill_correction import compute_load_motion
from tidygym.skills import Skill

_MIN_CONTENT_SHIFT = 0.015  # m along a ray; an object that is pushed 2 cm obliquely recedes by less
_OBJECT_CELL_SIZE = 0.015  # m; points in adjacent cells belong to one object
_MAX_OVERHANG = 0.03  # of a footprint; depth noise causes less
_SAME_SLOT_TOLERANCE = (0.02, 0.02, 0.12)  # m in x, y and z; two objects cannot both stand in one slot
_RELEASE_RADIUS = 0.045  # m around the fingertips' release position that contains part of the released object
_LOAD_RADIUS = 0.1  # m around a grasp, horizontally, in which its object is measured
_MAX_SURFACE_ERROR = 0.015  # m along a ray between a released object's surface and where the skill put it
_MIN_CONFIRMED_POINTS = 10
_MIN_UNMOVED_FRACTION = 0.5  # of the grasped points; a neighbour accounts for fewer
_TABLE_SAMPLE_SPACING = 0.01  # m
_MIN_HIDDEN_AREA = 0.001  # m²; the footprint of a small jar
_MIN_OCCLUSION_GAP = 0.03  # m along a ray; above the depth noise on a table that is seen at a grazing angle
_FURNITURE_MARGIN = 0.04  # m in front of a piece, for its handles and protruding contents


@dataclass(frozen=True, eq=False)
class Release:
    """The fingertips' `origin` and final `position` (3,) in a transfer, and its object's expected `points` (N, 3).

    `grasped_points` (M, 3) were between the fingers at `origin`.
    """

    origin: Array
    position: Array
    points: Array
    grasped_points: Array

    @classmethod
    def from_skill(cls, skill: Skill, frame: Frame) -> Release:
        """`frame` shows the object before `skill`."""
        view = DepthView.from_frame(frame)
        points = view.compute_points(view.depth > 0)
        offsets = np.abs(points - skill.start.position)
        points = points[(points[:, 2] > MIN_OBSTACLE_HEIGHT) & (offsets[:, :2].max(axis=1) < _LOAD_RADIUS)]
        labels = label_clusters(points, _OBJECT_CELL_SIZE)
        is_enclosed = find_enclosed_points(skill, points)
        end_points = transform_points(
            compute_load_motion(skill), points[np.isin(labels, labels[is_enclosed])]
        )
        return cls(skill.start.position, skill.end.position, end_points, points[is_enclosed])

    def is_unmoved_in(self, view: DepthView) -> bool:
        """Return whether `view` still shows the object at `origin`, as after a refused or a failed skill."""
        is_present = np.abs(view.compute_gaps(self.grasped_points, view.depth)) < _MAX_SURFACE_ERROR
        return bool(is_present.sum() > _MIN_UNMOVED_FRACTION * len(is_present))

    def is_visible_in(self, view: DepthView) -> bool:
        """Return whether `view` shows a part of the object, and does not see through a larger one."""
        gaps = view.compute_gaps(self.points, view.depth)
        confirmed_count = np.sum(np.abs(gaps) < _MAX_SURFACE_ERROR)
        return bool(confirmed_count >= max(_MIN_CONFIRMED_POINTS, int(np.sum(gaps > _MAX_SURFACE_ERROR))))


def describe_unstowed_objects(
    first: SceneObservation, last: SceneObservation, releases: list[Release]
) -> list[str]:
    """Describe the objects on the table in `last`, or the number of those in `first` that are in neither place."""
    pieces = detect_furniture(first.frame)
    initial_clouds, clouds = (
        StowPolicy(pieces).find_table_objects(observation) for observation in (first, last)
    )
    if clouds:
        return [
            f"the {cloud.detection.category} at {format_position(cloud.center)} is on the table"
            for cloud in clouds
        ]
    first_view, last_view = (DepthView.from_frame(observation.frame) for observation in (first, last))
    if descriptions := _describe_hidden_table(last, last_view, pieces):
        return descriptions
    new_points = last_view.compute_points(
        (last_view.depth > 0) & (last_view.depth < first_view.min_depth - MIN_DEPTH_CHANGE)
    )
    stowed_positions = _find_confirmed_positions(releases, new_points, last_view)
    if (lost_count := len(initial_clouds) - len(stowed_positions)) > 0:
        return [
            f"{lost_count} of {len(initial_clouds)} objects left the table, and is lost or hidden in the furniture"
        ]
    volumes = [volume for piece in pieces for volume in piece.volumes]
    return _describe_displaced_contents(first_view, last_view, volumes) + _describe_overhangs(
        first_view, new_points, stowed_positions, volumes
    )


def _describe_hidden_table(
    observation: SceneObservation, view: DepthView, pieces: list[FurniturePiece]
) -> list[str]:
    """Describe a part of the table, in reach, that something other than the robot or the furniture hides."""
    cell, pieces = (
        observation.cell,
        [piece for piece in pieces if piece.volumes],
    )  # a tall post is a piece too
    low, high = cell.work_box[:, :2]
    grid = np.meshgrid(
        np.arange(low[0], high[0], _TABLE_SAMPLE_SPACING),
        np.arange(low[1], cell.furniture_distance, _TABLE_SAMPLE_SPACING),
        MIN_OBSTACLE_HEIGHT,
    )
    samples = np.stack(grid, axis=-1).reshape(-1, 3)
    samples = samples[view.compute_gaps(samples, view.depth) < -_MIN_OCCLUSION_GAP]
    occluders = view.find_occluders(samples)
    samples = samples[
        ~find_robot_points(cell, cell.solve_joints(observation.tool_pose)[0], occluders)
        & ~find_furniture_points(occluders, pieces, _FURNITURE_MARGIN)
        & ~find_furniture_points(samples, pieces)
    ]
    if len(samples) * _TABLE_SAMPLE_SPACING**2 < _MIN_HIDDEN_AREA:
        return []
    return [
        f"an obstacle hides the table at {format_position(samples.mean(axis=0))}, where an object may be left"
    ]


def _find_confirmed_positions(releases: list[Release], new_points: Array, view: DepthView) -> list[Array]:
    """Return the distinct positions of `releases` at which `view` shows their object, or `new_points` (N, 3)."""
    positions, confirmed_positions = np.reshape([r.position for r in releases], (-1, 3)), list[Array]()
    observed_points = [release.points for release in releases if release.is_visible_in(view)]
    if observed_points:  # the surface of one object confirms no other
        distances = KDTree(np.concatenate(observed_points)).query(
            new_points, distance_upper_bound=_OBJECT_CELL_SIZE
        )[0]
        new_points = new_points[np.isinf(distances)]
    distances = np.linalg.norm(new_points[:, None] - positions, axis=2)
    for index, release in enumerate(releases):
        # A point confirms only the nearest release, and so not that of a missing neighbour.
        is_nearest = distances[:, index] < distances.min(axis=1) + POSITION_TOLERANCE / 2
        near_count = np.sum(is_nearest & (distances[:, index] < _RELEASE_RADIUS))
        is_distinct = not any(
            (np.abs(release.position - other) < _SAME_SLOT_TOLERANCE).all() for other in confirmed_positions
        )
        if is_distinct and (near_count > MIN_BLOB_PIXELS or release.is_visible_in(view)):
            confirmed_positions.append(release.position)
    return confirmed_positions


def _describe_overhangs(
    first: DepthView, new_points: Array, positions: list[Array], volumes: list[Box]
) -> list[str]:
    """Describe the objects among `new_points` (N, 3), released at `positions`, that extend beyond their shelves."""
    labels, descriptions = label_clusters(new_points, _OBJECT_CELL_SIZE), []
    for position, volume in itertools.product(positions, volumes):
        is_seed = np.linalg.norm(new_points - position, axis=1) < _RELEASE_RADIUS
        points = new_points[np.isin(labels, labels[is_seed])]
        if (
            volume.contains_points(position)
            and first.compute_overhang(points, volume.bottom_z, volume.pose[:3, 0]) > _MAX_OVERHANG
        ):
            descriptions.append(f"the object at {format_position(position)} overhangs its shelf")
    return descriptions


def _describe_displaced_contents(first: DepthView, last: DepthView, volumes: list[Box]) -> list[str]:
    """Describe where `last` sees through something that stood in one of the storage `volumes` in `first`."""
    is_gone = (first.depth > 0) & (last.min_depth > first.depth + _MIN_CONTENT_SHIFT)
    points = first.compute_points(
        cv2.morphologyEx(is_gone.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
    )
    contents = (points[volume.contains_points(points)] for volume in volumes)
    return [
        f"something in the furniture at {format_position(points.mean(axis=0))} has been displaced"
        for points in contents
        if len(points) > MIN_BLOB_PIXELS
    ]
