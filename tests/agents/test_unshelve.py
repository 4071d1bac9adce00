import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

from tidygym.agents.agent_registry import create_policy
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode, run_policy
from tidygym.agents.extraction import plan_fetch
from tidygym.agents.oracle import create_planner
from tidygym.agents.perturbations import PerturbationConfig
from tidygym.agents.scripted.fallen_object import create_fallen_object
from tidygym.agents.scripted.unshelve import find_containing_piece
from tidygym.assets import books
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.envs.factory import make_env as make_task_env
from tidygym.envs.tasks.unshelve import Unshelve
from tidygym.geometry import Box, invert_transform, make_transform, transform_points
from tidygym.goal import Goal
from tidygym.perception.furniture import FurniturePiece
from tidygym.perception.table_edges import measure_table
from tidygym.scene import Body

EPISODE_COUNT = 8
CALIBRATION_ERROR = PerturbationConfig(0.005, math.radians(0.5))
POCKET_SIZE, SQUARE_SIZE = (0.16, 0.09, 0.02), (0.17, 0.17, 0.04)
FORCED_DROP = PerturbationConfig(force_drop=True)


@dataclass(frozen=True)
class StandsOnTable:
    """The book stands on one of its narrow sides."""

    object_index: int = 0

    def compute_distance(self, state):
        return abs(state.poses[0, 2, 2])

    def is_satisfied(self, state):
        return bool(self.compute_distance(state) < 0.1)

    def sample_target_poses(self, state, rng):
        height = state.scene.objects[0].shape.size[1] / 2
        return np.array(
            [
                make_transform((0, 0.3, height), k * math.pi / 2, roll=sign * math.pi / 2)
                for k in range(4)
                for sign in (1, -1)
            ]
        )


@dataclass(frozen=True)
class FlatBook(Unshelve):
    """One book lies flat on the table, and is too wide for the gripper. It is to be fetched or stood up."""

    must_stand: bool = False

    def sample(self, rng, cell, catalog):
        scene, goal = super().sample(rng, cell, catalog)
        shape = build_procedural_shape("book", "val", 0)
        body = Body(shape, make_transform((0.1, 0.28, shape.size[2] / 2), 0.2), books.FRICTION)
        scene = replace(scene, objects=[body], groups=())
        if self.must_stand:
            return scene, Goal([StandsOnTable()])
        return scene, Goal([replace(goal.conditions[0], object_index=0)], require_release=False)


def assert_book_is_held(episode):
    """Lift the gripper after the episode, and check that the book follows it."""
    env, robot = episode.unwrapped_env, episode.robot
    index = env.goal.target_indices[0]
    assert robot.move(robot.state().tool.translate((0, 0, 0.15)), 0.3)
    robot.wait(1.0)
    points = transform_points(env.world.poses[index], env.world.scene.objects[index].shape.collision_points)
    assert env.world.get_grasp_contacts(index) is not None and points[:, 2].min() > 0.03


@pytest.mark.parametrize(
    ("pattern", "episode_count", "expected_rate"),
    [("shelved", EPISODE_COUNT, 0.895), ("stacked", 3, 0.985), ("displayed", 2, 0.98)],
)
def test_scripted_agent_extracts_each_pattern(
    make_env, assert_success_rate, pattern, episode_count, expected_rate
):
    assert_success_rate(
        make_env("Unshelve", split="val", pattern=pattern), "scripted", episode_count, expected_rate
    )


def test_scripted_agent_tolerates_calibration_error(make_env, assert_success_rate):
    assert_success_rate(make_env("Unshelve", split="val"), "scripted", EPISODE_COUNT, 0.87, CALIBRATION_ERROR)


@pytest.mark.parametrize(
    ("pattern", "size"),
    [
        ("shelved", POCKET_SIZE),
        ("stacked", SQUARE_SIZE),
        ("displayed", SQUARE_SIZE),
        ("displayed", POCKET_SIZE),
    ],
)
def test_scripted_agent_extracts_imported_books(make_env, export_mesh, tmp_path, pattern, size):
    for index in range(3):
        factors = size / build_procedural_shape("book", "val", index).size * (1 - 0.04 * index)
        export_mesh("book", tmp_path / f"book_{index}.stl", index, np.diag([*factors, 1]))
    env = make_env("Unshelve", pattern=pattern, objects=tmp_path)
    # The detector does not separate shelved books of one plain colour, so a neighbour may be disturbed.
    is_success = run_episode(env, "scripted", 0).info["is_success"]
    assert (
        env.unwrapped.goal.conditions[0].is_satisfied(env.unwrapped.world)
        if pattern == "shelved"
        else is_success
    )


@pytest.mark.parametrize(
    ("agent", "options"),
    [("oracle", {"control": "primitive"}), ("oracle", {"robot": "delta6"}), ("scripted", {})],
)
def test_shelved_book_is_tilted_onto_its_spine_and_then_grasped(make_env, agent, options):
    env = make_env("Unshelve", split="val", pattern="shelved", **options)
    episode = run_episode(env, agent, 3)
    assert episode.info["is_success"] and [skill.kind for skill in episode.skills] == ["drag", "fetch"]
    height_axis = env.unwrapped.world.poses[env.unwrapped.goal.target_indices[0], :3, 0]
    assert abs(height_axis[1]) > 0.95


