"""Clutter for storage volumes, merged into one mesh. It is render-only, so a room can hold thousands of items.

An instance array (K, 9) has the columns mesh index, position (3), size (3), yaw and shear (x offset per unit
of z).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import njit

from tidygym.assets import materials
from tidygym.assets.catalog import Catalog
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.assets.roles import CLUTTER, Role
from tidygym.assets.volumes import is_open_top
from tidygym.geometry import Array, Box
from tidygym.mesh import Mesh
from tidygym.texture import TEXTURE_INDICES

_SMALL_CATEGORIES = ("bottle", "jar", "mug", "bowl", "bottle", "jar", "pot", "plate")
_LARGE_CATEGORIES = ("lamp", "plant", "heap", "heap")
_MESH_POOL_SIZE = 36
_MAX_MESH_DRAWS = 8
_CUBOID, _SCREEN, _FIRST_CATALOG_MESH = 0, 1, 2

InstanceRows = list[tuple[float, ...]]


@dataclass(frozen=True, eq=False)
class ClutterMeshSet:
    """Meshes normalised to a unit cube, base centred on the origin, and their true `sizes` (M, 3)."""

    meshes: Sequence[Mesh]
    sizes: Array

    @classmethod
    def from_catalog(cls, catalog: Catalog) -> ClutterMeshSet:
        rng, cuboid, screen = np.random.default_rng(0), Builder(), Builder()
        cuboid.add_box((0, 0, 0), (1, 1, 1), materials.sample_pale(rng))
        for position, size in (
            ((0, -0.1, 0.62), (1, 0.15, 0.76)),
            ((0, 0.1, 0.3), (0.1, 0.2, 0.6)),
            ((0, 0, 0.015), (0.45, 1, 0.03)),
        ):
            screen.add_box(position, size, materials.sample_dark(rng))
        catalog_meshes = [
            build_procedural_shape(category, catalog.split, i).mesh
            for i, category in enumerate(_LARGE_CATEGORIES * 3)
        ]
        catalog_meshes += [
            catalog.fill_role(rng, Role(CLUTTER, _SMALL_CATEGORIES)).mesh
            for _ in range(_MESH_POOL_SIZE - len(catalog_meshes))
        ]
        meshes = [cuboid.build_mesh(), screen.build_mesh(), *catalog_meshes]
        sizes = np.array([np.ptp(mesh.bounds, axis=0) for mesh in meshes])
        unit_meshes = []
        for mesh, size in zip(meshes, sizes, strict=True):
            vertices = ((mesh.vertices - mesh.bounds[0]) / size - (0.5, 0.5, 0)).astype(np.float32)
            unit_meshes.append(replace(mesh, vertices=vertices))
        return cls(unit_meshes, sizes)

    @cached_property
    def _concatenated_meshes(self) -> tuple[Mesh, Array, Array]:
        counts = np.array([(0, 0)] + [(len(mesh.vertices), len(mesh.faces)) for mesh in self.meshes])
        return Mesh.from_meshes(self.meshes), counts[:, 0].cumsum(), counts[:, 1].cumsum()

    def build_mesh(self, instances: Array, rng: Rng) -> Mesh:
        """Return one mesh of all `instances` (K, 9). Cuboids get random colours and textures."""
        pool, vertex_starts, face_starts = self._concatenated_meshes
        gray_levels = rng.uniform(35, 250, (len(instances), 1))
        colors = gray_levels * (1 - rng.random((len(instances), 1)) * rng.random((len(instances), 3)))
        textures = rng.choice([0, TEXTURE_INDICES["print"].start], len(instances)) + rng.integers(
            0, 8, len(instances)
        )
        cuboid_materials = np.column_stack([colors, textures]).astype(np.uint8)
        arrays = (pool.vertices, pool.normals, pool.faces, pool.paint)
        vertices, normals, faces, paint, source_faces = _build_instance_arrays(
            arrays, vertex_starts, face_starts, instances, cuboid_materials
        )
        return Mesh(
            vertices,
            normals,
            faces,
            paint,
            texture_map=pool.texture_map and pool.texture_map.select_faces(source_faces),
        )

    def sample_scattered_instances(
        self, volume: Box, rng: Rng, count: int, cuboid_fraction: float = 0.5
    ) -> Array:
        """Sample up to `count` non-overlapping instances in `volume`; `cuboid_fraction` of them are cuboids."""
        seed = int(rng.integers(2**31))
        instances = _sample_scattered(volume.size, self.sizes, count, cuboid_fraction, seed)
        return _transform_to_world(volume, instances)

    def sample_household_instances(
        self, volume: Box, rng: Rng, fill_fraction: float, book_probability: float
    ) -> Array:
        """Sample typical contents of a shelf or desk. `book_probability` applies to each group on a shelf."""
        width, depth, _ = volume.size
        if depth > 0.55 or (is_open_top(volume) and rng.random() < 0.75):
            # With no ceiling, lamps and televisions may be taller than the volume.
            extended_volume = (
                Box(volume.center + (0, 0, 0.1), volume.size + (0, 0, 0.2), volume.yaw)
                if is_open_top(volume)
                else volume
            )
            count = min(int(fill_fraction * sample_uniform(rng, 4, 30) * width * depth + rng.random()), 35)
            instances = self.sample_scattered_instances(extended_volume, rng, count)
            for _ in range(rng.binomial(2, 0.35 * fill_fraction) * (depth > 0.35)):
                screen_width = min(sample_uniform(rng, 0.3, 0.75 if rng.random() < 0.8 else 1.2), 0.8 * width)
                screen_height = min(0.8 * screen_width, extended_volume.size[2])
                x = sample_uniform(rng, -0.5, 0.5) * (width - screen_width)
                y = sample_uniform(rng, 0, depth / 2 - 0.15)
                screen = (_SCREEN, x, y, 0, screen_width, 0.2, screen_height, rng.normal(0, 0.25), 0)
                instances = np.vstack([instances, _transform_to_world(volume, np.array([screen]))])
            return instances
        seed = int(rng.integers(2**31))
        instances = _fill_shelf(volume.size, self.sizes, fill_fraction, book_probability, seed)
        return _transform_to_world(volume, instances)


def _transform_to_world(volume: Box, instances: Array) -> Array:
    cos, sin = math.cos(volume.yaw), math.sin(volume.yaw)
    instances[:, 1:3] = instances[:, 1:3] @ np.array([[cos, sin], [-sin, cos]]) + volume.center[:2]
    instances[:, 3] += volume.bottom_z
    instances[:, 7] += volume.yaw
    return instances


@njit(cache=True)
def _sample_uniform(low: float, high: float) -> float:
    """Sample from Numba's global generator, which each kernel below seeds with a value from `rng`."""
    return low + (high - low) * np.random.random()  # noqa: NPY002


