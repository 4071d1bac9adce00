"""Train the object network from the pretrained encoder, or fine-tune the shipped weights."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tidygym.assets.catalog import Catalog
from tidygym.assets.decoration import ImageLibrary
from tidygym.assets.materials import Rng
from tidygym.geometry import Array
from tidygym.io.digests import format_digests
from tidygym.perception.backbones import create_backbone
from tidygym.perception.objects.encoding import (
    DEPTH_FEATURE_COUNT,
    FORMAT,
    INPUT_SIZE_MULTIPLE,
    compute_depth_features,
)
from tidygym.perception.onnx_model import TRAINING_ITEMS_KEY, OnnxModel
from tidygym.sample import Sample
from tidygym.shape import CATEGORIES
from tidygym.training import onnx_files
from tidygym.training.loop import TrainingRun, collate_batch, create_autocast, fit, select_device
from tidygym.training.objects import scenes
from tidygym.training.objects.calibration import calibrate_model
from tidygym.training.objects.color_augmentation import add_registration_error, augment_appearance
from tidygym.training.objects.examples import UNKNOWN_LABEL, ObjectExample, sample_crop
from tidygym.training.objects.loss import compute_object_loss, compute_targets
from tidygym.training.objects.network import ENCODER_NAME, ObjectNetwork

_LEARNING_RATE, _FINE_TUNING_LEARNING_RATE = 1.3e-3, 3e-4
_PIXELS_PER_BATCH = 340_000
_CROP_SIZES = (*[(160, 160)] * 3, *[(192, 192)] * 3, *[(256, 224)] * 3, (256, 320), (352, 224))
"""Small crops have a high object density. Large crops cover large objects and the statistics of full frames."""
_GENERATED_POOL_SIZE, _INITIAL_SCENE_COUNT = 400, 20
_STEPS_PER_SCENE = 2
_CALIBRATION_SCENES_PER_MINUTE, _MAX_CALIBRATION_SCENES = 10, 200
_USER_POOL_SIZE = 400
"""The maximum number of the user's images in memory."""
_TEXTURED_CLASSES = (UNKNOWN_LABEL, *map(CATEGORIES.index, ("object", "box", "book", "jar", "can", "packet")))


@dataclass(frozen=True)
class TrainingData:
    """`fraction` of each batch comes from `samples`, and the remainder from scenes of `catalog` and `images`."""

    samples: Sequence[Sample] = ()
    fraction: float = 0.0
    catalog: Catalog = Catalog()
    images: ImageLibrary = ImageLibrary()


def train_objects(
    data: TrainingData,
    initial_model: Path | None,
    seed: int,
    run: TrainingRun,
    learning_rate: float | None = None,
) -> tuple[Path, dict[str, float]]:
    """Train the object network, and return the model path and the last logged metrics.

    `initial_model` is an ONNX file to fine-tune. New categories in `data` are appended to its classes.
    """
    torch.manual_seed(seed)
    network, class_names = (
        load_network(initial_model)
        if initial_model
        else (ObjectNetwork(create_backbone(ENCODER_NAME, pretrained=True), len(CATEGORIES)), [*CATEGORIES])
    )
    user_names = sorted({instance.category for sample in data.samples for instance in sample.objects})
    new_names = [name for name in dict.fromkeys((*CATEGORIES, *user_names)) if name not in class_names]
    network.add_classes(len(new_names))
    class_names, device = class_names + new_names, select_device()
    network.to(device)
    sampler = _CropSampler(data, class_names, seed)

    def compute_losses(step_index: int, rng: Rng) -> dict[str, Tensor]:
        crops = sampler.sample_batch(step_index, rng)
        rgb, depth_features = collate_batch(((crop.rgb, _encode_crop_depth(crop)) for crop in crops), device)
        with create_autocast(device):
            return compute_object_loss(network, rgb, depth_features, compute_targets(crops, rng))

    default_rate = _FINE_TUNING_LEARNING_RATE if initial_model else _LEARNING_RATE
    metrics = fit(network, compute_losses, learning_rate or default_rate, seed, run)
    inherited_items = OnnxModel(initial_model, FORMAT).training_items if initial_model else None
    training_items = format_digests(f"{inherited_items or ''} {run.training_items}".split())
    export_network(network, class_names, training_items, run.output_directory / "model.onnx")
    if scene_count := int(min(_CALIBRATION_SCENES_PER_MINUTE * run.minutes, _MAX_CALIBRATION_SCENES)):
        calibrate_model(
            run.output_directory / "model.onnx", iter_validation_examples(data, seed, scene_count)
        )
    return run.output_directory / "model.onnx", metrics


