import errno
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.errors import InputError
from tidygym.geometry import make_transform

BIN_DIRECTORY = Path(sys.executable).parent
SETTINGS = Settings("tabletop", image_size=(160, 120), views=2)
FORMAT_NAMES = ["native", "bop", "coco", "yolo", "votenet", "mmdet3d"]
SCENE_COUNT = 14


def build_command(output_directory):
    size_options = ["--scenes", str(SCENE_COUNT), "--views", "2", "--image-size", "160", "120"]
    return [
        str(BIN_DIRECTORY / "tidygym"),
        "generate",
        "tabletop",
        *size_options,
        "--format",
        *FORMAT_NAMES,
        "--out",
        str(output_directory),
        "--json",
    ]


def wait_for_path(path, process):
    while not path.exists():
        assert process.poll() is None, f"the process exited before creating {path}"
        time.sleep(0.005)


@pytest.fixture(scope="module")
def expected_hashes(tmp_path_factory, hash_files):
    directory = tmp_path_factory.mktemp("expected")
    generate_dataset(SETTINGS, SCENE_COUNT, FORMAT_NAMES, directory, jobs=1)
    return hash_files(directory)


def test_output_is_independent_of_job_count_and_rerun_is_idempotent(tmp_path, expected_hashes, hash_files):
    for _ in range(2):
        generate_dataset(SETTINGS, SCENE_COUNT, FORMAT_NAMES[::-1], tmp_path, jobs=2)
        assert hash_files(tmp_path) == expected_hashes


def test_killed_run_leaves_only_complete_files_and_resumes(tmp_path, expected_hashes, hash_files):
    for scene_index in (0, 6):
        with subprocess.Popen(
            [*build_command(tmp_path), "--jobs", "1"], stdout=subprocess.DEVNULL
        ) as process:
            wait_for_path(tmp_path / f"bop/train/{scene_index:06d}", process)
            process.kill()
        remaining_hashes = {
            name: digest
            for name, digest in hash_files(tmp_path).items()
            if not name.startswith((".", "dataset.json"))
        }
        assert remaining_hashes.items() <= expected_hashes.items()
    with (tmp_path / ".journal.jsonl").open("ab") as journal:
        journal.write(b'{"split": "tra')
    (tmp_path / ".lock").unlink()  # left by the killed command
    shutil.rmtree(tmp_path / "bop/train/000003")
    generate_dataset(SETTINGS, SCENE_COUNT, FORMAT_NAMES, tmp_path, jobs=1)
    assert hash_files(tmp_path) == expected_hashes


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
def test_killed_worker_does_not_change_output(tmp_path, expected_hashes, hash_files):
    with subprocess.Popen([*build_command(tmp_path), "--jobs", "2"], stdout=subprocess.DEVNULL) as process:
        wait_for_path(tmp_path / "bop/train/000000", process)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        workers = [pid for pid in children if b"LokyProcess" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        os.kill(int(workers[0]), signal.SIGKILL)
    assert process.returncode == 0 and hash_files(tmp_path) == expected_hashes


def test_full_disk_is_reported_and_run_resumes(tmp_path, expected_hashes, hash_files, monkeypatch):
    write_bytes, remaining_writes = Path.write_bytes, [250]

    def write_until_disk_full(path, contents):
        remaining_writes[0] -= 1
        write_bytes(path, contents if remaining_writes[0] > 0 else contents[:10])
        if remaining_writes[0] <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="disk is full"):
        patch.setattr(Path, "write_bytes", write_until_disk_full)
        generate_dataset(SETTINGS, SCENE_COUNT, FORMAT_NAMES, tmp_path, jobs=1)
    generate_dataset(SETTINGS, SCENE_COUNT, FORMAT_NAMES, tmp_path, jobs=1)
    assert hash_files(tmp_path) == expected_hashes


RAY_SCRIPT = """
set -e
ip link set lo up
node="--node-ip-address 127.0.0.1 --num-cpus 1 --object-store-memory 100000000 --disable-usage-stats"
ray start --head --port 6399 --include-dashboard false --temp-dir "$RAY_TEMP_DIRECTORY" $node
ray start --address 127.0.0.1:6399 $node
"$@" --ray 127.0.0.1:6399
tidygym evaluate tidygym/PickPlace-v0 --episodes 12 --ray 127.0.0.1:6399 --json > "$RESULT_PATH"
tidygym benchmark --agent oracle --tasks reach --episodes 8 --clips 0 --out benchmark --ray 127.0.0.1:6399
tidygym collect tidygym/Reach-v0 --episodes 2 --out demonstrations --ray 127.0.0.1:6399
python "$RAY_DRIVER" caller-session 127.0.0.1:6399
"$UV_PATH" run --no-project --no-config --offline python "$RAY_DRIVER" uv-run 127.0.0.1:6399
"""


