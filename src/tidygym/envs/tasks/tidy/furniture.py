"""Position the furniture of a Tidy scene, so that two levels of shelves are within reach."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import permutations

import numpy as np

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import PlacementError
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.cupboards import CUPBOARD_CATEGORY
from tidygym.assets.roles import ShapePredicate
from tidygym.cell import Cell
from tidygym.envs.enclosures import Enclosure, find_enclosures, sample_enclosure_pose
from tidygym.errors import InputError
from tidygym.geometry import Box, make_transform
from tidygym.rules import clip_to_reach, is_shelf
from tidygym.scene import Body
from tidygym.shape import Shape

_MIN_SHELF_SIZE = (0.3, 0.2, 0.19)  # m: a row of objects
_FLOOR_HEIGHTS = (0.02, 0.14)  # m above the table, of the lower shelf
_MAX_FLOOR_HEIGHT = 0.4  # m, of the upper shelf
_DOUBTFUL_HEIGHTS = ((-0.04, 0.015), (_MAX_FLOOR_HEIGHT + 1e-3, 0.46))
"""No shelf is this near the table's top or the limit of the reach, so that it is clear which ones are meant."""
_DOUBTFUL_WIDTHS = (0.07, 0.17)  # m within reach; likewise
_MIN_SIDE_OFFSET = 0.06  # m from the robot's axis to the middle of a shelf that is on one side
_MAX_SETBACK = 0.03  # m behind `Cell.furniture_distance`
_GAPS = (0.03, 0.1)  # m between two pieces
_DOOR_GAP = 0.08  # m, for the handle of a door that opens towards the other piece
_MAX_BOUNDARY_OFFSET = 0.06  # m from the robot's axis to that gap
_SHELF_REQUIREMENT = (
    "two open shelves, one above the other, of at least 30 × 20 × 19 cm and at most "
    f"{100 * (_MAX_FLOOR_HEIGHT - _FLOOR_HEIGHTS[0]):.0f} cm apart"
)


@dataclass(frozen=True, eq=False)
class Furnishing:
    """`pieces` of furniture, and their open `shelves` that an instruction can name, in the world frame."""

    pieces: list[Body]
    shelves: list[Box]

    @classmethod
    def from_pieces(cls, cell: Cell, pieces: list[Body]) -> Furnishing:
        """Raise `PlacementError` if it is doubtful whether a volume is within reach, or the arms cannot park."""
        volumes = [box.apply_transform(p.pose) for p in pieces for box in stage.list_open_volumes(p.shape)]
        for volume in volumes:
            min_x, max_x = clip_to_reach(volume)
            is_in_range = _DOUBTFUL_HEIGHTS[0][0] < volume.bottom_z < _DOUBTFUL_HEIGHTS[1][1]
            if is_in_range and max_x - min_x > _DOUBTFUL_WIDTHS[0]:
                is_doubtful = any(low < volume.bottom_z < high for low, high in _DOUBTFUL_HEIGHTS)
                if is_doubtful or max_x - min_x < _DOUBTFUL_WIDTHS[1]:
                    raise PlacementError
        if not all(
            cell.is_reachable(cell.home_pose, cell.pack_obstacles(*p.compute_collision_boxes()))
            for p in pieces
        ):
            raise PlacementError
        return cls(pieces, [volume for volume in volumes if is_shelf(volume, cell)])


@lru_cache(maxsize=1024)
def find_shelf_pair(shape: Shape) -> tuple[Box, Box] | None:
    """Return the highest open compartment of `shape` that has a shelf within reach above it, and that shelf."""
    compartments = stage.find_compartments(shape, _MIN_SHELF_SIZE)
    volumes = [box for box in stage.list_open_volumes(shape) if (box.size >= _MIN_SHELF_SIZE).all()]
    pairs = [
        (lower, upper)
        for lower, upper in permutations(volumes, 2)
        if lower in compartments
        and lower.size[2] < upper.bottom_z - lower.bottom_z < _MAX_FLOOR_HEIGHT - _FLOOR_HEIGHTS[0]
        and abs(upper.center[0] - lower.center[0]) < upper.size[0] / 2
    ]
    return max(pairs, key=lambda pair: (pair[1] in compartments, pair[0].bottom_z), default=None)


