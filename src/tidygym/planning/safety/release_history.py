"""Remember where loads were released, because the camera may not see them there."""

import math
from dataclasses import dataclass, field

import numpy as np

from tidygym.geometry import Array
from tidygym.planning.safety.depth_view import DepthView

_MIN_POINTS = 10
_DEPTH_TOLERANCE = 0.02  # m along a ray; a released object settles by less
_MAX_REFUTED_FRACTION = 0.3  # of an object's points; with more, it has moved
_MAX_VISIBLE_FRACTION = 0.3  # of an object's points; with more, the path check avoids it
_OVERLAP_RATIO = (
    0.7  # of the mean width of two objects, below which the distance of their centres is an overlap
)


@dataclass
class ReleaseHistory:
    """Each of `clouds` holds the world points (N, 3) of a load at its release."""

    clouds: list[Array] = field(default_factory=list)

    def add_release(self, points: Array) -> None:
        if len(points) >= _MIN_POINTS:
            self.clouds.append(points)

    def discard_refuted(self, view: DepthView) -> None:
        """Discard the loads that `view` sees through."""
        self.clouds = [
            points
            for points in self.clouds
            if np.mean(view.compute_gaps(points) > _DEPTH_TOLERANCE) < _MAX_REFUTED_FRACTION
        ]

    def overlaps_hidden_load(self, points: Array, view: DepthView) -> bool:
        """Return whether an object with the world `points` (N, 3) would be inside a load that `view` does not show."""
        return len(points) >= _MIN_POINTS and any(
            _are_overlapping(points, other)
            and np.mean(np.abs(view.compute_gaps(other, view.depth)) < _DEPTH_TOLERANCE)
            < _MAX_VISIBLE_FRACTION
            for other in self.clouds
        )


def _are_overlapping(first: Array, second: Array) -> bool:
    """The width of each cloud (N, 3) is its extent along x, across the direction in which a load enters a shelf."""
    width, _, height = _OVERLAP_RATIO * (np.ptp(first, axis=0) + np.ptp(second, axis=0)) / 2
    x, y, z = first.mean(axis=0) - second.mean(axis=0)
    return bool(math.hypot(x, y) < width and abs(z) < height)
