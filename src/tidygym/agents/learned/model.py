"""Load a trained agent: an ONNX network with the settings of its training environment."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import gymnasium as gym

from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.goal_spec import GoalSpec
from tidygym.perception.onnx_model import OnnxModel, find_model_file

POLICY_FORMAT, VISUAL_AGENT_FORMAT = "tidygym-policy/1", "tidygym-visual-agent/1"
GENERALIST_FORMAT = "tidygym-generalist/1"
BUNDLED_MODELS = {
    "learned": {
        "tidygym/PickPlace-v0": "pick_place.onnx",
        **{
            f"tidygym/{task}-v0": "generalist.onnx"
            for task in ("Stow", "Rearrange", "PickTool", "Unshelve", "Tidy")
        },
    },
    "visual": {"tidygym/Stow-v0": "stow.onnx", "tidygym/Rearrange-v0": "rearrange.onnx"},
}
"""The file of each value of `--agent` that names bundled models, by environment id."""
_INTERFACE_OPTIONS = ("obs_mode", "control", "image_size", "cameras")
"""The `gym.make` arguments that define the meaning of a policy's inputs and outputs."""


class OnnxPolicy(OnnxModel):
    """A trained network. `settings` holds the `gym.make` arguments of its training environment.

    It implements `Policy` unless it `reads_frames`. `VisualPolicy` or `GeneralistPolicy` then does. A generalist is
    not tied to one environment, so its `env_id` is None.
    """

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, POLICY_FORMAT, VISUAL_AGENT_FORMAT, GENERALIST_FORMAT)
        self.is_visual = self.metadata["format"] == VISUAL_AGENT_FORMAT
        self.is_generalist = self.metadata["format"] == GENERALIST_FORMAT
        self.reads_frames = self.is_visual or self.is_generalist
        self.env_id = None if self.is_generalist else self.metadata["env_id"]
        self.settings: dict[str, Any] = {} if self.is_generalist else json.loads(self.metadata["settings"])

    def reset(self, goal_spec: GoalSpec) -> None:
        """Do nothing: the network is stateless, and its goal is part of the observation."""

    def get_action(self, observation: dict[str, Array]) -> Array:
        action: Array = self(*(observation[key][None] for key in sorted(observation)))[0][0]
        return action

    def check_spaces(self, env: gym.Env[Any, Any]) -> None:
        """Raise `InputError` unless the network's inputs and its action have the shapes of `env`'s spaces."""
        nodes = (*self._session.get_inputs(), self._session.get_outputs()[0])
        spaces = cast(gym.spaces.Dict, env.observation_space)
        expected = [tuple(node.shape[1:]) for node in nodes]
        actual = [*(spaces[key].shape for key in sorted(spaces)), env.action_space.shape]
        if actual != expected:
            raise InputError(
                f"{self.path} was trained with observations of shape {expected[:-1]} and actions of shape "
                f"{expected[-1]}, but this environment has {actual[:-1]} and {actual[-1]}; use the `robot` of its "
                "training, or run `tidygym train agent` with this environment's --set options"
            )

    def merge_env_options(self, env_id: str, options: dict[str, Any]) -> dict[str, Any]:
        """Return `settings` overridden by `options`. Raise `InputError` if the environment is incompatible."""
        if self.env_id not in (None, env_id.rpartition(":")[2]):
            raise InputError(f"{self.path} was trained on {self.env_id}, and cannot run on {env_id}")
        for name in set(_INTERFACE_OPTIONS) & set(options) & set(self.settings):
            if json.dumps(options[name]) != json.dumps(self.settings[name]):
                raise InputError(
                    f"{self.path} was trained with {name} {self.settings[name]!r}, and cannot "
                    f"run with {options[name]!r}"
                )
        return self.settings | options


def is_sb3_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".zip" and Path(path).is_file()


def load_policy(name: str | Path, env_id: str) -> OnnxPolicy:
    """Load the model for `env_id` if `name` is in `BUNDLED_MODELS`, or else the file or run directory `name`."""
    if isinstance(name, str) and (filenames := BUNDLED_MODELS.get(name)):
        if env_id not in filenames:
            raise InputError(f"no {name} agent is bundled for {env_id}, only for {', '.join(filenames)}")
        name = Path(__file__).with_name(filenames[env_id])
    path = find_model_file(name, "model.onnx")
    return _load_cached(path.absolute(), path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _load_cached(path: Path, _mtime_ns: int) -> OnnxPolicy:
    return OnnxPolicy(path)
