"""The `PerceptionSource` that runs the same detectors as a real camera does. Each result is computed on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.errors import InputError
from tidygym.geometry import Array, Box
from tidygym.perception.changes import compare_frames
from tidygym.perception.changes.segments import SegmentedFrame
from tidygym.perception.object_clouds import ObjectPointCloud, extract_object_clouds
from tidygym.perception.objects import DetectedObject, ObjectDetections, load_default_detector
from tidygym.perception.objects.incremental import IncrementalDetector
from tidygym.perception.objects.resizing import resize_to_working_size
from tidygym.perception.patterns import detect_patterns
from tidygym.perception.robot_silhouette import draw_robot_silhouette
from tidygym.perception.scan import Scan
from tidygym.perception.storage import detect_storage

_MIN_VOLUME_CHANGE = 0.03
"""Fraction of the image that must have changed, in total, before the storage volumes are detected again."""

_MIN_SCORE = 0.2  # low, because an object between the fingers scores little, and each row has its score


@dataclass(frozen=True, eq=False)
class DetectorSource:
    """The results for `frame` and its `detections`. `goal_source` holds those of the goal image.

    `known_clouds` are those of an earlier source, which are reused for the detections that have not changed.
    """

    frame: Frame
    detections: ObjectDetections
    cell: Cell
    goal_source: DetectorSource | None = None
    known_clouds: Sequence[ObjectPointCloud] = ()
    known_volumes: Sequence[tuple[Box, float]] | None = None

    @classmethod
    def from_frame(cls, frame: Frame, cell: Cell) -> DetectorSource:
        resized_frame = resize_to_working_size(frame)
        return cls(resized_frame, load_default_detector()(resized_frame), cell)

    @cached_property
    def _segmented_frame(self) -> SegmentedFrame:
        return SegmentedFrame.from_detections(self.frame, self.detections)

    @cached_property
    def all_clouds(self) -> list[ObjectPointCloud]:
        detections = self.detections.filter_by_score(_MIN_SCORE)
        known_clouds = {_get_identity(cloud.detection): cloud for cloud in self.known_clouds}
        clouds = [
            replace(known_clouds[_get_identity(detection)], detection=detection)
            for detection in detections.objects
            if _get_identity(detection) in known_clouds
        ]
        new_objects = [item for item in detections.objects if _get_identity(item) not in known_clouds]
        clouds += extract_object_clouds(self.frame, replace(detections, objects=new_objects))
        return sorted(clouds, key=lambda cloud: cloud.detection.id)

    @cached_property
    def _object_clouds(self) -> list[ObjectPointCloud]:
        return [cloud for cloud in self.all_clouds if self.cell.is_near_workspace(cloud.center)]

    @cached_property
    def volumes(self) -> Sequence[tuple[Box, float]]:
        if self.known_volumes is not None:
            return self.known_volumes
        scan = Scan.from_frame(self.frame)
        return (
            [] if scan.is_empty else [(volume.box, volume.score) for volume in detect_storage(scan).volumes]
        )

    def get_volumes(self) -> Sequence[tuple[Box, float]]:
        return self.volumes

    def get_objects(self) -> Sequence[tuple[Box, float, str, Array]]:
        return [
            (
                cloud.box,
                cloud.detection.score,
                cloud.detection.category,
                cloud.points[cloud.grasp_mask].mean(axis=0) if cloud.grasp_mask.any() else cloud.center,
            )
            for cloud in self._object_clouds
        ]

    def get_groups(self) -> Sequence[tuple[str, Sequence[int]]]:
        book_indices = [
            index for index, cloud in enumerate(self._object_clouds) if cloud.detection.category == "book"
        ]
        result = detect_patterns(
            self.frame, [self._object_clouds[index].detection.box for index in book_indices], "book"
        )
        return [
            (group.pattern, [book_indices[member] for member in group.members]) for group in result.groups
        ]

    def get_moves(self) -> Sequence[tuple[int, str, int, Array]]:
        assert self.goal_source is not None
        try:
            moves = compare_frames(self._segmented_frame, self.goal_source._segmented_frame).moves
        except InputError:  # the robot occludes the scene
            return []
        object_indices = {cloud.detection: index for index, cloud in enumerate(self._object_clouds)}
        target_positions = {cloud.detection: cloud.box.center for cloud in self.goal_source._object_clouds}
        return [
            (
                object_indices[move.object],
                move.relation,
                object_indices.get(move.target, -1) if move.target else -1,
                target_positions[move.after],
            )
            for move in moves
            if move.before in object_indices and move.after in target_positions
        ]


class DetectorStream:
    """The `DetectorSource` of each frame of an episode. Only what has changed beyond noise is detected again.

    The robot's own motion is no change: its silhouette follows from its joint positions.
    """

    def __init__(self, cell: Cell, goal_frame: Frame | None) -> None:
        self._cell = cell
        self._goal_source = DetectorSource.from_frame(goal_frame, cell) if goal_frame else None
        self._source: DetectorSource | None = None
        self._volume_change = 0.0

    def process_frame(self, frame: Frame, joint_positions: Array) -> DetectorSource:
        """Return the results for `frame`, or the previous call's return value if nothing has changed."""
        frame, previous = resize_to_working_size(frame), self._source
        if previous is None:
            self._detector = IncrementalDetector(frame)
        elif pixel_count := self._detector.update(
            frame, draw_robot_silhouette(frame, self._cell, joint_positions)
        ):
            self._volume_change += pixel_count / frame.depth.size
        else:
            return previous
        known_volumes = vars(previous).get("volumes") if previous else None
        if self._volume_change >= _MIN_VOLUME_CHANGE:
            known_volumes, self._volume_change = None, 0.0
        self._source = DetectorSource(
            self._detector.frame,
            self._detector.detections,
            self._cell,
            self._goal_source,
            vars(previous).get("all_clouds", ()) if previous else (),
            known_volumes,
        )
        return self._source


def _get_identity(detection: DetectedObject) -> tuple[float, bytes]:
    """Return a key that is equal for one candidate in successive frames, whose id may differ."""
    return detection.score, detection.box.tobytes()
