"""Infer from the furniture's contents where each category belongs, and how it is arranged there."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from tidygym.agents.scripted.instructed.observed_object import ObservedObject
from tidygym.agents.scripted.instructed.requirements import Pattern
from tidygym.agents.scripted.instructed.shelves import MAX_BASE_HEIGHT
from tidygym.geometry import Array, Box
from tidygym.shape import CATEGORIES, CUBOID_CATEGORIES

_MIN_STACKED_FRACTION = 0.24  # of a shelf's objects of its own category that are on another
_MAX_ISOLATED_OCCLUSION = 0.06  # of the outline of an object that has no neighbour
_MIN_STACK_HEIGHT = 0.02  # m between the tops of two objects in one stack
_MAX_STACK_OFFSET = 0.025  # m between the centres of two objects in one stack
_MAX_FOREIGN_PROBABILITY = 0.05
_MAX_INTRUDER_PROBABILITY = (
    0.08  # of its own shelf; moving an object that is at home is worse than leaving one
)
_MAX_ROW_INSET = 0.12  # m from a shelf's front to an object in its first row
_MIN_MEMBER_PROBABILITY, _MIN_VERTICAL_COSINE = 0.2, 0.7
_MAX_OCCLUSION = (
    0.15  # of an outline; the top of a standing box behind a drawer's panel looks like a flat box
)
_PROBABILITY_FLOOR = 1e-4
_MAX_LENGTH_RATIO, _OVERSIZE_WEIGHT = 1.3, 0.05
"""An object that is much longer than a volume is high seldom belongs there."""
_NAMING_ERROR = 0.02  # added to each probability, so that one misnamed object decides nothing
_INTRUDER_FRACTION = 0.4  # of a volume's contents that may be of any home
_SWEEP_COUNT = 3  # over the volumes, in the search for their categories


@dataclass(eq=False)
class Homes:
    """The `categories` and the `patterns` of storage volumes. Each volume has its own category."""

    categories: dict[Box, str] = field(default_factory=dict)
    patterns: dict[Box, Pattern] = field(default_factory=dict)
    _contents: dict[Box, Sequence[ObservedObject]] = field(default_factory=dict)

    def add_volume(self, volume: Box, contents: Sequence[ObservedObject]) -> None:
        """Record the initial `contents` of one more volume."""
        self._contents[volume] = contents

    def infer_categories(self, loose_objects: Sequence[ObservedObject]) -> None:
        """Choose the categories that best explain the contents, and give `loose_objects` a home.

        Those are the evidence for a volume whose own contents are hidden or cut off. A later call can change only the
        last volume's category, since objects may have been moved to the others.
        """
        if not self._contents:
            return
        groups = [*self._contents.values(), loose_objects]
        tables = [
            np.reshape(
                [[obj.probabilities[name] for name in CATEGORIES[1:]] for obj in group],
                (-1, len(CATEGORIES) - 1),
            )
            + _NAMING_ERROR
            for group in groups
        ]
        fits = np.array([_compute_fit(obj, box) for obj in loose_objects for box in self._contents])
        columns = _assign_categories(tables[:-1], tables[-1], fits.reshape(-1, len(self._contents)))
        categories = [CATEGORIES[1 + column] for column in columns]
        if self.categories and categories[:-1] != [*self.categories.values()][:-1]:
            return
        self.categories = dict(zip(self._contents, categories, strict=True))
        self.patterns = {
            box: _infer_pattern(self._contents[box], name) for box, name in self.categories.items()
        }

    def is_foreign(self, obj: ObservedObject) -> bool:
        """Return whether `obj` is on a shelf, and very probably not of that shelf's category."""
        category = self.categories.get(obj.shelf) if obj.shelf else None
        return category is not None and obj.probabilities[category] < _MAX_FOREIGN_PROBABILITY

    def is_intruder(self, obj: ObservedObject, was_placed: bool) -> bool:
        """Return whether `obj`, which is in a home, probably belongs in another. `was_placed` means by the agent.

        Any other must stand in the front row. A segment above or behind that is often a part of a larger object.
        """
        assert obj.shelf is not None
        _, front, bottom = obj.points.min(axis=0) - obj.shelf.bounds[0]
        is_whole = was_placed or (bottom < MAX_BASE_HEIGHT and front < _MAX_ROW_INSET)
        return bool(
            is_whole and self._compute_probabilities(obj).get(obj.shelf, 1.0) < _MAX_INTRUDER_PROBABILITY
        )

    def find_home(self, obj: ObservedObject) -> tuple[Box, float]:
        """Return the likeliest home of `obj`, and its probability."""
        return max(self._compute_probabilities(obj).items(), key=lambda item: item[1])

    def _compute_probabilities(self, obj: ObservedObject) -> dict[Box, float]:
        """Return the probability that `obj` belongs in each home, if one of them is right."""
        weights = {
            box: (obj.probabilities[name] + _PROBABILITY_FLOOR) * _compute_fit(obj, box)
            for box, name in self.categories.items()
        }
        return {box: weight / sum(weights.values()) for box, weight in weights.items()}


