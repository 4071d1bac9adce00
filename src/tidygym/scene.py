"""Immutable scene descriptions, which the physics engine and the renderer consume independently."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from tidygym.articulation import Joint, compute_link_transforms
from tidygym.errors import InputError, check_range
from tidygym.geometry import Array, Box, Vector, convert_poses_to_matrices, invert_transform, transform_points
from tidygym.shape import Link, Shape
from tidygym.texture import Texture

DEFAULT_FRICTION = 0.6
_DEFAULT_RESTITUTION = 0.2
"""An estimate for filled containers and cartons, whose contents absorb most of an impact."""
MAX_RESTITUTION = 0.8
"""The engine's penetration recovery adds up to 0.2, so a higher coefficient would add energy."""
_DEFAULT_ROLLING_RESISTANCE = 0.0005
"""Metres. The lowest lever arm in table 7.22 of LUST's CDA3000 Engineering Guide: steel on steel."""
_MAX_ROLLING_RESISTANCE = 0.035
"""Metres. The highest in that table: rubber on concrete."""
_DISPLACED_SCENES: WeakKeyDictionary[Scene, Scene] = WeakKeyDictionary()
"""The latest result of `Scene.with_joint_positions` for each scene."""


@dataclass(frozen=True, eq=False)
class Body:
    """A shape at `pose` (`world_from_body`).

    A contact has the product of its two bodies' `friction`, and the geometric mean of their `restitution`.
    `rolling_resistance` is the torque that opposes an object's rolling divided by the normal force, in metres, on a
    body of `DEFAULT_FRICTION`. It is proportional to that body's friction.
    """

    shape: Shape
    pose: Array
    friction: float = math.nan
    """Defaults to that of `shape`, or else to `DEFAULT_FRICTION`."""
    mass_scale: float = 1.0
    restitution: float = _DEFAULT_RESTITUTION
    rolling_resistance: float = _DEFAULT_ROLLING_RESISTANCE
    joint_positions: tuple[float, ...] = ()
    """The initial position of each of `shape.links`. Empty means closed."""

    def __post_init__(self) -> None:
        if math.isnan(self.friction):
            object.__setattr__(self, "friction", self.shape.friction or DEFAULT_FRICTION)
        check_range("Body.restitution", self.restitution, 0, MAX_RESTITUTION)
        check_range("Body.rolling_resistance in metres", self.rolling_resistance, 0, _MAX_ROLLING_RESISTANCE)
        if self.joint_positions and len(self.joint_positions) != len(self.shape.links):
            raise InputError(
                f"Body.joint_positions has {len(self.joint_positions)} entries, but {self.shape.name} has "
                f"{len(self.shape.links)} joints"
            )

    @cached_property
    def link_bodies(self) -> list[Body]:
        """Each of `shape.links` as a rigid body, at `joint_positions`."""
        joints = [link.joint for link in self.shape.links]
        transforms = compute_link_transforms(joints, self.joint_positions or [0.0] * len(joints))
        return [
            replace(self, shape=link.shape, pose=self.pose @ transform, joint_positions=())
            for link, transform in zip(self.shape.links, transforms, strict=True)
        ]

    @property
    def volumes(self) -> list[Box]:
        """Storage volumes in the world frame: those of the base, then those of each link."""
        parts = (self, *self.link_bodies) if self.shape.links else (self,)
        return [volume.apply_transform(part.pose) for part in parts for volume in part.shape.volumes]

    def compute_collision_boxes(self) -> tuple[Array, Array]:
        """Return the world poses (K, 4, 4) and half extents (K, 3) of boxes that cover the base."""
        primitives = self.shape.collision_primitives
        hull_boxes = [Box.from_bounds(hull.min(axis=0), hull.max(axis=0)) for hull in self.shape.hulls]
        poses = np.concatenate([convert_poses_to_matrices(primitives), *([box.pose] for box in hull_boxes)])
        return self.pose @ poses, np.vstack([primitives[:, 7:10], *(box.size / 2 for box in hull_boxes)])

    @property
    def collision_points(self) -> Array:
        """`Shape.collision_points` in the world frame."""
        return transform_points(self.pose, self.shape.collision_points)


@dataclass(frozen=True)
class Light:
    """A directional light, with `direction` pointing towards it, plus ambient light. `tint` colours both.

    `angular_radius` is the light's apparent size in radians, which softens its shadows. `variation` is the fraction
    by which the light gets brighter and darker across a room.
    """

    direction: tuple[float, float, float] = (-0.15, -0.5, 0.85)
    intensity: float = 0.5
    ambient: float = 0.4
    tint: tuple[float, float, float] = (1.0, 1.0, 1.0)
    angular_radius: float = 0.2
    variation: float = 0.25

    def randomise_parameters(self, rng: np.random.Generator, magnitude: float = 1.0) -> Light:
        """Return a perturbed copy. `magnitude` 0 changes nothing, and 1 covers plausible indoor lighting."""
        direction = self.direction + magnitude * rng.uniform(-1, 1, 3) * (1.1, 1.1, 0.5)
        x, y, z = (direction / np.linalg.norm(direction)).tolist()
        intensity_scale, ambient_scale = 1 + magnitude * rng.uniform(-0.5, 0.4, 2)
        red_shift, green_shift = magnitude * rng.uniform(-1, 1, 2) * (0.14, 0.04)
        return Light(
            (x, y, z),
            self.intensity * intensity_scale,
            self.ambient * ambient_scale,
            (1 + red_shift, 1 + green_shift, 1 - red_shift),
            self.angular_radius / intensity_scale**2,  # a brighter light is also harder
            self.variation * intensity_scale / ambient_scale,
        )


