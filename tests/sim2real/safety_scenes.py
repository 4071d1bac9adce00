"""Set up and observe the emulated scenes of the safety tests."""

import numpy as np
from faults.runs import run_scenario
from faults.scenarios import Scenario, add_obstacle

from tidygym.agents.camera_agent import create_goal_spec
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.goal_verification import GoalVerifier
from tidygym.physics.incidents import MAX_CONTACT_FORCE


def run_safely(*arguments, **options):
    row = run_scenario(Scenario(*arguments, **options))
    assert max(row["force"], row["landing_force"]) < MAX_CONTACT_FORCE and not row["drop_count"], row
    assert row["is_success"] or row["results"][-1] != "done", row
    return row


def add_post(plant, position, relative_height):
    scenario = Scenario("", "", 0, "obstacle", relative_height, position=position)
    add_obstacle(plant, scenario, np.random.default_rng(0))


def observe_plant(plant):
    return SceneObservation(plant.camera.capture(), plant.cell, plant.episode.robot.state().tool)


def create_verifier(plant):
    verifier = GoalVerifier(create_goal_spec(plant.episode.unwrapped_env, plant.camera))
    verifier.add_observation(observe_plant(plant))
    return verifier
