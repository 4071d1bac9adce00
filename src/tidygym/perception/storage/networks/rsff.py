"""RSFF-Net, from "Refined Voting and Scene Feature Fusion for 3D Object Detection in Point Clouds"."""

import torch
from torch import Tensor, nn

from tidygym.perception.baseline_network import NetworkSpec
from tidygym.perception.storage.networks.pointnet import (
    Mlp,
    find_nearest_indices,
    gather_points,
    pool_neighbours,
)
from tidygym.perception.storage.networks.votenet import Proposals, VoteNet, VoteNetInputs, Votes, Voting

MODULES = ("geometric", "refined", "scene")
_REVISITED_POINT_COUNT = 16
_HEAD_COUNT = 4
_RESIDUAL_GAIN = 0.1
"""Scales the features that each module adds. At 1, their noise delays the learning of the heading."""
_LEGACY_POINT_COUNT = 4096  # the points among which the geometric module of tidygym 0.1.0 searches


class _CompactNonLocal(nn.Module):
    """The dot-product attention of "Compact Generalized Non-local Network" (CGNL).

    Each group of channels, over all positions, is one vector, so its attention is linear in the positions.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.projection = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.norm = nn.GroupNorm(_HEAD_COUNT, width)
        nn.init.zeros_(self.norm.weight)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor]:
        """The arguments are (B, N, C), and the result is first in a tuple, as for `nn.MultiheadAttention`."""
        products = (self.key(keys) * self.value(values)).unflatten(-1, (_HEAD_COUNT, -1))
        attended = self.query(queries).unflatten(-1, (_HEAD_COUNT, -1)) * products.mean((1, 3), keepdim=True)
        return (self.norm(self.projection(attended.flatten(2)).mT).mT,)


class RsffNet(VoteNet):
    """VoteNet with those of `MODULES` that are in `spec.modules`."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        width, half_width = self.config.width, self.config.width // 2
        self._gain = 1.0 if spec.is_legacy else _RESIDUAL_GAIN
        modules: dict[str, list[nn.Module]] = {
            "geometric": [Mlp(4, half_width // 2, half_width, half_width), Mlp(width + half_width, width)],
            "refined": [
                nn.MultiheadAttention(width, _HEAD_COUNT, batch_first=True),
                Voting(width, self.offset_unit, self._gain),
            ],
            "scene": [
                Mlp(width, half_width),
                nn.MultiheadAttention(half_width, _HEAD_COUNT, batch_first=True)
                if spec.is_legacy
                else _CompactNonLocal(half_width),
            ],
        }
        self.geometric, self.refined, self.scene = (
            nn.ModuleList(modules[name] if name in spec.modules else []) for name in MODULES
        )
        # A checkpoint stores the optimisers' state in the order of the parameters, which is that of the data flow.
        for name in ("clustering", "scene", "head", "out"):
            self._modules[name] = self._modules.pop(name)

    def forward(self, inputs: VoteNetInputs) -> Proposals:
        seeds = self.run_backbone(inputs)
        stages = [votes := self.voting(seeds)]
        if self.geometric:
            votes = self._pool_nearest_points(self.sample_votes(votes, votes.seeds.shape[1] // 2), inputs)
        if self.refined:
            attended = self.refined[0](*[votes.features] * 3, need_weights=False)[0]
            stages.append(
                votes := self.refined[1](votes._replace(features=votes.features + self._gain * attended))
            )
        clusters, features = self.pool_clusters(votes)
        if self.scene:
            context = features + pool_neighbours(self.scene[0](seeds.features)[:, None])
            features = features + self._gain * self.scene[1](features, features, context)[0]
        return self.create_proposals(stages, clusters, features)

    def _pool_nearest_points(self, votes: Votes, inputs: VoteNetInputs) -> Votes:
        """Add the geometry of the input points nearest to each vote.

        The small size searches the first layer's centers. The nearest points of the whole cloud lie on one small
        patch, which does not show the vote's position between the walls of a volume.
        """
        points = inputs.clouds[:, : _LEGACY_POINT_COUNT if self.spec.is_legacy else None]
        if self.spec.size == "small" and not self.spec.is_legacy:
            floor_z = points[:, :1, 2:3] - points[:, :1, 3:]
            points = torch.cat([inputs.centers, inputs.centers[..., 2:] - floor_z], -1)
        indices = find_nearest_indices(votes.centers, points[..., :3], _REVISITED_POINT_COUNT)
        neighbours = gather_points(points, indices)
        offsets = (neighbours[..., :3] - votes.centers.detach()[:, :, None]) / self.offset_unit
        details = pool_neighbours(self.geometric[0](torch.cat([offsets, neighbours[..., 3:]], -1)))
        residual = self.geometric[1](torch.cat([votes.features, details], -1))
        return votes._replace(features=votes.features + self._gain * residual)
