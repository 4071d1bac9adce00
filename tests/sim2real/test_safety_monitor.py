"""The monitor's checks of paths against seen and unseen space."""

from dataclasses import astuple, replace

import pytest
from faults.contacts import ContactRecorder
from faults.scenarios import sample_scenario
from safety_scenes import add_post, run_safely

from tidygym.agents.camera_agent import create_camera
from tidygym.agents.episode import Episode
from tidygym.agents.scripted.motions import move_to_parking_pose
from tidygym.physics.incidents import MAX_CONTACT_FORCE
from tidygym.planning.safety.monitor import SafetyMonitor
from tidygym.planning.safety.skill_preview import is_skill_permitted
from tidygym.skills import Skill


class CroppedCamera:
    def __init__(self, camera, width):
        self.camera, self.width = camera, width

    def capture(self):
        frame = self.camera.capture()
        rgb, depth = frame.rgb[:, : self.width], frame.depth[:, : self.width]
        return replace(frame, rgb=rgb, depth=depth, intrinsics=replace(frame.intrinsics, width=self.width))


class OccludedCamera(CroppedCamera):
    """Returns no depth where a black object would stand."""

    def capture(self):
        frame = self.camera.capture()
        frame.depth[100:330, self.width : self.width + 130] = 0
        return frame


@pytest.mark.parametrize("is_added_after_planning", [False, True])
def test_parking_avoids_tall_obstacle(start_emulation, is_added_after_planning):
    plant = start_emulation("shelf", seed=2).plant
    monitor, recorder = SafetyMonitor(plant.camera, plant.episode.robot), ContactRecorder(plant)
    assert monitor.move(plant.cell.make_pose((0.2, 0.14, 0.4)), 0.7)
    add_post(plant, (-0.05, 0.03), 1.0)
    if not is_added_after_planning:
        monitor.add_observation(plant.camera.capture())
    move_to_parking_pose(monitor)
    assert recorder.find_max_contact()[0] == 0 and monitor.state().tool.position[0] < -0.24


@pytest.mark.parametrize("camera_class", [CroppedCamera, OccludedCamera])
@pytest.mark.parametrize("is_declared_clear", [False, True])
def test_unobserved_space_is_entered_only_if_declared_clear(start_emulation, camera_class, is_declared_clear):
    declaration = "speed = 0.5\nclear = [{ low = [-1, -1, 0], high = [1, 1, 2] }]"
    plant = start_emulation(
        "table", replacements=[("speed = 0.5", declaration)] * is_declared_clear, task="tidygym/PickPlace-v0"
    ).plant
    monitor = SafetyMonitor(camera_class(plant.camera, 420), plant.episode.robot)
    assert monitor.move(plant.cell.make_pose((-0.3, 0.05, 0.09)), 0.7) == is_declared_clear


def test_preview_predicts_refusal_without_motion(make_env):
    episode = Episode(make_env("PickPlace"), 0)
    monitor = SafetyMonitor(create_camera(episode), episode.robot)
    start = episode.robot.cell.make_pose(episode.unwrapped_env.world.poses[0, :3, 3] * (1, 1, 0.5))
    ends = (start.translate((0.05, 0, 0.002)), start.with_height(-0.05), start.translate((2, 0, 0)))
    assert [is_skill_permitted(monitor, Skill("transfer", start, end)) for end in ends] == [
        True,
        False,
        False,
    ]
    assert not episode.actions


def test_obstructed_push_takes_no_detour_and_gripper_backs_out(start_emulation):
    plant = start_emulation("table", task="tidygym/PickPlace-v0").plant
    monitor, recorder = SafetyMonitor(plant.camera, plant.episode.robot), ContactRecorder(plant)
    start = plant.cell.make_pose((0.2, -0.1, 0.03))
    add_post(plant, (0.26, 0.05), 0.6)  # in the way of the palm, and beside the fingers
    assert not is_skill_permitted(monitor, Skill("push", start, start.translate((0, 0.3, 0)), 0.02))
    assert monitor.move(start, 0.7)
    monitor.back_out(0.15)
    assert monitor.state().tool.position[2] > 0.2 and recorder.find_max_contact()[0] < MAX_CONTACT_FORCE


def test_surface_that_was_in_front_of_gripper_is_discarded_once_gone(make_env):
    episode = Episode(make_env("PickPlace"), 0)
    camera = create_camera(episode)
    monitor, frame = SafetyMonitor(camera, episode.robot), camera.capture()
    monitor.add_observation(frame)
    point_count = len(monitor.obstacles.points)
    is_raised = frame.intrinsics.unproject_depth(frame.depth) @ frame.world_from_camera[2, :3] > (
        0.2 - frame.world_from_camera[2, 3]
    )
    monitor.add_observation(replace(frame, depth=frame.depth - 0.15 * (is_raised & (frame.depth > 0))))
    assert len(monitor.obstacles.points) > point_count + 100
    monitor.add_observation(frame)
    assert len(monitor.obstacles.points) < point_count + 10


def test_post_that_robot_hides_at_close_range_still_blocks_parking():
    assert "cannot park" in run_safely(*astuple(sample_scenario(402082)))["results"][0]


def test_post_whose_top_is_hidden_blocks_parking():
    assert "cannot park" in run_safely(*astuple(sample_scenario(404307)))["results"][0]


def test_gripper_leaves_shelf_diagonally_over_tall_bottle(start_emulation):
    """The bottle is behind the wrist, and a side panel is too near for a vertical exit."""
    plant = start_emulation("shelf", seed=410216, split="test").plant
    robot, recorder = plant.episode.robot, ContactRecorder(plant)
    monitor = SafetyMonitor(plant.camera, robot)
    monitor.update_obstacles()
    for position in ((-0.134, 0.28, 0.48), (-0.134, 0.5, 0.25), (-0.134, 0.392, 0.24)):
        assert robot.move(plant.cell.make_pose(position), 0.7)
    move_to_parking_pose(monitor)
    assert recorder.find_max_contact()[0] == 0 and not recorder.blocked_move_count
