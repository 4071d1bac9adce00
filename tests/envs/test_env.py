import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from tidygym.agents.episode_loop import run_episode
from tidygym.envs.randomisation import Randomisation
from tidygym.errors import InputError

TASKS = ["Reach", "PickPlace", "Stow", "Rearrange", "Unshelve", "PickTool", "PutAway"]
# `check_env` tries every render mode, and "human" warns by design on a machine without a display or tkinter.
IGNORE_MISSING_WINDOW = (
    r"ignore:render_mode='human' (cannot open a window \(.*\)|requires Python's tkinter); use 'rgb_array'$"
)


@pytest.mark.filterwarnings("error", IGNORE_MISSING_WINDOW)
@pytest.mark.parametrize(
    ("task", "obs_mode", "control"),
    [  # every pair of values occurs
        (task, obs_mode, ["cartesian", "joint", "primitive"][(task_index + mode_index) % 3])
        for task_index, task in enumerate(TASKS)
        for mode_index, obs_mode in enumerate(["state", "depth", "rgbd"])
    ],
)
def test_check_env_passes(make_env, task, obs_mode, control):
    env = make_env(
        task,
        obs_mode=obs_mode,
        control=control,
        image_size=(64, 48),
        reward="dense" if control == "joint" else "sparse",
    )
    check_env(env.unwrapped, skip_render_check=control != "cartesian")
    assert hasattr(env.unwrapped, "compute_reward") == (obs_mode == "state" and task in TASKS[:2])
    assert obs_mode == "state" or not {"objects", "achieved_goal"} & set(env.observation_space.keys())


def replay_actions(env, seed, actions):
    return [env.reset(seed=seed), *(env.step(action) for action in actions)]


@pytest.mark.parametrize(("task", "randomise"), [("Stow", False), *((task, True) for task in TASKS[1:6])])
def test_reused_and_new_env_are_bit_identical(make_env, task, randomise):
    reused_env, new_env = (
        make_env(task, obs_mode="rgbd", image_size=(48, 48), randomise=randomise) for _ in range(2)
    )
    run_episode(reused_env, "oracle", 1)
    actions = run_episode(reused_env, "oracle", 2).actions
    assert data_equivalence(
        replay_actions(reused_env, 2, actions), replay_actions(new_env, 2, actions), exact=True
    )
    assert (reused_env.unwrapped.world.poses == new_env.unwrapped.world.poses).all()
    assert not np.allclose(
        reused_env.unwrapped.world.poses, reused_env.unwrapped.world.scene.poses, atol=0.01
    )


def test_snapshot_restored_during_grasp_reproduces_episode(make_env):
    env, other_env = make_env("Stow").unwrapped, make_env("Stow").unwrapped
    actions = run_episode(env, "oracle", 0).actions
    final_poses = env.world.poses
    env.reset(seed=0)
    remaining_actions, held_step_count = list(actions), 0
    while held_step_count < 10:
        env.step(remaining_actions.pop(0))
        is_holding = any(env.world.get_grasp_contacts(index) is not None for index in range(3))
        held_step_count = (held_step_count + 1) * is_holding
    snapshot, rollouts = env.snapshot(), []
    for restored_env in (env, other_env):
        rollouts.append(
            [restored_env.restore(snapshot), *(restored_env.step(action) for action in remaining_actions)]
        )
        assert np.abs(restored_env.world.poses - final_poses)[:, :3, 3].max() < 0.002
    assert data_equivalence(*rollouts, exact=True)
    assert (
        pickle.loads(pickle.dumps(snapshot)).scene.objects[0].shape.name
        == snapshot.scene.objects[0].shape.name
    )


def test_seeded_scenes_are_independent_of_obs_mode_and_randomisation(make_env):
    envs = [
        make_env("Rearrange"),
        make_env("Rearrange", obs_mode="rgbd"),
        make_env("Rearrange", randomise=True),
    ]
    for seed in (3, None):
        for env in envs:
            env.reset(seed=seed)
        assert len({env.unwrapped.world.scene.poses.tobytes() for env in envs}) == 1


@pytest.mark.parametrize("vectorization_mode", ["sync", "async"])
def test_vector_env_matches_single_env(make_env, vectorization_mode):
    envs = gym.make_vec("tidygym:tidygym/PickPlace-v0", 2, vectorization_mode, obs_mode="depth")
    envs.reset(seed=5)
    actions = np.random.default_rng(0).uniform(-1, 1, (55, 2, 4)).astype(np.float32)
    batches = [envs.step(action) for action in actions]
    envs.close()
    single_rollout = replay_actions(make_env("PickPlace", obs_mode="depth"), 6, actions[:50, 1])
    assert (batches[49][0]["depth"][1] == single_rollout[50][0]["depth"]).all() and batches[49][3].all()


@pytest.mark.parametrize("reward", ["sparse", "dense"])
def test_compute_reward_is_stateless_batched_and_matches_step(make_env, reward):
    env = make_env("PickPlace", reward=reward)
    steps = replay_actions(env, 0, run_episode(env, "oracle", 0).actions)[1:]
    achieved, desired = (
        np.array([step[0][key] for step in steps]) for key in ("achieved_goal", "desired_goal")
    )
    rewards = make_env("PickPlace", reward=reward).unwrapped.compute_reward(achieved, desired, None)
    assert rewards.tolist() == [step[1] for step in steps] and rewards[-1] > rewards[0]


