"""Data sets, LeRobot's commands and its checkpoints. One small collection and one training run serve all tests."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("lerobot.datasets", reason="run ./check tests/lerobot_extra")

from lerobot.datasets import LeRobotDataset
from lerobot.scripts import lerobot_eval, lerobot_train

from tidygym.agents.episode_loop import run_episode
from tidygym.cli.main import main
from tidygym.demonstrations.sources import EnvDescription, TrajectoryDirectory
from tidygym.demonstrations.trajectory import TrajectoryRecorder
from tidygym.envs.env import TidyEnv
from tidygym.evaluation.benchmark.tracks import resolve_track
from tidygym.sim2real.cameras.recording import Recording

IMAGE_OPTIONS = {"cameras": "cell,wrist", "image_size": (48, 32)}
COLLECT = "collect tidygym/PickPlace-v0 --format lerobot --perturb 1 --jobs 1 --set obs_mode=rgbd cameras=cell,wrist"
COLLECT += " image_size=[48,32]"
PLUGIN_OPTIONS = "--env.type=tidygym --env.task=tidygym/PickPlace-v0"
STORED_LOG = Path(__file__).parents[1] / "stored_formats/version_1/deployment"


def run_command(command, *arguments):
    assert main([*command.split(), *map(str, arguments)]) == 0


def run_lerobot_command(script, arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["lerobot", *arguments.split()])
        script.main()


def open_dataset(directory):
    return LeRobotDataset(
        "local/tidygym", directory / "data", video_backend="pyav", return_uint8=True, depth_output_unit="m"
    )


def compute_color_error(frame, camera, expected):
    return np.abs(
        frame[f"observation.images.{camera}"].numpy().transpose(1, 2, 0) - expected.astype(int)
    ).mean()


@pytest.fixture(scope="module", autouse=True)
def _isolate_dataset_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path_factory.mktemp("datasets"))
        yield


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    """Two episodes. The command is killed after the first, and resumed with a smaller episode count."""
    directory = tmp_path_factory.mktemp("collection")
    executable = Path(sys.executable).with_name("tidygym")
    with subprocess.Popen([executable, *COLLECT.split(), "--episodes", "9", "--out", directory]) as process:
        while process.poll() is None and not any(directory.glob(".episodes/[0-9]*.npz")):
            time.sleep(0.01)
        process.kill()
    assert not (directory / "data").exists()
    reset, seeds = TidyEnv.reset, []

    def record_reset(env, seed=None, options=None):
        seeds.append(seed)
        return reset(env, seed=seed, options=options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TidyEnv, "reset", record_reset)
        run_command(COLLECT, "--episodes", 2, "--out", directory)
    assert 2_000_000 not in seeds and not (directory / ".episodes").exists()
    return directory


@pytest.fixture(scope="module")
def pose_collection(collection, tmp_path_factory):
    directory = tmp_path_factory.mktemp("poses")
    options = "--actions pose --jobs 1 --set obs_mode=rgb cameras=overhead image_size=[32,32]"
    run_command("convert", collection, "--out", directory, *options.split())
    return directory


@pytest.fixture(scope="module")
def training_run(pose_collection, tmp_path_factory):
    directory = tmp_path_factory.mktemp("training") / "run"
    run_lerobot_command(
        lerobot_train,
        f"--dataset.repo_id=local/tidygym --dataset.root={pose_collection}/data --output_dir={directory} "
        "--policy.type=act --policy.device=cpu --policy.push_to_hub=false --policy.pretrained_backbone_weights=null "
        "--policy.dim_model=16 --policy.dim_feedforward=16 --policy.n_encoder_layers=1 --policy.use_vae=false "
        "--policy.chunk_size=10 --policy.n_action_steps=10 --trackio.enable=false "
        "--steps=1 --batch_size=2 --num_workers=0",
    )
    return directory


def test_resumed_collection_equals_a_replay_of_its_actions(collection, make_env):
    dataset, env = open_dataset(collection), make_env("PickPlace", obs_mode="rgbd", **IMAGE_OPTIONS)
    assert (dataset.num_episodes, dataset.num_frames, dataset.fps) == (2, 100, 25)
    frames = dataset[50:100]
    observation, info = env.reset(seed=int(frames[0]["seed"]))
    for frame in frames:
        assert frame["task"] == info["instruction"]
        for name, suffix in (("cell", ""), ("wrist", "_wrist")):
            np.testing.assert_array_equal(
                frame[f"observation.images.{name}_depth"], observation["depth" + suffix]
            )
            assert compute_color_error(frame, name, observation["rgb" + suffix]) < 6
            camera = env.unwrapped.cameras[name]
            assert frame[f"calibration.{name}.intrinsics"][0] == np.float32(camera.intrinsics.fx)
            np.testing.assert_allclose(
                frame[f"calibration.{name}.pose"][:3], camera.world_from_camera[:3, 3], 1e-5
            )
        state = [*observation["observation"][[0, 1, 2, 5]], *observation["desired_goal"]]
        np.testing.assert_array_equal(frame["observation.state"], state)
        np.testing.assert_allclose(
            frame["true_state.objects"], env.unwrapped.world.quaternion_poses[0], atol=1e-6
        )
        observation, _, _, _, info = env.step((frame["action"] + frame["perturbation"]).numpy().clip(-1, 1))
    assert info["is_success"] and frames[-1]["next.success"] and frames[-1]["next.done"]
    assert any(frame["perturbation"].any() for frame in frames)


def test_statistics_match_the_frames(collection):
    dataset = open_dataset(collection)
    frames = dataset[::5]
    colors = np.mean([frame["observation.images.wrist"].numpy() / 255 for frame in frames], axis=(0, 2, 3))
    np.testing.assert_allclose(
        dataset.meta.stats["observation.images.wrist"]["mean"].ravel(), colors, atol=0.03
    )
    actions = np.stack(dataset.hf_dataset["action"])
    np.testing.assert_allclose(dataset.meta.stats["action"]["std"], actions.std(axis=0), 1e-4)


def test_conversion_renders_other_cameras_and_selects_the_action_form(collection, pose_collection, make_env):
    original, converted = open_dataset(collection), open_dataset(pose_collection)
    assert converted.meta.camera_keys == ["observation.images.overhead"] and len(converted) == len(original)
    np.testing.assert_array_equal(converted[70]["action"], original[70]["command.pose"])
    np.testing.assert_array_equal(converted[70]["observation.state"], original[70]["observation.state"])
    env = make_env("PickPlace", obs_mode="rgb", cameras="overhead", image_size=(32, 32))
    observation, _ = env.reset(seed=int(converted[0]["seed"]))
    for frame in original[:20]:
        observation = env.step((frame["action"] + frame["perturbation"]).numpy().clip(-1, 1))[0]
    errors = [
        compute_color_error(converted[index], "overhead", observation["rgb_overhead"]) for index in (20, 0)
    ]
    assert errors[0] < min(6, errors[1])


def test_episodes_of_the_viewer_convert(run_cli, make_env, tmp_path):
    recorder = TrajectoryRecorder(make_env("Reach", max_episode_steps=4))
    run_episode(recorder, "oracle", 3)
    directory = TrajectoryDirectory(tmp_path / "recorded", EnvDescription("tidygym/Reach-v0", {}))
    directory.add_trajectory(recorder.get_trajectory())
    assert run_cli("convert", tmp_path / "recorded", "--out", tmp_path / "out", "--jobs", 1)[1]["steps"] == 4
    np.testing.assert_array_equal(open_dataset(tmp_path / "out")[2]["action"], recorder.executed_actions[2])

    EnvDescription("my_task:Mine-v0", {}).write_file(tmp_path / "recorded/meta/tidygym.json")
    assert (
        "--task my_task:Mine-v0"
        in run_cli("convert", tmp_path / "recorded", "--out", tmp_path / "b")[1]["error"]
    )


def test_deployment_log_converts(run_cli, tmp_path):
    log = shutil.copytree(STORED_LOG, tmp_path / "log")
    *events, end = (log / "log.jsonl").read_text().splitlines()
    events += [
        json.dumps({"event": "decision", "time": 1.0, "text": "grasp", "frames": 4, "delay": 0.1}),
        json.dumps({"event": "grip", "time": 1.0, "values": [0.0]}),
        json.dumps({"event": "state", "time": 1.39, "state": [0.0, 0.14, 0.48, 0.0, 0.0, 0.03]}),
    ]
    (log / "log.jsonl").write_text("\n".join([*events, end, ""]))
    real_frame = Recording(log / "frames")[3]
    size = f"image_size=[{real_frame.intrinsics.width},{real_frame.intrinsics.height}]"
    assert run_cli("convert", log, "--out", tmp_path / "out", "--set", "obs_mode=rgbd", size)[0] == 0
    dataset = open_dataset(tmp_path / "out")
    first, last = dataset[0], dataset[len(dataset) - 1]
    assert last["task"] == "Put the objects from the table on the shelves." and last["next.success"]
    np.testing.assert_array_equal(last["observation.images.cell_depth"][0], real_frame.depth)
    assert (float(last["image_age"]), float(last["action"][-1])) == (pytest.approx(0.36), -1)
    displacement = 0.03 * np.stack(dataset.hf_dataset["action"])[:, :3].sum(axis=0)
    np.testing.assert_allclose(
        first["observation.state"][:3].numpy() + displacement, (0, 0.14, 0.48), atol=1e-5
    )
    assert (
        "cannot be rendered again"
        in run_cli("convert", tmp_path / "out", "--out", tmp_path / "b")[1]["error"]
    )


def test_lerobot_eval_and_evaluate_take_the_same_actions(training_run, run_cli, tmp_path, monkeypatch):
    step, actions = TidyEnv.step, []
    monkeypatch.setattr(TidyEnv, "step", lambda env, action: actions.append(action) or step(env, action))
    monkeypatch.setattr(lerobot_eval, "write_video", lambda *_: None)
    run_lerobot_command(
        lerobot_eval,
        f"--policy.path={training_run}/checkpoints/last/pretrained_model {PLUGIN_OPTIONS} --env.cameras=overhead "
        f"--env.image_size=[32,32] --env.actions=pose --eval.n_episodes=1 --seed=7 --output_dir={tmp_path}",
    )
    descriptions = json.loads((tmp_path / "task_descriptions.json").read_text())
    assert list(descriptions.values()) == ["Move the cube to the goal position."]
    assert (
        run_cli("evaluate", "tidygym/PickPlace-v0", "--agent", training_run, "--episodes", 1, "--seed", 7)[0]
        == 0
    )
    assert len(actions) == 100
    np.testing.assert_allclose(actions[:50], actions[50:], atol=1e-3)


def test_benchmark_runs_a_checkpoint_in_the_tasks_with_its_features(training_run):
    track, interfaces = resolve_track(str(training_run), None)
    assert track == "camera-step" and interfaces["PickPlace"].options["cameras"] == ["overhead"]
    assert "requires observation.state of shape (7,)" in interfaces["Stow"].unsupported_reason


def test_damaged_checkpoint_is_refused(training_run, run_cli, tmp_path):
    shutil.copy(training_run / "checkpoints/last/pretrained_model/config.json", tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"truncated")
    status, result, _ = run_cli("evaluate", "tidygym/PickPlace-v0", "--agent", tmp_path)
    assert status == 2 and "damaged" in result["error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("collect tidygym/Reach-v0 --format lerobot --set control=primitive", "constant frame rate"),
        ("collect tidygym/Reach-v0 --format lerobot --set obs_mode=state", "rgb or rgbd"),
        ("collect tidygym/Reach-v0 --format lerobot --set image_size=[33,32]", "even width"),
        ("collect tidygym/Reach-v0 --format lerobot --agent idle --episodes 1", "succeeded in only 0 of 13"),
        ("convert {collection} --set robot=delta6", "unknown option"),
        ("convert {collection}/data/meta", "neither a finished LeRobot data set"),
        ("convert {collection} {log}", "cannot share a data set"),
    ],
)
def test_invalid_request_is_refused(arguments, message, collection, run_cli, tmp_path):
    status, result, _ = run_cli(
        *arguments.format(collection=collection, log=STORED_LOG).split(), "--out", tmp_path
    )
    assert status == 2 and message in result["error"] and not (tmp_path / "data").exists()
