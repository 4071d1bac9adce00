"""The object network: a frozen ImageNet encoder in parallel with a small U-Net, and a sparse per-cell head.

It has no batch norm, because it trains on object-dense crops of varying size and runs on full frames that
are mostly background.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tidygym.perception.backbones import freeze_backbone
from tidygym.perception.image_normalization import normalize_rgb
from tidygym.perception.objects.encoding import (
    CELL_SIZE,
    CLASS_CHANNELS,
    DEPTH_FEATURE_COUNT,
    INPUT_SIZE_MULTIPLE,
    SIDE_CHANNELS,
)
from tidygym.training.layers import Conv

ENCODER_NAME = "resnet18-half"
_MIN_PRESENCE_LOGIT = -1.8
"""The head runs only on cells whose presence logit exceeds this."""
_PATCH_SIZE, _HIDDEN_SIZE = CELL_SIZE + 2, 160


def _create_conv(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> Conv:
    return Conv(in_channels, out_channels, kernel_size, stride, batch_norm=False)


class _ResidualBlock(nn.Module):
    """A residual block that is initialised close to the identity."""

    def __init__(self, channels: int, second_kernel_size: int = 3) -> None:
        super().__init__()
        self.first = _create_conv(channels, channels)
        self.second = _create_conv(channels, channels, second_kernel_size)
        self.second.weight.data.mul_(0.3)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x).relu_())).relu_()


def _normalize_rms(x: Tensor) -> Tensor:
    """Scale the channels at each position to a mean square of 1."""
    return x * (x.square().mean(1, keepdim=True) + 1e-4).rsqrt()


class _PreNormBlock(_ResidualBlock):
    """Normalises its input and omits the final ReLU. Otherwise the coarsest level diverges and its ReLUs die."""

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(_normalize_rms(x)).relu_())


class ObjectNetwork(nn.Module):
    """Takes uint8 `rgb` (B, H, W, 3) and depth features (B, H / 2, W / 2, 4). `encoding` defines the outputs."""

    def __init__(self, encoder: nn.Module, class_count: int) -> None:
        super().__init__()
        c1, c2, c3, c4, decoder_channels = 32, 64, 112, 128, 48
        self.encoder = freeze_backbone(encoder)
        self.stem = _create_conv(3 * CELL_SIZE**2 + DEPTH_FEATURE_COUNT * 4, c1, 1)
        self.enter = nn.ModuleList(
            [
                _create_conv(c1, c1),
                _create_conv(c1, c2, 3, 2),
                _create_conv(c2, c3, 3, 2),
                _create_conv(c3, c4, 3, 2),
            ]
        )
        self.inject = nn.ModuleList([_create_conv(64, c2, 1), _create_conv(128, c3, 1)])
        self.down = nn.ModuleList(
            [_ResidualBlock(c2, 1), _PreNormBlock(c3), nn.Sequential(_PreNormBlock(c4), _PreNormBlock(c4))]
        )
        self.lift = nn.ModuleList([_create_conv(c4, c3, 1), _create_conv(c3, c2, 1), _create_conv(c2, c1, 1)])
        self.up = nn.ModuleList(
            [
                _PreNormBlock(c3),
                _ResidualBlock(c2, 1),
                nn.Sequential(_create_conv(c1, decoder_channels), nn.ReLU(inplace=True)),
            ]
        )
        self.presence_out = nn.Linear(decoder_channels, 1)
        self.head = nn.ModuleList(
            [
                nn.Linear(decoder_channels + c1 + c2 + 3 * _PATCH_SIZE**2, _HIDDEN_SIZE),
                nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE),
                nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE),
            ]
        )
        self.out = nn.Linear(_HIDDEN_SIZE, CLASS_CHANNELS.start + class_count)
        self.presence_out.bias.data[:], self.out.bias.data[SIDE_CHANNELS] = -2.0, 1.5

    def forward(self, rgb: Tensor, relief: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the candidate cells (K, 3) as image, row and column, their presence probabilities and outputs.

        `relief` is the depth features. The parameter names are the input names of the ONNX model.
        """
        presence_logits, feature_maps = self.run_trunk(rgb, relief)
        cells = (presence_logits > _MIN_PRESENCE_LOGIT).nonzero()
        return cells, presence_logits[cells.unbind(1)].sigmoid(), self.run_head(feature_maps, cells)

    def run_trunk(self, rgb: Tensor, depth_features: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the logits (B, rows, columns) that each cell overlaps an object, and the head's feature maps."""
        image = normalize_rgb(rgb.reshape(-1, 3 * INPUT_SIZE_MULTIPLE)).reshape(rgb.shape)
        with torch.no_grad():
            encoder_features = self.encoder(functional.avg_pool2d(image.permute(0, 3, 1, 2), 2))
        packed = torch.cat([_pack_blocks(image, CELL_SIZE), _pack_blocks(depth_features, CELL_SIZE // 2)], -1)
        x = fine = self.enter[0](self.stem(packed.permute(0, 3, 1, 2)).relu_()).relu_()
        skips = []
        for level, block in enumerate(self.down):
            skips.append(x)
            x = self.enter[level + 1](x)
            x = block((x + self.inject[level](encoder_features[level])).relu_() if level < 2 else x)
            x = _normalize_rms(x) if level else x
        for projection, block in zip(self.lift, self.up, strict=True):
            coarse, x = x, block(skips.pop() + functional.interpolate(projection(x), scale_factor=2.0))
        feature_maps = [features.permute(0, 2, 3, 1) for features in (x, fine, coarse)]
        return self.presence_out(feature_maps[0])[..., 0], [
            *feature_maps,
            functional.pad(image, (0, 0, 1, 1, 1, 1)),
        ]

    def run_head(self, feature_maps: list[Tensor], cells: Tensor) -> Tensor:
        """Return the outputs (K, C) of `cells` (K, 3). The head also reads their pixels, which sharpens the masks."""
        decoded, fine, coarse, image = feature_maps
        (image_index, row, column), offsets = cells.unbind(1), torch.arange(_PATCH_SIZE, device=cells.device)
        pixels = _gather_pixels(
            image,
            image_index[:, None, None],
            CELL_SIZE * row[:, None, None] + offsets[:, None],
            CELL_SIZE * column[:, None, None] + offsets,
        )
        cell_features = [
            _gather_pixels(decoded, image_index, row, column),
            _gather_pixels(fine, image_index, row, column),
            _gather_pixels(coarse, image_index, row // 2, column // 2),
        ]
        x = self.head[0](torch.cat([*cell_features, pixels.flatten(1).to(decoded.dtype)], 1)).relu()
        outputs: Tensor = self.out(x + self.head[2](self.head[1](x).relu()))
        return outputs

    def add_classes(self, count: int) -> None:
        previous_layer = self.out
        self.out = nn.Linear(_HIDDEN_SIZE, previous_layer.out_features + count)
        self.out.weight.data[: previous_layer.out_features] = previous_layer.weight
        self.out.bias.data[: previous_layer.out_features] = previous_layer.bias


def _pack_blocks(images: Tensor, block_size: int) -> Tensor:
    """Space-to-depth: move each `block_size` × `block_size` block of `images` (B, H, W, C) into the channels."""
    batch_size, height, width, channels = images.shape
    blocks = images.reshape(
        batch_size, height // block_size, block_size, width // block_size, block_size * channels
    )
    return blocks.transpose(2, 3).flatten(3)


def _gather_pixels(images: Tensor, image_index: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """Return `images[image_index, row, column]`. The backward pass of `index_select` is several times faster."""
    flat_index = (image_index * images.shape[1] + row) * images.shape[2] + column
    return (
        images.flatten(0, 2).index_select(0, flat_index.flatten()).reshape(*flat_index.shape, images.shape[3])
    )
