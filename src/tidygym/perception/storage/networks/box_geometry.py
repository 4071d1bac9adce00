"""Differentiable geometry of upright boxes, which are rows of center, size and yaw."""

import torch
from torch import Tensor

_CORNER_SIGNS = ((1, 1), (-1, 1), (-1, -1), (1, -1))  # counter-clockwise
_EPSILON = 1e-6  # m
_TIE_MARGIN = 1e-4  # relative; one footprint grows by this, so that coincident edges are counted once


def _rotate_vectors(vectors: Tensor, angles: Tensor) -> Tensor:
    x, y, cos, sin = vectors[..., 0], vectors[..., 1], angles.cos(), angles.sin()
    return torch.stack([cos * x - sin * y, sin * x + cos * y], -1)


def convert_to_box_frames(points: Tensor, boxes: Tensor) -> Tensor:
    """Return `points` (..., N, 3) in the frame of each of `boxes` (..., K, 7), as (..., N, K, 3)."""
    offsets = points[..., :, None, :] - boxes[..., None, :, :3]
    return torch.cat([_rotate_vectors(offsets, -boxes[..., None, :, 6]), offsets[..., 2:]], -1)


def compute_box_ious(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the volumetric IoU (N,) of each of `boxes` (N, 7) with the same row of `others`."""
    # By Green's theorem, the shared area is a sum over the parts of each outline that are inside the other.
    first = (torch.zeros_like(boxes[:, :2]), boxes[:, 3:5] / 2, boxes[:, 6])
    second = (others[:, :2] - boxes[:, :2], others[:, 3:5] / 2 * (1 + _TIE_MARGIN), others[:, 6])
    areas = _integrate_clipped_outline(*first, *second) + _integrate_clipped_outline(*second, *first)
    top = torch.minimum(*(box[:, 2] + box[:, 5] / 2 for box in (boxes, others)))
    bottom = torch.maximum(*(box[:, 2] - box[:, 5] / 2 for box in (boxes, others)))
    intersections = areas.clamp(min=0) * (top - bottom).clamp(min=0)
    return intersections / (boxes[:, 3:6].prod(1) + others[:, 3:6].prod(1) - intersections)


def _integrate_clipped_outline(
    center: Tensor,
    half_size: Tensor,
    yaw: Tensor,
    clip_center: Tensor,
    clip_half_size: Tensor,
    clip_yaw: Tensor,
) -> Tensor:
    """Return the signed area (N,) between the origin and the parts of a rectangle's edges inside another."""
    starts = center[:, None] + _rotate_vectors(
        half_size[:, None] * center.new_tensor(_CORNER_SIGNS), yaw[:, None]
    )
    ends = starts.roll(-1, 1)
    local_starts = _rotate_vectors(starts - clip_center[:, None], -clip_yaw[:, None])
    directions = local_starts.roll(-1, 1) - local_starts
    directions = torch.where(directions.abs() < _EPSILON, _EPSILON, directions)
    low, high = ((sign * clip_half_size[:, None] - local_starts) / directions for sign in (-1, 1))
    entries, exits = (
        torch.minimum(low, high).amax(-1).clamp(0, 1),
        torch.maximum(low, high).amin(-1).clamp(0, 1),
    )
    cross_products = starts[..., 0] * ends[..., 1] - starts[..., 1] * ends[..., 0]
    return ((exits - entries).clamp(min=0) * cross_products).sum(1) / 2
