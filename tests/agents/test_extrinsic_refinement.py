import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tidygym.agents.extrinsic_refinement import ExtrinsicRefiner
from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.geometry import Box, invert_transform, make_look_at_pose, transform_points
from tidygym.render.renderer import Renderer
from tidygym.render.sensor import SENSORS
from tidygym.robot import RobotState

MATERIAL = Material(180, 180, 180)
CAMERA_POSE = make_look_at_pose((0.3, -0.62, 0.62), (0.0, 0.36, 0.22))
CELL = Cell.from_preset("default", "side")
STATE = RobotState(CELL.home_pose, 0.06)
GRIPPER_BOXES = CELL.compute_gripper_boxes(STATE.opening)
PANEL_BOXES = [(-0.03, 0, -0.1, 0.01, 0.3, 0.4)]
BRACKET_BOXES = [(0.04, 0, -0.25, 0.022, 0.022, 0.06)]


def render_cell(shelf_z=-0.2, tool_boxes=GRIPPER_BOXES, book_height=0.0):
    """Return a frame of a table, a shelf that is deeper than it, and `tool_boxes` in the tool frame."""
    room, tool, sensor = Builder(), Builder(), SENSORS["kinect_v1"]
    room.add_aligned_box((-0.42, 0.42), (-0.3, 0.25), (-0.04, 0), MATERIAL)
    room.add_aligned_box((-0.5, 0.5), (0.26, 0.7), (shelf_z - 0.02, shelf_z), MATERIAL)
    if book_height:
        room.add_aligned_box((-0.13, 0.13), (-0.08, 0.12), (0, book_height), MATERIAL)
    for box in tool_boxes:
        tool.add_box(box[:3], box[3:], MATERIAL)
    renderer = Renderer([room.build_mesh(), tool.build_mesh()], sensor.intrinsics, CAMERA_POSE)
    view = renderer.render(np.array([np.eye(4), STATE.tool.matrix]))
    depth = sensor.measure_depth(view, sensor.intrinsics, np.random.default_rng(0))
    return Frame(view.rgb, depth, sensor.intrinsics, CAMERA_POSE)


def compute_refined_errors(frame, translation_error=0.0, degrees=0.0, seed=0):
    """Return the displacements (8, 3) of the workspace's corners after refining a perturbed camera pose."""
    directions = np.random.default_rng(seed).normal(size=(2, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    error = np.eye(4)
    error[:3, :3] = Rotation.from_rotvec(directions[0] * math.radians(degrees)).as_matrix()
    error[:3, 3] = directions[1] * translation_error
    refiner = ExtrinsicRefiner(CELL, CAMERA_POSE @ error)
    refiner.add_frame(replace(frame, world_from_camera=CAMERA_POSE @ error), STATE)
    corners = Box.from_bounds(*CELL.work_box).compute_corners()
    return transform_points(refiner.world_from_camera @ invert_transform(CAMERA_POSE), corners) - corners


def test_exact_calibration_is_preserved():
    assert np.abs(compute_refined_errors(render_cell())).max() < 0.0003


@pytest.mark.parametrize("tool_boxes", [PANEL_BOXES, BRACKET_BOXES])
def test_other_surface_is_not_taken_for_a_hidden_gripper(tool_boxes):
    assert np.abs(compute_refined_errors(render_cell(tool_boxes=tool_boxes))).max() < 0.0003


@pytest.mark.parametrize(
    ("translation_error", "degrees"), [(0.002, 0.2), (0.015, 0.2), (0.002, 1.5), (0.015, 1.5)]
)
def test_errors_of_any_scale_are_corrected(translation_error, degrees):
    frame = render_cell()
    for seed in range(3):
        errors = compute_refined_errors(frame, translation_error, degrees, seed)
        assert np.linalg.norm(errors, axis=1).mean() < 0.002


@pytest.mark.parametrize("shelf_z", [-0.012, 0.006, 0.02])
def test_shelf_near_the_table_height_is_not_taken_for_the_table(shelf_z):
    assert np.abs(compute_refined_errors(render_cell(shelf_z), 0.01, 1.0)[:, 2]).max() < 0.001


def test_frame_without_table_or_gripper_leaves_the_pose_unchanged():
    frame = render_cell()
    assert np.abs(compute_refined_errors(replace(frame, depth=np.zeros_like(frame.depth)))).max() < 1e-12


def test_large_book_under_robot_is_not_taken_for_table():
    frame = render_cell(book_height=0.025)
    refiner = ExtrinsicRefiner(CELL, CAMERA_POSE)
    refiner.add_frame(frame, STATE)
    assert refiner.world_from_camera == pytest.approx(CAMERA_POSE, abs=0.003)
