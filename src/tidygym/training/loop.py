"""The shared training loop: time budget, progress reporting, checkpoints, resumption and device selection."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tidygym.errors import InputError, check_settings_match
from tidygym.io.checkpoints import load_checkpoint, save_checkpoint
from tidygym.training.muon import Muon

CHECKPOINT_FILE, LOG_FILE = "checkpoint.pt", "log.jsonl"
_MAX_CHECKPOINT_INTERVAL = 60
"""In seconds."""
_WARMUP_FRACTION, _DECAY_FRACTION = 0.02, 0.6
"""Fractions of the time budget over which the learning rate increases from zero and decays to zero."""

LossFunction = Callable[[int, np.random.Generator], dict[str, Tensor]]
"""Maps a step index and that step's random generator to the loss terms."""


@dataclass(frozen=True)
class TrainingRun:
    """A checkpoint in `output_directory` is resumed only if it has the same `identity`, `options` and `data_digests`.

    `options` extends and overrides `identity`, which is all that a checkpoint of tidygym 0.1.0 has. `data_digests`
    maps each command option that names user data to a digest of its content. `training_items` lists the digests
    of the user's images or scans, for the exported model.
    """

    output_directory: Path
    minutes: float
    identity: dict[str, Any]
    on_progress: Callable[[float], None] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    data_digests: dict[str, str] = field(default_factory=dict)
    training_items: str = ""

    def read_checkpoint(self) -> dict[str, Any] | None:
        """Return the checkpoint to resume from, or None. Raise `InputError` if the directory has other contents."""
        directory = self.output_directory
        if not (directory / CHECKPOINT_FILE).exists():
            if directory.exists() and any(
                path.name != LOG_FILE and path.name[0] != "." for path in directory.iterdir()
            ):
                raise InputError(f"{directory} already holds other files; choose an empty or new directory")
            return None
        checkpoint = load_checkpoint(directory / CHECKPOINT_FILE)
        if "data_digests" in checkpoint:
            self._check_data_matches(checkpoint["data_digests"])
            stored_settings, settings = (
                checkpoint["identity"] | checkpoint["options"],
                self.identity | self.options,
            )
        else:
            stored_settings, settings = checkpoint["identity"], self.identity
        check_settings_match(f"{directory} contains a run", stored_settings, settings)
        is_finished = checkpoint["line"]["seconds"] >= 60 * self.minutes
        if self.data_digests and "data_digests" not in checkpoint and is_finished:
            raise InputError(
                f"{directory} contains a finished run of tidygym 0.1.0, which did not record its data; choose a new "
                "--out, or raise --minutes to continue that run on this data"
            )
        return checkpoint

    def _check_data_matches(self, stored_digests: dict[str, str]) -> None:
        if names := sorted({name for name, _ in stored_digests.items() ^ self.data_digests.items()}):
            raise InputError(
                f"{self.output_directory} contains a run that was trained on other data (the content of "
                f"{' and '.join(names)} differs); choose a new --out"
            )

    @property
    def checkpoint_interval(self) -> float:
        """In seconds."""
        return min(max(20 * self.minutes, 1.0), _MAX_CHECKPOINT_INTERVAL)

    def write_checkpoint(self, metrics: dict[str, float], state: dict[str, Any]) -> None:
        """Replace the checkpoint, and append `metrics` to the log unless its step count is zero."""
        header = {"identity": self.identity, "options": self.options, "data_digests": self.data_digests}
        save_checkpoint(self.output_directory / CHECKPOINT_FILE, {**header, "line": metrics, **state})
        if metrics["steps"]:
            with (self.output_directory / LOG_FILE).open("a") as log:
                log.write(json.dumps(metrics) + "\n")


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def collate_batch(examples: Iterable[Sequence[Any]], device: torch.device) -> list[Tensor]:
    """Stack each field of `examples` into one tensor on `device`."""
    return [torch.from_numpy(np.stack(arrays)).to(device) for arrays in zip(*examples, strict=True)]


