"""`tidygym train shapes`."""

from dataclasses import dataclass

from tidygym.cli.report import Report
from tidygym.cli.train.options import TrainArgs
from tidygym.errors import check_integer, require_extra


@dataclass(frozen=True)
class Args(TrainArgs):
    """Train the network with which the scripted agent names objects that lie, lean or are stacked."""

    scenes: int = 1000
    """Number of scenes to generate in memory. Each gives about 80 examples."""


def run(args: Args) -> Report:
    args.validate_options()
    check_integer("scenes", args.scenes, 1, 20_000)
    with require_extra("learn", "training"):
        from tidygym.training.shapes.run import train_shapes

    return args.run_training(
        {"model": "shapes"},
        lambda training_run: train_shapes(args.scenes, args.seed, training_run),
        {"scenes": args.scenes},
    )
