"""The control loop of the camera-based agents: observe, plan, execute, and repeat.

It receives only a `Camera`, a `Robot` and a `Policy`, so it runs unchanged in simulation and on hardware.
"""

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

from tidygym.agents.failures import AgentFailureError, FailureCause
from tidygym.agents.frame_acquisition import FrameAcquirer, SceneObservation
from tidygym.agents.policy import Policy
from tidygym.agents.scripted.goal_verification import GoalVerifier
from tidygym.agents.scripted.motions import get_calibration_poses, move_to_parking_pose
from tidygym.agents.scripted.policy import ScriptedPolicy
from tidygym.agents.skill_policy import Decision
from tidygym.agents.skill_recovery import execute_skill_with_recovery
from tidygym.camera import Camera, Frame
from tidygym.errors import InputError
from tidygym.goal_spec import GoalSpec
from tidygym.perception.objects import ObjectDetector
from tidygym.planning.safety.consistency import InconsistentViewError, SafetyError, ToolPositionError
from tidygym.planning.safety.contact_target import UnsafeTargetError
from tidygym.planning.safety.monitor import SafetyMonitor
from tidygym.planning.safety.skill_preview import is_skill_permitted
from tidygym.robot import Robot
from tidygym.skills import TRAVEL_SPEED, Skill

_MAX_SKILLS = 24  # further retries of a failing policy add contacts
_MAX_INSTRUCTION_SKILLS = 40
_MAX_CONSECUTIVE_FAILURES = 4
_MAX_OBSERVATION_RETRIES = 2
_RETRY_DELAY = 0.2  # s before observing again, so that a dropped object can stop
_MAX_PARKING_RETRIES = 2
_SETTLING_DELAY = 0.6  # s, in which a falling object leaves the path
_ESCAPE_SPEED = 0.15  # m/s
_PARKED_TOLERANCE = 0.01  # m from the home position on each axis; above the positioning error

DecisionCallback = Callable[[SceneObservation, Decision], None]


@dataclass(frozen=True)
class AgentResult:
    """Why the agent stopped. `cause` is None if the goal appears satisfied."""

    cause: FailureCause | None = None
    reason: str = "the goal appears satisfied"
    is_position_lost: bool = False
    """Whether the camera saw the tool away from its reported position, as after a stall."""


def tidy(
    camera: Camera,
    robot: Robot,
    job: Policy | GoalSpec,
    on_decision: DecisionCallback | None = None,
    should_park: bool = True,
    detector: ObjectDetector | None = None,
    max_skills: int | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    goal_spec: GoalSpec | None = None,
    has_instruction: bool = False,
) -> AgentResult:
    """Execute the skills that `job` selects, until its goal appears satisfied or the agent fails.

    `job` is a camera policy that has been reset, or a `GoalSpec` for the scripted agent. Every move passes a
    `SafetyMonitor`. Success is reported only if the last observation confirms `goal_spec`, which defaults to such a
    `job`. `on_decision` is called before each skill. Unless `should_park`, frames are captured at the current tool
    pose. At most `max_skills` skills are executed, by default 24. `should_stop` is polled between skills. With
    `has_instruction`, which a goal with `rules` implies, the default is 40 and the robot parks farther to the side.
    """
    if isinstance(job, GoalSpec):
        should_park &= job.position is None
        goal_spec, job = goal_spec or job, ScriptedPolicy(job)
    acquirer, verifier = FrameAcquirer(camera, robot), GoalVerifier(goal_spec) if goal_spec else None
    monitor = SafetyMonitor(acquirer, robot)
    has_instruction |= bool(goal_spec and goal_spec.rules)
    if max_skills is None:
        max_skills = _MAX_INSTRUCTION_SKILLS if has_instruction else _MAX_SKILLS
    loop = _ControlLoop(
        acquirer, monitor, job, verifier, on_decision, should_park, detector, should_stop, has_instruction
    )
    try:
        loop.run_skills(max_skills)
    except AgentFailureError as failure:
        return AgentResult(failure.cause, str(failure))
    except SafetyError as error:
        cause: FailureCause = "camera" if isinstance(error, InconsistentViewError) else "placement"
        return AgentResult(cause, str(error), isinstance(error, ToolPositionError))
    return AgentResult()


