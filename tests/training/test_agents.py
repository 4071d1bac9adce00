import json
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import minari
import numpy as np
import pytest
import torch
from scipy.stats import binom
from stable_baselines3 import PPO

from tidygym.agents.learned.height_map import TOP_GRID
from tidygym.agents.learned.model import OnnxPolicy, load_policy
from tidygym.evaluation.success_rate import evaluate_agent
from tidygym.training import loop
from tidygym.training.agents import curve
from tidygym.training.agents.curve import read_curve
from tidygym.training.agents.visual.network import Transporter
from tidygym.training.agents.visual.run import load_weights
from tidygym.training.onnx_files import read_state_dict

EXECUTABLE = Path(sys.executable).with_name("tidygym")


@pytest.fixture
def fake_clock(monkeypatch):
    """Advance time by 10 ms per call, so that the number of training steps does not depend on the machine's load."""

    class FakeClock:
        now = 0.0

        def advance_time(self):
            self.now += 0.01
            return self.now

        monotonic = advance_time

    monkeypatch.setattr(loop, "time", clock := FakeClock())
    monkeypatch.setattr(curve, "time", clock)


def test_imitation_solves_reach_and_ppo_fine_tunes_its_policy(run_cli, tmp_path, fake_clock, make_env):
    status, result, _ = run_cli(
        "train", "agent", "tidygym/Reach-v0", "--minutes", 0.25, "--out", tmp_path / "first"
    )
    assert (
        status == 0 and evaluate_agent("tidygym/Reach-v0", result["policy"], 10, jobs=1)["success_rate"] == 1
    )
    assert (tmp_path / "first" / "curve.png").exists() and any(tmp_path.glob("first/tensorboard/events*"))
    observation = make_env("Reach").reset(seed=0)[0]
    onnx_action = OnnxPolicy(result["policy"])(*(observation[key][None] for key in sorted(observation)))[0][0]
    assert np.allclose(
        PPO.load(tmp_path / "first" / "sb3.zip").predict(observation, deterministic=True)[0],
        onnx_action,
        atol=0.02,
    )

    ppo_options = (
        "--method",
        "ppo",
        "--start",
        tmp_path / "first",
        "--minutes",
        0.25,
        "--out",
        tmp_path / "second",
    )
    status, result, _ = run_cli("train", "agent", "tidygym/Reach-v0", *ppo_options)
    assert status == 0 and result["train/n_updates"] > 0
    assert evaluate_agent("tidygym/Reach-v0", result["policy"], 10, jobs=1)["success_rate"] == 1


def test_run_resumes_from_checkpoint_after_sigint(run_cli, tmp_path):
    arguments = ["train", "agent", "tidygym/Reach-v0", "--method", "tqc", "--out", tmp_path, "--minutes"]
    # A background job inherits SIG_IGN for SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [EXECUTABLE, *arguments, "0.1"], stderr=subprocess.PIPE, preexec_fn=restore_sigint
    ) as process:
        while process.poll() is None and not (
            (log_path := tmp_path / "log.jsonl").exists() and log_path.read_text()
        ):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate()[1] and process.returncode == 130
    saved_metrics = torch.load(tmp_path / "checkpoint.pt")["line"]
    assert "other settings" in run_cli(*arguments, 0.1, "--seed", 1)[1]["error"]
    status, result, _ = run_cli(*arguments, saved_metrics["seconds"] / 60 + 0.01)
    step_counts = [point["steps"] for point in read_curve(tmp_path)]
    assert status == 0 and step_counts == sorted(step_counts) and step_counts[-1] > saved_metrics["steps"] > 0
    assert OnnxPolicy(result["policy"]).env_id == "tidygym/Reach-v0"


def test_exported_image_policy_stores_its_env_options(run_cli, tmp_path):
    options = ("--set", "obs_mode=rgbd", "image_size=[48,40]", "--minutes", 0.01, "--out", tmp_path)
    policy_path = run_cli("train", "agent", "tidygym/PickPlace-v0", *options)[1]["policy"]
    assert (
        run_cli("evaluate", "tidygym/PickPlace-v0", "--agent", policy_path, "--episodes", 1)[1]["steps"] == 50
    )
    for arguments, expected_fragments in (
        (("tidygym/PickPlace-v0", "--set", "obs_mode=depth"), ("'rgbd'", "'depth'")),
        (("tidygym/Reach-v0",), ("tidygym/PickPlace-v0", "tidygym/Reach-v0")),
    ):
        status, result, _ = run_cli("evaluate", *arguments, "--agent", policy_path)
        assert status == 2 and all(fragment in result["error"] for fragment in expected_fragments)


