import math
import multiprocessing
import pickle
import sys
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from tidygym.agents.camera_agent import create_camera, create_goal_spec
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode
from tidygym.agents.frame_acquisition import FrameAcquirer
from tidygym.agents.perturbations import PerturbationConfig
from tidygym.agents.scripted import tidy
from tidygym.agents.scripted.motions import get_calibration_poses
from tidygym.errors import InputError
from tidygym.geometry import invert_transform, transform_points
from tidygym.goal_spec import GoalSpec

EPISODE_COUNT = 4
CALIBRATION_ERROR = PerturbationConfig(0.005, math.radians(0.5))
FORCED_DROP = PerturbationConfig(force_drop=True)

# Runs in a process that holds only the goal specification, and calls the camera and the robot through a pipe.
REMOTE_AGENT_SOURCE = """
import pickle, sys
from tidygym.agents.scripted import tidy

class PipeProxy:
    def __getattr__(self, name):
        def call_remote(*arguments):
            pipe.send((name, arguments))
            return pipe.recv()
        return call_remote() if name == "cell" else call_remote

tidy(PipeProxy(), PipeProxy(), pickle.loads(pickled_goal_spec))
"""


# The expected rates are those in docs/benchmarks.md. Reach and PickPlace have none, and use the oracle's.
# The tidying tasks run below, with a calibration error in addition.
@pytest.mark.parametrize(
    ("task", "options", "episode_count", "expected_rate"),
    [
        ("Reach", {}, EPISODE_COUNT, 1.0),
        ("PickPlace", {}, EPISODE_COUNT, 1.0),
    ],
)
def test_scripted_agent_succeeds_from_camera_input(
    make_env, assert_success_rate, task, options, episode_count, expected_rate
):
    assert_success_rate(make_env(task, split="val", **options), "scripted", episode_count, expected_rate)


@pytest.mark.parametrize(
    ("task", "expected_rate"),
    [("Stow", 0.995), ("Rearrange", 0.94), ("PickTool", 0.995)],
)
def test_scripted_agent_tolerates_calibration_error(make_env, assert_success_rate, task, expected_rate):
    env = make_env(task, split="val")
    assert_success_rate(env, "scripted", EPISODE_COUNT, expected_rate, CALIBRATION_ERROR)


# The cases require 1 of 4, 4 of 6 and 3 of 3 successes.
@pytest.mark.parametrize(
    ("task", "episode_count", "expected_rate"),
    [("Stow", 4, 0.55), ("Rearrange", 6, 0.865), ("PickTool", 3, 0.985)],
)
def test_scripted_agent_recovers_from_forced_drop(
    make_env, assert_success_rate, task, episode_count, expected_rate
):
    assert_success_rate(make_env(task, split="val"), "scripted", episode_count, expected_rate, FORCED_DROP)


def test_forced_drop_causes_a_retry(make_env):
    env = make_env("PickTool", split="val")
    skill_counts = [
        len(run_episode(env, "scripted", 1, perturbations=perturbations).skills)
        for perturbations in (PerturbationConfig(), FORCED_DROP)
    ]
    assert skill_counts[0] == 1 and skill_counts[1] in (2, 3)


@pytest.mark.parametrize("task", ["Stow", "PickTool"])
def test_extrinsic_refinement_corrects_calibration_error(make_env, task):
    for seed in range(3):
        episode = Episode(make_env(task), seed)
        camera = episode.unwrapped_env.get_camera()
        acquirer = FrameAcquirer(
            CALIBRATION_ERROR.perturb_camera(camera, np.random.default_rng(seed)), episode.robot
        )
        episode.robot.move([*get_calibration_poses(episode.robot.cell), episode.robot.cell.home_pose][0], 0.7)
        expected = episode.unwrapped_env.cell.work_box.mean(axis=0) * (1, 1, 0.3)
        actual = transform_points(
            acquirer.acquire_frame().world_from_camera @ invert_transform(camera.world_from_camera), expected
        )
        assert math.dist(actual, expected) < 0.0035