@njit(cache=True)
def _sample_object(
    mesh_sizes: Array, is_cuboid: bool, max_diameter: float, max_height: float
) -> tuple[int, float, float, float]:
    """Sample a mesh index and a size (x, y, z) within a cylinder of `max_diameter` and `max_height`.

    A mesh keeps its true size. If none of several fits, the result is a cuboid, which may have any size.
    """
    for _ in range(0 if is_cuboid else _MAX_MESH_DRAWS):
        mesh_index = int(_sample_uniform(_FIRST_CATALOG_MESH, len(mesh_sizes)))
        x, y, z = mesh_sizes[mesh_index, 0], mesh_sizes[mesh_index, 1], mesh_sizes[mesh_index, 2]
        if max(x, y) <= max_diameter and z <= max_height:
            return mesh_index, x, y, z
    scale = 1.0 if _sample_uniform(0, 1) < 0.85 else 1.6
    x, y = scale * _sample_uniform(0.04, 0.32), scale * _sample_uniform(0.04, 0.25)
    z = 0.005 + 0.38 * _sample_uniform(0, 1) ** 1.5
    scale = min(1.0, max_diameter / math.hypot(x, y), max_height * _sample_uniform(0.6, 0.97) / z)
    return _CUBOID, x * scale, y * scale, z * scale


