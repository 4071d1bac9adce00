"""The input and output encoding of the dense storage network.

The range image is divided into blocks of 4 × 4 pixels, each with one of its points as an anchor. For each block
the network predicts a box quality, the distance from the anchor to each of the box's six faces, the expected
error of each distance, and the box's yaw. All are in a frame aligned with the walls.
"""

import math

import numpy as np
from numba import njit

from tidygym.geometry import Array
from tidygym.perception.range_image import HEIGHT, WIDTH, RangeImage

BLOCK_SIZE = 4
ROW_COUNT, COLUMN_COUNT = HEIGHT // BLOCK_SIZE, WIDTH // BLOCK_SIZE
INPUT_CHANNEL_COUNT = 104
QUALITY_CHANNEL, FACE_CHANNELS, LOG_ERROR_CHANNELS, YAW_CHANNELS = 0, slice(1, 7), slice(7, 13), slice(13, 15)
"""Output channels.

A face's distance is `FACE_SCALE * sinh(output)`, towards -x, -y, -z, +x, +y, +z in the box frame. Expected errors
are logarithms. The yaw is encoded as cos(4 yaw) and sin(4 yaw).
"""
OUTPUT_CHANNEL_COUNT = 16
FACE_SCALE = 0.2
_CENTER_FIRST_PIXEL_ORDER = np.array([10, 5, 6, 9, 1, 2, 4, 7, 8, 11, 13, 14, 0, 3, 12, 15])
_NEIGHBOUR_OFFSETS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
_WINDOW_RADII = (1, 3, 7)


def encode_range_image(image: RangeImage, room_from_camera: Array) -> tuple[Array, Array]:
    """Return the features and the anchors of each block. An anchor is x, y, z and depth, or zeros if empty."""
    rotation = room_from_camera[:3, :3].T.astype(np.float32)
    features = np.zeros((ROW_COUNT, COLUMN_COUNT, INPUT_CHANNEL_COUNT), np.float32)
    anchors = np.zeros((ROW_COUNT, COLUMN_COUNT, 4), np.float32)
    integral_image = np.zeros((ROW_COUNT + 1, COLUMN_COUNT + 1, 4))
    _encode_blocks(
        image.points @ rotation, image.normals @ rotation, image.depth, features, anchors, integral_image
    )
    _encode_context(anchors, integral_image, features)
    return features, anchors


def mirror_votes(outputs: Array, anchors: Array) -> tuple[Array, Array]:
    """Return the network's `outputs` and their `anchors`, reflected along x."""
    mirrored_outputs = outputs.copy()
    for channels in (FACE_CHANNELS, LOG_ERROR_CHANNELS):
        mirrored_outputs[..., channels] = outputs[..., channels][..., [3, 1, 2, 0, 4, 5]]
    mirrored_outputs[..., YAW_CHANNELS] *= (1, -1)
    return mirrored_outputs, anchors * (-1, 1, 1, 1)


@njit(cache=True, inline="always", fastmath=True)
def _apply_softsign(distance: float, scale: float) -> float:
    """Compress `distance`: nearly linear below `scale`, and bounded by ±3."""
    return 3 * distance / (2 * scale + abs(distance))


@njit(cache=True, fastmath=True)
def _encode_blocks(
    points: Array, normals: Array, depth: Array, features: Array, anchors: Array, integral_image: Array
) -> None:
    """Fill the per-pixel `features`, the `anchors`, and the `integral_image` of anchor positions and counts."""
    for block in range(ROW_COUNT * COLUMN_COUNT):
        row, column = block // COLUMN_COUNT, block % COLUMN_COUNT
        block_features, anchor = features[row, column], anchors[row, column]
        for index in _CENTER_FIRST_PIXEL_ORDER:
            v, u = row * BLOCK_SIZE + index // BLOCK_SIZE, column * BLOCK_SIZE + index % BLOCK_SIZE
            if depth[v, u] <= 0:
                continue
            if anchor[3] == 0:
                anchor[0] = points[v, u, 0]
                anchor[1] = points[v, u, 1]
                anchor[2] = points[v, u, 2]
                anchor[3] = depth[v, u]
            block_features[4 * index + 3] = 0.5
            for axis in range(3):
                block_features[4 * index + axis] = _apply_softsign(points[v, u, axis] - anchor[axis], 0.05)
                block_features[64 + 3 * (index // 8 * 2 + index % 4 // 2) + axis] += 0.4 * normals[v, u, axis]
        for axis in range(4):
            value = anchor[axis] if axis < 3 else np.sign(anchor[3])
            integral_image[row + 1, column + 1, axis] = (
                value
                + integral_image[row, column + 1, axis]
                + integral_image[row + 1, column, axis]
                - integral_image[row, column, axis]
            )


@njit(cache=True, fastmath=True)
def _encode_context(anchors: Array, integral_image: Array, features: Array) -> None:
    """Fill each anchor's position features: in the room, and relative to four neighbours and three window means."""
    for block in range(ROW_COUNT * COLUMN_COUNT):
        row, column = block // COLUMN_COUNT, block % COLUMN_COUNT
        block_features, anchor = features[row, column, 76:], anchors[row, column]
        if anchor[3] <= 0:
            continue
        block_features[0] = math.log(anchor[3] / 2)
        for axis in range(3):
            block_features[1 + axis] = min(max(anchor[axis], -6), 6) * (1.5 if axis == 2 else 0.7)
            block_features[4 + axis] = 2 * anchor[axis] / anchor[3]
        for slot in range(4):
            i, j = row + _NEIGHBOUR_OFFSETS[slot, 0], column + _NEIGHBOUR_OFFSETS[slot, 1]
            if 0 <= i < ROW_COUNT and 0 <= j < COLUMN_COUNT and anchors[i, j, 3] > 0:
                for axis in range(3):
                    block_features[7 + 3 * slot + axis] = _apply_softsign(
                        anchors[i, j, axis] - anchor[axis], 0.1
                    )
        for slot, radius in enumerate(_WINDOW_RADII):
            top, bottom = max(row - radius, 0), min(row + radius + 1, ROW_COUNT)
            left, right = max(column - radius, 0), min(column + radius + 1, COLUMN_COUNT)
            count = (
                integral_image[bottom, right, 3]
                - integral_image[top, right, 3]
                - integral_image[bottom, left, 3]
                + integral_image[top, left, 3]
            )
            for axis in range(3):
                total = (
                    integral_image[bottom, right, axis]
                    - integral_image[top, right, axis]
                    - integral_image[bottom, left, axis]
                    + integral_image[top, left, axis]
                )
                block_features[19 + 3 * slot + axis] = _apply_softsign(
                    total / count - anchor[axis], 0.06 * (radius + 1)
                )
