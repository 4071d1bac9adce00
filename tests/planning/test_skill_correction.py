"""The corrections and refusals of a skill, on synthetic points."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tidygym.camera import Intrinsics
from tidygym.cell import FINGER_SIZE
from tidygym.geometry import Box, make_look_at_pose
from tidygym.planning.safety.color_evidence import fill_depth_holes, find_contrasting_pixels
from tidygym.planning.safety.contact_target import UnsafeTargetError, find_target_points
from tidygym.planning.safety.depth_view import DepthView
from tidygym.planning.safety.load import Load
from tidygym.planning.safety.release_history import ReleaseHistory
from tidygym.planning.safety.skill_correction import check_release, correct_grasp, correct_release
from tidygym.planning.safety.wire_cages import fill_wire_cages
from tidygym.skills import Route, Skill
from tidygym.tool_pose import ToolPose, make_tool_rotation

NO_POINTS = np.empty((0, 3))
BLIND_VIEW = DepthView(np.zeros((4, 4), np.float32), Intrinsics(4, 4, 1, 1, 2, 2), np.eye(4))
DOWNWARD, FORWARD = (
    make_tool_rotation(np.array(a, float), np.array([1.0, 0, 0])) for a in ((0, 0, -1), (0, 1, 0))
)


def sample_box(low, high):
    return Box.from_bounds(low, high).sample_surface(0.004)


def sample_table(blade_x_range=(0, 0), blade_height=0.005):
    """Return noisy table points, with a blade that runs along y."""
    x, y = np.mgrid[-0.3:0.3:0.004, -0.1:0.1:0.005].reshape(2, -1)
    z = blade_height * ((blade_x_range[0] < x) & (x < blade_x_range[1]))
    return np.column_stack([x, y, z + np.random.default_rng(0).normal(0, 0.0008, len(x))])


def make_transfer(rotation, start, end, opening):
    return Skill("transfer", ToolPose(np.array(start), rotation), ToolPose(np.array(end), rotation), opening)


def test_grasp_on_clear_table_is_unchanged():
    skill, table = (
        make_transfer(DOWNWARD, (0, 0, 0.001), (0.2, 0, 0.004), 0.04),
        sample_table((-0.005, 0.005)),
    )
    assert correct_grasp(skill, NO_POINTS, table, NO_POINTS) is skill
    assert correct_release(skill, NO_POINTS, np.empty(0, bool), table, BLIND_VIEW).end.position[2] < 0.006


def test_finger_is_moved_off_blade():
    skill = make_transfer(DOWNWARD, (0, 0, 0.001), (0.2, 0, 0.004), 0.04)
    skill = correct_grasp(skill, NO_POINTS, sample_table((-0.005, 0.03)), NO_POINTS)
    x = skill.start.position[0]
    assert x - skill.opening / 2 < -0.005 and x + skill.opening / 2 > 0.026


@pytest.mark.parametrize(("height", "blade_x_range"), [(0.001, (-0.07, 0.07)), (-0.008, (0, 0))])
def test_landing_on_flat_object_or_table_is_refused(height, blade_x_range):
    skill = make_transfer(DOWNWARD, (0, 0, height), (0.2, 0, 0.004), 0.04)
    with pytest.raises(UnsafeTargetError, match="flat object or on the table"):
        correct_grasp(skill, NO_POINTS, sample_table(blade_x_range), NO_POINTS)


def test_release_over_another_blade_is_raised():
    skill = make_transfer(DOWNWARD, (0, 0, 0.001), (0.2, 0, 0.003), 0.04)
    end = correct_release(
        skill, NO_POINTS, np.empty(0, bool), sample_table((0.21, 0.24), 0.007), BLIND_VIEW
    ).end
    assert 0.007 < end.position[2] < 0.015


@pytest.mark.parametrize("kind", ["transfer", "fetch", "push", "actuate"])
def test_fingers_are_not_driven_into_door(kind):
    door, pose = sample_box((-0.4, 0.28, 0.02), (0.4, 0.28, 0.7)), ToolPose(np.array([0, 0.29, 0.4]), FORWARD)
    with pytest.raises(UnsafeTargetError, match="land on the furniture"):
        find_target_points(Skill(kind, pose, pose), [pose.position], door)


def test_post_with_hidden_base_is_refused():
    skill = make_transfer(FORWARD, (0, 0.21, 0.22), (0, 0.5, 0.4), 0.07)
    with pytest.raises(UnsafeTargetError, match="post"):
        find_target_points(skill, [skill.start.position], sample_box((-0.02, 0.19, 0.2), (0.02, 0.19, 0.35)))


def correct_shelf_release(end_height, clutter=NO_POINTS):
    """Return the corrected height of the fingertips, which hold a bottle at 9 cm over a shelf at 26 cm."""
    bottle, shelf = (
        sample_box((-0.03, 0.25, 0.012), (0.03, 0.25, 0.2)),
        sample_box((-0.2, 0.4, 0.26), (0.2, 0.7, 0.26)),
    )
    points = np.concatenate([bottle, shelf, clutter])
    skill = make_transfer(FORWARD, (0, 0.28, 0.09), (0, 0.52, end_height), 0.076)
    return correct_release(
        skill, points, np.arange(len(points)) < len(bottle), NO_POINTS, BLIND_VIEW
    ).end.position[2]


@pytest.mark.parametrize(("end_height", "expected_height"), [(0.337, 0.352), (0.353, 0.353)])
def test_load_is_not_pressed_into_shelf(end_height, expected_height):
    assert correct_shelf_release(end_height) == pytest.approx(expected_height, abs=0.001)


def test_finger_is_not_lowered_on_rim():
    rim = sample_box((0.036, 0.47, 0.347), (0.04, 0.52, 0.347))
    assert 0.002 < correct_shelf_release(0.352, rim) - FINGER_SIZE[1] / 2 - 0.347 < 0.007


def test_far_side_of_load_is_checked_below_its_top():
    front, top = (
        sample_box((-0.03, 0.25, 0.012), (0.03, 0.25, 0.1)),
        sample_box((-0.03, 0.25, 0.1), (0.03, 0.31, 0.1)),
    )
    pose = ToolPose(np.array([0, 0.28, 0.05]), FORWARD)
    points = Load.from_world_points(np.concatenate([front, top]), pose, True).compute_collision_points(False)
    points = points @ FORWARD.T + pose.position
    assert points[points[:, 2] < 0.03, 1].max() > 0.3


def test_flat_load_is_not_set_down_on_mug():
    skill, mug = (
        make_transfer(DOWNWARD, (0, 0, 0.001), (0.2, 0, 0.004), 0.04),
        sample_box((0.17, 0.05, 0.02), (0.25, 0.12, 0.08)),
    )
    with pytest.raises(UnsafeTargetError, match="on another object"):
        correct_release(skill, mug, np.zeros(len(mug), bool), sample_table((-0.005, 0.005)), BLIND_VIEW)


def test_finger_is_not_lowered_on_wires():
    """The filtered points do not show them."""
    skill = make_transfer(DOWNWARD, (0, 0, 0.005), (0.2, 0, 0.007), 0.035)
    wires = sample_box((-0.06, -0.01, 0.05), (0.06, 0.01, 0.05))
    with pytest.raises(UnsafeTargetError, match="land on an object"):
        correct_grasp(skill, NO_POINTS, sample_table(), wires)


def test_shifted_grasp_is_approached_along_its_axis():
    skill = make_transfer(DOWNWARD, (0, 0, 0.001), (0.2, 0, 0.004), 0.085)
    skill = replace(skill, route=Route([skill.start.with_height(0.1)]))
    skill = correct_grasp(skill, NO_POINTS, sample_table((0.0, 0.049)), NO_POINTS)
    assert skill.route.approach[-1].position[0] == skill.start.position[0] > 0


def test_corrected_finger_keeps_clear_of_rim():
    """The rim has no points beside the left finger, where it is nearest."""
    angles = np.radians([a for a in range(360) if abs(a - 180) > 4])
    rim = np.column_stack(
        [0.044 * np.cos(angles) + 0.003, 0.044 * np.sin(angles), np.full(len(angles), 0.065)]
    )
    skill = correct_grasp(
        make_transfer(DOWNWARD, (0, 0, 0.004), (0.2, 0, 0.006), 0.062), rim, sample_table(), rim
    )
    centers = skill.start.position[0] + np.array([-1, 1]) * (skill.opening + FINGER_SIZE[0]) / 2
    assert np.abs(centers[:, None] - (-0.041, 0.047)).min() > FINGER_SIZE[0] / 2 + 0.003


def test_push_does_not_start_on_blade():
    skill = replace(make_transfer(DOWNWARD, (0, 0, 0.001), (0.2, 0, 0.001), 0.009), kind="push")
    assert correct_grasp(skill, NO_POINTS, sample_table(), NO_POINTS) is skill
    with pytest.raises(UnsafeTargetError, match="flat object"):
        correct_grasp(skill, NO_POINTS, sample_table((-0.02, 0.02)), NO_POINTS)


@pytest.mark.parametrize(
    ("height", "top_half_width", "expectation"),
    [
        (0.27, 0.03, pytest.raises(UnsafeTargetError, match="post")),
        (0.24, 0.03, nullcontext()),
        (0.3, 0.012, nullcontext()),
    ],
)
def test_short_post_is_refused_but_bottle_is_not(height, top_half_width, expectation):
    skill = make_transfer(FORWARD, (0, 0.21, 0.1), (0, 0.5, 0.4), 0.08)
    body = sample_box((-0.03, 0.19, 0.012), (0.03, 0.19, 0.2))
    top = sample_box((-top_half_width, 0.19, 0.2), (top_half_width, 0.19, height))
    with expectation:
        assert find_target_points(skill, [skill.start.position], np.concatenate([body, top]))[0].all()


@pytest.mark.parametrize(("rear_y", "expected_setback"), [(0.55, 0.0), (0.598, 0.015)])
def test_load_is_set_back_from_hidden_rear_edge(rear_y, expected_setback):
    """The shelf ends at y = 0.6. The depth image has no measurement around the load's target."""
    intrinsics = Intrinsics(320, 240, 290, 290, 159.5, 119.5)
    pose = make_look_at_pose(np.array([0, -0.2, 0.9]), np.array([0, 0.5, 0.26]))
    rays = intrinsics.unproject_depth(np.ones((240, 320))) @ pose[:3, :3].T
    depth = (0.26 - pose[2, 3]) / rays[..., 2]
    x, y, _ = np.moveaxis(pose[:3, 3] + depth[..., None] * rays, 2, 0)
    view = DepthView((np.where(y < 0.6, depth, 3) * (np.abs(x) > 0.06)).astype(np.float32), intrinsics, pose)
    carton = sample_box((-0.02, 0.2, 0.012), (0.02, 0.3, 0.1))
    points = np.concatenate([carton, sample_box((-0.2, 0.4, 0.26), (0.2, 0.6, 0.26))])
    skill = make_transfer(FORWARD, (0, 0.25, 0.05), (0, rear_y - 0.05, 0.312), 0.06)
    end = correct_release(skill, points, np.arange(len(points)) < len(carton), NO_POINTS, view).end
    assert skill.end.position[1] - end.position[1] == pytest.approx(expected_setback, abs=0.006)


