"""Turn an observed front and an estimated door or drawer into obstacles, grasps and a storage volume."""

from dataclasses import replace

import numpy as np

from tidygym.agents.link_grasps import find_link_grasps
from tidygym.agents.link_planner import PlanningLink
from tidygym.cell import PALM_SIZE, Cell
from tidygym.geometry import Array, Box, make_transform, transform_points
from tidygym.perception.fronts import Front
from tidygym.perception.furniture import FurniturePiece
from tidygym.perception.handles import Handle
from tidygym.perception.joint_estimation import PANEL_THICKNESS, LinkEstimate
from tidygym.perception.plane_fitting import PLANE_INLIER_DISTANCE, estimate_lowest_plane_height

_NOISE_BAND = 0.011  # m around a face, within which points belong to it
_FACE_SETBACK = (
    0.008  # m behind a face to which its points are moved; the grid and a closing push need the room
)
_HANDLE_MARGIN = 0.015  # m around a handle's measured box, for its posts and the depth noise
_MAX_HEIGHT_IN_VIEW = 0.02  # m below the highest observed point, above which a face may continue out of view
_MAX_DOOR_THICKNESS = 0.05  # m behind a closed door's face that stay free
_MAX_FRONT_THICKNESS = 0.035  # m behind a drawer's face that stay free
_DRAWER_WALL_OFFSET = 0.025  # m from the side of a drawer's face to its interior, at least
_MIN_WALL_FRACTION = 0.7  # of the height of a drawer's face that its sides reach
_DRAWER_FLOOR_OFFSET = 0.03  # m from the bottom of a drawer's face to its floor, if that is not visible
_DRAWER_TOP_MARGIN = 0.014  # m above a drawer's face; `placement` keeps this much free above an object
_DRAWER_REAR_MARGIN = (
    0.07  # m in front of the back of a closed drawer's panel, where handles above it overhang
)
_FLOOR_SEARCH_MARGIN = 0.015  # m below a panel
_MAX_INSERTION = 0.19  # m behind a door's face; the platform and the arms then stay well outside
_SIDE_CLEARANCE = 0.035  # m; about half the palm's width beyond that of an object
_OVERHANG_CLEARANCE = 0.015  # m
_MAX_OVERHANG_HEIGHT = 1.0  # m, above the platform's reach
_MIN_FLOOR_POINTS = 100
_OUTLIER_FRACTION = 0.005


def create_piece(front: Front, volumes: list[Box], max_visible_height: float) -> FurniturePiece:
    """Return the furniture behind `front`, with the world-frame `volumes`.

    Its top counts as out of view if the faces reach `max_visible_height`.
    """
    points = front.points[_find_face_points(front, front.points)]
    (min_x, _, _), (max_x, _, top) = np.quantile(points, (_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION), axis=0)
    world_from_front = front.world_from_front @ make_transform(((min_x + max_x) / 2, min(front.plane_ys), 0))
    height = np.inf if top > max_visible_height - _MAX_HEIGHT_IN_VIEW else float(top) + 2 * PANEL_THICKNESS
    return FurniturePiece(world_from_front, float(max_x - min_x) / 2, height, volumes)


def compute_static_points(front: Front, handle: Handle) -> Array:
    """Return the world points (N, 3) of the closed `front` without `handle`, and without the noise of its faces."""
    points = front.points[~_compute_handle_box(handle).contains_points(front.points, _HANDLE_MARGIN)]
    for plane_y in front.plane_ys:
        points[np.abs(points[:, 1] - plane_y) < _NOISE_BAND, 1] = plane_y + _FACE_SETBACK
    return transform_points(front.world_from_front, points)


def create_planning_link(front: Front, link: LinkEstimate) -> PlanningLink:
    """Return `link` in the world frame."""
    world_from_front, boxes = front.world_from_front, (link.panel, _compute_handle_box(link.handle))
    grasps = find_link_grasps([link.handle], link.panel, link.joint)
    return PlanningLink(
        link.joint.apply_transform(world_from_front),
        link.position,
        world_from_front @ np.array([box.pose for box in boxes]),
        np.array([box.size / 2 for box in boxes]),
        [grasp.apply_transform(world_from_front) for grasp in grasps],
    )


def compute_link_region(front: Front, link: LinkEstimate) -> PlanningLink:
    """Return boxes that contain every part of `link`, including a thick door's back and a drawer's body."""
    low, high = link.panel.bounds
    high[1] = low[1] + (link.position if link.is_drawer else 0.0) + _MAX_DOOR_THICKNESS
    return create_planning_link(front, replace(link, panel=Box.from_bounds(low, high)))


