import shutil
import sys
from pathlib import Path

import minari
import numpy as np
import pytest

from tidygym.agents.camera_agent import create_camera, create_goal_spec
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode
from tidygym.cell import Cell
from tidygym.errors import InputError
from tidygym.goal_spec import GoalSpec
from tidygym.sim2real.task_request import TaskRequest

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
AGENTS_SOURCE = """
import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.skill_policy import Decision
from tidygym.skills import Skill

class Reacher:
    def reset(self, goal_spec):
        self.goal_spec, self.action = goal_spec, np.zeros(4)
    def get_action(self, observation):
        self.action[:3] = 15 * (self.goal_spec.position - observation["observation"][:3])
        return self.action

class CameraReacher(Reacher):
    observation_type = "camera"
    def get_action(self, observation):
        end = observation.cell.make_pose(self.goal_spec.position)
        return Decision(Skill("reach", observation.tool_pose, end), "reach")

class DepthReacher(Reacher):
    env_options = {"obs_mode": "depth", "image_size": (16, 12)}
    def get_action(self, observation):
        assert observation["depth"].shape == (1, 12, 16)
        return super().get_action(observation)

class GivesUp(Reacher):
    def get_action(self, observation):
        raise AgentFailureError("perception", "no target is visible")

class NoReset:
    def get_action(self, observation): ...

class NeedsArgument(Reacher):
    def __init__(self, path): ...

class Raises(Reacher):
    def get_action(self, observation):
        return observation["rgb"]

class WrongShape(Reacher):
    def get_action(self, observation):
        return np.zeros(3)

class NoReturn(Reacher):
    def get_action(self, observation): ...

class WrongDecision(Reacher):
    observation_type = "camera"
    def get_action(self, observation):
        return np.zeros(4)

class RequestsState(Reacher):
    observation_type = "state"

class WrongOptions(Reacher):
    env_options = "depth"

instance = Reacher()
"""


