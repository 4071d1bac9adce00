"""Mass properties, rolling, rebound and compound shapes, each against its analytic value."""

import math
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.assets.mass_properties import compute_mass_properties, compute_mesh_mass_properties
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.cell import Cell
from tidygym.envs.randomisation import Randomisation
from tidygym.errors import InputError
from tidygym.geometry import CORNER_SIGNS, convert_poses_to_matrices, make_transform, transform_points
from tidygym.mesh import Mesh
from tidygym.physics.engine import pybullet as p
from tidygym.physics.solver import STEP_SECONDS
from tidygym.physics.world import PhysicsState, World
from tidygym.scene import Body, Scene

GRAVITY = 9.81
MASS = 0.3
CAN_RADIUS, CAN_HEIGHT = 0.033, 0.1
CONE_RADIUS, CONE_HEIGHT = 0.04, 0.12
BOX_SIZE = np.array([0.04, 0.08, 0.16])


def create_world(body, twist=(0, 0, 0, 0, 0, 0)):
    """Return a world with `body` over a floor at z = 0 of equal restitution, and with the tool out of reach."""
    builder = Builder()
    builder.add_box((0, 0, -0.02), (4, 4, 0.04), None)
    floor = Body(builder.build_fixture("floor", "stage"), np.eye(4), restitution=body.restitution)
    scene = Scene([floor], [body], np.eye(4))
    joint_positions = np.array([0, 0, 9.0, 0, 0])
    return World(
        Cell(), scene, PhysicsState(joint_positions, np.zeros(5), scene.poses, np.array([twist], float))
    )


def step_world(world, seconds):
    """Step `world` for `seconds`, and return the object's linear speed after each step."""
    speeds = []
    for _ in range(round(seconds / STEP_SECONDS)):
        world.step(np.zeros(5), np.full(5, 100.0))
        speeds.append(np.linalg.norm(world.twists[0, :3]))
    return speeds


def place_above_floor(shape, rotation, clearance=0.0):
    lowest_z = transform_points(rotation, shape.collision_points)[:, 2].min()
    return Body(shape, make_transform((0, 0, clearance - lowest_z)) @ rotation)


def build_box(size=BOX_SIZE):
    builder = Builder()
    builder.add_box((0, 0, 0), size, None)
    return builder.build_object(f"box{size}", "box", MASS, upright=True)


def build_can():
    builder = Builder()
    builder.add_cylinder((0, 0, 0), CAN_RADIUS, CAN_HEIGHT, None)
    return builder.build_object("can", "object", MASS, upright=True)


def import_shape(directory, source_mesh):
    path = directory / "model.stl"
    source_mesh.export(path)
    return MeshLibrary(path, "object").load_shape(path)


def convert_trimesh(source_mesh):
    vertices, faces = np.float32(source_mesh.vertices), np.int32(source_mesh.faces)
    return Mesh(vertices, np.zeros_like(vertices), faces, np.zeros((len(faces), 6), np.uint8))


def measure_unit_inertia(shape, mass_scale=1.0):
    """Return the inertia tensor per unit mass in the body frame, from the angular response to three torques."""
    body = Body(shape, make_transform((0, 0, 1), 0.3, 0.5, 0.7), mass_scale=mass_scale)
    rotation, torque, responses = body.pose[:3, :3], 1e-3, []
    for axis in rotation.T:
        world = create_world(body)
        body_id, client = world._object_ids[0], world._client
        p.applyExternalTorque(body_id, -1, (torque * axis).tolist(), p.WORLD_FRAME, client)
        p.stepSimulation(client)
        impulse = torque * p.getPhysicsEngineParameters(client)["fixedTimeStep"]
        responses.append(rotation.T @ p.getBaseVelocity(body_id, client)[1] / impulse)
    return np.linalg.inv(responses) / (shape.mass * mass_scale)


def compute_box_inertia(size):
    return np.diag(size @ size - size**2) / 12


def compute_cone_inertia():
    transverse_moment = 3 / 20 * CONE_RADIUS**2 + 3 / 80 * CONE_HEIGHT**2
    return np.diag([transverse_moment, transverse_moment, 3 / 10 * CONE_RADIUS**2])


def assert_tensors_match(actual, expected, relative_tolerance=1e-3):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=relative_tolerance * np.abs(expected).max())