def measure_volume(link: LinkEstimate, points: Array, cell: Cell, min_height: float = 0.0) -> Box | None:
    """Return the lowest storage volume above `min_height` that the open `link` exposes, or None.

    It and `points` (N, 3) are in the front frame.
    """
    low, high = link.panel.bounds
    if link.is_drawer:
        low += (_DRAWER_WALL_OFFSET, _MAX_FRONT_THICKNESS - link.position, 0)
        high += (-_DRAWER_WALL_OFFSET, -_DRAWER_REAR_MARGIN, _DRAWER_TOP_MARGIN)
    else:
        low[1], high[1] = low[1] + _MAX_DOOR_THICKNESS, low[1] + np.ptp(cell.work_box[:, 1])
    if link.is_sliding_door:  # the height of its panel is unknown, and it exposes the width of its travel
        low[0], high[0] = np.sort(
            link.handle.center[0] + link.joint.axis[0] * np.array([-0.1, link.position])
        )
        low[2], high[2] = 0.0, cell.target_box[1, 2] + cell.work_box[1, 2]
    points = points[((low[:2] < points[:, :2]) & (points[:, :2] < high[:2])).all(axis=1)]
    floor_z = estimate_lowest_plane_height(points, max(low[2] - _FLOOR_SEARCH_MARGIN, min_height), high[2])
    if link.is_drawer:
        is_floor = floor_z is not None and floor_z < link.panel.center[2]
        return Box.from_bounds(
            (*low[:2], floor_z if is_floor and floor_z else low[2] + _DRAWER_FLOOR_OFFSET), high
        )
    floor_points = points[np.abs(points[:, 2] - (floor_z or 0.0)) < PLANE_INLIER_DISTANCE]
    if floor_z is None or len(floor_points) < _MIN_FLOOR_POINTS:
        return None
    floor_low, floor_high = np.quantile(floor_points, (_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION), axis=0)
    rear_y = min(floor_high[1], link.handle.panel_y + _MAX_INSERTION)
    volume = Box.from_bounds((*floor_low[:2], floor_z), (floor_high[0], rear_y, high[2]))
    return volume if volume.size[1] > 0 else None  # a half-open flap hides all of the floor within reach


def shrink_volume(volume: Box, failure_count: int) -> Box:
    """Return `volume` with room for the palm at both sides. The room grows with each failed transfer."""
    width = max(volume.size[0] - 2 * _SIDE_CLEARANCE * (1 + failure_count), min(volume.size[0], PALM_SIZE[0]))
    return replace(volume, size=np.array([width, *volume.size[1:]]))


def compute_drawer_walls(front: Front, link: LinkEstimate) -> tuple[Array, Array]:
    """Return the poses (2, 4, 4) and half extents (2, 3) of an open drawer's sides, which may be seen edge-on."""
    (min_x, face_y, bottom), (max_x, _, _) = link.panel.bounds
    top = bottom + _MIN_WALL_FRACTION * link.panel.size[2]
    walls = [
        Box.from_bounds((x, face_y - link.position, bottom), (x + _DRAWER_WALL_OFFSET, face_y, top))
        for x in (min_x, max_x - _DRAWER_WALL_OFFSET)
    ]
    return front.world_from_front @ np.array([wall.pose for wall in walls]), np.array(
        [wall.size / 2 for wall in walls]
    )


def compute_overhang_box(front: Front, link: LinkEstimate, piece: FurniturePiece) -> tuple[Array, Array]:
    """Return the pose (1, 4, 4) and half extents (1, 3) of a box around the faces and handles above a drawer.

    The gripper descends along them, and needs more clearance there than their noisy points give.
    """
    bottom = link.panel.bounds[1, 2] + _OVERHANG_CLEARANCE
    front_y = min(
        [
            *front.plane_ys,
            *(_compute_handle_box(h).bounds[0, 1] for h in front.handles if h.center[2] > bottom),
        ]
    )
    top = max(min(piece.height, _MAX_OVERHANG_HEIGHT), bottom)
    (min_x, face_y, _), (max_x, _, _) = link.panel.bounds
    box = Box.from_bounds((min_x, front_y - _OVERHANG_CLEARANCE, bottom), (max_x, face_y, top))
    return (front.world_from_front @ box.pose)[None], box.size[None] / 2


def _compute_handle_box(handle: Handle) -> Box:
    """Return the box from the outside of `handle` to its panel."""
    (x, y, z), (half_x, half_z) = handle.center, handle.size / 2
    outer_y = y - min(handle.width, handle.panel_y - y) / 2
    return Box.from_bounds((x - half_x, outer_y, z - half_z), (x + half_x, handle.panel_y, z + half_z))


def _find_face_points(front: Front, points: Array) -> Array:
    return np.asarray(np.abs(points[:, 1:2] - front.plane_ys).min(axis=1) < PLANE_INLIER_DISTANCE)
