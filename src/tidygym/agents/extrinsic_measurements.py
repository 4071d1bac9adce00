"""Find the points of the table and of the gripper in a frame whose pose is slightly wrong."""

from dataclasses import dataclass

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.geometry import Array, Box, invert_transform, make_transform, transform_points
from tidygym.perception.table import fit_table_plane
from tidygym.robot import RobotState

MAX_DISPLACEMENT = 0.06  # m; the largest error of a point in the workspace that can be corrected
PIXEL_STRIDE = 2
_TABLE_MARGIN = 0.12  # m around the workspace: a larger patch constrains the tilt better
_MAX_TABLE_UNEVENNESS = 0.002  # m between a grid cell's mean height and the plane; more is another surface
_OVERHEAD_RESOLUTION = 0.02  # m; table points within about this distance of a higher point are not used
_CENTRAL_FRACTION = 0.25  # of the points near z = 0; those nearest to the robot are on the table
_MAX_LEVEL_ERROR = 0.005  # m from z = 0
_MIN_LEVEL_FRACTION = 0.35  # of the points, if the pose is already right
_MIN_BOOK_THICKNESS = 0.012  # m
_MAX_TABLE_POINTS = 1000

_SEARCH_STEP = 0.006  # m between the gripper's candidate positions; less than a finger's thickness
_SEARCH_POINT_COUNT = 60
_GRIPPER_INLIER_DISTANCE = 0.012  # m from the gripper at its best candidate position
_MAX_SURROUNDING_FRACTION = 0.08  # of the inliers; a surface that continues beyond them is not the gripper
_MIN_CONFIRMED_FRACTION = 0.4  # of the gripper's pixels; those at depth edges return no depth
_MIN_GRIPPER_HEIGHT = 0.08  # m; lower, the search region would include objects on the table
_MIN_GRIPPER_POINTS = 50
_MAX_GRIPPER_POINTS = 800
_MIN_VISIBLE_COSINE = 0.15  # faces at a more grazing angle return no depth


@dataclass(frozen=True, eq=False)
class Measurement:
    """`camera_points` (N, 3) that lie on `faces` (F, 2, 3), which are axis-aligned rectangles in a target frame."""

    camera_points: Array
    target_from_world: Array
    faces: Array


def compute_robust_weights(residuals: Array, kernel_scale: float) -> Array:
    """Return the Geman-McClure weights of `residuals`."""
    return (1 + (residuals / kernel_scale) ** 2) ** -2