@pytest.mark.parametrize("degrees", [0, 36])
def test_hidden_corner_of_tilted_load_is_modelled(degrees):
    """The camera sees only the front of the carton, which has turned about the pads."""
    intrinsics, pose = (
        Intrinsics(320, 240, 290, 290, 159.5, 119.5),
        ToolPose(np.array([0, 0.2, 0.12]), FORWARD),
    )
    front, top = (
        sample_box((-0.03, 0.16, 0.012), (0.03, 0.16, 0.2)),
        sample_box((-0.03, 0.16, 0.2), (0.03, 0.29, 0.2)),
    )
    load = Load.from_world_points(np.concatenate([front, top]), pose, True)
    camera_pose, pivot = make_look_at_pose((0, -0.8, 0.12), pose.position), np.array([0, 0.18, 0.12])
    points = Rotation.from_euler("x", -degrees, degrees=True).apply(front - pivot) + pivot
    points = (points - camera_pose[:3, 3]) @ camera_pose[:3, :3]
    depth = np.full((240, 320), 3, np.float32)
    depth[*np.rint(intrinsics.project_points(points)[:, ::-1]).astype(int).T] = points[:, 2]
    view = DepthView(depth, intrinsics, camera_pose)
    load.update_points(view, pose, view.with_depth(np.full_like(depth, 3)))
    min_height = (load.compute_collision_points(False) @ FORWARD[2]).min() + pose.position[2]
    assert min_height == pytest.approx(-0.05 if degrees else 0.02, abs=0.012)


