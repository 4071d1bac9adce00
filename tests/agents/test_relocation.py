import math
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest

from tidygym.agents.edge_pushing import plan_enabling_push
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode
from tidygym.agents.grasps import find_grasps
from tidygym.agents.oracle import create_planner
from tidygym.agents.pile_order import compute_buried_fractions
from tidygym.agents.planning_object import PlanningObject
from tidygym.assets import stage
from tidygym.assets.layout import compute_resting_pose
from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.cell import Cell
from tidygym.conditions import Oriented, Within
from tidygym.envs.tasks.relocate import Relocate
from tidygym.geometry import Box, make_transform, make_unit_vector, transform_points
from tidygym.goal import Goal
from tidygym.scene import Body, Scene


def build_box(size):
    builder = Builder()
    builder.add_box((0, 0, 0), size, Material(200, 60, 40))
    return builder.build_object(f"box/{size}", "box", 0.3, upright=True)


def create_task(shape, rotation):
    @dataclass(frozen=True)
    class RelocateShape(Relocate):
        def sample(self, rng, cell, catalog):
            body = Body(shape, compute_resting_pose(shape, 0.15, 0.03, 0, rotation))
            goal = Goal(
                [Within(0, (-0.15, 0)), Oriented(0)],
                target_poses=compute_resting_pose(shape, -0.15, 0, 0)[None],
            )
            return Scene(stage.room(cell, max_depth=0.6), [body], stage.camera_pose(cell)), goal

    return RelocateShape


@pytest.mark.parametrize("agent", ["oracle", "scripted"])
@pytest.mark.parametrize(
    ("shape", "rotation", "expected_kind"),
    [
        (build_procedural_shape("bottle", "val", 0), make_transform(yaw=0.5, pitch=math.pi / 2), "transfer"),
        (build_box((0.2, 0.14, 0.03)), make_transform(yaw=0.4), "push"),
    ],
    ids=["lying bottle", "flat box"],
)
def test_agent_relocates_object_upright(make_env, agent, shape, rotation, expected_kind):
    episode = run_episode(make_env("Relocate", task=create_task(shape, rotation)), agent, 0)
    assert episode.info["is_success"]
    assert episode.skills[-1].kind == expected_kind


def test_oracle_stands_a_flat_carton_by_way_of_the_table_edge(make_env):
    task = create_task(build_box((0.15, 0.05, 0.2)), make_transform(yaw=0.2, roll=math.pi / 2))
    episode = run_episode(make_env("Relocate", task=task), "oracle", 0)
    assert episode.info["is_success"]
    assert episode.skills[0].kind == "push"


@pytest.mark.parametrize("agent", ["oracle", "scripted"])
def test_agent_clears_a_small_pile(make_env, agent):
    assert run_episode(make_env("ClearPile", count=3, split="val"), agent, 0).info["is_success"]


@pytest.mark.parametrize("elevation", [-90, -67.5, -45])
def test_corner_of_a_wide_box_is_no_grasp(elevation):
    shape, cell = build_box((0.2, 0.14, 0.03)), Cell.from_preset("delta6")
    points = transform_points(compute_resting_pose(shape, 0, 0, 0), shape.surface_samples[0])
    for azimuth in np.radians([0, 20, 45]):
        grasps = find_grasps(points, cell, approach=make_unit_vector(azimuth, math.radians(elevation)))
        assert not grasps


def test_bowl_is_grasped_by_its_rim_and_reports_the_slope():
    shape = build_procedural_shape("bowl", "val", 0)
    points = transform_points(compute_resting_pose(shape, 0, 0, 0), shape.surface_samples[0])
    grasp = find_grasps(points, Cell(yaw=True))[0]
    assert grasp.width < 0.025 and grasp.twist > 0.1
    assert math.hypot(*grasp.pose.position[:2]) > 0.35 * shape.size[0]


def test_only_the_lower_of_two_stacked_objects_is_buried():
    shape = build_box((0.1, 0.1, 0.03))
    poses = [make_transform(position) for position in ((0, 0, 0.015), (0.05, 0, 0.045), (0.4, 0, 0.015))]
    objects = [PlanningObject(transform_points(pose, shape.surface_samples[0]), pose, 0.0) for pose in poses]
    lower, upper, isolated = compute_buried_fractions(objects)
    assert 0.5 < lower < 0.8 and upper == isolated == 0


def test_oracle_topples_a_thin_box_that_must_lie_flat(make_env):
    task = create_task(build_box((0.12, 0.1, 0.03)), make_transform(yaw=0.3, roll=math.pi / 2))
    episode = run_episode(make_env("Relocate", task=task), "oracle", 0)
    assert episode.info["is_success"]
    assert episode.skills[0].kind == "push" and episode.skills[0].start.position[2] > 0.07


def test_inverted_plate_is_pushed_to_an_edge_to_be_turned_over(make_env):
    env = make_env("Relocate").unwrapped
    episode, plate = Episode(env, 0), build_procedural_shape("plate", "val", 0)
    inverted = compute_resting_pose(plate, 0.1, -0.1, 0.0, make_transform(roll=np.pi))
    upright = compute_resting_pose(plate, -0.1, 0.0, 0.0, np.eye(4))
    scene = replace(env.world.scene, objects=[Body(plate, inverted)])
    planner = create_planner(SimpleNamespace(scene=scene, poses=inverted[None]), episode.robot)
    planner.model.table = Box.from_bounds((-0.55, -0.3, -0.7), (0.55, 0.3, 0))
    skill = plan_enabling_push(planner, 0, upright[None], True)
    assert skill.kind == "push"
    assert abs(inverted[1, 3] + (skill.end.position - skill.start.position)[1]) + plate.size[1] / 2 > 0.34
    assert plan_enabling_push(planner, 0, inverted[None], True) is None
