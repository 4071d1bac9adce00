"""What counts as a confirmed goal, and which objects belong to the task."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from safety_scenes import add_post, create_verifier, observe_plant

from tidygym.agents.camera_agent import create_camera, create_goal_spec
from tidygym.agents.episode import Episode
from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.color_differences import describe_color_changes
from tidygym.agents.scripted.flat_differences import describe_flat_changes
from tidygym.agents.scripted.goal_verification import GoalVerifier
from tidygym.geometry import make_transform
from tidygym.goal_spec import GoalSpec
from tidygym.planning.safety.camera_motion import measure_table_shift
from tidygym.planning.safety.consistency import InconsistentViewError
from tidygym.skills import Skill


def verify_poses(env, camera, poses):
    goal, frame = (camera.measure_frame(camera.render_view(p)) for p in (env.goal.target_poses, poses))
    verifier = GoalVerifier(GoalSpec(image=goal))
    verifier.add_observation(SceneObservation(frame, env.cell, env.cell.home_pose))
    verifier.check_goal()


def test_displaced_shelf_contents_are_reported(make_env):
    episode = Episode(make_env("Stow"), 0)
    env, verifier = episode.unwrapped_env, GoalVerifier(GoalSpec())

    def remove_objects_and_observe(indices):
        snapshot = env.snapshot()
        poses = snapshot.physics_state.poses.copy()
        poses[list(indices), :2, 3] += 3
        env.restore(replace(snapshot, physics_state=replace(snapshot.physics_state, poses=poses)))
        return SceneObservation(create_camera(episode).capture(), env.cell, episode.robot.state().tool)

    verifier.add_observation(remove_objects_and_observe(env.goal.target_indices))
    verifier.check_goal()
    verifier.add_observation(remove_objects_and_observe(range(len(env.world.poses))))
    with pytest.raises(AgentFailureError, match="has been displaced"):
        verifier.check_goal()


def test_post_that_is_not_in_goal_image_is_not_grasped(start_emulation):
    plant = start_emulation("table", seed=3).plant
    verifier, poses = create_verifier(plant), plant.episode.unwrapped_env.world.poses
    add_post(plant, (0.3, 0.3), 0.6)
    verifier.add_observation(observe_plant(plant))
    grasps = map(plant.cell.make_pose, [(0.3, 0.3, 0.15), *poses[:, :3, 3]])
    results = [verifier.is_target_foreign(Skill("transfer", pose, pose)) for pose in grasps]
    assert results == [True] + [False] * len(poses)


def test_swapped_mugs_are_reported(start_emulation):
    plant = start_emulation("delta_x1", seed=200492, split="test", count=3).plant
    with pytest.raises(AgentFailureError, match=r"mug is 1\d\.\d cm from its goal"):
        create_verifier(plant).check_goal()


@pytest.mark.parametrize(
    ("offset", "expectation"), [(0.0, nullcontext()), (0.026, pytest.raises(AgentFailureError))]
)
def test_large_object_that_overlaps_its_goal_is_measured(start_emulation, offset, expectation):
    plant = start_emulation("taarlab", seed=200288, split="test", count=3).plant
    env = plant.episode.unwrapped_env
    snapshot, poses = env.snapshot(), env.goal.target_poses.copy()
    poses[2, 0, 3] += offset
    env.restore(replace(snapshot, physics_state=replace(snapshot.physics_state, poses=poses)))
    with expectation:
        create_verifier(plant).check_goal()


def test_goal_image_from_another_camera_pose_is_refused(start_emulation):
    plant = start_emulation("table", seed=3).plant
    verifier, env = create_verifier(plant), plant.episode.unwrapped_env
    snapshot = env.snapshot()
    pose = make_transform((0.01, 0, 0)) @ snapshot.scene.world_from_camera
    env.restore(replace(snapshot, scene=replace(snapshot.scene, world_from_camera=pose)))
    with pytest.raises(InconsistentViewError, match="record the goal again"):
        verifier.add_observation(observe_plant(plant))


def test_release_at_unmeasured_position_confirms_nothing(make_env):
    episode = Episode(make_env("Stow", count=1), 0)
    env, verifier, camera = episode.unwrapped_env, GoalVerifier(GoalSpec()), create_camera(episode)
    verifier.add_observation(SceneObservation(camera.capture(), env.cell, env.cell.home_pose))
    snapshot, start = env.snapshot(), env.cell.make_pose(env.world.poses[0, :3, 3])
    verifier.record_skill(Skill("transfer", start, start.translate((0, 0.3, 1.0))))
    poses = snapshot.physics_state.poses.copy()
    poses[0, :2, 3] += 3
    env.restore(replace(snapshot, physics_state=replace(snapshot.physics_state, poses=poses)))
    verifier.add_observation(SceneObservation(camera.capture(), env.cell, env.cell.home_pose))
    with pytest.raises(AgentFailureError, match="lost or hidden"):
        verifier.check_goal()


def test_post_with_colour_of_small_lid_is_not_grasped(start_emulation):
    plant = start_emulation("table", seed=400039, split="test").plant
    verifier = create_verifier(plant)
    add_post(plant, (-0.33, -0.235), 0.8)
    verifier.add_observation(observe_plant(plant))
    pose = plant.cell.make_pose((-0.33, -0.237, 0.187))
    assert verifier.is_target_foreign(Skill("transfer", pose, pose))


def test_displaced_spoon_is_reported_without_detection(start_emulation):
    plant = start_emulation("taarlab", seed=401048, split="test", count=3).plant
    camera, poses = plant.camera, plant.episode.unwrapped_env.goal.target_poses
    goal, results = camera.measure_frame(camera.render_view(poses)), []
    for offset in (0.012, 0.2):
        moved_poses = poses.copy()
        moved_poses[1, 1, 3] -= offset
        frame = camera.measure_frame(camera.render_view(moved_poses))
        results.append(len(describe_flat_changes(plant.cell, frame, goal)))
    assert results == [0, 2]


def test_moved_objects_on_plain_table_are_no_camera_motion(start_emulation):
    plant = start_emulation("delta_x1", seed=401168, split="test", count=3).plant
    goal = create_goal_spec(plant.episode.unwrapped_env, plant.camera).image
    assert measure_table_shift(goal, plant.camera.capture()) < 0.002


def test_swapped_bottles_of_one_shape_are_reported_without_detection(start_emulation):
    plant = start_emulation("delta_x1", seed=402148, split="test", count=3).plant
    camera, poses = plant.camera, plant.episode.unwrapped_env.goal.target_poses
    goal, *frames = (camera.measure_frame(camera.render_view(p)) for p in (poses, poses, poses[[0, 2, 1]]))
    assert [bool(describe_color_changes(plant.cell, frame, goal)) for frame in frames] == [False, True]


@pytest.mark.parametrize(("cell_name", "relative_height"), [("shelf", 0.8), ("delta6", 1.1)])
def test_table_behind_post_is_not_confirmed_empty(start_emulation, cell_name, relative_height):
    """The taller post is also detected as a piece of furniture."""
    plant = start_emulation(cell_name, seed=404046, split="test").plant
    add_post(plant, (0.18, 0.157), relative_height)
    env = plant.episode.unwrapped_env
    snapshot, poses = env.snapshot(), env.world.poses.copy()
    poses[list(env.goal.target_indices), :2, 3] += 3
    env.restore(replace(snapshot, physics_state=replace(snapshot.physics_state, poses=poses)))
    with pytest.raises(AgentFailureError, match="hides the table"):
        create_verifier(plant).check_goal()


def test_whisk_that_turned_about_its_visible_center_is_reported(start_emulation):
    plant = start_emulation("table", task="tidygym/Rearrange-v0", seed=402480, split="test").plant
    env = plant.episode.unwrapped_env
    poses, pivot = env.goal.target_poses.copy(), np.array([-0.094, 0.201, 0])
    verify_poses(env, plant.camera, poses)
    poses[4] = make_transform(pivot, -0.65) @ make_transform(-pivot) @ poses[4]
    with pytest.raises(AgentFailureError, match=r"whisk is 2\.\d cm"):
        verify_poses(env, plant.camera, poses)


def test_knives_with_different_handles_are_not_interchangeable(make_env):
    episode = Episode(make_env("Rearrange", split="val"), 6)
    env = episode.unwrapped_env
    with pytest.raises(AgentFailureError, match="knife"):
        verify_poses(env, create_camera(episode), env.goal.target_poses[[0, 1, 3, 2, 4]])


def test_flat_tools_beside_one_tall_object_are_verified(start_emulation):
    plant = start_emulation("delta_x1", seed=404213, split="test", count=3).plant
    with pytest.raises(AgentFailureError, match="spoon"):
        create_verifier(plant).check_goal()


def test_short_post_with_colour_of_shelf_contents_is_not_grasped(start_emulation):
    plant = start_emulation("shelf", seed=2).plant
    verifier, poses = GoalVerifier(GoalSpec()), plant.episode.unwrapped_env.world.poses
    add_post(plant, (0.2, 0.3), 0.5)  # an identical post is in the first frame
    verifier.add_observation(observe_plant(plant))
    add_post(plant, (-0.1, 0.08), 0.3)
    verifier.add_observation(observe_plant(plant))
    grasps = map(plant.cell.make_pose, [(-0.1, 0.08, 0.1), *poses[:3, :3, 3]])
    results = [verifier.is_target_foreign(Skill("transfer", pose, pose)) for pose in grasps]
    assert results == [True, False, False, False]


def test_displaced_fork_with_hidden_head_is_reported(start_emulation):
    """A mug hides one end of the fork, which is moved along its axis."""
    plant = start_emulation("table", task="tidygym/Rearrange-v0", seed=410075, split="test").plant
    env = plant.episode.unwrapped_env
    poses = env.goal.target_poses.copy()
    verify_poses(env, plant.camera, poses)
    poses[7, :2, 3] += 0.02, -0.019
    with pytest.raises(AgentFailureError, match=r"is [23]\.\d cm from its goal"):
        verify_poses(env, plant.camera, poses)


def test_bottle_that_is_missing_from_pot_is_reported(start_emulation):
    """The detector does not find the bottle in the goal image."""
    plant = start_emulation("taarlab", seed=410162, split="test", count=3).plant
    env = plant.episode.unwrapped_env
    poses = env.goal.target_poses.copy()
    poses[1, 1, 3] -= 0.025
    verify_poses(env, plant.camera, poses)
    poses[1, :2, 3] += 3
    with pytest.raises(AgentFailureError, match="goal image"):
        verify_poses(env, plant.camera, poses)


def test_refused_skill_confirms_no_stowed_object(start_emulation):
    """One carton is moved after two skills with nearby targets, one bottle is stowed, and the other is lost."""
    plant = start_emulation("shelf", seed=420289, split="test").plant
    env, verifier = plant.episode.unwrapped_env, create_verifier(plant)
    snapshot, poses = env.snapshot(), env.world.poses.copy()
    poses[2, :3, 3] = 1.5, -1.5, -0.1
    for index, position in (
        (None, (0.19, 0.55, 0.335)),
        (0, (0.187, 0.524, 0.335)),
        (1, (0.105, 0.508, 0.323)),
    ):
        start = plant.cell.make_pose(poses[index or 0, :3, 3])
        verifier.record_skill(Skill("transfer", start, plant.cell.make_pose(position)))
        if index is not None:
            poses[index, :3, 3] = position
        env.restore(replace(snapshot, physics_state=replace(snapshot.physics_state, poses=poses.copy())))
        verifier.add_observation(observe_plant(plant))
    with pytest.raises(AgentFailureError, match="1 of 3 objects left the table"):
        verifier.check_goal()


def test_swapped_mugs_of_pale_colours_are_reported(start_emulation):
    plant = start_emulation("taarlab", seed=420410, split="test", count=3).plant
    with pytest.raises(AgentFailureError, match="other colours"):
        create_verifier(plant).check_goal()
