import re
import runpy
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecTransposeImage

from tidygym.errors import InputError
from tidygym.training.stable_baselines import RgbdExtractor, SB3VecEnv, stack_frames

POLICY_KWARGS = {"features_extractor_class": RgbdExtractor}
TASKS = ("Reach", "PickPlace", "Stow", "Rearrange", "Unshelve", "PickTool")
ALLOWED_CHECK_ENV_WARNINGS = [
    # Depth images are float32 metres. As uint8 in [0, 255], they would lose their millimetre resolution.
    *(
        f"It seems that your observation {key} is an image but its `dtype` is (float32) whereas it has to be "
        "`np.uint8`. If your observation is not an image, we recommend you to flatten the observation to have "
        "only a 1D vector"
        for key in ("depth", "goal_depth")
    ),
    *(
        f"It seems that your observation space {key} is an image but the upper and lower bounds are not in "
        "[0, 255]. Because the CNN policy normalize automatically the observation you may encounter issue if "
        "the values are not in that range."
        for key in ("depth", "goal_depth")
    ),
    # These are 2D arrays with one row per entity, which set-based policies need. SB3 flattens them itself.
    *(
        f"Your observation {key} has an unconventional shape (neither an image, nor a 1D vector). We recommend "
        "you to flatten the observation to have only a 1D vector or use a custom policy to properly process "
        "the data."
        for key in ("objects", "goals", "volumes", "moves", "groups")
    ),
]


@pytest.mark.parametrize("task", TASKS)
def test_sb3_check_env_passes_in_every_observation_mode(make_env, task):
    for options in (
        {},
        {"reward": "dense", "render_mode": "rgb_array_list", "max_episode_steps": 5},
        {"obs_mode": "depth", "control": "joint"},
        {"obs_mode": "rgbd", "control": "primitive"},
        {"obs_mode": "perception", "perception": "truth"},
    ):
        env = make_env(task, **options)
        with warnings.catch_warnings(action="error"):
            for message in ALLOWED_CHECK_ENV_WARNINGS:
                warnings.filterwarnings("ignore", re.escape(message) + "$", UserWarning)
            check_env(env)
        assert hasattr(env, "compute_reward") == hasattr(env.unwrapped, "compute_reward")


def test_her_relabels_rewards_through_the_wrappers(make_env):
    model = SAC(
        "MultiInputPolicy", make_env("Reach"), buffer_size=200, replay_buffer_class=HerReplayBuffer, seed=0
    )
    assert set(model.learn(60).replay_buffer.sample(200).rewards.flatten().tolist()) == {-1, 0}


def test_sb3_example_trains_cnn_policy(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "256"])
    model = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_on_depth.py"))["model"]
    output = capsys.readouterr().out
    assert "Conv2d(2, 32" in output and "Conv2d(6, 32" in output and model.num_timesteps == 256


@pytest.mark.parametrize("task", ["Rearrange", "Unshelve"])
def test_policy_receives_depth_in_metres_and_scaled_colour_after_loading(make_env, tmp_path, task):
    env = stack_frames(make_env(task, obs_mode="rgbd", image_size=(48, 36)), 3)
    PPO("MultiInputPolicy", env, policy_kwargs=POLICY_KWARGS).save(tmp_path / "model.zip")
    model, inputs = PPO.load(tmp_path / "model.zip"), {}
    for key, module in model.policy.features_extractor.extractors.items():
        first_layer = module.cnn[0] if key.endswith(("depth", "rgb")) else module
        first_layer.register_forward_pre_hook(
            lambda _, tensors, key=key: inputs.update({key: tensors[0].numpy()})
        )
    env.seed(0)
    observation = env.reset()
    model.predict(observation)
    assert inputs.keys() == observation.keys()
    for key, value in observation.items():
        if key.endswith("rgb"):
            assert np.allclose(inputs[key], value.transpose(0, 3, 1, 2) / 255)
        else:
            assert np.array_equal(inputs[key], value / 48 if key == "goal_pixel" else value)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_stack_frames_stacks_images_along_channels_and_clears_on_reset(make_env, is_transposed):
    options = {"obs_mode": "rgbd", "image_size": (48, 36), "max_episode_steps": 3}
    vector_env = make_vec_env("tidygym/Reach-v0", 2, seed=4, env_kwargs=options)
    stacked_env = stack_frames(VecTransposeImage(vector_env) if is_transposed else vector_env, 3)
    single_env, actions = make_env("Reach", **options), np.ones((2, 4), np.float32)
    frames = [single_env.reset(seed=5)[0], *(single_env.step(actions[1])[0] for _ in range(3))][1:]
    stacked_env.reset()
    next_observation, _, _, infos = [stacked_env.step(actions) for _ in range(3)][-1]
    stacked = infos[1]["terminal_observation"]
    assert np.array_equal(stacked["depth"], np.concatenate([frame["depth"] for frame in frames]))
    expected_rgb = np.concatenate([frame["rgb"] for frame in frames], axis=-1)
    assert np.array_equal(stacked["rgb"], expected_rgb.transpose(2, 0, 1) if is_transposed else expected_rgb)
    assert next_observation["depth"][1].any(axis=(1, 2)).tolist() == [False, False, True]


def test_unsupported_image_size_or_frame_count_raises_input_error(make_env):
    env = make_env("Reach", obs_mode="depth", image_size=(32, 32))
    with pytest.raises(InputError, match="image_size"):
        PPO("MultiInputPolicy", env, policy_kwargs=POLICY_KWARGS)
    with pytest.raises(InputError, match="frame_count"):
        stack_frames(env, 12)


def test_adapter_equals_dummy_vec_env():
    options = {"reward": "dense", "max_episode_steps": 3}
    histories = []
    for envs in (
        SB3VecEnv(gym.make_vec("tidygym/Reach-v0", 3, process_count=2, **options)),
        DummyVecEnv([lambda: gym.make("tidygym/Reach-v0", **options)] * 3),
    ):
        envs.seed(3)
        history = [dict(envs.reset())]
        for actions in np.random.default_rng(0).uniform(-1, 1, (7, 3, 4)):
            observations, *results = envs.step(actions)
            history.append([dict(observations), *results, list(envs.reset_infos)])
        history.append(envs.env_method("compute_reward", np.zeros((2, 3)), np.ones((2, 3)), indices=[2, 0]))
        histories.append(history)
        envs.close()
    assert data_equivalence(*histories, exact=True)
