"""Find the closed front of a piece of furniture in a point cloud, with the handles of its doors and drawers."""

from dataclasses import dataclass

import numpy as np

from tidygym.geometry import Array, invert_transform, make_transform, transform_points
from tidygym.perception.handles import DEFAULT_RESOLUTION, Handle, Resolution, find_handles
from tidygym.perception.plane_fitting import (
    estimate_plane_offset,
    find_vertical_plane_inliers,
    fit_shared_yaw,
)

_MAX_FIT_POINTS = 6000
_MIN_PLANE_POINTS = 300  # about 4 × 4 cm at 1.2 m
_MIN_PLANE_FRACTION = 0.12  # of the largest plane's points; a smaller one is an edge of the carcass
_MAX_PLANE_COUNT = 5
_MAX_DEPTH = 0.5  # m between the largest face and any other
_MIN_FACE_WIDTH = 0.21  # m; a narrower face may be that of an object
_MIN_RELATIVE_DENSITY = 0.25
_MAX_PLANE_OFFSET = 0.1  # m between two sliding doors, and from the foremost face to a usable panel
_SURROUNDING_WIDTH = 0.05  # m beside a handle, plus its shadow, in which its panel must be seen
_MIN_SURROUNDING_POINTS = 25
_STANDOFF_MARGIN = 0.002  # m beyond the least protrusion; a cluster centred nearer is depth noise or trim
_MIN_PANEL_WIDTH = 0.15  # m
_STRIP_HALF_HEIGHT = 0.03  # m around a handle's height, in which the widths of the planes are measured
_BIN_WIDTH = 0.01  # m


@dataclass(frozen=True, eq=False)
class Front:
    """A closed front. All but `world_from_front` (4, 4) is in the front frame of `perception.handles`.

    `plane_ys` are the positions of its parallel faces, the largest first. `points` (N, 3) are all that were observed.
    """

    world_from_front: Array
    plane_ys: list[float]
    handles: list[Handle]
    points: Array
    resolution: Resolution = DEFAULT_RESOLUTION

    @classmethod
    def from_points(
        cls, world_from_front: Array, points: Array, resolution: Resolution = DEFAULT_RESOLUTION
    ) -> Front | None:
        """Return the front among `points` (N, 3), which are in the front frame, or None if they have no wide face."""
        plane_ys = _find_plane_ys(points, resolution.tolerance)
        panel_ys = [y for y in plane_ys if y < min(plane_ys) + _MAX_PLANE_OFFSET]
        handles = [handle for y in panel_ys for handle in find_panel_handles(points, y, resolution)]
        return cls(world_from_front, plane_ys, handles, points, resolution) if plane_ys else None

    def convert_to_front_frame(self, world_points: Array) -> Array:
        return transform_points(invert_transform(self.world_from_front), world_points)

    def find_panel_direction(self, handle: Handle) -> int:
        """Return the sign of the x direction in which the plane of `handle` extends farther from it."""
        return (
            1 if np.sign(self._list_covered_xs(handle, handle.panel_y) - handle.center[0]).sum() > 0 else -1
        )

    def has_offset_neighbor(self, handle: Handle) -> bool:
        """Return whether a wide face is beside the panel of `handle` at another depth, as a sliding door needs."""
        direction = self.find_panel_direction(handle)
        for plane_y in (y for y in self.plane_ys if 0 < abs(y - handle.panel_y) < _MAX_PLANE_OFFSET):
            offsets = direction * (self._list_covered_xs(handle, plane_y) - handle.center[0])
            if (offsets > _MIN_PANEL_WIDTH).sum() * _BIN_WIDTH > _MIN_PANEL_WIDTH:
                return True
        return False

    def _list_covered_xs(self, handle: Handle, plane_y: float) -> Array:
        x, y, z = self.points.T
        mask = (np.abs(y - plane_y) < self.resolution.tolerance) & (
            np.abs(z - handle.center[2]) < _STRIP_HALF_HEIGHT
        )
        return _list_dense_bins(x[mask])


def detect_front(points: Array) -> Front | None:
    """Return the largest vertical surface that faces within 45° of -y among the world `points` (N, 3), or None.

    `points` must exclude the table, the floor and the robot.
    """
    if len(points) < _MIN_PLANE_POINTS:
        return None
    samples = points[:: len(points) // _MAX_FIT_POINTS + 1]
    inliers = samples[find_vertical_plane_inliers(samples)]
    world_from_front = make_transform(inliers.mean(axis=0) * (1, 1, 0), fit_shared_yaw([inliers]))
    return Front.from_points(world_from_front, transform_points(invert_transform(world_from_front), points))


def _find_plane_ys(points: Array, tolerance: float) -> list[float]:
    """Return the y of each large and wide face among `points` (N, 3), in the front frame."""
    plane_ys, min_count = list[float](), float(_MIN_PLANE_POINTS)
    edges, margin = np.arange(-_MAX_DEPTH, _MAX_DEPTH, tolerance), 2 * tolerance
    for _ in range(_MAX_PLANE_COUNT):
        xs, ys, _ = points.T
        coarse_y = edges[np.histogram(ys, edges)[0].argmax()] + tolerance / 2
        if (y := estimate_plane_offset(ys, coarse_y - margin, coarse_y + margin)) is None:
            break
        if len(face_xs := xs[np.abs(ys - y) < tolerance]) < min_count:
            break
        if len(_list_dense_bins(face_xs)) * _BIN_WIDTH > _MIN_FACE_WIDTH:
            plane_ys.append(y)
            min_count = max(min_count, _MIN_PLANE_FRACTION * len(face_xs))
        points = points[np.abs(ys - y) > margin]
    return plane_ys


def _list_dense_bins(xs: Array) -> Array:
    """Return the centres of the intervals of x that a face covers."""
    bins, counts = np.unique(np.rint(xs / _BIN_WIDTH), return_counts=True)
    return np.asarray(bins[counts > _MIN_RELATIVE_DENSITY * counts.max(initial=0)] * _BIN_WIDTH)


def find_panel_handles(
    points: Array, panel_y: float, resolution: Resolution = DEFAULT_RESOLUTION
) -> list[Handle]:
    """Return the handles among the observed `points` (N, 3) that have the plane at `panel_y` on both sides.

    That rejects objects in front of the plane, and the overhang of a top board.
    """
    panel_points = points[np.abs(points[:, 1] - panel_y) < resolution.tolerance][:, ::2]
    min_standoff = resolution.min_protrusion + _STANDOFF_MARGIN

    def is_surrounded(handle: Handle) -> bool:
        offsets, standoff = panel_points - handle.center[::2], panel_y - handle.center[1]
        offsets = offsets[(np.abs(offsets) < handle.size / 2 + _SURROUNDING_WIDTH + standoff).all(axis=1)]
        axes = (0, 1) if handle.bar_axis is None else (int(handle.size.argmin()),)
        counts = [np.sum(sign * offsets[:, k] > handle.size[k] / 2) for k in axes for sign in (-1, 1)]
        return bool(standoff > min_standoff and min(counts) >= _MIN_SURROUNDING_POINTS)

    return list(filter(is_surrounded, find_handles(points, panel_y, resolution)))
