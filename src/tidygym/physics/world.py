"""Simulation of one scene in PyBullet."""

import math
import warnings
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from tidygym.cell import MAX_OPENING, Cell
from tidygym.geometry import Array
from tidygym.physics import bodies
from tidygym.physics.coasting import coast_joints
from tidygym.physics.engine import pybullet as p
from tidygym.physics.operation_log import OperationLog
from tidygym.physics.proximity import BETWEEN_FINGERS, DISTANT, ContactForecast, Proximity
from tidygym.physics.simulation import Simulation
from tidygym.physics.solver import FINE_SUBSTEPS, STEP_SECONDS
from tidygym.physics.step_control import StepControl
from tidygym.physics.tool_body import add_tool, compute_joint_inertias
from tidygym.scene import Scene

_MAX_CONTACT_ROTATION = 1.0
"""Radians of wrist rotation after which the fingers' cached contact normals must not outlast a grasp."""
_MAX_SQUEEZING_TRAVEL = 0.002
"""Metres in a step. A squeezing finger that travels farther has lost its contact, as a creeping one sometimes does."""
_MAX_TOUCH_DISTANCE, _MIN_GRASP_FORCE = 0.0005, 0.1  # m and N, of a contact point
_MIN_HOLDING_HALF_OPENING = 0.0002
"""Metres. Fingers that stall closer together squeeze each other, and not an object."""


@dataclass(frozen=True, eq=False)
class PhysicsState:
    """Joint positions (J,) and velocities (J,), and object poses (N, 4, 4) and twists (N, 6).

    The joints are the platform's x, y and z in the world frame, the wrist angles, and each finger's half opening.
    The fixture arrays (L,) cover the links of all fixtures. None selects `Body.joint_positions`, at rest.
    """

    joint_positions: Array
    joint_velocities: Array
    poses: Array
    twists: Array
    fixture_joint_positions: Array | None = None
    fixture_joint_velocities: Array | None = None