def test_dense_reward_increases_with_task_progress(make_env):
    env = make_env("Stow", reward="dense")
    rewards = [step[1] for step in replay_actions(env, 0, run_episode(env, "oracle", 0).actions)[1:]]
    assert rewards[0] < -3 < rewards[len(rewards) // 2] < rewards[-1] == 0


def test_depth_noise_is_resampled_per_step_and_independent_of_render(make_env):
    plain_env = make_env("Reach", obs_mode="depth")
    rendered_env = make_env("Reach", obs_mode="depth", render_mode="depth_array")
    initial_depth = plain_env.reset(seed=0)[0]["depth"]
    rendered_env.reset(seed=0)
    assert rendered_env.render().shape == (480, 640)
    plain_depth, rendered_depth = (
        env.step(np.array([0, 0, 0, 1.0]))[0]["depth"] for env in (plain_env, rendered_env)
    )
    assert (plain_depth == rendered_depth).all() and (plain_depth != initial_depth).mean() > 0.3


def test_randomisation_varies_each_enabled_parameter(make_env):
    env = make_env("Rearrange", randomise=Randomisation(friction=4, delay=3)).unwrapped
    samples = []
    for seed in range(12):
        env.reset(seed=seed)
        scene = env.world.scene
        assert all(0.3 <= body.friction <= 0.8 for body in (*scene.objects, *scene.fixtures))
        table_material, first_object = scene.fixtures[0].shape.mesh.paint[0].tobytes(), scene.objects[0]
        samples.append(
            (
                scene.light,
                scene.world_from_camera[0, 3],
                env.get_camera().sensor,
                env.delay,
                table_material,
                first_object.mass_scale,
            )
        )
    assert all(len(set(column)) > 2 for column in zip(*samples, strict=True))
    with pytest.raises(InputError, match=r"Randomisation\.mass"):
        Randomisation(mass=-1)


@pytest.mark.parametrize(
    ("action", "expected_message"),
    [([0, np.nan, 0, 0], "NaN"), ([np.inf, 0, 0, 0], "infinity"), ([0, 0], "shape"), ("up", "numbers")],
)
def test_invalid_action_raises_and_preserves_state(make_env, action, expected_message):
    env = make_env("PickPlace").unwrapped
    env.reset(seed=0)
    initial_joints = env.world.joint_positions
    with pytest.raises(InputError, match=expected_message):
        env.step(action)
    assert env.world.joint_positions is initial_joints


@pytest.mark.parametrize(
    "option", ["obs_mode", "control", "reward", "camera", "robot", "split", "up", "units"]
)
def test_unknown_value_error_lists_choices(make_env, option):
    with pytest.raises(InputError, match=r"'nonsense'; choose from '\w+', '\w+'"):
        make_env("Stow", **{option: "nonsense"})


def test_unknown_option_error_lists_options(make_env):
    with pytest.raises(InputError, match=r"unknown option 'obsmode'.*'obs_mode'"):
        make_env("Stow", obsmode="depth")


def test_step_imports_no_large_dependency_and_prints_nothing():
    code = (
        "import sys, gymnasium as gym; env = gym.make('tidygym:tidygym/Stow-v0', obs_mode='rgbd');"
        "env.reset(); env.step(env.action_space.sample());"
        "assert not {'torch', 'open3d', 'trimesh', 'cv2', 'scipy.spatial', 'shapely'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


VECTOR_ENV_SCRIPT = """
import multiprocessing, sys, gymnasium as gym, tidygym
if __name__ == "__main__":
    options = {"obs_mode": sys.argv[3]}
    single_env = gym.make("tidygym/Stow-v0", **options)
    expected = single_env.reset(seed=4)[0]  # PyBullet and ONNX Runtime are initialised before the fork
    envs = gym.make_vec("tidygym/Stow-v0", 2, "async", {"context": sys.argv[1]}, **options)
    assert (envs.reset(seed=3)[0]["objects"][1] == expected["objects"]).all()
    envs.step(envs.action_space.sample())
    print(*(child.pid for child in multiprocessing.active_children()), flush=True)
    if sys.argv[2] == "closed":
        envs.close()
    else:
        import os
        os._exit(0)
"""


@pytest.mark.parametrize(
    ("context", "shutdown", "obs_mode"),
    [("fork", "closed", "perception"), ("spawn", "closed", "state"), ("fork", "killed", "state")],
)
def test_async_vector_env_steps_and_terminates_its_workers(tmp_path, context, shutdown, obs_mode):
    (tmp_path / "run.py").write_text(VECTOR_ENV_SCRIPT)
    # The workers inherit the stdout pipe, so `subprocess.run` returns only after they exit too.
    command = [sys.executable, tmp_path / "run.py", context, shutdown, obs_mode]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0 and len(result.stdout.split()) == 2, result.stderr


@pytest.mark.parametrize("imports", ["tidygym, gymnasium", "gymnasium, tidygym", "tidygym, gymnasium.spaces"])
def test_registration_is_independent_of_import_order(imports):
    code = f"import {imports}; assert gymnasium.spec('tidygym/Stow-v0').max_episode_steps == 600"
    assert subprocess.run([sys.executable, "-W", "error", "-c", code]).returncode == 0
