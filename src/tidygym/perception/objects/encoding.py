"""The input and output encoding of the object network.

The network divides the image into cells of 4 × 4 pixels. A cell on an object predicts that object's box and
class, and whether each neighbour is on the same object. For each of its pixels, it predicts an affordance and
which of the surrounding 3 × 3 cells belong to the pixel's object.
"""

import cv2
import numpy as np
from numba import njit

from tidygym.geometry import Array
from tidygym.mesh import Affordance

FORMAT = "tidygym objects 1"
CELL_SIZE = 4
INPUT_SIZE_MULTIPLE = 32
"""The input's width and height must be multiples of this."""
BOX_SCALE = 8.0
"""The distance from a cell's center to a side of its box is `BOX_SCALE * sinh(output)` pixels."""
DEPTH_FEATURE_COUNT = 4

SIDE_CHANNELS, QUALITY_CHANNEL = slice(0, 4), 4
AFFORDANCE_CHANNELS = slice(5, 5 + CELL_SIZE**2 * len(Affordance))
ASSIGNMENT_CHANNELS = slice(AFFORDANCE_CHANNELS.stop, AFFORDANCE_CHANNELS.stop + CELL_SIZE**2 * 9)
LINK_CHANNELS = slice(ASSIGNMENT_CHANNELS.stop, ASSIGNMENT_CHANNELS.stop + 4)
CLASS_CHANNELS = slice(LINK_CHANNELS.stop, None)
LINK_OFFSETS = ((0, 1), (1, -1), (1, 0), (1, 1))
"""The (row, column) offset of the neighbour that each of `LINK_CHANNELS` refers to."""


def compute_depth_features(depth: Array, focal_length: float) -> Array:
    """Return features (H / 2, W / 2, 4) of `depth` (H, W): inverse depth, two slopes, and local height.

    All features are zero at missing readings, so a frame without depth gives all zeros.
    """
    subsampled_depth = depth[::2, ::2]
    valid = (subsampled_depth > 0).astype(np.float32)
    inverse_depth = valid / np.maximum(subsampled_depth, np.float32(0.05))
    local_mean, regional_mean = (
        cv2.blur(inverse_depth, (size, size)) / (cv2.blur(valid, (size, size)) + np.float32(1e-6))
        for size in (3, 17)
    )
    features = np.zeros((*inverse_depth.shape, DEPTH_FEATURE_COUNT), np.float32)
    _fill_depth_features(inverse_depth, local_mean, regional_mean, np.float32(focal_length / 4), features)
    return features


@njit(cache=True, fastmath=True, error_model="numpy")
def _fill_depth_features(
    inverse_depth: Array, local_mean: Array, regional_mean: Array, focal_length: np.float32, features: Array
) -> None:
    f32, (row_count, column_count) = np.float32, inverse_depth.shape
    for v in range(1, row_count - 1):
        for u in range(1, column_count - 1):
            w = inverse_depth[v, u]
            if w > 0:
                slope_x = (local_mean[v, u + 1] - local_mean[v, u - 1]) * focal_length / w
                slope_y = (local_mean[v + 1, u] - local_mean[v - 1, u]) * focal_length / w
                # Inverse depth is linear across a plane, so its local mean is the plane itself.
                height = f32(1) / regional_mean[v, u] - f32(1) / w
                features[v, u, 0] = min(w, f32(2))
                features[v, u, 3] = f32(3) * height / (abs(height) + f32(0.015))
                features[v, u, 1] = f32(2) * slope_x / (abs(slope_x) + f32(2))
                features[v, u, 2] = f32(2) * slope_y / (abs(slope_y) + f32(2))
