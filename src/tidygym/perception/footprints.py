"""The smallest rectangle around points, seen from above."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from tidygym.geometry import Array


class Footprint(NamedTuple):
    """A rectangle in the xy plane. `yaw` is the heading of the side of `length`, which is at least `width`."""

    center: tuple[float, float]
    length: float
    width: float
    yaw: float


def fit_footprint(points: Array) -> Footprint:
    """Return the minimum-area rectangle around the x and y of `points` (N, 2 or 3)."""
    (x, y), sides, degrees = cv2.minAreaRect(points[:, :2].astype(np.float32))
    yaw = math.radians(degrees) + (sides[0] < sides[1]) * math.pi / 2
    return Footprint((x, y), max(sides), min(sides), yaw)
