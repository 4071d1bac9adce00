"""The edit model of the storage page."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tidygym.datasets.label_store import LabelStore
from tidygym.errors import InputError, check_range
from tidygym.geometry import Array, Box
from tidygym.perception.storage import detect_storage
from tidygym.sample import Sample, Volume
from tidygym.sim2real.labelling import clicks
from tidygym.sim2real.labelling.frame_editor import FrameEditor

_DUPLICATE_IOU = 0.3
"""A proposal that overlaps a saved box this much describes the same volume, and is not offered."""
_SAME_PROPOSAL_IOU = 0.9
_MAX_SIZE, _MAX_COORDINATE = 20, 1000  # m


def get_box_parameters(box: Box) -> list[float]:
    """Return the center and size in metres, and the yaw in degrees."""
    return [round(float(value), 9) + 0.0 for value in (*box.center, *box.size, math.degrees(box.yaw))]


def _create_box(parameters: Sequence[float]) -> Box:
    return Box(np.array(parameters[:3], float), np.array(parameters[3:6], float), math.radians(parameters[6]))


def _round_box(box: Box) -> Box:
    """Round to 1 mm and 0.1°, so that the page's fields show the saved values in full."""
    *lengths, yaw = get_box_parameters(box)
    return _create_box([*np.round(lengths, 3), round(yaw, 1)])


class StorageEditor(FrameEditor):
    """Boxes are named "saved N" or "offered N". `selection` is one of those names, or None.

    The metadata key "reviewed" lists the proposals that were accepted or deleted, which are not offered again.
    """

    def __init__(self, store: LabelStore) -> None:
        self.is_height_fixed, self.fixed_height = False, 0.5
        self.selection: str | None = None
        self.offered_boxes: list[Box] = []
        super().__init__(store)

    @property
    def volumes(self) -> list[Volume]:
        return list(self.sample.volumes) if self.sample else []

    @property
    def boxes(self) -> dict[str, Box]:
        return {f"saved {number}": volume.box for number, volume in enumerate(self.volumes, 1)} | {
            f"offered {number}": box for number, box in enumerate(self.offered_boxes, 1)
        }

    def open_frame(self, frame_index: int) -> None:
        previous_view_key = self.view_key
        super().open_frame(frame_index)
        reviewed_boxes = list(map(Box.from_json, self.metadata.get("reviewed", ())))
        self.offered_boxes = [
            box
            for box in self._proposals
            if all(box.compute_iou(volume.box) < _DUPLICATE_IOU for volume in self.volumes)
            and all(box.compute_iou(other) < _SAME_PROPOSAL_IOU for other in reviewed_boxes)
        ]
        self.select_box(
            self.selection if self.view_key == previous_view_key else next(iter(self.boxes), None)
        )

    def select_box(self, name: str | None) -> None:
        self.selection = name if name in self.boxes else None

    def set_height_fixed(self, is_fixed: bool) -> None:
        self.is_height_fixed = is_fixed
        # Five clicks are a whole box with a fixed height, so at most four can be pending.
        del self._clicks[len(clicks.CLICK_PROMPTS) - 1 - is_fixed :]

    def set_fixed_height(self, height: float) -> None:
        check_range("the height in metres", height, 0.05, 3)
        self.fixed_height = height

    def add_click(self, origin: Array, direction: Array) -> None:
        """Add the point that the ray hits, and save a box after the last one. A refused click changes nothing."""
        points = [*self.clicked_points, clicks.pick_point(self.frame, origin, direction)]
        clicks.check_first_edge(points)
        if len(points) < len(clicks.CLICK_PROMPTS) - self.is_height_fixed:
            self._append_click(points[-1])
            return
        box = clicks.fit_box_to_clicks(points, self.fixed_height if self.is_height_fixed else None)
        self._add_boxes([_round_box(box)])
        self.clear_clicks()

    def set_box_parameter(self, parameter_index: int, value: float) -> None:
        """Change one of `get_box_parameters` of the selected box. This accepts a proposal."""
        selected_box, volume_index = self._get_selected_box()
        parameters = get_box_parameters(selected_box)
        if parameters[parameter_index] == value:
            return
        parameters[parameter_index] = value
        box = _create_box(parameters)
        if not (
            0 < box.size.min() <= box.size.max() < _MAX_SIZE and np.abs(box.center).max() < _MAX_COORDINATE
        ):
            raise InputError(
                f"{value:g} is refused: a box's size must be positive and below {_MAX_SIZE} m, and its centre "
                f"within {_MAX_COORDINATE} m"
            )
        if volume_index is None:
            self._add_boxes([box], [selected_box])
        else:
            volumes = self.volumes
            volumes[volume_index] = replace(volumes[volume_index], box=box)
            self._save_volumes(volumes)

    def accept_box(self) -> None:
        box, volume_index = self._get_selected_box()
        if volume_index is None:
            self._add_boxes([box], [box])

    def accept_all_boxes(self) -> None:
        if self.load_error:
            raise InputError(self.load_error)
        if boxes := self.offered_boxes:
            self._add_boxes(boxes, boxes)

    def delete_box(self) -> None:
        """Delete the selected box and clear the selection, so that a repeated call deletes nothing.

        Deleting the last saved box leaves the frame unlabelled: only `mark_no_storage` saves an empty label.
        """
        box, volume_index = self._get_selected_box()
        if volume_index is None:
            self._save_volumes(self.volumes if self.sample else None, [box])
        else:
            # Otherwise the proposals that this box suppressed would take its place.
            duplicates = [other for other in self._proposals if other.compute_iou(box) >= _DUPLICATE_IOU]
            volumes = [volume for index, volume in enumerate(self.volumes) if index != volume_index]
            self._save_volumes(volumes or None, duplicates)
        self.selection = None

    def mark_no_storage(self) -> None:
        if self.sample is None or self.volumes:
            self._save_volumes([])

    def reset_frame(self) -> None:
        """Remove the frame's labels, and offer all proposals again."""
        if self.sample or self.metadata:
            self._save_frame(None, {})

    def _reset_view_state(self) -> None:
        super()._reset_view_state()
        self._proposals: list[Box] = []
        self.offered_boxes, self.selection = [], None
        if not self.load_error:
            self._proposals = [_round_box(volume.box) for volume in detect_storage(self.frame).volumes]

    def _get_selected_box(self) -> tuple[Box, int | None]:
        """Return the selected box, and its index in `volumes`, or None for a proposal."""
        if self.selection is None:
            raise InputError(self.load_error or "no box is selected: choose one under Box")
        boxes = self.boxes
        index = list(boxes).index(self.selection)
        return boxes[self.selection], index if index < len(self.volumes) else None

    def _add_boxes(self, boxes: list[Box], reviewed_boxes: Sequence[Box] = ()) -> None:
        self._save_volumes([*self.volumes, *map(Volume, boxes)], reviewed_boxes)
        self.selection = f"saved {len(self.volumes)}"

    def _save_volumes(self, volumes: list[Volume] | None, reviewed_boxes: Sequence[Box] = ()) -> None:
        """Save `volumes`, where None means unlabelled and an empty list means no storage."""
        sample = Sample(0, 0, "train", self.frame, volumes or ())
        reviewed = [*self.metadata.get("reviewed", ()), *(box.to_json() for box in reviewed_boxes)]
        self._save_frame(None if volumes is None else sample, {"reviewed": reviewed} if reviewed else {})
