"""Time every part of tidygym, at its usual size and at ten times that.

    python benchmarks/everything.py [GROUP ...] [--match TEXT] [--save FILE] [--against FILE]

A row gives wall-clock milliseconds for one unit of work at each size, and their ratio. Work that grows as
its input does has a ratio of 10 or less. Each group runs in a process of its own, on test shapes.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from suite import Work

GROUPS = ("environments", "meshes", "data", "detectors", "commands")


def measure_milliseconds(work: Work, seconds: float) -> float:
    """Return the wall-clock time per unit of `work`, after one warm-up call."""
    work()
    unit_count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        unit_count += work()
    return 1000 * elapsed / unit_count


def run_group(group: str, match: str, seconds: float) -> None:
    """Print one JSON line for each case."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["TIDYGYM_CACHE"] = str(Path(directory, "cache"))
        for case in importlib.import_module(f"suite.{group}").iter_cases(Path(directory)):
            if match in case.name:
                times = [measure_milliseconds(case.prepare(size), seconds) for size in case.sizes]
                print(json.dumps([case.name, case.scaled_quantity, times]), flush=True)


def format_row(name: str, scaled_quantity: str, times: list[float], baseline: list[float]) -> str:
    cells = [f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}" for ms in times]
    cells += [f"{times[1] / times[0]:.1f}x {scaled_quantity}"] if scaled_quantity else []
    speedups = ", ".join(f"{old / new:.1f}x" for old, new in zip(baseline, times, strict=False))
    return (
        f"{name:<52}" + "{:>9} {:>9}  {:<18}".format(*cells, "", "") + f"{speedups} as fast" * bool(speedups)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--match", default="", help="only the cases whose name contains this text")
    parser.add_argument("--seconds", type=float, default=0.7, help="duration of each case")
    parser.add_argument("--save", type=Path, help="write the times to this JSON file")
    parser.add_argument("--against", type=Path, help="compare with the times in this JSON file")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"unknown group {min(unknown)}")
    if args.worker:
        return run_group(args.groups[0], args.match, args.seconds)
    baseline, results = json.loads(args.against.read_bytes()) if args.against else {}, {}
    print(f"{'Milliseconds':<52}{'usual':>9} {'ten times':>9}")
    for group in args.groups:
        options = ["--worker", f"--match={args.match}", f"--seconds={args.seconds}"]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
        with subprocess.Popen(
            [sys.executable, __file__, group, *options], stdout=subprocess.PIPE, env=environment
        ) as worker:
            for name, scaled_quantity, times in map(json.loads, worker.stdout or ()):
                results[name] = times
                print(format_row(name, scaled_quantity, times, baseline.get(name, [])).rstrip(), flush=True)
        if worker.returncode:
            sys.exit(f"the group {group} failed")
    if args.save:
        args.save.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
