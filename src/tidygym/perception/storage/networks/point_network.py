"""The interface of the networks that detect 3D boxes in a point cloud."""

from typing import Any

import numpy as np
from torch import Tensor

from tidygym.geometry import Array
from tidygym.perception.baseline_network import BaselineNetwork


class PointNetwork(BaselineNetwork):
    """A cloud (`point_count`, 4) has x, y and z in a z-up frame, and the height above the floor.

    The targets are boxes (B, K, 8): center, size, yaw and class index. Rows of zeros are padding.
    """

    point_count: int

    def initialize_from_boxes(self, boxes: Array) -> None:
        """Set any prior that depends on the training set's `boxes` (N, 8)."""

    def prepare_inputs(self, clouds: Array) -> Any:
        """Return the input of `forward` for `clouds` (B, N, 4), as arrays. It is safe to call from any thread.

        This does the sampling and neighbour search that do not depend on the weights.
        """
        raise NotImplementedError

    def decode_boxes(self, outputs: Any) -> tuple[Tensor, Tensor]:
        """Return the boxes (K, 7) and their class scores (K, C), for a batch of one cloud."""
        raise NotImplementedError


def sample_cloud(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` random z-up `points` as (count, 4), with the height above the 1st percentile of z appended."""
    sampled = points[rng.choice(len(points), count, replace=len(points) < count)]
    return np.column_stack([sampled, sampled[:, 2] - np.quantile(sampled[:, 2], 0.01)]).astype(np.float32)
