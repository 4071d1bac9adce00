"""Procedural furniture with doors and drawers that move.

The floor is z = 0, and the front faces -y. The test split has its own range of widths, and its own layout.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tidygym.articulation import Joint
from tidygym.assets import materials
from tidygym.assets.materials import Material, Rng, sample_choice, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.furniture import add_base, add_top_board
from tidygym.geometry import Box, Vector, make_transform
from tidygym.shape import Link, Shape

CUPBOARD_CATEGORY = "cupboard"
FrontType = Literal["door", "double_door", "sliding_doors", "flap", "drawer"]

_LAYOUTS: tuple[tuple[tuple[FrontType, ...], tuple[float, float]], ...] = (
    (("door",), (0.28, 0.46)),
    (("double_door",), (0.56, 0.88)),
    (("sliding_doors",), (0.66, 0.96)),
    (("flap",), (0.38, 0.7)),
    (("drawer", "drawer"), (0.34, 0.7)),
    (("drawer", "drawer", "drawer"), (0.34, 0.7)),
    (("door", "drawer"), (0.32, 0.46)),
)
"""The front of each row from the bottom up, and the range of the width in metres."""
_HELD_OUT_LAYOUT: tuple[tuple[FrontType, ...], tuple[float, float]] = (
    ("double_door", "drawer"),
    (0.56, 0.88),
)
_HELD_OUT_WIDTHS = (0.55, 0.85)  # fractions of each layout's range
_ROW_HEIGHTS = {
    "door": (0.28, 0.6),
    "double_door": (0.28, 0.6),
    "sliding_doors": (0.28, 0.5),
    "flap": (0.24, 0.32),
    "drawer": (0.13, 0.21),
}
_MIN_DIVIDED_HEIGHT = 0.5  # m; a taller row has a shelf
_GAP = 0.003  # m around each moving panel
_BACK_THICKNESS = 0.008
_DRAWER_WALL_THICKNESS = 0.012
_RUNNER_WIDTH = 0.012  # m between a drawer and the side of the carcass
_SLIDING_OVERLAP = 0.02  # m by which each sliding door passes the middle
_BOARD_DENSITY = 650.0  # kg/m³, particle board
_HINGE_RESISTANCE = ((0.05, 0.3), (0.15, 0.6))
"""Estimated ranges of damping (N m s/rad) and friction (N m): about 1 N at the handle."""
_RUNNER_RESISTANCE = ((2.0, 10.0), (3.0, 9.0))
"""Estimated ranges of damping (N s/m) and friction (N), from ball bearings to plain tracks."""


@dataclass(frozen=True)
class _HandleStyle:
    """A knob, or a bar of `length` on two posts. Its centre is `standoff` in front of the panel."""

    shape: Literal["knob", "round_bar", "square_bar"]
    radius: float
    length: float
    standoff: float
    material: Material

    @classmethod
    def sample(cls, rng: Rng) -> _HandleStyle:
        material, choice = materials.sample_metal(rng), rng.random()
        if choice < 0.3:
            return cls(
                "knob", sample_uniform(rng, 0.012, 0.019), 0.0, sample_uniform(rng, 0.02, 0.028), material
            )
        size = sample_uniform(rng, 0.005, 0.008), sample_uniform(rng, 0.09, 0.18)
        shape: Literal["round_bar", "square_bar"] = "round_bar" if choice < 0.7 else "square_bar"
        return cls(shape, *size, sample_uniform(rng, 0.026, 0.04), material)

    def add_parts(self, builder: Builder, position: Vector, is_vertical: bool) -> None:
        """Add the handle at `position` (3,) on a panel's front face."""
        mount, along_y = make_transform(position, pitch=0.0 if is_vertical else math.pi / 2), math.pi / 2
        post_radius = min(self.radius, 0.006)
        for z in {side * 0.4 * self.length for side in (-1, 1)}:
            pose = mount @ make_transform((0, -self.standoff / 2, z), roll=along_y)
            builder.add_cylinder(pose, post_radius, self.standoff, self.material)
        center = mount @ make_transform((0, -self.standoff, 0))
        if self.shape == "knob":
            builder.add_cylinder(
                center @ make_transform(roll=along_y), self.radius, self.radius, self.material
            )
        elif self.shape == "round_bar":
            builder.add_cylinder(center, self.radius, self.length, self.material)
        else:
            builder.add_box(center, (2 * self.radius, 2 * self.radius, self.length), self.material)


