"""FCN-8s, from "Fully Convolutional Networks for Semantic Segmentation"."""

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

_POOL3_END, _POOL4_END = 17, 24  # indices in VGG16's layers
_SMALL_WIDTHS = (32, 64, 96, 96)  # of the sums at strides 4 to 32


class Fcn(SegmentationNetwork):
    """Upsamples and sums the scores of several strides: 8, 16 and 32 of VGG16, or 4 to 32 of a MobileNet.

    In the small size the scores are hidden features, and a convolution follows each sum. The first layers of a
    MobileNet are too shallow to give class scores.
    """

    configs: ClassVar = {"paper": ImageConfig(1, 384, 8, 1e-4), "small": ImageConfig(0.75, 256, 4, 8e-3)}

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        create_stages = _create_vgg_stages if spec.size == "paper" else create_mobilenet_stages
        input_widths, stages = zip(*create_stages(spec.is_pretrained), strict=True)
        self.stages = nn.ModuleList(stages)
        if spec.size == "paper":
            self.scores = nn.ModuleList(nn.Conv2d(width, self.output_width, 1) for width in input_widths)
            self.refinements = nn.ModuleList(nn.Identity() for _ in stages[1:])
            self.out: nn.Module = nn.Upsample(scale_factor=8, mode="bilinear")
            return
        output_widths = (_SMALL_WIDTHS[0], *_SMALL_WIDTHS[:-2])
        self.scores = nn.ModuleList(
            create_conv_block(*widths, 1)[:-1] for widths in zip(input_widths, _SMALL_WIDTHS, strict=True)
        )
        self.refinements = nn.ModuleList(
            map(create_conv_block, _SMALL_WIDTHS[:-1], output_widths, strict=True)
        )
        self.coarse_out = nn.Conv2d(output_widths[-1], self.output_width, 1)
        self.out = nn.ConvTranspose2d(
            output_widths[0], self.output_width, 4 // OUTPUT_STRIDE, 4 // OUTPUT_STRIDE
        )

    def run_layers(self, images: Tensor) -> Tensor:
        features, levels = images, []
        for stage, score in zip(self.stages, self.scores, strict=True):
            levels.append(score(features := stage(features)))
        sums = [levels.pop()]
        for level, refine in zip(levels[::-1], self.refinements[::-1], strict=True):
            sums.append(refine(level + functional.interpolate(sums[-1], level.shape[2:], mode="bilinear")))
        logits = self.out(sums[-1])
        if self.spec.size == "paper":
            return logits
        return logits + functional.interpolate(self.coarse_out(sums[1]), logits.shape[2:], mode="bilinear")


def _create_vgg_stages(is_pretrained: bool) -> list[tuple[int, nn.Module]]:
    vgg: Any = create_classifier("vgg16.tv_in1k", pretrained=is_pretrained)
    layers, classifier = vgg.features, vgg.pre_logits  # timm's classifier is convolutional already
    classifier.fc1.padding = (3, 3)
    last_stage = nn.Sequential(
        *layers[_POOL4_END:], classifier.fc1, nn.ReLU(), nn.Dropout(), classifier.fc2, nn.ReLU(), nn.Dropout()
    )
    return [(256, layers[:_POOL3_END]), (512, layers[_POOL3_END:_POOL4_END]), (4096, last_stage)]
