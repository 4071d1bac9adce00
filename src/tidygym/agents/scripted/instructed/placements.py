"""Follow up on the objects that the agent has put on shelves."""

import math
from dataclasses import dataclass, field

import numpy as np

from tidygym.agents.scripted.instructed.observed_object import ObservedObject
from tidygym.agents.scripted.instructed.requirements import Requirement
from tidygym.agents.scripted.instructed.storage_scene import StorageScene
from tidygym.camera import Frame
from tidygym.geometry import Array, transform_points
from tidygym.planning.safety.skill_correction import compute_load_motion
from tidygym.skills import Skill

_MIN_GAP = 0.015  # m behind a point, from which the camera sees through it
_MAX_MISSING_FRACTION = 0.3  # of the surface of an object that is where it was released
_MIN_NEW_FRACTION = 0.4  # of the points of an object that was not there before
_MAX_DISTANCE = 0.2  # m that a released object falls or rolls
_MIN_PROBABILITY, _MAX_UNCERTAINTY = 0.8, 0.6  # of an object whose orientation is known
_OWN_MARGIN = 0.012  # m around a released object's bounds


@dataclass(frozen=True, eq=False)
class _Placement:
    """The world `points` (N, 3) at which an object was to be released, and the `frame` before that."""

    requirement: Requirement
    points: Array
    frame: Frame

    def contains_object(self, obj: ObservedObject) -> bool:
        low, high = self.points.min(axis=0) - _OWN_MARGIN, self.points.max(axis=0) + _OWN_MARGIN
        return bool(((low < obj.center) & (obj.center < high)).all())

    def has_size_of(self, obj: ObservedObject) -> bool:
        """Return whether `obj` is small enough to be the released object alone, without one that it rests on."""
        own_size = np.linalg.norm(np.ptp(self.points, axis=0))
        return bool(np.linalg.norm(obj.planning_object.sorted_extents) < own_size + _OWN_MARGIN)


@dataclass(eq=False)
class PlacementLog:
    """After `update`, `placed_objects` are those that the agent has put on a shelf, and `misplaced` the wrong ones."""

    placed_objects: dict[ObservedObject, Requirement] = field(default_factory=dict)
    misplaced: dict[ObservedObject, Requirement] = field(default_factory=dict)
    _placements: list[_Placement] = field(default_factory=list)

    @property
    def requirements(self) -> list[Requirement]:
        """The requirement of each object that is on a shelf now."""
        return [placement.requirement for placement in self._placements]

    def record_skill(self, obj: ObservedObject, requirement: Requirement, skill: Skill, frame: Frame) -> bool:
        """Record `skill` if it puts `obj` on a shelf of `requirement`, and return whether it does."""
        if skill.kind != "transfer":
            return False
        points = transform_points(compute_load_motion(skill), obj.planning_object.sparse_points)
        is_placement = any(shelf.contains_points(points.mean(axis=0)) for shelf in requirement.shelves)
        self._placements += [_Placement(requirement, points, frame)] * is_placement
        return is_placement

    def update(self, scene: StorageScene) -> None:
        """Forget the placements that have left nothing on a shelf."""
        frame, kept = scene.observation.frame, list[_Placement]()
        shelved = [obj for obj in scene.objects if obj.shelf]
        confirmed = [
            p
            for p in self._placements
            if np.mean(frame.compute_gaps(p.points) > _MIN_GAP) < _MAX_MISSING_FRACTION
        ]
        self.placed_objects = {
            obj: p.requirement for obj in shelved for p in confirmed if p.contains_object(obj)
        }
        self.misplaced = {}
        for placement in self._placements:
            if placement in confirmed:
                self.misplaced |= dict.fromkeys(_list_misoriented(placement, shelved), placement.requirement)
                # A repeated attempt at one position counts once.
                kept += [placement] * all(
                    math.dist(placement.points.mean(axis=0), p.points.mean(axis=0)) > _OWN_MARGIN
                    for p in kept
                )
            elif obj := _find_new_object(
                placement, [obj for obj in shelved if obj not in self.placed_objects]
            ):
                kept.append(placement)
                self.placed_objects[obj] = placement.requirement
                if placement.has_size_of(obj) and not placement.requirement.is_satisfied(obj):
                    self.misplaced[obj] = placement.requirement
        self._placements = kept


def _list_misoriented(placement: _Placement, objects: list[ObservedObject]) -> list[ObservedObject]:
    """Return those of `objects` at `placement` that are clearly seen in a wrong orientation.

    That happens if the object was fitted wrongly in a pile, or has toppled within its own bounds.
    """
    requirement = placement.requirement
    return [
        obj
        for obj in objects
        if requirement.pattern in ("upright", "shelved")
        and placement.contains_object(obj)
        and placement.has_size_of(obj)
        and obj.probabilities[obj.category] > _MIN_PROBABILITY
        and obj.uncertainty < _MAX_UNCERTAINTY
        and not requirement.is_oriented(obj)
    ]


def _find_new_object(placement: _Placement, objects: list[ObservedObject]) -> ObservedObject | None:
    """Return the nearest of `objects` that was not there before `placement`, or None."""
    center = placement.points.mean(axis=0)
    new_objects = (
        obj
        for obj in sorted(objects, key=lambda obj: math.dist(obj.center, center))
        if math.dist(obj.center, center) < _MAX_DISTANCE
        and np.mean(placement.frame.compute_gaps(obj.points) > _MIN_GAP) > _MIN_NEW_FRACTION
    )
    return next(new_objects, None)
