"""SegNet, from "SegNet: A Deep Convolutional Encoder-Decoder Architecture for Image Segmentation"."""

from itertools import pairwise
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from tidygym.perception.backbones import create_classifier
from tidygym.perception.baseline_network import NetworkSpec
from tidygym.perception.objects.networks.image_network import (
    ImageConfig,
    create_conv_block,
    create_mobilenet_stages,
)
from tidygym.perception.objects.networks.segmentation_network import OUTPUT_STRIDE, SegmentationNetwork

_VGG_WIDTHS = ((64,) * 2, (128,) * 2, (256,) * 3, (512,) * 3, (512,) * 3)


class SegNet(SegmentationNetwork):
    """The decoder has no skip connections, and upsamples to the positions that max pooling selected in the encoder.

    The encoder is VGG16, or for the small size a MobileNet. That has strides of its own, so only the indices of
    its pooling are used.
    """

    configs: ClassVar = {"paper": ImageConfig(1, 384, 8, 2e-4), "small": ImageConfig(0.75, 256, 2, 5e-3)}

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        self.out = self._add_vgg_stages() if spec.size == "paper" else self._add_mobilenet_stages()

    def _add_mobilenet_stages(self) -> nn.Module:
        """Fill the encoder and the decoder, and return the output layer."""
        widths, stages = zip(*create_mobilenet_stages(self.spec.is_pretrained), strict=True)
        self.encoder.extend(stages)
        self.decoder.append(create_conv_block(widths[-1], widths[-2], 1))
        self.decoder.extend(_create_stage(*pair) for pair in pairwise(widths[2::-1]))
        self.decoder.append(_create_stage(*[widths[0]] * 3))
        return nn.ConvTranspose2d(widths[0], self.output_width, 4 // OUTPUT_STRIDE, 4 // OUTPUT_STRIDE)

    def _add_vgg_stages(self) -> nn.Module:
        """Fill the encoder and the decoder, and return the output layer, which mirrors the first convolution."""
        input_width = 3
        for widths in _VGG_WIDTHS:
            self.encoder.append(_create_stage(input_width, *widths))
            self.decoder.insert(0, _create_stage(*widths, *[input_width] * bool(self.decoder)))
            input_width = widths[-1]
        if self.spec.is_pretrained:
            self._load_vgg_weights()
        return nn.Conv2d(_VGG_WIDTHS[0][0], self.output_width, 3, padding=1)

    def _load_vgg_weights(self) -> None:
        vgg: Any = create_classifier("vgg16_bn.tv_in1k", pretrained=True)
        layers = (
            [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
            for network in (vgg.features, self.encoder)
        )
        for source, target in zip(*layers, strict=True):
            # Batch norm cancels the convolutions' biases.
            target.load_state_dict(source.state_dict(), strict=False)

    def run_layers(self, images: Tensor) -> Tensor:
        features, pooling_indices, is_strided = images, [], self.spec.size == "small"
        for stage in self.encoder[: -1 if is_strided else None]:
            pooled, indices = functional.max_pool2d(features := stage(features), 2, return_indices=True)
            features = features if is_strided else pooled
            pooling_indices.append(indices)
        if is_strided:
            features = self.decoder[0](self.encoder[-1](features))
        for stage in self.decoder[int(is_strided) :]:
            features = stage(functional.max_unpool2d(features, pooling_indices.pop(), (2, 2)))
        return self.out(features)


def _create_stage(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(create_conv_block(*pair) for pair in pairwise(widths)))
