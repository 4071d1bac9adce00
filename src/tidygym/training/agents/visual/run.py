"""Collect oracle demonstrations and train the visual agent's network on them."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tidygym.agents.learned import height_map
from tidygym.agents.learned.height_map import ANGLE_BIN_COUNT, LENGTH_UNIT, MAP_RESOLUTION, get_grid
from tidygym.agents.learned.model import VISUAL_AGENT_FORMAT, OnnxPolicy
from tidygym.assets.materials import Rng
from tidygym.envs.env import TidyEnv
from tidygym.envs.registry import make_registered_env
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.io.digests import compute_digest
from tidygym.io.files import replacing
from tidygym.io.parallel import run_jobs, split_range
from tidygym.training import onnx_files
from tidygym.training.agents.curve import LearningCurve
from tidygym.training.agents.visual import examples
from tidygym.training.agents.visual.network import STRIDE, Transporter
from tidygym.training.layers import fuse_batch_norms
from tidygym.training.loop import TrainingRun, collate_batch, create_autocast, fit, select_device

_LEARNING_RATE, _BATCH_SIZE, _EPISODES_PER_FILE = 3e-3, 12, 20
_FINE_TUNING_LEARNING_RATE = 7e-4  # lower, because an exported network has no batch norm
_CELLS_PER_TARGET = 6
"""The number of cells sampled around each target to train the heads."""
DEMONSTRATIONS_DIRECTORY = ".demonstrations"


def train_visual_policy(
    env_id: str,
    options: dict[str, Any],
    seeds: range,
    run: TrainingRun,
    model_path: Path,
    start_path: Path | None = None,
) -> dict[str, float]:
    """Train on the oracle episodes of `seeds`, write `model_path` and return the last learning curve point.

    `start_path` is an exported visual agent to fine-tune.
    """
    with make_registered_env(env_id, **options) as env:
        assert env.spec is not None
        grid, spec_id = get_grid(cast(TidyEnv, env.unwrapped).cell), env.spec.id
    torch.manual_seed(seeds.start)
    network = Transporter(grid)
    if start_path:
        load_weights(network, start_path, spec_id)
    # A run that is killed before its first checkpoint leaves only this cache, which other settings must not reuse.
    cache_key = compute_digest(run.identity | run.options, run.data_digests)
    cache_directory = run.output_directory / DEMONSTRATIONS_DIRECTORY / cache_key
    maps, moves = _collect_examples(env_id, options, seeds, cache_directory)
    network, curve = network.to(device := select_device()), LearningCurve(run)
    # Sample the final step of each episode less often: it has no move labels.
    weights = np.where(np.isnan(moves[:, 0, 0]), 0.25, 1.0)

    def compute_losses(step_index: int, rng: Rng) -> dict[str, Tensor]:
        indices = rng.choice(len(maps), _BATCH_SIZE, p=weights / weights.sum())
        indices[0] = rng.choice(np.flatnonzero(weights == 1))
        batch = collate_batch(
            (examples.augment_example(maps[i], moves[i], grid, rng) for i in indices), device
        )
        with create_autocast(device):
            losses = _compute_batch_losses(network, *batch)
        curve.step_count = step_index
        curve.log_metrics({"loss": sum(loss.item() for loss in losses.values())})
        return losses

    fit(
        network,
        compute_losses,
        _FINE_TUNING_LEARNING_RATE if start_path else _LEARNING_RATE,
        seeds.start,
        run,
    )
    fuse_batch_norms(network)
    metadata = {
        "format": VISUAL_AGENT_FORMAT,
        "env_id": spec_id,
        "settings": json.dumps({"control": "cartesian"}),
    }
    onnx_files.export_network(network, (torch.from_numpy(maps[0][None]),), model_path, metadata)
    return curve.finalize_outputs()


def load_weights(network: Transporter, path: Path, env_id: str) -> None:
    """Load the exported visual agent at `path` into `network`, which then has no batch norm."""
    model = OnnxPolicy(path)
    if not model.is_visual or model.env_id != env_id:
        raise InputError(f"--start must be a visual agent for {env_id}, which {path} is not")
    fuse_batch_norms(network)
    network.load_state_dict(onnx_files.read_state_dict(path))


def _collect_examples(
    env_id: str, options: dict[str, Any], seeds: range, cache_directory: Path
) -> tuple[list[Array], Array]:
    """Return the maps and move labels of `seeds`. They are cached in `cache_directory` for a resumed run."""
    paths = {
        batch: cache_directory / f"{batch.start}-{batch.stop}.npz"
        for batch in split_range(seeds, _EPISODES_PER_FILE)
    }
    missing_batches = [batch for batch, path in paths.items() if not path.exists()]
    results = run_jobs(partial(examples.record_demonstrations, env_id, options), missing_batches)
    for batch, arrays in zip(missing_batches, results, strict=True):
        with replacing(paths[batch]) as temporary_path:
            np.savez(temporary_path, maps=arrays["maps"], moves=arrays["moves"])
    maps, moves = (
        [row for path in paths.values() for row in np.load(path)[key]] for key in ("maps", "moves")
    )
    if not maps:
        raise InputError(f"the oracle succeeded in none of the {len(seeds)} demonstrations")
    return maps, np.array(moves)


def _compute_batch_losses(network: Transporter, maps: Tensor, moves: Tensor) -> dict[str, Tensor]:
    pick_logits, done_logits, feature_maps = network.run_trunk(maps)
    image_indices, move_indices = moves[..., 0].isfinite().nonzero().unbind(1)
    targets, is_next = moves[image_indices, move_indices], move_indices == 0
    pick_points, base_points, place_points = (
        targets[:, columns] for columns in (examples.PICK_POINT, examples.BASE_POINT, examples.PLACE_POINT)
    )
    pick_heatmaps, place_heatmaps = (
        _compute_heatmaps(network, points) for points in (pick_points, place_points)
    )
    any_pick_heatmaps = torch.zeros_like(pick_logits[:, 1]).index_add(0, image_indices, pick_heatmaps)
    pick_cells, place_cells = (
        torch.multinomial(heatmaps**0.5, _CELLS_PER_TARGET, replacement=True)
        for heatmaps in (pick_heatmaps, place_heatmaps)
    )
    cells = torch.stack([pick_cells, place_cells])
    pick_features, place_features = network.gather_cell_features(
        feature_maps, image_indices[:, None].expand_as(cells).flatten(), cells.flatten()
    ).unflatten(0, cells.shape)
    pick_outputs, kernels = network.run_pick_head(pick_features)
    place_outputs = network.run_place_head(pick_features, place_features)
    kernels = kernels.new_zeros(*moves.shape[:2], kernels.shape[2]).index_put(
        (image_indices, move_indices), kernels[:, 0]
    )
    place_logits = network.compute_place_logits(feature_maps, kernels)[image_indices, move_indices]
    base_offsets = (
        (base_points - pick_points)
        * pick_points.new_tensor([MAP_RESOLUTION, MAP_RESOLUTION, 1])
        / LENGTH_UNIT
    )
    yaws, opening = targets[:, examples.YAWS], targets[:, examples.OPENING, None] / LENGTH_UNIT
    is_yaw_unchanged = (yaws[:, 0] - yaws[:, 1]).abs() < 0.01
    return {
        "pick": functional.cross_entropy(pick_logits[image_indices[is_next], 0], pick_heatmaps[is_next]),
        "any_pick": functional.cross_entropy(pick_logits[:, 1], any_pick_heatmaps, reduction="sum")
        / len(image_indices),
        "done": functional.binary_cross_entropy_with_logits(done_logits, moves[:, 0, 0].isnan().float()),
        "place": functional.cross_entropy(place_logits, place_heatmaps),
        "pick_position": _compute_position_loss(network, pick_outputs, pick_cells, pick_points),
        "grasp": 3
        * _compute_robust_loss(pick_outputs[..., height_map.BASE_OFFSET_CHANNELS], base_offsets[:, None])
        + 2 * _compute_robust_loss(pick_outputs[..., height_map.OPENING_CHANNEL], opening),
        "place_position": _compute_position_loss(network, place_outputs, place_cells, place_points),
        "angles": _compute_yaw_loss(pick_outputs, yaws[:, 0], torch.zeros_like(is_yaw_unchanged))
        + 0.5 * _compute_yaw_loss(place_outputs, yaws[:, 1], is_yaw_unchanged),
    }


def _compute_heatmaps(network: Transporter, points: Tensor) -> Tensor:
    """Return normalised Gaussian heatmaps (N, cells) centred on `points` (N, 3)."""
    row_errors, column_errors = (
        (
            STRIDE * torch.arange(size // STRIDE, device=points.device)
            + (STRIDE - 1) / 2
            - points[:, axis, None]
        )
        ** 2
        for size, axis in zip(network.grid.shape, (1, 0), strict=True)
    )
    return (-(row_errors[:, :, None] + column_errors[:, None]).flatten(1) / (2 * 0.9**2)).softmax(1)


def _compute_robust_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return a logarithmic loss, whose minimum for a bimodal target is at a mode instead of the mean."""
    return ((predictions - targets).abs() * 5).log1p().mean() / 2


def _compute_position_loss(network: Transporter, outputs: Tensor, cells: Tensor, targets: Tensor) -> Tensor:
    pixels = network.convert_to_pixels(outputs, cells)
    planar_loss = _compute_robust_loss(
        pixels[..., :2] * MAP_RESOLUTION / LENGTH_UNIT, targets[:, None, :2] * MAP_RESOLUTION / LENGTH_UNIT
    )
    return 4 * planar_loss + 2 * _compute_robust_loss(
        outputs[..., height_map.HEIGHT_CHANNEL], targets[:, None, 2] / LENGTH_UNIT
    )


def _compute_yaw_loss(outputs: Tensor, yaws: Tensor, is_yaw_unchanged: Tensor) -> Tensor:
    bin_angles = torch.arange(ANGLE_BIN_COUNT, device=yaws.device) * math.pi / ANGLE_BIN_COUNT
    soft_labels = (14 * (2 * (bin_angles - yaws[:, None])).cos()).softmax(1)
    targets = torch.cat([soft_labels * ~is_yaw_unchanged[:, None], is_yaw_unchanged[:, None]], 1)
    return -(outputs[..., height_map.ANGLE_CHANNELS].log_softmax(2) * targets[:, None]).sum(2).mean()
