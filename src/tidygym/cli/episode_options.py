"""Options that select an agent and an episode. `view` shares those of `evaluate`, so it can replay any episode."""

import math
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from tidygym import ENV_IDS
from tidygym.cli.options import EnvArgs
from tidygym.errors import check_choice

if TYPE_CHECKING:
    from tidygym.agents.perturbations import PerturbationConfig


@dataclass(frozen=True, kw_only=True)
class AgentArgs(EnvArgs):
    agent: str = "oracle"
    """oracle (true state), scripted (camera only), learned, random, idle, your policy's MODULE:CLASS, or the path of
    a trained agent, a LeRobot checkpoint or a Stable-Baselines3 zip. Loading a zip runs code from it.
    """

    def get_env_id(self) -> str:
        return self.env_id

    def resolve_env_options(self, **defaults: Any) -> dict[str, Any]:
        """Return the keyword arguments for `gym.make`: the agent's, overridden by `defaults` and the options."""
        from tidygym.agents.agent_registry import resolve_env_options
        from tidygym.agents.learned.model import is_sb3_file

        requested_options = defaults | self.get_env_options()
        options = resolve_env_options(self.agent, self.get_env_id(), requested_options)
        if (
            is_sb3_file(self.agent)
            and "control" not in requested_options
            and options["control"] == "cartesian"
        ):
            print(
                f"Running {self.agent} with control=cartesian. If it was trained with joint control, "
                "pass --set control=joint.",
                file=sys.stderr,
            )
        return options


@dataclass(frozen=True, kw_only=True)
class EpisodeArgs(AgentArgs):
    seed: int = 0
    """Seed of the first episode. Episode i uses this seed plus i."""
    split: Literal["train", "val", "test"] = "test"
    """Shape split to sample from."""
    calibration_error: tuple[float, float] = (0.0, 0.0)
    """Error added to the camera pose that the agent receives, as MM DEGREES."""
    knock: bool = False
    """Force the gripper to drop an object once per episode."""
    true_masks: bool = False
    """Give a camera agent the simulator's masks and classes in place of the detector's."""

    def get_perturbations(self) -> PerturbationConfig:
        from tidygym.agents.perturbations import PerturbationConfig

        millimetres, degrees = self.calibration_error
        return PerturbationConfig(millimetres / 1000, math.radians(degrees), self.knock, self.true_masks)

    def resolve_env_options(self, **defaults: Any) -> dict[str, Any]:
        return super().resolve_env_options(**{"split": self.split} | defaults)


def resolve_task_id(task: str) -> str:
    """Return the environment id for `task`: an id, MODULE:ID, or the short name of a built-in task."""
    if ":" in task or "/" in task:
        return task
    name = task.lower().replace("-", "").replace("_", "")
    check_choice("task", name, (*ENV_IDS, "MODULE:ID"))
    return ENV_IDS[name]
