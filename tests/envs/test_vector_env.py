"""The vector environment of `gym.make_vec`, against Gymnasium's own."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

import tidygym
from tidygym.envs.tasks.reach import Reach
from tidygym.envs.vector.env import TidyVectorEnv
from tidygym.envs.vector.worker import WorkerError
from tidygym.errors import InputError

ENV_ID = "tidygym/PickPlace-v0"
OPTIONS = {"obs_mode": "rgbd", "image_size": (32, 24), "max_episode_steps": 4, "randomise": True}


@pytest.fixture(scope="module")
def envs():
    envs = gym.make_vec(ENV_ID, 3, process_count=2, **OPTIONS)
    yield envs
    envs.close()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_results_equal_those_of_sync_vector_env(envs, mode):
    assert isinstance(envs, TidyVectorEnv) and len(envs.pool.workers) == 1
    envs.autoreset_mode = mode
    expected_envs = gym.make_vec(ENV_ID, 3, "sync", {"autoreset_mode": mode}, **OPTIONS)
    histories = []
    for each_envs in (envs, expected_envs):
        history = [each_envs.reset(seed=5)]
        for index, actions in enumerate(np.random.default_rng(0).uniform(-1, 1, (11, 3, 4))):
            history.append(each_envs.step(actions))
            mask = history[-1][3] & (mode == AutoresetMode.DISABLED) | (np.arange(3) == 2) & (index == 1)
            if mask.any():
                history.append(each_envs.reset(options={"reset_mask": mask}))
        histories.append(history)
    assert data_equivalence(*histories, exact=True)
    assert envs.observation_space == expected_envs.observation_space
    assert data_equivalence(envs.get_attr("world_from_camera"), expected_envs.get_attr("world_from_camera"))


def test_invalid_input_leaves_the_environments_usable(envs):
    envs.autoreset_mode = AutoresetMode.DISABLED
    envs.reset(seed=0)
    with pytest.raises(InputError, match=r"shape \(3, 4\)"):
        envs.step(np.zeros((2, 4)))
    with pytest.raises(InputError, match=r"rows \[2\]"):
        envs.step([[0] * 4, [0] * 4, [np.nan] * 4])
    for mask in ([True] * 3, [False, False, True]):
        with pytest.raises(InputError, match="accepts no options"):
            envs.reset(options={"colour": "red", "reset_mask": np.array(mask)})
    assert [envs.step(np.zeros((3, 4)))[3].all() for _ in range(4)] == [False, False, False, True]
    with pytest.raises(gym.error.ResetNeeded, match="reset_mask"):
        envs.step(np.zeros((3, 4)))
    envs.set_attr("max_skills", [1, 2, 3])
    assert envs.get_attr("max_skills") == (1, 2, 3)
    envs.set_attr("max_skills", None)


def test_local_task_runs_in_a_worker_whose_death_raises():
    @dataclass(frozen=True)
    class ShortReach(Reach):
        max_skills = 2

    tidygym.register("ShortReach-v0", ShortReach)
    envs = gym.make_vec("ShortReach-v0", 2, control="primitive", process_count=2)
    del gym.registry["ShortReach-v0"]
    envs.reset(seed=0)
    assert [envs.step(envs.action_space.sample())[3].tolist() for _ in range(2)] == [[False] * 2, [True] * 2]
    os.kill(envs.pool.workers[0].pid, signal.SIGTERM)
    for _ in range(2):
        with pytest.raises(WorkerError, match="exit code"):
            envs.reset()
    envs.close()
    with pytest.raises(gym.error.ClosedEnvironmentError):
        envs.reset()


def test_busy_worker_ends_with_its_parent():
    script = (
        "import os, time, gymnasium as gym\n"
        "envs = gym.make_vec('tidygym:tidygym/Reach-v0', 2, process_count=2)\n"
        "envs.pool.workers[0].send_request('apply', lambda *_: time.sleep(120), {0: None})\n"
        "os._exit(0)"
    )
    # The worker inherits the standard error pipe, so this returns only once it has ended.
    assert subprocess.run([sys.executable, "-c", script], stderr=subprocess.PIPE, timeout=100).returncode == 0


def test_spec_of_a_single_environment_still_vectorises():
    envs = gym.make_vec(gym.wrappers.FlattenObservation(gym.make("tidygym/Reach-v0")).spec, 2)
    assert envs.reset(seed=0)[0].ndim == 2