@dataclass(eq=False)
class _CupboardBuilder:
    """Adds rows to a carcass that spans -`half_width` to `half_width` in x, and -`half_depth` to `half_depth` in y."""

    name: str
    rng: Rng
    half_width: float
    half_depth: float
    thickness: float
    material: Material
    front_material: Material
    handle: _HandleStyle
    base: Builder = field(default_factory=Builder)
    links: list[Link] = field(default_factory=list)
    access_joints: list[tuple[str, ...]] = field(default_factory=list)

    @property
    def panel_y(self) -> float:
        """The y of a closed panel's front face."""
        return -self.half_depth - _GAP - self.thickness

    def add_row(self, front_type: FrontType, bottom: float, top: float) -> None:
        """Add a row with its floor board at `bottom`, and its ceiling at `top`."""
        x, y, inner_x = self.half_width, self.half_depth, self.half_width - self.thickness
        for side in (-1, 1):
            self.base.add_aligned_box((side * inner_x, side * x), (-y, y), (bottom, top), self.material)
        self.base.add_aligned_box((-inner_x, inner_x), (y - _BACK_THICKNESS, y), (bottom, top), self.material)
        self._add_shelf(bottom)
        z_range, inner_z_range = (bottom + _GAP, top - _GAP), (bottom + self.thickness, top)
        if front_type == "drawer":
            self._add_drawer(z_range, inner_z_range)
            return
        sides = (-1, 1) if front_type != "door" else (int(self.rng.choice((-1, 1))),)
        if front_type == "sliding_doors":
            half_thickness = self.thickness / 2
            self.base.add_aligned_box(
                (-half_thickness, half_thickness), (-y, y), inner_z_range, self.material
            )
            front_side, bays = self.rng.choice(sides), []
            for side in sides:
                joint_name = self._add_sliding_door(side, z_range, side == front_side)
                bays.append((sorted((side * half_thickness, side * inner_x)), [joint_name]))
        elif front_type == "flap":
            bays = [([-inner_x, inner_x], [self._add_flap(z_range)])]
        else:
            bays = [([-inner_x, inner_x], [self._add_door(side, z_range, len(sides)) for side in sides])]
        floor_zs = [bottom, *[(bottom + top) / 2] * (top - bottom > _MIN_DIVIDED_HEIGHT)]
        for floor_z in floor_zs[1:]:
            self._add_shelf(floor_z)
        for floor_z, ceiling_z in zip(floor_zs, [*floor_zs[1:], top], strict=True):
            for (left, right), joint_names in bays:
                low, high = (left, -y, floor_z + self.thickness), (right, y - _BACK_THICKNESS, ceiling_z)
                self.base.volumes.append(Box.from_bounds(low, high))
                self.access_joints.append(tuple(joint_names))

    def _add_shelf(self, z: float) -> None:
        inner_x, y = self.half_width - self.thickness, self.half_depth
        self.base.add_aligned_box(
            (-inner_x, inner_x), (-y, y - _BACK_THICKNESS), (z, z + self.thickness), self.material
        )

    def _create_panel(self, x_range: Vector, z_range: Vector, y: float) -> Builder:
        builder = Builder()
        builder.add_aligned_box(x_range, (y, y + self.thickness), z_range, self.front_material)
        return builder

    def _add_side_handle(self, builder: Builder, x: float, y: float, z_range: Vector) -> None:
        margin = self.handle.length / 2 + 0.04
        z = sample_uniform(self.rng, z_range[0] + margin, z_range[1] - margin)
        self.handle.add_parts(builder, (x, y, z), is_vertical=True)

    def _add_door(self, side: int, z_range: Vector, door_count: int) -> str:
        """Add a door that is hinged at the left (`side` -1) or right (1) of the carcass. Return its joint's name."""
        hinge_x, free_x = side * self.half_width, side * (_GAP / 2 if door_count == 2 else -self.half_width)
        builder = self._create_panel((hinge_x, free_x), z_range, self.panel_y)
        handle_x = free_x + side * sample_uniform(self.rng, 0.035, 0.06)
        self._add_side_handle(builder, handle_x, self.panel_y, z_range)
        origin = (hinge_x, self.panel_y + self.thickness / 2, z_range[0])
        limit = math.radians(sample_uniform(self.rng, 90, 125))
        return self._add_link(builder, "door", "revolute", origin, (0, 0, side), limit)

    def _add_flap(self, z_range: Vector) -> str:
        """Add a panel that is hinged at its bottom, and opens until it is horizontal."""
        builder = self._create_panel((-self.half_width, self.half_width), z_range, self.panel_y)
        handle_z = z_range[1] - sample_uniform(self.rng, 0.035, 0.055)
        self.handle.add_parts(builder, (0, self.panel_y, handle_z), is_vertical=False)
        origin = (0, self.panel_y + self.thickness, z_range[0])
        return self._add_link(builder, "flap", "revolute", origin, (1, 0, 0), math.pi / 2)

    def _add_sliding_door(self, side: int, z_range: Vector, is_in_front: bool) -> str:
        """Add a door that covers one half, and slides until just before it meets the other door's handle."""
        y = self.panel_y - is_in_front * (self.thickness + 2 * _GAP)
        builder = self._create_panel((side * self.half_width, -side * _SLIDING_OVERLAP), z_range, y)
        self._add_side_handle(builder, side * (self.half_width - 0.045), y, z_range)
        travel = self.half_width - _SLIDING_OVERLAP - 0.07
        return self._add_link(builder, "sliding_door", "prismatic", (0, y, z_range[0]), (-side, 0, 0), travel)

    def _add_drawer(self, z_range: Vector, inner_z_range: Vector) -> None:
        builder = self._create_panel((-self.half_width, self.half_width), z_range, self.panel_y)
        handle_z = z_range[0] + sample_uniform(self.rng, 0.5, 0.75) * (z_range[1] - z_range[0])
        self.handle.add_parts(builder, (0, self.panel_y, handle_z), is_vertical=False)
        wall, x = _DRAWER_WALL_THICKNESS, self.half_width - self.thickness - _RUNNER_WIDTH
        y_range = (self.panel_y + self.thickness, self.half_depth - _BACK_THICKNESS - wall)
        floor_z = inner_z_range[0] + _GAP + wall
        wall_z_range = (
            floor_z,
            floor_z + sample_uniform(self.rng, 0.55, 0.85) * (inner_z_range[1] - floor_z),
        )
        material = materials.sample_wood(self.rng)
        builder.add_aligned_box((-x, x), y_range, (floor_z - wall, floor_z), material)
        builder.add_aligned_box((wall - x, x - wall), (y_range[1] - wall, y_range[1]), wall_z_range, material)
        for side in (-1, 1):
            builder.add_aligned_box((side * x, side * (x - wall)), y_range, wall_z_range, material)
        builder.volumes.append(
            Box.from_bounds((wall - x, y_range[0], floor_z), (x - wall, y_range[1] - wall, inner_z_range[1]))
        )
        travel = sample_uniform(self.rng, 0.72, 0.95) * (y_range[1] - y_range[0])
        self._add_link(builder, "drawer", "prismatic", (0, self.panel_y, z_range[0]), (0, -1, 0), travel)

    def _add_link(
        self,
        builder: Builder,
        part_name: str,
        joint_type: Literal["revolute", "prismatic"],
        origin: Vector,
        axis: Vector,
        limit: float,
    ) -> str:
        ranges = _HINGE_RESISTANCE if joint_type == "revolute" else _RUNNER_RESISTANCE
        damping, friction = (sample_uniform(self.rng, *bounds) for bounds in ranges)
        name = f"{part_name}_{len(self.links)}"
        joint = Joint(
            name, joint_type, np.array(origin, float), np.array(axis, float), (0.0, limit), damping, friction
        )
        shape = builder.build_fixture(f"{self.name}/{name}", CUPBOARD_CATEGORY)
        mass = _BOARD_DENSITY * float((2 * shape.collision_primitives[:, 7:10]).prod(axis=1).sum())
        self.links.append(Link(joint, replace(shape, mass=mass)))
        return name


