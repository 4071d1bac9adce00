"""`tidygym train relations`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tidygym.cli.report import Report
from tidygym.cli.train.options import SplitArgs, TrainArgs
from tidygym.errors import check_integer, require_extra


@dataclass(frozen=True)
class Args(SplitArgs, TrainArgs):
    """Train the five-class relation network that `detect changes --method network` uses."""

    backbone: Literal["resnet18-half", "resnet18", "resnet50", "resnet101", "vgg16"] = "resnet18-half"
    """Backbone architecture. Its ImageNet weights are downloaded."""
    data: Path | None = None
    """A native pairs data set."""
    scenes: int | None = None
    """Number of pairs to generate in memory. Default: 1,200 without --data, otherwise 0."""


def run(args: Args) -> Report:
    args.validate_options()
    scene_count = 1200 * (args.data is None) if args.scenes is None else args.scenes
    check_integer("scenes", scene_count, 0 if args.data else 1, 200_000)
    with require_extra("learn", "training"):
        from tidygym.training.relations import train_relations
    from tidygym.datasets.labelled_images import open_labelled_images
    from tidygym.training.fingerprints import DatasetFingerprint

    samples = (
        open_labelled_images(args.data, args.split, presets=("pairs",), is_legacy_split=args.is_legacy_run)
        if args.data
        else ()
    )
    identity = {"model": "relations", "backbone": args.backbone, "images in data": len(samples)}
    return args.run_training(
        identity,
        lambda training_run: train_relations(samples, scene_count, args.backbone, args.seed, training_run),
        {"scenes": scene_count},
        DatasetFingerprint.from_samples(samples) if samples else None,
    )
