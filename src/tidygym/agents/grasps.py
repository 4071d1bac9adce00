"""Parallel-jaw grasps on an object's point cloud, which may be a partial view."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tidygym.agents.grasp_candidates import generate_primitive_candidates, generate_section_candidates
from tidygym.agents.grasp_closure import MIN_CLEARANCE, Closures, simulate_closures
from tidygym.cell import FINGER_SIZE, MAX_OPENING, ORIENTATION_TOLERANCE, PALM_SIZE, Cell
from tidygym.geometry import Array, wrap_angle
from tidygym.tool_pose import ToolPose, make_tool_rotation

DOWN = np.array([0.0, 0.0, -1.0])

# Candidate sampling.
_OPENING_MARGINS = (0.016, 0.008)  # m beyond the object's width: preferred, and for confined spaces
_INSERTION_DEPTHS = (0.062, 0.04, 0.025, 0.016)  # m past the near surface; shallow ones suit confined spaces
_SECTION_ANGLES = np.radians(np.arange(0, 180, 15))
_MAX_POINTS = 40_000  # of a cloud; a sparser sample of a large object would hide its slopes
_MAX_SIDE_SINE, _MIN_VERTICAL_SINE = 0.1, 0.99  # of the angle between an approach and the horizontal
_MIN_STEEP_SINE = 0.5
_FLOOR_SLACK = 0.004  # m by which a section's span overstates that of the fingers
_MAX_GRASPS = 300  # per approach direction; the others are far from the centre of mass
_MAX_MISALIGNMENT = math.radians(25)  # of a wrist that lacks the range; the closing fingers correct it
_MAX_APPROACH_ERROR = math.radians(35)  # of a wrist that cannot point along a requested direction
_MISALIGNED_SPAN_SCALE = 1.5  # a misaligned object is wider along the closing direction
_ANGLE_WRAP_OFFSET = 0.1  # rad; moves the wrap discontinuity away from axis-aligned objects
_DUPLICATE_RESOLUTION = (0.007, 0.007, 0.006, 0.2)  # m and rad; nearer closures count as one

# Feasibility.
_MAX_WIDTH = MAX_OPENING - 0.004  # m; leaves clearance for the approach
_SIDE_OVERSHOOT = 0.02  # m past the estimated center, so that the pads span the widest section
_MIN_SIDE_GRASP_DEPTH = 0.014  # m; pads that end before a round object's widest section eject it
_MIN_SIDE_CONTACT = 0.008  # m on each pad; a fingertip that only grazes an edge slips off it
_MIN_SIDE_INSERTION = 0.02  # m; gravity twists an object out of a shallower horizontal grasp
_MAX_TAPER = 0.55  # below the friction coefficient of the pads on most objects
_MAX_SIDE_TAPER = 0.4  # lower, because the table does not keep the object from sliding away
_MAX_TWIST = 1.0  # the object would turn by 45° as the fingers close

# Cost terms, relative to the distance in metres from the grasp to the centre of mass.
_WIDTH_COST = 0.1  # per metre of width: narrow grasps leave more clearance
_DEPTH_REWARD = 0.4  # per metre of pad contact: deep grasps resist rotation
_MAX_REWARDED_DEPTH = 0.04  # m; more contact adds little stability
_TIGHT_OPENING_COST = 0.02  # the smaller opening margin tolerates less error
_SLOPE_COST = 0.08  # per unit of taper or twist
_SLOPE_NOISE = 0.12  # of taper or twist, which the gaps between points cause


@dataclass(frozen=True)
class Grasp:
    """The fingers approach `opening` apart and close on a section of `width`, in metres. Lower `cost` is better.

    `twist` is the tangent of the angle by which the object is expected to turn as the fingers close. The
    pads touch it over a length `depth`.
    """

    pose: ToolPose
    opening: float
    width: float
    cost: float
    twist: float = 0.0
    depth: float = 0.0

    def compute_lever(self, center: Array) -> float:
        """Return the arm, in metres, with which gravity at `center` (3,) turns the object about the closing axis."""
        x, y, _ = center - self.pose.position + self.pose.approach * self.depth / 2
        return abs(float(x * self.pose.rotation[1, 0] - y * self.pose.rotation[0, 0]))

    def apply_transform(self, a_from_b: Array) -> Grasp:
        """Return this grasp, given in frame b, in frame a."""
        return replace(self, pose=self.pose.apply_transform(a_from_b))


def compute_approach_frame(approach: Array) -> Array:
    """Return the rotation (3, 3) from the world to two lateral axes and the axis towards the gripper."""
    return make_tool_rotation(approach).T * [[1], [-1], [-1]]


def find_approach(cell: Cell, direction: Array) -> Array | None:
    """Return the direction (3,) nearest to `direction` along which the gripper can point, or None if none is near."""
    angles = cell.wrist.solve_angles(make_tool_rotation(direction), cell.rest_angles)[0]
    approach = cell.make_pose((0, 0, 0), angles).approach.round(12)
    return approach if approach @ direction > math.cos(_MAX_APPROACH_ERROR) else None


def find_grasps(
    points: Array,
    cell: Cell,
    support_height: float | None = None,
    grasp_mask: Array | None = None,
    approach: Array | None = None,
    center: Array | None = None,
) -> list[Grasp]:
    """Return the reachable grasps at which the gripper does not collide with the object, by increasing cost.

    `points` (N, 3) are in the world frame. `support_height` is needed if the object's underside is not visible.
    `grasp_mask` (N,) marks the points that the fingers may touch. `approach` (3,) is the unit vector along which the
    gripper points, by default that of the cell's home pose. `center` (3,) is the centre of mass, by default the
    centroid.
    """
    return list(generate_grasps(points, cell, support_height, grasp_mask, approach, center))


def generate_grasps(
    points: Array,
    cell: Cell,
    support_height: float | None = None,
    grasp_mask: Array | None = None,
    approach: Array | None = None,
    center: Array | None = None,
    min_height: float = -math.inf,
) -> Iterator[Grasp]:
    """Iterate over the grasps of `find_grasps`, testing the reach of each only when it is requested.

    Grasps at which a finger or the palm is below `min_height` are omitted.
    """
    if len(points) < 8:
        return iter(())
    approach = cell.home_pose.approach.round(12) if approach is None else approach
    frame, stride = compute_approach_frame(approach), len(points) // _MAX_POINTS + 1
    local_points = points[::stride] @ frame.T
    candidates, poses = _generate_candidates(local_points, cell, frame)
    mask = np.ones(len(local_points), bool) if grasp_mask is None else grasp_mask[::stride].copy()
    support_height = float(points[:, 2].min()) if support_height is None else support_height
    # A flatter approach may pass beside the support, such as below the edge of a shelf.
    floor = support_height if frame[2, 2] > _MIN_STEEP_SINE else min_height - _FLOOR_SLACK
    closures = _find_stable_closures(local_points, mask, candidates, np.append(frame[:, 2], floor))

    x, y, angles, _, penalties = candidates[closures.candidate_index].T
    positions = np.column_stack(
        [x + closures.offset * np.cos(angles), y + closures.offset * np.sin(angles), closures.tip_height]
    )
    local_center = local_points.mean(axis=0) if center is None else frame @ center
    costs = penalties + _compute_costs(closures, positions - local_center, math.hypot(*approach[:2]))
    order = costs.argsort(kind="stable")
    order = order[_compute_lowest_heights(positions, angles, closures.width, frame[:, 2])[order] > min_height]
    keys = np.round(np.column_stack([positions, angles % math.pi]) / _DUPLICATE_RESOLUTION)[order]
    order = order[np.sort(np.unique(keys, axis=0, return_index=True)[1])]
    grasps = (
        Grasp(
            replace(poses[angles[index]], position=positions[index] @ frame),
            opening,
            float(closures.width[index]),
            cost,
            float(closures.twist[index]),
            float(closures.depth[index]),
        )
        for cost, index, opening in sorted(_generate_openings(cell, closures, costs, order))[:_MAX_GRASPS]
    )
    return (grasp for grasp in grasps if cell.is_reachable(grasp.pose))


def _generate_candidates(points: Array, cell: Cell, frame: Array) -> tuple[Array, dict[float, ToolPose]]:
    """Return the candidates (K, 5) that the wrist can realise, and its pose at the origin for each closing angle."""
    poses: dict[float, ToolPose] = {}

    def solve_angle(angle: float) -> tuple[float, float]:
        """Return the nearest closing angle that the wrist can reach, and its error."""
        # Angles that differ by pi are equivalent. A canonical choice avoids half turns of the wrist.
        angle = wrap_angle(angle + _ANGLE_WRAP_OFFSET, math.pi) - _ANGLE_WRAP_OFFSET
        rotation = make_tool_rotation(-frame[2], math.cos(angle) * frame[0] + math.sin(angle) * frame[1])
        wrist_angles, error = cell.wrist.solve_angles(rotation, cell.rest_angles)
        pose = cell.make_pose((0, 0, 0), wrist_angles)
        angle = round(math.atan2(*(frame[:2] @ pose.rotation[:, 0])[::-1]), 9)
        poses[angle] = pose
        return angle, error

    # An oblique view shows no primitive's cross-section.
    is_oblique = _MAX_SIDE_SINE < abs(frame[2, 2]) < _MIN_VERTICAL_SINE
    candidates = np.empty((0, 5)) if is_oblique else generate_primitive_candidates(points)
    angles, inverse = np.unique(candidates[:, 2], return_inverse=True)
    candidates[:, 2], errors = np.array([solve_angle(angle) for angle in angles]).reshape(-1, 2)[inverse].T
    candidates[(errors > ORIENTATION_TOLERANCE) | (not cell.wrist.joints), 3] *= _MISALIGNED_SPAN_SCALE
    # The sweep includes the first primitive's axes, along which a carton or a handle is narrowest.
    solutions = map(solve_angle, _SECTION_ANGLES[:: 1 + is_oblique] + (angles[0] if len(angles) else 0.0))
    section_angles = np.unique([angle for angle, error in solutions if error < _MAX_MISALIGNMENT])
    sections = generate_section_candidates(points, section_angles)
    return np.concatenate([candidates[errors < _MAX_MISALIGNMENT], sections]), poses


def _find_stable_closures(
    points: Array, grasp_mask: Array, candidates: Array, support_plane: Array
) -> Closures:
    """Return the closures of `candidates` (K, 5) that fit the gripper and hold by friction."""
    is_vertical = support_plane[2] > _MIN_VERTICAL_SINE
    depths = np.array([depth for depth in _INSERTION_DEPTHS if is_vertical or depth > _MIN_SIDE_INSERTION])
    # From the side only the near half may be visible, so assume that the object's depth equals its width.
    side_limit = points[:, 2].max() - np.ptp(points[:, ::2], axis=0).max() / 2 - _SIDE_OVERSHOOT
    min_tip_height = -math.inf if support_plane[2] > _MIN_STEEP_SINE else float(side_limit)
    closures = simulate_closures(points, grasp_mask, candidates, depths, min_tip_height, support_plane)
    is_stable = (closures.width < _MAX_WIDTH) & (closures.taper < _MAX_TAPER) & (closures.twist < _MAX_TWIST)
    is_stable &= is_vertical | (
        (closures.depth >= _MIN_SIDE_GRASP_DEPTH) & (closures.taper < _MAX_SIDE_TAPER)
    )
    is_stable &= is_vertical | (closures.shorter_depth >= _MIN_SIDE_CONTACT)
    return Closures(*(column[is_stable] for column in closures))


def _compute_costs(closures: Closures, offsets: Array, tilt_sine: float) -> Array:
    """Return the costs (M,) of `closures`, whose fingertips are at `offsets` (M, 3) from the centre of mass."""
    slopes = (closures.taper - _SLOPE_NOISE).clip(min=0) + (closures.twist - _SLOPE_NOISE).clip(min=0)
    return (
        np.linalg.norm((offsets + np.outer(closures.depth / 2, (0, 0, 1))) * (1, 1, tilt_sine), axis=1)
        + _WIDTH_COST * closures.width
        + _SLOPE_COST * slopes
        - _DEPTH_REWARD * np.minimum(closures.depth, _MAX_REWARDED_DEPTH)
    )


def _compute_lowest_heights(positions: Array, angles: Array, widths: Array, up: Array) -> Array:
    """Return an upper bound (M,) on the world z of the closed gripper. `up` (3,) is in the approach frame."""
    slopes = np.abs(up[0] * np.cos(angles) + up[1] * np.sin(angles))
    finger_depths, palm_depths = slopes * (widths / 2 + FINGER_SIZE[0]), slopes * PALM_SIZE[0] / 2
    return np.asarray(positions @ up - np.maximum(finger_depths, palm_depths - FINGER_SIZE[2] * up[2]))


def _generate_openings(
    cell: Cell, closures: Closures, costs: Array, indices: Array
) -> Iterator[tuple[float, int, float]]:
    """Yield the cost, the index and each opening at which the fingers clear the rest of the object."""
    for rank, margin in enumerate(_OPENING_MARGINS if cell.has_proportional_gripper else (MAX_OPENING,)):
        openings = np.minimum(closures.width[indices] + margin, MAX_OPENING)
        is_clear = openings / 2 + FINGER_SIZE[0] + MIN_CLEARANCE < closures.clearance[indices]
        columns = (costs[indices] + _TIGHT_OPENING_COST * rank, indices, openings)
        yield from zip(*(column[is_clear].tolist() for column in columns), strict=True)
