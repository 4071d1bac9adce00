import math

import pytest

from tidygym.agents.agent_registry import create_policy
from tidygym.agents.episode import Episode
from tidygym.agents.episode_loop import run_episode, run_policy


@pytest.mark.parametrize(("difficulty", "seed"), [("easy", 0), ("medium", 1), ("hard", 3)])
def test_oracle_solves_each_difficulty(make_env, difficulty, seed):
    episode = run_episode(make_env("Tidy", difficulty=difficulty, split="val"), "oracle", seed)
    assert episode.info["is_success"], episode.reason
    assert ("actuate" in {skill.kind for skill in episode.skills}) == (difficulty == "hard")


def test_oracle_solves_easy_episode_under_primitive_control(make_env):
    episode = run_episode(make_env("Tidy", difficulty="easy", split="val", control="primitive"), "oracle", 0)
    assert episode.info["is_success"], episode.reason


def test_scripted_agent_stands_up_touching_objects_and_leaves_others(make_env):
    episode = run_episode(make_env("Tidy", split="val"), "scripted", 4)
    assert episode.info["is_success"], episode.reason


@pytest.mark.parametrize("seed", [0, 210], ids=["row", "stack_on_upper_level"])
def test_scripted_agent_finds_home_behind_door_and_moves_object_there(make_env, seed):
    def stop_when_enclosed(*_):
        env = episode.unwrapped_env
        conditions = [c for c in env.goal.conditions if c.object_index >= 0 and c.volumes[0].center[0] > 0]
        episode.is_interrupted = any(condition.is_satisfied(env.world) for condition in conditions)

    episode = Episode(make_env("Tidy", difficulty="hard", split="val"), seed, on_decision=stop_when_enclosed)
    run_policy(episode, create_policy("scripted", episode))
    assert episode.is_interrupted, episode.reason
    assert episode.info["disturbed"] == 0


def test_naive_agent_fails_in_clutter(make_env):
    episode = run_episode(make_env("Tidy", difficulty="easy", split="val"), "naive", 0)
    assert episode.skills
    assert not episode.info["is_success"]


def test_fingers_do_not_descend_on_book_that_a_standing_one_partly_hides(make_env):
    def stop_at_second_skill(*_):
        episode.is_interrupted = len(episode.skills) == 2

    episode = Episode(make_env("Tidy", split="val"), 77, on_decision=stop_at_second_skill)
    hidden_book_position = episode.unwrapped_env.world.poses[3, :3, 3].copy()
    run_policy(episode, create_policy("scripted", episode))
    assert math.dist(episode.skills[1].start.position, hidden_book_position) > 0.1
