"""`tidygym score storage`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from tidygym.cli.report import CommandArgs, Report
from tidygym.cli.score.holdout import HoldoutFilter, iter_with_progress

_MAX_PLOTTED_CURVES = 18


@dataclass(frozen=True)
class Args(CommandArgs):
    """Measure a detector's average precision and recall at 3D IoU 0.25 and 0.5."""

    data: Positional[Path]
    """A native or VoteNet-format data set, or a directory of frames that each have a truth.json."""
    split: Literal["train", "val", "test", "all"] | None = None
    """Default: the test split, or all of data without splits. Except with `train`, scans that the model was trained
    on are excluded.
    """
    model: Path | None = None
    """A model from `tidygym train storage`, used instead of the bundled one."""
    known_pose: bool = False
    """Align each frame with its labelled pose. By default gravity is estimated from the frame, as in `detect`."""
    out: Path | None = None
    """Path of the precision-recall plot. Default: ./precision-recall.png, or no plot with --json."""

    @property
    def output_files(self) -> dict[str, Path | None]:
        return {"out": self.out or (None if self.json else Path("precision-recall.png"))}


def run(args: Args) -> Report:
    from tidygym.datasets.labelled_scans import open_labelled_scans
    from tidygym.evaluation.perception.storage import IOU_THRESHOLDS, score_storage
    from tidygym.perception.storage import load_detector
    from tidygym.render.overlay import save_image
    from tidygym.render.plots import plot_unit_curves

    scans, detector = open_labelled_scans(args.data, args.split), load_detector(args.model)
    holdout = HoldoutFilter(args.split, [_read_training_items(args.model)] if args.model else [])
    held_out_scans = holdout.filter_items(
        iter_with_progress("Scans", scans), lambda item: [item.compute_digest()]
    )
    scores = score_storage(detector, held_out_scans, args.known_pose or scans.is_gravity_aligned)
    summary = scores.compute_summary()
    counts = {name: count for name, count in vars(scores).items() if name != "curves"}
    notes = [
        "{boxes} boxes in {scans} scans. {false_positives} false positives at the default score. "
        "False positives in {false_alarms} of {empty_scans} empty scans.".format(**counts)
    ]
    plot_path = args.output_files["out"] if scores.boxes else None
    if plot_path:
        curves = [
            (f"{name}, IoU {iou}", curve)
            for iou, class_curves in scores.curves.items()
            for name, curve in class_curves.items()
        ]
        lines = {
            f"{name}: AP {curve.average_precision:.1%}": (curve.recall, curve.precision)
            for name, curve in curves[:_MAX_PLOTTED_CURVES]
        }
        save_image(plot_path, plot_unit_curves(lines, "recall", "precision"))
        notes.append(f"Plot: {plot_path}")
    classes = {name: scores.compute_summary(name) for name in sorted(scores.curves[IOU_THRESHOLDS[0]])}
    metric_names = ("ap", "recall", "default_precision", "default_recall")
    rows = [
        (label, str(iou), *(f"{values[f'{name}_{100 * iou:.0f}']:.1%}" for name in metric_names))
        for label, values in [*classes.items(), *[("mean", summary)] * (len(classes) > 1)]
        for iou in IOU_THRESHOLDS
    ]
    header = ("class", "IoU", "AP", "recall", "default-score precision", "default-score recall")
    data = summary | counts | {"classes": classes, "plot": plot_path and str(plot_path)}
    return holdout.annotate_report(Report(data, rows, header, notes))


def _read_training_items(model: Path) -> str | None:
    from tidygym.perception.onnx_model import TRAINING_ITEMS_KEY, find_model_file
    from tidygym.perception.storage.dense import DenseDetector

    if (path := find_model_file(model, "model.onnx", "model.pt")).suffix == ".onnx":
        return DenseDetector(path).model.training_items
    from tidygym.io.checkpoints import load_checkpoint

    return load_checkpoint(path).get(TRAINING_ITEMS_KEY)
