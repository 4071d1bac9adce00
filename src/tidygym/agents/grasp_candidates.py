"""Sections of a point cloud that may fit between the fingers.

Points are in the approach frame. A candidate is a row: the section's lateral centre (2), the closing angle, the half
span along the closing direction, and a cost penalty.
"""

import math
from collections.abc import Iterator

import numpy as np
from numba import njit

from tidygym.agents.grasp_closure import PAD_MARGIN
from tidygym.cell import FINGER_SIZE, MAX_OPENING
from tidygym.geometry import Array
from tidygym.planning.shape_fitting import Cuboid, Cylinder, fit_primitives

type Candidate = tuple[float, float, float, float, float]

_CANDIDATE_SPACING = 0.012  # m along an object, slightly under a finger's width
_MIN_SAMPLED_HALF_LENGTH = 0.006  # m; a shorter cuboid has only a central candidate
_CYLINDER_SPAN_MARGIN = 0.012  # m beyond the radius, for the fit's error
_CUBOID_SPAN_MARGIN = 0.004  # m beyond the half width, for the fit's error
_CUBOID_WIDTH_TOLERANCE = 0.01  # m of half width beyond the opening; a section may be narrower than the fit
_RIM_INSET = 0.003  # m from a vessel's outer radius to the middle of its wall
_RIM_HALF_SPAN = 0.014  # m; includes one wall only
_LONG_AXIS_COST = 0.01  # closing along a cuboid's long axis is less stable

_PROFILE_RESOLUTION = 0.004  # m along the closing direction, the spacing of surface points
_STRIP_HALF_WIDTH = FINGER_SIZE[1] / 2 + PAD_MARGIN
_FINGER_CELL_COUNT = 3  # of a profile that a finger needs; a narrower gap does not end a section
_SECTION_DEPTHS = (0.012, 0.026, 0.045, 0.07, 0.11, 0.16)  # m below the top of a strip
_SECTION_COST = 0.006  # a primitive's candidate is centred and aligned more exactly
_MAX_SECTIONS = 4000


def generate_primitive_candidates(points: Array) -> Array:
    """Return candidates (K, 5) across the cuboids and cylinders that are fitted to `points` (N, 3)."""
    rows = [
        candidate
        for primitive in fit_primitives(points)
        for candidate in (
            _generate_cylinder_candidates(primitive)
            if isinstance(primitive, Cylinder)
            else _generate_cuboid_candidates(primitive)
        )
    ]
    return np.array(rows, float).reshape(-1, 5)


def _generate_cylinder_candidates(cylinder: Cylinder) -> Iterator[Candidate]:
    (x, y), rim_radius = cylinder.center, cylinder.radius - _RIM_INSET
    for angle in np.arange(16) * math.pi / 8:
        if angle < math.pi:
            yield x, y, angle, cylinder.radius + _CYLINDER_SPAN_MARGIN, 0.0
        if cylinder.is_hollow:
            yield (
                x + rim_radius * math.cos(angle),
                y + rim_radius * math.sin(angle),
                angle,
                _RIM_HALF_SPAN,
                0.0,
            )


def _generate_cuboid_candidates(cuboid: Cuboid) -> Iterator[Candidate]:
    for axis in (0, 1):
        heading = cuboid.angle + axis * math.pi / 2
        max_offset = max(cuboid.half_extents[axis] - FINGER_SIZE[1] / 2 - PAD_MARGIN, 0.0)
        if cuboid.half_extents[1 - axis] < MAX_OPENING / 2 + _CUBOID_WIDTH_TOLERANCE:
            for offset in (
                np.linspace(-max_offset, max_offset, 2 * round(max_offset / _CANDIDATE_SPACING) + 1)
                if max_offset > _MIN_SAMPLED_HALF_LENGTH
                else (0.0,)
            ):
                x, y = cuboid.center + offset * np.array([math.cos(heading), math.sin(heading)])
                half_span = cuboid.half_extents[1 - axis] + _CUBOID_SPAN_MARGIN
                yield x, y, heading + math.pi / 2, half_span, _LONG_AXIS_COST * axis


def generate_section_candidates(points: Array, angles: Array) -> Array:
    """Return candidates (K, 5) on any part of `points` (N, 3), such as a rim or a handle, for closing `angles` (A,).

    The points are cut into strips as wide as a pad. A section is an interval of a strip's height profile that stands
    out by some depth, and has room for a finger on both sides.
    """
    candidates = np.empty((_MAX_SECTIONS, 5))
    center = points.mean(axis=0) * (1, 1, 0)
    radius = math.sqrt(np.square(points[:, :2] - center[:2]).sum(axis=1).max())
    candidates = candidates[: _find_sections(points - center, angles, radius, candidates)]
    candidates[:, :2] += center[:2]
    return candidates


@njit(cache=True)
def _find_sections(points: Array, angles: Array, radius: float, candidates: Array) -> int:
    """Fill the first rows of `candidates` for `points` within `radius` of the origin, and return their number."""
    half_strip_count, half_cell_count = (
        int(radius / _CANDIDATE_SPACING) + 2,
        int(radius / _PROFILE_RESOLUTION) + 1,
    )
    count = 0
    for angle in angles:
        cos, sin = math.cos(angle), math.sin(angle)
        profiles = np.full((2 * half_strip_count + 1, 2 * half_cell_count), -math.inf)
        for index in range(len(points)):
            x, y = points[index, 0], points[index, 1]
            cell, v = int((x * cos + y * sin) / _PROFILE_RESOLUTION + half_cell_count), y * cos - x * sin
            first_strip = math.ceil((v - _STRIP_HALF_WIDTH) / _CANDIDATE_SPACING) + half_strip_count
            last_strip = math.floor((v + _STRIP_HALF_WIDTH) / _CANDIDATE_SPACING) + half_strip_count
            for strip in range(first_strip, last_strip + 1):
                profiles[strip, cell] = max(profiles[strip, cell], points[index, 2])
        for strip in range(len(profiles)):
            v = (strip - half_strip_count) * _CANDIDATE_SPACING
            for start, end in _find_intervals(profiles[strip]):
                if count < len(candidates):
                    u = ((start + end) / 2 - half_cell_count) * _PROFILE_RESOLUTION
                    candidates[count, 0], candidates[count, 1] = u * cos - v * sin, u * sin + v * cos
                    candidates[count, 2], candidates[count, 4] = angle, _SECTION_COST
                    candidates[count, 3] = (end - start + 1) * _PROFILE_RESOLUTION / 2
                    count += 1
    return count


@njit(cache=True)
def _find_intervals(profile: Array) -> list[tuple[int, int]]:
    """Return the distinct index ranges, narrower than the gripper, in which `profile` exceeds some level."""
    top, intervals = -math.inf, [(0, 0)]
    for height in profile:
        top = max(top, height)
    for depth in _SECTION_DEPTHS:
        start = end = -1
        for cell in range(len(profile) + _FINGER_CELL_COUNT):
            if cell < len(profile) and profile[cell] > top - depth:
                start, end = (cell if start < 0 else start), cell + 1
            elif start >= 0 and cell + 1 - end >= _FINGER_CELL_COUNT:
                is_new = (end - start - 1) * _PROFILE_RESOLUTION < MAX_OPENING
                for other_start, other_end in intervals:
                    is_new = is_new and (other_start != start or other_end != end)
                if is_new:
                    intervals.append((start, end))
                start = -1
    return intervals[1:]
