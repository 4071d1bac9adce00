"""The state of one simulated episode, and a `Robot` whose commands step its environment."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tidygym.agents.perturbations import DropPerturbation, PerturbationConfig
from tidygym.agents.skill_recovery import execute_skill_with_recovery
from tidygym.envs.controls import SkillControl
from tidygym.envs.env import TidyEnv
from tidygym.geometry import Array
from tidygym.physics.sim_robot import SimRobot
from tidygym.skills import Skill


@dataclass
class Episode:
    """A running episode. The loop acts through `step`, or through `robot` and `execute_skill`, which call it.

    Once `is_finished`, `step` does nothing, so the remaining commands of a skill return without effect.
    """

    env: gym.Env[Any, Any]
    seed: int
    on_step: Callable[[], None] | None = None
    perturbations: PerturbationConfig = PerturbationConfig()
    on_decision: Callable[[Any, Any], None] | None = None
    """Called with each `SceneObservation` and `Decision` of a camera-based agent."""
    ignore_termination: bool = False
    """Continue after success and after the time limit, as a real cell does."""
    skills: list[Skill] = field(default_factory=list)
    cause: str | None = None
    reason: str = ""
    """The agent's reason for stopping, if it reports one."""
    actions: list[Array] = field(default_factory=list)
    total_reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    is_interrupted: bool = False
    """Set to stop the running policy before the environment ends the episode."""

    def __post_init__(self) -> None:
        self.unwrapped_env = cast(TidyEnv, self.env.unwrapped)
        self.observation, self.info = self.env.reset(seed=self.seed)
        self.reset_robot()
        self._drop_perturbation = (
            DropPerturbation(self.unwrapped_env.world, np.random.default_rng([self.seed, 3]))
            if self.perturbations.force_drop
            else None
        )

    @property
    def is_finished(self) -> bool:
        return self.is_interrupted or ((self.terminated or self.truncated) and not self.ignore_termination)

    @property
    def has_skill_control(self) -> bool:
        return isinstance(self.unwrapped_env.control, SkillControl)

    def reset_robot(self) -> None:
        """Create `robot` for the current state. It holds a gripper command, which direct calls of `step` outdate."""
        self.robot = SimRobot(self.unwrapped_env.world, self._send_command, self.unwrapped_env.delay)

    def step(self, action: Array) -> None:
        if self.is_finished:
            return
        self.observation, step_reward, self.terminated, self.truncated, self.info = self.env.step(action)
        self.actions.append(action)
        self.total_reward += float(step_reward)
        if self._drop_perturbation:
            self._drop_perturbation()
        if self.on_step:
            self.on_step()

    def execute_skill(self, skill: Skill) -> bool:
        """Execute `skill` in the environment's control mode. Return False if it was aborted."""
        self.skills.append(skill)
        if isinstance(self.unwrapped_env.control, SkillControl):
            self.step(self.unwrapped_env.control.encode(skill))
            return True
        return execute_skill_with_recovery(self.robot, skill) is None

    def _send_command(self, command: Array) -> None:
        # Primitive control accepts only complete skills, so the robot cannot wait.
        if not isinstance(self.unwrapped_env.control, SkillControl):
            self.step(self.unwrapped_env.control.encode(command, self.unwrapped_env.world.joint_positions))
