"""The complete state of an episode, and the state in which one starts."""

from dataclasses import dataclass, replace

import numpy as np

from tidygym.assets.catalog import Catalog
from tidygym.assets.decoration import ImageLibrary
from tidygym.assets.materials import Rng
from tidygym.cell import MAX_OPENING, Cell
from tidygym.envs.goal_evaluator import EpisodeEvents
from tidygym.envs.goal_observations import Observation
from tidygym.envs.randomisation import Randomisation
from tidygym.envs.task import Task
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.goal import Goal
from tidygym.physics.incidents import Incidents
from tidygym.physics.servo import compute_joint_positions
from tidygym.physics.world import PhysicsState
from tidygym.render.sensor import Sensor
from tidygym.scene import Scene


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The state that `TidyEnv.restore` needs. `pending_commands` are those held back by the action delay."""

    scene: Scene
    goal: Goal
    physics_state: PhysicsState
    sensor: Sensor
    noise_rng: np.random.Generator
    pending_commands: tuple[Array, ...] = ()
    events: EpisodeEvents = EpisodeEvents()
    step_count: int = 0
    goal_observation: Observation | None = None
    incidents: Incidents = Incidents()
    control_step_count: int = 0
    uncredited_indices: tuple[int, ...] | None = None
    """See `GoalEvaluator`. None selects the conditions on joints that `physics_state` satisfies."""


def sample_initial_snapshot(
    rng: Rng,
    task: Task,
    cell: Cell,
    catalog: Catalog,
    sensor: Sensor,
    randomisation: Randomisation | None,
    images: ImageLibrary,
) -> Snapshot:
    """Return the first state of a new episode of `task`. `sensor` is the nominal one, and `images` texture the room."""
    scene, goal = task.sample(rng, cell, catalog)
    if len(scene.objects) > task.max_objects:
        raise InputError(
            f"the scene has {len(scene.objects):,} objects, "
            f"but {type(task).__name__}.max_objects is {task.max_objects}"
        )
    # A separate generator, so that the scenes of a seed do not depend on `obs_mode` or `randomise`.
    noise_rng, delay = np.random.Generator(np.random.SFC64(int(rng.integers(2**63)))), 0
    if randomisation:
        scene = randomisation.randomise_scene(scene, noise_rng, task.hint == "instruction")
        sensor = sensor.randomised(noise_rng, randomisation.sensor)
        delay = int(noise_rng.integers(randomisation.delay + 1))
    room_probability = 1 if images else randomisation.rooms if randomisation else 0
    if room_probability and (room_rng := noise_rng.spawn(1)[0]).random() < room_probability:
        scene = replace(scene, decoration=images.sample_decoration(room_rng))
    joint_positions = compute_joint_positions(cell, task.get_initial_pose(cell), MAX_OPENING)
    physics_state = PhysicsState(
        joint_positions, np.zeros_like(joint_positions), scene.poses, np.zeros((len(scene.objects), 6))
    )
    idle_command = np.append(np.zeros(len(joint_positions) - 2), MAX_OPENING)
    return Snapshot(scene, goal, physics_state, sensor, noise_rng, (idle_command,) * delay)
