"""The surface that the simulated fingers touch, on which the oracle plans."""

from functools import lru_cache

import numpy as np

from tidygym.geometry import Array
from tidygym.mesh import Mesh
from tidygym.shape import BOX, POINT_SPACING, Shape, compute_primitive_points

_MIN_BURIED_DEPTH = 0.0005  # m inside another part, from which a point is not on the surface


@lru_cache(maxsize=512)
def sample_collision_surface(shape: Shape) -> tuple[Array, Array]:
    """Return points (N, 3) on the collision geometry of `shape`, and the affordance (N,) of the mesh at each.

    Convex parts fill the grooves and holes of a scan, where its mesh would suggest grasps. Several primitives follow
    the mesh closely, so its samples serve.
    """
    from scipy.spatial import ConvexHull, KDTree

    mesh_points, affordances = shape.surface_samples
    if not shape.hulls and shape.collision_primitives[:, 10].tolist() != [BOX]:
        return mesh_points, affordances
    primitive_parts = (compute_primitive_points(row[None]) for row in shape.collision_primitives)
    hulls, point_sets = [ConvexHull(part) for part in (*shape.hulls, *primitive_parts)], []
    for hull in hulls:
        mesh = Mesh(
            hull.points, np.zeros_like(hull.points), hull.simplices, np.zeros((len(hull.simplices), 6))
        )
        points = mesh.sample_surface(POINT_SPACING, np.random.default_rng(0))[0]
        for other in (other for other in hulls if other is not hull):
            distances = points @ other.equations[:, :3].T + other.equations[:, 3]
            points = points[distances.max(axis=1) > -_MIN_BURIED_DEPTH]
        point_sets.append(points)
    points = np.random.default_rng(0).permutation(np.concatenate(point_sets))
    return points, affordances[KDTree(mesh_points).query(points)[1]]