def test_visual_policy_loss_decreases(run_cli, tmp_path, fake_clock, monkeypatch):
    monkeypatch.setattr("tidygym.training.agents.visual.run._BATCH_SIZE", 4)
    options = ("--demonstrations", 2, "--minutes", 0.025, "--out", tmp_path)
    status, result, _ = run_cli("train", "agent", "tidygym/Stow-v0", *options)
    losses = [point["loss"] for point in read_curve(tmp_path)]
    assert status == 0 and np.mean(losses[-3:]) < 0.8 * losses[0] and OnnxPolicy(result["policy"]).is_visual


def test_visual_policy_starts_from_exported_weights(run_cli, tmp_path):
    start = load_policy("visual", "tidygym/Stow-v0").path
    options = ("--start", start, "--demonstrations", 1, "--out", tmp_path)
    status, result, _ = run_cli("train", "agent", "tidygym/Rearrange-v0", *options)
    assert status == 2 and "must be a visual agent for tidygym/Rearrange-v0" in result["error"]
    network = Transporter(TOP_GRID)
    load_weights(network, start, "tidygym/Stow-v0")
    expected = read_state_dict(start)
    assert all(tensor.equal(expected[name]) for name, tensor in network.up.state_dict(prefix="up.").items())


# The rates are those in docs/benchmarks.md. PickPlace's 200 of 200 is taken as 201 / 202 (the rule of succession).
# The cases require 98 of 100, 9 of 12 and 6 of 10 successes respectively.
@pytest.mark.parametrize(
    ("task", "agent", "published_rate", "episode_count"),
    [("PickPlace", "learned", 0.995, 100), ("Stow", "visual", 0.905, 12), ("Rearrange", "visual", 0.82, 10)],
)
def test_shipped_policy_matches_published_success_rate(task, agent, published_rate, episode_count):
    """A policy with the published rate fails this one-sided binomial test with a probability below 2.5%."""
    missing_count, seed = int(binom.ppf(0.025, episode_count, published_rate)), 0
    while missing_count:  # run only the episodes that can change the result
        assert seed + missing_count <= episode_count
        result = evaluate_agent(f"tidygym/{task}-v0", agent, missing_count, seed, options={"split": "val"})
        missing_count, seed = len(result["failures"]), seed + missing_count


def test_collection_resumes_after_kill_and_replays_losslessly(run_cli, tmp_path, make_env):
    output_directory = tmp_path / "pick-v0"
    arguments = (
        "collect",
        "tidygym/PickPlace-v0",
        "--set",
        "obs_mode=rgbd",
        "--episodes",
        3,
        "--jobs",
        1,
        "--out",
        output_directory,
    )
    with subprocess.Popen([EXECUTABLE, *map(str, arguments)]) as process:
        while process.poll() is None and not any(output_directory.glob(".episodes/[0-9]*.npz")):
            time.sleep(0.01)
        process.kill()
    assert not (output_directory / "data").exists()
    assert (
        run_cli(*arguments)[1]["episodes"] == 3
        and json.loads((output_directory / "collection.json").read_text())["version"] == 2
    )
    dataset = minari.MinariDataset(output_directory / "data")
    episode, env = dataset[2], dataset.recover_environment()
    observations = [env.reset(seed=int(next(iter(dataset.storage.get_episode_metadata([2])))["seed"]))[0]]
    observations += [env.step(action)[0] for action in episode.actions]
    assert all(
        np.array_equal([observation[key] for observation in observations], episode.observations[key])
        for key in ("depth", "rgb")
    )
    assert "other settings" in run_cli(*arguments, "--seed", 4)[1]["error"]

    training_arguments = (
        "train",
        "agent",
        "tidygym/PickPlace-v0",
        "--demos",
        output_directory,
        "--minutes",
        0.002,
        "--out",
        tmp_path / "run",
    )
    assert "has observation space" in run_cli(*training_arguments, "--set", "obs_mode=depth")[1]["error"]
    assert OnnxPolicy(run_cli(*training_arguments)[1]["policy"]).settings["obs_mode"] == "rgbd"


@pytest.mark.parametrize(("task", "method"), [("PickTool", "imitation"), ("PickPlace", "sac")])
def test_training_method_exports_executable_policy(run_cli, tmp_path, task, method):
    env_id = f"tidygym/{task}-v0"
    status, result, _ = run_cli(
        "train", "agent", env_id, "--method", method, "--minutes", 0.02, "--out", tmp_path
    )
    assert status == 0 and 0 < evaluate_agent(env_id, result["policy"], 1)["steps"] <= 50
