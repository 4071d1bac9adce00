"""Grasps from any direction above the table, for sloped rims, confined objects and reorientation."""

import itertools
import math
from typing import override

import numpy as np

from tidygym.agents.grasps import DOWN
from tidygym.agents.planner import Planner
from tidygym.cell import FINGER_SIZE
from tidygym.geometry import Array, make_unit_vector

_ELEVATIONS = np.radians([-67.5, -45, -22.5])  # with the vertical and the horizontal, any slope is within 11°
_AZIMUTH_COUNT = 8
_MIN_SEPARATION = math.radians(20)
_MAX_WALL_WIDTH = 0.025  # m between the open fingers, including the wall's slope
_MIN_WALL_POINTS = 20
_MIN_WALL_TILT = math.radians(5)


class ObliquePlanner(Planner):
    """A slower planner that also tilts a three-axis wrist, towards an object's sides and corners."""

    @override
    def find_approaches(self, index: int) -> list[Array]:
        x, y, _ = self.objects[index].side_directions[0]
        azimuths = math.atan2(y, x) + np.arange(_AZIMUTH_COUNT) * 2 * math.pi / _AZIMUTH_COUNT
        approaches, elevations = super().find_approaches(index), _ELEVATIONS
        if (wall_elevation := self._measure_wall_elevation(index)) is not None:
            # A vessel that is pinched askew turns in the fingers, so directions near its wall's slope are replaced.
            elevations = np.append(
                wall_elevation, elevations[abs(elevations - wall_elevation) > _MIN_SEPARATION]
            )
            approaches = [
                a for a in approaches if abs(math.asin(max(a[2], -1)) - wall_elevation) > _MIN_SEPARATION
            ]
        directions = itertools.starmap(make_unit_vector, itertools.product(azimuths, elevations))
        return [*approaches, *filter(self.can_point, directions)]

    def _measure_wall_elevation(self, index: int) -> float | None:
        """Return the slope of the thin wall that the best vertical grasp pinches, or None if there is none."""
        obj = self.objects[index]
        grasp = next(self.generate_object_grasps(index, DOWN), None)
        if grasp is None or grasp.width > _MAX_WALL_WIDTH:
            return None
        u, v, w = ((obj.points - grasp.pose.position) @ grasp.pose.rotation).T
        is_pinched = (abs(u) < grasp.opening / 2) & (abs(v) < FINGER_SIZE[1] / 2) & (w < 0)
        if is_pinched.sum() < _MIN_WALL_POINTS or np.ptp(w[is_pinched]) < grasp.width:
            return None
        tilt = abs(math.atan(np.polyfit(w[is_pinched], u[is_pinched], 1)[0]))
        return tilt - math.pi / 2 if tilt > _MIN_WALL_TILT else None

    @override
    def _list_straightness_passes(self) -> tuple[bool, ...]:
        """Both passes have the same grasps here, and differ only in the ways out."""
        return (True,) if self.is_quick else (True, False)

    @override
    def _is_straight(self, approach: Array) -> bool:
        """Prefer no direction, so that grasps compete by cost alone."""
        return True