class World(Simulation):
    """Implements `goal.WorldState`. `load_scene` rebuilds all engine state, so runs are bit-reproducible.

    A copy, by `copy` or `pickle`, replays the `OperationLog` in a PyBullet client of its own. Every method that
    changes engine state must therefore append itself to the log.
    """

    def __init__(self, cell: Cell, scene: Scene, physics_state: PhysicsState) -> None:
        self.cell = cell
        super().__init__()
        self._joint_indices = list(range(len(physics_state.joint_positions)))
        self._joint_inertias = compute_joint_inertias(cell)
        self.load_scene(scene, physics_state)

    def __getstate__(self) -> tuple[dict[str, Any], PhysicsState]:
        attributes = {name: value for name, value in vars(self).items() if name not in ("_client", "close")}
        return attributes, self._read_physics_state()

    def __setstate__(self, state: tuple[dict[str, Any], PhysicsState]) -> None:
        attributes, expected_state = state
        World.__init__(self, attributes["cell"], attributes["scene"], attributes["_initial_state"])
        for method_name, arguments in attributes["_operation_log"]:
            getattr(self, method_name)(*arguments)
        replayed_state = self._read_physics_state()
        if all(map(np.array_equal, astuple(replayed_state), astuple(expected_state), strict=True)):
            # Other copied objects compare the cached arrays by identity, so the replayed ones are replaced.
            vars(self).update(attributes, _operation_log=self._operation_log)
            return
        warnings.warn(
            "replaying the episode did not reproduce the original's state, probably because PyBullet's build "
            "differs; the copy continues from the original's poses and velocities, without its contact history",
            stacklevel=2,
        )
        self.load_scene(self.scene, expected_state)

    def load_scene(self, scene: Scene, physics_state: PhysicsState) -> None:
        client = self._client
        self.scene, self._step_count = scene, 0
        self._initial_state, self._operation_log = physics_state, OperationLog(len(self._joint_indices))
        self._load_fixtures(
            scene.fixtures, physics_state.fixture_joint_positions, physics_state.fixture_joint_velocities
        )
        self._tool_id = add_tool(client, self.cell, self._visual_id)
        self._set_joint_state(
            np.array(physics_state.joint_positions, float), np.array(physics_state.joint_velocities, float)
        )
        self._write_joint_state()
        self._add_objects(scene.objects, physics_state.poses, physics_state.twists)
        self._proximity, self._step_control = Proximity(self.cell, scene), StepControl(scene.objects)
        self._contact_angles: list[float] = physics_state.joint_positions[3:-2].tolist()
        self._body_indices = {body_id: index for index, body_id in enumerate(self._object_ids)} | {
            body_id: len(scene.objects) + index for body_id, index in self._fixture_indices.items()
        }
        self.held_index: int | None = None
        """The object that the fingers squeezed in the last step, if any."""
        self.may_have_contact = False
        """False if neither the tool nor its load could reach another body in the last step."""

    def step(self, velocities: Array, forces: Array) -> None:
        """Simulate one step, driving the joints at `velocities` (J,) with at most `forces` (J,)."""
        target_velocities, force_values = velocities.tolist(), forces.tolist()
        self._operation_log.append_step(target_velocities, force_values)
        self._step_count += 1
        self._proximity.update_links(self.fixture_joint_positions)
        forecast = self._proximity.predict_contacts(
            self._link_poses, self.joint_positions, self.joint_velocities, velocities, self.poses
        )
        if self._is_at_rest and not forecast.is_near_fixture and not any(forecast.proximities):
            can_coast, *joint_state = coast_joints(
                self._joint_inertias, self.joint_positions, self.joint_velocities, velocities, forces
            )
            if can_coast:
                self._set_joint_state(*joint_state)
                self._has_coasted, self._step_control.is_squeezing = True, False
                self.held_index, self.may_have_contact = None, False
                return
        self._simulate_step(forecast, target_velocities, force_values)

    def _simulate_step(self, forecast: ContactForecast, targets: list[float], forces: list[float]) -> None:
        control, is_closing = self._step_control, targets[-1] < 0
        if self._has_coasted:
            self._write_joint_state()
        if self._contact_angles and targets[-1] > 0:
            self._discard_stale_contacts()
        self._update_gripped_objects(forecast.proximities, is_closing)
        half_opening, tool_pose, poses = self._get_half_opening(), self._link_poses[-1], self.poses
        joint_state = (self.joint_positions, self.joint_velocities)
        object_state = self._save_objects() if is_closing and control.held_index is not None else None
        self._advance_engine(forecast, targets, forces)
        if object_state and half_opening - self._get_half_opening() > _MAX_SQUEEZING_TRAVEL:
            # The squeezing drive is unphysically fast once a finger is free, so the step is repeated without it.
            self._restore_objects(object_state)
            self._set_joint_state(*joint_state)
            self._write_joint_state()
            self._clear_finger_contacts()
            control.is_squeezing = False
            self._advance_engine(forecast, targets, forces)
        finger_speed = (self._get_half_opening() - half_opening) / STEP_SECONDS
        control.observe_grasp(
            forecast.proximities,
            targets[-1],
            finger_speed,
            (tool_pose, self._link_poses[-1]),
            (poses, self.poses),
        )
        self.held_index = control.held_index if self._get_half_opening() > _MIN_HOLDING_HALF_OPENING else None
        near_count = len(poses) - forecast.proximities.count(DISTANT) - (self.held_index is not None)
        self.may_have_contact = forecast.is_near_fixture or forecast.load_impact_speed > 0 or near_count > 0

    def _advance_engine(self, forecast: ContactForecast, targets: list[float], forces: list[float]) -> None:
        control = self._step_control
        self._apply_settings(
            control.select_settings(forecast, self._object_speeds, self.joint_velocities.tolist(), targets)
        )
        self._drive_joints(targets, forces, targets[-1] < 0 and control.is_squeezing)
        self._simulate_substeps()
        states = p.getJointStates(self._tool_id, self._joint_indices, self._client)
        positions, velocities, *_ = zip(*states, strict=True)
        self._set_joint_state(np.array(positions), np.array(velocities))

    def _get_half_opening(self) -> float:
        half_opening: float = (self.joint_positions.item(-2) + self.joint_positions.item(-1)) / 2
        return half_opening

    def _update_gripped_objects(self, proximities: list[int], is_closing: bool) -> None:
        is_gripped = [is_closing and proximity == BETWEEN_FINGERS for proximity in proximities]
        if is_gripped != self._is_gripped:
            self._is_gripped = is_gripped
            for index, value in enumerate(is_gripped):
                self._rolling_resistance.update_object(self._client, index, self.poses, value)

    def _drive_joints(self, velocities: list[float], forces: list[float], is_squeezing: bool) -> None:
        """Set the motors. Fingers that squeeze are driven to a position, which limits their travel if they slip.

        Its velocity error is `FINE_SUBSTEPS` times their speed, which saturates them in far fewer solver iterations.
        """
        count = len(velocities) - 2 * is_squeezing
        p.setJointMotorControlArray(
            self._tool_id,
            self._joint_indices[:count],
            p.VELOCITY_CONTROL,
            targetVelocities=velocities[:count],
            forces=forces[:count],
            physicsClientId=self._client,
        )
        if is_squeezing:
            travel = velocities[-1] * STEP_SECONDS * max(FINE_SUBSTEPS / self._settings.substep_count, 1.0)
            p.setJointMotorControlArray(
                self._tool_id,
                self._joint_indices[-2:],
                p.POSITION_CONTROL,
                targetPositions=[self._get_half_opening() + travel] * 2,
                positionGains=(1.0, 1.0),
                forces=forces[-2:],
                physicsClientId=self._client,
            )

    def _discard_stale_contacts(self) -> None:
        """Clear the fingers' contact points if the wrist has turned since they were last cleared.

        PyBullet keeps a cached point's normal fixed in the world. After half a turn with an object in the grasp, that
        normal points the wrong way and prevents the fingers from opening.
        """
        angles = self.joint_positions[3:-2].tolist()
        if math.dist(angles, self._contact_angles) > _MAX_CONTACT_ROTATION:
            self._contact_angles = angles
            self._clear_finger_contacts()

    def _clear_finger_contacts(self) -> None:
        for joint in self._joint_indices[-2:]:
            # Setting the filter, here to its default, recreates the link's collision pairs.
            p.setCollisionFilterGroupMask(self._tool_id, joint, 1, -1, self._client)

    def _set_joint_state(self, positions: Array, velocities: Array) -> None:
        self.joint_positions, self.joint_velocities = positions, velocities
        self._link_poses = self.cell.wrist.compute_link_poses(positions)
        self.tip_position = self._link_poses[-1, :3, 3]

    def _write_joint_state(self) -> None:
        """Copy the joint state to the engine, which does not follow while the tool coasts."""
        positions, velocities = (
            self.joint_positions[:, None].tolist(),
            self.joint_velocities[:, None].tolist(),
        )
        p.resetJointStatesMultiDof(self._tool_id, self._joint_indices, positions, velocities, self._client)
        self._has_coasted = False

    @property
    def physics_state(self) -> PhysicsState:
        return self._make_physics_state(self.twists)

    def _read_physics_state(self) -> PhysicsState:
        """Return `physics_state` without using or filling the cache of `twists`."""
        return self._make_physics_state(self._read_twists())

    def _make_physics_state(self, twists: Array) -> PhysicsState:
        fixture_state = self.fixture_joint_positions, self.fixture_joint_velocities
        return PhysicsState(self.joint_positions, self.joint_velocities, self.poses, twists, *fixture_state)

    def is_touched(self, index: int) -> bool:
        contacts = p.getContactPoints(self._tool_id, self._object_ids[index], physicsClientId=self._client)
        return any(contact[8] < _MAX_TOUCH_DISTANCE for contact in contacts)

    def list_robot_contacts(self) -> list[tuple[int, tuple[float, float, float], float]]:
        """Return the contacts of the tool and of the held object with other bodies, in the last substep.

        Each is an index in `[*scene.objects, *scene.fixtures]`, a unit normal and the normal force in newtons.
        """
        own_ids = (
            [self._tool_id] if self.held_index is None else [self._tool_id, self._object_ids[self.held_index]]
        )
        return [
            (self._body_indices[contact[2]], contact[7], contact[9])
            for body_id in own_ids
            for contact in p.getContactPoints(body_id, physicsClientId=self._client)
            if contact[2] not in own_ids
        ]

    def get_grasp_contacts(self, index: int) -> Array | None:
        contacts = p.getContactPoints(self._tool_id, self._object_ids[index], physicsClientId=self._client)
        active_contacts = [contact for contact in contacts if contact[9] > _MIN_GRASP_FORCE]
        finger_contacts = [
            [contact for contact in active_contacts if contact[3] == finger_joint]
            for finger_joint in self._joint_indices[-2:]
        ]
        if not all(finger_contacts):
            return None
        first_normal, second_normal = (
            np.average([contact[7] for contact in group], axis=0, weights=[contact[9] for contact in group])
            for group in finger_contacts
        )
        if first_normal @ second_normal > 0:  # both press on one side, as closed fingers do
            return None
        return np.array(
            [
                np.average(
                    [contact[6] for contact in group], axis=0, weights=[contact[9] for contact in group]
                )
                for group in finger_contacts
            ]
        )

    def find_grasped_object(self) -> int | None:
        """Return the index of an object that both fingers press on from opposite sides, or None."""
        return next((i for i in range(len(self.poses)) if self.get_grasp_contacts(i) is not None), None)

    def force_gripper_open(self) -> None:
        """Reset the fingers to fully open, bypassing their motors."""
        self._operation_log.append_call("force_gripper_open")
        positions, velocities = self.joint_positions.copy(), self.joint_velocities.copy()
        positions[-2:], velocities[-2:] = MAX_OPENING / 2, 0.0
        self._set_joint_state(positions, velocities)
        self._write_joint_state()
        self._is_at_rest = False

    def set_linear_velocity(self, index: int, velocity: Array) -> None:
        self._operation_log.append_call("set_linear_velocity", index, velocity.copy())
        p.resetBaseVelocity(self._object_ids[index], velocity.tolist(), physicsClientId=self._client)
        bodies.activate_body(self._client, self._object_ids[index])
        self._object_speeds[index], self._still_step_counts[index] = math.hypot(*velocity), 0
        self._is_at_rest = False

    def compute_max_penetration(self) -> float:
        self._operation_log.append_call("compute_max_penetration")  # it refreshes the contact manifolds
        if self._has_coasted:
            self._write_joint_state()
        return super().compute_max_penetration()
