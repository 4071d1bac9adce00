"""Appearance features of image regions, from the ResNet-50 of a network that was trained on everyday photos."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from tidygym.geometry import Array
from tidygym.perception.onnx_model import OnnxModel

BACKBONE_PATH = Path(__file__).with_name("photo_backbone.onnx")
BACKBONE_FORMAT = "tidygym photo backbone 1"


@cache
def _load_backbone() -> OnnxModel:
    return OnnxModel(BACKBONE_PATH, BACKBONE_FORMAT)


def compute_feature_maps(rgb: Array) -> list[Array]:
    """Return the feature maps (C, rows, columns) of `rgb` (H, W, 3) at strides 8, 16 and 32."""
    return [features[0] for features in _load_backbone()(np.ascontiguousarray(rgb[None]))]


def pool_features(feature_maps: Sequence[Array], masks: Sequence[Array]) -> Array:
    """Return a row for each of `masks` (H, W): the mean of each feature map within it, as a unit vector."""
    pooled = []
    for features in feature_maps:
        size = features.shape[:0:-1]
        weights = [cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) for mask in masks]
        sums = np.reshape(weights, (len(masks), size[0] * size[1])) @ features.reshape(len(features), -1).T
        # The square root stops a few strong channels from dominating.
        pooled.append(np.sqrt(sums / (sums.sum(axis=1, keepdims=True) + 1e-9)))
    return np.hstack(pooled, dtype=np.float32)
