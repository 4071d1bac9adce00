"""`tidygym score changes`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from tidygym.cli.report import Report
from tidygym.cli.score.holdout import HoldoutFilter
from tidygym.cli.score.images import HoldoutImageArgs, create_metrics_report


@dataclass(frozen=True)
class Args(HoldoutImageArgs):
    """Measure the fraction of pairs whose move list is entirely correct, on a native pairs data set."""

    method: Literal["default", "geometric", "network"] = "default"
    relations: Path | None = None
    """For --method network: a model from `tidygym train relations`."""


def run(args: Args) -> Report:
    from tidygym.datasets.labelled_images import open_labelled_images
    from tidygym.evaluation.perception.changes import score_changes
    from tidygym.perception.changes import detect_changes
    from tidygym.perception.changes.paper import RelationNetwork
    from tidygym.perception.objects import load_detector

    samples = open_labelled_images(args.data, args.split, presets=("pairs",))
    detector = load_detector(args.model)
    network = RelationNetwork(args.relations) if args.relations else None
    holdout = HoldoutFilter(
        args.split, [detector.training_items, *([network.model.training_items] if network else [])]
    )
    detect = partial(detect_changes, method=args.method, detector=detector, network=network)
    metrics = score_changes(detect, args.iter_scenes(samples, holdout, view_count=2))
    return holdout.annotate_report(create_metrics_report(metrics))
