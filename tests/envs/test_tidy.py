from dataclasses import replace

import numpy as np
import pytest

from tidygym.errors import InputError
from tidygym.instructions import parse_instruction
from tidygym.rules import RELATIONS

TABLE_COUNTS = {"easy": 3, "medium": 6}


def restore_poses(env, poses):
    snapshot = env.snapshot()
    return env.restore(replace(snapshot, physics_state=replace(snapshot.physics_state, poses=poses)))


def wait_for_steps(env, step_count):
    action = np.append(np.zeros(6), 1).astype(np.float32)
    return [env.step(action) for _ in range(step_count)][-1][-1]


@pytest.mark.parametrize("difficulty", ["easy", "medium", "hard"])
def test_scene_is_at_rest_unsolved_and_has_stable_solution(make_env, difficulty):
    env = make_env("Tidy", difficulty=difficulty, split="test").unwrapped
    for seed in range(3):
        observation, info = env.reset(seed=seed)
        scene, rules = env.world.scene, parse_instruction(info["instruction"])
        assert observation["goal_rules"][: len(rules) + 1, 0].tolist() == [
            *(RELATIONS.index(r.destination.relation) for r in rules),
            -1,
        ]
        is_on_table = scene.poses[:, 1, 3] < env.cell.furniture_distance - 0.05
        if difficulty == "hard":
            assert len(env.goal.target_indices) == 10
            assert is_on_table.sum() in (7, 8)
            assert scene.joints
        else:
            assert is_on_table.sum() == TABLE_COUNTS[difficulty]
        info = wait_for_steps(env, 8)
        assert (info["goal_completion"], info["disturbed"]) == (0, 0)
        assert np.abs(env.world.poses - scene.poses)[:, :3, 3].max() < 0.005
        restore_poses(env, env.goal.target_poses)
        assert wait_for_steps(env, 12)["is_success"]


def test_wrong_shelf_or_lying_object_is_no_success(make_env):
    env = make_env("Tidy", split="val").unwrapped
    env.reset(seed=1)
    condition = next(c for c in env.goal.conditions if c.up_axes is not None)
    for change in ("shelf", "rotation"):
        poses = env.goal.target_poses.copy()
        pose = poses[condition.object_index]
        if change == "shelf":
            pose[0, 3] *= -1
        else:
            pose[:3, :3] = np.array([(1, 0, 0), (0, 0, -1), (0, 1, 0)]) @ pose[:3, :3]
        restore_poses(env, poses)
        assert [c for c in env.goal.conditions if not c.is_satisfied(env.world)] == [condition]


def test_randomisation_keeps_colors_that_instruction_names(make_env):
    plain, randomised = (make_env("Tidy", difficulty="easy", randomise=flag) for flag in (False, True))
    assert plain.reset(seed=0)[1]["instruction"] == randomised.reset(seed=0)[1]["instruction"]
    names = [[body.shape.name for body in env.unwrapped.world.scene.objects] for env in (plain, randomised)]
    assert names[0] == names[1]


@pytest.mark.parametrize(
    "options",
    [
        {"obs_mode": "rgbd", "control": "primitive"},
        {"obs_mode": "perception", "perception": "truth", "control": "joint"},
    ],
)
def test_observation_is_in_space_in_other_modes(make_env, options):
    env = make_env("Tidy", difficulty="easy", **options)
    env.reset(seed=0)
    env.action_space.seed(0)
    observation = env.step(env.action_space.sample())[0]
    assert observation in env.observation_space
    assert observation["goal_rules"][0, 0] == 0


def test_user_meshes_supply_targets_and_furniture(make_env, export_mesh, tmp_path):
    for category in ("can", "mug"):
        export_mesh(category, tmp_path / "objects" / f"{category}.obj", index=1)
    env = make_env("Tidy", difficulty="easy", objects=tmp_path / "objects", up="z").unwrapped
    env.reset(seed=0)
    assert {"can.obj", "mug.obj"} <= {body.shape.name for body in env.world.scene.objects[:3]}
    env = make_env("Tidy", furniture=export_mesh("table", tmp_path / "table.obj"), up="z")
    with pytest.raises(InputError, match="two open shelves, one above the other"):
        env.reset(seed=0)


def test_invalid_options_are_refused(make_env):
    with pytest.raises(InputError, match="unknown difficulty 'extreme'"):
        make_env("Tidy", difficulty="extreme")
    with pytest.raises(InputError, match="three-axis wrist"):
        make_env("Tidy", robot="default").reset(seed=0)
