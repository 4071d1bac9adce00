"""Steps per second against panda-gym and Gymnasium-Robotics Fetch, side by side in one run.

    python benchmarks/steps.py --peers PYTHON

PYTHON is an interpreter with `panda-gym gymnasium-robotics "mujoco<3.11"`; Fetch draws through OSMesa
(Debian's `libosmesa6`). Every case takes random actions, with resets, in a process of its own. Rounds are
interleaved, and the figure is the median of steps per CPU second. All three simulate 40 ms a step.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

SIZES = {"state": None, "128 x 128": (128, 128), "640 x 480": (640, 480)}


def make_env(name: str, size: tuple[int, int] | None) -> tuple[Any, bool]:
    """Return an environment, and whether its image requires a call of `render`."""
    import gymnasium as gym

    if name.startswith("Panda"):
        image = {"render_width": size[0], "render_height": size[1], "renderer": "Tiny"} if size else {}
        return gym.make(f"panda_gym:{name}", **image), bool(size)
    if name.startswith("Fetch"):
        image = {"render_mode": "rgb_array", "width": size[0], "height": size[1]} if size else {}
        return gym.make(f"gymnasium_robotics:{name}", **image), bool(size)
    name, _, quality = name.partition(" ")
    options = {"obs_mode": "rgbd", "image_size": size, "render_quality": quality} if size else {}
    return gym.make(
        f"tidygym:tidygym/{name}", **options, **({"count": 8} if "Rearrange" in name else {})
    ), False


def measure_case(name: str, size: tuple[int, int] | None, seconds: float) -> dict[str, float]:
    env, needs_render_call = make_env(name, size)
    env.action_space.seed(0)
    env.reset(seed=0)
    for duration in (0.3, seconds):  # the first pass warms up
        step_count, start = 0, time.process_time()
        while time.process_time() - start < duration:
            _, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if needs_render_call:
                env.render()
            if terminated or truncated:
                env.reset()
            step_count += 1
        rate = step_count / (time.process_time() - start)
    start = time.process_time()
    for _ in range(20):
        env.reset()
    return {"steps": rate, "reset_in_steps": (time.process_time() - start) / 20 * rate}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", help="the interpreter that has the peers; without it, only tidygym runs")
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:
        print("\n" + json.dumps(measure_case(args.case[0], SIZES[args.case[1]], args.seconds)))
        return
    groups = [("PickPlace-v0", ["PandaPickAndPlace-v3", "FetchPickAndPlace-v4"], size) for size in SIZES]
    groups.append(("Rearrange-v0", ["PandaStack-v3"], "state"))
    environment = os.environ | {"MUJOCO_GL": "osmesa", "OPENBLAS_NUM_THREADS": "1", "LP_NUM_THREADS": "1"}
    for env_id, peers, size in groups:
        own_names = [f"{env_id} {quality}" for quality in ("fast", "full")] if SIZES[size] else [env_id]
        runs: dict[str, list[dict[str, float]]] = {
            name: [] for name in [*own_names, *(peers if args.peers else [])]
        }
        for name in list(runs) * args.rounds:
            command = [sys.executable if name in own_names else args.peers, __file__, "--case", name, size]
            process = subprocess.run(
                [*command, "--seconds", str(args.seconds)],
                env=environment,
                capture_output=True,
                text=True,
                check=True,
            )
            runs[name].append(
                json.loads(next(line for line in process.stdout.splitlines() if line.startswith("{")))
            )
        rates = {name: statistics.median(run["steps"] for run in results) for name, results in runs.items()}
        line = ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())
        if args.peers:
            ratios = (rates[name] / max(rates[peer] for peer in peers) for name in own_names)
            line += f"; {' and '.join(f'{ratio:.1f}x' for ratio in ratios)} the faster peer"
        reset_cost = statistics.median(run["reset_in_steps"] for run in runs[own_names[0]])
        print(f"{size}: {line}; a reset costs {reset_cost:.0f} steps", flush=True)


if __name__ == "__main__":
    main()
