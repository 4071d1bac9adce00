"""Writer for mmdetection3d's SUN RGB-D layout. Boxes have full extents and a counter-clockwise heading."""

import pickle
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO

from tidygym.assets.catalog import SPLITS
from tidygym.camera import compute_level_from_camera
from tidygym.datasets.formats.point_clouds import compute_mean_sizes, sample_aligned_cloud, serialize_sizes
from tidygym.datasets.formats.writer import (
    FileContents,
    IndexFile,
    StoredScenes,
    Writer,
    create_index_file,
    encode_image,
)
from tidygym.sample import Sample

_DATASET_MODULE_TEMPLATE = '''\
"""mmdetection3d's SUN RGB-D loader accepts only the classes in its METAINFO, which this subclass replaces."""

import numpy as np
from mmdet3d.datasets import SUNRGBDDataset
from mmdet3d.registry import DATASETS


@DATASETS.register_module()
class TidygymDataset(SUNRGBDDataset):
    METAINFO = dict(classes={class_names})

    def parse_ann_info(self, info):
        """Add the empty 2D annotations that the base class omits for a scene with no boxes."""
        ann_info = super().parse_ann_info(info)
        ann_info.setdefault("gt_bboxes", np.zeros((0, 4), np.float32))
        ann_info.setdefault("gt_bboxes_labels", np.zeros(0, np.int64))
        return ann_info
'''
_CONFIG_TEMPLATE = """\
# mmdetection3d's VoteNet on this tidygym data set. In mmdetection3d's directory: python tools/train.py THIS_FILE
import sys

_base_ = ["mmdet3d::votenet/votenet_8xb16_sunrgbd-3d.py"]

data_root = "{{{{ fileDirname }}}}"
sys.path.append(data_root)
custom_imports = dict(imports=["tidygym_dataset"])
class_names = {class_names}
metainfo = dict(classes=class_names)
mean_sizes = {mean_sizes}  # full extents in metres
model = dict(
    bbox_head=dict(
        num_classes=len(class_names), bbox_coder=dict(num_sizes=len(class_names), mean_sizes=mean_sizes)
    )
)
dataset = dict(type="TidygymDataset", data_root=data_root, metainfo=metainfo)
"""


class Mmdet3dWriter(Writer):
    presets = ("storage", "tabletop")
    label_description = "3D boxes"

    def encode_scene(self, views: Sequence[Sample]) -> tuple[FileContents, Any]:
        files, entries, sizes = {}, [], []
        for sample in views:
            frame, stem = sample.frame, f"{self.get_image_index(sample):06d}"
            cloud, labels = sample_aligned_cloud(sample, self.get_class_index)
            sizes += serialize_sizes(labels)
            files[f"sunrgbd_trainval/image/{stem}.jpg"] = encode_image(frame.rgb, ".jpg")
            files[f"points/{stem}.bin"] = cloud.astype("<f4").tobytes()
            projection = (
                frame.intrinsics.matrix @ compute_level_from_camera(frame.world_from_camera[2, :3])[:3, :3].T
            )
            image_info = {
                "img_path": f"{stem}.jpg",
                "height": frame.intrinsics.height,
                "width": frame.intrinsics.width,
            }
            entries.append(
                {
                    "sample_idx": self.get_image_index(sample),
                    "lidar_points": {"num_pts_feats": 6, "lidar_path": f"{stem}.bin"},
                    "images": {"CAM0": image_info | {"depth2img": projection.tolist()}},
                    "instances": [
                        {
                            "bbox_3d": [*box.center.tolist(), *box.size.tolist(), box.yaw],
                            "bbox_label_3d": class_index,
                            "bbox": [float(value) for value in image_box],
                            "bbox_label": class_index,
                        }
                        for box, class_index, image_box in labels
                    ],
                }
            )
        return files, {"entries": entries, "sizes": sizes}

    def iter_index_files(self, scenes: StoredScenes) -> Iterator[IndexFile]:
        for split in scenes.splits:
            yield f"sunrgbd_infos_{split}.pkl", partial(self._write_infos, scenes, split)
        yield create_index_file(
            "tidygym_dataset.py", _DATASET_MODULE_TEMPLATE.format(class_names=self.class_names).encode()
        )
        config = _CONFIG_TEMPLATE.format(
            class_names=self.class_names, mean_sizes=compute_mean_sizes(scenes, len(self.class_names))
        )
        config += "".join(_format_loop_config(split, scenes.splits) for split in SPLITS)
        yield create_index_file("votenet_config.py", config.encode())

    def _write_infos(self, scenes: StoredScenes, split: str, file: BinaryIO) -> None:
        metainfo = {
            "categories": {name: i for i, name in enumerate(self.class_names)},
            "dataset": "sunrgbd",
            "info_version": "1.1",
        }
        pickler = pickle.Pickler(file, protocol=4)
        pickler.fast = True  # disables the memo, which would keep every entry in memory
        pickler.dump(
            {
                "metainfo": metainfo,
                "data_list": _StreamedList(
                    entry for record in scenes.read_records(split) for entry in record["entries"]
                ),
            }
        )


def _format_loop_config(split: str, stored_splits: Sequence[str]) -> str:
    """Return the configuration line that makes the runner's loop for `split` read it, or that disables the loop."""
    if split not in stored_splits:
        other_keys = "optim_wrapper = param_scheduler" if split == "train" else f"{split}_evaluator"
        return f"{split}_dataloader = {split}_cfg = {other_keys} = None\n"
    dataset = f'dict(dataset, ann_file="sunrgbd_infos_{split}.pkl")'
    if split == "train":  # the base configuration wraps it in a RepeatDataset
        dataset = f"dict(dataset={dataset})"
    return f"{split}_dataloader = dict(dataset={dataset})\n"


class _StreamedList:
    """Pickles as a plain list, with one item in memory at a time."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items = items

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, self._items
