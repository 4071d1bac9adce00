"""Random steps and resets in every task, observation mode and control.

    python benchmarks/soak.py [--steps 1000000] [--resets 20000]

It fails at the first observation outside its space, reward that is not finite, or object that passes through the
table or the floor. It ends in failure, too, if memory still grows after the first half.
"""

import argparse
import itertools
import math
import sys
from collections import Counter
from typing import Any

import numpy as np
from memory_usage import get_memory_mb
from suite.environments import MODES, TASKS

from tidygym.envs.controls import CONTROL_MODES
from tidygym.envs.registry import make_registered_env
from tidygym.geometry import Array

ROUND_COUNT = 6
SLOW_CASE_STEP_COUNT = 15
"""Steps per round of the cases in which a step runs a network or a whole skill."""
MAX_MEMORY_GROWTH = 1.03
max_penetration = [0.0]
"""The largest depth in metres of an object's center below the table top."""


def check_tunnelling(world: Any, previous_positions: Array) -> None:
    """Assert that no object's center has passed the middle of the table slab or the floor.

    An impact can briefly press a thin object a few millimetres in. Past the middle, it would be expelled below.
    """
    table, floor = (body.collision_points for body in world.scene.fixtures[:2])
    (low, high), positions = (table.min(axis=0), table.max(axis=0)), world.poses[:, :3, 3]
    is_over_table = np.all(
        [
            (low[:2] < position[:, :2]) & (position[:, :2] < high[:2])
            for position in (previous_positions, positions)
        ],
        axis=(0, 2),
    )
    assert not (
        is_over_table & (previous_positions[:, 2] > low[2] / 2) & (positions[:, 2] <= low[2] / 2)
    ).any(), "through the table"
    max_penetration.append(
        max(
            max_penetration.pop(),
            -positions[is_over_table & (positions[:, 2] > low[2] / 2), 2].min(initial=0),
        )
    )
    on_floor = np.abs(positions[:, :2]).max(axis=1, initial=0) < floor[:, 0].max()
    assert (positions[on_floor, 2] > floor[:, 2].mean()).all(), "through the floor"


def run_soak_episode(env: Any, seed: int, steps: int) -> Counter[str]:
    """Run one episode. Actions have a random and a downward bias, so that the tool reaches objects and limits."""
    rng, observation = np.random.default_rng(seed), env.reset(seed=seed)[0]
    world, last_poses = env.unwrapped.world, [env.unwrapped.world.poses]
    step = world.step

    def step_with_check(*command: Array) -> None:
        step(*command)
        if world.poses is not last_poses[0]:
            check_tunnelling(world, last_poses[0][:, :3, 3])
            last_poses[0] = world.poses

    world.step = step_with_check
    action_bias = rng.uniform(-0.7, 0.7, env.action_space.shape) - 0.2 * np.eye(*env.action_space.shape)[2]
    for _ in range(steps):
        assert env.observation_space.contains(observation), "outside its space"
        observation, reward, *_ = env.step((action_bias + rng.uniform(-1, 1, action_bias.shape)).clip(-1, 1))
        assert math.isfinite(reward), "the reward is not finite"
    assert env.observation_space.contains(observation), "outside its space"
    del world.step
    has_moved = np.abs(world.poses - world.scene.poses).max(initial=0) > 0.02
    return Counter({"resets": 1, "steps": steps, "episodes that moved an object": int(has_moved)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--resets", type=int, default=20_000)
    args = parser.parse_args()
    cases = list(itertools.product(TASKS, MODES, CONTROL_MODES))
    fast_cases = [case for case in cases if case[1] != "perception" and case[2] != "primitive"]
    episodes = math.ceil(args.resets / ROUND_COUNT / len(fast_cases))
    seeds = itertools.count()
    counts = Counter[str]()
    memory_mb = []
    for round_index in range(ROUND_COUNT):
        for task, mode, control in cases:
            options = MODES[mode] | {"control": control, "reward": ("sparse", "dense")[round_index % 3 > 0]}
            lengths = (
                [math.ceil(args.steps / args.resets)] * episodes
                if (task, mode, control) in fast_cases
                else [SLOW_CASE_STEP_COUNT]
            )
            with make_registered_env(f"tidygym/{task}-v0", randomise=round_index % 2 == 1, **options) as env:
                for length, seed in zip(lengths, seeds, strict=False):
                    try:
                        counts += run_soak_episode(env, seed, length)
                    except Exception as error:
                        sys.exit(f"{task}, {options}, round {round_index}, seed {seed}: {error!r}")
        memory_mb.append(get_memory_mb())
        print(
            *(f"{count:,} {name}" for name, count in counts.items()),
            f"{memory_mb[-1]:.0f} MB",
            sep=", ",
            flush=True,
        )
    print(f"no object's centre went more than {1000 * max_penetration[0]:.1f} mm into the table")
    if memory_mb[-1] > MAX_MEMORY_GROWTH * max(memory_mb[: ROUND_COUNT // 2]):
        sys.exit("memory is still growing")


if __name__ == "__main__":
    main()
