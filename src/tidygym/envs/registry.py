"""Environment creation from a user-supplied id."""

import importlib
from typing import Any

import gymnasium as gym

from tidygym import ENTRY_POINT
from tidygym.errors import InputError, check_integer


def make_registered_env(env_id: str, /, **options: Any) -> gym.Env[Any, Any]:
    """Call `gym.make`, raising `InputError` unless `env_id` was registered through `tidygym.register`."""
    try:
        module, _, name = env_id.rpartition(":")
        if module:
            importlib.import_module(module)
        spec = gym.spec(name)
    except (gym.error.Error, ModuleNotFoundError) as error:
        registered_ids = ", ".join(key for key in gym.registry if key.startswith("tidygym/"))
        raise InputError(
            f"cannot make {env_id!r}: {error}\nregistered tidygym ids: {registered_ids}"
        ) from None
    if spec.entry_point != ENTRY_POINT:
        raise InputError(f"{env_id} is not a tidygym environment")
    if "task" in options:
        raise InputError("`task` is not an option: the environment id selects the task")
    check_integer("max_episode_steps", options.get("max_episode_steps", 1), 1, 10**9)
    return gym.make(spec, **options)
