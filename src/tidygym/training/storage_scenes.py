"""Training scenes of one irregular piece of furniture, like those in collections of CAD models.

The furniture of the catalog has realistic sizes and regular compartments. These pieces have any scale, compartments
down to `MIN_SIDE`, and clutter that is scaled to its volume.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from tidygym.assets.catalog import Catalog
from tidygym.assets.materials import Material, Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.furniture import add_base
from tidygym.assets.rooms import create_visual_bodies
from tidygym.assets.shelf_clutter import ClutterMeshSet
from tidygym.assets.volumes import MIN_SIDE, OPEN_TOP_HEIGHT, is_open_top
from tidygym.geometry import Array, Box, Vector, make_look_at_pose, make_transform, transform_points
from tidygym.scene import Body, Light, Scene
from tidygym.shape import Shape

_MATERIAL = Material(180, 180, 180)
_CATALOG_CATEGORIES = ("bookshelf", "cabinet", "desk", "table", "dresser", "rack", "sofa", "chair", "plant")
_MAX_PARTITION_DEPTH = 3


def _sample_log_uniform(rng: Rng, low: float, high: float) -> float:
    return math.exp(sample_uniform(rng, math.log(low), math.log(high)))


@dataclass(frozen=True)
class _Shelving:
    """Adds boards of `thickness` to `builder`. `closed_fraction` of the cells are solid, like closed doors."""

    builder: Builder
    rng: Rng
    thickness: float
    closed_fraction: float

    def add_board(self, x_range: Vector, y_range: Vector, z_range: Vector) -> None:
        self.builder.add_aligned_box(x_range, y_range, z_range, _MATERIAL)

    def add_volume(self, x_range: Vector, y_range: Vector, z_range: Vector) -> None:
        self.builder.volumes.append(Box.from_bounds(*zip(x_range, y_range, z_range, strict=True)))

    def add_top(self, x_range: Vector, y_range: Vector, z: float) -> None:
        self.add_board(x_range, y_range, (z - self.thickness, z))
        self.add_volume(x_range, y_range, (z, z + OPEN_TOP_HEIGHT))

    def add_unit(self, x_range: Vector, y_range: Vector, z_range: Vector, has_top: bool = True) -> None:
        """Add a carcass with a random partition. Each side is a panel, two posts, or absent."""
        rng, thickness, (left, right), (front, back) = self.rng, self.thickness, x_range, y_range
        panel_z_range = (
            z_range[0],
            z_range[1] + has_top * (rng.random() < 0.15) * sample_uniform(rng, 0, 0.3),
        )
        side_y_ranges: list[list[Vector]] = [
            [y_range],
            [(front, front + thickness), (back - thickness, back)],
            [],
        ]
        side_style = int(rng.choice(3, p=(0.72, 0.18, 0.1)))
        for side_y_range, x in product(side_y_ranges[side_style], (left, right - thickness)):
            self.add_board((x, x + thickness), side_y_range, panel_z_range)
        if rng.random() < 0.65:
            self.add_board(x_range, (back, back + 0.008), panel_z_range)
        self.add_board(x_range, y_range, (z_range[0], z_range[0] + thickness))
        if has_top:
            self.add_top(x_range, y_range, z_range[1])
        bounds = np.array([x_range, z_range]) + (thickness, -thickness)
        self._partition_cell(bounds, y_range, int(rng.random() < 0.6), 0)

    def _partition_cell(self, bounds: Array, y_range: Vector, axis: int, level: int) -> None:
        """Divide the cell with x and z ranges `bounds` (2, 2) along `axis`, and its parts along the other axis."""
        rng, (low, high) = self.rng, bounds[axis]
        if level == _MAX_PARTITION_DEPTH or (level and rng.random() < (0.25 if axis else 0.45 * level)):
            if rng.random() < self.closed_fraction:
                self.add_board(bounds[0], y_range, bounds[1])
            else:
                self.add_volume(bounds[0], y_range, bounds[1])
            return
        spacing = _sample_log_uniform(rng, *((0.13, 0.55) if axis else (0.2, 1.0))) + self.thickness
        weights = rng.uniform(1, rng.choice([1, 1, 1.5, 3]), min(max(round((high - low) / spacing), 1), 8))
        edges = low + (high + self.thickness - low) * np.append(0, weights.cumsum()) / weights.sum()
        shared_seed = rng.integers(2**31) if rng.random() < 0.45 else None
        for start, end in pairwise(edges):
            cell, board = bounds.copy(), bounds.copy()
            cell[axis], board[axis] = (start, max(end - self.thickness, start)), (end - self.thickness, end)
            if end < high:
                self.add_board(board[0], y_range, board[1])
            # With a shared seed, all parts are divided alike, which gives a regular grid.
            shelving = self if shared_seed is None else replace(self, rng=np.random.default_rng(shared_seed))
            shelving._partition_cell(cell, y_range, 1 - axis, level + 1)

    def add_wall_unit(self) -> None:
        """Add one to three units of different heights and depths, side by side."""
        rng, unit_count = self.rng, self.rng.choice([1, 1, 1, 1, 2, 3])
        widths = [_sample_log_uniform(rng, 0.3, 2.4 / unit_count**0.7) for _ in range(unit_count)]
        depth = _sample_log_uniform(rng, 0.17, 0.65)
        bottom_z = add_base(self.builder, rng, sum(widths), depth, _MATERIAL)
        for x_range in pairwise(np.append(0, np.cumsum(widths)) - sum(widths) / 2):
            front_y = depth * (rng.choice([0, 0, 0.3]) * (unit_count > 1) - 0.5)
            self.add_unit(x_range, (front_y, depth / 2), (bottom_z, sample_uniform(rng, 0.45, 2.3)))

    def add_ladder_shelves(self) -> None:
        """Add shelves that become shallower with height, between rear posts."""
        rng = self.rng
        x, depth = sample_uniform(rng, 0.2, 0.6), sample_uniform(rng, 0.3, 0.6)
        zs = np.linspace(sample_uniform(rng, 0.05, 0.3), sample_uniform(rng, 1.0, 2.0), rng.integers(3, 7))
        fronts = np.linspace(-depth, -sample_uniform(rng, 0.12, 0.3), len(zs))
        for z, ceiling_z, front_y in zip(zs, zs[1:] - self.thickness, fronts, strict=False):
            self.add_board((-x, x), (front_y, 0), (z - self.thickness, z))
            self.add_volume((-x, x), (front_y, 0), (z, ceiling_z))
        self.add_top((-x, x), (fronts[-1], 0), zs[-1])
        for post_x in (-x - 0.015, x + 0.015):
            self.builder.add_box((post_x, -0.02, zs[-1] / 2), (0.03, 0.04, zs[-1]), _MATERIAL)
            path = [(post_x, -depth, 0, 0.03, 0.05), (post_x, fronts[-1], zs[-1], 0.03, 0.05)]
            self.builder.add_box_chain(path, _MATERIAL)

    def add_table(self) -> None:
        """Add a rectangular or oval top on legs, a block or units, with an optional tray and hutch."""
        rng = self.rng
        x, z = _sample_log_uniform(rng, 0.2, 1.3), sample_uniform(rng, 0.35, 1.05)
        y, style = min(x, _sample_log_uniform(rng, 0.2, 0.8)), rng.random()
        underside_z, is_oval = z - self.thickness, style < 0.25
        if is_oval:
            y = x if rng.random() < 0.6 else y
            profile = [(0, underside_z), (y, underside_z), (y, z), (0, z)]
            self.builder.add_revolution(profile, _MATERIAL, x_scale=x / y)
            x, y = x / math.sqrt(2), y / math.sqrt(2)
        self._add_table_base(x, y, z)
        front_y = y - sample_uniform(rng, 0.3, 0.5) * 2 * y if style > 0.8 else y
        self.add_top((-x, x), (-y, front_y), z)
        if front_y < y:
            self.add_unit((-x, x), (front_y, y), (underside_z, z + sample_uniform(rng, 0.15, 1.0)))

    def _add_table_base(self, x: float, y: float, z: float) -> None:
        rng, style, inset = self.rng, self.rng.random(), sample_uniform(self.rng, 0.75, 1.0)
        if style < 0.15:
            self.builder.add_box(
                (0, 0, z / 2 - 0.01), (*rng.uniform(0.1, 1.6, 2) * (x, y), z - 0.02), _MATERIAL
            )
        elif style < 0.3:
            self.add_unit((-inset * x, inset * x), (-inset * y, inset * y), (0, z), has_top=False)
        elif style < 0.5:
            for x_range in ((-x, -0.45 * x), (0.45 * x, x)):
                self.add_unit(x_range, (-y, y), (0, z), has_top=False)
        else:
            x, y, leg_width = inset * x, inset * y, _sample_log_uniform(rng, 0.02, 0.1)
            for leg_x, leg_y in product((-x, x - leg_width), (-y, y - leg_width)):
                self.add_board((leg_x, leg_x + leg_width), (leg_y, leg_y + leg_width), (0, z - 0.005))
            if style < 0.75:
                shelf_z, x_range = sample_uniform(rng, 0.06, z - 0.12), (leg_width - x, x - leg_width)
                self.add_board(x_range, (-y, y), (shelf_z - 0.02, shelf_z))
                self.add_volume(x_range, (-y, y), (shelf_z, z - self.thickness))


def _sample_furniture(rng: Rng, catalog: Catalog) -> Shape:
    selector = rng.random()
    if selector < 0.2:
        shape = catalog.sample_furniture(rng, (str(rng.choice(_CATALOG_CATEGORIES)),))
        return _rescale_furniture(shape, _sample_log_uniform(rng, 0.55, 1.6))
    closed_fraction = float(rng.choice([0, 0, 0, 0.2, 0.5]))
    shelving = _Shelving(Builder(), rng, _sample_log_uniform(rng, 0.01, 0.06), closed_fraction)
    if selector < 0.7:
        shelving.add_wall_unit()
    elif selector < 0.75:
        shelving.add_ladder_shelves()
    else:
        shelving.add_table()
    return _rescale_furniture(shelving.builder.build_fixture("irregular", "furniture"), 1.0)


def _rescale_furniture(shape: Shape, scale: float) -> Shape:
    """Return a render-only copy of `shape` times `scale`, without the volumes that are then below `MIN_SIDE`."""
    volumes = []
    for box in shape.volumes:
        height = OPEN_TOP_HEIGHT if is_open_top(box) else scale * box.size[2]
        center = np.append(scale * box.center[:2], scale * box.bottom_z + height / 2)
        volumes.append(Box(center, np.append(scale * box.size[:2], height), box.yaw))
    mesh = shape.mesh.apply_transform(np.eye(4), scale)
    volumes = [box for box in volumes if box.size.min() >= MIN_SIDE]
    return Shape(shape.name, shape.category, lambda: mesh, np.empty((0, 11)), volumes=tuple(volumes))


def _sample_scaled_clutter(box: Box, clutter: ClutterMeshSet, count: int, rng: Rng) -> Array:
    """Return `count` instances (count, 9) in a row along `box`, each scaled to a random fraction of its slot."""
    slot_size = box.size / (max(count, 1), 1, 1)
    instances = np.zeros((count, 9))
    for slot, instance in enumerate(instances):
        index = rng.integers(len(clutter.sizes)) * (rng.random() < 0.5)
        size = clutter.sizes[index] if index else rng.uniform(0.4, 1, 3)
        size = size * (slot_size / size).min() * sample_uniform(rng, 0.3, 0.98)
        offset = rng.uniform(-0.5, 0.5, 3) * (slot_size - size) * (1, 1, 0) - box.size / 2 * (1, 0, 1)
        position = transform_points(box.pose, offset + ((slot + 0.5) * slot_size[0], 0, 0))
        instance[:8] = index, *position, *size, box.yaw
    return instances


def sample_irregular_scene(rng: Rng, catalog: Catalog, clutter: ClutterMeshSet) -> Scene:
    """Sample one piece with clutter, on a floor of any size and half of the time against a wall."""
    shape, ground = _sample_furniture(rng, catalog), Builder()
    (_, front_y, _), (half_width, back_y, height) = shape.mesh.bounds
    half_side = half_width + _sample_log_uniform(rng, 0.3, 8)
    ground.add_aligned_box((-half_side, half_side), (-half_side, half_side), (-0.01, 0), _MATERIAL)
    if rng.random() < 0.5:
        ground.add_box((0, back_y + 0.02, 2), (2 * half_side, 0.01, 4), _MATERIAL)
    max_count = rng.choice([0, 1, 2, 3, 5])
    instances = [np.empty((0, 9))]
    instances += [
        _sample_scaled_clutter(box, clutter, int(rng.integers(max_count + 1)), rng) for box in shape.volumes
    ]
    position = (
        sample_uniform(rng, -3, 3),
        front_y - sample_uniform(rng, 0.8, 2.3),
        sample_uniform(rng, 1.0, 1.6),
    )
    world_from_camera = make_look_at_pose(position, (0, 0, height * sample_uniform(rng, 0.3, 0.7)))
    bodies = [Body(ground.build_fixture("ground", "stage"), make_transform()), Body(shape, make_transform())]
    bodies += create_visual_bodies(clutter.build_mesh(np.concatenate(instances), rng))
    return Scene(bodies, [], world_from_camera, Light())
