"""Steps per second of wall-clock time of `gym.make_vec` on all cores, against one process. Use an idle machine.

    python benchmarks/vector_scaling.py

PickPlace takes random actions, with resets. Rounds are interleaved, and the figure is the median.
"""

import argparse
import statistics
import time
from typing import Any

import gymnasium as gym
import numpy as np

ENV_ID = "tidygym:tidygym/PickPlace-v0"
BATCH_COUNT = 51
"""One episode and its automatic reset."""


def measure_rate(envs: Any, seconds: float) -> float:
    """Return the steps per second of a single or a vector environment, over whole episodes."""
    env_count, rng = getattr(envs, "num_envs", None), np.random.default_rng(0)
    envs.reset(seed=0)
    step_count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        actions = rng.uniform(-1, 1, (BATCH_COUNT, *envs.action_space.shape)).astype(np.float32)
        for action in actions if env_count else actions[1:]:
            envs.step(action)
        if not env_count:
            envs.reset()
        step_count += (BATCH_COUNT - 1) * (env_count or 1)
    return step_count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--envs", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for obs_mode in ("state", "rgbd"):
        cases = {
            "one environment": gym.make(ENV_ID, obs_mode=obs_mode),
            "one process": gym.make_vec(ENV_ID, args.envs, obs_mode=obs_mode, process_count=1),
            "all cores": gym.make_vec(ENV_ID, args.envs, obs_mode=obs_mode),
        }
        runs = [
            [measure_rate(envs, seconds) for envs in cases.values()]
            for seconds in (0.01, *[args.seconds] * args.rounds)
        ]
        rates = [
            statistics.median(column) for column in zip(*runs[1:], strict=True)
        ]  # the first run warms up
        line = ", ".join(f"{name} {rate:,.0f}" for name, rate in zip(cases, rates, strict=True))
        print(f"{obs_mode}: {line}; {rates[2] / max(rates[:2]):.2f}x the best of one process", flush=True)
        for envs in cases.values():
            envs.close()


if __name__ == "__main__":
    main()
