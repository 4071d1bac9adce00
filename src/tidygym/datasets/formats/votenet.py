"""Writer for VoteNet's SUN RGB-D format. Boxes have half extents and a clockwise heading."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba import njit

from tidygym.datasets.formats.point_clouds import compute_mean_sizes, sample_aligned_cloud, serialize_sizes
from tidygym.datasets.formats.writer import (
    FileContents,
    IndexFile,
    StoredScenes,
    Writer,
    create_index_file,
    encode_npy,
    encode_npz,
)
from tidygym.geometry import Array, Box
from tidygym.sample import VOLUME_MARGIN, Sample

MAX_BOXES = 64
_OBJECT_MARGIN = 0.005
_CONFIG_MODULE_TEMPLATE = '''\
"""The classes and mean box sizes of this tidygym data set, for VoteNet. In VoteNet's directory, run:

    ln -s THIS_DIRECTORY/train sunrgbd/sunrgbd_pc_bbox_votes_50k_v1_train
    ln -s THIS_DIRECTORY/val sunrgbd/sunrgbd_pc_bbox_votes_50k_v1_val
    PYTHONPATH=THIS_DIRECTORY python train.py --dataset sunrgbd

VoteNet then imports this module instead of its own of the same name, which this one extends.
"""

import importlib.util
import os
import sys

import numpy as np

CLASS_NAMES = {class_names}
MEAN_SIZES = {mean_sizes}  # full extents in metres

_paths = [os.path.join(directory, "model_util_sunrgbd.py") for directory in sys.path]
_stock_path = next(path for path in _paths if os.path.exists(path) and not os.path.samefile(path, __file__))
_spec = importlib.util.spec_from_file_location("stock_model_util_sunrgbd", _stock_path)
_stock_module = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_stock_module)


class SunrgbdDatasetConfig(_stock_module.SunrgbdDatasetConfig):
    def __init__(self):
        super().__init__()
        self.num_class = self.num_size_cluster = len(CLASS_NAMES)
        self.class2type = dict(enumerate(CLASS_NAMES))
        self.type2class = self.type2onehotclass = dict(zip(CLASS_NAMES, range(self.num_class)))
        self.mean_size_arr = np.array(MEAN_SIZES)
        self.type_mean_size = dict(zip(CLASS_NAMES, self.mean_size_arr))
'''


class VoteNetWriter(Writer):
    presets = ("storage", "tabletop")
    label_description = "3D boxes"

    def encode_scene(self, views: Sequence[Sample]) -> tuple[FileContents, Any]:
        label_files, cloud_files, sizes = {}, {}, []
        for sample in views:
            cloud, labels = sample_aligned_cloud(sample, self.get_class_index)
            rows = convert_boxes_to_rows([(label.box, label.class_index) for label in labels[:MAX_BOXES]])
            sizes += serialize_sizes(labels[:MAX_BOXES])
            stem = f"{sample.split}/{self.get_image_index(sample):06d}"
            margin = VOLUME_MARGIN if self.settings.preset == "storage" else _OBJECT_MARGIN
            label_files[f"{stem}_bbox.npy"] = encode_npy(rows)
            label_files[f"{stem}_votes.npz"] = encode_npz(
                {"point_votes": compute_point_votes(cloud, rows, margin)}, deflate=True
            )
            cloud_files[f"{stem}_pc.npz"] = encode_npz({"pc": cloud})
        return label_files | cloud_files, {"sizes": sizes}

    def iter_index_files(self, scenes: StoredScenes) -> Iterator[IndexFile]:
        yield create_index_file("classes.txt", "".join(f"{name}\n" for name in self.class_names).encode())
        mean_sizes = compute_mean_sizes(scenes, len(self.class_names))
        yield create_index_file("mean_sizes.npz", encode_npz({"arr_0": np.array(mean_sizes)}))
        config_module = _CONFIG_MODULE_TEMPLATE.format(class_names=self.class_names, mean_sizes=mean_sizes)
        yield create_index_file("model_util_sunrgbd.py", config_module.encode())


def convert_boxes_to_rows(boxes: Sequence[tuple[Box, int]]) -> Array:
    return np.array(
        [(*box.center, *box.size / 2, -box.yaw, class_index) for box, class_index in boxes]
    ).reshape(-1, 8)


def convert_rows_to_boxes(rows: Array) -> list[tuple[Box, int]]:
    """Return (box, class index) pairs. Skip zero-size rows, which some data sets use to mean "no boxes"."""
    return [
        (Box(row[:3], 2 * row[3:6], -float(row[6])), int(row[7]))
        for row in rows.reshape(-1, 8)
        if row[3:6].all()
    ]


@njit(cache=True)
def compute_point_votes(cloud: Array, rows: Array, margin: float) -> Array:
    """Return (N, 10) votes: 1 if the point is within `margin` of a box, then offsets to 3 box centres.

    A point in fewer than 3 boxes repeats its first offset.
    """
    point_votes, vote_counts = np.zeros((len(cloud), 10), np.float32), np.zeros(len(cloud), np.uint8)
    for row in rows:
        cos, sin = math.cos(row[6]), math.sin(row[6])
        for i in range(len(cloud)):
            x, y, z = row[0] - cloud[i, 0], row[1] - cloud[i, 1], row[2] - cloud[i, 2]
            distance = max(abs(z) - row[5], abs(cos * x - sin * y) - row[3], abs(sin * x + cos * y) - row[4])
            if distance <= margin and vote_counts[i] < 3:
                for slot in range(vote_counts[i], 3 if vote_counts[i] == 0 else vote_counts[i] + 1):
                    point_votes[i, 1 + 3 * slot] = x
                    point_votes[i, 2 + 3 * slot] = y
                    point_votes[i, 3 + 3 * slot] = z
                point_votes[i, 0] = 1
                vote_counts[i] += 1
    return point_votes
