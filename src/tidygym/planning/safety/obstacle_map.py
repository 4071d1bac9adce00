"""What a fixed camera has seen around the robot, and the collision models of it."""

from functools import cached_property, partial
from itertools import product

import cv2
import numpy as np

from tidygym.cell import FINGER_SIZE, Cell
from tidygym.geometry import CORNER_SIGNS, Array, transform_points
from tidygym.planning.collision_model import CollisionModel
from tidygym.planning.height_bound import estimate_max_height
from tidygym.planning.safety.arm_boxes import ARM_BOX_EROSION, compute_arm_boxes
from tidygym.planning.safety.contact_target import Zone, find_zone_points
from tidygym.planning.safety.depth_view import MIN_OBSTACLE_HEIGHT, DepthView
from tidygym.planning.safety.observed_space import NO_TABLE, ObservedModel, ObservedSpace
from tidygym.planning.safety.robot_mask import find_hidden_points, find_robot_points
from tidygym.tool_pose import ToolPose

TARGET_INDEX = 0
"""The object index of the points that the tool may touch."""
_REGION_MARGIN = 0.35  # m around `Cell.target_box` in x and y, for the wrist, the load and the elbows
_MIN_APPROACH = 0.025  # m by which a pixel must have come nearer to show a new obstacle
_MIN_NEW_POINTS = 6
_NEW_OBSTACLE_MARGIN = 0.008  # m, because no plan has allowed for a new obstacle
_NEW_OBSTACLE_DEPTHS = (
    0.0,
    0.02,
    0.04,
    0.06,
    0.08,
)  # m behind its visible surface that it is assumed to fill
_BORDER_ROW_COUNT = 3  # at the top of the image; a surface in them is assumed to continue upwards
_MIN_TRUNCATED_HEIGHT = 0.22  # m; the gripper often hides the top of a lower object
_EXTENSION_HEIGHTS = np.arange(0, 0.3, 0.006)  # m above such a surface: to the top of the parked gripper
_MIN_REMAINING_POINTS = 50  # of a target, above which they are other objects and not noise
_DEPTH_TOLERANCE = 0.008  # m
_KERNEL = np.ones((3, 3), np.uint8)
_NEIGHBOURHOOD_KERNEL = np.ones((9, 9), np.uint8)  # reaches from `MIN_OBSTACLE_HEIGHT` down to the table


