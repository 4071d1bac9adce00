"""Steps per CPU second in contact, against panda-gym and Gymnasium-Robotics Fetch, side by side in one run.

    python benchmarks/contact.py --peers PYTHON [--objects DIR]

One proportional controller picks and places the cube in all three simulators: 50 steps of 40 ms an episode, with state
observations and resets. The cluttered case replays the oracle's episodes of ClearPile, with the models in DIR, and
excludes its planning. Each case runs in a process of its own, rounds are interleaved, and the figure is the median.
PYTHON is an interpreter with `panda-gym gymnasium-robotics "mujoco<3.11"`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np

CUBE_CASES = {
    "tidygym:tidygym/PickPlace-v0": 0.03,
    "gymnasium_robotics:FetchPickAndPlace-v4": 0.05,
    "panda_gym:PandaPickAndPlace-v3": 0.05,
}
"""The displacement of a full-scale action in each environment, in metres."""
PILE_CASE = "tidygym:tidygym/ClearPile-v0"
FIRST_SEED, EPISODE_STEPS = 100_000, 50
GAIN, HOVER_HEIGHT, ARRIVAL_DISTANCE, CLOSING_STEPS = 0.6, 0.06, 0.01, 6


def run_controller(env: gym.Env[Any, Any], seed: int, max_displacement: float) -> bool:
    """Move above the cube, descend, close the gripper and go to the goal. Return the success at the last step."""
    observation, heights, closed_step_count = env.reset(seed=seed)[0], [HOVER_HEIGHT, 0.0], 0
    for _ in range(EPISODE_STEPS):
        cube, is_open = observation["achieved_goal"], bool(heights)
        if is_open:
            error = cube + (0, 0, heights[0]) - observation["observation"][:3]
            heights = heights[1:] if np.linalg.norm(error) < ARRIVAL_DISTANCE else heights
        else:
            closed_step_count += 1
            error = (observation["desired_goal"] - cube) * (closed_step_count > CLOSING_STEPS)
        motion = GAIN * error / max_displacement
        action = np.append(motion / max(np.abs(motion).max(), 1), 1 if heights else -1)
        observation, _, _, _, info = env.step(action.astype(np.float32))
    return bool(info["is_success"])


def measure_cube(env_id: str, episode_count: int) -> dict[str, float]:
    env = gym.make(env_id).unwrapped
    run_controller(env, 0, CUBE_CASES[env_id])  # warms up
    start = time.process_time()
    successes = [
        run_controller(env, FIRST_SEED + index, CUBE_CASES[env_id]) for index in range(episode_count)
    ]
    return {
        "rate": EPISODE_STEPS * episode_count / (time.process_time() - start),
        "success": np.mean(successes),
    }


def measure_pile(objects: str | None, episode_count: int) -> dict[str, float]:
    from tidygym.agents.episode_loop import run_episode

    env, successes, step_count, seconds = gym.make(PILE_CASE, objects=objects), [], 0, 0.0
    for seed in range(FIRST_SEED, FIRST_SEED + episode_count):
        actions = run_episode(env, "oracle", seed).actions
        start = time.process_time()
        env.reset(seed=seed)
        successes.append([env.step(action)[4]["is_success"] for action in actions][-1])
        step_count, seconds = step_count + len(actions), seconds + time.process_time() - start
    return {"rate": step_count / seconds, "success": np.mean(successes)}


def run_case(python: str, env_id: str) -> dict[str, float]:
    command = [python, __file__, *sys.argv[1:], "--case", env_id]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    result: dict[str, float] = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", help="the interpreter that has the peers; without it, only tidygym runs")
    parser.add_argument("--objects", help="models for the pile; the default is procedural objects")
    parser.add_argument("--episodes", type=int, default=50, help="cube episodes in each round")
    parser.add_argument("--pile-episodes", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:
        is_pile = args.case == PILE_CASE
        result = (
            measure_pile(args.objects, args.pile_episodes)
            if is_pile
            else measure_cube(args.case, args.episodes)
        )
        print("\n" + json.dumps(result))
        return
    own_id, *peer_ids = CUBE_CASES
    interpreters = {own_id: sys.executable} | dict.fromkeys(peer_ids if args.peers else (), args.peers)
    results: dict[str, list[dict[str, float]]] = {env_id: [] for env_id in interpreters}
    for env_id, python in list(interpreters.items()) * args.rounds:
        results[env_id].append(run_case(python, env_id))
    if args.pile_episodes:
        results[PILE_CASE] = [run_case(sys.executable, PILE_CASE)]
    rates = {env_id: statistics.median(run["rate"] for run in runs) for env_id, runs in results.items()}
    for env_id, rate in rates.items():
        ratio = f", {rate / max(rates[peer] for peer in peer_ids):.2f}x the faster peer" if args.peers else ""
        print(f"{env_id}: {rate:,.0f} steps/s, success {results[env_id][0]['success']:.0%}{ratio}")


if __name__ == "__main__":
    main()
