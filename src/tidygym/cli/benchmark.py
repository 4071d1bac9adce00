"""`tidygym benchmark`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tidygym.cli.report import CommandArgs, Report, show_progress
from tidygym.errors import check_integer


@dataclass(frozen=True, kw_only=True)
class Args(CommandArgs):
    """Run an agent on the fixed suite of all tasks, and write result.json and report.html."""

    agent: str
    """oracle, scripted, naive, learned, random, idle, your policy's MODULE:CLASS, or the path of a trained agent or
    of a Stable-Baselines3 zip. Loading a zip runs code from it.
    """
    out: Path = Path("tidygym-benchmark")
    """Output directory. The same command resumes an interrupted run."""
    tasks: tuple[str, ...] = ()
    """Run only these tasks, such as stow, tidy or tidy-hard."""
    episodes: int | None = None
    """Episodes per task. Default: the number in the suite, from 20 to 100."""
    track: Literal["state-step", "state-primitive", "camera-step", "camera-primitive"] | None = None
    """What the agent may observe, and its control mode. Default: the track that the agent's options imply."""
    clips: int = 4
    """Number of episodes that the report shows as videos."""
    jobs: int | None = None
    """Number of worker processes. Default: one per core."""
    ray: str | None = None
    """Run on the Ray cluster at this address."""

    @property
    def output_directory(self) -> Path | None:
        return self.out


def run(args: Args) -> Report:
    from tidygym.evaluation.benchmark import report
    from tidygym.evaluation.benchmark.results import RESULT_NAME
    from tidygym.evaluation.benchmark.runner import list_seeds, run_benchmark

    check_integer("clips", args.clips, 0, 60)
    total_count = sum(map(len, list_seeds(args.tasks, args.episodes).values()))
    with show_progress("Episodes", total_count) as update_progress:
        result = run_benchmark(
            args.agent, args.out, args.tasks, args.episodes, args.track, args.jobs, args.ray, update_progress
        )
    report.write_report(args.out, result, args.clips, args.jobs, args.ray)
    rows = [report.format_task_row(name, task) for name, task in result["tasks"].items()]
    paths = [f"Result: {args.out / RESULT_NAME}", f"Report: {args.out / report.REPORT_NAME}"]
    return Report(result, rows, report.TASK_COLUMNS, [*report.list_summary_lines(result), *paths])
