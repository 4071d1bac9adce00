"""`tidygym score patterns`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tidygym.cli.report import Report
from tidygym.cli.score.holdout import HoldoutFilter
from tidygym.cli.score.images import HoldoutImageArgs, create_metrics_report


@dataclass(frozen=True)
class Args(HoldoutImageArgs):
    """Measure group detection and classification, on a native books data set or on photos with a groups.json."""

    given_boxes: bool = False
    """Group the ground-truth boxes instead of detected ones."""
    grouping: Literal["neighbours", "paper"] = "neighbours"
    classifier: Path | None = None
    """A classifier from `tidygym train patterns`."""


def run(args: Args) -> Report:
    from tidygym.datasets.labelled_images import open_labelled_groups
    from tidygym.evaluation.perception.patterns import score_patterns
    from tidygym.perception.objects import load_detector
    from tidygym.perception.patterns import detect_patterns
    from tidygym.perception.patterns.classifier import PatternClassifier

    detector, classifier = load_detector(args.model), PatternClassifier.load(args.classifier)
    records = [classifier.training_items] + [detector.training_items] * (not args.given_boxes)
    holdout = HoldoutFilter(args.split, records)
    samples = open_labelled_groups(args.data, args.split, holdout.has_unrecorded_model, holdout.digests)

    def detect_groups(sample: Any) -> Any:
        boxes = [instance.box for instance in sample.objects] if args.given_boxes else None
        return detect_patterns(sample.frame, boxes, "book", args.grouping, detector, classifier).groups

    metrics = score_patterns(detect_groups, args.iter_samples(samples, holdout))
    return holdout.annotate_report(create_metrics_report(metrics))