class ObstacleMap:
    """The surfaces in `view`, without the robot at `joints`. Pixels that it hides keep their depth in `previous`."""

    def __init__(
        self, cell: Cell, view: DepthView, joints: Array, previous: ObstacleMap | None = None
    ) -> None:
        self._cell = cell
        is_obstacle, points = self._select_obstacles(view, view.depth > 0)
        is_robot = np.zeros(view.depth.shape, np.uint8)
        is_robot[is_obstacle] = find_robot_points(cell, joints, points)
        hidden_depth = previous.get_latest_depth() if previous else np.zeros_like(view.depth)
        hidden_depth[view.depth > hidden_depth + _DEPTH_TOLERANCE] = (
            0  # a surface in front of the robot has gone
        )
        is_robot |= _find_robot_holes(cell, joints, view, hidden_depth)
        self._is_robot = cv2.dilate(is_robot, _KERNEL) > 0
        self.view = view.with_depth(np.where(self._is_robot, hidden_depth, view.depth))
        self._is_obstacle, self.points = self._select_obstacles(self.view, self.view.depth > 0)
        self.observed_space = ObservedSpace(cell, view, self.view)
        self._is_target = np.zeros(len(self.points), bool)
        self._known_depth, self._is_observed = self.view.depth.copy(), self.view.depth > 0
        self._new_depth, self._new_points = np.zeros_like(view.depth), np.empty((0, 3))

    def get_latest_depth(self) -> Array:
        return np.where(self._new_depth > 0, self._new_depth, self._known_depth)

    def get_latest_points(self) -> Array:
        return np.concatenate([self.points, self._new_points])

    def get_view_without_target(self) -> DepthView:
        return self.view.with_depth(self.view.depth * ~self._get_target_mask())

    def set_target(self, is_target: Array) -> None:
        """Label those of `points` for which `is_target` (N,) is true with `TARGET_INDEX`."""
        if not np.array_equal(is_target, self._is_target):
            self._is_target = is_target
            self._discard_models("surface_model", "occlusion_model", "_occlusion_points")

    def exclude_stationary_points(self, view: DepthView, load_zones: list[Zone]) -> bool:
        """Make obstacles of the target's points that stayed behind, as in a pile. Return whether any did."""
        points = self.points[self._is_target]
        is_stationary = np.abs(view.compute_gaps(points, view.depth)) < _DEPTH_TOLERANCE
        is_stationary &= ~find_zone_points(load_zones, points)
        if has_remainder := bool(is_stationary.sum() > _MIN_REMAINING_POINTS):
            is_target = self._is_target.copy()
            is_target[self._is_target] = ~is_stationary
            self.set_target(is_target)
        return has_remainder

    def has_room_for_fingers(self, pose: ToolPose, opening: float) -> bool:
        """Return whether the outer faces of the fingers, `opening` apart at `pose`, are in front of every surface."""
        offsets = product((-1, 1), np.linspace(-FINGER_SIZE[2], 0, 6))
        points = np.array([(side * (opening / 2 + FINGER_SIZE[0]), 0, z) for side, z in offsets])
        gaps = self.view.compute_gaps(transform_points(pose.matrix, points), self.view.depth)
        return not (gaps < -_DEPTH_TOLERANCE).any()

    def is_shadowed(self, point: Array) -> bool:
        """Return whether `point` (3,) is in the projector shadow of something other than the target or the robot."""
        return self.observed_space.view.is_shadowed(point, self._get_target_mask() | self._is_robot)

    def invalidate_target(self) -> None:
        """Treat the target's pixels as unobserved, so that `update_obstacles` finds it wherever it now is."""
        self._known_depth[self._is_obstacle] *= ~self._is_target

    def update_obstacles(
        self, view: DepthView, joints: Array, contact_zones: list[Zone], load_zones: list[Zone]
    ) -> Array:
        """Record what is nearer in `view` than before, except the robot, the load and what is in `contact_zones`.

        Return the load's points (N, 3): those of the nearer surfaces that reach into `load_zones`.
        """
        known_depth = -cv2.dilate(np.where(self._known_depth > 0, -self._known_depth, -np.inf), _KERNEL)
        is_nearer = (view.depth > 0) & (view.depth < known_depth - _MIN_APPROACH)
        is_nearer, points = self._select_obstacles(view, is_nearer)
        is_robot, is_in_contact, is_load = np.zeros((3, *view.depth.shape), bool)
        is_robot[is_nearer] = find_robot_points(self._cell, joints, points)
        is_in_contact[is_nearer] = find_zone_points(contact_zones, points)
        if load_zones:
            is_load[is_nearer] = find_zone_points(load_zones, points)
            is_load |= view.find_connected_pixels(is_nearer & ~is_robot, is_load)
        is_hidden = is_robot | is_in_contact | is_load
        is_new = _remove_speckles(is_nearer & ~is_hidden)
        self._is_observed = (view.depth > 0) & ~is_hidden
        self._new_depth = np.where(is_hidden | (view.depth == 0), self._new_depth, view.depth * is_new)
        points = view.with_depth(self._new_depth).compute_points(self._new_depth > 0)
        if len(points) >= _MIN_NEW_POINTS or len(self._new_points):
            self._new_points = points
            self._discard_models("new_obstacle_model", "new_surface_model")
        return view.compute_points(_remove_speckles(is_load & ~is_robot & (known_depth < np.inf)))

    @cached_property
    def surface_model(self) -> CollisionModel:
        """The observed surfaces, which include the target. The tool may go below z = 0 beside the table."""
        model = CollisionModel(self._cell, NO_TABLE)
        self._add_surfaces(model)
        # The lowest rows of a target that overhangs the table are at the table's height, but are not the table.
        is_near_target = cv2.dilate(self._get_target_mask().view(np.uint8), _NEIGHBOURHOOD_KERNEL) > 0
        points = self.view.compute_points((self.view.depth > 0) & ~self._is_obstacle & ~is_near_target)
        model.add_points(points[np.abs(points[:, 2]) < MIN_OBSTACLE_HEIGHT / 2] * (1, 1, 0))
        return model

    @cached_property
    def occlusion_model(self) -> CollisionModel:
        """The boundary of the unobserved space: what surfaces other than the target's hide, and `observed_space`."""
        model = ObservedModel(self.observed_space, NO_TABLE)
        model.add_points(self._occlusion_points)
        return model

    @cached_property
    def new_obstacle_model(self) -> CollisionModel:
        model = CollisionModel(self._cell, NO_TABLE)
        self._add_new_obstacles(model)
        return model

    @cached_property
    def new_surface_model(self) -> CollisionModel:
        """The new obstacles as they are seen, without a margin or an assumed depth."""
        model = CollisionModel(self._cell, NO_TABLE)
        model.add_points(self._new_points)
        return model

    @cached_property
    def planning_model(self) -> CollisionModel:
        """The union of the other models, above an unbounded table."""
        model = ObservedModel(self.observed_space)
        self._add_surfaces(model)
        self._add_new_obstacles(model)
        model.add_points(self._occlusion_points)
        return model

    @cached_property
    def low_points(self) -> Array:
        """The points (N, 3) that count as the table. They include thin, flat objects that the depth filter removes."""
        is_low = (self.view.depth > 0) & ~self._is_obstacle
        points = self.view.compute_points(is_low)
        is_low[is_low.copy()] = np.abs(points[:, 2]) <= MIN_OBSTACLE_HEIGHT
        points = np.concatenate([points, self.view.compute_contrasting_points(is_low & ~self._is_robot)])
        return np.asarray(points[np.abs(points[:, 2]) <= MIN_OBSTACLE_HEIGHT])

    @cached_property
    def fine_points(self) -> Array:
        """The points (N, 3) on and around the obstacles, at the camera's full resolution."""
        is_near, is_near_robot = (
            cv2.dilate(mask.view(np.uint8), _NEIGHBOURHOOD_KERNEL) > 0
            for mask in (self._is_obstacle, self._is_robot)
        )
        points = self.view.compute_fine_points(is_near & ~is_near_robot)
        return np.asarray(points[points[:, 2] > MIN_OBSTACLE_HEIGHT])

    @cached_property
    def _occlusion_points(self) -> Array:
        return self.view.sample_occlusion_boundary(self._is_obstacle & ~self._get_target_mask())

    def _get_target_mask(self) -> Array:
        mask = self._is_obstacle.copy()
        mask[self._is_obstacle] = self._is_target
        return mask

    def _add_surfaces(self, model: CollisionModel) -> None:
        points = self.points[~self._is_target]
        model.add_points(points)
        model.add_points(self.points[self._is_target], TARGET_INDEX)
        if len(points):
            model.add_boxes(*compute_arm_boxes(points), arms_only=True)
        model.add_points(
            self._extend_truncated_points(
                self.view.depth * (self._is_obstacle & ~self._get_target_mask()), self.view.depth > 0
            )
        )
        if self._truncated_boxes:
            model.add_boxes(*self._truncated_boxes, arms_only=True)

    @cached_property
    def _truncated_boxes(self) -> tuple[Array, Array] | None:
        """The upward continuation of the surfaces that the top of the image cuts off."""
        if not (count := self._is_obstacle[:_BORDER_ROW_COUNT].sum()):
            return None
        compute_boxes = partial(compute_arm_boxes, self.points[:count])  # `points` is in row-major order
        return compute_boxes(estimate_max_height(self._cell, compute_boxes, 2 * ARM_BOX_EROSION))

    def _add_new_obstacles(self, model: CollisionModel) -> None:
        if len(self._new_points):
            points = self._add_hidden_depth(self._new_points)
            model.add_points((points[:, None] + _NEW_OBSTACLE_MARGIN * CORNER_SIGNS).reshape(-1, 3))
            model.add_points(self._new_points)
            model.add_points(self._extend_truncated_points(self._new_depth, self._is_observed))
            model.add_boxes(*compute_arm_boxes(self._new_points), arms_only=True)

    def _add_hidden_depth(self, points: Array) -> Array:
        """Return `points` (N, 3), and those behind them that an obstacle of unknown depth is assumed to fill."""
        rays = points - self.view.world_from_camera[:3, 3]
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        return np.concatenate([points + depth * rays for depth in _NEW_OBSTACLE_DEPTHS])

    def _extend_truncated_points(self, depth: Array, is_observed: Array) -> Array:
        """Return points (N, 3) above the tall surfaces in `depth` (H, W) over which no pixel `is_observed` (H, W).

        The top of the image, or the robot, may cut off a post, whose upper part is in `Cell.clear_space`.
        """
        if self._cell.has_furniture:
            return np.empty((0, 3))
        rows = np.pad(is_observed, ((_BORDER_ROW_COUNT, 0), (0, 0)))
        is_bounded = np.any(
            [rows[offset : offset + len(depth)] for offset in range(_BORDER_ROW_COUNT)], axis=0
        )
        points = self.view.with_depth(depth).compute_points((depth > 0) & ~is_bounded)
        points = self._add_hidden_depth(points[points[:, 2] > _MIN_TRUNCATED_HEIGHT])
        return np.asarray((points[:, None] + np.outer(_EXTENSION_HEIGHTS, (0, 0, 1))).reshape(-1, 3))

    def _discard_models(self, *names: str) -> None:
        for name in (*names, "planning_model"):
            vars(self).pop(name, None)

    def _select_obstacles(self, view: DepthView, mask: Array) -> tuple[Array, Array]:
        """Return the part of `mask` whose points are above the table and near the robot, and those points."""
        points, (low, high) = view.compute_points(mask), self._cell.target_box[:, :2]
        is_near = points[:, 2] > MIN_OBSTACLE_HEIGHT
        for axis in range(2):
            is_near &= (low[axis] - _REGION_MARGIN < points[:, axis]) & (
                points[:, axis] < high[axis] + _REGION_MARGIN
            )
        selection = np.zeros_like(mask)
        selection[mask] = is_near
        return selection, points[is_near]


def _find_robot_holes(cell: Cell, joints: Array, view: DepthView, previous_depth: Array) -> Array:
    """Return the pixels (H, W) without depth at which the robot hides a surface in `previous_depth` (H, W).

    A link that is nearer than the camera's minimum range has no points by which it could be recognised.
    """
    mask = cv2.morphologyEx((view.depth <= 0).view(np.uint8), cv2.MORPH_OPEN, _NEIGHBOURHOOD_KERNEL) > 0
    mask &= previous_depth > 0
    points = view.with_depth(previous_depth).compute_points(mask)
    is_hidden = points[:, 2] > MIN_OBSTACLE_HEIGHT
    is_hidden[is_hidden.copy()] = find_hidden_points(
        cell, joints, points[is_hidden], view.world_from_camera[:3, 3]
    )
    mask[mask.copy()] = is_hidden
    return np.asarray(mask)


def _remove_speckles(mask: Array) -> Array:
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _KERNEL) > 0)
