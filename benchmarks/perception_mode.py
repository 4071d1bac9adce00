"""Steps per CPU second in perception mode, in the scripted agent's episodes, against detection on every whole frame.

python benchmarks/perception_mode.py
"""

import argparse
import time
from typing import Any
from unittest.mock import patch

import gymnasium as gym

from tidygym.agents.episode_loop import run_episode
from tidygym.envs.detector_source import DetectorStream

TASKS = ("Stow", "Rearrange", "Unshelve", "PickTool")
WHOLE_FRAME_STEPS = 12
"""The cost of a whole frame is nearly constant, so a few steps measure it."""


def measure_rate(env: gym.Env[Any, Any], seed: int, actions: list[Any]) -> float:
    env.reset(seed=seed)
    start = time.process_time()
    for action in actions:
        env.step(action)
    return len(actions) / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=100_000)
    seed, process_frame = parser.parse_args().seed, DetectorStream.process_frame

    def process_whole_frame(stream: DetectorStream, *arguments: Any) -> Any:
        stream._source = None
        return process_frame(stream, *arguments)

    for task in TASKS:
        actions = run_episode(gym.make(f"tidygym/{task}-v0"), "scripted", seed).actions
        env = gym.make(f"tidygym/{task}-v0", obs_mode="perception")
        measure_rate(env, seed, actions[:2])  # warms up
        rate = measure_rate(env, seed, actions)
        with patch.object(DetectorStream, "process_frame", process_whole_frame):
            whole_rate = measure_rate(env, seed, actions[:WHOLE_FRAME_STEPS])
        print(
            f"{task}: {rate:.0f} steps/s, {rate / whole_rate:.1f}x the {whole_rate:.1f} of whole frames",
            flush=True,
        )


if __name__ == "__main__":
    main()
