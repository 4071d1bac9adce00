"""How well a rigid motion explains two RGB-D views of one object that rests on a table."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, invert_transform, transform_points

_SAMPLE_COUNT = 250
_FREE_SPACE_TOLERANCE = 0.003  # m, the depth noise
_MAX_VIOLATION = 0.02  # m; bounds the influence of a point at a silhouette
_MATCH_TOLERANCE = 0.005  # m in depth
_MATCH_REWARD = 0.006  # m for a point that meets a surface of the same colour
_LAB_WEIGHTS = (0.3, 1.0, 1.0)  # lightness varies with shading
_NEUTRAL_COLOR_DISTANCE, _MAX_COLOR_DISTANCE = 30.0, 40.0  # the reward is 0 at the first


@dataclass(frozen=True, eq=False)
class ObjectView:
    """The shuffled world `points` (N, 3) that `frame` shows of an object."""

    frame: Frame
    points: Array

    @cached_property
    def _colors(self) -> Array:
        return cv2.cvtColor(cv2.blur(self.frame.rgb, (3, 3)), cv2.COLOR_RGB2Lab) * _LAB_WEIGHTS

    def compute_mismatch(self, other: ObjectView, motions: Array) -> Array:
        """Return a cost (K,), in metres, for each of `motions` (K, 4, 4) from this view's pose to that of `other`.

        A moved point costs if it is under the table or in space that the other view sees through, and gains if it
        meets a surface of its colour. A hidden point does neither.
        """
        return np.asarray(
            self._compute_costs(other, motions) + other._compute_costs(self, np.linalg.inv(motions))
        )

    def _compute_costs(self, other: ObjectView, motions: Array) -> Array:
        points = self.points[:_SAMPLE_COUNT]
        moved = points @ motions[:, :3, :3].swapaxes(1, 2) + motions[:, None, :3, 3]
        gaps = other.frame.compute_gaps(moved.reshape(-1, 3)).reshape(moved.shape[:2])
        violations = (np.fmax(gaps, -moved[..., 2]) - _FREE_SPACE_TOLERANCE).clip(0, _MAX_VIOLATION)
        distances = np.linalg.norm(other._sample_colors(moved) - self._sample_colors(points), axis=2)
        rewards = _MATCH_REWARD * (1 - distances.clip(max=_MAX_COLOR_DISTANCE) / _NEUTRAL_COLOR_DISTANCE)
        return np.asarray((violations - rewards * (np.abs(gaps) < _MATCH_TOLERANCE)).mean(axis=1))

    def _sample_colors(self, points: Array) -> Array:
        """Return the colours (..., 3) of the pixels that are nearest to the world `points` (..., 3)."""
        frame = self.frame
        pixels = frame.intrinsics.project_points(
            transform_points(invert_transform(frame.world_from_camera), points)
        )
        pixels = pixels.round().clip(0, np.subtract(frame.depth.shape[::-1], 1)).astype(int)
        return np.asarray(self._colors[pixels[..., 1], pixels[..., 0]])
