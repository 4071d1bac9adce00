"""`tidygym train storage`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from tidygym.cli.report import Report
from tidygym.cli.train.options import SplitArgs, TrainArgs
from tidygym.errors import InputError, check_integer, check_range, require_extra

_SCENES_PER_MINUTE, _MAX_DEFAULT_SCENES = 2000, 80_000


@dataclass(frozen=True)
class Args(SplitArgs, TrainArgs):
    """Train a storage detector, on a GPU if available."""

    data: Path | None = None
    """A native or VoteNet-format data set, or a directory of frames that each have a truth.json."""
    scenes: int | None = None
    """Number of scenes to generate in memory (41 kB each) for the default model. Default: 2,000 per minute, up to
    80,000; or 0 with --data unless --fine-tune is set.
    """
    fine_tune: bool = False
    """Initialise from the bundled weights."""
    learning_rate: float | None = None
    """For the default model: the peak learning rate. Default: 0.003, or 0.0001 with --fine-tune."""
    model: Literal["default", "votenet", "rsff", "fcaf3d"] = "default"
    """The network. The others than the default are those of the papers, and need --data."""
    modules: tuple[Literal["geometric", "refined", "scene"], ...] = ("geometric", "refined", "scene")
    """For rsff: the modules to enable."""
    size: Literal["small", "paper"] = "small"
    """For the papers' networks: the published size, or a small one that trains on a CPU."""


def run(args: Args) -> Report:
    args.validate_options()
    if args.model != "default" and (args.fine_tune or args.scenes or args.learning_rate or not args.data):
        raise InputError(
            f"--model {args.model} requires --data, such as from `tidygym generate storage`, "
            "and supports none of --fine-tune, --scenes and --learning-rate"
        )
    if args.learning_rate is not None:
        check_range("learning_rate", args.learning_rate, 1e-7, 0.1)
    with require_extra("learn", "training"):
        from tidygym.perception.baseline_network import NetworkSpec
        from tidygym.training.points import train_points
        from tidygym.training.storage import train_dense
    from tidygym.datasets.labelled_scans import open_labelled_scans
    from tidygym.perception.storage.dense import WEIGHTS_PATH
    from tidygym.training.fingerprints import DatasetFingerprint

    scans = open_labelled_scans(args.data, args.split, args.is_legacy_run) if args.data else None
    modules = tuple(sorted(set(args.modules))) if args.model == "rsff" else ()
    identity = {name: getattr(args, name) for name in ("model", "size", "fine_tune")}
    identity |= {"modules": list(modules), "scans in data": len(scans or ())}
    default_scene_count = min(max(round(args.minutes * _SCENES_PER_MINUTE), 100), _MAX_DEFAULT_SCENES)
    scene_count = (
        default_scene_count * (scans is None or args.fine_tune) if args.scenes is None else args.scenes
    )
    check_integer("scenes", scene_count, 0 if scans else 1, 2_000_000)
    initial_weights = WEIGHTS_PATH if args.fine_tune else None
    return args.run_training(
        identity,
        partial(
            train_points,
            scans,
            NetworkSpec(args.model, args.size, (), modules, args.is_legacy_run),
            args.seed,
        )
        if scans and args.model != "default"
        else partial(train_dense, scans, scene_count, initial_weights, args.learning_rate, args.seed),
        {"scenes": args.scenes},
        DatasetFingerprint.from_scans(scans) if scans else None,
    )
