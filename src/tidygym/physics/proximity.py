"""Conservative prediction, from bounding boxes, of what the tool and its load can touch during one step."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numba import njit

from tidygym.articulation import compute_link_transforms
from tidygym.cell import Cell
from tidygym.geometry import Array, convert_poses_to_matrices
from tidygym.physics.solver import STEP_SECONDS
from tidygym.scene import Body, Scene
from tidygym.shape import Shape

DISTANT, NEAR_TOOL, NEAR_FINGER, BETWEEN_FINGERS = range(4)
"""An object's proximity: whether no part of the tool, another part, one finger or both fingers can touch it."""
_MARGIN = 0.002
"""Metres. It covers the collision margins of two hulls."""
_MAX_RESTING_OVERLAP = 0.0015
"""Metres. Boxes that overlap by less than this along an axis can collide only by approaching along it."""
_BOX_CACHE: WeakKeyDictionary[Shape, Array] = WeakKeyDictionary()


class ContactForecast(NamedTuple):
    """Each object's proximity, and a bound of the tool's speed in m/s.

    `is_near_fixture` is whether the tool can touch a fixture. `load_impact_speed` bounds the speed at which an object
    between the fingers can hit a fixture or another object.
    """

    proximities: list[int]
    tool_speed: float
    is_near_fixture: bool
    load_impact_speed: float


class Proximity:
    """Bounding boxes of a cell's tool and of a scene's bodies."""

    def __init__(self, cell: Cell, scene: Scene) -> None:
        self._wrist_joints, self._tool_boxes = cell.wrist.packed_joints, _pack_tool_boxes(cell)
        self._fixtures = scene.fixtures
        bounds = np.array([body.shape.bounds for body in scene.objects]).reshape(-1, 2, 3)
        self._object_boxes = np.hstack([bounds[:, 0] + bounds[:, 1], bounds[:, 1] - bounds[:, 0]]) / 2
        self._base_bounds = [_compute_solid_bounds(body.shape, body.pose) for body in scene.fixtures]
        self._buffer = np.zeros(len(scene.objects), int)
        self._fixture_joint_positions: Array | None = None

    def update_links(self, fixture_joint_positions: Array) -> None:
        """Move the boxes of the fixtures' links to `fixture_joint_positions` (L,), if that is a new array."""
        if fixture_joint_positions is self._fixture_joint_positions:
            return
        self._fixture_joint_positions = fixture_joint_positions
        link_bounds = _compute_link_bounds(self._fixtures, fixture_joint_positions)
        self._fixture_bounds = np.concatenate([np.empty((0, 6)), *self._base_bounds, *link_bounds])

    def predict_contacts(
        self, link_poses: Array, joint_positions: Array, velocities: Array, targets: Array, poses: Array
    ) -> ContactForecast:
        """Predict the contacts of a step in which the joints go from `velocities` (J,) towards `targets` (J,)."""
        boxes = self._wrist_joints, self._tool_boxes, self._object_boxes, self._fixture_bounds
        summary = _predict_contacts(
            *boxes, link_poses, joint_positions, velocities, targets, poses, self._buffer
        )
        return ContactForecast(self._buffer.tolist(), *summary)


@lru_cache(maxsize=16)
def _pack_tool_boxes(cell: Cell) -> Array:
    """Return each box's centre, half extents and link index (B, 7), with the closed fingers first."""
    rows = [
        (*box[:3], *box[3:] / 2, index)
        for index, boxes in reversed(list(enumerate(cell.compute_link_boxes(0.0))))
        for box in boxes
    ]
    return np.array(rows)


def _compute_link_bounds(fixtures: Sequence[Body], joint_positions: Array) -> list[Array]:
    bounds, start = [], 0
    for body in fixtures:
        if links := body.shape.links:
            positions, start = joint_positions[start : start + len(links)], start + len(links)
            poses = body.pose @ compute_link_transforms([link.joint for link in links], positions)
            bounds += [
                _compute_solid_bounds(link.shape, pose) for link, pose in zip(links, poses, strict=True)
            ]
    return bounds


def _compute_solid_bounds(shape: Shape, pose: Array) -> Array:
    """Return the centres and half extents (K, 6) of world-aligned boxes around the solids of `shape` at `pose`."""
    if shape not in _BOX_CACHE:
        primitives = shape.collision_primitives
        rotations = np.abs(convert_poses_to_matrices(primitives)[:, :3, :3])
        boxes = [np.hstack([primitives[:, :3], (rotations @ primitives[:, 7:10, None])[..., 0]])]
        boxes += [
            np.append(hull.max(0) + hull.min(0), np.ptp(hull, axis=0))[None] / 2 for hull in shape.hulls
        ]
        _BOX_CACHE[shape] = np.concatenate(boxes)
    return _transform_boxes(_BOX_CACHE[shape], np.ascontiguousarray(pose, float))


@njit(cache=True)
def _transform_boxes(boxes: Array, pose: Array) -> Array:
    bounds = np.empty((len(boxes), 6))
    for index in range(len(boxes)):
        _transform_box(boxes[index], pose, bounds[index])
    return bounds


@njit(cache=True, inline="always")
def _transform_box(box: Array, pose: Array, bounds: Array) -> None:
    """Write to `bounds` (6,) the world-aligned box around `box` at `pose`. Both are a centre and half extents."""
    for row in range(3):
        bounds[row], bounds[3 + row] = pose[row, 3], 0.0
        for k in range(3):
            bounds[row] += pose[row, k] * box[k]
            bounds[3 + row] += abs(pose[row, k]) * box[3 + k]


