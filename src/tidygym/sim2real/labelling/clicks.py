"""Convert clicks to 3D points, and points to a storage volume."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.geometry import Array, Box, Vector, make_transform, transform_points
from tidygym.perception.scan import Scan

_PICK_ANGLE = 0.007
"""Half-angle in radians of the cone around a click's ray that selects points."""
_MIN_EXTENT = 0.03  # m, of each side of a volume
CLICK_PROMPTS = (
    "one end of a level edge of the volume, such as its floor's front edge",
    "another point along that edge",
    "its left side",
    "its right side",
    "its back",
    "its ceiling",
)


def align_with_gravity(frame: Frame) -> Frame:
    """Return `frame` if it has a pose, and otherwise a copy with a z-up pose estimated from its depth."""
    if frame.has_pose:
        return frame
    if (scan := Scan.of_depth(frame.depth, frame.intrinsics)).is_empty:
        raise InputError("the frame is empty: it has too few valid depth pixels")
    return replace(frame, world_from_camera=scan.world_from_camera)


def intersect_point_cloud(points: Array, origin: Vector, direction: Vector, spacing: float) -> Array | None:
    """Return a ray's first intersection with the surface that `points` (N, 3) sample, or None.

    `spacing` is the approximate distance between points. The result averages up to five points to reduce noise.
    """
    direction = np.divide(direction, np.linalg.norm(direction))
    ray_distances = (offsets := points - origin) @ direction
    lateral_distances = np.sqrt(np.maximum(np.einsum("ij,ij->i", offsets, offsets) - ray_distances**2, 0))
    candidates = np.flatnonzero(
        (ray_distances > 0) & (lateral_distances < np.maximum(_PICK_ANGLE * ray_distances, 1.5 * spacing))
    )
    if len(candidates) == 0:
        return None
    # A click on an edge selects the foreground surface, even if the ray narrowly misses it.
    candidates = candidates[ray_distances[candidates].argsort()]
    clusters = np.split(
        candidates,
        1
        + np.flatnonzero(
            np.diff(ray_distances[candidates]) > 5 * spacing + 0.006 * ray_distances[candidates[:-1]] ** 2
        ),
    )
    front_cluster = next((cluster for cluster in clusters if len(cluster) > 2), max(clusters, key=len))
    return np.asarray(points[front_cluster[lateral_distances[front_cluster].argsort()[:5]]].mean(axis=0))


def pick_point(frame: Frame, origin: Vector, direction: Vector) -> Array:
    """Return the world point of `frame` that a click's ray intersects."""
    points = frame.compute_world_points()
    spacing = float(np.median(frame.depth[frame.depth > 0])) / frame.intrinsics.fx if len(points) else 0.0
    if (point := intersect_point_cloud(points, origin, direction, spacing)) is None:
        raise InputError("there is no depth at the clicked position")
    return point


def check_first_edge(points: Sequence[Array]) -> None:
    if len(points) == 2 and math.dist(points[0][:2], points[1][:2]) < _MIN_EXTENT:
        raise InputError(
            "the first two clicks coincide, or one is above the other: click further along a level edge"
        )


def fit_box_to_clicks(points: Sequence[Array], height: float | None = None) -> Box:
    """Return the upright box that encloses `points`, with its x axis along the first two.

    If `height` is given, the box extends that far upwards from the mean height of those two points.
    """
    check_first_edge(points[:2])
    world_from_box = make_transform(yaw=math.atan2(*(points[1] - points[0])[1::-1]))
    local_points = transform_points(world_from_box.T, np.array(points))
    low, high = local_points.min(axis=0), local_points.max(axis=0)
    if height:
        low[2] = local_points[:2, 2].mean()
        high[2] = low[2] + height
    if (high - low).min() < _MIN_EXTENT:
        raise InputError("the clicks are collinear or coplanar, so they enclose no volume: click each side")
    return Box.from_bounds(low, high).apply_transform(world_from_box)