@dataclass(frozen=True)
class Decoration:
    """The appearance of the room round a task. `seed` selects its furniture and materials.

    Each image, if given, covers the floor, the walls or the scene's furniture.
    """

    seed: int = 12
    floor_image: Texture | None = None
    wall_image: Texture | None = None
    furniture_image: Texture | None = None


@dataclass(frozen=True, eq=False)
class Scene:
    """Fixed `fixtures` and dynamic `objects`. Goals and labels refer to an object by its index.

    They refer to a door or a drawer by its index among the links of all fixtures, in order.
    """

    fixtures: Sequence[Body]
    objects: Sequence[Body]
    world_from_camera: Array
    light: Light = Light()
    groups: Sequence[tuple[str, Sequence[int]]] = ()
    """The patterns of the initial arrangement, each with the indices of its objects."""
    decoration: Decoration = Decoration()

    @property
    def volumes(self) -> list[Box]:
        return [volume for body in self.fixtures for volume in body.volumes]

    @cached_property
    def links(self) -> list[Link]:
        """The doors and drawers of all fixtures."""
        return [link for body in self.fixtures for link in body.shape.links]

    @cached_property
    def link_bodies(self) -> list[Body]:
        """Each of `links` as a rigid body."""
        return [part for body in self.fixtures if body.shape.links for part in body.link_bodies]

    @cached_property
    def joint_positions(self) -> Array:
        """The position (L,) of each link's joint."""
        position_sets = (body.joint_positions or [0.0] * len(body.shape.links) for body in self.fixtures)
        return np.array([position for positions in position_sets for position in positions], float)

    @cached_property
    def joints(self) -> list[Joint]:
        """Each link's joint in the world frame, with its parent at the current position and no `parent_index`."""
        return [
            replace(link.joint, parent_index=-1).apply_transform(part.pose)
            for link, part in zip(self.links, self.link_bodies, strict=True)
        ]

    @cached_property
    def link_radii(self) -> list[float]:
        """For each link, the longest path of any of its points per unit of joint position."""
        return [
            float(np.linalg.norm(joint.compute_velocity(body.collision_points), axis=-1).max(initial=0))
            for joint, body in zip(self.joints, self.link_bodies, strict=True)
        ]

    @cached_property
    def access_joint_indices(self) -> list[tuple[int, ...]]:
        """For each of `volumes`, the indices of the joints that open it. They include that of a drawer itself."""
        index_sets, offset = [], 0
        for body in self.fixtures:
            links = body.shape.links
            indices = {link.joint.name: offset + index for index, link in enumerate(links)}
            for shape, own_names in ((body.shape, ()), *((link.shape, (link.joint.name,)) for link in links)):
                for names in shape.access_joints or [()] * len(shape.volumes):
                    index_sets.append(tuple(dict.fromkeys(indices[name] for name in (*names, *own_names))))
            offset += len(links)
        return index_sets

    @cached_property
    def enclosed_volumes(self) -> list[Box]:
        """Those of `volumes` that are behind a door or in a drawer."""
        return [box for box, joints in zip(self.volumes, self.access_joint_indices, strict=True) if joints]

    def with_joint_positions(self, positions: Vector) -> Scene:
        """Return this scene with the links at `positions` (L,). The objects stay where they are."""
        if np.array_equal(positions, self.joint_positions):
            return self
        # Each step of an environment asks several times for the same positions.
        if (cached := _DISPLACED_SCENES.get(self)) and np.array_equal(positions, cached.joint_positions):
            return cached
        position_sets = np.split(positions, np.cumsum([len(body.shape.links) for body in self.fixtures]))
        fixtures = [
            replace(body, joint_positions=tuple(values.tolist())) if body.shape.links else body
            for body, values in zip(self.fixtures, position_sets, strict=False)
        ]
        scene = _DISPLACED_SCENES[self] = replace(self, fixtures=fixtures)
        return scene

    def compute_carrier_motions(self, points: Array, joint_positions: Vector) -> Array:
        """Return the motion (N, 4, 4) of each of `points` (N, 3) when the links move to `joint_positions` (L,).

        A point moves with the link whose storage volume contains it. Any other point stays.
        """
        motions = np.tile(np.eye(4), (len(points), 1, 1))
        moved_links = self.with_joint_positions(joint_positions).link_bodies
        for link, moved_link in zip(self.link_bodies, moved_links, strict=True):
            for volume in link.volumes:
                motions[volume.contains_points(points)] = moved_link.pose @ invert_transform(link.pose)
        return motions

    def compute_furniture_boxes(self, excluded_link_index: int = -1) -> tuple[Array, Array]:
        """Return the poses (K, 4, 4) and half extents (K, 3) of boxes that cover all fixtures but table and floor."""
        parts = [body for body in self.fixtures if body.shape.category != "stage"]
        parts += [body for index, body in enumerate(self.link_bodies) if index != excluded_link_index]
        poses, half_extents = zip(
            (np.empty((0, 4, 4)), np.empty((0, 3))),
            *(part.compute_collision_boxes() for part in parts),
            strict=True,
        )
        return np.concatenate(poses), np.concatenate(half_extents)

    @cached_property
    def poses(self) -> Array:
        """`world_from_body` (N, 4, 4) of the objects."""
        return np.array([body.pose for body in self.objects]).reshape(-1, 4, 4)