@njit(cache=True)
def _sample_scattered(
    volume_size: Array, mesh_sizes: Array, count: int, cuboid_fraction: float, seed: int
) -> Array:
    np.random.seed(seed)  # noqa: NPY002
    instances, radii, placed_count = np.zeros((count, 9)), np.zeros(count), 0
    for _ in range(3 * count):
        mesh_index, x, y, z = _sample_object(
            mesh_sizes,
            _sample_uniform(0, 1) < cuboid_fraction,
            0.95 * min(volume_size[0], volume_size[1]),
            volume_size[2],
        )
        radius = (math.hypot(x, y) if mesh_index == _CUBOID else max(x, y)) / 2
        u = _sample_uniform(-1, 1) * (volume_size[0] / 2 - radius)
        v = _sample_uniform(-1, 1) * (volume_size[1] / 2 - radius)
        is_free = placed_count < count
        for i in range(placed_count):
            is_free &= math.hypot(instances[i, 1] - u, instances[i, 2] - v) >= radii[i] + radius
        if is_free:
            yaw = _sample_uniform(0, 6.3) if _sample_uniform(0, 1) < 0.6 else 0.0
            # Element-wise, because Numba takes over a second to compile the assignment of a whole row.
            for column, value in enumerate((float(mesh_index), u, v, 0.0, x, y, z, yaw, 0.0)):
                instances[placed_count, column] = value
            radii[placed_count] = radius
            placed_count += 1
    return instances[:placed_count]


@njit(cache=True)
def _fill_shelf(
    volume_size: Array, mesh_sizes: Array, fill_fraction: float, book_probability: float, seed: int
) -> Array:
    """Fill a shelf along +x with book rows, book stacks, bins, single objects and gaps."""
    np.random.seed(seed)  # noqa: NPY002
    instances: InstanceRows = [(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)]  # for type inference
    left = -volume_size[0] / 2
    right = volume_size[0] / 2
    front = -volume_size[1] / 2
    max_height = min(volume_size[2], 0.42)
    while right - left > 0.03:
        free_width = right - left
        selector = _sample_uniform(0, 1)
        depth = min(_sample_uniform(0.12, 0.3), 0.95 * volume_size[1])
        inset = _sample_uniform(0, 1) ** 2 - 0.15 * (_sample_uniform(0, 1) < 0.25)
        y = front + depth / 2 + inset * (volume_size[1] - depth)
        if _sample_uniform(0, 1) > fill_fraction:
            left += _sample_uniform(0.05, 0.35)
        elif selector < 0.8 * book_probability:
            left = _add_book_row(
                instances, left, free_width, y, depth, max_height, selector < 0.15 * book_probability
            )
        elif selector < book_probability and free_width > 0.15:
            left = _add_book_stack(instances, left, free_width, y, depth, max_height)
        elif _sample_uniform(0, 1) < 0.2:
            width = min(free_width, _sample_uniform(0.2, 0.45))
            depth = min(volume_size[1] * _sample_uniform(0.7, 0.98), 0.45)
            y = front + depth / 2 + inset * (volume_size[1] - depth)
            height = max_height * _sample_uniform(0.4, 0.95)
            instances.append((0.0, left + width / 2, y, 0.0, 0.96 * width, depth, height, 0.0, 0.0))
            left += width
        else:
            mesh_index, width, depth, height = _sample_object(
                mesh_sizes, _sample_uniform(0, 1) < 0.45, min(free_width, 0.95 * volume_size[1]), max_height
            )
            y = front + depth / 2 + _sample_uniform(0, 1) * (volume_size[1] - depth)
            yaw = _sample_uniform(-0.25, 0.25)
            instances.append((float(mesh_index), left + width / 2, y, 0.0, width, depth, height, yaw, 0.0))
            left += width + _sample_uniform(0, 0.04)
    return np.array(instances)[1:]


