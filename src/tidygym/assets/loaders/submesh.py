"""`Submesh`, the result of every format's reader, and the functions that merge submeshes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.texture import TextureMap, concatenate_texture_maps

DEFAULT_COLOR = (190, 180, 165)
"""RGB for a mesh that defines no colour."""


@dataclass(frozen=True, eq=False)
class Submesh:
    """Triangles, and the transform of each of their instances."""

    vertices: Array
    """(V, 3), in the file's unit."""
    faces: Array
    """(F, 3) vertex indices."""
    colors: Array
    """(F, 3) uint8 RGB."""
    file_from_submesh: Array = field(default_factory=lambda: np.eye(4)[None])
    """(N, 4, 4), one affine transform per instance."""
    surfaces: Array | int = 0
    """The procedural texture index, which gives the reflectance: one, or one for each face."""
    texture_map: TextureMap | None = None

    @property
    def face_surfaces(self) -> Array:
        return np.broadcast_to(np.asarray(self.surfaces, np.uint8), len(self.faces))

    @property
    def triangle_count(self) -> int:
        return len(self.faces) * len(self.file_from_submesh)


def check_triangle_count(path: Path, triangle_count: int, max_triangles: int) -> None:
    if triangle_count > max_triangles:
        raise InputError(f"{path} contains too many triangles; the limit is {max_triangles:,}")


def check_faces(path: Path, vertices: Array, faces: Array) -> None:
    """Raise `InputError` unless `faces` is (F, 3) and indexes `vertices` (V, 3)."""
    if faces.shape[1:] != (3,) or vertices.shape[1:] != (3,):
        raise InputError(f"{path} is corrupt or truncated: a vertex or a face has fewer than 3 components")
    if len(faces) and (faces.min() < 0 or faces.max() >= len(vertices)):
        raise InputError(f"{path} is corrupt or truncated: a face has a vertex index out of range")


def merge_submeshes(submeshes: Sequence[Submesh]) -> Submesh:
    """Return all instances as one submesh, without transforms and without unreferenced vertices."""
    parts = list(map(_expand_instances, submeshes))
    offsets = np.cumsum([0, *(len(part.vertices) for part in parts[:-1])])
    face_counts = [len(part.faces) for part in parts]
    return Submesh(
        np.concatenate([part.vertices for part in parts]),
        np.concatenate([part.faces + offset for part, offset in zip(parts, offsets, strict=True)]),
        np.concatenate([part.colors for part in parts]),
        surfaces=np.concatenate([part.face_surfaces for part in parts]),
        texture_map=concatenate_texture_maps([part.texture_map for part in parts], face_counts),
    )


def _expand_instances(submesh: Submesh) -> Submesh:
    vertices, faces, transforms = submesh.vertices, submesh.faces, submesh.file_from_submesh
    referenced_mask = np.bincount(faces.ravel(), minlength=len(vertices)) > 0
    if not referenced_mask.all():
        vertices, faces = vertices[referenced_mask], (referenced_mask.cumsum() - 1)[faces]
    # One identity transform is the common case, and applying it would take a third of the time.
    if len(transforms) == 1 and (transforms == np.eye(4)).all():
        return replace(submesh, vertices=vertices, faces=faces)
    linear_maps = transforms[:, :3, :3]
    is_mirrored = np.linalg.det(linear_maps) < 0
    offsets = len(vertices) * np.arange(len(transforms))
    instance_faces = np.where(is_mirrored[:, None, None], faces[:, [0, 2, 1]], faces) + offsets[:, None, None]
    texture_map = submesh.texture_map
    if texture_map:
        uvs = np.where(is_mirrored[:, None, None, None], texture_map.uvs[:, [0, 2, 1]], texture_map.uvs)
        indices = np.tile(texture_map.image_indices, len(transforms))
        texture_map = TextureMap(uvs.reshape(-1, 3, 2), indices, texture_map.images)
    return Submesh(
        (vertices @ linear_maps.mT + transforms[:, None, :3, 3]).reshape(-1, 3),
        instance_faces.reshape(-1, 3),
        np.tile(submesh.colors, (len(transforms), 1)),
        surfaces=np.tile(submesh.face_surfaces, len(transforms)),
        texture_map=texture_map,
    )
