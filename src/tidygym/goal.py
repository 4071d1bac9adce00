"""Declarative goals, from which the reward, the success test and the oracle's plan are derived."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from tidygym import placement
from tidygym.cell import Cell
from tidygym.errors import InputError
from tidygym.geometry import Array, Box, get_yaw, make_transform, make_unit_vector, transform_points
from tidygym.scene import Scene

PLACEMENT_TOLERANCE = 0.02
GOAL_TOLERANCE = 0.05
"""Success radius, in metres, of the tasks with a position goal. Fetch and panda-gym use the same value."""
JOINT_TOLERANCE = 0.01
"""Metres by which the edge of a closed door, or a closed drawer, may be open."""
VOLUME_TOLERANCE = 0.003
"""Metres by which a stowed object may extend beyond its volume."""
MIN_UPRIGHT_COSINE = math.cos(math.radians(30))
_CONTACT_TOLERANCE = 0.012
"""Maximum distance, in metres, between a support surface and the lowest point of an object that rests on it."""
_CONDITION_MEMBERS = ("object_index", "is_satisfied", "compute_distance", "sample_target_poses")
_YAW_DELTAS = (0.0, 0.8, -0.8, 1.57)
"""Radians. A position goal allows any yaw, so the object is rotated if that avoids a collision."""
_EXTRACTION_CLEARANCE = 0.025  # m between an extracted object and the furniture
_EXTRACTION_LIFT = 0.006  # m, so that an extracted object does not drag on its shelf


class WorldState(Protocol):
    """The ground-truth state. Of the agents, only the oracle may read it."""

    cell: Cell
    scene: Scene
    poses: Array
    """`world_from_body` (N, 4, 4) of the objects."""
    fixture_joint_positions: Array
    """The positions (L,) of the links of all fixtures, in scene order."""
    tip_position: Array

    def is_resting(self, index: int) -> bool: ...

    def is_touched(self, index: int) -> bool:
        """Return whether any robot link is in contact with object `index`."""
        ...

    def get_grasp_contacts(self, index: int) -> Array | None:
        """Return the contact points (2, 3) of the fingers on object `index`, or None unless both press on it."""
        ...


def get_current_scene(state: WorldState) -> Scene:
    """Return `state.scene` with its doors and drawers at their current positions."""
    scene = state.scene
    return scene.with_joint_positions(state.fixture_joint_positions) if scene.link_bodies else scene


class Condition(Protocol):
    """A requirement on one object. Success, the reward and the oracle's plan follow from these members."""

    @property
    def object_index(self) -> int:
        """The object that must be moved, or -1 for the tool."""
        ...

    def is_satisfied(self, state: WorldState) -> bool: ...

    def compute_distance(self, state: WorldState) -> float:
        """Return the remaining distance in metres, for the dense reward."""
        ...

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        """Return poses `world_from_body` (K, 4, 4) of the object that satisfy the condition, best first.

        The planner discards those that collide or are unreachable. It is fastest if equal rotations are consecutive.
        """
        ...


@dataclass(frozen=True, eq=False)
class ToolAt:
    """The fingertips are within `tolerance` of `position`."""

    position: Array
    tolerance: float = GOAL_TOLERANCE
    object_index: int = -1

    def compute_distance(self, state: WorldState) -> float:
        return math.dist(state.tip_position, self.position)

    def is_satisfied(self, state: WorldState) -> bool:
        return self.compute_distance(state) < self.tolerance

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        return state.cell.make_pose(self.position).matrix[None]


@dataclass(frozen=True, eq=False)
class At:
    """An object's centre of mass is within `tolerance` of `position`, which may be above the table."""

    object_index: int
    position: Array
    tolerance: float = PLACEMENT_TOLERANCE

    def compute_distance(self, state: WorldState) -> float:
        return math.dist(state.poses[self.object_index, :3, 3], self.position)

    def is_satisfied(self, state: WorldState) -> bool:
        return self.compute_distance(state) < self.tolerance

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        rotation = state.poses[self.object_index, :3, :3]
        points = get_collision_points(state, self.object_index)
        position = np.maximum(self.position, (-math.inf, -math.inf, -(points @ rotation[2]).min()))
        return placement.make_yawed_poses(rotation, position[None], _YAW_DELTAS)


