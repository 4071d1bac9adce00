"""A triangle mesh with a colour, a texture and an affordance on each face."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from tidygym.geometry import Array, transform_points
from tidygym.texture import TextureMap, concatenate_texture_maps

_INVERSE_GOLDEN_RATIO = 0.6180339887


class Affordance(IntEnum):
    """The labels of "A Multi-purpose RGB-D Dataset for Understanding Everyday Objects"."""

    BACKGROUND = 0
    CONTAIN = 1
    CUT = 2
    GRASP = 3
    POUND = 4
    SCOOP = 5
    STICK = 6
    SUPPORT = 7
    WRAP_GRASP = 8
    NONE = 9


def is_graspable(affordances: Array) -> Array:
    """Return whether each of `affordances` labels a grasp region."""
    return (affordances == Affordance.GRASP) | (affordances == Affordance.WRAP_GRASP)


AFFORDANCE_COLORS = np.array(
    [
        (0, 0, 0),
        (255, 255, 0),
        (255, 0, 0),
        (0, 255, 0),
        (160, 160, 160),
        (0, 255, 255),
        (0, 150, 0),
        (255, 0, 255),
        (0, 0, 255),
        (255, 255, 255),
    ],
    np.uint8,
)
"""The palette of the paper cited in `Affordance`, indexed by label."""


@dataclass(frozen=True, eq=False)
class MeshSource:
    """The user's file that a mesh was loaded from. `file_name` is relative to the user's mesh directory.

    `mesh_from_file` (4, 4) maps coordinates in the file's own axes and unit to the mesh's vertices. It is a
    similarity transform: its 3 × 3 block is a rotation times a scale factor. `front_direction` is the facing
    direction in the file's axes, if the data set that the file belongs to defines one.
    """

    file_name: str
    mesh_from_file: Array
    front_direction: tuple[float, float, float] | None = None

    @property
    def front_yaw(self) -> float | None:
        """`front_direction` in the mesh frame, in radians counter-clockwise from +x."""
        if self.front_direction is None:
            return None
        x, y, _ = self.mesh_from_file[:3, :3] @ self.front_direction
        return float(np.arctan2(y, x))


@dataclass(frozen=True, eq=False)
class Mesh:
    """`vertices` and `normals` (V, 3) float32, `faces` (F, 3) int32, and face materials `paint` (F, 6) uint8.

    A zero normal selects flat shading. The columns of `paint` are red, green, blue, texture index, affordance,
    and a back-face culling flag: 1 for a face of a closed surface with outward winding.
    The names of the array fields are keys in stored data sets. `source` is None for procedural and joined meshes.
    A face to which `texture_map` gives an image is rendered with it, and its colour is one sample of that image.
    """

    vertices: Array
    normals: Array
    faces: Array
    paint: Array
    source: MeshSource | None = None
    texture_map: TextureMap | None = None

    @property
    def colors(self) -> Array:
        return self.paint[:, :3]

    @property
    def affordances(self) -> Array:
        return self.paint[:, 4]

    @property
    def triangles(self) -> Array:
        """Vertex positions (F, 3, 3) of the faces, as float64."""
        return self.vertices[self.faces].astype(float)

    @property
    def bounds(self) -> Array:
        return np.array([self.vertices.min(axis=0), self.vertices.max(axis=0)], float)

    @property
    def diameter(self) -> float:
        """Maximum distance between two vertices."""
        from scipy.spatial import ConvexHull, distance

        hull_vertices = self.vertices[ConvexHull(self.vertices, qhull_options="QJ").vertices].astype(float)
        return float(
            max(
                distance.cdist(chunk, hull_vertices).max()
                for chunk in np.array_split(hull_vertices, len(hull_vertices) // 1000 + 1)
            )
        )

    def apply_transform(self, a_from_b: Array, scale: float = 1.0) -> Mesh:
        """Return a copy scaled by `scale` about the origin, then transformed by `a_from_b`."""
        matrix = a_from_b.astype(np.float32)
        vertices = transform_points(matrix, self.vertices * np.float32(scale))
        source = self.source and replace(
            self.source, mesh_from_file=(a_from_b * (scale, scale, scale, 1)) @ self.source.mesh_from_file
        )
        return replace(self, vertices=vertices, normals=self.normals @ matrix[:3, :3].T, source=source)

    def apply_tint(self, material: Sequence[int]) -> Mesh:
        """Return a copy with the texture of `material`, a row of `paint`, and blended towards its colour.

        The blend is partial so that differently coloured parts stay distinguishable.
        """
        materials = self.paint.copy()
        materials[:, :3], materials[:, 3] = 0.3 * materials[:, :3] + 0.7 * np.array(material[:3]), material[3]
        return replace(self, paint=materials, texture_map=None)

    def select_faces(self, indices: Array) -> Mesh:
        """Return a copy with the faces at `indices`. All vertices stay."""
        texture_map = self.texture_map and self.texture_map.select_faces(indices)
        return replace(self, faces=self.faces[indices], paint=self.paint[indices], texture_map=texture_map)

    @staticmethod
    def from_meshes(meshes: Sequence[Mesh]) -> Mesh:
        if len(meshes) == 1:
            return meshes[0]
        vertex_offsets = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes], dtype=np.int32)
        return Mesh(
            np.concatenate([mesh.vertices for mesh in meshes]),
            np.concatenate([mesh.normals for mesh in meshes]),
            np.concatenate(
                [mesh.faces + offset for mesh, offset in zip(meshes, vertex_offsets, strict=False)]
            ),
            np.concatenate([mesh.paint for mesh in meshes]),
            texture_map=concatenate_texture_maps(
                [mesh.texture_map for mesh in meshes], [len(mesh.faces) for mesh in meshes]
            ),
        )

    def sample_surface(self, spacing: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return surface points (N, 3), about `spacing` apart, and the face index (N,) of each."""
        triangles = self.triangles
        cumulative_areas = compute_face_areas(triangles).cumsum()
        point_count = max(int(cumulative_areas[-1] / spacing**2), 16)
        face_indices = np.searchsorted(
            cumulative_areas, (np.arange(point_count) + 0.5) * cumulative_areas[-1] / point_count
        )
        # Equal-area strata along u and a golden-ratio sequence along v give low-discrepancy coverage of a face.
        preceding_areas = np.concatenate([[0.0], cumulative_areas])[face_indices]
        u = np.sqrt(
            ((np.arange(point_count) + 0.5) * cumulative_areas[-1] / point_count - preceding_areas)
            / (cumulative_areas[face_indices] - preceding_areas)
        )
        v = (rng.random() + np.arange(point_count) * _INVERSE_GOLDEN_RATIO) % 1
        barycentric = np.stack([1 - u, u * (1 - v), u * v], axis=1)
        return np.einsum("nk,nkd->nd", barycentric, triangles[face_indices]), face_indices


def compute_face_normals(triangles: Array) -> Array:
    """Return the normals (F, 3) of `triangles` (F, 3, 3). The length of each is twice the triangle's area."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def compute_face_areas(triangles: Array) -> Array:
    """Return the areas (F,) of `triangles` (F, 3, 3)."""
    return np.asarray(np.linalg.norm(compute_face_normals(triangles), axis=1) / 2)
