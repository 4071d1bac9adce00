"""A robot cell: a Delta robot with its wrist and gripper, mounted above a table.

The world origin is on the table top, below the centre of the robot's base. A joint vector holds the platform's
position in the world, followed by the wrist angles.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from numba import njit

from tidygym.delta import DELTA_PRESETS, Delta, compute_joint_limit_violation, compute_link_segments
from tidygym.errors import InputError, check_choice
from tidygym.geometry import Array, Vector, make_transform
from tidygym.mounts import BOOM_WIDTH, Mount, create_wrist
from tidygym.tool_pose import ToolPose, make_tool_rotation
from tidygym.wrist import MAX_JOINTS, Wrist

MAX_OPENING = 0.085
FINGER_SIZE = (0.008, 0.014, 0.075)
"""Thickness, width and length of a finger, in metres."""
PALM_SIZE = (0.102, 0.030, 0.030)
ARM_CLEARANCE = 0.02
"""Minimum distance from a link's axis to furniture: the rod radius plus the stopping distance at maximum speed."""
NO_OBSTACLES = np.empty((0, 4, 4))
ORIENTATION_TOLERANCE = 2e-3
"""Radians by which the wrist may miss an orientation that counts as reachable."""

_SIDE_MOUNT_DISTANCE = 0.35  # m to the furniture, which stands between two arms
_PLATFORM_SETBACK = 0.2  # m from the furniture; the platform is farther while the gripper is over the table
_EXTRA_REACH = 0.06  # m beyond `work_box` into furniture, available over most of its width
_SIX_AXIS_REACH = 0.75  # m from the robot's axis, with the gripper pointing outwards
_SIX_AXIS_BASE_HEIGHT = (
    1.53  # m; the horizontal gripper reaches the table, and the vertical one 30 cm above it
)
_SIX_AXIS_DISTANCE = 0.45  # m to the furniture, so that it clears the arms when it is shifted and rotated
# Distance from the motor axes down to the platform when the fingertips of the down tool touch the table.
_WORKING_DEPTHS = {"default": 0.86, "delta_x1": 0.365, "taarlab": 0.70, "irb360": 1.40}


