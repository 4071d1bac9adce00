"""Registers `--env.type=tidygym` with LeRobot.

LeRobot imports this for the distribution `lerobot_env_tidygym`, or for `--env.discover_packages_path=tidygym`.
"""

from dataclasses import dataclass, field
from typing import Any

from lerobot.envs.configs import EnvConfig

from tidygym.agents.learned.draccus_patch import patch_draccus
from tidygym.agents.user_policy import add_working_directory_to_path
from tidygym.envs.camera_specs import list_cameras
from tidygym.envs.lerobot_env import GYM_ID, LeRobotEnv
from tidygym.physics.solver import STEP_SECONDS

patch_draccus()


@EnvConfig.register_subclass("tidygym")
@dataclass
class TidygymEnvConfig(EnvConfig):
    """The options `--env.NAME` of `lerobot-train` and `lerobot-eval`."""

    task: str = "tidygym/PickPlace-v0"
    """An environment id, or MODULE:ID for a task in the working directory."""
    fps: int = round(1 / STEP_SECONDS)
    cameras: str = "cell"
    """Camera names, separated by commas."""
    image_size: tuple[int, int] = (128, 128)
    split: str = "test"
    actions: str = "velocity"
    """The `--actions` of the data set: "velocity" or "pose"."""
    options: dict[str, Any] = field(default_factory=dict)
    """Further `gym.make` arguments, which override the fields above."""

    @property
    def gym_id(self) -> str:
        return GYM_ID

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        options = {"cameras": list_cameras(self.cameras), "image_size": self.image_size, "split": self.split}
        return {"env_id": self.task, "options": options | self.options, "action_form": self.actions}

    def sim_settings(self) -> dict[str, Any]:
        if ":" in self.task:
            add_working_directory_to_path()
        with LeRobotEnv(**self.gym_kwargs) as env:
            names = {"state_names": env.interface.state_names, "action_names": env.interface.action_names}
        control_mode = "eef_pose" if self.actions == "pose" else "delta"
        settings = {"control_mode": control_mode, "semantics": f"tidygym-{self.actions}-v1"}
        return {**super().sim_settings(), **settings, **names}
