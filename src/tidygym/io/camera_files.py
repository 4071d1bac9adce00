"""Camera calibration files: tidygym's, ROS's (`camera_info`), OpenCV's, BOP's, Open3D's, and plain matrices."""

import json
import logging
import math
import re
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import numpy as np

from tidygym.camera import Intrinsics
from tidygym.errors import InputError, check_choice, check_version, wrap_parse_errors
from tidygym.geometry import Array
from tidygym.io.calibration import Calibration, DepthEncoding
from tidygym.io.documents import MAX_BYTES, read_document
from tidygym.io.files import check_file, replacing
from tidygym.io.lens import Distortion, DistortionModel

VERSION = 2
"""Version 2 adds optional keys to version 1: those of `_NATIVE_KEYS` from `distortion` on."""
_NATIVE_KEYS = (
    *("intrinsics", "image_size", "units_per_metre", "world_from_camera"),
    *("distortion", "distortion_model", "skew", "rectified", "depth_encoding", "z_buffer"),
)
_MATRIX_KEYS = ("camera_matrix", "K", "k", "cam_K", "intrinsic_matrix")
_PROJECTION_KEYS = ("projection_matrix", "P", "p")
_COEFFICIENTS_KEY_PATTERN = re.compile(
    r"(?i)(cam_|lens_)?(d|dist|distortions?|coef\w*|dist(ortion)?_?(coef|param)\w*)"
)
_COEFFICIENT_NAMES = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_DISTORTION_MODELS: dict[str, DistortionModel] = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "radtan", "brown_conrady", "opencv"), "plumb_bob"),
    **dict.fromkeys(("equidistant", "fisheye", "kannala_brandt4", "opencv_fisheye"), "equidistant"),
}
_COEFFICIENT_COUNTS = {"plumb_bob": (4, 5, 8, 12, 14), "equidistant": (4,)}


def read_calibration(path: Path, image_name: str = "", is_rectified: bool | None = None) -> Calibration:
    """Read a camera file. `image_name` selects the entry of a BOP `scene_camera.json`, which has one per image.

    `is_rectified` states whether the images are already undistorted, and overrides the file.
    """
    data = _read_camera_document(path)
    try:
        if isinstance(data, dict) and data and all(str(key).isdigit() for key in data):
            if not image_name.isdigit() or str(int(image_name)) not in data:
                raise InputError(f"no entry for image name {image_name!r}")
            data = data[str(int(image_name))]
        return parse_calibration(data, is_rectified)
    except KeyError as error:
        raise InputError(f"{path} is not a valid camera file: key {error} is missing") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not a valid camera file: {error}") from None


def write_calibration(
    path: Path,
    intrinsics: Intrinsics,
    world_from_camera: Array | None = None,
    distortion: Distortion | None = None,
    is_rectified: bool = False,
) -> None:
    """Write a camera file, with the lowest format version that can represent it."""
    data: dict[str, Any] = {
        "version": VERSION if distortion or is_rectified else 1,
        "intrinsics": [intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy],
        "image_size": [intrinsics.width, intrinsics.height],
    }
    if world_from_camera is not None:
        data["world_from_camera"] = world_from_camera.tolist()
    if distortion:
        data |= {
            "distortion": distortion.coefficients,
            "distortion_model": distortion.model,
            "skew": distortion.skew,
        }
    if is_rectified:
        data["rectified"] = True
    with replacing(path) as temporary_path:
        temporary_path.write_text(json.dumps(data) + "\n")


