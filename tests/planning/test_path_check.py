import numpy as np
import pytest

from tidygym.camera import Frame, Intrinsics
from tidygym.cell import Cell
from tidygym.geometry import Box, make_look_at_pose
from tidygym.planning.safety.depth_view import DepthView
from tidygym.planning.safety.obstacle_map import ObstacleMap
from tidygym.planning.safety.path_check import PathChecker
from tidygym.planning.tool_geometry import ToolGeometry


@pytest.mark.parametrize(("load_top", "is_permitted"), [(0.58, True), (0.65, True), (0.71, False)])
def test_load_may_leave_image_in_furniture_only_behind_its_trailing_face(load_top, is_permitted):
    """The top of the image is at z = 0.68 for y = 0.5, and at 0.63 for y = 0.65."""
    cell, camera_pose = Cell.from_preset("delta6", "side"), make_look_at_pose((0, -0.5, 1), (0, 0.67, 0))
    intrinsics, depth = Intrinsics(320, 240, 290, 290, 159.5, 119.5), np.full((240, 320), 5, np.float32)
    view = DepthView.from_frame(Frame(np.empty(0, np.uint8), depth, intrinsics, camera_pose))
    start, end = (cell.make_pose((0, y, 0.48)) for y in (0.3, 0.54))
    book = Box.from_bounds((-0.015, 0.5, 0.42), (0.015, 0.65, load_top)).sample_surface(0.005)
    geometry = ToolGeometry(cell, 0.03, 0, (book - end.position) @ end.rotation)
    start_joints, end_joints = (cell.solve_joints(pose)[0] for pose in (start, end))
    checker = PathChecker(ObstacleMap(cell, view, start_joints), geometry, True, is_entry=True)
    assert checker.is_segment_safe(start_joints, end_joints) == is_permitted
