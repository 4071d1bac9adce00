"""The tasks and the seeds of the benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tidygym.errors import check_choice

SUITE_VERSION = 1
"""Incremented by a release that changes a task's scenes, success rule or time limit, or the values below."""
FIRST_SEED = 1_000_000
"""Episode i of each task has this seed plus i. No built-in agent was tuned on these seeds."""
MAX_EPISODES = 10_000


@dataclass(frozen=True)
class SuiteTask:
    """A task class at one `difficulty`. `episode_count` is its default number of episodes."""

    class_name: str
    episode_count: int
    difficulty: str | None = None

    @property
    def name(self) -> str:
        return f"{self.class_name}-{self.difficulty}" if self.difficulty else self.class_name

    @property
    def env_id(self) -> str:
        return f"tidygym/{self.class_name}-v0"

    @property
    def env_options(self) -> dict[str, Any]:
        return {"split": "test"} | ({"difficulty": self.difficulty} if self.difficulty else {})


SUITE = {
    task.name: task
    for task in (
        *(
            SuiteTask(class_name, 50)
            for class_name in (
                "Reach",
                "PickPlace",
                "Stow",
                "Rearrange",
                "Unshelve",
                "PickTool",
                "PutAway",
                "Relocate",
            )
        ),
        SuiteTask("ClearPile", 20),
        *(SuiteTask("Tidy", count, name) for name, count in (("easy", 100), ("medium", 60), ("hard", 20))),
    )
}
"""The tasks by name. The episode counts keep the scripted agent under an hour on two cores."""


def select_tasks(names: Sequence[str] = ()) -> list[SuiteTask]:
    """Return the tasks that `names` select in any letter case, by default all. "tidy" selects its difficulties."""
    keys_by_task = {task: (task.class_name.lower(), task.name.lower()) for task in SUITE.values()}
    selected_keys = [name.lower() for name in names]
    for key in selected_keys:
        check_choice("task", key, dict.fromkeys(key for keys in keys_by_task.values() for key in keys))
    return [task for task, keys in keys_by_task.items() if not names or set(keys) & set(selected_keys)]
