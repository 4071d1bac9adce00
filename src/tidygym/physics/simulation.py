"""Simulation of fixtures and objects in a PyBullet client, without the robot."""

import math
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numba import njit

from tidygym.geometry import Array, convert_poses_to_matrices
from tidygym.physics import bodies
from tidygym.physics.engine import pybullet as p
from tidygym.physics.fixture_joints import FixtureJoints, get_initial_joint_positions
from tidygym.physics.principal_frame import PrincipalFrame
from tidygym.physics.rolling import RollingResistance
from tidygym.physics.solver import STEP_SECONDS, SolverSettings, apply_settings, reset_engine
from tidygym.scene import Body

_REST_SPEEDS = (0.01, 0.2)
"""Speeds in m/s and rad/s below which an object is at rest."""
_JOINT_RESOLUTION = 1e-6
"""Metres or radians. A smaller change of a fixture's joint position is the solver's residual, and is not reported."""
_SLEEP_DISTANCE, _SLEEP_ANGLE = 0.0005 * STEP_SECONDS, 0.02 * STEP_SECONDS
"""An object that moves less than these metres and radians in a step is still."""
_UNKNOWN_SPEED = 0.1
"""Speed in m/s added to that of a newly loaded object, which may be about to fall."""
SLEEP_DELAY_STEPS = 2
"""Steps for which an object must be still before it is deactivated. PyBullet itself would wait for 2 s."""

type _ObjectState = tuple[list[Any], Array, list[float]]
"""The objects' poses as PyBullet gives them, their twists (N, 6), and their speeds in the last step."""


