"""Predict the panel and the joint of each handle on a closed front, from the conventions of cabinet making.

The gaps between panels are too narrow for a depth camera. But a drawer's handle is central and horizontal, and a
door's is near the edge that is opposite its hinge. All geometry is in the front frame of `perception.handles`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidygym.articulation import Joint
from tidygym.geometry import Array, Box
from tidygym.perception.fronts import Front
from tidygym.perception.handles import Handle
from tidygym.perception.joint_estimation import PANEL_THICKNESS, LinkEstimate

_ALIGNMENT_TOLERANCE = 0.03  # m between handles of one row or one column
_EDGE_INSET, _MAX_EDGE_INSET = 0.045, 0.13  # m from a door's handle to its free edge
_MAX_DOOR_ASYMMETRY = 0.3  # of the handle's distances to its two side edges
_MAX_PAIR_GAP = 0.16  # m between the handles of a double door
_MAX_DOOR_HANDLE_OFFSET = 0.35  # m in height between the handles of adjacent doors
_DRAWER_HALF_HEIGHT, _MAX_DRAWER_HALF_HEIGHT = 0.08, 0.25  # m
_MIN_FLAP_HEIGHT, _MAX_FLAP_ASYMMETRY = 0.22, 0.33


@dataclass(frozen=True, eq=False)
class FaceHandle:
    """A `handle`, and the `bounds` (2, 2) in x and z of the face along its row and its column."""

    handle: Handle
    bounds: Array

    @property
    def position(self) -> Array:
        """The handle's x and z."""
        return self.handle.center[::2]

    def shares_face(self, other: FaceHandle) -> bool:
        is_inside = (self.bounds[0] < other.position) & (other.position < self.bounds[1])
        return other is not self and other.handle.panel_y == self.handle.panel_y and bool(is_inside.all())


def predict_links(front: Front, handles: Sequence[FaceHandle]) -> list[LinkEstimate]:
    """Return a closed link for each of `handles`. A joint's name is `drawer`, `flap`, `door` or `sliding_door`."""
    neighbors = {item: [other for other in handles if item.shares_face(other)] for item in handles}
    doors = [item for item in handles if _is_door_handle(item, neighbors[item])]
    links: list[LinkEstimate] = []
    for item in sorted((item for item in handles if item not in doors), key=lambda item: -item.position[1]):
        links.append(_predict_drawer(item, neighbors[item], doors, links))
    limits = {item: _exclude_panels(item, links) for item in doors}
    peers = {
        item: [other for other in neighbors[item] if _is_adjacent_door(item, other, limits)] for item in doors
    }
    sides = {item: _find_hinge_side(item, limits[item], peers[item]) for item in doors}
    # In a row of doors that open the same way, only the first has its handle near an edge.
    default_side = -1 if sum(sides.values()) < 0 else 1
    sides = {item: side or default_side for item, side in sides.items()}
    for item in doors:
        bounds = _bound_door(item, limits[item], peers[item], sides)
        for other in neighbors[item]:
            if (
                other in doors
                and other not in peers[item]
                and bounds[0, 0] < other.position[0] < bounds[1, 0]
            ):
                _split_midway(bounds, item, other, 1)
        links.append(_create_door(item.handle, bounds, sides[item], front.has_offset_neighbor(item.handle)))
    return links


def _is_door_handle(item: FaceHandle, neighbors: Sequence[FaceHandle]) -> bool:
    handle = item.handle
    if handle.bar_axis is not None and handle.bar_axis[2]:
        return True
    for other in neighbors:
        x_distance, z_distance = np.abs(other.position - item.position)
        is_close = x_distance < _MAX_PAIR_GAP + (handle.size[0] + other.handle.size[0]) / 2
        is_beside = x_distance > 2 * _ALIGNMENT_TOLERANCE and z_distance < _MAX_DOOR_HANDLE_OFFSET
        if is_close and is_beside and handle.bar_axis is None and other.handle.bar_axis is None:
            return True
    near, far = np.sort(np.abs(item.bounds[:, 0] - item.position[0])) - handle.size[0] / 2
    max_inset = _MAX_EDGE_INSET if handle.bar_axis is None else _EDGE_INSET
    return bool(near < min(max_inset, _MAX_DOOR_ASYMMETRY * far))


def _split_midway(bounds: Array, item: FaceHandle, other: FaceHandle, axis: int) -> None:
    """Shrink `bounds` (2, 2) along `axis`, in place, to the side of `item` of the midpoint between the handles."""
    _cut_bounds(bounds, item, axis, (item.position[axis] + other.position[axis]) / 2)


def _cut_bounds(bounds: Array, item: FaceHandle, axis: int, coordinate: float) -> None:
    """Shrink `bounds` (2, 2) along `axis`, in place, so that they do not extend from `item` past `coordinate`."""
    if coordinate > item.position[axis]:
        bounds[1, axis] = min(bounds[1, axis], coordinate)
    else:
        bounds[0, axis] = max(bounds[0, axis], coordinate)


def _exclude_panels(item: FaceHandle, links: Sequence[LinkEstimate]) -> Array:
    """Return the bounds (2, 2) of `item` without the panels of `links` that are in its row or its column."""
    bounds = item.bounds.copy()
    for link in links:
        nearest_point = item.position.clip(*link.panel.bounds[:, ::2])
        offsets = np.abs(nearest_point - item.position)
        if offsets.min() < _ALIGNMENT_TOLERANCE and offsets.max() > 0:
            _cut_bounds(bounds, item, int(offsets.argmax()), nearest_point[offsets.argmax()])
    return bounds


