"""The policies that bound a task's success rate: the oracle from above, and random and idle actions from below."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidygym.agents import oracle
from tidygym.agents.failures import AgentFailureError
from tidygym.geometry import Array
from tidygym.goal import Goal, WorldState
from tidygym.goal_spec import GoalSpec
from tidygym.robot import Robot
from tidygym.skills import Skill


@dataclass(frozen=True, eq=False)
class TrueState:
    """The privileged observation, which the episode loop gives to `OraclePolicy` only."""

    world: WorldState
    goal: Goal
    robot: Robot
    has_skill_control: bool = False
    history: Sequence[Skill] = ()
    """The skills executed so far."""


class _StatelessPolicy:
    def reset(self, goal_spec: GoalSpec) -> None:
        """Do nothing: the policy uses neither the goal specification nor earlier observations."""


@dataclass(frozen=True, eq=False)
class OraclePolicy(_StatelessPolicy):
    grasp_rng: np.random.Generator | None = None
    """If given, each grasp is drawn from the best ones."""

    def get_action(self, state: TrueState) -> Skill | None:
        """Return the next skill, or None if the goal is satisfied or no skill is feasible."""
        return oracle.plan_next_skill(
            state.world, state.goal, state.robot, state.has_skill_control, state.history, self.grasp_rng
        )


@dataclass(frozen=True, eq=False)
class RandomPolicy(_StatelessPolicy):
    action_size: int
    rng: np.random.Generator

    def get_action(self, observation: object) -> Array:
        return self.rng.uniform(-1, 1, self.action_size)


@dataclass(frozen=True, eq=False)
class IdlePolicy(_StatelessPolicy):
    """Repeats `action`, which is None if the control mode has no action that leaves the robot at rest."""

    action: Array | None

    def get_action(self, observation: object) -> Array:
        if self.action is None:
            raise AgentFailureError("planning", "the idle agent executes no skill")
        return self.action
