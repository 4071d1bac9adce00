"""Sample other instructions for a stored layout, with their labels, so that the network must read them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tidygym.agents.learned.generalist.features import CATEGORY_OFFSETS, REMOVED_COUNT_COLUMN
from tidygym.assets.procedural.objects import TOOL_FAMILIES
from tidygym.envs.tasks.pick_tool import format_instruction
from tidygym.envs.tasks.tidy.shapes import PROCEDURAL_CATEGORIES, match_selector
from tidygym.geometry import Array
from tidygym.instructions import sample_instruction
from tidygym.instructions.phrasing import shift_destination
from tidygym.rules import (
    COLORS,
    LEVELS,
    SIDES,
    SIZES,
    Destination,
    Relation,
    Rule,
    Selector,
    is_shelf,
    select_shelves,
)
from tidygym.shape import CATEGORIES
from tidygym.training.agents.generalist.examples import OBJECT_COLUMN, Example
from tidygym.training.agents.generalist.expert import Expert

_CATEGORY_SELECTORS = [Selector(category) for category in (*PROCEDURAL_CATEGORIES, *TOOL_FAMILIES)]
_SELECTORS = [*_CATEGORY_SELECTORS, *(Selector(color=c) for c in COLORS), *(Selector(size=s) for s in SIZES)]
_ANCHOR_RELATIONS: tuple[Relation, ...] = ("with", "below", "above")
_DESTINATIONS = [
    *(Destination("on", level, side) for level in LEVELS for side in (None, *SIDES)),
    *(Destination(r, anchor=c) for r in _ANCHOR_RELATIONS for c in PROCEDURAL_CATEGORIES),
]
_MATCH, _DOUBTFUL = 1, -1
_MAX_SINGLE_RULES = 3
_SINGLE_PROBABILITIES = (
    0.85,
    0.1,
)  # that each rule names one object: with at most that many objects, and more
_ADJECTIVE_PROBABILITY, _RELATIVE_PROBABILITY, _ANCHOR_PROBABILITY, _UPRIGHT_PROBABILITY = 0.3, 0.4, 0.6, 0.5
_UNNAMED_PROBABILITY = 0.1  # that an object is omitted from an instruction that names each
_PROGRESS_PROBABILITY = 0.6  # that some of the selected objects have been moved already


def match_selectors(expert: Expert) -> Array:
    """Return `Example.selector_matches` (N, S): 1 if an object is one that a selector describes, and -1 in doubt."""
    shapes = [expert.world.scene.objects[i].shape if i >= 0 else None for i in expert.true_indices]
    # Colours are slow to sample, and only an instruction about shelves names them.
    selectors = _SELECTORS if expert.world.cell.has_full_wrist else _CATEGORY_SELECTORS
    answers = [[match_selector(s, shape) if shape else False for s in selectors] for shape in shapes]
    return np.array([[_DOUBTFUL if a is None else a for a in row] for row in answers], np.int8)


def match_destinations(expert: Expert) -> Array:
    """Return `Example.destination_masks` (D, M): the layout's shelves that each destination of a rule names."""
    world, masks = expert.world, []
    shelves = [volume for volume in world.scene.volumes if is_shelf(volume, world.cell)]
    volumes = [
        d.box and d.kind == "shelf" and expert.find_true_volume(d.box) for d in expert.layout.destinations
    ]
    for destination in _DESTINATIONS:
        bodies = (body for body in world.scene.objects if body.shape.category == destination.anchor)
        positions = np.reshape([body.pose[:3, 3] for body in bodies], (-1, 3))
        anchors = [shelf for shelf in shelves if shelf.contains_points(positions).any()]
        selected = select_shelves(destination, shelves, anchors) if len(anchors) <= 1 else []
        masks.append([bool(v) and any(np.allclose(v.center, s.center) for s in selected) for v in volumes])  # type: ignore[union-attr]
    return np.array(masks, bool)


def resample_tool(example: Example, rng: np.random.Generator) -> Example:
    """Return `example` for another of its tools that is the only one of its category."""
    matches = example.selector_matches[:, len(PROCEDURAL_CATEGORIES) : len(_CATEGORY_SELECTORS)] == _MATCH
    if not example.is_valid.any() or not len(columns := np.flatnonzero(matches.sum(axis=0) == 1)):
        return example
    column = rng.choice(columns)
    return replace(
        example,
        instruction=np.array(format_instruction(list(TOOL_FAMILIES)[column])),
        is_valid=np.outer(matches[:, column], example.is_valid.any(axis=0)),
    )


