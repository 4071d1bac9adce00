"""Triangulate polygonal faces, as exported by CAD programs, SketchUp and Blender's boolean operations."""

import re

import numpy as np

from tidygym.geometry import Array
from tidygym.mesh import compute_face_normals

_PLY_TYPE_SIZES = {b"char": 1, b"short": 2, b"int": 4, b"float": 4, b"double": 8}


def retriangulate_concave_fans(vertices: Array, faces: Array) -> Array:
    """Return `faces` (F, 3) with the fans of concave polygons replaced by valid triangulations.

    trimesh triangulates each polygon as a fan, which covers the openings of a frame such as a bookcase's
    front. A concave polygon is detected as a planar fan whose triangles have opposite orientations.
    """
    continues_fan = np.zeros(len(faces), bool)
    candidates = np.flatnonzero(vertices[faces[1:, 0], 0] == vertices[faces[:-1, 0], 0]) + 1
    continues_fan[candidates] = (vertices[faces[candidates, :2]] == vertices[faces[candidates - 1, ::2]]).all(
        axis=(1, 2)
    )
    fan_faces = np.flatnonzero(continues_fan | np.roll(continues_fan, -1))
    if len(fan_faces) == 0:
        return faces
    starts, fan_indices = np.flatnonzero(~continues_fan[fan_faces]), np.cumsum(~continues_fan[fan_faces]) - 1
    normals = compute_face_normals(vertices[faces[fan_faces]])
    fan_normals = np.add.reduceat(normals, starts)
    total_areas = np.add.reduceat(np.linalg.norm(normals, axis=1), starts)
    net_areas = np.linalg.norm(fan_normals, axis=1)
    is_planar = (
        np.add.reduceat(np.abs((normals * fan_normals[fan_indices]).sum(axis=1)), starts)
        > 0.999 * total_areas * net_areas
    )
    faces, ends = faces.copy(), np.append(starts[1:], len(fan_faces))
    for fan in np.flatnonzero(is_planar & (net_areas < 0.999 * total_areas)):
        rows = fan_faces[starts[fan] : ends[fan]]
        ring = np.append(faces[rows[0], :2], faces[rows, 2])
        triangles = triangulate_rings([vertices[ring]])
        # Ear clipping omits collinear vertices, so degenerate triangles keep the face count unchanged.
        faces[rows] = ring[np.pad(triangles, ((0, len(rows) - len(triangles)), (0, 0)))]
    return faces


def triangulate_rings(rings: list[Array]) -> Array:
    """Triangulate a planar polygon by ear clipping. `rings` are its outline (N, 3), then its holes.

    Return (F, 3) indices into the concatenated rings, with the winding of the outline.
    """
    from mapbox_earcut import triangulate_float64

    points, spokes = np.concatenate(rings), rings[0] - rings[0][0]
    normal = np.cross(spokes[:-1], spokes[1:]).sum(axis=0)
    projected = np.ascontiguousarray(np.delete(points, np.abs(normal).argmax(), axis=1))
    ring_ends = np.cumsum([len(ring) for ring in rings], dtype=np.uint32)
    triangles = triangulate_float64(projected, ring_ends).reshape(-1, 3)
    is_reversed = compute_face_normals(points[triangles]).sum(axis=0) @ normal < 0
    return triangles[:, [0, 2, 1]] if is_reversed else triangles


def triangulate_binary_ply(contents: bytes) -> bytes:
    """Fan-triangulate a binary PLY file whose faces have mixed vertex counts, which trimesh rejects.

    In any PLY file, replace the header bytes that are not UTF-8, which trimesh also rejects.
    """
    header, header_end, body = contents.partition(re.findall(rb"end_header *\r?\n", contents)[0])
    header = header.decode(errors="replace").encode()
    contents = header + header_end + body
    layout = re.search(
        rb"element vertex (\d+)(.*?)element face (\d+)\s+property list u?(?:char|int8) (.*)", header, re.S
    )
    if layout is None or b"format binary" not in header:
        return contents
    faces_offset, face_count = int(layout[1]) * sum(_parse_property_sizes(layout[2])), int(layout[3])
    index_size, *property_sizes = _parse_property_sizes(b"property " + layout[4].partition(b"element")[0])
    triangle_size = 1 + 3 * index_size + sum(property_sizes)
    if re.search(rb"list|element", layout[4]) or len(body) - faces_offset == face_count * triangle_size:
        return contents
    triangles, offset = [], faces_offset
    for _ in range(face_count):
        indices_end = offset + 1 + body[offset] * index_size
        indices = body[offset + 1 : indices_end]
        offset = indices_end + sum(property_sizes)
        for start in range(index_size, len(indices) - index_size, index_size):
            triangles.append(
                b"\3"
                + indices[:index_size]
                + indices[start : start + 2 * index_size]
                + body[indices_end:offset]
            )
    if offset != len(body):
        return contents
    return (
        header.replace(b"face " + layout[3], b"face %d" % len(triangles))
        + header_end
        + body[:faces_offset]
        + b"".join(triangles)
    )


def _parse_property_sizes(properties: bytes) -> list[int]:
    """Return the size in bytes of each PLY property, with C-style (`float`) or sized (`float32`) types."""
    types = re.findall(rb"property u?([a-z]+)(\d*)", properties)
    return [int(bits) // 8 if bits else _PLY_TYPE_SIZES[name] for name, bits in types]


def parse_off(text: str) -> tuple[Array, Array]:
    """Return the vertices and fan triangles of an OFF file. trimesh fails on mixed face vertex counts."""
    lines = [line for line in re.sub(r"#.*", "", text).partition("OFF")[2].splitlines() if line.strip()]
    vertex_count, face_count = map(int, lines[0].split()[:2])
    if min(vertex_count, face_count) < 1 or len(lines) <= vertex_count + face_count:
        raise ValueError(
            f"{vertex_count} vertices and {face_count} faces are declared, but {len(lines) - 1} lines follow"
        )
    rows = map(str.split, lines[1 + vertex_count :][:face_count])
    indices = [
        int(index) for row in rows for i in range(2, int(row[0])) for index in (row[1], row[i], row[i + 1])
    ]
    vertices = np.loadtxt(lines[1 : 1 + vertex_count], usecols=range(3), ndmin=2)
    return vertices, np.array(indices, int).reshape(-1, 3)
