import numpy as np
import pytest

from tidygym.geometry import Box, make_transform, transform_points
from tidygym.planning.safety.load import Load
from tidygym.skills import Skill
from tidygym.tool_pose import ToolPose, make_tool_rotation

BOOK = Box(np.array([0.0, 0.2, 0.12]), np.array([0.04, 0.16, 0.24]))
POINTS = np.random.default_rng(0).permutation(BOOK.sample_surface(0.004))


def compute_world_points(skill):
    load = Load.from_grasp(skill, np.empty((0, 3)), skill.start, True)
    return transform_points(skill.start.matrix, load.compute_collision_points(True))


def test_erosion_of_declared_load_reaches_middle_of_each_face():
    pose = ToolPose(BOOK.center, make_tool_rotation((0, 0.8, -0.6)))
    points = compute_world_points(Skill("transfer", pose, pose, load_points=POINTS))
    assert np.ptp(points, axis=0) == pytest.approx(BOOK.size - 0.014, abs=0.002)


def test_declared_load_turns_onto_pads():
    rotation = make_transform(yaw=0.35)[:3, :3]
    pose = ToolPose(BOOK.center, rotation @ make_tool_rotation((0, 1, 0)))
    points = compute_world_points(Skill("transfer", pose, pose, load_points=POINTS, load_rotation=rotation))
    assert np.ptp(points @ pose.rotation[:, 0]) < BOOK.size[0]
