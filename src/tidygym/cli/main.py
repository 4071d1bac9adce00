"""The `tidygym` entry point. It imports only the selected command's module, so that --help is fast."""

import argparse
import importlib
import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from tidygym.errors import InputError
from tidygym.io.files import redirect_descriptor

COMMANDS = {
    "demo": "run an agent on a task and save a video",
    "evaluate": "measure an agent's success rate",
    "benchmark": "run an agent on the fixed suite of all tasks",
    "compare": "compare two benchmark results episode by episode",
    "episode": "run one episode of a benchmark result again",
    "annotate": "compute the storage volumes of a furniture mesh",
    "generate": "generate a labelled synthetic data set",
    "export": "convert a native data set to other formats",
    "view": "show an environment, a data set, a recording or a mesh in the browser",
    "label": "label real frames in the browser",
    "detect": "detect storage, objects, poses, arrangement patterns or changes",
    "train": "train an agent or a perception model",
    "collect": "save demonstrations as a Minari or a LeRobot data set",
    "convert": "write a LeRobot data set from stored episodes or from logs of deployments",
    "score": "evaluate perception against labelled data",
    "deploy": "run an agent on a real camera and robot",
    "calibrate": "estimate a real camera's pose, or fit the simulated sensor to it",
    "record": "record frames from a real camera",
    "replay": "rerun the agent on the log of a deployment",
    "emulate": "serve a simulated cell over the real devices' protocols",
    "doctor": "check libraries, devices and permissions",
}
SUBCOMMANDS = {
    "detect": ("storage", "objects", "poses", "patterns", "changes"),
    "train": ("agent", "generalist", "storage", "objects", "photos", "patterns", "relations", "shapes"),
    "score": ("storage", "objects", "poses", "patterns", "changes"),
    "label": ("storage", "poses", "pairs"),
    "calibrate": ("pose", "sensor"),
}
"""The subcommands of each command that has any."""


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = _run_command(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BrokenPipeError:  # the pipe's reader, such as `head`, has exited
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    return status


def _run_command(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "tidygym", description="Simulation and data for household tidying robots."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if name in SUBCOMMANDS:
            command.add_argument(
                "subcommand", choices=SUBCOMMANDS[name], help="append --help to list its options"
            )
    command_path = arguments[: 2 if arguments and arguments[0] in SUBCOMMANDS else 1]
    parser.parse_args(command_path or ["--help"])
    name = " ".join(command_path)

    import tyro

    from tidygym.cli.outputs import guard_outputs

    module = importlib.import_module(".".join(["tidygym.cli", *command_path]))
    markers = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff)
    command_arguments = _merge_set_options(arguments[len(command_path) :])
    args = tyro.cli(module.Args, args=command_arguments, prog=f"tidygym {name}", config=markers)
    # Workers run one per core, and BLAS threading only slows small matrix operations.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        with (
            redirect_descriptor(1, target_descriptor=2),
            redirect_stdout(sys.stderr),  # reserve stdout for the report
            guard_outputs(args),
        ):
            report = module.run(args)
    except (InputError, OSError) as error:
        print(f"tidygym {name}: {error}", file=sys.stderr)
        if args.json:
            print(json.dumps({"error": str(error)}))
        return 2
    except KeyboardInterrupt:
        print(f"tidygym {name}: interrupted", file=sys.stderr)
        return 130
    report.print_output(args.json)
    return int(report.status)


def _merge_set_options(arguments: list[str]) -> list[str]:
    """Move the values of every `--set` behind a single one at the end, because the parser keeps only the last."""
    other_arguments: list[str] = []
    assignments: list[str] = []
    is_assignment = False
    for argument in arguments:
        if argument.startswith("-"):
            name, _, value = argument.partition("=")
            if is_assignment := name == "--set":
                assignments += [value] * bool(value)
                continue
        (assignments if is_assignment else other_arguments).append(argument)
    return [*other_arguments, "--set", *assignments] if assignments else arguments
