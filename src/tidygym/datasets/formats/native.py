"""The lossless native format: one Zstandard-compressed NPZ file per scene."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from compression import zstd
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from tidygym.assets.catalog import SPLITS
from tidygym.camera import Frame, Intrinsics
from tidygym.datasets.formats.writer import (
    FileContents,
    IndexFile,
    StoredScenes,
    Writer,
    create_index_file,
    encode_json,
    encode_npz,
)
from tidygym.datasets.settings import PRESETS
from tidygym.errors import InputError, check_choice, check_integer, check_version
from tidygym.geometry import Array, Box
from tidygym.mesh import Mesh, MeshSource
from tidygym.sample import Group, Instance, JointLabel, Move, Sample, Volume
from tidygym.texture import Texture, TextureMap

VERSION = 4
"""Version 2 adds the source file of a model, and `depth_unit` in `format.json`.

Version 3 adds `class_name` to an object, and `class_ids` to the `format.json` of a data set with a user's objects.
It also adds `joints` to a view, and `access_joints` to a volume.

Version 4 adds the texture coordinates and the images of a model, and `camera` to a view.
"""
_SUFFIX = ".npz.zst"
_MESH_ARRAYS = ("vertices", "normals", "faces", "paint")
_MAX_CLASS_ID = 1_000_000
_VERSION_1_DEPTH_UNIT = 0.001
_DEPTH_UNITS = (0.001, 0.000125)


class NativeWriter(Writer):
    presets = PRESETS
    label_description = "all labels"

    def encode_scene(self, views: Sequence[Sample]) -> tuple[FileContents, Any]:
        files = {_get_model_path(name): _encode_model(mesh) for name, mesh in views[0].models.items()}
        arrays, labels = dict[str, Array](), []
        for sample in views:
            depth, depth_unit = _quantize_depth(sample.frame.depth)
            images = {
                "rgb": sample.frame.rgb,
                "depth": depth,
                "instances": sample.instances,
                "affordances": sample.affordances,
            }
            arrays |= {f"{name}_{sample.view}": image for name, image in images.items() if image is not None}
            labels.append(_serialize_labels(sample) | {"depth_unit": depth_unit})
        arrays["labels"] = np.frombuffer(encode_json({"version": VERSION, "views": labels}), np.uint8)
        return files | {get_scene_path(views[0].split, views[0].scene): _compress_arrays(arrays)}, None

    def iter_index_files(self, scenes: StoredScenes) -> Iterator[IndexFile]:
        yield create_index_file("format.json", encode_json(self.create_header(), 2))

    def create_header(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "preset": self.settings.preset,
            "views": self.settings.views_per_scene,
            "depth_unit": self.depth_unit,
        } | ({"class_ids": self.class_ids} if self.class_ids else {})


def get_scene_path(split: str, scene_index: int) -> str:
    return f"{split}/{scene_index:06d}{_SUFFIX}"


def is_native_dataset(directory: Path) -> bool:
    return (directory / "native").is_dir() or (directory / "format.json").exists()


class Dataset(Sequence[Sample]):
    """The views of a native data set, or of one `split` of it.

    `directory` is the output directory of `tidygym generate`, or its `native` subdirectory. A data set
    labelled in the browser has no splits, so every `split` returns all of it.

    This is a map-style data set for torch's `DataLoader`; pass `collate_fn=collate`.
    """

    def __init__(self, directory: str | Path, split: str | None = None) -> None:
        check_choice("split", split, (*SPLITS, None))
        self.directory = Path(directory, "native") if Path(directory, "native").is_dir() else Path(directory)
        try:
            header = json.loads((self.directory / "format.json").read_bytes())
            version, self.preset, self.views_per_scene = header["version"], header["preset"], header["views"]
        except OSError, ValueError, KeyError, TypeError:
            raise InputError(
                f"{directory} contains no complete native data set: format.json is missing or invalid"
            ) from None
        if version == 1:
            header["depth_unit"] = _VERSION_1_DEPTH_UNIT
        if version in (1, 2, 3):
            header["version"] = VERSION
        check_version(directory, header["version"], VERSION)
        self.header = header
        self.class_ids: dict[str, int] = header.get("class_ids", {})
        """The id of each `Instance.class_name`, if the data set has a user's objects."""
        if not isinstance(self.class_ids, dict):
            raise InputError(f"class_ids in {self.directory / 'format.json'} must map class names to ids")
        for name, class_id in self.class_ids.items():
            check_integer(
                f"the id of {name!r} in {self.directory / 'format.json'}", class_id, 1, _MAX_CLASS_ID
            )
        check_integer(f"views in {self.directory / 'format.json'}", self.views_per_scene, 1, 100)
        splits = [split] if split and not header.get("unsplit") else SPLITS
        paths = (path for name in splits for path in self.directory.glob(f"{name}/[0-9]*{_SUFFIX}"))
        self.files = sorted(paths, key=lambda path: path.name)

    def __len__(self) -> int:
        return len(self.files) * self.views_per_scene

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        scene_index, view_index = divmod(range(len(self))[index], self.views_per_scene)
        return read_sample(self.files[scene_index], view_index)


