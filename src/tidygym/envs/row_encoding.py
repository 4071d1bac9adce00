"""The columns and the row order that state and perception observations share."""

import numpy as np

from tidygym.geometry import Box
from tidygym.shape import CATEGORIES

MAX_ABS_VALUE = 100.0
"""The bound of the observation spaces that have no physical one."""
MAX_VOLUMES = 12
_NOMINAL_HEIGHT = 0.2  # m above the table, near the middle of the workspace


def encode_box(box: Box) -> tuple[float, ...]:
    """Return the center, size and yaw of `box` as 7 values."""
    return (*box.center, *box.size, box.yaw)


def encode_category(category: str) -> int:
    """Return the index of `category` in `CATEGORIES`. Any other name is 0, "object"."""
    return CATEGORIES.index(category) if category in CATEGORIES else 0


def compute_sort_distance(x: float, z: float) -> float:
    """Return the distance (m) by which rows of furniture parts are sorted: that from the middle of the workspace."""
    return float(np.hypot(x, z - _NOMINAL_HEIGHT))
