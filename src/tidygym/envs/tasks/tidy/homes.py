"""The storage of one category: the objects that show its arrangement, and room for those that belong there."""

import contextlib
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tidygym.assets.attributes import can_stand, get_flat_rotation, get_standing_rotation
from tidygym.assets.layout import PlacementError
from tidygym.assets.roles import MAX_GRASP_WIDTH
from tidygym.envs.tasks.tidy.layout import Target
from tidygym.envs.tasks.tidy.shapes import ShapeSampler
from tidygym.envs.tasks.tidy.shelf_contents import Shelf, Slot
from tidygym.geometry import Array
from tidygym.scene import Body
from tidygym.shape import CUBOID_CATEGORIES, Shape

type Pattern = Literal["shelved", "stacked", "displayed"]

_PATTERNS: dict[str, tuple[Pattern, ...]] = {
    "book": ("shelved",),
    "box": ("shelved", "stacked"),
    "can": ("stacked", "displayed"),
    "jar": ("stacked", "displayed"),
}
"""Any other category is displayed."""
_MIN_RESIDENTS, _MAX_RESIDENTS = 2, 9  # in the row of a home that has no stacks
_RESIDENTS_PER_STACK = _TARGETS_PER_STACK = 2
_MIN_LAYER_HEIGHT = 0.028  # m of a stacked object, twice the width of a finger
_MAX_WIDTH_RATIO = 1.25  # of two objects in a stack
_MAX_SHELVED_RATIO = 0.8  # of thickness to depth; a squarer box has no narrow side


