"""The furniture and the objects that the agent has seen, and the planner for their latest state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.pile_order import find_loose_objects
from tidygym.agents.planner import Planner
from tidygym.agents.scripted.enclosure_operator import EnclosureOperator
from tidygym.agents.scripted.enclosure_points import select_points
from tidygym.agents.scripted.furniture_model import add_furniture, find_furniture_points
from tidygym.agents.scripted.instructed.enclosed_volume import (
    add_content_margins,
    list_placement_volumes,
    remove_content_margins,
)
from tidygym.agents.scripted.instructed.observed_object import UNIFORM_PRIORS, ObservedObject
from tidygym.agents.scripted.instructed.segmentation import Segmentation, segment_objects
from tidygym.agents.scripted.instructed.shelves import find_shelves
from tidygym.agents.scripted.planning_scene import create_planner
from tidygym.camera import Frame
from tidygym.geometry import Array, Box
from tidygym.perception.furniture import FurniturePiece, detect_furniture

_FRONT_MARGIN = 0.015  # m in front of a piece that its edges and contents reach
_SIDE_MARGIN = 0.06  # m beside a shelf that its side panel reaches
_OBJECT_MARGIN = 0.008  # m around a completed object, within which observed points are its own
_HANDLE_DEPTH = 0.07  # m in front of the furniture, in which a segment may be a handle
_OBSTACLE_CELL_SIZE, _MIN_CELL_POINTS = 0.005, 3  # m; sparser points are flying pixels
_BORDER_MARGIN, _BORDER_POINT_COUNT = 0.04, 300  # of the image's height; along its width
_BORDER_HEIGHT, _BORDER_HALF_WIDTH = 0.011, 0.4  # m; the gripper passes above and beside that wall
_BOARD_DEPTHS = (0.003, 0.016)  # m below a shelf's floor: its measurement error, and a thin board
_MIN_LEVEL_HEIGHT = 0.1  # m from the lowest floor behind a door, above which contents are on another shelf
_MIN_OBSTACLE_HEIGHT = 0.014  # m above a floor


@dataclass(eq=False)
class StorageScene:
    """`shelves` are the open ones within reach. `objects` are those of the latest `observation`.

    `operator` is set by `detect_enclosure`, and `enclosed_volume` while its door or drawer is open.
    `category_weights` apply to the objects of later observations.
    """

    pieces: list[FurniturePiece]
    shelves: list[Box]
    observation: SceneObservation
    objects: list[ObservedObject] = field(default_factory=list)
    operator: EnclosureOperator | None = None
    enclosed_volume: Box | None = None
    category_weights: Mapping[str, float] = field(default_factory=dict)
    _segmentation: Segmentation | None = None

    @classmethod
    def from_observation(
        cls, observation: SceneObservation, category_weights: Mapping[str, float] = UNIFORM_PRIORS
    ) -> StorageScene:
        pieces = detect_furniture(observation.frame)
        volumes = [volume for piece in pieces for volume in piece.volumes]
        scene = cls(
            pieces, find_shelves(volumes, observation), observation, category_weights=category_weights
        )
        scene.add_observation(observation)
        return scene

    @property
    def table_objects(self) -> list[ObservedObject]:
        return self.list_contents(None)

    @property
    def has_pile(self) -> bool:
        """Whether an object on the table may hide another, or may be several."""
        return any(
            obj.is_uncertain or obj.planning_object.support_height > _MIN_OBSTACLE_HEIGHT
            for obj in self.table_objects
        )

    def list_contents(self, shelf: Box | None) -> list[ObservedObject]:
        return [obj for obj in self.objects if obj.shelf is shelf]

    def add_observation(self, observation: SceneObservation) -> None:
        frame, self.observation = observation.frame, observation
        points, is_furniture = frame.compute_world_points(), frame.depth == 0
        mask = find_furniture_points(points, self.pieces, _FRONT_MARGIN)
        is_furniture[frame.depth > 0] = mask | self.operator.find_points(points) if self.operator else mask
        shelves = [*self.shelves, *filter(None, [self.enclosed_volume])]
        self._segmentation = segment_objects(
            observation,
            shelves,
            is_furniture,
            self._segmentation or Segmentation(frame),
            self.category_weights,
        )
        self.objects = [obj for parts in self._segmentation.parts.values() for obj in parts]

    def detect_enclosure(self) -> None:
        """Look for a closed front with handles beside the shelves that have contents."""
        self.shelves = [shelf for shelf in self.shelves if self.list_contents(shelf)]
        points = select_points(self.observation, self.observation.frame)
        points = points[~self._is_near_shelves(points)]
        max_y = self.observation.cell.furniture_distance - _HANDLE_DEPTH
        boxes = [_compute_box(obj) for obj in self.table_objects if obj.center[1] < max_y]
        for box in boxes:
            points = points[~box.contains_points(points, _OBJECT_MARGIN)]
        if operator := EnclosureOperator.from_points(self.observation, points):
            operator.list_probes(boxes)
            origins = np.reshape([piece.world_from_front[:3, 3] for piece in self.pieces], (-1, 3))
            self.pieces = [
                piece for piece, flag in zip(self.pieces, self._is_near_shelves(origins), strict=True) if flag
            ]
            self.operator = operator
            self.add_observation(self.observation)

    def inspect_enclosure(self, min_height: float = 0.0) -> list[ObservedObject]:
        """Set `enclosed_volume` to the level behind the open link that has contents, and return them."""
        assert self.operator is not None and self.operator.link is not None
        link, volume = self.operator.link, self.operator.measure_volume(self.observation, min_height)
        self.enclosed_volume = volume and add_content_margins(volume, link)
        self.add_observation(self.observation)
        if volume is None:
            return []
        contents = self.list_contents(self.enclosed_volume)
        base_height = min((obj.points[:, 2].min() for obj in contents), default=-np.inf)
        if min_height or link.is_drawer or base_height < volume.bottom_z + _MIN_LEVEL_HEIGHT:
            return contents
        return self.inspect_enclosure(base_height - _MIN_LEVEL_HEIGHT / 2) or self.inspect_enclosure(
            volume.bottom_z / 2
        )

    def is_enclosure_open(self) -> bool:
        """Return whether a part of the enclosure's front is nearer than when it was detected."""
        assert self.operator is not None
        return self.operator.is_left_open(self.observation, lambda points: ~self._is_near_shelves(points))

    def _is_near_shelves(self, points: Array) -> Array:
        """Return whether each of `points` (N, 3) is within the lateral range of the furniture that has `shelves`."""
        xs = np.concatenate([np.empty(0), *(shelf.bounds[:, 0] for shelf in self.shelves)])
        min_x, max_x = xs.min(initial=np.inf) - _SIDE_MARGIN, xs.max(initial=-np.inf) + _SIDE_MARGIN
        # Shelves that leave the reach on one side are taken to continue there.
        is_left = min_x + max_x < 0
        return np.asarray(points[:, 0] < max_x if is_left else points[:, 0] > min_x)

    def create_planner(self, movable: Sequence[ObservedObject] = (), has_enclosure: bool = True) -> Planner:
        """Return a planner whose objects are `movable`, and then the others on the table.

        Without `has_enclosure`, its model lacks the furniture of `operator`.
        """
        objects = list(dict.fromkeys([*movable, *self.table_objects]))
        pieces = [*self.pieces, *([self.operator.piece] if self.operator else [])]
        planner = create_planner(self.observation, [obj.planning_object for obj in objects], pieces)
        planner.loose_indices = find_loose_objects(planner.objects, range(len(movable))) if movable else []
        planner.fixed_indices, planner.has_fitted_objects = range(len(movable), len(objects)), True
        for board in map(_compute_board, self.shelves):  # a finger could pass between its observed points
            planner.model.add_boxes(board.pose[None], board.size[None] / 2)
        planner.model.add_points(_compute_view_border(self.observation))
        points = select_points(self.observation, self._remove_objects([obj for obj in objects if obj.shelf]))
        is_open = self._is_near_shelves(points) if self.operator else np.ones(len(points), bool)
        for piece in self.pieces:
            add_furniture(planner.model, piece, points[is_open], [shelf.bottom_z for shelf in self.shelves])
        if self.operator and has_enclosure:
            boxes = list(map(_compute_box, self.table_objects))
            link, volume = self.operator.link, self.enclosed_volume
            self.operator.add_obstacles(
                planner,
                remove_content_margins(volume, link) if link and volume else None,
                points[self.operator.find_points(points) & ~is_open],
                boxes,
            )
        return planner

    def create_link_planner(self) -> Planner:
        return self.create_planner(has_enclosure=False)

    def list_placement_volumes(self, shelves: Sequence[Box]) -> list[list[Box]]:
        """Return the parts of `shelves` in which to start a row, as groups in order of preference."""
        if not (self.enclosed_volume in shelves and self.operator and (link := self.operator.link)):
            return [list(shelves)]
        camera = self.observation.frame.world_from_camera[:3, 3]
        return [[volume] for volume in list_placement_volumes(shelves[0], link, camera)]

    def list_obstacles(self, shelves: Sequence[Box], ignored: ObservedObject) -> Array:
        """Return points (M, 1, 3) that outline the contents of `shelves`, other than `ignored`."""
        if self.observation.ignores_obstacles:
            return np.empty((0, 1, 3))
        observation = self.observation
        if ignored.shelf in shelves:
            observation = replace(observation, frame=self._remove_objects([ignored]))
        return np.concatenate([_sample_content_points(observation, shelf) for shelf in shelves])[:, None]

    def _remove_objects(self, objects: Sequence[ObservedObject]) -> Frame:
        """Return the latest frame without depth on `objects`."""
        frame = self.observation.frame
        if not objects:
            return frame
        points, depth = frame.compute_world_points(), frame.depth.copy()
        is_removed = np.zeros(len(points), bool)
        for obj in objects:
            low, high = obj.planning_object.bounds + np.array([[-1], [1]]) * _OBJECT_MARGIN
            indices = np.flatnonzero(
                (low[0] < points[:, 0])
                & (points[:, 0] < high[0])
                & (points[:, 2] > obj.floor_height + _OBJECT_MARGIN)
            )
            is_removed[indices] |= ((low < points[indices]) & (points[indices] < high)).all(axis=1)
        depth[frame.depth > 0] *= ~is_removed
        return replace(frame, depth=depth)


