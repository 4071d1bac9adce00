"""The policies' feature extractor. It contains the observation normalisation, so the ONNX export includes it."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn

from tidygym.envs.camera_rig import get_image_kind
from tidygym.geometry import Array
from tidygym.training.layers import Conv

_IMAGE_PREFIXES = ("depth", "goal_depth", "rgb", "goal_rgb")
_MIN_STD = 0.04
_LENGTH_SCALE = 0.08
"""In metres. It normalises depth differences and offsets to the goal."""
_COLOR_SCALE = 64.0  # 8-bit levels
_KEYPOINT_COUNT = 16


class FeatureExtractor(BaseFeaturesExtractor):
    """Standardises the vector observations, and encodes the images minus their median as keypoints.

    `usual` is the result of `compute_observation_statistics`. SB3 stores this keyword in its zip files.
    """

    def __init__(self, space: spaces.Dict, usual: dict[str, tuple[Array, Array]]) -> None:
        statistics = usual
        self.images = [
            key for prefix in _IMAGE_PREFIXES for key in sorted(statistics) if key.startswith(prefix)
        ]
        self.vectors = [key for key in sorted(statistics) if key not in self.images]
        self.origins = [
            key for key in ("observation", "achieved_goal") if {key, "desired_goal"} <= set(statistics)
        ]
        vector_size = sum(statistics[key][0].size for key in self.vectors) + 3 * len(self.origins)
        super().__init__(space, vector_size + 4 * _KEYPOINT_COUNT * bool(self.images))
        # The buffers "middle" and "spread" are the median and the standard deviation.
        for index, name in enumerate(("middle", "spread")):
            values = np.concatenate([statistics[key][index].ravel() for key in self.vectors])
            self.register_buffer(name, torch.tensor(values).float())
        if self.images:
            self.register_buffer(
                "image", torch.tensor(np.concatenate([statistics[key][0] for key in self.images])).float()
            )
            self.eye = _KeypointEncoder(len(self.get_buffer("image")) + len(self.images))

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        values = torch.cat([observations[key].flatten(1) for key in self.vectors], 1)
        features = [((values - self.get_buffer("middle")) / self.get_buffer("spread")).clamp(-5, 5)]
        features += [
            (observations["desired_goal"] - observations[key][:, :3]) / _LENGTH_SCALE for key in self.origins
        ]
        if self.images:
            channels = []
            median_images = self.get_buffer("image").split(
                [observations[key].shape[1] for key in self.images]
            )
            for key, median_image in zip(self.images, median_images, strict=True):
                scale = _LENGTH_SCALE if get_image_kind(key) == "depth" else _COLOR_SCALE
                valid_mask = observations[key][:, :1] > 0
                channels += [
                    ((observations[key] - median_image) / scale).clamp(-4, 4) * valid_mask,
                    (~valid_mask).float(),
                ]
            features.append(self.eye(torch.cat(channels, 1)))
        return torch.cat(features, 1)


class _KeypointEncoder(nn.Module):
    """A CNN with spatial softmax. Each keypoint has a row, a column, a peak probability and a pooled feature."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [
                Conv(16 * in_channels, 32, 1, batch_norm=False),
                Conv(32, 32, batch_norm=False),
                Conv(32, 32, batch_norm=False),
            ]
        )
        self.maps = Conv(32, 2 * _KEYPOINT_COUNT, 1, batch_norm=False)

    def forward(self, image: Tensor) -> Tensor:
        image = image[..., : image.shape[2] // 4 * 4, : image.shape[3] // 4 * 4]
        x = nn.functional.pixel_unshuffle(image, 4).contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            x = layer(x).relu()
        logits, features = self.maps(x).float().flatten(2).chunk(2, 1)
        rows, columns = (torch.linspace(-4, 4, size, device=x.device) for size in x.shape[2:])
        probabilities = logits.softmax(2)
        heatmaps = probabilities.unflatten(2, x.shape[2:])
        coordinates = [(heatmaps.sum(3) * rows).sum(2), (heatmaps.sum(2) * columns).sum(2)]
        return torch.cat([*coordinates, probabilities.amax(2), (probabilities * features).sum(2)], 1)


def compute_observation_statistics(
    envs: VecEnv, step_count: int, seed: int
) -> dict[str, tuple[Array, Array]]:
    """Return the median and standard deviation of each observation key over `step_count` random actions."""
    rng, observations = np.random.default_rng(seed), list[Any]([envs.reset()])
    for _ in range(step_count):
        observations.append(
            envs.step(rng.uniform(-1, 1, (envs.num_envs, *(envs.action_space.shape or ()))))[0]
        )
    samples = {
        key: np.concatenate([batch[key] for batch in observations[:: step_count // 12 + 1]])
        for key in observations[0]
    }
    return {
        key: (np.median(values, axis=0), np.maximum(values.std(axis=0), _MIN_STD))
        for key, values in samples.items()
    }
