"""Train the default storage detector."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from tidygym.assets.materials import Rng
from tidygym.datasets.labelled_scans import LabelledScanDataset
from tidygym.errors import InputError
from tidygym.io.parallel import run_jobs, split_range
from tidygym.perception.onnx_model import TRAINING_ITEMS_KEY, OnnxModel
from tidygym.perception.storage.dense import FORMAT
from tidygym.perception.storage.encoding import COLUMN_COUNT, INPUT_CHANNEL_COUNT, ROW_COUNT
from tidygym.training import onnx_files, storage_examples
from tidygym.training.dense_network import DenseNetwork, compute_dense_loss
from tidygym.training.layers import fuse_batch_norms
from tidygym.training.loop import TrainingRun, collate_batch, create_autocast, fit, select_device
from tidygym.training.storage_examples import StorageExample

_BATCH_SIZE, _FINE_TUNING_BATCH_SIZE = 32, 16
_LEARNING_RATE, _FINE_TUNING_LEARNING_RATE = 3e-3, 1e-4
_SCENES_PER_JOB = 100


def train_dense(
    data: LabelledScanDataset | None,
    scene_count: int,
    initial_model: Path | None,
    learning_rate: float | None,
    seed: int,
    run: TrainingRun,
) -> tuple[Path, dict[str, float]]:
    """Train on `data` and `scene_count` generated scenes. Return the model path and the last logged metrics.

    `initial_model` is an ONNX file to fine-tune. If both data sources are given, each supplies half of every
    batch, so that a few real frames are neither under-represented nor overfitted.
    """
    torch.manual_seed(seed)
    device = select_device()
    network = (load_network(initial_model) if initial_model else DenseNetwork()).to(device)
    pools = [_load_examples(data)] if data else []
    index_ranges = split_range(range(scene_count), _SCENES_PER_JOB)
    if scene_count:
        results = run_jobs(partial(storage_examples.generate_examples, seed), index_ranges)
        pools.append([example for result in results for example in result])

    examples_per_pool = (_FINE_TUNING_BATCH_SIZE if initial_model else _BATCH_SIZE) // len(pools)

    def compute_losses(step_index: int, rng: Rng) -> dict[str, Tensor]:
        batch = [pool[index] for pool in pools for index in rng.integers(len(pool), size=examples_per_pool)]
        features, targets = collate_batch(
            (storage_examples.augment_example(example, rng) for example in batch), device
        )
        with create_autocast(device):
            outputs = network(features)
        return compute_dense_loss(outputs, targets)

    default_learning_rate = _FINE_TUNING_LEARNING_RATE if initial_model else _LEARNING_RATE
    metrics = fit(network, compute_losses, learning_rate or default_learning_rate, seed, run)
    fuse_batch_norms(network)
    example_inputs = (torch.zeros(1, ROW_COUNT, COLUMN_COUNT, INPUT_CHANNEL_COUNT),)
    metadata = {"format": FORMAT, TRAINING_ITEMS_KEY: run.training_items}
    onnx_files.export_network(network, example_inputs, run.output_directory / "model.onnx", metadata)
    return run.output_directory / "model.onnx", metrics


def load_network(path: Path) -> DenseNetwork:
    network = DenseNetwork()
    fuse_batch_norms(network)
    network.load_state_dict(onnx_files.read_state_dict(OnnxModel(path, FORMAT).path))
    return network


def _load_examples(data: LabelledScanDataset) -> list[StorageExample]:
    examples, class_names = [], set[str]()
    for labelled_scan in data:
        class_names |= {name for _, name in labelled_scan.boxes}
        examples.append(StorageExample.from_scan(labelled_scan))
    if len(class_names) != 1:
        raise InputError(
            f"the default detector supports one class, but the data has {len(class_names)}; try --model votenet"
        )
    return examples
