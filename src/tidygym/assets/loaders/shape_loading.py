"""Load one file of a mesh library as a `Shape`."""

import logging
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from tidygym.assets.loaders.manifest import ManifestEntry
from tidygym.assets.loaders.mesh_files import MeshRole, load_model
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.shape import Shape

NON_STORAGE_CATEGORIES = ("chair", "sofa", "lamp", "plant", "bed")
_logger = logging.getLogger(__name__)


@lru_cache(maxsize=256)
def load_shape_cached(
    path: Path,
    mtime_ns: int,
    name: str,
    category: str,
    role: MeshRole,
    options: MeshOptions,
    entry: ManifestEntry,
) -> Shape:
    """Return the shape `name` in `path`. `mtime_ns` is only a cache key, so that a changed file is loaded again."""
    # These modules import SciPy, which procedural scenes do not need at start-up.
    from tidygym.assets.loaders.furniture_conversion import create_furniture_shape
    from tidygym.assets.loaders.object_conversion import create_object_shape

    model = load_model(path, options, role)
    if role == "object":
        if model.joints:
            _logger.warning("%s is an object, so its %d movable joints are fixed", path, len(model.joints))
        shape = create_object_shape(name, category, model.merge_parts())
        shape = replace(shape, mass=entry.mass or shape.mass)
    else:
        shape = create_furniture_shape(
            name,
            category,
            model,
            has_storage=category not in NON_STORAGE_CATEGORIES,
        )
    mesh = replace(shape.mesh, source=shape.mesh.source and replace(shape.mesh.source, file_name=name))
    return replace(shape, build_mesh=lambda: mesh, class_name=entry.class_name or "", class_id=entry.class_id)
