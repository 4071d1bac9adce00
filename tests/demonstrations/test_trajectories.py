"""The motion of demonstrations, their recording, and their rendering from true state."""

from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tidygym.agents.baseline_policies import OraclePolicy
from tidygym.agents.episode_loop import run_episode, run_policy
from tidygym.demonstrations import disturbances, staging
from tidygym.demonstrations.collection import CollectionConfig, run_demonstration
from tidygym.demonstrations.rendering import TrajectoryRenderer
from tidygym.demonstrations.smooth_robot import smooth_path
from tidygym.demonstrations.trajectory import TrajectoryRecorder
from tidygym.demonstrations.varied_oracle import _SmoothEpisode, run_varied_oracle
from tidygym.envs.lerobot_env import LeRobotEnv
from tidygym.errors import InputError


def compute_rms_jerk(recorder):
    return np.sqrt(
        np.square(np.diff(recorder.get_trajectory().columns["tool_pose"][:, :3], 3, axis=0)).mean()
    )


@given(arrays(float, st.tuples(st.integers(2, 12), st.just(2)), elements=st.floats(-1, 1)), st.integers(1, 8))
def test_smoothing_keeps_the_ends_and_never_raises_the_speed(path, window_length):
    smoothed = smooth_path(path, window_length)
    np.testing.assert_allclose(smoothed[[0, -1]], path[[0, -1]], atol=1e-12)
    assert np.abs(np.diff(smoothed, axis=0)).max() <= np.abs(np.diff(path, axis=0)).max() + 1e-12


def test_varied_oracle_is_smoother_and_varies_its_grasp_in_one_scene(make_env):
    recorder, grasps = TrajectoryRecorder(make_env("PickTool")), []
    run_episode(recorder, "oracle", 1)
    planned_jerk = compute_rms_jerk(recorder)
    for rng in map(np.random.default_rng, range(3)):
        run_policy(episode := _SmoothEpisode(recorder, 1, rng=rng), OraclePolicy(rng))
        assert episode.info["is_success"] and compute_rms_jerk(recorder) < 0.6 * planned_jerk
        grasps.append(episode.skills[0].start.position)
    assert np.ptp(grasps, axis=0).max() > 0.005


@pytest.mark.parametrize("task", ["PickPlace", "PickTool"])
def test_varied_oracle_recovers_from_a_drop(task, make_env, monkeypatch):
    monkeypatch.setattr(disturbances, "_DROP_PROBABILITY", 1)
    recorder = TrajectoryRecorder(make_env(task))
    assert run_demonstration(
        CollectionConfig("", {}, "oracle", 1, 0, motion="varied", perturb=1), recorder, 2
    )
    columns = recorder.get_trajectory().columns
    drop_steps, gripper_commands = (
        np.flatnonzero(columns["perturbation"][:, -1]),
        columns["command.velocity"][:, -1],
    )
    assert gripper_commands[drop_steps[0]] == -1, "the label is the agent's command, without the perturbation"
    assert columns["tool_pose"][drop_steps[-1] + 1, -1] > columns["tool_pose"][drop_steps[0], -1] + 0.02


@pytest.mark.parametrize("options", [{"control": "joint"}, {"robot": "delta6"}])
def test_pose_commands_reproduce_the_episode_in_lerobots_environment(options, make_env):
    recorder = TrajectoryRecorder(make_env("PickPlace", **options))
    run_varied_oracle(recorder, 0)
    columns = recorder.get_trajectory().columns
    with LeRobotEnv("tidygym/PickPlace-v0", options | {"image_size": (8, 8)}, "pose") as env:
        observation, successes = env.reset(seed=0)[0], []
        for expected, pose in zip(columns["tool_pose"], columns["command.pose"], strict=True):
            np.testing.assert_allclose(observation["agent_pos"][:3], expected[:3], atol=0.002)
            observation, _, _, _, info = env.step(pose)
            successes.append(info["is_success"])
    assert columns["next.success"][-5:].all() and successes == [False] * 49 + [True]


def test_rendering_from_true_state_equals_the_observations_while_a_door_moves(make_env):
    env = make_env(
        "PutAway", obs_mode="rgbd", cameras="cell,wrist", image_size=(24, 16), max_episode_steps=70
    )
    recorder, observations = TrajectoryRecorder(env), []
    run_varied_oracle(recorder, 1)
    trajectory, actions = recorder.get_trajectory(), recorder.executed_actions
    assert np.ptp(trajectory.columns["true_state.furniture"], axis=0).max() > 0.05
    observations = [env.reset(seed=1)[0], *(env.step(action)[0] for action in actions[:-1])]
    _, frames = TrajectoryRenderer(env, "velocity").render_episode(trajectory)
    for frame, observation in zip(frames, observations, strict=True):
        np.testing.assert_array_equal(frame["observation.images.wrist"], observation["rgb_wrist"])
        np.testing.assert_array_equal(frame["observation.images.cell_depth"][..., 0], observation["depth"][0])
    with pytest.raises(InputError, match="another scene"):
        TrajectoryRenderer(make_env("PickPlace", obs_mode="rgb"), "velocity").render_episode(trajectory)


def test_episodes_of_remote_workers_are_stored_by_the_driver(tmp_path, monkeypatch):
    written_items = []

    @contextmanager
    def open_writer():
        yield lambda item, file: written_items.append(item) or file.write(item)

    def run_remote_jobs(function, batches, *_):
        for batch in batches:
            files = set(tmp_path.rglob("*"))
            results = function(batch)
            assert set(tmp_path.rglob("*")) == files
            yield results

    monkeypatch.setattr(staging, "run_jobs", run_remote_jobs)
    for _ in range(2):
        output = staging.StagedDirectory(tmp_path, {"env_id": "", "options": {}, "episodes": 3})
        paths = output.stage_episodes(open_writer, enumerate([b"a", b"", b"c"]), ray_address="auto")
        assert [path.read_bytes() for path in paths] == [b"a", b"c"]
    assert written_items == [b"a", b"", b"c"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--perturb 1.5", "--perturb must be from 0 to 1"),
        ("--motion varied --agent scripted", "requires --agent oracle"),
        ("--perturb 0.5 --set control=primitive", "not primitive"),
        ("--actions pose", "requires --format lerobot"),
        ("--format lerobot", 'pip install ".[lerobot]"'),
    ],
)
def test_invalid_collection_is_refused(arguments, message, run_cli, tmp_path):
    status, result, _ = run_cli("collect", "tidygym/Reach-v0", *arguments.split(), "--out", tmp_path)
    assert status == 2 and message in result["error"]
