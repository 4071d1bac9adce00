"""Find a box-shaped object that has fallen, from the change in depth since an earlier frame."""

import math

import cv2
import numpy as np

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planning_object import PlanningObject
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, make_transform, transform_points
from tidygym.perception.solids import fit_cuboid

SURFACE_POINT_SPACING = 0.005  # m; several samples across a finger's pad
_MIN_DEPTH_CHANGE = 0.012  # m towards the camera, several times the depth noise
_MIN_HEIGHT = 0.005  # m; lower points are the table's
_GRIPPER_MARGIN = 0.07  # m below the parked fingertips; higher points may belong to the robot
_MIN_AREA = 0.001  # m² across the view; a smaller change is noise at an edge
_MAX_UPRIGHT_TILT = math.radians(6)  # the error of the fitted axes


def find_changed_points(observation: SceneObservation, reference: Frame) -> Array:
    """Return the world points (N, 3) of the largest region that is nearer than in `reference`.

    Only points in reach and above the table count. The camera must not have moved. N is 0 without a change.
    """
    frame = observation.frame
    is_nearer = (frame.depth > 0) & (
        (frame.depth < reference.depth - _MIN_DEPTH_CHANGE) | (reference.depth <= 0)
    )
    rows, columns = np.nonzero(is_nearer)
    points = transform_points(frame.world_from_camera, frame.unproject_pixels(rows, columns))
    max_height = observation.tool_pose.position[2] - _GRIPPER_MARGIN
    mask = np.zeros(frame.depth.shape, np.uint8)
    is_in_reach = (np.abs(points[:, :2]) < np.abs(observation.cell.target_box[:, :2]).max()).all(axis=1)
    mask[rows, columns] = is_in_reach & (points[:, 2] > _MIN_HEIGHT) & (points[:, 2] < max_height)
    labels = cv2.connectedComponents(cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)))[1]
    labels = labels[rows, columns].astype(np.intp)
    pixel_areas = frame.depth[rows, columns] ** 2 / (frame.intrinsics.fx * frame.intrinsics.fy)
    # Pixels without a reference depth join a region, but are no evidence of a change.
    areas = np.bincount(
        labels, pixel_areas * (labels > 0) * (reference.depth[rows, columns] > 0), minlength=1
    )
    return points[labels == areas.argmax()] if areas.max() > _MIN_AREA else points[:0]


def create_fallen_object(points: Array, viewpoint: Array, min_thickness: float) -> PlanningObject:
    """Return the cuboid around the `points` (N, 3) seen from `viewpoint` (3,). If upright, it rests on the table.

    A side below `min_thickness`, in metres, is partly hidden, and is extended away from `viewpoint`.
    """
    solid = fit_cuboid(np.random.default_rng(0).permutation(points), viewpoint)
    is_vertical = np.abs(solid.pose[2, :3]) > math.cos(_MAX_UPRIGHT_TILT)
    solid = solid.extend_to(0.0) if is_vertical.any() else solid
    deficits = (min_thickness - solid.size).clip(min=0) * ~is_vertical
    directions = np.sign((solid.pose[:3, 3] - viewpoint) @ solid.pose[:3, :3])
    pose = solid.pose @ make_transform(directions * deficits / 2)
    surface_points = transform_points(pose, sample_shuffled_surface(Box(np.zeros(3), solid.size + deficits)))
    return PlanningObject(surface_points, pose, max(float(surface_points[:, 2].min()), 0.0))


def sample_shuffled_surface(box: Box) -> Array:
    """Return surface points (N, 3) of `box` in the random order that `PlanningObject` requires."""
    return np.random.default_rng(0).permutation(box.sample_surface(SURFACE_POINT_SPACING))
