"""Compute the collision geometry, storage volumes, access joints and front direction of a furniture model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tidygym.articulation import Joint
from tidygym.assets.loaders.annotation import Annotation, annotate_mesh
from tidygym.assets.loaders.cache import load_or_compute
from tidygym.assets.loaders.closed_positions import close_model
from tidygym.assets.loaders.collision_geometry import convert_box, convert_primitive
from tidygym.assets.loaders.link_solids import compute_link_solids
from tidygym.assets.loaders.model_description import Model, RigidPart
from tidygym.assets.loaders.storage_access import DIRECTIONS, UP_INDEX, cast_rays, trim_volume
from tidygym.assets.volumes import MIN_SIDE
from tidygym.geometry import Array, Box, make_transform, transform_points, wrap_angle
from tidygym.mesh import Mesh
from tidygym.shape import list_convex_parts, transform_primitives

_MIN_COVERED_FRACTION = 0.15
"""A link that covers less of a volume's opening merely overlaps its edge."""
_MIN_EXPOSED_FRACTION = 0.9
"""A volume that is this exposed at the top or the front needs no joint."""
_MIN_PARALLEL_COSINE = 0.99


@dataclass(frozen=True, eq=False)
class PartAnnotation:
    """Collision `primitives` (K, 11) and `hulls`, and for each of `volumes` the names of the joints that open it."""

    primitives: Array
    hulls: tuple[Array, ...] = ()
    volumes: tuple[Box, ...] = ()
    access_joints: tuple[tuple[str, ...], ...] = ()

    @cached_property
    def boxes(self) -> Array:
        """The minimum and maximum corners (N, 2, 3) of each primitive and hull."""
        point_sets = list_convex_parts(self.primitives, self.hulls)
        return np.reshape([(points.min(axis=0), points.max(axis=0)) for points in point_sets], (-1, 2, 3))

    def apply_transform(self, a_from_b: Array) -> PartAnnotation:
        return PartAnnotation(
            transform_primitives(a_from_b, self.primitives),
            tuple(transform_points(a_from_b, hull) for hull in self.hulls),
            tuple(volume.apply_transform(a_from_b) for volume in self.volumes),
            self.access_joints,
        )


@dataclass(frozen=True, eq=False)
class ModelAnnotation:
    """The closed `model`, and the annotation of each of its parts. `front_yaw` is counter-clockwise from +x."""

    model: Model
    parts: tuple[PartAnnotation, ...]
    front_yaw: float

    def apply_transform(self, a_from_b: Array, yaw: float) -> ModelAnnotation:
        """Return a copy in frame a. `a_from_b` rotates by `yaw` about z."""
        parts = tuple(part.apply_transform(a_from_b) for part in self.parts)
        return ModelAnnotation(self.model.apply_transform(a_from_b), parts, self.front_yaw + yaw)


def annotate_model(model: Model) -> ModelAnnotation:
    """Annotate `model`, which must be in metres with z up and may have any yaw."""
    elements = model.parts[0].solid_elements
    annotation = _annotate_cached(model.parts[0].build_solid_mesh())
    if all(element.kind != "mesh" for element in elements):
        primitives = list(map(convert_primitive, elements))
    else:
        primitives = list(map(convert_box, annotation.collision_boxes))
    volumes = tuple(annotation.volumes)
    base = PartAnnotation(np.array(primitives), (), volumes, ((),) * len(volumes))
    if not model.joints:
        return ModelAnnotation(model, (base,), annotation.front_yaw)
    yaw = wrap_angle(annotation.front_yaw, math.pi / 2)
    aligned = ModelAnnotation(close_model(model), (base,), annotation.front_yaw).apply_transform(
        make_transform(yaw=-yaw), -yaw
    )
    return _annotate_links(aligned).apply_transform(make_transform(yaw=yaw), yaw)


