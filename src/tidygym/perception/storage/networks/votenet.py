"""VoteNet, from "Deep Hough Voting for 3D Object Detection in Point Clouds"."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tidygym.geometry import Array
from tidygym.perception.baseline_network import NetworkSpec
from tidygym.perception.storage.networks.box_geometry import convert_to_box_frames
from tidygym.perception.storage.networks.point_network import PointNetwork
from tidygym.perception.storage.networks.pointnet import (
    Mlp,
    SetAbstraction,
    convert_to_array,
    find_nearest_points,
    gather_points,
    interpolate_features,
    query_balls,
    query_tensor_balls,
    sample_farthest_points,
)
from tidygym.sample import VOLUME_MARGIN

_BIN_COUNT = 12  # of the heading
_BIN_ANGLE = 2 * math.pi / _BIN_COUNT
_VOTES_PER_CLUSTER = 16
_OFFSET_UNIT = 0.2
"""Metres per output unit of a vote and of a center. At 1, each optimiser step moves them by several centimetres."""
_OUTPUT_INITIAL_GAIN = 0.1
_OBJECT_MARGIN = 0.005  # m; a point this close to an object's box votes for it
_HEADING_BIN_WEIGHT, _HEADING_OFFSET_WEIGHT = 1.0, 0.3
"""The paper has 0.1 and 1. Until the bin is known, the offset's gradient is noise, which then hides that of the bin."""
_MAX_FLOOR_HEIGHT, _FLOOR_SCALE = (
    0.1,
    0.35,
)  # m; the floor then has an eighth of the other surfaces' sample density
_FLOOR_SHIFT = 20  # m; moves the scaled floor away from the other points
_MAX_LOG_RATIO = 4  # of a size to its class's mean


@dataclass(frozen=True)
class VoteNetConfig:
    """The tuples describe the four set abstractions. Radii are in metres.

    If `samples_seeds`, the proposals are the votes of the farthest seeds instead of the farthest votes. Many more
    of those are positive, so the box terms are learned in fewer steps. If `subsamples_floor`, few centers lie on the
    floor, which otherwise takes half of them.
    """

    point_count: int
    center_counts: tuple[int, ...]
    radii: tuple[float, ...]
    neighbour_counts: tuple[int, ...]
    width: int
    proposal_count: int
    cluster_radius: float
    samples_seeds: bool = False
    subsamples_floor: bool = False


_PAPER = VoteNetConfig(20_000, (2048, 1024, 512, 256), (0.2, 0.4, 0.8, 1.2), (64, 32, 16, 16), 256, 256, 0.3)
_SMALL = VoteNetConfig(8192, (1024, 512, 128, 32), (0.1, 0.2, 0.45, 1.0), (16, 12, 12, 12), 96, 128, 0.15)
_LEGACY_CONFIGS = {"paper": _PAPER, "small": _SMALL}
_CONFIGS = {
    "paper": _PAPER,
    "small": replace(
        _SMALL, proposal_count=256, cluster_radius=0.2, samples_seeds=True, subsamples_floor=True
    ),
}


class VoteNetInputs(NamedTuple):
    """The centers of each level are a prefix of `centers` (B, M, 3). The lists have an entry for each layer."""

    clouds: Any
    centers: Any
    neighbour_indices: list[Any]
    interpolations: list[Any]


class Votes(NamedTuple):
    """The `seeds` (B, S, 3), the `centers` (B, S, 3) that they vote for, and the votes' `features` (B, S, C)."""

    seeds: Tensor
    centers: Tensor
    features: Tensor


class Proposals(NamedTuple):
    """`votes` has each voting stage. The others are (B, P, ...); `clusters` is where each proposal was pooled.

    `log_ratios` (B, P, C, 3) are relative to the mean size of each size class.
    """

    votes: list[Votes]
    clusters: Tensor
    objectness: Tensor
    centers: Tensor
    heading_bins: Tensor
    heading_offsets: Tensor
    classes: Tensor
    size_classes: Tensor
    log_ratios: Tensor


class Voting(nn.Module):
    """Predicts an offset to the object's center, and a residual for the features."""

    def __init__(self, width: int, offset_unit: float, feature_gain: float = 1.0) -> None:
        super().__init__()
        self.offset_unit, self.feature_gain = offset_unit, feature_gain
        self.mlp, self.out = Mlp(width, width, width), nn.Linear(width, 3 + width)

    def forward(self, votes: Votes) -> Votes:
        residual = self.out(self.mlp(votes.features))
        return Votes(
            votes.seeds,
            votes.centers + self.offset_unit * residual[..., :3].float(),
            votes.features + self.feature_gain * residual[..., 3:],
        )


