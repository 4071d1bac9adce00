"""Create the geometry of a model's visual and collision elements."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tidygym.assets.loaders.mesh_headers import read_axis_and_scale
from tidygym.assets.loaders.mesh_parsing import MAX_TRIANGLES, create_mesh, read_triangles
from tidygym.assets.loaders.mesh_resources import convert_face_colors, create_textured_submesh
from tidygym.assets.loaders.model_assembly import check_finite
from tidygym.assets.loaders.model_description import MAX_GEOMETRY_COUNT, Geometry, GeometryKind
from tidygym.assets.loaders.model_xml import resolve_reference
from tidygym.assets.loaders.submesh import DEFAULT_COLOR, Submesh, check_triangle_count, merge_submeshes
from tidygym.assets.loaders.texture_files import apply_color_factor, select_surface
from tidygym.assets.uv_fitting import STRETCHED, WRAPPED, fit_uvs
from tidygym.errors import InputError, check_count
from tidygym.geometry import Array, Vector
from tidygym.mesh import MeshSource
from tidygym.texture import Texture

_CYLINDER_SECTIONS = 24


@dataclass(frozen=True, eq=False)
class Material:
    """`color` is RGB or RGBA from 0 to 1. It multiplies `texture`, which has `repeat_counts` along u and v."""

    color: Vector | None = None
    texture: Texture | None = None
    repeat_counts: Vector = (1, 1)

    @property
    def surface(self) -> int:
        return select_surface(self.color[3] if self.color is not None and len(self.color) > 3 else 1.0)

    def create_submesh(
        self, vertices: Array, faces: Array, uvs: Array | None = None, is_round: bool = False
    ) -> Submesh:
        """Return the triangles with this material. Without `uvs` (F, 3, 2), the texture is fitted to their bounds."""
        if self.texture is None:
            return Submesh(
                vertices, faces, convert_face_colors(self.color, len(faces)), surfaces=self.surface
            )
        if uvs is None:
            groups = np.zeros(len(faces), np.uint8)
            projections = groups + (WRAPPED if is_round else STRETCHED)
            uvs = fit_uvs(np.array(vertices, np.float32), np.array(faces, np.int32), groups, projections)
        texture = apply_color_factor(self.texture, self.color)
        return create_textured_submesh(
            vertices, faces, uvs * np.asarray(self.repeat_counts), texture, self.surface
        )


class GeometryFactory:
    """Creates the elements of the model in `path`. It reads each mesh file once, and enforces the size limits."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._geometry_count = self._triangle_count = 0
        self._triangles: dict[tuple[Path, Texture | None], Submesh] = {}

    def create_primitive(
        self, kind: GeometryKind, half_extents: Vector, pose: Array, material: Material
    ) -> Geometry:
        """Return a primitive at `pose` (4, 4). The axis of a cylinder or a capsule is z."""
        from trimesh import creation

        extents = np.array(half_extents, float).reshape(3)
        check_finite(self._path, f"the size of a {kind}", 2 * extents, 0)
        extents = np.maximum(extents, 1e-4)
        match kind:
            case "box":
                source, scale = creation.box((2, 2, 2)), extents
            case "cylinder":
                source, scale = creation.cylinder(1, 2, _CYLINDER_SECTIONS), extents
            case "capsule":
                source = creation.capsule(2 * (extents[2] - extents[0]), extents[0], (8, 8))
                scale = np.ones(3)
            case _:
                source, scale = creation.icosphere(2), extents
        triangles = material.create_submesh(source.vertices * scale, source.faces, is_round=kind != "box")
        geometry = self.create_from_triangles(triangles, pose)
        return Geometry(geometry.mesh, kind, pose, extents)

    def load_mesh(
        self, referrer: Path, reference: str, scale: Vector, pose: Array, material: Material
    ) -> Geometry:
        """Return the mesh that `reference` names. `material` applies to the faces that have no colour of their own.

        As in ROS and Gazebo, COLLADA's unit applies and no file's up axis does.
        """
        path = resolve_reference(referrer, reference, "mesh")
        check_finite(self._path, f"the scale of {reference!r}", scale)
        if not np.all(scale):
            raise InputError(f"{self._path}: the scale of {reference!r} is zero")
        try:
            if (key := (path, material.texture)) not in self._triangles:
                self._triangles[key] = read_triangles(path, material.texture)
            unit = read_axis_and_scale(path)[1] if path.suffix.lower() == ".dae" else 1.0
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from None
        triangles = self._triangles[key]
        is_uncolored = (triangles.colors == DEFAULT_COLOR).all(axis=1, keepdims=True)
        if is_uncolored.all():
            triangles = material.create_submesh(triangles.vertices, triangles.faces)
        else:
            colors = convert_face_colors(material.color, len(triangles.faces))
            triangles = replace(triangles, colors=np.where(is_uncolored, colors, triangles.colors))
        return self.create_from_triangles(triangles, pose * np.append(np.multiply(scale, unit), 1))

    def create_from_triangles(self, triangles: Submesh, model_from_mesh: Array) -> Geometry:
        """Return a mesh element. `model_from_mesh` (4, 4) is an affine transform."""
        self._geometry_count += 1
        self._triangle_count += len(triangles.faces)
        check_count(self._path, "visual and collision elements", self._geometry_count, MAX_GEOMETRY_COUNT)
        check_triangle_count(self._path, self._triangle_count, MAX_TRIANGLES)
        check_finite(self._path, "the pose of a visual or collision element", model_from_mesh)
        triangles = merge_submeshes([replace(triangles, file_from_submesh=model_from_mesh[None])])
        check_finite(self._path, "a vertex", triangles.vertices)
        return Geometry(create_mesh(triangles, MeshSource(self._path.name, np.eye(4))))
