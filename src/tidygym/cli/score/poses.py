"""`tidygym score poses`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tidygym.cli.report import Report
from tidygym.cli.score.holdout import HoldoutFilter
from tidygym.cli.score.images import HoldoutImageArgs, create_metrics_report
from tidygym.errors import InputError, check_range


@dataclass(frozen=True)
class Args(HoldoutImageArgs):
    """Measure the fraction of poses with an error below 10% of the object diameter, on a native or BOP data set."""

    given: Literal["detected", "masks", "boxes"] = "detected"
    """Source of each object's image region: the detector, ground-truth masks or ground-truth boxes."""
    min_visible: float = 0.5
    """Skip objects whose visible fraction is below this value."""
    csv: Path | None = None
    """Append the poses to this file in BOP CSV format."""

    @property
    def output_files(self) -> dict[str, Path | None]:
        return {"csv": self.csv}


def run(args: Args) -> Report:
    from tidygym.datasets.formats.bop_reader import BopDataset
    from tidygym.datasets.formats.native import is_native_dataset
    from tidygym.datasets.labelled_images import open_labelled_images
    from tidygym.evaluation.perception.poses import append_bop_csv, read_bop_csv, score_poses
    from tidygym.perception.objects import load_detector

    check_range("min_visible", args.min_visible, 0, 1)
    if args.no_depth:
        raise InputError("pose estimation requires depth, so --no-depth cannot be used")
    if args.csv:
        read_bop_csv(args.csv)  # reject another kind of file before the work starts
    samples = (
        open_labelled_images(args.data, args.split)
        if is_native_dataset(args.data)
        else BopDataset(args.data, args.split or "test")
    )
    detector = load_detector(args.model) if args.given == "detected" else None
    holdout = HoldoutFilter(args.split, [detector.training_items] if detector else [])
    metrics, estimates = score_poses(
        args.iter_samples(samples, holdout), args.given, args.min_visible, detector
    )
    report = holdout.annotate_report(create_metrics_report(metrics))
    return replace(report, notes=[*report.notes, append_bop_csv(args.csv, estimates)]) if args.csv else report
