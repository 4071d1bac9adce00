"""Definition of a storage volume: an upright cuboid of free, supported space that is open to the outside."""

from tidygym.geometry import Box

MIN_SIDE = 0.07
"""Minimum extent along any axis, in metres."""
OPEN_TOP_HEIGHT = 0.5
"""Height assigned to a volume with no ceiling, in metres."""
MIN_USABLE_SIDE = 0.2
"""Minimum extent along every axis of a compartment that the robot can use, in metres."""


def is_open_top(volume: Box) -> bool:
    return abs(volume.size[2] - OPEN_TOP_HEIGHT) < 1e-9