def _subsample_points(points: Array, max_count: int) -> Array:
    return points[:: len(points) // max_count + 1]


def measure_table_points(frame: Frame, camera_points: Array, pose: Array, cell: Cell) -> Measurement | None:
    """Return the table's points around `cell.work_box`, or None.

    A shelf may be at almost the table's height, and a tilted plane fits both. The plane is therefore fitted to
    the uncovered points nearest to the robot's axis, and only extended over the grid cells that agree with it.
    Without furniture it is fitted to all of them, because a tray may fill the centre.
    """
    points = transform_points(pose, camera_points)
    low, high = cell.work_box[0, :2] - _TABLE_MARGIN, cell.work_box[1, :2] + _TABLE_MARGIN
    in_region = ((low < points[:, :2]) & (points[:, :2] < high)).all(axis=1)
    points, camera_points = points[in_region], camera_points[in_region]
    cells = ((points[:, :2] - low) / _OVERHEAD_RESOLUTION).astype(int)
    is_covered = np.zeros(((high - low) / _OVERHEAD_RESOLUTION).astype(int) + 1, np.uint8)
    is_covered[*cells[points[:, 2] > MAX_DISPLACEMENT].T] = 1
    is_clear = cv2.dilate(is_covered, np.ones((3, 3), np.uint8)) == 0
    is_candidate = (np.abs(points[:, 2]) < MAX_DISPLACEMENT) & is_clear[*cells.T]
    if not is_candidate.any():
        return None
    candidates, mask = camera_points[is_candidate], np.zeros(frame.depth.shape, np.uint8)
    is_seed = _select_central_points(points[is_candidate], cell) if cell.has_furniture else slice(None)
    pixels = frame.intrinsics.project_points(candidates[is_seed])
    mask[*np.rint(pixels[:, ::-1]).astype(int).T] = 1
    is_central = cv2.dilate(mask, np.ones((PIXEL_STRIDE, PIXEL_STRIDE), np.uint8)) > 0
    if (table_from_camera := fit_table_plane(frame, is_central)) is None:
        return None
    heights = transform_points(table_from_camera, candidates)[:, 2]
    _, cell_indices = np.unique(
        np.ravel_multi_index(tuple(cells[is_candidate].T), is_clear.shape), return_inverse=True
    )
    mean_heights = np.bincount(cell_indices, heights) / np.bincount(cell_indices)
    inliers = candidates[np.abs(mean_heights[cell_indices]) < _MAX_TABLE_UNEVENNESS]
    plane = np.array([[(-np.inf, -np.inf, 0.0), (np.inf, np.inf, 0.0)]])
    return Measurement(_subsample_points(inliers, _MAX_TABLE_POINTS), np.eye(4), plane)


def _select_central_points(points: Array, cell: Cell) -> Array:
    """Return a mask (N,) of the world `points` (N, 3) nearest to the robot's axis.

    Large books may lie there. So if many points in front of the furniture are at z = 0, higher ones are excluded.
    """
    radii, is_in_front = (
        np.hypot(*points[:, :2].T),
        points[:, 1] < cell.furniture_distance - MAX_DISPLACEMENT,
    )
    level_count = np.count_nonzero(is_in_front & (np.abs(points[:, 2]) < _MAX_LEVEL_ERROR))
    is_eligible = (points[:, 2] < _MIN_BOOK_THICKNESS) | (
        level_count <= _MIN_LEVEL_FRACTION * is_in_front.sum()
    )
    return np.asarray(is_eligible & (radii <= np.quantile(radii[is_eligible], _CENTRAL_FRACTION)))


def measure_gripper_points(
    frame: Frame, camera_points: Array, pose: Array, cell: Cell, state: RobotState, search_radius: float
) -> tuple[Measurement, Array] | None:
    """Return the gripper's points and `pose` translated to align them, or None if the gripper is not visible."""
    world_from_tool = state.tool.matrix
    if world_from_tool[2, 3] < _MIN_GRIPPER_HEIGHT:
        return None
    tool_from_world, has_opening = invert_transform(world_from_tool), not np.isnan(state.opening)
    boxes = cell.compute_gripper_boxes(state.opening if has_opening else 0.0)
    # If the opening is unknown, only the boxes from the palm onwards are used.
    faces = _find_visible_faces(
        boxes[0 if has_opening else 2 :], transform_points(tool_from_world, pose[:3, 3])
    )
    points = transform_points(tool_from_world @ pose, camera_points)
    bounds = np.array([[faces.min(axis=(0, 1)), faces.max(axis=(0, 1))]])
    is_near = _compute_face_distances(points, bounds) < MAX_DISPLACEMENT
    if is_near.sum() < _MIN_GRIPPER_POINTS:
        return None
    shift = _search_horizontal_shift(points[is_near], faces, world_from_tool, search_radius)
    points = points[is_near] + shift @ world_from_tool[:3, :3]
    distances = _compute_face_distances(points, faces)
    is_inlier = distances < _GRIPPER_INLIER_DISTANCE
    # Behind the palm, the wrist and the platform surround the gripper.
    is_surrounding = ~is_inlier & (distances < 2 * _GRIPPER_INLIER_DISTANCE) & (points[:, 2] > boxes[2, 2])
    if is_inlier.sum() < max(_MIN_GRIPPER_POINTS, is_surrounding.sum() / _MAX_SURROUNDING_FRACTION):
        return None
    pose = make_transform(shift) @ pose
    if (
        _compute_confirmed_fraction(frame, invert_transform(tool_from_world @ pose), faces)
        < _MIN_CONFIRMED_FRACTION
    ):
        return None
    inliers = _subsample_points(camera_points[is_near][is_inlier], _MAX_GRIPPER_POINTS)
    return Measurement(inliers, tool_from_world, faces), pose


def _search_horizontal_shift(
    tool_points: Array, faces: Array, world_from_tool: Array, radius: float
) -> Array:
    """Return the world translation (3,) that best aligns `tool_points` (N, 3) with `faces`.

    It is horizontal, because the table determines the camera's height and tilt.
    """
    steps = np.arange(-radius, radius + _SEARCH_STEP / 2, _SEARCH_STEP)
    shifts = np.stack(np.meshgrid(steps, steps, 0.0), axis=-1).reshape(-1, 3)
    candidates = (
        _subsample_points(tool_points, _SEARCH_POINT_COUNT) + (shifts @ world_from_tool[:3, :3])[:, None]
    )
    return shifts[
        compute_robust_weights(_compute_face_distances(candidates, faces), _SEARCH_STEP).sum(axis=1).argmax()
    ]


def _compute_confirmed_fraction(frame: Frame, camera_from_tool: Array, faces: Array) -> float:
    """Return the fraction of the pixels covered by `faces` at which `frame` has their depth, or 0 if there are none.

    It is low if the gripper is occluded, in which case the best match is some other part of the robot.
    """
    samples = np.concatenate([Box.from_bounds(*face).sample_surface(_SEARCH_STEP / 2) for face in faces])
    samples = transform_points(camera_from_tool, samples)
    samples = samples[samples[:, 2] > 0]
    pixels = np.rint(frame.intrinsics.project_points(samples)[:, ::-1]).astype(int)
    in_image = ((pixels >= 0) & (pixels < frame.depth.shape)).all(axis=1)
    expected = np.full(frame.depth.shape, np.inf, np.float32)
    np.minimum.at(expected, tuple(pixels[in_image].T), samples[in_image, 2])
    errors = (frame.depth - expected)[np.isfinite(expected) & ~np.isnan(frame.depth)]
    return np.count_nonzero(np.abs(errors) < _GRIPPER_INLIER_DISTANCE) / max(len(errors), 1)


def _find_visible_faces(boxes: Array, camera_position: Array) -> Array:
    """Return the minimum and maximum corners (F, 2, 3) of the faces of `boxes` (K, 6) that face the camera."""
    faces = []
    for center, half_extents in zip(boxes[:, :3], boxes[:, 3:] / 2, strict=True):
        direction = (camera_position - center) / np.linalg.norm(camera_position - center)
        for axis in np.flatnonzero(np.abs(direction) > _MIN_VISIBLE_COSINE):
            face = np.array([center - half_extents, center + half_extents])
            face[:, axis] = face[int(direction[axis] > 0), axis]
            faces.append(face)
    return np.array(faces)


def _compute_face_distances(points: Array, faces: Array) -> Array:
    """Return the distance (...) from each of `points` (..., 3) to the nearest of `faces` (F, 2, 3)."""
    coordinates = np.moveaxis(points, -1, 0).astype(np.float32, order="C")
    squared_distances = [
        sum(
            (values - values.clip(low, high)) ** 2
            for values, low, high in zip(coordinates, *face, strict=True)
        )
        for face in faces.tolist()
    ]
    return np.sqrt(np.min(squared_distances, axis=0))