@dataclass(eq=False)
class Home:
    """`shapes` belong on `shelf`, where they may be `max_height` metres tall. `intruders` stand there at first."""

    shelf: Shelf
    max_height: float
    category: str
    pattern: Pattern
    shapes: list[Shape] = field(default_factory=list)
    intruders: list[Shape] = field(default_factory=list)

    @classmethod
    def sample(
        cls, shelf: Shelf, max_height: float, count: int, categories: list[str], sampler: ShapeSampler
    ) -> Home:
        """Return a home for `count` objects of the first of `categories` that fit."""
        for category in categories:
            for pattern in sampler.rng.permutation(_PATTERNS.get(category, ("displayed",))).tolist():
                home = cls(shelf, max_height, category, pattern)
                with contextlib.suppress(PlacementError):
                    for _ in range(count):
                        home.shapes.append(home._sample_member(sampler))
                    home._check_row_length()
                    return home
        raise PlacementError

    def _check_row_length(self) -> None:
        """Raise `PlacementError` unless `shapes` fit beside the fewest objects of their size that may stay."""
        shapes = [*self.shapes[:_MIN_RESIDENTS], *self.shapes]
        slots = [
            Slot.from_shapes([shape], [get_standing_rotation(shape)], index >= _MIN_RESIDENTS)
            for index, shape in enumerate(shapes)
        ]
        if self.pattern != "stacked" and self.shelf.compute_slack(slots) < 0:
            raise PlacementError

    def fill_shelf(self, sampler: ShapeSampler) -> tuple[list[Target], list[Array]]:
        """Add the objects that stay. Return the targets for `shapes`, and the initial poses of `intruders`."""
        if self.pattern == "stacked":
            return self._fill_stacks(sampler), []
        slots = [
            Slot.from_shapes(shapes, list(map(get_standing_rotation, shapes)))
            for shapes in (
                [shape, *self.intruders[index : index + 1]] for index, shape in enumerate(self.shapes)
            )
        ]
        residents, resident_slots = self._sample_residents(slots, sampler)
        # The objects that stay are at the outer end of the row, which is the harder to reach.
        step = 1 if sum(self.shelf.row_range) < 0 else -1
        weights = (np.arange(len(residents) + len(slots) + 1) >= len(residents)).astype(float)
        xs = self.shelf.reserve_row([*resident_slots, *slots][::step], weights[::step])[::step]

        def list_poses(shapes: list[Shape], xs: list[float]) -> list[Array]:
            return [
                self.shelf.get_row_pose(s, get_standing_rotation(s), x)
                for s, x in zip(shapes, xs, strict=False)
            ]

        self.shelf.bodies += map(Body, residents, list_poses(residents, xs), strict=True)
        if self.pattern == "displayed":
            self.shelf.scatter_objects(lambda: self._sample_member(sampler), len(slots), sampler.rng)
        targets = list(
            map(self._create_target, self.shapes, list_poses(self.shapes, xs[len(residents) :]), strict=True)
        )
        return targets, list_poses(self.intruders, xs[len(residents) :])

    def _sample_residents(
        self, target_slots: list[Slot], sampler: ShapeSampler
    ) -> tuple[list[Shape], list[Slot]]:
        """Return as many objects as fit in the row beside `target_slots`, and their slots."""
        residents, slots = list[Shape](), list[Slot]()
        while len(residents) < _MAX_RESIDENTS:
            shape = self._sample_member(sampler)
            slot = Slot.from_shapes([shape], [get_standing_rotation(shape)], is_grasped=False)
            if self.shelf.compute_slack([*slots, slot, *target_slots]) < 0:
                break
            residents, slots = [*residents, shape], [*slots, slot]
        if len(residents) < _MIN_RESIDENTS:
            raise PlacementError
        return residents, slots

    def _fill_stacks(self, sampler: ShapeSampler) -> list[Target]:
        stacks = [
            [
                *(self._sample_member(sampler) for _ in range(_RESIDENTS_PER_STACK)),
                *self.shapes[i : i + _TARGETS_PER_STACK],
            ]
            for i in range(0, len(self.shapes), _TARGETS_PER_STACK)
        ]
        slots = [Slot.from_shapes(stack, list(map(get_flat_rotation, stack))) for stack in stacks]
        targets = []
        for stack, x in zip(
            stacks, self.shelf.reserve_row(slots, sampler.rng.exponential(size=len(slots) + 1)), strict=True
        ):
            height, center = 0.0, None
            for level, shape in enumerate(stack):
                pose = self.shelf.get_row_pose(shape, get_flat_rotation(shape), x, height)
                pose[:2, 3] = center = pose[:2, 3] if center is None else center
                height += _get_flat_size(shape)[2]
                if level < _RESIDENTS_PER_STACK:
                    self.shelf.bodies.append(Body(shape, pose))
                else:
                    targets.append(self._create_target(shape, pose))
        return targets

    def _sample_member(self, sampler: ShapeSampler) -> Shape:
        if self.pattern != "stacked":
            return sampler.sample_target(self.category, self.max_height, self._is_member)
        max_height = np.inf if self.category in CUBOID_CATEGORIES else self._max_layer_height
        return sampler.sample_target(self.category, max_height, self._is_member)

    @property
    def _max_layer_height(self) -> float:
        return self.max_height / (_RESIDENTS_PER_STACK + _TARGETS_PER_STACK)

    def _is_member(self, shape: Shape) -> bool:
        if self.pattern == "displayed":
            return True
        if self.pattern == "shelved":
            thickness, depth, _ = np.sort(shape.size)
            return bool(thickness < _MAX_SHELVED_RATIO * depth)
        size = _get_flat_size(shape)
        ratios = size[:2] / _get_flat_size(self.shapes[0] if self.shapes else shape)[:2]
        is_similar = np.abs(np.log(ratios)).max() < np.log(_MAX_WIDTH_RATIO)
        return bool(
            is_similar
            and size[0] <= MAX_GRASP_WIDTH
            and _MIN_LAYER_HEIGHT <= size[2] <= self._max_layer_height
        )

    def _create_target(self, shape: Shape, final_pose: Array) -> Target:
        target = Target(shape, [self.shelf.volume], final_pose, is_stacked=self.pattern == "stacked")
        if self.pattern == "stacked" and shape.category in CUBOID_CATEGORIES:
            target.up_axes = np.outer((1, -1), get_flat_rotation(shape)[2])
        elif can_stand(shape):
            target.require_upright()
        if self.pattern == "shelved":
            target.lateral_axis = get_standing_rotation(shape)[0]
        return target


def _get_flat_size(shape: Shape) -> Array:
    return np.asarray(np.abs(get_flat_rotation(shape)) @ shape.size)
