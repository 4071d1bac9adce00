"""The monitor's checks of grasps, loads and releases."""

import math
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import create_autospec

import numpy as np
import pytest
from faults.contacts import ContactRecorder
from faults.scenarios import add_obstacle, sample_scenario
from safety_scenes import add_post, run_safely

from tidygym.agents.camera_agent import create_camera
from tidygym.agents.episode import Episode
from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted import tidy
from tidygym.agents.scripted.goal_verification import GoalVerifier
from tidygym.goal_spec import GoalSpec
from tidygym.io.cell_file import CellFile
from tidygym.physics.incidents import MAX_CONTACT_FORCE
from tidygym.planning.safety.consistency import SafetyError, check_marker_error
from tidygym.planning.safety.contact_target import UnsafeTargetError
from tidygym.planning.safety.finger_clearance import raise_off_floor
from tidygym.planning.safety.load_release import LoadRelease
from tidygym.planning.safety.monitor import SafetyMonitor
from tidygym.planning.safety.skill_preview import is_skill_permitted
from tidygym.skills import Skill, execute_skill, execute_waypoints


class IdlePolicy:
    observation_type = "camera"

    def get_action(self, observation):
        return None


class MarkerErrorCamera:
    """Reports the offset `error` from the seen to the expected marker, as `FrameAcquirer` does."""

    def __init__(self, camera):
        self.camera, self.error = camera, (0, 0, 0)

    def capture(self):
        check_marker_error(np.array(self.error))
        return self.camera.capture()


def test_grasp_of_post_is_refused(start_emulation):
    plant = start_emulation("shelf", seed=2).plant
    add_post(plant, (0.0, 0.12), 1.0)
    pose = plant.cell.make_pose((0.0, 0.13, 0.3))
    monitor = SafetyMonitor(plant.camera, plant.episode.robot)
    with (
        pytest.raises(UnsafeTargetError, match="post"),
        monitor.permit_contact(Skill("transfer", pose, pose)),
    ):
        pass


def test_simulated_policy_cannot_drop_load_or_claim_success(make_env):
    episode = Episode(make_env("PickPlace"), 0, ignore_termination=True)
    cell, world = episode.robot.cell, episode.unwrapped_env.world
    start = cell.make_pose(world.poses[0, :3, 3] * (1, 1, 0.5))
    monitor, end = SafetyMonitor(create_camera(episode), episode.robot), start.translate((0.06, 0, 0.15))
    with monitor.permit_contact(Skill("transfer", start, end)) as skill:
        waypoints = skill.plan_waypoints(cell, monitor.state().tool)
        execute_waypoints(monitor, waypoints[:-1])
    assert monitor.state().tool.position[2] - start.position[2] < 0.03  # it was lowered before the release
    episode = Episode(episode.env, 0, ignore_termination=True)
    monitor = SafetyMonitor(create_camera(episode), episode.robot)
    with monitor.permit_contact(Skill("fetch", start, start.with_height(0.2))) as skill:
        assert execute_skill(monitor, skill)
    with pytest.raises(SafetyError, match="would drop its load"):
        monitor.grip(0.08)
    assert world.get_grasp_contacts(0) is not None
    episode = Episode(make_env("Stow"), 0)
    result = tidy(create_camera(episode), episode.robot, IdlePolicy(), goal_spec=GoalSpec())
    assert result.reason.count("is on the table") == 3


def test_load_is_set_down_on_free_table_after_refused_move(make_env):
    episode = Episode(make_env("PickPlace"), 0, ignore_termination=True)
    cell, world = episode.robot.cell, episode.unwrapped_env.world
    start = cell.make_pose(world.poses[0, :3, 3] * (1, 1, 0.5))
    monitor = SafetyMonitor(create_camera(episode), episode.robot)
    end = start.translate((0.15 * -np.sign(start.position[0]), 0, -0.1))  # below the table
    with monitor.permit_contact(Skill("transfer", start, end)) as skill:
        assert not execute_skill(monitor, skill)
        assert monitor.move(start.translate((0, 0.1 * -np.sign(start.position[1]), 0.15)), 0.7)
        assert world.poses[0, 2, 3] > 0.1
        monitor.grip(skill.opening)
    episode.robot.wait(0.5)
    assert world.poses[0, 2, 3] < 0.03
    assert not episode.info["dropped"]
    assert not world.is_touched(0)


