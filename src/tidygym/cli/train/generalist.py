"""`tidygym train generalist`."""

from dataclasses import dataclass
from functools import partial

from tidygym.cli.report import Report
from tidygym.cli.train.options import TrainArgs
from tidygym.errors import check_integer, require_extra


@dataclass(frozen=True)
class Args(TrainArgs):
    """Train one agent for Stow, Rearrange, PickTool, Unshelve and Tidy, by imitation and then DAgger."""

    minutes: float = 20.0
    """Minutes of gradient steps, over all rounds. The collection of examples is excluded."""
    scenes: int = 1200
    """Number of scenes for imitation, over all tasks. Each takes about one CPU second."""
    rollouts: int = 60
    """Number of the agent's own episodes in each round of DAgger. Each takes about three CPU seconds."""
    rounds: int = 2
    """Number of rounds of DAgger."""
    jobs: int | None = None
    """Number of processes that collect examples. Default: one per core."""


def run(args: Args) -> Report:
    args.validate_options()
    check_integer("scenes", args.scenes, 1, 100_000)
    check_integer("rollouts", args.rollouts, 1, 100_000)
    check_integer("rounds", args.rounds, 0, 20)
    if args.jobs is not None:
        check_integer("jobs", args.jobs, 1, 1024)
    with require_extra("learn", "training"):
        from tidygym.training.agents.generalist.run import GeneralistConfig, train_generalist

    config = GeneralistConfig(args.scenes, args.rollouts, args.rounds, args.seed, args.jobs)
    return args.run_training({"model": "generalist"}, partial(train_generalist, config), {})
