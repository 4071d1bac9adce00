"""Load a mesh or model file, converted to metres with z up."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from tidygym.assets.loaders.mesh_headers import read_axis_and_scale
from tidygym.assets.loaders.mesh_options import METRES_PER_UNIT, MeshOptions
from tidygym.assets.loaders.mesh_parsing import create_mesh, read_triangles
from tidygym.assets.loaders.model_description import Geometry, Model, RigidPart
from tidygym.assets.loaders.model_files import MODEL_SUFFIXES, read_model
from tidygym.assets.loaders.shapenet import (
    SHAPENET_FRONT_DIRECTIONS,
    compute_shapenet_scale,
    parse_shapenet_path,
)
from tidygym.assets.loaders.up_axis import check_z_up
from tidygym.errors import InputError
from tidygym.geometry import Array, make_transform
from tidygym.mesh import Mesh, MeshSource, compute_face_normals

MeshRole = Literal["furniture", "object"]
# Minimum, maximum and typical length of the longest side, in metres.
_SIZE_LIMITS: dict[MeshRole, tuple[float, float, float]] = {
    "furniture": (0.15, 8.0, 1.3),
    "object": (0.008, 1.0, 0.15),
}
_MAX_COORDINATE = 1000
"""Metres from the origin. Beyond this, float32 resolution is coarser than 0.1 mm."""
_MAX_WORK_SURFACE_HEIGHT = 1.15
"""Metres: a bar table. A surface up to this height may have any depth."""
_MAX_SIDE_PROFILE_AREA = 1.65
"""Square metres: the height of a higher surface times the furniture's depth. A large wardrobe has 2.4 × 0.65."""
_MIN_UNREACHABLE_AREA_FRACTION = 0.75
"""Of the footprint. A smaller surface beyond both limits is a headboard or a desk's shelf."""
_Z_UP_FROM_FILE = {
    "z": np.eye(4),
    "y": make_transform(roll=math.pi / 2).round(),
    "x": make_transform(pitch=-math.pi / 2).round(),
}


def load_model(path: str | Path, options: MeshOptions | None = None, role: MeshRole = "furniture") -> Model:
    """Return the model in `path`, keeping its origin. That of a mesh file has one part, with no collision element."""
    path, options = Path(path), options or MeshOptions()
    if path.suffix.lower() not in MODEL_SUFFIXES:
        return Model((RigidPart((Geometry(load_mesh(path, options, role)),)),))
    model, rotation = read_model(path), _Z_UP_FROM_FILE[options.up or "z"]
    if role == "furniture" and not model.parts[0].visuals:
        raise InputError(f"{path} has no fixed base: joint {model.joints[0].name!r} moves its first link")
    size = _measure_size(path, model.merge_parts().build_mesh().apply_transform(rotation).vertices)
    scale = options.height / size[2] if options.height else METRES_PER_UNIT[options.units or "m"]
    _check_size(path, size, scale, role, has_explicit_height=bool(options.height))
    model = model.apply_transform(rotation, scale)
    if role == "furniture":
        _check_joint_travel(path, model)
    return model


def _check_joint_travel(path: Path, model: Model) -> None:
    """Raise `InputError` if a prismatic joint of `model`, in metres, travels farther than any furniture is long."""
    max_travel = _SIZE_LIMITS["furniture"][1]
    for joint in model.joints:
        if joint.type == "prismatic" and (travel := np.abs(joint.limits).max()) > max_travel:
            raise InputError(
                f"{path}: the prismatic joint {joint.name!r} has a limit of {travel:g} m; the maximum is "
                f"{max_travel:g} m, so give its limits in the model's length unit"
            )


def _measure_size(path: Path, vertices: Array) -> Array:
    size = np.array([np.ptp(column) for column in vertices.T], float)
    if np.sort(size)[1] <= 0 or size[2] <= 1e-6 * size.max():
        raise InputError(f"{path} has zero height: all of its faces are coplanar")
    return size


