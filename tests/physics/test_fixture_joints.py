"""Doors and drawers in the physics engine, and settling."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from tidygym.articulation import Joint
from tidygym.assets.procedural.builder import Builder
from tidygym.cell import Cell
from tidygym.geometry import CORNER_SIGNS, make_transform
from tidygym.physics.settling import settle_objects
from tidygym.physics.world import PhysicsState, World
from tidygym.scene import Body, Scene
from tidygym.shape import BOX, Link, Shape

X_AXIS, Y_AXIS, Z_AXIS = np.eye(3)


def make_shape(boxes, mass=0.0, as_hulls=False, **fields):
    """Return a shape of `boxes`, each a centre and half extents."""
    primitives = np.array([(*center, 0, 0, 0, 1, *half_extents, BOX) for center, half_extents in boxes])
    hulls = tuple(row[:3] + CORNER_SIGNS * row[7:10] for row in primitives) if as_hulls else ()
    return Shape("test", "box", Builder, primitives[:0] if as_hulls else primitives, hulls, mass, **fields)


def make_cabinet(*links, joint_positions=()):
    """Return a fixture whose base is a floor and a block that overlaps the links."""
    boxes = [((0, 0, -0.02), (2, 2, 0.02)), ((0.25, 0.08, 0.02), (0.02, 0.02, 0.02))]
    return Body(make_shape(boxes, links=links), np.eye(4), joint_positions=joint_positions)


def make_drawer(friction=3.0, as_hulls=False):
    """Return a tray of 20 floor strips, with a wall at x = 0 that the tool can push in +x."""
    strips = [((0.01 * index + 0.005, 0, 0.01), (0.005, 0.1, 0.01)) for index in range(20)]
    joint = Joint("drawer", "prismatic", np.array([0.1, 0, 0]), X_AXIS, (0, 0.15), 5.0, friction)
    return Link(joint, make_shape([*strips, ((0, 0, 0.05), (0.005, 0.1, 0.05))], 1.0, as_hulls))


def create_world(fixture, objects=()):
    scene = Scene([fixture], list(objects), np.eye(4))
    joint_positions = np.array([-0.1, 0, 0, 0, 0.0])
    joint_positions[2] = 0.07 - Cell().wrist.compute_link_poses(joint_positions)[-1, 2, 3]
    twists = np.zeros((len(objects), 6))
    return World(Cell(), scene, PhysicsState(joint_positions, np.zeros(5), scene.poses, twists))


def drive_tool(world, speed, step_count, force=60.0):
    for _ in range(step_count):
        world.step(np.array([speed, 0, 0, 0, 0]), np.array([force, 100, 100, 10, 10]))


@pytest.mark.parametrize("as_hulls", [False, True])
def test_drawer_wakes_and_carries_its_contents_to_its_limit(as_hulls):
    cube = Body(make_shape([((0, 0, 0), (0.02,) * 3)], 0.1), make_transform((0.17, 0, 0.041)))
    world = create_world(make_cabinet(make_drawer(as_hulls=as_hulls)), [cube])
    initial_positions = world.fixture_joint_positions
    drive_tool(world, 0, 10)
    poses = world.poses
    drive_tool(world, 0, 5)
    assert world.poses is poses
    assert world.fixture_joint_positions is initial_positions
    drive_tool(world, 0.1, 80)
    assert world.fixture_joint_positions == pytest.approx([0.15], abs=0.002)
    assert world.poses[0, :3, 3] == pytest.approx((0.32, 0, 0.04), abs=0.005)


@pytest.mark.parametrize(("force", "expected_motion"), [(8.0, False), (14.0, True)])
def test_drawer_breaks_away_at_its_friction(force, expected_motion):
    world = create_world(make_cabinet(make_drawer(friction=10.0)))
    drive_tool(world, 0.05, 70, force)
    assert (world.fixture_joint_positions[0] > 0.005) == expected_motion


def test_door_swings_while_lid_and_nested_link_stay():
    hinge = Joint("door", "revolute", np.array([0, 0.2, 0]), Z_AXIS, (0, 2.0), 0.2, 0.2)
    door = Link(hinge, make_shape([((0, 0.05, 0.06), (0.008, 0.15, 0.05))], 1.0))
    lid_joint = Joint("lid", "revolute", np.array([1.0, 0, 0.5]), Y_AXIS, (0, 1.5))
    lid = Link(lid_joint, make_shape([((1.2, 0, 0.5), (0.2, 0.1, 0.01))], 1.0))
    latch_joint = Joint("latch", "prismatic", np.zeros(3), Z_AXIS, (0, 0.1), parent_index=0)
    latch = Link(latch_joint, make_shape([((0, 0.1, 0.6), (0.01,) * 3)]))
    world = create_world(make_cabinet(door, lid, latch, joint_positions=(0, 0.4, 0.05)))
    drive_tool(world, 0.1, 45)
    assert 0.3 < world.fixture_joint_positions[0] < 1.0
    assert world.fixture_joint_positions[1:] == pytest.approx((0.4, 0.05), abs=1e-3)


def test_copy_and_reload_keep_the_joint_state():
    world = create_world(make_cabinet(make_drawer()))
    drive_tool(world, 0.1, 35)
    copied_world, reloaded_world = copy.deepcopy(world), World(world.cell, world.scene, world.physics_state)
    for each_world in (world, copied_world, reloaded_world):
        drive_tool(each_world, 0.1, 5)
    assert world.fixture_joint_positions[0] > 0.03
    assert copied_world.fixture_joint_positions == world.fixture_joint_positions
    assert reloaded_world.fixture_joint_positions == pytest.approx(world.fixture_joint_positions, abs=0.002)


def test_settled_pile_is_reproducible_and_stays_still():
    rng, floor = np.random.default_rng(0), make_cabinet()
    objects = [
        Body(
            make_shape([((0, 0, 0), rng.uniform(0.015, 0.05, 3))], rng.uniform(0.02, 0.5), index % 2 == 0),
            make_transform((*rng.uniform(0.67, 0.73, 2), 0.06 + 0.11 * index)),
        )
        for index in range(5)
    ]
    poses = settle_objects([floor], objects)
    assert np.array_equal(poses, settle_objects([floor], objects))
    assert 0.01 < poses[:, 2, 3].min() < poses[:, 2, 3].max() < 0.4
    world = create_world(floor, [replace(body, pose=pose) for body, pose in zip(objects, poses, strict=True)])
    drive_tool(world, 0, 25)
    assert np.abs(world.poses - poses)[:, :3, 3].max() < 0.002
