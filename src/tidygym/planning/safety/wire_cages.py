"""Treat a wire cage, such as a whisk's head, as a solid, so that no finger descends between its wires."""

import cv2
import numpy as np

from tidygym.geometry import Array

_MAX_WIRE_ANGLE = 0.008  # rad; 9 mm at 1.1 m, which is a wire with its lateral noise
_MAX_GAP_ANGLE = 0.022  # rad; 24 mm at 1.1 m, and under half of a small mug's opening
_MIN_WIRE_DISTANCE = 0.015  # m in front of the background; above the depth noise and the slope of a wall


def fill_wire_cages(depth: Array, mask: Array, focal_length: float) -> Array:
    """Return `depth` (H, W) with the gaps between the wires in `mask` (H, W) filled. `focal_length` is in pixels.

    A cage is also grown by half a gap, because its outermost wire may return no depth. A single wire or rim, and a
    gap beside a solid object, are unchanged.
    """
    wire_kernel, gap_kernel = (
        np.ones((2 * round(angle * focal_length / 2) + 1,) * 2, np.uint8)
        for angle in (_MAX_WIRE_ANGLE, _MAX_GAP_ANGLE)
    )
    depth = depth.astype(np.float32, copy=False)
    background = cv2.morphologyEx(depth, cv2.MORPH_CLOSE, wire_kernel)
    is_wire = mask & (depth > 0) & (background > depth + _MIN_WIRE_DISTANCE)
    cage_depth = cv2.morphologyEx(np.where(is_wire, depth, np.inf), cv2.MORPH_OPEN, gap_kernel)
    is_gap = cage_depth < depth - _MIN_WIRE_DISTANCE
    if np.count_nonzero(is_gap) < gap_kernel.size:
        return depth
    labels = cv2.connectedComponents(np.isfinite(cage_depth).view(np.uint8))[1][is_gap].astype(int)
    is_gap[is_gap.copy()] = np.bincount(labels)[labels] >= gap_kernel.size
    return np.asarray(np.minimum(depth, cv2.erode(np.where(is_gap, cage_depth, np.inf), gap_kernel)))
