"""Accumulation of the visual meshes and collision primitives of a procedural shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tidygym.assets.mass_properties import compute_mass_properties
from tidygym.assets.materials import Material
from tidygym.assets.procedural import primitives
from tidygym.assets.uv_fitting import fit_printed_textures
from tidygym.geometry import (
    Array,
    Box,
    Vector,
    convert_matrix_to_pose,
    make_transform,
    transform_points,
)
from tidygym.mesh import Mesh
from tidygym.shape import BOX, CYLINDER, Shape, SupportSurface, compute_primitive_points, transform_primitives
from tidygym.stable_pose import compute_stable_rotation

Profile = Sequence[tuple[float, float]]
BandMaterials = Material | Sequence[Material]


class Builder:
    """The parts of one shape.

    A `pose` is a position (3,) or a transform (4, 4). `density` is relative to that of the other parts.
    """

    def __init__(self) -> None:
        self.volumes: list[Box] = []
        self.support_surface: SupportSurface | None = None
        self._boxes: list[tuple[float, ...]] = []
        self._box_materials: list[Material] = []
        self._mesh_factories: list[Callable[[], Mesh]] = []
        self._solids: list[tuple[float, ...]] = []
        self._densities: list[float] = []

    def add_mesh(self, mesh_factory: Callable[[], Mesh]) -> None:
        """Add a render-only mesh. `mesh_factory` is called when the mesh is first needed."""
        self._mesh_factories.append(mesh_factory)

    def add_box(self, pose: Vector, size: Vector, material: Material | None, density: float = 1.0) -> None:
        """Add a box that is rendered unless `material` is None, and collides unless `density` is 0."""
        row = (*_to_pose_vector(pose), size[0] / 2, size[1] / 2, size[2] / 2)
        if material is not None:
            self._boxes.append(row)
            self._box_materials.append(material)
        if density:
            self._solids.append((*row, BOX))
            self._densities.append(density)

    def add_aligned_box(
        self,
        x_range: Vector,
        y_range: Vector,
        z_range: Vector,
        material: Material | None,
        density: float = 1.0,
    ) -> None:
        """Add an axis-aligned box from its range along each axis; see `add_box`."""
        center = ((x_range[0] + x_range[1]) / 2, (y_range[0] + y_range[1]) / 2, (z_range[0] + z_range[1]) / 2)
        self.add_box(
            center,
            (abs(x_range[1] - x_range[0]), abs(y_range[1] - y_range[0]), abs(z_range[1] - z_range[0])),
            material,
            density,
        )

    def add_cylinder(
        self, pose: Vector, radius: float, height: float, material: Material | None, density: float = 1.0
    ) -> None:
        """Add a cylinder centred on `pose`, with its axis along z; see `add_box`."""
        if material is not None:
            self.add_revolution(
                [(0, -height / 2), (radius, -height / 2), (radius, height / 2), (0, height / 2)],
                material,
                pose,
                12,
            )
        if density:
            self._solids.append((*_to_pose_vector(pose), radius, radius, height / 2, CYLINDER))
            self._densities.append(density)

    def add_revolution(
        self,
        profile: Profile,
        material: BandMaterials,
        pose: Vector = (0, 0, 0),
        side_count: int = 20,
        x_scale: float = 1.0,
    ) -> None:
        """Add a render-only surface of revolution; see `primitives.revolve_profile`."""
        matrix = np.asarray(pose) if len(pose) == 4 else make_transform(pose)
        self.add_mesh(
            lambda: primitives.revolve_profile(profile, material, side_count, x_scale).apply_transform(matrix)
        )

    def add_sweep(
        self, path: Sequence[Vector], material: BandMaterials, side_count: int = 8, up_axis: int = 2
    ) -> None:
        """Add a render-only swept surface; see `primitives.sweep_section`."""
        self.add_mesh(lambda: primitives.sweep_section(np.array(path, float), material, side_count, up_axis))

    def add_box_chain(
        self, path: Sequence[Vector], material: Material | None = None, density: float = 1.0
    ) -> None:
        """Add a box between consecutive points of `path`, whose rows are (x, y, z, width, height)."""
        for start, end in pairwise(path):
            x, y, z, width, height = ((p + q) / 2 for p, q in zip(start, end, strict=True))
            dx, dy, dz = end[0] - start[0], end[1] - start[1], end[2] - start[2]
            pose = make_transform((x, y, z), math.atan2(dy, dx), -math.atan2(dz, math.hypot(dx, dy)))
            self.add_box(pose, (math.hypot(dx, dy, dz), width, height), material, density)

    def add_parts(self, other: Builder, pose: Array) -> None:
        """Add the parts of `other`, transformed by `pose` (4, 4)."""
        self.add_mesh(lambda: other.build_mesh().apply_transform(pose))
        self.volumes += [volume.apply_transform(pose) for volume in other.volumes]
        if other._solids:
            self._solids += map(tuple, transform_primitives(pose, np.array(other._solids)).tolist())
            self._densities += other._densities

    def build_mesh(self) -> Mesh:
        boxes = (
            [primitives.build_box_mesh(np.array(self._boxes), np.array(self._box_materials))]
            if self._boxes
            else []
        )
        return fit_printed_textures(Mesh.from_meshes(boxes + [factory() for factory in self._mesh_factories]))

    def build_fixture(self, name: str, category: str) -> Shape:
        """Build a static shape in the builder's frame."""
        solids = np.array(self._solids).reshape(-1, 11)
        return Shape(name, category, self.build_mesh, solids, volumes=tuple(self.volumes))

    def build_object(self, name: str, category: str, mass: float, upright: bool) -> Shape:
        """Build a dynamic shape with its origin at the centre of mass.

        Unless `upright` is set, the shape is rotated to a stable orientation.
        """
        solids = np.array(self._solids)
        mass_properties = compute_mass_properties(solids, densities=self._densities)
        shape_from_parts = make_transform(-mass_properties.center)
        if upright:
            solids[:, :3] += shape_from_parts[:3, 3]
        else:
            shape_from_parts = (
                compute_stable_rotation(transform_points(shape_from_parts, compute_primitive_points(solids)))
                @ shape_from_parts
            )
            solids = transform_primitives(shape_from_parts, solids)
        support_surface = self.support_surface and replace(
            self.support_surface,
            center=tuple(transform_points(shape_from_parts, np.array(self.support_surface.center))),
        )
        return Shape(
            name,
            category,
            lambda: self.build_mesh().apply_transform(shape_from_parts),
            solids,
            mass=mass,
            support_surface=support_surface,
            unit_inertia=mass_properties.rotate_inertia(shape_from_parts),
        )


def _to_pose_vector(pose: Vector) -> tuple[float, ...]:
    return convert_matrix_to_pose(np.asarray(pose)) if len(pose) == 4 else (*pose, 0.0, 0.0, 0.0, 1.0)
