import gc
import hashlib
import json
import os
from itertools import count
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import trimesh
from hypothesis import settings

import tidygym
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.cli.main import main
from tidygym.perception.onnx_model import OnnxModel

MAX_CACHED_INFERENCES = 100
BUNDLED_PERCEPTION_DIRECTORY = Path(tidygym.__file__).parent / "perception"

# A worker process spends seconds on imports, so only tests that pass a job or process count start any.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Exclude the imported modules from garbage collection: with torch, each full pass takes about 0.4 s."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _isolate_user_directories(tmp_path_factory):
    os.environ["TIDYGYM_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TIDYGYM_STATE"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True, scope="session")
def _cache_bundled_inference():
    """Run a bundled perception network only once on an input that several tests or assertions share."""
    run_model, cached_outputs = OnnxModel.__call__, {}

    def run_cached_model(model, *inputs):
        if not model.path.is_relative_to(BUNDLED_PERCEPTION_DIRECTORY):
            return run_model(model, *inputs)
        key = (
            model.path,
            *((x.shape, x.dtype, hashlib.sha1(np.ascontiguousarray(x)).digest()) for x in inputs),
        )
        outputs = cached_outputs[key] = cached_outputs.pop(key, None) or run_model(model, *inputs)
        if len(cached_outputs) > MAX_CACHED_INFERENCES:
            del cached_outputs[next(iter(cached_outputs))]
        return [output.copy() for output in outputs]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnnxModel, "__call__", run_cached_model)
        yield


@pytest.fixture
def sparse_video(monkeypatch):
    """Render and encode only every tenth step of a video. Decisions and the final image are all recorded."""
    from tidygym.evaluation import video_recording

    run_episode, step_counter = video_recording.run_episode, count()

    def run_with_fewer_frames(env, agent, seed, on_step, *arguments, **options):
        return run_episode(
            env, agent, seed, lambda: next(step_counter) % 10 or on_step(), *arguments, **options
        )

    monkeypatch.setattr(video_recording, "run_episode", run_with_fewer_frames)


@pytest.fixture(scope="session")
def real_data_directory():
    """Third-party meshes and frames, which are not part of the repository."""
    directory = Path(os.environ.get("TIDYGYM_REAL_DATA", Path(__file__).parents[2] / "shared" / "real"))
    if not directory.is_dir():
        pytest.skip("no third-party data: set TIDYGYM_REAL_DATA to its directory")
    return directory


@pytest.fixture
def make_env():
    envs = []

    def make_env(name, **options):
        envs.append(gym.make(f"tidygym/{name}-v0", **options))
        return envs[-1]

    yield make_env
    for env in envs:
        env.close()


@pytest.fixture
def run_cli(capfd):
    """Run a command with --json, and return its exit status, its JSON and its standard error."""

    def run_command(*arguments):
        status = main([*map(str, arguments), "--json"])
        stdout, stderr = capfd.readouterr()
        return status, json.loads(stdout), stderr

    return run_command


@pytest.fixture(scope="session")
def export_mesh():
    """Write a procedural shape as a user's mesh file."""

    def export_mesh(category, path, index=3, matrix=None):
        mesh = build_procedural_shape(category, "val", index).mesh
        exported = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        (exported if matrix is None else exported.apply_transform(matrix)).export(
            path, path.suffix[1:].lower()
        )
        return path

    return export_mesh