def create_autocast(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, disabled without hardware support: emulation is slower than float32."""
    is_supported = (
        torch.cuda.is_bf16_supported(False)
        if device.type == "cuda"
        else device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    )
    return torch.autocast(device.type, torch.bfloat16, enabled=is_supported)


def create_optimizers(
    model: nn.Module, learning_rate: float, uses_muon_for_kernels: bool = False
) -> list[torch.optim.Optimizer]:
    """Return Muon for the hidden weight matrices, where it converges in fewer steps, and AdamW for the others."""
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    hidden_matrices = {
        name: p
        for name, p in trainable.items()
        if (p.ndim == 2 or (p.ndim == 4 and uses_muon_for_kernels)) and not name.endswith("out.weight")
    }
    other_parameters = [p for name, p in trainable.items() if name not in hidden_matrices]
    adamw = torch.optim.AdamW(other_parameters, learning_rate, weight_decay=0.0, fused=True)
    return [Muon(hidden_matrices.values(), learning_rate), adamw] if hidden_matrices else [adamw]


def fit(
    model: nn.Module,
    compute_losses: LossFunction,
    learning_rate: float,
    seed: int,
    run: TrainingRun,
    uses_muon_for_kernels: bool = False,
) -> dict[str, float]:
    """Train `model` for `run.minutes`, including the time before a resume, and return the last logged metrics."""
    optimizers = create_optimizers(model, learning_rate, uses_muon_for_kernels)
    checkpoint = run.read_checkpoint()
    metrics: dict[str, float] = {"steps": 0, "seconds": 0.0}
    if checkpoint:
        model.load_state_dict(checkpoint["model"])
        metrics = checkpoint["line"]
        for optimizer, state in zip(optimizers, checkpoint["optimisers"], strict=True):
            optimizer.load_state_dict(state)
    else:
        _save_state(model, optimizers, metrics, run)
    step_count, start_time = int(metrics["steps"]), time.monotonic() - metrics["seconds"]
    budget_seconds = 60 * run.minutes
    recent_losses: list[dict[str, Tensor]] = []
    model.train()
    while metrics["seconds"] < budget_seconds:
        progress = (time.monotonic() - start_time) / budget_seconds
        _update_parameters(
            model,
            optimizers,
            losses := compute_losses(step_count, np.random.default_rng([seed, step_count])),
            learning_rate
            * max(min((progress + 1e-3) / _WARMUP_FRACTION, 1, (1 - progress) / _DECAY_FRACTION), 0),
        )
        recent_losses.append({name: loss.detach() for name, loss in losses.items()})
        step_count, elapsed_seconds = step_count + 1, time.monotonic() - start_time
        if run.on_progress:
            run.on_progress(elapsed_seconds)
        if elapsed_seconds >= min(metrics["seconds"] + run.checkpoint_interval, budget_seconds):
            metrics = {"steps": step_count, "seconds": elapsed_seconds} | {
                name: torch.stack([entry[name] for entry in recent_losses]).float().mean().item()
                for name in losses
            }
            _save_state(model, optimizers, metrics, run)
            recent_losses.clear()
    model.eval()
    return metrics


def _update_parameters(
    model: nn.Module,
    optimizers: Sequence[torch.optim.Optimizer],
    losses: dict[str, Tensor],
    learning_rate: float,
) -> None:
    model.zero_grad()
    torch.stack(list(losses.values())).sum().backward()
    if nn.utils.clip_grad_norm_(model.parameters(), 5.0).isfinite():
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()


def _save_state(
    model: nn.Module, optimizers: Sequence[torch.optim.Optimizer], metrics: dict[str, float], run: TrainingRun
) -> None:
    run.write_checkpoint(
        metrics,
        {"model": model.state_dict(), "optimisers": [optimizer.state_dict() for optimizer in optimizers]},
    )
