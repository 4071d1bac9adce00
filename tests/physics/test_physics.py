from dataclasses import replace

import numpy as np
import pytest

from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode
from tidygym.assets import stage
from tidygym.assets.layout import compute_resting_pose
from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.cell import Cell
from tidygym.delta import compute_joint_limit_violation, compute_link_segments
from tidygym.envs.tasks.pick_place import create_cube
from tidygym.errors import InputError
from tidygym.geometry import get_yaw, make_transform, transform_points
from tidygym.goal import Seated
from tidygym.physics import world as physics
from tidygym.physics.engine import pybullet as p
from tidygym.physics.servo import FINGER_SPEED
from tidygym.physics.solver import STEP_SECONDS, SolverSettings
from tidygym.physics.world import PhysicsState, World
from tidygym.scene import Body, Scene
from tidygym.skills import Skill


def simulate_drop(fixtures, objects):
    scene = Scene(fixtures, objects, np.eye(4))
    distant_joint_positions = np.array([0, 0, 9.0, 0, 0])
    world = World(
        Cell(),
        scene,
        PhysicsState(distant_joint_positions, np.zeros(5), scene.poses, np.zeros((len(objects), 6))),
    )
    for _ in range(30):
        world.step(np.zeros(5), np.full(5, 100.0))
    return world


