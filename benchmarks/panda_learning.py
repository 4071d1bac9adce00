"""`train agent --method tqc` on panda-gym's PickAndPlace, and both learning curves against wall-clock time.

Run `tidygym train agent tidygym/PickPlace-v0 --method tqc --minutes M --out TIDYGYM_RUN`, and then
`python benchmarks/panda_learning.py M TIDYGYM_RUN PANDA_RUN IMAGE`. It needs panda-gym.
"""

import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv

from tidygym.training.agents.algorithms import create_algorithm
from tidygym.training.agents.curve import LearningCurve, plot_curves, read_curve
from tidygym.training.agents.reinforcement import train_rl_policy
from tidygym.training.loop import TrainingRun

ENV_ID, EPISODE_COUNT = "panda_gym:PandaPickAndPlace-v3", 200


class FixedHorizon(gym.Wrapper[Any, Any, Any, Any]):
    """Continues after a success, as PickPlace does, since the shaped reward is positive."""

    def step(self, action: Any) -> Any:
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, False, truncated, info


def main(minutes: float, tidygym_run: Path, panda_run: Path, image_path: Path) -> None:
    envs = DummyVecEnv([lambda: FixedHorizon(gym.make(ENV_ID))] * 16)
    model = create_algorithm("tqc", envs, 50, 0, shapes_reward=True)
    run = TrainingRun(panda_run, minutes, {"env_id": ENV_ID, "method": "tqc"})
    train_rl_policy(model, run, curve := LearningCurve(run))
    print(curve.finalize_outputs())
    env, success_count = gym.make(ENV_ID), 0
    for seed in range(100_000, 100_000 + EPISODE_COUNT):
        observation, is_done = env.reset(seed=seed)[0], False
        while not is_done:
            observation, _, terminated, truncated, info = env.step(
                model.predict(observation, deterministic=True)[0]
            )
            is_done = terminated or truncated
        success_count += info["is_success"]
    print(f"panda-gym: {success_count / EPISODE_COUNT:.1%} of {EPISODE_COUNT} episodes")
    if read_curve(tidygym_run):
        plot_curves(
            {"tidygym PickPlace": read_curve(tidygym_run), "panda-gym PickAndPlace": read_curve(panda_run)},
            image_path,
        )


if __name__ == "__main__":
    main(float(sys.argv[1]), *map(Path, sys.argv[2:]))
