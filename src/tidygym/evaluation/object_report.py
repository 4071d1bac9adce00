"""The results of an evaluation for each of the user's objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tidygym.assets.roles import CLUTTER
from tidygym.envs.env import TidyEnv

OBJECT_COLUMNS = ("Object", "Split", "Size (cm)", "Role", "Target in", "Failures")
_MAX_LISTED_COUNT = 200
"""Of a larger library, only the objects that occurred in an episode are loaded and listed."""


@dataclass(frozen=True)
class ObjectOutcome:
    """The `Shape.name` of each object in an episode, of its targets, and of those that it failed on."""

    present: frozenset[str]
    targets: frozenset[str]
    failed: frozenset[str]

    @classmethod
    def from_env(cls, env: TidyEnv, is_success: bool) -> ObjectOutcome:
        """A failure counts against the objects that were misplaced, mishandled or disturbed, or else all targets."""
        names, goal = [body.shape.name for body in env.world.scene.objects], env.goal
        indices = {
            c.object_index for c in goal.conditions if c.object_index >= 0 and not c.is_satisfied(env.world)
        }
        indices = (indices | set(env.events.mishandled) | set(env.events.disturbed)) or set(
            goal.target_indices
        )
        return cls(
            frozenset(names),
            frozenset(names[index] for index in goal.target_indices),
            frozenset(names[index] for index in indices if not is_success),
        )


def summarize_objects(
    env: TidyEnv, outcomes: Mapping[int, ObjectOutcome], failures: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Return one JSON object for each of the user's objects in `env`. `outcomes` is by seed."""
    if (library := env.catalog.object_library) is None:
        return []
    present_names = frozenset[str]().union(*(outcome.present for outcome in outcomes.values()))
    roles, rows = env.task.get_roles(env.cell), []
    for path in sorted(library.files):
        name = library.get_relative_name(path)
        if len(library.files) > _MAX_LISTED_COUNT and name not in present_names:
            continue
        shape = library.load_shape(path)
        role_names = dict.fromkeys(role.name for role in roles if shape and role.accepts_shape(shape))
        target_count = sum(name in outcome.targets for outcome in outcomes.values())
        observed_role = "target" if target_count else CLUTTER if name in present_names else "unused"
        rows.append(
            {
                "name": library.get_model_name(path),
                "file": name,
                "class_name": library.get_class_name(path),
                "split": library.get_split(path),
                "size": shape and shape.size.tolist(),
                "mass": shape and shape.mass,
                "role": ", ".join(filter(CLUTTER.__ne__, role_names))
                or next(iter(role_names), observed_role),
                "episodes": sum(name in outcome.present for outcome in outcomes.values()),
                "target_episodes": target_count,
                "failures": [failure for failure in failures if name in outcomes[failure["seed"]].failed],
                "error": library.skip_reasons.get(name),
            }
        )
    return rows


def format_object_rows(objects: Sequence[Mapping[str, Any]]) -> list[tuple[str, ...]]:
    """Return the cells under `OBJECT_COLUMNS` for the result of `summarize_objects`, most failures first."""
    rows: list[tuple[str, ...]] = []
    for entry in sorted(objects, key=lambda entry: (-len(entry["failures"]), -entry["episodes"])):
        causes = [failure["cause"] for failure in entry["failures"]]
        failures = ", ".join(f"{causes.count(cause)} {cause}" for cause in dict.fromkeys(causes)) or "0"
        size = "not loaded" if entry["error"] else "×".join(f"{100 * side:.1f}" for side in entry["size"])
        rows.append(
            (entry["name"], entry["split"], size, entry["role"], str(entry["target_episodes"]), failures)
        )
    return rows
