"""Fill a shelf: first with its part of the final arrangement, and then with the objects that stay around it."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidygym.assets.attributes import get_standing_rotation
from tidygym.assets.layout import Area, PlacementError
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.envs.tasks.tidy.shapes import CLUTTER_ROLE, ShapeSampler
from tidygym.geometry import Array, Box, make_transform
from tidygym.placement import make_poses
from tidygym.rules import clip_to_reach
from tidygym.scene import Body
from tidygym.shape import Shape

FINGER_CLEARANCE = 0.024
"""Metres beside a target: an open finger, and a centimetre for the error of its position."""
_FRONT_INSET = 0.012  # m from the shelf's edge to a row
_REAR_CLEARANCE = 0.02  # m behind a target
_NEIGHBOR_GAP = 0.004  # m between objects that stay
_CLUTTER_REACH, _CLUTTER_DEPTH = (
    0.58,
    0.28,
)  # m to each side, and from the edge; beyond where the gripper goes
_CLUTTER_PER_METRE = (9, 15)
_MAX_CLUTTER_FAILURES = 4


@dataclass(frozen=True, eq=False)
class Slot:
    """Room in a row for an object, or for the widest of several. Fingers must fit beside it if it `is_grasped`."""

    width: float
    depth: float
    is_grasped: bool = True

    @classmethod
    def from_shapes(
        cls, shapes: Sequence[Shape], rotations: Sequence[Array], is_grasped: bool = True
    ) -> Slot:
        sizes = np.array(
            [np.abs(rotation) @ shape.size for shape, rotation in zip(shapes, rotations, strict=True)]
        )
        return cls(float(sizes[:, 0].max()), float(sizes[:, 1].max()), is_grasped)


class Shelf:
    """The floor of an axis-aligned `volume`. `bodies` are the objects that stay on it.

    A row stands along its front edge, between the x coordinates `row_range`, at `inset` metres behind the edge.
    """

    def __init__(
        self, volume: Box, row_range: tuple[float, float] | None = None, inset: float = _FRONT_INSET
    ) -> None:
        self.volume, self.bodies = volume, list[Body]()
        self.row_range, self._row_y = row_range or clip_to_reach(volume), float(volume.bounds[0, 1]) + inset
        area = Area.from_volume_floor(volume)
        high = np.minimum(area.high, (_CLUTTER_REACH, area.low[1] + _CLUTTER_DEPTH))
        self._area = Area(np.maximum(area.low, (-_CLUTTER_REACH, -np.inf)), high, area.z)

    def compute_slack(self, slots: Sequence[Slot]) -> float:
        """Return the length, in metres, that is left beside a row of `slots`."""
        return float(np.ptp(self.row_range) - sum(slot.width for slot in slots) - _compute_gaps(slots).sum())

    def reserve_row(self, slots: Sequence[Slot], slack_weights: Array) -> list[float]:
        """Mark a row of `slots` as occupied, and return the x of their centres.

        The slack goes to the gaps before, between and after them in proportion to `slack_weights` (N + 1,).
        """
        slack, widths = self.compute_slack(slots), np.array([slot.width for slot in slots])
        if slack < 0 or any(self._row_y + slot.depth > self._area.high[1] for slot in slots):
            raise PlacementError
        gaps = _compute_gaps(slots) + slack * slack_weights / slack_weights.sum()
        centers = self.row_range[0] + (gaps[:-1] + widths).cumsum() - widths / 2
        for slot, x in zip(slots, centers, strict=True):
            half_width = slot.width / 2 + FINGER_CLEARANCE * slot.is_grasped
            rear_y = self._row_y + slot.depth + _REAR_CLEARANCE * slot.is_grasped
            corners = [(x + side * half_width, y) for side in (-1, 1) for y in (self._area.low[1], rear_y)]
            self._area.mark_occupied(np.array(corners))
        return list(centers.tolist())

    def get_row_pose(self, shape: Shape, rotation: Array, x: float, height: float = 0.0) -> Array:
        """Return the pose (4, 4) of `shape` with `rotation` (3, 3) in the row at `x`, `height` above the floor."""
        points = shape.collision_points @ rotation.T
        low, high = points.min(axis=0), points.max(axis=0)
        position = np.array(
            [x - (low[0] + high[0]) / 2, self._row_y - low[1], self._area.z + height - low[2]]
        )
        return np.asarray(make_poses(rotation, position[None])[0])

    def reserve_targets(
        self, shapes: Sequence[Shape], rng: Rng, neighbors: Sequence[Shape] = ()
    ) -> list[Array]:
        """Return a standing pose (4, 4) for each of `shapes`, at random along the row.

        `neighbors` stand side by side at one end of the row, and are added to `bodies`.
        """
        order = [*range(len(shapes), len(shapes) + len(neighbors)), *rng.permutation(len(shapes)).tolist()]
        weights = rng.exponential(size=len(order) + 1) * (np.arange(len(order) + 1) >= len(neighbors))
        if rng.random() < 0.5:
            order, weights = order[::-1], weights[::-1]
        all_shapes = [*shapes, *neighbors]
        rotations = list(map(get_standing_rotation, all_shapes))
        slots = [Slot.from_shapes([all_shapes[i]], [rotations[i]], i < len(shapes)) for i in order]
        xs = dict(zip(order, self.reserve_row(slots, weights), strict=True))
        poses = [self.get_row_pose(all_shapes[i], rotations[i], xs[i]) for i in range(len(order))]
        self.bodies += map(Body, neighbors, poses[len(shapes) :], strict=True)
        return poses[: len(shapes)]

    def scatter_objects(self, sample_shape: Callable[[], Shape], count: int, rng: Rng) -> None:
        """Stand up to `count` objects wherever there is room."""
        target_count, failure_count = len(self.bodies) + count, 0
        while len(self.bodies) < target_count and failure_count < _MAX_CLUTTER_FAILURES:
            failure_count += 1
            with contextlib.suppress(PlacementError):
                shape = sample_shape()
                rotation = make_transform(yaw=sample_uniform(rng, -0.4, 0.4) + np.pi * (rng.random() < 0.5))
                rotation[:3, :3] @= get_standing_rotation(shape)
                self.bodies.append(Body(shape, self._area.place(shape, rng, _NEIGHBOR_GAP, rotation)))
                failure_count -= 1

    def add_clutter(self, sampler: ShapeSampler, excluded_categories: Collection[str | None] = ()) -> None:
        rng, max_height = sampler.rng, float(self.volume.size[2]) - 0.01
        role = replace(
            CLUTTER_ROLE, categories=[c for c in CLUTTER_ROLE.categories if c not in excluded_categories]
        )

        def is_suitable(shape: Shape) -> bool:
            height = np.abs(get_standing_rotation(shape)[2]) @ shape.size
            return bool(height < max_height and shape.category not in excluded_categories)

        count = round(sample_uniform(rng, *_CLUTTER_PER_METRE) * (self._area.high[0] - self._area.low[0]))
        self.scatter_objects(lambda: sampler.catalog.fill_role(rng, role, predicate=is_suitable), count, rng)


def _compute_gaps(slots: Sequence[Slot]) -> Array:
    """Return the least gaps (N + 1,) before, between and after `slots`."""
    clearances = [
        _NEIGHBOR_GAP,
        *(FINGER_CLEARANCE if s.is_grasped else _NEIGHBOR_GAP for s in slots),
        _NEIGHBOR_GAP,
    ]
    return np.asarray(np.maximum(clearances[1:], clearances[:-1]))
