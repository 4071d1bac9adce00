"""Three objects stand apart on the table, and the instruction names a shelf for each."""

from collections.abc import Sequence

from tidygym.assets import stage
from tidygym.assets.layout import PlacementError
from tidygym.cell import Cell
from tidygym.envs.tasks.tidy.furniture import sample_single_furnishing
from tidygym.envs.tasks.tidy.layout import Layout
from tidygym.envs.tasks.tidy.named_shelves import fill_shelves, sample_destination
from tidygym.envs.tasks.tidy.shapes import ShapeSampler, match_selector
from tidygym.envs.tasks.tidy.table_contents import place_apart
from tidygym.rules import COLORS, SIZES, Destination, Rule, Selector
from tidygym.shape import Shape

_ADJECTIVE_PROBABILITY = 0.3  # of a colour or a size that the category makes redundant


def sample_easy_layout(cell: Cell, sampler: ShapeSampler) -> Layout:
    rng, furnishing = sampler.rng, sample_single_furnishing(cell, sampler.catalog, sampler.rng)
    levels = rng.permutation(["top", "bottom", rng.choice(("top", "bottom"))]).tolist()
    assignments = [sample_destination(Destination(level=level), furnishing.shelves, rng) for level in levels]
    for assignment in assignments:
        used_categories = [shape.category for other in assignments for shape in other.shapes]
        assignment.shapes.append(sampler.sample_any_target(assignment.max_height, bool, used_categories))
    shapes = [assignment.shapes[0] for assignment in assignments]
    rules = [Rule(_sample_name(a.shapes[0], shapes, sampler), a.destination) for a in assignments]
    targets, contents = fill_shelves(furnishing.shelves, assignments, sampler)
    fixtures = [*stage.create_room_with_plinths(cell, furnishing.pieces), *furnishing.pieces]
    return Layout(fixtures, rules, targets, [*place_apart(shapes, cell, rng), *contents])


def _sample_name(shape: Shape, shapes: Sequence[Shape], sampler: ShapeSampler) -> Selector:
    """Return a selector that describes `shape`, and none of the other `shapes`."""
    category = None if shape.category == "object" else shape.category
    plain = [Selector(category, is_single=True)] * bool(category)
    adjectives = [Selector(category, color, is_single=True) for color in COLORS]
    adjectives += [Selector(category, size=size, is_single=True) for size in SIZES]
    for selector in (
        [*adjectives, *plain] if sampler.rng.random() < _ADJECTIVE_PROBABILITY else [*plain, *adjectives]
    ):
        if all(match_selector(selector, other) is (other is shape) for other in shapes):
            return selector
    raise PlacementError
