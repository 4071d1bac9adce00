"""A simulated cell that implements the devices' wire protocols, for testing `calibrate` and `deploy`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tidygym.agents.camera_agent import create_goal_spec
from tidygym.errors import InputError, check_choice, require_extra
from tidygym.io.camera_files import write_calibration
from tidygym.io.cell_config import CameraConfig, CellConfig
from tidygym.io.cell_file import DEFAULT_CALIBRATION_NAME, CellFile
from tidygym.io.files import check_directory_empty, replacing
from tidygym.sim2real.cameras.emulated import encode_frame
from tidygym.sim2real.cameras.recording import write_recording
from tidygym.sim2real.emulation.plant import FaultSchedule, Plant
from tidygym.sim2real.emulation.terminals import serve_line_terminal, serve_loopback_port
from tidygym.sim2real.robots.state_file import RobotStateFile
from tidygym.sim2real.task_request import TaskRequest

_SMALL_CELL_OBJECT_COUNT = 3
"""The number of objects if a task's default number does not fit in the workspace."""


@dataclass(frozen=True)
class Emulation:
    """A running emulation.

    `cell_file` addresses the emulated devices, `request` holds the scene's goal, and `received_lines` lists the
    commands that the robot has received.
    """

    cell_file: CellFile
    request: TaskRequest
    plant: Plant
    received_lines: list[str]


@contextmanager
def emulate_cell(
    cell_file: CellFile,
    task: str,
    output_directory: Path,
    seed: int = 0,
    faults: FaultSchedule | None = None,
    calibrated: bool = False,
    **options: Any,
) -> Iterator[Emulation]:
    """Serve one scene of `task`, and write its cell file to the empty `output_directory`.

    If `calibrated`, also write a calibration with the ground-truth camera pose.
    """
    check_choice("robot.driver to emulate:", cell_file.contents.robot.driver, ("delta_x", "taarlab"))
    check_directory_empty(output_directory)
    with ExitStack() as stack:
        plant = stack.enter_context(
            closing(_create_plant(cell_file, task, seed, faults or FaultSchedule(), options))
        )
        config, received_lines = _serve_devices(plant, cell_file, stack)
        with replacing(output_directory / "cell.toml") as temporary_path:
            temporary_path.write_bytes(msgspec.toml.encode(_drop_none_values(msgspec.to_builtins(config))))
        if calibrated:
            camera = plant.camera
            write_calibration(
                output_directory / DEFAULT_CALIBRATION_NAME, camera.intrinsics, camera.world_from_camera
            )
        yield Emulation(
            CellFile.from_path(output_directory / "cell.toml"),
            _create_request(plant, task, output_directory),
            plant,
            received_lines,
        )


def _serve_devices(plant: Plant, cell_file: CellFile, stack: ExitStack) -> tuple[CellConfig, list[str]]:
    """Start the devices' servers. Return the settings that address them, and the robot's `received_lines`."""
    config, replace = cell_file.contents, msgspec.structs.replace
    with require_extra("real", "emulation"):
        port, received_lines = _serve_robot(plant, config, stack)
        tool = config.tool
        if tool.gripper == "robotiq":
            from tidygym.sim2real.emulation.robotiq import RobotiqRegisters, serve_robotiq

            tool = replace(
                tool, gripper_port=stack.enter_context(serve_robotiq(RobotiqRegisters(plant.grip)))
            )
    # The operating system reuses ports, so a record under this one describes another robot.
    state_file = RobotStateFile(port)
    state_file.delete_record()
    stack.callback(state_file.delete_record)
    camera = CameraConfig(
        calibration=DEFAULT_CALIBRATION_NAME,
        driver="emulated",
        device=stack.enter_context(serve_loopback_port(lambda _: encode_frame(plant.capture()))),
    )
    robot, cameras = replace(config.robot, port=port), {cell_file.camera_name: camera}
    return replace(config, robot=robot, tool=tool, cameras=cameras), received_lines


def _create_plant(
    cell_file: CellFile, task: str, seed: int, faults: FaultSchedule, options: dict[str, Any]
) -> Plant:
    try:
        return Plant(cell_file, task, seed, faults, **options)
    except InputError as error:
        if "count" in options or "lower `count`" not in str(error):
            raise
    return Plant(cell_file, task, seed, faults, count=_SMALL_CELL_OBJECT_COUNT, **options)


def _serve_robot(plant: Plant, config: CellConfig, stack: ExitStack) -> tuple[str, list[str]]:
    from tidygym.sim2real.emulation.delta_x import DeltaXFirmware
    from tidygym.sim2real.emulation.taarlab import TaarlabServer
    from tidygym.sim2real.robots.taarlab import read_message

    if config.robot.driver == "delta_x":
        firmware = DeltaXFirmware(plant, config)
        return stack.enter_context(serve_line_terminal(firmware.handle_request)), firmware.received_lines
    server = TaarlabServer(plant, config.limits.timeout)
    port = stack.enter_context(
        serve_loopback_port(lambda stream: server.handle_request(read_message(stream)))
    )
    return port, server.received_lines


def _create_request(plant: Plant, task: str, output_directory: Path) -> TaskRequest:
    goal_spec = create_goal_spec(plant.episode.unwrapped_env, plant.camera)
    if goal_spec.rules:
        return TaskRequest(task, instruction=goal_spec.instruction)
    if goal_spec.image is None:
        return TaskRequest(task, category=goal_spec.category, pixel=goal_spec.pixel)
    write_recording(output_directory / "goal", [goal_spec.image])
    return TaskRequest(task, goal=output_directory / "goal")


def _drop_none_values(data: Any) -> Any:
    return (
        {key: _drop_none_values(value) for key, value in data.items() if value is not None}
        if isinstance(data, dict)
        else data
    )
