"""Paired comparison of two results on the episodes that both contain."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tidygym.errors import InputError
from tidygym.evaluation.benchmark.episodes import EpisodeOutcome
from tidygym.evaluation.benchmark.results import StoredResult

type _Pair = tuple[EpisodeOutcome, EpisodeOutcome]


def compare_results(first_path: str | Path, second_path: str | Path) -> dict[str, Any]:
    """Return the paired counts and McNemar's p-value for each task and for all episodes.

    Raise `InputError` if the results differ in their suite or in a scene, or have no episode in common.
    """
    first, second = StoredResult.from_path(first_path), StoredResult.from_path(second_path)
    if first.suite_version != second.suite_version:
        raise InputError(
            f"{first.path} has suite version {first.suite_version}, but {second.path} has {second.suite_version}"
        )
    pairs_by_task = {name: pairs for name in first.outcomes if (pairs := _pair_outcomes(first, second, name))}
    if not pairs_by_task:
        raise InputError(f"{first.path} and {second.path} have no episode in common")
    return {
        **{
            key: {"agent": result.agent, "track": result.track, "is_privileged": result.is_privileged}
            for key, result in (("first", first), ("second", second))
        },
        "is_same_track": (first.track, first.is_privileged) == (second.track, second.is_privileged),
        "total": _count_pairs([pair for pairs in pairs_by_task.values() for pair in pairs]),
        "tasks": {
            name: _count_pairs(pairs) | {"differences": _list_differences(pairs)}
            for name, pairs in pairs_by_task.items()
        },
    }


def compute_mcnemar_p_value(first_only_count: int, second_only_count: int) -> float:
    """Return the two-sided p-value of the exact McNemar test, given the episodes that only one agent solved."""
    from scipy.stats import binomtest  # slow to import

    discordant_count = first_only_count + second_only_count
    return float(binomtest(first_only_count, discordant_count).pvalue) if discordant_count else 1.0


def _pair_outcomes(first: StoredResult, second: StoredResult, name: str) -> list[_Pair]:
    others = second.outcomes.get(name, {})
    pairs = [(outcome, others[seed]) for seed, outcome in first.outcomes[name].items() if seed in others]
    for outcome, other in pairs:
        if outcome.scene_digest and other.scene_digest not in ("", outcome.scene_digest):
            raise InputError(
                f"{name} with seed {outcome.seed} has different scenes in {first.path} and {second.path}; "
                "run both agents with one tidygym version on one platform"
            )
    return pairs


def _count_pairs(pairs: Sequence[_Pair]) -> dict[str, Any]:
    successes = [(first.success, second.success) for first, second in pairs]
    first_only, second_only = successes.count((True, False)), successes.count((False, True))
    return {
        "episode_count": len(pairs),
        "both": successes.count((True, True)),
        "first_only": first_only,
        "second_only": second_only,
        "neither": successes.count((False, False)),
        "difference": (second_only - first_only) / len(pairs),
        "p_value": compute_mcnemar_p_value(first_only, second_only),
    }


def _list_differences(pairs: Sequence[_Pair]) -> list[dict[str, Any]]:
    """Return the episodes that only one agent solved, each with the cause and the reason of the other's failure."""
    return [
        {"seed": failure.seed, "solved_by": solver, "cause": failure.cause, "reason": failure.reason}
        for first, second in pairs
        if first.success != second.success
        for solver, failure in [("first", second) if first.success else ("second", first)]
    ]