def test_object_in_pan_may_be_set_down_in_bowl():
    """The pan's floor is no flat part of the load."""
    skill = make_transfer(DOWNWARD, (0, 0, 0.025), (0.2, 0, 0.025), 0.04)
    bottle = sample_box((-0.005, -0.005, 0.012), (0.005, 0.005, 0.04))
    points = np.concatenate([bottle, sample_box((0.17, 0.05, 0.02), (0.25, 0.12, 0.08))])
    is_target = np.arange(len(points)) < len(bottle)
    assert correct_release(skill, points, is_target, sample_table((-0.05, 0.05)), BLIND_VIEW) is skill


@pytest.mark.parametrize(("height", "expected_height"), [(0.039, 0.043), (0.08, 0.08), (0.113, 0.105)])
def test_grasp_depth_keeps_palm_off_rim_and_fingers_on_object(height, expected_height):
    mug = sample_box((-0.03, -0.03, 0.012), (0.03, 0.03, 0.114))
    skill = correct_grasp(
        make_transfer(DOWNWARD, (0, 0, height), (0.2, 0, height), 0.085), mug, sample_table(), mug
    )
    assert skill.start.position[2] == skill.end.position[2] == pytest.approx(expected_height)


def test_release_on_wires_is_refused():
    skill, wires = (
        make_transfer(DOWNWARD, (0, 0, 0.001), (0.2, 0, 0.004), 0.04),
        sample_box((0.15, -0.01, 0.03), (0.25, 0.01, 0.03)),
    )
    with pytest.raises(UnsafeTargetError, match="at the release"):
        check_release(skill, NO_POINTS, sample_table((-0.005, 0.005)), wires)


