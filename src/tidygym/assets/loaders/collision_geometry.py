"""Convert the collision elements of a model's part to the primitives and hulls of a `Shape`."""

from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from tidygym.assets.loaders.cache import load_or_compute
from tidygym.assets.loaders.convex_decomposition import (
    MAX_SINGLE_HULL_VERTICES,
    decompose_mesh,
    simplify_hull,
)
from tidygym.assets.loaders.model_description import Geometry, RigidPart
from tidygym.assets.mass_properties import label_components
from tidygym.geometry import Array, Box, convert_matrix_to_pose
from tidygym.mesh import Mesh, compute_face_areas
from tidygym.shape import BOX, CYLINDER

_MAX_DECLARED_HULL_COUNT = 8
"""More convex parts than this are the output of a tool such as V-HACD, and are replaced by a closer fit."""
_MAX_CONVEX_AREA_ERROR = 0.01
"""A mesh is convex if its area is within this fraction of its hull's."""
_MAX_BOUNDS_ERROR = 0.005
"""Metres. A visual and a collision mesh whose bounds agree within this depict the same solid."""


def convert_primitive(geometry: Geometry) -> tuple[float, ...]:
    """Return the row of `Shape.collision_primitives` for a box, or else for the enclosing cylinder."""
    return (
        *convert_matrix_to_pose(geometry.pose),
        *geometry.half_extents,
        BOX if geometry.kind == "box" else CYLINDER,
    )


def convert_box(box: Box) -> tuple[float, ...]:
    return (*convert_matrix_to_pose(box.pose), *box.size / 2, BOX)


def compute_object_solids(part: RigidPart) -> tuple[Array, list[Array]]:
    """Return the primitives (K, 11) and hulls of `part`, from its collision elements or else its visual ones."""
    elements = part.solid_elements
    primitives = [convert_primitive(element) for element in elements if element.kind in ("box", "cylinder")]
    hulls = [
        element.mesh.vertices.astype(float)
        for element in elements
        if element.kind in ("capsule", "ellipsoid")
    ]
    if meshes := [element.mesh for element in elements if element.kind == "mesh"]:
        components = [c for mesh in meshes for c in split_components(mesh, _MAX_DECLARED_HULL_COUNT)] * bool(
            part.collisions
        )
        if 0 < len(components) <= _MAX_DECLARED_HULL_COUNT and all(map(is_convex, components)):
            hulls += [
                simplify_hull(mesh.vertices.astype(float), MAX_SINGLE_HULL_VERTICES) for mesh in components
            ]
        else:
            mesh, visual_mesh = Mesh.from_meshes(meshes), part.build_mesh()
            is_equivalent = np.abs(mesh.bounds - visual_mesh.bounds).max() <= _MAX_BOUNDS_ERROR
            hulls += compute_convex_parts(
                visual_mesh if is_equivalent and len(meshes) == len(elements) else mesh
            )
    return np.reshape(primitives, (-1, 11)), hulls


def compute_convex_parts(mesh: Mesh) -> list[Array]:
    """Return the result of `decompose_mesh`, through the disk cache."""

    def compute_rows(mesh: Mesh) -> Array:
        parts = decompose_mesh(mesh)
        return np.concatenate(
            [np.column_stack([part, np.full(len(part), i)]) for i, part in enumerate(parts)]
        )

    rows = load_or_compute("hulls-3", mesh, compute_rows)
    return [rows[rows[:, 3] == index, :3] for index in np.unique(rows[:, 3])]


def split_components(mesh: Mesh, max_count: int) -> list[Mesh]:
    """Return the connected components of `mesh`, or `mesh` alone if there are more than `max_count`."""
    vertices, vertex_indices = np.unique(mesh.vertices, axis=0, return_inverse=True)
    faces = vertex_indices[mesh.faces]
    labels = label_components(len(vertices), np.concatenate([faces[:, :2], faces[:, 1:]]))[faces[:, 0]]
    if len(unique_labels := np.unique(labels)) > max_count:
        return [mesh]
    components = []
    for label in unique_labels:
        used_indices, component_faces = np.unique(faces[labels == label], return_inverse=True)
        points = vertices[used_indices]
        components.append(
            replace(
                mesh,
                vertices=points,
                normals=np.zeros_like(points),
                faces=component_faces.astype(np.int32),
                paint=mesh.paint[labels == label],
                texture_map=None,
            )
        )
    return components


def is_convex(mesh: Mesh) -> bool:
    """Return whether `mesh` covers the surface of its convex hull, and has no other faces."""
    try:
        hull = ConvexHull(mesh.vertices)
    except QhullError:
        return False
    area = compute_face_areas(mesh.triangles).sum()
    # Large dents can leave the area unchanged, but not the volume.
    volume = np.abs(np.linalg.det(mesh.triangles - mesh.vertices.mean(axis=0))).sum() / 6
    return bool(max(abs(area / hull.area - 1), abs(volume / hull.volume - 1)) <= _MAX_CONVEX_AREA_ERROR)
