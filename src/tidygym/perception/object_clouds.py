"""World-frame point clouds of detected objects, with the occluded side completed by symmetry."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, Box, invert_transform, make_transform, transform_points, wrap_angle
from tidygym.mesh import Affordance, is_graspable
from tidygym.perception.footprints import fit_footprint
from tidygym.perception.objects import DetectedObject, ObjectDetections
from tidygym.perception.plane_fitting import find_densest_layer
from tidygym.perception.rectangles import convert_box_to_slices

_UPRIGHT_CATEGORIES = ("bottle", "jar", "box", "mug", "can", "cup")
SUPPORT_CATEGORIES = ("plate", "bowl", "pot", "pan", "tray", "cutting_board")
_LEVEL_THICKNESS = 0.006  # m; the points of one horizontal surface, with their depth noise
_VESSEL_CATEGORIES = ("bowl", "pot", "plate")
LYING_ASPECT_RATIO = 1.15
"""Length over height from which an object on the table counts as lying."""
_RIDGE_THICKNESS = 0.004
"""Metres below the top of a lying object: a narrow strip of a cylinder, above the depth noise."""
_MIN_UPRIGHT_HEIGHT = 0.03
_RIM_THICKNESS, _TOP_THICKNESS = 0.03, 0.008  # m of the top layer that locates the axis: of a vessel, or not
_MIN_POINTS, _MIN_TOP_POINTS = 10, 5
_VOXEL_SIZE = 0.005


@dataclass(frozen=True, eq=False)
class ObjectPointCloud:
    """Shuffled `points` (N, 3) and their `affordances` (N,). `center` lies on the object's vertical axis."""

    detection: DetectedObject
    points: Array
    affordances: Array
    center: Array

    @cached_property
    def box(self) -> Box:
        """The minimal upright bounding box, with its long side along its x axis."""
        center, length, width, yaw = fit_footprint(self.points)
        min_z, max_z = self.points[:, 2].min(), self.points[:, 2].max()
        size = np.array([length, width, max_z - min_z])
        return Box(np.array([*center, (min_z + max_z) / 2]), size, wrap_angle(yaw, math.pi))

    @cached_property
    def grasp_mask(self) -> Array:
        """Whether each point has a graspable affordance."""
        return is_graspable(self.affordances)

    @cached_property
    def support_center(self) -> Array:
        """The center (3,) of the surface on which it supports other objects."""
        support_points = self.points[np.isin(self.affordances, (Affordance.CONTAIN, Affordance.SUPPORT))]
        if self.detection.category not in (*SUPPORT_CATEGORIES, "mug"):
            return _find_level_center(self.points)
        if len(support_points) < _MIN_POINTS or self.detection.category == "tray":
            support_points = self.points
        center_xy = np.array(fit_footprint(support_points).center)
        min_z = np.quantile(support_points[:, 2], 0.05)
        return np.append(
            center_xy, np.median(support_points[support_points[:, 2] < min_z + _LEVEL_THICKNESS, 2])
        )


def _find_level_center(points: Array) -> Array:
    """Return the center (3,) of the horizontal layer with the most `points` (N, 3), such as the top of a box."""
    start, _ = find_densest_layer(points[:, 2], _LEVEL_THICKNESS)
    layer = points[(start <= points[:, 2]) & (points[:, 2] < start + _LEVEL_THICKNESS)]
    return np.append(fit_footprint(layer).center, np.median(layer[:, 2]))


def extract_object_clouds(frame: Frame, objects: ObjectDetections) -> list[ObjectPointCloud]:
    """Return a point cloud for each of `objects` that has depth readings. The world z of `frame` must be up."""
    clouds = (_extract_object_cloud(frame, objects, detection) for detection in objects.objects)
    return [cloud for cloud in clouds if cloud]


