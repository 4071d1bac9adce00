"""Keep the target poses on a shelf that leave room for the objects that have yet to go there.

The front rows of all shelves are laid end to end on one line, so that each target pose is an interval. Dynamic
programming over the subsets of the objects then finds how many fit on either side of an interval.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.task_planner import TransferRequest
from tidygym.geometry import Array
from tidygym.row_placement import PREFERRED_CLEARANCE, TIGHT_CLEARANCE

_MIN_LEVEL_SEPARATION = 0.02  # m between the floors of two shelves
_LEVEL_OFFSET = 10.0  # m on the line from one shelf to the next, more than any row's length
_MAX_GROUP_SIZE = 7  # objects that compete for room; the time grows as 3 to that power
_MARGINS = np.outer((TIGHT_CLEARANCE, PREFERRED_CLEARANCE), (-0.5, 0.5))
"""Added to each interval, for a finger between two objects. The first decides, and the second breaks ties."""
_MAX_POINTS = 200  # of an object


def reserve_room(planner: Planner, requests: Sequence[TransferRequest]) -> list[TransferRequest]:
    """Return `requests` with only those target poses after which the most other requests still have one."""
    x, y, _ = planner.headings[0] if planner.headings else (0.0, 1.0, 0.0)
    lateral = np.array([y, -x, 0.0])
    extents = [_measure_extents(planner.objects[r.index], r.target_poses, lateral) for r in requests]
    floors = np.sort(np.concatenate([np.empty(0), *(extent[:, 2] for extent in extents)]))
    boundaries = floors[1:][np.diff(floors) > _MIN_LEVEL_SEPARATION]
    levels = [boundaries.searchsorted(extent[:, 2], "right") for extent in extents]
    intervals = [e[:, :2] + _LEVEL_OFFSET * level[:, None] for e, level in zip(extents, levels, strict=True)]
    selected = list(requests)
    for group in _group_competitors([rows + _MARGINS[1] for rows in intervals]):
        tight_counts, counts = (
            count_fitting_objects([intervals[index] + margin for index in group]) for margin in _MARGINS
        )
        for index, tight_count, count in zip(group, tight_counts, counts, strict=True):
            scores = len(group) * tight_count + count
            selected[index] = TransferRequest(
                requests[index].index, requests[index].target_poses[scores == scores.max()]
            )
    return selected


def count_fitting_objects(interval_sets: Sequence[Array]) -> list[Array]:
    """Return, for each interval (K, 2) of each object, the most other objects that fit without any overlap."""
    ends = _compute_earliest_ends(interval_sets)
    starts = -_compute_earliest_ends([-intervals[:, ::-1] for intervals in interval_sets])
    left, right = np.array(list(itertools.product(range(len(ends)), repeat=2))).T
    left, right = left[left & right == 0], right[left & right == 0]
    counts = []
    for index, intervals in enumerate(interval_sets):
        is_other = (left | right) >> index & 1 == 0
        fits = (ends[left[is_other]] <= intervals[:, :1]) & (intervals[:, 1:] <= starts[right[is_other]])
        counts.append((fits * np.bitwise_count(left | right)[is_other]).max(axis=1))
    return counts


def _compute_earliest_ends(interval_sets: Sequence[Array]) -> Array:
    """Return the least coordinate (2**N,) up to which each subset of the objects, as a bit mask, fits on the line."""
    ends = np.full(1 << len(interval_sets), np.inf)
    ends[0] = -np.inf
    for subset, (index, intervals) in itertools.product(range(len(ends)), enumerate(interval_sets)):
        if not subset >> index & 1:
            end = intervals[intervals[:, 0] >= ends[subset], 1].min(initial=np.inf)
            ends[subset | 1 << index] = min(ends[subset | 1 << index], end)
    return ends


def _measure_extents(obj: PlanningObject, poses: Array, lateral: Array) -> Array:
    """Return the start and the end along `lateral` (3,), and the bottom (K, 3) at `poses`."""
    points = obj.local_points[:: len(obj.local_points) // _MAX_POINTS + 1].T
    positions = lateral @ poses[:, :3, :3] @ points + (poses[:, :3, 3] @ lateral)[:, None]
    bottoms = (poses[:, 2, :3] @ points).min(axis=1) + poses[:, 2, 3]
    return np.column_stack([positions.min(axis=1), positions.max(axis=1), bottoms])


def _group_competitors(interval_sets: Sequence[Array]) -> list[Array]:
    """Return the indices of each group of several objects whose ranges on the line overlap."""
    from scipy.sparse.csgraph import connected_components  # deferred: the import is slow

    low = np.array([intervals.min(initial=np.inf) for intervals in interval_sets])
    high = np.array([intervals.max(initial=-np.inf) for intervals in interval_sets])
    count, labels = connected_components((low[:, None] < high) & (low < high[:, None]))
    groups = (np.flatnonzero(labels == label) for label in range(count))
    return [group for group in groups if 1 < len(group) <= _MAX_GROUP_SIZE]
