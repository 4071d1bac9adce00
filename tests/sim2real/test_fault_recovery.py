"""Faults of the camera, the calibration and the robot, through the drivers."""

import math
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from faults.contacts import ContactRecorder
from safety_scenes import add_post, run_safely

from tidygym.agents.frame_acquisition import FrameAcquirer
from tidygym.errors import InputError
from tidygym.geometry import make_transform
from tidygym.io.camera_files import write_calibration
from tidygym.io.cell_config import BoxConfig
from tidygym.planning.safety.consistency import SafetyError
from tidygym.planning.safety.monitor import SafetyMonitor
from tidygym.sim2real.calibration import generate_raised_poses
from tidygym.sim2real.cameras import open_cell_camera
from tidygym.sim2real.platform_position import measure_platform_error
from tidygym.sim2real.robot_factory import open_robot
from tidygym.skills import Skill, execute_skill

RECALIBRATE = "calibrate pose` again"


@pytest.fixture
def run_deploy(run_cli, tmp_path_factory):
    """A function that runs `deploy --execute`, and returns its error message, or "done"."""

    def run_command(emulation, *arguments):
        goal, output_directory = emulation.request.goal, tmp_path_factory.mktemp("run")
        arguments += ("--goal", goal) if goal else ()
        status, result, _ = run_cli(
            "deploy", emulation.cell_file.path, "--execute", "--out", output_directory, *arguments
        )
        assert status == (2 if "error" in result else 0)
        return result.get("error", "done")

    return run_command


def test_homing_and_calibration_stop_before_tall_obstacle(start_emulation, run_cli, run_deploy):
    emulation = start_emulation("table", seed=3)
    add_post(emulation.plant, (0.0, -0.17), 1.2)
    assert "homing would pass" in run_deploy(emulation)
    assert "cm tall" in run_cli("calibrate", "pose", emulation.cell_file.path, "--execute")[1]["error"]
    assert "G28" not in emulation.received_lines


def test_camera_roll_is_refused(start_emulation, run_deploy):
    emulation = start_emulation("table")
    camera, roll = emulation.plant.camera, make_transform(yaw=math.radians(2))
    write_calibration(
        emulation.cell_file.calibration_path, camera.intrinsics, camera.world_from_camera @ roll
    )
    assert (
        RECALIBRATE in run_deploy(emulation, "--agent", "visual") and emulation.plant.faults.move_count <= 3
    )


@pytest.mark.parametrize(
    ("cell_name", "fault", "magnitude"),
    [
        ("shelf", "camera_shift", 0.03),
        ("table", "camera_shift", 0.03),
        ("shelf", "camera_rotation", 2),
        ("shelf", "camera_rotation", 10),
        ("shelf", "depth_scale", 0.96),
        ("shelf", "depth_scale", 5),
    ],
)
def test_wrong_calibration_is_refused(cell_name, fault, magnitude):
    row = run_safely(cell_name, "scripted", 0, fault, magnitude)
    assert RECALIBRATE in row["results"][0] and row["move_count"] <= 2


def test_no_move_follows_unplugged_camera():
    row = run_safely("shelf", "visual", 0, "camera_unplug", move_number=2)
    assert "no frame" in row["results"][0] and row["move_count"] == 2


def test_no_move_follows_frozen_camera(start_emulation, run_deploy):
    emulation = start_emulation("shelf", "freeze@4")
    assert "frozen" in run_deploy(emulation, "--agent", "visual") and emulation.plant.faults.move_count == 4


def test_stall_stops_this_run_and_the_next():
    row = run_safely("shelf", "visual", 0, "stall", move_number=2)
    assert "stalled" in row["results"][0] and "--reset-state" in row["results"][1] and row["move_count"] == 2


def test_run_is_refused_while_gripper_may_hold_object(start_emulation, run_deploy):
    emulation = start_emulation("shelf", "refuse@7", seed=2)
    assert "rejected" in run_deploy(emulation, "--agent", "visual")
    emulation.received_lines.clear()
    assert "Take the object out" in run_deploy(emulation) and not emulation.received_lines


def test_deploy_takes_out_book_at_pixel(start_emulation, run_deploy):
    emulation = start_emulation("delta6", task="unshelve")
    assert run_deploy(emulation, "--pixel", *emulation.request.pixel) == "done" and emulation.plant.is_success


def test_nearer_shelf_is_used_or_refused():
    row = run_safely("shelf", "scripted", 2, "furniture_shift", 0.1)
    assert row["is_success"] or "homing would pass through an obstacle" in row["results"][0]


def test_second_deployment_is_refused_during_the_first(start_emulation, run_deploy):
    emulation = start_emulation("taarlab")
    with open_robot(emulation.cell_file) as robot:
        robot.grip(0.0)
        assert "another process controls" in run_deploy(emulation)


@pytest.mark.parametrize(
    ("cell_name", "expected_message"), [("shelf", "left the table"), ("delta_x1", "goal image")]
)
def test_lost_object_is_reported(cell_name, expected_message):
    assert (
        expected_message in run_safely(cell_name, "scripted", 1, "lost_object", move_number=4)["results"][0]
    )


def test_small_cell_reports_success_only_if_goal_is_reached():
    row = run_safely("delta_x1", "scripted", 0, "none")
    assert row["is_success"] == (row["results"] == ["done"])


