from dataclasses import replace

import numpy as np

from tidygym.agents.edge_pushing import plan_push_to_edge
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.push_contacts import is_path_free
from tidygym.agents.pushing import plan_separating_push, plan_unstacking_push
from tidygym.agents.task_planner import TransferRequest, plan_next_transfer
from tidygym.cell import MAX_OPENING, Cell
from tidygym.geometry import Box, make_transform
from tidygym.planning.collision_model import CollisionModel
from tidygym.robot import RobotState

CELL = Cell.from_preset("delta6", "side")
TABLE = Box.from_bounds((-0.42, -2.0, -0.7), (0.42, 0.44, 0.0))
BOOK = Box.from_bounds((-0.08, 0.0, 0.0), (0.08, 0.11, 0.024))


def create_planner(*boxes):
    model, objects = CollisionModel(CELL, TABLE), []
    for index, box in enumerate(boxes):
        points = np.random.default_rng(0).permutation(box.sample_surface(0.004))
        objects.append(PlanningObject(points, box.pose, box.bottom_z))
        model.add_points(points, index)
    return Planner(model, RobotState(CELL.home_pose, MAX_OPENING), objects, [np.array([0.0, 1.0, 0.0])])


def create_post(x, y):
    return Box(np.array([x, y, 0.05]), np.array([0.08, 0.1, 0.1]))


def test_book_between_obstacles_reaches_edge_in_two_pushes():
    posts, book = [create_post(x, 0.055) for x in (-0.25, 0.25)], BOOK
    for _ in range(2):
        skill = plan_push_to_edge(create_planner(book, *posts), 0)
        assert not create_planner(book).is_overhanging(0)
        book = replace(book, center=book.center + skill.end.position - skill.start.position)
    assert create_planner(book).is_overhanging(0)


def test_stack_is_pushed_as_whole():
    upper = Box.from_bounds((-0.07, 0.02, 0.024), (0.07, 0.18, 0.05))
    offset = np.array([0.3, 0.0, 0.0])
    assert is_path_free(create_planner(BOOK, upper), 0, offset)
    assert not is_path_free(create_planner(BOOK, upper, create_post(0.25, 0.21)), 0, offset)


def test_separating_push_avoids_object_that_must_stay():
    target = make_transform((0.4, 0.055, 0.012))[None]
    planner = replace(create_planner(BOOK, create_post(0.2, 0.055)), loose_indices=[0])
    skills = [plan_separating_push(replace(planner, fixed_indices=i), 0, target, True) for i in ([], [1])]
    travels = [skill.end.position[0] - skill.start.position[0] for skill in skills]
    assert travels[0] > 0.08 > travels[1]  # the gap between the two


def test_unstacking_push_slides_upper_book_clear_of_lower_one():
    upper = Box.from_bounds((-0.08, 0.01, 0.024), (0.08, 0.12, 0.05))
    planner, targets = create_planner(BOOK, upper), np.eye(4)[None]
    skill = plan_unstacking_push(planner, 1, targets, True)
    assert skill.start.position[2] > BOOK.bounds[1, 2]
    assert (np.abs(skill.end.position - skill.start.position) > BOOK.size).any()
    assert plan_unstacking_push(replace(planner, fixed_indices=[0]), 1, targets, True) is None


def test_object_without_target_leaves_shelf_before_another_is_placed_there():
    size = np.array([0.04, 0.04, 0.1])
    planner = create_planner(Box(np.array([0, 0.2, 0.05]), size), Box(np.array([-0.15, 0.53, 0.25]), size))
    requests = [
        TransferRequest(0, make_transform((0, 0.53, 0.25))[None]),
        TransferRequest(1, np.empty((0, 4, 4))),
    ]
    request, skill = plan_next_transfer(planner, requests)
    assert request.index == 1
    assert skill.end.position[1] < CELL.furniture_distance
