"""`tidygym convert`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from tidygym.cli.demonstration_options import DatasetArgs, report_dataset, report_interruption
from tidygym.cli.options import parse_assignment
from tidygym.cli.report import Report, show_progress
from tidygym.errors import require_extra


@dataclass(frozen=True, kw_only=True)
class Args(DatasetArgs):
    """Write a LeRobot data set from stored episodes. Simulated ones are rendered again, with any cameras."""

    sources: Positional[tuple[Path, ...]]
    """LeRobot data sets from `collect`, directories from `view --record`, or the logs of deployments."""
    set: tuple[str, ...] = ()
    """gym.make arguments as NAME=VALUE that replace the source's, such as cameras=overhead,wrist or obs_mode=rgbd."""
    task: str | None = None
    """MODULE:ID, which is required if the episodes are of a custom task."""


def run(args: Args) -> Report:
    from tidygym.agents.user_policy import add_working_directory_to_path
    from tidygym.demonstrations.collection import Workers

    with require_extra("lerobot", "converting"):
        from tidygym.demonstrations.conversion import Conversion

    if args.task:
        add_working_directory_to_path()
    conversion = Conversion.from_sources(args.sources, dict(map(parse_assignment, args.set)), args.task)
    with report_interruption(), show_progress("Episodes", len(conversion.items)) as update_progress:
        summary = conversion.write_dataset(
            args.out, args.actions, Workers(args.jobs, args.ray), update_progress
        )
    return report_dataset(summary, "lerobot")
