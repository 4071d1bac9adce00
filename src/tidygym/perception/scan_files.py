"""Read a depth image or point cloud as a `Scan`, and reject input that would silently give a wrong result."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tidygym.errors import InputError
from tidygym.geometry import Array, invert_transform
from tidygym.io.calibration import Calibration
from tidygym.perception.array_files import ArrayFile, is_depth_image, read_array_file
from tidygym.perception.depth_files import (
    DepthScale,
    convert_depth_to_metres,
    get_declared_scale,
    get_default_scale,
    read_depth_and_scale,
    scale_to_metres,
)
from tidygym.perception.scan import Scan


def read_scan(
    path: str | Path,
    calibration: Calibration | None = None,
    units_per_metre: float | None = None,
    is_z_up: bool = False,
) -> Scan:
    """Read a scan. A depth image requires `calibration`. `is_z_up` states that a point cloud's z axis is up.

    Integers are millimetres and floats are metres, unless `units_per_metre` or `calibration` gives the scale.
    """
    return read_scan_and_scale(Path(path), calibration, units_per_metre, is_z_up)[0]


def read_scan_and_scale(
    path: Path, calibration: Calibration | None, units_per_metre: float | None, is_z_up: bool
) -> tuple[Scan, DepthScale]:
    file = read_array_file(path)
    if is_depth_image(file.array):
        if is_z_up:
            raise InputError(
                "--up is for point clouds; for a depth image, give world_from_camera in a camera file"
            )
        if calibration is None:
            raise InputError(
                f"{path} is a depth image, so it needs intrinsics: give --intrinsics FX FY CX CY or --camera FILE"
            )
        depth, units_per_metre = convert_depth_to_metres(file, calibration, units_per_metre)
        lens = calibration.get_lens(*depth.shape[::-1])
        scan = Scan.of_depth(lens.undistort_image(depth), lens.intrinsics)
    else:
        units_per_metre = get_declared_scale(file, calibration, units_per_metre) or get_default_scale(
            file.array
        )
        scan = _convert_point_cloud(file, units_per_metre, is_z_up)
    if calibration and calibration.world_from_camera is not None and not is_z_up:
        input_from_camera = invert_transform(scan.camera_from_input)
        scan = replace(scan, known_pose=calibration.world_from_camera @ input_from_camera)
    subsample = scan.points[:: len(scan.points) // 10000 + 1].astype(float)
    distances = np.linalg.norm(subsample[: 0 if scan.is_empty else None], axis=1)
    scale = DepthScale.from_distances(path, distances, units_per_metre)
    if (subsample[:, 2] > 0).mean() < 0.9:
        raise InputError(
            f"the points of {path} surround the origin; give a single camera view, with the camera at the origin"
        )
    return scan, scale


def read_depth(
    path: Path, calibration: Calibration | None = None, units_per_metre: float | None = None
) -> Array:
    """Return a depth image (H, W) in metres, with 0 for missing readings. Lens distortion is not removed."""
    return read_depth_and_scale(path, calibration, units_per_metre)[0]


def _convert_point_cloud(file: ArrayFile, units_per_metre: float, is_z_up: bool) -> Scan:
    points: Array = scale_to_metres(file.array.reshape(-1, file.array.shape[-1])[:, :3], units_per_metre)
    if file.viewpoint is None:
        return Scan.from_point_cloud(points, is_z_up)
    viewpoint = file.viewpoint.copy()
    viewpoint[:3, 3] /= units_per_metre
    return Scan.from_point_cloud(points, is_z_up, viewpoint)
