"""Centre of mass and inertia tensor of a compound of boxes, cylinders and hulls, or of a mesh, in closed form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidygym.geometry import Array, Vector, convert_poses_to_matrices
from tidygym.mesh import Mesh, compute_face_areas
from tidygym.shape import BOX

_MAX_HOLE_FRACTION = 0.05
"""Area of a mesh's holes over that of its faces. Larger holes are openings, like that of a cup with no thickness."""
_MAX_NON_MANIFOLD_FRACTION = 0.01
"""Fraction of a mesh's edges that have over two faces. Scans have a few, and doubled faces cause many."""

type _Moments = tuple[Array, Array, Array]
"""Volumes (K,), centroids (K, 3) and covariances (K, 3, 3) about the centroids, of K uniform solids."""


@dataclass(frozen=True, eq=False)
class MassProperties:
    """`center` (3,) of mass, inertia tensor per unit mass about it (3, 3) in m², and `volume` in m³."""

    center: Array
    unit_inertia: Array
    volume: float

    def rotate_inertia(self, a_from_b: Array) -> Array:
        """Return `unit_inertia`, given in the axes of frame b, in the axes of frame a."""
        return a_from_b[:3, :3] @ self.unit_inertia @ a_from_b[:3, :3].T


def compute_mass_properties(
    primitives: Array, hulls: Sequence[Array] = (), densities: Vector | None = None
) -> MassProperties:
    """Return the mass properties of `primitives` (K, 11) and `hulls`, which are laid out as in `Shape`.

    `densities` has the relative density of each primitive, then of each hull; the default is uniform.
    Where solids overlap, their densities add.
    """
    moments = [_compute_primitive_moments(primitives), *map(_compute_hull_moments, hulls)]
    volumes, centroids, covariances = map(np.concatenate, zip(*moments, strict=True))
    return _combine_moments((volumes, centroids, covariances), 1.0 if densities is None else densities)


def compute_mesh_mass_properties(mesh: Mesh) -> MassProperties | None:
    """Return the mass properties of the uniform solid that `mesh` encloses, after its small holes are closed.

    Return None if the interior is ambiguous: `mesh` has large holes, doubled faces or inconsistent winding.
    """
    vertices, vertex_indices = np.unique(mesh.vertices.astype(float), axis=0, return_inverse=True)
    faces = vertex_indices[mesh.faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    edges = np.column_stack([faces.ravel(), np.roll(faces, -1, axis=1).ravel()])
    unique_edges, edge_indices = np.unique(np.sort(edges) @ (len(vertices), 1), return_inverse=True)
    if not len(faces) or (np.bincount(edge_indices) > 2).mean() > _MAX_NON_MANIFOLD_FRACTION:
        return None
    # On a closed surface, each edge is traversed equally often in both directions.
    net_counts = np.bincount(edge_indices, np.sign(edges[:, 1] - edges[:, 0])).astype(int)
    sorted_edges = np.column_stack(np.divmod(unique_edges, len(vertices)))
    directed_edges = np.where(net_counts[:, None] > 0, sorted_edges, sorted_edges[:, ::-1])
    boundary_edges = directed_edges.repeat(np.abs(net_counts), axis=0)
    triangles, patches = vertices[faces], _triangulate_holes(vertices, boundary_edges)
    face_area, hole_area = (compute_face_areas(t).sum() for t in (triangles, patches))
    if hole_area > _MAX_HOLE_FRACTION * face_area:
        return None
    moments = _compute_tetrahedron_moments(np.concatenate([triangles, patches]))
    part_labels = label_components(len(vertices), edges)[np.append(faces[:, 0], boundary_edges[:, 0])]
    part_volumes = np.bincount(part_labels, moments[0])
    # A part with the opposite winding is either a cavity or a flipped solid.
    if abs(part_volumes.sum()) <= 0.999 * np.abs(part_volumes).sum():
        return None
    return _combine_moments(moments, 1.0)


def _triangulate_holes(vertices: Array, boundary_edges: Array) -> Array:
    """Return triangles (E, 3, 3) that join each of `boundary_edges` (E, 2), reversed, to the centre of its hole."""
    hole_labels = label_components(len(vertices), boundary_edges)[boundary_edges[:, 0]]
    starts, ends = vertices[boundary_edges.T]
    sums = np.zeros_like(vertices)
    np.add.at(sums, hole_labels, starts)
    return np.stack([ends, starts, sums[hole_labels] / np.bincount(hole_labels)[hole_labels, None]], axis=1)


def label_components(vertex_count: int, edges: Array) -> Array:
    """Return the connected component index of each vertex of the graph with `edges` (E, 2)."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(edges)), (edges[:, 0], edges[:, 1])), shape=(vertex_count, vertex_count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def _combine_moments(moments: _Moments, densities: Vector | float) -> MassProperties:
    volumes, centroids, covariances = moments
    weights = volumes * densities
    weights /= weights.sum()
    center = weights @ centroids
    offsets = centroids - center
    covariance = np.einsum("k,kij->ij", weights, covariances) + (offsets.T * weights) @ offsets
    return MassProperties(center, covariance.trace() * np.eye(3) - covariance, abs(float(volumes.sum())))


def _compute_primitive_moments(primitives: Array) -> _Moments:
    half_extents, is_box = primitives[:, 7:10], primitives[:, 10] == BOX
    volumes = np.where(is_box, 8, 2 * math.pi) * half_extents.prod(axis=1)
    # The variance is a² / 3 along a segment of half length a, and r² / 4 along a diameter of a disc of radius r.
    variances = half_extents**2 / np.where(is_box[:, None], 3, (4, 4, 3))
    rotations = convert_poses_to_matrices(primitives)[:, :3, :3]
    return volumes, primitives[:, :3], (rotations * variances[:, None]) @ rotations.swapaxes(1, 2)


def _compute_hull_moments(points: Array) -> _Moments:
    from scipy.spatial import ConvexHull  # deferred: the import is slow, and procedural shapes have no hulls

    volumes, centroids, covariances = _compute_tetrahedron_moments(points[ConvexHull(points).simplices])
    return np.abs(volumes), centroids, covariances  # Qhull's faces have no consistent winding


def _compute_tetrahedron_moments(triangles: Array) -> _Moments:
    """Return the moments of the tetrahedra that join `triangles` (F, 3, 3) to their mean. Volumes are signed."""
    apex = triangles.mean(axis=(0, 1))
    edges = triangles - apex
    centroids = edges.sum(axis=1) / 4
    offsets = np.concatenate([edges, np.zeros_like(edges[:, :1])], axis=1) - centroids[:, None]
    return np.linalg.det(edges) / 6, centroids + apex, offsets.swapaxes(1, 2) @ offsets / 20