class Simulation:
    """Owns a PyBullet client, and reads its bodies' state.

    `poses` (N, 4, 4) and `twists` (N, 6) keep their identity while no object moves, and `fixture_joint_positions`
    (L,) while no link does. The latter covers the links of all fixtures, in scene order.
    """

    def __init__(self) -> None:
        self._client = p.connect(p.DIRECT)
        self.close = weakref.finalize(self, p.disconnect, self._client)

    def _load_fixtures(
        self, fixtures: Sequence[Body], positions: Array | None = None, velocities: Array | None = None
    ) -> None:
        """Reset the engine and create `fixtures`, with joints at `positions` (L,) or `Body.joint_positions`."""
        reset_engine(self._client)
        self._settings = SolverSettings()
        self._visual_id = bodies.create_placeholder_visual(self._client)
        self._fixture_indices = {
            body_id: index
            for index, body in enumerate(fixtures)
            for body_id in bodies.add_fixture(self._client, body, self._visual_id)
        }
        """The index in `fixtures` of each of their body ids."""
        positions = get_initial_joint_positions(fixtures) if positions is None else positions
        velocities = np.zeros_like(positions) if velocities is None else velocities
        self._fixture_joints = FixtureJoints(self._client, fixtures, positions, velocities, self._visual_id)
        self._fixture_indices |= self._fixture_joints.fixture_indices
        self._raw_joint_states: list[tuple[float, float]] | None = None
        self.fixture_joint_positions = np.array(positions, float)
        self.fixture_joint_velocities = np.array(velocities, float)

    def _add_objects(self, objects: Sequence[Body], poses: Array, twists: Array) -> None:
        client = self._client
        self._object_ids = [
            bodies.add_object(client, *pair, self._visual_id) for pair in zip(objects, poses, strict=True)
        ]
        self._principal_frames = [PrincipalFrame.from_shape(body.shape) for body in objects]
        self._rolling_resistance = RollingResistance(client, objects, self._object_ids, poses)
        for body_id, twist in zip(self._object_ids, twists.tolist(), strict=True):
            if any(twist):
                p.resetBaseVelocity(body_id, twist[:3], twist[3:], client)
        self._radii = np.array([bodies.compute_radius(body) for body in objects])
        self._raw_poses: list[Any] = [None]
        self._still_step_counts = [0] * len(objects)
        self._is_gripped = [False] * len(objects)
        linear_speeds, angular_speeds = np.linalg.norm(twists.reshape(-1, 2, 3), axis=2).T
        self._object_speeds = (linear_speeds + angular_speeds * self._radii + _UNKNOWN_SPEED).tolist()
        """A bound in m/s of each object's speed in the last step. It is 0 only if the object is known to be still."""
        self._is_at_rest = False
        self._read_objects()

    def _apply_settings(self, settings: SolverSettings) -> None:
        if settings != self._settings:
            apply_settings(self._client, settings)
            if settings.substep_count != self._settings.substep_count:
                self._fixture_joints.apply_friction(self._client)
            self._settings = settings

    def _simulate_substeps(self) -> None:
        """Simulate one step with the applied settings, read the bodies' state, and deactivate those at rest."""
        client, previous_poses, previous_joints = self._client, self.poses, self.fixture_joint_positions
        # With PyBullet's `numSubSteps`, the fingers penetrate objects and lose most of their force.
        for _ in range(self._settings.substep_count):
            p.stepSimulation(client)
        self._read_objects()
        self._object_speeds = _compute_speeds(previous_poses, self.poses, self._radii).tolist()
        counts = self._still_step_counts
        for index, (body_id, speed) in enumerate(zip(self._object_ids, self._object_speeds, strict=True)):
            if speed and counts[index] >= SLEEP_DELAY_STEPS:
                bodies.activate_body(client, body_id)
            counts[index] = 0 if speed else counts[index] + 1
            if counts[index] == SLEEP_DELAY_STEPS:
                bodies.deactivate_body(client, body_id)
            elif speed:
                self._rolling_resistance.update_object(client, index, self.poses, self._is_gripped[index])
        if len(previous_joints):
            self._read_fixture_joints()
            self._fixture_joints.update_activation(client, self.fixture_joint_velocities)
        self._is_at_rest = (
            min(counts, default=SLEEP_DELAY_STEPS) >= SLEEP_DELAY_STEPS
            and self.fixture_joint_positions is previous_joints
        )

    def _read_objects(self) -> None:
        raw_poses = [p.getBasePositionAndOrientation(body_id, self._client) for body_id in self._object_ids]
        if raw_poses != self._raw_poses:
            self._raw_poses = raw_poses
            rows = list(map(PrincipalFrame.to_body_pose, self._principal_frames, raw_poses, strict=True))
            self.quaternion_poses = np.array(rows) if rows else np.empty((0, 7))
            self.poses = convert_poses_to_matrices(self.quaternion_poses)
            vars(self).pop("twists", None)

    def _save_objects(self) -> _ObjectState:
        return self._raw_poses, self.twists, self._object_speeds

    def _restore_objects(self, state: _ObjectState) -> None:
        """Return the objects to `state`, the result of `_save_objects` before the last step."""
        raw_poses, twists, self._object_speeds = state
        for index, twist in enumerate(twists.tolist()):
            if raw_poses[index] != self._raw_poses[index]:
                p.resetBasePositionAndOrientation(self._object_ids[index], *raw_poses[index], self._client)
                p.resetBaseVelocity(self._object_ids[index], twist[:3], twist[3:], self._client)
        self._read_objects()

    def _read_fixture_joints(self) -> None:
        joint_states = self._fixture_joints.read_states(self._client)
        if joint_states != self._raw_joint_states:
            self._raw_joint_states = joint_states
            positions, self.fixture_joint_velocities = np.array(joint_states).reshape(-1, 2).T.copy()
            if np.abs(positions - self.fixture_joint_positions).max(initial=0) > _JOINT_RESOLUTION:
                self.fixture_joint_positions = positions

    @cached_property
    def twists(self) -> Array:
        return self._read_twists()

    def _read_twists(self) -> Array:
        twists = [p.getBaseVelocity(body_id, self._client) for body_id in self._object_ids]
        return np.array([linear + angular for linear, angular in twists]) if twists else np.empty((0, 6))

    def is_resting(self, index: int) -> bool:
        linear, angular = p.getBaseVelocity(self._object_ids[index], self._client)
        return math.hypot(*linear) < _REST_SPEEDS[0] and math.hypot(*angular) < _REST_SPEEDS[1]

    def compute_max_penetration(self) -> float:
        """Return the maximum penetration depth between any two bodies, in metres."""
        p.performCollisionDetection(self._client)
        return max([0.0, *(-contact[8] for contact in p.getContactPoints(physicsClientId=self._client))])


@njit(cache=True)
def _compute_speeds(previous_poses: Array, poses: Array, radii: Array) -> Array:
    """Return each object's mean speed (N,) over a step, at `radii` (N,) from its centre, or 0 if it is still."""
    speeds = np.zeros(len(poses))
    for i in range(len(poses)):
        squared_distance = squared_difference = 0.0
        for row in range(3):
            squared_distance += (poses[i, row, 3] - previous_poses[i, row, 3]) ** 2
            for column in range(3):
                squared_difference += (poses[i, row, column] - previous_poses[i, row, column]) ** 2
        distance, angle = math.sqrt(squared_distance), math.sqrt(squared_difference / 2)
        if distance >= _SLEEP_DISTANCE or angle >= _SLEEP_ANGLE:
            speeds[i] = (distance + angle * radii[i]) / STEP_SECONDS
    return speeds