def test_box_and_cylinder_have_analytic_inertia():
    assert_tensors_match(measure_unit_inertia(build_box(), mass_scale=1.5), compute_box_inertia(BOX_SIZE))
    assert_tensors_match(measure_unit_inertia(build_box(BOX_SIZE / 2)), compute_box_inertia(BOX_SIZE / 2))
    transverse_moment = CAN_RADIUS**2 / 4 + CAN_HEIGHT**2 / 12
    expected = np.diag([transverse_moment, transverse_moment, CAN_RADIUS**2 / 2])
    assert_tensors_match(measure_unit_inertia(build_can()), expected)


def test_compound_has_analytic_center_and_products_of_inertia():
    builder, side, offset = Builder(), 0.03, np.array([0.04, 0.06, 0.08])
    builder.add_box((0, 0, 0), (side,) * 3, None, density=3)
    builder.add_box(offset, (side,) * 3, None)
    shape = builder.build_object("dumbbell", "object", MASS, upright=True)
    np.testing.assert_allclose(shape.collision_primitives[0, :3], -offset / 4)
    expected = (side**2 / 6 + 3 / 16 * offset @ offset) * np.eye(3) - 3 / 16 * np.outer(offset, offset)
    assert_tensors_match(measure_unit_inertia(shape), expected)


def test_hollow_vessel_has_inertia_of_its_walls():
    shape = build_procedural_shape("pot", "train", 0)
    radius, height = shape.support_surface.half_extents[0] / 0.96, shape.support_surface.rim_height
    wall_fraction = 2 * height * 0.003 / (2 * height * 0.003 + radius * 0.005)
    expected = radius**2 * (wall_fraction + (1 - wall_fraction) / 2)
    assert measure_unit_inertia(shape)[2, 2] == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("category", ["ladle", "mug", "hammer"])
def test_poses_are_in_body_frame_when_principal_axes_are_rotated(category):
    shape = build_procedural_shape(category, "train", 1)
    body = place_above_floor(shape, make_transform(yaw=1.0))
    world = create_world(body)
    assert np.abs(shape.unit_inertia - np.diag(shape.unit_inertia.diagonal())).max() > 1e-6
    np.testing.assert_allclose(world.poses[0], body.pose, atol=1e-9)
    np.testing.assert_allclose(convert_poses_to_matrices(world.quaternion_poses), world.poses)
    step_world(world, 0.4)
    np.testing.assert_allclose(world.poses[0], body.pose, atol=0.01)


def test_free_rotation_conserves_angular_momentum():
    shape = build_procedural_shape("ladle", "train", 0)
    world = create_world(Body(shape, make_transform((0, 0, 5))), (0, 0, 0, 1, 2, 3))
    expected = shape.unit_inertia @ (1, 2, 3)
    step_world(world, 0.4)
    rotation = world.poses[0, :3, :3]
    assert_tensors_match(rotation @ shape.unit_inertia @ rotation.T @ world.twists[0, 3:], expected, 0.02)


@pytest.mark.parametrize("defect", ["none", "hole", "doubled_faces"])
def test_imported_cone_has_analytic_mass_properties(tmp_path, defect):
    cone = trimesh.creation.cone(CONE_RADIUS, CONE_HEIGHT, sections=64)
    faces = {
        "none": cone.faces,
        "hole": cone.faces[1:],
        "doubled_faces": np.vstack([cone.faces, cone.faces[:, ::-1]]),
    }
    shape = import_shape(tmp_path, trimesh.Trimesh(cone.vertices, faces[defect], process=False))
    assert -shape.mesh.bounds[0, 2] == pytest.approx(CONE_HEIGHT / 4, abs=0.0005)
    assert_tensors_match(measure_unit_inertia(shape), compute_cone_inertia(), 0.02)


def test_concave_mesh_has_analytic_mass_properties_for_either_winding():
    ring = trimesh.creation.annulus(0.03, 0.05, 0.02, sections=128, transform=make_transform((1, 2, 3)))
    transverse_moment = (0.03**2 + 0.05**2) / 4 + 0.02**2 / 12
    for faces in (ring.faces, ring.faces[:, ::-1]):
        properties = compute_mesh_mass_properties(replace(convert_trimesh(ring), faces=faces))
        np.testing.assert_allclose(properties.center, (1, 2, 3), atol=1e-6)
        expected = np.diag([transverse_moment, transverse_moment, (0.03**2 + 0.05**2) / 2])
        assert_tensors_match(properties.unit_inertia, expected)