@pytest.mark.parametrize(
    ("x_range", "expectation"),
    [
        ((0.195, 0.21), pytest.raises(UnsafeTargetError, match="on a flat object")),
        ((0.1, 0.3), nullcontext()),
    ],
)
def test_tool_is_set_down_on_plate_but_not_on_handle(x_range, expectation):
    skill = make_transfer(DOWNWARD, (0, 0, 0.001), (0.2, 0, 0.008), 0.04)
    with expectation:
        check_release(skill, NO_POINTS, sample_table(x_range), NO_POINTS)


def test_depth_hole_is_filled_up_to_color_edge():
    depth, rgb = np.ones((5, 20), np.float32), np.full((5, 20, 3), 200, np.uint8)
    depth[:, :12], rgb[:, :12] = 0.9, 50
    measured_depth = depth * ~np.isin(np.arange(20), range(6, 14))
    assert np.array_equal(fill_depth_holes(measured_depth, rgb, np.ones((5, 20), bool)), depth)


def test_thin_handle_contrasts_with_textured_table():
    rgb = np.random.default_rng(0).integers(150, 170, (120, 160, 3), np.uint8)
    rgb[40:80, 70:72] = 220
    assert np.array_equal(find_contrasting_pixels(rgb, np.ones((120, 160), bool)), rgb[..., 0] == 220)


def test_raised_release_is_left_at_its_height():
    bottle = sample_box((-0.03, 0.25, 0.012), (0.03, 0.25, 0.2))
    points = np.concatenate([bottle, sample_box((-0.2, 0.4, 0.26), (0.2, 0.7, 0.26))])
    skill = make_transfer(FORWARD, (0, 0.28, 0.09), (0, 0.52, 0.337), 0.076)
    skill = replace(skill, route=Route(retreat=[skill.end.translate((0, -0.2, 0))]))
    skill = correct_release(skill, points, np.arange(len(points)) < len(bottle), NO_POINTS, BLIND_VIEW)
    assert skill.route.retreat[0].position[2] == skill.end.position[2] > 0.35


@pytest.mark.parametrize(
    ("offset", "is_expected"), [((0, 0, 0.035), True), ((0.01, 0, 0.035), False), ((0, 0, 0.1), False)]
)
def test_load_may_return_along_its_own_lift(offset, is_expected):
    pose = ToolPose(np.array([0, 0, 0.04]), DOWNWARD)
    assert Load.from_world_points(NO_POINTS, pose, True).is_just_lifted(pose.translate(offset)) == is_expected


@pytest.mark.parametrize(("first_offset", "is_expected"), [((0, 0, 0.1), True), ((0.05, 0, 0.1), False)])
def test_load_may_return_from_the_height_to_which_it_rose_vertically(first_offset, is_expected):
    pose = ToolPose(np.array([0, 0, 0.04]), DOWNWARD)
    load = Load.from_world_points(NO_POINTS, pose, True)
    for offset in (first_offset, (0, 0, 0.25)):
        load.record_pose(pose.translate(offset))
    assert load.is_just_lifted(pose.translate((0, 0, 0.09))) == is_expected


def sample_rim(radius, height):
    angles = np.radians(np.arange(0, 360, 5))
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), np.full(len(angles), height)])


@pytest.mark.parametrize(
    ("radius", "expectation"),
    [(0.04, nullcontext()), (0.0415, pytest.raises(UnsafeTargetError, match="land on an object"))],
)
def test_rim_that_fills_the_open_gripper_is_refused(radius, expectation):
    skill, rim = make_transfer(DOWNWARD, (0, 0, 0.015), (0.2, 0, 0.015), 0.085), sample_rim(radius, 0.06)
    with expectation:
        assert correct_grasp(skill, rim, NO_POINTS, rim).start.position[0] == 0


