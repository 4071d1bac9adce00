"""Find the objects and the shelves that rules refer to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.scripted.instructed.observed_object import UNIFORM_PRIORS, ObservedObject
from tidygym.agents.scripted.instructed.requirements import Requirement
from tidygym.agents.scripted.instructed.storage_scene import StorageScene
from tidygym.geometry import Array, Box
from tidygym.rules import Destination, Rule, Selector, select_shelves

_NAMED_CATEGORY_WEIGHT = 3.5  # the prior odds of a category that a rule names, against one that none does
MIN_MATCH = 0.45  # probability from which a rule for several objects takes one
MIN_CONFIDENCE = 0.9  # probability from which a category or a home is beyond doubt
_MIN_PRESUPPOSED_MATCH = 0.02  # a rule says that its objects exist, so the likeliest are taken
_PRESUPPOSED_ODDS = 2.0  # of the less likely of the two objects that a plural implies


def ground_destination(rule: Rule, scene: StorageScene) -> Requirement:
    """Return the requirement of `rule`. Raise `AgentFailureError` if its shelf is not in view."""
    destination, anchors = rule.destination, list[Box]()
    if category := destination.anchor:
        counts = count_shelved_objects(category, scene)
        if max(counts, default=0) < _MIN_PRESUPPOSED_MATCH:
            raise AgentFailureError("perception", describe_missing_anchor(category))
        anchors = [scene.shelves[int(np.argmax(counts))]]
    shelves = select_shelves(destination, scene.shelves, anchors)
    if destination.level:  # a lone shelf is neither the top nor the bottom one
        opposite = replace(destination, level="top" if destination.level == "bottom" else "bottom")
        shelves = [shelf for shelf in shelves if shelf not in select_shelves(opposite, scene.shelves)]
    if not shelves:
        raise AgentFailureError("perception", f"no {_describe_destination(destination)} is seen within reach")
    return Requirement(rule, shelves, "upright" if rule.is_upright else "any")


def count_shelved_objects(category: str, scene: StorageScene) -> list[float]:
    """Return the expected number of objects of `category` on each of `scene.shelves`."""
    return [sum(obj.probabilities[category] for obj in scene.list_contents(shelf)) for shelf in scene.shelves]


def compute_category_weights(rules: Sequence[Rule]) -> dict[str, float]:
    """Return the `category_weights` of a scene. Most objects on the table are among those that `rules` name."""
    return {rule.selector.category: _NAMED_CATEGORY_WEIGHT for rule in rules if rule.selector.category}


def estimate_priors(rules: Sequence[Rule], objects: Sequence[ObservedObject]) -> dict[str, float]:
    """Return a weight for each category that `rules` name in the plural, and that none of `objects` clearly has.

    "The balls" says that there are at least two, even if they look like fruit. The weight makes the likeliest two
    probable, and with them any others of their appearance. `objects` include those that have been moved.
    """
    selectors = [rule.selector for rule in rules for _ in range(1 if rule.selector.is_single else 2)]
    priors = dict[str, float]()
    for row, column in _match_one_to_one(_compute_matches(selectors, objects, UNIFORM_PRIORS)):
        if selectors[column].is_single or not (category := selectors[column].category):
            continue
        probability = objects[row].compute_match(Selector(category))
        if probability < MIN_MATCH and all(obj.probabilities[category] < MIN_CONFIDENCE for obj in objects):
            priors[category] = max(
                priors.get(category, 1.0), _PRESUPPOSED_ODDS * (1 - probability) / probability
            )
    return priors


def _compute_matches(
    selectors: Sequence[Selector], objects: Sequence[ObservedObject], priors: Mapping[str, float]
) -> Array:
    matches = [obj.compute_match(selector, priors) for obj in objects for selector in selectors]
    return np.reshape(matches, (len(objects), len(selectors)))


def _match_one_to_one(matches: Array) -> list[tuple[int, int]]:
    """Return the likeliest pairs of a row and a column of the probabilities `matches`, without the implausible ones."""
    rows, columns = linear_sum_assignment(
        np.log(matches.clip(min=_MIN_PRESUPPOSED_MATCH / 10)), maximize=True
    )
    return [
        pair
        for pair in zip(rows.tolist(), columns.tolist(), strict=True)
        if matches[pair] > _MIN_PRESUPPOSED_MATCH
    ]


def assign_objects(
    rules: Sequence[Rule], objects: Sequence[ObservedObject], priors: Mapping[str, float] = UNIFORM_PRIORS
) -> dict[ObservedObject, int]:
    """Return the index in `rules` for each of `objects` that one selects. A rule for one object selects at most one."""
    matches = _compute_matches([rule.selector for rule in rules], objects, priors)
    is_single = np.array([rule.selector.is_single for rule in rules], bool)
    single_indices = np.flatnonzero(is_single).tolist()
    assignment = {
        objects[row]: single_indices[column] for row, column in _match_one_to_one(matches[:, is_single])
    }
    for obj, row in zip(objects, matches * ~is_single, strict=True):
        if obj not in assignment and row.max(initial=0) > MIN_MATCH:
            assignment[obj] = int(row.argmax())
    return assignment


def check_objects_in_view(rules: Sequence[Rule], scene: StorageScene) -> None:
    """Raise `AgentFailureError` if one of `rules` selects nothing on the table."""
    indices = assign_objects(rules, scene.table_objects, estimate_priors(rules, scene.table_objects)).values()
    for index, rule in enumerate(rules):
        if index not in indices:
            raise AgentFailureError(
                "perception", f"no {describe_selector(rule.selector)} is seen on the table"
            )


def describe_selector(selector: Selector) -> str:
    return " ".join(filter(None, (selector.size, selector.color, selector.category or "object")))


def describe_missing_anchor(category: str) -> str:
    return f"no {category} is seen on a shelf within reach"


def _describe_destination(destination: Destination) -> str:
    if destination.anchor:
        return f"shelf {destination.relation} the one with a {destination.anchor}"
    return " ".join(filter(None, (destination.level, destination.side, "shelf")))
