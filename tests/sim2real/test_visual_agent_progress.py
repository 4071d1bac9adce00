"""The visual agent stops instead of moving objects at random."""

import numpy as np
import pytest
from safety_scenes import observe_plant

from tidygym.agents.agent_registry import create_policy
from tidygym.agents.camera_agent import create_goal_spec
from tidygym.agents.failures import AgentFailureError
from tidygym.agents.learned.height_map import TOP_GRID
from tidygym.agents.learned.proposals import Proposal
from tidygym.agents.learned.top_view import TopView
from tidygym.geometry import make_transform


def test_visual_agent_stops_without_progress(start_emulation):
    """No skill is executed, so the table stays as it is."""
    plant = start_emulation("table", seed=3).plant
    policy, observation = create_policy("visual", plant.episode), observe_plant(plant)
    policy.reset(create_goal_spec(plant.episode.unwrapped_env, plant.camera))
    assert all(policy.get_action(observation) for _ in range(4))
    with pytest.raises(AgentFailureError, match="no progress in 4 skills"):
        policy.get_action(observation)


def test_top_view_tells_placed_from_displaced_objects(start_emulation):
    plant = start_emulation("table", seed=3).plant
    camera, goal = plant.camera, plant.episode.unwrapped_env.goal
    goal_frame, results = camera.measure_frame(camera.render_view(goal.target_poses)), []
    for offset in (0.003, 0.025):
        poses = make_transform((offset, 0, 0)) @ goal.target_poses
        view = TopView(TOP_GRID.render_maps(camera.measure_frame(camera.render_view(poses)), goal_frame))
        results.append([view.is_at_goal(position) for position in poses[:, :3, 3]])
    assert all(results[0]) and not any(results[1])


def test_patterned_bowl_at_its_goal_is_not_taken_for_displaced(start_emulation):
    plant = start_emulation("table", task="tidygym/Rearrange-v0", seed=300204, split="test").plant
    camera, env = plant.camera, plant.episode.unwrapped_env
    goal_frame = camera.measure_frame(camera.render_view(env.goal.target_poses))
    assert TopView(TOP_GRID.render_maps(camera.capture(), goal_frame)).is_at_goal(env.world.poses[0, :3, 3])


def test_wide_grasp_has_rim_grasps_as_alternatives():
    tip, viewpoint = np.array([0.1, 0.0, 0.02]), np.array([0.1, 0.6, 1.0])
    proposal = Proposal(1.0, tip, 0.0, 0.08, tip * (1, 1, 0), np.zeros(3), 0.0)
    variants = list(proposal.generate_variants(viewpoint))
    assert [variant.tip[0] for variant in variants] == pytest.approx([0.1, 0.06, 0.14])
    assert all(variant.opening < 0.05 for variant in variants[1:])
