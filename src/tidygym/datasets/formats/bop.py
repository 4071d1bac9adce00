"""Writer for the BOP 6DoF pose estimation format. Lengths are in millimetres."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tidygym.camera import Intrinsics
from tidygym.datasets.formats.bop_models import (
    TEXTURE_PLACEHOLDER,
    compute_evaluation_data,
    compute_model_from_mesh,
    encode_model_files,
)
from tidygym.datasets.formats.writer import (
    FileContents,
    IndexFile,
    StoredScenes,
    Writer,
    create_index_file,
    encode_image,
    encode_json,
    write_json_list,
)
from tidygym.errors import InputError
from tidygym.geometry import Array, invert_transform
from tidygym.io.parallel import run_jobs
from tidygym.mesh import Mesh
from tidygym.perception.masks import compute_mask_extents
from tidygym.render.renderer import Renderer
from tidygym.sample import Instance, Sample

_MIN_TARGET_VISIBLE_FRACTION = 0.1
"""The BOP challenge evaluates only the instances that are at least this visible."""
_MODELS_PER_JOB = 64


@dataclass
class BopWriter(Writer):
    """The first model of each of the user's classes has the class's id. Others follow in order of appearance."""

    presets = ("tabletop",)
    label_description = "object masks and poses"
    _models: dict[str, dict[str, Any]] = field(default_factory=dict)
    _class_model_ids: set[int] = field(default_factory=set)
    _camera: dict[str, Any] = field(default_factory=dict)

    def encode_scene(self, views: Sequence[Sample]) -> tuple[FileContents, Any]:
        instances = {str(instance.model): instance for sample in views for instance in sample.objects}
        files, models, mesh_from_model = dict[str, bytes](), {}, {}
        for name, instance in instances.items():
            model_from_mesh = compute_model_from_mesh(views[0].models[name])
            mesh = views[0].models[name].apply_transform(model_from_mesh)
            model_files = encode_model_files(views[0].models[name])
            files |= {f"model:{name}{suffix}": contents for suffix, contents in model_files.items()}
            models[name] = {
                "name": name,
                "category": instance.category,
                "class_name": instance.class_name,
                "class_id": self.get_class_index(instance) + 1,
            } | _serialize_source(mesh)
            mesh_from_model[name] = invert_transform(model_from_mesh)
        directory = f"{views[0].split}/{views[0].scene:06d}"
        cameras, poses, infos, targets = {}, {}, {}, []
        for sample in views:
            images, infos[sample.view] = self._encode_images(sample)
            files |= {f"{directory}/{path}": contents for path, contents in images.items()}
            cameras[sample.view] = {
                "cam_K": sample.frame.intrinsics.matrix.ravel().tolist(),
                "depth_scale": 1000 * self.depth_unit,
            } | _serialize_pose(invert_transform(sample.frame.world_from_camera), "w2c")
            poses[sample.view] = [
                _serialize_pose(instance.camera_from_model @ mesh_from_model[str(instance.model)], "m2c")
                | {"obj_id": instance.model}
                for instance in sample.objects
            ]
            target_counts = Counter(
                instance.model
                for instance, info in zip(sample.objects, infos[sample.view], strict=True)
                if info["visib_fract"] >= _MIN_TARGET_VISIBLE_FRACTION
            )
            targets += [(sample.scene, sample.view, name, count) for name, count in target_counts.items()]
        for name, data in (("camera", cameras), ("gt_info", infos), ("gt", poses)):
            files[f"{directory}/scene_{name}.json"] = encode_json(data)
        return files, {"models": models, "camera": vars(views[0].frame.intrinsics), "targets": targets}

    def _encode_images(self, sample: Sample) -> tuple[FileContents, list[dict[str, Any]]]:
        """Return the images of a view by path in the scene directory, and its `scene_gt_info.json` entries."""
        stem, infos = f"{sample.view:06d}", []
        files = {
            f"rgb/{stem}.png": encode_image(sample.frame.rgb),
            f"depth/{stem}.png": encode_image(self._quantize_depth(sample.frame.depth)),
        }
        for index, instance in enumerate(sample.objects):
            amodal_mask, visible_mask, info = _render_masks(sample, instance)
            files[f"mask/{stem}_{index:06d}.png"] = encode_image(amodal_mask)
            files[f"mask_visib/{stem}_{index:06d}.png"] = encode_image(visible_mask)
            infos.append(info)
        return files, infos

    def register_scene(self, files: FileContents, record: Any) -> FileContents:
        self._camera = record["camera"]
        for name, info in record["models"].items():
            if name not in self._models:
                self._models[name] = info | {"id": self._allocate_model_id(info.get("class_name"))}
        resolved_files = {}
        for path, contents in files.items():
            if path.startswith("model:"):
                name, _, suffix = path.removeprefix("model:").rpartition(".")
                file_name = _get_model_file_name(self._models[name])
                path = f"models/{file_name.removesuffix('ply')}{suffix}"
                contents = contents.replace(
                    TEXTURE_PLACEHOLDER.encode(), file_name.replace(".ply", ".png").encode(), 1
                )
            elif path.endswith("/scene_gt.json"):
                poses = json.loads(contents)
                for pose in (pose for view in poses.values() for pose in view):
                    pose["obj_id"] = self._models[pose["obj_id"]]["id"]
                contents = encode_json(poses)
            resolved_files[path] = contents
        return resolved_files

    def _allocate_model_id(self, class_name: str) -> int:
        model_id = self.class_ids.get(class_name)
        if model_id is None or model_id in self._class_model_ids:
            return (
                max(self.class_ids.values(), default=0) + len(self._models) - len(self._class_model_ids) + 1
            )
        self._class_model_ids.add(model_id)
        return model_id

    def iter_index_files(self, scenes: StoredScenes) -> Iterator[IndexFile]:
        yield from self._iter_model_files(scenes)
        yield create_index_file(
            "camera.json", encode_json(self._camera | {"depth_scale": 1000 * self.depth_unit}, 2)
        )
        for split in ("val", "test"):
            yield f"{split}_targets_bop19.json", partial(self._write_targets, scenes, split)

    def _iter_model_files(self, scenes: StoredScenes) -> Iterator[IndexFile]:
        """Yield the evaluation models and `models_info.json`. Scenes share models, so each is analysed once, here."""
        info_paths = [f"{name}/models_info.json" for name in ("models", "models_eval")]
        has_info_files = all((scenes.directory / path).exists() for path in info_paths)
        infos_by_file_name = {
            file_name: info
            for info in self._models.values()
            if not (
                (scenes.directory / "models_eval" / (file_name := _get_model_file_name(info))).exists()
                and has_info_files
            )
        }
        paths = (scenes.directory / "models" / file_name for file_name in infos_by_file_name)
        batches = run_jobs(
            _compute_evaluation_batch, batched(paths, _MODELS_PER_JOB, strict=False), scenes.jobs
        )
        results = (result for batch in batches for result in batch)
        infos_by_id = {}
        for (file_name, info), (contents, geometry) in zip(infos_by_file_name.items(), results, strict=True):
            yield create_index_file(f"models_eval/{file_name}", contents)
            infos_by_id[info["id"]] = info | geometry
        for path in () if has_info_files else info_paths:
            yield create_index_file(path, encode_json(infos_by_id, 1))

    def _write_targets(self, scenes: StoredScenes, split: str, file: BinaryIO) -> None:
        targets = (
            {"scene_id": scene_id, "im_id": image_id, "obj_id": self._models[name]["id"], "inst_count": count}
            for record in scenes.read_records(split)
            for scene_id, image_id, name, count in record["targets"]
        )
        write_json_list(file, targets)

    def _quantize_depth(self, depth: Array) -> Array:
        counts = np.rint(depth / self.depth_unit)
        if counts.max() > 65535:
            raise InputError(
                f"depth {depth.max():.2f} m overflows BOP's 16-bit range of "
                f"{65535 * self.depth_unit:.2f} m; increase --depth-unit"
            )
        return counts.astype(np.uint16)


def _get_model_file_name(info: dict[str, Any]) -> str:
    return f"obj_{info['id']:06d}.ply"


def _compute_evaluation_batch(paths: Sequence[Path]) -> list[tuple[bytes, dict[str, Any]]]:
    return [compute_evaluation_data(path) for path in paths]


def _serialize_source(mesh: Mesh) -> dict[str, Any]:
    """Return the name of the user's file, and the row-major 4 × 4 matrix from its coordinates to the model's."""
    if mesh.source is None:
        return {}
    model_from_file = np.diag([1000, 1000, 1000, 1]) @ mesh.source.mesh_from_file
    return {"source_file": mesh.source.file_name, "model_from_source": model_from_file.ravel().tolist()}


def _serialize_box(x0: int, y0: int, x1: int, y1: int) -> list[int]:
    """Return BOP's x, y, width and height. The toolkit measures between the centres of the outermost pixels."""
    return [x0, y0, x1 - x0 - 1, y1 - y0 - 1]


