"""The parts of the storage behind a door or in a drawer: where contents may be, and where to add an object.

A measured volume is safe to fill, since it allows for a thick panel. Contents may stand nearer to the panel.
"""

from dataclasses import replace

import numpy as np

from tidygym.agents.scripted.enclosure_model import shrink_volume
from tidygym.geometry import Array, Box
from tidygym.perception.joint_estimation import LinkEstimate

_DOOR_MARGINS, _DRAWER_MARGINS = np.array([0.03, 0.0]), np.array([0.0, 0.04])
"""Metres by which contents may exceed the front and the rear of a measured volume."""
_MIN_ROW_DEPTH = 0.1  # m, for a can and its clearance
_MAX_HIDDEN_FRACTION = 0.4  # of a drawer's depth; farther back, the top of most contents is visible


def add_content_margins(volume: Box, link: LinkEstimate) -> Box:
    """Return the box that contains the contents of `volume`, which was measured behind `link`."""
    return _extend_depth(volume, *_get_margins(link))


def remove_content_margins(volume: Box, link: LinkEstimate) -> Box:
    """The inverse of `add_content_margins`."""
    return _extend_depth(volume, *-_get_margins(link))


def list_placement_volumes(volume: Box, link: LinkEstimate, camera: Array) -> list[Box]:
    """Return the parts of `volume`, which has content margins, in which to start a row, the safest first.

    A drawer's panel hides the contents behind it from the position `camera` (3,), so its row is farther back.
    """
    volume = shrink_volume(volume, 0)
    measured = remove_content_margins(volume, link)
    if not link.is_drawer:
        return [measured]
    low, high = volume.bounds
    shadow = max(volume.size[2] * (low[1] - camera[1]) / (camera[2] - high[2]), 0.0)
    return [
        _extend_depth(volume, -np.clip(volume.size[1] - _MIN_ROW_DEPTH, 0, shadow), 0),
        _extend_depth(measured, -min(shadow, measured.size[1] * _MAX_HIDDEN_FRACTION), 0),
    ]


def _get_margins(link: LinkEstimate) -> Array:
    return _DRAWER_MARGINS if link.is_drawer else _DOOR_MARGINS


def _extend_depth(volume: Box, front: float, rear: float) -> Box:
    """Return `volume` with its front and its rear moved outwards by `front` and `rear` metres."""
    center = volume.center + volume.pose[:3, 1] * (rear - front) / 2
    return replace(volume, center=center, size=volume.size + (0, front + rear, 0))