@dataclass(frozen=True)
class Seated:
    """An object rests on object `support_index`, or in it if its support surface has a rim."""

    object_index: int
    support_index: int

    def compute_distance(self, state: WorldState) -> float:
        return math.dist(state.poses[self.object_index, :2, 3], state.poses[self.support_index, :2, 3])

    def is_satisfied(self, state: WorldState) -> bool:
        surface = state.scene.objects[self.support_index].shape.support_surface
        assert surface is not None
        object_pose, support_pose = state.poses[self.object_index], state.poses[self.support_index]
        x, y, z = (object_pose[:3, 3] - support_pose[:3, 3]) @ support_pose[:3, :3] - surface.center
        is_outside = (
            math.hypot(x, y) > surface.half_extents[0]
            if surface.is_round
            else abs(x) > surface.half_extents[0] or abs(y) > surface.half_extents[1]
        )
        if is_outside or z < 0:
            return False
        bottom_height = (
            z
            + (
                state.scene.objects[self.object_index].shape.collision_points
                @ (support_pose[:3, 2] @ object_pose[:3, :3])
            ).min()
        )
        return bool(-_CONTACT_TOLERANCE < bottom_height < max(_CONTACT_TOLERANCE, 0.5 * surface.rim_height))

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        """Return poses aligned with the support, then those with the current rotation."""
        surface = state.scene.objects[self.support_index].shape.support_surface
        assert surface is not None
        rotation, support_pose = state.poses[self.object_index, :3, :3], state.poses[self.support_index]
        rotations = placement.generate_parallel_rotations(rotation, get_yaw(support_pose))
        points = get_collision_points(state, self.object_index)
        return np.concatenate(
            [placement.generate_surface_poses(points, r, surface, support_pose) for r in rotations]
        )


@dataclass(frozen=True, eq=False)
class Stowed:
    """An object is entirely inside one of `volumes` and rests on its bottom face.

    `volumes` are given in the initial scene. One that is in a drawer moves with the drawer.
    """

    object_index: int
    volumes: Sequence[Box]

    def compute_current_volumes(self, state: WorldState) -> Sequence[Box]:
        if not state.scene.link_bodies:
            return self.volumes
        return _move_volumes(self, state.scene, state.fixture_joint_positions.tobytes())

    def compute_distance(self, state: WorldState) -> float:
        position = state.poses[self.object_index, :3, 3]
        volumes = self.compute_current_volumes(state)
        offsets = (
            np.maximum(np.abs((position - box.center) @ box.pose[:3, :3]) - box.size / 2, 0)
            for box in volumes
        )
        return min(math.hypot(*offset) for offset in offsets)

    def is_satisfied(self, state: WorldState) -> bool:
        pose = state.poses[self.object_index]
        for box in self.compute_current_volumes(state):
            if abs(pose[2, 3] - box.center[2]) < box.size[2] / 2 and box.contains_points(pose[:3, 3]):
                points = compute_world_points(state, self.object_index)
                return bool(
                    box.contains_points(points, VOLUME_TOLERANCE).all()
                    and points[:, 2].min() < box.bottom_z + _CONTACT_TOLERANCE
                )
        return False

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        """Return upright poses first, then those on the object's other stable faces."""
        rotation = state.poses[self.object_index, :3, :3]
        points = get_collision_points(state, self.object_index)
        faces, volumes = placement.find_stable_faces(points), self.compute_current_volumes(state)
        return placement.generate_storage_poses(points, rotation, faces, volumes, state.cell)


