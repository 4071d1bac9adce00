"""Ten objects, in a pile and on the wrong shelves, belong with their own kind, of which one is in a cupboard."""

from collections.abc import Sequence

import numpy as np

from tidygym.assets import stage
from tidygym.assets.layout import Area, PlacementError, retry_placement
from tidygym.assets.materials import Rng
from tidygym.cell import Cell
from tidygym.envs.enclosures import DRAWER_HEADROOM, Enclosure, are_arms_clear
from tidygym.envs.tasks.tidy.furniture import Furnishing, sample_enclosed_furnishing
from tidygym.envs.tasks.tidy.homes import Home
from tidygym.envs.tasks.tidy.layout import Layout, Target
from tidygym.envs.tasks.tidy.shapes import HEADROOM, ShapeSampler, get_standing_size
from tidygym.envs.tasks.tidy.shelf_contents import Shelf
from tidygym.geometry import Array, transform_points
from tidygym.physics.piles import sample_pile
from tidygym.rules import Destination, Rule, Selector, clip_to_reach
from tidygym.scene import Body, Scene

_OBJECT_COUNT, _ENCLOSED_COUNTS = 10, (2, 3)
_MIN_INTRUDERS, _MAX_INTRUDERS = 2, 3
_MIN_HOME_WIDTH = 0.26  # m within reach
_MAX_SHELF_HOMES = 3
_DRAWER_INSET, _DOOR_INSET = 0.03, 0.02
"""Metres from a drawer's walls, and from the edges of a door's opening, that the gripper's palm needs."""
_PILE_BOUNDS = ((-0.38, -0.49), (0.0, -0.17))  # m, relative to the furniture's front; clear of the doors
_ATTEMPTS_PER_FURNISHING = 6  # so that furniture with little room is not under-represented


def sample_hard_layout(cell: Cell, sampler: ShapeSampler) -> Layout:
    furnishing, enclosure = sample_enclosed_furnishing(cell, sampler.catalog, sampler.rng)
    fixtures = [*stage.create_room_with_plinths(cell, furnishing.pieces), *furnishing.pieces]
    if not are_arms_clear(cell, Scene(fixtures, [], np.eye(4)), enclosure):
        raise PlacementError
    targets, poses, contents = retry_placement(
        lambda: _fill_homes(furnishing, enclosure, sampler), _ATTEMPTS_PER_FURNISHING
    )
    pile_area = Area(*np.add(_PILE_BOUNDS, (0, cell.furniture_distance)))
    pile = iter(
        sample_pile([t.shape for t in targets if t not in poses], fixtures[:1], pile_area, sampler.rng)
    )
    objects = [Body(target.shape, poses[target]) if target in poses else next(pile) for target in targets]
    return Layout(fixtures, [Rule(Selector(), Destination("home"))], targets, [*objects, *contents])


def _fill_homes(
    furnishing: Furnishing, enclosure: Enclosure, sampler: ShapeSampler
) -> tuple[list[Target], dict[Target, Array], list[Body]]:
    """Return the targets, the initial poses of those that are on a wrong shelf, and the objects that stay."""
    homes = _sample_homes(furnishing, enclosure, sampler)
    origins = _sample_intruders(homes, sampler.rng)
    results = {home: home.fill_shelf(sampler) for home in homes}
    poses = {
        results[owner][0][index]: pose
        for home in homes
        for (owner, index), pose in zip(origins[home], results[home][1], strict=True)
    }
    targets = [target for home in homes for target in results[home][0]]
    return targets, poses, [body for home in homes for body in home.shelf.bodies]


def _sample_homes(furnishing: Furnishing, enclosure: Enclosure, sampler: ShapeSampler) -> list[Home]:
    """Return the enclosure's home, and then those on the open shelves. Each has its own category."""
    volumes = [box for box in furnishing.shelves if np.ptp(clip_to_reach(box)) > _MIN_HOME_WIDTH][
        :_MAX_SHELF_HOMES
    ]
    if len(volumes) < 2:
        raise PlacementError
    enclosed_count = int(sampler.rng.choice(_ENCLOSED_COUNTS))
    counts = [len(part) for part in np.array_split(np.arange(_OBJECT_COUNT - enclosed_count), len(volumes))]
    entries = [
        (
            _create_enclosed_shelf(enclosure, furnishing.pieces[-1]),
            DRAWER_HEADROOM if enclosure.is_drawer else HEADROOM,
        )
    ]
    entries += [(Shelf(volume), HEADROOM) for volume in volumes]
    homes: list[Home] = []
    for (shelf, headroom), count in zip(
        entries, [enclosed_count, *sampler.rng.permutation(counts)], strict=True
    ):
        categories = sampler.shuffle_categories(["object", *(home.category for home in homes)])
        homes.append(
            Home.sample(shelf, float(shelf.volume.size[2]) - headroom, int(count), categories, sampler)
        )
    return homes


def _create_enclosed_shelf(enclosure: Enclosure, cupboard: Body) -> Shelf:
    """The row is limited to the part of the volume that the enclosure's own door or drawer exposes."""
    volume, inset = (
        enclosure.volume.apply_transform(cupboard.pose),
        _DRAWER_INSET if enclosure.is_drawer else _DOOR_INSET,
    )
    link = cupboard.shape.links[enclosure.link_index]
    (min_x, max_x), panel_xs = (
        clip_to_reach(volume),
        transform_points(cupboard.pose, enclosure.panel.bounds)[:, 0],
    )
    min_x, max_x = max(min_x, panel_xs[0]), min(max_x, panel_xs[1])
    if link.joint.type == "prismatic" and not enclosure.is_drawer:  # a sliding door leaves a part covered
        shift = link.joint.axis[0] * link.joint.open_position
        min_x, max_x = (
            (min_x, min(max_x, panel_xs[0] + shift))
            if shift > 0
            else (max(min_x, panel_xs[1] + shift), max_x)
        )
    if min_x + inset >= max_x - inset:
        raise PlacementError
    return Shelf(volume, (min_x + inset, max_x - inset), inset)


def _sample_intruders(homes: Sequence[Home], rng: Rng) -> dict[Home, list[tuple[Home, int]]]:
    """Stand some objects in the room that another home's objects need. Return each one's home and index there.

    A shelf gets at most one of each category, so that most of its objects still show what belongs there.
    """
    origins: dict[Home, list[tuple[Home, int]]] = {home: [] for home in homes}
    pairs = [
        (host, owner)
        for host in homes[1:]
        for owner in homes
        if owner is not host and host.pattern != "stacked"
    ]
    used: list[tuple[Home, int]] = []
    for host, owner in (pairs[index] for index in rng.permutation(len(pairs))):
        origin = (owner, sum(entry[0] is owner for entry in used))
        has_room = (
            len(used) < _MAX_INTRUDERS
            and len(host.intruders) < len(host.shapes)
            and origin[1] < len(owner.shapes)
        )
        if has_room and get_standing_size(owner.shapes[origin[1]])[2] <= host.max_height:
            host.intruders.append(owner.shapes[origin[1]])
            origins[host].append(origin)
            used.append(origin)
    if len(used) < _MIN_INTRUDERS:
        raise PlacementError
    return origins
