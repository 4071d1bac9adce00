"""Resize frames, or parts of them, for the object network."""

import math

import cv2
import numpy as np

from tidygym.camera import Frame, Intrinsics

_LONG_SIDE, _SHORT_SIDE = 640, 480

type Window = tuple[int, int, int, int]
"""The left column, the top row, the width and the height of a part of an image."""


def resize_to_working_size(frame: Frame) -> Frame:
    """Return `frame` scaled to fit 640 × 480 or 480 × 640, but to no less than half that pixel count."""
    intrinsics = frame.intrinsics
    short_side, long_side = sorted((intrinsics.width, intrinsics.height))
    scale = max(
        min(_LONG_SIDE / long_side, _SHORT_SIDE / short_side),
        math.sqrt(_LONG_SIDE * _SHORT_SIDE / 2 / (long_side * short_side)),
    )
    return crop_frame(frame, (0, 0, intrinsics.width, intrinsics.height), scale)


def crop_frame(frame: Frame, window: Window, scale: float) -> Frame:
    """Return the part of `frame` in `window`, resized by `scale`. Depth that is not finite and positive becomes 0."""
    (x, y, width, height), intrinsics = window, frame.intrinsics
    pixels, size = (
        np.s_[y : y + height, x : x + width],
        (max(round(scale * width), 1), max(round(scale * height), 1)),
    )
    scale_x, scale_y = size[0] / width, size[1] / height
    depth = cv2.resize(
        frame.depth[pixels].astype(np.float32, copy=False), size, interpolation=cv2.INTER_NEAREST_EXACT
    )
    return Frame(
        cv2.resize(frame.rgb[pixels], size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR),
        np.where((depth > 0) & (depth < np.inf), depth, np.float32(0)),
        Intrinsics(
            *size,
            scale_x * intrinsics.fx,
            scale_y * intrinsics.fy,
            scale_x * (intrinsics.cx - x + 0.5) - 0.5,
            scale_y * (intrinsics.cy - y + 0.5) - 0.5,
        ),
        frame.world_from_camera,
    )