def test_friction_grasp_withstands_oscillation(make_env):
    env = make_env("PickPlace", max_episode_steps=500).unwrapped
    run_episode(env, "oracle", 0)
    world = env.world
    for _ in range(3):
        env.step(np.array([0, 0, 1, -1.0]))
    offset = world.poses[0, :3, 3] - world.tip_position
    for step in range(60):
        env.step(np.append((-1.0) ** (step // 2) + 10 * ((0, 0, 0.2) - world.tip_position), -1))
    assert np.linalg.norm(world.poses[0, :3, 3] - world.tip_position - offset) < 0.003
    env.step(np.array([0, 0, 0, -1.0]))
    env.step(np.array([0, 0, 0, -1.0]))
    contacts = p.getContactPoints(world._tool_id, world._object_ids[0], 3, physicsClientId=world._client)
    assert 30 < sum(contact[9] for contact in contacts) <= 40.5
    p.changeDynamics(world._object_ids[0], -1, lateralFriction=0.0, physicsClientId=world._client)
    world._clear_finger_contacts()  # an existing contact point keeps the coefficient that it was created with
    half_openings = []
    for _ in range(15):
        env.step(np.array([0, 0, 0, -1.0]))
        half_openings.append(world.joint_positions[-2:].mean())
    assert world.poses[0, 2, 3] < 0.03, "the cube must fall when its friction is 0"
    assert np.diff(half_openings).min() > -1.05 * FINGER_SPEED * STEP_SECONDS, (
        "free fingers must not snap shut"
    )


@pytest.mark.parametrize("mass_scale", [0.01, 0.2, 1.0, 4.0])
def test_penetration_stays_small_in_steady_and_shaken_grasps(make_env, mass_scale):
    env = make_env("PickPlace", max_episode_steps=500).unwrapped
    env.reset(seed=2)
    snapshot = env.snapshot()
    scene = replace(snapshot.scene, objects=[replace(snapshot.scene.objects[0], mass_scale=mass_scale)])
    env.restore(replace(snapshot, scene=scene))
    world, substep_counts = env.world, []
    for height, opening, step_count in ((0.06, 1, 12), (-0.005, 1, 8), (0, -1, 7)):
        for _ in range(step_count):
            error = world.poses[0, :3, 3] + (0, 0, height) - world.tip_position
            env.step(np.append(20 * error * (opening > 0), opening))
    for motion in [(0, 0, 0.5)] * 8 + [(0, 0, 0)] * 15 + [(1, 1, 1), (-1, -1, -1)] * 6:
        env.step(np.append(motion, -1.0))
        substep_counts.append(world._settings.substep_count)
        assert world.compute_max_penetration() < 0.003
    assert world.get_grasp_contacts(0) is not None
    assert substep_counts[-1] >= 10 and (mass_scale < 1 or substep_counts[22] <= 4)


@pytest.mark.parametrize("imported", [False, True])
def test_every_storage_volume_supports_dropped_cube(tmp_path, export_mesh, imported):
    for category, index in (("bookshelf", 3), ("bookshelf", 4), ("cabinet", 3), ("desk", 4), ("table", 1)):
        shape = build_procedural_shape(category, "val", index)
        if imported:
            path = export_mesh(
                category, tmp_path / f"{category}{index}.obj", index, make_transform((3, 1, -2), 1.0)
            )
            shape = MeshLibrary(path, "furniture").load_shape(path)
        cubes = [
            Body(create_cube(), make_transform((*box.center[:2], box.bottom_z + 0.04)))
            for box in shape.volumes
        ]
        world = simulate_drop([Body(shape, np.eye(4))], cubes)
        assert np.allclose(world.poses[:, 2, 3], [box.bottom_z + 0.02 for box in shape.volumes], atol=0.001)


@pytest.mark.parametrize("category", ["bowl", "mug", "pot", "pan", "tray", "imported bowl"])
def test_containers_are_hollow(tmp_path, export_mesh, category):
    path = export_mesh(category.removeprefix("imported "), tmp_path / "a.stl", 0)
    shape = (
        MeshLibrary(path, "object").load_shape(path)
        if " " in category
        else build_procedural_shape(category, "val", 3)
    )
    container = Body(shape, compute_resting_pose(shape, 0, 0, 0))
    drop_position = transform_points(container.pose, np.array(shape.support_surface.center)) + (0, 0, 0.12)
    builder = Builder()
    builder.add_box((0, 0, 0), (0.02, 0.02, 0.02), None)
    cube = builder.build_object("small cube", "box", 0.02, upright=True)
    world = simulate_drop(stage.room(Cell()), [container, Body(cube, make_transform(drop_position))])
    assert (
        shape.support_surface.relation == "in"
        and Seated(1, 0).is_satisfied(world)
        and world.poses[1, 2, 3] < 0.024
    )


@pytest.mark.parametrize("task", ["PickPlace", "Stow", "Rearrange", "Unshelve", "PickTool"])
def test_scenes_start_at_rest(make_env, task, monkeypatch):
    monkeypatch.setattr("tidygym.physics.simulation.SLEEP_DELAY_STEPS", 1000)
    env = make_env(task, split="test")
    for seed in range(25):
        episode = Episode(env, seed)
        world = episode.unwrapped_env.world
        assert world.compute_max_penetration() < 0.0005
        initial_point_sets = [body.collision_points for body in world.scene.objects]
        episode.robot.wait(1.0)
        for body, pose, initial_points in zip(
            world.scene.objects, world.poses, initial_point_sets, strict=True
        ):
            assert (
                np.linalg.norm(
                    transform_points(pose, body.shape.collision_points) - initial_points, axis=1
                ).max()
                < 0.002
            ), body.shape.name


@pytest.mark.parametrize("robot", ["default", "delta_x1"])
def test_motor_limits_hold_and_clipped_motion_is_reported(make_env, robot):
    env = make_env("Reach", robot=robot).unwrapped
    assert not env.reset(seed=0)[1]["limited"]
    delta = env.cell.delta
    for direction in ((1, 0, 0), (-1, 1, 1), (0, 0, -1)):
        for _ in range(60):
            previous_angles = delta.inverse(
                env.cell.compute_platform_position(env.cell.make_pose(env.world.tip_position))
            )
            info = env.step(np.array([*direction, 1.0]))[4]
            angles = delta.inverse(
                env.cell.compute_platform_position(env.cell.make_pose(env.world.tip_position))
            )
            assert np.abs(angles - previous_angles).max() < 1.1 * delta.motor_speed * STEP_SECONDS
            assert angles.min() > delta.min_angle - 0.06 and angles.max() < delta.max_angle + 0.06
        assert info["limited"]
    assert env.world.tip_position[2] > -0.001


def test_arms_and_tool_do_not_penetrate_furniture(make_env, tmp_path, export_mesh):
    env = make_env("Stow", furniture=export_mesh("bookshelf", tmp_path / "a.stl")).unwrapped
    rng, clipped_count = np.random.default_rng(0), 0
    for seed in range(4):
        env.reset(seed=seed)
        cell, shelf = env.cell, env.world.scene.fixtures[-1]
        centers = transform_points(shelf.pose, shelf.shape.collision_primitives[:, :3])
        half_extents = shelf.shape.collision_primitives[:, 7:10]
        for action in np.repeat(rng.uniform((-1, -0.2, -1, -1), 1, (15, 4)), 15, axis=0):
            clipped_count += env.step(action)[4]["limited"]
            segments = compute_link_segments(
                cell.delta.packed_parameters,
                0.045,
                cell.rod_spacing,
                cell.compute_platform_position(cell.make_pose(env.world.tip_position)),
            )
            points = np.linspace(segments[:, 0], segments[:, 1], 120).reshape(-1, 3) + (
                0,
                0,
                cell.base_height,
            )
            assert not (np.abs(points[:, None] - centers) < half_extents + 0.005).all(axis=2).any()
            assert (
                not (np.abs(env.world.tip_position - (0, 0.1, 0) - centers) < half_extents).all(axis=1).any()
            )
    assert clipped_count > 50


def test_arms_occlude_scene_in_depth_image(make_env):
    episode = Episode(make_env("Stow", camera="ideal"), 0)
    home_depth = episode.unwrapped_env.get_camera().capture().depth
    episode.robot.move(episode.robot.cell.make_pose((0.1, 0.25, 0.25)), 0.5)
    assert (episode.unwrapped_env.get_camera().capture().depth < home_depth - 0.2)[:100].mean() > 0.03


@pytest.mark.parametrize("task", ["PickPlace", "Stow", "Rearrange", "Unshelve"])
@pytest.mark.parametrize("robot", ["default", "delta6"])
def test_coasting_matches_full_simulation(make_env, monkeypatch, task, robot):
    env, rng, errors = make_env(task, robot=robot).unwrapped, np.random.default_rng(0), []
    coast_joints, predictions = physics.coast_joints, []

    def predict_without_coasting(*arguments):
        predictions.append(coast_joints(*arguments))
        return False, None, None

    monkeypatch.setattr(physics, "coast_joints", predict_without_coasting)
    monkeypatch.setattr(physics.StepControl, "select_settings", lambda *_: SolverSettings())
    for seed in range(3):
        env.reset(seed=seed)
        for action in rng.uniform(-1, 1, (40, env.control.size)) * rng.choice((0.05, 1), (40, 1)):
            poses = env.world.poses
            predictions.clear()
            env.step(action)
            if predictions and predictions[0][0]:
                errors.append(np.abs(predictions[0][1] - env.world.joint_positions).max())
                assert np.abs(env.world.poses - poses).max() < 0.001
    assert len(errors) > 10 and max(errors) < 0.0005


@pytest.mark.parametrize("task", ["PickPlace", "Rearrange", "PickTool"])
def test_objects_sleep_while_tool_is_distant(make_env, task):
    env, sleeping_count = make_env(task).unwrapped, 0
    for seed in range(10):
        Episode(env, seed).robot.wait(0.8)
        poses = env.world.poses
        env.step(np.zeros(env.control.size))
        sleeping_count += env.world.poses is poses
    assert sleeping_count >= 8


@pytest.mark.parametrize("seed", range(4))
def test_fingers_release_an_object_after_half_a_turn(make_env, seed):
    episode = Episode(make_env("PickPlace", robot=Cell(yaw=True), max_episode_steps=500), seed)
    robot, world = episode.robot, episode.unwrapped_env.world
    x, y, _ = world.poses[0, :3, 3]
    yaw = get_yaw(world.poses[0]) + np.pi / 2
    start, end = (robot.cell.make_pose((x, y, 0.012), [angle]) for angle in (yaw, yaw - 3))
    assert episode.execute_skill(Skill("transfer", start, end, 0.06))
    assert robot.state().opening > 0.055 and world.poses[0, 2, 3] < 0.021


def test_closed_fingers_pressing_from_above_report_no_grasp(make_env):
    episode = Episode(make_env("PickPlace"), 0, ignore_termination=True)
    robot, world = episode.robot, episode.unwrapped_env.world
    robot.grip(0.0)
    for height_offset in (0.06, 0.018):
        robot.move(robot.cell.make_pose(world.poses[0, :3, 3] + (0, 0, height_offset)), 0.2)
    assert world.is_touched(0) and world.get_grasp_contacts(0) is None


@pytest.mark.parametrize("control", ["cartesian", "joint"])
def test_platform_outside_workspace_renders_and_recovers(make_env, control):
    env = make_env("Unshelve", obs_mode="rgbd", control=control).unwrapped
    env.reset(seed=0)
    snapshot, delta = env.snapshot(), env.cell.delta
    physics_state = replace(
        snapshot.physics_state, joint_positions=np.array([-0.42, -0.2, 0.11, 0, 0.04, 0.04])
    )
    observation, _ = env.restore(replace(snapshot, physics_state=physics_state))
    with pytest.raises(InputError, match="cannot reach"):
        delta.inverse(env.world.joint_positions[:3] - (0, 0, env.cell.base_height))
    for _ in range(30):
        assert env.observation_space.contains(observation)
        observation, *_ = env.step(
            env.control.encode(np.array([0.01, 0.005, 0.01, 0, 0]), env.world.joint_positions)
        )
    assert delta.reaches(env.world.joint_positions[:3] - (0, 0, env.cell.base_height))


def test_motors_at_maximum_speed_brake_before_joint_limits(make_env):
    env, rng, max_violation = make_env("Stow", control="joint").unwrapped, np.random.default_rng(0), 0.0
    for seed in range(40):
        env.reset(seed=seed)
        for action in (rng.uniform(-0.7, 0.7, 4) + rng.uniform(-1, 1, (50, 4))).clip(-1, 1):
            env.step(action)
            platform = env.world.joint_positions[:3] - (0, 0, env.cell.base_height)
            max_violation = max(
                max_violation, compute_joint_limit_violation(env.cell.delta.packed_parameters, platform)
            )
    assert max_violation < 0.1
