"""The procedural shapes, each identified by its family, its split and an index."""

import zlib
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tidygym.assets.materials import Rng
from tidygym.assets.procedural import composite_furniture, distractors, fittings, furnishings, furniture
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.cupboards import CUPBOARD_CATEGORY, build_cupboard
from tidygym.assets.procedural.objects import ALL_OBJECT_FAMILIES, TOOL_FAMILIES
from tidygym.assets.procedural.objects.sub_families import SPLITS, get_spec, get_spec_sizes
from tidygym.errors import check_choice
from tidygym.geometry import Array
from tidygym.shape import Shape

FURNITURE_FAMILIES: dict[str, Callable[[Builder, Rng], None]] = {
    "bookshelf": furniture.build_bookshelf,
    "cabinet": furniture.build_cabinet,
    "desk": furniture.build_desk,
    "table": furniture.build_table,
    "chair": furnishings.build_chair,
    "sofa": furnishings.build_sofa,
    "lamp": furnishings.build_lamp,
    "wall_shelves": fittings.build_wall_shelves,
    "built_in": fittings.build_built_in_shelves,
    "counter": fittings.build_counter,
    "rack": fittings.build_rack,
    "door": distractors.build_door,
    "window": distractors.build_window,
    "picture": distractors.build_wall_picture,
    "stairs": distractors.build_stairs,
    "bed": distractors.build_bed,
    "plant": distractors.build_plant,
    "heap": distractors.build_floor_clutter,
    "stacks": composite_furniture.build_library_stacks,
    "dresser": composite_furniture.build_dresser,
    "workstation": composite_furniture.build_workstation,
    "ottoman": composite_furniture.build_ottoman,
    "clothes": composite_furniture.build_clothes_rail,
}


@lru_cache(maxsize=768)
def build_procedural_shape(category: str, split: str, index: int) -> Shape:
    """Build shape `index` of the family `category`. The seed includes `split`, so splits are disjoint."""
    check_choice("category", category, (*FURNITURE_FAMILIES, CUPBOARD_CATEGORY, *ALL_OBJECT_FAMILIES))
    rng = np.random.default_rng([zlib.crc32(category.encode()), SPLITS.index(split), index])
    builder, name = Builder(), f"{category}/{split}/{index}"
    if category == CUPBOARD_CATEGORY:
        return build_cupboard(name, rng, is_held_out=split == "test")
    if category in FURNITURE_FAMILIES:
        FURNITURE_FAMILIES[category](builder, rng)
        return builder.build_fixture(name, category)
    spec = get_spec(category, split, index)
    ALL_OBJECT_FAMILIES[category](builder, rng, spec)
    return builder.build_object(name, category, spec.mass, upright=category not in TOOL_FAMILIES)


@lru_cache(maxsize=128)
def find_fitting_indices(category: str, split: str, variety: int, max_size: tuple[float, ...]) -> Array:
    """Return the indices below `variety` of the objects whose nominal size is at most `max_size` (x, y, z)."""
    x, y, z = get_spec_sizes(category, split)[:, :variety]
    return np.flatnonzero((x <= max_size[0]) & (y <= max_size[1]) & (z <= max_size[2]))