@dataclass(frozen=True)
class _ControlLoop:
    acquirer: FrameAcquirer
    monitor: SafetyMonitor
    policy: Policy
    verifier: GoalVerifier | None
    on_decision: DecisionCallback | None
    should_park: bool
    detector: ObjectDetector | None
    should_stop: Callable[[], bool]
    clears_view: bool

    def run_skills(self, skill_limit: int) -> None:
        frame, failure_count = self._acquire_first_frame(), 0
        for skill_count in itertools.count():
            if not (plan := self._plan_skill(frame, failure_count > 0)):
                return
            if skill_count >= skill_limit:
                raise AgentFailureError("planning", f"the goal is not satisfied after {skill_limit} skills")
            if self.on_decision:
                self.on_decision(*plan)
            skill, description = plan[1].skill, plan[1].description
            cause, refusal = self._execute_skill(skill)
            if not cause and self._confirm_final_skill(skill):
                return
            if self.verifier:
                self.verifier.record_skill(skill)
            if cause and refusal:
                cause, description = "planning", f"{description}: {refusal}"
            if (failure_count := (failure_count + 1) * bool(cause)) == _MAX_CONSECUTIVE_FAILURES and cause:
                raise AgentFailureError(cause, f"{failure_count} consecutive attempts failed: {description}")
            _check_stop_request(self.should_stop)
            if self.should_park:
                self._park_robot()
            frame = self._acquire_frame()

    def _execute_skill(self, skill: Skill) -> tuple[FailureCause | None, str]:
        """Return the cause if `skill` fails, and the monitor's reason if it refused a part of it."""
        if self.verifier and self.verifier.is_target_foreign(skill):
            return "planning", "the object is no part of the task, and may be fixed"
        try:
            with self.monitor.permit_contact(skill) as safe_skill:
                return execute_skill_with_recovery(self.monitor, safe_skill), self.monitor.refusal
        except UnsafeTargetError as error:
            return "planning", str(error)

    def _is_skill_permitted(self, skill: Skill) -> bool:
        is_foreign = self.verifier is not None and self.verifier.is_target_foreign(skill)
        return not is_foreign and is_skill_permitted(self.monitor, skill)

    def _acquire_first_frame(self) -> Frame:
        """Show the gripper to the camera, so that the calibration is checked, and return a frame with it parked."""
        frame, was_parked = self._acquire_frame(), _is_parked(self.monitor) and not self.clears_view
        if self.should_park:
            poses = get_calibration_poses(self.monitor.cell)
            self.acquirer.check_heading(poses, lambda pose: self.monitor.move(pose, TRAVEL_SPEED))
        if self.should_park and not was_parked:
            self._park_robot()
            frame = self._acquire_frame()
        return frame

    def _park_robot(self) -> None:
        self.monitor.withdraw_fingers(TRAVEL_SPEED)
        for _ in range(_MAX_PARKING_RETRIES):
            with contextlib.suppress(AgentFailureError):
                return move_to_parking_pose(self.monitor, self.clears_view)
            # What the skill displaced may still move, may touch the gripper, and has left outdated surfaces.
            self.monitor.wait(_SETTLING_DELAY)
            self.monitor.back_out(_ESCAPE_SPEED)
            self._acquire_frame()
        return move_to_parking_pose(self.monitor, self.clears_view)

    def _acquire_frame(self) -> Frame:
        frame = self.acquirer.acquire_frame()
        self.monitor.add_observation(frame)
        return frame

    def _plan_skill(self, frame: Frame, has_failed: bool) -> tuple[SceneObservation, Decision] | None:
        """Return the policy's next decision and its observation, or None if the goal is satisfied."""
        for retry_count in itertools.count():
            _check_stop_request(self.should_stop)
            frame, tool_pose = self.acquirer.apply_refined_pose(frame), self.monitor.state().tool
            observation = SceneObservation(
                frame, self.monitor.cell, tool_pose, self.detector, has_failed, self._is_skill_permitted
            )
            try:
                if self.verifier:
                    self.verifier.add_observation(observation)
                if not (decision := get_decision(self.policy, observation)) and self.verifier:
                    self.verifier.check_goal()
                return (observation, decision) if decision else None
            except AgentFailureError:
                # Retry: depth noise differs per frame, and a dropped object may still be moving.
                if retry_count == _MAX_OBSERVATION_RETRIES:
                    raise
            if self.should_park:
                self._park_robot()
            self.monitor.wait(_RETRY_DELAY)
            frame = self._acquire_frame()
        return None

    def _confirm_final_skill(self, skill: Skill) -> bool:
        """Return whether `skill` has completed the task, so that the robot stays where it is."""
        if skill.kind == "reach":
            return not self.verifier or self.verifier.goal_spec.position is not None
        if skill.kind != "fetch":
            return False
        if math.isnan(self.monitor.state().opening):  # the gripper cannot report that it is empty
            self.monitor.update_obstacles()
            if not self.monitor.load or self.monitor.load.is_lost:
                raise AgentFailureError("grasp", "the object is not seen in the gripper")
        if self.verifier:
            self.verifier.check_fetch(self.acquirer.capture())
        return True


def get_decision(policy: Policy, observation: SceneObservation) -> Decision | None:
    decision = policy.get_action(observation)
    if decision is None or (isinstance(decision, Decision) and isinstance(decision.skill, Skill)):
        return decision
    raise InputError(
        f"a camera policy's get_action must return Decision(skill, description) or None, not {decision!r}"
    )


def _check_stop_request(should_stop: Callable[[], bool]) -> None:
    if should_stop():
        raise AgentFailureError("planning", "the caller requested a stop")


def _is_parked(robot: Robot) -> bool:
    return bool(abs(robot.state().tool.position - robot.cell.home_pose.position).max() < _PARKED_TOLERANCE)
