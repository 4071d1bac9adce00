"""Offsets to an agent's actions, which push the gripper off its path or open it, so that the agent must recover."""

import numpy as np

from tidygym.geometry import Array
from tidygym.physics.world import World

_PUSH_COUNT = 4  # expected pushes within the episode's step limit
_PUSH_STEPS = (2, 4)
_PUSH_MAGNITUDES = (0.3, 0.7)  # fractions of the maximum speed
_DROP_PROBABILITY = 0.3
_DROP_DELAYS = (2, 6)
"""Steps of holding an object before its drop, so that it falls a few centimetres at most."""
_DROP_STEPS = 3  # the fingers open by 12 mm in each


class Disturbances:
    """The disturbances of one episode of at most `step_limit` steps: several pushes, and at most one drop."""

    def __init__(self, rng: np.random.Generator, step_limit: int) -> None:
        self._rng, self._push_probability = rng, _PUSH_COUNT / step_limit
        has_drop = rng.random() < _DROP_PROBABILITY
        self._steps_until_drop = int(rng.integers(*_DROP_DELAYS, endpoint=True)) if has_drop else 0
        self._pending_offsets: list[Array] = []

    def sample_offset(self, world: World, action_size: int) -> Array | None:
        """Return the offset (action_size,) of the current step's action, or None. Call it once in each step."""
        if self._steps_until_drop and world.find_grasped_object() is not None:
            self._steps_until_drop -= 1
            if not self._steps_until_drop:
                self._pending_offsets = [2 * np.eye(action_size, dtype=np.float32)[-1]] * _DROP_STEPS
        if not self._pending_offsets and self._rng.random() < self._push_probability:
            offset, direction = np.zeros(action_size, np.float32), self._rng.normal(size=3)
            direction[2] = abs(direction[2])  # a downward push would only press on the table
            offset[:3] = self._rng.uniform(*_PUSH_MAGNITUDES) * direction / np.linalg.norm(direction)
            self._pending_offsets = [offset] * int(self._rng.integers(*_PUSH_STEPS, endpoint=True))
        return self._pending_offsets.pop() if self._pending_offsets else None
