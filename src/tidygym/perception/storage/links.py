"""Detect the closed doors and drawers in a scan by their handles, and predict their joints."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tidygym.articulation import Joint
from tidygym.geometry import Array, Box
from tidygym.perception.fronts import Front
from tidygym.perception.handles import Handle
from tidygym.perception.joint_estimation import LinkEstimate
from tidygym.perception.panel_layout import FaceHandle, predict_links
from tidygym.perception.scan import Scan
from tidygym.perception.vertical_faces import detect_fronts, project_onto_plane

_MAX_STANDOFF = 0.11  # m from the panel to the centre of a handle
_MIN_HANDLE_SIDE = 0.006  # m
_RING_WIDTH = 0.025  # m around a handle, in which nothing but its panel may be seen
_MAX_RING_OPENING_RATIO = 0.25  # of the rays there that pass the panel to those that end on it
_MIN_OWN_FRACTION = 0.8  # of the protruding points within that ring, which must be the handle's
_MIN_HANDLE_POINTS = 45  # a 25 mm knob at 2 m in a VGA image; specks on real furniture have fewer
_MIN_STANDOFF_RATIO = 2.0  # to the tolerance of the face
_MAX_DEPTH_RATIO = 3.0  # of a handle's depth to its height; a flatter part is a horizontal surface
_MIN_FACE_MARGIN = 0.015  # m of the face on both sides of a handle
_STRIP_MARGIN = 0.04  # m beside a handle, in which the face's extent is measured
_MIN_BIN_WIDTH = 0.01  # m
_MIN_RELATIVE_DENSITY = 0.3  # of a face's typical point count per bin
_MAX_OCCLUDED_LENGTH = 0.3  # m
_MIN_PANEL_SIZE, _MAX_PANEL_SIZE = (0.14, 0.06), (1.3, 2.4)  # m, width and height
_MAX_DOOR_WIDTH = 0.9  # m
_MIN_PANEL_FRACTION = 0.65  # of the rays towards a panel, which must end on it
_PULL_LENGTH = 0.15  # m of a prismatic joint's axis that is drawn


@dataclass(frozen=True, eq=False)
class DetectedLink:
    """A closed `door`, `sliding_door`, `flap` or `drawer`. The boxes' +y axis points into the furniture.

    A positive motion about or along the axis of `joint` opens the link.
    """

    kind: str
    panel: Box
    handle: Box
    joint: Joint

    @classmethod
    def from_estimate(cls, link: LinkEstimate, world_from_front: Array) -> DetectedLink:
        handle = Box(link.handle.center, np.insert(link.handle.size, 1, link.handle.width))
        return cls(link.joint.name, link.panel, handle, link.joint).apply_transform(world_from_front)

    def apply_transform(self, a_from_b: Array) -> DetectedLink:
        """Return this link, given in frame b, in frame a. `a_from_b` must preserve the z axis."""
        panel, handle = self.panel.apply_transform(a_from_b), self.handle.apply_transform(a_from_b)
        return DetectedLink(self.kind, panel, handle, self.joint.apply_transform(a_from_b))

    def compute_axis_segment(self) -> Array:
        """Return the ends (2, 3) of the hinge, or of the start of the handle's path for a prismatic joint."""
        if self.joint.type == "prismatic":
            return np.array([self.handle.center, self.handle.center + _PULL_LENGTH * self.joint.axis])
        length = self.panel.size[2 if self.kind == "door" else 0]
        return np.asarray(self.joint.origin + np.outer((-length / 2, length / 2), self.joint.axis))

    def to_json(self) -> dict[str, Any]:
        joint = {
            "type": self.joint.type,
            "axis": self.joint.axis.tolist(),
            "origin": self.joint.origin.tolist(),
        }
        return {
            "kind": self.kind,
            "panel": self.panel.to_json(),
            "handle": self.handle.to_json(),
            "joint": joint,
        }


@dataclass(frozen=True, eq=False)
class _Rays:
    """The x and z `crossings` (N, 2) of the camera's rays with a panel's plane, and which end on it or behind it."""

    crossings: Array
    is_on_plane: Array
    is_behind: Array
    bin_width: float

    @classmethod
    def from_front(cls, front: Front, camera: Array, panel_y: float) -> _Rays:
        depths, tolerance = front.points[:, 1] - panel_y, 1.5 * front.resolution.tolerance
        crossings = project_onto_plane(front.points, camera, panel_y)
        bin_width = max(_MIN_BIN_WIDTH, front.resolution.cell_size)
        return cls(crossings, np.abs(depths) < tolerance, depths >= tolerance, bin_width)

    def select_rectangle(self, center: Array, size: Array) -> Array:
        """Return the mask (N,) of the rays that cross the rectangle of `size` (2,) around `center` (2,)."""
        x, z = self.crossings.T
        return np.asarray((np.abs(x - center[0]) < size[0] / 2) & (np.abs(z - center[1]) < size[1] / 2))

    def measure_face(self, handle: Handle) -> Array:
        """Return the bounds (2, 2) of the face along the row and the column of `handle`, across occlusions."""
        bounds, offsets = np.empty((2, 2)), self.crossings - handle.center[::2]
        for axis in (0, 1):
            is_in_strip = np.abs(offsets[:, 1 - axis]) < handle.size[1 - axis] / 2 + _STRIP_MARGIN
            for index, sign in enumerate((-1, 1)):
                distances = sign * offsets[:, axis]
                solid, free = (distances[is_in_strip & mask] for mask in (self.is_on_plane, self.is_behind))
                length = self._measure_length(solid, free, handle.size[axis] / 2)
                bounds[index, axis] = handle.center[2 * axis] + sign * length
        return bounds

    def _measure_length(self, solid: Array, free: Array, length: float) -> float:
        """Extend `length` over the `solid` (N,) distances, until the `free` (M,) ones outnumber them."""
        edges = np.arange(length, solid.max(initial=length) + 2 * self.bin_width, self.bin_width)
        solid_counts, free_counts = (np.histogram(distances, edges)[0] for distances in (solid, free))
        min_count = _MIN_RELATIVE_DENSITY * np.median(np.append(solid_counts[solid_counts > 0], 1))
        for edge, solid_count, free_count in zip(edges[1:].tolist(), solid_counts, free_counts, strict=True):
            if free_count > max(solid_count, min_count) or edge > length + _MAX_OCCLUDED_LENGTH:
                break
            length = edge if solid_count > min_count else length
        return length


