"""Boxes and lines that show a goal in the browser and in videos. Agents never see them."""

from dataclasses import dataclass

import numpy as np

from tidygym.cell import Cell
from tidygym.conditions import Within
from tidygym.geometry import Array, Box, transform_points
from tidygym.goal import At, Condition, Goal, Seated, Stowed, ToolAt, WorldState
from tidygym.render.overlay import Color
from tidygym.target_poses import sample_condition_poses

OBJECT_COLOR: Color = (0, 190, 255)
TARGET_COLOR: Color = (255, 0, 200)
_BOX_MARGIN = 0.005  # m around an object, so that its box does not hide it
GOAL_LEGEND = {"goal: object to move": OBJECT_COLOR, "goal: target": TARGET_COLOR}


@dataclass(frozen=True, eq=False)
class GoalMarkers:
    """World-frame boxes, with one colour each, and lines (N, 2, 3) from objects to their targets."""

    boxes: list[Box]
    colors: list[Color]
    lines: Array


def compute_goal_markers(goal: Goal, world: WorldState) -> GoalMarkers:
    """Return the markers of `goal` for the current poses. A line is omitted if there is a choice of targets."""
    object_boxes = [_compute_object_box(world, index) for index in goal.target_indices]
    target_boxes: dict[bytes, Box] = {}  # by position, because conditions share their storage volumes
    lines = []
    for condition in goal.conditions:
        targets = _compute_target_boxes(condition, world)
        target_boxes |= {np.append(box.center, box.size).tobytes(): box for box in targets}
        if (
            len(targets) == 1
            and targets[0].size[2]
            and condition.object_index >= 0
            and not condition.is_satisfied(world)
        ):
            lines.append((world.poses[condition.object_index, :3, 3], targets[0].center))
    return GoalMarkers(
        [*target_boxes.values(), *object_boxes],
        [TARGET_COLOR] * len(target_boxes) + [OBJECT_COLOR] * len(object_boxes),
        np.reshape(lines, (-1, 2, 3)),
    )


def _compute_target_boxes(condition: Condition, world: WorldState) -> list[Box]:
    """Return the region of a built-in condition, or else the object's box at its first target pose."""
    match condition:
        case At() | ToolAt():
            return [Box(condition.position, np.full(3, 2 * condition.tolerance))]
        case Within() if any(condition.size):
            return [Box(np.append(condition.center, 0.0), np.append(condition.size, 0.0))]
        case Seated():
            return [_compute_object_box(world, condition.support_index)]
        case Stowed():
            return _select_storage_markers(list(condition.compute_current_volumes(world)), world.cell)
    if condition.object_index < 0:
        return []
    poses = sample_condition_poses(condition, world)
    return [_compute_object_box(world, condition.object_index, pose) for pose in poses[:1]]


def _select_storage_markers(volumes: list[Box], cell: Cell) -> list[Box]:
    """Return a single volume whole. Of several, return only the floors at a height that `cell` can reach."""
    if len(volumes) == 1:
        return volumes
    floors = [Box(np.append(v.center[:2], v.bottom_z), np.append(v.size[:2], 0), v.yaw) for v in volumes]
    return [floor for floor in floors if -_BOX_MARGIN < floor.bottom_z < cell.target_box[1, 2]] or floors


def _compute_object_box(world: WorldState, index: int, pose: Array | None = None) -> Box:
    points = transform_points(
        world.poses[index] if pose is None else pose, world.scene.objects[index].shape.collision_points
    )
    return Box.from_bounds(points.min(axis=0) - _BOX_MARGIN, points.max(axis=0) + _BOX_MARGIN)