def _compute_fit(obj: ObservedObject, volume: Box) -> float:
    """Return the factor by which its size changes the likelihood that the loose `obj` belongs in `volume`."""
    is_oversize = (
        obj.shelf is None and obj.planning_object.sorted_extents[2] > _MAX_LENGTH_RATIO * volume.size[2]
    )
    return _OVERSIZE_WEIGHT if is_oversize else 1.0


def _assign_categories(content_tables: Sequence[Array], loose_table: Array, fits: Array) -> Array:
    """Return a distinct column (V,) for each volume. A table has a row of class probabilities for each object.

    `fits` (N, V) weights each loose object for each volume.

    It starts from the columns that have the most contents, and changes or swaps one while the likelihood rises.
    """

    def compute_log_likelihood(columns: Array) -> float:
        likelihoods = [(loose_table[:, columns] * fits).mean(axis=1)] + [
            (1 - _INTRUDER_FRACTION) * table[:, column] + _INTRUDER_FRACTION * table[:, columns].mean(axis=1)
            for table, column in zip(content_tables, columns, strict=True)
        ]
        return float(np.log(np.concatenate(likelihoods)).sum())

    best = linear_sum_assignment(np.array([table.sum(axis=0) for table in content_tables]), maximize=True)[1]
    for _, index in itertools.product(range(_SWEEP_COUNT), range(len(best))):
        candidates = [
            np.where(np.arange(len(best)) == index, column, np.where(best == column, best[index], best))
            for column in range(loose_table.shape[1])
        ]
        best = max([best, *candidates], key=compute_log_likelihood)
    return np.asarray(best)


def _infer_pattern(contents: Sequence[ObservedObject], category: str) -> Pattern:
    members = [obj for obj in contents if obj.solid and obj.probabilities[category] > _MIN_MEMBER_PROBABILITY]
    if category in CUBOID_CATEGORIES:
        areas = [
            len(obj.rows) * (-1 if _is_standing(obj) else 1)
            for obj in members
            if obj.occlusion < _MAX_OCCLUSION
        ]
        return "stacked" if sum(areas) > 0 else "shelved"
    stacked_count = sum(
        any(_rests_on(obj, other) for other in members if other is not obj) for obj in members
    )
    # A neat stack of two cylinders is often one mask. A display is a row of neighbours, and stacks stand apart.
    # Contents that a drawer's panel hides completely are few, like stacks.
    is_apart = all(obj.occlusion < _MAX_ISOLATED_OCCLUSION for obj in members)
    is_stacked = (is_apart and category in ("can", "jar")) or stacked_count > _MIN_STACKED_FRACTION * len(
        members
    )
    return "stacked" if is_stacked else "upright"


def _rests_on(upper: ObservedObject, lower: ObservedObject) -> bool:
    first, second = upper.planning_object, lower.planning_object
    is_above = first.bounds[1, 2] > second.bounds[1, 2] + _MIN_STACK_HEIGHT
    return bool(is_above and math.dist(first.center[:2], second.center[:2]) < _MAX_STACK_OFFSET)


def _is_standing(obj: ObservedObject) -> bool:
    """Return whether the cuboid `obj`, which may be several in a row, is higher than it is deep."""
    _, depth, height = np.ptp(obj.planning_object.bounds, axis=0)
    return bool(height > depth and abs(obj.planning_object.pose[2, 0]) < _MIN_VERTICAL_COSINE)
