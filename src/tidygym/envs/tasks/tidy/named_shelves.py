"""Assign objects to the shelves that an instruction names, and fill all shelves around them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tidygym.assets.layout import PlacementError
from tidygym.assets.materials import Rng
from tidygym.envs.tasks.tidy.layout import Target
from tidygym.envs.tasks.tidy.shapes import HEADROOM, ShapeSampler
from tidygym.envs.tasks.tidy.shelf_contents import Shelf
from tidygym.geometry import Array, Box
from tidygym.rules import Destination, select_shelves
from tidygym.scene import Body
from tidygym.shape import Shape


@dataclass(eq=False)
class Assignment:
    """`shapes` may go to any of `volumes`, which `destination` names. Room is made for them in `shelf`.

    `anchors` are the objects on that shelf to which the destination refers.
    """

    destination: Destination
    volumes: list[Box]
    shelf: Box
    shapes: list[Shape] = field(default_factory=list)
    anchors: list[Shape] = field(default_factory=list)

    @property
    def max_height(self) -> float:
        return float(self.shelf.size[2]) - HEADROOM


def sample_destination(
    destination: Destination, shelves: Sequence[Box], rng: Rng, anchors: Sequence[Box] = ()
) -> Assignment:
    """Raise `PlacementError` unless `destination` names some of `shelves`, and its level tells them from the others."""
    volumes = select_shelves(destination, shelves, anchors)
    opposites = select_shelves(
        Destination(level="top" if destination.level == "bottom" else "bottom"), shelves
    )
    if not volumes or (destination.level and any(volume in opposites for volume in volumes)):
        raise PlacementError
    return Assignment(destination, volumes, volumes[int(rng.integers(len(volumes)))])


def fill_shelves(
    volumes: Sequence[Box], assignments: Sequence[Assignment], sampler: ShapeSampler
) -> tuple[list[Target], list[Body]]:
    """Return a target for each shape of `assignments`, in their order, and the objects that stay, anchors first."""
    shelves, final_poses = list(map(Shelf, volumes)), dict[tuple[Assignment, int], Array]()
    for shelf in shelves:
        own = [assignment for assignment in assignments if assignment.shelf is shelf.volume]
        keys = [(assignment, index) for assignment in own for index in range(len(assignment.shapes))]
        anchors = [shape for assignment in own for shape in assignment.anchors]
        poses = shelf.reserve_targets(
            [assignment.shapes[index] for assignment, index in keys], sampler.rng, anchors
        )
        final_poses |= dict(zip(keys, poses, strict=True))
    anchor_bodies = [body for shelf in shelves for body in shelf.bodies]
    for shelf in shelves:
        shelf.add_clutter(sampler, {assignment.destination.anchor for assignment in assignments})
    targets = [
        Target(shape, a.volumes, final_poses[a, index])
        for a in assignments
        for index, shape in enumerate(a.shapes)
    ]
    return targets, anchor_bodies + [
        body for shelf in shelves for body in shelf.bodies if body not in anchor_bodies
    ]
