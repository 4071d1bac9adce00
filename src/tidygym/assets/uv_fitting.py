"""Texture coordinates that fit an image to a group of faces, as a label is fitted to a box or a can."""

import math
from dataclasses import replace

import numpy as np
from numba import njit

from tidygym.geometry import Array
from tidygym.mesh import Mesh
from tidygym.texture import KIND_NAMES, TextureMap

STRETCHED, CROPPED, LENGTHWISE, WRAPPED, WRAPPED_TWICE = range(1, 6)
"""The projections. The first three fill each side of the group's bounding box with the image: stretched, cropped to
limit the stretch, or with its width along the side's length. The others wrap it round the z axis once or twice.
"""
_MAX_STRETCH = 1.7
_KIND_PROJECTIONS = {
    "packaging": CROPPED,
    "cover": CROPPED,
    "picture": CROPPED,
    "spine": LENGTHWISE,
    "outdoors": STRETCHED,
    "label": WRAPPED_TWICE,
}
_PROJECTIONS = np.array([_KIND_PROJECTIONS.get(name, 0) for name in KIND_NAMES], np.uint8)


def fit_printed_textures(mesh: Mesh) -> Mesh:
    """Return `mesh` with each printed procedural texture fitted to the faces that have it."""
    textures = np.ascontiguousarray(mesh.paint[:, 3])
    projections = _PROJECTIONS[textures]
    if not projections.any():
        return mesh
    return replace(
        mesh, texture_map=TextureMap.from_uvs(fit_uvs(mesh.vertices, mesh.faces, textures, projections))
    )


@njit(cache=True, error_model="numpy")
def fit_uvs(vertices: Array, faces: Array, groups: Array, projections: Array) -> Array:
    """Return uvs (F, 3, 2) for the faces' uint8 `groups` and `projections`. They are NaN for the projection 0."""
    uvs = np.empty((len(faces), 3, 2), np.float32)
    # The minimum of each coordinate, and of its negative, in each group.
    limits = np.full((256, 2, 3), np.inf)
    for face in range(len(faces)):
        for corner in range(3):
            uvs[face, corner, 0] = uvs[face, corner, 1] = np.nan
            for axis in range(3):
                value, group = vertices[faces[face, corner], axis], groups[face]
                limits[group, 0, axis] = min(limits[group, 0, axis], value)
                limits[group, 1, axis] = min(limits[group, 1, axis], -value)
    for face in range(len(faces)):
        if projections[face]:
            _fit_face(vertices, faces[face], limits[groups[face]], projections[face], uvs[face])
    return uvs


@njit(cache=True, error_model="numpy")
def _fit_face(vertices: Array, corners: Array, limits: Array, projection: int, uvs: Array) -> None:
    a, b, c = vertices[corners[0]], vertices[corners[1]], vertices[corners[2]]
    nx = (b[1] - a[1]) * (c[2] - a[2]) - (b[2] - a[2]) * (c[1] - a[1])
    ny = (b[2] - a[2]) * (c[0] - a[0]) - (b[0] - a[0]) * (c[2] - a[2])
    nz = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
    # Seen from outside, the image is upright along z, or along x on a horizontal face.
    is_level = abs(nz) > max(abs(nx), abs(ny))
    right, up = (1, 0) if is_level else (int(abs(nx) > abs(ny)), 2)
    sign = math.copysign(1.0, -nz if is_level else nx if right else -ny)
    width, height = -limits[1, right] - limits[0, right], -limits[1, up] - limits[0, up]
    for corner in range(3):
        point = vertices[corners[corner]]
        u = sign * ((point[right] - limits[0, right]) / width - 0.5)
        v = 0.5 - (point[up] - limits[0, up]) / height
        if projection == CROPPED:
            u, v = u * min(_MAX_STRETCH * width / height, 1.0), v * min(_MAX_STRETCH * height / width, 1.0)
        elif projection == LENGTHWISE and height > width:
            u, v = v, -u
        elif projection >= WRAPPED and not is_level:
            x, y = point[0] - (limits[0, 0] - limits[1, 0]) / 2, point[1] - (limits[0, 1] - limits[1, 1]) / 2
            angle = math.atan2(ny, nx) + math.atan2(
                nx * y - ny * x, nx * x + ny * y
            )  # continuous within the face
            u = angle / (2 * math.pi) * (1 + projection - WRAPPED)
        uvs[corner, 0], uvs[corner, 1] = u + 0.5, v + 0.5
