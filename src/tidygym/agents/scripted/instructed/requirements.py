"""Where an observed object must go and in what pose, and the poses that achieve it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from tidygym.agents.scripted.instructed.observed_object import ObservedObject
from tidygym.agents.scripted.instructed.storage_scene import StorageScene
from tidygym.camera import Frame
from tidygym.geometry import Array, Box, invert_transform, make_transform, transform_points
from tidygym.placement import FACE_ROTATIONS
from tidygym.row_placement import (
    PREFERRED_CLEARANCE,
    TIGHT_CLEARANCE,
    generate_row_poses,
    generate_stack_poses,
)
from tidygym.rules import Rule
from tidygym.shape import CUBOID_CATEGORIES
from tidygym.skills import HOVER_HEIGHT

type Pattern = Literal["any", "upright", "shelved", "stacked"]

_MIN_ALIGNMENT = math.cos(math.radians(14))
_MIN_STANDING_COSINE = math.cos(math.radians(35))  # an object at rest is upright or has fallen over
_MIN_LENGTH_RATIO = 0.88  # of a cuboid's longest side, from which another side may be vertical when it stands
_MAX_OVERHANG = 0.006  # m; the error of a fitted shape
_TOP_THICKNESS = 0.008  # m
_MAX_STACK_OFFSET = 0.025  # m between the centres of two objects in one stack
_SYMMETRIC_CATEGORIES = ("can", "jar", *CUBOID_CATEGORIES)


@dataclass(frozen=True, eq=False)
class Requirement:
    """An object belongs on one of `shelves`, as `rule` says, in the arrangement `pattern`."""

    rule: Rule
    shelves: Sequence[Box]
    pattern: Pattern
    confidence: float = 1.0
    """The probability that the object belongs on these shelves."""

    def is_satisfied(self, obj: ObservedObject) -> bool:
        if obj.shelf is None or obj.shelf not in self.shelves:
            return False
        depths = (obj.planning_object.sparse_points - obj.shelf.center) @ obj.shelf.pose[:3, 1]
        is_inside = depths.min() > -obj.shelf.size[1] / 2 - _MAX_OVERHANG
        is_stacked = obj.planning_object.support_height > obj.floor_height + _TOP_THICKNESS
        return bool(is_inside and self.is_oriented(obj) and (is_stacked or self.pattern != "stacked"))

    def is_oriented(self, obj: ObservedObject) -> bool:
        rotation = obj.planning_object.pose[:3, :3]
        is_standing = any(face[2] @ rotation[2] > _MIN_STANDING_COSINE for face in self._list_faces(obj))
        return bool(is_standing and self._is_edge_on(rotation[None])[0])

    def generate_poses(self, obj: ObservedObject, scene: StorageScene, peer_count: int = 0) -> Array:
        """Return the target poses (K, 4, 4) of `obj.planning_object`, best first.

        `peer_count` other objects have yet to go there. If one would not fit on a stack, `obj` starts a new one.
        """
        points, rotation = obj.planning_object.local_points[:-1], obj.planning_object.pose[:3, :3]
        points, faces = points[:: len(points) // 1000 + 1], self._list_faces(obj)
        frame, poses = scene.observation.frame, np.empty((0, 4, 4))
        if self.pattern == "stacked":
            contents = [other for other in scene.list_contents(self.shelves[0]) if other is not obj]
            tops = _find_stack_tops(contents)
            poses = generate_stack_poses(points, rotation, faces, self.shelves[0], tops)
            next_poses = make_transform((0, 0, np.ptp(points @ faces[0][2]))) @ poses
            if (len(poses) and not peer_count) or is_top_in_view(points, next_poses, frame).any():
                return poses
        obstacles = scene.list_obstacles(self.shelves, obj)
        # A pile may hide more objects for this row.
        clearance = (
            TIGHT_CLEARANCE
            if self.rule.destination.relation == "home" and scene.has_pile
            else PREFERRED_CLEARANCE
        )
        row_poses = np.concatenate(
            [
                generate_row_poses(points, rotation, faces, volumes, obstacles, clearance)
                for volumes in scene.list_placement_volumes(self.shelves)
            ]
        )
        poses = np.concatenate([row_poses[self._is_edge_on(row_poses[:, :3, :3])], poses])
        is_visible = is_top_in_view(points, poses, frame)
        return np.asarray(poses[is_visible] if is_visible.any() else poses)

    def _is_edge_on(self, rotations: Array) -> Array:
        """Return whether a cuboid's thinnest side faces the front in each of `rotations` (K, 3, 3), if it must."""
        return np.asarray(
            (np.abs(rotations[:, :, 0] @ self.shelves[0].pose[:3, 0]) > _MIN_ALIGNMENT)
            | (self.pattern != "shelved")
        )

    def _list_faces(self, obj: ObservedObject) -> list[Array]:
        """Return the rotations (3, 3) in which the object may rest."""
        if (solid := obj.solid) is None:
            return FACE_ROTATIONS[:1]
        if obj.category not in _SYMMETRIC_CATEGORIES:
            return FACE_ROTATIONS[:1]
        if solid.radii is not None:
            axes = [2]
        elif self.pattern == "stacked":
            axes = [0]
        else:
            axes = [
                k
                for k in range(3)
                if self.pattern == "any" or solid.size[k] >= _MIN_LENGTH_RATIO * solid.size[2]
            ]
        return [face for axis in axes[::-1] for face in FACE_ROTATIONS if face[2, axis]]


def is_top_in_view(points: Array, poses: Array, frame: Frame, hover_height: float = HOVER_HEIGHT) -> Array:
    """Return whether `points` (N, 3), carried to each of `poses` (K, 4, 4), stay below the top of `frame`.

    The safety monitor lets no load's trailing face leave the image inside furniture.
    """
    corners = Box.from_bounds(points.min(axis=0), points.max(axis=0)).compute_corners()
    corners = corners @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3] + (0, 0, hover_height)
    corners[..., 1] = corners[..., 1].min(axis=1, keepdims=True)
    camera_points = transform_points(invert_transform(frame.world_from_camera), corners.reshape(-1, 3))
    return np.asarray(frame.intrinsics.project_points(camera_points)[:, 1].reshape(-1, 8).min(axis=1) > 0)


def _find_stack_tops(contents: Sequence[ObservedObject]) -> Array:
    """Return the centre (T, 3) of the top face of each of `contents` that carries no other."""
    tops = []
    for obj in contents:
        heights = obj.points[:, 2]
        layer = obj.points[heights > np.quantile(heights, 0.97) - _TOP_THICKNESS]
        (x, y), _, _ = cv2.minAreaRect(layer[:, :2].astype(np.float32))
        tops.append((x, y, np.quantile(layer[:, 2], 0.6)))
    return np.reshape(
        [
            top
            for top in tops
            if not any(math.dist(top[:2], o[:2]) < _MAX_STACK_OFFSET and o[2] > top[2] for o in tops)
        ],
        (-1, 3),
    )
