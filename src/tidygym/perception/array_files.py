"""Read depth images and point clouds as arrays, checking their size before loading them."""

import math
import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from tidygym.errors import MAX_IMAGE_SIDE, InputError, check_choice, wrap_parse_errors
from tidygym.geometry import Array, make_transform
from tidygym.io.camera_files import convert_depth_scale
from tidygym.io.files import check_file, read_header

MAX_POINTS = 20_000_000
_MAX_FILE_BYTES = 1_000_000_000
_MAX_POINT_COLUMNS = 10
"""Maximum number of values per point. A wider array is an image."""
_ARRAY_NAMES = ("pc", "points", "xyz", "depth")
_SCALE_COMMENT_PATTERN = re.compile(rb"(?i)depth[ _]?scale[\0 \t=:\"]+(\d[\d.]*(?:e-?\d+)?)")
_TIFF_BITS_PER_SAMPLE, _TIFF_GDAL_METADATA, _TIFF_GDAL_NODATA = 258, 42112, 42113
_TIFF_MAP_TAGS = {33550: "ModelPixelScale", 34264: "ModelTransformation"}


@dataclass(frozen=True, eq=False)
class ArrayFile:
    """A depth image (H, W) or points (..., 3 or more), with the header fields that affect geometry.

    `viewpoint` (4, 4) is a point cloud's sensor pose. `unsupported_field` names a value mapping that is not applied.
    """

    path: Path
    array: Array
    viewpoint: Array | None = None
    units_per_metre: float | None = None
    unsupported_field: str = ""


def read_array(path: Path) -> Array:
    """Return the depth image (H, W) or points (..., 3 or more) stored at `path`."""
    return read_array_file(path).array


def read_array_file(path: Path) -> ArrayFile:
    suffix = path.suffix.lower()
    check_file(path, _MAX_FILE_BYTES)
    if suffix in (".jpg", ".jpeg"):
        raise InputError(f"{path} is a JPEG, which stores 8-bit images and cannot store depth")
    check_choice(f"format of {path}:", suffix, SUFFIXES)
    with wrap_parse_errors(path):
        file = _READERS[suffix](path)
    array = file.array.squeeze()
    if array.dtype.itemsize == 1 or (
        array.ndim == 3 and (_READERS[suffix] is _read_image or array.dtype.kind == "u")
    ):
        raise InputError(
            f"{path} is {'a colour' if array.ndim == 3 else 'an 8-bit'} image, not depth; give 16-bit or float depth"
        )
    if (
        array.dtype.kind not in "iuf"
        or array.ndim not in (2, 3)
        or array.shape[-1] < 3
        or (array.ndim == 3 and array.shape[2] > _MAX_POINT_COLUMNS)
    ):
        raise InputError(
            f"{path} has dtype {array.dtype} and shape {array.shape}; expected a depth image (H, W) or points (N, 3)"
        )
    is_transposed = array.ndim == 2 and 3 <= len(array) <= _MAX_POINT_COLUMNS < array.shape[1]
    return replace(file, array=array.T if is_transposed else array)


def is_depth_image(array: Array) -> bool:
    return array.ndim == 2 and array.shape[1] > _MAX_POINT_COLUMNS


def _check_point_count(path: Path, point_count: int) -> None:
    if point_count > MAX_POINTS:
        raise InputError(f"{path} contains {point_count:,} points; the limit is {MAX_POINTS:,}")


def _check_header_point_count(path: Path, pattern: bytes) -> None:
    for point_count in re.findall(pattern, read_header(path)):
        _check_point_count(path, int(point_count))


def _read_image(path: Path) -> ArrayFile:
    import cv2
    from PIL import Image

    size_error = InputError(f"{path} is too large; the limit is {MAX_IMAGE_SIDE} pixels per side")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as header:
            if max(header.size) > MAX_IMAGE_SIDE:
                raise size_error
            tiff_tags = dict(getattr(header, "tag_v2", {}))
            frame_count = getattr(header, "n_frames", 1)
            size = header.size
            header.seek(min(frame_count - 1, 1))
            if frame_count > 1 and header.size == size:
                raise InputError(f"{path} contains {frame_count} images; save one depth frame per file")
    except Image.DecompressionBombError:
        raise size_error from None
    # Unlike IMREAD_UNCHANGED, these flags apply the EXIF orientation, as is done for colour images.
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image is None:
        raise InputError(f"{path} cannot be decoded: the file is damaged or cut short")
    return _apply_tiff_tags(path, image, tiff_tags) if tiff_tags else _apply_image_header(path, image)


def _apply_image_header(path: Path, image: Array) -> ArrayFile:
    """Apply the chunks of a PNG or the comments of a PGM. Samples are never rescaled by a PGM's maxval."""
    header = read_header(path).partition(b"IDAT")[0]
    if not header.startswith(b"\x89PNG"):
        return ArrayFile(path, image, units_per_metre=_find_scale_comment(header))
    if significant_bits := re.search(rb"\0\0\0\x01sBIT([\x09-\x0f])", header):
        image = image >> (16 - ord(significant_bits[1]))
    return ArrayFile(path, image, None, _find_scale_comment(header), "a pCAL chunk" * (b"pCAL" in header))


