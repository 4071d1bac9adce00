"""An object detector that runs a trained SSD, YOLOv5, FCN, SegNet or FRRN."""

from dataclasses import replace
from pathlib import Path

import cv2
import torch

from tidygym.camera import Frame
from tidygym.perception.baseline_network import load_network
from tidygym.perception.objects.detections import ObjectDetections
from tidygym.perception.objects.networks import IMAGE_NETWORKS
from tidygym.perception.objects.resizing import resize_to_working_size


class BaselineDetector:
    """A `Detector` that ignores depth, and uses the GPU if one is available."""

    def __init__(self, path: Path) -> None:
        self._network = load_network(path, IMAGE_NETWORKS)
        self._network.to(memory_format=torch.channels_last)
        self.classes, self.training_items = self._network.spec.classes, self._network.training_items

    @torch.inference_mode()
    def __call__(self, frame: Frame) -> ObjectDetections:
        frame.check_images()
        network, rgb = self._network, resize_to_working_size(frame).rgb
        height, width = rgb.shape[:2]
        rgb = cv2.resize(rgb, network.compute_input_size(width, height), interpolation=cv2.INTER_AREA)
        candidates = network.decode_candidates(
            network(network.convert_to_tensors(rgb[None])), (width, height)
        )
        size = (frame.intrinsics.width, frame.intrinsics.height)
        return replace(candidates.create_detections(self.classes, size, 1), has_masks=network.predicts_masks)
