"""A mesh preprocessed for pose estimation."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tidygym.geometry import Array, make_transform, transform_points
from tidygym.mesh import Mesh, compute_face_areas, compute_face_normals
from tidygym.perception.poses.appearance import (
    compute_color_features,
    is_pattern_invariant,
    sample_surface_colors,
)
from tidygym.perception.poses.search import NearestPointGrid
from tidygym.stable_pose import find_resting_normals

_POINT_COUNT = 6000
_COLOR_SAMPLES_PER_POINT = 4
_CELLS_PER_DIAMETER, _GRID_PADDING = 48, 0.3
_HULL_DIRECTION_COUNT, _MAX_RESTING_POSES = 300, 6
_AXIAL_ORDER = 72
_SYMMETRY_TOLERANCE = 0.022
"""Maximum surface distance under a symmetry rotation, as a fraction of the diameter."""
_SCAN_ERROR, _MAX_RELATIVE_SCAN_ERROR = 0.004, 0.05
"""Metres and diameters; a mesh with an image is taken for a scan."""


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """Surface `points` (N, 3), shuffled so that any prefix is a uniform sample, and their `normals`."""

    points: Array
    normals: Array
    diameter: float
    mesh: Mesh = field(repr=False)

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> ObjectModel:
        normals, rng = compute_face_normals(mesh.triangles), np.random.default_rng(0)
        lengths = np.linalg.norm(normals, axis=1)
        points, faces = mesh.sample_surface(np.sqrt(lengths.sum() / 2 / _POINT_COUNT), rng)
        order = rng.permutation(len(points))
        return cls(points[order], (normals[faces] / lengths[faces, None])[order], mesh.diameter, mesh)

    @cached_property
    def center(self) -> Array:
        return self.points.mean(axis=0)

    @cached_property
    def features(self) -> Array | None:
        """The colour features (N, 3) around `points`, or None if the mesh has one colour, which may be a default."""
        mesh = self.mesh
        if not self._has_image and not np.ptp(mesh.colors, axis=0).any():
            return None
        area = compute_face_areas(mesh.triangles).sum()
        spacing = np.sqrt(area / _POINT_COUNT / _COLOR_SAMPLES_PER_POINT)
        points, faces = mesh.sample_surface(spacing, np.random.default_rng(1))
        indices = KDTree(points).query(self.points, 2 * _COLOR_SAMPLES_PER_POINT)[1]
        return compute_color_features(sample_surface_colors(mesh, points, faces)[indices].mean(axis=1))

    @cached_property
    def nearest_point_grid(self) -> NearestPointGrid:
        """The index of the point nearest to each grid cell, the grid's origin, and its resolution in metres."""
        origin = self.points.min(axis=0) - _GRID_PADDING * self.diameter
        resolution = self.diameter / _CELLS_PER_DIAMETER
        shape = np.ceil(
            (self.points.max(axis=0) + _GRID_PADDING * self.diameter - origin) / resolution
        ).astype(int)
        grid = np.full(shape, -1, np.int32)
        grid[tuple(((self.points - origin) / resolution).astype(int).T)] = np.arange(len(self.points))
        nearest_cells = ndimage.distance_transform_edt(grid < 0, return_distances=False, return_indices=True)
        return grid[tuple(nearest_cells)], origin, resolution

    @cached_property
    def centered_geometry(self) -> tuple[Array, Array, NearestPointGrid]:
        """The points, normals and nearest-point grid relative to `center`, as the search kernels require."""
        grid, origin, resolution = self.nearest_point_grid
        return self.points - self.center, self.normals, (grid, origin - self.center, resolution)

    @cached_property
    def hull_points(self) -> Array:
        """Vertices (K, 3) of the convex hull, relative to `center`."""
        points = self.centered_geometry[0].astype(np.float32)
        directions = np.random.default_rng(0).standard_normal((_HULL_DIRECTION_COUNT, 3), np.float32)
        return points[np.unique((directions @ points.T).argmax(axis=1))]

    @cached_property
    def resting_planes(self) -> Array:
        """For up to `_MAX_RESTING_POSES`, the direction that points down and the height of `center`, (K, 4)."""
        # The offsets give a flat mesh a volume, which the convex hull requires.
        points = np.vstack([self.hull_points, 1e-3 * self.diameter * np.vstack([np.eye(3), -np.eye(3)])])
        normals = find_resting_normals(points)[:_MAX_RESTING_POSES]
        return np.column_stack([normals, (points @ normals.T).max(axis=0)])

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points)

    @cached_property
    def symmetries(self) -> Array:
        """Transforms (K, 4, 4) that map the shape onto itself, identity first. Axial symmetry is sampled every 5°."""
        group = [Rotation.identity()]
        for axis in (*np.eye(3), *np.linalg.eigh(np.cov(self.points.T))[1].T):
            for order in (_AXIAL_ORDER, 6, 4, 3, 2):
                rotations = Rotation.from_rotvec(np.outer(np.arange(1, order) * 2 * np.pi / order, axis))
                if all(self._is_symmetry(rotation) for rotation in rotations[:: 7 if order > 6 else 1]):
                    if (
                        min((rotations[0] * member.inv()).magnitude() for member in group) > 0.06
                        and len(group) < 144
                    ):
                        group += [rotation * member for rotation in rotations for member in group]
                    break
        return np.array([self._make_centered_transform(rotation) for rotation in group])

    @cached_property
    def appearance_symmetries(self) -> Array:
        """Those of `symmetries` that also keep the colours, identity first."""
        if self.features is None or len(self.symmetries) == 1:
            return self.symmetries
        features, is_continuous = self.features, len(self.symmetries) >= _AXIAL_ORDER

        def is_invariant(symmetry: Array) -> bool:
            indices = self.tree.query(transform_points(symmetry, self.points[:200]))[1]
            return is_pattern_invariant(features[:200], features[indices])

        # Any pattern nearly maps onto itself under the smallest steps of an axial symmetry, so test those as a whole.
        if is_continuous and not all(map(is_invariant, self.symmetries[:_AXIAL_ORDER:7])):
            return self.symmetries[:1]
        if len(self.symmetries) > 4 * _AXIAL_ORDER:  # a sphere
            return self.symmetries
        return self.symmetries[list(map(is_invariant, self.symmetries))]

    @property
    def _has_image(self) -> bool:
        return bool(self.mesh.texture_map and self.mesh.texture_map.images)

    def _is_symmetry(self, rotation: Rotation) -> bool:
        scan_error = min(_SCAN_ERROR, _MAX_RELATIVE_SCAN_ERROR * self.diameter) * self._has_image
        distances = self.tree.query(
            transform_points(self._make_centered_transform(rotation), self.points[:400]),
            distance_upper_bound=max(_SYMMETRY_TOLERANCE * self.diameter, scan_error),
        )[0]
        return bool(np.isfinite(distances).mean() > 0.99)

    def _make_centered_transform(self, rotation: Rotation) -> Array:
        matrix = make_transform(self.center - rotation.apply(self.center))
        matrix[:3, :3] = rotation.as_matrix()
        return matrix

    def compute_pose_error(self, estimated_pose: Array, true_pose: Array, symmetric: bool) -> float:
        """Return the ADD error in metres, or ADD-S if `symmetric`."""
        transformed_points = transform_points(np.linalg.inv(estimated_pose) @ true_pose, self.points[:1000])
        return float(
            (
                self.tree.query(transformed_points)[0]
                if symmetric
                else np.linalg.norm(transformed_points - self.points[:1000], axis=1)
            ).mean()
        )