@dataclass(frozen=True)
class Cell:
    """Geometry and capabilities of a robot cell, in metres and radians."""

    delta: Delta = DELTA_PRESETS["default"]
    base_height: float = 1.02
    """Height of the motor axes above the table."""
    tool: Mount | Wrist = "down"
    """A wrist, or the name of a built-in one, which the next five fields configure."""
    yaw: bool = False
    """Whether the mount has a yaw axis."""
    roll: bool = False
    """Whether the mount has a roll axis."""
    tip_offset_down: float | None = None
    """Vertical distance from the platform centre to the fingertips, or to a six-axis wrist's centre."""
    tip_offset_forward: float | None = None
    """Distance from below the platform centre, or from a six-axis wrist's centre, to the fingertips."""
    yaw_range: float = math.pi
    """Maximum absolute yaw."""
    has_proportional_gripper: bool = True
    """If False, the gripper can only open fully or close."""
    table_size: tuple[float, float] = (1.1, 1.1)
    camera: tuple[float, ...] | None = None
    """`world_from_camera` of the simulated camera, flattened to 16 values."""
    furniture_distance: float = 0.0
    """Nominal distance from the robot's axis to the furniture along +y, or 0 in a cell for table work.

    It sets the default table, camera and poses. A gripper that cannot point down implies a distance.
    """
    max_half_width: float = 0.45
    """Limit of `work_box` in a cell for table work."""
    marker_offset: tuple[float, ...] = ()
    """From the fingertips to the centre of a calibration marker on the tool, at `rest_angles`. Empty without one."""
    clear_boxes: tuple[tuple[tuple[float, ...], ...], ...] | None = None
    """The low and high corners of the boxes that replace the default `clear_space`."""

    def __post_init__(self) -> None:
        if not self.furniture_distance and not self.can_point((0, 0, -1)):
            object.__setattr__(self, "furniture_distance", _SIDE_MOUNT_DISTANCE)

    @classmethod
    def from_preset(cls, robot: str, tool: Mount = "down", yaw: bool = False, roll: bool = False) -> Cell:
        """Create a cell for the `DELTA_PRESETS` entry `robot` that does the work of the mount `tool`.

        "delta6" has its own wrist, so `tool` only selects a cell for table work or for furniture.
        """
        check_choice("robot", robot, DELTA_PRESETS)
        has_furniture = cls(tool=tool).has_furniture
        if robot not in _WORKING_DEPTHS:
            cell = cls(DELTA_PRESETS[robot], _SIX_AXIS_BASE_HEIGHT, "six_axis", max_half_width=0.35)
            return cell.with_furniture(has_furniture)
        if has_furniture and robot not in ("default", "irb360"):
            raise InputError(f"robot {robot!r} is too small to reach into furniture with the side tool")
        base_height = _WORKING_DEPTHS[robot] + (0.29 if has_furniture else 0.16)
        return cls(DELTA_PRESETS[robot], round(base_height, 3), tool, yaw, roll)

    def with_furniture(self, has_furniture: bool) -> Cell:
        """Return a copy of a cell with a three-axis wrist, laid out for furniture or for table work."""
        return replace(self, furniture_distance=_SIX_AXIS_DISTANCE * has_furniture)

    @cached_property
    def wrist(self) -> Wrist:
        if isinstance(self.tool, Wrist):
            return self.tool
        offsets = (self.tip_offset_down, self.tip_offset_forward)
        return create_wrist(self.tool, self.yaw, self.roll, self.yaw_range, *offsets)

    @property
    def has_furniture(self) -> bool:
        return self.furniture_distance > 0

    @property
    def max_table_y(self) -> float:
        """The world y beyond which a position is in furniture, or infinity without furniture."""
        return self.furniture_distance if self.has_furniture else math.inf

    @property
    def has_full_wrist(self) -> bool:
        """Whether the wrist has three axes, so that the gripper's orientation is free."""
        return len(self.wrist.joints) == MAX_JOINTS

    @property
    def rod_spacing(self) -> float:
        """Distance between the two rods of a leg."""
        return min(1.5 * self.delta.platform_radius, 0.07)

    @cached_property
    def rest_angles(self) -> Array:
        """Wrist angles (K,) at which the gripper points at the furniture, or else at the table."""
        rotation = make_tool_rotation((0, 1, 0) if self.has_furniture else (0, 0, -1))
        return self.wrist.solve_angles(rotation, np.zeros(len(self.wrist.joints)))[0].round(12)

    @cached_property
    def work_box(self) -> Array:
        """Bounds (2, 3) of a box above the table that the fingertips can reach entirely, at `rest_angles`."""
        if self.has_furniture:
            min_y = self.furniture_distance - (0.35 if self.has_full_wrist else 0.21)
            bounds = np.array([[-0.25, round(min_y, 9), 0.03], [0.25, self.furniture_distance + 0.16, 0.48]])
            if not all(self.is_reachable(self.make_pose(corner)) for corner in product(*bounds.T)):
                raise InputError(
                    f"with base_height {self.base_height} m this robot cannot reach into furniture"
                )
            return bounds
        height = min(0.3, 0.36 * self.delta.lower_arm)
        max_count = min(round(self.max_half_width / 0.005), int(min(self.table_size) / 0.01))
        for half_width in np.arange(max_count, 4, -1) * 0.005:
            coordinates = (-half_width, 0.0, half_width)
            points = product(coordinates, coordinates, (0, height))
            if all(self.is_reachable(self.make_pose(point)) for point in points):
                return np.array([[-half_width, -half_width, 0.0], [half_width, half_width, height]])
        raise InputError(f"with base_height {self.base_height} m the tool cannot reach the table")

    @cached_property
    def target_box(self) -> Array:
        """Bounds (2, 3) of the positions that primitive actions and placements use. Not all are reachable."""
        if self.has_full_wrist:
            return np.array([[-_SIX_AXIS_REACH] * 2 + [0.0], [_SIX_AXIS_REACH] * 2 + [0.48]])
        return self.work_box + np.array([[0, 0, 0], [0, _EXTRA_REACH * self.has_furniture, 0]])

    @cached_property
    def clear_space(self) -> Array:
        """Bounds (K, 2, 3) of the boxes that are taken to be empty wherever the camera cannot measure.

        The default is the robot's own travel space: overhead, and with furniture, the platform's side of the table.
        """
        if self.clear_boxes is not None:
            return np.reshape(np.array(self.clear_boxes, float), (-1, 2, 3))
        inf, top, front = math.inf, self.work_box[1, 2], self.furniture_distance
        if not self.has_furniture:
            return np.array([[(-inf, -inf, top / 2), (inf, inf, inf)]])
        return np.array(
            [
                [(-inf, -inf, top), (inf, front, inf)],
                [(-inf, -inf, -inf), (inf, front - _PLATFORM_SETBACK, inf)],
            ]
        )

    @cached_property
    def home_pose(self) -> ToolPose:
        """Default initial pose: clear of the table and the furniture, and not occluding the camera."""
        (min_x, min_y, _), (_, _, max_z) = self.work_box
        return self.make_pose((min_x, min_y, 0.9 * max_z) if self.has_furniture else (0.0, min_y, max_z))

    def is_near_workspace(self, point: Array) -> bool:
        """Return whether `point` is inside `work_box` or close enough to obstruct the tool."""
        return bool(
            (np.abs(point - self.work_box.mean(axis=0)) < np.ptp(self.work_box, axis=0) / 2 + 0.15).all()
        )

    def can_point(self, approach: Vector, closing: Vector | None = None) -> bool:
        """Return whether the gripper can point along `approach`, and if given, close along `closing`."""
        angles, error = self.wrist.solve_angles(
            make_tool_rotation(approach, closing), np.zeros(len(self.wrist.joints))
        )
        if closing is None:
            error = math.dist(self.make_pose((0, 0, 0), angles).approach, approach)
        return error < ORIENTATION_TOLERANCE

    def make_pose(self, position: Vector, wrist_angles: Vector | None = None) -> ToolPose:
        """Return the pose with the fingertips at `position` and the wrist at `wrist_angles` or `rest_angles`."""
        angles = self.rest_angles if wrist_angles is None else np.array(wrist_angles, float)
        rotation = self.wrist.compute_link_poses(np.concatenate([np.zeros(3), angles]))[-1, :3, :3]
        return ToolPose(np.array(position, float), rotation, angles)

    def compute_pose(self, joints: Array) -> ToolPose:
        """Return the tool pose of the joint vector `joints`. Further entries, such as the fingers', are ignored."""
        matrix = self.wrist.compute_link_poses(joints)[-1]
        return ToolPose(matrix[:3, 3], matrix[:3, :3], joints[3 : 3 + len(self.wrist.joints)])

    def solve_joints(self, pose: ToolPose, reference_angles: Array | None = None) -> tuple[Array, float]:
        """Return the joint vector at `pose.position` with the nearest orientation, and its error in radians.

        The solution is the nearest to `pose.wrist_angles`, or else to `reference_angles` or `rest_angles`.
        """
        references = (pose.wrist_angles, reference_angles, self.rest_angles)
        angles, error = self.wrist.solve_angles(pose.rotation, next(r for r in references if r is not None))
        joints = np.concatenate([np.zeros(3), angles])
        joints[:3] = pose.position - self.wrist.compute_link_poses(joints)[-1, :3, 3]
        return joints, error

    def compute_axis_angles(self, pose: ToolPose) -> dict[str, float]:
        """Return the angle of each of `Wrist.axis_indices` at `pose`. That of an absent axis is 0."""
        angles = [*self.solve_joints(pose)[0][3:].tolist(), 0.0]
        return {axis: angles[index] for axis, index in self.wrist.axis_indices.items()}

    def compute_marker_positions(self, pose: ToolPose) -> Array:
        """Return the marker's centre (2, 3) at `pose` if it is fixed to the platform, and if to the gripper."""
        rest_pose, offset = self.make_pose(np.zeros(3)), np.array(self.marker_offset)
        on_platform = (
            self.compute_platform_position(pose) - self.compute_platform_position(rest_pose) + offset
        )
        return np.array([on_platform, pose.position + pose.rotation @ rest_pose.rotation.T @ offset])

    def compute_platform_position(self, pose: ToolPose) -> Array:
        """Return the platform centre (3,) for `pose`, in the robot's base frame."""
        return self.solve_joints(pose)[0][:3] - (0.0, 0.0, self.base_height)

    def pack_obstacles(self, poses: Array, half_extents: Array) -> Array:
        """Return the boxes within range of the arms, packed for `compute_constraint_violation`.

        The boxes have world `poses` (K, 4, 4) and `half_extents` (K, 3).
        """
        sweep_radius = self.delta.base_radius + self.delta.upper_arm + 0.25
        world_half_extents = np.einsum("kij,kj->ki", np.abs(poses[:, :3, :3]), half_extents)
        in_range = (np.abs(poses[:, :2, 3]) - world_half_extents[:, :2] < sweep_radius).all(axis=1) & (
            poses[:, 2, 3] + world_half_extents[:, 2] > 0
        )
        boxes = np.linalg.inv(poses[in_range]) @ make_transform((0, 0, self.base_height))
        boxes[:, 3, :3] = half_extents[in_range]
        tops = poses[:, 2, 3] + world_half_extents[:, 2] + ARM_CLEARANCE * np.abs(poses[:, 2, :3]).sum(axis=1)
        boxes[:, 3, 3] = tops[in_range] - self.base_height
        return boxes

    def is_reachable(self, pose: ToolPose, obstacles: Array = NO_OBSTACLES) -> bool:
        """Return whether `pose` is within the wrist and arm limits, with the arms clear of `obstacles`."""
        (joints, error), delta = self.solve_joints(pose), self.delta
        platform_position = joints[:3] - (0.0, 0.0, self.base_height)
        return error < ORIENTATION_TOLERANCE and not compute_constraint_violation(
            delta.packed_parameters, delta.platform_radius, self.rod_spacing, platform_position, obstacles
        )

    def compute_gripper_boxes(self, opening: float) -> Array:
        """Return the centres and sizes (4, 6) of both fingers, the palm and the boom, in the tool frame."""
        finger_length, palm_length = FINGER_SIZE[2], PALM_SIZE[2]
        boom_length = max(self.wrist.gripper_length - finger_length - palm_length, 0.002)
        x = (opening + FINGER_SIZE[0]) / 2
        return np.array(
            [
                [x, 0, -finger_length / 2, *FINGER_SIZE],
                [-x, 0, -finger_length / 2, *FINGER_SIZE],
                [0, 0, -finger_length - palm_length / 2, *PALM_SIZE],
                [0, 0, -finger_length - palm_length - boom_length / 2, BOOM_WIDTH, BOOM_WIDTH, boom_length],
            ]
        )

    def compute_link_boxes(self, opening: float) -> list[Array]:
        """Return the boxes (N, 6) of each frame of `Wrist.compute_link_poses`: platform, wrist links and tool."""
        side_length = 1.6 * self.delta.platform_radius
        platform_boxes = ((0, 0, 0, side_length, side_length, 0.014), *self.wrist.boxes)
        box_sets = (platform_boxes, *(joint.boxes for joint in self.wrist.joints))
        return [
            *(np.array(boxes, float).reshape(-1, 6) for boxes in box_sets),
            self.compute_gripper_boxes(opening),
        ]


