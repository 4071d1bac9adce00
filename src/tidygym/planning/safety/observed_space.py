"""The space that the camera can measure, or that the cell declares clear. The tool must stay within it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import override

import cv2
import numpy as np
from scipy import ndimage

from tidygym.cell import Cell
from tidygym.delta import compute_joint_limit_violation
from tidygym.geometry import Array, Box
from tidygym.planning.collision_model import CollisionModel
from tidygym.planning.safety.depth_view import DepthView
from tidygym.planning.safety.point_selection import find_points_in_boxes
from tidygym.planning.tool_geometry import PointCloudBody

NO_TABLE = Box(np.zeros(3), np.zeros(3))
"""The `table` of a `CollisionModel` in which the tool may go below z = 0 everywhere."""
_REACH_RESOLUTION = 0.002  # m, as in the check against the cell file
_MAX_BASELINE = 0.08  # m between a depth camera's projector and its sensor; a Kinect's is 75 mm
_EDGE_DROPOUT_WIDTH = 6  # pixels without depth that any silhouette causes
_MIN_HOLE_KERNEL = np.ones(
    (9, 9), np.uint8
)  # 3.5 cm at 1.1 m; surfaces at a grazing angle cause thinner holes
_MAX_DEPTH = 100.0  # m
_POINT_STRIDE = 7
_PATH_RESOLUTION = 0.03  # m
_LEVER_ARM = 0.3  # m per rad of wrist rotation


@dataclass(frozen=True, eq=False)
class ObservedSpace:
    """The frustum of `view` without the holes in its depth, plus `Cell.clear_space`. `surfaces` omits the robot."""

    cell: Cell
    view: DepthView
    surfaces: DepthView

    def contains_segment(
        self, body: PointCloudBody, start: Array, end: Array, ignores_holes: bool = False
    ) -> bool:
        """Return whether `body` stays in this space between two joint vectors, or at `end` if they are equal."""
        length = math.dist(start[:3], end[:3]) + _LEVER_ARM * np.abs(end - start)[3:].sum()
        path = np.linspace(end, start, max(math.ceil(length / _PATH_RESOLUTION), 1), endpoint=False)
        poses = np.array([self.cell.wrist.compute_link_poses(joints) for joints in path])
        points = np.concatenate(
            [
                body.points[first:last:_POINT_STRIDE] @ poses[:, link, :3, :3].swapaxes(1, 2)
                + poses[:, link, None, :3, 3]
                for link, first, last in body.parts
            ],
            axis=1,
        ).reshape(-1, 3)
        points = points[~find_points_in_boxes(points, np.array(self.cell.clear_space))]
        depth = np.full_like(self.view.depth, _MAX_DEPTH) if ignores_holes else self._hole_depth
        return bool((self.view.compute_gaps(points, depth) > 0).all())

    @cached_property
    def _hole_depth(self) -> Array:
        """The depth (H, W) from which each ray is unobserved. It is `_MAX_DEPTH` outside the holes.

        What causes a hole stands on something, so it is horizontally no nearer than the surfaces around the hole.
        """
        view, is_hole = self.view, self._find_holes()
        depth = np.full_like(view.depth, _MAX_DEPTH)
        if is_hole.any():
            rays = view.intrinsics.unproject_depth(np.ones_like(depth)) @ view.world_from_camera[:2, :3].T
            slopes = np.linalg.norm(rays, axis=2).clip(min=1e-3)
            labels, count = ndimage.label(cv2.dilate(is_hole.view(np.uint8), _MIN_HOLE_KERNEL))
            is_border = (labels > 0) & (self.surfaces.depth > 0)
            ranges = np.full(count + 1, np.inf)
            np.minimum.at(ranges, labels[is_border], (self.surfaces.depth * slopes)[is_border])
            depth[is_hole] = np.nan_to_num(ranges, posinf=0)[labels[is_hole]] / slopes[is_hole]
        return depth

    def _find_holes(self) -> Array:
        """Return a mask (H, W) of the large regions without depth, such as a black or a glass object.

        A projector shadow is no hole. Its width is the disparity between the surfaces on both sides of it.
        """
        depth = self.view.depth
        columns, width = np.arange(depth.shape[1]), depth.shape[1]
        left = np.maximum.accumulate(np.where(depth > 0, columns, 0), axis=1)
        right = np.minimum.accumulate(np.where(depth > 0, columns, width - 1)[:, ::-1], axis=1)[:, ::-1]
        disparity = _MAX_BASELINE * self.view.intrinsics.fx / np.where(depth > 0, depth, np.inf)
        shadow_width = np.abs(
            np.take_along_axis(disparity, left, 1) - np.take_along_axis(disparity, right, 1)
        )
        is_hole = right - left > shadow_width + _EDGE_DROPOUT_WIDTH
        return np.asarray(cv2.morphologyEx(is_hole.view(np.uint8), cv2.MORPH_OPEN, _MIN_HOLE_KERNEL) > 0)


def _is_in_reach(cell: Cell, start: Array, end: Array) -> bool:
    """Return whether the motion exceeds the arms' limits by no more than `start` does, as a driver requires."""
    sample_count = 2 + int(math.dist(start[:3], end[:3]) / _REACH_RESOLUTION)
    positions = np.linspace(start[:3], end[:3], sample_count) - (0, 0, cell.base_height)
    violations = [compute_joint_limit_violation(cell.delta.packed_parameters, point) for point in positions]
    return max(violations) <= violations[0]


class ObservedModel(CollisionModel):
    """A model in which a motion also collides if it leaves `space`, or comes marginally out of reach."""

    def __init__(self, space: ObservedSpace, table: Box | None = None) -> None:
        super().__init__(space.cell, table)
        self._space = space

    @override
    def has_collision(self, body: PointCloudBody, joints: Array) -> bool:
        return self.has_segment_collision(body, joints, joints)

    @override
    def has_segment_collision(self, body: PointCloudBody, start: Array, end: Array) -> bool:
        is_colliding = super().has_segment_collision(body, start, end)
        return is_colliding or not (
            self._space.contains_segment(body, start, end) and _is_in_reach(self.cell, start, end)
        )
