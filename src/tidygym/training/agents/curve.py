"""The learning curve of a run, written as JSON lines, TensorBoard events and a PNG plot."""

import json
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tidygym.io.files import replacing
from tidygym.training.loop import TrainingRun

CURVE_FILE, PLOT_FILE, TENSORBOARD_DIRECTORY = "curve.jsonl", "curve.png", "tensorboard"
_POINT_COUNT, _SUCCESS_WINDOW_SIZE = 100, 200


class LearningCurve:
    """Tracks the elapsed time of a run and the success rate of its most recent training episodes."""

    def __init__(self, run: TrainingRun) -> None:
        metrics = (run.read_checkpoint() or {}).get("line", {})
        self._run, self._start_time = run, time.monotonic() - metrics.get("seconds", 0.0)
        self._next_point_progress = 0.0
        self._points = [
            point for point in read_curve(run.output_directory) if point["seconds"] <= self.elapsed_seconds
        ]
        self.step_count = int(self._points[-1]["steps"]) if self._points else 0
        self._successes: deque[bool] = deque(maxlen=_SUCCESS_WINDOW_SIZE)
        self._writer: Any = None

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def progress(self) -> float:
        """The elapsed fraction of the time budget."""
        return self.elapsed_seconds / (60 * self._run.minutes)

    def record_step(self, dones: Sequence[bool], infos: Sequence[dict[str, Any]]) -> None:
        """Record the result of one step of a vector environment."""
        self.step_count += len(dones)
        self._successes.extend(
            bool(info["is_success"]) for done, info in zip(dones, infos, strict=True) if done
        )

    def log_metrics(self, metrics: dict[str, float]) -> None:
        """Append a point with `metrics`, at most once per 1 / `_POINT_COUNT` of the time budget."""
        if self.progress < self._next_point_progress:
            return
        from torch.utils.tensorboard import SummaryWriter

        self._next_point_progress = self.progress + 1 / _POINT_COUNT
        if self._successes:
            metrics = {"success": sum(self._successes) / len(self._successes), **metrics}
        self._points.append({"seconds": self.elapsed_seconds, "steps": self.step_count, **metrics})
        with replacing(self._run.output_directory / CURVE_FILE) as temporary_path:
            temporary_path.write_text("".join(json.dumps(point) + "\n" for point in self._points))
        self._writer = self._writer or SummaryWriter(
            str(self._run.output_directory / TENSORBOARD_DIRECTORY), purge_step=self.step_count
        )
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, self.step_count)

    def finalize_outputs(self) -> dict[str, float]:
        """Close the TensorBoard writer, write the plot and return the last point."""
        if self._writer:
            self._writer.close()
        plot_curves(
            {str(self._run.identity.get("method")): self._points}, self._run.output_directory / PLOT_FILE
        )
        return self._points[-1] if self._points else {}


def read_curve(run_directory: Path) -> list[dict[str, float]]:
    path = run_directory / CURVE_FILE
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def plot_curves(curves: dict[str, list[dict[str, float]]], path: Path) -> None:
    """Plot the success rate against time, or the loss if no curve has a success rate."""
    from matplotlib.figure import Figure

    figure = Figure((6, 3.4), layout="constrained")
    axes = figure.subplots()
    has_success_rate = any("success" in point for curve in curves.values() for point in curve)
    key = "success" if has_success_rate else "loss"
    for name, curve in curves.items():
        points = [point for point in curve if key in point]
        axes.plot([point["seconds"] / 60 for point in points], [point[key] for point in points], label=name)
    axes.set(xlabel="minutes", ylabel="success in training episodes" if has_success_rate else "loss")
    axes.set_ylim(0, 1.02 if has_success_rate else None)
    axes.grid(alpha=0.3)
    axes.legend()
    with replacing(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)
