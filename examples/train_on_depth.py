"""Stable-Baselines3 on stacked RGB-D images: `python train_on_depth.py [STEPS]`."""

import sys

import gymnasium as gym
from stable_baselines3 import PPO

from tidygym.training.stable_baselines import RgbdExtractor, stack_frames

# With obs_mode="depth", the same code trains on depth alone.
env = gym.make("tidygym/PickPlace-v0", obs_mode="rgbd", image_size=(64, 64), reward="dense")
model = PPO(
    "MultiInputPolicy",
    stack_frames(env, 2),
    n_steps=256,
    policy_kwargs={"features_extractor_class": RgbdExtractor},
    verbose=1,
)
print(model.policy.features_extractor)
model.learn(int(sys.argv[1]) if sys.argv[1:] else 100_000)
