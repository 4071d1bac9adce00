"""The input scaling of networks that were pretrained on ImageNet."""

import torch
from torch import Tensor

_IMAGENET_MEAN, _IMAGENET_STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
"""Rounded values on the scale 0 to 255, with which the shipped weights were trained."""


def normalize_rgb(rgb: Tensor) -> Tensor:
    """Standardise pixels (..., 3 K) in the range 0 to 255 with the ImageNet statistics.

    ONNX Runtime is several times faster with a long last axis than with K = 1.
    """
    mean, std = (
        torch.tensor(values * (rgb.shape[-1] // 3), device=rgb.device)
        for values in (_IMAGENET_MEAN, _IMAGENET_STD)
    )
    return (rgb.float() - mean) / std
