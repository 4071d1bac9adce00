"""Train VoteNet, RSFF-Net or FCAF3D on 3D boxes of arbitrary classes."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tidygym.assets.materials import Rng
from tidygym.camera import compute_level_from_camera
from tidygym.datasets.labelled_scans import LabelledScan, LabelledScanDataset
from tidygym.errors import InputError
from tidygym.geometry import Array, Box, invert_transform, make_transform, transform_points
from tidygym.perception.baseline_network import NetworkSpec
from tidygym.perception.storage.networks import POINT_NETWORKS
from tidygym.perception.storage.networks.point_network import sample_cloud
from tidygym.training.baselines import pad_boxes, train_baseline
from tidygym.training.loop import TrainingRun

_MAX_POINTS_PER_SCAN = {"small": 20_000, "paper": 50_000}
_MAX_YAW, _MAX_SCALE_CHANGE = math.radians(30), 0.1  # of the augmentation, as for VoteNet on SUN RGB-D


def train_points(
    data: LabelledScanDataset, spec: NetworkSpec, seed: int, run: TrainingRun
) -> tuple[Path, dict[str, float]]:
    """Train the network of `spec` on the classes of `data`. Return the model path and the last logged metrics."""
    rng, class_indices = np.random.default_rng(seed), dict[str, int]()
    examples = [
        _create_example(item, _MAX_POINTS_PER_SCAN[spec.size], class_indices, rng)
        for item in data
        if not item.scan.is_empty
    ]
    if not class_indices:
        raise InputError("the training data has no boxes")
    torch.manual_seed(seed)
    network = POINT_NETWORKS[spec.name](replace(spec, classes=[*class_indices]))
    network.initialize_from_boxes(np.concatenate([boxes for _, boxes in examples]))

    def sample_batch(rng: Rng) -> list[Any]:
        selected = [examples[index] for index in rng.integers(len(examples), size=network.batch_size)]
        batch = [augment_example(points, boxes, network.point_count, rng) for points, boxes in selected]
        clouds, boxes = zip(*batch, strict=True)
        return [network.prepare_inputs(np.stack(clouds)), pad_boxes(boxes)]

    return train_baseline(network, sample_batch, seed, run)


def _create_example(
    labelled_scan: LabelledScan, max_point_count: int, class_indices: dict[str, int], rng: Rng
) -> tuple[Array, Array]:
    """Return points and boxes (K, 8) in the gravity-aligned camera frame. Extends `class_indices`."""
    scan = labelled_scan.scan
    level_from_camera = compute_level_from_camera(scan.world_from_camera[2, :3])
    level_from_world = level_from_camera @ invert_transform(scan.world_from_camera)
    rows = []
    for world_box, name in labelled_scan.boxes:
        box = world_box.apply_transform(level_from_world)
        box = orient_volume(box) if name == "storage" else box
        rows.append([*box.center, *box.size, box.yaw, class_indices.setdefault(name, len(class_indices))])
    points = scan.points[rng.permutation(len(scan.points))[:max_point_count]]
    return transform_points(level_from_camera, points).astype(np.float32), np.reshape(rows, (-1, 8))


def orient_volume(box: Box) -> Box:
    """Return the same volume, with its longer side along x and with +y pointing away from the origin.

    A label may have any quarter turn. With contradictory targets, a network would average width and depth.
    """
    if box.size[0] < box.size[1]:
        box = Box(box.center, box.size[[1, 0, 2]], box.yaw + math.pi / 2)
    return box if box.pose[:3, 1] @ box.center >= 0 else replace(box, yaw=box.yaw + math.pi)


def augment_example(points: Array, boxes: Array, point_count: int, rng: Rng) -> tuple[Array, Array]:
    """Return a cloud (`point_count`, 4) and its `boxes`, randomly mirrored, rotated about z and scaled."""
    mirror_sign, yaw = rng.choice([-1, 1]), rng.uniform(-_MAX_YAW, _MAX_YAW)
    scale = 1 + rng.uniform(-_MAX_SCALE_CHANGE, _MAX_SCALE_CHANGE)
    matrix = (make_transform(yaw=yaw)[:3, :3] * (mirror_sign, 1, 1) * scale).T.astype(np.float32)
    columns = [boxes[:, :3] @ matrix, scale * boxes[:, 3:6], mirror_sign * boxes[:, 6] + yaw, boxes[:, 7]]
    return sample_cloud(points @ matrix, point_count, rng), np.column_stack(columns)
