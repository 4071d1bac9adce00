"""ResNet and VGG16 feature extractors from timm, with ImageNet weights from the Hugging Face hub."""

from itertools import pairwise

import timm
from timm.models import FeatureListNet
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tidygym.errors import InputError, check_choice

_BACKBONES = {
    "resnet18-half": ("resnet18.tv_in1k", (1, 2)),  # ends after the second stage: 0.7 million parameters
    "resnet18": ("resnet18.tv_in1k", (1, 2, 3, 4)),
    "resnet50": ("resnet50.a1_in1k", (1, 2, 3, 4)),
    "resnet101": ("resnet101.a1_in1k", (1, 2, 3, 4)),
    "vgg16": ("vgg16.tv_in1k", (0,)),
}
"""The timm model name and the indices of the output feature maps."""


def create_classifier(model_name: str, *, pretrained: bool) -> nn.Module:
    """Return timm's ImageNet classifier `model_name`."""
    try:
        return timm.create_model(model_name, pretrained=pretrained)
    except OSError as error:
        raise InputError(f"cannot download the pretrained weights timm/{model_name}: {error}") from None


def create_backbone(name: str, *, pretrained: bool) -> FeatureListNet:
    """Return a network that maps images (B, 3, H, W) to a list of feature maps, the coarsest last.

    If `pretrained` is true, the ImageNet weights are downloaded on first use.
    """
    check_choice("backbone", name, _BACKBONES)
    model_name, output_indices = _BACKBONES[name]
    model = create_classifier(model_name, pretrained=pretrained)
    if name == "vgg16":
        # timm's own feature outputs would rename the state-dict keys `features.N` that checkpoints contain.
        model.feature_info = [{"module": "features", "num_chs": 512, "reduction": 32}]  # type: ignore[assignment]
    return FeatureListNet(model, output_indices)


def freeze_backbone(backbone: nn.Module) -> nn.Module:
    """Fuse each batch norm into the preceding convolution and disable gradients, in place. Return `backbone`."""
    for parent in list(backbone.eval().modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return backbone.requires_grad_(False)


def add_input_channels(backbone: nn.Module, channel_count: int) -> None:
    """Append `channel_count` input channels with zero weights. timm's `in_chans` would alter the RGB weights."""
    conv = next(module for module in backbone.modules() if isinstance(module, nn.Conv2d))
    conv.weight = nn.Parameter(nn.functional.pad(conv.weight.detach(), (0, 0, 0, 0, 0, channel_count)))