def _annotate_cached(mesh: Mesh) -> Annotation:
    """Return `annotate_mesh(mesh)`, through the disk cache.

    Row 0 of the cached array has the front yaw in column 6. Each other row is a box: centre, size, yaw, and 1 for a
    storage volume or 0 for a collision box.
    """

    def compute_rows(mesh: Mesh) -> Array:
        annotation = annotate_mesh(mesh)
        groups = ((annotation.volumes, 1), (annotation.collision_boxes, 0))
        rows = [(*box.center, *box.size, box.yaw, flag) for boxes, flag in groups for box in boxes]
        return np.array([(0,) * 6 + (annotation.front_yaw, 0), *rows])

    rows = load_or_compute(f"storage-3-{mesh.source.front_yaw if mesh.source else None}", mesh, compute_rows)
    volumes, boxes = (
        [Box(row[:3], row[3:6], row[6]) for row in rows[1:] if row[7] == flag] for flag in (1, 0)
    )
    return Annotation(volumes, float(rows[0, 6]), boxes)


def _annotate_links(annotation: ModelAnnotation) -> ModelAnnotation:
    """Return `annotation`, which is aligned with the axes and has only its base, with all parts."""
    model = annotation.model
    layout = _Layout(model, {0: annotation.parts[0]})
    # A sliding door protrudes equally at both limits. It is closed where it covers a volume.
    for index, joint in enumerate(model.joints):
        if joint.type == "prismatic" and not layout.is_used(index):
            moved_layout = layout.open_joint(index)
            layout = moved_layout if moved_layout.is_used(index) else layout
    scores = layout.score_sides()
    front_index = (
        int(scores.argmax()) if scores.any() else round(annotation.front_yaw / (math.pi / 2) + 1) % 4
    )
    parts = tuple(layout.annotate_part(index, front_index) for index in range(len(model.parts)))
    return ModelAnnotation(layout.model, parts, (front_index - 1) * math.pi / 2)


@dataclass(frozen=True, eq=False)
class _Volume:
    """The `bounds` (2, 3) of a volume of part `part_index`, and what its rays in each of `DIRECTIONS` hit.

    `coverage` (J, 5) is the fraction that only links block, for each link. `exposure` (5,) is the free fraction.
    """

    part_index: int
    bounds: Array
    coverage: Array
    exposure: Array


def _compute_pull_directions(joint: Joint) -> Array:
    """Return whether `joint` slides open along each of `DIRECTIONS` (5,). A lifted lid is not pulled."""
    cosines = DIRECTIONS @ (joint.axis * np.sign(joint.open_position) * (1, 1, 0))
    return (cosines > _MIN_PARALLEL_COSINE) & (joint.type == "prismatic")