@lru_cache(maxsize=32)
def _move_volumes(condition: Stowed, scene: Scene, joint_position_bytes: bytes) -> list[Box]:
    """Each step asks for the volumes, but doors and drawers seldom move."""
    centers = np.reshape([box.center for box in condition.volumes], (-1, 3))
    motions = scene.compute_carrier_motions(centers, np.frombuffer(joint_position_bytes))
    return [box.apply_transform(motion) for box, motion in zip(condition.volumes, motions, strict=True)]


@dataclass(frozen=True)
class JointAt:
    """Joint `joint_index` of `Scene.joints` is at `position`, in metres or radians. The default means closed.

    No point of the door or drawer is farther than `tolerance` metres, along its path, from where it should be.
    """

    joint_index: int
    position: float = 0.0
    tolerance: float = JOINT_TOLERANCE
    object_index: int = -1

    def compute_distance(self, state: WorldState) -> float:
        error = abs(float(state.fixture_joint_positions[self.joint_index]) - self.position)
        return error * state.scene.link_radii[self.joint_index]

    def is_satisfied(self, state: WorldState) -> bool:
        return self.compute_distance(state) < self.tolerance

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        return np.empty((0, 4, 4))


@dataclass(frozen=True)
class Fetched:
    """The gripper holds an object whose points all have y <= `front_y`, in the world frame rotated by `yaw`."""

    object_index: int
    front_y: float
    yaw: float = 0.0

    def compute_distance(self, state: WorldState) -> float:
        max_y = (compute_world_points(state, self.object_index) @ self._inward_direction).max()
        return max(float(max_y) - self.front_y, 0.0)

    def is_satisfied(self, state: WorldState) -> bool:
        return self.compute_distance(state) == 0 and state.get_grasp_contacts(self.object_index) is not None

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        distance = self.compute_distance(state) + _EXTRACTION_CLEARANCE
        offset = (0, 0, _EXTRACTION_LIFT) - distance * self._inward_direction
        return np.array([make_transform(offset) @ state.poses[self.object_index]])

    @property
    def _inward_direction(self) -> Array:
        return make_unit_vector(self.yaw + math.pi / 2, 0.0)


def get_collision_points(state: WorldState, index: int) -> Array:
    """Return the collision points (N, 3) of object `index`, in its own frame."""
    return state.scene.objects[index].shape.collision_points


def compute_world_points(state: WorldState, index: int) -> Array:
    """Return the collision points (N, 3) of object `index`, in the world frame."""
    return transform_points(state.poses[index], get_collision_points(state, index))


@dataclass(frozen=True, eq=False)
class Goal:
    """A goal is satisfied when all `conditions` are, and no other object has been disturbed."""

    conditions: Sequence[Condition]
    require_release: bool = True
    """Whether the target objects must also be at rest and out of contact with the robot."""
    require_handle_grasp: bool = False
    """Whether the target objects must have been lifted, and never by anything but their grasp region."""
    target_poses: Array | None = None
    """Object poses (N, 4, 4) that satisfy the goal, for tasks that show it as an image."""
    loose_indices: Sequence[int] = ()
    """Other objects that may be moved, such as those of a pile that holds a target."""
    instruction: str = ""
    """This episode's goal in English. If it is empty, `Task.instruction` applies."""

    def __post_init__(self) -> None:
        for condition in self.conditions:
            if missing := [name for name in _CONDITION_MEMBERS if not hasattr(condition, name)]:
                raise InputError(
                    f"the goal condition {type(condition).__name__} lacks {', '.join(missing)}: "
                    "see tidygym.goal.Condition"
                )

    @property
    def is_continuing(self) -> bool:
        """Whether the goal is to hold the tool or one object at a position, until the episode is truncated."""
        return (
            not self.require_release
            and len(self.conditions) == 1
            and isinstance(self.conditions[0], At | ToolAt)
        )

    @property
    def target_indices(self) -> list[int]:
        """Indices of the objects that the conditions constrain."""
        return [condition.object_index for condition in self.conditions if condition.object_index >= 0]
