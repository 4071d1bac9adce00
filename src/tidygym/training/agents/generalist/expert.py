"""Label the objects and destinations of a layout from the true state.

Every pair that makes progress is valid, and its cost states the expert's preference among them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tidygym.agents import oracle
from tidygym.agents.learned.generalist.features import count_attempts
from tidygym.agents.learned.generalist.layout import History, Layout, LayoutDestination, LayoutObject
from tidygym.arrangement import Arranged
from tidygym.geometry import Array, Box, transform_points
from tidygym.goal import Condition, Fetched, Goal, Seated, Stowed, WorldState, compute_world_points
from tidygym.robot import Robot

_BOUNDS_MARGIN = 0.01  # m, so that the bounds of flat objects overlap despite the error of their heights
_MIN_OVERLAP = 0.15  # intersection over union of a perceived and a true object's bounds
_MAX_FLOOR_ERROR = 0.03  # m between a detected and a true shelf
_BLOCKING_DISTANCE = 0.03  # m from an object's target, within which another leaves no room for the fingers
_SUPPORT_TOLERANCE = 0.008  # m between the top of an object and the bottom of one on it
_SPARSE_POINT_COUNT = 150
_ASIDE_COST, _BLOCKED_COST = 2.0, 4.0
_ATTEMPT_COST, _FLAT_COST, _MISFIT_COST = 0.5, 1.0, 2.0
_WIDTH_REWARD = 5.0  # per metre: wide objects go first, while there is most room


@dataclass(frozen=True, eq=False)
class Expert:
    """`world` is the true state that `layout` shows."""

    layout: Layout
    world: WorldState
    goal: Goal

    @cached_property
    def _matches(self) -> list[tuple[int, float]]:
        bounds = _compute_bounds(self.world, self.world.poses)
        return [_match_object(obj, bounds) for obj in self.layout.objects]

    @cached_property
    def true_indices(self) -> list[int]:
        """The true object that each of `layout.objects` shows, or -1."""
        if any("is_marked" in obj.attributes for obj in self.layout.objects):
            return self.goal.target_indices
        return [index for index, _ in self._matches]

    @cached_property
    def pending_conditions(self) -> dict[int, Condition]:
        """The unsatisfied condition of each true object that has one."""
        conditions = (c for c in self.goal.conditions if c.object_index >= 0)
        return {c.object_index: c for c in conditions if not c.is_satisfied(self.world)}

    def find_true_volume(self, shelf: Box) -> Box | None:
        volumes = (v for v in self.world.scene.volumes if abs(v.bottom_z - shelf.bottom_z) < _MAX_FLOOR_ERROR)
        volume = max(volumes, key=shelf.compute_iou, default=None)
        return volume if volume and shelf.compute_iou(volume) > 0 else None

    def must_stand(self, row: int) -> bool:
        condition = self.pending_conditions.get(self.true_indices[row])
        return isinstance(condition, Arranged) and condition.up_axes is not None

    def label_pairs(self, history: History, robot: Robot) -> tuple[Array, Array]:
        """Return whether each pair (N, M) of an object and a destination is valid, and its cost."""
        objects, destinations = self.layout.objects, self.layout.destinations
        is_valid, costs = (
            np.zeros((len(objects), len(destinations)), bool),
            np.zeros((len(objects), len(destinations))),
        )
        for row, (obj, index) in enumerate(zip(objects, self.true_indices, strict=True)):
            costs[row] = self._compute_object_cost(row) + _ATTEMPT_COST * min(count_attempts(obj, history), 3)
            if (condition := self.pending_conditions.get(index)) is None:
                continue
            is_valid[row] = [self._is_destination_valid(condition, d) for d in destinations]
            if isinstance(condition, Fetched):
                costs[row] = self._rank_extractions(history, robot)
            elif self.blockers[index]:
                costs[row, :-1] += _BLOCKED_COST
                is_valid[row, -1] = any(index in others for others in self.blockers.values())
                costs[row, -1] += _ASIDE_COST
        return is_valid, costs.astype(np.float32)

    @cached_property
    def blockers(self) -> dict[int, list[int]]:
        """For each pending object, the other pending objects that are near its target in the goal image."""
        pending, target_poses = list(self.pending_conditions), self.goal.target_poses
        if target_poses is None or self.world.cell.has_furniture:
            return {index: [] for index in pending}
        points, targets = (
            {i: sample_true_points(self.world, i, poses[i], _SPARSE_POINT_COUNT)[:, :2] for i in pending}
            for poses in (self.world.poses, target_poses)
        )
        return {
            i: [
                j
                for j in pending
                if j != i
                and np.linalg.norm(targets[i][:, None] - points[j], axis=2).min() < _BLOCKING_DISTANCE
            ]
            for i in pending
        }

    def _is_destination_valid(self, condition: Condition, destination: LayoutDestination) -> bool:
        if isinstance(condition, Fetched):
            return destination.plan_skill is not None
        if isinstance(condition, Stowed):
            volume = destination.box and self.find_true_volume(destination.box)
            return volume is not None and any(np.allclose(volume.center, v.center) for v in condition.volumes)
        if destination.target is None:
            return False
        if self.goal.target_poses is not None:
            return (
                destination.kind == "goal"
                and _match_object(destination.target, self._goal_bounds)[0] == condition.object_index
            )
        row = self.layout.objects.index(destination.target)
        return isinstance(condition, Seated) and self.true_indices[row] == condition.support_index

    @cached_property
    def _goal_bounds(self) -> Array:
        assert self.goal.target_poses is not None
        return _compute_bounds(self.world, self.goal.target_poses)

    def _compute_object_cost(self, row: int) -> float:
        """An object that is perceived badly, lies flat or carries another is easier once its neighbours have gone."""
        index, overlap = self._matches[row]
        geometry = self.layout.objects[row].geometry
        cost = _MISFIT_COST * (1 - overlap) + _FLAT_COST * geometry.is_flat
        if index < 0:
            return cost
        points = compute_world_points(self.world, index)
        low, high = points.min(axis=0), points.max(axis=0)
        carries_object = any(
            ((low < self.world.poses[other, :3, 3]) & (self.world.poses[other, :3, 3] < high))[:2].all()
            and abs(compute_world_points(self.world, other)[:, 2].min() - high[2]) < _SUPPORT_TOLERANCE
            for other in self.goal.target_indices
            if other != index
        )
        return float(cost + _BLOCKED_COST * carries_object - _WIDTH_REWARD * geometry.sorted_extents[0])

    def _rank_extractions(self, history: History, robot: Robot) -> list[float]:
        """A skill that ends with the object in the gripper costs least. Of the drags, the oracle's is next."""
        skill = oracle.plan_next_skill(self.world, self.goal, robot)
        # A tilt is the only drag that descends, and the oracle attempts it once.
        is_tilt = bool(skill and skill.end.position[2] < skill.start.position[2] - _SUPPORT_TOLERANCE)
        preferred_kind = "tilt" if is_tilt and not history.starts else "slide"
        costs = {"pull": 0.0, "pickup": 0.0, preferred_kind: _ASIDE_COST}
        return [costs.get(destination.kind, _BLOCKED_COST) for destination in self.layout.destinations]