def cluster_point_cloud(
    frame: Frame, objects: ObjectDetections, region: Array, excluded: Callable[[Array], Array] | None = None
) -> list[ObjectPointCloud]:
    """Return the connected components of the points within `region` (2, 3), above a table.

    Unlike `extract_object_clouds`, this uses `objects` only for labels, so detector errors cannot omit an object
    or merge two. `excluded` maps world points (N, 3) to a mask (N,) of those to ignore.
    """
    pixel_indices, points = np.flatnonzero(frame.depth > 0), frame.compute_world_points()
    region_indices = np.flatnonzero((region[0, 2] < points[:, 2]) & (points[:, 1] < region[1, 1]))
    region_indices = region_indices[
        ((region[0] < points[region_indices]) & (points[region_indices] < region[1])).all(axis=1)
    ]
    if excluded:
        region_indices = region_indices[~excluded(points[region_indices])]
    region_indices = np.random.default_rng(0).permutation(region_indices)
    i, j = ((points[region_indices, :2] - region[0, :2]) / _VOXEL_SIZE).astype(int).T
    point_counts = np.zeros((np.ptp(region, axis=0)[:2] / _VOXEL_SIZE).astype(int) + 1, np.float32)
    np.add.at(point_counts, (i, j), 1)
    label_count, labels = cv2.connectedComponents((cv2.blur(point_counts, (3, 3)) > 0.5).view(np.uint8))
    detections_by_id, clouds = {detection.id: detection for detection in objects.objects}, []
    for indices in (region_indices[labels[i, j] == label] for label in range(1, label_count)):
        if len(indices) > 8 * _MIN_POINTS:
            indices = indices[compute_inlier_mask(points[indices])]
            v, u = np.divmod(pixel_indices[indices], frame.depth.shape[1])
            box = np.array([u.min(), v.min(), u.max() + 1, v.max() + 1], float)
            detection = detections_by_id.get(
                int(np.bincount(objects.instances[v, u]).argmax()),
                DetectedObject(0, "object", 1.0, box, np.ones(1)),
            )
            cloud = ObjectPointCloud(
                detection, points[indices], objects.affordances[v, u], points[indices].mean(axis=0)
            )
            top = cloud.points[:, 2].max()
            # A camera above the table sees at least the upper half of a lying object, but not below a floating one.
            is_lying = cloud.box.size[0] > LYING_ASPECT_RATIO * top and cloud.box.bottom_z < 0.6 * top
            clouds.append(
                _complete_lying_object(cloud)
                if is_lying
                else _complete_by_symmetry(detection, cloud.points, cloud.affordances, is_upright=True)
            )
    return clouds


