"""The rotations that leave the form of a shape the same."""

import itertools
from functools import lru_cache

import numpy as np

from tidygym.geometry import Array, Triple
from tidygym.shape import Shape

_MAX_DISTANCE = 0.006  # m from a rotated point to the surface; above the spacing of surface samples
_MAX_RELATIVE_DISTANCE = 0.12  # of the shape's longest side, for shapes of a few centimetres
_MIN_INLIER_FRACTION = 0.97
_SAMPLE_COUNT = 400
_SIGNED_PERMUTATIONS = [
    np.eye(3)[list(order)] * signs
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
_CUBE_ROTATIONS = np.array([matrix for matrix in _SIGNED_PERMUTATIONS if np.linalg.det(matrix) > 0])


@lru_cache(maxsize=1024)
def find_equivalent_axes(shape: Shape, axis: Triple) -> Array:
    """Return the directions (K, 3), `axis` first, to which a symmetry of `shape` maps `axis`.

    Only quarter turns about the shape's own axes are tried. Colour is ignored.
    """
    from scipy.spatial import KDTree  # deferred: the import is slow, and most tasks do not need it

    points = shape.surface_samples[0] - shape.bounds.mean(axis=0)
    tree, samples = KDTree(points), points[:: len(points) // _SAMPLE_COUNT + 1]
    max_distance = min(_MAX_DISTANCE, max(_MAX_RELATIVE_DISTANCE * shape.size.max(), _MAX_DISTANCE / 2))
    axes = [np.array(axis, float)]
    for rotation in _CUBE_ROTATIONS:
        if (np.array(axes) @ rotation @ axis < 0.999).all():
            distances = tree.query(samples @ rotation.T, distance_upper_bound=max_distance)[0]
            axes += [rotation @ axis] * bool(np.isfinite(distances).mean() > _MIN_INLIER_FRACTION)
    return np.array(axes)
