"""YOLOv5: a cross-stage partial backbone, spatial pyramid pooling, a path aggregation neck, and anchors."""

import math
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import batched_nms, box_convert

from tidygym.geometry import Array
from tidygym.perception.baseline_network import NetworkSpec
from tidygym.perception.objects.networks.box_network import BoxNetwork
from tidygym.perception.objects.networks.image_network import (
    ImageConfig,
    create_conv_block,
    create_mobilenet_stages,
)

_PAPER_WIDTHS = (32, 64, 128, 256, 512)  # of YOLOv5s
_BLOCK_COUNTS = (1, 2, 3, 1)
_STRIDES = (8, 16, 32)
_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
"""The width and height in pixels of each level's anchors, from COCO's boxes."""
_MAX_ANCHOR_RATIO = 4.0  # of either side of a box to that of its anchor
_PRIOR_PROBABILITY = 0.01  # the initial objectness
_LOSS_WEIGHTS = {"box": 1.0, "objectness": 0.5, "class": 0.5}
"""Each term is a sum divided by the count of positive anchors, so that the balance does not depend on the crop size."""
_MAX_IOU = 0.45
_EPSILON = 1e-6

_create_block = partial(create_conv_block, activation=nn.SiLU)


class _CrossStageBlock(nn.Module):
    """Half of the channels pass through `block_count` bottlenecks, and the others around them."""

    def __init__(self, input_width: int, width: int, block_count: int = 1, is_residual: bool = False) -> None:
        super().__init__()
        half_width, self.is_residual = width // 2, is_residual
        self.entry, self.bypass = (_create_block(input_width, half_width, 1) for _ in range(2))
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(*(_create_block(half_width, half_width, size) for size in (1, 3)))
            for _ in range(block_count)
        )
        self.merge = _create_block(width, width, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.entry(inputs)
        for bottleneck in self.bottlenecks:
            features = features + bottleneck(features) if self.is_residual else bottleneck(features)
        return self.merge(torch.cat([features, self.bypass(inputs)], 1))


class _PyramidPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.entry, self.merge = _create_block(width, width // 2, 1), _create_block(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        scales = [self.entry(features)]
        for _ in range(3):
            scales.append(functional.max_pool2d(scales[-1], 5, 1, 2))
        return self.merge(torch.cat(scales, 1))


def _create_cross_stage_backbone() -> list[tuple[int, nn.Module]]:
    """Return the widths and the stages at strides 4 to 32."""
    stages = [
        nn.Sequential(
            _create_block(narrow, wide, stride=2), _CrossStageBlock(wide, wide, count, is_residual=True)
        )
        for (narrow, wide), count in zip(pairwise(_PAPER_WIDTHS), _BLOCK_COUNTS, strict=True)
    ]
    stages[0].insert(0, _create_block(3, _PAPER_WIDTHS[0], 6, 2))
    return [*zip(_PAPER_WIDTHS[1:], stages, strict=True)]


class YoloV5(BoxNetwork):
    """The small size has a pretrained MobileNet in place of the cross-stage backbone."""

    configs: ClassVar = {"paper": ImageConfig(1, 480, 16, 1e-3), "small": ImageConfig(0.75, 256, 5, 5e-3)}
    anchors: Tensor

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        is_small = spec.size == "small"
        backbone = create_mobilenet_stages(spec.is_pretrained) if is_small else _create_cross_stage_backbone()
        widths, stages = zip(*backbone, strict=True)
        self.stages, self.pooling, neck_widths = (
            nn.ModuleList(stages),
            _PyramidPooling(widths[-1]),
            widths[1:3],
        )
        # A MobileNet's stages end without an activation, and differ tenfold in scale.
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(width) if is_small else nn.Identity() for width in neck_widths
        )
        self.reductions = nn.ModuleList(
            _create_block(wide, narrow, 1) for narrow, wide in pairwise(widths[1:])
        )
        self.top_down_blocks = nn.ModuleList(
            _CrossStageBlock(2 * width, width, is_residual=is_small) for width in neck_widths
        )
        self.downsamplings = nn.ModuleList(_create_block(width, width, stride=2) for width in neck_widths)
        self.bottom_up_blocks = nn.ModuleList(
            _CrossStageBlock(2 * narrow, wide, is_residual=is_small) for narrow, wide in pairwise(widths[1:])
        )
        self.heads = nn.ModuleList(map(self._create_head, widths[1:]))
        self.register_buffer("anchors", torch.tensor(_ANCHORS, dtype=torch.float32))

    def _create_head(self, width: int) -> nn.Module:
        class_count, anchor_count = len(self.spec.classes), len(_ANCHORS[0])
        head = nn.ModuleDict({"out": nn.Conv2d(width, anchor_count * (5 + class_count), 1)})
        biases = head.get_parameter("out.bias").detach().view(anchor_count, -1)
        biases[:, 4] = math.log(_PRIOR_PROBABILITY)
        biases[:, 5:] = -math.log(class_count)
        return head

    def run_layers(self, images: Tensor) -> list[Tensor]:
        """Return each level's outputs (B, rows, columns, anchors, 5 + C): box, objectness and classes."""
        skips = [images]
        for stage in self.stages:
            skips.append(stage(skips[-1]))
        features, laterals = self.pooling(skips.pop()), []
        skips = [norm(skip) for norm, skip in zip(self.norms, skips[-2:], strict=True)]
        for reduction, block in zip(self.reductions[::-1], self.top_down_blocks[::-1], strict=True):
            laterals.append(reduction(features))
            features = block(
                torch.cat([functional.interpolate(laterals[-1], scale_factor=2), skips.pop()], 1)
            )
        levels = [features]
        for downsampling, block in zip(self.downsamplings, self.bottom_up_blocks, strict=True):
            levels.append(block(torch.cat([downsampling(levels[-1]), laterals.pop()], 1)))
        return [*map(self._run_head, self.heads, levels, strict=True)]

    def _run_head(self, head: nn.Module, features: Tensor) -> Tensor:
        """In the small size a cell's anchors share their class logits, which then train on more boxes."""
        rows = (
            head.get_submodule("out")(features)
            .float()
            .permute(0, 2, 3, 1)
            .unflatten(-1, (len(_ANCHORS[0]), -1))
        )
        if self.spec.size == "paper":
            return rows
        return torch.cat([rows[..., :5], rows[..., 5:].mean(-2, keepdim=True).expand_as(rows[..., 5:])], -1)

    def decode_boxes(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes = []
        for level, anchors, stride in zip(outputs, self.anchors, _STRIDES, strict=True):
            rows, columns = (torch.arange(count, device=level.device) for count in level.shape[1:3])
            cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)[:, :, None]
            boxes.append(_decode_cells(level[0], cells, anchors, stride).flatten(0, 2))
        probabilities = torch.cat([level[0, ..., 4:].flatten(0, 2) for level in outputs]).sigmoid()
        return box_convert(torch.cat(boxes), "cxcywh", "xyxy"), probabilities[:, :1] * probabilities[:, 1:]

    def suppress_boxes(self, boxes: Array, scores: Array, labels: Array) -> Array:
        kept = batched_nms(torch.tensor(boxes).float(), torch.tensor(scores), torch.tensor(labels), _MAX_IOU)
        return scores * np.isin(np.arange(len(scores)), kept.numpy())

    def compute_losses(self, outputs: list[Tensor], targets: Tensor) -> dict[str, Tensor]:
        """Each box has 27 candidate anchors. A mask selects the positive ones, since indexing would stall a GPU."""
        truths = box_convert(targets[..., :4], "xyxy", "cxcywh")[:, :, None, None]
        rows = torch.cat([level.flatten(1, 3) for level in outputs], 1)
        matches, first_index = [], 0
        for level, anchors, stride in zip(outputs, self.anchors, _STRIDES, strict=True):
            cells, indices, ratios = _match_anchors(truths, anchors, stride, *level.shape[1:3])
            is_positive = ratios < _MAX_ANCHOR_RATIO
            if self.spec.size == "small":
                is_positive &= _is_best_box_of_cell(ratios, indices, level.shape[1:4].numel())
            candidates = rows.take_along_dim(first_index + indices.flatten(1)[..., None], 1).view(
                *indices.shape, -1
            )
            boxes = _decode_cells(candidates, cells, anchors, stride)
            matches.append((first_index + indices, is_positive, boxes, candidates[..., 5:]))
            first_index += level.shape[1:4].numel()
        indices, is_positive, boxes, class_logits = (
            torch.cat(parts, 2) for parts in zip(*matches, strict=True)
        )
        ious = compute_complete_ious(boxes, truths)
        qualities = torch.zeros_like(rows[..., 4]).scatter_reduce(
            1, indices.flatten(1), (ious.detach() * is_positive).flatten(1), "amax"
        )
        labels = targets[:, :, None, None, 4:] == torch.arange(len(self.spec.classes), device=rows.device)
        cross_entropy = partial(functional.binary_cross_entropy_with_logits, reduction="none")
        losses = {
            "box": (1 - ious) * is_positive,
            "objectness": cross_entropy(rows[..., 4], qualities),
            "class": cross_entropy(class_logits, labels.float().expand_as(class_logits)).sum(-1)
            * is_positive,
        }
        positive_count = is_positive.sum().clamp(min=1)
        return {name: weight * losses[name].sum() / positive_count for name, weight in _LOSS_WEIGHTS.items()}


def compute_complete_ious(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the CIoU (...) of `boxes` and `others` (..., 4), which are rows of center and size."""
    sizes, other_sizes, offsets = boxes[..., 2:], others[..., 2:], boxes[..., :2] - others[..., :2]
    half_sums = (sizes + other_sizes) / 2
    intersections = (half_sums - offsets.abs()).minimum(sizes.minimum(other_sizes)).clamp(min=0)
    enclosures = (half_sums + offsets.abs()).maximum(sizes.maximum(other_sizes))
    shared_areas, areas, other_areas = (
        sides[..., 0] * sides[..., 1] for sides in (intersections, sizes, other_sizes)
    )
    ious = shared_areas / (areas + other_areas - shared_areas + _EPSILON)
    angles, other_angles = (
        (sides[..., 0] / (sides[..., 1] + _EPSILON)).atan() for sides in (sizes, other_sizes)
    )
    aspect_errors = (2 / math.pi * (angles - other_angles)).square()
    aspect_weights = (aspect_errors / (1 - ious + aspect_errors + _EPSILON)).detach()
    return (
        ious
        - offsets.square().sum(-1) / (enclosures.square().sum(-1) + _EPSILON)
        - aspect_weights * aspect_errors
    )


def _decode_cells(outputs: Tensor, cells: Tensor, anchors: Tensor, stride: int) -> Tensor:
    """Return centers and sizes (..., 4). A center can leave its cell by half, and a side be 4 times its anchor's."""
    values = 2 * outputs[..., :4].sigmoid()
    return torch.cat([stride * (cells + values[..., :2] - 0.5), anchors * values[..., 2:] ** 2], -1)


def _match_anchors(
    truths: Tensor, anchors: Tensor, stride: int, row_count: int, column_count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the cells (B, K, 3, 1, 2) of `truths` (B, K, 1, 1, 4), and two tensors (B, K, 3, anchors): each anchor's
    index in its level, and the larger ratio of its sides to the box's, which is infinite outside the image.

    A box is predicted in the cell of its center, and in the nearer neighbour along each axis.
    """
    centers, ratios = truths[..., :2] / stride, truths[..., 2:] / anchors
    axes = torch.eye(3, 2, device=truths.device)[:, None]
    cells = (centers.floor() + torch.where(centers.frac() < 0.5, -axes, axes)).long()
    columns, rows = cells.unbind(-1)
    is_inside = (cells.amin(-1) >= 0) & (columns < column_count) & (rows < row_count)
    cell_indices = (rows * column_count + columns) * is_inside
    indices = cell_indices * len(anchors) + torch.arange(len(anchors), device=truths.device)
    return cells, indices, torch.maximum(ratios, 1 / ratios).amax(-1).where(is_inside, math.inf)


def _is_best_box_of_cell(ratios: Tensor, indices: Tensor, anchor_count: int) -> Tensor:
    """Return whether each box (B, K, 3, 1) has the lowest of `ratios` in its cell, given `_match_anchors`' results.

    An object in a container has the container's cells. If both were targets there, the prediction would be the mean of
    their boxes and classes. Instead, the smaller object takes the finer levels.
    """
    cell_ratios, cell_indices = ratios.amin(-1).flatten(1), indices[..., 0].flatten(1)
    minima = ratios.new_full((len(ratios), anchor_count), math.inf)
    minima = minima.scatter_reduce(1, cell_indices, cell_ratios, "amin")
    return (cell_ratios == minima.gather(1, cell_indices)).view_as(ratios[..., :1])