def load_mesh(path: str | Path, options: MeshOptions | None = None, role: MeshRole = "furniture") -> Mesh:
    """Return the mesh in `path`, keeping its origin. For a y-up file, (x, y, z) becomes (x, -z, y)."""
    path, options = Path(path), options or MeshOptions()
    if path.suffix.lower() in MODEL_SUFFIXES:
        return load_model(path, options, role).merge_parts().build_mesh()
    triangles = read_triangles(path)
    up_axis, scale = read_axis_and_scale(path)
    shapenet_ids = parse_shapenet_path(path)
    up_axis = options.up or ("y" if shapenet_ids else up_axis)
    vertices = triangles.vertices @ _Z_UP_FROM_FILE[up_axis or "z"][:3, :3].T
    size = _measure_size(path, vertices)
    if options.height:
        scale = options.height / size[2]
    elif options.units:
        scale = METRES_PER_UNIT[options.units]
    elif shapenet_ids:
        scale = compute_shapenet_scale(path, *shapenet_ids, size)
    _check_size(path, size, scale, role, has_explicit_height=bool(options.height))
    if np.abs(vertices).max() * scale > _MAX_COORDINATE:
        raise InputError(
            f"{path} has vertices over {_MAX_COORDINATE:,} m from its origin; export it closer to the origin"
        )
    front_direction = SHAPENET_FRONT_DIRECTIONS[path.name] if shapenet_ids and up_axis == "y" else None
    source = MeshSource(
        path.name, _Z_UP_FROM_FILE[up_axis or "z"] * (scale, scale, scale, 1), front_direction
    )
    mesh = create_mesh(replace(triangles, vertices=vertices * scale), source)
    if not up_axis:
        check_z_up(path, mesh, is_furniture=role == "furniture")
    if role == "furniture" and scale == 1 and not (options.units or options.height):
        _check_not_in_feet(path, mesh)
    return mesh


def _check_not_in_feet(path: Path, mesh: Mesh) -> None:
    """Reject furniture with a level surface too high and too deep to use: it is probably drawn in feet."""
    low, high = mesh.bounds
    size = high - low
    if size[2] <= _MAX_WORK_SURFACE_HEIGHT or size[2] * size[:2].min() <= _MAX_SIDE_PROFILE_AREA:
        return
    import shapely  # slow import, not needed for procedural scenes

    footprint = shapely.oriented_envelope(shapely.linestrings(mesh.vertices[:, :2].astype(float)).convex_hull)
    depth = np.linalg.norm(np.diff(shapely.get_coordinates(footprint), axis=0), axis=1).min()
    triangles = mesh.triangles
    heights = triangles[:, :, 2].min(axis=1) - low[2]
    is_unreachable = (heights > _MAX_WORK_SURFACE_HEIGHT) & (heights * depth > _MAX_SIDE_PROFILE_AREA)
    projected_area = np.abs(compute_face_normals(triangles[is_unreachable])[:, 2]).sum() / 2
    if projected_area > _MIN_UNREACHABLE_AREA_FRACTION * footprint.area:
        raise InputError(
            f"{path} would measure {_format_size(size)}, which is implausibly large for furniture. It is probably "
            f"in feet (--units ft), which gives {_format_size(size * METRES_PER_UNIT['ft'])}; --units m keeps its size."
        )


def _format_size(size: Array) -> str:
    return f"{' × '.join(f'{side:.3g}' for side in size)} m"


def _check_size(path: Path, size: Array, scale: float, role: MeshRole, has_explicit_height: bool) -> None:
    min_length, max_length, typical_length = _SIZE_LIMITS[role]
    if min_length <= size.max() * scale <= max_length:
        return
    plausible_units = [
        unit for unit, metres in METRES_PER_UNIT.items() if min_length <= size.max() * metres <= max_length
    ]
    plausible_units.sort(
        key=lambda unit: (
            abs(math.log(size.max() * METRES_PER_UNIT[unit] / typical_length)) + 0.5 * (unit in ("in", "ft"))
        )
    )
    unit_names = {"m": "metres", "cm": "centimetres", "mm": "millimetres", "in": "inches", "ft": "feet"}
    if has_explicit_height:
        suggestion = "Check --height, and the axis that it applies to (--up y or --up z)"
    elif plausible_units:
        unit = plausible_units[0]
        suggestion = (
            f"It is probably in {unit_names[unit]} (--units {unit}); --height METRES sets the size explicitly"
        )
    else:
        suggestion = "No supported unit gives a valid size; --height METRES sets the size explicitly"
    raise InputError(
        f"{path} would measure {_format_size(size * scale)}, but the longest side of "
        f"{'furniture' if role == 'furniture' else 'an object'} must be {min_length} to {max_length} m. {suggestion}."
    )
