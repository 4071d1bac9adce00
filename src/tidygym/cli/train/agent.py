"""`tidygym train agent`."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from tidygym.cli.options import EnvArgs
from tidygym.cli.report import Report
from tidygym.cli.train.options import TrainArgs
from tidygym.errors import check_integer, require_extra


@dataclass(frozen=True, kw_only=True)
class Args(EnvArgs, TrainArgs):
    """Train an agent, on a GPU if available, and export it for `tidygym evaluate --agent`."""

    minutes: float = 10.0
    """Training time in minutes. Only the collection of the visual agent's demonstrations is excluded."""
    method: Literal["imitation", "visual", "ppo", "sac", "tqc"] | None = None
    """Default: the fastest, which is visual for Stow and Rearrange, otherwise imitation. sac and tqc use HER where
    the task supports it.
    """
    start: Path | None = None
    """Directory of an earlier run whose policy initialises this one, such as an imitation run for ppo. For the
    visual agent, it may also be an ONNX file.
    """
    demos: Path | None = None
    """A data set from `tidygym collect`, for imitation. Its observation and control options are the defaults."""
    demonstrations: int = 1000
    """Number of demonstration episodes for the visual agent."""


def run(args: Args) -> Report:
    args.validate_options()
    check_integer("demonstrations", args.demonstrations, 1, 5000)
    with require_extra("learn", "training"):
        from tidygym.training.agents.run import TrainingConfig, train_agent

    config = TrainingConfig.from_options(
        args.env_id,
        args.method,
        args.get_env_options(),
        seed=args.seed,
        start=args.start,
        demos=args.demos,
        demonstrations=args.demonstrations,
    )
    digests = config.compute_data_digests()
    # Files are identified by their digests, so that a run resumes after they have moved.
    options = {name: value for name, value in config.options.items() if name not in digests}
    report = args.run_training(
        config.identity,
        partial(train_agent, config),
        {
            "options": json.dumps(options, sort_keys=True),
            "demonstrations": args.demonstrations if config.method == "visual" else None,
        },
        data_digests=digests,
    )
    return Report(
        report.data | {"policy": report.data["model"], "method": config.method},
        report.rows,
        notes=[*report.notes, f"Learning curve: {args.out / 'curve.png'}"],
    )
