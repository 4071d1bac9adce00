"""Move every object on the table into a region: pick what is exposed and light, and push the rest."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.grasps import DOWN
from tidygym.agents.pile_order import compute_buried_fractions, find_loose_objects
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.push_contacts import plan_push
from tidygym.agents.scripted.planning_scene import create_planner
from tidygym.agents.scripted.table_scene import compute_table_bounds, create_segment_object, plan_table_skill
from tidygym.agents.skill_policy import Decision
from tidygym.agents.task_planner import FIRM_GRASP_LIMITS, TransferRequest
from tidygym.geometry import Array, Box
from tidygym.perception.table_segments import segment_points
from tidygym.placement import generate_region_poses, split_by_rotation
from tidygym.skills import Skill
from tidygym.tool_pose import ToolPose

_MIN_INSIDE_FRACTION = 0.65  # of an object's points, with which its centre of mass is in the region
_REGION_MARGIN = (
    0.06  # m, for an object that rolls, and for a part that looks like the table, such as a blade
)
_PREFERRED_CLEARANCE = 0.1  # m around a placement, since the load may be larger than its visible surface
_MAX_CANDIDATES = 10  # surfaces; the others are planned for once these are gone
_MAX_HIDDEN_HEIGHT = 0.015  # m of a stacked object below its lowest visible point
_MIN_STACKED_HEIGHT = 0.04  # m; a surface that starts lower may belong to an object on the table

_PUSH_INSET = (
    0.13  # m from the region's border to the end of a push, since an object may slip off the fingers
)
_PUSH_ENDS = np.array(list(itertools.product((-1, 1), (-1, -0.5, 0, 0.5, 1))))  # relative to that rectangle
_SWEEP_DISTANCES = (0.22, 0.08)  # m of a push through other objects, after which they have spread

# Terms of the risk of a grasp.
_BURIAL_RISK = 2.0  # per fraction of the footprint that is under or against a higher object
_FRAGMENT_POINTS = 250  # a surface with fewer may be a part of a larger object, and so is moved last
_HEAVY_MASS = 1.2  # kg
_MAX_COMPACT_LENGTH = 0.13  # m; a longer surface may continue under its neighbours, and swing when lifted
_FAILURE_RISK = 0.5  # per failed attempt, and for such a surface
_FAILURE_RADIUS = 0.035  # m from a failed skill's fingertips to the surface that it was meant for
_MAX_GRASP_RISK = 0.45  # above it, a push succeeds more often


class _TopDownPlanner(Planner):
    """The sides of a pile are hidden, so a horizontal grasp would be planned on assumed surfaces."""

    @override
    def find_approaches(self, index: int) -> list[Array]:
        return [DOWN]


@dataclass
class ClearPilePolicy:
    """`region` is the centre (x, y) and the size of a rectangle, in metres."""

    region: Array
    _tried_poses: list[ToolPose] = field(default_factory=list)
    _failure_positions: list[Array] = field(default_factory=list)

    def select_skill(self, observation: SceneObservation) -> Decision | None:
        segments, placed_points = self.find_remaining_segments(observation)
        if not segments:
            return None
        if observation.last_skill_failed and self._tried_poses:
            self._failure_positions.append(self._tried_poses[-1].position)
        objects = [
            create_segment_object(observation.frame, points, support_height)
            for points, support_height in zip(segments, _estimate_support_heights(segments), strict=True)
        ]
        planner = create_planner(observation, objects)
        planner.model.add_points(placed_points)
        planner.tried_poses = self._tried_poses
        planner.loose_indices = find_loose_objects(objects, range(len(objects)))
        attempts = self._generate_attempts(observation, planner, segments, placed_points)
        for index, skill in attempts:
            if skill and observation.is_skill_permitted(skill):
                self._tried_poses.append(skill.start)
                box = Box.from_bounds(*objects[index].bounds)
                return Decision(skill, f"{skill.kind} an object of the pile", [box])
        raise AgentFailureError(
            "planning", f"none of {len(objects)} remaining surfaces has a grasp or a push"
        )

    def find_remaining_segments(self, observation: SceneObservation) -> tuple[list[Array], Array]:
        """Return the points (N, 3) of each surface that is not in the region, and the points of all the others."""
        bounds, instances = compute_table_bounds(observation), observation.detections.instances
        remaining, placed = list[Array](), [np.empty((0, 3))]
        for points in segment_points(observation.frame, bounds, instances):
            is_inside = (np.abs(points[:, :2] - self.region[:2]) < self.region[2:] / 2).all(axis=1)
            (placed if is_inside.mean() >= _MIN_INSIDE_FRACTION else remaining).append(points)
        return remaining, np.concatenate(placed)

    def _generate_attempts(
        self, observation: SceneObservation, planner: Planner, segments: Sequence[Array], placed_points: Array
    ) -> Iterator[tuple[int, Skill | None]]:
        """Yield an object's index and its skill, or None if that is infeasible, from the most promising."""
        risks = self._estimate_risks(planner, segments)
        indices: list[int] = risks.argsort(kind="stable")[:_MAX_CANDIDATES].tolist()
        top_down_planner = replace(_TopDownPlanner.from_planner(planner), grasp_limits=FIRM_GRASP_LIMITS)

        def create_request(index: int) -> TransferRequest:
            return TransferRequest(index, self._generate_poses(planner.objects[index], placed_points))

        def plan_pick(index: int) -> tuple[int, Skill | None]:
            skill = top_down_planner.plan_transfer(index, create_request(index).target_poses)
            # The default route is high, and so also suits a load that is larger than it looks.
            return index, skill and replace(skill, route=None)

        yield from (plan_pick(index) for index in indices if risks[index] < _MAX_GRASP_RISK)
        for index in indices:
            if len(segments[index]) >= _FRAGMENT_POINTS:
                yield from ((index, skill) for skill in self._generate_pushes(planner, index))
        yield from (plan_pick(index) for index in indices if risks[index] >= _MAX_GRASP_RISK)
        if result := plan_table_skill(observation, planner, list(map(create_request, indices))):
            yield result[0].index, result[1]

    def _estimate_risks(self, planner: Planner, segments: Sequence[Array]) -> Array:
        """Return a score (N,) that grows with the probability that a grasp of each object fails."""
        failure_counts = [
            sum(np.linalg.norm(points - p, axis=1).min() < _FAILURE_RADIUS for p in self._failure_positions)
            for points in segments
        ]
        objects = planner.objects
        may_be_entangled = [
            index in planner.loose_indices and np.ptp(obj.local_points[:, 0]) > _MAX_COMPACT_LENGTH
            for index, obj in enumerate(objects)
        ]
        return np.asarray(
            _BURIAL_RISK * compute_buried_fractions(objects)
            + np.array([(_FRAGMENT_POINTS / len(points)) ** 2 for points in segments])
            + np.array([obj.mass for obj in objects]) / _HEAVY_MASS
            + _FAILURE_RISK * np.add(failure_counts, may_be_entangled)
        )

    def _generate_poses(self, obj: PlanningObject, placed_points: Array) -> Array:
        """Return poses (K, 4, 4) of `obj` in the region. Those that are well clear of `placed_points` are first."""
        from scipy.spatial import KDTree

        center, size = self.region[:2], self.region[2:] - 2 * _REGION_MARGIN
        poses = generate_region_poses(obj.local_points, [obj.pose[:3, :3]], center, size, obj.center)
        unturned = split_by_rotation(poses)[0]
        radius = np.hypot(*(obj.sparse_points - obj.center)[:, :2].T).max()
        distances = KDTree(placed_points[:, :2]).query(unturned[:, :2, 3])[0]
        order = (-np.minimum(distances, radius + _PREFERRED_CLEARANCE)).argsort(kind="stable")
        return np.concatenate([unturned[order], poses[len(unturned) :]])

    def _generate_pushes(self, planner: Planner, index: int) -> Iterator[Skill | None]:
        """Yield a free push of object `index` into the region, and then shorter ones that take others along."""
        ends = self.region[:2] + _PUSH_ENDS * (self.region[2:] / 2 - _PUSH_INSET).clip(min=0)
        offsets = np.pad(ends - planner.objects[index].center[:2], ((0, 0), (0, 1)))
        distances = np.linalg.norm(offsets, axis=1)
        directions = offsets / distances[:, None]
        for limit in (math.inf, *_SWEEP_DISTANCES):
            skills = (
                plan_push(
                    planner, index, directions[i], directions[i] * min(distances[i], limit), math.isinf(limit)
                )
                for i in distances.argsort()
            )
            yield next(filter(None, skills), None)


def _estimate_support_heights(segments: Sequence[Array]) -> list[float]:
    """Return the height at which each of `segments` rests. Only one with a lower neighbour can be stacked."""
    bottoms = [float(np.quantile(points[:, 2], 0.02)) for points in segments]
    low, high = (
        np.array([reduce(points[:, :2], axis=0) for points in segments]) for reduce in (np.min, np.max)
    )
    is_overlapping = ((low[:, None] < high) & (low < high[:, None])).all(axis=2)
    has_lower_neighbour = (is_overlapping & np.greater.outer(bottoms, bottoms)).any(axis=1)
    return [
        bottom - _MAX_HIDDEN_HEIGHT if is_supported and bottom >= _MIN_STACKED_HEIGHT else 0.0
        for bottom, is_supported in zip(bottoms, has_lower_neighbour, strict=True)
    ]
