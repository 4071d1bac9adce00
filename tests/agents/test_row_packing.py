import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.row_packing import count_fitting_objects, reserve_room
from tidygym.agents.task_planner import TransferRequest
from tidygym.cell import Cell
from tidygym.geometry import Box, make_transform
from tidygym.planning.collision_model import CollisionModel
from tidygym.robot import RobotState

INTERVALS = st.builds(lambda start, length: (start, start + length), st.integers(0, 12), st.integers(1, 6))


def count_by_enumeration(interval, other_sets):
    choices = itertools.product(*([None, *intervals] for intervals in other_sets))
    rows = (sorted([interval, *filter(None, choice)]) for choice in choices)
    return max(len(row) - 1 for row in rows if all(a[1] <= b[0] for a, b in itertools.pairwise(row)))


@given(st.lists(st.lists(INTERVALS, min_size=1, max_size=3), min_size=1, max_size=4))
def test_counts_match_enumeration(interval_sets):
    counts = count_fitting_objects([np.array(intervals, float) for intervals in interval_sets])
    for index, intervals in enumerate(interval_sets):
        other_sets = interval_sets[:index] + interval_sets[index + 1 :]
        assert counts[index].tolist() == [
            count_by_enumeration(interval, other_sets) for interval in intervals
        ]


def test_only_gap_of_another_object_on_same_shelf_is_kept_free():
    cell, points = Cell.from_preset("delta6", "side"), Box(np.zeros(3), np.full(3, 0.05)).sample_surface(0.01)
    objects = [PlanningObject(points, np.eye(4), -0.025) for _ in range(3)]
    planner = Planner(CollisionModel(cell), RobotState(cell.home_pose, 0.0), objects)
    position_sets = ([(0.0, 0.5, 0.1), (0.2, 0.5, 0.1)], [(0.01, 0.5, 0.1)], [(0.2, 0.5, 0.4)])
    requests = [
        TransferRequest(index, np.array([make_transform(position) for position in positions]))
        for index, positions in enumerate(position_sets)
    ]
    assert [r.target_poses[:, 0, 3].tolist() for r in reserve_room(planner, requests)] == [
        [0.2],
        [0.01],
        [0.2],
    ]
