"""Simulation, synthetic data and perception for household tidying robots.

Importing the package registers its environments with Gymnasium, without importing any large dependency.
"""

import os
from typing import Any, Self

from wrapt import when_imported

__all__ = ["register"]

TELEMETRY_OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
"""Defaults of the environment variables that dependencies read on import. Child processes inherit them."""
for _name, _value in TELEMETRY_OPT_OUTS.items():
    os.environ.setdefault(_name, _value)

ENTRY_POINT = "tidygym.envs.factory:make_env"
_TASKS = {
    "Reach": ("reach", 50),
    "PickPlace": ("pick_place", 50),
    "Stow": ("stow", 600),
    "Rearrange": ("rearrange", 800),
    "Unshelve": ("unshelve", 400),
    "PickTool": ("pick_tool", 250),
    "PutAway": ("put_away", 1500),
    "Relocate": ("relocate", 600),
    "ClearPile": ("clear_pile", 3000),
    "Tidy": ("tidy", 9000),
}
"""Module name and `max_episode_steps` of each task class."""
ENV_IDS = {name.lower(): f"tidygym/{name}-v0" for name in _TASKS}
"""Environment ids, keyed by the task names of the command line."""


class DefaultStepLimit(int):
    """A registered `max_episode_steps`, which counts 40 ms steps and so does not apply to primitive control.

    `gym.make` does not report whether its caller passed a limit. This type distinguishes the two cases.
    """


class TaskReference(str):
    """The "module:name" of a task class, which `EnvSpec.to_json` can store.

    It also holds the class, since a worker process cannot import one that is defined in a script or a function.
    """

    task_class: type

    @classmethod
    def from_class(cls, task_class: type) -> Self:
        reference = cls(f"{task_class.__module__}:{task_class.__qualname__}")
        reference.task_class = task_class
        return reference


class _BuiltinWrappers(tuple[Any, ...]):
    """The `additional_wrappers` of a spec, which `gym.make` applies and `gym.make_vec` does not count.

    `gym.make_vec` rejects a vector entry point if the spec has wrappers, since it cannot apply them. Ours applies
    these itself.
    """

    def __len__(self) -> int:
        return 0


def register(env_id: str, task: Any, max_episode_steps: int = 600) -> None:
    """Register `task`, a `Task` class or its "module:name", for `gym.make`, `evaluate` and the oracle."""
    from gymnasium.envs import registration

    registration.register(
        env_id,
        ENTRY_POINT,
        max_episode_steps=max_episode_steps and DefaultStepLimit(max_episode_steps),
        additional_wrappers=_BuiltinWrappers(
            [registration.WrapperSpec("TidyWrapper", "tidygym.envs.wrapper:TidyWrapper", {})]
        ),
        vector_entry_point="tidygym.envs.vector.env:make_vector_env",
        kwargs={"task": task if isinstance(task, str) else TaskReference.from_class(task)},
    )


@when_imported("gymnasium")
def _register_builtin_envs(_: object) -> None:
    """Register the tasks once Gymnasium is imported. Importing it here would double the run time of `--help`."""
    for name, (module, max_episode_steps) in _TASKS.items():
        register(ENV_IDS[name.lower()], f"tidygym.envs.tasks.{module}:{name}", max_episode_steps)
