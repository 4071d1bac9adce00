"""Train the paper's five-class relation network."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tidygym.assets.materials import Rng
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.io.parallel import run_jobs, split_range
from tidygym.perception.backbones import add_input_channels, create_backbone, freeze_backbone
from tidygym.perception.changes.move import CONTAINER_CATEGORIES
from tidygym.perception.changes.paper import CROP_SIZE, FORMAT, RELATIONS, encode_box_pair
from tidygym.perception.image_normalization import normalize_rgb
from tidygym.perception.onnx_model import TRAINING_ITEMS_KEY
from tidygym.perception.rectangles import compute_iou_matrix
from tidygym.sample import Instance, Sample
from tidygym.training import onnx_files
from tidygym.training.loop import TrainingRun, collate_batch, create_autocast, fit, select_device

_BATCH_SIZE, _LEARNING_RATE = 32, 1e-3
_SCENES_PER_JOB = 50

RelationExample = tuple[Array, int]
"""A crop (H, W, 5) of RGB and two box masks, and the index of its relation."""


class _RelationNetwork(nn.Module):
    """A backbone with two additional mask channels, followed by one linear layer."""

    def __init__(self, backbone_name: str) -> None:
        super().__init__()
        self.backbone = create_backbone(backbone_name, pretrained=True)
        add_input_channels(self.backbone, 2)
        self.out = nn.Linear(4 * self.backbone.feature_info.channels()[-1], len(RELATIONS))

    def forward(self, crops: Tensor) -> Tensor:
        # Scale the masks to ±2, because the weights of their channels are initialised to zero.
        image = torch.cat([normalize_rgb(crops[..., :3]), 4 * crops[..., 3:].float() - 2], -1)
        features = self.backbone(image.permute(0, 3, 1, 2))[-1]
        logits: Tensor = self.out(nn.functional.adaptive_avg_pool2d(features, 2).flatten(1))
        return logits


def train_relations(
    data: Iterable[Sample], scene_count: int, backbone_name: str, seed: int, run: TrainingRun
) -> tuple[Path, dict[str, float]]:
    """Train on `data` and `scene_count` generated scenes. Return the model path and the last logged metrics."""
    torch.manual_seed(seed)
    device = select_device()
    network = _RelationNetwork(backbone_name).to(device)
    index_ranges = split_range(range(scene_count), _SCENES_PER_JOB)
    examples = [example for sample in data for example in _extract_examples(sample)]
    examples += [
        example for result in run_jobs(partial(_generate_examples, seed), index_ranges) for example in result
    ]
    if not examples:
        raise InputError("the training data has no pair of objects with overlapping boxes")

    def compute_losses(step_index: int, rng: Rng) -> dict[str, Tensor]:
        batch = [
            _augment_example(examples[index], rng) for index in rng.integers(len(examples), size=_BATCH_SIZE)
        ]
        crops, labels = collate_batch(batch, device)
        with create_autocast(device):
            return {"relation": nn.functional.cross_entropy(network(crops).float(), labels)}

    learning_rate = _LEARNING_RATE if backbone_name.endswith("half") else _LEARNING_RATE / 5
    metrics = fit(network, compute_losses, learning_rate, seed, run)
    freeze_backbone(network.backbone)
    example_inputs = (torch.zeros(1, CROP_SIZE, CROP_SIZE, 5, dtype=torch.uint8),)
    model_path = run.output_directory / "model.onnx"
    metadata = {"format": FORMAT, "backbone": backbone_name, TRAINING_ITEMS_KEY: run.training_items}
    onnx_files.export_network(network, example_inputs, model_path, metadata)
    return model_path, metrics


def _generate_examples(seed: int, indices: range) -> list[RelationExample]:
    source = Source(Settings("pairs", seed, "train", variety=60))
    return [example for index in indices for sample in source[index] for example in _extract_examples(sample)]


def _extract_examples(sample: Sample) -> Iterator[RelationExample]:
    for first, second in combinations(sample.objects, 2):
        boxes = np.array([first.box, second.box], float)
        if compute_iou_matrix(*boxes).item():
            label = next(
                (
                    2 * (lower.category not in CONTAINER_CATEGORIES) + order
                    for order, (upper, lower) in enumerate(((first, second), (second, first)))
                    if _is_supported_by(upper, lower, sample)
                ),
                RELATIONS.index("unrelated"),
            )
            yield encode_box_pair(sample.frame.rgb, *boxes), label


def _is_supported_by(upper: Instance, lower: Instance, sample: Sample) -> bool:
    """Return whether `lower` supports `upper`, from `sample.moves` if `upper` moved, otherwise from the 3D boxes."""
    for move in sample.moves:
        if move.object == upper.id:
            return lower.id == (move.target if sample.view else move.source)
    if upper.bounds is None or lower.bounds is None or upper.bounds.bottom_z < lower.bounds.bottom_z + 0.002:
        return False
    return bool(lower.bounds.contains_points(np.append(upper.bounds.center[:2], lower.bounds.center[2])))


def _augment_example(example: RelationExample, rng: np.random.Generator) -> RelationExample:
    """Randomly mirror the crop, permute its colour channels and swap its two objects."""
    (crop, label), swap_objects = example, rng.random() < 0.5
    channels = [*rng.permutation(3), *((4, 3) if swap_objects else (3, 4))]
    if swap_objects and RELATIONS[label] != "unrelated":
        label ^= 1
    return crop[:, :: rng.choice([-1, 1]), channels], label
