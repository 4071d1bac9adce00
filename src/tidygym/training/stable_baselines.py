"""A features extractor and frame stacking for training Stable-Baselines3 on depth and RGB-D observations.

SB3 recognises only uint8 arrays as images, whereas depth is float32 in metres. By default it therefore flattens
depth, and `VecFrameStack` concatenates it along its width.
"""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from tidygym.errors import InputError, check_integer
from tidygym.training.sb3_vec_env import SB3VecEnv

__all__ = ["RgbdExtractor", "SB3VecEnv", "stack_frames"]

_MIN_IMAGE_SIDE = 36
"""The receptive field of SB3's `NatureCNN`, in pixels."""
_MAX_FRAME_COUNT = 11
"""SB3 takes an image's smallest axis as its channels, so 3 × this count must be less than `_MIN_IMAGE_SIDE`."""


class RgbdExtractor(CombinedExtractor):
    """The `features_extractor_class` of `MultiInputPolicy` that applies a CNN to each depth and colour image.

    Depth stays in metres. Colour is scaled to [0, 1] by the policy, so keep its default `normalize_images=True`.
    `goal_pixel` is scaled to [0, 1], and the other entries are flattened.
    """

    def __init__(self, observation_space: spaces.Dict, cnn_output_dim: int = 256) -> None:
        for key, space in observation_space.items():
            shape = space.shape or ()
            if len(shape) > 3 or (len(shape) == 3 and min(shape[1:]) < _MIN_IMAGE_SIDE):
                raise InputError(
                    f"observation {key!r} has shape {shape}, but the CNN requires (channels, height, width) with "
                    f"sides of at least {_MIN_IMAGE_SIDE}; increase image_size, and stack frames with stack_frames"
                )
        # `normalized_image` only disables the test for uint8 that selects the CNN.
        super().__init__(observation_space, cnn_output_dim, normalized_image=True)
        pixel_space = observation_space.get("goal_pixel")
        self._max_pixel = float(pixel_space.high.max()) if isinstance(pixel_space, spaces.Box) else None

    def forward(self, observations: dict[str, torch.Tensor]) -> torch.Tensor:
        if self._max_pixel is not None:
            observations = observations | {"goal_pixel": observations["goal_pixel"] / self._max_pixel}
        return super().forward(observations)


def stack_frames(env: VecEnv | gym.Env[Any, Any], frame_count: int) -> VecFrameStack:
    """Return `env` with the last `frame_count` observations stacked, oldest first, and images along their channels.

    Depth becomes (frame_count, H, W) and colour (H, W, 3 * frame_count). Other entries grow along their last axis.
    """
    check_integer("frame_count", frame_count, 1, _MAX_FRAME_COUNT)
    vector_env = env if isinstance(env, VecEnv) else make_vec_env(lambda: env)
    assert isinstance(vector_env.observation_space, spaces.Dict)
    channels_order: dict[str, Any] = {
        key: "first" if _is_depth_space(space) else None
        for key, space in vector_env.observation_space.items()
    }
    return VecFrameStack(vector_env, frame_count, channels_order)


def _is_depth_space(space: spaces.Space[Any]) -> bool:
    return is_image_space(space, normalized_image=True) and space.dtype != np.uint8