def sample_true_points(world: WorldState, index: int, pose: Array, count: int) -> Array:
    """Return at most `count` points (K, 3) on the surface of object `index` at `pose` (4, 4)."""
    points = world.scene.objects[index].shape.surface_samples[0]
    return transform_points(pose, points[:: len(points) // count + 1])


def _compute_bounds(world: WorldState, poses: Array) -> Array:
    """Return the bounds (N, 2, 3) of the objects at `poses` (N, 4, 4)."""
    point_sets = (
        transform_points(p, b.shape.collision_points) for b, p in zip(world.scene.objects, poses, strict=True)
    )
    return np.array([(points.min(axis=0), points.max(axis=0)) for points in point_sets])


def _match_object(obj: LayoutObject, bounds: Array) -> tuple[int, float]:
    """Return the index of the `bounds` (N, 2, 3) that `obj` overlaps most, or -1, and the intersection over union."""
    low, high = obj.geometry.bounds
    sides = np.minimum(high, bounds[:, 1]) - np.maximum(low, bounds[:, 0]) + _BOUNDS_MARGIN
    intersections = sides.clip(min=0).prod(axis=1)
    volumes = (high - low + _BOUNDS_MARGIN).prod() + (np.ptp(bounds, axis=1) + _BOUNDS_MARGIN).prod(axis=1)
    overlaps = intersections / (volumes - intersections)
    return int(overlaps.argmax()) if overlaps.max() > _MIN_OVERLAP else -1, float(overlaps.max())
