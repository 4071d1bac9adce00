"""Describe how an observation differs from a goal image: by detections, and by depth where they miss an object."""

import math

import cv2
import numpy as np

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.goal_comparison import GoalComparison
from tidygym.camera import Frame
from tidygym.geometry import Array, transform_points
from tidygym.perception.changes.matching import FramePair
from tidygym.perception.changes.supports import find_support
from tidygym.perception.object_clouds import ObjectPointCloud
from tidygym.perception.objects import DetectedObject
from tidygym.planning.safety.depth_view import MIN_OBSTACLE_HEIGHT, DepthView
from tidygym.planning.safety.point_selection import find_nearby_points

POSITION_TOLERANCE = 0.018  # m; the task's 2 cm, less the typical measurement error
MIN_DEPTH_CHANGE = 0.01  # m; above the depth noise
MIN_BLOB_PIXELS = 25
_MIN_TOOL_ASPECT_RATIO = 3.0  # length over width and height
_MAX_MASS_OFFSET = 0.2  # of a tool's length, from its visible centre to its centre of mass: that of a whisk
_END_POINT_COUNT = 5
_END_PROBE_DISTANCES = (0.005, 0.01, 0.015, 0.02)  # m beyond a tool's end; a silhouette has no depth
_MIN_OCCLUSION_GAP = 0.03  # m along a ray, from which a surface hides a point
_COLOR_SAMPLE_COUNT = 100
_DARK_OFFSET = 15.0  # 8-bit levels added to each channel, so that noise does not dominate black
_MAX_LOG_COLOR_DISTANCE = 0.45  # in each channel; shading changes a colour by less
_MIN_COLOR_FRACTION = 0.04  # of a tool, from which a colour occurs on it
_MAX_UNMATCHED_FRACTION = 0.18  # of a tool; a handle covers more
_MIN_CHANGED_FRACTION = 0.5  # of an object's pixels; it is then displaced by about half its width
_MIN_SOLID_PIXELS = 50  # 8 cm² at 1.1 m; a handle that has turned out of view has fewer
_MAX_SUPPORT_SHIFT = 0.15  # m between two positions on one plate or board
_MIN_COUNTERPART_RATIO = 0.1  # of a region's pixels; a rim may hide the others
_ROBOT_MARGIN = 0.03  # m below the parked fingertips, above which points may belong to the robot


def format_position(position: Array) -> str:
    return f"({position[0]:.2f}, {position[1]:.2f})"


def describe_differences(comparison: GoalComparison) -> list[str]:
    """Describe the objects that are missing, on another support than in the goal, or too far from it."""
    descriptions, table_pairs = [], _find_shifted_pairs(comparison)
    for move in (move for move in comparison.find_moves() if move.relation != "aside"):
        name = f"the {move.object.category}"
        if move.before is None:
            descriptions.append(f"{name} in the goal image is not seen, and may have left the table")
        elif move.target is not None and move.source is not move.target:
            descriptions.append(f"{name} is not {move.relation} the {move.target.category}")
        elif move.target is None and move.after is not None:
            table_pairs.append((move.before, move.after))
    clouds = {
        cloud.detection: cloud for cloud in (*comparison.observation.object_clouds, *comparison.goal_clouds)
    }
    measured_clouds = []
    for before, after in (pair for pair in table_pairs if set(pair) <= clouds.keys()):
        measured_clouds += [clouds[before], clouds[after]]
        if (
            distance := _measure_displacement(comparison, clouds[before], clouds[after])
        ) > POSITION_TOLERANCE:
            descriptions.append(f"the {before.category} is {100 * distance:.1f} cm from its goal")
        elif _is_tool(clouds[after]) and _has_other_shades(comparison, before, after):
            descriptions.append(f"the {before.category} has other colours in the goal image")
    return descriptions or _describe_depth_changes(comparison.observation, comparison.goal, measured_clouds)