@pytest.fixture
def user_directory(tmp_path, monkeypatch):
    """A working directory with the examples and the modules `my_agents` and `broken`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in ("pick_and_hold.py", "line_up.py"):
        shutil.copy(EXAMPLES_DIRECTORY / name, tmp_path)
    Path("my_agents.py").write_text(AGENTS_SOURCE)
    Path("broken.py").write_text("import numpy\nimport missing_dependency\n")
    yield tmp_path
    for name in ("my_agents", "pick_and_hold"):
        sys.modules.pop(name, None)


@pytest.fixture
def evaluate_agent(run_cli, user_directory):
    def evaluate_agent(task, agent, *options):
        return run_cli("evaluate", f"tidygym/{task}-v0", "--agent", agent, "--episodes", 2, *options)[:2]

    return evaluate_agent


def test_example_policy_solves_pick_place_in_worker_processes(evaluate_agent):
    status, result = evaluate_agent("PickPlace", "pick_and_hold:PickAndHold", "--episodes", 20, "--jobs", 2)
    assert status == 0 and result["success_rate"] >= 0.9


@pytest.mark.parametrize("class_name", ["CameraReacher", "DepthReacher"])
def test_policy_selects_its_observations(evaluate_agent, class_name):
    status, result = evaluate_agent("Reach", f"my_agents:{class_name}")
    assert (status, result["success_rate"], result["goal_completion"]) == (0, 1, 1)


def test_policy_reports_its_own_failure(evaluate_agent):
    status, result = evaluate_agent("Reach", "my_agents:GivesUp")
    assert (status, result["steps"], result["failures"][0]["reason"]) == (0, 0, "no target is visible")


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("absent:Policy", "No module named 'absent'"),
        ("broken:Policy", "broken.py, line 2"),
        ("my_agents.py:Reacher", "pass my_agent:MyPolicy"),
        ("my_agents:", "MODULE:CLASS"),
        ("my_agents:Absent", "no attribute 'Absent'"),
        ("my_agents:instance", "must be a class"),
        ("my_agents:NoReset", "no method reset(goal_spec)"),
        ("my_agents:NeedsArgument", "called without arguments"),
        ("my_agents:Raises", "get_action raised KeyError: 'rgb' ("),
        ("my_agents:WrongShape", "shape (4,), not (3,)"),
        ("my_agents:NoReturn", "invalid NoneType"),
        ("my_agents:WrongDecision", "must return Decision"),
        ("my_agents:RequestsState", "observation_type 'state'"),
        ("my_agents:WrongOptions", "env_options must be a dict"),
    ],
)
def test_policy_error_names_its_cause(evaluate_agent, agent, message):
    status, result = evaluate_agent("Reach", agent)
    assert status == 2 and message in result["error"]


def test_collect_continues_after_policy_error_and_copies_reused_action(run_cli, user_directory):
    command = ("collect", "tidygym/Reach-v0", "--episodes", 1, "--jobs", 1, "--out", "data", "--agent")
    assert run_cli(*command, "my_agents:Raises")[0] == 2
    assert run_cli(*command, "my_agents:Reacher")[0] == 0
    actions = minari.MinariDataset("data/data")[0].actions
    assert actions.dtype == np.float32 and 1 >= np.abs(actions[0]).max() > 10 * np.abs(actions[-1]).max()


def test_demo_takes_custom_task_and_set(run_cli, user_directory):
    options = ("--task", "line_up:LineUp-v0", "--set", "count=2", "max_episode_steps=2")
    status, result, _ = run_cli("demo", "--agent", "oracle", "--set", "render_quality=fast", *options)
    assert (status, result["steps"]) == (0, 2) and Path("tidygym-demo/lineup.mp4").stat().st_size
    status, result, _ = run_cli("demo", "--set", "render_quality=fast", *options)
    assert status == 2 and 'hint to "picture"' in result["error"]


def test_goal_completion_counts_satisfied_conditions(evaluate_agent):
    _, result = evaluate_agent(
        "Stow", "oracle", "--set", "count=2", "control=primitive", "max_episode_steps=1"
    )
    assert (result["success_rate"], result["goal_completion"]) == (0, 0.5)


def test_deployment_accepts_only_camera_policies(user_directory):
    cell = Cell.from_preset("default", "down", True, False)
    policy = TaskRequest("picktool", category="hammer", agent="my_agents:CameraReacher").create_policy(cell)
    assert policy.observation_type == "camera"
    Path("model.zip").touch()
    for agent in ("my_agents:Reacher", "model.zip"):
        with pytest.raises(InputError, match="supports only camera input"):
            TaskRequest("picktool", category="hammer", agent=agent).create_policy(cell)


@pytest.mark.parametrize(
    ("task", "expected_fields"),
    [
        ("Reach", {"position", "is_tool_position"}),
        ("PickPlace", {"position"}),
        ("Stow", set()),
        ("Rearrange", {"image"}),
        ("PickTool", {"category"}),
        ("Unshelve", {"pixel"}),
        ("Tidy", {"rules"}),
    ],
)
def test_hint_selects_goal_spec_field(make_env, task, expected_fields):
    episode = Episode(make_env(task), 0)
    fields = vars(create_goal_spec(episode.unwrapped_env, create_camera(episode)))
    del fields["instruction"]
    assert {name for name, value in fields.items() if value is not getattr(GoalSpec, name)} == expected_fields


@pytest.mark.parametrize("agent", ["oracle", "scripted", "random", "idle"])
def test_finished_episode_ignores_robot_commands(make_env, agent):
    episode = run_episode(make_env("PickPlace", max_episode_steps=7), agent, 0)
    position = episode.robot.state().tool.position.copy()
    assert not episode.robot.move(episode.robot.state().tool.translate((0.05, 0, 0)), 0.5)
    assert len(episode.actions) == 7 and episode.cause is None
    np.testing.assert_array_equal(episode.robot.state().tool.position, position)