@njit(cache=True)
def compute_constraint_violation(
    delta_parameters: Array,
    platform_radius: float,
    rod_spacing: float,
    platform_position: Array,
    obstacles: Array,
) -> float:
    """Return 0 for a valid `platform_position`, otherwise the joint limit violation plus the link penetration.

    `obstacles` (K, 4, 4) holds `box_from_base` for each box. Its last row is the half extents, and the z in the base
    frame above which a link is clear of it.
    """
    violation = compute_joint_limit_violation(delta_parameters, platform_position)
    if len(obstacles) == 0:
        return violation
    for link in compute_link_segments(delta_parameters, platform_radius, rod_spacing, platform_position):
        bottom = min(link[0, 2], link[1, 2])
        for index in range(len(obstacles)):
            if obstacles[index, 3, 3] <= bottom:
                continue
            t_enter, t_exit = 0.0, 1.0
            for axis in range(3):
                start = end = obstacles[index, axis, 3]
                for k in range(3):
                    start += obstacles[index, axis, k] * link[0, k]
                    end += obstacles[index, axis, k] * link[1, k]
                half_extent, displacement = obstacles[index, 3, axis] + ARM_CLEARANCE, end - start + 1e-12
                if min(start, end) > half_extent or max(start, end) < -half_extent:  # most boxes; no division
                    t_exit = 0.0
                    break
                t_lower, t_upper = (-half_extent - start) / displacement, (half_extent - start) / displacement
                t_enter, t_exit = max(t_enter, min(t_lower, t_upper)), min(t_exit, max(t_lower, t_upper))
                if t_exit <= t_enter:
                    break
            violation += max(t_exit - t_enter, 0.0)
    return violation
