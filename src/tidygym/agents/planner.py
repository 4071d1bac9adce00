"""Plan collision-free skills on point clouds, which may be ground truth or measured."""

import heapq
import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from tidygym.agents.grasp_selection import GraspSelector, compute_lowest_height
from tidygym.agents.grasps import DOWN, Grasp, find_approach
from tidygym.geometry import Array, invert_transform, make_transform, transform_points
from tidygym.placement import split_by_rotation
from tidygym.planning.collision_model import translate_joints
from tidygym.planning.motion_planner import UP, MotionPlanner
from tidygym.planning.occupancy import VOXEL_SIZE
from tidygym.planning.tool_geometry import TRANSIT_MARGIN, ToolGeometry
from tidygym.skills import HOVER_HEIGHT, Route, Skill
from tidygym.tool_pose import ToolPose

_RELEASE_HEIGHT = 0.002  # m above the support, so that the object is not pressed into it
_FIT_ERROR = 0.003  # m by which a fitted object may be longer on the side that is turned down
_FLOOR_ERROR = 0.002  # m by which a measured support may be higher; pressing a load 1 mm into it takes 60 N
_UNDERSIDE_TRIM = 0.0035  # m removed from a load's underside in collision checks, so that it can be set down
_MAX_RIGID_OVERHANG = 0.05  # m of a load beyond horizontal fingertips; a longer one sags by up to 10°
SAG_HOVER_HEIGHT = 0.027
"""Metres above a shelf, so that such a load, or a mismeasured one, clears its edge. From 3 cm, the safety monitor
would take that pose for a via point, which it may skip.
"""
_SILL_HOVER_HEIGHT = 0.04  # m above a shelf, to carry a load over a sill or an open flap
_STRIDE_INCREMENT = 0.5  # poses; a search of 2,000 then ends after 90 failed retreats
_MIN_DESCENT = 0.03  # m of vertical motion before a release and after a grasp from above
_PREFERRED_LIFT = 0.08  # m; a load that slips at first then falls back, and not on its neighbours
_MIN_GRASPS, _MAX_GRASPS = 6, 96  # per approach direction; per rotation
_QUICK_GRASP_COUNT = 4  # per approach direction, with `is_quick`
_MAX_PAIRS = 2000  # of placement and grasp: with many placements, only the best grasps are tried
_COST_TOLERANCE = 0.005  # by which a grasp may be worse than the best feasible one, to reach a better pose
_MAX_ROUTE_ATTEMPTS = 6  # per transfer; a failed search is the slowest step
_EXTRACTION_LIFTS = np.arange(_PREFERRED_LIFT, 0.4, 0.03)  # m, tried until a load is clear of its pile
_CONTACT_LAYER = 0.007  # m of a load that the collision model confuses with an object that it touches
_MIN_DESCENT_SINE = 0.3  # a gripper that points down more steeply lowers its load vertically
_MAX_LEVEL_SINE = 0.1
_MIN_INWARD_COSINE = 0.6  # a gripper at a wider angle to a shelf's depth seldom fits between its contents
_MIN_ALIGNMENT = math.cos(math.radians(2))  # of an approach with the vertical or a furniture heading


@dataclass(frozen=True, eq=False)
class _Transfer:
    """Joint vectors at the grasp, at the release and before the final approach, and the geometry in between."""

    start: Array
    end: Array
    entry: Array
    geometry: ToolGeometry
    hover_height: float
    load_rotation: Array | None
    """The rotation (3, 3) by which a flat load turns onto the pads as it is lifted."""


