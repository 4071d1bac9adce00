"""An object as planners know it: points, and a frame to which target poses refer."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tidygym.agents.grasps import Grasp, generate_grasps
from tidygym.cell import MAX_OPENING, Cell
from tidygym.geometry import Array, invert_transform, make_unit_vector, transform_points
from tidygym.planning.occupancy import compute_bounds

_MAX_LOAD_POINTS = 500
_UNDERSIDE_THICKNESS = 0.005  # m
_MAX_SPARSE_POINTS = 150
_SUPPORT_TOLERANCE = 0.008  # m, the error of two measured heights
_PAD_OVERLAP_RANGE = (0.004, 0.01)
"""Metres from the middle of a pad to the object's end. With the first, a rounded edge may eject the object."""
_MIN_LEVEL_HEIGHT = 0.036  # m of a level gripper above the table; a low object permits only a small overlap
_MAX_GRASP_DISTANCE = 0.05  # m
_MIN_SKEW_COSINE = math.cos(math.radians(64))  # beyond this, the pads are on the edges
_MIN_STANDING_ALIGNMENT_COSINE = math.cos(math.radians(13))
_MIN_ALIGNMENT_COSINE = math.cos(math.radians(30))  # beyond this, the fingers slip instead


@dataclass(frozen=True, eq=False)
class PlanningObject:
    """Shuffled world `points` (N, 3) of an object at `pose` (4, 4), whose origin is near its centre of mass.

    `grasp_mask` (N,) marks the points that the fingers may touch. `mass` is in kilograms, or 0 if unknown.
    """

    points: Array
    pose: Array
    support_height: float
    grasp_mask: Array | None = None
    mass: float = 0.0

    @property
    def center(self) -> Array:
        return self.pose[:3, 3]

    @cached_property
    def bounds(self) -> Array:
        return compute_bounds(self.points)

    @cached_property
    def sparse_points(self) -> Array:
        """A subsample of `points`."""
        return self.points[:: len(self.points) // _MAX_SPARSE_POINTS + 1]

    @cached_property
    def local_points(self) -> Array:
        """`points` in the object's frame, and the point on its support, since a camera does not see an underside."""
        points = np.vstack([self.points, (*self.center[:2], self.support_height)])
        return transform_points(invert_transform(self.pose), points)

    def generate_grasps(self, cell: Cell, approach: Array, min_height: float = -math.inf) -> Iterator[Grasp]:
        """Yield the grasps of `generate_grasps` along `approach` (3,). Each is computed once, on first request."""
        key = (cell, approach.tobytes(), min_height)
        grasps = self._grasp_cache.get(key) or self._sample_grasps(cell, approach, min_height)
        self._grasp_cache[key], grasps = itertools.tee(grasps)
        return grasps

    def _sample_grasps(self, cell: Cell, approach: Array, min_height: float) -> Iterator[Grasp]:
        return generate_grasps(
            self.points, cell, self.support_height, self.grasp_mask, approach, self.center, min_height
        )

    @cached_property
    def _grasp_cache(self) -> dict[tuple[Cell, bytes, float], Iterator[Grasp]]:
        return {}

    def compute_alignment(self, grasp: Grasp) -> Array:
        """Return the rotation (3, 3) that takes the pads of `grasp` onto the faces of a flat object that they span.

        The closing fingers turn the object by its inverse. For any other grasp it is the identity.
        """
        closing, normal = grasp.pose.rotation[:, 0], self.sorted_axes[0]
        normal = normal * np.sign(normal @ closing)
        if normal @ closing < _MIN_ALIGNMENT_COSINE or np.ptp(self.sparse_points @ normal) > grasp.width:
            return np.eye(3)
        skew = np.outer(normal, closing) - np.outer(closing, normal)
        return np.asarray(np.eye(3) + skew + skew @ skew / (1 + normal @ closing))

    @cached_property
    def sorted_axes(self) -> Array:
        """The object's axes in the world as rows (3, 3), from its thinnest dimension to its longest."""
        axes = self.pose[:3, :3].T
        return np.asarray(axes[np.ptp(axes @ self.points.T, axis=1).argsort()])

    @cached_property
    def sorted_extents(self) -> Array:
        """The lengths (3,) along `sorted_axes`."""
        return np.asarray(np.ptp(self.sorted_axes @ self.points.T, axis=1))

    @cached_property
    def is_flat(self) -> bool:
        """Whether the object lies on a face that is too wide for the gripper in both directions."""
        return bool(
            self.sorted_extents[1] > MAX_OPENING and abs(self.sorted_axes[0, 2]) > _MIN_ALIGNMENT_COSINE
        )

    def is_twisted_by(self, grasp: Grasp) -> bool:
        """Return whether `grasp` spans a slab so far askew that it would turn unpredictably, or tip if it stands."""
        thickness, width, _ = self.sorted_extents
        max_cosine = _MIN_ALIGNMENT_COSINE if self.is_flat else _MIN_STANDING_ALIGNMENT_COSINE
        is_askew = _MIN_SKEW_COSINE < abs(grasp.pose.rotation[:, 0] @ self.sorted_axes[0]) < max_cosine
        return bool(is_askew and width > MAX_OPENING and thickness < grasp.width)

    def is_grazed_by(self, grasp: Grasp) -> bool:
        """Return whether the pads of `grasp` overlap the object by so little that an error of its shape misses it."""
        offsets = (self.sparse_points - grasp.pose.position) @ grasp.pose.rotation[:, 1]
        min_overlap = np.clip(np.ptp(offsets) - _MIN_LEVEL_HEIGHT, *_PAD_OVERLAP_RANGE)
        return bool(min(offsets.max(), -offsets.min()) < min_overlap)

    def rests_on(self, other: PlanningObject) -> bool:
        """Return whether this object starts at the top of `other`, with its centre over it."""
        low, high = other.bounds
        is_over = ((low < self.center) & (self.center < high))[:2].all()
        return bool(is_over and abs(self.support_height - high[2]) < _SUPPORT_TOLERANCE)

    def is_near(self, position: Array) -> bool:
        """Return whether fingertips at `position` (3,) may have been grasping the object, before it slipped."""
        return bool(np.linalg.norm(self.sparse_points - position, axis=1).min() < _MAX_GRASP_DISTANCE)

    def with_pose(self, pose: Array) -> PlanningObject:
        """Return the object moved to `pose` (4, 4), where it rests on its lowest point."""
        points = transform_points(pose, self.local_points)
        return replace(self, points=points[:-1], pose=pose, support_height=float(points[:, 2].min()))

    @property
    def side_directions(self) -> list[Array]:
        """The four horizontal unit vectors (3,) along and across the object's most level axis."""
        x, y, _ = self.pose[:3, np.abs(self.pose[2, :3]).argmin()]
        return [make_unit_vector(math.atan2(y, x) + k * math.pi / 2, 0.0) for k in range(4)]

    def compute_load_points(self, rotation: Array, trim: float) -> Array:
        """Return a subsample of `points` without the lowest `trim` metres, both now and after `rotation` (3, 3)."""
        up = rotation[2]
        bottom = (self.local_points @ (up @ self.pose[:3, :3])).min() + up @ self.center
        # The underside is sampled more densely, so that flat clutter cannot pass between its points.
        subsets = (self.points, self.points[self.points @ up < bottom + _UNDERSIDE_THICKNESS])
        points = np.concatenate([subset[:: len(subset) // _MAX_LOAD_POINTS + 1] for subset in subsets])
        points[:, 2] = np.maximum(points[:, 2], self.support_height + trim)
        return points + np.outer((bottom + trim - points @ up).clip(min=0), up)
