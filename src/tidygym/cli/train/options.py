"""Options shared by the commands that train a network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tidygym.cli.report import CommandArgs, Report, show_progress
from tidygym.errors import check_range, check_seed, require_extra

if TYPE_CHECKING:
    from tidygym.training.fingerprints import DatasetFingerprint


@dataclass(frozen=True, kw_only=True)
class SplitArgs(CommandArgs):
    split: Literal["train", "all"] = "train"
    """The part of --data to train on. Of data without splits, `train` omits about a quarter, chosen by name."""


@dataclass(frozen=True, kw_only=True)
class TrainArgs(CommandArgs):
    out: Path
    """Output directory, empty or new, for checkpoint, log and model. Rerunning the same command resumes the run."""
    minutes: float = 20.0
    """Training time in minutes, excluding data preparation. The learning rate decays to zero over this time."""
    seed: int = 0

    @property
    def output_directory(self) -> Path | None:
        return self.out

    @cached_property
    def is_legacy_run(self) -> bool:
        """Whether tidygym 0.1.0 started the run in `out`, which then continues on that version's split."""
        from tidygym.io.checkpoints import load_checkpoint
        from tidygym.training.loop import CHECKPOINT_FILE

        path = self.out / CHECKPOINT_FILE
        return path.exists() and bool(load_checkpoint(path).get("options", {}).get("is_legacy_run", True))

    def validate_options(self) -> None:
        check_range("minutes", self.minutes, 0.001, 100_000)
        check_seed(self.seed)

    def run_training(
        self,
        identity: dict[str, Any],
        train_model: Callable[[Any], tuple[Path, dict[str, float]]],
        options: dict[str, Any],
        fingerprint: DatasetFingerprint | None = None,
        data_digests: dict[str, str] | None = None,
    ) -> Report:
        """Call `train_model` with the training run, and report its model path and metrics.

        `fingerprint` identifies --data. See `TrainingRun` for the other arguments.
        """
        counts = {"items": fingerprint.item_count, "labels": fingerprint.label_count} if fingerprint else {}
        with require_extra("learn", "training"):
            from tidygym.training.loop import TrainingRun

            with show_progress("Seconds", round(60 * self.minutes)) as update_progress:
                training_run = TrainingRun(
                    self.out,
                    self.minutes,
                    identity | {"seed": self.seed},
                    update_progress,
                    options | {"is_legacy_run": self.is_legacy_run},
                    {"--data": fingerprint.digest} if fingerprint else data_digests or {},
                    fingerprint.item_digests if fingerprint else "",
                )
                training_run.read_checkpoint()  # reject an incompatible checkpoint before generating data
                model_path, metrics = train_model(training_run)
        rows = [(name, f"{value:.4g}") for name, value in metrics.items()]
        notes = (
            ["Trained on {items} items of --data, with {labels} labels.".format(**counts)] if counts else []
        )
        return Report(
            {"model": str(model_path), **metrics, **counts}, rows, notes=[*notes, f"Model: {model_path}"]
        )
