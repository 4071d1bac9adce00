"""`collect`, and the identification of an agent's training data."""

import json
import re
import resource
import shutil
import sys
from pathlib import Path

import minari
import trimesh

from tidygym.agents.learned.model import OnnxPolicy
from tidygym.render.sensor import SENSORS
from tidygym.render.sensor_files import write_sensor
from tidygym.training.agents.run import TrainingConfig

COLLECT_REACH = ("collect", "tidygym/Reach-v0", "--jobs", 1, "--episodes")


def test_minari_lists_and_loads_collections(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root := tmp_path / "minari"))
    status, result, _ = run_cli(*COLLECT_REACH, 1, "--out", root / "reach")
    assert status == 2 and str(root / "reach-v0") in result["error"]
    assert run_cli(*COLLECT_REACH, 1, "--out", root / "tidy/reach-v3")[0] == 0
    assert run_cli(*COLLECT_REACH, 1, "--out", tmp_path / "my demos")[0] == 0
    assert minari.MinariDataset(tmp_path / "my demos/data").spec.dataset_id == "my_demos-v0"
    assert list(minari.list_local_datasets()) == ["tidy/reach-v3"]
    assert minari.load_dataset("tidy/reach-v3").spec.version == 3


def test_collection_resumes_after_a_failed_hdf5_write(run_cli, tmp_path):
    command = (*COLLECT_REACH, 5, "--out", tmp_path / "demos")
    # A staged episode (7 kB) is within this file size limit, and the HDF5 file is not.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        status, result, stderr = run_cli(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and "File too large" in result["error"] and "Traceback" not in stderr
    assert [path.suffix for path in tmp_path.glob("demos/.episodes/*")] == [".npz"] * 5
    assert run_cli(*command)[1]["steps"] == 250


def test_example_task_trains_on_its_collected_demonstrations(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    shutil.copy(Path(__file__).parents[2] / "examples/line_up.py", "line_up.py")
    assert run_cli("collect", "line_up:LineUp-v0", "--episodes", 1, "--jobs", 1, "--out", "demos")[0] == 0
    command = ("train", "agent", "line_up:LineUp-v0", "--minutes", 0.005, "--out", "run", "--demos")
    status, result, _ = run_cli(*command, "demos")
    assert status == 0 and OnnxPolicy(result["policy"]).settings["control"] == "cartesian"

    minari.MinariDataset(tmp_path / "demos/data").storage.update_episode_metadata([{"note": "edited"}])
    assert "--demos differs" in run_cli(*command, "demos")[1]["error"]


def test_data_digests_follow_file_contents(tmp_path):
    def compute_digests(directory, **file_names):
        options = {name: str(directory / file_name) for name, file_name in file_names.items()}
        return TrainingConfig("tidygym/Stow-v0", "ppo", options, start=directory).compute_data_digests()

    def write_inputs(directory, size):
        (directory / "objects").mkdir(parents=True)
        trimesh.creation.box((size, 0.05, 0.05)).export(directory / "objects/box.stl")
        trimesh.creation.box((10 * size, 0.5, 0.7)).export(directory / "desk.stl")
        (directory / "checkpoint.pt").write_text(json.dumps(size))
        return compute_digests(directory, objects="objects", furniture="desk.stl")

    first, copy, other = (
        write_inputs(tmp_path / name, size) for name, size in zip("abc", (0.05, 0.05, 0.06), strict=True)
    )
    assert first == copy and set(first) == {"objects", "furniture", "--start"}
    assert all(first[name] != other[name] for name in first)


def test_collection_refuses_a_changed_camera_file(run_cli, tmp_path):
    command = (*COLLECT_REACH, 1, "--out", tmp_path / "demos", "--set", f"camera={tmp_path / 'sensor.json'}")
    for sensor_name, expected_status in (("xtion", 0), ("xtion", 0), ("kinect_v1", 2)):
        write_sensor(tmp_path / "sensor.json", SENSORS[sensor_name])
        status, result, _ = run_cli(*command)
        assert status == expected_status, result
    assert "data_digests" in result["error"]


def test_cell_digest_follows_the_cell_settings(tmp_path):
    cell_text = (Path(__file__).parents[2] / "examples/cells/table.toml").read_text()

    def compute_digests(text):
        (tmp_path / "cell.toml").write_text(text)
        options = {"cell": str(tmp_path / "cell.toml")}
        return TrainingConfig("tidygym/Rearrange-v0", "visual", options).compute_data_digests()

    changed_text = re.sub(r"(?m)^(base_height = ).*", r"\g<1>1.01", cell_text)
    assert (
        compute_digests(cell_text)
        == compute_digests(cell_text + "\n# comment")
        != compute_digests(changed_text)
    )