@pytest.mark.parametrize("is_overhanging", [False, True])
def test_overhang_is_refused_and_reported(make_env, is_overhanging):
    """The shelf of this seed has no back, and the box is 12 cm deep."""
    episode = Episode(make_env("Stow"), 11)
    env, verifier, camera = episode.unwrapped_env, GoalVerifier(GoalSpec()), create_camera(episode)
    snapshot, volume = env.snapshot(), min(env.world.scene.volumes, key=lambda box: box.bottom_z)
    poses = snapshot.physics_state.poses.copy()

    def observe_poses():
        env.restore(replace(snapshot, physics_state=replace(snapshot.physics_state, poses=poses.copy())))
        verifier.add_observation(
            SceneObservation(create_camera(episode).capture(), env.cell, env.cell.home_pose)
        )

    poses[[0, 2], :2, 3] += 3
    observe_poses()
    start = env.cell.make_pose(poses[1, :3, 3])
    poses[1, :3, 3] = (
        -0.2,
        volume.bounds[1, 1] - 0.09 + 0.06 * is_overhanging,
        volume.bottom_z + poses[1, 2, 3] + 0.002,
    )
    skill = Skill("transfer", start, env.cell.make_pose(poses[1, :3, 3]))
    assert is_skill_permitted(SafetyMonitor(camera, episode.robot), skill) != is_overhanging
    verifier.record_skill(skill)
    observe_poses()
    with pytest.raises(AgentFailureError, match="overhangs") if is_overhanging else nullcontext():
        verifier.check_goal()


def test_side_gripper_does_not_descend_on_its_target(start_emulation):
    """The target is a carton that is 13 cm deep and turned by 7°. The last move skips the pre-grasp pose."""
    plant = start_emulation("shelf", seed=300029, split="test").plant
    monitor, recorder = SafetyMonitor(plant.camera, plant.episode.robot), ContactRecorder(plant)
    monitor.update_obstacles()
    start = plant.cell.make_pose((0.056, 0.231, 0.092))
    with monitor.permit_contact(Skill("transfer", start, start, 0.08)) as skill:
        monitor.grip(skill.opening)
        assert monitor.move(plant.cell.make_pose((0.056, 0.161, 0.48)), 0.7)
        monitor.move(skill.start, 0.3)
    assert recorder.find_max_contact()[0] < MAX_CONTACT_FORCE


def test_load_is_not_released_above_its_own_outdated_surface(monkeypatch):
    search = create_autospec(LoadRelease.list_table_poses, side_effect=LoadRelease.list_table_poses)
    monkeypatch.setattr(LoadRelease, "list_table_poses", search)
    run_safely("shelf", "visual", 400031, "obstacle", 0.68, 7, "test")
    assert search.called


def test_load_is_not_released_after_stalled_move(start_emulation):
    plant = start_emulation("table", task="tidygym/PickPlace-v0").plant
    robot, world = plant.episode.robot, plant.episode.unwrapped_env.world
    start = plant.cell.make_pose(world.poses[0, :3, 3] * (1, 1, 0.5))
    monitor = SafetyMonitor(plant.camera, robot)
    with monitor.permit_contact(Skill("fetch", start, start.with_height(0.25))) as skill:
        assert execute_skill(monitor, skill)
    reported_state = replace(robot.state(), tool=start)
    vars(robot)["state"] = lambda: reported_state
    with pytest.raises(SafetyError, match="stalled"):
        monitor.grip(0.08)


def test_finger_does_not_descend_in_projector_shadow_of_post(start_emulation):
    """The shadow covers one side of a mug."""
    plant = start_emulation("taarlab", seed=402434, split="test", count=3).plant
    add_obstacle(plant, sample_scenario(402434), np.random.default_rng([402434, 1]))
    pose, monitor = (
        plant.cell.make_pose((0.003, -0.101, 0.004), [0.05]),
        SafetyMonitor(plant.camera, plant.episode.robot),
    )
    with (
        pytest.raises(UnsafeTargetError, match="hides the table"),
        monitor.permit_contact(Skill("fetch", pose, pose)),
    ):
        pass


