"""Sample the objects of a Tidy scene, and decide which words describe them beyond doubt."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from tidygym.assets.attributes import can_stand, get_standing_rotation
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import PlacementError
from tidygym.assets.materials import Rng
from tidygym.assets.roles import CLUTTER, MAX_GRASP_WIDTH, MAX_PAYLOAD, Role, ShapePredicate
from tidygym.geometry import Array
from tidygym.render.texture_baking import sample_surface_colors
from tidygym.rules import SIZE_THRESHOLD, Selector, compute_color_fraction
from tidygym.shape import CUBOID_CATEGORIES, Shape

PROCEDURAL_CATEGORIES = ("box", "bottle", "jar", "can", "mug", "book")
HEADROOM = 0.045
"""Metres above a target on its shelf, to lift it over the edge."""
_MIN_HEIGHT = 0.035  # m; the palm of the horizontal gripper keeps the fingers 2 cm above a shelf
_MIN_WIDTH = 0.02  # m; a thinner book does not stand by itself
_MAX_DEPTH, _MAX_HEIGHT = 0.17, 0.25  # m
_MAX_DRAWS = 12  # of procedural objects of one category, since each is built to test it
_SIZE_MARGIN = 0.015  # m on both sides of `SIZE_THRESHOLD`, in which an object's size has no name
_MIN_COLOR_FRACTION, _MAX_OTHER_COLOR_FRACTION = 0.5, 0.2
"""Of the surface of an object that has a colour, and of one that does not have it."""


def get_standing_size(shape: Shape) -> Array:
    """Return the width, depth and height (3,) of `shape` on a shelf."""
    return np.asarray(np.abs(get_standing_rotation(shape)) @ shape.size)


def _is_movable(shape: Shape) -> bool:
    width, depth, height = get_standing_size(shape)
    return bool(
        shape.mass <= MAX_PAYLOAD
        and _MIN_WIDTH <= width <= MAX_GRASP_WIDTH
        and depth <= _MAX_DEPTH
        and _MIN_HEIGHT <= height <= _MAX_HEIGHT
        and (shape.category not in CUBOID_CATEGORIES or can_stand(shape))
    )


TARGET_ROLE = Role(
    "target",
    PROCEDURAL_CATEGORIES,
    predicate=_is_movable,
    description=(
        f"when upright, {100 * _MIN_WIDTH:g} to {100 * MAX_GRASP_WIDTH:g} cm wide, at most {100 * _MAX_DEPTH:g} cm "
        f"deep and {100 * _MIN_HEIGHT:g} to {100 * _MAX_HEIGHT:g} cm tall, of at most {MAX_PAYLOAD:g} kg"
    ),
)
CLUTTER_ROLE = Role(CLUTTER, PROCEDURAL_CATEGORIES, (0.25, 0.2, 0.35))


@dataclass(frozen=True, eq=False)
class ShapeSampler:
    """The user's objects have priority. Procedural ones supply the categories of which the user has none."""

    catalog: Catalog
    rng: Rng

    def shuffle_categories(self, excluded: Collection[str | None] = ()) -> list[str]:
        """Return the categories that have a movable object, in random order, with the user's first."""
        imported = _list_imported_categories(self.catalog)
        procedural = [name for name in PROCEDURAL_CATEGORIES if name not in imported]
        groups = ([name for name, is_movable in imported.items() if is_movable], procedural)
        shuffled = (group[index] for group in groups for index in self.rng.permutation(len(group)))
        return [name for name in shuffled if name not in excluded]

    def sample_target(self, category: str, max_height: float, predicate: ShapePredicate = bool) -> Shape:
        """Return a movable object of `category` that stands under `max_height`, or raise `PlacementError`."""
        is_cuboid = category in CUBOID_CATEGORIES or category in _list_imported_categories(self.catalog)
        max_size = (
            (_MAX_HEIGHT,) * 3
            if is_cuboid
            else (MAX_GRASP_WIDTH, _MAX_DEPTH, round(min(max_height, _MAX_HEIGHT), 3))
        )

        for shape in islice(
            self.catalog.generate_objects(self.rng, [category], max_size, TARGET_ROLE), _MAX_DRAWS
        ):
            if _is_movable(shape) and get_standing_size(shape)[2] <= max_height and predicate(shape):
                return shape
        raise PlacementError

    def sample_any_target(
        self, max_height: float, predicate: ShapePredicate, excluded: Collection[str | None] = ()
    ) -> Shape:
        """Like `sample_target`, for the first of `shuffle_categories` that has a suitable object."""
        for category in self.shuffle_categories(excluded):
            with contextlib.suppress(PlacementError):
                return self.sample_target(category, max_height, predicate)
        raise PlacementError


@lru_cache(maxsize=8)
def _list_imported_categories(catalog: Catalog) -> dict[str, bool]:
    """Return each category of the user's objects, and whether it may have a movable one."""
    paths_by_category: dict[str, list[Path]] = {}
    if library := catalog.object_library:
        for path in library.files:
            paths_by_category.setdefault(library.categories[path], []).append(path)
    return {
        category: len(paths) > _MAX_DRAWS or any(map(_is_movable, catalog.load_objects(paths)))
        for category, paths in sorted(paths_by_category.items())
    }


def match_selector(selector: Selector, shape: Shape) -> bool | None:
    """Return whether `selector` describes `shape`, or None if people might disagree."""
    if selector.category not in (None, shape.category):
        return False
    answers = [
        _match_size(shape, selector.size == "large") if selector.size else True,
        _match_color(shape, selector) if selector.color else True,
    ]
    return False if False in answers else None if None in answers else True


def _match_size(shape: Shape, is_large: bool) -> bool | None:
    excess = float(shape.size.max()) - SIZE_THRESHOLD
    return None if abs(excess) < _SIZE_MARGIN else (excess > 0) == is_large


def _match_color(shape: Shape, selector: Selector) -> bool | None:
    assert selector.color is not None
    colors = _sample_colors(shape)
    if compute_color_fraction(colors, selector.color) >= _MIN_COLOR_FRACTION:
        return True
    return False if compute_color_fraction(colors, selector.color, 1.0) <= _MAX_OTHER_COLOR_FRACTION else None


@lru_cache(maxsize=1024)
def _sample_colors(shape: Shape) -> Array:
    return sample_surface_colors(shape.mesh)