def test_two_node_ray_cluster_writes_identical_files_and_handles_sessions(
    tmp_path, expected_hashes, hash_files
):
    """Run in a network namespace that has only loopback, so that Ray cannot contact other hosts.

    The PID namespace terminates the cluster when the script exits. The script also runs the session
    checks in `ray_driver.py`, so that the cluster starts only once.
    """
    unshare_command = [
        "unshare",
        "--map-root-user",
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]
    if (
        not (shutil.which("unshare") and shutil.which("ip"))
        or subprocess.run([*unshare_command, "true"]).returncode
    ):
        pytest.skip("requires `ip`, and permission to create namespaces with `unshare`")
    uv_path = shutil.which("uv", path=f"{Path(__file__).parents[2] / '.uv/bin'}:{os.environ['PATH']}")
    assert uv_path, "uv is neither in .uv/bin nor on PATH; run ./install"
    with tempfile.TemporaryDirectory() as temp_directory:  # Ray's socket paths must be short
        environment = {
            "PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}",
            "RAY_TEMP_DIRECTORY": temp_directory,
            "RESULT_PATH": str(tmp_path / "result"),
            "RAY_DRIVER": str(Path(__file__).with_name("ray_driver.py")),
            "UV_PATH": uv_path,
            "UV_PYTHON": sys.executable,
            "UV_CACHE_DIR": str(tmp_path / "uv-cache"),
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "1",
        }
        environment |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "disabled"}
        script = [*unshare_command, "sh", "-c", RAY_SCRIPT, "sh", *build_command(tmp_path / "out")]
        result = subprocess.run(
            script, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True, timeout=280
        )
    assert result.returncode == 0, result.stderr
    assert hash_files(tmp_path / "out") == expected_hashes
    assert json.loads((tmp_path / "result").read_text())["success_rate"] == 1
    assert json.loads((tmp_path / "benchmark/result.json").read_text())["success_rate"] == 1
    assert json.loads((tmp_path / "demonstrations/data/metadata.json").read_text())["total_steps"] == 100


def test_directory_with_other_data_or_settings_is_rejected(run_cli, tmp_path, hash_files):
    base_arguments = ("generate", "storage", "--scenes", 2, "--image-size", 64, 48, "--out")
    (tmp_path / "notes.txt").write_text("unrelated")
    assert "other data" in run_cli(*base_arguments, tmp_path)[2]
    assert run_cli(*base_arguments, tmp_path / "set")[1]["scenes"] == 2
    hashes_before = hash_files(tmp_path)
    status, _, error = run_cli(*base_arguments, tmp_path / "set", "--seed", 1)
    assert status == 2 and "seed is 0, not 1" in error and hash_files(tmp_path) == hashes_before


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["storage", "--format", "coco"], "does not support"),
        (["pairs", "--format", "native", "yolo"], "does not support"),
        (["books", "--format", "voc"], "'yolo'"),
        (["tabletop", "--format", "bop", "--depth-unit", "0.00001"], "overflows"),
        (["books", "--scenes", "0"], "scenes"),
        (["books", "--jobs", "0"], "jobs"),
        (["books", "--ray", "local"], "HOST:PORT"),
    ],
)
def test_invalid_arguments_write_no_output(run_cli, tmp_path, arguments, expected_message):
    status, _, error = run_cli(
        "generate", arguments[0], "--scenes", 1, *arguments[1:], "--out", tmp_path / "out"
    )
    assert status == 2 and expected_message in error and not (tmp_path / "out").exists()


def test_invalid_shapenet_mesh_is_skipped_and_reported(run_cli, tmp_path, export_mesh):
    for index in range(6):
        export_mesh(
            "bookshelf",
            tmp_path / f"root/02871439/m{index}/model.obj",
            index,
            make_transform(roll=-math.pi / 2),
        )
    (tmp_path / "root/02871439/m2/model.obj").write_text("v 0 0")
    arguments = ("--furniture", tmp_path / "root", "--scenes", 12, "--image-size", 64, 48, "--jobs", 1)
    status, result, _ = run_cli(
        "generate", "storage", "--kind", "paper", *arguments, "--out", tmp_path / "out"
    )
    assert status == 0 and list(result["skipped"]) == ["02871439/m2/model.obj"]
    assert len(result["statistics"]) == 3 and result["statistics"]["train"]["volumes"] > 10