def test_robot_backs_out_of_shelf_before_homing(start_emulation):
    emulation = start_emulation("shelf", seed=2)
    cell_file, recorder = emulation.cell_file, ContactRecorder(emulation.plant)
    volumes = emulation.plant.episode.unwrapped_env.world.scene.volumes
    x, _, z = next(box.center for box in volumes if box.contains_points(np.array([0.0, 0.45, 0.3])))
    with open_robot(cell_file) as robot:
        for y in (0.2, 0.39):
            robot.move(robot.cell.make_pose((np.clip(x, -0.2, 0.2), y, z)), 0.5)
    with pytest.raises(InputError, match="inside the furniture"), open_robot(cell_file):
        pass
    with (
        open_cell_camera(cell_file, cell_file.load_calibration()) as camera,
        open_robot(cell_file, camera=camera),
    ):
        lines = emulation.received_lines
        assert lines[len(lines) - lines[::-1].index("G28") - 2].startswith("G01")
    assert recorder.find_max_contact()[0] < 1


def test_homing_through_keep_out_box_is_refused(start_emulation):
    emulation = start_emulation("table")
    contents, box = emulation.cell_file.contents, BoxConfig(low=(-0.02, -0.2, 0.3), high=(0.02, -0.15, 0.5))
    limits = msgspec.structs.replace(contents.limits, keep_out=(box,))
    cell_file = replace(emulation.cell_file, contents=msgspec.structs.replace(contents, limits=limits))
    with pytest.raises(InputError, match=r"homing would .*keep_out"), open_robot(cell_file):
        pass
    assert "G28" not in emulation.received_lines


@pytest.mark.parametrize(("name", "error"), [("shelf", (0.03, 0, 0)), ("table", (0, 0, 0.03))])
def test_calibration_rejects_wrong_marker_offset(start_emulation, run_cli, name, error):
    cell_file = start_emulation(name, calibrated=False).cell_file
    document = msgspec.toml.decode(cell_file.path.read_bytes())
    document["tool"]["marker_offset"] = np.add(document["tool"]["marker_offset"], error).tolist()
    cell_file.path.write_bytes(msgspec.toml.encode(document))
    status, result, _ = run_cli("calibrate", "pose", cell_file.path, "--execute")
    assert status == 2 and "tool.marker_offset" in result["error"] and not cell_file.calibration_path.exists()


def test_calibration_stays_above_objects(start_emulation):
    plant = start_emulation("table", seed=3).plant
    add_post(plant, (0.0, 0.3), 0.7)
    poses = generate_raised_poses(plant.cell, plant.capture())
    assert min(pose.position[2] for pose in poses) > 0.7 * plant.cell.home_pose.position[2] + 0.02


@pytest.mark.parametrize("error", [(0, 0, 0), (0.012, -0.026, 0)])
def test_platform_that_hides_gripper_shows_calibration_error(start_emulation, error):
    plant = start_emulation("taarlab").plant
    pose = plant.cell.make_pose((0.1, 0.03, plant.cell.work_box[1, 2]))
    assert plant.episode.robot.move(pose, 0.7)
    frame = plant.camera.capture()
    frame = replace(frame, world_from_camera=make_transform(error) @ frame.world_from_camera)
    assert measure_platform_error(plant.cell, [(frame, pose)]) == pytest.approx(error, abs=0.005)


def test_turned_fingers_do_not_bias_refined_camera_pose(start_emulation):
    plant = start_emulation("delta_x1", count=3).plant
    robot, cell = plant.episode.robot, plant.cell
    acquirer = FrameAcquirer(plant.camera, robot)
    acquirer.acquire_frame()
    assert robot.move(cell.make_pose(cell.home_pose.position, [1.2]), 0.7)
    frames = [acquirer.acquire_frame() for _ in range(2)]
    correction = frames[-1].world_from_camera @ np.linalg.inv(plant.camera.world_from_camera)
    assert np.abs(correction[:3, 3]).max() < 0.0015


def test_recorder_counts_drop_from_robotiq(start_emulation):
    emulation = start_emulation("table", task="tidygym/PickPlace-v0")
    plant, recorder = emulation.plant, ContactRecorder(emulation.plant)
    start = plant.cell.make_pose(plant.episode.unwrapped_env.world.poses[0, :3, 3] * (1, 1, 0.5))
    with open_robot(emulation.cell_file) as robot:
        robot.move(plant.cell.make_pose((0, 0, 0.25)), 0.5)
        assert execute_skill(robot, Skill("fetch", start, start.with_height(0.2)))
        robot.grip(0.085)
    assert recorder.drop_count == 1


def test_stall_above_the_image_is_noticed_before_the_tool_descends_to_the_table(start_emulation):
    emulation = start_emulation("table", task="tidygym/PickPlace-v0")
    plant, world = emulation.plant, emulation.plant.episode.unwrapped_env.world
    with open_robot(emulation.cell_file) as robot:
        for pose in (plant.cell.make_pose((0, 0, 0.288)), plant.cell.home_pose):
            assert robot.move(pose, 0.5)
        plant.faults.move_number_by_kind["stall"] = plant.faults.move_count + 1
        monitor = SafetyMonitor(plant.camera, robot)
        assert monitor.move(plant.cell.make_pose((0.295, -0.295, 0.288)), 0.5)
        with pytest.raises(SafetyError, match="stalled"):
            monitor.move(plant.cell.make_pose((0.295, -0.295, 0.05)), 0.5)
    assert world.tip_position[2] > 0.15
