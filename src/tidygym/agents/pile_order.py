"""Which objects lie on which, so that a pile is cleared from the top."""

from collections.abc import Collection, Sequence

import cv2
import numpy as np

from tidygym.agents.planning_object import PlanningObject
from tidygym.geometry import Array

_CELL_SIZE = 0.012  # m, of the height maps; about the spacing of a sparse cloud
_CONTACT_DISTANCE = 0.012  # m between bounding boxes; the collision model's dilation makes nearer ones touch


def find_loose_objects(objects: Sequence[PlanningObject], movable_indices: Collection[int]) -> list[int]:
    """Return those of `movable_indices` that are next to another movable object, and to no other object."""
    low, high = np.array([obj.bounds for obj in objects]).swapaxes(0, 1)
    is_adjacent = ((low[:, None] - high < _CONTACT_DISTANCE) & (low - high[:, None] < _CONTACT_DISTANCE)).all(
        axis=2
    )
    np.fill_diagonal(is_adjacent, False)
    neighbours = {index: set(np.flatnonzero(is_adjacent[index]).tolist()) for index in movable_indices}
    return [index for index, others in neighbours.items() if others and others.issubset(movable_indices)]


def count_covered_cells(objects: Sequence[PlanningObject], indices: Sequence[int]) -> dict[int, int]:
    """Return, for each of `indices`, the number of height map cells in which another of them is higher."""
    if not indices:
        return {}
    tops = _compute_height_maps([objects[index] for index in indices])
    counts = (np.isfinite(tops) & (tops < tops.max(axis=0))).sum(axis=(1, 2))
    return dict(zip(indices, counts.tolist(), strict=True))


def compute_buried_fractions(objects: Sequence[PlanningObject]) -> Array:
    """Return the fraction (N,) of each object's footprint in which, or next to which, another object is higher."""
    tops = _compute_height_maps(objects)
    dilated = np.array([cv2.dilate(top, np.ones((3, 3), np.uint8)) for top in tops])
    highest_others = [np.delete(dilated, i, axis=0).max(axis=0, initial=-np.inf) for i in range(len(tops))]
    is_footprint = np.isfinite(tops)
    is_buried = is_footprint & (np.array(highest_others) > tops + _CONTACT_DISTANCE)
    return np.asarray(is_buried.sum(axis=(1, 2)) / is_footprint.sum(axis=(1, 2)))


def _compute_height_maps(objects: Sequence[PlanningObject]) -> Array:
    """Return the top (N, H, W) of each object on a shared grid. It is -inf outside the object's footprint."""
    origin = np.min([obj.bounds[0, :2] for obj in objects], axis=0)
    cell_sets = [((obj.points[:, :2] - origin) / _CELL_SIZE).astype(int) for obj in objects]
    tops = np.full((len(objects), *np.concatenate(cell_sets).max(axis=0) + 1), -np.inf)
    for top, cells, obj in zip(tops, cell_sets, objects, strict=True):
        np.maximum.at(top, tuple(cells.T), obj.points[:, 2])
    return tops