def parse_calibration(data: Any, is_rectified: bool | None = None) -> Calibration:
    """Convert a parsed camera file: a mapping, or the numbers of a camera matrix."""
    if isinstance(data, list) and data:
        data = {"intrinsics": data}
    if not isinstance(data, dict):
        raise InputError("the document has no keys; expected a mapping or a 3 × 3 camera matrix")
    matrix = _parse_camera_matrix(data)
    projection = next((_parse_numbers(data[key]) for key in _PROJECTION_KEYS if key in data), np.zeros(12))
    rectified_matrix = _convert_to_camera_matrix(projection) if projection.any() else matrix
    raw_calibration = None
    if is_rectified is None:
        # A driver that publishes only raw images copies K to P. A calibration for rectification computes another P.
        is_rectified = data.get("rectified", not np.allclose(rectified_matrix, matrix))
        check_choice("value of rectified:", is_rectified, (True, False))
        if (
            projection.any()
            and "rectified" not in data
            and _parse_coefficients(data, _COEFFICIENT_NAMES).any()
        ):
            with suppress(InputError):  # rectified images need no supported distortion model
                raw_calibration = parse_calibration(data, is_rectified=False)
            logging.getLogger(__name__).warning(
                "camera_info describes both raw and rectified images. Assuming %s; otherwise give --image-type %s.",
                *(("rectified (P)", "raw") if is_rectified else ("raw (K and D)", "rectified")),
            )
    (fx, skew, cx), (_, fy, cy), _ = (rectified_matrix if is_rectified else matrix).tolist()
    check_choice("depth_encoding", data.get("depth_encoding"), (*get_args(DepthEncoding), None))
    calibration = Calibration(
        (fx, fy, cx, cy),
        distortion=None if is_rectified else _parse_distortion(data, float(data.get("skew", skew))),
        is_rectified=bool(is_rectified),
        depth_encoding=data.get("depth_encoding"),
        z_buffer=tuple(map(float, data.get("z_buffer") or ())) or None,
        raw_calibration=raw_calibration,
    )
    return (_add_native_keys if "intrinsics" in data else _add_third_party_keys)(calibration, data)


def convert_depth_scale(depth_scale: Any) -> float:
    """Return the units per metre of a `depth_scale`, whose three conventions have disjoint plausible ranges.

    These are units per metre (Open3D), millimetres per unit (BOP) and metres per unit (RealSense).
    """
    scale = _parse_positive(depth_scale, "depth_scale")
    return scale if scale >= 100 else 1000 / scale if scale > 0.005 else 1 / scale


def _read_camera_document(path: Path) -> Any:
    check_file(path, MAX_BYTES["json"])
    if path.suffix.lower() == ".npy":
        with wrap_parse_errors(path):
            return np.load(path, mmap_mode="r").ravel()[:100].tolist()
    if path.suffix.lower() in (".txt", ".csv", ".tsv"):
        contents = path.read_bytes()
        text = re.sub("#.*", "", contents.decode(json.detect_encoding(contents), "replace"))
        if ":" not in text:
            return re.findall(r'[^\s,;\[\]"]+', text)
    return read_document(path)


def _parse_numbers(value: Any) -> Array:
    """Flatten a list, or the `data` of a ROS or OpenCV matrix."""
    numbers = np.array(value["data"] if isinstance(value, dict) else value, float).ravel()
    if not np.isfinite(numbers).all():
        raise InputError(f"expected finite numbers, not {value!r:.80}")
    return numbers


def _parse_camera_matrix(data: dict[str, Any]) -> Array:
    if "fx" in data and "intrinsics" not in data:
        return _convert_to_camera_matrix(_parse_numbers([data[key] for key in ("fx", "fy", "cx", "cy")]))
    keys = ("intrinsics", *_MATRIX_KEYS, *_PROJECTION_KEYS)
    if (key := next((key for key in keys if key in data), None)) is None:
        raise InputError(f"expected one of the keys fx, {', '.join(keys)}")
    return _convert_to_camera_matrix(_parse_numbers(data[key]))


def _convert_to_camera_matrix(numbers: Array) -> Array:
    """Accept fx, fy, cx, cy; a 3 × 3 matrix in row-major or column-major order; or its 3 × 4 or 4 × 4 extension."""
    if len(numbers) == 4:
        return Intrinsics(0, 0, *numbers).matrix
    if len(numbers) in (9, 12, 16):
        matrix = numbers.reshape(-1, 3 if len(numbers) == 9 else 4)[:3, :3]
        for candidate in (matrix, matrix.T):
            if np.allclose([candidate[1, 0], *candidate[2]], (0, 0, 0, 1)):
                return candidate
    raise InputError(
        "intrinsics must be [fx, fy, cx, cy] or [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], with decimal points, "
        f"not {numbers.tolist()!r:.120}"
    )


