"""Extract the book at a given pixel from its shelf, and pick it up again if it falls."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tidygym.agents.extraction import plan_drag, plan_pickup, plan_pull, plan_tilt
from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.scripted.book_faces import is_in_range
from tidygym.agents.scripted.book_measurement import (
    Book,
    measure_book,
    select_detection,
    track_book,
)
from tidygym.agents.scripted.fallen_object import (
    create_fallen_object,
    find_changed_points,
    sample_shuffled_surface,
)
from tidygym.agents.scripted.furniture_model import add_furniture, find_furniture_points
from tidygym.agents.scripted.planning_scene import MIN_OBJECT_HEIGHT, create_planner
from tidygym.agents.skill_policy import Decision
from tidygym.camera import Frame
from tidygym.cell import FINGER_SIZE
from tidygym.geometry import Array, Box, invert_transform, transform_points
from tidygym.perception.furniture import FurniturePiece, detect_furniture
from tidygym.perception.patterns import STRATEGIES
from tidygym.perception.table_edges import measure_table
from tidygym.skills import Skill

_BOOK_MARGIN = 0.005  # m around the book's box within which noisy points belong to the book
_VOLUME_MARGIN = 0.02  # m, the error of a detected storage volume
_GRIPPER_MARGIN = 0.015  # m ahead of the fingertips; nearer points may belong to the robot
_PULL_CLEARANCE = 0.025  # m between the extracted book and the furniture
_PULL_LIFT = 0.006  # m, so that the book does not drag on its shelf
_MAX_HIDDEN_DEPTH = 0.3  # m; the pull clears a book this deep, since its back may be hidden
_MIN_FALL = 0.02  # m below its support at which a part of the book shows that it has fallen
_MAX_FALLEN_HEIGHT = 0.06  # m of that part; a higher change may be a lower book that moved with it
_FALL_QUANTILE = 0.05  # of the heights of the changed points: the lowest, without outliers
_OUTLIER_MARGIN = 0.015  # m around a fallen book within which points are its own or mixed pixels

# Neighbours that can obstruct the pressing finger.
_NEIGHBOR_Z_RANGE = (-0.004, 0.04)  # m from the book's top: the heights that the fingers occupy
_NEIGHBOR_X_RANGE = (0.003, 0.014)  # m from the book's side: beyond depth noise, within a finger's width
_NEIGHBOR_MAX_SETBACK = 0.012  # m behind the book's front, to select spines
_NEIGHBOR_CLEARANCE = 0.005  # m from the finger to a taller neighbour, for positioning error
_MAX_NEIGHBOR_OUTLIERS = 5  # points


@dataclass(frozen=True, eq=False)
class _InitialScene:
    """The first `frame`, its furniture, and the `piece` that holds the book."""

    frame: Frame
    pieces: list[FurniturePiece]
    piece: FurniturePiece

    def transform_to_front(self, points: Array) -> Array:
        return transform_points(invert_transform(self.piece.world_from_front), points)

    def is_in_storage(self, points: Array) -> bool:
        """Return whether one storage volume of `piece` contains all world `points` (N, 3)."""
        return any(volume.contains_points(points, _VOLUME_MARGIN).all() for volume in self.piece.volumes)

    def compute_pull_offset(self, obj: PlanningObject) -> Array:
        """Return the translation (3,) that takes `obj` out of `piece`."""
        back = max(self.transform_to_front(obj.points)[:, 1].max(), 0.0)
        return np.asarray(self.piece.world_from_front[:3, :3] @ (0, -_PULL_CLEARANCE - back, _PULL_LIFT))


@dataclass(frozen=True, eq=False)
class Extraction:
    """A book, which is object 0 of `planner`, and the skills that apply to it in order of preference.

    `skills` maps "pull", "tilt", "slide" or "pickup" to a function that plans it. `book` is None once it has fallen.
    """

    planner: Planner
    box: Box
    book: Book | None
    skills: dict[str, Callable[[Planner], Skill | None]]

    def describe_skill(self, name: str, skill: Skill) -> str:
        if self.book is None:
            return (
                "push the book over the table's edge" if skill.kind == "push" else "pick up the fallen book"
            )
        if name == "pull":
            return "grasp the book and pull it out"
        pattern = self.book.pattern
        strategy = "slide" if (pattern, name) == ("shelved", "slide") else STRATEGIES[pattern]
        return f"{pattern}: {strategy} the book"


@dataclass
class UnshelvePolicy:
    """`pixel` is (x, y) on the book in the first frame. After the book moves, it is tracked from its last box."""

    pixel: tuple[float, float]
    _scene: _InitialScene | None = None
    _book: Book | None = None

    def select_skill(self, observation: SceneObservation) -> Decision | None:
        is_first, extraction = self._book is None, self.measure_extraction(observation)
        may_tilt = is_first and extraction.book is not None and extraction.book.pattern == "shelved"
        for name, plan_skill in extraction.skills.items():
            if (may_tilt or name != "tilt") and (skill := plan_skill(extraction.planner)):
                return Decision(skill, extraction.describe_skill(name, skill), [extraction.box])
        if extraction.book is None:
            raise AgentFailureError(
                "grasp", "the book has fallen, and can be neither grasped nor pushed to an edge"
            )
        raise AgentFailureError("planning", "the book can be neither grasped nor dragged")

    def measure_extraction(self, observation: SceneObservation) -> Extraction:
        """Locate the book in `observation`, and remember it for the next call."""
        tool_pose, points = observation.tool_pose, observation.points
        points = points[(points - tool_pose.position) @ tool_pose.approach > _GRIPPER_MARGIN]
        if self._scene is None or self._book is None:
            self._scene, self._book = _detect_book(observation, self.pixel, points)
            return _create_extraction(observation, self._scene, self._book, points)
        changed_points = find_changed_points(observation, self._scene.frame)
        if _has_fallen(self._book, changed_points):
            viewpoint, thickness = observation.frame.world_from_camera[:3, 3], self._book.box.size.min()
            return _create_recovery(
                observation, self._scene, create_fallen_object(changed_points, viewpoint, thickness), points
            )
        if (book := track_book(self._book, self._scene.transform_to_front(points))) is None:
            raise AgentFailureError("grasp", "the book is no longer on its shelf or on the table")
        if book is self._book and book.box.bounds[0, 1] > book.max_grasp_y and not len(changed_points):
            book = _detect_book(observation, self.pixel, points, self._scene)[1]  # the drag missed
        self._book = book
        return _create_extraction(observation, self._scene, book, points)


def _has_fallen(book: Book, changed_points: Array) -> bool:
    """Return whether `changed_points` (N, 3) reach from the support of `book` down to the table."""
    max_height = min(book.support_height - _MIN_FALL, _MAX_FALLEN_HEIGHT)
    return len(changed_points) > 0 and bool(np.quantile(changed_points[:, 2], _FALL_QUANTILE) < max_height)


def _detect_book(
    observation: SceneObservation,
    pixel: tuple[float, float],
    points: Array,
    scene: _InitialScene | None = None,
) -> tuple[_InitialScene, Book]:
    """Measure the book at `pixel` among the world `points` (N, 3), and unless `scene` is given, its furniture."""
    selection = select_detection(observation, pixel)
    if scene is None:
        pieces = detect_furniture(observation.frame)
        scene = _InitialScene(observation.frame, pieces, find_containing_piece(pieces, selection.position))
    return scene, measure_book(observation, selection, scene.transform_to_front(points), scene.piece)


def find_containing_piece(pieces: list[FurniturePiece], position: Array) -> FurniturePiece:
    """Return the piece with a storage volume that contains the world `position` (3,), or else the nearest."""
    if not pieces:
        raise AgentFailureError("perception", "no furniture was detected")

    def compute_distances(piece: FurniturePiece) -> tuple[bool, float, float]:
        x, y, _ = transform_points(invert_transform(piece.world_from_front), position)
        is_stored = any(volume.contains_points(position, _VOLUME_MARGIN) for volume in piece.volumes)
        return not is_stored, float(np.hypot(max(abs(x) - piece.half_width, 0), min(y, 0))), abs(y)

    return min(pieces, key=compute_distances)


def _create_planner(
    observation: SceneObservation, scene: _InitialScene, obj: PlanningObject, obstacle_points: Array
) -> Planner:
    """Return a planner for `obj` among the world `obstacle_points` (N, 3)."""
    planner = create_planner(observation, [obj], [scene.piece])
    for piece in scene.pieces:
        add_furniture(planner.model, piece, obstacle_points, [obj.support_height] * (piece is scene.piece))
    return planner


def _create_extraction(
    observation: SceneObservation, scene: _InitialScene, book: Book, points: Array
) -> Extraction:
    """Return the pull and the drags for `book`, which is on its shelf among the world `points` (N, 3)."""
    world_from_front, surface_points = scene.piece.world_from_front, sample_shuffled_surface(book.box)
    box = book.box.apply_transform(world_from_front)
    grasp_mask = surface_points[:, 1] < book.max_grasp_y
    obj = PlanningObject(
        transform_points(world_from_front, surface_points), box.pose, book.support_height, grasp_mask
    )
    obstacle_points = points[~box.contains_points(points, _BOOK_MARGIN)]
    planner, offset = (
        _create_planner(observation, scene, obj, obstacle_points),
        scene.compute_pull_offset(obj),
    )
    lateral_offset = _compute_press_offset(book, scene.transform_to_front(obstacle_points))
    protrusion = max(book.max_grasp_y - book.box.bounds[0, 1], 0.0)
    skills: dict[str, Callable[[Planner], Skill | None]] = {
        "pull": lambda planner: plan_pull(planner, 0, offset, _MAX_HIDDEN_DEPTH - box.size[1]),
        "tilt": lambda planner: plan_tilt(planner, 0, offset, scene.is_in_storage, lateral_offset),
        "slide": lambda planner: plan_drag(planner, 0, offset, protrusion, lateral_offset),
    }
    return Extraction(planner, box, book, skills)


def _create_recovery(
    observation: SceneObservation, scene: _InitialScene, obj: PlanningObject, points: Array
) -> Extraction:
    """Return the pickup or the push for the fallen book `obj`, among the world `points` (N, 3)."""
    object_from_world = invert_transform(obj.pose)
    local_box = Box(np.zeros(3), np.ptp(transform_points(object_from_world, obj.points), axis=0))
    obstacle_points = points[
        ~local_box.contains_points(transform_points(object_from_world, points), _OUTLIER_MARGIN)
    ]
    planner = _create_planner(observation, scene, obj, obstacle_points)
    is_on_table = ~find_furniture_points(obstacle_points, scene.pieces) & (
        obstacle_points[:, 2] > 2 * MIN_OBJECT_HEIGHT
    )
    planner.model.add_points(obstacle_points[is_on_table])
    # The first frame shows the edge that the book may now hide.
    frame = replace(scene.frame, world_from_camera=observation.frame.world_from_camera)
    planner.model.table = measure_table(frame, lambda p: find_furniture_points(p, scene.pieces))
    offset, box = scene.compute_pull_offset(obj), Box.from_bounds(*obj.bounds)
    return Extraction(planner, box, None, {"pickup": lambda planner: plan_pickup(planner, 0, offset)})


def _compute_press_offset(book: Book, obstacle_points: Array) -> float:
    """Return the x offset, in metres, that keeps the pressing finger clear of a shelved book's taller neighbour."""
    if book.pattern != "shelved":
        return 0.0
    (x0, front, _), (x1, _, top) = book.box.bounds
    neighbor_points = obstacle_points[
        is_in_range(obstacle_points, 2, top + _NEIGHBOR_Z_RANGE[0], top + _NEIGHBOR_Z_RANGE[1])
        & (obstacle_points[:, 1] < front + _NEIGHBOR_MAX_SETBACK)
    ]
    inner, outer = _NEIGHBOR_X_RANGE
    has_left, has_right = (
        is_in_range(neighbor_points, 0, *x_range).sum() > _MAX_NEIGHBOR_OUTLIERS
        for x_range in ((x0 - outer, x0 - inner), (x1 + inner, x1 + outer))
    )
    return (int(has_left) - int(has_right)) * max(
        FINGER_SIZE[1] / 2 + _NEIGHBOR_CLEARANCE - (x1 - x0) / 2, 0.0
    )