def sample_single_furnishing(cell: Cell, catalog: Catalog, rng: Rng) -> Furnishing:
    """Return one piece in front of the robot."""
    piece = _sample_shelf_piece(cell, catalog, rng)
    max_offset = abs(piece.shape.size[0] - 2 * cell.work_box[1, 0]) / 2
    x = sample_uniform(rng, -max_offset, max_offset) - piece.shape.bounds[:, 0].mean()
    return Furnishing.from_pieces(cell, [replace(piece, pose=make_transform((x, 0, 0)) @ piece.pose)])


def sample_double_furnishing(cell: Cell, catalog: Catalog, rng: Rng) -> Furnishing:
    """Return a piece on the robot's left, and one on its right."""
    boundary, gap = (
        sample_uniform(rng, -_MAX_BOUNDARY_OFFSET, _MAX_BOUNDARY_OFFSET),
        sample_uniform(rng, *_GAPS),
    )
    pieces = [_move_beside(_sample_shelf_piece(cell, catalog, rng), boundary, side, gap) for side in (-1, 1)]
    furnishing = Furnishing.from_pieces(cell, pieces)
    if any(abs(sum(clip_to_reach(shelf))) / 2 < _MIN_SIDE_OFFSET for shelf in furnishing.shelves):
        raise PlacementError
    return furnishing


def sample_enclosed_furnishing(cell: Cell, catalog: Catalog, rng: Rng) -> tuple[Furnishing, Enclosure]:
    """Return open shelves on the left, and on the camera's side a cupboard, which is last, with its enclosure.

    Where the user's furniture supplies only one of the two, the other is procedural.
    """
    has_shelves, has_cupboard = _find_imported_kinds(catalog)
    procedural_catalog = replace(catalog, furniture_library=None)
    shelf_catalog = catalog if has_shelves or not has_cupboard else procedural_catalog
    shape = (catalog if has_cupboard else procedural_catalog).sample_furniture(
        rng, (CUPBOARD_CATEGORY,), _has_enclosure
    )
    enclosures = find_enclosures(shape)
    enclosure = enclosures[int(rng.random() * len(enclosures))]
    boundary = sample_uniform(rng, 0, _MAX_BOUNDARY_OFFSET + _DOOR_GAP / 2)
    cupboard = Body(shape, sample_enclosure_pose(cell, enclosure, rng))
    shelves = _sample_shelf_piece(cell, shelf_catalog, rng)
    pieces = [
        _move_beside(piece, boundary, side, _DOOR_GAP) for piece, side in ((shelves, -1), (cupboard, 1))
    ]
    # The cupboard's top is no shelf, even if it is within reach.
    return replace(Furnishing.from_pieces(cell, pieces[:1]), pieces=pieces), enclosure


def _has_shelf_pair(shape: Shape) -> bool:
    return find_shelf_pair(shape) is not None


def _has_enclosure(shape: Shape) -> bool:
    return bool(find_enclosures(shape))


@lru_cache(maxsize=8)
def _find_imported_kinds(catalog: Catalog) -> tuple[bool, bool]:
    """Return whether the user's furniture has a piece with open shelves, and one with a door or a drawer."""

    def has_piece(predicate: ShapePredicate) -> bool:
        try:
            return bool(
                catalog.furniture_library
                and catalog.sample_furniture(np.random.default_rng(0), predicate=predicate)
            )
        except InputError:
            return False

    return has_piece(_has_shelf_pair), has_piece(_has_enclosure)


def _sample_shelf_piece(cell: Cell, catalog: Catalog, rng: Rng) -> Body:
    """Return a piece at its final height and distance, with its origin on the robot's axis."""
    shape = catalog.sample_furniture(rng, ("bookshelf",), _has_shelf_pair, _SHELF_REQUIREMENT)
    pair = find_shelf_pair(shape)
    assert pair is not None
    lower_z, upper_z = (volume.bottom_z for volume in pair)
    height = sample_uniform(
        rng, _FLOOR_HEIGHTS[0], min(_FLOOR_HEIGHTS[1], _MAX_FLOOR_HEIGHT - upper_z + lower_z)
    )
    y = cell.furniture_distance + sample_uniform(rng, 0, _MAX_SETBACK) - shape.bounds[0, 1]
    return Body(shape, make_transform((0, y, round(height - lower_z, 4))))


def _move_beside(piece: Body, boundary: float, side: int, gap: float) -> Body:
    """Return `piece` moved along x, so that it starts half of `gap` to the `side` (-1 or 1) of x = `boundary`."""
    pose = piece.pose.copy()
    pose[0, 3] = boundary + side * gap / 2 - piece.shape.bounds[int(side < 0), 0]
    return replace(piece, pose=pose)
