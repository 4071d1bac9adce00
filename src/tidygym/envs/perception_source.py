"""The `PerceptionSource` protocol and its ground-truth implementation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from tidygym.geometry import CORNER_SIGNS, Array, Box, make_transform, transform_points
from tidygym.goal import At, Goal, Seated, WorldState, get_current_scene
from tidygym.mesh import is_graspable
from tidygym.shape import Shape

_MAX_GROUP_DISPLACEMENT = 0.03
"""A book displaced by this distance (m) from its initial position no longer belongs to its group."""


class PerceptionSource(Protocol):
    """Perception results in the world frame. Groups and moves refer to objects by their index in `get_objects`."""

    def get_volumes(self) -> Sequence[tuple[Box, float]]:
        """Return (box, score) for each storage volume."""
        ...

    def get_objects(self) -> Sequence[tuple[Box, float, str, Array]]:
        """Return (box, score, category, centroid of the grasp region) for each object."""
        ...

    def get_groups(self) -> Sequence[tuple[str, Sequence[int]]]:
        """Return (pattern, object indices) for each group of books."""
        ...

    def get_moves(self) -> Sequence[tuple[int, str, int, Array]]:
        """Return (object index, relation, support index or -1, target centre) for each remaining move."""
        ...


@dataclass(frozen=True, eq=False)
class GroundTruthSource:
    """Implements `PerceptionSource` from the simulator's state, including occluded and out-of-view objects."""

    world: WorldState
    goal: Goal

    def get_volumes(self) -> Sequence[tuple[Box, float]]:
        return [(box, 1.0) for box in get_current_scene(self.world).volumes]

    def get_objects(self) -> Sequence[tuple[Box, float, str, Array]]:
        shapes = [body.shape for body in self.world.scene.objects]
        return [
            (
                _compute_upright_box(shape, pose),
                1.0,
                shape.category,
                transform_points(pose, _compute_grasp_centroid(shape)),
            )
            for shape, pose in zip(shapes, self.world.poses, strict=True)
        ]

    def get_groups(self) -> Sequence[tuple[str, Sequence[int]]]:
        world = self.world
        is_unmoved = (
            np.linalg.norm(world.poses[:, :3, 3] - world.scene.poses[:, :3, 3], axis=1)
            < _MAX_GROUP_DISPLACEMENT
        )
        groups = [
            (pattern, [index for index in members if is_unmoved[index]])
            for pattern, members in world.scene.groups
        ]
        return [group for group in groups if len(group[1]) > 1]

    def get_moves(self) -> Sequence[tuple[int, str, int, Array]]:
        moves, objects, target_poses = [], self.world.scene.objects, self.goal.target_poses
        for condition in self.goal.conditions:
            if (
                isinstance(condition, At | Seated)
                and target_poses is not None
                and not condition.is_satisfied(self.world)
            ):
                support_index = condition.support_index if isinstance(condition, Seated) else -1
                surface = objects[support_index].shape.support_surface if support_index >= 0 else None
                target_position = _compute_upright_box(
                    objects[condition.object_index].shape, target_poses[condition.object_index]
                ).center
                moves.append(
                    (
                        condition.object_index,
                        surface.relation if surface else "to",
                        support_index,
                        target_position,
                    )
                )
        return moves


def _compute_upright_box(shape: Shape, pose: Array) -> Box:
    """Return the upright box of `shape` at `pose`, aligned with its longest horizontal side, with |yaw| <= 90°."""
    axis = pose[:2, (np.hypot(*pose[:2, :3]) * shape.size).argmax()]
    rotation = make_transform(yaw=np.arctan(axis[1] / (axis[0] or 1e-12)))
    corners = transform_points(rotation.T @ pose, shape.bounds.mean(axis=0) + CORNER_SIGNS * shape.size / 2)
    return Box.from_bounds(corners.min(axis=0), corners.max(axis=0)).apply_transform(rotation)


@lru_cache(maxsize=128)
def _compute_grasp_centroid(shape: Shape) -> Array:
    points, affordances = shape.surface_samples
    graspable = is_graspable(affordances)
    return (points[graspable] if graspable.any() else points).mean(axis=0)
