"""The meshes of a scene, joined into the arrays that the rendering kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tidygym.geometry import Array
from tidygym.mesh import Mesh
from tidygym.render.shading import ShadingData
from tidygym.render.textures import create_texture_table
from tidygym.texture import KIND_NAMES, SURFACE_KINDS, TEXTURE_INDICES, Texture

_MAX_INFRARED = np.array([SURFACE_KINDS[name].max_infrared for name in KIND_NAMES], np.uint8)
_NO_UVS = np.empty((0, 3, 2), np.float32)


@dataclass(frozen=True, eq=False)
class MeshBatch:
    """Concatenated meshes. The lookup tables have entry 0 for the background, then one entry per face."""

    meshes: Sequence[Mesh]

    def __getstate__(self) -> dict[str, object]:
        """Omit the derived arrays, which include the process's texture pool."""
        return {"meshes": self.meshes}

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh.from_meshes(self.meshes)

    @cached_property
    def vertex_starts(self) -> Array:
        return np.cumsum([0] + [len(mesh.vertices) for mesh in self.meshes])

    @cached_property
    def face_starts(self) -> Array:
        return np.cumsum([0] + [len(mesh.faces) for mesh in self.meshes])

    @cached_property
    def mesh_ids(self) -> Array:
        """Lookup table of each face's mesh id, which is its mesh index + 1."""
        counts = [1] + [len(mesh.faces) for mesh in self.meshes]
        return np.repeat(np.arange(len(counts), dtype=np.uint16), counts)

    @cached_property
    def face_brightness(self) -> Array:
        """Lookup table of the brightness that a depth sensor receives."""
        paint = self.mesh.paint
        brightness = np.maximum(np.maximum(paint[:, 0], paint[:, 1]), paint[:, 2])
        return np.append(np.uint8(0), np.minimum(brightness, _MAX_INFRARED[paint[:, 3]]))

    @cached_property
    def is_glass(self) -> Array:
        """Lookup table of whether each face is transparent."""
        return np.append(False, self.mesh.paint[:, 3] == TEXTURE_INDICES["glass"][0])

    @cached_property
    def opaque_batch(self) -> MeshBatch | None:
        """These meshes without their transparent faces, or None if they have none."""
        if not self.is_glass.any():
            return None
        masks = np.split(~self.is_glass[1:], self.face_starts[1:-1])
        return MeshBatch(
            [mesh.select_faces(np.flatnonzero(mask)) for mesh, mask in zip(self.meshes, masks, strict=True)]
        )

    @cached_property
    def shading_data(self) -> ShadingData:
        mesh, texture_map = self.mesh, self.mesh.texture_map
        keys: Sequence[int | Texture] = [
            *range(len(KIND_NAMES)),
            *(texture_map.images if texture_map else ()),
        ]
        key_indices = mesh.paint[:, 3].astype(np.int32)
        if texture_map and texture_map.images:
            image_indices = texture_map.image_indices
            key_indices = np.where(image_indices < 0, key_indices, len(KIND_NAMES) + image_indices)
        is_used = np.bincount(key_indices, minlength=1) > 0
        is_used[0] = True
        used_keys = [keys[index] for index in np.flatnonzero(is_used).tolist()]
        return ShadingData(
            mesh.vertices,
            mesh.normals,
            mesh.faces,
            mesh.paint,
            texture_map.uvs if texture_map else _NO_UVS,
            self.mesh_ids,
            (np.cumsum(is_used, dtype=np.int32) - 1)[key_indices],
            np.array([_get_tile_size(key) for key in used_keys]),
            *create_texture_table(used_keys),
        )


def _get_tile_size(key: int | Texture) -> tuple[float, float]:
    return key.tile_size if isinstance(key, Texture) else (SURFACE_KINDS[KIND_NAMES[key]].tile_size,) * 2
