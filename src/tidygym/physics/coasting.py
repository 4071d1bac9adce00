"""Integration of the tool's motion without the engine, for steps in which nothing else moves or can be touched."""

import math

from numba import njit

from tidygym.geometry import Array
from tidygym.physics.solver import FINE_SUBSTEPS, GRAVITY, STEP_SECONDS

_SUBSTEP_SECONDS = STEP_SECONDS / FINE_SUBSTEPS


@njit(cache=True)
def coast_joints(
    inertias: Array, positions: Array, velocities: Array, targets: Array, forces: Array
) -> tuple[bool, Array, Array]:
    """Accelerate each joint from `velocities` to `targets` with at most `forces`, as PyBullet would, for one step.

    `inertias` is from `compute_joint_inertias`. Return whether the result is valid, and the positions and velocities
    (J,). It is invalid if a wrist motor might saturate, since the joints' dynamics are then coupled.
    """
    next_positions, next_velocities = positions.copy(), velocities.copy()
    squared_acceleration, is_valid = 0.0, True
    for joint in range(len(positions)):
        max_change = forces[joint] / inertias[joint, 0] * _SUBSTEP_SECONDS
        gravity_change = GRAVITY * _SUBSTEP_SECONDS * (joint == 2)
        initial_change = min(abs(targets[joint] - velocities[joint] + gravity_change), max_change)
        if joint < 3:
            squared_acceleration += (initial_change / _SUBSTEP_SECONDS) ** 2
        elif joint < len(positions) - 2:
            load = inertias[joint, 1] * math.sqrt(squared_acceleration)
            is_valid &= inertias[joint, 0] * initial_change / _SUBSTEP_SECONDS + load < 0.999 * forces[joint]
        for _ in range(FINE_SUBSTEPS):
            velocity = next_velocities[joint] - gravity_change
            next_velocities[joint] = velocity + min(max(targets[joint] - velocity, -max_change), max_change)
            next_positions[joint] += next_velocities[joint] * _SUBSTEP_SECONDS
    # The gear constraint centres the fingers.
    next_positions[-2] = next_positions[-1] = max((next_positions[-2] + next_positions[-1]) / 2, 0.0)
    return is_valid, next_positions, next_velocities
