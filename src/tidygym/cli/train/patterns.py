"""`tidygym train patterns`."""

from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from tidygym.cli.report import Report
from tidygym.cli.train.options import SplitArgs
from tidygym.errors import InputError, check_integer


@dataclass(frozen=True)
class Args(SplitArgs):
    """Fit the self-organising map and SVM that classify a group's pattern. Takes seconds and needs no torch."""

    out: Path
    """Output directory for the model."""
    data: Path | None = None
    """A native books data set, or photos with a groups.json, used in addition to generated scenes."""
    scenes: int = 300
    seed: int = 0

    @property
    def output_directory(self) -> Path | None:
        return self.out


def run(args: Args) -> Report:
    from tidygym.datasets.labelled_images import open_labelled_groups
    from tidygym.datasets.settings import Settings
    from tidygym.datasets.source import Source
    from tidygym.training.fingerprints import DatasetFingerprint
    from tidygym.training.patterns import train_patterns

    check_integer("scenes", args.scenes, 0, 20_000)
    if (model_path := args.out / "model.npz").exists():
        raise InputError(f"{model_path} exists already; pass a different --out")
    generated_samples = islice(Source(Settings("books", args.seed, "train", variety=300)), args.scenes)
    samples = open_labelled_groups(args.data, args.split) if args.data else ()
    training_items = DatasetFingerprint.from_samples(samples).item_digests if samples else ""
    classifier, group_count = train_patterns(chain(samples, generated_samples), args.seed)
    replace(classifier, training_items=training_items).save(model_path)
    return Report(
        {"model": str(model_path), "groups": group_count},
        [],
        notes=[f"Trained on {group_count} groups.", f"Model: {model_path}"],
    )
