"""Run a checkpoint of `lerobot-train`, with LeRobot's own processors."""

from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import gymnasium as gym

from tidygym.agents.learned.draccus_patch import patch_draccus
from tidygym.cell import MAX_OPENING
from tidygym.envs.env import TidyEnv
from tidygym.envs.lerobot_interface import (
    ACTION,
    GOAL_IMAGE_NAME,
    IMAGE_PREFIX,
    STATE,
    ActionForm,
    LeRobotInterface,
    select_images,
)
from tidygym.envs.registry import make_registered_env
from tidygym.errors import InputError, require_extra, wrap_parse_errors
from tidygym.geometry import Array
from tidygym.goal_spec import GoalSpec

_WEIGHTS_NAME = "model.safetensors"
_MODEL_DIRECTORIES = ("pretrained_model_ema", "pretrained_model")
"""In order of preference: LeRobot's own evaluation during training uses the averaged weights if there are any."""


class LeRobotPolicy:
    """Implements `Policy` with the checkpoint in `directory`. No code from the checkpoint is run."""

    def __init__(self, directory: Path) -> None:
        with require_extra("lerobot", "a LeRobot checkpoint"):
            from lerobot.configs import PreTrainedConfig
            from lerobot.policies.factory import get_policy_class, make_pre_post_processors
        patch_draccus()
        self.path = directory / _WEIGHTS_NAME
        with wrap_parse_errors(directory):
            config = PreTrainedConfig.from_pretrained(directory)
            config.trust_remote_code = False
            if hasattr(config, "pretrained_backbone_weights"):
                # The checkpoint replaces these weights, so skip their download.
                config.pretrained_backbone_weights = None
            self._network = get_policy_class(config.type).from_pretrained(directory, config=config)
            self._preprocessor, self._postprocessor = make_pre_post_processors(
                config, directory, preprocessor_overrides={"device_processor": {"device": config.device}}
            )
        features = config.input_features | config.output_features
        self._shapes = {name: tuple(feature.shape) for name, feature in features.items()}
        self._action_form = self._infer_action_form()

    def _infer_action_form(self) -> ActionForm:
        """A checkpoint stores no action names. A pose ends with an opening in metres, and a velocity with -1 to 1."""
        for step in self._postprocessor.steps:
            if {"action.min", "action.max"} <= (state := step.state_dict()).keys():
                low, high = (float(state[f"action.{name}"][-1]) for name in ("min", "max"))
                return "pose" if 0 <= low <= high <= 1.001 * MAX_OPENING else "velocity"
        return "velocity"

    def merge_env_options(self, env_id: str, options: dict[str, Any]) -> dict[str, Any]:
        """Return `options` plus the cameras and the image size of the checkpoint's inputs."""
        image_shapes = {
            name.removeprefix(IMAGE_PREFIX): shape
            for name, shape in self._shapes.items()
            if name.startswith(IMAGE_PREFIX) and name != IMAGE_PREFIX + GOAL_IMAGE_NAME
        }
        if not image_shapes:
            raise InputError(f"{self.path.parent} has no input named {IMAGE_PREFIX}CAMERA")
        _, height, width = next(iter(image_shapes.values()))
        options = {"obs_mode": "rgb", "cameras": list(image_shapes), "image_size": [width, height]} | options
        with make_registered_env(env_id, **options) as env:
            self.bind_spaces(env)
        return options

    def bind_spaces(self, env: gym.Env[Any, Any]) -> None:
        """Prepare to run in `env`. Raise `InputError` unless it provides each feature of the checkpoint."""
        interface = LeRobotInterface(cast(TidyEnv, env.unwrapped), self._action_form)
        image_spaces = select_images(cast(gym.spaces.Dict, env.observation_space).spaces, "rgb")
        shapes = {IMAGE_PREFIX + name: (3, *space.shape[:2]) for name, space in image_spaces.items()}
        shapes |= {
            STATE: (len(interface.state_names),),
            ACTION: (len(interface.action_names),),
        }
        for name, shape in self._shapes.items():
            if shapes.get(name) != shape:
                raise InputError(
                    f"{self.path.parent} requires {name} of shape {shape}, but the environment has "
                    f"{shapes.get(name, 'none')}; pass the task and the --set options of its data set"
                )
        self._interface = interface

    def reset(self, goal_spec: GoalSpec) -> None:
        self._instruction = goal_spec.instruction
        for component in (self._network, self._preprocessor, self._postprocessor):
            component.reset()

    def get_action(self, observation: dict[str, Array]) -> Array:
        import torch
        from lerobot.envs.utils import preprocess_observation
        from lerobot.processor import policy_output_to_transition, transition_to_policy_action

        batch = preprocess_observation(self._interface.convert_observation(observation))
        with torch.inference_mode():
            output = self._network.select_action(self._preprocessor(batch | {"task": [self._instruction]}))
            action = self._postprocessor(transition_to_policy_action(policy_output_to_transition(output)))
        return self._interface.convert_action(action[0].float().cpu().numpy(), observation)


def find_lerobot_checkpoint(path: Path) -> Path | None:
    """Return the directory with the weights, if `path` is that, a step's directory or a run's directory."""
    parents = (path, path / "checkpoints" / "last")
    candidates = (path, *(parent / name for parent in parents for name in _MODEL_DIRECTORIES))
    return next((directory for directory in candidates if (directory / _WEIGHTS_NAME).is_file()), None)


def load_lerobot_policy(directory: Path) -> LeRobotPolicy:
    return _load_cached(directory.resolve(), max(path.stat().st_mtime_ns for path in directory.iterdir()))


@lru_cache(maxsize=2)
def _load_cached(directory: Path, _mtime_ns: int) -> LeRobotPolicy:
    return LeRobotPolicy(directory)
