"""The pretrained network of "End-to-End Object Detection with Transformers", as two exportable modules."""

import math
import re

import torch
from torch import Tensor, nn
from torch.nn import functional

from tidygym.perception.backbones import create_backbone, freeze_backbone
from tidygym.perception.image_normalization import normalize_rgb

_WIDTH, _HEAD_COUNT, _HIDDEN_WIDTH, _QUERY_COUNT, _CLASS_COUNT = 256, 8, 2048, 100, 92
_ENCODER_DEPTH, _DECODER_DEPTH = 6, 4
"""Every decoder layer was trained to predict, and the last two of six add almost no accuracy."""
_BACKBONE_PREFIX = "model.backbone.conv_encoder.model."


class Backbone(nn.Module):
    """Maps uint8 `rgb` (B, H, W, 3) to ResNet-50's feature maps at strides 8, 16 and 32."""

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        resnet = create_backbone("resnet50", pretrained=False)
        weights = {key.removeprefix(_BACKBONE_PREFIX): value for key, value in state.items()}
        resnet.load_state_dict({key: weights.get(key, value) for key, value in resnet.state_dict().items()})
        self.resnet = freeze_backbone(resnet)

    def forward(self, rgb: Tensor) -> list[Tensor]:
        return list(self.resnet(normalize_rgb(rgb).permute(0, 3, 1, 2))[1:])


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(_WIDTH, _WIDTH) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        q, k, v = (
            x.unflatten(2, (_HEAD_COUNT, -1)).transpose(1, 2)
            for x in (self.q_proj(queries), self.k_proj(keys), self.v_proj(values))
        )
        weights = (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1)
        outputs: Tensor = self.out_proj((weights @ v).transpose(1, 2).flatten(2))
        return outputs


class _Layer(nn.Module):
    """A post-norm transformer layer. The attribute names are the checkpoint's."""

    def __init__(self, is_decoder: bool) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = _Attention(), nn.LayerNorm(_WIDTH)
        if is_decoder:
            self.encoder_attn, self.encoder_attn_layer_norm = _Attention(), nn.LayerNorm(_WIDTH)
        self.fc1, self.fc2 = nn.Linear(_WIDTH, _HIDDEN_WIDTH), nn.Linear(_HIDDEN_WIDTH, _WIDTH)
        self.final_layer_norm = nn.LayerNorm(_WIDTH)

    def forward(self, x: Tensor, positions: Tensor, memory: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """`memory` is the encoder's keys and values."""
        x = self.self_attn_layer_norm(x + self.self_attn(x + positions, x + positions, x))
        if memory:
            x = self.encoder_attn_layer_norm(x + self.encoder_attn(x + positions, *memory))
        outputs: Tensor = self.final_layer_norm(x + self.fc2(self.fc1(x).relu()))
        return outputs


class Transformer(nn.Module):
    """Maps the backbone's last `features` to COCO class probabilities (B, 100, 92) and boxes (B, 100, 4).

    A box is its center and size, as fractions of the image's.
    """

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        self.input_projection = nn.Conv2d(2048, _WIDTH, 1)
        self.query_position_embeddings = nn.Embedding(_QUERY_COUNT, _WIDTH)
        self.encoder = nn.ModuleList(_Layer(is_decoder=False) for _ in range(_ENCODER_DEPTH))
        self.decoder = nn.ModuleList(_Layer(is_decoder=True) for _ in range(_DECODER_DEPTH))
        self.layernorm, self.class_labels_classifier = nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _CLASS_COUNT)
        self.bbox_predictor = nn.ModuleList(nn.Linear(_WIDTH, size) for size in (_WIDTH, _WIDTH, 4))
        weights = {
            re.sub(r"^model\.(decoder\.(?=layernorm))?|layers\.", "", key): state[key] for key in state
        }
        self.load_state_dict({key: weights[key] for key in self.state_dict()})
        self.requires_grad_(False)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        memory, positions = self.input_projection(features).flatten(2).mT, _encode_positions(features)
        for layer in self.encoder:
            memory = layer(memory, positions)
        queries = self.query_position_embeddings.weight
        x = torch.zeros_like(queries).expand(features.shape[0], -1, -1)
        for layer in self.decoder:
            x = layer(x, queries, (memory + positions, memory))
        x = boxes = self.layernorm(x)
        for index, layer in enumerate(self.bbox_predictor):
            boxes = layer(functional.relu(boxes) if index else boxes)
        return self.class_labels_classifier(x).softmax(-1), boxes.sigmoid()


def _encode_positions(features: Tensor) -> Tensor:
    """Return the sinusoidal encoding (H W, 256) of the positions of `features` (B, C, H, W)."""
    ones, periods = torch.ones_like(features[0, 0]), 10_000 ** (torch.arange(_WIDTH // 4) / (_WIDTH // 4))
    coordinates = torch.stack([ones.cumsum(axis) / ones.sum(axis, keepdim=True) for axis in (0, 1)], -1)
    angles = 2 * math.pi * coordinates[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], -1).reshape(-1, _WIDTH)
