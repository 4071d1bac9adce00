"""Grasps of a flat object, such as a book, which the gripper can hold only across an edge."""

import itertools
import math
from collections.abc import Iterator
from typing import override

import numpy as np

from tidygym.agents.grasps import Grasp
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.cell import FINGER_SIZE
from tidygym.geometry import Array, Box
from tidygym.tool_pose import ToolPose, make_tool_rotation

_MAX_GRASPS = 3  # per direction; a failed path search is slow
_MAX_SKEW = math.radians(26)  # of the closing direction, from the object's thinnest axis or from its plane
_HEADING_COUNT = 24  # in the object's plane
# Out of that plane, so that the wrist clears the table and the palm the floor. The closing fingers align the object.
_TILTS = np.radians([0, 12, -12, 22, -22])


class EdgePlanner(Planner):
    """A slower planner that also approaches an object obliquely, across its edges."""

    quick_grasp_count = 40

    @override
    def find_approaches(self, index: int) -> list[Array]:
        return [*super().find_approaches(index), *_find_edge_approaches(self, index)]

    @override
    def generate_free_grasps(self, index: int, approach: Array) -> Iterator[Grasp]:
        """Omit the grasps that are so far askew across the object's faces that it would slip or turn unpredictably."""
        normal = self.objects[index].sorted_axes[0]
        for grasp in super().generate_free_grasps(index, approach):
            if not math.sin(_MAX_SKEW) < abs(grasp.pose.rotation[:, 0] @ normal) < math.cos(_MAX_SKEW):
                yield grasp

    def generate_best_grasps(self, index: int) -> Iterator[Grasp]:
        """Yield the best few accessible grasps of object `index` from each direction."""
        for approach in self.find_approaches(index):
            yield from itertools.islice(self.generate_accessible_grasps(index, approach), _MAX_GRASPS)


def _find_edge_approaches(planner: Planner, index: int) -> list[Array]:
    """Return reachable directions (3,) in or near the plane across the thinnest axis of object `index`.

    Those in the plane come first, and then those nearest to the gripper's current direction.
    """
    obj, cell = planner.objects[index], planner.cell
    normal, first_axis, second_axis = obj.sorted_axes
    if len(points := _find_exposed_points(obj, normal, planner.model.table)) == 0:
        return []
    angles = np.arange(_HEADING_COUNT) * 2 * math.pi / _HEADING_COUNT
    directions = np.outer(np.cos(angles), first_axis) + np.outer(np.sin(angles), second_axis)
    approaches = []
    for tilt, direction in itertools.product(
        _TILTS, directions[(-directions @ planner.state.tool.approach).argsort()]
    ):
        approach = math.cos(tilt) * direction + math.sin(tilt) * normal
        rotation = make_tool_rotation(approach, math.cos(tilt) * normal - math.sin(tilt) * direction)
        positions = (points[(points @ direction).argmin()], points.mean(axis=0))
        wrist_height = positions[1][2] - cell.wrist.gripper_length * approach[2]
        if wrist_height > 0 and any(
            cell.is_reachable(ToolPose(position, rotation)) for position in positions
        ):
            approaches.append(approach)
    return approaches


def _find_exposed_points(obj: PlanningObject, normal: Array, table: Box | None) -> Array:
    """Return the points (N, 3) of `obj` at which the table leaves room for a finger on both sides along `normal`."""
    points, down = obj.sparse_points, -normal if normal[2] > 0 else normal
    finger_positions = points + np.outer((points @ down).max() - points @ down + FINGER_SIZE[0], down)
    is_exposed = finger_positions[:, 2] > 0
    if table:
        is_exposed |= ~table.contains_points(
            np.insert(finger_positions[:, :2], 2, table.center[2], axis=1), 1e-9
        )
    return np.asarray(points[is_exposed])
