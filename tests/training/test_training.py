import json
import sys
from itertools import count

import numpy as np
import pytest
import torch

from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.perception.storage.dense import WEIGHTS_PATH, DenseDetector
from tidygym.training import loop, storage, storage_examples


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    settings = Settings("storage", seed=2, kind="paper", split="train", image_size=(320, 240))
    generate_dataset(settings, 2, ["native", "votenet"], directory, jobs=1)
    return directory


@pytest.fixture(autouse=True)
def _fake_clock(monkeypatch):
    """Advance time by 0.5 s per call, so that one minute is 60 training steps on any machine. Use small batches."""
    ticks = count()
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks) / 2)}))
    monkeypatch.setattr(loop.TrainingRun, "checkpoint_interval", 10)
    monkeypatch.setattr(storage, "_BATCH_SIZE", 2)


def read_total_losses(directory):
    entries = [json.loads(line) for line in (directory / "log.jsonl").read_text().splitlines()]
    return [
        sum(value for name, value in entry.items() if name not in ("steps", "seconds")) for entry in entries
    ]


def test_dense_network_learns_and_resumes_after_interruption(
    run_cli, dataset_directory, tmp_path, monkeypatch
):
    command = ("train", "storage", "--data", dataset_directory, "--out", tmp_path, "--minutes", 1)
    call_counter = count(1)
    update_parameters = loop._update_parameters

    def update_or_fail(*arguments):
        if next(call_counter) == 25:
            raise OSError("simulated I/O failure")
        update_parameters(*arguments)

    monkeypatch.setattr(loop, "_update_parameters", update_or_fail)
    assert run_cli(*command)[0] == 2 and len(read_total_losses(tmp_path)) == 2
    assert "other settings" in run_cli(*command, "--seed", 1)[2]
    status, result, _ = run_cli(*command)
    assert status == 0 and result["steps"] == 60 and next(call_counter) == 66
    _, scores, _ = run_cli(
        "score",
        "storage",
        dataset_directory,
        "--split",
        "train",
        "--model",
        tmp_path,
        "--out",
        tmp_path / "pr.png",
    )
    assert scores["ap_25"] > 0.5 and (tmp_path / "pr.png").exists()
    assert (
        "trained on all 2"
        in run_cli("score", "storage", dataset_directory, "--split", "all", "--model", tmp_path)[2]
    )


def test_fine_tuning_initializes_from_shipped_weights(run_cli, dataset_directory, tmp_path):
    assert (
        run_cli(
            "train",
            "storage",
            "--fine-tune",
            "--data",
            dataset_directory,
            "--scenes",
            4,
            "--out",
            tmp_path,
            "--minutes",
            0.05,
        )[0]
        == 0
    )
    assert (
        run_cli("score", "storage", dataset_directory / "votenet", "--split", "train", "--model", tmp_path)[
            1
        ]["ap_50"]
        > 0.7
    )
    assert (tmp_path / "model.onnx").read_bytes() != WEIGHTS_PATH.read_bytes()


def test_dense_network_outputs_match_in_torch_and_onnx_runtime():
    features = storage_examples.augment_example(
        storage_examples.generate_examples(0, range(1))[0], np.random.default_rng(0)
    )[0][None]
    expected = storage.load_network(WEIGHTS_PATH)(torch.from_numpy(features)).detach().numpy()
    assert np.allclose(DenseDetector().model(features)[0], expected, atol=1e-3)
    assert b".py" not in WEIGHTS_PATH.read_bytes()[:200_000] + WEIGHTS_PATH.read_bytes()[-5000:]


def test_missing_torch_error_names_learn_extra(run_cli, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "tidygym.training.loop")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert 'pip install ".[learn]"' in run_cli("train", "storage", "--out", tmp_path)[2]