def read_sample(path: Path, view_index: int) -> Sample:
    stat = path.stat()
    arrays, view_labels = _load_scene(path, (stat.st_ino, stat.st_mtime_ns, stat.st_size))
    if view_index >= len(view_labels):
        raise InputError(f"{path} contains {len(view_labels)} views, fewer than format.json declares")
    labels = view_labels[view_index]
    depth = arrays[f"depth_{view_index}"].astype(np.float32) * np.float32(labels["depth_unit"])
    frame = Frame(
        arrays[f"rgb_{view_index}"],
        depth,
        Intrinsics(**labels["intrinsics"]),
        np.array(labels["world_from_camera"]),
    )
    return Sample(
        labels["scene"],
        view_index,
        labels["split"],
        frame,
        [_deserialize_volume(entry) for entry in labels["volumes"]],
        [_deserialize_instance(entry) for entry in labels["objects"]],
        arrays.get(f"instances_{view_index}"),
        arrays.get(f"affordances_{view_index}"),
        [Group(group["pattern"], tuple(group["members"]), tuple(group["box"])) for group in labels["groups"]],
        [Move(**move) for move in labels["moves"]],
        {name: _load_model(path.parents[1] / _get_model_path(name)) for name in labels["models"]},
        list(labels["shapes"]),
        [_deserialize_joint(entry) for entry in labels.get("joints", ())],
        labels.get("camera", ""),
    )


def collate(samples: Sequence[Sample]) -> dict[str, Any]:
    """Return a torch batch: the images as stacked tensors, and the variable-length labels under "samples"."""
    import torch

    images = {
        "rgb": [sample.frame.rgb for sample in samples],
        "depth": [sample.frame.depth for sample in samples],
    }
    if samples[0].instances is not None:
        images |= {
            name: [getattr(sample, name).astype(np.int64) for sample in samples]
            for name in ("instances", "classes", "affordances")
        }
    return {name: torch.from_numpy(np.stack(stack)) for name, stack in images.items()} | {
        "samples": list(samples)
    }


def _serialize_labels(sample: Sample) -> dict[str, Any]:
    objects = [
        vars(instance)
        | {
            "bounds": instance.bounds and instance.bounds.to_json(),
            "camera_from_model": np.asarray(instance.camera_from_model).tolist(),
        }
        for instance in sample.objects
    ]
    return {
        "scene": sample.scene,
        "split": sample.split,
        "camera": sample.camera,
        "intrinsics": asdict(sample.frame.intrinsics),
        "world_from_camera": sample.frame.world_from_camera.tolist(),
        "volumes": [
            volume.box.to_json()
            | {"visible": volume.visible, "ignore": volume.ignore, "access_joints": volume.access_joints}
            for volume in sample.volumes
        ],
        "joints": [vars(joint) for joint in sample.joints],
        "objects": objects,
        "groups": [vars(group) for group in sample.groups],
        "moves": [vars(move) for move in sample.moves],
        "models": list(sample.models),
        "shapes": list(sample.shapes),
    }


