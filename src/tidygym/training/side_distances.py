"""The IoU of boxes that are encoded as the distances from a shared point to their sides."""

import torch
from torch import Tensor


def compute_box_sizes(distances: Tensor) -> Tensor:
    """Return the sizes (N, D) for `distances` (N, 2 D): those to the D low sides, then to the D high sides."""
    low, high = distances.chunk(2, 1)
    return low + high


def compute_side_iou(distances: Tensor, targets: Tensor, min_size: float, min_union: float) -> Tensor:
    """Return the IoU (N,) of `distances` and `targets` (N, 2 D). The two minima keep it positive and finite."""
    intersection = compute_box_sizes(torch.minimum(distances, targets)).clamp(min=min_size).prod(1)
    volume = compute_box_sizes(distances).clamp(min=min_size).prod(1)
    return intersection / (compute_box_sizes(targets).prod(1) + volume - intersection).clamp(min=min_union)
