"""Measure an agent's success rate over seeded episodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tidygym.agents.agent_registry import resolve_env_options
from tidygym.agents.episode_loop import run_episode
from tidygym.agents.perturbations import PerturbationConfig
from tidygym.envs.registry import make_registered_env
from tidygym.errors import check_integer, check_seed
from tidygym.evaluation.diagnosis import FAILURE_CAUSES, classify_failure
from tidygym.evaluation.object_report import ObjectOutcome, summarize_objects
from tidygym.geometry import Array
from tidygym.io.parallel import run_jobs, split_range

_EPISODES_PER_JOB = 10
_Z_SCORE = 1.96  # standard deviations of a two-sided 95% normal interval
NOT_HELD_OUT_NOTICE = "The shapes are not held out: some or all of them also serve the training split."


@dataclass(frozen=True)
class EpisodeResult:
    seed: int
    success: bool
    steps: int
    goal_completion: float
    """`info["goal_completion"]` at the end."""
    fixed_strict: float
    misplaced: float
    failure: tuple[str, str] | None
    """The cause and the reason, or None on success."""
    is_held_out: bool
    """Whether none of the shapes sampled so far also serves the training split."""
    objects: ObjectOutcome


def evaluate_agent(
    env_id: str,
    agent: str = "oracle",
    episodes: int = 100,
    seed: int = 0,
    jobs: int | None = None,
    ray: str | None = None,
    on_progress: Callable[[int], None] | None = None,
    options: dict[str, Any] | None = None,
    perturbations: PerturbationConfig = PerturbationConfig(),
) -> dict[str, Any]:
    """Return the rates, means, 95% intervals, failures and results by object of `agent`, a value of `--agent`.

    Episode i uses seed `seed + i`. `options` are passed to `gym.make`, and `split` defaults to "test".
    """
    check_integer("episodes", episodes, 1, 1_000_000)
    check_seed(seed)
    options = resolve_env_options(agent, env_id, {"split": "test", **(options or {})})
    with make_registered_env(env_id, **options) as env:
        assert env.spec is not None
        tidy_env: Any = env.unwrapped
        run_batch = partial(_run_episodes, env.spec, agent, perturbations)
    results: list[EpisodeResult] = []
    for batch in run_jobs(run_batch, split_range(range(seed, seed + episodes), _EPISODES_PER_JOB), jobs, ray):
        results += batch
        if on_progress:
            on_progress(len(results))
    success_count = sum(result.success for result in results)
    metrics = {
        name: np.array([getattr(result, name) for result in results])
        for name in ("goal_completion", "fixed_strict", "misplaced", "steps")
    }
    failures = [
        {"seed": result.seed, "cause": result.failure[0], "reason": result.failure[1]}
        for result in results
        if result.failure
    ]
    return {
        "env_id": env_id,
        "agent": agent,
        "episodes": episodes,
        "success_rate": success_count / episodes,
        "interval": compute_wilson_interval(success_count, episodes),
        **{name: float(values.mean()) for name, values in metrics.items()},
        "intervals": {name: _compute_mean_interval(values) for name, values in metrics.items()},
        "seed": seed,
        "split": options["split"],
        "held_out": all(result.is_held_out for result in results),
        "causes": {cause: sum(failure["cause"] == cause for failure in failures) for cause in FAILURE_CAUSES},
        "failures": failures,
        "true_masks": perturbations.true_masks,
        "objects": summarize_objects(tidy_env, {result.seed: result.objects for result in results}, failures),
    }


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval, which keeps its coverage for rates near 0 and 1."""
    from scipy.stats import binomtest  # slow to import

    low, high = binomtest(success_count, trial_count).proportion_ci(method="wilson")
    return float(low), float(high)


def _compute_mean_interval(values: Array) -> tuple[float, float]:
    """Return the 95% normal interval of the mean, clipped to the range of `values`."""
    half_width = _Z_SCORE * values.std() / math.sqrt(max(len(values) - 1, 1))
    return (
        float(max(values.mean() - half_width, values.min())),
        float(min(values.mean() + half_width, values.max())),
    )


def _run_episodes(
    spec: EnvSpec, agent: str, perturbations: PerturbationConfig, seeds: range
) -> list[EpisodeResult]:
    results = []
    with gym.make(spec) as env:
        for seed in seeds:
            episode = run_episode(env, agent, seed, perturbations=perturbations)
            info, step_count = episode.info, len(episode.actions)
            failure = None if info["is_success"] else classify_failure(episode)
            metrics = (step_count, info["goal_completion"], info["fixed_strict"], info["misplaced"])
            is_held_out = episode.unwrapped_env.catalog.is_held_out
            outcome = ObjectOutcome.from_env(episode.unwrapped_env, not failure)
            results.append(EpisodeResult(seed, not failure, *metrics, failure, is_held_out, outcome))
    return results