def _find_shifted_pairs(comparison: GoalComparison) -> list[tuple[DetectedObject, DetectedObject]]:
    """Return the objects on the table that change detection takes for stationary, though some of their pixels differ.

    A large object still overlaps its goal when it is several centimetres off.
    """
    pair = FramePair(comparison.segmented_frame, comparison.segmented_goal)
    return [
        (before.detection, after.detection)
        for before, after, _ in filter(pair.is_slightly_changed, pair.match_segments())
        if find_support(pair.after, after) is None
    ]


def _is_tool(cloud: ObjectPointCloud) -> bool:
    return bool(cloud.box.size[0] > _MIN_TOOL_ASPECT_RATIO * cloud.box.size[1:].max())


def _has_other_shades(comparison: GoalComparison, before: DetectedObject, after: DetectedObject) -> bool:
    """Return whether a part of one detection, such as a black handle, has a colour that is rare in the other."""
    colors = (
        comparison.observation.frame.rgb[comparison.observation.detections.instances == before.id],
        comparison.goal.rgb[comparison.segmented_goal.objects.instances == after.id],
    )
    first, second = (np.log(rgb[:: len(rgb) // _COLOR_SAMPLE_COUNT + 1] + _DARK_OFFSET) for rgb in colors)
    is_match = np.abs(first[:, None] - second).max(axis=2) < _MAX_LOG_COLOR_DISTANCE
    return any(
        np.mean(is_match.mean(axis=axis) < _MIN_COLOR_FRACTION) > _MAX_UNMATCHED_FRACTION for axis in (0, 1)
    )


def _measure_displacement(
    comparison: GoalComparison, cloud: ObjectPointCloud, goal_cloud: ObjectPointCloud
) -> float:
    """Return the largest horizontal distance, in metres, that is plausible between the two centres of mass.

    That of a tool lies somewhere along its axis, so a tool that has turned about its visible centre may be displaced.
    """
    offset, length = (cloud.center - goal_cloud.center)[:2], goal_cloud.box.size[0]
    if not _is_tool(goal_cloud):
        return math.hypot(*offset)
    axis, goal_axis = (np.linalg.eigh(np.cov(c.points[:, :2].T))[1][:, 1] for c in (cloud, goal_cloud))
    swing = _MAX_MASS_OFFSET * length * (math.copysign(1, axis @ goal_axis) * axis - goal_axis)
    offsets = [offset + swing, offset - swing]
    if len(end_offsets := _measure_end_offsets(comparison, cloud, goal_cloud, goal_axis)) == 1:
        offsets += end_offsets  # the visible centre of a tool with a hidden end moves only half as far
    return max(math.hypot(*vector) for vector in offsets)


def _measure_end_offsets(
    comparison: GoalComparison, cloud: ObjectPointCloud, goal_cloud: ObjectPointCloud, axis: Array
) -> list[Array]:
    """Return the horizontal offset (2,) from its goal of each end of a tool along `axis` (2,) that nothing hides."""
    offsets = []
    for direction in np.outer((-1, 1), (*axis, 0)):
        ends = [
            c.points[(c.points @ direction).argsort()[-_END_POINT_COUNT:]].mean(axis=0)
            for c in (cloud, goal_cloud)
        ]
        gaps = (
            frame.compute_gaps(end + np.outer(_END_PROBE_DISTANCES, direction))
            for frame, end in zip((comparison.observation.frame, comparison.goal), ends, strict=True)
        )
        if not any((gap < -_MIN_OCCLUSION_GAP).any() for gap in gaps):
            offsets.append((ends[0] - ends[1])[:2])
    return offsets


def _describe_depth_changes(
    observation: SceneObservation, goal: Frame, measured_clouds: list[ObjectPointCloud]
) -> list[str]:
    """Describe the objects in only one of the depth images, except the turned parts of `measured_clouds`."""
    views, cell = [DepthView.from_frame(frame) for frame in (observation.frame, goal)], observation.cell
    max_height = min(observation.tool_pose.position[2], cell.home_pose.position[2]) - _ROBOT_MARGIN
    descriptions = []
    (frame_points, is_in_frame), (goal_points, is_in_goal) = (
        _find_object_pixels(view, max_height) for view in views
    )
    is_added = is_in_frame & (views[1].min_depth > views[0].depth + MIN_DEPTH_CHANGE)
    is_removed = is_in_goal & (views[0].min_depth > views[1].depth + MIN_DEPTH_CHANGE)
    for points, is_object, is_changed, counterpart_points, other_view, text in (
        (
            frame_points,
            is_in_frame,
            is_added,
            goal_points[is_removed],
            views[1],
            "an object at {} is not in the goal image",
        ),
        (
            goal_points,
            is_in_goal,
            is_removed,
            frame_points[is_added],
            views[0],
            "the goal image's object at {} is missing",
        ),
    ):
        label_count, labels = cv2.connectedComponents(is_object.view(np.uint8))
        for label in np.flatnonzero(
            np.bincount(labels.ravel().astype(int), is_changed.ravel(), label_count)[1:] > MIN_BLOB_PIXELS
        ):
            mask = labels == label + 1
            center = points[mask].mean(axis=0)
            if (
                is_changed[mask].mean() > _MIN_CHANGED_FRACTION
                and cell.is_near_workspace(center)
                and not any(cloud.box.contains_points(center, MIN_DEPTH_CHANGE) for cloud in measured_clouds)
                and not _is_position_occupied(points[mask], other_view, max_height)
            ):
                descriptions.append(text.format(format_position(center)))
        if not descriptions:
            centers = _find_unbalanced_changes(points, is_changed, counterpart_points)
            descriptions += [text.format(format_position(c)) for c in centers if cell.is_near_workspace(c)]
    return descriptions


def _find_object_pixels(view: DepthView, max_height: float) -> tuple[Array, Array]:
    """Return the world points (H, W, 3) of `view`, and a mask (H, W) of those between the table and `max_height`."""
    points = transform_points(view.world_from_camera, view.intrinsics.unproject_depth(view.depth))
    return points, (view.depth > 0) & (points[..., 2] > MIN_OBSTACLE_HEIGHT) & (points[..., 2] < max_height)


def _find_unbalanced_changes(points: Array, is_changed: Array, counterpart_points: Array) -> list[Array]:
    """Return the centre (3,) of each solid region of `is_changed` (H, W) with few `counterpart_points` (N, 3) nearby.

    An object that has shifted or turned uncovers about as much as it covers. One that is absent only uncovers, even
    if it stood in a container, from which depth cannot separate it. `points` (H, W, 3) are those of the pixels.
    """
    is_solid = cv2.morphologyEx(is_changed.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    label_count, labels = cv2.connectedComponents(is_solid)
    regions = (points[labels == label] for label in range(1, label_count))
    return [
        region.mean(axis=0)
        for region in regions
        if len(region) > _MIN_SOLID_PIXELS
        and find_nearby_points(counterpart_points, region.mean(axis=0), _MAX_SUPPORT_SHIFT).sum()
        < _MIN_COUNTERPART_RATIO * len(region)
    ]


def _is_position_occupied(points: Array, view: DepthView, max_height: float) -> bool:
    """Return whether `view` shows an object below `max_height` that covers or surrounds the centre of `points`."""
    center, other_points = points.mean(axis=0), view.compute_points(view.depth > 0)
    other_points = other_points[
        (other_points[:, 2] > MIN_OBSTACLE_HEIGHT / 2) & (other_points[:, 2] < max_height)
    ]
    distances, radius = (
        np.hypot(*(other_points - center)[:, :2].T),
        np.hypot(*(points - center)[:, :2].T).max(),
    )
    near_points = other_points[distances < radius + POSITION_TOLERANCE]
    is_surrounded = len(near_points) > len(points) / 2 and (
        math.dist(near_points[:, :2].mean(axis=0), center[:2]) < POSITION_TOLERANCE
    )
    return bool(is_surrounded or distances.min(initial=math.inf) <= POSITION_TOLERANCE / 2)