def test_palm_is_raised_off_rim_that_only_unfiltered_points_show():
    skill = make_transfer(DOWNWARD, (0.04, 0, 0.045), (0.2, 0, 0.045), 0.04)
    skill = correct_grasp(skill, sample_rim(0.04, 0.11), NO_POINTS, sample_rim(0.04, 0.121))
    assert skill.start.position[2] + FINGER_SIZE[2] == pytest.approx(0.125)


def test_grasp_is_widened_rather_than_shifted_towards_hidden_side():
    skill = make_transfer(DOWNWARD, (0, 0, 0.05), (0.2, 0, 0.05), 0.056)
    visible_side = sample_box((0, -0.01, 0.08), (0.0245, 0.01, 0.08))
    skill = correct_grasp(skill, visible_side, NO_POINTS, visible_side)
    assert skill.start.position[0] == 0 and skill.opening > 0.06


@pytest.mark.parametrize(("support_height", "expected_height"), [(0.0, 0.015), (0.014, 0.021)])
def test_finger_stays_above_hidden_floor_of_mug_on_board(support_height, expected_height):
    rim, board = (
        sample_rim(0.042, 0.06),
        sample_box((0.05, -0.02, support_height), (0.08, 0.02, support_height)),
    )
    skill = make_transfer(DOWNWARD, (0.042, 0, 0.015), (0.2, 0, 0.015), 0.039)
    skill = correct_grasp(skill, rim, NO_POINTS, np.concatenate([rim, board]))
    assert skill.start.position[2] == pytest.approx(expected_height)


@pytest.mark.parametrize(
    ("first_columns", "is_filled"), [([30, 31], True), ([15, 16], False), (range(10, 32), False)]
)
def test_only_narrow_gap_between_two_wires_is_filled(first_columns, is_filled):
    depth = np.full((80, 80), 1.1, np.float32)
    depth[20:60, [*first_columns, 41, 42]] = 1.05
    filled_depth = fill_wire_cages(depth, depth > 0, 580)
    assert filled_depth[40, 36] == pytest.approx(1.05 if is_filled else 1.1) and filled_depth[40, 60] > 1.09


def correct_mug_grasp(x):
    rim = sample_rim(0.042, 0.06)
    return correct_grasp(make_transfer(DOWNWARD, (x, 0, 0.001), (0.2, 0, 0.003), 0.039), rim, NO_POINTS, rim)


def test_finger_stays_above_hidden_floor_of_mug():
    assert [correct_mug_grasp(x).start.position[2] for x in (0.042, 0.1)] == pytest.approx([0.007, 0.001])
    with pytest.raises(UnsafeTargetError, match="both fingers"):
        correct_mug_grasp(0.0)


def test_hidden_release_is_remembered_until_camera_sees_through_it():
    jar, history = sample_box((-0.03, 0.0, 1.0), (0.03, 0.03, 1.1)), ReleaseHistory()
    history.add_release(jar)
    history.discard_refuted(BLIND_VIEW)
    offsets = ((0, -0.03, 0), (0.065, 0, 0), (0, 0, 0.1))
    assert [history.overlaps_hidden_load(jar + offset, BLIND_VIEW) for offset in offsets] == [
        True,
        False,
        False,
    ]
    history.discard_refuted(BLIND_VIEW.with_depth(np.full((4, 4), 3, np.float32)))
    assert not history.overlaps_hidden_load(jar, BLIND_VIEW)


def test_fingertip_is_raised_off_floor_of_wide_bowl():
    skill = make_transfer(DOWNWARD, (0, 0, 0.0024), (0.2, 0, 0.005), 0.04)
    skill = correct_grasp(skill, NO_POINTS, sample_table((-0.2, 0.0), 0.004), NO_POINTS)
    assert 0.004 < skill.start.position[2] < 0.006


@pytest.mark.parametrize(
    ("top_height", "expectation"),
    [(0.25, pytest.raises(UnsafeTargetError, match="panel")), (0.22, nullcontext())],
)
def test_divider_of_shelf_is_not_grasped_but_book_is(top_height, expectation):
    """A board at 25 cm carries the upper part of the divider."""
    parts = [
        sample_box((-0.01, 0.28, 0.012), (0.01, 0.28, top_height)),
        sample_box((-0.4, 0.28, 0.25), (0.4, 0.28, 0.27)),
        sample_box((-0.01, 0.28, 0.27), (0.01, 0.28, 0.5)),
    ]
    skill = make_transfer(FORWARD, (0, 0.29, 0.1), (0, 0.5, 0.3), 0.07)
    with expectation:
        assert find_target_points(skill, [skill.start.position], np.concatenate(parts))[1]
