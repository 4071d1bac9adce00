"""Statistics of instance id images."""

import numpy as np
from numba import njit

from tidygym.geometry import Array


def compute_mask_extents(instances: Array, max_id: int) -> Array:
    """Return x0, y0, x1, y1 (exclusive) and the pixel count, (max_id + 1, 5), for each id in `instances` (H, W)."""
    extents = np.zeros((max_id + 1, 5), np.int64)
    extents[:, :2] = instances.shape[0] + instances.shape[1]
    _accumulate_extents(instances, extents)
    return extents


@njit(cache=True)
def _accumulate_extents(instances: Array, extents: Array) -> None:
    for v in range(instances.shape[0]):
        for u in range(instances.shape[1]):
            i = instances[v, u]
            if i:
                extents[i, 0], extents[i, 1] = min(extents[i, 0], u), min(extents[i, 1], v)
                extents[i, 2], extents[i, 3] = max(extents[i, 2], u + 1), v + 1
                extents[i, 4] += 1
