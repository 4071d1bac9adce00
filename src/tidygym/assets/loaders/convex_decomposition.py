"""Approximate a mesh by convex parts whose surfaces lie close to its own.

The part with the largest error is cut by a plane until all errors are within the tolerance, and adjacent parts are then
merged while the error permits. The triangles are clipped exactly. A voxel method such as V-HACD thickens a wall by at
least a voxel, which keeps cups and bowls from nesting closely. CoACD is accurate, but much slower.
"""

import heapq
import itertools
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from tidygym.assets.loaders.surface_distance import ExteriorDistanceField
from tidygym.geometry import Array
from tidygym.mesh import Mesh, compute_face_normals

_TOLERANCE = 0.001
"""Metres, as the root mean square over a part's surface. It is about half the thickness of a thin rim."""
_SINGLE_HULL_RELATIVE_ERROR, _MAX_SINGLE_HULL_ERROR = 0.04, 0.003
"""A mesh within this fraction of its thickness, and these metres, of its hull is one part: a can, despite its lid."""
_MAX_PART_COUNT = 32
"""Every part in contact adds time to each physics step."""
_MAX_PIECE_COUNT = 64
"""The number of pieces before merging."""
_SECTOR_COUNT, _MAX_VESSEL_PIECE_COUNT = 16, 48
"""The chord of a sector is within 2% of the radius from its arc. A bowl needs three rings of sectors."""
_BASE_HEIGHT_FRACTION = 0.12
"""The outline of a vessel is measured up to this fraction of its height, which is below a handle."""
_MIN_ROUNDNESS = 0.88
"""The area of that outline divided by the area of a circle of its width."""
MAX_PART_VERTICES, MAX_SINGLE_HULL_VERTICES = 48, 96
_VERTEX_TOLERANCE = 0.0005
"""Metres. A vertex is omitted if it is this close to the hull of the others."""
_MAX_FACE_COUNT = 40_000
_CANDIDATE_POINT_COUNT = 120
"""Candidate planes are compared on this many vertices, and as many points of the cut."""
_MIN_THICKNESS = 2e-4
_BARYCENTRIC_SAMPLES = (np.array([(i, j, 3 - i - j) for i in range(4) for j in range(4 - i)]) + 1 / 3) / 4


@dataclass(frozen=True, eq=False)
class _Part:
    """The hull `vertices` (N, 3), and the RMS distance `error` of its surface from the mesh's, in metres."""

    vertices: Array
    error: float


def decompose_mesh(mesh: Mesh) -> list[Array]:
    """Return the vertices (N, 3) of convex parts within `_TOLERANCE` of `mesh`, as far as their count permits."""
    field = ExteriorDistanceField(mesh)
    triangles = _decimate_triangles(mesh)
    whole = _create_part(triangles.reshape(-1, 3), field)
    min_extent = np.ptp(whole.vertices @ _compute_principal_axes(whole.vertices).T, axis=0).min()
    if whole.error <= np.clip(_SINGLE_HULL_RELATIVE_ERROR * min_extent, _TOLERANCE, _MAX_SINGLE_HULL_ERROR):
        return [simplify_hull(whole.vertices, MAX_SINGLE_HULL_VERTICES)]
    if vessel := _split_round_vessel(triangles):
        floor, sectors = vessel
        # The floor stays one part, flat on both sides. Merging would lose the symmetry that nesting needs.
        parts = [
            _create_part(floor.reshape(-1, 3), field),
            *_refine_pieces(sectors, field, _MAX_VESSEL_PIECE_COUNT),
        ]
    else:
        parts = _merge_parts(_refine_pieces([triangles], field, _MAX_PIECE_COUNT), field)
    return [simplify_hull(part.vertices, MAX_PART_VERTICES) for part in parts]


