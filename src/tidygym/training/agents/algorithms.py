"""Stable-Baselines3 algorithms with tuned hyperparameters, and ONNX export of their policies."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from sb3_contrib import TQC
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage
from torch import Tensor, nn

from tidygym.agents.learned.model import POLICY_FORMAT
from tidygym.geometry import Array
from tidygym.training import onnx_files
from tidygym.training.agents.feature_extractor import FeatureExtractor, compute_observation_statistics
from tidygym.training.agents.reward_shaping import ShapedHerReplayBuffer, ShapedRewardVecEnv
from tidygym.training.loop import select_device

_MAX_BUFFER_BYTES = 2e9
_OFF_POLICY_WIDTH, _QUANTILE_COUNT = 128, 8
"""On a CPU, more updates of small networks learn faster than fewer updates of large ones."""

NearingHindsight = ShapedHerReplayBuffer
"""The class name that the `sb3.zip` files of tidygym 0.1.0 pickle."""


def create_algorithm(
    method: str,
    envs: VecEnv,
    horizon: int,
    seed: int,
    shapes_reward: bool = False,
    stored_state: Mapping[str, Tensor] | None = None,
) -> BaseAlgorithm:
    """Create the algorithm for `method`. `horizon` is the maximum episode length in steps.

    `shapes_reward` selects `compute_shaped_rewards`. The layers have the sizes of `stored_state`, a policy's weights.
    Imitation uses PPO's policy, so that PPO can fine-tune the result.
    """
    if any(map(is_image_space, envs.observation_space.spaces.values())):  # type: ignore[attr-defined]
        envs = VecTransposeImage(envs)
    envs.seed(seed)
    statistics = compute_observation_statistics(envs, min(horizon, 50), seed)
    policy_kwargs = {
        "features_extractor_class": FeatureExtractor,
        "features_extractor_kwargs": {"usual": statistics},
        "normalize_images": False,
    }
    common_kwargs: dict[str, Any] = {
        "seed": seed,
        "device": select_device(),
        "gamma": 1 - 1 / min(max(horizon / 5, 4), 100),
    }
    if method in ("ppo", "imitation"):
        policy_kwargs |= {"net_arch": [256, 256], "activation_fn": nn.ReLU, "log_std_init": -1.0}
        rollout_length = min(2 * horizon, 128)
        return PPO(
            "MultiInputPolicy",
            ShapedRewardVecEnv(envs) if shapes_reward else envs,
            3e-4,
            n_steps=rollout_length,
            batch_size=max(rollout_length * envs.num_envs // 8, 2),
            n_epochs=4,
            gae_lambda=0.85,
            target_kl=0.06,
            policy_kwargs=policy_kwargs,
            **common_kwargs,
        )
    width, quantile_count = _select_layer_sizes(stored_state or {})
    policy_kwargs |= {"net_arch": [width, width], "optimizer_kwargs": {"fused": True}}
    if method == "tqc":
        policy_kwargs["n_quantiles"], common_kwargs["top_quantiles_to_drop_per_net"] = quantile_count, 1
    if "achieved_goal" in statistics:
        common_kwargs["replay_buffer_class"] = ShapedHerReplayBuffer if shapes_reward else HerReplayBuffer
        common_kwargs["replay_buffer_kwargs"] = {"n_sampled_goal": 1}
    return {"sac": SAC, "tqc": TQC}[method](
        "MultiInputPolicy",
        envs,
        2e-3,
        buffer_size=compute_buffer_capacity({key: median for key, (median, _) in statistics.items()}, 2 * 4),
        learning_starts=envs.num_envs * (horizon + 1),
        batch_size=128,
        tau=0.05,
        gradient_steps=max(envs.num_envs // 8, 1),
        ent_coef="auto_0.01",
        policy_kwargs=policy_kwargs,
        **common_kwargs,
    )


def _select_layer_sizes(stored_state: Mapping[str, Tensor]) -> tuple[int, int]:
    """Return the hidden width and the number of outputs of the critics."""
    if (weight := stored_state.get("critic.qf0.4.weight")) is None:
        return _OFF_POLICY_WIDTH, _QUANTILE_COUNT
    return weight.shape[1], weight.shape[0]


def compute_buffer_capacity(observation: dict[str, Array], bytes_per_element: int) -> int:
    """Return how many observations of this size fit in `_MAX_BUFFER_BYTES`, up to one million."""
    element_count = sum(value.size for value in observation.values())
    return min(int(_MAX_BUFFER_BYTES / bytes_per_element / element_count), 1_000_000)


class _DeterministicPolicy(nn.Module):
    """Maps raw observation arrays, in the order of `keys`, to the mode of the action distribution."""

    def __init__(self, policy: BasePolicy, keys: list[str]) -> None:
        super().__init__()
        self.keys, modules = keys, dict(policy.named_modules())
        self.squash = "actor" in modules
        names = ("actor.features_extractor", "actor.latent_pi", "actor.mu")
        names = names if self.squash else ("features_extractor", "mlp_extractor.policy_net", "action_net")
        self.layers = nn.Sequential(*(modules[name] for name in names))

    def forward(self, *arrays: Tensor) -> Tensor:
        observation = {
            key: (array.permute(0, 3, 1, 2) if array.dtype == torch.uint8 else array).float()
            for key, array in zip(self.keys, arrays, strict=True)
        }
        action: Tensor = self.layers(observation)
        return action.tanh() if self.squash else action.clamp(-1, 1)


def export_policy(
    policy: BasePolicy, observation: dict[str, Array], env_id: str, settings: dict[str, Any], path: Path
) -> None:
    """Write `policy` to `path` as ONNX. `observation` is an unbatched example from the environment."""
    keys = sorted(observation)
    metadata = {
        "format": POLICY_FORMAT,
        "env_id": env_id,
        "settings": json.dumps(settings),
        "inputs": json.dumps(keys),
    }
    onnx_files.export_network(
        _DeterministicPolicy(policy, keys),
        tuple(torch.tensor(observation[key])[None] for key in keys),
        path,
        metadata,
    )