def _parse_coefficients(data: dict[str, Any], names: tuple[str, ...]) -> Array:
    """Return the distortion coefficients: a list under one of their usual keys, or one key for each of `names`."""
    value = next(
        (value for key, value in data.items() if value and _COEFFICIENTS_KEY_PATTERN.fullmatch(str(key))),
        data,
    )
    if isinstance(value, dict) and (value is data or "k1" in value):
        value = [value.get(name, 0) for name in names]
    return _parse_numbers(value)


def _parse_distortion(data: dict[str, Any], skew: float) -> Distortion | None:
    model_name = str(data.get("distortion_model") or data.get("model") or "plumb_bob").lower()
    model = _DISTORTION_MODELS.get(model_name.removeprefix("distortion."))
    coefficients = _parse_coefficients(
        data, ("k1", "k2", "k3", "k4") if model == "equidistant" else _COEFFICIENT_NAMES
    )
    if not math.isfinite(skew):
        raise InputError(f"skew must be a finite number, not {skew}")
    if not coefficients.any() and model != "equidistant":
        return Distortion((0.0,) * 4, skew=skew) if skew else None
    if model is None:
        raise InputError(
            f"distortion model {model_name!r} is not supported; use one of {', '.join(_DISTORTION_MODELS)}, "
            'or undistort the images and set "rectified": true'
        )
    counts = _COEFFICIENT_COUNTS[model]
    if len(coefficients) not in counts:
        raise InputError(
            f"distortion model {model_name} takes {' or '.join(map(str, counts))} coefficients in OpenCV's order, "
            f"not {len(coefficients)}"
        )
    return Distortion(tuple(coefficients.tolist()), model, skew)


def _add_third_party_keys(calibration: Calibration, data: dict[str, Any]) -> Calibration:
    """Add the image size and the depth scale, and apply ROS's region of interest and binning."""
    width, height = (data.get(key, data.get(f"image_{key}")) for key in ("width", "height"))
    roi = data.get("roi") or {}
    x_binning, y_binning = (max(int(data.get(f"binning_{axis}") or 1), 1) for axis in "xy")
    fx, fy, cx, cy = calibration.pinhole
    cx, cy = cx - float(roi.get("x_offset", 0)), cy - float(roi.get("y_offset", 0))
    width, height = roi.get("width") or width, roi.get("height") or height
    return replace(
        calibration,
        pinhole=(fx / x_binning, fy / y_binning, cx / x_binning, cy / y_binning),
        size=None if width is None else (int(width) // x_binning, int(height or 0) // y_binning),
        units_per_metre=convert_depth_scale(data["depth_scale"]) if "depth_scale" in data else None,
    )


def _add_native_keys(calibration: Calibration, data: dict[str, Any]) -> Calibration:
    if data.get("version") not in (1, "1"):
        check_version("the document", data.get("version", VERSION), VERSION)
    for key in set(data) - set(_NATIVE_KEYS):
        suggestions = get_close_matches(str(key).strip().lower(), (*_NATIVE_KEYS, "depth_scale"), 1, 0.8)
        if suggestions and not _COEFFICIENTS_KEY_PATTERN.fullmatch(str(key)):
            raise InputError(
                f"unknown key {key!r}; did you mean {suggestions[0].replace('depth_scale', 'units_per_metre')!r}?"
            )
    pose, size, units_per_metre = (
        data.get(key) for key in ("world_from_camera", "image_size", "units_per_metre")
    )
    if pose is not None:
        pose = np.array(pose, float).reshape(4, 4)
        rotation = pose[:3, :3]
        is_rigid = (
            np.isfinite(pose).all()
            and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01)
            and np.linalg.det(rotation) > 0
        )
        if not (is_rigid and np.allclose(pose[3], (0, 0, 0, 1))):
            raise InputError("world_from_camera must be a rigid 4 × 4 transform in row-major order")
    if size is not None:
        width, height = map(int, size)
        size = (width, height)
    if units_per_metre is not None:
        units_per_metre = _parse_positive(units_per_metre, "units_per_metre")
    return replace(calibration, size=size, units_per_metre=units_per_metre, world_from_camera=pose)


def _parse_positive(value: Any, key: str) -> float:
    if not 0 < float(value) < math.inf:
        raise InputError(f"{key} must be a positive number, not {value}")
    return float(value)
