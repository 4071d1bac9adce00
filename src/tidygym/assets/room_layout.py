"""Collision-free placement of furniture in a rectangular room. The floor is z = 0."""

import math
from dataclasses import replace

import numpy as np
from numba import njit

from tidygym.assets.materials import Rng, sample_uniform
from tidygym.geometry import Array, make_transform
from tidygym.scene import Body
from tidygym.shape import Shape

_FREE_STANDING_PROBABILITIES = {
    "table": 0.65,
    "desk": 0.3,
    "sofa": 0.25,
    "bookshelf": 0.08,
    "cabinet": 0.08,
    "cupboard": 0.08,
    "chair": 0.8,
    "heap": 0.6,
    "workstation": 0.35,
    "stacks": 0.25,
    "ottoman": 0.6,
}
_OPEN_PROBABILITY = 0.5  # of each door or drawer that has room to open


class RoomLayout:
    """A room that spans -`half_size` to `half_size` in x and y, with the bodies added so far."""

    def __init__(self, half_size: Array, height: float, reserved_bounds: Array | None = None) -> None:
        """No body is added inside the boxes `reserved_bounds` (K, 2, 3)."""
        self.half_size, self.height = half_size, height
        self.bodies: list[Body] = []
        self._occupied_bounds = np.empty((0, 2, 3)) if reserved_bounds is None else reserved_bounds

    def try_add(self, shape: Shape, pose: Array, check_collision: bool = True) -> Body | None:
        """Add and return a body, or return None if it leaves the room or, with `check_collision`, collides."""
        bounds = _transform_bounds(shape.bounds, pose)
        bounds[1, 2] = max([bounds[1, 2], *(box.bottom_z + box.size[2] for box in shape.volumes)])
        (min_x, min_y, _), (max_x, max_y, _) = bounds.tolist()
        is_outside = (
            max(max(-min_x, max_x) - self.half_size[0], max(-min_y, max_y) - self.half_size[1]) > 1e-6
        )
        if is_outside or (check_collision and self.is_occupied(bounds[0] + 1e-4, bounds[1] - 1e-4)):
            return None
        self._occupied_bounds = np.concatenate([self._occupied_bounds, bounds[None]])
        self.bodies.append(Body(shape, pose))
        return self.bodies[-1]

    def open_links(self, rng: Rng) -> None:
        """Open some doors and drawers, by a random amount, unless they would enter another body's bounds."""
        for body_index, body in enumerate(self.bodies):
            positions = [0.0] * len(body.shape.links)
            for index, link in enumerate(body.shape.links):
                if rng.random() >= _OPEN_PROBABILITY or len(link.shape.collision_points) == 0:
                    continue
                positions[index] = sample_uniform(rng, 0.15, 1.0) * link.joint.open_position
                points = replace(body, joint_positions=tuple(positions)).link_bodies[index].collision_points
                low, high = points.min(axis=0), points.max(axis=0)
                others = np.delete(self._occupied_bounds, body_index, axis=0)
                if _has_overlap(others, low, high) or (np.maximum(-low, high)[:2] > self.half_size).any():
                    positions[index] = 0.0
            if any(positions):
                self.bodies[body_index] = replace(body, joint_positions=tuple(positions))

    def is_occupied(self, low: Array, high: Array) -> bool:
        return _has_overlap(self._occupied_bounds, low, high)

    def try_place(self, shape: Shape, rng: Rng, wall_index: int) -> Body | None:
        """Try up to four random poses, against wall `wall_index` or free-standing depending on the category."""
        half_length, wall_distance = self.half_size[wall_index % 2], self.half_size[1 - wall_index % 2]
        is_free_standing = rng.random() < _FREE_STANDING_PROBABILITIES.get(
            shape.category, 0.3 * (shape.category == "furniture")
        )
        for _ in range(4):
            x = sample_uniform(
                rng, -half_length - shape.bounds[0, 0] - 0.15, half_length - shape.bounds[1, 0] + 0.15
            )
            x = min(max(x, -half_length - shape.bounds[0, 0]), half_length - shape.bounds[1, 0])
            wall_clearance = (
                0.08
                * rng.random() ** 3
                * (shape.bounds[0, 2] < 0.05 and shape.category not in ("door", "built_in"))
            )
            y = (
                sample_uniform(rng, -0.4, 0.7) * wall_distance
                if is_free_standing
                else wall_distance - shape.bounds[1, 1] - wall_clearance
            )
            yaw = (7 * rng.random() if rng.random() < 0.4 else 0.0) if is_free_standing else 0.0
            pose = make_transform(yaw=wall_index * math.pi / 2) @ make_transform((x, y, 0), yaw)
            if body := self.try_add(shape, pose):
                return body
        return None


@njit(cache=True)
def _transform_bounds(bounds: Array, pose: Array) -> Array:
    """Return the axis-aligned bounds (2, 3) of the box `bounds` (2, 3) at `pose`."""
    result = np.empty((2, 3))
    for row in range(3):
        result[0, row] = result[1, row] = pose[row, 3]
        for axis in range(3):
            a, b = pose[row, axis] * bounds[0, axis], pose[row, axis] * bounds[1, axis]
            result[0, row] += min(a, b)
            result[1, row] += max(a, b)
    return result


@njit(cache=True)
def _has_overlap(boxes: Array, low: Array, high: Array) -> bool:
    """Return whether one of the bounds `boxes` (K, 2, 3) overlaps the box from `low` to `high`."""
    for box in boxes:
        if min(high[0] - box[0, 0], high[1] - box[0, 1], high[2] - box[0, 2]) > 0 and (
            min(box[1, 0] - low[0], box[1, 1] - low[1], box[1, 2] - low[2]) > 0
        ):
            return True
    return False
