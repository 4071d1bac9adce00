"""A simulated robot that passes through a skill's waypoints without stopping, at varied speeds along varied arcs."""

import math
from collections import deque
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from tidygym.geometry import Array
from tidygym.physics.servo import WRIST_SPEED
from tidygym.physics.sim_robot import SimRobot
from tidygym.physics.solver import STEP_SECONDS
from tidygym.physics.world import World
from tidygym.skills import MIN_GRASP_WIDTH, Skill, Waypoint, retract_pose
from tidygym.tool_pose import ToolPose

_FILTER_STEPS = 6
"""Length of the smoothing window. No segment is shorter, so a corner's rounding spans at most half of a segment."""
_ALIGNMENT_STEPS = 3
_SPEED_FACTORS = (0.65, 1.0)
_MIN_SEGMENT_LENGTH = 0.001  # m, or rad
_MIN_ARC_LENGTH = 0.08  # m of horizontal travel; shorter segments stay straight
_MAX_ARC_OFFSETS = np.array([0.03, 0.03, 0.04])  # m, below the 7 cm that routes keep from furniture
_MAX_ARC_RATIO = 0.2  # of an arc's offset to its length


class SmoothRobot(SimRobot):
    """After `prepare_skill`, the moves of that skill follow a smooth path. Any other move is `SimRobot`'s."""

    def __init__(
        self, world: World, execute_command: Callable[[Array], None], delay: int, rng: np.random.Generator
    ) -> None:
        super().__init__(world, execute_command, delay)
        self._rng = rng
        self._waypoints: deque[Waypoint] = deque()
        self._segments: deque[Array] = deque()
        """The joint vectors (steps, J) that lead to each of the first `_waypoints`."""

    def prepare_skill(self, skill: Skill) -> None:
        """Plan the moves of `skill`. Drags and pushes are left straight, since they start with a precise contact."""
        self._segments.clear()
        self._waypoints.clear()
        if skill.kind not in ("drag", "push"):
            self._waypoints.extend(skill.plan_waypoints(self.cell, self.state().tool))
            self._opening = self._waypoints[0].opening

    def move(self, target: ToolPose, speed: float) -> bool:
        if not (self._waypoints and np.allclose(self._waypoints[0].pose.matrix, target.matrix)):
            self._waypoints.clear()
            return super().move(target, speed)
        if not self._segments:
            self._plan_segments()
        requires_grasp = self._waypoints.popleft().requires_grasp
        for joints in self._segments.popleft():
            if not self._track_target(joints) or (requires_grasp and self.state().opening < MIN_GRASP_WIDTH):
                self._waypoints.clear()
                return False
        return bool(self._segments) or super().move(target, speed)

    def grip(self, opening: float) -> None:
        if self._waypoints and self._segments:  # between two stops, the fingers move while the robot does
            self._opening = opening
        else:
            super().grip(opening)

    def _plan_segments(self) -> None:
        """Plan the path to the next waypoint at which the opening changes, or else to the last."""
        waypoints = list(self._waypoints)
        is_closed = self._opening == 0
        count = next(
            (i + 1 for i, w in enumerate(waypoints) if (w.opening == 0) != is_closed), len(waypoints)
        )
        corners = [self._world.joint_positions[:-2]]
        for waypoint in waypoints[:count]:
            corners.append(self.cell.solve_joints(waypoint.pose, corners[-1][3:])[0])
        speed_factor = self._rng.uniform(*_SPEED_FACTORS)
        segments = [
            self._sample_segment(start, end, waypoints[index].speed * speed_factor, index < count - 1)
            for index, (start, end) in enumerate(pairwise(corners))
        ]
        # The fingers have little clearance, so the last segment starts only when the corner is almost complete.
        if count > 1:
            segments[-2] = np.concatenate([segments[-2], [corners[-2]] * _ALIGNMENT_STEPS])
        path = smooth_path(np.concatenate([corners[:1], *segments]), _FILTER_STEPS)[1:]
        boundaries = np.cumsum([len(segment) for segment in segments[:-1]], dtype=int) + _FILTER_STEPS // 2
        self._segments.extend(np.split(path, boundaries))

    def _sample_segment(self, start: Array, end: Array, speed: float, may_curve: bool) -> Array:
        """Return the joint vectors (steps, J) after `start`, up to `end`."""
        length, rotation = math.dist(start[:3], end[:3]), np.abs(end - start)[3:].max(initial=0)
        if max(length, rotation) < _MIN_SEGMENT_LENGTH:
            return np.empty((0, len(start)))
        duration = max(length / speed, rotation / (0.8 * WRIST_SPEED))
        fractions = np.linspace(0, 1, max(math.ceil(duration / STEP_SECONDS), _FILTER_STEPS) + 1)[1:, None]
        joints = start + fractions * (end - start)
        if (
            may_curve
            and math.dist(start[:2], end[:2]) > _MIN_ARC_LENGTH
            and self._is_in_free_space(start, end)
        ):
            offset = self._rng.uniform((-1, -1, 0), 1) * np.minimum(_MAX_ARC_OFFSETS, _MAX_ARC_RATIO * length)
            curved = joints.copy()
            curved[:, :3] += np.sin(np.pi * fractions) ** 2 * offset
            if all(self.cell.is_reachable(self.cell.compute_pose(row)) for row in curved[::2]):
                return curved
        return joints

    def _is_in_free_space(self, *joint_vectors: Array) -> bool:
        """Return whether each pose is outside the space in which furniture may stand."""
        poses = map(self.cell.compute_pose, joint_vectors)
        return all(np.allclose(retract_pose(self.cell, pose).position, pose.position) for pose in poses)


def smooth_path(path: Array, window_length: int) -> Array:
    """Return `path` (N, J) filtered by a Hann window, as (N + window_length - 1, J). Both ends stay where they are."""
    window = np.hanning(window_length + 2)[1:-1]
    padded = np.pad(path, ((window_length - 1, window_length - 1), (0, 0)), "edge")
    smoothed: Array = np.lib.stride_tricks.sliding_window_view(padded, window_length, 0) @ (
        window / window.sum()
    )
    return smoothed