def test_mesh_with_ambiguous_interior_has_no_mass_properties():
    box, flipped_box = (
        trimesh.creation.box(BOX_SIZE),
        trimesh.creation.box(BOX_SIZE / 2, make_transform((1, 0, 0))),
    )
    flipped_box.invert()
    open_box = trimesh.Trimesh(box.vertices, box.faces[box.face_normals[:, 0] < 0.5])
    for source_mesh in (open_box, box + flipped_box):
        assert compute_mesh_mass_properties(convert_trimesh(source_mesh)) is None


def test_hull_matches_equivalent_primitive():
    builder, pose = Builder(), make_transform((0.1, 0.2, 0.3), 0.4, 0.5, 0.6)
    builder.add_box(pose, BOX_SIZE, None)
    expected = compute_mass_properties(builder.build_fixture("box", "box").collision_primitives)
    actual = compute_mass_properties(np.empty((0, 11)), [transform_points(pose, CORNER_SIGNS * BOX_SIZE / 2)])
    np.testing.assert_allclose(actual.center, expected.center)
    assert_tensors_match(actual.unit_inertia, expected.unit_inertia, 1e-9)
    assert actual.volume == pytest.approx(BOX_SIZE.prod())


def roll_can(shape, speed, yaw=0.0, **body_options):
    """Return the distance that the lying `shape` rolls from `speed` until it rests, and its maximum speed."""
    heading = make_transform(yaw=yaw)
    body = replace(place_above_floor(shape, heading @ make_transform(roll=math.pi / 2)), **body_options)
    world = create_world(body, (*speed * heading[:3, 0], *speed / CAN_RADIUS * heading[:3, 1]))
    speeds = step_world(world, 4)
    assert world.is_resting(0)
    return np.linalg.norm(world.poses[0, :2, 3]), max(speeds)


def compute_stopping_distance(speed, rolling_resistance):
    """Return the kinetic energy of a solid cylinder, 3/4 m v², over the resisting force, m g b / r."""
    return 0.75 * speed**2 * CAN_RADIUS / (GRAVITY * rolling_resistance)


@pytest.mark.parametrize(
    ("speed", "rolling_resistance"), [(0.05, 1e-4), (0.1, 5e-4), (0.3, 5e-4), (0.3, 2e-3)]
)
@pytest.mark.parametrize("yaw", [0.0, 0.7])
def test_can_stops_at_analytic_distance(speed, rolling_resistance, yaw):
    distance, _ = roll_can(build_can(), speed, yaw, rolling_resistance=rolling_resistance)
    assert distance == pytest.approx(compute_stopping_distance(speed, rolling_resistance), rel=0.05)


def test_can_without_rolling_resistance_keeps_its_speed():
    body = replace(place_above_floor(build_can(), make_transform(roll=math.pi / 2)), rolling_resistance=0)
    speeds = step_world(create_world(body, (0.1, 0, 0, 0, 0.1 / CAN_RADIUS, 0)), 2)
    np.testing.assert_allclose(speeds, 0.1, rtol=0.02)


def test_can_pushed_at_low_speed_does_not_accelerate():
    distance, max_speed = roll_can(build_can(), 0.005)
    assert distance < 0.0005 and max_speed < 0.005


def test_imported_can_does_not_accelerate(tmp_path, monkeypatch):
    shape = import_shape(tmp_path, trimesh.creation.cylinder(CAN_RADIUS, CAN_HEIGHT, sections=64))
    distance, max_speed = roll_can(shape, 0.3)
    # The facets of the hull dissipate energy too.
    assert 0.3 < distance / compute_stopping_distance(0.3, Body.rolling_resistance) < 1 and max_speed < 0.3
    monkeypatch.setattr("tidygym.physics.simulation.SLEEP_DELAY_STEPS", 1000)
    world = create_world(place_above_floor(shape, make_transform(roll=math.pi / 2)))
    step_world(world, 1.6)
    resting_position = world.poses[0, :3, 3]
    p.resetBaseVelocity(world._object_ids[0], (0.005, 0, 0), (0, 0.005 / CAN_RADIUS, 0), world._client)
    assert max(step_world(world, 1)) < 0.005 and math.dist(world.poses[0, :3, 3], resting_position) < 0.001


@pytest.mark.parametrize("category", ["bottle", "jar"])
def test_dropped_round_objects_come_to_rest_nearby(category):
    for index, rotation_matrix in enumerate(Rotation.random(5, rng=0).as_matrix()):
        rotation = np.eye(4)
        rotation[:3, :3] = rotation_matrix
        body = place_above_floor(build_procedural_shape(category, "train", index), rotation, 0.08)
        world = create_world(body, (0.1, 0, 0, 0, 0, 0))
        step_world(world, 3)
        assert world.is_resting(0) and np.linalg.norm(world.poses[0, :2, 3]) < 0.2


