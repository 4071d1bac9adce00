import json
import math
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import pytest

from tidygym import ENV_IDS
from tidygym.cli.main import main
from tidygym.errors import InputError
from tidygym.evaluation.benchmark.comparison import compute_mcnemar_p_value
from tidygym.evaluation.benchmark.episodes import EpisodeRequest, compute_scene_digest, run_benchmark_episode
from tidygym.evaluation.benchmark.results import load_episode
from tidygym.evaluation.benchmark.suite import FIRST_SEED, SUITE, select_tasks
from tidygym.evaluation.benchmark.tracks import resolve_track

PROGRAM = str(Path(sys.executable).with_name("tidygym"))
AGENT_SOURCE = """
import os, time
import numpy as np

class Reacher:
    '''Raises in episode 1, and ends its process in episode 2. It blocks in episode 0 while a file exists.'''

    def reset(self, goal_spec):
        self.position = goal_spec.position
        index = GOAL_HEIGHTS.index(float(self.position[2]))
        while index == 0 and os.path.exists("block"):
            time.sleep(0.1)
        if index == 1:
            raise KeyError("<b>weights</b>")
        if index == 2:
            os._exit(1)

    def get_action(self, observation):
        return np.append(15 * (self.position - observation["observation"][:3]), 1.0)

class Depth(Reacher):
    env_options = {"obs_mode": "depth", "count": 1, "camera": "ideal"}

class Segmentation(Reacher):
    env_options = {"obs_mode": "rgb", "segmentation": True}

class TruePerception(Reacher):
    env_options = {"obs_mode": "perception", "perception": "truth", "control": "primitive"}

class OwnCamera(Reacher):
    env_options = {"obs_mode": "rgb", "cameras": [{"name": "close"}]}
"""
ORACLE_ARGUMENTS = ("benchmark", "--agent", "oracle", "--tasks", "reach", "--episodes", "5", "--clips", "1")


@pytest.fixture(scope="module")
def initial_directory(tmp_path_factory):
    """A directory with the module `suite_agents`, and a run of the oracle in `oracle`."""
    directory = tmp_path_factory.mktemp("benchmark")
    with gym.make("tidygym/Reach-v0", split="test") as env:
        heights = [float(env.reset(seed=FIRST_SEED + index)[0]["desired_goal"][2]) for index in range(5)]
    (directory / "suite_agents.py").write_text(f"GOAL_HEIGHTS = {heights}\n{AGENT_SOURCE}")
    assert main([*ORACLE_ARGUMENTS, "--jobs", "1", "--out", str(directory / "oracle")]) == 0
    return directory


@pytest.fixture(autouse=True)
def working_directory(initial_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(initial_directory, tmp_path / "work"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("suite_agents", None)


def write_modified_result(modify_result):
    result = json.loads(Path("oracle/result.json").read_text())
    modify_result(result)
    Path("modified.json").write_text(json.dumps(result))
    return "modified.json"


def test_suite_has_every_task_and_selects_by_name():
    assert {task.env_id for task in SUITE.values()} >= set(ENV_IDS.values())
    names = [task.name for task in select_tasks(["TIDY", "stow", "tidy-hard"])]
    assert names == ["Stow", "Tidy-easy", "Tidy-medium", "Tidy-hard"]


def test_result_has_intervals_outcomes_and_report_with_clip():
    result = json.loads(Path("oracle/result.json").read_text())
    task = result["tasks"]["Reach"]
    assert (result["track"], result["is_privileged"], result["is_complete"]) == ("state-step", True, False)
    assert task["success_rate"] == 1 and task["interval"] == pytest.approx([0.5655, 1], abs=1e-4)
    assert result["interval"] == pytest.approx(task["interval"])
    assert len({episode["scene_digest"] for episode in task["episodes"]}) == 5
    assert Path("oracle/report.html").read_text().count("data:video/mp4") == 1


def test_killed_run_keeps_finished_episodes_and_records_crashes(run_cli):
    command = (
        "benchmark --agent suite_agents:Reacher --tasks reach --episodes 5 --clips 0 --out user --jobs 2"
    )
    arguments = command.split()
    Path("block").touch()
    journal_path, deadline = Path("user/episodes.jsonl"), time.monotonic() + 200
    with subprocess.Popen([PROGRAM, *arguments]) as process:
        try:
            while not (journal_path.exists() and journal_path.read_text().count("\n") == 5):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            process.kill()
    finished_lines = journal_path.read_text()
    journal_path.write_text(finished_lines + '{"task": "Rea')
    Path("block").unlink()

    status, result, _ = run_cli(*arguments)
    episodes = result["tasks"]["Reach"]["episodes"]
    assert status == 0 and [episode["cause"] for episode in episodes] == ["", "error", "error", "", ""]
    assert "KeyError" in episodes[1]["reason"] and "process died" in episodes[2]["reason"]
    assert journal_path.read_text().startswith(finished_lines) and journal_path.read_text().count("\n") == 6
    assert "&lt;b&gt;weights" in (report := Path("user/report.html").read_text()) and "<b>" not in report

    comparison = run_cli("compare", "oracle", "user/result.json")[1]
    expected = {"both": 3, "first_only": 2, "second_only": 0, "difference": -0.4, "p_value": 0.5}
    assert comparison["total"].items() >= expected.items() and not comparison["is_same_track"]
    assert [entry["seed"] - FIRST_SEED for entry in comparison["tasks"]["Reach"]["differences"]] == [1, 2]

    with Path("suite_agents.py").open("a") as file:
        file.write("# another version\n")
    assert "agent_digest" in run_cli(*arguments)[1]["error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--agent idle --out oracle", "agent is 'oracle', not 'idle'"),
        ("--agent oracle --track state-primitive --out oracle", "track is 'state-step'"),
        ("--agent oracle --out .", "already holds other files"),
        ("--agent oracle --track camera-step", "excludes true state"),
        ("--agent scripted --track camera-primitive", "excludes step control"),
        ("--agent suite_agents:OwnCamera", "built-in cameras"),
        ("--agent clever", "unknown agent 'clever'"),
        ("--agent idle --tasks dust", "'tidy-hard'"),
        ("--agent idle --episodes 0", "episodes must be"),
    ],
)
def test_invalid_run_is_refused_and_changes_no_file(run_cli, arguments, message):
    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*.json*")}

    files = read_files()
    status, result, _ = run_cli("benchmark", *arguments.split())
    assert status == 2 and message in result["error"] and read_files() == files


