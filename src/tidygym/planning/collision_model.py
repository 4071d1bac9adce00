"""The robot's surroundings, filled from the true state or from frames, and the collision queries on them."""

import math
from functools import cached_property

import numpy as np

from tidygym.cell import Cell
from tidygym.geometry import Array, Box
from tidygym.planning import collision_queries
from tidygym.planning.collision_queries import PackedScene
from tidygym.planning.occupancy import (
    STATIC_LABEL,
    BoxObstacle,
    Obstacle,
    OccupancyGrid,
    PointObstacle,
    SurfaceObstacle,
    build_occupancy_grid,
)
from tidygym.planning.tool_geometry import PointCloudBody, ToolGeometry

_GRID_MARGIN = 0.3  # m around `Cell.target_box`, for the wrist and the load
_ARM_MARGIN = 0.003  # m added to the arms' obstacles, for the motion between two checks
_MAX_EXIT_DISTANCE = 0.45  # m, more than the gripper's length plus that of a load


class CollisionModel:
    """Obstacles for the platform, the wrist, the gripper and its load. Boxes also obstruct the arms.

    Nothing may go below z = 0 over `table`, which is unbounded by default. Queries take joint vectors: see `Cell`.
    """

    def __init__(self, cell: Cell, table: Box | None = None) -> None:
        self.cell, self.table = cell, table
        self._obstacles: list[Obstacle] = []
        self._arm_obstacles = [np.empty((0, 4, 4))]

    def with_table(self, table: Box | None) -> CollisionModel:
        """Return a copy with the same obstacles and another `table`."""
        model = CollisionModel(self.cell, table)
        model._obstacles, model._arm_obstacles = [*self._obstacles], [*self._arm_obstacles]
        vars(model)["_grid"] = self._grid
        return model

    def add_points(self, points: Array, object_index: int = STATIC_LABEL - 1) -> None:
        """Add the surface `points` (N, 3) of object `object_index`, or of a static obstacle."""
        self._add_obstacle(PointObstacle(points, object_index + 1))

    def add_front_surface(self, points: Array, region: Box) -> None:
        """Add observed `points` (N, 3) and the unobserved space behind them, along the y axis of `region`."""
        self._add_obstacle(SurfaceObstacle(points, region))

    def add_boxes(self, poses: Array, half_extents: Array, arms_only: bool = False) -> None:
        """Add solid boxes at `poses` (K, 4, 4) with `half_extents` (K, 3)."""
        self._arm_obstacles.append(self.cell.pack_obstacles(poses, half_extents + _ARM_MARGIN))
        self._add_obstacle(
            BoxObstacle(poses[:0], half_extents[:0]) if arms_only else BoxObstacle(poses, half_extents)
        )

    def has_collision(self, body: PointCloudBody, joints: Array) -> bool:
        """Return whether `body` or an arm collides at `joints`, or an arm exceeds its limits."""
        return collision_queries.has_collision(self._scene, body, joints, True, False)

    def has_segment_collision(self, body: PointCloudBody, start: Array, end: Array) -> bool:
        """Like `has_collision`, for the linear joint motion that leaves `start` and stops at `end`."""
        change = (end - start).tolist()
        length = math.hypot(*change[:3]) + _compute_lever_arm(body, self.cell) * sum(map(abs, change[3:]))
        return collision_queries.has_segment_collision(self._scene, body, start, end, length)

    def find_first_exit(
        self,
        geometry: ToolGeometry,
        candidates: Array,
        direction: Array,
        min_distance: float = 0.0,
        must_be_uncovered: bool = True,
    ) -> tuple[int, Array] | None:
        """Return the index of the first of `candidates` (N, J) with a straight way out, and the joints at its end.

        The way leads along the unit vector `direction` to where the padded geometry is free and, with
        `must_be_uncovered`, can rise without limit. This finds the way out of furniture at any position and heading.
        """
        index, distance = collision_queries.find_first_exit(
            self._scene,
            geometry.exact,
            geometry.padded,
            np.ascontiguousarray(candidates),
            np.array(direction, float),
            (float(min_distance), _MAX_EXIT_DISTANCE),
            must_be_uncovered,
        )
        return (
            None
            if index < 0
            else (index, translate_joints(candidates[index], distance * np.asarray(direction)))
        )

    def find_free_translations(self, points: Array, translations: Array, ignored_index: int) -> Array:
        """Return whether `points` (N, 3) are free of other objects at each of `translations` (K, 3)."""
        box = Box.from_bounds(points.min(axis=0), points.max(axis=0))
        parts, boxes = np.array([[0, 0, len(points)]]), np.array([[*box.center, *box.size / 2]])
        body = PointCloudBody(np.ascontiguousarray(points), parts, boxes, -math.inf, ignored_index + 1)
        is_free = np.empty(len(translations), bool)
        collision_queries.mark_free_translations(
            self._scene, body, np.ascontiguousarray(translations), is_free
        )
        return is_free

    def _add_obstacle(self, obstacle: Obstacle) -> None:
        self._obstacles.append(obstacle)
        for name in ("_grid", "_scene"):
            vars(self).pop(name, None)

    @cached_property
    def _grid(self) -> OccupancyGrid:
        max_bounds = self.cell.target_box + np.array([[-1, -1, 0], [1, 1, 1]]) * _GRID_MARGIN
        max_bounds[0, 2] = 0.0
        return build_occupancy_grid(self._obstacles, max_bounds)

    @cached_property
    def _scene(self) -> PackedScene:
        cell, table = self.cell, self.table or Box(np.zeros(3), np.full(3, math.inf))
        return PackedScene(
            self._grid,
            np.array([*table.center[:2], math.cos(table.yaw), math.sin(table.yaw), *table.size[:2] / 2]),
            cell.wrist.packed_joints,
            cell.wrist.platform_from_tool,
            cell.delta.packed_parameters,
            cell.delta.platform_radius,
            cell.rod_spacing,
            float(cell.base_height),
            np.concatenate(self._arm_obstacles),
        )


def translate_joints(joints: Array, offset: Array | tuple[float, float, float]) -> Array:
    """Return the joint vectors (..., J) with the platform moved by `offset` (..., 3)."""
    translated = joints.copy()
    translated[..., :3] += offset
    return translated


def _compute_lever_arm(body: PointCloudBody, cell: Cell) -> float:
    """Return a bound, in metres, on the distance from a wrist axis to the first part of `body`."""
    x, y, z, *half_extents = body.boxes[0].tolist()
    return math.hypot(*cell.wrist.tip_offset) + math.hypot(x, y, z) + math.hypot(*half_extents)
