"""`tidygym evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from tidygym.cli.episode_options import EpisodeArgs
from tidygym.cli.report import Report, show_progress
from tidygym.errors import check_choice


@dataclass(frozen=True, kw_only=True)
class Args(EpisodeArgs):
    """Measure an agent's success rate, with its 95% confidence interval."""

    episodes: int = 100
    report: Path | None = None
    """Write an HTML report, with clips of failed episodes, to this file."""
    jobs: int | None = None
    """Number of worker processes. Default: one per core."""
    ray: str | None = None
    """Run on the Ray cluster at this address."""

    @property
    def output_files(self) -> dict[str, Path | None]:
        return {"report": self.report}


def run(args: Args) -> Report:
    from tidygym.evaluation.object_report import OBJECT_COLUMNS, format_object_rows
    from tidygym.evaluation.success_rate import NOT_HELD_OUT_NOTICE, evaluate_agent

    if args.report:
        check_choice("format of --report:", args.report.suffix.lower(), (".html", ".htm"))
    perturbations, options = args.get_perturbations(), args.resolve_env_options()
    with show_progress("Episodes", args.episodes) as update_progress:
        result = evaluate_agent(
            args.env_id,
            args.agent,
            args.episodes,
            args.seed,
            args.jobs,
            args.ray,
            update_progress,
            options,
            perturbations,
        )
    low, high = result["interval"]
    rows = [
        (
            "Success",
            f"{result['success_rate']:.1%} of {args.episodes} episodes (95% interval {low:.1%} to {high:.1%})",
        ),
        ("Goal completion", f"{result['goal_completion']:.3f}"),
        ("Fixed, strict", f"{result['fixed_strict']:.3f}"),
        ("Misplaced", f"{result['misplaced']:.3f}"),
        ("Mean steps", f"{result['steps']:.0f}"),
    ]
    rows += [(f"Failed in {cause}", str(count)) for cause, count in result["causes"].items() if count]
    if args.report:
        from tidygym.evaluation.html_report import write_report

        write_report(args.report, result, options, perturbations)
    notes = [NOT_HELD_OUT_NOTICE] * (not result["held_out"]) + [f"Report: {args.report}"] * bool(args.report)
    notes += ["The agent received the simulator's masks in place of the detector's."] * result["true_masks"]
    object_table = Report({}, format_object_rows(result["objects"]), OBJECT_COLUMNS)
    return Report(result, rows, notes=notes, details=object_table)
