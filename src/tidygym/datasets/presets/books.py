"""Shelved, stacked and displayed books in furniture, with leaning rows and loose books."""

from dataclasses import replace

import numpy as np

from tidygym.assets import books
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import PlacementError, retry
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.roles import Role
from tidygym.assets.rooms import build_enclosure
from tidygym.assets.stage import find_compartments
from tidygym.datasets.labelling import SampleRenderer
from tidygym.geometry import Box, make_look_at_pose, make_transform
from tidygym.sample import Group, Sample
from tidygym.scene import Body, Light, Scene

_MIN_COMPARTMENT_SIZE = (0.28, 0.18, 0.19)
_MAX_BOOKS = 90
_BOOK_COUNT_RANGES = {"shelved": (3, 22), "stacked": (2, 8), "displayed": (2, 5), "loose": (1, 2)}
_BOOK_ROLE = Role("book", ("book",), predicate=books.is_book)

BookGroups = list[tuple[str, list[Body]]]


def render_views(renderer: SampleRenderer, catalog: Catalog) -> list[Sample]:
    return retry(
        lambda: [_try_render_sample(renderer, catalog)],
        "no books fit in the furniture; use larger `furniture`",
    )


def _try_render_sample(renderer: SampleRenderer, catalog: Catalog) -> Sample:
    rng, requirement_description = renderer.rng, "compartment that books fit in"
    shape = catalog.sample_furniture(
        rng,
        ("bookshelf", "bookshelf", "cabinet"),
        lambda candidate: bool(find_compartments(candidate, _MIN_COMPARTMENT_SIZE)),
        requirement_description,
    )
    shelves = find_compartments(shape, _MIN_COMPARTMENT_SIZE)
    target = shelves[rng.integers(len(shelves))].center
    book_groups: BookGroups = []
    for shelf in sorted(shelves, key=lambda box: np.linalg.norm(box.center - target))[:6]:
        for pattern, group in _fill_shelf(shelf, rng, catalog):
            if sum(len(bodies) for _, bodies in book_groups) + len(group) <= _MAX_BOOKS:
                book_groups.append((pattern, group))
    distance = sample_uniform(rng, renderer.sensor.min_depth + 0.3, min(renderer.sensor.max_depth - 0.3, 1.6))
    camera_position = target + distance * np.array(
        [rng.normal(0, 0.22), -1, sample_uniform(rng, -0.15, 0.35)]
    )
    camera_position[2] = max(camera_position[2], 0.15)
    room = Body(
        build_enclosure(rng, np.array([5.0, 3.0]), 4.0), make_transform((0, shape.bounds[1, 1] - 2.98, 0))
    )
    objects = [body for _, group in book_groups for body in group]
    scene = Scene(
        [room, Body(shape, np.eye(4))],
        objects,
        make_look_at_pose(camera_position, target, rng.normal(0, 0.03)),
        Light().randomise_parameters(rng),
    )
    sample = renderer.render_object_sample(scene, include_models=False)
    boxes, groups, first_id = {instance.id: instance.box for instance in sample.objects}, [], 1
    for pattern, group in book_groups:
        members = tuple(i for i in range(first_id, first_id + len(group)) if i in boxes)
        first_id += len(group)
        if len(members) >= 2:
            x0, y0, x1, y1 = zip(*(boxes[i] for i in members), strict=True)
            groups.append(Group(pattern, members, (min(x0), min(y0), max(x1), max(y1))))
    if not groups:
        raise PlacementError
    return replace(sample, groups=groups)


def _fill_shelf(shelf: Box, rng: Rng, catalog: Catalog) -> BookGroups:
    """Return (pattern, books) groups that fill `shelf` from left to right, separated by gaps."""
    (left, front, floor), (right, _, _) = shelf.bounds
    max_size, book_groups = np.array([shelf.size[2] - 0.005, shelf.size[1] - 0.03, 0.06]), []
    x = left + 0.001 + sample_uniform(rng, 0, 0.15) * (rng.random() < 0.5)
    while x < right - 0.08:
        pattern = str(rng.choice(list(_BOOK_COUNT_RANGES), p=(0.42, 0.24, 0.22, 0.12)))
        book_count = int(rng.integers(*_BOOK_COUNT_RANGES[pattern]))
        shapes = [catalog.fill_role(rng, _BOOK_ROLE, max_size) for _ in range(book_count)]
        corner = (x, front + sample_uniform(rng, 0.002, 0.022), floor)
        # A row leans only against the side of the shelf. A loose book lies flat, as a stack of one.
        lean_angle = -sample_uniform(rng, 0.1, 0.4) * (x < left + 0.002 and rng.random() < 0.5)
        if pattern == "shelved":
            group = books.place_shelved(
                shapes, (x - np.sin(lean_angle) * shapes[0].size[0], *corner[1:]), rng, lean_angle
            )
        else:
            group = (books.place_displayed if pattern == "displayed" else books.place_stacked)(
                shapes, corner, rng
            )
        inside_flags = [bool(shelf.contains_points(body.collision_points, 0.001).all()) for body in group]
        group = group[: (*inside_flags, False).index(False)]
        book_groups += [(pattern, group)] * bool(group)
        x = max([x, *(body.collision_points[:, 0].max() for body in group)]) + sample_uniform(rng, 0.06, 0.2)
    return book_groups
