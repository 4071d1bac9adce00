"""`tidygym emulate`."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from tidygym.cli.cells import CellArgs
from tidygym.cli.options import EnvArgs
from tidygym.cli.report import Report, wait_for_interrupt
from tidygym.errors import InputError, check_seed

_FIXED_OPTIONS = {"cell", "control", "task", "seed", "faults", "calibrated"}
"""The names that the cell file, the emulated controller or another option defines."""


@dataclass(frozen=True, kw_only=True)
class Args(CellArgs, EnvArgs):
    """Serve a simulated robot, gripper and camera over the real devices' protocols, until Ctrl-C."""

    out: Path
    """Output directory, empty or new, for the cell file of the emulated devices."""
    env_id: Annotated[str, arg(name="task")] = ""
    """stow, rearrange, picktool, unshelve, putaway, tidy, or MODULE:ID. Default: stow for furniture, else
    rearrange.
    """
    count: int | None = None
    """Number of objects."""
    seed: int = 0
    calibrated: bool = False
    """Also write the ground-truth camera pose, so that `calibrate` can be skipped."""
    fault: tuple[str, ...] = ()
    """Faults to inject as KIND@MOVE. Kinds: garbled, late, doubled, missing, unplug, restart, refuse, lie, stall,
    freeze.
    """

    @property
    def output_directory(self) -> Path | None:
        return self.out


def run(args: Args) -> Report:
    from tidygym.sim2real.emulation import emulate_cell
    from tidygym.sim2real.emulation.plant import FaultSchedule

    check_seed(args.seed)
    cell_file = args.read_cell_file()
    options = (
        {"split": "test"} | ({} if args.count is None else {"count": args.count}) | args.get_env_options()
    )
    if fixed_options := _FIXED_OPTIONS & options.keys():
        raise InputError(f"--set cannot change {', '.join(sorted(fixed_options))} of an emulated cell")
    task = args.env_id or ("stow" if cell_file.cell.has_furniture else "rearrange")
    with emulate_cell(
        cell_file,
        task,
        args.out,
        args.seed,
        FaultSchedule.from_specs(args.fault),
        args.calibrated,
        **options,
    ) as emulator:
        cell_argument = shlex.quote(str(emulator.cell_file.path))
        deploy_arguments = shlex.join([str(emulator.cell_file.path), *emulator.request.list_goal_arguments()])
        commands = [f"tidygym calibrate pose {cell_argument} --execute"] * (not args.calibrated) + [
            f"tidygym deploy {deploy_arguments} --execute"
        ]
        print(
            "Serving until Ctrl-C. In another terminal:", *commands, sep="\n  ", file=sys.stderr, flush=True
        )
        wait_for_interrupt()
        success = emulator.plant.is_success
    return Report(
        {"success": success, "lines": len(emulator.received_lines)},
        [],
        notes=[f"The task is {'' if success else 'not '}complete."],
    )
