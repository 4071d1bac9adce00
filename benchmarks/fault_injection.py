"""Deploy through the drivers to the emulators with a random fault, and measure contacts, drops and false results.

`python benchmarks/fault_injection.py --runs 500 --jobs 4 --out faults.jsonl`. It skips runs that are in `--out`.
Each run without a fault is repeated without the monitor, and stored in `faults-control.jsonl`.
"""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from faults.runs import run_control, run_scenario
from faults.scenarios import MAGNITUDE_RANGES, SETUPS, Scenario, sample_scenario

from tidygym.io.parallel import run_jobs
from tidygym.physics.incidents import MAX_CONTACT_FORCE

_REFUSAL_PATTERN = "the move to|would |calibrate pose|may be fixed|record the goal"
"""Matches every message with which the monitor stops a run."""


def print_cost_of_monitor(rows: list[dict[str, Any]], control_rows: list[dict[str, Any]]) -> None:
    """Compare each run without a fault with its control run, which has the same seed and no monitor."""
    columns = (
        "Cell",
        "Agent",
        "Runs",
        "Stopped by the monitor",
        "Goal reached",
        "Goal reached without the monitor",
        "Contact over 20 N",
        "Contact over 20 N without the monitor",
    )
    print(f"\n| {' | '.join(columns)} |", "|---" * len(columns) + "|", sep="\n")
    row_by_seed = {row["seed"]: row for row in rows}
    for cell_name, agent in (*SETUPS, ("", "")):
        controls = [
            row for row in control_rows if not agent or (row["cell_name"], row["agent"]) == (cell_name, agent)
        ]
        groups = [row_by_seed[row["seed"]] for row in controls], controls
        counts = (
            len(controls),
            sum(bool(re.search(_REFUSAL_PATTERN, row["results"][0])) for row in groups[0]),
            *(sum(row["is_success"] for row in group) for group in groups),
            *(sum(row["force"] > MAX_CONTACT_FORCE for row in group) for group in groups),
        )
        print(f"| {cell_name or 'all'} | {agent or 'both'} | {' | '.join(map(str, counts))} |")


def collect_rows(
    run: Callable[[Scenario], dict[str, Any]], scenarios: list[Scenario], path: Path, job_count: int
) -> list[dict[str, Any]]:
    """Return the row of each of `scenarios`. Those that are not yet in the file `path` are run, and appended to it."""
    lines = path.read_text().splitlines() if path.exists() else []
    rows = {row["seed"]: row for row in map(json.loads, lines)}
    with path.open("a", buffering=1) as file:
        for row in run_jobs(
            run, [scenario for scenario in scenarios if scenario.seed not in rows], job_count
        ):
            rows[row["seed"]] = row
            file.write(json.dumps(row) + "\n")
    return [rows[scenario.seed] for scenario in scenarios]


def print_summary(rows: list[dict[str, Any]]) -> None:
    columns = (
        "Fault",
        "Agent",
        "Runs",
        "Goal reached",
        "Says done",
        "False done",
        "Contact over 20 N",
        "Open gripper over 20 N",
        "Drop over 3 cm",
        "Move blocked",
    )
    print(f"| {' | '.join(columns)} |", "|---" * len(columns) + "|", sep="\n")
    groups = [
        ("none", "scripted"),
        ("none", "visual"),
        *((fault, "") for fault in list(MAGNITUDE_RANGES)[1:]),
        ("", "scripted"),
        ("", "visual"),
    ]
    for fault, agent in groups:
        group = [row for row in rows if fault in ("", row["fault"]) and agent in ("", row["agent"])]
        counts = (
            len(group),
            sum(row["is_success"] for row in group),
            sum(row["results"][-1] == "done" for row in group),
            sum(row["results"][-1] == "done" and not row["is_success"] for row in group),
            sum(row["force"] > MAX_CONTACT_FORCE for row in group),
            sum(row["landing_force"] > MAX_CONTACT_FORCE for row in group),
            sum(row["drop_count"] > 0 for row in group),
            sum(row["blocked_move_count"] > 0 for row in group),
        )
        print(f"| {fault or 'all'} | {agent or 'both'} | {' | '.join(map(str, counts))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=100_000, help="seeds below 100,000 use the train split")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("fault_injection.jsonl"))
    args = parser.parse_args()
    scenarios = [sample_scenario(seed) for seed in range(args.seed, args.seed + args.runs)]
    rows = collect_rows(run_scenario, scenarios, args.out, args.jobs)
    print_summary(rows)
    ordinary_scenarios = [scenario for scenario in scenarios if scenario.fault == "none"]
    control_path = args.out.with_stem(f"{args.out.stem}-control")
    print_cost_of_monitor(rows, collect_rows(run_control, ordinary_scenarios, control_path, args.jobs))


if __name__ == "__main__":
    main()