def iter_validation_examples(data: TrainingData, seed: int, scene_count: int) -> Iterator[ObjectExample]:
    """Yield a view of each of `scene_count` new scenes, with shapes of the `val` split."""
    for index in range(scene_count):
        yield scenes.generate_examples(seed + 1, index, replace(data.catalog, split="val"), data.images)[0]


class _CropSampler:
    """Draws augmented crops from two pools of recent examples: the user's and generated ones."""

    def __init__(self, data: TrainingData, class_names: Sequence[str], seed: int) -> None:
        self._data, self._class_names, self._seed = data, class_names, seed
        self._generated_pool: deque[ObjectExample] = deque(maxlen=_GENERATED_POOL_SIZE)
        self._user_pool: deque[ObjectExample] = deque(maxlen=_USER_POOL_SIZE)
        self._load_order = cycle(np.random.default_rng(seed).permutation(len(data.samples)).tolist())

    def sample_batch(self, step_index: int, rng: Rng) -> list[ObjectExample]:
        self._refresh_pools(step_index)
        size, fraction = _CROP_SIZES[rng.integers(len(_CROP_SIZES))], self._data.fraction
        # Photos contain large objects, so sample them more often for large crops.
        size_weight = size[0] * size[1] / 45_000 if fraction < 0.5 else 1
        pools = [
            self._user_pool if rng.random() < fraction * size_weight else self._generated_pool
            for _ in range(_PIXELS_PER_BATCH // (size[0] * size[1]))
        ]
        return [self._sample_augmented_crop(pool[rng.integers(len(pool))], size, rng) for pool in pools]

    def _refresh_pools(self, step_index: int) -> None:
        data, is_first = self._data, not (self._generated_pool or self._user_pool)
        for index in range(_INITIAL_SCENE_COUNT if is_first else 1):
            if data.fraction < 1 and (is_first or step_index % _STEPS_PER_SCENE == 0):
                scene_index = step_index * _INITIAL_SCENE_COUNT + index
                self._generated_pool += scenes.generate_examples(
                    self._seed, scene_index, data.catalog, data.images
                )
            if len(self._user_pool) < len(data.samples):
                sample = data.samples[next(self._load_order)]
                self._user_pool.append(ObjectExample.from_sample(sample, self._class_names))

    def _sample_augmented_crop(
        self, example: ObjectExample, size: tuple[int, int], rng: Rng
    ) -> ObjectExample:
        crop = sample_crop(example, size, rng)
        is_augmented = rng.random() < example.augmentation_probability
        if is_augmented:
            crop = augment_appearance(crop, _TEXTURED_CLASSES, self._data.images.textures, rng)
        if crop.depth is None or rng.random() < 0.2:
            return replace(crop, depth=None)
        return add_registration_error(crop, rng) if is_augmented else crop


def _encode_crop_depth(crop: ObjectExample) -> Array:
    height, width = crop.instances.shape
    return (
        np.zeros((height // 2, width // 2, DEPTH_FEATURE_COUNT), np.float32)
        if crop.depth is None
        else compute_depth_features(crop.depth, crop.focal_length)
    )


def export_network(
    network: ObjectNetwork, class_names: Sequence[str], training_items: str, path: Path
) -> None:
    rows, columns = (torch.export.Dim(name, min=1, max=256) for name in ("rows", "columns"))
    dynamic_shapes = [
        {1: stride * rows, 2: stride * columns} for stride in (INPUT_SIZE_MULTIPLE, INPUT_SIZE_MULTIPLE // 2)
    ]
    example_inputs = (
        torch.zeros(1, 96, 128, 3, dtype=torch.uint8),
        torch.zeros(1, 48, 64, DEPTH_FEATURE_COUNT),
    )
    metadata = {
        "format": FORMAT,
        "classes": json.dumps(list(class_names)),
        TRAINING_ITEMS_KEY: training_items,
    }
    onnx_files.export_network(network, example_inputs, path, metadata, dynamic_shapes)


def load_network(path: Path) -> tuple[ObjectNetwork, list[str]]:
    """Return the network in an ONNX file and its class names."""
    model = OnnxModel(path, FORMAT)
    class_names = json.loads(model.metadata["classes"])
    network = ObjectNetwork(create_backbone(ENCODER_NAME, pretrained=False), len(class_names))
    network.load_state_dict(onnx_files.read_state_dict(model.path))
    return network, class_names