def _predict_drawer(
    item: FaceHandle,
    neighbors: Sequence[FaceHandle],
    doors: Sequence[FaceHandle],
    upper_links: list[LinkEstimate],
) -> LinkEstimate:
    """Return the drawer or flap of `item`. `upper_links` are those whose handles are at least as high."""
    (x, z), bounds = item.position, item.bounds.copy()
    for other in neighbors:
        if abs(other.position[1] - z) < _ALIGNMENT_TOLERANCE and other not in doors:
            _split_midway(bounds, item, other, 0)
    half_width = np.abs(bounds[:, 0] - x).min()
    bounds[:, 0], bounds[1, 1] = (x - half_width, x + half_width), _exclude_panels(item, upper_links)[1, 1]
    column = [other for other in neighbors if abs(other.position[0] - x) < half_width]
    upper, lower = bounds[1, 1] - z, z - bounds[0, 1]
    is_near_edge = min(upper, lower) < _MAX_FLAP_ASYMMETRY * max(upper, lower)
    if is_near_edge and not column and upper + lower > _MIN_FLAP_HEIGHT:
        side = 1 if upper > lower else -1
        origin = np.array([x, item.handle.panel_y + PANEL_THICKNESS / 2, bounds[int(side > 0), 1]])
        joint = Joint("flap", "revolute", origin, np.array([-side, 0.0, 0.0]), (0.0, math.pi))
        return _create_link(joint, item.handle, bounds)
    if upper > _MAX_DRAWER_HALF_HEIGHT:
        bounds[1, 1], upper = z + _DRAWER_HALF_HEIGHT, _DRAWER_HALF_HEIGHT
    for other in column:
        if (spacing := z - other.position[1]) > _ALIGNMENT_TOLERANCE:
            # Each drawer of a stack has its handle at about the same distance from its top.
            drop = max(upper, _DRAWER_HALF_HEIGHT) if other in doors else spacing - upper
            _cut_bounds(bounds, item, 1, z - np.clip(drop, 0.2 * spacing, 0.8 * spacing))
    if z - bounds[0, 1] > 2 * _MAX_DRAWER_HALF_HEIGHT:
        bounds[0, 1] = z - upper
    origin = np.array([x, item.handle.panel_y, bounds[:, 1].mean()])
    joint = Joint("drawer", "prismatic", origin, np.array([0.0, -1.0, 0.0]), (0.0, math.inf))
    return _create_link(joint, item.handle, bounds)


def _is_adjacent_door(item: FaceHandle, other: FaceHandle, limits: dict[FaceHandle, Array]) -> bool:
    x_distance, z_distance = np.abs(other.position - item.position)
    return bool(
        other in limits and x_distance > _ALIGNMENT_TOLERANCE and z_distance < _MAX_DOOR_HANDLE_OFFSET
    )


def _find_hinge_side(item: FaceHandle, limits: Array, peers: Sequence[FaceHandle]) -> int:
    """Return the sign of the x direction from the handle to the hinge, or 0 if no edge is near the handle."""
    bounds = limits.copy()
    for other in peers:
        _split_midway(bounds, item, other, 0)
    left, right = np.abs(bounds[:, 0] - item.position[0])
    is_near_edge = min(left, right) < _MAX_EDGE_INSET + item.handle.size[0] / 2
    return 0 if peers and not is_near_edge else 1 if right > left else -1


def _bound_door(
    item: FaceHandle, limits: Array, peers: Sequence[FaceHandle], sides: dict[FaceHandle, int]
) -> Array:
    """Return the bounds (2, 2) of the door of `item`, within `limits` and beside the doors of `peers`."""
    bounds, x, side = limits.copy(), item.position[0], sides[item]
    for other in peers:
        is_towards_hinge = side * (other.position[0] - x) > 0
        if is_towards_hinge and sides[other] == side:
            _cut_bounds(bounds, item, 0, other.position[0] - side * _EDGE_INSET)
        else:
            _split_midway(bounds, item, other, 0)
    if abs(bounds[int(side < 0), 0] - x) > _MAX_EDGE_INSET + item.handle.size[0] / 2:
        bounds[int(side < 0), 0] = x - side * _EDGE_INSET
    return bounds


def _create_door(handle: Handle, bounds: Array, side: int, is_sliding: bool) -> LinkEstimate:
    origin = np.array([bounds[int(side > 0), 0], handle.panel_y + PANEL_THICKNESS / 2, bounds[:, 1].mean()])
    if is_sliding:
        origin[0] = bounds[:, 0].mean()
        joint = Joint("sliding_door", "prismatic", origin, np.array([side, 0.0, 0.0]), (0.0, math.inf))
    else:
        joint = Joint("door", "revolute", origin, np.array([0.0, 0.0, side]), (0.0, math.pi))
    return _create_link(joint, handle, bounds)


def _create_link(joint: Joint, handle: Handle, bounds: Array) -> LinkEstimate:
    corners = np.insert(bounds, 1, (handle.panel_y, handle.panel_y + PANEL_THICKNESS), axis=1)
    return LinkEstimate(joint, 0.0, Box.from_bounds(*corners), handle)
