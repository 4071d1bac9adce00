"""Goal conditions on how objects are arranged: region, orientation, order and nesting. See `goal.Condition`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidygym import placement
from tidygym.errors import InputError
from tidygym.geometry import Array, Box, Vector, invert_transform, make_transform, transform_points
from tidygym.goal import PLACEMENT_TOLERANCE, Stowed, WorldState, get_collision_points
from tidygym.stable_pose import compute_stable_rotation, make_levelling_rotation
from tidygym.symmetry import find_equivalent_axes

ORIENTATION_TOLERANCE = math.radians(15)
UP = (0.0, 0.0, 1.0)
_YAW_DELTAS = (0.0, math.pi / 2, -math.pi / 2, math.pi)
_MIN_RESTING_COSINE = math.cos(math.radians(4))
_MIN_NESTING_FRACTION = 0.3  # of the lower of two nested objects' heights, by which they overlap
_MAX_NESTING_TILT = math.radians(25)
_NESTING_GAPS = (0.001, 0.008, 0.015, 0.022, 0.03)  # m; a finger on the rim may not fit between the walls
_RING_WIDTH = 0.003  # m, of the radial height profiles


@dataclass(frozen=True, eq=False)
class Within:
    """Seen from above, an object's centre of mass is within `tolerance` of a rectangle on the table.

    The rectangle has `center` (x, y) and `size`. The default size makes it a point.
    """

    object_index: int
    center: Vector
    size: Vector = (0.0, 0.0)
    tolerance: float = PLACEMENT_TOLERANCE

    def compute_distance(self, state: WorldState) -> float:
        x, y, z = state.poses[self.object_index, :3, 3].tolist()
        dx, dy = abs(x - self.center[0]) - self.size[0] / 2, abs(y - self.center[1]) - self.size[1] / 2
        return math.hypot(max(dx, 0.0), max(dy, 0.0), min(z, 0.0))

    def is_satisfied(self, state: WorldState) -> bool:
        return self.compute_distance(state) <= self.tolerance

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        """Return poses on the nearest resting face, and then with the current tilt. The farthest are first."""
        pose, points = state.poses[self.object_index], get_collision_points(state, self.object_index)
        levelling = compute_stable_rotation(points @ pose[:3, :3].T)[:3, :3]
        rotations = [levelling @ pose[:3, :3]] * bool(levelling[2, 2] < _MIN_RESTING_COSINE) + [pose[:3, :3]]
        return placement.generate_region_poses(points, rotations, self.center, self.size, pose[:3, 3])


@dataclass(frozen=True, eq=False)
class Oriented:
    """An object's `axis` points along the world's `direction`, within `tolerance` radians. The default is upright.

    Rotation about that axis is free. With `uses_symmetry`, so is any rotation that leaves the object's form the same,
    such as turning a carton over. Clear it for what only the print shows, such as a spine or a label.
    """

    object_index: int
    axis: Vector = UP
    direction: Vector = UP
    tolerance: float = ORIENTATION_TOLERANCE
    uses_symmetry: bool = True

    def __post_init__(self) -> None:
        for name, vector in (("axis", self.axis), ("direction", self.direction)):
            if np.shape(vector) != (3,) or not math.isclose(math.hypot(*vector), 1, abs_tol=1e-3):
                raise InputError(f"Oriented.{name} must be a unit vector (x, y, z), not {vector}")

    def compute_distance(self, state: WorldState) -> float:
        """Return the arc, in metres, through which the object's surface must still turn."""
        radius = state.scene.objects[self.object_index].shape.size.max() / 2
        return float(radius * max(self._compute_angle(state) - self.tolerance, 0.0))

    def is_satisfied(self, state: WorldState) -> bool:
        return self._compute_angle(state) <= self.tolerance

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        """Return resting poses at the current position, by increasing rotation."""
        pose, points = state.poses[self.object_index], get_collision_points(state, self.object_index)
        direction, rotations = np.array(self.direction, float), []
        for axis in self._find_axes(state):
            if abs(direction[2]) > math.cos(self.tolerance):
                upright = make_levelling_rotation(-direction[2] * pose[:3, :3] @ axis) @ pose
                rotations += [make_transform(yaw=yaw)[:3, :3] @ upright[:3, :3] for yaw in _YAW_DELTAS]
                continue
            for face in placement.find_stable_faces(points):
                x, y, _ = face @ axis
                yaw = math.atan2(direction[1], direction[0]) - math.atan2(y, x)
                rotation = make_transform(yaw=yaw)[:3, :3] @ face
                rotations += [rotation] * bool(rotation @ axis @ direction > math.cos(self.tolerance))
        rotations.sort(key=lambda rotation: -float((rotation * pose[:3, :3]).sum()))
        return np.array([placement.replace_rotation(pose[None], r, points)[0] for r in rotations])

    def _find_axes(self, state: WorldState) -> Array:
        shape, (x, y, z) = state.scene.objects[self.object_index].shape, self.axis
        return find_equivalent_axes(shape, (x, y, z)) if self.uses_symmetry else np.array([self.axis], float)

    def _compute_angle(self, state: WorldState) -> float:
        cosines = self._find_axes(state) @ (self.direction @ state.poses[self.object_index, :3, :3])
        return math.acos(min(max(cosines.max(), -1.0), 1.0))


