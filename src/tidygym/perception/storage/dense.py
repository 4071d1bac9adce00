"""The default storage detector, run by ONNX Runtime."""

from pathlib import Path

import numpy as np

from tidygym.assets.volumes import MIN_SIDE, OPEN_TOP_HEIGHT, is_open_top
from tidygym.geometry import Array, Box, invert_transform, make_transform
from tidygym.perception.gravity import estimate_room_from_camera
from tidygym.perception.onnx_model import OnnxModel
from tidygym.perception.range_image import MIRROR, RangeImage
from tidygym.perception.scan import Scan
from tidygym.perception.storage.detector import Proposal, suppress_overlaps
from tidygym.perception.storage.encoding import BLOCK_SIZE, encode_range_image, mirror_votes
from tidygym.perception.storage.support import trim_to_support
from tidygym.perception.storage.table_top import find_table_top
from tidygym.perception.storage.votes import fuse_votes, snap_to_planes

WEIGHTS_PATH = Path(__file__).with_name("storage.onnx")
WINDOW_WEIGHTS_PATH = WEIGHTS_PATH.with_name("storage_window.onnx")
"""The same network, fine-tuned on irregular furniture and on windows. On whole real views it is less accurate."""
FORMAT = "tidygym storage 1"
"""Stored in a model's metadata. The number is the version of `encoding`."""
_OUT_OF_VIEW_SCORE_FACTOR = 0.8
"""Scales the score of a volume whose center is out of view, since its extent is mostly extrapolated."""
_TABLE_TOP_SCORE = 0.8
"""Of a table that fills the view. The network scores higher only where it sees the table's edges."""
_MIN_WINDOW_SCORE = 0.2
_WINDOW_MARGINS = np.array([-0.04, 0.04, -0.04, 0.04])  # in normalised image coordinates
_MIN_ZOOM = 1.15


class DenseDetector:
    """A single-threaded `StorageDetector`."""

    classes = ("storage",)

    def __init__(self, weights_path: Path = WEIGHTS_PATH, window_weights_path: Path | None = None) -> None:
        """The second pass uses `window_weights_path`, or else the same weights as the first."""
        self.model = OnnxModel(weights_path, FORMAT)
        self.window_model = OnnxModel(window_weights_path, FORMAT) if window_weights_path else self.model

    def __call__(self, scan: Scan, min_score: float) -> list[Proposal]:
        image = scan.image
        room_from_camera = estimate_room_from_camera(image, scan.world_from_camera[2, :3])
        box_rows = self._predict_box_rows(scan, room_from_camera)
        box_rows = box_rows[box_rows[:, 7] >= min_score]
        rotation = room_from_camera[:3, :3].T
        is_planar = np.abs(image.normals[..., 2]) + np.abs(image.normals[..., 1]) > 0.1
        snap_to_planes(box_rows, image.points[is_planar] @ rotation, image.normals[is_planar] @ rotation)
        world_from_room = scan.world_from_camera @ invert_transform(room_from_camera)
        points = image.points[image.depth > 0]
        proposals = [Proposal(box, _TABLE_TOP_SCORE)] if (box := find_table_top(scan)) else []
        for row in box_rows[(box_rows[:, 3:6] - box_rows[:, :3]).min(axis=1) > 0.7 * MIN_SIDE]:
            box = _decode_box(row)
            center = box.center @ room_from_camera[:3, :3]
            u, v = image.intrinsics.project_points(center) if center[2] > 0 else (-1, -1)
            is_in_view = 0 <= u < image.intrinsics.width and 0 <= v < image.intrinsics.height
            score = float(row[7]) * (1 if is_in_view else _OUT_OF_VIEW_SCORE_FACTOR)
            box = box.apply_transform(world_from_room)
            if is_open_top(box):
                box = trim_to_support(box, points, scan.world_from_camera)
            proposals.append(Proposal(box, score))
        return suppress_overlaps([proposal for proposal in proposals if proposal.score >= min_score])

    def _predict_box_rows(self, scan: Scan, room_from_camera: Array) -> Array:
        """Return the boxes (K, 14) of `fuse_votes`, from the whole view and from a window around its volumes.

        The window resolves small compartments. It is mirrored, so that the two passes make different errors.
        """
        outputs, anchors = _predict_votes(self.model, scan.image, room_from_camera)
        box_rows = fuse_votes(outputs, anchors)
        boxes = [_decode_box(row) for row in box_rows if row[7] > _MIN_WINDOW_SCORE]
        if (image := _create_window_image(scan, boxes, room_from_camera)) is None:
            return box_rows
        window_outputs, window_anchors = mirror_votes(
            *_predict_votes(self.window_model, image.mirror(), MIRROR @ room_from_camera @ MIRROR)
        )
        all_outputs, all_anchors = np.vstack([outputs, window_outputs]), np.vstack([anchors, window_anchors])
        return fuse_votes(all_outputs, all_anchors, pass_count=2)


def _predict_votes(model: OnnxModel, image: RangeImage, room_from_camera: Array) -> tuple[Array, Array]:
    features, anchors = encode_range_image(image, room_from_camera)
    return model(features[None])[0][0], anchors


def _create_window_image(scan: Scan, boxes: list[Box], room_from_camera: Array) -> RangeImage | None:
    """Return the image around the room-frame `boxes`, or None if there are only open tops that leave the view.

    Their extent follows from the surroundings, which a window omits.
    """
    if not boxes:
        return None
    corners = np.concatenate([box.compute_corners() for box in boxes]) @ room_from_camera[:3, :3]
    window, intrinsics = scan.image.find_window(corners), scan.image.intrinsics
    left, right, _, bottom = window * intrinsics.fx + np.repeat([intrinsics.cx, intrinsics.cy], 2)
    border_distance = min(left, intrinsics.width - 1 - right, intrinsics.height - 1 - bottom)
    if border_distance < BLOCK_SIZE and all(map(is_open_top, boxes)):
        return None
    image = RangeImage.from_points(scan.points, window + _WINDOW_MARGINS)
    return image if image.intrinsics.fx > _MIN_ZOOM * intrinsics.fx else scan.image


def _decode_box(row: Array) -> Box:
    low, high = row[:3], row[3:6].copy()
    if abs(high[2] - low[2] - OPEN_TOP_HEIGHT) < 0.025:
        high[2] = low[2] + OPEN_TOP_HEIGHT
    return Box.from_bounds(low, high).apply_transform(make_transform(yaw=row[6]))