def _split_round_vessel(triangles: Array) -> tuple[Array, list[Array]] | None:
    """Return the triangles of the floor and of each sector of the wall, or None unless they form a round vessel."""
    low, high = triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))
    base = clip_triangles(
        triangles, np.array([0, 0, -1, low[2] + _BASE_HEIGHT_FRACTION * (high[2] - low[2])])
    )
    if len(base) < _SECTOR_COUNT:
        return None
    base_low, base_high = base.min(axis=(0, 1))[:2], base.max(axis=(0, 1))[:2]
    center, radius = (base_low + base_high) / 2, (base_high - base_low).max() / 2
    outline = _compute_hull(base.reshape(-1, 3)[:, :2])
    if not _MIN_ROUNDNESS < outline.volume / (np.pi * radius**2 + 1e-18) < 2 - _MIN_ROUNDNESS:
        return None
    core = triangles
    for normal in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        core = clip_triangles(core, np.array([*normal, 0, radius / 3 - center @ normal]))
    if len(core) == 0 or (floor_z := core[..., 2].max()) > (low[2] + high[2]) / 2:
        return None
    floor_plane = np.array([0, 0, 1, -floor_z - _MIN_THICKNESS])
    wall = clip_triangles(triangles, floor_plane)
    angles = (np.arange(_SECTOR_COUNT + 1) + 0.5) * 2 * np.pi / _SECTOR_COUNT
    planes = [np.array([-np.sin(a), np.cos(a), 0, center @ (np.sin(a), -np.cos(a))]) for a in angles]
    sectors = [clip_triangles(clip_triangles(wall, start), -end) for start, end in itertools.pairwise(planes)]
    return clip_triangles(triangles, -floor_plane), list(filter(len, sectors))


def _refine_pieces(initial_pieces: list[Array], field: ExteriorDistanceField, max_count: int) -> list[_Part]:
    """Cut the triangle sets `initial_pieces`, largest error first, into at most `max_count` parts."""
    pieces = [(_create_part(triangles.reshape(-1, 3), field), triangles) for triangles in initial_pieces]
    while len(pieces) < max_count:
        pieces.sort(key=lambda piece: piece[0].error)
        if pieces[-1][0].error <= _TOLERANCE:
            break
        part, triangles = pieces.pop()
        plane = _select_plane(triangles)
        halves = [clip_triangles(triangles, sign * plane) for sign in (1, -1)]
        if all(map(len, halves)):
            pieces += [(_create_part(half.reshape(-1, 3), field), half) for half in halves]
        else:
            pieces.append((_Part(part.vertices, 0.0), triangles))
    return [part for part, _ in pieces]


def simplify_hull(points: Array, max_vertex_count: int) -> Array:
    """Return at most `max_vertex_count` vertices of the hull of `points` (N, 3), adding the farthest first."""
    points = _pad_flat_points(points)
    axes = _compute_principal_axes(points)
    projections = points @ axes.T
    selected = sorted({*projections.argmin(axis=0), *projections.argmax(axis=0)})
    while len(selected) < max_vertex_count:
        planes = _compute_hull(points[selected]).equations
        distances = (points @ planes[:, :3].T + planes[:, 3]).max(axis=1)
        if distances.max() < _VERTEX_TOLERANCE:
            break
        selected.append(distances.argmax())
    return _pad_flat_points(points[selected])


def _pad_flat_points(points: Array) -> Array:
    """Return `points` (N, 3), duplicated along each direction in which they have no extent."""
    for axis in _compute_principal_axes(points):
        if np.ptp(points @ axis) < _MIN_THICKNESS / 2:
            points = np.concatenate([points + sign * axis * _MIN_THICKNESS / 2 for sign in (1, -1)])
    return points


def _compute_principal_axes(points: Array) -> Array:
    centered = points - points.mean(axis=0)
    return np.linalg.eigh(centered.T @ centered)[1].T


def _compute_hull(points: Array) -> ConvexHull:
    """Return the hull of `points`, which may be coplanar or fewer than four."""
    return ConvexHull(points if len(points) > 3 else np.tile(points, (4, 1)), qhull_options="QJ1e-8")


def _decimate_triangles(mesh: Mesh) -> Array:
    """Return at most `_MAX_FACE_COUNT` triangles (F, 3, 3), by clustering the vertices of `mesh` in a grid."""
    vertices, faces = mesh.vertices.astype(float), mesh.faces
    cell_size = np.ptp(vertices, axis=0).max() / 256
    while len(faces) > _MAX_FACE_COUNT:
        cell_indices = ((vertices - vertices.min(axis=0)) / cell_size).astype(np.int64) @ (1, 2**10, 2**20)
        _, representatives, clusters = np.unique(cell_indices, return_index=True, return_inverse=True)
        faces = np.unique(np.sort(representatives[clusters[faces]]), axis=0)
        faces = faces[(np.diff(faces) > 0).all(axis=1)]
        cell_size *= 1.4
    return vertices[faces]


def _create_part(points: Array, field: ExteriorDistanceField) -> _Part:
    hull = _compute_hull(points)
    faces = hull.points[hull.simplices]
    distances = field.compute_distances((_BARYCENTRIC_SAMPLES @ faces).reshape(-1, 3)).reshape(len(faces), -1)
    areas = np.linalg.norm(compute_face_normals(faces), axis=1) + 1e-18
    return _Part(
        hull.points[hull.vertices], float(np.sqrt(areas @ (distances**2).mean(axis=1) / areas.sum()))
    )


