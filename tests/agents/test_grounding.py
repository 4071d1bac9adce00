from tidygym.agents.scripted.instructed.grounding import assign_objects, estimate_priors
from tidygym.agents.scripted.instructed.observed_object import ObservedObject
from tidygym.instructions import parse_instruction
from tidygym.shape import CATEGORIES


class StubObject:
    compute_match = ObservedObject.compute_match
    _compute_weighted_probabilities = ObservedObject._compute_weighted_probabilities

    def __init__(self, **probabilities):
        self.probabilities = dict.fromkeys(CATEGORIES, 1e-4) | probabilities
        self.category_weights = {}


def assign_rule_indices(instruction, objects):
    rules = parse_instruction(instruction)
    assignment = assign_objects(rules, objects, estimate_priors(rules, objects))
    return [assignment.get(obj) for obj in objects]


def test_plural_selects_likeliest_objects_of_unrecognised_category():
    balls = [StubObject(fruit=1 - p, ball=p) for p in (0.06, 0.04, 0.025)]
    fruits = [StubObject(fruit=0.998, ball=0.002) for _ in range(2)]
    instruction = "put the balls on the top shelf, and put the fruits below"
    assert assign_rule_indices(instruction, [*balls, *fruits, StubObject(can=1)]) == [0, 0, 0, 1, 1, None]


def test_plural_adds_no_object_to_recognised_category():
    objects = [StubObject(can=0.95, jar=0.05), StubObject(can=0.1, jar=0.9)]
    assert assign_rule_indices("put the cans on the top shelf", objects) == [0, None]


def test_plural_selects_no_implausible_object():
    objects = [StubObject(can=0.99, ball=0.01), StubObject(jar=1)]
    assert assign_rule_indices("put the balls on the top shelf", objects) == [None, None]
