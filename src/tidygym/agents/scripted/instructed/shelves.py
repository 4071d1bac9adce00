"""Turn detected storage volumes into whole shelves.

A tall object on a shelf looks like a side panel, so it ends a detected volume or divides it in two.
"""

from collections.abc import Sequence

import numpy as np

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.geometry import Array, Box
from tidygym.perception.object_clouds import extract_object_clouds
from tidygym.rules import is_shelf

_MAX_DIVIDER_GAP = 0.012  # m; no panel fits in a narrower gap
MAX_BASE_HEIGHT = 0.03  # m above a floor of the lowest visible part of an object that stands on it
_OUTLIER_FRACTION = 0.02


def find_shelves(volumes: Sequence[Box], observation: SceneObservation) -> list[Box]:
    """Return the shelves within reach. Each has its `volumes`, and the detected objects that adjoin them."""
    object_bounds = [
        np.quantile(cloud.points, (_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION), axis=0)
        for cloud in extract_object_clouds(observation.frame, observation.detections)
    ]
    shelves = _merge_adjacent_volumes([_extend_volume(volume, object_bounds) for volume in volumes])
    return [shelf for shelf in shelves if is_shelf(shelf, observation.cell)]


def _extend_volume(volume: Box, object_bounds: Sequence[Array]) -> Box:
    """Return `volume` widened over each row of objects, with `object_bounds` (2, 3), that continues its floor."""
    (min_x, min_y, bottom), (max_x, max_y, top) = volume.bounds
    intervals = [
        (low[0], high[0])
        for low, high in object_bounds
        if abs(low[2] - bottom) < MAX_BASE_HEIGHT and min_y < high[1] and low[1] < max_y
    ]
    for start, end in sorted(intervals, key=lambda interval: abs(sum(interval) / 2 - volume.center[0])):
        if start < max_x + _MAX_DIVIDER_GAP and end > min_x - _MAX_DIVIDER_GAP:
            min_x, max_x = min(min_x, start), max(max_x, end)
    is_unchanged = (min_x, max_x) == tuple(volume.bounds[:, 0])
    return volume if is_unchanged else Box.from_bounds((min_x, min_y, bottom), (max_x, max_y, top))


def _merge_adjacent_volumes(volumes: list[Box]) -> list[Box]:
    """Return `volumes`, with those that share a floor and have no room for a panel between them joined."""
    merged: list[Box] = []
    for volume in sorted(volumes, key=lambda volume: volume.center[0]):
        for index, other in enumerate(merged):
            if (
                abs(other.bottom_z - volume.bottom_z) < _MAX_DIVIDER_GAP
                and volume.bounds[0, 0] - other.bounds[1, 0] < _MAX_DIVIDER_GAP
            ):
                bounds = np.concatenate([other.bounds, volume.bounds])
                merged[index] = Box.from_bounds(bounds.min(axis=0), bounds.max(axis=0))
                break
        else:
            merged.append(volume)
    return merged
