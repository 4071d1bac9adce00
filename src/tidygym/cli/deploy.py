"""`tidygym deploy`."""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tidygym.cli.cells import CellArgs
from tidygym.cli.report import Report
from tidygym.errors import DeviceError, InputError
from tidygym.io.files import check_directory_empty

if TYPE_CHECKING:
    from tidygym.io.cell_file import CellFile
    from tidygym.sim2real.task_request import TaskRequest

_STOP_NOTE = "No further motion was commanded, and the gripper opening is unchanged."


@dataclass(frozen=True)
class Args(CellArgs):
    """Run an agent on a real cell. Without --execute, only print the plan and open no robot port."""

    task: Literal["stow", "rearrange", "picktool", "unshelve", "putaway", "tidy"] | None = None
    """Default: tidy with --instruction, picktool with --category, unshelve with --pixel, stow for furniture without
    --goal, or rearrange.
    """
    instruction: str | None = None
    """For tidy: the goal in English, such as "put the mug on the top shelf"."""
    goal: Path | None = None
    """For rearrange: a recording of the goal arrangement, from `tidygym record`."""
    category: str | None = None
    """For picktool: the category of the tool to pick."""
    pixel: tuple[float, float] | None = None
    """For unshelve: the column and row of a pixel on the book."""
    agent: str = "scripted"
    """scripted, learned (the generalist agent), visual, or the path of a trained agent."""
    execute: bool = False
    """Move the robot. Keep a power cut-off within reach."""
    out: Path | None = None
    """With --execute, the log directory, empty or new (default: tidygym-runs/DATE-TIME). Without it, the path of
    the plan image.
    """

    @cached_property
    def output_directory(self) -> Path | None:
        return self.out or Path("tidygym-runs", time.strftime("%Y%m%d-%H%M%S")) if self.execute else None

    @property
    def output_files(self) -> dict[str, Path | None]:
        return {} if self.execute else {"out": self.out or (None if self.json else Path("plan.png"))}


def run(args: Args) -> Report:
    from tidygym.instructions import parse_instruction
    from tidygym.sim2real.deployment import execute_task
    from tidygym.sim2real.task_request import TaskRequest

    if args.instruction is not None:
        parse_instruction(args.instruction)  # its error is reported ahead of any in the cell's files
    cell_file = args.read_cell_file()
    cell_file.load_calibration()
    task = args.task or _infer_task(args, cell_file.cell.has_furniture)
    request = TaskRequest(task, args.goal, args.category, args.agent, args.pixel, args.instruction)
    if (log_directory := args.output_directory) is None:
        return _report_plan(args, cell_file, request)
    check_directory_empty(log_directory)
    try:
        result = execute_task(cell_file, request, log_directory)
    except (InputError, KeyboardInterrupt) as error:
        if not (log_directory / "log.jsonl").exists():
            raise
        raise DeviceError(
            f"stopped: {str(error) or 'interrupted'}. {_STOP_NOTE} Log: {log_directory}"
        ) from None
    if result.cause:
        raise InputError(f"stopped by a {result.cause} failure: {result.reason}. Log: {log_directory}")
    return Report(
        {"done": True, "log": str(log_directory)},
        [],
        notes=["The agent reports the task complete.", f"Log: {log_directory}"],
    )


def _infer_task(args: Args, has_furniture: bool) -> str:
    goal_options = {
        "tidy": args.instruction,
        "picktool": args.category,
        "unshelve": args.pixel,
        "rearrange": args.goal,
    }
    default_task = "stow" if has_furniture else "rearrange"
    return next((task for task, value in goal_options.items() if value is not None), default_task)


def _report_plan(args: Args, cell_file: CellFile, request: TaskRequest) -> Report:
    from tidygym.evaluation.video_recording import render_plan_image
    from tidygym.render.overlay import save_image
    from tidygym.sim2real.deployment import plan_first_skill

    first_plan, result = plan_first_skill(cell_file, request)
    if result.cause:
        raise InputError(f"no plan because of a {result.cause} failure: {result.reason}")
    if first_plan is None:
        return Report(
            {"decision": None, "steps": [], "picture": None},
            [],
            notes=["The agent reports the task already complete."],
        )
    observation, decision = first_plan
    waypoints = [
        {
            "position": waypoint.pose.position.round(4).tolist(),
            **observation.cell.compute_axis_angles(waypoint.pose),
            "opening": waypoint.opening,
        }
        for waypoint in decision.skill.plan_waypoints(cell_file.cell, observation.tool_pose)
    ]
    wrist = cell_file.cell.wrist
    axes = wrist.joint_names if cell_file.cell.has_full_wrist else ("yaw",)
    rows = [
        (
            ", ".join(f"{value:.3f}" for value in waypoint["position"]),
            *(f"{math.degrees(waypoint[axis]):.0f}°" for axis in axes),
            f"{1000 * waypoint['opening']:.0f} mm",
        )
        for waypoint in waypoints
    ]
    image_path = args.output_files["out"]
    if image_path:
        save_image(image_path, render_plan_image(observation, decision))
    notes = [
        f"First planned skill: {decision.description}. The agent would then observe again and replan.",
        "Dry run: pass --execute to move the robot.",
    ]
    data = {"decision": decision.description, "steps": waypoints, "picture": image_path and str(image_path)}
    return Report(
        data,
        rows,
        ("fingertips (m)", *axes, "gripper opening"),
        notes + [f"Image: {image_path}"] * bool(image_path),
    )
