"""Perception-mode observations: detections or ground truth, packed into fixed-shape padded arrays."""

from collections.abc import Sequence

import numpy as np

from tidygym.assets.books import PATTERNS
from tidygym.envs.perception_source import GroundTruthSource, PerceptionSource
from tidygym.envs.row_encoding import (
    MAX_ABS_VALUE,
    MAX_VOLUMES,
    compute_sort_distance,
    encode_box,
    encode_category,
)
from tidygym.envs.sim_camera import SimCamera
from tidygym.envs.task import Task
from tidygym.geometry import Array, Box
from tidygym.goal import Goal
from tidygym.physics.world import World

PERCEPTION_SOURCES = ("detected", "truth")
MOVE_RELATIONS = ("to", "on", "in", "aside")
_MAX_GROUPS = 4


def get_perception_shapes(task: Task) -> dict[str, tuple[int, int]]:
    """Return the shape of each array in `task.perception_keys`. `NAME_mask` marks the valid rows."""
    max_objects = task.max_objects
    shapes = {
        "volumes": (MAX_VOLUMES, 8),
        "objects": (max_objects + 2, 12),
        "groups": (_MAX_GROUPS, 8),
        "moves": (max_objects + 2, 6),
    }
    return {name: shapes[name] for name in task.perception_keys}


class PerceptionObserver:
    """Builds the perception arrays of one episode, from ground truth if `camera` is None."""

    def __init__(self, task: Task, world: World, goal: Goal, camera: SimCamera | None) -> None:
        self._shapes, self._world, self._goal, self._camera = get_perception_shapes(task), world, goal, camera
        self._stream = None
        if camera and self._shapes:
            from tidygym.envs.detector_source import DetectorStream  # slow to import

            has_goal_image = "moves" in self._shapes
            goal_frame = (
                camera.measure_frame(camera.render_view(goal.target_poses)) if has_goal_image else None
            )
            self._stream = DetectorStream(world.cell, goal_frame)
        self._cache_keys: tuple[object, ...] = ()

    def __call__(self) -> dict[str, Array]:
        world = self._world
        source: PerceptionSource
        if self._stream and self._camera:
            source = self._stream.process_frame(self._camera.capture(), world.joint_positions)
            cache_keys: tuple[object, ...] = (source,)
        else:
            source = GroundTruthSource(world, self._goal)
            cache_keys = (world.poses, world.fixture_joint_positions)
        if list(map(id, cache_keys)) != list(map(id, self._cache_keys)):
            self._cache_keys, self._arrays = cache_keys, self._pack_arrays(source)
        return {name: array.copy() for name, array in self._arrays.items()}

    def _pack_arrays(self, source: PerceptionSource) -> dict[str, Array]:
        observation = {}
        for name, shape in self._shapes.items():
            rows = _ROW_ENCODERS[name](source)[: shape[0]]
            if name == "moves":  # a move refers to object rows, which may have been truncated
                rows = [row for row in rows if max(row[0], row[2]) < self._shapes["objects"][0]]
            observation[name] = np.zeros(shape, np.float32)
            observation[name][: len(rows)] = np.reshape(rows, (-1, shape[1])).clip(
                -MAX_ABS_VALUE, MAX_ABS_VALUE
            )
            observation[f"{name}_mask"] = (np.arange(shape[0]) < len(rows)).astype(np.float32)
        return observation


def _encode_volumes(source: PerceptionSource) -> list[Sequence[float]]:
    sorted_volumes = sorted(
        source.get_volumes(),
        key=lambda volume: compute_sort_distance(volume[0].center[0], volume[0].bottom_z),
    )
    return [(*encode_box(box), score) for box, score in sorted_volumes]


def _encode_objects(source: PerceptionSource) -> list[Sequence[float]]:
    return [
        (*encode_box(box), score, encode_category(category), *grasp_point)
        for box, score, category, grasp_point in source.get_objects()
    ]


def _encode_groups(source: PerceptionSource) -> list[Sequence[float]]:
    object_bounds = [box.bounds for box, *_ in source.get_objects()]
    rows: list[Sequence[float]] = []
    for pattern, members in source.get_groups():
        corners = np.concatenate([object_bounds[index] for index in members])
        box = Box.from_bounds(corners.min(axis=0), corners.max(axis=0))
        rows.append((*box.center, *box.size, PATTERNS.index(pattern), len(members)))
    return rows


def _encode_moves(source: PerceptionSource) -> list[Sequence[float]]:
    return [
        (index, MOVE_RELATIONS.index(relation), target, *target_position)
        for index, relation, target, target_position in source.get_moves()
    ]


_ROW_ENCODERS = {
    "volumes": _encode_volumes,
    "objects": _encode_objects,
    "groups": _encode_groups,
    "moves": _encode_moves,
}
