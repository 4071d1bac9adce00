"""Reader for data sets in the BOP format."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tidygym.assets.loaders.mesh_files import load_mesh
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.camera import Frame, Intrinsics
from tidygym.errors import InputError
from tidygym.geometry import Array, invert_transform
from tidygym.io.documents import read_document
from tidygym.mesh import Mesh
from tidygym.perception.array_files import read_array
from tidygym.perception.photo_files import read_rgb_image
from tidygym.sample import Instance, Sample

_MISSING_INFO = {"bbox_visib": (0, 0, 0, 0), "px_count_visib": 0}  # for a scene without scene_gt_info.json


class BopDataset(Sequence[Sample]):
    """The RGB-D images of a BOP split, in metres, with visible masks where those files exist.

    If the data set has no camera poses, the world frame is the camera frame. A model's name is its `obj_id`.
    """

    def __init__(self, folder: str | Path, split: str = "test") -> None:
        self.directory = Path(folder, "bop") if Path(folder, "bop").is_dir() else Path(folder)
        self.split = split
        scene_directories = sorted(
            path.parent for path in self.directory.glob(f"{split}/*/scene_camera.json")
        )
        if not scene_directories:
            raise InputError(f"{folder} has no BOP scenes under {split!r}")
        self._image_paths = [
            path for directory in scene_directories for path in sorted(directory.glob("rgb/[0-9]*"))
        ]
        self._load_json, self._load_model = lru_cache(4)(_read_json), lru_cache(256)(_read_model)

    def __len__(self) -> int:
        return len(self._image_paths)

    def __getitem__(self, index: Any) -> Any:
        image_path = self._image_paths[index]
        scene_directory, image_id = image_path.parents[1], str(int(image_path.stem))
        cameras, poses, infos = (
            self._load_json(scene_directory / f"scene_{name}.json") for name in ("camera", "gt", "gt_info")
        )
        model_infos = self._load_json(self.directory / "models" / "models_info.json")
        try:
            objects = [
                _parse_instance(
                    i + 1, annotation, infos[image_id][i] if infos else _MISSING_INFO, model_infos
                )
                for i, annotation in enumerate(poses.get(image_id, ()))
            ]
            frame = _read_frame(
                image_path, scene_directory / "depth" / f"{image_path.stem}.png", cameras[image_id]
            )
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(
                f"the JSON files in {scene_directory} have missing or invalid entries for image {image_id} ({error!r})"
            ) from None
        models = {
            str(instance.model): self._load_model(self.directory, int(str(instance.model)))
            for instance in objects
        }
        mask_paths = [
            scene_directory / "mask_visib" / f"{image_path.stem}_{i:06d}.png" for i in range(len(objects))
        ]
        instances = _read_instance_image(mask_paths, frame.rgb.shape[:2])
        return Sample(
            int(scene_directory.name), int(image_id), self.split, frame, (), objects, instances, models=models
        )


def _parse_instance(
    instance_id: int, annotation: dict[str, Any], info: dict[str, Any], model_infos: dict[str, Any]
) -> Instance:
    """Return the object that has `annotation` in scene_gt.json and `info` in scene_gt_info.json."""
    x, y, width, height = info["bbox_visib"]
    # BOP measures a box between pixel centres, and `Instance` between outer pixel edges.
    box = (x, y, x + width + 1, y + height + 1) if info["px_count_visib"] else (0, 0, 0, 0)
    return Instance(
        instance_id,
        "object",
        box,
        info["px_count_visib"],
        str(int(annotation["obj_id"])),
        _read_pose(annotation, "m2c"),
        class_name=str(model_infos.get(str(annotation["obj_id"]), {}).get("class_name", "")),
    )


def _read_instance_image(mask_paths: Sequence[Path], shape: tuple[int, ...]) -> Array | None:
    """Return the image of `shape` that is i + 1 on the mask in `mask_paths[i]`, or None if a file is missing."""
    if not all(path.exists() for path in mask_paths):
        return None
    instances = np.zeros(shape, np.uint16)
    for instance_id, path in enumerate(mask_paths, 1):
        mask = read_rgb_image(path).any(axis=2)
        if mask.shape != shape:
            raise InputError(f"{path} has the shape {mask.shape}, but its colour image has {shape}")
        instances[mask] = instance_id
    return instances


def _read_json(path: Path) -> Any:
    return read_document(path) if path.exists() else {}


def _read_model(directory: Path, model_id: int) -> Mesh:
    paths = [
        directory / subdirectory / f"obj_{model_id:06d}.ply" for subdirectory in ("models", "models_eval")
    ]
    return load_mesh(paths[0] if paths[0].exists() else paths[1], MeshOptions("z", "mm"), "object")


def _read_pose(data: dict[str, Any], suffix: str) -> Array:
    matrix = np.eye(4)
    if f"cam_R_{suffix}" in data:
        matrix[:3, :3] = np.reshape(data[f"cam_R_{suffix}"], (3, 3))
        matrix[:3, 3] = np.divide(data[f"cam_t_{suffix}"], 1000)
    return matrix


def _read_frame(rgb_path: Path, depth_path: Path, camera: dict[str, Any]) -> Frame:
    rgb, raw_depth = read_rgb_image(rgb_path), read_array(depth_path)
    fx, _, cx, _, fy, cy, *_ = camera["cam_K"]
    depth = (raw_depth * (camera["depth_scale"] / 1000)).astype(np.float32)
    return Frame(
        rgb,
        depth,
        Intrinsics(rgb.shape[1], rgb.shape[0], fx, fy, cx, cy),
        invert_transform(_read_pose(camera, "w2c")),
    )