@lru_cache(maxsize=8)
def _sample_content_points(observation: SceneObservation, shelf: Box) -> Array:
    """Return one observed point (M, 3) for each occupied cell of the floor of `shelf`."""
    points = observation.points
    points = points.compress(shelf.contains_points(points), axis=0)
    points = points[np.abs(points[:, 2] - shelf.center[2]) < shelf.size[2] / 2 - _MIN_OBSTACLE_HEIGHT]
    keys = np.floor(points[:, :2] / _OBSTACLE_CELL_SIZE).astype(np.int64) @ (1, 10_000)
    _, indices, counts = np.unique(keys, return_index=True, return_counts=True)
    return np.asarray(points[indices[counts >= _MIN_CELL_POINTS]])


def _compute_view_border(observation: SceneObservation) -> Array:
    """Return points (N, 3) of a low wall on the table, a little outside the image, that no object is pushed past."""
    frame, intrinsics = observation.frame, observation.frame.intrinsics
    pixels = np.linspace((0, 1 + _BORDER_MARGIN), (1, 1 + _BORDER_MARGIN), _BORDER_POINT_COUNT) * (
        intrinsics.width,
        intrinsics.height,
    )
    rays = (
        np.linalg.solve(intrinsics.matrix, np.column_stack([pixels, np.ones(len(pixels))]).T).T
        @ frame.world_from_camera[:3, :3].T
    )
    camera, rays = frame.world_from_camera[:3, 3], rays[rays[:, 2] < 0]
    points = camera + rays * ((_BORDER_HEIGHT - camera[2]) / rays[:, 2:])
    return np.asarray(points[np.abs(points[:, 0]) < _BORDER_HALF_WIDTH])


def _compute_board(shelf: Box) -> Box:
    """Return a box just under the floor of `shelf`."""
    center = np.append(shelf.center[:2], shelf.bottom_z - np.mean(_BOARD_DEPTHS))
    return Box(center, np.append(shelf.size[:2], np.ptp(_BOARD_DEPTHS)), shelf.yaw)


def _compute_box(obj: ObservedObject) -> Box:
    return Box.from_bounds(obj.points.min(axis=0), obj.points.max(axis=0))
