"""tidygym 0.1.0 wrote the files in `version_1`. They must open in every later release: never regenerate one."""

import json
import shutil
from pathlib import Path

import minari
import numpy as np
import pytest
from stable_baselines3 import PPO, SAC

from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.label_store import LabelStore
from tidygym.datasets.settings import Settings
from tidygym.sim2real.cameras.recording import Recording


@pytest.fixture(autouse=True)
def sample_directory(tmp_path, monkeypatch):
    """A copy of the samples, as the working directory."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("version_1"), tmp_path / "samples"))


@pytest.fixture
def run_successfully(run_cli):
    def run_command(command):
        status, result, stderr = run_cli(*command.split())
        assert status == 0, stderr
        return result

    return run_command


def test_native_dataset_opens_and_exports(run_successfully):
    samples = list(Dataset("storage_dataset"))
    assert [sample.frame.depth.shape for sample in samples] == [(72, 96)] * 2
    (volume,) = samples[0].volumes
    assert np.allclose(volume.box.size, (1.73653, 0.90292, 0.5), atol=1e-5)
    run_successfully("export storage_dataset --format votenet --out exported")
    assert len(list(Path("exported").rglob("*_bbox.npy"))) == 2


def test_complete_dataset_manifest_is_accepted_by_the_same_command(run_successfully):
    contents = Path("storage_dataset/native/train/000000.npz.zst").read_bytes()
    options = "--kind paper --split train --scenes 2 --image-size 96 72 --jobs 1"
    result = run_successfully(f"generate storage {options} --out storage_dataset")
    assert result["statistics"]["train"]["volumes"] == 2
    assert Path("storage_dataset/native/train/000000.npz.zst").read_bytes() == contents


def test_recording_and_its_labels_open_with_undo_history():
    frames = Recording(Path("recording"))
    assert len(frames) == 2 and frames[0].intrinsics.fx == 87
    assert np.allclose(frames[0].depth, Dataset("storage_dataset")[0].frame.depth, atol=1e-3)
    assert [len(sample.volumes) for sample in Dataset("labels")] == [1, 1]
    store = LabelStore(Path("labels"), "storage", frames)
    store.undo_edit()
    assert len(Dataset("labels")) == 1


def test_cell_camera_and_sensor_files_configure_an_environment(make_env):
    env = make_env("Stow", cell="cell.toml").unwrapped
    env.reset(seed=0)
    assert env.cell.base_height == 1.15 and env.sensor.disparity_noise == 0.126
    expected_pose = json.loads(Path("shelf-camera.json").read_text())["world_from_camera"]
    assert np.allclose(env.get_camera().capture().world_from_camera, expected_pose)


def test_deployment_log_opens_and_replay_reports_changed_agent(run_successfully):
    result = run_successfully("replay deployment")
    assert (result["commands"], result["frames"]) == (2, 4)
    # Today's agent captures a frame before each move, and parks along another path.
    assert "command" in result["difference"] and result["ending"] == "the job looks done"


def test_storage_model_detects_the_volume_in_a_truth_file(run_successfully):
    assert run_successfully("score storage frames --known-pose --model models/storage.onnx")["ap_25"] == 1


def test_object_relation_and_pattern_models_score_generated_scenes(run_successfully):
    for preset in ("books", "pairs"):
        generate_dataset(Settings(preset, seed=1, split="test", views=1), 3, ["native"], preset, jobs=1)
    # These scenes have the appearance that the stored network was trained on, in version 3 of the native format.
    shutil.copytree(Path(__file__).with_name("native_version_3"), "tabletop")
    objects = run_successfully("score objects tabletop --model models/objects.onnx")
    patterns = run_successfully("score patterns books --given-boxes --classifier models/patterns.npz")
    changes = run_successfully("score changes pairs --method network --relations models/relations.onnx")
    assert objects["map_50"] > 0.95 and patterns["pattern_accuracy"] == 1 and changes["relations"] > 0.6


def test_point_network_model_opens_and_its_checkpoint_resumes(run_successfully):
    frame = "frames/shelf/depth.png --camera frames/shelf/truth.json"
    assert run_successfully(f"detect storage {frame} --model votenet_run --min-score 0")["volumes"]
    # The checkpoint holds one step and 19.8 s of training.
    result = run_successfully(
        "train storage --model votenet --data storage_dataset --minutes 0.34 --out votenet_run"
    )
    assert result["steps"] > 1 and result["seconds"] > 20


@pytest.mark.parametrize(
    ("task", "agent"), [("Reach", "agent_run"), ("Stow", "models/stow.onnx --set count=1")]
)
def test_onnx_agent_solves_its_task(run_successfully, task, agent):
    result = run_successfully(f"evaluate tidygym/{task}-v0 --agent {agent} --episodes 2 --jobs 1")
    assert result["success_rate"] == 1


def test_agent_checkpoint_resumes(run_successfully):
    result = run_successfully("train agent tidygym/Reach-v0 --minutes 0.31 --out agent_run")
    assert result["steps"] >= 3584  # those of the last point of the curve before the checkpoint


@pytest.mark.parametrize(("algorithm", "path"), [(PPO, "agent_run/sb3.zip"), (SAC, "sac_run/sb3.zip")])
def test_stable_baselines3_archive_loads(make_env, algorithm, path):
    env = make_env("Reach")
    action, _ = algorithm.load(path, env).predict(env.reset(seed=0)[0], deterministic=True)
    assert env.action_space.contains(action)


def test_demonstrations_open_and_their_environment_is_recovered(run_successfully):
    dataset = minari.MinariDataset("demonstrations/data")
    assert dataset.total_steps == 100
    with dataset.recover_environment() as env:
        observation, _ = env.reset(seed=1_000_000)
    assert np.allclose(observation["desired_goal"], dataset[0].observations["desired_goal"][0])
    assert run_successfully("collect tidygym/Reach-v0 --episodes 2 --out demonstrations")["steps"] == 100
