"""The tables and keys of a cell file, and their validation."""

import math
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import numpy as np
from msgspec import Meta

from tidygym.camera import CameraLink
from tidygym.errors import InputError, check_version
from tidygym.io.documents import read_document

VERSION = 1

Length = Annotated[float, Meta(gt=0, le=3)]
Offset = Annotated[float, Meta(ge=0, le=0.6)]
Coordinate = Annotated[float, Meta(ge=-3, le=3)]
Point = tuple[Coordinate, Coordinate, Coordinate]
Degrees = Annotated[float, Meta(ge=-180, le=180)]
WristDegrees = Annotated[int, Meta(ge=-360, le=360)]
Register = Annotated[int, Meta(ge=0, le=255)]
DeltaXModel = Literal["x1", "x2", "xs"]


class _TomlTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Lengths are in metres. Positions are in the world frame: origin on the table below the robot base, z up."""


class LinkConfig(_TomlTable, frozen=True, kw_only=True):
    base_radius: Length
    platform_radius: Length
    upper_arm: Length
    lower_arm: Length
    min_degrees: Degrees = -45
    max_degrees: Degrees = 90


class RobotConfig(_TomlTable, frozen=True, kw_only=True):
    driver: str
    port: str
    geometry: str | LinkConfig
    base_height: Length
    model: DeltaXModel | None = None


class ToolConfig(_TomlTable, frozen=True, kw_only=True):
    mount: Literal["down", "side", "six_axis"] = "down"
    yaw: bool = False
    # A union of a constrained int and a fixed-length tuple crashes msgspec's garbage collection.
    wrist_zero_degrees: WristDegrees | tuple[WristDegrees, ...] | None = None
    below: Annotated[float, Meta(ge=0.03, le=0.6)] | None = None
    ahead: Offset | None = None
    gripper: Literal["own", "robotiq"] = "own"
    gripper_port: str = ""
    gripper_force: Annotated[float, Meta(ge=20, le=235)] = 40
    gripper_registers: tuple[Register, Register] | None = None
    gripper_pin: Annotated[int, Meta(ge=0, le=15)] = 0
    marker_offset: tuple[Annotated[float, Meta(ge=-0.6, le=0.6)], ...] = ()
    marker_id: Annotated[int, Meta(ge=0, le=49)] = 0


class CameraConfig(_TomlTable, frozen=True, kw_only=True):
    driver: Literal["kinect", "xtion", "replay", "emulated"]
    device: str = ""
    raw: bool = False
    registered: bool | None = None
    sensor: str = "kinect_v1"
    calibration: str | None = None
    link: CameraLink = "world"
    position: Point | None = None
    target: Point | None = None

    @property
    def is_oni_file(self) -> bool:
        return self.device.lower().endswith(".oni")


class TabletopConfig(_TomlTable, frozen=True, kw_only=True):
    size: tuple[Length, Length] = (1.1, 1.1)
    has_furniture: bool | None = None


class BoxConfig(_TomlTable, frozen=True, kw_only=True):
    low: Point
    high: Point


class SafetyLimits(_TomlTable, frozen=True, kw_only=True):
    speed: Annotated[float, Meta(ge=0.005, le=3)] = 0.2
    wrist_degrees_per_second: Annotated[float, Meta(ge=1, le=720)] = 120
    floor: Annotated[float, Meta(ge=0, le=0.6)] = 0.001
    timeout: Annotated[float, Meta(ge=0.05, le=60)] = 3.0
    keep_out: tuple[BoxConfig, ...] = ()
    clear: tuple[BoxConfig, ...] | None = None


class CellConfig(_TomlTable, frozen=True, kw_only=True):
    version: int = VERSION
    robot: RobotConfig
    tool: ToolConfig = ToolConfig()
    cameras: Annotated[dict[str, CameraConfig], Meta(min_length=1)]
    table: TabletopConfig = TabletopConfig()
    limits: SafetyLimits = SafetyLimits()


# Per built-in driver: half the wrist's yaw range in radians, and whether its gripper has proportional control.
DRIVER_CAPABILITIES = {"delta_x": (math.radians(85), True), "taarlab": (math.pi / 2, False)}


def read_config(path: Path) -> CellConfig:
    data = read_document(path, "toml")
    check_version(path, data.get("version", VERSION), VERSION)
    try:
        return msgspec.convert(data, CellConfig, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {_format_validation_error(str(error))}") from None


def _format_validation_error(message: str) -> str:
    """Rewrite a msgspec error `message` with the TOML key path and, where possible, a suggested fix."""
    reason, _, key_path = message.partition(" - at `$.")
    key_path = key_path.rstrip("`").replace("[...]", ".NAME")
    if unknown_field := re.match(r"Object contains unknown field `(.*)`", reason):
        table_types: Any = _TomlTable.__subclasses__()
        suggestions = get_close_matches(
            unknown_field[1].lower(),
            [key for table_type in table_types for key in table_type.__struct_fields__],
            1,
        )
        return f"unknown key {'.'.join(filter(None, (key_path, unknown_field[1])))}" + "".join(
            f"; did you mean {key}?" for key in suggestions
        )
    if reason.startswith("Invalid enum value"):
        table_name, key = key_path.partition(".")[0], key_path.rpartition(".")[2]
        table_type = {"robot": RobotConfig, "tool": ToolConfig, "cameras": CameraConfig}[table_name]
        choices = get_args(DeltaXModel if key == "model" else table_type.__annotations__[key])
        return f"{key_path}: {reason}; choose from {', '.join(map(repr, choices))}"
    is_length_error = re.match(r"Expected `float` (<=|>= -)", reason) and not re.search(
        "degrees|force|timeout", key_path
    )
    unit_hint = ". Lengths are in metres, not millimetres" if is_length_error else ""
    return f"{key_path + ': ' if key_path else ''}{reason}{unit_hint}"


def validate_config(config: CellConfig) -> None:
    tool = config.tool
    if (tool.gripper == "robotiq") != bool(tool.gripper_port):
        raise InputError('tool.gripper_port must be set if and only if tool.gripper = "robotiq"')
    if config.robot.model and config.robot.driver != "delta_x":
        raise InputError('robot.model requires robot.driver = "delta_x"')
    if len(tool.marker_offset) not in (0, 3):
        raise InputError(f"tool.marker_offset must be [x, y, z], not {list(tool.marker_offset)}")
    if tool.ahead and tool.mount == "down":
        raise InputError('tool.ahead requires tool.mount = "side" or "six_axis"')
    if tool.ahead == 0 and tool.mount != "down":
        raise InputError(f'tool.ahead must be greater than 0 if tool.mount = "{tool.mount}"')
    _validate_wrist_config(config)
    for name, camera in config.cameras.items():
        has_pose = camera.position and camera.target and camera.position != camera.target
        if not has_pose and (camera.position or camera.target or camera.link != "world"):
            raise InputError(
                f"cameras.{name} needs both a position and a different target, in the frame of its link"
            )
    for key, boxes in (("keep_out", config.limits.keep_out), ("clear", config.limits.clear or ())):
        for index, box in enumerate(boxes):
            if not all(low < high for low, high in zip(box.low, box.high, strict=True)):
                raise InputError(
                    f"limits.{key}[{index}].low {box.low} must be less than high {box.high} on each axis"
                )


def _validate_wrist_config(config: CellConfig) -> None:
    robot, tool = config.robot, config.tool
    is_six_axis = tool.mount == "six_axis"
    if is_six_axis and robot.driver in DRIVER_CAPABILITIES and robot.model != "xs":
        raise InputError(
            'tool.mount = "six_axis" requires robot.driver = "delta_x" with robot.model = "xs", or your own driver'
        )
    if tool.wrist_zero_degrees is not None and np.shape(tool.wrist_zero_degrees) != (3,) * is_six_axis:
        raise InputError(
            'tool.wrist_zero_degrees must be [W, U, V] if tool.mount = "six_axis", and otherwise one angle'
        )
    if not is_six_axis and config.table.has_furniture not in (None, tool.mount == "side"):
        raise InputError(f'table.has_furniture contradicts tool.mount = "{tool.mount}"; remove it')
