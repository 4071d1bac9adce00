"""Run a camera policy on a real cell: plan its first skill as a dry run, or execute the task."""

import time
from contextlib import ExitStack, closing
from pathlib import Path

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import FrameAcquirer, SceneObservation
from tidygym.agents.learned.model import BUNDLED_MODELS
from tidygym.agents.policy import Policy
from tidygym.agents.scripted import AgentResult, get_decision, tidy
from tidygym.agents.scripted.goal_verification import GoalVerifier
from tidygym.agents.scripted.instructed.verification import describe_missing_objects
from tidygym.agents.skill_policy import Decision
from tidygym.agents.user_policy import is_class_reference
from tidygym.camera import Camera
from tidygym.errors import InputError
from tidygym.io.cell_file import CellFile
from tidygym.planning.safety.consistency import InconsistentViewError, check_table_plane
from tidygym.planning.safety.depth_view import DepthView
from tidygym.sim2real import run_log
from tidygym.sim2real.cameras import open_cell_camera
from tidygym.sim2real.cameras.recording import Recorder, Recording, write_recording
from tidygym.sim2real.dry_run import create_dry_run_robot
from tidygym.sim2real.robot_factory import open_robot
from tidygym.sim2real.robot_occlusion import is_furniture_hidden, is_table_hidden
from tidygym.sim2real.robots import check_wrist_support, find_driver
from tidygym.sim2real.robots.state_file import RobotStateFile
from tidygym.sim2real.run_log import LoggedRobot, RunLog
from tidygym.sim2real.startup import check_gripper_empty, check_position_known
from tidygym.sim2real.task_request import TaskRequest
from tidygym.skills import execute_skill

_MAX_GROUNDING_ATTEMPTS = 3  # frames, because the detections vary with the sensor's noise


def plan_first_skill(
    cell_file: CellFile, request: TaskRequest
) -> tuple[tuple[SceneObservation, Decision] | None, AgentResult]:
    """Return the first observation and decision, with every waypoint safety-checked, or None and the agent's result."""
    policy = request.create_policy(cell_file.cell)
    with open_cell_camera(cell_file, cell_file.load_calibration()) as camera:
        plan, result = _plan_without_robot(cell_file, request, policy, camera)
    if plan:
        execute_skill(create_dry_run_robot(cell_file), plan[1].skill)
    return plan, result


def _plan_without_robot(
    cell_file: CellFile, request: TaskRequest, policy: Policy, camera: Camera
) -> tuple[tuple[SceneObservation, Decision] | None, AgentResult]:
    """The robot's pose is unknown, so the calibration is checked and refined only against the table."""
    cell, robot = cell_file.cell, create_dry_run_robot(cell_file)
    try:
        frame = FrameAcquirer(camera, robot, is_tool_pose_known=False).acquire_frame()
        check_table_plane(cell, DepthView.from_frame(frame))
        observation = SceneObservation(frame, cell, robot.state().tool)
        decision = _plan_first_decision(request, policy, observation)
    except AgentFailureError as failure:
        return None, AgentResult(failure.cause, str(failure))
    except InconsistentViewError as error:
        return None, AgentResult("camera", str(error))
    return (observation, decision) if decision else None, AgentResult()


def _plan_first_decision(
    request: TaskRequest, policy: Policy, observation: SceneObservation
) -> Decision | None:
    verifier = GoalVerifier(request.goal_spec)
    verifier.add_observation(observation)
    if not (decision := get_decision(policy, observation)):
        verifier.check_goal()
    return decision


def _check_first_decision(cell_file: CellFile, request: TaskRequest, policy: Policy, camera: Camera) -> None:
    """Raise `InputError` if `camera` is faulty, or shows that the instruction names something that is not there."""
    for _ in range(_MAX_GROUNDING_ATTEMPTS):
        _, result = _plan_without_robot(cell_file, request, policy, camera)
        if result.cause == "camera":
            raise InputError(result.reason)
        if result.cause != "perception" or request.instruction is None:
            return
        policy = request.create_policy(cell_file.cell)
    cell, frame = cell_file.cell, camera.capture()
    is_object_missing = describe_missing_objects(
        request.goal_spec.rules, SceneObservation(frame, cell, cell.home_pose)
    )
    is_region_hidden = is_table_hidden if is_object_missing else is_furniture_hidden
    if not is_region_hidden(cell, DepthView.from_frame(frame)):
        raise InputError(f"the instruction is refused, and the robot has not moved: {result.reason}")


def execute_task(cell_file: CellFile, request: TaskRequest, log_directory: Path) -> AgentResult:
    """Run the agent on the robot until it succeeds or fails, and log to the empty `log_directory`.

    A device fault or an unsafe move raises `InputError`. After that, or Ctrl-C, no further command is sent, so the
    gripper keeps its grasp.
    """
    policy, calibration = request.create_policy(cell_file.cell), cell_file.load_calibration()
    check_wrist_support(find_driver(cell_file.contents.robot.driver), cell_file.cell.wrist)
    check_gripper_empty(cell_file)
    check_position_known(cell_file)
    with ExitStack() as stack:
        source_camera = stack.enter_context(open_cell_camera(cell_file, calibration))
        # Verify the camera and trigger all lazy loading and compilation before the robot's port is opened.
        _check_first_decision(cell_file, request, policy, source_camera)
        policy = request.create_policy(cell_file.cell)  # discard the state of the dry run
        log = stack.enter_context(closing(_open_log(log_directory, cell_file, request)))
        if request.goal:
            write_recording(log_directory / run_log.GOAL_DIRECTORY, [Recording(request.goal)[-1]])
        camera = stack.enter_context(
            closing(Recorder(source_camera, log_directory / run_log.FRAMES_DIRECTORY))
        )

        def log_decision(_: SceneObservation, decision: Decision) -> None:
            delay = round(time.monotonic() - camera.capture_time, 3)
            log.write_event("decision", text=decision.description, frames=camera.frame_count, delay=delay)

        try:
            robot = stack.enter_context(
                open_robot(
                    cell_file, lambda direction, text: log.write_event(direction, text=text), source_camera
                )
            )
            result = tidy(camera, LoggedRobot(robot, log), policy, log_decision, goal_spec=request.goal_spec)
        except BaseException as error:
            log.write_event("stop", reason=str(error) or "interrupted")
            raise
        if result.is_position_lost:
            RobotStateFile(cell_file.contents.robot.port).update_record(is_position_lost=True)
        log.write_event("end", cause=result.cause, reason=result.reason)
    return result


def _open_log(directory: Path, cell_file: CellFile, request: TaskRequest) -> RunLog:
    """Start the log with `request`. A model's path is made absolute, so that a replay works in any directory."""
    is_path = request.agent not in ("scripted", *BUNDLED_MODELS) and not is_class_reference(request.agent)
    details = {
        "task": request.task,
        "category": request.category,
        "agent": str(Path(request.agent).absolute()) if is_path else request.agent,
        "pixel": request.pixel,
        "instruction": request.instruction,
    }
    return RunLog(directory, cell_file.path, details)
