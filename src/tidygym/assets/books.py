"""The three arrangements of "Detection of object arrangement patterns using images for robot picking".

Each function arranges books along +x from `corner`, the front left point of the group on its shelf. The
viewer is towards -y.
"""

import math
from collections.abc import Sequence

import numpy as np

from tidygym.assets.mass_properties import compute_mass_properties
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.geometry import Array, Vector, make_transform
from tidygym.scene import Body
from tidygym.shape import Shape

PATTERNS = ("shelved", "stacked", "displayed")
FRICTION = 0.45
SPINE_OUT = make_transform(pitch=-math.pi / 2).round()
COVER_OUT = make_transform(yaw=math.pi / 2).round() @ SPINE_OUT
_CONTACT_GAP = 0.0003
"""Clearance between adjacent books, in metres."""
_MIN_BOOK_HEIGHT = 0.12  # m; that of a pocket dictionary
_THICKNESS_RANGE = (0.008, 0.065)  # m; thinner books do not stand, and thicker ones are boxes
_MIN_CUBOID_FILL = 0.8  # of the bounding box, by a book's convex parts


def is_book(shape: Shape) -> bool:
    """Return whether `shape` is a cuboid of a book's proportions that lies flat, whatever its category."""
    height, width, thickness = shape.size
    return bool(
        height >= _MIN_BOOK_HEIGHT
        and _THICKNESS_RANGE[0] <= thickness <= min(_THICKNESS_RANGE[1], 0.5 * width)
        and compute_mass_properties(shape.collision_primitives, shape.hulls).volume
        > _MIN_CUBOID_FILL * shape.size.prod()
    )


def place_shelved(books: Sequence[Shape], corner: Vector, rng: Rng, lean_angle: float = 0.0) -> list[Body]:
    """Arrange `books` upright, side by side and spines out, tilted towards +x by `lean_angle` radians."""
    x, y, z = corner
    row = []
    for book in books:
        world_from_corner = make_transform(
            (x, y + sample_uniform(rng, 0, 0.005), z + book.size[2] * max(math.sin(lean_angle), 0)),
            pitch=lean_angle,
        )
        row.append(Body(book, world_from_corner @ _align_to_origin(book, SPINE_OUT), FRICTION))
        x += (book.size[2] + _CONTACT_GAP) / math.cos(lean_angle)
    return row


def place_stacked(books: Sequence[Shape], corner: Vector, rng: Rng) -> list[Body]:
    """Arrange `books` in a stack, spines out, with the largest at the bottom."""
    x, y, z = corner
    stack = []
    sorted_books = sorted(books, key=lambda book: -book.size[0] * sample_uniform(rng, 0.95, 1.05))
    for book in sorted_books:
        x_offset = (sorted_books[0].size[0] - book.size[0]) * rng.random()
        world_from_corner = make_transform((x + x_offset, y + sample_uniform(rng, 0, 0.005), z))
        stack.append(Body(book, world_from_corner @ _align_to_origin(book, np.eye(4)), FRICTION))
        z += book.size[2]
    return stack


def place_displayed(books: Sequence[Shape], corner: Vector, rng: Rng, copy_count: int = 1) -> list[Body]:
    """Arrange `books` upright, side by side and covers out, in `copy_count` rows. The front row is first."""
    x, y, z = corner
    rows: list[list[Body]] = [[] for _ in range(copy_count)]
    for book in books:
        front_y = y + sample_uniform(rng, 0, 0.005)
        for row_index, row in enumerate(rows):
            world_from_corner = make_transform((x, front_y + row_index * (book.size[2] + _CONTACT_GAP), z))
            row.append(Body(book, world_from_corner @ _align_to_origin(book, COVER_OUT), FRICTION))
        x += book.size[1] + 3 * _CONTACT_GAP
    return [body for row in rows for body in row]


def _align_to_origin(book: Shape, rotation: Array) -> Array:
    """Return the pose that applies `rotation` and moves the minimum corner of `book` to the origin."""
    return make_transform(-(book.collision_points @ rotation[:3, :3].T).min(axis=0)) @ rotation
