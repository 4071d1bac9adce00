"""The network's description of a layout: a row for each object, for each destination, and for each pair of them.

Lengths are in `LENGTH_UNIT`, so that most values are of order 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidygym.agents.learned.generalist.layout import (
    DESTINATION_KINDS,
    History,
    Layout,
    LayoutDestination,
    LayoutObject,
)
from tidygym.geometry import Array
from tidygym.perception.changes.descriptors import compute_histograms
from tidygym.rules import COLORS, clip_to_reach, compute_color_fraction
from tidygym.shape import CATEGORIES

LENGTH_UNIT = 0.05  # m
_ATTRIBUTE_SCALES = {
    "score": 1.0,
    "occlusion": 3.0,
    "uncertainty": 1.0,
    "is_fitted": 1.0,
    "is_round": 1.0,
    "up_alignment": 1.0,
    "recolored_fraction": 2.0,
    "vacated_fraction": 2.0,
    "covered_fraction": 2.0,
    "is_marked": 1.0,
    "shelved": 1.0,
    "stacked": 1.0,
    "displayed": 1.0,
    "protrusion": 2 / LENGTH_UNIT,
}
_COLOR_TOLERANCES = (0.0, 0.5)
_MAX_PIXELS = 400  # per object, for its colours
_DISTANCE_SCALES = np.array([0.01, 0.02, 0.04, 0.12])  # m
_MIN_SHELF_OVERLAP = 0.05  # m along the front, and in height, of two shelves that are one above the other
_MIN_PROBABILITY = 1e-3

_APPEARANCE_SIZE = 2 * len(CATEGORIES) + len(_ATTRIBUTE_SCALES)
OBJECT_SIZE = _APPEARANCE_SIZE + len(COLORS) * len(_COLOR_TOLERANCES) + 11
REMOVED_COUNT_COLUMN = -1
"""Of an object's row: the number of objects that have left the table."""
DESTINATION_SIZE = len(DESTINATION_KINDS) + _APPEARANCE_SIZE + 2 * len(CATEGORIES) + 8
CATEGORY_OFFSETS = len(DESTINATION_KINDS) + np.add.outer((0, _APPEARANCE_SIZE), (0, len(CATEGORIES))).ravel()
"""Of a destination's row: the first column of each block that has one column for each of `CATEGORIES`."""
PAIR_SIZE = len(_DISTANCE_SCALES) + 11


@dataclass(frozen=True, eq=False)
class LayoutFeatures:
    """`objects` (N, `OBJECT_SIZE`), `destinations` (M, `DESTINATION_SIZE`) and `pairs` (N, M, `PAIR_SIZE`)."""

    objects: Array
    destinations: Array
    pairs: Array

    @classmethod
    def from_layout(cls, layout: Layout, history: History) -> LayoutFeatures:
        removed_count = max(history.max_object_count - len(layout.objects), 0)
        objects = [np.append(_describe_object(obj, history), removed_count) for obj in layout.objects]
        destinations = [_describe_destination(d, layout.destinations) for d in layout.destinations]
        return cls(*(np.array(rows, np.float32) for rows in (objects, destinations, _describe_pairs(layout))))


def count_attempts(obj: LayoutObject, history: History) -> int:
    """Return the number of earlier skills that started at `obj`."""
    return sum(map(obj.geometry.is_near, history.starts))