@pytest.mark.parametrize("task", ["Rearrange", "Stow"])
def test_scripted_agent_succeeds_without_simulator_access(make_env, task):
    episode = Episode(make_env(task, split="val"), 1)
    camera, (parent_connection, child_connection) = episode.unwrapped_env.get_camera(), multiprocessing.Pipe()
    namespace = {
        "pipe": child_connection,
        "pickled_goal_spec": pickle.dumps(create_goal_spec(episode.unwrapped_env, camera)),
    }
    process = multiprocessing.get_context("spawn").Process(target=exec, args=(REMOTE_AGENT_SOURCE, namespace))
    process.start()
    try:
        while not episode.is_finished and parent_connection.poll(200):
            name, arguments = parent_connection.recv()
            assert name in ("capture", "cell", "state", "move", "grip", "wait")
            member = getattr(camera if name == "capture" else episode.robot, name)
            response = member if name == "cell" else member(*arguments)
            assert b"tidygym.envs" not in pickle.dumps(response)
            parent_connection.send(response)
        if sys.platform == "linux":
            with open(f"/proc/{process.pid}/maps") as memory_maps:  # noqa: PTH123
                assert "pybullet" not in memory_maps.read()
    finally:
        process.kill()
        process.join()
    assert episode.info["is_success"]


class FaultyCamera:
    """After `valid_frame_count` frames, repeats the last frame or zeroes the image that `fault` names."""

    def __init__(self, camera, fault, valid_frame_count):
        self.camera = camera
        self.fault = fault
        self.remaining_count = valid_frame_count
        self.last_frame = None

    def capture(self):
        self.remaining_count -= 1
        if self.remaining_count >= 0 or self.last_frame is None or self.fault != "frozen":
            self.last_frame = self.camera.capture()
        overrides = (
            {}
            if self.remaining_count >= 0 or self.fault == "frozen"
            else {self.fault: 0 * getattr(self.last_frame, self.fault)}
        )
        return replace(self.last_frame, **overrides)


@pytest.mark.parametrize("valid_frame_count", [0, 2])
@pytest.mark.parametrize(("fault", "message"), [("frozen", "frozen"), ("depth", "blank"), ("rgb", "blank")])
def test_camera_fault_stops_agent_before_next_move(make_env, fault, message, valid_frame_count):
    episode, decisions = Episode(make_env("Stow", split="val"), 0), []
    camera = episode.unwrapped_env.get_camera()
    result = tidy(
        FaultyCamera(camera, fault, valid_frame_count),
        episode.robot,
        create_goal_spec(episode.unwrapped_env, camera),
        lambda *arguments: decisions.append(arguments),
    )
    assert result.cause == "camera" and message in result.reason
    assert len(decisions) == valid_frame_count // 2 and not episode.actions


def test_scripted_agent_reports_missing_category_and_unsupported_control(make_env):
    episode = Episode(make_env("PickTool", split="val", count=1), 0)
    missing_category = (
        "whisk" if episode.unwrapped_env.world.scene.objects[0].shape.category != "whisk" else "hammer"
    )
    result = tidy(episode.unwrapped_env.get_camera(), episode.robot, GoalSpec(category=missing_category))
    assert (result.cause, result.reason) == ("perception", f"no {missing_category} was detected")
    with pytest.raises(InputError, match="cartesian or joint"):
        run_episode(make_env("Stow", control="primitive"), "scripted", 0)


def test_html_report_embeds_clips_and_escapes_text(run_cli, sparse_video, export_mesh, tmp_path):
    mesh_path = export_mesh("bookshelf", tmp_path / "<b>shelf & co.stl")
    options = ("--agent", "idle", "--episodes", 1, "--furniture", mesh_path, "--report", tmp_path / "r.html")
    status, result, _ = run_cli("evaluate", "tidygym/Unshelve-v0", *options)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "r.html").read_text())
    urls = [value for _, attributes in tags for name, value in attributes if name in ("src", "href")]
    assert status == 0 and sum(result["causes"].values()) == 1
    assert len(urls) == 1 and urls[0].startswith("data:video/mp4;base64,") and len(urls[0]) > 5000
    assert str(mesh_path) in texts and "b" not in [tag for tag, _ in tags]


def test_stow_policy_reports_grasp_failure_when_object_leaves_table(make_env):
    episode = Episode(make_env("Stow", count=1), 0, ignore_termination=True)
    world = episode.unwrapped_env.world

    def push_object_off_table(observation, decision):
        world.set_linear_velocity(0, np.array([3.0 * np.sign(world.poses[0, 0, 3]), 0, 0.5]))

    result = tidy(create_camera(episode), episode.robot, GoalSpec(), push_object_off_table)
    assert result.cause == "grasp" and "no longer on the table" in result.reason


def test_stow_policy_does_not_take_a_drawer_handle_for_an_object(make_env):
    # In this scene, a handle protrudes from the furniture 6 cm above the table.
    episode = Episode(make_env("Stow", split="test"), 0, ignore_termination=True)
    result = tidy(create_camera(episode), episode.robot, GoalSpec())
    assert episode.info["is_success"] and result.cause is None
