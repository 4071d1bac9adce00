"""The `cameras` argument: built-in cameras, those of a cell file, and the user's own."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from tidygym.assets.decoration import ImageLibrary
from tidygym.assets.stage import get_spectator_pose
from tidygym.camera import CELL_CAMERA, CameraSpec
from tidygym.cell import Cell
from tidygym.envs.spec_options import decode_dataclass
from tidygym.errors import InputError, check_choice, check_count
from tidygym.geometry import make_transform
from tidygym.render.renderer import RENDER_QUALITIES, RenderQuality
from tidygym.render.sensor import SENSORS, Sensor
from tidygym.render.sensor_files import load_sensor

_MAX_CAMERA_COUNT = 100
_WRIST_CAMERA = CameraSpec.from_target("wrist", (0, -0.075, -0.125), (0, 0, 0.06), "tool", "short_range")
"""Beside the palm, and tilted so that the fingertips are just below the image's centre."""
_OVERHEAD_OFFSET = 0.07  # m below the motor axes, which is under the base plate
_MAX_OVERHEAD_HEIGHT = 1.2  # m
_MIN_OVERHEAD_RANGE = 0.4  # m between a Kinect's minimum range and the table, for objects to have depth


@dataclass(frozen=True)
class ImageOptions:
    """What an environment renders. See `tidygym.envs.factory.make_env` for the fields."""

    cameras: tuple[CameraSpec, ...] = (CELL_CAMERA,)
    render_quality: RenderQuality = "fast"
    segmentation: bool = False
    point_cloud: bool = False
    library: ImageLibrary = ImageLibrary()

    def __post_init__(self) -> None:
        check_choice("render_quality", self.render_quality, RENDER_QUALITIES)
        check_choice("segmentation", self.segmentation, (False, True))
        check_choice("point_cloud", self.point_cloud, (False, True))


def create_builtin_cameras(cell: Cell) -> dict[str, CameraSpec]:
    """Return the cell's camera, one that looks straight down on the table, and one on the wrist, by name."""
    height = min(cell.base_height - _OVERHEAD_OFFSET, _MAX_OVERHEAD_HEIGHT)
    is_near = height < SENSORS["kinect_v1"].min_depth + _MIN_OVERHEAD_RANGE
    # The image's top is towards the furniture, or towards -y as in the cell's camera.
    pose = make_transform((0, 0, height), 0 if cell.has_furniture else math.pi, roll=math.pi)
    overhead = CameraSpec("overhead", tuple(pose.ravel()), sensor="short_range" if is_near else None)
    return {camera.name: camera for camera in (CELL_CAMERA, overhead, _WRIST_CAMERA)}


@lru_cache(maxsize=8)
def create_spectator_camera(cell: Cell) -> CameraSpec:
    return CameraSpec("spectator", tuple(get_spectator_pose(cell).ravel()), sensor="ideal")


def list_cameras(cameras: Any) -> list[Any]:
    """Return the entries of the argument `cameras`, which may also be one camera, or names separated by commas."""
    if isinstance(cameras, str):
        return [name.strip() for name in cameras.split(",")]
    return list(cameras) if isinstance(cameras, Iterable) and not isinstance(cameras, dict) else [cameras]


def resolve_cameras(
    cameras: Iterable[Any], named_cameras: Mapping[str, CameraSpec]
) -> tuple[CameraSpec, ...]:
    """Return the spec of each of `cameras`: a key of `named_cameras`, a `CameraSpec` or its JSON form."""
    specs = tuple(_resolve_camera(camera, named_cameras) for camera in cameras)
    check_count("cameras", "entries", len(specs), _MAX_CAMERA_COUNT)
    names = [spec.name for spec in specs]
    if not names or len(set(names)) < len(names):
        raise InputError(f"cameras must list at least one camera, and each name once, not {names}")
    return specs


def _resolve_camera(camera: Any, named_cameras: Mapping[str, CameraSpec]) -> CameraSpec:
    if isinstance(camera, str):
        check_choice("camera in cameras:", camera, named_cameras)
        return named_cameras[camera]
    spec = decode_dataclass("cameras", camera, CameraSpec)
    if not isinstance(spec, CameraSpec):
        raise InputError(f"cameras must hold names or tidygym.camera.CameraSpec values, not {camera!r}")
    return spec


def select_sensor(spec: CameraSpec, default_sensor: Sensor) -> Sensor:
    """Return the sensor of `spec`. If `default_sensor` is ideal, so is the result."""
    sensor = load_sensor(spec.sensor) if spec.sensor else default_sensor
    if default_sensor.ideal and spec.sensor:
        sensor = replace(default_sensor, intrinsics=sensor.intrinsics)
    return replace(sensor, intrinsics=spec.intrinsics) if spec.intrinsics else sensor
