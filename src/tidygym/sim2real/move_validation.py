"""Check a move's entire path against the cell file: the robot's reach, the floor and the keep-out boxes."""

import math

import numpy as np

from tidygym.cell import FINGER_SIZE, MAX_OPENING, ORIENTATION_TOLERANCE, Cell, compute_constraint_violation
from tidygym.errors import InputError
from tidygym.geometry import Array, make_transform
from tidygym.io.cell_config import SafetyLimits
from tidygym.tool_pose import ToolPose

_PATH_RESOLUTION = 0.002  # m that any point of the tool moves between two samples
_JOINT_LIMIT_TOLERANCE = 2e-3
"""Radians. A homed robot is at its joint limit, and its reported position may be slightly beyond it."""
_KEEP_OUT_MARGIN = 0.002  # m
_FLOOR_TOLERANCE = 0.003
"""Metres. A target that is up to this far below `limits.floor` is raised to it, and a lower one is rejected.

A grasp on a thin object targets the table surface.
"""
_FLOOR_ROUNDING = 1e-4  # m


class UnsafeMoveError(InputError):
    """A command failed validation and was not sent."""


class MoveValidator:
    """`heights` is the controller's range of z. Unless `is_synchronous`, the wrist may turn anywhere on the path."""

    def __init__(
        self, cell: Cell, limits: SafetyLimits, heights: tuple[float, float], is_synchronous: bool
    ) -> None:
        self._cell, self._floor, self._heights = cell, limits.floor, heights
        self._is_synchronous = is_synchronous
        self._keep_out = np.array([(box.low, box.high) for box in limits.keep_out], float).reshape(-1, 2, 3)
        poses = np.array([make_transform(box.mean(axis=0)) for box in self._keep_out]).reshape(-1, 4, 4)
        self._obstacles = cell.pack_obstacles(poses, np.ptp(self._keep_out, axis=1) / 2)

    def validate_move(self, current_pose: ToolPose, target: ToolPose, opening: float) -> ToolPose:
        """Return `target` raised to the floor, or raise `UnsafeMoveError`. The fingers are at most `opening` apart."""
        cell = self._cell
        components = np.array([*np.ravel(target.position), *np.ravel(target.rotation)], float)
        if components.shape != (12,) or not (np.abs(components) < 100).all():
            raise UnsafeMoveError(
                f"target must be three finite coordinates in metres and a rotation matrix, not {components}"
            )
        start = cell.solve_joints(current_pose)[0]
        end, orientation_error = cell.solve_joints(target, start[3:])
        depth = self._floor - self._compute_bounds(end, end, opening)[..., 0, 2].min()
        end[2] += max(depth, 0.0)
        if depth > _FLOOR_TOLERANCE:
            violation: str | None = f"go below limits.floor, {self._floor} m"
        elif not (
            orientation_error < ORIENTATION_TOLERANCE
            and cell.is_reachable(cell.compute_pose(end))
            and self._heights[0] <= end[2] - cell.base_height <= self._heights[1]
        ):
            violation = "end outside the range of the arms or the wrist"
        else:
            violation = self.find_path_violation(start, end, opening)
        if violation:
            raise UnsafeMoveError(f"the move to {np.round(components[:3], 3).tolist()} would {violation}")
        return cell.compute_pose(end)

    def find_path_violation(
        self, start: Array, end: Array, opening: float, checks_reach: bool = True
    ) -> str | None:
        """Describe the first limit that the motion between the joint vectors `start` and `end` violates."""
        cell, delta = self._cell, self._cell.delta
        sample_count = 2 + int(min(math.dist(start[:3], end[:3]), 10) / _PATH_RESOLUTION)
        path = np.linspace(start[:3], end[:3], sample_count) - (0, 0, cell.base_height)
        geometry = (delta.packed_parameters, delta.platform_radius, cell.rod_spacing)
        reach_violations, violations = (
            np.array([compute_constraint_violation(*geometry, point, obstacles) for point in path])
            for obstacles in (self._obstacles[:0], self._obstacles)
        )
        if checks_reach and not reach_violations.max() <= min(reach_violations[0], _JOINT_LIMIT_TOLERANCE):
            return "leave the workspace along its path"
        if not (violations <= reach_violations).all():
            return "move an arm into limits.keep_out"
        heights = self._compute_bounds(start, end, opening)[..., 0, 2].min(axis=1)
        if heights.min() < min(self._floor, heights[0]) - _FLOOR_ROUNDING:
            return f"go below limits.floor, {self._floor} m, along its path"
        if len(self._keep_out):
            bounds = self._compute_bounds(start, end, MAX_OPENING).reshape(-1, 1, 2, 3)
            overlaps = (bounds[..., 0, :] - _KEEP_OUT_MARGIN < self._keep_out[:, 1]) & (
                bounds[..., 1, :] + _KEEP_OUT_MARGIN > self._keep_out[:, 0]
            )
            if (collisions := overlaps.all(axis=2).any(axis=0)).any():
                return f"move the tool into limits.keep_out[{collisions.argmax()}]"
        return None

    def _compute_bounds(self, start: Array, end: Array, opening: float) -> Array:
        """Return the world bounds (N, B, 2, 3) of the tool's B boxes at N samples from `start` to `end`."""
        cell = self._cell
        arc_length = math.hypot(*cell.wrist.tip_offset) * np.abs(end - start)[3:].sum()
        length = min(math.dist(start[:3], end[:3]), 10) + arc_length
        path = np.linspace(start, end, 2 + int(length / _PATH_RESOLUTION))
        angles = path[:, 3:] if arc_length else path[:1, 3:]
        poses = np.array([cell.wrist.compute_link_poses(np.append(np.zeros(3), row)) for row in angles])
        link_boxes = cell.compute_link_boxes(opening)
        # The first finger's box is widened over both, so that the space of a grasped object is included.
        link_boxes[-1][0, [0, 3]] = 0.0, opening + 2 * FINGER_SIZE[0]
        boxes = np.concatenate(link_boxes)
        poses = poses[:, np.repeat(np.arange(len(link_boxes)), list(map(len, link_boxes)))]
        centers = np.einsum("nbij,bj->nbi", poses[..., :3, :3], boxes[:, :3]) + poses[..., :3, 3]
        half_extents = np.einsum("nbij,bj->nbi", np.abs(poses[..., :3, :3]), boxes[:, 3:] / 2)
        low, high = centers - half_extents, centers + half_extents
        if not self._is_synchronous:
            low, high = low.min(axis=0, keepdims=True), high.max(axis=0, keepdims=True)
        return np.asarray(np.stack([low, high], axis=2) + path[:, None, None, :3])