def _extract_object_cloud(
    frame: Frame, objects: ObjectDetections, detection: DetectedObject
) -> ObjectPointCloud | None:
    rows, columns = convert_box_to_slices(detection.box, 1)
    mask = (objects.instances[rows, columns] == detection.id).view(np.uint8)
    eroded_mask = cv2.erode(mask, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    # Depth at a mask's boundary is often that of the background, but erosion would remove a thin object.
    v, u = np.nonzero(
        ((eroded_mask if eroded_mask.sum() > 0.72 * mask.sum() else mask) > 0)
        & (frame.depth[rows, columns] > 0)
    )
    if len(v) < _MIN_POINTS:
        return None
    order = np.random.default_rng(0).permutation(len(v))[:8000]
    v, u = v[order] + rows.start, u[order] + columns.start
    points = transform_points(frame.world_from_camera, frame.unproject_pixels(v, u))
    affordances = objects.affordances[v, u]
    is_inlier = compute_inlier_mask(points)
    if is_inlier.sum() < _MIN_POINTS:
        return None
    return _complete_by_symmetry(
        detection, points[is_inlier], affordances[is_inlier], detection.category in _UPRIGHT_CATEGORIES
    )


def compute_inlier_mask(points: Array) -> Array:
    """Return whether each point has the local density of a surface, and lies near the 4-96% quantile box."""
    voxel_coordinates = ((points - np.median(points, axis=0)) / _VOXEL_SIZE).clip(-500, 500)
    neighbour_counts = np.zeros(len(points))
    for shift in (0.0, 0.5):
        keys = np.floor(voxel_coordinates / 2.5 + shift).astype(np.int64) @ (1, 1000, 1_000_000)
        _, inverse, cell_counts = np.unique(keys, return_inverse=True, return_counts=True)
        neighbour_counts = np.maximum(neighbour_counts, cell_counts[inverse])
    low, high = np.quantile(points, (0.04, 0.96), axis=0)
    margin = 0.006 + 0.12 * (high - low).max()
    return (neighbour_counts > 0.2 * np.median(neighbour_counts)) & (
        (low - margin < points) & (points < high + margin)
    ).all(axis=1)


def _complete_by_symmetry(
    detection: DetectedObject, points: Array, affordances: Array, is_upright: bool
) -> ObjectPointCloud:
    """Return the cloud, joined with a copy rotated by 180° if the object is a vessel, or tall and upright.

    Most such objects have that symmetry. The top is fully visible, so it determines the axis.
    """
    min_z, max_z = np.quantile(points[:, 2], (0.02, 0.985))

    if detection.category in _VESSEL_CATEGORIES or (
        is_upright and max_z - min_z > max(_MIN_UPRIGHT_HEIGHT, 0.5 * np.ptp(points[:, :2], axis=0).max())
    ):
        is_body = (
            affordances != Affordance.GRASP
            if detection.category in ("mug", "pot")
            else np.ones(len(affordances), bool)
        )
        thickness = _RIM_THICKNESS if detection.category in _VESSEL_CATEGORIES else _TOP_THICKNESS
        top_points = points[is_body & (points[:, 2] > max_z - thickness)]
        if len(top_points) >= _MIN_TOP_POINTS:
            axis = np.append(fit_footprint(top_points).center, (min_z + max_z) / 2)
            rotated_points = transform_points(make_transform(axis * (2, 2, 0), math.pi), points[is_body])
            order = np.random.default_rng(0).permutation(len(points) + len(rotated_points))
            return ObjectPointCloud(
                detection,
                np.concatenate([points, rotated_points])[order],
                np.concatenate([affordances, affordances[is_body]])[order],
                axis,
            )
    return ObjectPointCloud(detection, points, affordances, _compute_footprint_centroid(points))


def _compute_footprint_centroid(points: Array) -> Array:
    """Return the mean (3,) of `points` with equal weight per occupied grid cell, which no viewpoint biases."""
    keys = np.floor(points[:, :2] / _VOXEL_SIZE).astype(np.int64) @ (1, 10_000)
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(np.average(points, axis=0, weights=1 / np.maximum(counts, np.median(counts))[inverse]))


def _complete_lying_object(cloud: ObjectPointCloud) -> ObjectPointCloud:
    """Return `cloud` joined with its mirror images about the vertical plane along its top, and about its mid-height.

    The top is fully visible: a ridge above a cylinder's axis, or the face of a box.
    """
    points, top = cloud.points, np.quantile(cloud.points[:, 2], 0.985)
    ridge = fit_footprint(points[points[:, 2] > top - _RIDGE_THICKNESS])
    world_from_axis = make_transform((*ridge.center, top / 2), ridge.yaw)
    local_points = transform_points(invert_transform(world_from_axis), points)
    mirrored = np.concatenate(
        [local_points * (1, y_sign, z_sign) for y_sign in (1, -1) for z_sign in (1, -1)]
    )
    order = np.random.default_rng(0).permutation(len(mirrored))[: 2 * len(points)]
    completed = transform_points(world_from_axis, mirrored[order])
    return ObjectPointCloud(
        cloud.detection, completed, np.tile(cloud.affordances, 4)[order], completed.mean(axis=0)
    )
