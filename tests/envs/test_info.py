"""The entries of `info` that describe an episode: completion, drops, hard contacts, time and the instruction."""

import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode
from tidygym.envs.tasks.pick_place import CUBE_SIDE
from tidygym.geometry import make_transform
from tidygym.goal import Goal

IDLE_ACTION = np.array([0, 0, 0, 1], np.float32)


def restore_cube_above_table(env, height):
    env.reset(seed=0)
    snapshot = env.unwrapped.snapshot()
    poses = make_transform((0.12, 0.12, CUBE_SIDE / 2 + height))[None]
    env.unwrapped.restore(replace(snapshot, physics_state=replace(snapshot.physics_state, poses=poses)))


def step_repeatedly(env, action, step_count):
    return [env.step(np.float32(action))[4] for _ in range(step_count)][-1]


@pytest.mark.parametrize(("height", "expected_count"), [(0.02, 0), (0.04, 1), (0.15, 1)])
def test_fall_counts_as_drop_above_max_height(make_env, height, expected_count):
    env = make_env("PickPlace")
    restore_cube_above_table(env, height)
    info = step_repeatedly(env, IDLE_ACTION, 20)
    assert (info["dropped"], info["hard_contacts"]) == (expected_count, 0)
    assert info["robot_time"] == pytest.approx(0.8)
    assert env.reset(seed=0)[1]["dropped"] == 0


def test_lowering_held_object_is_no_incident_and_releasing_it_is(make_env):
    env = make_env("PickPlace", max_episode_steps=500)
    episode = run_episode(env, "oracle", 0)
    assert episode.info["is_success"]
    step_repeatedly(env, (0, 0, 1, -1), 8)
    info = step_repeatedly(env, (0, 0, -1, -1), 3)
    assert (info["dropped"], info["hard_contacts"]) == (0, 0)
    assert step_repeatedly(env, IDLE_ACTION, 15)["dropped"] == 1


def test_pressing_on_object_counts_one_hard_contact(make_env):
    env = make_env("PickPlace", max_episode_steps=500)
    episode = Episode(env, 0)
    episode.robot.grip(0.0)
    world = env.unwrapped.world
    assert episode.robot.move(world.cell.make_pose((*world.poses[0, :2, 3], 0.1)), 0.3)
    assert episode.info["hard_contacts"] == 0
    assert step_repeatedly(env, (0, 0, -0.3, -1), 20)["hard_contacts"] == 1
    snapshot = env.unwrapped.snapshot()
    env.reset(seed=1)
    assert env.unwrapped.restore(snapshot)[1]["hard_contacts"] == 1


def test_fall_in_progress_survives_restore_and_copy(make_env):
    env = make_env("PickPlace")
    restore_cube_above_table(env, 0.035)  # less than 3 cm of it remain after one step
    step_repeatedly(env, IDLE_ACTION, 1)
    snapshot, env_copy = env.unwrapped.snapshot(), copy.deepcopy(env)
    env.reset(seed=1)
    restored_info = env.unwrapped.restore(snapshot)[1]
    assert (restored_info["dropped"], restored_info["robot_time"]) == (0, 0.04)
    for continued_env in (env, env_copy):
        assert step_repeatedly(continued_env, IDLE_ACTION, 5)["dropped"] == 1
    env_copy.close()


def test_closed_doors_give_no_credit_and_count_while_open(make_env):
    env, snapshots = make_env("PutAway"), []
    episode = run_episode(env, "oracle", 2, lambda: snapshots.append(env.unwrapped.snapshot()))
    assert episode.info["goal_completion"] == 1
    values = [env.unwrapped.restore(snapshot)[1]["goal_completion"] for snapshot in snapshots[::40]]
    assert values[0] == 0 and set(values) == {0, 0.5}


def test_instruction_of_goal_precedes_that_of_task(make_env):
    env = make_env("PickTool")
    instruction = env.reset(seed=0)[1]["instruction"]
    snapshot = env.unwrapped.snapshot()
    assert snapshot.scene.objects[snapshot.goal.target_indices[0]].shape.category in instruction
    info = env.unwrapped.restore(replace(snapshot, goal=Goal(snapshot.goal.conditions)))[1]
    assert info["instruction"] == env.unwrapped.task.instruction != instruction


def test_vector_env_batches_episode_entries():
    envs = gym.make_vec("tidygym/PickPlace-v0", num_envs=2, process_count=1)
    assert envs.reset(seed=0)[1]["instruction"].tolist() == ["Move the cube to the goal position."] * 2
    infos = envs.step(np.stack([IDLE_ACTION] * 2))[4]
    assert infos["robot_time"].tolist() == [0.04] * 2
    assert [infos[key].tolist() for key in ("goal_completion", "dropped", "hard_contacts")] == [[0, 0]] * 3
    envs.close()
