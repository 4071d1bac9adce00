import importlib
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from tidygym.agents.episode_loop import run_episode
from tidygym.assets.layout import compute_resting_pose
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.procedural.objects.goods import build_book
from tidygym.assets.procedural.objects.sub_families import ObjectSpec
from tidygym.envs.tasks.pick_place import PickPlace
from tidygym.envs.tasks.stow import Stow
from tidygym.errors import InputError
from tidygym.geometry import Box, get_yaw, make_transform
from tidygym.goal import At, Goal, Stowed
from tidygym.scene import Body


@pytest.fixture
def import_example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


@pytest.mark.parametrize(("module", "env_id"), [("fill_tray", "FillTray-v0"), ("align_box", "AlignBox-v0")])
def test_oracle_solves_example_task(import_example, assert_success_rate, module, env_id):
    import_example(module)
    with gym.make(env_id, split="val", reward="dense") as env:
        assert not env.reset(seed=0)[1]["is_success"]
        assert_success_rate(env, "oracle", 3, 0.99)


@pytest.mark.parametrize(
    ("module", "env_id", "count_name"),
    [("nest_bowls", "NestBowls-v0", "BOWL_COUNT"), ("shelve_books", "ShelveBooks-v0", "BOOK_COUNT")],
)
def test_oracle_solves_arrangement_example(import_example, monkeypatch, module, env_id, count_name):
    monkeypatch.setattr(import_example(module), count_name, 2)
    with gym.make(env_id, split="val") as env:
        assert run_episode(env, "oracle", 0).info["is_success"]


def test_oracle_stows_into_two_pieces_at_different_headings(import_example, make_env):
    class OneObjectPerPiece(import_example("two_shelves").TwoShelves):
        def sample(self, rng, cell, catalog):
            scene, _ = super().sample(rng, cell, catalog)
            return scene, Goal([Stowed(index, body.volumes) for index, body in enumerate(scene.fixtures[2:])])

    episode = run_episode(make_env("Stow", task=OneObjectPerPiece, robot="delta6"), "oracle", 0)
    assert episode.info["is_success"]
    assert np.ptp([np.arctan2(*skill.end.approach[:2]) for skill in episode.skills]) == pytest.approx(
        0.5, abs=0.02
    )


def test_scripted_agent_finds_two_pieces_and_stows_into_them(import_example, make_env):
    env, decisions = make_env("Stow", task=import_example("two_shelves").TwoShelves, robot="delta6"), []
    episode = run_episode(env, "scripted", 0, on_decision=lambda _, decision: decisions.append(decision))
    assert episode.info["is_success"]
    detected_yaws = [box.yaw for box in decisions[0].boxes]
    expected_yaws = sorted(get_yaw(body.pose) for body in env.unwrapped.world.scene.fixtures[2:])
    assert [min(detected_yaws), max(detected_yaws)] == pytest.approx(expected_yaws, abs=0.02)


@dataclass(frozen=True)
class ShelveFlatBook(Stow):
    """A notebook lies on the table. The target volumes are 6 cm deep, so that it fits only if it stands."""

    def sample(self, rng, cell, catalog):
        scene, _ = super().sample(rng, cell, catalog)
        builder = Builder()
        build_book(builder, rng, ObjectSpec("notebook", (0.11, 0.07, 0.018), 0.08, 0.0))
        book = builder.build_object(f"notebook/{rng.integers(2**32)}", "book", 0.08, upright=True)
        body = Body(book, compute_resting_pose(book, 0, 0.25, 0, make_transform(yaw=rng.uniform(-3, 3))))
        volumes = [
            Box(box.center + (0, 0.03 - box.size[1] / 2, 0), np.array([box.size[0], 0.06, box.size[2]]))
            for box in scene.volumes
        ]
        return replace(scene, objects=[body]), Goal([Stowed(0, volumes)])


@pytest.mark.parametrize("seed", range(2))
def test_delta6_picks_a_flat_book_from_above_and_stands_it_on_a_shelf(make_env, seed):
    episode = run_episode(make_env("Stow", task=ShelveFlatBook, robot="delta6"), "oracle", seed)
    world, skill = episode.unwrapped_env.world, episode.skills[0]
    assert episode.info["is_success"]
    assert skill.start.approach[2] < -0.99 and skill.end.approach[1] > 0.99
    assert world.scene.poses[0, 2, 2] > 0.99 and abs(world.poses[0, 2, 2]) < 0.05


def make_condition_env(make_env, condition):
    class ConditionTask(PickPlace):
        hint = None

        def sample(self, rng, cell, catalog):
            return super().sample(rng, cell, catalog)[0], Goal([condition])

    return make_env("PickPlace", task=ConditionTask)


def make_condition(target_poses):
    class FixedTargets(At):
        def sample_target_poses(self, state, rng):
            return target_poses

    return FixedTargets(0, np.ones(3))


def test_condition_without_a_member_raises_input_error_that_names_it(make_env):
    class Incomplete:
        object_index = 0

        def is_satisfied(self, state):
            return False

    with pytest.raises(InputError, match="Incomplete lacks compute_distance, sample_target_poses"):
        make_condition_env(make_env, Incomplete()).reset(seed=0)


@pytest.mark.parametrize("target_poses", [np.eye(4), np.zeros((5, 3)), np.full((1, 4, 4), np.nan), None])
def test_invalid_target_poses_raise_input_error(make_env, target_poses):
    with pytest.raises(InputError, match=r"FixedTargets\.sample_target_poses must return .* \(K, 4, 4\)"):
        run_episode(make_condition_env(make_env, make_condition(target_poses)), "oracle", 0)


def test_condition_without_target_poses_is_a_planning_failure(make_env):
    episode = run_episode(make_condition_env(make_env, make_condition([])), "oracle", 0)
    assert episode.cause == "planning" and not episode.skills


def test_oracle_satisfies_two_conditions_on_one_object_with_one_move(import_example, make_env):
    align_box = import_example("align_box")

    class PositionAndHeading(align_box.AlignBox):
        def sample(self, rng, cell, catalog):
            scene, _ = super().sample(rng, cell, catalog)
            position = np.array([0.1, 0.2, scene.poses[0, 2, 3]])
            return scene, Goal([At(0, position), align_box.Aligned(0, (0, 0), 0.5, 2.4)])

    episode = run_episode(make_env("Rearrange", task=PositionAndHeading), "oracle", 0)
    assert episode.info["is_success"] and len(episode.skills) == 1


def test_state_observation_shows_a_target_pose_of_a_user_condition(make_env):
    class Delegating:
        def __getattr__(self, name):
            return getattr(At(0, np.array([0.1, 0.0, 0.02])), name)

    observation, _ = make_condition_env(make_env, Delegating()).reset(seed=0)
    assert observation["goals"][0, :5] == pytest.approx([1, -1, 0.1, 0.0, 0.02], abs=1e-6)