def test_load_that_meets_its_support_early_is_released(start_emulation):
    """The robot reports its arrival while it is 2 cm above the release. At 5 cm, a release would drop the load."""
    plant = start_emulation("table", task="tidygym/PickPlace-v0").plant
    robot, world = plant.episode.robot, plant.episode.unwrapped_env.world
    start = plant.cell.make_pose(world.poses[0, :3, 3] * (1, 1, 0.5))
    camera = MarkerErrorCamera(plant.camera)
    monitor = SafetyMonitor(camera, robot)
    with monitor.permit_contact(Skill("transfer", start, start.translate((0.05, 0, 0.003)))) as skill:
        *waypoints, release, retreat = skill.plan_waypoints(plant.cell, robot.state().tool)
        execute_waypoints(monitor, [*waypoints, replace(release, opening=0.0)])
        for camera.error in ((0, 0, -0.05), (0.02, 0, -0.01), (0, 0, 0.02)):
            with pytest.raises(SafetyError, match="stalled"):
                monitor.grip(0.08)
        camera.error = (0, 0, -0.02)
        monitor.grip(0.08)
        assert monitor.move(retreat.pose, 0.7) and world.get_grasp_contacts(0) is None
        with pytest.raises(SafetyError, match="stalled"):
            monitor.move(plant.cell.home_pose, 0.7)


@pytest.mark.parametrize(
    ("floor_height", "expected_height"), [(0.012, 0.014), (0.0143, 0.0153), (0.017, 0.018)]
)
def test_fingertip_is_raised_off_floor(write_cell_file, floor_height, expected_height):
    pose = CellFile.from_path(write_cell_file("table")).cell.make_pose((0, 0, 0.014))
    points = np.insert(np.mgrid[0:0.05:0.002, -0.02:0.02:0.002].reshape(2, -1).T, 2, floor_height, axis=1)
    skill = raise_off_floor(Skill("transfer", pose, pose, 0.03), points)
    assert skill.start.position[2] == skill.end.position[2] == pytest.approx(expected_height)


def test_rim_is_not_grasped_where_mug_hides_its_handle(start_emulation):
    """The mug is 13 cm tall, and its handle points away from the camera."""
    plant = start_emulation("table", task="tidygym/Rearrange-v0", seed=404386, split="test").plant
    monitor = SafetyMonitor(plant.camera, plant.episode.robot)
    far_pose, near_pose = (
        plant.cell.make_pose(position, [yaw])
        for position, yaw in (((0.225, 0.197, 0.062), -1.05), ((0.196, 0.252, 0.062), -1.41))
    )
    with (
        pytest.raises(UnsafeTargetError, match="hide its handle"),
        monitor.permit_contact(Skill("fetch", far_pose, far_pose, 0.03)),
    ):
        pass
    with monitor.permit_contact(Skill("fetch", near_pose, near_pose, 0.03)) as skill:
        assert math.dist(skill.start.position, near_pose.position) < 0.015


@pytest.mark.parametrize(
    ("seed", "position", "yaw", "opening", "expected_message"),
    [
        pytest.param(410292, (-0.047, 0.131, 0.028), 1.41, 0.019, "land on an object", id="between wires"),
        pytest.param(410287, (0.165, 0.203, 0.052), -0.86, 0.032, "hide its handle", id="on a low handle"),
        pytest.param(
            300121,
            (-0.247, 0.068, 0.005),
            0.0,
            0.06,
            "hidden space|hides the table",
            id="on a board behind a mug",
        ),
    ],
)
def test_finger_does_not_descend_on_unmeasured_surface(
    start_emulation, seed, position, yaw, opening, expected_message
):
    plant = start_emulation("table", task="tidygym/Rearrange-v0", seed=seed, split="test").plant
    monitor, pose = SafetyMonitor(plant.camera, plant.episode.robot), plant.cell.make_pose(position, [yaw])
    with (
        pytest.raises(UnsafeTargetError, match=expected_message),
        monitor.permit_contact(Skill("fetch", pose, pose, opening)),
    ):
        pass


def test_load_is_not_released_over_shelf_that_is_below_the_table(start_emulation):
    plant = start_emulation("shelf", seed=420317, split="test").plant
    start, end = map(plant.cell.make_pose, ((-0.057, 0.282, 0.021), (-0.156, 0.536, 0.034)))
    monitor = SafetyMonitor(plant.camera, plant.episode.robot)
    with (
        pytest.raises(UnsafeTargetError, match="over empty space"),
        monitor.permit_contact(Skill("transfer", start, end, 0.069)),
    ):
        pass
