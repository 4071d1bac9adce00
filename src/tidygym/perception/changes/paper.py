"""The two methods of "Scene Understanding in Pick-and-Place Tasks: Analyzing Transformations Between Initial and
Final Scenes".

Both use boxes, identify an object by its class alone, and detect only moves onto or off another object.
"""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

from tidygym.geometry import Array
from tidygym.perception.changes.move import DetectedMove, get_support_relation
from tidygym.perception.objects import DetectedObject, ObjectDetections
from tidygym.perception.onnx_model import OnnxModel
from tidygym.perception.rectangles import compute_enclosing_box, compute_iou_matrix, convert_box_to_slices

WEIGHTS_PATH = Path(__file__).with_name("relations.onnx")
FORMAT = "tidygym relations 1"
RELATIONS = ("first in second", "second in first", "first on second", "second on first", "unrelated")
CROP_SIZE = 64
_MIN_DISPLACEMENT = 0.03
"""As a fraction of the image's longer side. A smaller displacement is attributed to camera motion."""
_MIN_IOU = 0.2

_Match = tuple[DetectedObject, DetectedObject]


def find_geometric_moves(before: ObjectDetections, after: ObjectDetections) -> list[DetectedMove]:
    """Return a move for each pair whose IoU exceeds `_MIN_IOU` in one image only.

    The object with the larger displacement is the one that was picked.
    """
    moves = []
    for first, second in combinations(_match_by_class(before, after), 2):
        picked, other = sorted((first, second), key=_compute_displacement, reverse=True)
        overlaps_before, overlaps_after = (
            compute_iou_matrix(picked[k].box, other[k].box).item() > _MIN_IOU for k in (0, 1)
        )
        if (
            _compute_displacement(picked) > _MIN_DISPLACEMENT * max(before.size)
            and overlaps_before != overlaps_after
        ):
            moves.append(
                DetectedMove(*picked, get_support_relation(other[0]), other[0])
                if overlaps_after
                else DetectedMove(*picked, "to", None, other[0])
            )
    return _merge_moves(moves)


class RelationNetwork:
    """The bundled network, or `model` from `tidygym train relations`."""

    def __init__(self, model: str | Path | None = None) -> None:
        self.model = OnnxModel(model or WEIGHTS_PATH, FORMAT)

    def __call__(self, rgb: Array, first_box: Array, second_box: Array) -> int:
        """Return the index in `RELATIONS` of the relation between the two boxes."""
        if not compute_iou_matrix(first_box, second_box).item():
            return RELATIONS.index("unrelated")
        return int(self.model(encode_box_pair(rgb, first_box, second_box)[None])[0].argmax())

    def predict_moves(
        self, images: Sequence[Array], before: ObjectDetections, after: ObjectDetections
    ) -> list[DetectedMove]:
        """Return a move for each pair of objects whose relation differs between the two RGB `images`."""
        moves = []
        for pair in combinations(_match_by_class(before, after), 2):
            relation_before, relation_after = (
                self(rgb, pair[0][k].box, pair[1][k].box) for k, rgb in enumerate(images)
            )
            if relation_before != relation_after:
                is_placed = RELATIONS[relation_after] != "unrelated"
                picked, other = pair[:: -1 if (relation_after if is_placed else relation_before) % 2 else 1]
                relation = RELATIONS[relation_after].split()[1] if is_placed else "to"
                moves.append(
                    DetectedMove(*picked, relation, *((other[0], None) if is_placed else (None, other[0])))
                )
        return _merge_moves(moves)


def encode_box_pair(rgb: Array, first_box: Array, second_box: Array) -> Array:
    """Return (CROP_SIZE, CROP_SIZE, 5) uint8: the RGB crop that encloses both boxes, and a mask of each."""
    crop_box = compute_enclosing_box(np.array([first_box, second_box]))
    encoded = np.zeros((CROP_SIZE, CROP_SIZE, 5), np.uint8)
    encoded[..., :3] = cv2.resize(
        rgb[convert_box_to_slices(crop_box)], (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA
    )
    for channel, box in ((3, first_box), (4, second_box)):
        encoded[
            (
                *convert_box_to_slices(
                    (box - np.tile(crop_box[:2], 2)) * CROP_SIZE / np.tile(crop_box[2:] - crop_box[:2], 2)
                ),
                channel,
            )
        ] = 1
    return encoded


def _match_by_class(before: ObjectDetections, after: ObjectDetections) -> list[_Match]:
    """Match each object to the nearest of its class in the other image. The paper assumes one object per class."""
    candidates = sorted(
        ((a, b) for a in before.objects for b in after.objects if a.category == b.category),
        key=_compute_displacement,
    )
    matches: list[_Match] = []
    for a, b in candidates:
        matches += [(a, b)] * all(a is not first and b is not second for first, second in matches)
    return matches


def _compute_displacement(match: _Match) -> float:
    shift = match[1].box - match[0].box
    return float(np.hypot(*(shift[:2] + shift[2:]) / 2))


def _merge_moves(moves: list[DetectedMove]) -> list[DetectedMove]:
    """Merge each object's moves off one support and onto another. Moves that clear a support come first."""
    moves_by_object = {move.before: move for move in sorted(moves, key=lambda move: move.target is not None)}
    sources = {move.before: move.source for move in moves if move.source}
    merged = [
        DetectedMove(move.before, move.after, move.relation, move.target, sources.get(move.before))
        for move in moves_by_object.values()
    ]
    return sorted(merged, key=lambda move: (move.target in sources.values(), move.source is None))
