"""Penetration between bodies at a reset, and their displacement in the following second."""

import gymnasium as gym
import numpy as np

from tidygym import ENV_IDS
from tidygym.agents.episode import Episode
from tidygym.geometry import transform_points
from tidygym.io.parallel import run_jobs
from tidygym.physics import simulation


def measure_stability(env_id: str) -> str:
    """Return the largest penetration and displacement over 1,000 resets, with sleeping disabled."""
    simulation.SLEEP_DELAY_STEPS = 1000
    env, overlap, motion = gym.make(env_id, split="test"), 0.0, [0.0]
    for seed in range(1000):
        episode = Episode(env, seed)
        world = episode.unwrapped_env.world
        overlap = max(overlap, world.compute_max_penetration())
        episode.robot.wait(1.0)
        for body, pose in zip(world.scene.objects, world.poses, strict=True):
            motion.append(
                np.linalg.norm(
                    transform_points(pose, body.shape.collision_points) - body.collision_points, axis=1
                ).max()
            )
    return f"deepest overlap {1000 * overlap:.2f} mm, largest motion {1000 * max(motion):.2f} mm"


if __name__ == "__main__":
    for name, result in zip(ENV_IDS.values(), run_jobs(measure_stability, ENV_IDS.values()), strict=True):
        print(f"{name}: {result}", flush=True)
