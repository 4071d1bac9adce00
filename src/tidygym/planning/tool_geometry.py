"""Points on the platform, the wrist, the gripper and its load, for collision queries."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from tidygym.cell import MAX_OPENING, Cell
from tidygym.geometry import Array, Box
from tidygym.planning.occupancy import VOXEL_SIZE, compute_bounds

TRANSIT_MARGIN = 0.014
"""Clearance of free-space moves, in metres. It covers tracking error and the error of measured points."""
NO_OBJECT = -1
_POINT_SPACING = 0.009  # m, the width of a dilated point, so that none passes between samples
_TABLE_CLEARANCE = 0.005  # m in free-space moves; the table's height is known better than any obstacle
_RIGID_LEVER = 0.05  # m from the fingertips within which a load does not sag
_SAG_ANGLE = 0.25  # rad by which a load may tilt in the grasp


class PointCloudBody(NamedTuple):
    """Parts of the moving assembly. Each row of `parts` is a link index and a range of `points` (N, 3).

    `boxes` (P, 6) holds each part's centre and half extents. Points and boxes are in their link's frame. The body
    collides below `min_height` over the table, and with every voxel that does not have `ignored_label`.
    """

    points: Array
    parts: Array
    boxes: Array
    min_height: float
    ignored_label: int


@dataclass(frozen=True, eq=False)
class ToolGeometry:
    """The moving assembly with the fingers `opening` apart.

    `object_index` is the object that it may touch. `load_points` (N, 3), in the tool frame, are given while it
    carries that object, and `up` (3,) is then the vertical in the tool frame.
    """

    cell: Cell
    opening: float = MAX_OPENING
    object_index: int = NO_OBJECT
    load_points: Array | None = None
    up: Array | None = None
    is_object_in_place: bool = True
    """Whether the object is still where the collision model has it. It then obstructs free-space moves."""
    twist: float = 0.0
    """Radians by which the load is expected to turn as the fingers close."""

    @cached_property
    def exact(self) -> PointCloudBody:
        """The body for straight approaches, where clearances are millimetres."""
        return self.create_body(0.0)

    def create_body(self, margin: float) -> PointCloudBody:
        """Return the body with the tool, but not the load, grown by `margin` metres. A negative one shrinks it."""
        body = _sample_tool(self.cell, round(self.opening, 3), margin)._replace(
            ignored_label=self.object_index + 1
        )
        return body if self.load_points is None else _attach_load(body, self.load_points)

    def create_body_without_fingers(self, margin: float) -> PointCloudBody:
        """Return the palm, the wrist and the platform, grown by `margin` metres."""
        body, finger_part_count = _sample_tool(self.cell, MAX_OPENING, margin), 1 if margin > 0 else 2
        return body._replace(
            parts=body.parts[finger_part_count:],
            boxes=body.boxes[finger_part_count:],
            ignored_label=self.object_index + 1,
        )

    @cached_property
    def padded(self) -> PointCloudBody:
        """The body for free-space moves: at any opening, and grown by `TRANSIT_MARGIN`."""
        label = 0 if self.is_object_in_place and self.load_points is None else self.object_index + 1
        body = _sample_tool(self.cell, MAX_OPENING, TRANSIT_MARGIN)._replace(ignored_label=label)
        if self.load_points is None:
            return body
        up = np.zeros(3) if self.up is None else self.up
        sag_offsets = compute_sag_offsets(self.load_points, up, self.twist)
        points = np.concatenate([self.load_points, self.load_points + sag_offsets])
        low, high = compute_bounds(points)
        box = Box.from_bounds(low - TRANSIT_MARGIN, high + TRANSIT_MARGIN)
        return _attach_load(body, box.sample_surface(_POINT_SPACING))


def compute_sag_offsets(points: Array, up: Array, twist: float = 0.0) -> Array:
    """Return how far (N, 3) a load's `points` (N, 3) may sag. They and the vertical `up` (3,) are in the tool frame."""
    levers = np.linalg.norm(points - np.outer(points @ up, up), axis=1)
    return -np.outer((_SAG_ANGLE + twist) * (levers - _RIGID_LEVER).clip(min=0), up)


@lru_cache(maxsize=256)
def _sample_tool(cell: Cell, opening: float, margin: float) -> PointCloudBody:
    link_boxes = cell.compute_link_boxes(opening)
    # Shorten the fingers by one voxel, so that they can come within a voxel of an object's support.
    link_boxes[-1][:2] -= (0, 0, VOXEL_SIZE / 2, 0, 0, VOXEL_SIZE)
    if margin > 0:  # one box covers the fingers at every opening
        finger = link_boxes[-1][0]
        link_boxes[-1] = np.vstack(
            [(0, *finger[1:3], opening + 2 * finger[3], *finger[4:]), link_boxes[-1][2:]]
        )
    # The gripper is first, because it is the most likely to collide.
    rows = [(link, box) for link in reversed(range(len(link_boxes))) for box in link_boxes[link]]
    point_sets = [Box(box[:3], box[3:] + 2 * margin).sample_surface(_POINT_SPACING) for _, box in rows]
    ends = np.cumsum([len(points) for points in point_sets])
    parts = np.column_stack([[link for link, _ in rows], np.append(0, ends[:-1]), ends])
    boxes = np.array([(*box[:3], *box[3:] / 2 + margin) for _, box in rows])
    return PointCloudBody(np.concatenate(point_sets), parts, boxes, min(_TABLE_CLEARANCE - margin, -1e-4), 0)


def _attach_load(body: PointCloudBody, points: Array) -> PointCloudBody:
    if len(points) == 0:
        return body
    low, high = compute_bounds(points)
    part = (body.parts[0, 0], len(body.points), len(body.points) + len(points))
    return body._replace(
        points=np.concatenate([body.points, points]),
        parts=np.vstack([part, body.parts]),
        boxes=np.vstack([(*(low + high) / 2, *(high - low) / 2), body.boxes]),
    )