def _select_plane(triangles: Array) -> Array:
    """Return the candidate plane (4,) for which the hulls of both sides of `triangles` have the least volume."""
    rng = np.random.default_rng(0)
    corners = triangles.reshape(-1, 3)
    corner_indices = rng.permutation(len(corners))[: 2 * _CANDIDATE_POINT_COUNT]
    next_indices = np.roll(np.arange(len(corners)).reshape(-1, 3), -1, axis=1).ravel()

    def compute_cost(plane: Array) -> float:
        heights = corners @ plane[:3] + plane[3]
        starts = np.flatnonzero((heights > 0) != (heights[next_indices] > 0))
        starts = starts[:: len(starts) // _CANDIDATE_POINT_COUNT + 1]
        ends = next_indices[starts]
        cut_points = _intersect_edges(corners[starts], corners[ends], heights[starts], heights[ends])
        is_above = heights[corner_indices] > 0
        if is_above.all() or not is_above.any():
            return np.inf
        return float(
            sum(
                _compute_hull(np.concatenate([corners[corner_indices[mask]], cut_points])).volume
                for mask in (is_above, ~is_above)
            )
        )

    return min(_list_candidate_planes(triangles), key=compute_cost)


def _list_candidate_planes(triangles: Array) -> Array:
    """Return planes (N, 4) across the coordinate and principal axes of `triangles`."""
    corners = triangles.reshape(-1, 3)
    axes = _compute_principal_axes(corners)
    normals = np.concatenate([np.eye(3), axes, (axes[2] + [[1], [-1]] * axes[1]) / np.sqrt(2)])
    heights = corners @ normals.T
    low, high = heights.min(axis=0), heights.max(axis=0)
    return np.concatenate([np.column_stack([normals, -low - f * (high - low)]) for f in (0.5, 0.3, 0.7)])


def _intersect_edges(starts: Array, ends: Array, start_heights: Array, end_heights: Array) -> Array:
    return starts + (ends - starts) * (start_heights / (start_heights - end_heights))[:, None]


def clip_triangles(triangles: Array, plane: Array) -> Array:
    """Return the parts (M, 3, 3) of `triangles` (F, 3, 3) on the positive side of `plane` (4,)."""
    all_heights = triangles @ plane[:3] + plane[3]
    inside_counts = (all_heights > 0).sum(axis=1)
    clipped = [triangles[inside_counts == 3]]
    for inside_count in (1, 2):
        indices = np.flatnonzero(inside_counts == inside_count)
        # Rotate the corners so that the one that is alone on its side comes first.
        first_corners = ((all_heights[indices] > 0) == (inside_count == 1)).argmax(axis=1)
        order = indices, (first_corners + np.arange(3)[:, None]) % 3
        (a, b, c), heights = triangles[order], all_heights[order]
        ab, ac = _intersect_edges(a, b, *heights[:2]), _intersect_edges(a, c, *heights[::2])
        fans = [(a, ab, ac)] if inside_count == 1 else [(ab, b, c), (ab, c, ac)]
        clipped += [np.stack(fan, axis=1) for fan in fans]
    return np.concatenate(clipped)


def _merge_parts(pieces: list[_Part], field: ExteriorDistanceField) -> list[_Part]:
    """Merge adjacent `pieces`, least error first, while within `_TOLERANCE` or above `_MAX_PART_COUNT`."""
    parts: dict[int, _Part] = {}
    bounds: dict[int, tuple[Array, Array]] = {}
    queue: list[tuple[float, int, int, _Part]] = []
    new_ids = itertools.count()

    def add_part(part: _Part) -> None:
        part_id, low, high = next(new_ids), part.vertices.min(axis=0), part.vertices.max(axis=0)
        for other_id, other in parts.items():
            if np.maximum(low - bounds[other_id][1], bounds[other_id][0] - high).max() < _TOLERANCE:
                union = _create_part(np.concatenate([part.vertices, other.vertices]), field)
                heapq.heappush(queue, (union.error, part_id, other_id, union))
        parts[part_id], bounds[part_id] = part, (low, high)

    for piece in pieces:
        add_part(piece)
    while queue and (queue[0][0] <= _TOLERANCE or len(parts) > _MAX_PART_COUNT):
        _, first_id, second_id, union = heapq.heappop(queue)
        if first_id in parts and second_id in parts:
            del parts[first_id], parts[second_id]
            add_part(union)
    return list(parts.values())
