import pytest
from scipy.stats import binom

from tidygym.agents.episode_loop import run_episode
from tidygym.agents.perturbations import PerturbationConfig

SIGNIFICANCE_LEVEL = 0.05


@pytest.fixture
def assert_success_rate():
    """A one-sided binomial test: fail if the agent succeeds significantly less often than `expected_rate`.

    It stops as soon as the remaining episodes cannot change the result.
    """

    def assert_success_rate(env, agent, episode_count, expected_rate, perturbations=PerturbationConfig()):
        min_success_count = int(binom.ppf(SIGNIFICANCE_LEVEL, episode_count, expected_rate))
        failed_seeds = []
        for seed in range(episode_count):
            if not run_episode(env, agent, seed, perturbations=perturbations).info["is_success"]:
                failed_seeds.append(seed)
            assert episode_count - len(failed_seeds) >= min_success_count, f"failed seeds: {failed_seeds}"
            if seed + 1 - len(failed_seeds) >= min_success_count:
                break

    return assert_success_rate