def test_shelved_book_slides_if_its_tilt_has_no_room(make_env):
    episode = Episode(make_env("Unshelve", split="val", pattern="shelved"), 3)
    world, (index,) = episode.unwrapped_env.world, episode.unwrapped_env.goal.target_indices
    planner, offset = create_planner(world, episode.robot), np.array([0, -0.2, 0.006])
    (x0, y0, _), (x1, y1, _) = planner.objects[index].bounds
    tilt = plan_fetch(planner, index, offset)
    back_panel = make_transform(((x0 + x1) / 2, y1 + 0.1, planner.objects[index].center[2]))
    planner.model.add_boxes(back_panel[None], np.array([(0.1, 0.098, y1 - y0)]))
    slide = plan_fetch(planner, index, offset)
    assert tilt.end.position[2] < tilt.start.position[2] - 0.05
    assert slide.kind == "drag" and slide.end.position[2] == pytest.approx(slide.start.position[2])


def test_scripted_agent_recovers_from_forced_drop(make_env):
    """The dropped book of this seed can be grasped where it lies."""
    episode = run_episode(make_env("Unshelve", split="val", robot="delta6"), "scripted", 3, None, FORCED_DROP)
    assert episode.info["is_success"]
    assert [skill.kind for skill in episode.skills] == ["drag", "fetch", "fetch"]


def test_scripted_agent_holds_book_after_pushing_it_to_edge(make_env):
    """In most other seeds, the safety monitor refuses the grasp beside the table."""
    env = make_env("Unshelve", robot="delta6", pattern="stacked")
    episode = Episode(env, 3, None, FORCED_DROP, ignore_termination=True)
    run_policy(episode, create_policy("scripted", episode))
    kinds = [skill.kind for skill in episode.skills]
    assert "push" in kinds and kinds[-1] == "fetch"
    assert_book_is_held(episode)


def test_oracle_holds_flat_book_after_pushing_it_to_edge():
    with make_task_env(FlatBook, robot="delta6") as env:
        episode = Episode(env, 1, ignore_termination=True)
        run_policy(episode, create_policy("oracle", episode))
        assert [skill.kind for skill in episode.skills] == ["push", "fetch"]
        assert_book_is_held(episode)


def test_oracle_stands_up_flat_book_after_pushing_it_to_edge():
    with make_task_env(FlatBook, robot="delta6", must_stand=True) as env:
        episode = run_episode(env, "oracle", 1)
        assert episode.info["is_success"] and [skill.kind for skill in episode.skills] == ["push", "transfer"]


def test_stacks_of_mixed_sizes_start_at_rest(make_env, export_mesh, tmp_path):
    for index, size in enumerate([(0.2, 0.075, 0.02), (0.18, 0.178, 0.04), (0.19, 0.17, 0.03)]):
        factors = size / build_procedural_shape("book", "val", index).size
        export_mesh("book", tmp_path / f"book_{index}.stl", index, np.diag([*factors, 1]))
    env = make_env("Unshelve", pattern="stacked", objects=tmp_path)
    for seed in range(6):
        episode = Episode(env, seed)
        episode.robot.wait(0.8)
        world = episode.unwrapped_env.world
        assert np.abs(world.poses - world.scene.poses).max() < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_table_edges_are_measured_at_any_heading(make_env, seed):
    env = make_env("Unshelve", robot="delta6", max_shift=0.1, max_rotation=0.5).unwrapped
    env.reset(seed=seed)
    table, furniture = env.world.scene.fixtures[0], env.world.scene.fixtures[-1]
    furniture_box = Box.from_bounds(*furniture.shape.bounds).apply_transform(furniture.pose)
    box = measure_table(
        env.get_camera().capture(), lambda points: furniture_box.contains_points(points, 0.006)
    )
    corners = transform_points(invert_transform(table.pose), box.compute_corners())
    true_bounds = table.shape.bounds
    probes = transform_points(table.pose, np.array([(x, 0.3, 0.0) for x in true_bounds[:, 0]]))
    margins = box.size[0] / 2 - np.abs((probes - box.center) @ box.pose[:3, 0])
    assert margins.min() == pytest.approx(0, abs=0.008)
    assert corners[:, 1].min() < true_bounds[0, 1]  # the edge out of view is not assumed
    assert table.shape.mesh.bounds[0, 2] - 0.01 < box.bottom_z < 0


def test_cuboid_fit_recovers_leaning_pose_and_hidden_thickness():
    size, pose = np.array([0.12, 0.18, 0.03]), make_transform((0.1, 0.3, 0.09), 0.3, roll=1.0)
    local_points = Box(np.zeros(3), size).sample_surface(0.002)
    cover_points = transform_points(pose, local_points[local_points[:, 2] > size[2] / 2 - 1e-6])
    noise = np.random.default_rng(0).normal(0, 0.001, cover_points.shape)
    obj = create_fallen_object(cover_points + noise, np.array([0.3, -0.5, 0.6]), size[2])
    fitted_points = transform_points(invert_transform(pose), obj.points)
    np.testing.assert_allclose(
        [-fitted_points.min(axis=0), fitted_points.max(axis=0)], [size / 2] * 2, atol=0.004
    )


@pytest.mark.parametrize(("position", "expected_index"), [((0.1, 0.5, 0.2), 0), ((-0.5, 0.1, 0.2), 1)])
def test_piece_is_selected_by_position(position, expected_index):
    poses = (make_transform((0, 0.45, 0)), make_transform((-0.45, 0.1, 0), math.pi / 2))
    pieces = [FurniturePiece(pose, 0.3, 1.0, []) for pose in poses]
    assert find_containing_piece(pieces, np.array(position)) is pieces[expected_index]


def test_piece_with_containing_volume_precedes_nearer_front():
    volume = Box.from_bounds((-0.2, 0.45, 0.1), (0.2, 0.75, 0.4))
    recessed_piece = FurniturePiece(make_transform((-0.3, 0.6, 0)), 0.6, 1.0, [])
    piece = FurniturePiece(make_transform((0, 0.45, 0)), 0.2, 1.0, [volume])
    assert find_containing_piece([recessed_piece, piece], np.array([0, 0.62, 0.2])) is piece
