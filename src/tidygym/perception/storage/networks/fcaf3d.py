"""FCAF3D, from "FCAF3D: Fully Convolutional Anchor-Free 3D Object Detection"."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tidygym.geometry import Array
from tidygym.perception.baseline_network import NetworkSpec
from tidygym.perception.storage.networks.box_geometry import compute_box_ious, convert_to_box_frames
from tidygym.perception.storage.networks.point_network import PointNetwork
from tidygym.perception.storage.networks.sparse_convolution import (
    KernelMap,
    SparseConv,
    create_kernel_map,
    decode_voxels,
    encode_voxels,
    find_parents,
    find_voxels,
    list_children,
    pool_voxels,
)

_FIRST_STRIDE = 8  # of the finest level with a head, in input voxels
_MIN_COVERED_COUNT = 27
"""A box is assigned to the coarsest level at which it covers this many locations."""
_POSITIVE_COUNT = 18  # the locations nearest to a box's center that predict it
_FOCAL_ALPHA, _FOCAL_GAMMA, _PRIOR_PROBABILITY = 0.25, 2, 0.01
_MAX_LOG_DISTANCE = 6
_MAX_DECODED_COUNT = 300


@dataclass(frozen=True)
class _Config:
    """`widths` are those of the stem and of each stage. The neck subdivides `max_parent_count` voxels per cloud."""

    point_count: int
    voxel_size: float
    widths: tuple[int, ...]
    block_counts: tuple[int, ...]
    head_width: int
    max_parent_count: int


_CONFIGS = {
    "paper": _Config(50_000, 0.01, (64, 64, 128, 256, 512), (3, 4, 6, 3), 128, 12_500),
    "small": _Config(8192, 0.0125, (16, 24, 32, 64), (1, 1, 2), 32, 224),
}


class _Downsampling(NamedTuple):
    """The voxel `keys` of a level, each finer voxel's index in them, and the kernel maps into and within the level."""

    keys: Any
    parent_indices: Any
    strided_pairs: Any
    pairs: Any


class _Inputs(NamedTuple):
    """`levels` are those of the stem's convolution, of its pooling, and of each stage."""

    features: Any
    levels: list[_Downsampling]


class _Predictions(NamedTuple):
    """One row for each location of each level. `occupancy` is the logit that the location's voxel touches a box."""

    batch_indices: Tensor
    levels: Tensor
    locations: Tensor
    boxes: Tensor
    centerness: Tensor
    occupancy: Tensor
    classes: Tensor


class _Stage(nn.Module):
    """The residual blocks of one level. The first halves the resolution."""

    def __init__(self, input_width: int, width: int, block_count: int) -> None:
        super().__init__()
        self.shortcut = nn.Sequential(nn.Linear(input_width, width, bias=False), nn.BatchNorm1d(width))
        self.convolutions = nn.ModuleList(
            SparseConv(width if index else input_width, width) for index in range(2 * block_count)
        )

    def forward(self, features: Tensor, level: _Downsampling) -> Tensor:
        residual = self.shortcut(pool_voxels(features, level.parent_indices, len(level.keys)))
        for index, convolution in enumerate(self.convolutions):
            features = convolution(features, level.pairs if index else level.strided_pairs)
            if index % 2:
                features = residual = (features + residual).relu()
            else:
                features = features.relu()
        return features


