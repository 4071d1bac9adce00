"""The interface of the networks that detect objects in a colour image, and their basic layer."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tidygym.perception.backbones import create_classifier
from tidygym.perception.baseline_network import BaselineNetwork, NetworkSpec
from tidygym.perception.image_normalization import normalize_rgb
from tidygym.perception.objects.detections import Candidates

_SIZE_MULTIPLE = 32  # pixels; the coarsest stride
_PRETRAINED_WEIGHT_GAIN = 16
"""Batch norm cancels this factor, so it divides the kernels' learning rate. The new layers' rate would erase them."""


@dataclass(frozen=True)
class ImageConfig:
    """The input is `scale` times the working size. A training batch has `batch_size` squares of `crop_size` pixels."""

    scale: float
    crop_size: int
    batch_size: int
    learning_rate: float


class ImageNetwork(BaselineNetwork):
    """If `predicts_masks`, the targets are (B, H, W, 2) class and affordance labels, where class 0 is the background.

    Otherwise they are (B, K, 5): x0, y0, x1, y1 in pixels, and the class index. Rows of zeros are padding.
    """

    configs: ClassVar[dict[str, ImageConfig]]
    predicts_masks: ClassVar[bool]

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.config = self.configs[spec.size]
        self.batch_size, self.learning_rate = self.config.batch_size, self.config.learning_rate

    def compute_input_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the size to which an image of this working size is resized."""
        columns, rows = (max(round(self.config.scale * side / _SIZE_MULTIPLE), 1) for side in (width, height))
        return _SIZE_MULTIPLE * columns, _SIZE_MULTIPLE * rows

    def forward(self, rgb: Tensor) -> Any:
        """`rgb` is (B, H, W, 3) uint8. Its layout is kept, since channels-last convolutions are faster."""
        return self.run_layers(normalize_rgb(rgb).permute(0, 3, 1, 2))

    def run_layers(self, images: Tensor) -> Any:
        raise NotImplementedError

    def decode_candidates(self, outputs: Any, size: tuple[int, int]) -> Candidates:
        """Return the candidates in a batch of one image, at `size` (width, height). Each has at least one pixel."""
        raise NotImplementedError


def create_conv_block(
    input_width: int, width: int, kernel_size: int = 3, stride: int = 1, activation: type[nn.Module] = nn.ReLU
) -> nn.Sequential:
    """Return a convolution, batch norm and `activation`."""
    convolution = nn.Conv2d(input_width, width, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), activation(inplace=True))


def create_mobilenet_stages(is_pretrained: bool) -> list[tuple[int, nn.Module]]:
    """Return the widths and the stages of MobileNetV4-Conv-S at strides 4 to 32, without its last three blocks.

    The first stage is frozen, since its backward pass is slow and its features are generic.
    """
    network: Any = create_classifier("mobilenetv4_conv_small.e2400_r224_in1k", pretrained=is_pretrained)
    blocks, first_stage = network.blocks, nn.Sequential()
    first_layers = [(network.conv_stem, network.bn1), *((block.conv, block.bn1) for block in blocks[0])]
    for convolution, norm in first_layers:
        first_stage.extend([fuse_conv_bn_eval(convolution.eval(), norm.eval()), nn.ReLU(inplace=True)])
    first_stage.requires_grad_(False)
    for layer in blocks[1:].modules():
        if isinstance(layer, nn.Conv2d) and is_pretrained:
            layer.weight.detach().mul_(_PRETRAINED_WEIGHT_GAIN)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.eps *= _PRETRAINED_WEIGHT_GAIN**2
    return [(32, first_stage), (64, blocks[1]), (96, blocks[2]), (128, blocks[3][:3])]