def _apply_tiff_tags(path: Path, image: Array, tags: dict[int, Any]) -> ArrayFile:
    for tag in _TIFF_MAP_TAGS.keys() & tags:
        raise InputError(
            f"{path} has a {_TIFF_MAP_TAGS[tag]} tag: it is a height map, not a camera's depth image"
        )
    if 8 < (bit_count := tags.get(_TIFF_BITS_PER_SAMPLE, (16,))[0]) < 16:
        image = image >> (16 - bit_count)  # OpenCV shifts samples into the high bits
    if _TIFF_GDAL_NODATA in tags:
        image = np.where(image == float(tags[_TIFF_GDAL_NODATA]), 0, image)
    has_value_mapping = re.search('role="(scale|offset)"', str(tags.get(_TIFF_GDAL_METADATA)))
    text = "\n".join(value for value in tags.values() if isinstance(value, str)).encode()
    return ArrayFile(
        path, image, None, _find_scale_comment(text), "a GDAL_METADATA tag" * bool(has_value_mapping)
    )


def _find_scale_comment(text: bytes) -> float | None:
    match = _SCALE_COMMENT_PATTERN.search(text)
    return convert_depth_scale(float(match[1])) if match else None


def _create_viewpoint(path: Path, position: Any, rotation: Array) -> Array | None:
    """Return the sensor pose (4, 4), or None if it is the identity or if a writer has left it at zero."""
    pose = make_transform(position)
    pose[:3, :3] = rotation if rotation.any() else np.eye(3)
    if not (np.isfinite(pose).all() and np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=0.01)):
        raise InputError(f"the viewpoint in the header of {path} is not a rigid transform")
    if np.linalg.det(pose[:3, :3]) < 0:
        pose[:3, 2] *= -1
    return None if np.allclose(pose, np.eye(4)) else pose


def _read_pcd(path: Path) -> ArrayFile:
    from pypcd4 import PointCloud
    from scipy.spatial.transform import Rotation

    _check_header_point_count(path, rb"(?im)^POINTS\s+(\d+)")
    # pypcd4 allocates a name for every value that COUNT declares, without a limit.
    if re.search(rb"(?im)^COUNT.*\d{5}", read_header(path)):
        raise InputError(f"{path} is damaged: its COUNT header declares over 9,999 values per point")
    cloud = PointCloud.from_path(path)
    points: Array = cloud.numpy(("x", "y", "z"))
    if len(points) != cloud.metadata.points:
        raise InputError(f"{path} is cut short: it contains {len(points)} of {cloud.metadata.points} points")
    position, wxyz = np.split(np.array(cloud.metadata.viewpoint), [3])
    rotation = Rotation.from_quat(wxyz, scalar_first=True).as_matrix() if wxyz.any() else np.eye(3)
    return ArrayFile(path, points, _create_viewpoint(path, position, rotation))


def _read_ply(path: Path) -> ArrayFile:
    import trimesh

    _check_header_point_count(path, rb"element\s+vertex\s+(\d+)")
    geometry = trimesh.load(path, "ply", process=False)
    points = np.asarray(geometry.vertices)  # type: ignore[attr-defined]
    camera = geometry.metadata["_ply_raw"].get("camera", {})
    if not camera.get("length") or "view_px" not in camera["properties"]:
        return ArrayFile(path, points)
    if camera["length"] > 1:
        raise InputError(f"{path} has {camera['length']} camera elements; give a single camera view")
    names = [f"{vector}{axis}" for vector in ("view_p", "x_axis", "y_axis", "z_axis") for axis in "xyz"]
    values = np.reshape(
        [camera["data"][name] if name in camera["properties"] else [0.0] for name in names], (4, 3)
    )
    return ArrayFile(path, points, _create_viewpoint(path, values[0], values[1:]))


def read_numpy_file(path: Path, preferred_names: tuple[str, ...]) -> Array:
    """Return the array of an NPY file, or of an NPZ file the first of `preferred_names` or the only one."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            return _read_npy_stream(path, file)
    with ZipFile(path) as archive:
        stored_names = [name.removesuffix(".npy") for name in archive.namelist()]
        names = [name for name in preferred_names if name in stored_names] or stored_names
        if len(stored_names) != 1 and names[0] not in preferred_names:
            raise InputError(
                f"{path} contains arrays {', '.join(names)}; name the array to read {' or '.join(preferred_names)}"
            )
        with archive.open(f"{names[0]}.npy") as member:
            return _read_npy_stream(path, member)


def _read_npy(path: Path) -> ArrayFile:
    return ArrayFile(path, read_numpy_file(path, _ARRAY_NAMES))


def _read_npz(path: Path) -> ArrayFile:
    with ZipFile(path) as archive:
        has_scale = "depth_scale.npy" in archive.namelist()
    scale = convert_depth_scale(read_numpy_file(path, ("depth_scale",)).item()) if has_scale else None
    return ArrayFile(path, read_numpy_file(path, _ARRAY_NAMES), units_per_metre=scale)


def _read_npy_stream(path: Path, file: IO[bytes]) -> Array:
    npy = np.lib.format
    shape = (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(
        file
    )[0]
    column_count = max((side for side in shape if side <= _MAX_POINT_COLUMNS), default=1)
    _check_point_count(path, math.prod(shape) // max(column_count, 1))
    file.seek(0)
    return npy.read_array(file)


_READERS = dict.fromkeys((".png", ".pgm", ".tif", ".tiff"), _read_image) | {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".ply": _read_ply,
    ".pcd": _read_pcd,
}
SUFFIXES = tuple(_READERS)
