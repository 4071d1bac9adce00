import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from tidygym.training.agents import algorithms
from tidygym.training.agents.reward_shaping import ShapedRewardVecEnv, compute_shaped_rewards

OPEN, CLOSED = 1.0, -1.0
GOAL = (0.1, 0.0, 0.15)


def compute_reward(tool_position, cube_position, opening):
    observations = {
        "observation": np.array([tool_position]),
        "achieved_goal": np.array([cube_position]),
        "desired_goal": np.array([GOAL]),
    }
    return compute_shaped_rewards(observations, np.array([[0, 0, 0, opening]]))[0]


def create_envs():
    return DummyVecEnv([lambda: gym.make("tidygym/PickPlace-v0", obs_mode="state", max_episode_steps=3)] * 2)


def test_reward_increases_with_each_stage_of_a_pick():
    cube, lifted = (0.0, 0.0, 0.02), (0.0, 0.0, 0.05)
    stages = [
        ((0.04, 0.0, 0.02), cube, CLOSED),
        ((0.04, 0.0, 0.02), cube, OPEN),
        ((0.04, 0.0, 0.08), cube, OPEN),
        (cube, cube, OPEN),
        (cube, cube, CLOSED),
        (lifted, lifted, CLOSED),
        (GOAL, GOAL, CLOSED),
    ]
    assert (np.diff([compute_reward(*stage) for stage in stages]) > 0).all()


def test_last_reward_of_episode_is_for_its_terminal_observation():
    envs, actions = ShapedRewardVecEnv(create_envs()), np.full((2, 4), -0.5)
    envs.seed(0)
    envs.reset()
    for _ in range(3):
        observations, rewards, dones, infos = envs.step(actions)
    terminal = {key: np.array([info["terminal_observation"][key] for info in infos]) for key in observations}
    assert dones.all() and not np.allclose(observations["achieved_goal"], terminal["achieved_goal"])
    assert rewards == pytest.approx(compute_shaped_rewards(terminal, actions))


def test_replay_buffer_clips_relabelled_goals_and_shapes_their_rewards():
    model = algorithms.create_algorithm("sac", create_envs(), 3, 0, shapes_reward=True).learn(8)
    buffer = model.replay_buffer
    buffer.next_observations["achieved_goal"][..., 2] = 0.4
    batch = buffer.sample(32)
    observations = {key: values.numpy() for key, values in batch.next_observations.items()}
    assert observations["desired_goal"][:, 2].max() == buffer.observations["desired_goal"][..., 2].max() < 0.3
    assert batch.observations["desired_goal"].equal(batch.next_observations["desired_goal"])
    expected = compute_shaped_rewards(observations, batch.actions.numpy())
    assert batch.rewards.numpy()[:, 0] == pytest.approx(expected)


def test_run_with_layer_sizes_of_version_0_1_resumes_and_fine_tunes(run_cli, tmp_path, monkeypatch):
    command = ("train", "agent", "tidygym/Reach-v0", "--method", "tqc", "--minutes")
    with monkeypatch.context() as patch:
        patch.setattr(algorithms, "_OFF_POLICY_WIDTH", 256)
        patch.setattr(algorithms, "_QUANTILE_COUNT", 15)
        patch.setattr(algorithms, "export_policy", lambda *_: None)
        assert run_cli(*command, 0.002, "--out", tmp_path / "old")[0] == 0
    assert run_cli(*command, 0.002, "--start", tmp_path / "old", "--out", tmp_path / "new")[0] == 0
    assert run_cli(*command, 0.02, "--out", tmp_path / "old")[0] == 0
