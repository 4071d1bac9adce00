from types import SimpleNamespace

import numpy as np

from tidygym.agents.scripted.instructed.homes import Homes
from tidygym.geometry import Box
from tidygym.shape import CATEGORIES


def create_objects(*categories, length=0.1):
    return [
        SimpleNamespace(
            probabilities={name: float(name == category) for name in CATEGORIES},
            solid=None,
            shelf=None,
            planning_object=SimpleNamespace(sorted_extents=[0.02, 0.05, length]),
        )
        for category in categories
    ]


def test_volume_that_shows_only_intruders_is_home_of_remaining_category():
    homes, volumes = Homes(), [Box(np.array([0, 0.6, z]), np.full(3, 0.2)) for z in (0.1, 0.4, 0.7)]
    contents = [("box", "box", "can"), ("can", "box"), ("can", "can", "can")]
    for volume, categories in zip(volumes, contents, strict=True):
        homes.add_volume(volume, create_objects(*categories))
    homes.infer_categories(create_objects("book", "box", "book"))
    assert [homes.categories[volume] for volume in volumes] == ["box", "book", "can"]


def test_each_of_many_volumes_gets_its_own_category():
    homes, categories = Homes(), CATEGORIES[1:13]
    for index, category in enumerate(categories):
        homes.add_volume(
            Box(np.array([index, 0.6, 0.1]), np.full(3, 0.2)), create_objects(category, category)
        )
    homes.infer_categories([])
    assert tuple(homes.categories.values()) == categories


def test_books_do_not_belong_in_low_drawer():
    homes, shelf = Homes(), Box(np.array([0, 0.6, 0.2]), np.full(3, 0.3))
    drawer = Box(np.array([0.4, 0.4, 0.1]), np.array([0.3, 0.2, 0.1]))
    ambiguous = create_objects("box")
    ambiguous[0].probabilities |= {"box": 0.6, "book": 0.4}
    homes.add_volume(shelf, ambiguous)
    homes.add_volume(drawer, [])
    homes.infer_categories([*create_objects("book", "book", length=0.2), *create_objects("box", length=0.06)])
    assert homes.categories == {shelf: "book", drawer: "box"}


def test_later_evidence_does_not_change_home_on_open_shelf():
    homes, volumes = Homes(), [Box(np.array([0, 0.6, z]), np.full(3, 0.2)) for z in (0.1, 0.4)]
    homes.add_volume(volumes[0], create_objects("can", "jar"))
    homes.add_volume(volumes[1], [])
    homes.infer_categories(create_objects("can", "can", "mug"))
    category = homes.categories[volumes[0]]
    homes.infer_categories(create_objects(*["bottle", "box"] * 10))
    assert homes.categories[volumes[0]] == category


def test_hidden_cans_are_stacked_and_hidden_boxes_are_shelved():
    patterns = []
    for category in ("can", "box", "mug"):
        homes, drawer = Homes(), Box(np.array([0.4, 0.4, 0.1]), np.full(3, 0.2))
        homes.add_volume(drawer, [])
        homes.infer_categories(create_objects(category, category))
        patterns.append(homes.patterns[drawer])
    assert patterns == ["stacked", "shelved", "upright"]


def test_intruder_stands_in_front_row_and_may_be_of_either_other_home():
    homes, volumes = Homes(), [Box(np.array([0, 0.6, z]), np.full(3, 0.3)) for z in (0.15, 0.5, 0.85)]
    for volume, category in zip(volumes, ("bottle", "can", "jar"), strict=True):
        homes.add_volume(volume, create_objects(category, category))
    homes.infer_categories([])
    (obj,) = create_objects("can")
    obj.probabilities |= {"can": 0.5, "jar": 0.5}
    obj.shelf, results = volumes[0], []
    for point, was_placed in (
        ((0, 0.5, 0.01), False),
        ((0, 0.5, 0.15), False),
        ((0, 0.7, 0.01), False),
        ((0, 0.5, 0.15), True),
    ):
        obj.points = np.array([point])
        results.append(homes.is_intruder(obj, was_placed))
    assert results == [True, False, False, True]
