"""Time step and constraint solver settings, shared by `World` and by settling.

PyBullet has no warm start for multibodies, so each substep builds up a grasp's force anew. What the iterations leave
unsolved becomes penetration, proportional to force × substep² / (ERP × iterations × object mass).
"""

import math
from typing import NamedTuple

from tidygym.physics.engine import pybullet as p

GRAVITY = 9.81
PAD_FRICTION = 1.2
STEP_SECONDS = 0.04
MIN_SUBSTEPS, FINE_SUBSTEPS, _MAX_SUBSTEPS = 4, 10, 30
"""Substeps per step: for free objects at rest, while a grasp forms or slips, and for the fastest impacts."""
MAX_SUBSTEP_SECONDS = STEP_SECONDS / MIN_SUBSTEPS
FREE_ITERATIONS, MAX_ITERATIONS = 50, 150
"""Solver iterations without a grasp, and for the hardest grasps."""
CONTACT_ERP = 0.2
_FRICTION_ERP = 0.25
"""The fraction of a pad's drift from its friction anchor that one substep removes."""
FALL_SPEED_GAIN = GRAVITY * STEP_SECONDS
"""The speed in m/s that a moving object may gain, if it is falling."""
_PREFERRED_TRAVEL, _MAX_TRAVEL = 0.002, 0.003
"""Metres per substep, below and above `FINE_SUBSTEPS`. PyBullet detects an impact after it, with this penetration."""


class SolverSettings(NamedTuple):
    """The settings of one step. The solver exits before `max_iterations` if it has converged.

    `contact_erp` is the fraction of a penetration that one substep removes. It adds as much restitution.
    """

    substep_count: int = FINE_SUBSTEPS
    max_iterations: int = FREE_ITERATIONS
    contact_erp: float = CONTACT_ERP


def count_substeps(speed: float, min_count: float = MIN_SUBSTEPS) -> int:
    """Return the number of substeps for bodies that approach each other at `speed` in m/s.

    It is at least `min_count`, or `FINE_SUBSTEPS` if that is less.
    """
    travel = speed * STEP_SECONDS
    count = max(min(max(travel / _PREFERRED_TRAVEL, min_count), FINE_SUBSTEPS), travel / _MAX_TRAVEL)
    return math.ceil(min(count, _MAX_SUBSTEPS))


def reset_engine(client: int) -> None:
    """Remove all bodies from `client`, and apply the default settings."""
    p.resetSimulation(physicsClientId=client)
    p.setGravity(0, 0, -GRAVITY, client)
    p.setPhysicsEngineParameter(
        deterministicOverlappingPairs=1,
        enableFileCaching=0,
        frictionERP=_FRICTION_ERP,
        physicsClientId=client,
    )
    apply_settings(client, SolverSettings())


def apply_settings(client: int, settings: SolverSettings) -> None:
    """Apply `settings`. PyBullet stores a motor's force as an impulse per substep, so motors must be set again."""
    p.setPhysicsEngineParameter(
        fixedTimeStep=STEP_SECONDS / settings.substep_count,
        numSolverIterations=settings.max_iterations,
        contactERP=settings.contact_erp,
        physicsClientId=client,
    )
