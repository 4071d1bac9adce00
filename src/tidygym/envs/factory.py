"""The entry point that `gym.make` calls."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

from tidygym.assets.catalog import Catalog
from tidygym.assets.decoration import ImageLibrary
from tidygym.assets.loaders.mesh_options import LengthUnit, MeshOptions
from tidygym.assets.role_report import report_roles
from tidygym.camera import CameraSpec
from tidygym.cell import Cell
from tidygym.envs.camera_specs import ImageOptions, create_builtin_cameras, list_cameras, resolve_cameras
from tidygym.envs.env import TidyEnv
from tidygym.envs.goal_env import GoalEnv
from tidygym.envs.randomisation import Randomisation
from tidygym.envs.spec_options import decode_dataclass, decode_task_option, resolve_task_class
from tidygym.envs.task import Task
from tidygym.errors import InputError, check_choice
from tidygym.render.renderer import RenderQuality
from tidygym.render.sensor import Sensor
from tidygym.render.sensor_files import load_sensor


def make_env(
    task: Any,
    *,
    obs_mode: str = "state",
    perception: str = "detected",
    control: str = "cartesian",
    reward: str = "sparse",
    render_mode: str | None = None,
    camera: str | Path | Sensor | None = None,
    image_size: tuple[int, int] = (128, 128),
    cameras: str | Sequence[str | CameraSpec] = ("cell",),
    render_quality: RenderQuality = "fast",
    segmentation: bool = False,
    point_cloud: bool = False,
    textures: str | Path | None = None,
    backgrounds: str | Path | None = None,
    robot: str | Cell | None = None,
    cell: Any = None,
    furniture: str | Path | None = None,
    objects: str | Path | None = None,
    up: Literal["y", "z"] | None = None,
    units: LengthUnit | None = None,
    height: float | None = None,
    split: str = "train",
    randomise: Randomisation | bool = False,
    **task_options: Any,
) -> TidyEnv:
    """Create the environment of `task`, a `Task` class or its "module:name", with `task_options` as its fields.

    `up` and `units` give the up axis and length unit of the user's meshes. `height` scales the furniture, or the
    objects if `furniture` is None. `cell` is a cell file or its path, and replaces `robot` and `camera`.
    `segmentation` and `point_cloud` add those entries for each of `cameras`. `textures` and `backgrounds` are
    directories of images for the room. Each argument may also be in the JSON form that `EnvSpec.from_json` returns.
    """
    task_instance = _create_task(resolve_task_class(task), task_options)
    task_name = type(task_instance).__name__
    camera, robot = decode_dataclass("camera", camera, Sensor), decode_dataclass("robot", robot, Cell)
    randomise = decode_dataclass("randomise", randomise, Randomisation)
    if furniture is not None and not _create_minimal_cell(task_instance).has_furniture:
        raise InputError(
            f"{task_name} uses no furniture; `furniture` applies to Stow, Unshelve, PutAway and Tidy"
        )
    if objects is not None and task_instance.hint == "position":
        raise InputError(f"{task_name} has a position goal and does not accept `objects`")
    camera_entries, file_cameras = list_cameras(cameras), dict[str, CameraSpec]()
    if cell is not None:
        if robot not in (None, "default"):
            raise InputError("pass either `robot` or `cell`, not both")
        robot, cell_sensor, file_cameras = _load_cell_file(cell, camera_entries)
        camera = camera or cell_sensor
    cell = _resolve_cell(task_instance, robot)
    if not isinstance(randomise, Randomisation | bool):
        raise InputError(f"randomise must be True, False or a Randomisation, not {randomise!r}")
    catalog = Catalog.from_paths(split, furniture, objects, MeshOptions(up, units, height))
    report_roles(catalog, task_instance.get_roles(cell))
    randomisation = Randomisation() if randomise is True else randomise or None
    specs = resolve_cameras(camera_entries, create_builtin_cameras(cell) | file_cameras)
    library = ImageLibrary.from_paths(textures, backgrounds)
    env_class = GoalEnv if obs_mode == "state" and task_instance.hint == "position" else TidyEnv
    return env_class(
        task_instance,
        cell,
        catalog,
        load_sensor(camera or "kinect_v1"),
        image_size,
        obs_mode,
        control,
        reward,
        render_mode,
        randomisation,
        perception,
        ImageOptions(specs, render_quality, segmentation, point_cloud, library),
    )


def _load_cell_file(cell: Any, camera_entries: list[Any]) -> tuple[Cell, Sensor, dict[str, CameraSpec]]:
    """Return the cell, the sensor and the cameras in `camera_entries` of `cell`: a cell file, its JSON or its path."""
    from tidygym.envs.simulated_cell import create_file_cameras, create_simulated_cell
    from tidygym.io.cell_file import CellFile

    cell = decode_dataclass("cell", cell, CellFile)
    cell_file = cell if isinstance(cell, CellFile) else CellFile.from_path(cell)
    names = [name for name in camera_entries if isinstance(name, str)]
    return *create_simulated_cell(cell_file), create_file_cameras(cell_file, names)


def _create_minimal_cell(task: Task) -> Cell:
    return Cell(tool=task.tool, roll=task.roll)


def _resolve_cell(task: Task, robot: str | Cell | None) -> Cell:
    """Return the cell of `robot`, a preset's name or a `Cell`. Raise `InputError` if `task` cannot run in it."""
    required_cell = _create_minimal_cell(task)
    cell = (
        robot
        if isinstance(robot, Cell)
        else Cell.from_preset(robot or task.robot, task.tool, task.yaw, task.roll)
    )
    if cell.has_full_wrist and cell.has_furniture != required_cell.has_furniture:
        cell = cell.with_furniture(required_cell.has_furniture)
    has_axes = set(required_cell.wrist.joint_names) <= set(cell.wrist.joint_names) or cell.has_full_wrist
    if cell.has_furniture != required_cell.has_furniture or not has_axes:
        raise InputError(
            f"{type(task).__name__} requires a cell with the {task.tool} tool"
            + " and a roll axis" * task.roll
        )
    return cell


def _create_task(task_class: Any, options: dict[str, Any]) -> Task:
    field_names = [field.name for field in fields(task_class)]
    for name in options:
        check_choice("option", name, [*field_names, *(make_env.__kwdefaults__ or ())])
    task: Task = task_class(**{name: decode_task_option(task_class, name, options[name]) for name in options})
    return task


# Gymnasium reads the render modes from the entry point before it makes the environment.
make_env.metadata = TidyEnv.metadata  # type: ignore[attr-defined]