@njit(cache=True, inline="always")
def _has_overlap(first: Array, second: Array) -> bool:
    for k in range(3):  # noqa: SIM110
        if abs(first[k] - second[k]) > first[3 + k] + second[3 + k] + _MARGIN:
            return False
    return True


@njit(cache=True)
def _compute_joint_lines(wrist_joints: Array, link_poses: Array) -> Array:
    """Return the world axis and origin (K, 6) of each of `Wrist.packed_joints`."""
    lines = np.zeros((len(wrist_joints), 6))
    for joint in range(len(wrist_joints)):
        for row in range(3):
            lines[joint, 3 + row] = link_poses[joint, row, 3]
            for k in range(3):
                lines[joint, row] += link_poses[joint, row, k] * wrist_joints[joint, k]
                lines[joint, 3 + row] += link_poses[joint, row, k] * wrist_joints[joint, 3 + k]
    return lines


@njit(cache=True)
def _sweep_bounds(bounds: Array, joint_lines: Array, velocities: Array, targets: Array) -> float:
    """Grow `bounds` (6,) by one step's motion, and return a bound of their speed in m/s.

    They move with the platform and with the wrist joints `joint_lines` (K, 6), each a world axis and a point on it.
    """
    size = math.sqrt(bounds[3] ** 2 + bounds[4] ** 2 + bounds[5] ** 2)
    rotation_speed = squared_speed = 0.0
    for joint in range(len(joint_lines)):
        squared_distance = axial_distance = 0.0
        for k in range(3):
            offset = bounds[k] - joint_lines[joint, 3 + k]
            squared_distance += offset**2
            axial_distance += offset * joint_lines[joint, k]
        lever = size + math.sqrt(max(squared_distance - axial_distance**2, 0.0))
        rotation_speed += lever * max(abs(velocities[3 + joint]), abs(targets[3 + joint]))
    for k in range(3):
        low, high = min(velocities[k], targets[k], 0.0), max(velocities[k], targets[k], 0.0)
        bounds[k] += STEP_SECONDS * (low + high) / 2
        bounds[3 + k] += STEP_SECONDS * ((high - low) / 2 + rotation_speed)
        squared_speed += max(-low, high) ** 2
    return math.sqrt(squared_speed) + rotation_speed


@njit(cache=True)
def _predict_contacts(
    wrist_joints: Array,
    tool_boxes: Array,
    object_boxes: Array,
    fixture_bounds: Array,
    link_poses: Array,
    joint_positions: Array,
    velocities: Array,
    targets: Array,
    poses: Array,
    proximities: Array,
) -> tuple[float, bool, float]:
    """Fill `proximities` (N,), and return the other fields of `ContactForecast`."""
    object_bounds = np.empty((len(poses), 6))
    for i in range(len(poses)):
        proximities[i] = DISTANT
        _transform_box(object_boxes[i], poses[i], object_bounds[i])
    box, bounds, joint_lines = np.empty(6), np.empty(6), _compute_joint_lines(wrist_joints, link_poses)
    is_near_fixture, load_impact_speed, speed = False, 0.0, 0.0
    for index in range(len(tool_boxes)):
        for k in range(6):
            box[k] = tool_boxes[index, k]
        if index < 2:
            joint = len(targets) - 2 + index
            low, high = (
                min(velocities[joint], targets[joint], 0.0),
                max(velocities[joint], targets[joint], 0.0),
            )
            box[0] += (1 - 2 * index) * (joint_positions[joint] + STEP_SECONDS * (low + high) / 2)
            box[3] += STEP_SECONDS * (high - low) / 2
        link = int(tool_boxes[index, 6])
        _transform_box(box, link_poses[link], bounds)
        speed = max(speed, _sweep_bounds(bounds, joint_lines[:link], velocities, targets))
        for other in fixture_bounds:
            is_near_fixture |= _has_overlap(bounds, other)
        for i in range(len(poses)):
            if _has_overlap(bounds, object_bounds[i]):
                proximities[i] = max(proximities[i], NEAR_TOOL) + (index < 2)
    for i in range(len(poses)):
        if proximities[i] == BETWEEN_FINGERS:
            for k in range(6):
                bounds[k] = object_bounds[i, k]
            load_speed = _sweep_bounds(bounds, joint_lines, velocities, targets)
            for j in range(len(fixture_bounds) + len(poses)):
                other = (
                    fixture_bounds[j] if j < len(fixture_bounds) else object_bounds[j - len(fixture_bounds)]
                )
                if j != i + len(fixture_bounds) and _has_overlap(bounds, other):
                    approach_speed = _bound_approach_speed(object_bounds[i], bounds, other)
                    load_impact_speed = max(load_impact_speed, min(approach_speed, load_speed))
    return speed, is_near_fixture, load_impact_speed


@njit(cache=True, inline="always")
def _bound_approach_speed(bounds: Array, swept_bounds: Array, other: Array) -> float:
    """Return the least speed at which `bounds` approach `other` along an axis that separates them, or infinity."""
    speed = math.inf
    for k in range(3):
        direction = math.copysign(1.0, other[k] - bounds[k])
        if abs(other[k] - bounds[k]) - bounds[3 + k] - other[3 + k] > -_MAX_RESTING_OVERLAP:
            travel = direction * (swept_bounds[k] - bounds[k]) + swept_bounds[3 + k] - bounds[3 + k]
            speed = min(speed, travel / STEP_SECONDS)
    return speed
