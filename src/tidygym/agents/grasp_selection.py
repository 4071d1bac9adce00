"""The grasps that the wrist can reach and that are free of collisions, in one state of the scene."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from tidygym.agents.grasps import DOWN, Grasp, find_approach
from tidygym.agents.planning_object import PlanningObject
from tidygym.cell import ORIENTATION_TOLERANCE, Cell
from tidygym.geometry import Array, Box
from tidygym.planning.collision_model import CollisionModel
from tidygym.planning.motion_planner import UP
from tidygym.planning.occupancy import VOXEL_SIZE
from tidygym.planning.tool_geometry import ToolGeometry
from tidygym.robot import RobotState
from tidygym.tool_pose import HALF_TURN, ToolPose

_MAX_GRASPS = 48  # per approach direction
_SHUFFLED_GRASP_COUNT = 10  # the grasps of least cost, which `grasp_rng` reorders
_FLOOR_CLEARANCE = 0.002  # m, the error of the floor's height
_ROUNDING_ERROR = 1e-4  # m by which a fingertip on the table may be below it
_RETRY_DISTANCE = 0.025  # m; a failed grasp displaces its object by about half of this
_MIN_RETRY_COSINE = math.cos(math.radians(20))
_IDENTITY = np.eye(3)


@dataclass(eq=False)
class GraspSelector:
    """`headings` are the horizontal unit vectors (3,) that point into each piece of furniture.

    Grasps near `tried_poses` are skipped: an object that is still there was not moved by them. So are an object's
    grasps from near a direction (3,) that `excluded_approaches` lists with its index. `grasp_rng` varies the choice
    among the best grasps.
    """

    model: CollisionModel
    state: RobotState
    objects: Sequence[PlanningObject]
    headings: Sequence[Array] = ()
    tried_poses: Sequence[ToolPose] = ()
    excluded_approaches: Sequence[tuple[int, Array]] = ()
    grasp_rng: np.random.Generator | None = None
    _grasp_cache: dict[tuple[int, bytes], Iterator[Grasp]] = field(default_factory=dict, init=False)
    _accessibility_cache: dict[int, bool] = field(default_factory=dict, init=False)

    @classmethod
    def from_planner(cls, planner: GraspSelector) -> Self:
        """Return an instance for the same state as `planner`, which shares the grasps that it has found."""
        copy = cls(**{f.name: getattr(planner, f.name) for f in fields(planner) if f.init})
        copy._grasp_cache, copy._accessibility_cache = planner._grasp_cache, planner._accessibility_cache
        return copy

    def with_object_pose(self, index: int, pose: Array) -> Self:
        """Return an instance in which object `index` is at `pose` (4, 4). The collision model is unchanged."""
        objects = list(self.objects)
        objects[index] = objects[index].with_pose(pose)
        return replace(self, objects=objects, tried_poses=())

    @property
    def cell(self) -> Cell:
        return self.model.cell

    @cached_property
    def current_joints(self) -> Array:
        return self.cell.solve_joints(self.state.tool)[0]

    def find_approaches(self, index: int) -> list[Array]:
        """Return the directions (3,) from which the wrist can approach object `index`, without duplicates."""
        approaches: list[Array] = []
        for direction in (
            self.cell.home_pose.approach,
            *self.headings,
            DOWN,
            *self.objects[index].side_directions,
        ):
            approach = find_approach(self.cell, direction)
            if approach is not None and all(approach @ other < 0.9999 for other in approaches):
                approaches.append(approach)
        return approaches

    def generate_object_grasps(self, index: int, approach: Array) -> Iterator[Grasp]:
        """Yield the grasps of object `index` along `approach` (3,), without regard to the other objects."""
        min_height = -math.inf if self.is_overhanging(index) else -VOXEL_SIZE
        return self.objects[index].generate_grasps(self.cell, approach, min_height)

    def is_overhanging(self, index: int) -> bool:
        """Return whether object `index` is partly over `model.table`, and partly beyond its edge."""
        return self.model.table is not None and _is_overhanging(self.objects[index], self.model.table)

    def generate_free_grasps(self, index: int, approach: Array) -> Iterator[Grasp]:
        """Yield the collision-free grasps of object `index` along `approach` (3,), by increasing cost."""
        if any(i == index and approach @ other > _MIN_RETRY_COSINE for i, other in self.excluded_approaches):
            return iter(())
        if (key := (index, approach.tobytes())) not in self._grasp_cache:
            grasps = self.generate_object_grasps(index, approach)
            collision_free: Iterator[Grasp] = (grasp for grasp in grasps if self._is_grasp_free(grasp, index))
            if rng := self.grasp_rng:
                best = list(itertools.islice(collision_free, _SHUFFLED_GRASP_COUNT))
                collision_free = itertools.chain(
                    [best[i] for i in rng.permutation(len(best))], collision_free
                )
            self._grasp_cache[key] = itertools.islice(collision_free, _MAX_GRASPS)
        # The cached copy is never advanced, so each grasp is computed once, and only if it is requested.
        self._grasp_cache[key], iterator = itertools.tee(self._grasp_cache[key])
        return iterator

    def _is_grasp_free(self, grasp: Grasp, index: int) -> bool:
        """The gripper may go below an edge of `model.table`, down to that box's bottom, which is the floor."""
        geometry, table = ToolGeometry(self.cell, grasp.opening, index), self.model.table
        # The collision model's fingers are shortened, so a tilted one could press on the table.
        min_height = (
            table.bottom_z + _FLOOR_CLEARANCE if table and self.is_overhanging(index) else -_ROUNDING_ERROR
        )
        return not (
            compute_lowest_height(self.cell, grasp) < min_height
            or self.model.has_collision(geometry.exact, self.cell.solve_joints(grasp.pose)[0])
            or self.is_tried(grasp.pose)
        )

    def is_tried(self, pose: ToolPose) -> bool:
        """Return whether `pose` is near one of `tried_poses`."""
        return any(
            math.dist(pose.position, other.position) < _RETRY_DISTANCE
            and np.abs((pose.rotation * other.rotation).sum(axis=0)).min() > _MIN_RETRY_COSINE
            for other in self.tried_poses
        )

    def can_point(self, direction: Array) -> bool:
        """Like `Cell.can_point`, with a cache: each object and target rotation asks for the same few directions."""
        return _can_point(self.cell, *direction.round(4).tolist())

    def has_grasp(self, index: int) -> bool:
        return any(
            any(self.generate_free_grasps(index, approach)) for approach in self.find_approaches(index)
        )

    def is_accessible(self, grasp: Grasp, index: int) -> bool:
        """Return whether the gripper can reach `grasp` of object `index` in a straight line from free space."""
        if id(grasp) not in self._accessibility_cache:
            joints, geometry = (
                self.cell.solve_joints(grasp.pose)[0],
                ToolGeometry(self.cell, grasp.opening, index),
            )
            self._accessibility_cache[id(grasp)] = self._find_entry(joints, geometry) is not None
        return self._accessibility_cache[id(grasp)]

    def generate_accessible_grasps(self, index: int, approach: Array) -> Iterator[Grasp]:
        return (
            grasp for grasp in self.generate_free_grasps(index, approach) if self.is_accessible(grasp, index)
        )

    def solve_grasp_joints(self, pose: ToolPose) -> Array:
        """Return the joints at the reachable `pose` or at its mirror image, whichever needs less wrist motion."""
        solution = self._solve_wrist(pose, np.eye(3))
        assert solution is not None
        return solution[0]

    def _solve_wrist(
        self, pose: ToolPose, rotation: Array, alignment: Array = _IDENTITY
    ) -> tuple[Array, Array] | None:
        """Return the joints at the grasp `pose` and at its rotation about the origin, with the least wrist motion.

        `alignment` (3, 3) turns the gripper about its fingertips before `rotation`.
        """
        solutions = []
        for start_rotation in (pose.rotation, pose.rotation @ HALF_TURN):
            start, start_error = self.cell.solve_joints(
                ToolPose(pose.position, start_rotation), self.current_joints[3:]
            )
            end_pose = ToolPose(rotation @ pose.position, rotation @ alignment @ start_rotation)
            end, end_error = self.cell.solve_joints(end_pose, start[3:])
            if max(start_error, end_error) < ORIENTATION_TOLERANCE:
                motion = np.abs(start - self.current_joints)[3:].sum() + np.abs(end - start)[3:].sum()
                solutions.append((motion, start, end))
        return min(solutions, key=lambda solution: solution[0])[1:] if solutions else None

    def _find_entry(self, joints: Array, geometry: ToolGeometry, min_distance: float = 0.0) -> Array | None:
        """Return the joints in free space from which the gripper moves along its axis to `joints`."""
        direction = -self.cell.compute_pose(joints).approach
        for must_be_uncovered in (True, False):
            if result := self.model.find_first_exit(
                geometry, joints[None], direction, min_distance, must_be_uncovered
            ):
                return result[1]
        return None


@lru_cache(maxsize=16)
def _is_overhanging(obj: PlanningObject, table: Box) -> bool:
    is_over = table.contains_points(obj.sparse_points * (1, 1, 0) + table.center * UP)
    return bool(is_over.any() and not is_over.all())


@lru_cache(maxsize=4096)
def _can_point(cell: Cell, *direction: float) -> bool:
    return cell.can_point(np.divide(direction, math.hypot(*direction)))


def compute_lowest_height(cell: Cell, grasp: Grasp) -> float:
    """Return the world z of the gripper's lowest point at `grasp`."""
    (x, y, z), rows = grasp.pose.rotation[2].tolist(), cell.compute_gripper_boxes(grasp.opening).tolist()
    offsets = (
        a * x + b * y + c * z - (u * abs(x) + v * abs(y) + w * abs(z)) / 2 for a, b, c, u, v, w in rows
    )
    return float(grasp.pose.position[2] + min(offsets))
