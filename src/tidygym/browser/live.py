"""The page that shows and controls a live environment."""

import time
from collections import deque
from functools import partial
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tidygym.agents.agent_registry import create_policy
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import plans_skills, run_policy
from tidygym.agents.perturbations import PerturbationConfig
from tidygym.agents.stepwise_agent import CarryRecorder, StepwiseAgent
from tidygym.browser.page import Page
from tidygym.browser.teleoperation import Teleoperation
from tidygym.browser.viewer import DETECTION_LEGEND, DetectionPanel
from tidygym.browser.world_view import WorldView
from tidygym.cell import MAX_OPENING
from tidygym.demonstrations.sources import TrajectoryDirectory
from tidygym.demonstrations.trajectory import TrajectoryRecorder
from tidygym.envs.env import TidyEnv
from tidygym.errors import InputError
from tidygym.evaluation.diagnosis import classify_failure
from tidygym.evaluation.goal_markers import GOAL_LEGEND
from tidygym.physics.solver import STEP_SECONDS
from tidygym.robot import Robot

MAX_SEED = 2**53 - 1
"""The seed's field holds a float, which represents every integer up to this."""
_JOG_DISTANCE, _JOG_ANGLE, _JOG_SPEED = 0.02, 0.2, 0.3  # m, rad, m/s
_FRAME_INTERVAL = 0.3  # s between camera images while the robot moves


