"""Train SSD, YOLOv5, FCN, SegNet or FRRN on labelled images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from tidygym.assets.materials import Rng
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.perception.baseline_network import NetworkSpec, select_accelerator
from tidygym.perception.objects.networks import IMAGE_NETWORKS
from tidygym.perception.objects.networks.image_network import ImageNetwork
from tidygym.perception.objects.networks.segmentation_network import IGNORED_LABEL
from tidygym.perception.objects.resizing import resize_to_working_size
from tidygym.sample import Sample
from tidygym.training.baselines import pad_boxes, train_baseline
from tidygym.training.loop import TrainingRun
from tidygym.training.objects.examples import UNKNOWN_LABEL, ObjectExample
from tidygym.training.objects.mosaics import ImageExample, MosaicSampler, map_examples_to_file

_GPU_BATCH_FACTOR = 4  # a small network's batch does not occupy a GPU


def train_image_network(
    samples: Sequence[Sample], spec: NetworkSpec, seed: int, run: TrainingRun
) -> tuple[Path, dict[str, float]]:
    """Train the network of `spec` on the classes of `samples`. Return the model path and the last logged metrics."""
    names = {item.category for sample in samples for item in sample.labelled_boxes} - {"object"}
    if IMAGE_NETWORKS[spec.name].predicts_masks and len(names) >= UNKNOWN_LABEL:
        raise InputError(f"the training data has {len(names)} classes; {spec.name} takes {UNKNOWN_LABEL - 1}")
    torch.manual_seed(seed)
    network = IMAGE_NETWORKS[spec.name](replace(spec, classes=["object", *sorted(names)]))
    network.to(memory_format=torch.channels_last)
    examples = map_examples_to_file(
        (create_example(sample, network) for sample in samples), run.output_directory
    )
    sampler = MosaicSampler(examples, network.config.crop_size)
    if spec.size == "small" and select_accelerator().type != "cpu":
        network.batch_size *= _GPU_BATCH_FACTOR

    def sample_batch(rng: Rng) -> list[Any]:
        rgb, labels, box_lists = sampler.sample_mosaics(network.batch_size, rng)
        return [rgb, labels if network.predicts_masks else pad_boxes(box_lists)]

    return train_baseline(network, sample_batch, seed, run)


def create_example(sample: Sample, network: ImageNetwork) -> ImageExample:
    """Return `sample` at the input size of `network`, with the labels that it predicts."""
    rgb, classes = resize_to_working_size(sample.frame).rgb, network.spec.classes
    size = network.compute_input_size(*rgb.shape[1::-1])
    boxes = np.reshape([(*item.box, classes.index(item.category)) for item in sample.labelled_boxes], (-1, 5))
    scales = np.divide(size, sample.frame.rgb.shape[1::-1])
    label_images = [
        cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT)
        for image in (_create_label_images(sample, classes) if network.predicts_masks else ())
    ]
    rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    return ImageExample([rgb, *label_images], boxes * (*scales, *scales, 1))


def _create_label_images(sample: Sample, classes: Sequence[str]) -> list[Array]:
    """Return the class and affordance images. Crowd regions and unlabelled affordances are ignored."""
    example = ObjectExample.from_sample(sample, classes)
    class_by_id = np.where(example.classes == UNKNOWN_LABEL, IGNORED_LABEL, example.classes + 1).astype(
        np.uint8
    )
    class_by_id[0] = 0
    affordances = np.where(example.affordances == UNKNOWN_LABEL, np.uint8(IGNORED_LABEL), example.affordances)
    return [class_by_id[example.instances], affordances]
