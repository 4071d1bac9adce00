"""A tidying goal as data: which objects go where. `tidygym.instructions` converts rules to and from English."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tidygym.cell import Cell
from tidygym.geometry import Array, Box
from tidygym.placement import is_volume_in_range

type Color = Literal["red", "yellow", "green", "blue"]
type Size = Literal["small", "large"]
type Relation = Literal["on", "with", "below", "above", "home"]
type Level = Literal["top", "bottom"]
type Side = Literal["left", "right"]

COLORS: tuple[Color, ...] = ("red", "yellow", "green", "blue")
SIZES: tuple[Size, ...] = ("small", "large")
RELATIONS: tuple[Relation, ...] = ("on", "with", "below", "above", "home")
LEVELS: tuple[Level, ...] = ("top", "bottom")
SIDES: tuple[Side, ...] = ("left", "right")

SIZE_THRESHOLD = 0.11
"""An object is large if its longest side exceeds this, in metres."""
_HUE_RANGES: dict[Color, tuple[float, float]] = {
    "red": (-22, 14),
    "yellow": (42, 68),
    "green": (80, 165),
    "blue": (190, 250),
}
"""Degrees of the hues that have each name beyond doubt."""
_MIN_SATURATION, _MIN_VALUE = 0.35, 0.25
_HUE_MARGIN, _SATURATION_MARGIN, _VALUE_MARGIN = 16.0, 0.17, 0.1  # to the doubtful colours
_SHELF_REACH = 0.45  # m to each side of the robot's axis, in which the gripper enters a shelf at any height
_MIN_SHELF_WIDTH = 0.12  # m within that reach: one object between the fingers
_MIN_OVERLAP = 0.08  # m along the front, of two shelves that are one above the other


@dataclass(frozen=True)
class Selector:
    """The objects that have all the given attributes. With `is_single`, one such object is meant."""

    category: str | None = None
    color: Color | None = None
    size: Size | None = None
    is_single: bool = False


@dataclass(frozen=True)
class Destination:
    """A set of shelves. `relation` is one of:

    - `on`: those at `level` and on `side`, as seen from the robot; either may be None;
    - `with`, `below`, `above`: relative to the shelf that holds objects of the category `anchor`;
    - `home`: for each object, the storage that holds its category, in the arrangement that it has there.
    """

    relation: Relation = "on"
    level: Level | None = None
    side: Side | None = None
    anchor: str | None = None


@dataclass(frozen=True)
class Rule:
    """The objects on the table that `selector` matches go to `destination`. A `home` also takes them from shelves."""

    selector: Selector
    destination: Destination
    is_upright: bool = False


def compute_color_fraction(rgb: Array, color: Color, tolerance: float = 0.0) -> float:
    """Return the fraction of the 8-bit colours `rgb` (N, 3) that are `color`.

    A `tolerance` of 0 counts those that are so beyond doubt, and 1 all that anyone might call so.
    """
    red, green, blue = rgb.T / 255.0
    value, chroma = rgb.max(axis=1) / 255.0, np.ptp(rgb, axis=1) / 255.0
    hue = np.degrees(np.arctan2(np.sqrt(3) * (green - blue), 2 * red - green - blue))
    low, high = _HUE_RANGES[color]
    hue_error = np.abs((hue - (low + high) / 2 + 180) % 360 - 180)
    is_match = (
        (hue_error <= (high - low) / 2 + tolerance * _HUE_MARGIN)
        & (chroma > (_MIN_SATURATION - tolerance * _SATURATION_MARGIN) * value)
        & (value > _MIN_VALUE - tolerance * _VALUE_MARGIN)
    )
    return float(is_match.mean()) if len(rgb) else 0.0


def clip_to_reach(volume: Box) -> tuple[float, float]:
    """Return the world x range of the part of `volume` that the gripper can enter. It may be empty."""
    min_x, max_x = volume.bounds[:, 0].tolist()
    return max(min_x, -_SHELF_REACH), min(max_x, _SHELF_REACH)


def is_shelf(volume: Box, cell: Cell) -> bool:
    """Return whether an instruction can name the open `volume`: it is above the table and within reach."""
    min_x, max_x = clip_to_reach(volume)
    return max_x - min_x > _MIN_SHELF_WIDTH and is_volume_in_range(volume, cell.target_box)


def select_shelves(
    destination: Destination, shelves: Sequence[Box], anchors: Collection[Box] = ()
) -> list[Box]:
    """Return those of `shelves` that `destination` names. `anchors` are those that hold `destination.anchor`."""
    match destination.relation:
        case "below":
            return [shelf for shelf in shelves if any(_is_above(anchor, shelf) for anchor in anchors)]
        case "above":
            return [shelf for shelf in shelves if any(_is_above(shelf, anchor) for anchor in anchors)]
        case "with" | "home":
            return list(anchors)
    return [
        shelf
        for shelf in shelves
        if destination.side in (None, get_side(shelf))
        and not (destination.level == "top" and any(_is_above(other, shelf) for other in shelves))
        and not (destination.level == "bottom" and any(_is_above(shelf, other) for other in shelves))
    ]


def get_side(shelf: Box) -> Side:
    return "left" if sum(clip_to_reach(shelf)) < 0 else "right"


def _is_above(upper: Box, lower: Box) -> bool:
    (upper_min, upper_max), (lower_min, lower_max) = clip_to_reach(upper), clip_to_reach(lower)
    overlap = min(upper_max, lower_max) - max(upper_min, lower_min)
    return overlap > _MIN_OVERLAP and upper.bottom_z > lower.center[2] - lower.size[2] / 4
