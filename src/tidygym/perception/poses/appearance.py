"""The colours of a model's surface, and their agreement with an image under unknown lighting."""

import numpy as np

from tidygym.geometry import Array
from tidygym.mesh import Mesh, compute_face_normals

_BLACK_LEVEL = 24.0  # added before the logarithm, which would otherwise amplify noise in dark regions
_FEATURES_FROM_LOG_RGB = np.array([(0.2, 0.2, 0.2), (0.7, -0.7, 0), (0.4, 0.4, -0.8)], np.float32)
"""Lightness and two opponent colours. Lightness has less weight, since shadows and highlights change it."""
_MIN_VARIANCE = 0.003  # of the features of a surface that looks patterned


def compute_color_features(rgb: Array) -> Array:
    """Return features (..., 3) of `rgb`, to which a change in the colour or strength of the light adds a constant."""
    return np.log(rgb.astype(np.float32) + _BLACK_LEVEL) @ _FEATURES_FROM_LOG_RGB.T


def sample_surface_colors(mesh: Mesh, points: Array, faces: Array) -> Array:
    """Return the RGB (N, 3) of `mesh` at `points` on `faces` (N,): that of its image, or else of the face."""
    colors, texture_map = mesh.colors[faces], mesh.texture_map
    if texture_map is None:
        return colors
    triangles = mesh.vertices[mesh.faces[faces]].astype(float)
    offsets = triangles - points[:, None]
    areas = np.linalg.norm(np.cross(np.roll(offsets, 1, axis=1), np.roll(offsets, 2, axis=1)), axis=2)
    weights = areas / np.maximum(np.linalg.norm(compute_face_normals(triangles), axis=1), 1e-30)[:, None]
    uvs = np.einsum("nk,nkd->nd", weights, texture_map.uvs[faces])
    for image_index, texture in enumerate(texture_map.images):
        is_mapped = (texture_map.image_indices[faces] == image_index) & np.isfinite(uvs).all(axis=1)
        image = texture.decode_image()
        columns, rows = (uvs[is_mapped] % 1 * np.subtract(image.shape[1::-1], 1e-6)).astype(int).T
        colors[is_mapped] = image[rows, columns]
    return colors


def compute_color_similarities(observed: Array, predicted: Array, normals: Array, weights: Array) -> Array:
    """Return the similarity (P,), from -1 to 1, of the `observed` features (N, 3) to each of `predicted` (P, N, 3).

    It is the structure term of SSIM, over the points with `weights` (P, N). Two plain surfaces score 1. Means are
    removed first, and so is the part of the lightness that is linear in `normals` (P, N, 3), which is shading.
    """
    weights = (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32)[..., None]
    columns = np.concatenate(
        [np.broadcast_to(observed, predicted.shape), predicted, normals], -1, dtype=np.float32
    )
    columns -= (columns * weights).sum(axis=1, keepdims=True)
    covariances = (columns * weights).transpose(0, 2, 1) @ columns
    lightness_indices = np.array([0, 3])
    cross = covariances[:, 6:, lightness_indices]
    shading = cross.transpose(0, 2, 1) @ np.linalg.solve(covariances[:, 6:, 6:] + 0.02 * np.eye(3), cross)
    covariances[:, lightness_indices[:, None], lightness_indices] -= shading
    products = np.trace(covariances[:, :3, 3:6], axis1=1, axis2=2)
    variances = np.trace(covariances[:, :6, :6], axis1=1, axis2=2)
    return np.asarray((2 * products + _MIN_VARIANCE) / (variances + _MIN_VARIANCE))


def is_pattern_invariant(features: Array, mapped_features: Array) -> bool:
    """Return whether a rotation that maps points with `features` (N, 3) to `mapped_features` keeps the appearance."""
    error = np.square(features - mapped_features).sum(axis=1).mean() / 2
    return bool(error < max(_MIN_VARIANCE, 0.25 * features.var(axis=0).sum()))
