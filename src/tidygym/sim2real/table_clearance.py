"""Check a frame whose camera pose is unknown. The table's plane still gives the height of everything on it."""

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, transform_points
from tidygym.perception.table import fit_table_plane
from tidygym.planning.safety.consistency import SafetyError
from tidygym.planning.safety.contact_target import label_clusters
from tidygym.planning.safety.depth_view import MIN_OBSTACLE_HEIGHT, DepthView

_MIN_TABLE_FRACTION = 0.06  # of the image
_MIN_UP_COMPONENT = 0.3  # of a table's normal, towards the top of the image
_CELL_SIZE = 0.02  # m; points in adjacent cells are connected
_EDGE_MARGIN = 0.03  # m inside the table's outline; furniture may stand against its edge
_MAX_BASE_HEIGHT = 0.035  # m; a cluster that starts higher hangs over the table, as the robot does
_MAX_OBJECT_WIDTH = 0.35  # m; a wider cluster in a cell with furniture is that furniture
_MIN_POINT_COUNT = 12
_CLEARANCE = 0.005  # m between the fingertips and the top of an object


def find_table_plane(frame: Frame) -> Array | None:
    """Return `table_from_camera` for the nearest large plane that faces up, or None. `frame` has no pose.

    A wall faces the camera as a table does an overhead camera, so such a plane is taken only if there is no other.
    """
    points, is_valid, planes = frame.intrinsics.unproject_depth(frame.depth), frame.depth > 0, []
    rows = np.linspace(0, 1, len(points))[:, None]
    # In one of these parts of the image, the table is the dominant plane.
    for mask in (
        rows > 2 / 3,
        abs(rows - 0.5) < 1 / 6,
        frame.depth < np.median(frame.depth[is_valid]),
        is_valid,
    ):
        if (table_from_camera := fit_table_plane(frame, mask & is_valid)) is None:
            continue
        distances = np.abs(points @ table_from_camera[2, :3] + table_from_camera[2, 3])
        if (is_inlier := is_valid & (distances < MIN_OBSTACLE_HEIGHT)).mean() > _MIN_TABLE_FRACTION:
            may_be_wall = table_from_camera[2, 1] > -_MIN_UP_COMPONENT
            planes.append(((may_be_wall, np.median(frame.depth[is_inlier])), is_inlier))
    return fit_table_plane(frame, min(planes, key=lambda plane: plane[0])[1]) if planes else None


def check_table_clear(frame: Frame, tool_height: float, has_furniture: bool) -> None:
    """Raise `SafetyError` if an object anywhere on the table is nearly as tall as `tool_height` (m)."""
    if (height := measure_object_height(frame, has_furniture)) > max(
        tool_height - _CLEARANCE, _MAX_BASE_HEIGHT
    ):
        raise SafetyError(
            f"something on the table is {100 * height:.0f} cm tall, and the tool would pass at "
            f"{100 * tool_height:.0f} cm; clear the table, or raise the tool with the robot's own controls"
        )


def measure_object_height(frame: Frame, has_furniture: bool) -> float:
    """Return the metres from the table to the top of the tallest object that stands on it, or 0."""
    if (table_from_camera := find_table_plane(frame)) is None:
        raise SafetyError("the camera does not see the table; point it at the workspace, from above")
    view = DepthView.from_frame(frame)
    points = transform_points(table_from_camera, view.compute_points(view.depth > 0))
    is_table = (np.abs(points[:, 2]) < MIN_OBSTACLE_HEIGHT / 2) & (np.abs(points[:, :2]) < 3).all(axis=1)
    insets = _compute_table_insets(points, points[is_table])
    is_near = (insets > -_MAX_OBJECT_WIDTH) & (points[:, 2] > MIN_OBSTACLE_HEIGHT)
    if not is_near.any():
        return 0.0
    points, is_over_table = points[is_near], insets[is_near] > _EDGE_MARGIN * has_furniture
    labels = label_clusters(points, _CELL_SIZE)
    is_standing = is_over_table & np.isin(labels, labels[is_over_table & (points[:, 2] < _MAX_BASE_HEIGHT)])
    for label in np.unique(labels[is_standing]) if has_furniture else ():
        # A shelf that is level with the table extends the table's outline into the furniture.
        is_standing[labels == label] &= np.ptp(points[labels == label, :2], axis=0).max() < _MAX_OBJECT_WIDTH
    heights = np.sort(points[is_standing, 2])
    return float(heights[-_MIN_POINT_COUNT]) if len(heights) >= _MIN_POINT_COUNT else 0.0


def _compute_table_insets(points: Array, table_points: Array) -> Array:
    """Return how far (N,) each of `points` (N, 3) is inside the outline of the largest patch of `table_points`."""
    labels = label_clusters(table_points * (1, 1, 0), _CELL_SIZE)
    outline = table_points[labels == np.bincount(labels).argmax(), :2].astype(np.float32)
    corners = cv2.convexHull(outline)[:, 0].astype(float)
    edges = np.roll(corners, -1, axis=0) - corners
    normals = edges[:, ::-1] * (-1, 1) / np.linalg.norm(edges, axis=1, keepdims=True)
    return np.asarray((points[:, :2] @ normals.T - (corners * normals).sum(axis=1)).min(axis=1))
