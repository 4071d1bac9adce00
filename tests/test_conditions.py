import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidygym.assets.layout import compute_resting_pose
from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.assets.procedural.objects.vessels import add_vessel
from tidygym.cell import Cell
from tidygym.conditions import Nested, Ordered, Oriented, Within
from tidygym.errors import InputError
from tidygym.geometry import Box, make_transform
from tidygym.goal import Goal, Stowed
from tidygym.scene import Body, Scene
from tidygym.target_poses import sample_object_poses

ANGLES = st.floats(-math.pi, math.pi)
CELL = Cell.from_preset("delta6", "side")
MATERIAL = Material(90, 90, 90)
BOTTLE = build_procedural_shape("bottle", "val", 0)


def build_box(size):
    builder = Builder()
    builder.add_box((0, 0, 0), size, MATERIAL)
    return builder.build_object(f"box/{size}", "box", 0.2, upright=True)


def build_bowl(radius):
    builder = Builder()
    add_vessel(builder, 0.6 * radius, radius, 0.05, 0.004, MATERIAL, MATERIAL)
    return builder.build_object(f"bowl/{radius}", "bowl", 0.2, upright=True)


def create_state(shapes, poses):
    scene = Scene([], list(map(Body, shapes, poses, strict=True)), np.eye(4))
    return SimpleNamespace(scene=scene, poses=np.array(poses), cell=CELL)


CARTON = build_box((0.1, 0.05, 0.16))


@given(ANGLES, st.floats(0, math.pi), ANGLES)
def test_oriented_depends_only_on_the_tilt(heading, tilt, spin):
    state = create_state([BOTTLE], [make_transform(yaw=heading, pitch=tilt) @ make_transform(yaw=spin)])
    if abs(tilt - math.radians(15)) > 1e-6:
        assert Oriented(0).is_satisfied(state) == (tilt < math.radians(15))
    assert (Oriented(0).compute_distance(state) == 0) == Oriented(0).is_satisfied(state)


def test_oriented_accepts_a_symmetric_pose_unless_symmetry_is_disabled():
    inverted, lying = (
        create_state([CARTON], [make_transform(pitch=pitch)]) for pitch in (math.pi, math.pi / 2)
    )
    assert Oriented(0).is_satisfied(inverted)
    assert not Oriented(0).is_satisfied(lying)
    assert not Oriented(0, uses_symmetry=False).is_satisfied(inverted)


def test_oriented_rejects_a_direction_that_is_no_unit_vector():
    with pytest.raises(InputError, match="direction must be a unit vector"):
        Oriented(0, direction=(0, 0, 0))


@given(ANGLES, ANGLES, st.sampled_from([(0, 0, 1), (0, -1, 0)]))
def test_combined_target_poses_satisfy_all_conditions_and_rest_on_the_table(yaw, pitch, axis):
    pose = compute_resting_pose(CARTON, 0.2, 0, 0, make_transform(yaw=yaw, pitch=pitch))
    conditions = [Within(0, (-0.1, 0.1)), Oriented(0, axis, axis, uses_symmetry=False)]
    poses = sample_object_poses(0, Goal(conditions), create_state([CARTON], [pose]))
    assert len(poses)
    for target_pose in poses:
        assert all(condition.is_satisfied(create_state([CARTON], [target_pose])) for condition in conditions)
        assert Body(CARTON, target_pose).collision_points[:, 2].min() == pytest.approx(0, abs=1e-9)


def test_within_excludes_an_object_on_the_floor():
    condition = Within(0, (0, 0), (0.4, 0.2), tolerance=0)
    positions = ((0.19, 0.09, 0.08), (0.19, 0.11, 0.08), (0, 0, -0.7))
    actual = [condition.is_satisfied(create_state([CARTON], [make_transform(p)])) for p in positions]
    assert actual == [True, False, False]


@pytest.mark.parametrize(
    ("x_positions", "expected"),
    [
        ((-0.2, 0, 0.2), [True] * 3),
        ((-0.2, 0.2, 0), [True, False, False]),
        ((0.1, 0.6, 0.22), [True, False, True]),
    ],
)
def test_ordered_compares_only_the_objects_in_the_volume(x_positions, expected):
    volume = Box.from_bounds((-0.3, 0.45, 0.2), (0.3, 0.7, 0.5))
    state = create_state([CARTON] * 3, [compute_resting_pose(CARTON, x, 0.55, 0.2) for x in x_positions])
    conditions = [Ordered(index, (0, 1, 2), volume) for index in range(3)]
    assert [condition.is_satisfied(state) for condition in conditions] == expected
    state.poses = np.array([condition.sample_target_poses(state, None)[0] for condition in conditions])
    assert all(condition.is_satisfied(state) for condition in conditions)


def test_nested_requires_an_upright_object_inside_its_container():
    shapes = [build_bowl(0.08), build_bowl(0.06)]
    state = create_state(
        shapes, [compute_resting_pose(s, x, 0, 0) for s, x in zip(shapes, (0, 0.2), strict=True)]
    )
    condition = Nested(1, 0)
    assert not condition.is_satisfied(state)
    nested_pose = condition.sample_target_poses(state, None)[0]
    for pose, expected in (
        (nested_pose, True),
        (make_transform((0, 0, 0.045)) @ nested_pose, False),
        (nested_pose @ make_transform(pitch=math.pi), False),
    ):
        state.poses[1] = pose
        assert condition.is_satisfied(state) == expected


@given(ANGLES)
def test_distance_to_volume_is_measured_along_its_own_axes(yaw):
    volume = Box(np.array([0.1, 0.5, 0.2]), np.array([0.6, 0.2, 0.2]), yaw)
    poses = [volume.pose @ make_transform(offset) for offset in ((0.25, 0, 0), (0, 0.25, 0))]
    state = create_state([CARTON, CARTON], poses)
    state.fixture_joint_positions = np.empty(0)
    distances = [Stowed(index, [volume]).compute_distance(state) for index in range(2)]
    assert distances == pytest.approx([0, 0.15])