def _deserialize_volume(data: dict[str, Any]) -> Volume:
    return Volume(Box.from_json(data), data["visible"], data["ignore"], tuple(data.get("access_joints", ())))


def _deserialize_joint(data: dict[str, Any]) -> JointLabel:
    vectors: dict[str, Any] = {key: tuple(data[key]) for key in ("origin", "axis", "limits")}
    return JointLabel(**(data | vectors))


def _deserialize_instance(data: dict[str, Any]) -> Instance:
    pose, bounds = data["camera_from_model"], data["bounds"]
    converted_fields: dict[str, Any] = {
        "box": tuple(data["box"]),
        "camera_from_model": pose and np.array(pose),
        "bounds": bounds and Box.from_json(bounds),
    }
    return Instance(**(data | converted_fields))


def _quantize_depth(depth: Array) -> tuple[Array, float]:
    """Return uint16 depth and its unit in metres if that is lossless, or else `depth` and 1."""
    for depth_unit in _DEPTH_UNITS:
        counts = (depth * np.float32(1 / depth_unit) + np.float32(0.5)).astype(np.uint16)
        if np.array_equal(counts * np.float32(depth_unit), depth):
            return counts, depth_unit
    return depth, 1.0


def _get_model_path(name: str) -> str:
    """Return a path from the hash of `name`, which may contain any character of a user's file name."""
    return f"models/{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]}{_SUFFIX}"


@lru_cache(maxsize=1)
def _load_scene(path: Path, _file_state: object) -> tuple[Mapping[str, Array], list[Any]]:
    """Return a scene's arrays and labels, cached across its views while `_file_state` is unchanged."""
    arrays = _read_compressed_arrays(path)
    return arrays, json.loads(arrays["labels"].tobytes())["views"]


@lru_cache(maxsize=64)
def _encode_model(mesh: Mesh) -> bytes:
    arrays = {key: getattr(mesh, key) for key in _MESH_ARRAYS}
    if mesh.source:
        arrays |= {"file_name": np.array(mesh.source.file_name), "mesh_from_file": mesh.source.mesh_from_file}
    if texture_map := mesh.texture_map:
        factors = np.array([image.factor for image in texture_map.images])
        arrays |= {
            "uvs": texture_map.uvs,
            "image_indices": texture_map.image_indices,
            "image_factors": factors,
        }
        arrays |= {
            f"image_{i}": np.frombuffer(image.encoded, np.uint8) for i, image in enumerate(texture_map.images)
        }
    return _compress_arrays(arrays)


@lru_cache(maxsize=256)
def _load_model(path: Path) -> Mesh:
    arrays = _read_compressed_arrays(path)
    source = MeshSource(str(arrays["file_name"]), arrays["mesh_from_file"]) if "file_name" in arrays else None
    images = tuple(
        Texture(arrays[f"image_{index}"].tobytes(), tuple(factor.tolist()))
        for index, factor in enumerate(arrays.get("image_factors", ()))
    )
    texture_map = TextureMap(arrays["uvs"], arrays["image_indices"], images) if "uvs" in arrays else None
    return Mesh(**{key: arrays[key] for key in _MESH_ARRAYS}, source=source, texture_map=texture_map)


def _compress_arrays(arrays: dict[str, Array]) -> bytes:
    parameter = zstd.CompressionParameter
    # Noisy images have few matches. A small hash table saves 13% of the time, for 2% of the size.
    options: dict[int, int] = {
        parameter.compression_level: 1,
        parameter.hash_log: 10,
        parameter.checksum_flag: 1,
    }
    return zstd.compress(encode_npz(arrays), options=options)


def _read_compressed_arrays(path: Path) -> Mapping[str, Array]:
    try:
        archive: Mapping[str, Array] = np.load(io.BytesIO(zstd.decompress(path.read_bytes())))
    except (zstd.ZstdError, BadZipFile, ValueError) as error:
        raise InputError(f"{path} is corrupt ({error})") from None
    return archive