def detect_links(scan: Scan) -> list[DetectedLink]:
    """Return the doors and drawers with a protruding handle, in the frame of `scan.world_from_camera`."""
    links: list[DetectedLink] = []
    for front, camera in detect_fronts(scan):
        for estimate in _find_front_links(front, camera):
            link = DetectedLink.from_estimate(estimate, front.world_from_front)
            if not any(other.handle.contains_points(link.handle.center, _RING_WIDTH) for other in links):
                links.append(link)
    return links


def _find_front_links(front: Front, camera: Array) -> list[LinkEstimate]:
    rays = {y: _Rays.from_front(front, camera, y) for y in {handle.panel_y for handle in front.handles}}
    candidates = [
        FaceHandle(handle, rays[handle.panel_y].measure_face(handle))
        for handle in front.handles
        if not _is_fragment(handle, front.handles) and _is_separate_part(handle, front, rays[handle.panel_y])
    ]
    handles = [item for item in candidates if _is_mounted(item, rays[item.handle.panel_y])]
    return [link for link in predict_links(front, handles) if _is_plausible(link, rays[link.handle.panel_y])]


def _is_fragment(handle: Handle, handles: list[Handle]) -> bool:
    """Return whether `handle` is a speck, or a part of a larger one of `handles` that missing readings cut off."""
    return bool(handle.size.max() < _MIN_HANDLE_SIDE) or any(
        other.size.max() > 2 * handle.size.max()
        and (np.abs(other.center - handle.center)[::2] < (other.size + handle.size) / 2 + _RING_WIDTH).all()
        for other in handles
    )


def _is_mounted(item: FaceHandle, rays: _Rays) -> bool:
    """Return whether the face surrounds the handle without an opening. A bar may be as long as its panel."""
    size = item.handle.size
    margins = np.abs(item.bounds - item.position).min(axis=0) - size / 2
    margin = margins.min() if item.handle.bar_axis is None else margins[size.argmin()]
    is_near = rays.select_rectangle(item.position, size + 2 * _RING_WIDTH)
    has_opening = rays.is_behind[is_near].sum() > _MAX_RING_OPENING_RATIO * rays.is_on_plane[is_near].sum()
    return bool(margin > _MIN_FACE_MARGIN and not has_opening)


def _is_separate_part(handle: Handle, front: Front, rays: _Rays) -> bool:
    """Return whether `handle` stands out from the noise, and is neither a ledge nor the end of something larger."""
    standoff = handle.panel_y - handle.center[1]
    if not _MIN_STANDOFF_RATIO * front.resolution.tolerance < standoff < _MAX_STANDOFF:
        return False
    offsets = front.points[~(rays.is_on_plane | rays.is_behind)] - handle.center
    distances = (np.abs(offsets[:, ::2]) - handle.size / 2).max(axis=1)
    own_offsets = offsets[(distances < _RING_WIDTH / 2) & (offsets[:, 1] > -standoff)]
    if len(own_offsets) < max(_MIN_OWN_FRACTION * (distances < _RING_WIDTH).sum(), _MIN_HANDLE_POINTS):
        return False
    _, depth, height = np.ptp(np.quantile(own_offsets, (0.25, 0.75), axis=0), axis=0)
    return bool(depth < _MAX_DEPTH_RATIO * height)


def _is_plausible(link: LinkEstimate, rays: _Rays) -> bool:
    """Return whether the panel has the size of a door or a drawer, and most rays towards it end on it."""
    size = link.panel.size[::2]
    has_valid_size = (size > _MIN_PANEL_SIZE).all() and (size < _MAX_PANEL_SIZE).all()
    is_too_wide = link.joint.name == "door" and size[0] > _MAX_DOOR_WIDTH
    is_on_panel = rays.is_on_plane[rays.select_rectangle(link.panel.center[::2], size)]
    return bool(
        has_valid_size and not is_too_wide and is_on_panel.sum() > _MIN_PANEL_FRACTION * len(is_on_panel)
    )
