"""Long episodes with doors, piles and three cameras, each of which is replayed.

    python benchmarks/replay_soak.py [--steps 1000000] [--seed 0]

The oracle acts for at most `ORACLE_STEP_LIMIT` steps, and random actions follow. A second environment, whose earlier
episodes differ, replays the actions. The run fails at the first value that is not finite, at a replay that differs in
any bit of an observation, a reward or the physics state, and if memory still grows after the first half.
"""

import argparse
import itertools
import sys
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import astuple
from typing import Any

import numpy as np
from memory_usage import get_memory_mb

from tidygym.agents.agent_registry import create_policy
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_policy
from tidygym.envs.registry import make_registered_env
from tidygym.geometry import Array

CASES = (
    ("PutAway", {}),
    ("ClearPile", {}),
    ("PutAway", {"randomise": True}),
    ("Tidy", {"difficulty": "hard"}),
)
CAMERA_OPTIONS = {"obs_mode": "rgbd", "cameras": ["cell", "overhead", "wrist"], "image_size": (64, 48)}
ORACLE_STEP_LIMIT, RANDOM_STEP_COUNT, RANDOM_HOLD_STEPS = 400, 1600, 10
MAX_MEMORY_GROWTH = 1.03
MIN_DISPLACEMENT = 0.02  # m or rad


class Checksum:
    """A CRC of each step of an environment, and of its physics state after it."""

    def __init__(self, env: Any) -> None:
        self._world, self.value = env.unwrapped.world, 0

    def add_step(self, observation: dict[str, Array], reward: float) -> None:
        for array in (*observation.values(), np.array(reward), *astuple(self._world.physics_state)):
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise ValueError("a value is not finite")
            self.value = zlib.crc32(np.ascontiguousarray(array), self.value)


def record_episode(env: Any, seed: int) -> tuple[list[Array], int]:
    """Return the actions of one episode, and its checksum."""
    episode = Episode(env, seed, ignore_termination=True)
    checksum, previous_return = Checksum(env), 0.0

    def record_step() -> None:
        nonlocal previous_return
        checksum.add_step(episode.observation, round(episode.total_reward - previous_return, 6))
        previous_return, episode.is_interrupted = (
            episode.total_reward,
            len(episode.actions) == ORACLE_STEP_LIMIT,
        )

    episode.on_step = record_step
    run_policy(episode, create_policy("oracle", episode))
    shape = (RANDOM_STEP_COUNT // RANDOM_HOLD_STEPS, *env.action_space.shape)
    for action in np.random.default_rng(seed).uniform(-1, 1, shape).repeat(RANDOM_HOLD_STEPS, axis=0):
        episode.is_interrupted = False
        episode.step(action)
    return episode.actions, checksum.value


def replay_episode(env: Any, seed: int, actions: Iterable[Array]) -> int:
    env.reset(seed=seed + 1)  # so that the two environments differ in their history
    env.reset(seed=seed)
    checksum = Checksum(env)
    for action in actions:
        observation, reward, *_ = env.step(action)
        checksum.add_step(observation, round(float(reward), 6))
    return checksum.value


def count_events(world: Any, step_count: int) -> Counter[str]:
    return Counter(
        {
            "steps, with replays": 2 * step_count,
            "episodes": 1,
            "moved an object": int(np.abs(world.poses - world.scene.poses).max() > MIN_DISPLACEMENT),
            "moved a door or a drawer": int(
                np.abs(world.fixture_joint_positions).max(initial=0) > MIN_DISPLACEMENT
            ),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    env_pairs = [
        [make_registered_env(f"tidygym/{task}-v0", **options, **CAMERA_OPTIONS) for _ in range(2)]
        for task, options in CASES
    ]
    counts, memory_mb = Counter[str](), []
    for seed, (env, replay_env) in zip(itertools.count(args.seed), itertools.cycle(env_pairs), strict=False):
        actions, expected_checksum = record_episode(env, seed)
        if replay_episode(replay_env, seed, actions) != expected_checksum:
            sys.exit(f"the replay of seed {seed} of {env.spec.id} differs")
        counts += count_events(env.unwrapped.world, len(actions))
        memory_mb.append(get_memory_mb())
        print(
            *(f"{count:,} {name}" for name, count in counts.items()),
            f"{memory_mb[-1]:.0f} MB",
            sep="; ",
            flush=True,
        )
        if counts["steps, with replays"] >= args.steps:
            break
    if memory_mb[-1] > MAX_MEMORY_GROWTH * max(memory_mb[: len(memory_mb) // 2 + 1]):
        sys.exit("memory is still growing")


if __name__ == "__main__":
    main()
