"""Close the gripper on a point cloud, and measure the resulting contact.

Points are in the approach frame: two lateral axes, and a height axis that points towards the gripper. The kernels use
scalar loops, because Numba compiles array expressions and reductions several times more slowly.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from tidygym.cell import FINGER_SIZE, MAX_OPENING, PALM_SIZE
from tidygym.geometry import Array

PAD_MARGIN = 0.002  # m around a pad, for gaps between the points
MIN_CLEARANCE = 0.001  # m between a finger and the support or the rest of the object
_PAD_HALF_WIDTH = FINGER_SIZE[1] / 2 + PAD_MARGIN
_MIN_INSERTION = 0.003  # m; a shallower grasp slips
_MASK_MARGIN = 0.008  # m beside a pad that must also be graspable, for positioning error
_PALM_MARGIN = 0.003  # m around the palm, for gaps between the points
_PALM_CLEARANCE = 0.006  # m between the palm and the object, for depth error
_CONTACT_TOLERANCE = 0.003  # m from a pad within which a point counts as a contact
_TAPER_BASELINE = 0.008  # m beyond a pad's edge, over which the surface's slope is measured
_MAX_WIDENING = (
    MAX_OPENING / 2 + FINGER_SIZE[0] + 0.002
)  # m beyond a section, as far as an open finger reaches
_PATCH_LENGTH_BIAS = 0.002  # m from a pad's edge to the outermost point, on average
_MIN_WALL_DEPTH = 0.01  # m between the pads; a shorter section shows no slope
_PROBE_RADIUS = 0.005  # m around a contact within which the opposite surface is sampled
_FINGER_ALLOWANCE = FINGER_SIZE[0] + 0.004  # m from a section's end to the outside of the open finger


class Closures(NamedTuple):
    """One entry (M,) per feasible closure, in metres.

    `offset` is from the candidate's centre to the middle of the contacts, along the closing direction. `depth` and
    `shorter_depth` are the lengths of the two pads up to their highest contacts. `clearance` is the distance from the
    middle to the rest of the object. `taper` is the slope at which the object widens beyond the pads' edges, which
    ejects it. `twist` is the slope of its surfaces against the pads, by which it turns as they close.
    """

    candidate_index: Array
    offset: Array
    width: Array
    tip_height: Array
    depth: Array
    clearance: Array
    taper: Array
    twist: Array
    shorter_depth: Array


def simulate_closures(
    points: Array,
    grasp_mask: Array,
    candidates: Array,
    insertion_depths: Array,
    min_tip_height: float,
    support_plane: Array,
) -> Closures:
    """Close the pads on `points` (N, 3) at each of `candidates` (K, 4) and the decreasing `insertion_depths` (D,).

    A candidate is a centre, a closing angle, and the half span of the section to grasp. The fingers stay above
    `min_tip_height` and above `support_plane` (4,), which is the upward normal and the plane's offset along it.
    """
    rows = np.zeros((len(candidates), len(insertion_depths), len(Closures._fields) - 1))
    order = (-points[:, 2]).argsort()  # so that the loops can stop below the fingertips
    _close_candidates(
        points[order], grasp_mask[order], candidates, insertion_depths, min_tip_height, support_plane, rows
    )
    is_feasible = rows[..., 1] > 0
    return Closures(np.nonzero(is_feasible)[0], *rows[is_feasible].T)


@njit(cache=True)
def _close_candidates(
    points: Array,
    grasp_mask: Array,
    candidates: Array,
    insertion_depths: Array,
    min_tip_height: float,
    plane: Array,
    rows: Array,
) -> None:
    """Fill `rows` (K, D, 8) for `points` in descending order. An infeasible or repeated closure keeps the width 0."""
    reach = insertion_depths[0] + _TAPER_BASELINE
    strip, band = np.empty((len(points), 4)), np.empty((len(points), 3))
    strip_count, strip_angle, strip_offset = 0, math.inf, 0.0
    for candidate in range(len(candidates)):
        x, y, half_span = candidates[candidate, 0], candidates[candidate, 1], candidates[candidate, 3]
        cos, sin = math.cos(candidates[candidate, 2]), math.sin(candidates[candidate, 2])
        # Consecutive sections often lie on one line, and then share the points under the palm.
        if candidates[candidate, 2] != strip_angle or abs(y * cos - x * sin - strip_offset) > 1e-9:
            strip_count, strip_angle, strip_offset = 0, candidates[candidate, 2], y * cos - x * sin
            for index in range(len(points)):
                v = points[index, 1] * cos - points[index, 0] * sin - strip_offset
                strip[strip_count, 0] = points[index, 0] * cos + points[index, 1] * sin
                strip[strip_count, 1], strip[strip_count, 2] = v, points[index, 2]
                strip[strip_count, 3] = grasp_mask[index]
                strip_count += abs(v) < PALM_SIZE[1] / 2 + _PALM_MARGIN  # a branch would be mispredicted
        count, top, forbidden_top, min_tip = 0, -math.inf, -math.inf, min_tip_height
        for index in range(strip_count):
            u, v, height = strip[index, 0] - x * cos - y * sin, strip[index, 1], strip[index, 2]
            if height < max(top - reach, min_tip - _TAPER_BASELINE):
                break
            if abs(u) < PALM_SIZE[0] / 2 + _PALM_MARGIN:
                min_tip = max(min_tip, height - FINGER_SIZE[2] + _PALM_CLEARANCE)
            if abs(u) <= half_span and abs(v) < _PAD_HALF_WIDTH:
                top = max(top, height)
            if abs(u) <= half_span and abs(v) < FINGER_SIZE[1] / 2 + _MASK_MARGIN and not strip[index, 3]:
                forbidden_top = max(forbidden_top, height)
            if abs(u) < half_span + _MAX_WIDENING:
                band[count, 0], band[count, 1], band[count, 2] = u, v, height
                count += 1
        extent = abs(plane[0] * cos + plane[1] * sin) * (half_span + _FINGER_ALLOWANCE)
        extent += abs(plane[1] * cos - plane[0] * sin) * FINGER_SIZE[1] / 2
        deficit = plane[3] + MIN_CLEARANCE + extent - plane[0] * x - plane[1] * y
        min_tip = max(min_tip, deficit / max(plane[2], 1e-9))
        previous_tip = math.inf
        for depth_index in range(len(insertion_depths)):
            tip = max(top - insertion_depths[depth_index], min_tip)
            if tip != previous_tip and top - tip >= _MIN_INSERTION and forbidden_top < tip:
                while band[count - 1, 2] < tip - _TAPER_BASELINE:  # `insertion_depths` decrease
                    count -= 1
                _close_pads(band[:count], half_span, tip, rows[candidate, depth_index])
            previous_tip = tip


@njit(cache=True)
def _close_pads(band: Array, half_span: float, tip: float, row: Array) -> None:
    """Fill `row` (8,) for the points `band` (N, 3), which are along the closing axis, across it, and in height."""
    enclosed_count, low, high, inner_low, inner_high = 0, math.inf, -math.inf, -math.inf, math.inf
    for index in range(len(band)):
        u, v, height = band[index, 0], band[index, 1], band[index, 2]
        if abs(v) >= _PAD_HALF_WIDTH or height < tip - PAD_MARGIN:
            continue
        if u > half_span:
            inner_high = min(inner_high, u)
        elif u < -half_span:
            inner_low = max(inner_low, u)
        elif height >= tip:
            enclosed_count, low, high = enclosed_count + 1, min(low, u), max(high, u)
    midpoint = (low + high) / 2
    clearance = min(inner_high - midpoint, midpoint - inner_low)
    if enclosed_count < 4 or high - low > MAX_OPENING or clearance < (high - low) / 2 + FINGER_SIZE[0]:
        return

    # For each pad: the extent of its contact patch, and the object's widening beyond the pad's edge, towards -v, +v,
    # the fingertip and the palm.
    patches, widenings = np.full((2, 4), -math.inf), np.zeros((2, 3))
    for index in range(len(band)):
        u, v, height = band[index, 0], band[index, 1], band[index, 2]
        for side in range(2):
            excess = u - high if side else low - u
            if abs(v) >= _PAD_HALF_WIDTH:
                if height >= tip and abs(v) < _PAD_HALF_WIDTH + _TAPER_BASELINE:
                    widenings[side, int(v > 0)] = max(widenings[side, int(v > 0)], excess)
            elif height < tip:
                if height >= tip - _TAPER_BASELINE:
                    widenings[side, 2] = max(widenings[side, 2], excess)
            elif -_CONTACT_TOLERANCE < excess <= 0:
                patches[side, 0], patches[side, 1] = max(patches[side, 0], -v), max(patches[side, 1], v)
                patches[side, 2] = max(patches[side, 2], -height)
                patches[side, 3] = max(patches[side, 3], height)
    row[0], row[1], row[2] = midpoint, max(high - low, 1e-4), tip
    row[3], row[4] = max(patches[0, 3], patches[1, 3]) - tip, clearance
    row[7] = min(patches[0, 3], patches[1, 3]) - tip
    row[5], row[6] = _measure_taper(patches, widenings, tip), _measure_twist(band, low, high, patches)
    if high - low < row[3] and row[3] > _MIN_WALL_DEPTH:
        row[6] = max(row[6], _measure_wall_slope(band, low, high, tip))


@njit(cache=True)
def _measure_wall_slope(band: Array, low: float, high: float, tip: float) -> float:
    """Return the slope of a least-squares line through a thin section, whose contact patches would overlap."""
    count = u_sum = height_sum = product_sum = square_sum = 0.0
    for index in range(len(band)):
        u, height = band[index, 0], band[index, 2] - tip
        if low <= u <= high and abs(band[index, 1]) < _PAD_HALF_WIDTH and height >= 0:
            count, u_sum, height_sum = count + 1, u_sum + u, height_sum + height
            product_sum, square_sum = product_sum + u * height, square_sum + height * height
    return abs(count * product_sum - u_sum * height_sum) / max(count * square_sum - height_sum**2, 1e-12)


@njit(cache=True)
def _measure_taper(patches: Array, widenings: Array, tip: float) -> float:
    """Return the tangent of half the angle by which the surface normals at the two contacts are not opposite."""
    slopes = np.empty((2, 3))
    for side in range(2):
        for edge in range(3):
            # A patch that reaches far from the edge is flat, so what widens beyond the edge is a separate step.
            length = patches[side, 3] - tip if edge == 2 else patches[side, 1 - edge] + _PAD_HALF_WIDTH
            inner_slope = _CONTACT_TOLERANCE / max(length - _PATCH_LENGTH_BIAS, 1e-4)
            slopes[side, edge] = min(widenings[side, edge] / _TAPER_BASELINE, inner_slope)
    v0, v1, h0, h1 = slopes[0, 1] - slopes[0, 0], slopes[1, 1] - slopes[1, 0], slopes[0, 2], slopes[1, 2]
    cosine = (1 - v0 * v1 - h0 * h1) / math.sqrt((1 + v0 * v0 + h0 * h0) * (1 + v1 * v1 + h1 * h1))
    return math.tan(math.acos(min(cosine, 1.0)) / 2)


@njit(cache=True)
def _measure_twist(band: Array, low: float, high: float, patches: Array) -> float:
    """Return the slope of the surfaces between the two contact `patches` (2, 4), or 0 if they face each other."""
    gap = -math.inf
    for axis in (0, 2):
        gap = max(gap, -patches[0, axis] - patches[1, axis + 1], -patches[1, axis] - patches[0, axis + 1])
    if gap <= 0:
        return 0.0
    setback = math.inf
    for side in range(2):
        v, height = (patches[side, 1] - patches[side, 0]) / 2, (patches[side, 3] - patches[side, 2]) / 2
        nearest = high - low  # from the other pad to the surface, opposite this contact
        for index in range(len(band)):
            if low <= band[index, 0] <= high and (
                math.hypot(band[index, 1] - v, band[index, 2] - height) < _PROBE_RADIUS
            ):
                nearest = min(nearest, band[index, 0] - low if side else high - band[index, 0])
        setback = min(setback, nearest)
    across = patches[0, 1] - patches[0, 0] - patches[1, 1] + patches[1, 0]
    along = patches[0, 3] - patches[0, 2] - patches[1, 3] + patches[1, 2]
    return setback / max(math.hypot(across, along) / 2, _PROBE_RADIUS)
