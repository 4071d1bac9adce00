"""The scripted agent as a `Policy`."""

from dataclasses import dataclass, replace
from typing import override

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.clear_pile import ClearPilePolicy
from tidygym.agents.scripted.instructed.policy import InstructionPolicy
from tidygym.agents.scripted.pick_tool import PickToolPolicy
from tidygym.agents.scripted.place import PlacePolicy, ReachPolicy
from tidygym.agents.scripted.put_away import PutAwayPolicy
from tidygym.agents.scripted.rearrange import RearrangePolicy
from tidygym.agents.scripted.relocate import RelocatePolicy, shows_single_object
from tidygym.agents.scripted.stow import StowPolicy
from tidygym.agents.scripted.unshelve import UnshelvePolicy
from tidygym.agents.skill_policy import Decision, SkillPolicy
from tidygym.camera import Frame
from tidygym.goal_spec import GoalSpec


class ScriptedPolicy:
    """Delegates to the interpreter of the goal specification. With an empty one, it stows every object."""

    observation_type = "camera"

    def __init__(self, goal_spec: GoalSpec = GoalSpec()) -> None:
        self.reset(goal_spec)

    def reset(self, goal_spec: GoalSpec) -> None:
        self._interpreter = _create_interpreter(goal_spec)

    def get_action(self, observation: SceneObservation) -> Decision | None:
        return self._interpreter.select_skill(observation)


class NaivePolicy(ScriptedPolicy):
    """The scripted agent without regard to obstacles and clutter. The safety monitor still checks its moves."""

    @override
    def get_action(self, observation: SceneObservation) -> Decision | None:
        return super().get_action(
            replace(observation, ignores_obstacles=True, is_skill_permitted=lambda _: True)
        )


@dataclass
class _GoalImagePolicy:
    """A goal image of one object needs no matching, and so can also be met by turning the object over."""

    goal: Frame
    _interpreter: SkillPolicy | None = None

    def select_skill(self, observation: SceneObservation) -> Decision | None:
        if self._interpreter is None:
            policy_class = RelocatePolicy if shows_single_object(observation, self.goal) else RearrangePolicy
            self._interpreter = policy_class(self.goal)
        return self._interpreter.select_skill(observation)


def _create_interpreter(goal_spec: GoalSpec) -> SkillPolicy:
    if goal_spec.rules:
        return InstructionPolicy(goal_spec.rules)
    if goal_spec.image is not None:
        return _GoalImagePolicy(goal_spec.image)
    if goal_spec.region is not None:
        return ClearPilePolicy(goal_spec.region)
    if goal_spec.category is not None:
        return PickToolPolicy(goal_spec.category)
    if goal_spec.pixel is not None:
        return UnshelvePolicy(goal_spec.pixel)
    if goal_spec.position is not None:
        return (ReachPolicy if goal_spec.is_tool_position else PlacePolicy)(goal_spec.position)
    return PutAwayPolicy() if goal_spec.is_enclosed else StowPolicy()
