"""Recover from the colour image the thin structures that the depth image omits: rims, wires and flat handles."""

from itertools import product

import cv2
import numpy as np

from tidygym.geometry import Array

_MAX_FILL_DISTANCE = 8  # pixels; 15 mm at 1.1 m, and the width of a tall neighbour's projector shadow
_MAX_FILL_COLOR_STEP = 24  # 8-bit levels between adjacent pixels of one surface
_NEIGHBOUR_OFFSETS = np.array([offset for offset in product((-1, 0, 1), repeat=2) if any(offset)])
_BACKGROUND_STRIDE, _BACKGROUND_KERNEL_SIZE = 4, 9  # a median over 7 cm at 1.1 m, which no handle dominates
_MIN_CONTRAST = 24  # 8-bit levels
_TEXTURE_QUANTILE = 0.95  # of the table's pixels, whose contrast is taken for its texture


def fill_depth_holes(depth: Array, rgb: Array, mask: Array) -> Array:
    """Return `depth` (H, W), with each hole in `mask` (H, W) filled from the adjacent surface of its colour.

    A structured-light sensor returns no depth at a silhouette or in a projector shadow, where a finger may land.
    """
    depth, pixels = depth.copy(), np.argwhere(mask & (depth <= 0))
    rows, columns = (
        (pixels[:, None] + _NEIGHBOUR_OFFSETS).clip(0, np.subtract(depth.shape, 1)).transpose(2, 0, 1)
    )
    color_steps = np.abs(rgb[rows, columns].astype(np.int16) - rgb[*pixels.T][:, None]).max(axis=2, initial=0)
    for _ in range(_MAX_FILL_DISTANCE):
        neighbour_depths = depth[rows, columns]
        costs = np.where(neighbour_depths > 0, color_steps, _MAX_FILL_COLOR_STEP)
        is_filled = costs.min(axis=1) < _MAX_FILL_COLOR_STEP
        depth[*pixels[is_filled].T] = neighbour_depths[is_filled, costs[is_filled].argmin(axis=1)]
        pixels, rows, columns, color_steps = (
            array[~is_filled] for array in (pixels, rows, columns, color_steps)
        )
    return depth


def find_contrasting_pixels(rgb: Array, is_table: Array) -> Array:
    """Return the pixels of the mask `is_table` (H, W) that differ from their surroundings by more than its texture."""
    samples = np.ascontiguousarray(rgb[::_BACKGROUND_STRIDE, ::_BACKGROUND_STRIDE])
    background = cv2.resize(cv2.medianBlur(samples, _BACKGROUND_KERNEL_SIZE), is_table.shape[::-1])
    contrast = np.maximum.reduce(cv2.split(cv2.absdiff(rgb, background)))
    table_contrasts = contrast[::_BACKGROUND_STRIDE][is_table[::_BACKGROUND_STRIDE]]
    texture_contrast = np.quantile(table_contrasts, _TEXTURE_QUANTILE) if len(table_contrasts) else 0
    return np.asarray(is_table & (contrast > max(_MIN_CONTRAST, texture_contrast)))
