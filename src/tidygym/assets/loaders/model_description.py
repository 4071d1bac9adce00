"""`Model`, the result of the URDF, MJCF and SDF readers: links and joints, all in the model's frame."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tidygym.articulation import Joint
from tidygym.geometry import Array, transform_points
from tidygym.mesh import Mesh
from tidygym.shape import FRICTION_RANGE

MAX_LINK_COUNT, MAX_JOINT_COUNT, MAX_GEOMETRY_COUNT = 256, 128, 2000
"""The limits of a model, which allow for a whole kitchen. Fixed joints do not count."""
MAX_INCLUDE_COUNT = 64

type GeometryKind = Literal["box", "cylinder", "capsule", "ellipsoid", "mesh"]


@dataclass(frozen=True, eq=False)
class Geometry:
    """A visual or collision element. `mesh` is in the model's frame.

    Unless `kind` is "mesh", it is a primitive at `pose` (4, 4), whose `half_extents` (3,) include a capsule's caps.
    """

    mesh: Mesh
    kind: GeometryKind = "mesh"
    pose: Array = field(default_factory=lambda: np.eye(4))
    half_extents: Array = field(default_factory=lambda: np.zeros(3))

    def apply_transform(self, a_from_b: Array, scale: float = 1.0) -> Geometry:
        pose = self.pose.copy()
        pose[:3, 3] *= scale
        return Geometry(
            self.mesh.apply_transform(a_from_b, scale), self.kind, a_from_b @ pose, self.half_extents * scale
        )


@dataclass(frozen=True, eq=False)
class Inertial:
    """`mass` in kg, its `center` (3,), and the inertia tensor about that per unit mass (3, 3) in m²."""

    mass: float
    center: Array
    unit_inertia: Array

    def apply_transform(self, a_from_b: Array, scale: float = 1.0) -> Inertial:
        rotation = a_from_b[:3, :3] * scale
        return Inertial(
            self.mass,
            transform_points(a_from_b, self.center * scale),
            rotation @ self.unit_inertia @ rotation.T,
        )


@dataclass(frozen=True, eq=False)
class RigidPart:
    """The elements of one link, or of several that fixed joints connect. `frictions` are those that they declare."""

    visuals: tuple[Geometry, ...] = ()
    collisions: tuple[Geometry, ...] = ()
    inertials: tuple[Inertial, ...] = ()
    frictions: tuple[float, ...] = ()

    def __add__(self, other: RigidPart) -> RigidPart:
        return RigidPart(
            self.visuals + other.visuals,
            self.collisions + other.collisions,
            self.inertials + other.inertials,
            self.frictions + other.frictions,
        )

    @property
    def solid_elements(self) -> tuple[Geometry, ...]:
        """`collisions`, or `visuals` if there are none."""
        return self.collisions or self.visuals

    def build_mesh(self) -> Mesh:
        return _merge_meshes(self.visuals)

    def build_solid_mesh(self) -> Mesh:
        return _merge_meshes(self.solid_elements)

    def compute_friction(self) -> float | None:
        """Return the mean of `frictions`, clamped to `FRICTION_RANGE`, or None if there are none."""
        return float(np.clip(np.mean(self.frictions), *FRICTION_RANGE)) if self.frictions else None

    def combine_inertials(self) -> Inertial | None:
        if not self.inertials:
            return None
        masses = np.array([inertial.mass for inertial in self.inertials])
        centers = np.array([inertial.center for inertial in self.inertials])
        weights = masses / masses.sum()
        offsets = centers - weights @ centers
        covariance = (offsets.T * weights) @ offsets
        own_inertia = np.tensordot(weights, [inertial.unit_inertia for inertial in self.inertials], 1)
        return Inertial(
            float(masses.sum()), weights @ centers, own_inertia + covariance.trace() * np.eye(3) - covariance
        )

    def apply_transform(self, a_from_b: Array, scale: float = 1.0) -> RigidPart:
        return RigidPart(
            tuple(geometry.apply_transform(a_from_b, scale) for geometry in self.visuals),
            tuple(geometry.apply_transform(a_from_b, scale) for geometry in self.collisions),
            tuple(inertial.apply_transform(a_from_b, scale) for inertial in self.inertials),
            self.frictions,
        )


@dataclass(frozen=True, eq=False)
class Model:
    """`parts` has the base, then the part that each of `joints` moves, with all joints at position 0.

    That may be outside a joint's limits, and need not be closed. `joint_offsets` has its value in the file's terms.
    """

    parts: tuple[RigidPart, ...]
    joints: tuple[Joint, ...] = ()
    joint_offsets: tuple[float, ...] = ()

    def merge_parts(self) -> RigidPart:
        return sum(self.parts, RigidPart())

    def apply_transform(self, a_from_b: Array, scale: float = 1.0) -> Model:
        """Return a copy scaled by `scale` about the origin, then transformed by `a_from_b`. Masses are kept."""
        return Model(
            tuple(part.apply_transform(a_from_b, scale) for part in self.parts),
            tuple(_transform_joint(joint, a_from_b, scale) for joint in self.joints),
            tuple(
                offset * (scale if joint.type == "prismatic" else 1.0)
                for joint, offset in zip(self.joints, self.joint_offsets, strict=True)
            ),
        )

    def move_joint(self, joint_index: int, position: float) -> Model:
        """Return the model in which position 0 of that joint is what `position` is in this one."""
        joint = self.joints[joint_index]
        motion, parts, joints = joint.compute_transform(position), list(self.parts), list(self.joints)
        for index in self.find_subtree(joint_index):
            parts[index + 1] = parts[index + 1].apply_transform(motion)
            joints[index] = _transform_joint(joints[index], motion, 1.0)
        joints[joint_index] = replace(joint, limits=(joint.limits[0] - position, joint.limits[1] - position))
        offsets = [
            offset + position * (index == joint_index) for index, offset in enumerate(self.joint_offsets)
        ]
        return Model(tuple(parts), tuple(joints), tuple(offsets))

    def find_subtree(self, joint_index: int) -> list[int]:
        """Return `joint_index` and the indices of all joints that it carries."""
        indices = [joint_index]
        for index, joint in enumerate(self.joints):
            if joint.parent_index in indices:
                indices.append(index)
        return indices


def _merge_meshes(elements: tuple[Geometry, ...]) -> Mesh:
    """Return the union of `elements`, which share one source."""
    if not elements:
        vertices = np.empty((0, 3), np.float32)
        return Mesh(vertices, vertices, np.empty((0, 3), np.int32), np.empty((0, 6), np.uint8))
    return replace(Mesh.from_meshes([element.mesh for element in elements]), source=elements[0].mesh.source)


def _transform_joint(joint: Joint, a_from_b: Array, scale: float) -> Joint:
    low, high = np.multiply(joint.limits, scale if joint.type == "prismatic" else 1.0).tolist()
    return replace(joint, origin=joint.origin * scale, limits=(low, high)).apply_transform(a_from_b)
