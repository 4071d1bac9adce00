"""Train PPO's policy by behaviour cloning of the oracle, followed by DAgger."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import Tensor, nn
from torch.nn import functional

from tidygym.agents.expert_policy import get_expert_action, has_expert_policy
from tidygym.assets.materials import Rng
from tidygym.envs.camera_rig import get_image_kind
from tidygym.envs.controls import SkillControl
from tidygym.envs.env import TidyEnv
from tidygym.geometry import Array
from tidygym.training.agents.algorithms import compute_buffer_capacity
from tidygym.training.agents.curve import LearningCurve
from tidygym.training.loop import TrainingRun, create_autocast, fit

OFFSET_HEAD_NAME = "way_out"
"""The key of the auxiliary head in stored checkpoints."""
_LEARNING_RATE = 2e-3
_CLONING_FRACTION = 0.12
"""The initial fraction of the time budget in which the expert's actions are executed instead of the policy's."""
_ACTION_NOISE_STD = 0.25
"""Noise on the executed actions, so that the data includes recoveries."""
_INITIAL_LOG_STD = -1.6
"""The log standard deviation of the actions at the start of PPO fine-tuning."""


class _ImitationBuffer:
    """A ring buffer of observations. Each label is an expert action and the offset from the tool to the target."""

    def __init__(self, observations: dict[str, Array], action_size: int) -> None:
        self._capacity = compute_buffer_capacity({key: value[0] for key, value in observations.items()}, 2)
        self.insert_count = 0
        self._observations = {
            key: np.empty((self._capacity, *value.shape[1:]), np.float32 if value.ndim < 4 else np.float16)
            for key, value in observations.items()
        }
        self._labels = np.empty((self._capacity, action_size + 3), np.float32)

    def add_example(
        self, observations: dict[str, Array], index: int, action: Array, target_offset: Array
    ) -> None:
        for key, storage in self._observations.items():
            storage[self.insert_count % self._capacity] = observations[key][index]
        self._labels[self.insert_count % self._capacity] = *action, *target_offset
        self.insert_count += 1

    def add_episode(self, observations: dict[str, Array], actions: Array) -> None:
        """Add a stored demonstration, which has channels-last RGB images and no target offsets."""
        observations = {
            key: value.transpose(0, 3, 1, 2) if get_image_kind(key) == "rgb" else value
            for key, value in observations.items()
        }
        for index, action in enumerate(actions):
            self.add_example(observations, index, action, np.full(3, np.nan))

    def sample_batch(
        self, batch_size: int, rng: np.random.Generator, device: torch.device
    ) -> tuple[dict[str, Tensor], Tensor]:
        indices = rng.integers(min(self.insert_count, self._capacity), size=batch_size)
        observations = {
            key: torch.from_numpy(storage[indices]).to(device).float()
            for key, storage in self._observations.items()
        }
        return observations, torch.from_numpy(self._labels[indices]).to(device)


def _compute_target_offset(env: TidyEnv) -> Array:
    """Return the offset from the fingertips to the object of the first goal condition, in units of 5 cm."""
    object_index = env.goal.conditions[0].object_index
    return (
        (env.world.poses[object_index, :3, 3] - env.world.tip_position) / 0.05
        if object_index >= 0
        else np.zeros(3)
    )


def train_imitation_policy(
    model: BaseAlgorithm,
    run: TrainingRun,
    curve: LearningCurve,
    demonstrations: Iterable[tuple[dict[str, Array], Array]] = (),
) -> None:
    """Train `model.policy`. `demonstrations` are additional episodes, as stacked observations and actions.

    They are the only data if the oracle cannot label states in the environment's control mode.
    """
    envs: Any = model.get_env()
    policy: Any = model.policy
    unwrapped_envs = envs.get_attr("unwrapped")
    observations, action_size = envs.reset(), unwrapped_envs[0].control.size
    buffer = _ImitationBuffer(observations, action_size)
    has_images = any(value.ndim == 4 for value in observations.values())
    noise_std = 0.0 if isinstance(unwrapped_envs[0].control, SkillControl) else _ACTION_NOISE_STD
    has_expert = has_expert_policy(unwrapped_envs[0])
    for episode_observations, actions in demonstrations:
        buffer.add_episode(episode_observations, actions)
    policy.log_std.data.fill_(_INITIAL_LOG_STD)
    # An auxiliary head predicts the target offset, which trains the CNN much faster than the action loss alone.
    network = nn.ModuleDict({"policy": policy, OFFSET_HEAD_NAME: nn.Linear(256, 3).to(model.device)})

    def collect_step(rng: Rng) -> None:
        nonlocal observations
        is_cloning = curve.progress < _CLONING_FRACTION
        expert_actions = [get_expert_action(env) for env in unwrapped_envs]
        actions = (
            np.zeros((len(unwrapped_envs), action_size))
            if is_cloning
            else policy.predict(observations, deterministic=True)[0]
        )
        for index, (env, expert_action) in enumerate(zip(unwrapped_envs, expert_actions, strict=True)):
            if expert_action is not None:
                buffer.add_example(observations, index, expert_action, _compute_target_offset(env))
                actions[index] = expert_action if is_cloning else actions[index]
        # Half of the environments run without action noise.
        actions[::2] += rng.normal(0, noise_std, actions[::2].shape)
        observations, _, dones, infos = envs.step(actions.clip(-1, 1))
        curve.record_step(dones * (not is_cloning), infos)

    def compute_losses(step_index: int, rng: Rng) -> dict[str, Tensor]:
        # Under skill control (noise_std is 0), an environment step costs as much as hundreds of gradient steps.
        if not has_expert:
            curve.step_count = step_index
        elif noise_std or step_index % 200 == 0 or not buffer.insert_count:
            collect_step(rng)
        losses = _compute_batch_losses(
            network, *buffer.sample_batch(64 if has_images else 256, rng, model.device)
        )
        curve.log_metrics({"loss": losses["action"].item()})
        return losses

    fit(network, compute_losses, _LEARNING_RATE, model.seed or 0, run)


def _compute_batch_losses(
    network: nn.ModuleDict, inputs: dict[str, Tensor], labels: Tensor
) -> dict[str, Tensor]:
    """`labels` (B, A + 3) are the expert's actions and the target offsets, which are NaN where unknown."""
    policy: Any = network["policy"]
    with create_autocast(labels.device):
        features = policy.features_extractor(inputs)
    latent = policy.mlp_extractor.forward_actor(features)
    offsets, predicted_offsets = labels[:, -3:], network[OFFSET_HEAD_NAME](latent)
    offsets = offsets.where(offsets.isfinite(), predicted_offsets.detach())
    return {
        "action": functional.smooth_l1_loss(policy.action_net(latent), labels[:, :-3], beta=0.1),
        "target_offset": functional.smooth_l1_loss(predicted_offsets, offsets, beta=0.1),
    }
