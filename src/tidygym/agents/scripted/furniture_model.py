"""Add detected furniture to a collision model."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tidygym.geometry import Array, Box, find_points_in_box, make_transform
from tidygym.perception.furniture import FurniturePiece
from tidygym.planning.collision_model import CollisionModel
from tidygym.planning.height_bound import MAX_FURNITURE_HEIGHT, estimate_max_height

FRONT_MARGIN = 0.006  # m in front of the furniture that its noisy points reach
SURFACE_TOLERANCE = 0.006  # m of depth noise; points this close to a horizontal surface belong to it
_SIDE_MARGIN = 0.1  # m beside the observed front, for side panels and the error of the width
_UNOBSERVED_WIDTH = 0.3  # m assumed beyond the border of the image, more than the gripper's length
_MAX_DEPTH = 0.45  # m behind the front, beyond the gripper's reach
_UNBOUNDED_EXTENT = 100.0  # m, beyond any camera's range
_PARKED_CLEARANCE = 0.005  # m; more than the collision model adds, so that it finds the parked robot free
_SHELF_OFFSET = 0.002  # m below a shelf, so that its voxels do not block a placed object


def compute_region(piece: FurniturePiece) -> Box:
    """Return a box that contains the observed points of `piece` and of its contents."""
    half_width = piece.half_width + _SIDE_MARGIN
    region = Box.from_bounds(
        (-half_width, -FRONT_MARGIN, -MAX_FURNITURE_HEIGHT), (half_width, _MAX_DEPTH, MAX_FURNITURE_HEIGHT)
    )
    return region.apply_transform(piece.world_from_front)


def find_furniture_points(
    points: Array, pieces: Sequence[FurniturePiece], margin: float = FRONT_MARGIN
) -> Array:
    """Return whether each of `points` (N, 3) is behind the plane `margin` metres in front of one of `pieces`."""
    mask = np.zeros(len(points), bool)
    for piece in pieces:
        pose = piece.world_from_front @ make_transform((0, _UNBOUNDED_EXTENT - margin, 0))
        half_extents = np.array([piece.half_width + _SIDE_MARGIN, _UNBOUNDED_EXTENT, _UNBOUNDED_EXTENT])
        mask |= find_points_in_box(points, pose, half_extents)
    return mask


def add_furniture(
    model: CollisionModel, piece: FurniturePiece, points: Array, shelf_heights: Sequence[float] = ()
) -> None:
    """Add those of `points` (N, 3) that are in `piece`, and the space behind them. The arms avoid all of `piece`.

    The depth noise of its volumes' floors, and of further shelves at `shelf_heights`, is removed.
    """
    points = points.copy()
    for height in (*(volume.bottom_z for volume in piece.volumes), *shelf_heights):
        points[np.abs(points[:, 2] - height) < SURFACE_TOLERANCE, 2] = height - _SHELF_OFFSET
    model.add_front_surface(points, compute_region(piece))
    if not math.isfinite(height := piece.height):
        height = estimate_max_height(model.cell, partial(_compute_enclosing_box, piece), _PARKED_CLEARANCE)
    model.add_boxes(*_compute_enclosing_box(piece, height), arms_only=True)
    for side in piece.truncated_sides:  # what continues out of view counts as solid
        half_extents = np.array([_UNOBSERVED_WIDTH, _MAX_DEPTH, height]) / 2
        center = half_extents * (side, 1, 1) + (side * piece.half_width, 0, 0)
        model.add_boxes((piece.world_from_front @ make_transform(center))[None], half_extents[None])


def _compute_enclosing_box(piece: FurniturePiece, height: float) -> tuple[Array, Array]:
    """Return the pose (1, 4, 4) and the half extents (1, 3) of `piece` from the table up to `height`."""
    half_extents = np.array([piece.half_width, _MAX_DEPTH / 2, height / 2])
    return (piece.world_from_front @ make_transform(half_extents * (0, 1, 1)))[None], half_extents[None]