class LivePage:
    """Stop pauses the agent, so any sequence of Step, Run and Stop gives the episode that `evaluate` runs.

    With `output`, the page has a button that saves the current episode there.
    """

    def __init__(
        self,
        page: Page,
        env: gym.Env[Any, Any],
        agent_names: list[str],
        seed: int,
        perturbations: PerturbationConfig = PerturbationConfig(),
        output: TrajectoryDirectory | None = None,
    ) -> None:
        self._page, self._perturbations, self._output = page, perturbations, output
        self._env = TrajectoryRecorder(env) if output else env
        self._unwrapped_env = cast(TidyEnv, env.unwrapped)
        self._unwrapped_env.on_skill_step = self._show_step
        self._agent: StepwiseAgent | None = None
        self._agent_name, self._is_running = "", False
        self._interrupts: deque[None] = deque()
        """One entry for each click on Stop or Reset whose callback has not run yet."""
        self._next_step_time = self._last_frame_time = 0.0
        self._seed_field = page.add_number_field("Seed", seed, _check_seed)
        self._agent_dropdown = page.gui.add_dropdown("Agent", agent_names)
        self._add_buttons()
        if output:
            page.add_buttons("Recording", {"Save": self._save_episode})
        self._teleoperation = Teleoperation(page, self._drive_robot, self._save_episode if output else None)
        self._detection_panel = DetectionPanel(page, self._refresh_view, show_cloud=False)
        self._world_view = WorldView(page, self._unwrapped_env)
        page.show_legend(GOAL_LEGEND | DETECTION_LEGEND)
        self._reset_episode()

    def _add_buttons(self) -> None:
        self._page.add_buttons(
            "Episode",
            {
                "Reset": self._handle_reset,
                "Step": partial(self._run_agent, single_step=True),
                "Run": self._run_agent,
                "Stop": self._interrupts.pop,
            },
            repeatable=["Step"],
            interrupts=dict.fromkeys(("Reset", "Stop"), partial(self._interrupts.append, None)),
        )
        translations = {
            f"{sign}{axis}": partial(self._jog_tool, index, direction)
            for index, axis in enumerate("xyz")
            for sign, direction in (("-", -1), ("+", 1))
        }
        joint_names = self._unwrapped_env.cell.wrist.joint_names
        last_axis = 3 + max(len(joint_names) - 1, 0)
        rotations = {
            f"{sign}{name}": partial(self._jog_tool, 3 + index, direction)
            for index, name in enumerate(joint_names[:-1])
            for sign, direction in (("-", -1), ("+", 1))
        }
        gripper_commands = {
            "Turn -": partial(self._jog_tool, last_axis, -1),
            "Turn +": partial(self._jog_tool, last_axis, 1),
            "Open": partial(self._set_opening, MAX_OPENING),
            "Close": partial(self._set_opening, 0.0),
        }
        for label, callbacks in (("Jog", translations), ("Wrist", rotations), ("Gripper", gripper_commands)):
            if callbacks:
                self._page.add_buttons(label, callbacks, repeatable=list(callbacks))

    def _handle_reset(self) -> None:
        self._interrupts.pop()
        self._reset_episode()

    def _reset_episode(self) -> None:
        self._discard_agent()
        self.episode = Episode(
            self._env,
            int(self._seed_field.value),
            self._on_step,
            self._perturbations,
            ignore_termination=True,
        )
        self._carry_recorder = CarryRecorder(self.episode)
        self._outcome = ""
        """How the episode ended, as `evaluate` would score it. The simulation can continue afterwards."""
        self._agent_result = ""
        self._world_view.load_scene()
        self._refresh_view()

    def _refresh_view(self, capture_frame: bool = True) -> None:
        self._world_view.update_poses()
        if capture_frame:
            self._detection_panel.show_frame(self._unwrapped_env.get_camera().capture())
            self._last_frame_time = time.monotonic()
        episode = self.episode
        tip_position = ", ".join(
            f"{round(value, 3) + 0:.3f}" for value in self._unwrapped_env.world.tip_position
        )
        lines = [
            f"Step {len(episode.actions)}, return {episode.total_reward:.1f}: {self._describe_state()}.",
            f"Fingertips at {tip_position}.",
            self._outcome,
            self._agent_result,
        ]
        self._page.set_status("\n".join(filter(None, lines)))

    def _describe_state(self) -> str:
        if self._is_running:
            return f"running the {self._agent_name} agent"
        if self.episode.info["is_success"]:
            return "the goal is satisfied"
        if self._outcome or self._agent_result:
            return "the goal is not satisfied"
        if self._agent:
            return f"the {self._agent_name} agent is paused"
        return "manual control" if self.episode.actions else "not started"

    def _on_step(self) -> None:
        episode = self.episode
        self._carry_recorder.record_step()
        if not self._outcome and (episode.terminated or episode.truncated):
            self._outcome = (
                f"Succeeded at step {len(episode.actions)}."
                if episode.info["is_success"]
                else f"Timed out at step {len(episode.actions)}."
                + self._describe_failure() * bool(self._agent)
            )
        self._show_step()

    def _show_step(self) -> None:
        """Show the current state, and wait so that the simulation runs no faster than real time."""
        self._refresh_view(capture_frame=time.monotonic() > self._last_frame_time + _FRAME_INTERVAL)
        time.sleep(max(self._next_step_time - time.monotonic(), 0))
        self._next_step_time = time.monotonic() + STEP_SECONDS

    def _describe_failure(self) -> str:
        return " Failed in {}: {}.".format(*classify_failure(self.episode))

    def _run_agent(self, single_step: bool = False) -> None:
        """Advance the selected agent until it returns, the episode ends, or Stop or Reset is clicked."""
        agent, episode = self._get_selected_agent(), self.episode
        initial_outcome, was_terminated = self._outcome, episode.terminated
        self._is_running = not single_step
        try:
            while not self._interrupts:
                if not agent.advance():
                    self._discard_agent()
                    self._agent_result = f"The {self._agent_name} agent has stopped." + (
                        ""
                        if episode.info["is_success"] or "Failed" in self._outcome
                        else self._describe_failure()
                    )
                    break
                if single_step or self._outcome != initial_outcome or episode.terminated > was_terminated:
                    break
        except Exception:
            self._discard_agent()
            raise
        finally:
            self._is_running = False
            self._refresh_view()

    def _get_selected_agent(self) -> StepwiseAgent:
        """Return the paused agent if it is still selected. Otherwise start the selected one in the current state."""
        name = self._agent_dropdown.value
        if self._agent is None or name != self._agent_name:
            self._discard_agent()

            def run_agent() -> None:
                policy = create_policy(name, self.episode)
                if not self.episode.has_skill_control and plans_skills(policy):
                    self._carry_recorder.return_held_object()
                run_policy(self.episode, policy)

            self.episode.cause, self.episode.reason, self._agent_result = None, "", ""
            self._agent, self._agent_name = StepwiseAgent(self.episode, run_agent), name
        return self._agent

    def _discard_agent(self) -> None:
        if self._agent:
            self._agent.cancel()
            self._agent = None
            self.episode.reset_robot()

    def _take_manual_control(self) -> Robot:
        """Discard the paused agent, whose plan a manual move invalidates, and return the robot."""
        if self.episode.has_skill_control:
            raise InputError("primitive control accepts only complete skills, so the robot cannot be jogged")
        self._discard_agent()
        self._agent_result = ""
        return self.episode.robot

    def _jog_tool(self, axis: int, sign: int) -> None:
        """Move along world axis `axis` from 0 to 2, or else turn wrist joint `axis` - 3 about the fingertips."""
        robot = self._take_manual_control()
        if axis == 3 and not robot.cell.wrist.joints:
            raise InputError("this task's robot has no wrist axis, so the gripper cannot turn")
        current_pose = robot.state().tool
        joints = robot.cell.solve_joints(current_pose)[0]
        axis_vector = sign * np.eye(len(joints))[axis]
        angles = joints[3:] + _JOG_ANGLE * axis_vector[3:]
        # An angle past a limit of 180° would be reached by a full turn in the other direction.
        clipped_angles = angles.clip(*robot.cell.wrist.limits.T)
        pose = robot.cell.make_pose(current_pose.position + _JOG_DISTANCE * axis_vector[:3], clipped_angles)
        has_arrived = robot.move(pose, _JOG_SPEED)
        self._refresh_view()
        if not has_arrived or (clipped_angles != angles).any():
            self._page.set_status(
                f"{self._page.status_text}\nAn obstacle or a workspace limit blocked the move."
            )

    def _set_opening(self, opening: float) -> None:
        self._take_manual_control().grip(opening)
        self._refresh_view()

    def _drive_robot(self) -> None:
        self._take_manual_control()
        self._teleoperation.drive_robot(self.episode, lambda: bool(self._interrupts))
        self._refresh_view()

    def _save_episode(self) -> None:
        """Save the episode if its goal is satisfied, and start that of the next seed."""
        assert self._output and isinstance(self._env, TrajectoryRecorder)
        if not (self.episode.info["is_success"] and self.episode.actions):
            raise InputError(
                "the goal is not satisfied, so the episode was not saved; continue, or click Reset"
            )
        self._output.add_trajectory(self._env.get_trajectory())
        self._seed_field.value = min(self.episode.seed + 1, MAX_SEED)
        self._reset_episode()
        self._page.set_status(
            f"{self._page.status_text}\nSaved episodes: {self._output.count_trajectories()}."
        )

    def stop_agent(self) -> None:
        """Cancel the agent, block until it has returned, and ignore all later input."""
        self._interrupts.append(None)
        self._page.actions.close()
        if self._agent:
            self._agent.cancel()


def _check_seed(seed: float) -> None:
    if not (seed.is_integer() and 0 <= seed <= MAX_SEED):
        raise InputError(f"Seed must be an integer from 0 to {MAX_SEED}, not {seed:g}")