def measure_restitution(shape, rotation, restitution):
    """Return the square root of the rebound height over the drop height, for each of six drop heights."""
    coefficients = []
    for drop_height in np.linspace(0.05, 0.25, 6):
        body = replace(place_above_floor(shape, rotation, drop_height), restitution=restitution)
        world, heights = create_world(body), []
        for _ in range(130):
            p.stepSimulation(world._client)
            position, _ = p.getBasePositionAndOrientation(world._object_ids[0], world._client)
            heights.append(position[2] - body.pose[2, 3] + drop_height)
        coefficients.append(math.sqrt(max(0, *heights[np.argmax(np.diff(heights) > 0) :]) / drop_height))
    return np.array(coefficients)


@pytest.mark.parametrize("restitution", [0.0, 0.2, 0.6])
def test_rebound_height_of_box_follows_restitution(restitution):
    shape = build_box(BOX_SIZE / 2)
    coefficients = measure_restitution(shape, make_transform(pitch=math.pi / 2), restitution)
    # Penetration recovery adds up to 0.2, depending on the phase of the impact within a substep.
    assert restitution - 0.02 <= coefficients.min() and coefficients.max() <= restitution + 0.2


@pytest.mark.parametrize("restitution", [0.2, 0.35, 0.5])
def test_mean_rebound_height_of_can_follows_restitution(restitution):
    coefficients = measure_restitution(build_can(), np.eye(4), restitution)
    assert coefficients.mean() == pytest.approx(restitution, abs=0.07)


@pytest.mark.parametrize("solid_count", [17, 40, 2100])
def test_every_solid_of_large_compound_collides(solid_count):
    builder, thickness = Builder(), 0.06 / solid_count
    for index in range(solid_count - 1):
        builder.add_box((0, 0, 0.05 + index * thickness), (0.03, 0.03, 0.004), None)
    builder.add_box((0, 0, 0.01), (0.1, 0.1, 0.02), None)
    shape = builder.build_object("stack", "object", MASS, upright=True)
    world = create_world(place_above_floor(shape, np.eye(4), 0.01))
    step_world(world, 0.4)
    assert world.poses[0, 2, 3] == pytest.approx(-shape.bounds[0, 2], abs=0.0003) and world.is_resting(0)


def test_large_compound_has_analytic_inertia():
    builder, slice_count = Builder(), 20
    for index in range(slice_count):
        builder.add_box((0, 0, index * BOX_SIZE[2] / slice_count), BOX_SIZE / (1, 1, slice_count), None)
    shape = builder.build_object("slices", "box", MASS, upright=True)
    assert_tensors_match(measure_unit_inertia(shape), compute_box_inertia(BOX_SIZE))


@pytest.mark.parametrize("roll", [0.0, math.pi])
def test_primitives_and_hulls_combine_in_one_object(roll):
    half_size = np.array([0.04, 0.04, 0.01])
    primitives = np.array([[0, 0, 0.01, 0, 0, 0, 1, *half_size, 0]])
    hull = CORNER_SIGNS * half_size - (0, 0, 0.01)
    shape = replace(build_box(), collision_primitives=primitives, hulls=(hull,), unit_inertia=None)
    world = create_world(place_above_floor(shape, make_transform(roll=roll), 0.01))
    step_world(world, 1)
    assert world.poses[0, 2, 3] == pytest.approx(0.02, abs=0.0003)
    assert_tensors_match(measure_unit_inertia(shape), compute_box_inertia(half_size * (2, 2, 4)))


def test_randomisation_preserves_contact_parameters_and_inertia():
    body = Body(build_can(), np.eye(4), restitution=0.1, rolling_resistance=0.002)
    scene = Randomisation(textures=1).randomise_scene(Scene([], [body], np.eye(4)), np.random.default_rng(0))
    (randomised_body,) = scene.objects
    assert (randomised_body.restitution, randomised_body.rolling_resistance) == (0.1, 0.002)
    assert randomised_body.shape.unit_inertia is body.shape.unit_inertia


@pytest.mark.parametrize(
    ("name", "value"), [("restitution", -0.1), ("restitution", 1), ("rolling_resistance", math.nan)]
)
def test_invalid_contact_parameter_raises_input_error(name, value):
    with pytest.raises(InputError, match=name):
        Body(build_can(), np.eye(4), **{name: value})
