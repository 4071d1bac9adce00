"""The shape network, and its training run."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from tidygym.assets.materials import Rng
from tidygym.io.parallel import run_jobs
from tidygym.perception.objects.shape_classes import (
    CHANNEL_COUNT,
    CROP_SIZE,
    FORMAT,
    OUTPUT_SIZES,
    SHAPE_CLASSES,
)
from tidygym.training import onnx_files
from tidygym.training.layers import Conv, ResidualBlock, fuse_batch_norms
from tidygym.training.loop import TrainingRun, collate_batch, create_autocast, fit, select_device
from tidygym.training.shapes.examples import generate_examples

_CPU_BATCH_SIZE, _GPU_BATCH_SIZE, _LEARNING_RATE = 160, 1024, 3e-3
_ROUND_CLASSES = [SHAPE_CLASSES.index(name) for name in ("bottle", "jar", "can", "mug", "cup")]
_LABEL_SMOOTHING = 0.02
_MAX_LOG_SCALE = 0.12
_MAX_LOG_GAIN, _MAX_COLOR_NOISE = 0.3, 8.0  # of the exposure; in 8-bit levels
_MASK_CHANNEL = 3


class ShapeNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            [Conv(CHANNEL_COUNT, 32, 3, 2), Conv(32, 64, 3, 2), Conv(64, 96, 3, 2), Conv(96, 128, 3, 2)]
        )
        self.blocks = nn.ModuleList(
            [nn.Identity(), ResidualBlock(64, 1), ResidualBlock(96, 1), ResidualBlock(128, 1)]
        )
        self.hidden, self.out = nn.Linear(128 * 9, 256), nn.Linear(256, sum(OUTPUT_SIZES[:-1]))
        self.context, self.mask_hidden = nn.Linear(256, 48), Conv(64 + 96, 48, 1)
        self.mask_out = Conv(48, 4, 3, batch_norm=False)

    def forward(self, crops: Tensor) -> Tensor:
        features = [(crops.permute(0, 3, 1, 2).float() - 128) / 48]
        for stage, block in zip(self.stages, self.blocks, strict=True):
            features.append(block(stage(features[-1]).relu()))
        summary = self.hidden(features[-1].flatten(1)).relu()
        fused = self.mask_hidden(
            torch.cat([features[2], functional.interpolate(features[3], scale_factor=2)], 1)
        )
        mask = self.mask_out((fused + self.context(summary)[..., None, None]).relu())
        return torch.cat([self.out(summary), functional.pixel_shuffle(mask, 2).flatten(1)], 1)


def train_shapes(scene_count: int, seed: int, run: TrainingRun) -> tuple[Path, dict[str, float]]:
    """Train on `scene_count` generated scenes. Return the model path and the last logged metrics."""
    torch.manual_seed(seed)
    device = select_device()
    network = ShapeNetwork().to(device)
    results = run_jobs(partial(generate_examples, seed), range(scene_count))
    fields = collate_batch((example for result in results for example in result), device)
    batch_size = _CPU_BATCH_SIZE if device.type == "cpu" else _GPU_BATCH_SIZE
    round_classes = torch.tensor(_ROUND_CLASSES, device=device)

    def compute_losses(step_index: int, rng: Rng) -> dict[str, Tensor]:
        indices = torch.from_numpy(rng.integers(len(fields[0]), size=batch_size)).to(device)
        crops, classes, is_merged, ups, centers, sizes, masks = (field[indices] for field in fields)
        crops, masks, signs, scales = _augment_batch(crops, masks, rng)
        ups, centers, sizes = ups * signs, centers * signs * scales, sizes * scales
        with create_autocast(device):
            outputs = network(crops).float()
        logits, merge_logits, moments, directions, offsets, log_sizes, mask_logits = outputs.split(
            OUTPUT_SIZES, 1
        )
        coverage = functional.avg_pool2d(crops[:, None, ..., _MASK_CHANNEL], 2).flatten(1) + 1e-3
        targets, weights = (masks.flatten(1) / coverage).clip(max=1), coverage * (0.1 + is_merged[:, None])
        is_round = torch.isin(classes, round_classes)[:, None]
        return {
            "class": functional.cross_entropy(logits, classes, label_smoothing=_LABEL_SMOOTHING),
            "merge": functional.binary_cross_entropy_with_logits(merge_logits[:, 0], is_merged.float()),
            "mask": 2
            * functional.binary_cross_entropy_with_logits(mask_logits, targets, weights / weights.mean()),
            "axis": 4 * (is_round * (moments - (ups[:, None] * ups[..., None]).flatten(1)).abs()).mean(),
            "direction": 2 * (is_round * (directions - ups).square()).mean(),
            "center": 4 * (is_round * (offsets - centers).abs()).mean(),
            "size": 4 * (is_round * (log_sizes - sizes.log()).abs()).mean(),
        }

    metrics = fit(network, compute_losses, _LEARNING_RATE, seed, run, uses_muon_for_kernels=True)
    fuse_batch_norms(network.cpu())
    model_path, example = (
        run.output_directory / "model.onnx",
        torch.zeros(1, CROP_SIZE, CROP_SIZE, CHANNEL_COUNT),
    )
    onnx_files.export_network(network, (example.to(torch.uint8),), model_path, {"format": FORMAT})
    return model_path, metrics


def _augment_batch(crops: Tensor, masks: Tensor, rng: Rng) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Mirror half of the examples, and randomise each one's scale, colour channel order, exposure and noise.

    Return the new crops and masks, and the signs (B, 3) and the scales (B, 1) by which their coordinates changed.
    """
    count, device = len(crops), crops.device
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**31)))
    is_mirrored = (torch.arange(count, device=device) < count // 2)[:, None, None]
    crops = torch.where(is_mirrored[..., None], crops.flip(2), crops).float()
    signs = torch.where(is_mirrored[:, 0] & (torch.arange(3, device=device) == 0), -1.0, 1.0)
    gains, noises, scales = 2 * torch.rand((3, count, 1, 1, 1), generator=generator, device=device) - 1
    scales = (_MAX_LOG_SCALE * scales).exp()
    order = torch.rand((count, 1, 1, 3), generator=generator, device=device).argsort(3)
    rgb = crops[..., :3].take_along_dim(order, 3) * (_MAX_LOG_GAIN * gains).exp()
    rgb += _MAX_COLOR_NOISE * noises**3 * torch.randn(rgb.shape, generator=generator, device=device)
    offsets = (crops[..., -3:] - 128) * signs[:, None, None] * scales + 128
    crops = torch.cat([rgb, crops[..., _MASK_CHANNEL, None], offsets], 3).clip(0, 255)
    return crops, torch.where(is_mirrored, masks.flip(2), masks), signs, scales[:, 0, 0]