def resample_rules(example: Example, rng: np.random.Generator) -> Example:
    """Return `example` with random rules in a phrasing of the training split, at a random stage of their execution."""
    matches = example.selector_matches
    is_single = rng.random() < _SINGLE_PROBABILITIES[len(matches) > _MAX_SINGLE_RULES]
    selections = (
        _sample_single_selections(matches, rng) if is_single else _sample_plural_selections(matches, rng)
    )
    if not selections or not example.destination_masks.any():
        return example
    original, example = (
        example,
        _rename_contents(example, [selector.category for selector, _ in selections], rng),
    )
    rules, is_valid = list[Rule](), np.zeros_like(example.is_valid)
    must_stand, is_doubtful = np.zeros((2, len(matches)), bool)
    for selector, answers in selections:
        mask = answers == _MATCH
        destination = _sample_destination(selector, rules, example.destination_masks, rng)
        is_upright = not is_single and example.can_stand[mask].all() and rng.random() < _UPRIGHT_PROBABILITY
        rules.append(Rule(selector, destination, bool(is_upright)))
        is_valid[mask], must_stand[mask] = (
            example.destination_masks[_DESTINATIONS.index(destination)],
            is_upright,
        )
        is_doubtful |= answers == _DOUBTFUL
    is_moved = is_valid.any(axis=1) & (
        rng.random(len(matches)) < rng.random() * (rng.random() < _PROGRESS_PROBABILITY)
    )
    objects = example.objects.copy()
    objects[:, REMOVED_COUNT_COLUMN] += is_moved.sum()
    relabelled = replace(
        example,
        instruction=np.array(sample_instruction(rules, rng)),
        objects=objects,
        is_valid=is_valid,
        must_stand=must_stand,
    )
    is_kept = ~(is_moved | is_doubtful)
    return _select_objects(relabelled, is_kept) if is_kept.any() else original


def _rename_contents(example: Example, preferred: Sequence[str | None], rng: np.random.Generator) -> Example:
    """Return `example` with the categories on its shelves permuted, so that `preferred` ones can often be anchors."""
    count, masks = len(PROCEDURAL_CATEGORIES), example.destination_masks.copy()
    anchor_masks = masks[-len(_ANCHOR_RELATIONS) * count :].reshape(len(_ANCHOR_RELATIONS), count, -1)
    priorities = np.isin(PROCEDURAL_CATEGORIES, list(filter(None, preferred))), anchor_masks[0].any(axis=1)
    targets, sources = ((priority + 1.5 * rng.random(count)).argsort() for priority in priorities)
    anchor_masks[:, targets] = anchor_masks[:, sources]
    columns = np.add.outer(CATEGORY_OFFSETS, list(map(CATEGORIES.index, PROCEDURAL_CATEGORIES)))
    destinations = example.destinations.copy()
    destinations[:, columns[:, targets]] = destinations[:, columns[:, sources]]
    return replace(example, destinations=destinations, destination_masks=masks)


def _sample_single_selections(matches: Array, rng: np.random.Generator) -> list[tuple[Selector, Array]]:
    """Return selectors that each describe one object, and their answers (N,) for every object."""
    selections, category_count = [], len(_CATEGORY_SELECTORS)
    is_unique = (matches == _MATCH) & ((matches == _MATCH).sum(axis=0) == 1)
    for row in rng.permutation(len(matches))[:_MAX_SINGLE_RULES]:
        columns = np.flatnonzero(is_unique[row, :category_count])
        if not len(columns) or rng.random() < _UNNAMED_PROBABILITY:
            continue
        selector = replace(_SELECTORS[columns[0]], is_single=True)
        adjectives = category_count + np.flatnonzero(matches[row, category_count:] == _MATCH)
        if len(adjectives) and rng.random() < _ADJECTIVE_PROBABILITY:
            selector = replace(_SELECTORS[rng.choice(adjectives)], category=selector.category, is_single=True)
        selections.append((selector, matches[:, columns[0]]))
    return selections


def _sample_plural_selections(matches: Array, rng: np.random.Generator) -> list[tuple[Selector, Array]]:
    """Return two selectors that share no object, and their answers (N,). A plural is likelier if several match."""
    counts = (matches == _MATCH).sum(axis=0)
    pairs = [
        pair
        for pair in itertools.permutations(np.flatnonzero(counts).tolist(), 2)
        if (matches[:, pair] == _MATCH).sum(axis=1).max() == 1
    ]
    if not pairs:
        return []
    weights = counts[np.array(pairs)].clip(max=2).prod(axis=1) ** 2.0
    return [(_SELECTORS[c], matches[:, c]) for c in pairs[rng.choice(len(pairs), p=weights / weights.sum())]]


def _sample_destination(
    selector: Selector, rules: list[Rule], masks: Array, rng: np.random.Generator
) -> Destination:
    available = [d for d, mask in zip(_DESTINATIONS, masks.any(axis=1).tolist(), strict=True) if mask]
    shifted = [shift_destination(rule.destination, d) for rule in rules[-1:] for d in ("below", "above")]
    own_anchor = [Destination("with", anchor=selector.category)]
    for candidates, probability in ((shifted, _RELATIVE_PROBABILITY), (own_anchor, _ANCHOR_PROBABILITY)):
        options = [destination for destination in available if destination in candidates]
        if options and not selector.is_single and rng.random() < probability:
            return options[rng.integers(len(options))]
    weights = np.array(
        [1.0 if d.anchor else 4.0 if bool(d.side) != selector.is_single else 2.0 for d in available]
    )
    return available[rng.choice(len(available), p=weights / weights.sum())]


def _select_objects(example: Example, is_kept: Array) -> Example:
    def select_candidates(rows: Array) -> Array:
        rows = rows[is_kept[rows[:, OBJECT_COLUMN].astype(int)]]
        rows[:, OBJECT_COLUMN] = np.cumsum(is_kept)[rows[:, OBJECT_COLUMN].astype(int)] - 1
        return rows

    names = ("objects", "pairs", "is_valid", "costs", "must_stand", "selector_matches", "can_stand")
    return replace(
        example,
        **{name: getattr(example, name)[is_kept] for name in names},
        placements=select_candidates(example.placements),
        grasps=select_candidates(example.grasps),
    )
