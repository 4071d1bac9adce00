"""Selection of each step's substeps and solver iterations, from what is in contact and how fast it moves.

Impacts, closing fingers, slipping and sharp accelerations get `FINE_SUBSTEPS` or more; steady contact gets fewer.
The grasp is always held by friction alone.
"""

import math
from collections.abc import Sequence

from numba import njit

from tidygym.geometry import Array
from tidygym.physics.bodies import compute_radius, get_simulated_mass
from tidygym.physics.proximity import BETWEEN_FINGERS, DISTANT, NEAR_FINGER, ContactForecast
from tidygym.physics.solver import (
    CONTACT_ERP,
    FALL_SPEED_GAIN,
    FINE_SUBSTEPS,
    FREE_ITERATIONS,
    MAX_ITERATIONS,
    MIN_SUBSTEPS,
    STEP_SECONDS,
    SolverSettings,
    count_substeps,
)
from tidygym.scene import Body

_STALL_FRACTION = 0.3
"""Closing fingers that cover less than this fraction of their commanded travel are squeezing."""
_SLIP_PER_SUBSTEP = 0.002
"""A grasp gets one substep for each multiple of this speed, in m/s, at which the object moves in the gripper.
The object's iteration factor multiplies that count.
"""
_FINGER_SPEED_WEIGHT = 0.3
"""Weight of the fingers' speed in that slip. It is low since a change of settings also changes their penetration."""
_WRIST_WEIGHT = 0.4
"""Metres per radian. PyBullet's cached contact normals do not turn with the wrist, so a turning grasp creeps."""
_DOUBLING_WRIST_SPEED = 0.8
"""The weighted wrist speed, in m/s, at which the iterations are doubled for that reason."""
_MASS_RANGE = (0.1, 0.2)
"""Masses in kg for which a grasp converges fastest, being close to a finger's. Others need more iterations."""
_MAX_RADIUS = 0.04
"""Metres. A larger object needs more iterations, since the narrow pads must resist its torque."""
_STEADY_SUBSTEPS = 3
"""Substeps for such an object while it is held steadily and approaches nothing. With 2, a cube sinks in."""
_LIGHTNESS_EXPONENT = 0.7
"""A lighter object needs more: this exponent gives `FINE_SUBSTEPS` at 20 g."""
_MAX_CONTACT_ERP = 0.6
_BASE_ITERATIONS, _ITERATIONS_PER_SUBSTEP = 20, 2
"""Iterations for a grasp of such an object. Its redundant contacts seldom reach the solver's tolerance."""


