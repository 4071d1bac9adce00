"""SSD, from "SSD: Single Shot MultiBox Detector", on torchvision's layers, anchors and box coding."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import ssd
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou

from tidygym.geometry import Array
from tidygym.perception.backbones import create_backbone
from tidygym.perception.baseline_network import NetworkSpec
from tidygym.perception.objects.networks.box_network import BoxNetwork
from tidygym.perception.objects.networks.image_network import (
    ImageConfig,
    create_conv_block,
    create_mobilenet_stages,
)
from tidygym.perception.rectangles import apply_soft_nms

_PAPER_SIDE = 300
_SMALL_WIDTH = 128
_SMALL_ANCHOR_SIZES = ((34, 58), (95, 160))  # pixels, at strides 16 and 32
_SMALL_ASPECT_RATIOS = (0.35, 0.8, 1.8)
_SOFT_NMS_SIGMA = 0.25  # at the usual 0.5, an object's duplicates outrank faint objects
_SMALL_MIN_POSITIVE_IOU = 0.4  # the paper's 0.5 leaves most boxes with one positive anchor
_NEGATIVES_PER_POSITIVE = 3
_CLASS_RESIDUAL_GAIN = 0.3  # slows the learning of an anchor's own class logits, which have few positives
_BACKGROUND_LOGIT = 6.0  # initially; most anchors are background


class _SmallBackbone(nn.Module):
    """A MobileNet's features at strides 16 and 32. The former are too shallow to classify without the latter."""

    def __init__(self, is_pretrained: bool) -> None:
        super().__init__()
        widths, stages = zip(*create_mobilenet_stages(is_pretrained), strict=True)
        self.fine_stages, self.coarse_stage = nn.Sequential(*stages[:-1]), stages[-1]
        self.reduction = create_conv_block(widths[-1], widths[-2], 1)[:-1]
        self.fine_norm = nn.BatchNorm2d(widths[-2])
        self.outputs = nn.ModuleList(create_conv_block(widths[-2], _SMALL_WIDTH) for _ in range(2))
        self.out_channels = [_SMALL_WIDTH] * 2

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        coarse = self.reduction(self.coarse_stage(fine := self.fine_stages(images)))
        fine = self.fine_norm(fine) + functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
        return {0: self.outputs[0](fine), 1: self.outputs[1](coarse)}


class _SharedClassHead(nn.Module):
    """All anchors share class logits, which then train on every box. Each anchor adds its own residual to them, since
    a container and the object in it have the same cell.
    """

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self._anchor_count = len(_SMALL_ANCHOR_SIZES[0]) * len(_SMALL_ASPECT_RATIOS)
        self.out = nn.Linear(_SMALL_WIDTH, class_count)
        self.anchor_heads = nn.ModuleList(
            nn.ModuleDict({"out": nn.Linear(_SMALL_WIDTH, (5 + class_count) * self._anchor_count)})
            for _ in _SMALL_ANCHOR_SIZES
        )
        for head in self.anchor_heads:
            nn.init.constant_(head.get_parameter("out.bias")[4 :: 5 + class_count], _BACKGROUND_LOGIT)

    def forward(self, levels: list[Tensor]) -> dict[str, Tensor]:
        rows = []
        for head, level in zip(self.anchor_heads, levels, strict=True):
            cells = level.flatten(2).mT
            anchor_rows = head.get_submodule("out")(cells).unflatten(-1, (self._anchor_count, -1))
            class_logits = self.out(cells)[:, :, None] + _CLASS_RESIDUAL_GAIN * anchor_rows[..., 5:]
            rows.append(torch.cat([anchor_rows[..., :5], class_logits], -1).flatten(1, 2))
        outputs = torch.cat(rows, 1)
        return {"bbox_regression": outputs[..., :4], "cls_logits": outputs[..., 4:]}


