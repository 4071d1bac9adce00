"""Dropping objects until they are at rest, to build piles."""

from collections.abc import Sequence

import numpy as np

from tidygym.geometry import Array
from tidygym.physics.simulation import Simulation
from tidygym.physics.solver import FALL_SPEED_GAIN, STEP_SECONDS, SolverSettings, count_substeps
from tidygym.scene import Body

MAX_SETTLING_SECONDS = 4.0
_REST_WINDOW_STEPS = 5
"""Steps over which rest is measured. An object that rocks is momentarily still at each end of its swing."""
_REST_TOLERANCES = np.array([0.004, 0.004, 0.004, 0.0002])
"""Maximum change over that window of the rotation's entries, and of the position in metres."""


class _SettlingSimulation(Simulation):
    def __init__(self, fixtures: Sequence[Body], objects: Sequence[Body], poses: Array) -> None:
        super().__init__()
        self._load_fixtures(fixtures)
        self._add_objects(objects, poses, np.zeros((len(objects), 6)))

    def simulate_until_rest(self, max_step_count: int) -> None:
        reference_poses, rest_step_count = self.poses, 0
        for _ in range(max_step_count):
            speed = max(self._object_speeds, default=0.0)
            self._apply_settings(SolverSettings(count_substeps(speed and speed + FALL_SPEED_GAIN)))
            self._simulate_substeps()
            rest_step_count += 1
            if (np.abs(self.poses - reference_poses) > _REST_TOLERANCES).any():
                reference_poses, rest_step_count = self.poses, 0
            if self._is_at_rest or rest_step_count == _REST_WINDOW_STEPS:
                return


def settle_objects(
    fixtures: Sequence[Body], objects: Sequence[Body], max_seconds: float = MAX_SETTLING_SECONDS
) -> Array:
    """Let `objects` fall from their poses onto `fixtures`, and return their poses (N, 4, 4) at rest.

    The result is deterministic. If an object still moves after `max_seconds` of simulated time, such as one that
    has missed every fixture, the poses at that time are returned. The initial poses must not overlap.
    """
    poses = np.array([body.pose for body in objects]).reshape(-1, 4, 4)
    simulation = _SettlingSimulation(fixtures, objects, poses)
    try:
        simulation.simulate_until_rest(round(max_seconds / STEP_SECONDS))
        return simulation.poses
    finally:
        simulation.close()
