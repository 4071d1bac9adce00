"""Six objects lie about the table. Two rules select four or five of them, by category, colour or size."""

from collections.abc import Sequence
from dataclasses import replace

from tidygym.assets import stage
from tidygym.assets.attributes import can_stand
from tidygym.assets.layout import PlacementError, retry_placement
from tidygym.cell import Cell
from tidygym.envs.tasks.tidy.furniture import Furnishing, sample_double_furnishing
from tidygym.envs.tasks.tidy.layout import Layout
from tidygym.envs.tasks.tidy.named_shelves import Assignment, fill_shelves, sample_destination
from tidygym.envs.tasks.tidy.shapes import ShapeSampler, match_selector
from tidygym.envs.tasks.tidy.table_contents import place_untidily
from tidygym.geometry import Box
from tidygym.instructions.phrasing import shift_destination
from tidygym.rules import COLORS, LEVELS, SIDES, SIZES, Destination, Rule, Selector, select_shelves
from tidygym.shape import Shape

_OBJECT_COUNT = 6
_TARGET_COUNTS = ((2, 2), (3, 2), (2, 3))  # of the two rules; the other objects must stay
_ANCHOR_COUNTS = (2, 3)
_KINDS = ("category", "category", "color", "size")
_ANCHOR_PROBABILITY, _RELATIVE_PROBABILITY, _UPRIGHT_PROBABILITY = 0.6, 0.5, 0.5
_ATTEMPTS_PER_RULE_KIND = 20  # so that rules whose objects are harder to fit are not under-represented
_MAX_BYSTANDER_HEIGHT = 0.25  # m


def sample_medium_layout(cell: Cell, sampler: ShapeSampler) -> Layout:
    selectors = _sample_selectors(sampler)
    return retry_placement(lambda: _sample_layout(cell, sampler, selectors), _ATTEMPTS_PER_RULE_KIND)


def _sample_selectors(sampler: ShapeSampler) -> list[Selector]:
    rng, kind = sampler.rng, sampler.rng.choice(_KINDS)
    categories = sampler.shuffle_categories(["object"])
    if kind == "category":
        return [Selector(category) for category in categories[:2]]
    if kind == "size":  # the two sizes leave no object to stay, so the second rule names a category
        return [Selector(size=SIZES[int(rng.integers(len(SIZES)))]), Selector(categories[0])]
    first, second = (Selector(color=COLORS[index]) for index in rng.permutation(len(COLORS))[:2])
    return [first, second if rng.random() < 0.5 else Selector(categories[0])]


def _sample_layout(cell: Cell, sampler: ShapeSampler, selectors: Sequence[Selector]) -> Layout:
    rng, furnishing = sampler.rng, sample_double_furnishing(cell, sampler.catalog, sampler.rng)
    assignments, upright_index = _sample_assignments(selectors, furnishing, sampler), int(rng.integers(2))
    rules = []
    for index, count in enumerate(_TARGET_COUNTS[int(rng.integers(len(_TARGET_COUNTS)))]):
        selector, assignment = selectors[index], assignments[index]
        assignment.shapes = [
            _sample_shape(selector, selectors, assignment.max_height, sampler) for _ in range(count)
        ]
        is_upright = index == upright_index or rng.random() < _UPRIGHT_PROBABILITY
        rules.append(
            Rule(selector, assignment.destination, is_upright and all(map(can_stand, assignment.shapes)))
        )
    targets, contents = fill_shelves(furnishing.shelves, assignments, sampler)
    is_upright_list = [rule.is_upright for rule, a in zip(rules, assignments, strict=True) for _ in a.shapes]
    for target in (target for target, is_upright in zip(targets, is_upright_list, strict=True) if is_upright):
        target.require_upright()
    shapes = [target.shape for target in targets]
    shapes += [
        _sample_shape(None, selectors, _MAX_BYSTANDER_HEIGHT, sampler)
        for _ in range(_OBJECT_COUNT - len(shapes))
    ]
    fixtures = [*stage.create_room_with_plinths(cell, furnishing.pieces), *furnishing.pieces]
    objects = retry_placement(
        lambda: place_untidily(shapes, len(targets), fixtures, cell, rng), _ATTEMPTS_PER_RULE_KIND
    )
    return Layout(fixtures, rules, targets, [*objects, *contents])


def _sample_shape(
    selector: Selector | None, selectors: Sequence[Selector], max_height: float, sampler: ShapeSampler
) -> Shape:
    """Return an object that `selector` describes, and that clearly none of the other `selectors` does."""

    def is_suitable(shape: Shape) -> bool:
        return all(match_selector(other, shape) is (other is selector) for other in selectors)

    if selector and selector.category:
        return sampler.sample_target(selector.category, max_height, is_suitable)
    return sampler.sample_any_target(max_height, is_suitable, [other.category for other in selectors])


def _sample_assignments(
    selectors: Sequence[Selector], furnishing: Furnishing, sampler: ShapeSampler
) -> list[Assignment]:
    """The second destination is often stated relative to the first."""
    rng, shelves = sampler.rng, furnishing.shelves
    first = _sample_assignment(selectors[0], shelves, sampler)
    if rng.random() < _RELATIVE_PROBABILITY:
        is_top = first.shelf in select_shelves(Destination(level="top"), shelves)
        destination = shift_destination(first.destination, "below" if is_top else "above")
        assert destination is not None
        return [first, sample_destination(destination, shelves, rng, [first.shelf])]
    second = _sample_assignment(selectors[1], shelves, sampler)
    if second.shelf in first.volumes or first.shelf in second.volumes:
        raise PlacementError
    return [first, second]


def _sample_assignment(selector: Selector, shelves: Sequence[Box], sampler: ShapeSampler) -> Assignment:
    rng = sampler.rng
    if selector.category is None or rng.random() >= _ANCHOR_PROBABILITY:
        level, side = LEVELS[int(rng.integers(2))], SIDES[int(rng.integers(2))]
        return sample_destination(Destination("on", level, side), shelves, rng)
    anchor_shelf = shelves[int(rng.integers(len(shelves)))]
    assignment = sample_destination(
        Destination("with", anchor=selector.category), shelves, rng, [anchor_shelf]
    )
    count = int(rng.choice(_ANCHOR_COUNTS))
    return replace(
        assignment,
        anchors=[sampler.sample_target(selector.category, assignment.max_height) for _ in range(count)],
    )