def _sample_colors(obj: LayoutObject) -> Array:
    return obj.colors[:: len(obj.colors) // _MAX_PIXELS + 1]


def _describe_appearance(probabilities: Array, obj: LayoutObject | None) -> Array:
    logarithms = 1 - np.log(probabilities + _MIN_PROBABILITY) / np.log(_MIN_PROBABILITY)
    attributes = [
        scale * obj.attributes.get(name, 0) if obj else 0 for name, scale in _ATTRIBUTE_SCALES.items()
    ]
    return np.concatenate([probabilities, logarithms, attributes])


def _describe_object(obj: LayoutObject, history: History) -> Array:
    geometry, colors = obj.geometry, _sample_colors(obj)
    fractions = [compute_color_fraction(colors, color, t) for color in COLORS for t in _COLOR_TOLERANCES]
    lengths = [*geometry.sorted_extents, *np.ptp(geometry.bounds, axis=0)[1:], geometry.support_height]
    states = [
        abs(geometry.pose[2, 2]),
        geometry.is_flat,
        min(count_attempts(obj, history), 3),
        min(sum(map(geometry.is_near, history.ends)), 3),
    ]
    appearance = _describe_appearance(obj.probabilities, obj)
    return np.concatenate(
        [appearance, np.multiply(fractions, 2), np.divide(lengths, LENGTH_UNIT) - 1, states]
    )


def _describe_destination(destination: LayoutDestination, others: Sequence[LayoutDestination]) -> Array:
    target, box = destination.target, destination.box
    neighbor_contents, geometry = np.zeros((2, len(CATEGORIES))), np.zeros(8)
    if box:
        geometry[:4] = np.append(box.size, box.bottom_z) / (2 * LENGTH_UNIT)
    if box and destination.kind == "shelf":
        min_x, max_x = clip_to_reach(box)
        geometry[4:6] = np.tanh((min_x + max_x) / LENGTH_UNIT), (max_x - min_x) / (4 * LENGTH_UNIT)
        for other in others:
            if other.box is None or abs(rise := other.box.bottom_z - box.bottom_z) < _MIN_SHELF_OVERLAP:
                continue
            other_min_x, other_max_x = clip_to_reach(other.box)
            if min(max_x, other_max_x) - max(min_x, other_min_x) > _MIN_SHELF_OVERLAP:
                neighbor_contents[int(rise > 0)] += other.contents
                geometry[6 + int(rise > 0)] = 1
    appearance = _describe_appearance(
        target.probabilities if target else np.log1p(destination.contents), target
    )
    kinds = np.equal(DESTINATION_KINDS, destination.kind)
    return np.concatenate([kinds, appearance, np.log1p(neighbor_contents).ravel(), geometry])


def _describe_pairs(layout: Layout) -> Array:
    """A pair has features only if its destination refers to an object."""
    pairs = np.zeros((len(layout.objects), len(layout.destinations), PAIR_SIZE))
    targets = {index: d.target for index, d in enumerate(layout.destinations) if d.target}
    if not targets:
        return pairs
    objects = list(dict.fromkeys([*layout.objects, *targets.values()]))
    histograms = dict(zip(objects, compute_histograms(list(map(_sample_colors, objects))), strict=True))
    for row, obj in enumerate(layout.objects):
        for column, target in targets.items():
            pairs[row, column] = _compare_objects(obj, target, float(histograms[obj] @ histograms[target]))
    return pairs


def _compare_objects(obj: LayoutObject, target: LayoutObject, color_similarity: float) -> Array:
    assert target.cloud is not None
    a, b, box = obj.geometry, target.geometry, target.cloud.box
    points = a.sparse_points[::3, :2]
    gap = np.sqrt(np.square(points[:, None] - b.sparse_points[::3, :2]).sum(axis=2).min())
    differences = np.append(a.sorted_extents - b.sorted_extents, a.bounds[1, 2] - b.bounds[1, 2])
    values = [
        obj is target,
        3 * color_similarity**2,
        2 * np.sqrt(obj.probabilities * target.probabilities).sum(),
        np.exp(-gap / LENGTH_UNIT),
        box.contains_points(np.insert(points, 2, box.center[2], axis=1)).mean(),
        np.tanh((a.bounds[0, 2] - b.bounds[0, 2]) / LENGTH_UNIT),
        np.tanh(np.log(len(obj.colors) / len(target.colors))),
    ]
    distance = np.linalg.norm((a.center - b.center)[:2])
    return np.concatenate(
        [2 * np.exp(-distance / _DISTANCE_SCALES), np.tanh(2 * np.abs(differences) / LENGTH_UNIT), values]
    )