def build_cupboard(name: str, rng: Rng, is_held_out: bool) -> Shape:
    """Build a carcass with hinged doors, sliding doors, a flap or drawers. `is_held_out` selects the test split."""
    layouts = (*_LAYOUTS, *[_HELD_OUT_LAYOUT] * is_held_out)
    front_types, (min_width, max_width) = sample_choice(rng, layouts)
    low, high = _HELD_OUT_WIDTHS
    fraction = sample_uniform(rng, low, high) if is_held_out else sample_uniform(rng, 0, 1 - (high - low))
    fraction += (high - low) * (not is_held_out and fraction >= low)
    width, depth = min_width + fraction * (max_width - min_width), sample_uniform(rng, 0.32, 0.5)
    material = materials.sample_board(rng)
    front_material = material if rng.random() < 0.6 else materials.sample_board(rng)
    thickness, handle = sample_uniform(rng, 0.015, 0.022), _HandleStyle.sample(rng)
    cupboard = _CupboardBuilder(name, rng, width / 2, depth / 2, thickness, material, front_material, handle)
    z = add_base(cupboard.base, rng, width, depth, material)
    for front_type in front_types:
        bottom, z = z, z + sample_uniform(rng, *_ROW_HEIGHTS[front_type])
        cupboard.add_row(front_type, bottom, z)
    add_top_board(cupboard.base, rng, width, depth, z, material)
    shape = cupboard.base.build_fixture(name, CUPBOARD_CATEGORY)
    return replace(shape, links=tuple(cupboard.links), access_joints=(*cupboard.access_joints, ()))
