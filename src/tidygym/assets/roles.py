"""Roles: what a task requires of an object. Objects are selected to fit a role, and never rescaled."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tidygym.assets.mass_properties import compute_mass_properties
from tidygym.cell import FINGER_SIZE, MAX_OPENING
from tidygym.geometry import Vector
from tidygym.shape import Shape, list_convex_parts

CLUTTER = "clutter"
"""The name of every role whose objects the robot only has to avoid."""
MAX_PAYLOAD = 1.0
"""Kilograms. At the lowest friction the pads hold about twice this, which leaves a margin for acceleration."""
MAX_GRASP_WIDTH = MAX_OPENING - 0.005
"""Metres. The open fingers need clearance on both sides."""
UNLIMITED_SIZE = (math.inf, math.inf, math.inf)
_MAX_PART_THICKNESS = 0.08  # m
_MIN_GRASP_HEIGHT = 0.005  # m; the fingertips stop 1 mm above the table
_MAX_CONCAVE_FILL = 0.75
"""Fraction of its convex hull; the parts of a fuller shape leave no room for a finger between them."""
_CLOSING_DIRECTIONS = np.array([function(np.radians(np.arange(0, 180, 15))) for function in (np.cos, np.sin)])

ShapePredicate = Callable[[Shape], bool]


@dataclass(frozen=True, eq=False)
class Role:
    """A part that an object plays in a task.

    A user's object of any category fills the role if its size is at most `max_size` (x, y, z; metres) and it
    satisfies `predicate`, which `description` states for messages. Without a user's objects, the procedural
    families `categories` do. They also replace a library with no suitable object, unless `is_required` is set.
    """

    name: str
    categories: Sequence[str]
    max_size: Vector = UNLIMITED_SIZE
    predicate: ShapePredicate | None = None
    description: str = ""
    is_required: bool = False

    def accepts_shape(self, shape: Shape) -> bool:
        return is_within_size(shape, self.max_size) and (self.predicate is None or self.predicate(shape))

    def format_requirement(self) -> str:
        """Return `description` and `max_size` as a phrase."""
        size_text = f"at most {format_size(self.max_size)}" if np.isfinite(self.max_size).any() else ""
        return ", ".join(filter(None, (self.description, size_text)))


def is_within_size(shape: Shape, max_size: Vector) -> bool:
    return bool((shape.size <= np.add(max_size, 1e-9)).all())


def format_size(size: Vector) -> str:
    """Return `size`, in metres, as text in centimetres."""
    return " × ".join(f"{100 * side:.1f}" if math.isfinite(side) else "any" for side in size) + " cm"


def format_object(shape: Shape) -> str:
    return f"{shape.name} ({format_size(shape.size)}, {1000 * shape.mass:.0f} g)"


def has_support_surface(shape: Shape, min_width: float = 0.0) -> bool:
    """Return whether `shape` has a support surface that is at least `min_width` metres wide."""
    return shape.support_surface is not None and 2 * min(shape.support_surface.half_extents) >= min_width


def has_thin_part(shape: Shape) -> bool:
    """Return whether `shape` is within the payload, and thinner than the gripper's opening or not convex."""
    is_convex = len(shape.hulls) + len(shape.collision_primitives) == 1
    return bool(shape.mass <= MAX_PAYLOAD and (shape.size.min() < _MAX_PART_THICKNESS or not is_convex))


def is_liftable(shape: Shape) -> bool:
    """Return whether a gripper that points down can lift `shape` where it rests, by its body, rim or handle."""
    has_rim = shape.support_surface is not None and shape.support_surface.rim_height > 0
    return bool(
        shape.mass <= MAX_PAYLOAD
        and shape.size[2] > _MIN_GRASP_HEIGHT
        and (has_rim or shape.size[:2].min() <= MAX_GRASP_WIDTH or _has_narrow_part(shape))
    )


@lru_cache(maxsize=256)
def _has_narrow_part(shape: Shape) -> bool:
    """Return whether `shape` is concave, with a convex part that fits between the fingers near its top."""
    parts = list_convex_parts(shape.collision_primitives, shape.hulls)
    if len(parts) == 1 or shape.support_surface is not None:  # a plate's edge is too flat to grasp from above
        return False
    from scipy.spatial import ConvexHull  # deferred: the import is slow, and most objects do not need it

    volume = compute_mass_properties(shape.collision_primitives, shape.hulls).volume
    return volume < _MAX_CONCAVE_FILL * ConvexHull(shape.collision_points).volume and any(
        part[:, 2].max() > shape.bounds[1, 2] - FINGER_SIZE[2] / 2
        and np.ptp(part[:, :2] @ _CLOSING_DIRECTIONS, axis=0).min() <= MAX_GRASP_WIDTH
        for part in parts
    )
