import zipfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FilterObservation, FlattenObservation
from sb3_contrib import ARS, TQC, TRPO, CrossQ, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from tidygym.agents.agent_registry import resolve_env_options
from tidygym.agents.episode_loop import run_episode
from tidygym.errors import InputError
from tidygym.training.stable_baselines import stack_frames

SMALL_BUFFER = {"buffer_size": 10}
IMAGES = {"obs_mode": "rgbd", "image_size": [40, 36]}


def create_filtered_env(env):
    return FilterObservation(env, ["desired_goal", "observation"])


@pytest.mark.parametrize(
    ("algorithm", "policy", "arguments", "options", "wrap_env"),
    [
        (PPO, "MultiInputPolicy", {"use_sde": True}, {}, None),
        (PPO, "MultiInputPolicy", {"n_steps": 64}, IMAGES | {"cameras": ["cell", "wrist"]}, None),
        (PPO, "MultiInputPolicy", {"n_steps": 64}, IMAGES, lambda env: stack_frames(env, 3)),
        (A2C, "MlpPolicy", {}, {}, FlattenObservation),
        (SAC, "MultiInputPolicy", SMALL_BUFFER | {"replay_buffer_class": HerReplayBuffer}, {}, None),
        (TD3, "MultiInputPolicy", SMALL_BUFFER, {"control": "primitive"}, None),
        (DDPG, "MultiInputPolicy", SMALL_BUFFER, {}, create_filtered_env),
        (TQC, "MultiInputPolicy", SMALL_BUFFER | {"use_sde": True}, IMAGES | {"obs_mode": "depth"}, None),
        (TRPO, "MultiInputPolicy", {}, {}, None),
        (RecurrentPPO, "MultiInputLstmPolicy", {}, {}, None),
        (CrossQ, "MlpPolicy", SMALL_BUFFER, {}, FlattenObservation),
        (ARS, "MlpPolicy", {"zero_policy": False}, {}, FlattenObservation),
    ],
)
def test_zip_gives_actions_of_saved_model(
    make_env, tmp_path, algorithm, policy, arguments, options, wrap_env
):
    env = make_env("Reach", max_episode_steps=4, **options)
    model, path = (
        algorithm(policy, wrap_env(env) if wrap_env else env, seed=0, **arguments),
        tmp_path / "a.zip",
    )
    model.save(path)
    inferred_options = resolve_env_options(str(path), "tidygym/Reach-v0", {})
    assert inferred_options == {"obs_mode": "state", "control": "cartesian"} | options
    evaluation_env = make_env("Reach", max_episode_steps=4, **inferred_options)
    run_episode(evaluation_env, str(path), 1)  # its recurrent state and frames must not carry over
    actions = run_episode(evaluation_env, str(path), 2).actions
    model.env.seed(2)
    observation, state = model.env.reset(), None
    assert len(actions) == 4
    for action in actions:
        expected, state = model.predict(observation, state, deterministic=True)
        np.testing.assert_allclose(action, expected[0], atol=1e-6)
        observation = model.env.step(expected)[0]


def test_zip_requires_and_applies_normalisation_statistics(make_env, tmp_path):
    envs, path = VecNormalize(DummyVecEnv([lambda: make_env("Reach")])), str(tmp_path / "a.zip")
    model = A2C("MultiInputPolicy", envs, seed=0).learn(10)
    model.save(path)
    env = make_env("Reach", max_episode_steps=1)
    with pytest.raises(InputError, match="trained with VecNormalize"):
        run_episode(env, path, 0)
    envs.save(tmp_path / "a.vecnormalize.pkl")
    expected, _ = model.predict(envs.normalize_obs(env.reset(seed=0)[0]), deterministic=True)
    np.testing.assert_allclose(run_episode(env, path, 0).actions[0], expected, atol=1e-6)


def test_incompatible_zip_is_refused(run_cli, make_env, tmp_path):
    PPO("MultiInputPolicy", make_env("Reach")).save(tmp_path / "reach.zip")
    DQN("MlpPolicy", DummyVecEnv([lambda: gym.make("CartPole-v1")]), **SMALL_BUFFER).save(
        tmp_path / "dqn.zip"
    )
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    (tmp_path / "cut.zip").write_bytes((tmp_path / "reach.zip").read_bytes()[:1000])
    for task, name, options, message in (
        ("PickPlace", "reach.zip", (), "takes observations of shape"),
        ("Reach", "reach.zip", ("--set", "control=primitive"), "has the action space"),
        ("Reach", "dqn.zip", (), "takes observations of shape (4,)"),
        ("Reach", "empty.zip", (), "is not a Stable-Baselines3 model"),
        ("Reach", "cut.zip", (), "is not a Stable-Baselines3 model"),
    ):
        command = ("evaluate", f"tidygym/{task}-v0", "--episodes", 1, "--agent", tmp_path / name, *options)
        status, result, _ = run_cli(*command)
        assert status == 2 and message in result["error"]
