from dataclasses import replace

import numpy as np
import pytest

from tidygym.evaluation.goal_markers import OBJECT_COLOR, TARGET_COLOR, compute_goal_markers
from tidygym.evaluation.video_recording import render_panels


@pytest.mark.parametrize(
    "task", ["Reach", "PickPlace", "Stow", "Rearrange", "Unshelve", "PickTool", "PutAway"]
)
def test_every_task_draws_its_goal(make_env, task):
    env = make_env(task, render_mode="rgb_array").unwrapped
    env.reset(seed=0)
    markers = compute_goal_markers(env.goal, env.world)
    object_boxes = [
        box for box, color in zip(markers.boxes, markers.colors, strict=True) if color == OBJECT_COLOR
    ]
    for box, index in zip(object_boxes, env.goal.target_indices, strict=True):
        assert box.contains_points(env.world.poses[index, :3, 3])
    scene_below_legend = render_panels(env)[96:, :640].astype(int)
    assert 50 < (np.abs(scene_below_legend - TARGET_COLOR).max(axis=2) < 10).sum() < 5000


def test_long_instruction_is_wrapped_above_the_scene(make_env):
    env = make_env("Reach").unwrapped
    env.reset(seed=0)
    band_heights = []
    for repeat_count in (1, 6, 100):
        env.goal = replace(env.goal, instruction="put the mug on the shelf " * repeat_count)
        image = render_panels(env, quality="fast", show_goal=False)
        band_heights.append(int((image[:, 0] != image[0, 0]).any(axis=1).argmax()))
        assert image[band_heights[-1] - 28 : band_heights[-1], :640].max() > 240
    assert band_heights == [32, 60, 88]
