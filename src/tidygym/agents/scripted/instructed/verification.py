"""Confirm from the first and the last observation that an instruction has been followed."""

from collections.abc import Sequence

import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.goal_differences import format_position
from tidygym.agents.scripted.instructed.grounding import (
    assign_objects,
    compute_category_weights,
    count_shelved_objects,
    describe_missing_anchor,
    describe_selector,
    estimate_priors,
    ground_destination,
)
from tidygym.agents.scripted.instructed.homes import Homes
from tidygym.agents.scripted.instructed.observed_object import ObservedObject
from tidygym.agents.scripted.instructed.storage_scene import StorageScene
from tidygym.camera import Frame
from tidygym.rules import Rule

_MIN_NAMED_MATCH = 0.2  # probability; a user, unlike a simulated task, may name an object that is not there
_MIN_ANCHOR_COUNT = 0.5  # expected objects of a category on the shelf that holds it
_MIN_GAP = 0.015  # m behind a point, from which a frame sees through it
_MIN_CHANGED_FRACTION = 0.4  # of the points of an object that is in only one of two frames


def describe_missing_objects(rules: Sequence[Rule], observation: SceneObservation) -> list[str]:
    """Describe each of `rules` that names an object which `observation` does not plausibly show."""
    if not (rules := [rule for rule in rules if rule.destination.relation != "home"]):
        return []
    scene = StorageScene.from_observation(observation)
    descriptions = [
        f"no {describe_selector(rule.selector)} is seen on the table"
        for rule in rules
        if all(obj.compute_match(rule.selector) < _MIN_NAMED_MATCH for obj in scene.table_objects)
    ]
    return descriptions + [
        describe_missing_anchor(category)
        for category in dict.fromkeys(filter(None, (rule.destination.anchor for rule in rules)))
        if max(count_shelved_objects(category, scene), default=0) < _MIN_ANCHOR_COUNT
    ]


def describe_remainder(rules: Sequence[Rule], first: SceneObservation, last: SceneObservation) -> list[str]:
    """Describe each way in which `last` differs from what `rules` demand of the scene in `first`."""
    scene = StorageScene.from_observation(first, compute_category_weights(rules))
    named_rules = [rule for rule in rules if rule.destination.relation != "home"]
    try:
        requirements = [ground_destination(rule, scene) for rule in named_rules]
    except AgentFailureError as failure:
        return [str(failure)]
    home_rules = [rule for rule in rules if rule not in named_rules]
    homes = Homes()
    if home_rules:
        scene.detect_enclosure()
        for shelf in scene.shelves:
            homes.add_volume(shelf, scene.list_contents(shelf))
        homes.infer_categories(scene.table_objects)
    priors = estimate_priors(named_rules, scene.table_objects)
    initial_objects, targets = scene.objects, assign_objects(named_rules, scene.table_objects, priors)
    scene.add_observation(last)
    descriptions = []
    for index, requirement in enumerate(requirements):
        new_objects = [obj for obj in scene.objects if obj.shelf and _is_absent(obj, first.frame)]
        count = sum(r.shelves == requirement.shelves for r in (requirements[i] for i in targets.values()))
        satisfied_count = sum(
            any(r.is_satisfied(obj) for r in requirements if r.shelves == requirement.shelves)
            for obj in new_objects
        )
        if satisfied_count < max(count, 1):
            name = describe_selector(named_rules[index].selector)
            descriptions.append(
                f"{satisfied_count} of {count} objects are in place on the shelf for the {name}"
            )
    left_objects = [obj for obj in targets if not _is_absent(obj, last.frame)]
    left_objects += assign_objects([r for r in rules if not r.selector.is_single], scene.table_objects)
    descriptions += [f"{_describe_object(obj)} is on the table" for obj in left_objects]
    if home_rules:
        return list(dict.fromkeys(descriptions)) + _describe_home_remainder(home_rules, homes, scene)
    moved_objects = [obj for obj in initial_objects if obj not in targets and _is_absent(obj, last.frame)]
    return list(
        dict.fromkeys(descriptions + [f"{_describe_object(obj)} has been displaced" for obj in moved_objects])
    )


def _describe_home_remainder(rules: Sequence[Rule], homes: Homes, scene: StorageScene) -> list[str]:
    """What is behind a closed door cannot be checked."""
    shelved = assign_objects(rules, [obj for obj in scene.objects if obj.shelf])
    descriptions = [
        f"{_describe_object(obj)} is on the wrong shelf" for obj in shelved if homes.is_foreign(obj)
    ]
    is_open = scene.operator is not None and scene.is_enclosure_open()
    return descriptions + ["a door or a drawer is not closed"] * is_open


def _is_absent(obj: ObservedObject, frame: Frame) -> bool:
    return bool(np.mean(frame.compute_gaps(obj.points) > _MIN_GAP) > _MIN_CHANGED_FRACTION)


def _describe_object(obj: ObservedObject) -> str:
    return f"the {obj.category} at {format_position(obj.center)}"