def _serialize_pose(matrix: Array, suffix: str) -> dict[str, Any]:
    return {
        f"cam_R_{suffix}": matrix[:3, :3].ravel().tolist(),
        f"cam_t_{suffix}": (1000 * matrix[:3, 3]).tolist(),
    }


def _render_masks(sample: Sample, instance: Instance) -> tuple[Array, Array, dict[str, Any]]:
    """Return the amodal mask, the visible mask and the `scene_gt_info.json` entry of `instance`.

    `bbox_obj` and `px_count_all` include the part outside the image.
    """
    intrinsics = sample.frame.intrinsics
    mesh = sample.models[str(instance.model)]
    camera_from_model = np.asarray(instance.camera_from_model)
    image_size = np.array([intrinsics.width, intrinsics.height])
    pixels = intrinsics.project_points(mesh.apply_transform(camera_from_model).vertices)
    left, top = np.clip(np.floor(pixels.min(axis=0)), -image_size, image_size).astype(int).tolist()
    right, bottom = np.clip(np.ceil(pixels.max(axis=0)) + 1, 0, 2 * image_size).astype(int).tolist()
    crop_intrinsics = Intrinsics(
        right - left, bottom - top, intrinsics.fx, intrinsics.fy, intrinsics.cx - left, intrinsics.cy - top
    )
    silhouette = (
        Renderer([mesh], crop_intrinsics, np.eye(4)).render(camera_from_model[None]).faces >= 0
    ).view(np.uint8)
    visible_mask = np.asarray(sample.instances == instance.id).view(np.uint8) * np.uint8(255)
    amodal_mask = visible_mask.copy()
    amodal_crop = amodal_mask[max(top, 0) : bottom, max(left, 0) : right]
    amodal_crop |= (
        255 * silhouette[max(-top, 0) :, max(-left, 0) :][: amodal_crop.shape[0], : amodal_crop.shape[1]]
    )
    x0, y0, x1, y1, pixel_count = compute_mask_extents(silhouette, 1)[1].tolist()
    pixel_count = max(pixel_count, instance.pixels)
    info = {
        "bbox_obj": _serialize_box(left + x0, top + y0, left + x1, top + y1),
        "bbox_visib": _serialize_box(*instance.box),
        "px_count_all": pixel_count,
        "px_count_valid": int(
            np.count_nonzero(sample.frame.depth[max(top, 0) : bottom, max(left, 0) : right][amodal_crop > 0])
        ),
        "px_count_visib": instance.pixels,
        "visib_fract": instance.pixels / pixel_count,
    }
    return amodal_mask, visible_mask, info