class _Layout:
    """The parts of a closed, axis-aligned `model`, and the volumes that they leave free.

    `known_parts` has the annotation of the base, and those of other parts that need not be computed again.
    """

    def __init__(self, model: Model, known_parts: dict[int, PartAnnotation]) -> None:
        self.model = model
        self._parts = [
            known_parts.get(index) or self._annotate_link(index - 1, part)
            for index, part in enumerate(model.parts)
        ]
        self._boxes = np.concatenate([part.boxes for part in self._parts])
        self._box_part_indices = np.repeat(
            np.arange(len(self._parts)), [len(part.boxes) for part in self._parts]
        )
        self._pull_directions = np.array([_compute_pull_directions(joint) for joint in model.joints])
        self._volumes = [
            volume
            for index, part in enumerate(self._parts)
            for box in part.volumes
            if (volume := self._measure_volume(index, box.bounds))
        ]

    def open_joint(self, joint_index: int) -> _Layout:
        """Return the layout in which that joint is closed at what is its open position in this one."""
        moved_indices = {index + 1 for index in self.model.find_subtree(joint_index)}
        return _Layout(
            self.model.move_joint(joint_index, self.model.joints[joint_index].open_position),
            {index: part for index, part in enumerate(self._parts) if index not in moved_indices},
        )

    def _list_ancestors(self, joint_index: int) -> list[int]:
        """Return the indices of the joints from the base to `joint_index`, inclusive. It is -1 for the base."""
        if joint_index < 0:
            return []
        return [*self._list_ancestors(self.model.joints[joint_index].parent_index), joint_index]

    def _annotate_link(self, joint_index: int, part: RigidPart) -> PartAnnotation:
        primitives, hulls = compute_link_solids(part)
        joints = [self.model.joints[index] for index in self._list_ancestors(joint_index)]
        stays_level = all(j.type == "prismatic" or abs(j.axis[2]) > _MIN_PARALLEL_COSINE for j in joints)
        volumes = []
        if (
            part.solid_elements
            and stays_level
            and np.ptp((mesh := part.build_solid_mesh()).bounds, axis=0)[:2].min() > MIN_SIDE
        ):
            volumes = [
                box for box in _annotate_cached(mesh).volumes if box.bottom_z < mesh.bounds[1, 2] - 0.01
            ]
        return PartAnnotation(primitives, tuple(hulls), tuple(volumes))

    def _measure_volume(self, part_index: int, bounds: Array) -> _Volume | None:
        """Return the part of `bounds` that other parts leave free, or None if it is unusable."""
        obstacles = self._boxes[self._box_part_indices != part_index]
        if part_index and (joint := self.model.joints[part_index - 1]).type == "prismatic":
            # A drawer's contents must also pass under the rail at its opening.
            obstacles = obstacles + np.sort([np.zeros(3), -joint.open_position * joint.axis], axis=0)
        if (trimmed_bounds := trim_volume(bounds, obstacles)) is None:
            return None
        hits = cast_rays(trimmed_bounds, self._boxes, self._box_part_indices, len(self._parts))
        coverage = (hits[1:] & ~hits[0]).mean(axis=2) / np.maximum((~hits[0]).mean(axis=1), 0.5)
        coverage[coverage < _MIN_COVERED_FRACTION] = 0
        coverage[self._list_ancestors(part_index - 1)] = 0
        if not part_index and (coverage * self._pull_directions).any():
            return None  # it is behind or above a drawer's box, inside the drawer's compartment
        if part_index:
            coverage *= self._pull_directions[part_index - 1]
        return _Volume(part_index, trimmed_bounds, coverage, (~hits.any(axis=0)).mean(axis=1))

    def is_used(self, joint_index: int) -> bool:
        """Return whether that joint's link holds or covers a volume."""
        return any(v.part_index == joint_index + 1 or v.coverage[joint_index].any() for v in self._volumes)

    def score_sides(self) -> Array:
        """Return the storage volume (4,), in m³, that joints open towards each side."""
        scores = np.zeros(len(DIRECTIONS))
        for volume in self._volumes:
            weights = volume.coverage.sum(axis=0)
            if volume.part_index:
                weights += self._pull_directions[volume.part_index - 1]
            for index in np.flatnonzero(volume.coverage[:, UP_INDEX]):  # a lid opens away from its hinge
                joint = self.model.joints[index]
                offset = np.cross(joint.axis, np.cross(volume.bounds.mean(axis=0) - joint.origin, joint.axis))
                weights[(DIRECTIONS[:UP_INDEX] @ offset).argmax()] += joint.type == "revolute"
            scores += weights * np.ptp(volume.bounds, axis=0).prod()
        return scores[:UP_INDEX]

    def annotate_part(self, part_index: int, front_index: int) -> PartAnnotation:
        volumes, access_joints = [], []
        for volume in (volume for volume in self._volumes if volume.part_index == part_index):
            is_exposed = volume.exposure[[front_index, UP_INDEX]].max() >= _MIN_EXPOSED_FRACTION
            link_indices = [*np.flatnonzero(volume.coverage.any(axis=1) & ~is_exposed), part_index - 1]
            indices = dict.fromkeys(index for link in link_indices for index in self._list_ancestors(link))
            volumes.append(Box.from_bounds(*volume.bounds))
            access_joints.append(tuple(self.model.joints[index].name for index in indices))
        return replace(self._parts[part_index], volumes=tuple(volumes), access_joints=tuple(access_joints))
