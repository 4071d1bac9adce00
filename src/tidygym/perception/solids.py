"""Fit a cuboid, a solid of revolution or an oval one to the visible surface of one object, in any pose."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from tidygym.geometry import Array, Box, make_transform, transform_points
from tidygym.stable_pose import make_levelling_rotation

_SAMPLE_COUNT = 300
_SURFACE_SPACING = 0.004  # m, of the completed surface
_MAX_RESIDUAL = 0.008  # m; bounds the influence of a point of another part
_SIZE_WEIGHT = 0.05  # of an extent, relative to the mean residual; it aligns a solid that shows one face
_TILT_COST = 0.0006  # m by which a tilted solid must fit better than a level one
_MASK_EROSION = 0.001  # m that the visible surface lacks at a silhouette
_CAP_THICKNESS = 0.006  # m; includes the depth noise
_MIN_FACE_FRACTION = 0.1  # of the points, from which a face's position is measured
_HALF_WALL_THICKNESS = 0.003  # m
_MIN_SIDE_POINTS = 12
_SLICE_HEIGHT = 0.008  # m
_FAR_EDGE_LOSS = 0.007  # m of a top face that return no depth, or that its mask lacks
_OVAL_CAP_HEIGHT = 0.015  # m
_OVAL_BODY_RANGE = (0.1, 0.5)  # of the height, below a bottle's shoulder
_MIN_OVAL_RATIO = 1.35  # of width to thickness; a round bottle's fit stays below it
_MAX_OVAL_RATIO = 2.5
_OVAL_SLICE_COUNT = 16
_AXIS_ITERATION_COUNT = 3
_UP = np.array([0.0, 0.0, 1.0])
_YAWS = np.array([make_transform(yaw=yaw)[:3, :3] for yaw in np.radians(np.arange(0, 90, 6))])
_TURNS = [np.array(turn) for turn in itertools.product((-1, 0, 1), repeat=3)]
_HANDLE_RADIUS_SCALES = np.linspace(0.6, 1, 9)  # of half the silhouette, which may include a handle


@dataclass(frozen=True, eq=False)
class Solid:
    """A solid of `size` (3,) centred on `pose` (4, 4). `residual` is the mean distance of the fitted points from it.

    A solid of revolution has `radii` (S,), from the bottom to the top of its z axis. For a cuboid that is None.
    They are along x. The sections of an oval solid are wider along y, in the ratio of `size`.
    """

    pose: Array
    size: Array
    residual: float
    radii: Array | None = None

    def sample_surface(self) -> Array:
        """Return world points (N, 3) on all sides."""
        if self.radii is None:
            return transform_points(self.pose, Box(np.zeros(3), self.size).sample_surface(_SURFACE_SPACING))
        heights = np.linspace(-0.5, 0.5, 2 + int(self.size[2] / _SURFACE_SPACING))
        radii = np.interp(heights, np.linspace(-0.5, 0.5, len(self.radii)), self.radii)
        rings = [*zip(radii, heights, strict=True)]
        rings += [(r, heights[end]) for end in (0, -1) for r in np.arange(0, radii[end], _SURFACE_SPACING)]
        point_sets, ratio = [], self.size[1] / self.size[0]
        for radius, height in rings:
            angles = np.linspace(
                0, 2 * math.pi, 1 + int(2 * math.pi * ratio * radius / _SURFACE_SPACING), endpoint=False
            )
            x, y = radius * np.cos(angles), ratio * radius * np.sin(angles)
            point_sets.append(np.column_stack([x, y, np.full(len(x), height * self.size[2])]))
        return transform_points(self.pose, np.concatenate(point_sets))

    def compute_mass_pose(self) -> Array:
        """Return `pose` (4, 4) moved to the centre of mass, at uniform density."""
        if self.radii is None:
            return self.pose
        heights = ((np.arange(len(self.radii)) + 0.5) / len(self.radii) - 0.5) * self.size[2]
        return np.asarray(self.pose @ make_transform((0, 0, np.average(heights, weights=self.radii**2))))

    @property
    def bottom_z(self) -> float:
        extents = np.abs(self.pose[2, :3]) * self.size / 2
        is_round = self.radii is not None
        return float(self.pose[2, 3] - (math.hypot(*extents[:2]) + extents[2] if is_round else extents.sum()))

    def extend_to(self, support_height: float) -> Solid:
        """Return a level solid with its underside moved to `support_height`. A lying round one moves as a whole."""
        axis, gap = int(np.abs(self.pose[2, :3]).argmax()), self.bottom_z - support_height
        is_rigid = self.radii is not None and axis != 2
        size = self.size + gap * np.eye(3)[axis] * (not is_rigid)
        return replace(
            self, pose=make_transform((0, 0, -gap if is_rigid else -gap / 2)) @ self.pose, size=size
        )


def fit_cuboid(points: Array, camera: Array) -> Solid:
    """Return the cuboid of the shuffled `points` (N, 3), seen from `camera` (3,). Its sides increase from x to z."""
    center = points.mean(axis=0)
    samples, view = points[:_SAMPLE_COUNT] - center, camera - center

    def refine_rotation(rotations: Array, turns: list[Array]) -> tuple[float, Array]:
        costs = _compute_cuboid_costs(samples, view, rotations)
        for step in np.radians([5, 2, 1]):
            turned = np.array([make_transform((0, 0, 0), *step * turn)[:3, :3] for turn in turns])
            rotations = turned @ rotations[costs.argmin()]
            costs = _compute_cuboid_costs(samples, view, rotations)
        return costs.min(), rotations[costs.argmin()]

    cost, rotation = refine_rotation(_YAWS, [turn for turn in _TURNS if not turn[1:].any()])
    tilt = make_levelling_rotation(-_find_largest_plane(samples))[:3, :3].T
    tilted_cost, tilted_rotation = refine_rotation(tilt @ _YAWS, _TURNS)
    rotation = tilted_rotation if tilted_cost + _TILT_COST < cost else rotation
    signs = np.where(view @ rotation < 0, -1, 1)
    coordinates = (points - center) @ rotation * signs
    low, high = np.quantile(coordinates, (0.01, 0.97), axis=0) + [[-_MASK_EROSION], [0]]
    faces = np.abs(coordinates - high).argmin(axis=1)
    for axis in range(3):
        is_face = (faces == axis) & (coordinates[:, axis] > high[axis] - _MAX_RESIDUAL)
        high[axis] = (
            np.median(coordinates[is_face, axis]) if is_face.mean() > _MIN_FACE_FRACTION else high[axis]
        )
    order, pose = (high - low).argsort(), make_transform(center + rotation @ (signs * (low + high) / 2))
    pose[:3, :3] = rotation[:, order] * (np.linalg.det(rotation[:, order]), 1, 1)
    residual = np.abs(coordinates - high).min(axis=1).clip(max=_MAX_RESIDUAL).mean()
    return Solid(pose, (high - low)[order].clip(min=_SURFACE_SPACING), float(residual))


def _compute_cuboid_costs(points: Array, view: Array, rotations: Array) -> Array:
    """Return the cost (K,) of the box around `points` (N, 3) whose axes are the columns of each of `rotations`."""
    signs = np.where(view @ rotations < 0, -1, 1)
    coordinates = (rotations.swapaxes(1, 2) * signs[..., None]).astype(np.float32) @ points.T.astype(
        np.float32
    )
    ranked = np.sort(coordinates, axis=2)
    low, plane, high = (ranked[..., int(fraction * len(points))] for fraction in (0.01, 0.92, 0.99))
    residuals = np.abs(coordinates - plane[..., None]).min(axis=1).clip(max=_MAX_RESIDUAL)
    return np.asarray(residuals.mean(axis=1) + _SIZE_WEIGHT * (high - low).sum(axis=1))


def _find_largest_plane(points: Array) -> Array:
    """Return the normal (3,) of the plane that contains the most `points` (N, 3), by RANSAC."""
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, 48))]
    normals = np.cross(b - a, c - a) + 1e-12
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    is_inlier = np.abs(normals @ points.T - (normals * a).sum(axis=1, keepdims=True)) < _CAP_THICKNESS / 2
    inliers = points[is_inlier[is_inlier.sum(axis=1).argmax()]]
    return np.asarray(np.linalg.svd(inliers - inliers.mean(axis=0), full_matrices=False)[2][-1])


def fit_revolution(points: Array, camera: Array, up: Array, is_tapered: bool, has_handle: bool) -> Solid:
    """Return the solid of revolution of the shuffled `points` (N, 3), whose axis is near `up` (3,).

    It is a cylinder unless `is_tapered`. With `has_handle`, a part of the silhouette may be outside it.
    """
    samples, view = points[:_SAMPLE_COUNT], camera - points.mean(axis=0)
    azimuth, elevation = math.atan2(up[1], up[0]), math.asin(np.clip(up[2], -1, 1))
    candidates = [(_TILT_COST, up)]
    if abs(elevation) > math.radians(60):
        candidates.append((0.0, _UP * np.sign(elevation)))
    if abs(elevation) < math.radians(20):
        candidates += [
            (0.0, make_transform(yaw=azimuth + yaw)[:3, 0]) for yaw in np.radians(range(-16, 17, 4))
        ]

    def compute_cost(axis: Array) -> float:
        solid = _fit_cylinder(samples, view, axis, is_tapered, has_handle)
        return solid.residual + _SIZE_WEIGHT * float(solid.size[1:].sum())

    penalty, axis = min(candidates, key=lambda entry: entry[0] + compute_cost(entry[1]))
    for step in np.radians([8, 4]) if penalty else ():
        frame = make_levelling_rotation(-axis)[:3, :3].T
        offsets = (frame @ (*step * turn[:2], 1) for turn in _TURNS if not turn[2])
        axis = min((offset / np.linalg.norm(offset) for offset in offsets), key=compute_cost)
    solid = _fit_cylinder(points, view, axis, is_tapered, has_handle)
    return replace(solid, radii=_measure_radii(points, solid)) if is_tapered else solid


def fit_oval(points: Array, camera: Array) -> Solid | None:
    """Return the upright solid with elliptical sections on which `points` (N, 3) lie, or None unless they are oval.

    Its axis passes through the middle of its top, such as a bottle's cap, which `camera` (3,) sees from above.
    """
    bottom, top = np.quantile(points[:, 2], (0.01, 0.998))
    cap, fractions = (
        points[points[:, 2] > top - _OVAL_CAP_HEIGHT, :2],
        (points[:, 2] - bottom) / (top - bottom),
    )
    is_body = (fractions > _OVAL_BODY_RANGE[0]) & (fractions < _OVAL_BODY_RANGE[1])
    if camera[2] < top or is_body.sum() < _MIN_SIDE_POINTS:
        return None
    center = (cap.min(axis=0) + cap.max(axis=0)) / 2
    center += _FAR_EDGE_LOSS / 2 * (center - camera[:2]) / math.dist(center, camera[:2])
    x, y = (points[is_body, :2] - center).T
    a, b, c = np.linalg.lstsq(np.column_stack([x * x, 2 * x * y, y * y]), np.ones(len(x)))[0]
    eigenvalues, axes = np.linalg.eigh([[a, b], [b, c]])
    if not _MIN_OVAL_RATIO**2 * eigenvalues[0] < eigenvalues[1] < _MAX_OVAL_RATIO**2 * eigenvalues[0]:
        return None
    pose = make_transform((*center, (bottom + top) / 2), math.atan2(axes[1, 1], axes[0, 1]))
    half_widths = eigenvalues[::-1] ** -0.5
    scales = np.linalg.norm((points[:, :2] - center) @ pose[:2, :2] / half_widths, axis=1)
    slices = np.floor(fractions.clip(0, 0.999) * _OVAL_SLICE_COUNT)
    profile = [np.median(scales[slices == k]) if k in slices else 1.0 for k in range(_OVAL_SLICE_COUNT)]
    residual = float(np.abs(scales[is_body] - 1).mean() * half_widths[0])
    return Solid(
        pose, np.append(2 * half_widths, top - bottom), residual, half_widths[0] * np.minimum(profile, 1.05)
    )


def fit_lying_oval(points: Array, camera: Array, up: Array, support_height: float) -> Solid | None:
    """Return the solid with elliptical sections that lies flat at `support_height`, or None unless it is oval.

    Its axis is near `up` (3,). The outline of `points` (N, 3) gives its widths, and their top its thickness.
    """
    thickness, yaw = np.quantile(points[:, 2], 0.97) - support_height, math.atan2(up[1], up[0])
    for _ in range(_AXIS_ITERATION_COUNT):
        axes = make_transform(yaw=yaw)[:2, :2]
        along, across = (points[:, :2] @ axes).T
        start, end = np.quantile(along, (0.005, 0.995))
        slices = np.floor(((along - start) / (end - start)).clip(0, 0.999) * _OVAL_SLICE_COUNT)
        indices = np.unique(slices)
        edges = np.array([np.quantile(across[slices == k], (0.01, 0.99)) for k in indices])
        slope, _ = np.polyfit(indices * (end - start) / _OVAL_SLICE_COUNT, edges.mean(axis=1), 1)
        yaw += math.atan(slope)
    side_view = (
        (camera[:2] - points[:, :2].mean(axis=0)) @ axes[:, 1] / math.dist(camera, points.mean(axis=0))
    )
    half_widths = (np.ptp(edges, axis=1) + _FAR_EDGE_LOSS * abs(side_view)) / 2 + _MASK_EROSION
    ratio = 2 * half_widths.max() / thickness
    if not _MIN_OVAL_RATIO < ratio < _MAX_OVAL_RATIO:
        return None
    middle = np.median(edges.mean(axis=1)) - _FAR_EDGE_LOSS * side_view / 2
    pose = make_transform((*axes @ ((start + end) / 2, middle), support_height + thickness / 2))
    pose[:3, :3] = np.column_stack([-_UP, (*axes[:, 1], 0), (*axes[:, 0], 0)])
    radii = np.interp(range(_OVAL_SLICE_COUNT), indices, half_widths) / ratio
    x, y, _ = ((points - pose[:3, 3]) @ pose[:3, :3]).T
    distances = np.abs(np.hypot(x, y / ratio) - radii[slices.astype(int)])
    return Solid(
        pose, np.array([thickness, ratio * thickness, end - start]), float(np.median(distances)), radii
    )


def _fit_cylinder(points: Array, view: Array, axis: Array, is_tapered: bool, has_handle: bool) -> Solid:
    """The silhouette gives the radius. The cylinder's y axis points towards the camera, which is along `view`."""
    depth_axis = view - (view @ axis) * axis
    depth_axis /= np.linalg.norm(depth_axis)
    rotation = np.column_stack([np.cross(depth_axis, axis), depth_axis, axis])
    coordinates = points @ rotation
    ranked, count = np.sort(coordinates, axis=0), len(points)
    (left, rear, bottom), (right, front, top) = ranked[count // 100], ranked[-1 - count // 100]
    x, y, z = coordinates.T
    cap_distances = np.abs(z - (top - _CAP_THICKNESS / 3 if view @ axis > 0 else bottom + _CAP_THICKNESS / 3))
    is_side = (cap_distances > _CAP_THICKNESS) & ((z < (bottom + top) / 2) | (not is_tapered))
    radii = ((right - left) / 2 + _MASK_EROSION) * (_HANDLE_RADIUS_SCALES if has_handle else np.ones(1))
    fits = []
    for radius, center_x in {
        (r, edge + sign * (r - _MASK_EROSION)) for r in radii for edge, sign in ((left, 1), (right, -1))
    }:
        is_central = is_side & (np.abs(x - center_x) < 0.7 * radius)
        depths = np.sort(y[is_central] - np.sqrt(radius**2 - (x[is_central] - center_x) ** 2))
        rank = int(len(depths) * (0.7 if has_handle else 0.5))  # a mug also shows the inside of its far wall
        center_y = depths[rank] if len(depths) >= _MIN_SIDE_POINTS else (rear + front) / 2
        distances = np.hypot(x - center_x, y - center_y) - radius
        residuals = np.minimum(np.abs(distances), np.hypot(cap_distances, distances.clip(min=0)))
        fits.append((float(residuals.clip(max=_MAX_RESIDUAL).mean()), radius, center_x, center_y))
    residual, radius, center_x, center_y = min(fits)
    radius += _HALF_WALL_THICKNESS * has_handle  # the fit lies between a mug's inner and outer surface
    pose = make_transform(rotation @ (center_x, center_y, (bottom + top) / 2))
    pose[:3, :3] = rotation
    return Solid(pose, np.array([2 * radius, 2 * radius, top - bottom]), residual, np.full(2, radius))


def _measure_radii(points: Array, cylinder: Solid) -> Array:
    """Return half the silhouette's width (S,) in slices of `cylinder`. It never widens again towards either end."""
    x, _, z = ((points - cylinder.pose[:3, 3]) @ cylinder.pose[:3, :3]).T
    radii = np.zeros(1 + int(cylinder.size[2] / _SLICE_HEIGHT))
    np.maximum.at(
        radii, ((z / cylinder.size[2] + 0.5) * len(radii)).astype(int).clip(0, len(radii) - 1), np.abs(x)
    )
    radii[0] = radii[: len(radii) // 3 + 1].max()  # the base is mostly hidden
    envelope = np.minimum(np.maximum.accumulate(radii), np.maximum.accumulate(radii[::-1])[::-1])
    return np.asarray(envelope.clip(_SLICE_HEIGHT, cylinder.size[0] / 2))