@njit(cache=True)
def _add_book_row(
    instances: InstanceRows,
    left: float,
    free_width: float,
    y: float,
    depth: float,
    max_height: float,
    is_leaning: bool,
) -> float:
    """Append a row of upright books, sometimes with one lying on top. Return the row's maximum x."""
    end = left + min(free_width, _sample_uniform(0.1, 0.9))
    height = min(_sample_uniform(0.17, 0.33), max_height * _sample_uniform(0.8, 0.99))
    max_thickness = _sample_uniform(0.02, 0.08)
    size_variation = _sample_uniform(0, 0.3)
    shear = _sample_uniform(-0.35, 0.35) * is_leaning
    start, end = left - min(shear, 0) * height, end - max(shear, 0) * height
    left = start
    while end - left > 0.012:
        thickness = min(_sample_uniform(0.5, 1) * max_thickness, end - left)
        scale = 1 - size_variation * _sample_uniform(0, 1)
        x, y_offset = left + thickness / 2, 0.15 * depth * (1 - scale)
        instances.append(
            (0.0, x, y + y_offset, 0.0, 0.96 * thickness, depth * scale, height * scale, 0.0, shear)
        )
        left += thickness
    if max_height - height > 0.03 and shear == 0 and end - start > 0.25 and _sample_uniform(0, 1) < 0.3:
        x = _sample_uniform(start + 0.12, end - 0.12)
        thickness = _sample_uniform(0.3, 0.95) * (max_height - height)
        instances.append((0.0, x, y, height, 0.24, depth, thickness, _sample_uniform(-0.15, 0.15), 0.0))
    return left + max(shear, 0) * height


@njit(cache=True)
def _add_book_stack(
    instances: InstanceRows, left: float, free_width: float, y: float, depth: float, max_height: float
) -> float:
    """Append a stack of books. Return its maximum x."""
    width = min(free_width, _sample_uniform(0.15, 0.32))
    z = 0.0
    stack_height = max_height * _sample_uniform(0.15, 0.85)
    while z < stack_height - 0.01:
        thickness = min(_sample_uniform(0.015, 0.05), stack_height - z)
        x = left + width / 2
        book_width = width * _sample_uniform(0.8, 1)
        book_depth = depth * _sample_uniform(0.85, 1)
        instances.append((0.0, x, y, z, book_width, book_depth, thickness, _sample_uniform(-0.08, 0.08), 0.0))
        z += thickness
    return left + width


@njit(cache=True)
def _build_instance_arrays(
    pool: tuple[Array, Array, Array, Array],
    vertex_starts: Array,
    face_starts: Array,
    instances: Array,
    cuboid_materials: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """Return the arrays of a `Mesh`, and the index in `pool` of each of its faces."""
    vertices, normals, faces, face_materials = pool
    total_vertices = total_faces = 0
    for index in range(len(instances)):
        mesh_index = int(instances[index, 0])
        total_vertices += vertex_starts[mesh_index + 1] - vertex_starts[mesh_index]
        total_faces += face_starts[mesh_index + 1] - face_starts[mesh_index]
    out_vertices = np.empty((total_vertices, 3), np.float32)
    out_normals = np.empty((total_vertices, 3), np.float32)
    out_faces = np.empty((total_faces, 3), np.int32)
    out_materials = np.empty((total_faces, 6), np.uint8)
    source_faces = np.empty(total_faces, np.int64)
    vertex_count = face_count = 0
    for index in range(len(instances)):
        mesh_index = int(instances[index, 0])
        _, x, y, z, width, depth, height, yaw, shear = instances[index]
        cos, sin = math.cos(yaw), math.sin(yaw)
        for face in range(face_starts[mesh_index], face_starts[mesh_index + 1]):
            for k in range(3):
                out_faces[face_count, k] = faces[face, k] - vertex_starts[mesh_index] + vertex_count
            for k in range(6):
                out_materials[face_count, k] = (
                    cuboid_materials[index, k] if mesh_index == _CUBOID and k < 4 else face_materials[face, k]
                )
            source_faces[face_count] = face
            face_count += 1
        for i in range(vertex_starts[mesh_index], vertex_starts[mesh_index + 1]):
            u, v = vertices[i, 0] * width + shear * vertices[i, 2] * height, vertices[i, 1] * depth
            out_vertices[vertex_count, 0] = x + cos * u - sin * v
            out_vertices[vertex_count, 1] = y + sin * u + cos * v
            out_vertices[vertex_count, 2] = z + vertices[i, 2] * height
            u, v = normals[i, 0], normals[i, 1]
            out_normals[vertex_count, 0] = cos * u - sin * v
            out_normals[vertex_count, 1] = sin * u + cos * v
            out_normals[vertex_count, 2] = normals[i, 2]
            vertex_count += 1
    return out_vertices, out_normals, out_faces, out_materials, source_faces