class _Upsampling(nn.Module):
    """A generative transposed convolution, which creates all eight children of a voxel, and a convolution."""

    def __init__(self, width: int, input_width: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(input_width, 8 * width, bias=False), nn.BatchNorm1d(width)
        self.convolution = SparseConv(width, width)

    def forward(self, parent_features: Tensor, child_order: Tensor, pairs: KernelMap) -> Tensor:
        features = self.linear(parent_features).view(len(child_order), -1).index_select(0, child_order)
        return functional.elu(self.convolution(functional.elu(self.norm(features)), pairs))


class Fcaf3d(PointNetwork):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.config = config = _CONFIGS[spec.size]
        self.point_count = config.point_count
        self.batch_size, self.learning_rate = (4, 4e-3) if spec.size == "small" else (8, 1e-3)
        self.stem = SparseConv(2, config.widths[0])
        self.stages = nn.ModuleList(
            map(_Stage, config.widths, config.widths[1:], config.block_counts, strict=False)
        )
        self.upsamplings = nn.ModuleList(_Upsampling(*widths) for widths in pairwise(config.widths[1:]))
        self.heads = nn.ModuleList(SparseConv(width, config.head_width) for width in config.widths[1:])
        self.out = nn.Linear(config.head_width, 10 + len(spec.classes))
        nn.init.normal_(self.out.weight, std=0.01)
        nn.init.constant_(self.out.bias[10:], math.log(_PRIOR_PROBABILITY))

    def prepare_inputs(self, clouds: Array) -> _Inputs:
        keys, point_indices = np.unique(
            encode_voxels(clouds[..., :3], self.config.voxel_size), return_index=True
        )
        heights, levels = clouds.reshape(-1, 4)[point_indices, 3], []
        for index in range(2 + len(self.stages)):
            parent_keys, parent_indices = find_parents(keys, stride := 2**index)
            strided_pairs = create_kernel_map(keys, parent_keys, stride) if index != 1 else None
            pairs = create_kernel_map(parent_keys, parent_keys, 2 * stride) if index > 1 else None
            levels.append(_Downsampling(keys := parent_keys, parent_indices, strided_pairs, pairs))
        return _Inputs(np.column_stack([np.ones_like(heights), heights]), levels)

    def forward(self, inputs: _Inputs) -> _Predictions:
        stem_level, pooled_level, *levels = inputs.levels
        features = self.stem(inputs.features, stem_level.strided_pairs).relu()
        features, skips = pool_voxels(features, pooled_level.parent_indices, len(pooled_level.keys)), []
        for stage, level in zip(self.stages, levels, strict=True):
            skips.append(features := stage(features, level))
        keys = levels[-1].keys.cpu().numpy()
        predictions = [self._run_head(len(levels) - 1, features, keys, levels[-1].pairs)]
        for index in reversed(range(len(levels) - 1)):
            parent_indices = self._select_parents(predictions[-1])
            keys = list_children(keys[parent_indices], _FIRST_STRIDE << index).ravel()
            keys = keys[child_order := np.argsort(keys, kind="stable")]
            is_kept, skip_indices = find_voxels(keys, levels[index].keys.cpu().numpy())
            pairs = create_kernel_map(keys, keys, _FIRST_STRIDE << index)
            parents, order, pairs, is_kept, skip_indices = self.convert_to_tensors(
                [parent_indices, child_order, pairs, is_kept, skip_indices]
            )
            features = self.upsamplings[index](features.index_select(0, parents), order, pairs)
            features = features.index_add(0, skip_indices, skips[index][is_kept].to(features.dtype))
            predictions.append(self._run_head(index, features, keys, pairs))
        return _Predictions(*map(torch.cat, zip(*predictions, strict=True)))

    def _select_parents(self, predictions: _Predictions) -> Array:
        """Return the indices of the voxels of each cloud that most probably touch a box.

        The paper prunes by class score. That is low in a box that is assigned to a finer level, so under the small
        size's limit it would remove the small boxes.
        """
        batch_indices = predictions.batch_indices.cpu().numpy()  # in ascending order
        order = np.lexsort((-predictions.occupancy.detach().cpu().numpy(), batch_indices))
        ranks = np.arange(len(order)) - np.searchsorted(batch_indices, batch_indices)
        return np.sort(order[ranks < self.config.max_parent_count])

    def _run_head(self, level: int, features: Tensor, keys: Array, pairs: KernelMap) -> _Predictions:
        stride, voxel_size = _FIRST_STRIDE << level, self.config.voxel_size
        batch_indices, locations = self.convert_to_tensors([*decode_voxels(keys, stride, voxel_size)])
        outputs = self.out(functional.elu(self.heads[level](features, pairs))).float()
        boxes = _decode_mobius_boxes(locations, outputs[:, :8], 2 * stride * voxel_size)
        levels = torch.full_like(batch_indices, level)
        return _Predictions(
            batch_indices, levels, locations, boxes, outputs[:, 8], outputs[:, 9], outputs[:, 10:]
        )

    def decode_boxes(self, outputs: _Predictions) -> tuple[Tensor, Tensor]:
        scores = (outputs.classes.sigmoid() * outputs.centerness.sigmoid()[:, None]).sqrt()
        indices = scores.amax(1).argsort(descending=True)[:_MAX_DECODED_COUNT]
        return outputs.boxes[indices], scores[indices]

    def compute_losses(self, outputs: _Predictions, targets: Tensor) -> dict[str, Tensor]:
        boxes, centerness = targets.new_zeros(len(outputs.levels), 8), targets.new_zeros(len(outputs.levels))
        is_occupied = torch.zeros_like(centerness, dtype=torch.bool)
        for batch_index, cloud_boxes in enumerate(targets):
            mask = outputs.batch_indices == batch_index
            boxes[mask], centerness[mask], is_occupied[mask] = self._assign_boxes(
                outputs.locations[mask], outputs.levels[mask], cloud_boxes
            )
        is_positive = centerness > 0
        labels = functional.one_hot(boxes[:, 7].long(), outputs.classes.shape[1]) * is_positive[:, None]
        centerness, positive_count = centerness[is_positive], is_positive.sum().clamp(min=1)
        ious = compute_box_ious(outputs.boxes[is_positive], boxes[is_positive])
        cross_entropy = functional.binary_cross_entropy_with_logits
        return {
            "class": _sum_focal_loss(outputs.classes, labels.float()) / positive_count,
            "box": ((1 - ious) * centerness).sum() / centerness.sum().clamp(min=1e-6),
            "centerness": cross_entropy(outputs.centerness[is_positive], centerness, reduction="sum")
            / positive_count,
            "occupancy": cross_entropy(outputs.occupancy, is_occupied.float()),
        }

    def _assign_boxes(
        self, locations: Tensor, levels: Tensor, boxes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each location's box (N, 8), its centerness in it or 0, and whether its voxel touches any box."""
        offsets, half_sizes = convert_to_box_frames(locations, boxes).abs(), boxes[:, 3:6] / 2
        centerness = ((half_sizes - offsets).clamp(min=0) / (half_sizes + offsets + 1e-9)).prod(-1).sqrt()
        covered_counts = functional.one_hot(levels, len(self.stages)).float().T @ (centerness > 0).float()
        box_levels = ((covered_counts >= _MIN_COVERED_COUNT).cumprod(0).sum(0) - 1).clamp(min=0)
        centerness *= levels[:, None] == box_levels
        centerness *= centerness >= centerness.topk(min(_POSITIVE_COUNT, len(levels)), 0).values[-1]
        box_indices = torch.where(centerness > 0, half_sizes.prod(1), math.inf).argmin(1)  # the smallest box
        half_voxel_sizes = _FIRST_STRIDE * self.config.voxel_size / 2 * 2.0**levels
        is_touching = ((offsets - half_sizes).amax(-1) < half_voxel_sizes[:, None]) & (half_sizes[:, 0] > 0)
        return boxes[box_indices], centerness.gather(1, box_indices[:, None])[:, 0], is_touching.any(1)


def _decode_mobius_boxes(locations: Tensor, outputs: Tensor, unit: float) -> Tensor:
    """Return boxes (N, 7) from six log distances in `unit`, and ln(q) sin(2 yaw) and ln(q) cos(2 yaw).

    q is the ratio of depth to width. A quarter turn inverts it, so equivalent boxes have the same outputs.
    """
    low, high = (unit * outputs[:, :6].clamp(max=_MAX_LOG_DISTANCE).exp()).chunk(2, 1)
    extents, fraction = low + high, outputs[:, 6:].norm(dim=1).sigmoid()  # q / (1 + q)
    side_sum, yaws = extents[:, 0] + extents[:, 1], torch.atan2(outputs[:, 6], outputs[:, 7]) / 2
    sizes = [side_sum * (1 - fraction), side_sum * fraction, extents[:, 2]]
    return torch.column_stack([locations + (high - low) / 2, *sizes, yaws])


def _sum_focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    weights = (logits.sigmoid() - labels).abs() ** _FOCAL_GAMMA * torch.where(
        labels > 0, _FOCAL_ALPHA, 1 - _FOCAL_ALPHA
    )
    return (weights * functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")).sum()