@dataclass(frozen=True, eq=False)
class Ordered:
    """An object rests in `volume`, in its place among those of `order` that are there too.

    `order` holds object indices from left to right, as seen from the front.
    """

    object_index: int
    order: Sequence[int]
    volume: Box

    def __post_init__(self) -> None:
        if self.object_index not in self.order:
            raise InputError(f"Ordered.order {list(self.order)} lacks object_index {self.object_index}")

    def compute_distance(self, state: WorldState) -> float:
        return Stowed(self.object_index, [self._get_slot(state)]).compute_distance(state)

    def is_satisfied(self, state: WorldState) -> bool:
        if not Stowed(self.object_index, [self.volume]).is_satisfied(state):
            return False
        positions, rank = state.poses[list(self.order), :3, 3], self.order.index(self.object_index)
        offsets = (positions - positions[rank]) @ self.volume.pose[:3, 0]
        is_misplaced = offsets * (np.arange(len(offsets)) - rank) < 0
        return not (is_misplaced & self.volume.contains_points(positions)).any()

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        return Stowed(self.object_index, [self._get_slot(state)]).sample_target_poses(state, rng)

    def _get_slot(self, state: WorldState) -> Box:
        """Return this object's equal fraction of the part of `volume` that is in front of the robot."""
        lateral, half_width = self.volume.pose[:3, 0], self.volume.size[0] / 2
        lateral_range = state.cell.work_box[:, 0] - self.volume.center @ lateral
        low, high = lateral_range.clip(-half_width, half_width)
        edges = np.linspace(low, high, len(self.order) + 1)
        left, right = edges[self.order.index(self.object_index) :][:2]
        size = np.array([right - left, *self.volume.size[1:]])
        return Box(self.volume.center + (left + right) / 2 * lateral, size, self.volume.yaw)


@dataclass(frozen=True)
class Nested:
    """An upright object sits inside object `container_index`, as one bowl does in another."""

    object_index: int
    container_index: int

    def compute_distance(self, state: WorldState) -> float:
        return math.dist(*state.poses[[self.object_index, self.container_index], :3, 3])

    def is_satisfied(self, state: WorldState) -> bool:
        shape, container = (state.scene.objects[i].shape for i in (self.object_index, self.container_index))
        world_from_container = state.poses[self.container_index]
        pose = invert_transform(world_from_container) @ state.poses[self.object_index]
        if min(pose[2, 2], world_from_container[2, 2]) < math.cos(_MAX_NESTING_TILT):
            return False
        bottom = (shape.collision_points @ pose[2, :3]).min() + pose[2, 3]
        min_overlap = _MIN_NESTING_FRACTION * min(shape.size[2], container.size[2])
        is_inside = math.hypot(*pose[:2, 3]) < container.size[:2].min() / 4
        return bool(is_inside and container.bounds[0, 2] < bottom < container.bounds[1, 2] - min_overlap)

    def sample_target_poses(self, state: WorldState, rng: np.random.Generator) -> Array:
        """Return concentric poses from the height of first contact upwards, from which the object slides in."""
        shapes = [state.scene.objects[i].shape for i in (self.object_index, self.container_index)]
        centers = [
            np.append(s.support_surface.center[:2], 0) if s.support_surface else np.zeros(3) for s in shapes
        ]
        inner, outer = (s.surface_samples[0] - center for s, center in zip(shapes, centers, strict=True))
        ring_count = int(np.hypot(*outer[:, :2].T).max() / _RING_WIDTH) + 1
        contact_height = (
            _compute_ring_tops(outer, ring_count) + _compute_ring_tops(-inner, ring_count)
        ).max()
        axis_position = transform_points(state.poses[self.container_index], centers[1])
        rotation = state.poses[self.object_index, :3, :3]
        upright = make_levelling_rotation(-rotation[:, 2])[:3, :3] @ rotation
        rotations = [make_transform(yaw=yaw)[:3, :3] @ upright for yaw in _YAW_DELTAS]
        offsets = np.outer(np.add(_NESTING_GAPS, contact_height), UP)
        return np.concatenate(
            [placement.make_poses(r, axis_position - r @ centers[0] + offsets) for r in rotations]
        )


def _compute_ring_tops(points: Array, ring_count: int) -> Array:
    """Return the maximum height (R,) of `points` (N, 3) in each ring about the z axis."""
    rings, tops = (np.hypot(*points[:, :2].T) / _RING_WIDTH).astype(int), np.full(ring_count, -math.inf)
    np.maximum.at(tops, rings[rings < ring_count], points[rings < ring_count, 2])
    return tops
