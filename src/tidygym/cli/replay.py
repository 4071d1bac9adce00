"""`tidygym replay`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from tidygym.cli.report import CommandArgs, Report


@dataclass(frozen=True)
class Args(CommandArgs):
    """Rerun the agent on the frames and robot states in a `deploy` log, and verify that its commands match."""

    run: Positional[Path]


def run(args: Args) -> Report:
    from tidygym.sim2real.replay import replay_run

    summary = replay_run(args.run)
    comparison = (
        f"The log is intact, with {summary['commands']} commands. Another release of tidygym wrote it, and this "
        f"release's agent commands other moves: {summary['difference']}."
        if summary["difference"]
        else f"All {summary['commands']} commands match the log."
    )
    notes = [comparison, f"Final status: {summary['ending']}."]
    return Report(
        summary, [(str(index), text) for index, text in enumerate(summary["decisions"], 1)], notes=notes
    )
