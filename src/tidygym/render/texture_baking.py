"""Combine all of a mesh's textures into one image, for export formats that allow no more."""

import math
from dataclasses import replace

import numpy as np

from tidygym.geometry import Array
from tidygym.mesh import Mesh, compute_face_areas
from tidygym.render.lighting import pack_parameters
from tidygym.render.mesh_batch import MeshBatch
from tidygym.render.shading import shade_pixels
from tidygym.scene import Light
from tidygym.texture import MAX_TEXTURE_SIDE

_MIN_CELL_SIDE, _MAX_CELL_SIDE = 4, 160  # texels for one face
_SAMPLING_SIDE, _COLOR_SAMPLE_COUNT = 96, 500


def bake_texture(mesh: Mesh, max_side: int = MAX_TEXTURE_SIDE) -> tuple[Array, Array]:
    """Return texture coordinates (F, 3, 2) and one RGB image that give `mesh` its unlit colours.

    A mesh that has one image on all faces keeps it. Otherwise each face is drawn into its own cell of a grid,
    which is about `max_side` texels wide.
    """
    texture_map = mesh.texture_map
    has_one_image = texture_map and len(texture_map.images) == 1 and not texture_map.image_indices.any()
    if texture_map and has_one_image and not np.isnan(texture_map.uvs).any():
        return texture_map.uvs, texture_map.images[0].decode_image()
    face_count, corner_indices = len(mesh.faces), mesh.faces.ravel()
    column_count = math.ceil(math.sqrt(face_count))
    cell_side = min(max(max_side // column_count, _MIN_CELL_SIDE), _MAX_CELL_SIDE)
    # A margin of one texel, which the face's attributes are extrapolated into, prevents bleeding between cells.
    origins = cell_side * np.column_stack(np.divmod(np.arange(face_count), column_count)[::-1])
    pixels = origins[:, None] + np.array([(1, 1), (1, cell_side - 2), (cell_side - 2, 1)], float)
    cell_faces = np.arange(column_count**2, dtype=np.int32).reshape(column_count, column_count)
    cell_faces[cell_faces >= face_count] = -1
    face_indices = cell_faces.repeat(cell_side, axis=0).repeat(cell_side, axis=1)
    faces = np.arange(3 * face_count, dtype=np.int32).reshape(-1, 3)
    split_mesh = replace(
        mesh, vertices=mesh.vertices[corner_indices], normals=mesh.normals[corner_indices], faces=faces
    )
    points = np.column_stack([pixels.reshape(-1, 2), np.ones(3 * face_count)])
    data, image = MeshBatch([split_mesh]).shading_data, np.zeros((*face_indices.shape, 3), np.uint8)
    unlit = pack_parameters((1, 1, 0, 0), np.eye(4), Light(intensity=0, ambient=1))
    shade_pixels(points, data, np.eye(4)[None], unlit, 0, face_indices, image, np.empty(0, np.uint8))
    return (pixels + 0.5) / len(image), image


def sample_surface_colors(mesh: Mesh) -> Array:
    """Return the unlit RGB colours (N, 3) of points that are uniformly distributed over `mesh`."""
    (uvs, image), rng = bake_texture(mesh, _SAMPLING_SIDE), np.random.default_rng(0)
    areas = compute_face_areas(mesh.triangles)
    face_indices = rng.choice(len(areas), _COLOR_SAMPLE_COUNT, p=areas / areas.sum())
    points = np.einsum("nk,nkd->nd", rng.dirichlet(np.ones(3), _COLOR_SAMPLE_COUNT), uvs[face_indices])
    columns, rows = (points % 1 * image.shape[1::-1]).astype(int).T
    return np.asarray(image[rows.clip(max=len(image) - 1), columns.clip(max=image.shape[1] - 1)])
