"""Segment, by depth, the objects on the table that the network did not detect."""

from collections.abc import Iterator

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, transform_points

_STRIDE = 4
_MIN_HEIGHT, _MAX_HEIGHT = 0.014, 0.45  # m above the table
_MIN_SIDE, _MAX_SIDE = 0.035, 0.6  # m, of the second longest side and of the longest
_PLANE_TOLERANCE, _NOISE_FACTOR = 0.003, 0.003  # m, and 1 / m: the depth noise grows with the squared depth
_MIN_TABLE_PIXELS, _MIN_OBJECT_PIXELS = 100, 12  # after subsampling by `_STRIDE`
_MAX_BOTTOM_HEIGHT = 0.05  # m from the table to an object's lowest visible points
_MIN_TABLE_FRACTION, _MAX_KNOWN_FRACTION = 0.2, 0.3  # of the pixels around an object
_MIN_EDGE_DISTANCE = 0.02  # m from an object's centre to the table's outline


def find_unknown_objects(frame: Frame, table_from_camera: Array, instances: Array) -> Iterator[Array]:
    """Yield the masks (H, W) of components that rest on the table, within its hull and apart from `instances`."""
    is_known = (
        cv2.dilate(instances[::_STRIDE, ::_STRIDE].astype(bool).view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    )
    rows, columns = np.mgrid[: frame.depth.shape[0] : _STRIDE, : frame.depth.shape[1] : _STRIDE]
    depth = frame.depth[::_STRIDE, ::_STRIDE]
    points = transform_points(table_from_camera, frame.unproject_pixels(rows, columns))
    noise = _NOISE_FACTOR * depth**2
    is_on_plane = (depth > 0) & (np.abs(points[..., 2]) < _PLANE_TOLERANCE + noise)
    is_above_plane = (depth > 0) & (points[..., 2] > _MIN_HEIGHT + noise)
    _, plane_labels, statistics, _ = cv2.connectedComponentsWithStats((is_on_plane | is_known).view(np.uint8))
    is_table = (
        is_on_plane & (plane_labels == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax())
        if len(statistics) > 1
        else is_on_plane
    )
    if is_table.sum() < _MIN_TABLE_PIXELS:
        return
    table_hull = cv2.convexHull(points[is_table][:, :2].astype(np.float32))
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(
        (is_above_plane & ~is_known).view(np.uint8)
    )
    for label in range(1, label_count):
        if statistics[label, cv2.CC_STAT_AREA] < _MIN_OBJECT_PIXELS:
            continue
        component = labels == label
        border = cv2.dilate(component.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool) & ~component
        low, high = np.quantile(points[component], (0.02, 0.98), axis=0)
        is_supported = (
            low[2] < _MAX_BOTTOM_HEIGHT
            and high[2] < _MAX_HEIGHT
            and is_on_plane[border].mean() > _MIN_TABLE_FRACTION
            and is_known[border].mean() < _MAX_KNOWN_FRACTION
        )
        sides = np.sort(high - (*low[:2], 0))
        edge_distance = cv2.pointPolygonTest(table_hull, ((low + high)[:2] / 2).tolist(), True)
        has_object_size = sides[1] > _MIN_SIDE and sides[2] < _MAX_SIDE
        if is_supported and edge_distance > _MIN_EDGE_DISTANCE and has_object_size and not component[0].any():
            yield _upsample_mask(frame, table_from_camera, component) & (instances == 0)


def _upsample_mask(frame: Frame, table_from_camera: Array, component: Array) -> Array:
    dilated = cv2.dilate(component.view(np.uint8), np.ones((3, 3), np.uint8))
    mask = cv2.resize(dilated, frame.depth.shape[::-1], interpolation=cv2.INTER_NEAREST).view(bool) & (
        frame.depth > 0
    )
    mask[mask] = (
        transform_points(table_from_camera, frame.unproject_pixels(*np.nonzero(mask)))[:, 2] > _MIN_HEIGHT / 2
    )
    return mask