class VoteNet(PointNetwork):
    log_means: Tensor

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.config = config = (_LEGACY_CONFIGS if spec.is_legacy else _CONFIGS)[spec.size]
        self.point_count = config.point_count
        self.batch_size, self.learning_rate = (4, 6e-3) if spec.size == "small" else (8, 3e-3)
        width, half_width, class_count = config.width, config.width // 2, len(spec.classes)
        layer_widths = [(half_width // 2, half_width // 2, half_width)] + [
            (half_width, half_width, width)
        ] * 3
        self.abstractions = nn.ModuleList(
            map(SetAbstraction, config.radii, (1, half_width, width, width), layer_widths, strict=False)
        )
        self.propagations = nn.ModuleList([Mlp(2 * width, width, width), Mlp(2 * width, width, width)])
        self.offset_unit = 1.0 if spec.is_legacy else _OFFSET_UNIT
        self.voting = Voting(width, self.offset_unit)
        self.clustering = SetAbstraction(config.cluster_radius, width, (half_width,) * 3)
        self.head = Mlp(half_width, half_width, half_width)
        self.out = nn.Linear(half_width, 7 + 2 * _BIN_COUNT + class_count)
        has_size_classes = class_count > 1 and not spec.is_legacy
        self.size_out = nn.Linear(half_width, 4 * class_count) if has_size_classes else None
        for layer in filter(None, (self.out, self.size_out)):
            layer.weight.detach().mul_(_OUTPUT_INITIAL_GAIN)
        self.register_buffer("log_means", torch.zeros(class_count, 3))
        self._vote_margin = VOLUME_MARGIN if [*spec.classes] == ["storage"] else _OBJECT_MARGIN

    def initialize_from_boxes(self, boxes: Array) -> None:
        for label, log_mean in enumerate(self.log_means):
            log_mean[:] = torch.tensor(np.log(boxes[boxes[:, 7] == label, 3:6]).mean(axis=0))

    def prepare_inputs(self, clouds: Array) -> VoteNetInputs:
        config, xyz = self.config, clouds[..., :3]
        is_floor = config.subsamples_floor & (clouds[..., 3:] < _MAX_FLOOR_HEIGHT)
        sampling_xyz = np.where(is_floor, _FLOOR_SCALE * xyz + _FLOOR_SHIFT, xyz)
        center_indices = sample_farthest_points(sampling_xyz, config.center_counts[0])
        centers = np.take_along_axis(xyz, center_indices[..., None], 1)
        levels = [xyz, *(centers[:, :count] for count in config.center_counts)]
        neighbour_indices = [
            *map(query_balls, levels, levels[1:], config.radii, config.neighbour_counts, strict=False)
        ]
        interpolations = [find_nearest_points(levels[index], levels[index + 1], 3) for index in (3, 2)]
        return VoteNetInputs(clouds, centers, neighbour_indices, interpolations)

    def forward(self, inputs: VoteNetInputs) -> Proposals:
        votes = self.voting(self.run_backbone(inputs))
        return self.create_proposals([votes], *self.pool_clusters(votes))

    def run_backbone(self, inputs: VoteNetInputs) -> Votes:
        """Return the seeds, as votes for their own positions."""
        xyz, levels = inputs.clouds[..., :3], [inputs.clouds[..., 3:]]
        for abstraction, indices in zip(self.abstractions, inputs.neighbour_indices, strict=True):
            centers = inputs.centers[:, : indices.shape[1]]
            levels.append(abstraction(xyz, levels[-1], centers, indices))
            xyz = centers
        features = levels.pop()
        for propagation, interpolation in zip(self.propagations, inputs.interpolations, strict=True):
            features = propagation(
                torch.cat([interpolate_features(features, *interpolation), levels.pop()], -1)
            )
        seeds = inputs.centers[:, : features.shape[1]]
        return Votes(seeds, seeds, features)

    def sample_votes(self, votes: Votes, count: int) -> Votes:
        if self.config.samples_seeds:
            return Votes(*(tensor[:, :count] for tensor in votes))
        indices = self.convert_to_tensors(sample_farthest_points(convert_to_array(votes.centers), count))
        return Votes(*(gather_points(tensor, indices) for tensor in votes))

    def pool_clusters(self, votes: Votes) -> tuple[Tensor, Tensor]:
        """Return the centers (B, P, 3) and features (B, P, C) of clusters of `votes`."""
        clusters = self.sample_votes(votes, self.config.proposal_count).centers
        indices = query_tensor_balls(votes.centers, clusters, self.config.cluster_radius, _VOTES_PER_CLUSTER)
        return clusters, self.clustering(votes.centers, votes.features, clusters, indices)

    def create_proposals(self, votes: list[Votes], clusters: Tensor, features: Tensor) -> Proposals:
        features, class_count = self.head(features), len(self.log_means)
        objectness, offsets, log_ratios, heading_bins, heading_offsets, classes = (
            self.out(features).float().split([1, 3, 3, _BIN_COUNT, _BIN_COUNT, class_count], -1)
        )
        size_classes, log_ratios = classes, log_ratios[:, :, None].expand(-1, -1, class_count, -1)
        if self.size_out:
            size_outputs = self.size_out(features).float().unflatten(-1, (class_count, 4))
            size_classes, log_ratios = size_outputs[..., 0], log_ratios + size_outputs[..., 1:]
        heads = (heading_bins, heading_offsets, classes, size_classes, log_ratios)
        return Proposals(votes, clusters, objectness[..., 0], clusters + self.offset_unit * offsets, *heads)

    def decode_boxes(self, outputs: Proposals) -> tuple[Tensor, Tensor]:
        bins, size_classes = outputs.heading_bins[0].argmax(-1), outputs.size_classes[0].argmax(-1)
        rows = torch.arange(len(bins), device=bins.device)
        yaws = (bins + outputs.heading_offsets[0, rows, bins] / 2) * _BIN_ANGLE
        log_ratios = outputs.log_ratios[0, rows, size_classes].clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        boxes = torch.column_stack(
            [outputs.centers[0], (log_ratios + self.log_means[size_classes]).exp(), yaws]
        )
        return boxes, outputs.objectness[0, :, None].sigmoid() * outputs.classes[0].softmax(-1)

    def compute_losses(self, outputs: Proposals, targets: Tensor) -> dict[str, Tensor]:
        """A cluster is positive within `cluster_radius` of a box's center, and negative beyond twice that."""
        distances = torch.cdist(outputs.clusters.detach(), targets[..., :3])
        distances, box_indices = distances.masked_fill(targets[:, None, :, 3] == 0, math.inf).min(-1)
        is_positive = distances < self.config.cluster_radius
        weights = 0.8 * is_positive + 0.2 * (distances > 2 * self.config.cluster_radius)
        objectness = functional.binary_cross_entropy_with_logits(
            outputs.objectness, is_positive.float(), weights, reduction="sum"
        )
        box_losses = self._compute_box_losses(outputs, gather_points(targets, box_indices))
        return (
            {
                f"votes {stage}": self._compute_vote_loss(votes, targets) / len(outputs.votes)
                for stage, votes in enumerate(outputs.votes, 1)
            }
            | {"objectness": objectness / weights.sum().clamp(min=1)}
            | {name: _compute_masked_mean(losses, is_positive) for name, losses in box_losses.items()}
        )

    def _compute_vote_loss(self, votes: Votes, boxes: Tensor) -> Tensor:
        """Return the L1 loss of the votes. A seed inside several boxes may vote for any of their centers."""
        half_sizes = boxes[:, None, :, 3:6] / 2 + self._vote_margin
        is_inside = (convert_to_box_frames(votes.seeds, boxes).abs() <= half_sizes).all(-1)
        is_inside &= boxes[:, None, :, 3] > 0
        errors = (votes.centers[:, :, None] - boxes[:, None, :, :3]).abs().sum(-1)
        return 2 * _compute_masked_mean(errors.masked_fill(~is_inside, math.inf).amin(-1), is_inside.any(-1))

    def _compute_box_losses(self, outputs: Proposals, boxes: Tensor) -> dict[str, Tensor]:
        """Return the losses (B, P) of the proposals against their `boxes` (B, P, 8), which may be padding."""
        labels, fractional_bins = boxes[..., 7].long(), boxes[..., 6] / _BIN_ANGLE
        bins = fractional_bins.round().long() % _BIN_COUNT
        true_offsets = 2 * (fractional_bins - fractional_bins.round())[..., None]
        offsets = outputs.heading_offsets.take_along_dim(bins[..., None], 2)
        true_log_ratios = boxes[..., 3:6].clamp(min=1e-6).log() - self.log_means[labels]
        log_ratios = outputs.log_ratios.take_along_dim(labels[..., None, None], 2)[:, :, 0]

        def compute_cross_entropy(logits: Tensor, indices: Tensor) -> Tensor:
            return functional.cross_entropy(logits.mT, indices, reduction="none")

        def compute_huber_loss(values: Tensor, true_values: Tensor, beta: float) -> Tensor:
            return functional.smooth_l1_loss(values, true_values, reduction="none", beta=beta).sum(-1)

        return {
            "centre": 2 * compute_huber_loss(outputs.centers, boxes[..., :3], 0.05),
            "size": compute_huber_loss(log_ratios, true_log_ratios, 0.1)
            + 0.1 * compute_cross_entropy(outputs.size_classes, labels),
            "heading bin": _HEADING_BIN_WEIGHT * compute_cross_entropy(outputs.heading_bins, bins),
            "heading offset": _HEADING_OFFSET_WEIGHT * compute_huber_loss(offsets, true_offsets, 1.0),
            "class": 0.1 * compute_cross_entropy(outputs.classes, labels),
        }


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values[mask]`, or 0 if that is empty. Unlike indexing, it does not wait for a GPU."""
    return values.where(mask, 0).sum() / mask.sum().clamp(min=1)
