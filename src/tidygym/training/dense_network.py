"""The default storage network, a small U-Net over blocks of the range image, and its loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tidygym.perception.storage.encoding import (
    FACE_CHANNELS,
    FACE_SCALE,
    INPUT_CHANNEL_COUNT,
    LOG_ERROR_CHANNELS,
    OUTPUT_CHANNEL_COUNT,
    QUALITY_CHANNEL,
    YAW_CHANNELS,
)
from tidygym.training.layers import Conv, ResidualBlock
from tidygym.training.side_distances import compute_box_sizes, compute_side_iou

_LEVEL_CHANNELS = (64, 96, 128, 160)


class DenseNetwork(nn.Module):
    """Maps features (B, rows, columns, C) to outputs of the same resolution; `encoding` defines the channels."""

    def __init__(self) -> None:
        super().__init__()
        c1, c2, c3, c4 = _LEVEL_CHANNELS
        self.enter = nn.ModuleList(
            [Conv(INPUT_CHANNEL_COUNT, c1, 1), Conv(c1, c2, 3, 2), Conv(c2, c3, 3, 2), Conv(c3, c4, 3, 2)]
        )
        self.down = nn.ModuleList(
            [ResidualBlock(c1), ResidualBlock(c2), ResidualBlock(c3), ResidualBlock(c4)]
        )
        self.lift = nn.ModuleList([Conv(c4, c3, 1), Conv(c3, c2, 1), Conv(c2, c1, 1)])
        self.up = nn.ModuleList([ResidualBlock(c3), ResidualBlock(c2), ResidualBlock(c1)])
        self.head, self.out = Conv(c1, c1, 1), Conv(c1, OUTPUT_CHANNEL_COUNT, 1, batch_norm=False)
        with torch.no_grad():
            assert self.out.bias is not None
            self.out.weight.mul_(0.1)
            self.out.bias[QUALITY_CHANNEL] = -2.0
            self.out.bias[FACE_CHANNELS] = 0.8
            self.out.bias[LOG_ERROR_CHANNELS] = -2.0

    def forward(self, features: Tensor) -> Tensor:
        x, skips = features.permute(0, 3, 1, 2), []
        for input_conv, block in zip(self.enter, self.down, strict=True):
            x = block(input_conv(x).relu())
            skips.append(x)
        for projection, block, skip in zip(self.lift, self.up, skips[-2::-1], strict=True):
            x = block(skip + functional.interpolate(projection(x), scale_factor=2.0))
        outputs: Tensor = self.out(self.head(x).relu()).permute(0, 2, 3, 1)
        return outputs


def compute_dense_loss(outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Return the loss terms. `targets` (..., 9) are six face distances, yaw, box weight and quality weight."""
    outputs, targets = outputs.float().flatten(0, 2), targets.flatten(0, 2)
    positives = targets[:, 7].nonzero()[:, 0]
    predictions, target_distances = outputs[positives], targets[positives, :6]
    target_yaw, weight = 4 * targets[positives, 6], targets[positives, 7]
    weight = weight / weight.sum().clamp(min=1)
    distances = FACE_SCALE * predictions[:, FACE_CHANNELS].clamp(-2, 4).sinh()
    iou = compute_side_iou(distances, target_distances, min_size=1e-3, min_union=1e-9)
    target_sizes = compute_box_sizes(target_distances)
    error = (distances - target_distances).abs()
    quality = torch.zeros_like(targets[:, 0]).index_copy(0, positives, (1.25 * iou.detach()).clamp(0, 1))
    cross_entropy = functional.binary_cross_entropy_with_logits(
        outputs[:, QUALITY_CHANNEL], quality, reduction="none"
    )
    log_errors = predictions[:, LOG_ERROR_CHANNELS]
    laplace_losses = log_errors + (error.detach() + 0.004) * (-log_errors).clamp(max=6).exp()
    yaw_errors = predictions[:, YAW_CHANNELS] - torch.stack([target_yaw.cos(), target_yaw.sin()], 1)
    return {
        "quality": 8 * (cross_entropy * targets[:, 8]).mean(),
        "iou": 2 * (weight * (1 - iou)).sum(),
        # log1p prevents the large errors of occluded faces from dominating those of visible faces.
        "faces": (weight * (error / (0.15 * target_sizes.repeat(1, 2))).log1p().mean(1)).sum(),
        "uncertainty": 0.15 * (weight * laplace_losses.mean(1)).sum(),
        "yaw": 0.5 * (weight * yaw_errors.abs().sum(1)).sum(),
    }