class Ssd(BoxNetwork):
    configs: ClassVar = {
        "paper": ImageConfig(1, _PAPER_SIDE, 32, 2e-4),
        "small": ImageConfig(0.75, 256, 4, 7e-3),
    }

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        class_count = 1 + len(spec.classes)
        if spec.size == "small":
            # Anchors are in pixels, unlike the paper's, so that the network can be trained on crops.
            anchors = AnchorGenerator(_SMALL_ANCHOR_SIZES, (_SMALL_ASPECT_RATIOS,) * len(_SMALL_ANCHOR_SIZES))
            backbone, head = _SmallBackbone(spec.is_pretrained), _SharedClassHead(len(spec.classes))
            self.ssd = ssd.SSD(
                backbone,
                anchors,
                (_PAPER_SIDE, _PAPER_SIDE),
                class_count,
                head=head,
                iou_thresh=_SMALL_MIN_POSITIVE_IOU,
            )
            return
        self.ssd = ssd.ssd300_vgg16(weights_backbone=None, num_classes=class_count)
        if spec.is_pretrained:
            _copy_convolutions(create_backbone("vgg16", pretrained=True), self.ssd.backbone)
        for convolution in self.ssd.head.classification_head.module_list:
            nn.init.constant_(convolution.bias[::class_count], _BACKGROUND_LOGIT)

    def compute_input_size(self, width: int, height: int) -> tuple[int, int]:
        return (
            (_PAPER_SIDE, _PAPER_SIDE)
            if self.spec.size == "paper"
            else super().compute_input_size(width, height)
        )

    def run_layers(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the box offsets (B, N, 4), the class logits (B, N, 1 + C) and the anchors (N, 4)."""
        levels = [*self.ssd.backbone(images).values()]
        image_list = ImageList(images[:1], [images.shape[2:]])
        (anchors,) = self.ssd.anchor_generator(image_list, [level[:1].detach().float() for level in levels])
        outputs = self.ssd.head(levels)
        return outputs["bbox_regression"].float(), outputs["cls_logits"].float(), anchors

    def compute_losses(self, outputs: Any, targets: Tensor) -> dict[str, Tensor]:
        """This is torchvision's loss without its loop over the images, in which a GPU would wait for the CPU."""
        offsets, logits, anchors = outputs
        ious = box_iou(targets[..., :4].flatten(0, 1), anchors).unflatten(0, targets.shape[:2])
        anchor_indices = torch.arange(len(anchors), device=anchors.device)
        is_best_anchor = (anchor_indices == ious.argmax(2, keepdim=True)) & (ious > 0)
        qualities, box_indices = (ious + is_best_anchor).max(1)
        is_positive, truths = (
            qualities >= self.ssd.proposal_matcher.high_threshold,
            targets.take_along_dim(box_indices[..., None], 1),
        )
        true_boxes = truths[..., :4].where(is_positive[..., None], anchors).flatten(0, 1)
        true_offsets = self.ssd.box_coder.encode_single(true_boxes, anchors.repeat(len(targets), 1))
        box_losses = functional.smooth_l1_loss(offsets, true_offsets.view_as(offsets), reduction="none").sum(
            2
        )
        labels = (1 + truths[..., 4].long()) * is_positive
        class_losses = functional.cross_entropy(
            logits.flatten(0, 1), labels.flatten(), reduction="none"
        ).view_as(labels)
        negative_losses = (class_losses * ~is_positive).sort(descending=True).values
        positive_counts, divisor = is_positive.sum(1, keepdim=True), is_positive.sum().clamp(min=1)
        is_hard = anchor_indices < _NEGATIVES_PER_POSITIVE * positive_counts
        return {
            "box": (box_losses * is_positive).sum() / divisor,
            "class": (class_losses * is_positive + negative_losses * is_hard).sum() / divisor,
        }

    def decode_boxes(self, outputs: Any) -> tuple[Tensor, Tensor]:
        offsets, logits, anchors = outputs
        return self.ssd.box_coder.decode_single(offsets[0], anchors), logits[0].softmax(-1)[:, 1:]

    def suppress_boxes(self, boxes: Array, scores: Array, labels: Array) -> Array:
        """Soft-NMS keeps the neighbours in a dense row, which the method for arrangement patterns needs."""
        return apply_soft_nms(boxes, scores, labels, _SOFT_NMS_SIGMA)


def _copy_convolutions(source: nn.Module, target: nn.Module) -> None:
    """Copy the convolutions of `source` to the first ones of `target`."""
    layers = (
        [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)] for network in (source, target)
    )
    for source_layer, target_layer in zip(*layers, strict=False):
        target_layer.load_state_dict(source_layer.state_dict())
