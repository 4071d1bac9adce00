"""PickTool with a pile, and the simulator's masks in place of the detector's."""

import gymnasium as gym
import numpy as np

from tidygym.agents.camera_agent import create_camera
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode
from tidygym.agents.perturbations import PerturbationConfig
from tidygym.perception.object_clouds import extract_object_clouds


def test_oracle_moves_other_tools_to_pick_from_a_pile():
    with gym.make("tidygym/PickTool-v0", pile=True) as env:
        episodes = [run_episode(env, "oracle", seed) for seed in range(3)]
    assert all(episode.info["is_success"] for episode in episodes)
    assert max(len(episode.skills) for episode in episodes) > 1


def test_true_masks_locate_every_object():
    with gym.make("tidygym/PickTool-v0") as env:
        camera = create_camera(Episode(env, 0, perturbations=PerturbationConfig(true_masks=True)))
        frame, bodies = camera.capture(), env.unwrapped.world.scene.objects
        clouds = extract_object_clouds(frame, camera.detect_objects(frame))
    assert [cloud.detection.category for cloud in clouds] == [body.shape.category for body in bodies]
    for cloud, body in zip(clouds, bodies, strict=True):
        assert np.linalg.norm(cloud.center - body.pose[:3, 3]) < body.shape.size[0] / 3
