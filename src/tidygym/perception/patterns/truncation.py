"""Correct boxes truncated by the image border, whose aspect ratio would confuse spines with covers."""

import numpy as np

from tidygym.geometry import Array

_BORDER_MARGIN = 0.004
"""As a fraction of the image's width or height."""


def correct_truncated_boxes(boxes: Array, members: Array, image_size: tuple[int, int]) -> Array:
    """Return `boxes[members]`, corrected for truncation. `boxes` (N, 4) are all the boxes of the image.

    A row along the top or bottom border is extended to the median length of the complete boxes. Other truncated
    boxes are dropped.
    """
    normalized_boxes = boxes / np.tile(image_size, 2)
    is_truncated = (normalized_boxes[:, :2] < _BORDER_MARGIN) | (normalized_boxes[:, 2:] > 1 - _BORDER_MARGIN)
    is_complete, member_boxes = ~is_truncated.any(axis=1), boxes[members]
    if is_truncated[members, 1].mean() > 0.5 and is_complete.any():
        median_length = np.median((boxes[is_complete, 2:] - boxes[is_complete, :2]).max(axis=1))
        member_boxes[:, 3] = np.maximum(member_boxes[:, 3], member_boxes[:, 1] + median_length)
        return member_boxes
    return member_boxes[is_complete[members]] if is_complete[members].sum() > 1 else member_boxes
