"""`tidygym compare`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from tidygym.cli.report import CommandArgs, Report

_COUNT_COLUMNS = {
    "Both": "both",
    "First only": "first_only",
    "Second only": "second_only",
    "Neither": "neither",
}


@dataclass(frozen=True, kw_only=True)
class Args(CommandArgs):
    """Compare two benchmark results episode by episode, with the exact McNemar test."""

    first: Positional[Path]
    """The directory of a run, or its result.json."""
    second: Positional[Path]
    """Another. The difference is its success rate minus that of the first."""


def run(args: Args) -> Report:
    from tidygym.evaluation.benchmark.comparison import compare_results

    comparison = compare_results(args.first, args.second)
    rows = [
        (
            name,
            *(str(counts[key]) for key in _COUNT_COLUMNS.values()),
            f"{counts['difference']:+.1%}",
            f"{counts['p_value']:.2g}",
        )
        for name, counts in (*comparison["tasks"].items(), ("All", comparison["total"]))
    ]
    notes = [
        f"{key.capitalize()}: {side['agent']}, track {side['track']}{', privileged' * side['is_privileged']}."
        for key, side in (("first", comparison["first"]), ("second", comparison["second"]))
    ]
    if not comparison["is_same_track"]:
        notes.append(
            "The agents differ in their track or privilege, so this comparison does not rank them fairly."
        )
    return Report(comparison, rows, ("Solved by", *_COUNT_COLUMNS, "Difference", "p-value"), notes)