class StepControl:
    """Selects `SolverSettings`. `is_squeezing` is whether the fingers were closing but stalled in the last step."""

    def __init__(self, objects: Sequence[Body]) -> None:
        self._masses = [get_simulated_mass(body) for body in objects]
        self._radii = [compute_radius(body) for body in objects]
        self._iteration_factors = [
            max(_MASS_RANGE[0] / mass, mass / _MASS_RANGE[1], radius / _MAX_RADIUS, 1.0)
            for mass, radius in zip(self._masses, self._radii, strict=True)
        ]
        self.is_squeezing = False
        self._held_index: int | None = None
        self._slip_speed = math.inf
        self._turn_factor = 1.0
        """The iteration factor of this grasp's fastest turn. The stale contact normals outlast the turn."""

    @property
    def held_index(self) -> int | None:
        """The object that the fingers squeezed in the last step, if any."""
        return self._held_index if self.is_squeezing else None

    def select_settings(
        self,
        forecast: ContactForecast,
        object_speeds: list[float],
        velocities: list[float],
        targets: list[float],
    ) -> SolverSettings:
        """Return the settings for a step in which the tool's joints go from `velocities` to `targets`."""
        is_closing, tool_speed = targets[-1] < 0, forecast.tool_speed
        # `min_count` covers all but the impacts of objects, which alone may need more than `FINE_SUBSTEPS`.
        min_count = count_substeps(tool_speed, 0) if forecast.is_near_fixture else 0
        held_index = self.held_index if is_closing else None
        impact_speed, has_free_motion = 0.0, False
        for index, (proximity, speed) in enumerate(zip(forecast.proximities, object_speeds, strict=True)):
            if index == held_index:
                continue
            if speed:
                has_free_motion, speed = True, speed + FALL_SPEED_GAIN
            impact_speed = max(impact_speed, speed + tool_speed * (proximity != DISTANT))
            if proximity >= NEAR_FINGER and is_closing and not self.is_squeezing:
                min_count = FINE_SUBSTEPS
        if held_index is None:
            self._turn_factor = 1.0
            factors = [
                factor
                for factor, proximity in zip(self._iteration_factors, forecast.proximities, strict=True)
                if is_closing and proximity == BETWEEN_FINGERS
            ]
            iterations = min(round(FREE_ITERATIONS * max(factors, default=1.0)), MAX_ITERATIONS)
            return SolverSettings(count_substeps(impact_speed, max(min_count, MIN_SUBSTEPS)), iterations)
        min_count = max(min_count, MIN_SUBSTEPS) if impact_speed else min_count
        min_count = count_substeps(max(impact_speed, forecast.load_impact_speed), min_count)
        return self._select_grasp_settings(held_index, min_count, has_free_motion, velocities, targets)

    def _select_grasp_settings(
        self,
        held_index: int,
        min_count: int,
        has_free_motion: bool,
        velocities: list[float],
        targets: list[float],
    ) -> SolverSettings:
        """Return the settings, with at least `min_count` substeps, for a step that holds object `held_index`."""
        wrist_speed = _WRIST_WEIGHT * math.hypot(*targets[3:-2])
        speed_change = math.dist(velocities[:3], targets[:3]) + wrist_speed
        self._turn_factor = max(self._turn_factor, 1 + wrist_speed / _DOUBLING_WRIST_SPEED)
        factor = max(self._iteration_factors[held_index], self._turn_factor)
        grasp_count = max(
            factor * self._slip_speed / _SLIP_PER_SUBSTEP,
            count_substeps(speed_change, 0),
            min(_STEADY_SUBSTEPS * factor, MIN_SUBSTEPS),
            _STEADY_SUBSTEPS * (_MASS_RANGE[0] / self._masses[held_index]) ** _LIGHTNESS_EXPONENT,
        )
        substep_count = max(min_count, math.ceil(min(grasp_count, FINE_SUBSTEPS)))
        base_iterations = _BASE_ITERATIONS + _ITERATIONS_PER_SUBSTEP * min(substep_count, FINE_SUBSTEPS)
        iterations = min(round(factor * base_iterations), MAX_ITERATIONS)
        if has_free_motion:
            return SolverSettings(substep_count, max(iterations, FREE_ITERATIONS))
        # This ERP keeps the recovery rate of `FINE_SUBSTEPS`. It would make free objects bounce.
        contact_erp = min(CONTACT_ERP * max(FINE_SUBSTEPS / substep_count, 1.0), _MAX_CONTACT_ERP)
        return SolverSettings(substep_count, iterations, contact_erp)

    def observe_grasp(
        self,
        proximities: list[int],
        finger_target: float,
        finger_speed: float,
        tool_poses: tuple[Array, Array],
        object_poses: tuple[Array, Array],
    ) -> None:
        """Record a simulated step, given the fingers' commanded and mean speeds and the poses before and after it."""
        self.is_squeezing = finger_target < 0 and finger_speed > _STALL_FRACTION * finger_target
        # Several objects' bounding boxes may be between the fingers. The held one follows the tool best.
        slip_speed, self._held_index = min(
            (
                (_compute_slip_speed(*tool_poses, *object_poses, index, self._radii[index]), index)
                for index, proximity in enumerate(proximities)
                if proximity == BETWEEN_FINGERS and self.is_squeezing
            ),
            default=(0.0, None),
        )
        self._slip_speed = slip_speed + _FINGER_SPEED_WEIGHT * abs(finger_speed)


@njit(cache=True)
def _compute_slip_speed(
    previous_tool: Array, tool: Array, previous_poses: Array, poses: Array, index: int, radius: float
) -> float:
    """Return the mean speed of object `index` in the tool's frame over a step, at `radius` from its centre."""
    squared_distance = squared_difference = 0.0
    for row in range(3):
        for column in range(4):
            change = 0.0
            for k in range(3):
                change += tool[k, row] * (poses[index, k, column] - (column == 3) * tool[k, 3])
                change -= previous_tool[k, row] * (
                    previous_poses[index, k, column] - (column == 3) * previous_tool[k, 3]
                )
            if column == 3:
                squared_distance += change**2
            else:
                squared_difference += change**2
    return (math.sqrt(squared_distance) + radius * math.sqrt(squared_difference / 2)) / STEP_SECONDS
