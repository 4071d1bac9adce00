"""Run the policy in a Stable-Baselines3 zip file, whichever algorithm saved it."""

import inspect
import json
import pickle
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tidygym.agents.learned.model import load_policy
from tidygym.agents.user_policy import add_working_directory_to_path
from tidygym.envs.camera_rig import get_image_kind
from tidygym.envs.registry import make_registered_env
from tidygym.errors import InputError, require_extra, wrap_parse_errors
from tidygym.geometry import Array
from tidygym.goal_spec import GoalSpec

_POLICY_ENTRIES = ("policy_class", "policy_kwargs", "observation_space", "action_space", "use_sde")
"""The entries of the zip's `data` that define the network. The others, such as schedules, are not unpickled."""


class Sb3Policy:
    """Implements `Policy` with deterministic actions. Loading unpickles parts of the file at `path`."""

    def __init__(self, path: Path) -> None:
        entries = _read_data_entries(path)
        self.path, self._network = path, _load_network(path, entries)
        self._normalizer = _load_normalizer(path, entries, self._network.observation_space)
        self._is_flattened = not isinstance(self._network.observation_space, spaces.Dict)
        self._blank_frames: list[dict[str, Array]] = []
        self._frames = self._blank_frames
        self._recurrent_state = None

    def merge_env_options(self, env_id: str, options: dict[str, Any]) -> dict[str, Any]:
        """Return `options` plus the `gym.make` arguments that the network's spaces imply.

        Cartesian and joint control have equal spaces, so joint control is used only if `options` selects it.
        """
        if self.path.name == "sb3.zip" and self.path.with_name("model.onnx").is_file():
            # `train agent` wrote both files, and the ONNX model stores the settings.
            return load_policy(self.path.parent, env_id).merge_env_options(env_id, options)
        options = _infer_observation_options(_get_shapes(self._network.observation_space)) | options
        with make_registered_env(env_id, **options | {"control": "primitive"}) as env:
            is_primitive = env.action_space.shape == self._network.action_space.shape
        return {"control": "primitive" if is_primitive else "cartesian"} | options

    def bind_spaces(self, env: gym.Env[Any, Any]) -> None:
        """Infer the filtering, stacking and flattening of `env`'s observations. Raise `InputError` on a mismatch."""
        expected, actual = _get_shapes(self._network.observation_space), _get_shapes(env.observation_space)
        frame_count = max(expected.get("observation", (0,))[-1] // actual["observation"][-1], 1)
        self._blank_frames = [
            {
                key: np.zeros(space.shape, space.dtype)
                for key, space in cast(Any, env.observation_space).items()
                if self._is_flattened or key in expected
            }
        ] * frame_count
        inputs = self._combine_frames(self._blank_frames)
        available = {
            key: value.shape for key, value in ({"": inputs} if self._is_flattened else inputs).items()
        }
        # SB3 stores colour images with the channels first, and transposes them in `predict`.
        if not all(
            available.get(key) in (shape, (*shape[1:], *shape[:1]) if get_image_kind(key) == "rgb" else shape)
            for key, shape in expected.items()
        ):
            raise InputError(
                f"{self.path} takes observations of shape {expected.get('', expected)}, but the environment's "
                f"are {actual}; pass the task and the --set options of its training, or apply its wrappers in a "
                "MODULE:CLASS policy"
            )
        if self._network.action_space != env.action_space:
            raise InputError(
                f"{self.path} has the action space {self._network.action_space}, but the environment's is "
                f"{env.action_space}; pass the task and the --set control and robot of its training"
            )

    def reset(self, goal_spec: GoalSpec) -> None:
        self._frames, self._recurrent_state = self._blank_frames, None

    def get_action(self, observation: dict[str, Array]) -> Array:
        self._frames = [*self._frames[1:], observation]
        inputs = self._combine_frames(self._frames)
        action: Array
        action, self._recurrent_state = self._network.predict(
            self._normalizer.normalize_obs(inputs) if self._normalizer else inputs,
            self._recurrent_state,
            deterministic=True,
        )
        return action

    def _combine_frames(self, frames: list[dict[str, Array]]) -> Any:
        """Return the network's input for `frames`, oldest first, in the layout of `stack_frames`."""
        entries = {
            key: np.concatenate(
                [frame[key] for frame in frames], axis=0 if get_image_kind(key) == "depth" else -1
            )
            for key in self._blank_frames[0]
        }
        return (
            np.concatenate([value.ravel() for value in entries.values()]) if self._is_flattened else entries
        )


def load_sb3_policy(path: Path) -> Sb3Policy:
    return _load_cached(path.absolute(), path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _load_cached(path: Path, _mtime_ns: int) -> Sb3Policy:
    return Sb3Policy(path)


def _read_data_entries(path: Path) -> dict[str, Any]:
    """Return the algorithm's attributes as JSON values, without unpickling any."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {**json.loads(archive.read("data"))}
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not a Stable-Baselines3 model, or it is damaged ({error})") from None


def _load_normalizer(path: Path, entries: dict[str, Any], observation_space: spaces.Space[Any]) -> Any:
    """Return the `VecNormalize` that is saved beside the zip, which does not store its statistics, or None."""
    statistics_path = path.with_suffix(".vecnormalize.pkl")
    if not statistics_path.exists():
        # On-policy algorithms set `_last_original_obs` only under `VecNormalize`. Off-policy ones always do.
        if entries.get("_last_original_obs") and "buffer_size" not in entries:
            raise InputError(
                f"{path} was trained with VecNormalize, whose statistics it does not contain; "
                f"save them with model.get_vec_normalize_env().save({str(statistics_path)!r})"
            )
        return None
    with wrap_parse_errors(statistics_path):
        normalizer = pickle.loads(statistics_path.read_bytes())
        actual, expected = (
            {key: sorted(shape) for key, shape in _get_shapes(space).items()}  # images may be transposed
            for space in (normalizer.observation_space, observation_space)
        )
    if actual != expected:
        raise InputError(
            f"{statistics_path} does not normalise the observations of {path}; if VecNormalize was not the "
            "outermost wrapper, apply the wrappers in a MODULE:CLASS policy"
        )
    return normalizer


def _load_network(path: Path, entries: dict[str, Any]) -> Any:
    """Rebuild the saved `BasePolicy`. Unlike an algorithm's `load`, this needs no algorithm class or environment."""
    with require_extra("learn", "a Stable-Baselines3 agent"):
        from stable_baselines3.common.save_util import load_from_zip_file

    add_working_directory_to_path()  # for a custom feature extractor
    try:
        skipped_entries = dict.fromkeys(entries.keys() - _POLICY_ENTRIES)
        data: Any
        data, parameters, _ = load_from_zip_file(path, custom_objects=skipped_entries, device="cpu")
        # Algorithms pass these beside `policy_kwargs`, and not every policy class accepts them.
        extra_arguments = {"lr_schedule": lambda _: 0.0, "use_sde": data.get("use_sde", False)}
        accepted_names = inspect.signature(data["policy_class"]).parameters
        accepts_any = any(item.kind is item.VAR_KEYWORD for item in accepted_names.values())
        arguments = {
            name: value for name, value in extra_arguments.items() if accepts_any or name in accepted_names
        }
        network = data["policy_class"](
            data["observation_space"], data["action_space"], **arguments | data["policy_kwargs"]
        )
        network.load_state_dict(parameters["policy"])
    except Exception as error:  # unpickling runs arbitrary code, so it can raise any exception
        raise InputError(f"cannot load the policy in {path}: {type(error).__name__}: {error}") from None
    return network


def _get_shapes(space: spaces.Space[Any]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each entry of a Dict space. Any other space has one entry, with an empty key."""
    subspaces = space.spaces if isinstance(space, spaces.Dict) else {"": space}
    return {key: subspace.shape or () for key, subspace in subspaces.items()}


def _infer_observation_options(shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """Return the `obs_mode`, `image_size` and `cameras` that produce observation entries with `shapes`."""
    images = {
        key.partition("_")[::2]: shape for key, shape in shapes.items() if key.startswith(("rgb", "depth"))
    }
    if images:
        kinds, names = ({key[index] for key in images} for index in (0, 1))
        size = next(iter(images.values()))[:0:-1]  # Stable-Baselines3 puts the channels first
        options = {"obs_mode": "rgbd" if len(kinds) > 1 else kinds.pop(), "image_size": list(size)}
        return options | ({"cameras": sorted(name or "cell" for name in names)} if any(names) else {})
    return {"obs_mode": "perception" if any(key.endswith("_mask") for key in shapes) else "state"}