@pytest.mark.parametrize(
    ("agent", "declared_track", "expected_track"),
    [
        ("scripted", None, "camera-step"),
        ("scripted", "state-step", "state-step"),
        ("random", "camera-primitive", "camera-primitive"),
        ("learned", None, "state-step"),
        ("suite_agents:Depth", None, "camera-step"),
        ("suite_agents:Segmentation", None, "state-step"),
        ("suite_agents:TruePerception", None, "state-primitive"),
    ],
)
def test_track_follows_from_agent(agent, declared_track, expected_track):
    assert resolve_track(agent, declared_track)[0] == expected_track


def test_agent_cannot_change_task_or_sensor():
    interface = resolve_track("suite_agents:Depth", None)[1]["Stow"]
    assert (interface.options, interface.ignored_options) == ({"obs_mode": "depth"}, ("camera", "count"))


def test_unsupported_tasks_count_as_failures(run_cli):
    arguments = "benchmark --agent learned --track camera-step --tasks reach pickplace --episodes 2"
    status, result, _ = run_cli(*arguments.split())
    assert status == 0 and result["success_rate"] == 0
    assert [task["causes"]["unsupported"] for task in result["tasks"].values()] == [2, 2]


@pytest.mark.parametrize("agent", ["random", "idle"])
@pytest.mark.parametrize("control", ["cartesian", "primitive"])
def test_lower_baselines_fail_without_error(agent, control):
    outcome = run_benchmark_episode(EpisodeRequest(agent, "PickPlace", FIRST_SEED, {"control": control}))
    assert not outcome.success and outcome.cause in ("planning", "grasp")


def test_episode_loads_and_replays(run_cli):
    env, _, info = load_episode("oracle", "reach", FIRST_SEED + 3)
    with env:
        assert info["robot_time"] == 0 and env.unwrapped.catalog.split == "test"
    result = run_cli("episode", "oracle", "--task", "Reach", "--seed", FIRST_SEED + 3)[1]
    assert result["replayed"] == result["recorded"] and f"--seed {FIRST_SEED + 3}" in result["view"]
    result = run_cli("episode", "oracle", "--task", "reach", "--seed", FIRST_SEED, "--agent", "idle")[1]
    assert result["recorded"]["success"] and not result["replayed"]["success"]
    with pytest.raises(InputError, match="has no seed 7"):
        load_episode("oracle", "reach", 7)


def test_scene_digest_depends_on_scene_and_not_on_agent_options(make_env):
    def compute_first_digest(**options):
        env = make_env("Stow", **options)
        env.reset(seed=0)
        return compute_scene_digest(env)

    assert (
        compute_first_digest() == compute_first_digest(control="primitive") != compute_first_digest(count=2)
    )


@pytest.mark.parametrize(
    ("modify_result", "episode_message", "compare_message"),
    [
        (
            lambda r: r["tasks"]["Reach"]["episodes"][0].update(scene_digest="0"),
            "records 0",
            "different scenes",
        ),
        (lambda r: r["tasks"]["Reach"]["episodes"][0].update(success="no"), "damaged", "damaged"),
        (lambda r: r["tasks"]["Reach"].update(episodes=[]), "has no seed", "no episode in common"),
        (lambda r: r.update(suite_version=0), "suite version 0", "suite version 0"),
        (lambda r: r.update(version=2), "upgrade tidygym", "upgrade tidygym"),
        (lambda r: r.clear(), "not a result", "not a result"),
        (lambda r: r.update(agent="suite_agents:Reacher"), "pass it as --agent", ""),
        (lambda r: r["tasks"]["Reach"].update(options={"cell": "cell.toml"}), "unknown option", ""),
    ],
)
def test_mismatched_result_is_refused(run_cli, modify_result, episode_message, compare_message):
    path = write_modified_result(modify_result)
    assert episode_message in run_cli("episode", path, "--task", "reach", "--seed", FIRST_SEED)[1]["error"]
    assert not compare_message or compare_message in run_cli("compare", path, "oracle")[1]["error"]
    assert "suite_agents" not in sys.modules


@pytest.mark.parametrize("counts", [(0, 0), (4, 4), (0, 6), (12, 2), (30, 45)])
def test_mcnemar_p_value_is_twice_the_binomial_tail(counts):
    tail = sum(math.comb(sum(counts), k) for k in range(min(counts) + 1)) / 2 ** sum(counts)
    assert compute_mcnemar_p_value(*counts) == pytest.approx(min(2 * tail, 1))
