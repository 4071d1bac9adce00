"""A storage detector that runs a trained VoteNet, RSFF-Net or FCAF3D."""

from pathlib import Path

import numpy as np
import torch

from tidygym.camera import compute_level_from_camera
from tidygym.geometry import Box, invert_transform, transform_points
from tidygym.perception.baseline_network import load_network
from tidygym.perception.scan import Scan
from tidygym.perception.storage.detector import Proposal, suppress_overlaps
from tidygym.perception.storage.networks import POINT_NETWORKS
from tidygym.perception.storage.networks.point_network import sample_cloud


class PointDetector:
    """A `StorageDetector` that uses the GPU if one is available."""

    def __init__(self, path: Path) -> None:
        self._network = load_network(path, POINT_NETWORKS)
        self.classes = tuple(self._network.spec.classes)

    @torch.inference_mode()
    def __call__(self, scan: Scan, min_score: float) -> list[Proposal]:
        network, level_from_camera = self._network, compute_level_from_camera(scan.world_from_camera[2, :3])
        points = transform_points(level_from_camera, scan.points)
        inputs = network.prepare_inputs(
            sample_cloud(points, network.point_count, np.random.default_rng(0))[None]
        )
        boxes, class_scores = network.decode_boxes(network(network.convert_to_tensors(inputs)))
        scores, labels = class_scores.max(1)
        world_from_level = scan.world_from_camera @ invert_transform(level_from_camera)
        return suppress_overlaps(
            [
                Proposal(
                    Box(np.array(box[:3]), np.array(box[3:6]), box[6]).apply_transform(world_from_level),
                    *rest,
                )
                for box, *rest in zip(boxes.tolist(), scores.tolist(), labels.tolist(), strict=True)
                if rest[0] >= min_score
            ]
        )
