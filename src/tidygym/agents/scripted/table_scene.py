"""Plan for objects of unknown class on a table, from depth alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.scripted.planning_scene import MIN_OBJECT_HEIGHT
from tidygym.agents.task_planner import (
    TransferRequest,
    plan_indirect_skill,
    plan_next_transfer,
    plan_overhang_transfer,
    plan_push_after_failures,
)
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, make_transform
from tidygym.perception.footprints import fit_footprint
from tidygym.perception.table_edges import measure_table
from tidygym.perception.table_segments import (
    complete_points,
    estimate_center,
    fill_hidden_space,
)
from tidygym.skills import Skill

_GRIPPER_MARGIN = 0.02  # m below the parked fingertips; higher points may belong to the robot
_DENSITY = 300.0  # kg/m³ of an object's bounding box: between a carton and a full bottle


def compute_table_bounds(observation: SceneObservation) -> Array:
    """Return the bounds (2, 3) of the space above the table and below the parked gripper."""
    half_x, half_y = np.divide(observation.cell.table_size, 2)
    top = observation.cell.work_box[1, 2] - _GRIPPER_MARGIN
    return np.array([(-half_x, -half_y, MIN_OBJECT_HEIGHT), (half_x, half_y, top)])


def create_segment_object(frame: Frame, points: Array, support_height: float = 0.0) -> PlanningObject:
    """Return the object whose visible surface in `frame` is `points` (N, 3). Its long side is along its x axis."""
    points = complete_points(frame, points)
    pose = make_transform(estimate_center(points, support_height), fit_footprint(points).yaw)
    mass = _DENSITY * float(np.ptp(points @ pose[:3, :3], axis=0).prod())
    return PlanningObject(fill_hidden_space(frame, points, support_height), pose, support_height, mass=mass)


def plan_table_skill(
    observation: SceneObservation, planner: Planner, requests: Sequence[TransferRequest]
) -> tuple[TransferRequest, Skill] | None:
    """Return a transfer for one of `requests`, or else a push or a regrasp, or None."""
    table = _measure_table(observation)
    bounded_planner = replace(planner, model=planner.model.with_table(table))
    return (
        plan_overhang_transfer(bounded_planner, requests)
        or (plan_push_after_failures(bounded_planner, requests) if observation.last_skill_failed else None)
        or plan_next_transfer(planner, requests)
        or plan_indirect_skill(bounded_planner, requests)
    )


@lru_cache(maxsize=1)
def _measure_table(observation: SceneObservation) -> Box | None:
    """A policy plans several times for one observation. A shelf or a plinth may be level with the table."""
    return measure_table(observation.frame, lambda points: points[:, 1] > observation.cell.max_table_y)
