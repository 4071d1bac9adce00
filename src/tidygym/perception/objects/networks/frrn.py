"""FRRN A, from "Full-Resolution Residual Networks for Semantic Segmentation in Street Scenes"."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from tidygym.perception.baseline_network import NetworkSpec
from tidygym.perception.objects.networks.image_network import ImageConfig, create_conv_block
from tidygym.perception.objects.networks.segmentation_network import SegmentationNetwork, create_strided_stem


@dataclass(frozen=True)
class _Layout:
    """`residual_count` units precede and follow the `stages`, which each have a stride, a width and a unit count."""

    width: int
    head_width: int
    residual_count: int
    stream_width: int
    stages: tuple[tuple[int, int, int], ...]


_LAYOUTS = {
    "paper": _Layout(
        48,
        48,
        3,
        32,
        ((2, 96, 3), (4, 192, 4), (8, 384, 2), (16, 384, 2), (8, 192, 2), (4, 192, 2), (2, 96, 2)),
    ),
    "small": _Layout(
        16, 32, 0, 16, ((2, 24, 1), (4, 48, 1), (8, 80, 1), (16, 96, 1), (8, 64, 1), (4, 48, 1), (2, 24, 1))
    ),
}


class _ResidualUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(create_conv_block(width, width), create_conv_block(width, width)[:-1])

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class _FullResolutionUnit(nn.Module):
    """Reads the pooled features and the full-resolution stream, and adds a residual to the stream."""

    def __init__(self, stride: int, input_width: int, width: int, stream_width: int) -> None:
        super().__init__()
        self.stride, self.projection = stride, nn.Conv2d(width, stream_width, 1)
        self.layers = nn.Sequential(
            create_conv_block(input_width + stream_width, width), create_conv_block(width, width)
        )

    def forward(self, features: Tensor, stream: Tensor) -> tuple[Tensor, Tensor]:
        pooled_stream = functional.max_pool2d(stream, self.stride)
        if features.shape[2] > pooled_stream.shape[2]:
            features = functional.max_pool2d(features, 2)
        elif features.shape[2] < pooled_stream.shape[2]:
            features = functional.interpolate(features, scale_factor=2, mode="bilinear")
        features = self.layers(torch.cat([features, pooled_stream], 1))
        return features, stream + functional.interpolate(self.projection(features), scale_factor=self.stride)


class Frrn(SegmentationNetwork):
    """The stream of the small size has half the input's resolution."""

    configs: ClassVar = {"paper": ImageConfig(1, 384, 4, 1e-3), "small": ImageConfig(0.75, 256, 2, 8e-3)}

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        layout = _LAYOUTS[spec.size]
        width, unit_count = layout.width, layout.residual_count
        self.stem = nn.Sequential(
            create_conv_block(3, width, 5) if spec.size == "paper" else create_strided_stem(width),
            *(_ResidualUnit(width) for _ in range(unit_count)),
        )
        self.split, self.units, input_width = nn.Conv2d(width, layout.stream_width, 1), nn.ModuleList(), width
        for stride, stage_width, count in layout.stages:
            for _ in range(count):
                self.units.append(_FullResolutionUnit(stride, input_width, stage_width, layout.stream_width))
                input_width = stage_width
        self.merge = nn.Sequential(
            create_conv_block(input_width + layout.stream_width, layout.head_width, 1),
            *(_ResidualUnit(layout.head_width) for _ in range(unit_count)),
        )
        self.out = nn.Conv2d(layout.head_width, self.output_width, 1)

    def run_layers(self, images: Tensor) -> Tensor:
        stream = self.split(features := self.stem(images))
        for unit in self.units:
            features, stream = unit(features, stream)
        features = functional.interpolate(features, stream.shape[2:], mode="bilinear")
        return self.out(self.merge(torch.cat([features, stream], 1)))