@dataclass(eq=False)
class Planner(GraspSelector):
    """Plans for one state of the scene. Create a new planner after each skill.

    With `uses_default_routes`, transfers are checked along the route that primitive control takes, and carry no other.
    The objects `loose_indices` touch only objects that may be disturbed, as in a pile, so they may be lifted past them.
    """

    quick_grasp_count: ClassVar[int] = 10
    """Per rotation, with `is_quick`."""

    uses_default_routes: bool = False
    loose_indices: Collection[int] = ()
    fixed_indices: Collection[int] = ()
    """The objects that must stay where they are."""
    stacked_indices: Collection[int] = ()
    """The objects that go on a stack. Tilted fingers would reach below them, and drag the stack as they leave."""
    low_entry_indices: Collection[int] = ()
    """The objects that have no headroom for `SAG_HOVER_HEIGHT`."""
    grasp_limits: tuple[float, float] = (math.inf, math.inf)
    """The most that `Grasp.twist` may displace a load's centre, and its maximum mass times `Grasp.compute_lever`."""
    has_fitted_objects: bool = False
    """Whether the objects are estimates, which may overlap where they touch. Each may then be lifted past others."""
    failed_searches: set[tuple[object, ...]] | None = None
    """If a set, the task planner records its failed searches there, and does not repeat them for this state."""
    is_quick: bool = False
    """Whether only the best few grasps are tried, so that an infeasible transfer fails several times sooner."""

    @cached_property
    def motion_planner(self) -> MotionPlanner:
        return MotionPlanner(self.model)

    def plan_transfer(self, index: int, target_poses: Array, release: bool = True) -> Skill | None:
        """Return a skill that moves object `index` to the first feasible of `target_poses` (K, 4, 4), or None.

        Poses with one rotation should be consecutive. Transfers that enter straight from above or from the front of
        the furniture are preferred to all others.
        """
        transfers = (
            transfer
            for is_straight in self._list_straightness_passes()
            for poses in split_by_rotation(target_poses)
            for transfer in self._generate_transfers(index, poses, release, is_straight)
        )
        for transfer in itertools.islice(
            transfers, None if self.uses_default_routes else _MAX_ROUTE_ATTEMPTS
        ):
            if skill := self._plan_skill(index, transfer, release):
                return skill
        return None

    def _list_straightness_passes(self) -> tuple[bool, ...]:
        return True, False

    def plan_approach(
        self, joints: Array, geometry: ToolGeometry, entry: Array | None = None
    ) -> list[ToolPose] | None:
        """Return the poses from the current one up to `joints`, both exclusive, that end along the gripper's axis."""
        entry = self._find_entry(joints, geometry) if entry is None else entry
        path = (
            None if entry is None else self.motion_planner.plan_path(self._departure, entry, geometry.padded)
        )
        if path is None:
            return None
        # The first pose is kept even on a straight path, because the gripper opens there.
        poses = self.motion_planner.convert_to_poses([self.current_joints, *path, joints])
        return poses[1:-1] or poses[:1]

    @cached_property
    def _departure(self) -> Array:
        """The joints at which the tool is in free space. If it is in contact, they are the current joints."""
        opening = self.state.opening
        geometry = (
            ToolGeometry(self.cell) if math.isnan(opening) else ToolGeometry(self.cell, max(opening, 0.0))
        )
        departure = self.motion_planner.find_exit(self.current_joints, geometry)
        return self.current_joints if departure is None else departure

    def _generate_transfers(
        self, index: int, poses: Array, release: bool, is_straight: bool
    ) -> Iterator[_Transfer]:
        """Yield each grasp's first feasible transfer to `poses`, which share a rotation, in the order of `poses`."""
        obj = self.objects[index]
        rotation = poses[0, :3, :3] @ obj.pose[:3, :3].T
        approaches = [
            approach
            for approach in self.find_approaches(index)
            if self.can_point(rotation @ approach)
            and (not is_straight or self._is_straight(rotation @ approach))
            and not (
                index in self.stacked_indices and self._is_tilted_in_furniture(rotation @ approach, poses)
            )
            and not (self.is_quick and self._points_out_of_furniture(rotation @ approach, poses))
        ]
        if not approaches:
            return
        points = obj.compute_load_points(rotation, _UNDERSIDE_TRIM)
        has_unmeasured_base = self.has_fitted_objects and rotation[2, 2] < _MIN_ALIGNMENT
        release_height = (
            _RELEASE_HEIGHT + _FLOOR_ERROR * self.has_fitted_objects + _FIT_ERROR * has_unmeasured_base
        )
        translations = poses[:, :3, 3] - rotation @ obj.center + (0, 0, release_height)
        translations = translations[
            self.model.find_free_translations(points @ rotation.T, translations, index)
        ]
        if len(translations) == 0:
            return
        grasp_count, total_count = max(_MAX_PAIRS // len(translations), _MIN_GRASPS), _MAX_GRASPS
        if self.is_quick:
            grasp_count, total_count = _QUICK_GRASP_COUNT, self.quick_grasp_count
        grasp_sets = [
            itertools.islice(
                self._generate_usable_grasps(index, approach, rotation, translations), grasp_count
            )
            for approach in approaches
        ]
        results: list[tuple[int, _Transfer]] = []
        max_cost = math.inf
        for grasp in itertools.islice(heapq.merge(*grasp_sets, key=lambda grasp: grasp.cost), total_count):
            if grasp.cost > max_cost:
                break
            candidates = translations[: min((rank for rank, _ in results), default=None)]
            result = self._find_transfer(index, grasp, points, rotation, candidates, release, is_straight)
            if result and result[0] == 0:
                yield result[1]
            elif result:
                max_cost = min(max_cost, grasp.cost + _COST_TOLERANCE)
                results.append(result)
        yield from (transfer for _, transfer in reversed(results))

    def _generate_usable_grasps(
        self, index: int, approach: Array, rotation: Array, translations: Array
    ) -> Iterator[Grasp]:
        """Yield the accessible grasps that are above the table after `rotation` and one of `translations` (K, 3)."""
        motion = make_transform((0, 0, translations[:, 2].max()))
        motion[:3, :3] = rotation
        obj, (max_shift, max_moment) = self.objects[index], self.grasp_limits
        end_center = transform_points(motion, obj.center)
        for grasp in self.generate_free_grasps(index, approach):
            end = grasp.apply_transform(motion)
            if (
                grasp.twist * math.dist(grasp.pose.position, obj.center) < max_shift
                and obj.mass * max(grasp.compute_lever(obj.center), end.compute_lever(end_center))
                < max_moment
                and compute_lowest_height(self.cell, end) > -VOXEL_SIZE
                and not (self.has_fitted_objects and obj.is_grazed_by(grasp))
                and not obj.is_twisted_by(grasp)
                and self.is_accessible(grasp, index)
            ):
                yield grasp

    def _points_out_of_furniture(self, approach: Array, poses: Array) -> bool:
        """Return whether `poses` are in furniture, and `approach` (3,) is not about level and inward."""
        is_inward = any(approach @ heading > _MIN_INWARD_COSINE for heading in self.headings)
        return self._is_in_furniture(poses) and (abs(approach[2]) > _MIN_DESCENT_SINE or not is_inward)

    def _is_tilted_in_furniture(self, approach: Array, poses: Array) -> bool:
        return self._is_in_furniture(poses) and _MAX_LEVEL_SINE < abs(approach[2]) < _MIN_ALIGNMENT

    def _is_in_furniture(self, poses: Array) -> bool:
        """Return whether `poses` (K, 4, 4) are behind the nominal front."""
        return bool(poses[:, 1, 3].min() > self.cell.max_table_y)

    def _is_straight(self, approach: Array) -> bool:
        return any(approach @ direction > _MIN_ALIGNMENT for direction in self._straight_approaches)

    @cached_property
    def _straight_approaches(self) -> list[Array]:
        """The wrist's nearest directions to the vertical and to each heading."""
        approaches = (find_approach(self.cell, direction) for direction in (DOWN, *self.headings))
        return [approach for approach in approaches if approach is not None]

    def _find_transfer(
        self,
        index: int,
        grasp: Grasp,
        points: Array,
        rotation: Array,
        translations: Array,
        release: bool,
        must_be_uncovered: bool,
    ) -> tuple[int, _Transfer] | None:
        """Return the index of the first of `translations` that `grasp` can enter and leave, and the transfer."""
        alignment = self.objects[index].compute_alignment(grasp) if self.cell.has_full_wrist else np.eye(3)
        if not (solution := self._solve_wrist(grasp.pose, rotation, alignment)):
            return None
        start, ends = (
            solution[0],
            translate_joints(np.tile(solution[1], (len(translations), 1)), translations),
        )
        load_rotation = None if np.allclose(alignment, np.eye(3), atol=0.02) else alignment.T
        start_pose = ToolPose(grasp.pose.position, alignment @ self.cell.compute_pose(start).rotation)
        load_points = transform_points(invert_transform(start_pose.matrix), points)
        geometry = ToolGeometry(
            self.cell, grasp.opening, index, load_points, start_pose.rotation[2], twist=grasp.twist
        )
        approach = rotation @ start_pose.approach
        is_vertical = approach @ DOWN > _MIN_ALIGNMENT
        directions: tuple[Array, ...] = (-approach,) if is_vertical or must_be_uncovered else (-approach, UP)
        if not is_vertical and approach @ DOWN > _MIN_DESCENT_SINE:
            directions = (UP, -approach)
        entries = [(direction, HOVER_HEIGHT * (not is_vertical)) for direction in directions]
        is_uncertain = self.has_fitted_objects or load_points[:, 2].max() > _MAX_RIGID_OVERHANG
        if is_uncertain and not (is_vertical or self.uses_default_routes or index in self.low_entry_indices):
            entries.insert(0, (-approach, SAG_HOVER_HEIGHT))
        if not (is_vertical or must_be_uncovered or self.uses_default_routes):
            entries.append((-approach, _SILL_HOVER_HEIGHT))
        for direction, hover_height in entries:
            hovering = translate_joints(ends, hover_height * UP)
            offset, stride, min_distance = 0, 0.0, _MIN_DESCENT * (is_vertical and release)
            while result := self.model.find_first_exit(
                geometry, hovering[offset:], direction, min_distance, must_be_uncovered
            ):
                offset += result[0] + 1
                end, hover = ends[offset - 1], hovering[offset - 1]
                is_blocked = hover_height > 0 and self._is_hover_blocked(geometry, result[1], hover, end)
                if not is_blocked and (not release or self._find_retreat(end, geometry) is not None):
                    return offset - 1, _Transfer(start, end, result[1], geometry, hover_height, load_rotation)
                # Neighbouring poses usually fail for the same reason, so the stride grows with each failure.
                offset, stride = offset + int(stride), stride + _STRIDE_INCREMENT
        return None

    def _is_hover_blocked(self, geometry: ToolGeometry, entry: Array, hover: Array, end: Array) -> bool:
        """Return whether the load, with its underside, collides from `entry` to `hover`, or on its way to `end`."""
        lowered = translate_joints(np.array([entry, hover]), -_UNDERSIDE_TRIM * UP)
        segments = (lowered, (hover, end))
        return any(self.model.has_segment_collision(geometry.exact, *segment) for segment in segments)

    def _find_retreat(self, end: Array, loaded: ToolGeometry) -> Array | None:
        """Return the joints at which the empty gripper is clear of the object that it released at `end`."""
        assert loaded.load_points is not None
        geometry = ToolGeometry(self.cell, loaded.opening, loaded.object_index, is_object_in_place=False)
        return self._find_entry(end, geometry, TRANSIT_MARGIN - loaded.load_points[:, 2].min())

    def _plan_skill(self, index: int, transfer: _Transfer, release: bool) -> Skill | None:
        planner, start, end, loaded = self.motion_planner, transfer.start, transfer.end, transfer.geometry
        start_pose, end_pose = map(self.cell.compute_pose, (start, end))
        skill = Skill("transfer" if release else "fetch", start_pose, end_pose, loaded.opening)
        if self.uses_default_routes:
            return skill if self._is_default_route_free(skill, loaded) else None
        is_vertical = start_pose.approach @ DOWN > _MIN_ALIGNMENT
        lifted = translate_joints(start, UP * HOVER_HEIGHT / 2)
        lifts = (_PREFERRED_LIFT, _MIN_DESCENT) if is_vertical and release else (_MIN_DESCENT * is_vertical,)
        exits = (planner.find_exit(lifted, loaded, lift) for lift in lifts)
        departure = next((joints for joints in exits if joints is not None), None)
        if departure is None:
            # A flat load that turns in the fingers touches its support until it has risen.
            may_collide = (
                index in self.loose_indices or transfer.load_rotation is not None or self.has_fitted_objects
            )
            departure = self._find_contact_exit(start, loaded, may_collide)
        path = None if departure is None else planner.plan_path(departure, transfer.entry, loaded.padded)
        approach = path and self.plan_approach(start, ToolGeometry(self.cell, loaded.opening, index))
        if not (path and approach):
            return None
        hovering = [translate_joints(end, transfer.hover_height * UP)] * bool(transfer.hover_height)
        carry = planner.convert_to_poses([start, lifted, *path, *hovering, end])[1:-1]
        retreat = self._find_retreat(end, loaded) if release else None
        route = Route(approach, carry, [] if retreat is None else [self.cell.compute_pose(retreat)])
        return replace(skill, route=route, load_rotation=transfer.load_rotation)

    def _find_contact_exit(self, start: Array, loaded: ToolGeometry, may_collide: bool) -> Array | None:
        """Return the joints above `start` at which a load that touches other objects is free.

        On the way the robot must be free. So must the load, apart from its surface layer, unless it `may_collide`.
        """
        ends = (translate_joints(start, lift * UP) for lift in _EXTRACTION_LIFTS)
        end = next((end for end in ends if not self.model.has_collision(loaded.padded, end)), None)
        assert loaded.load_points is not None
        offsets = loaded.load_points - loaded.load_points.mean(axis=0)
        core_points = loaded.load_points - offsets.clip(-_CONTACT_LAYER, _CONTACT_LAYER)
        body = replace(loaded, load_points=None if may_collide else core_points).exact
        return None if end is None or self.model.has_segment_collision(body, start, end) else end

    def _is_default_route_free(self, skill: Skill, loaded: ToolGeometry) -> bool:
        empty, joints = ToolGeometry(self.cell, loaded.opening, loaded.object_index), self.current_joints
        for waypoint in skill.plan_waypoints(self.cell, self.state.tool):
            previous, joints = joints, self.cell.solve_joints(waypoint.pose, joints[3:])[0]
            body = (loaded if waypoint.requires_grasp else empty).exact
            if not np.allclose(previous, joints) and self.model.has_segment_collision(body, previous, joints):
                return False
        return True
