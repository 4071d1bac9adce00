"""Run an agent one environment step at a time, so that it can be paused and resumed without losing its plan."""

import math
import queue
import threading
from collections.abc import Callable

from tidygym.agents.episode import Episode
from tidygym.cell import MAX_OPENING
from tidygym.skills import TRAVEL_SPEED
from tidygym.tool_pose import ToolPose

_PATH_SPACING = 0.02  # m between the waypoints of a retraced path
_RELEASE_CLEARANCE = 0.02  # m of extra opening; opening fully could push a neighbouring object


class StepwiseAgent:
    """A coroutine around `run_loop`, a blocking function that steps `episode`. It runs only during `advance`."""

    def __init__(self, episode: Episode, run_loop: Callable[[], None]) -> None:
        self._episode, self._run_loop = episode, run_loop
        self._resume_requests: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._step_results: queue.SimpleQueue[bool | Exception] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run_agent, daemon=True)
        self._thread.start()

    def advance(self) -> bool:
        """Run the agent for one step. Return False if it returned instead, and re-raise its exceptions.

        After either, only `cancel` may be called.
        """
        on_step, self._episode.on_step = self._episode.on_step, self._suspend
        self._resume_requests.put(None)
        result = self._step_results.get()
        self._episode.on_step = on_step
        if isinstance(result, Exception):
            raise result
        if result and on_step:
            on_step()
        return result

    def cancel(self) -> None:
        """Let the loop return without another step, and join its thread. The episode can then continue."""
        self._episode.is_interrupted = True
        self._resume_requests.put(None)
        self._thread.join()
        self._episode.is_interrupted = False

    def _suspend(self) -> None:
        self._step_results.put(True)
        self._resume_requests.get()

    def _run_agent(self) -> None:
        self._resume_requests.get()
        try:
            if not self._episode.is_interrupted:
                self._run_loop()
        except Exception as error:  # `advance` re-raises it in the caller's thread
            self._step_results.put(error)
        else:
            self._step_results.put(False)


class CarryRecorder:
    """Records the tool's path since the gripper closed, so that a held object can be returned along it."""

    def __init__(self, episode: Episode) -> None:
        self._episode = episode
        self._path: list[ToolPose] = []

    def record_step(self) -> None:
        # Contacts vanish for single steps during a carry, so a fully closed command also continues the path.
        if not (self._is_holding_object() or self._episode.actions[-1][-1] == -1):
            self._path.clear()
        self._path.append(self._episode.robot.state().tool)

    def return_held_object(self) -> None:
        """If an object is held, move it back to where it was grasped, and release it."""
        if not self._is_holding_object():
            return
        robot, waypoints = self._episode.robot, self._path[:1]
        for pose in self._path:
            if math.dist(pose.position, waypoints[-1].position) > _PATH_SPACING:
                waypoints.append(pose)
        for pose in reversed(waypoints):
            robot.move(pose, TRAVEL_SPEED / 2)
        robot.grip(min(robot.state().opening + _RELEASE_CLEARANCE, MAX_OPENING))
        pose = robot.state().tool
        if pose.approach[2] < -0.5:  # a vertical gripper would occlude the object; agents retract any other
            robot.move(pose.with_height(robot.cell.work_box[1, 2]), TRAVEL_SPEED)

    def _is_holding_object(self) -> bool:
        return self._episode.unwrapped_env.world.find_grasped_object() is not None
