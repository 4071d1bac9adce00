"""ShapeNetCore's directory layout, and metric sizes for its normalised models."""

import hashlib
import re
from pathlib import Path

from tidygym.errors import InputError
from tidygym.geometry import Array

# Synset id -> category, and the range of heights (m) to which its normalised models are scaled.
# For knives, the range applies to the length.
SYNSETS = {
    "02871439": ("bookshelf", 0.9, 2.0),
    "02933112": ("cabinet", 0.6, 1.5),
    "03337140": ("cabinet", 0.6, 1.3),
    "04379243": ("table", 0.6, 0.8),
    "03001627": ("chair", 0.75, 1.05),
    "04256520": ("sofa", 0.7, 0.95),
    "03636649": ("lamp", 0.5, 1.6),
    "03991062": ("plant", 0.3, 0.9),
    "02818832": ("bed", 0.7, 1.1),
    "02876657": ("bottle", 0.14, 0.26),
    "02880940": ("bowl", 0.045, 0.08),
    "03797390": ("mug", 0.07, 0.11),
    "03593526": ("jar", 0.08, 0.18),
    "02946921": ("jar", 0.08, 0.13),
    "03624134": ("knife", 0.18, 0.3),
}
SHAPENET_MODEL_PATHS = ("model.obj", "models/model_normalized.obj")
SHAPENET_FRONT_DIRECTIONS = {"model.obj": (1.0, 0.0, 0.0), "model_normalized.obj": (0.0, 0.0, -1.0)}
"""By file name: both versions have y up, but v1 models face +x and v2 models face -z."""


def parse_shapenet_path(path: Path) -> tuple[str, str] | None:
    """Return the synset id and model id if `path` matches the ShapeNetCore v1 or v2 layout."""
    match = re.search(r"/(\d{8})/([^/]+)/(model|models/model_normalized)\.obj$", path.absolute().as_posix())
    return (match[1], match[2]) if match else None


def compute_shapenet_scale(path: Path, synset: str, model_id: str, size: Array) -> float:
    """Return the factor that converts a model of `size` (3,) to metres. It is deterministic in `model_id`."""
    if synset not in SYNSETS:
        raise InputError(f"{path}: no height range is defined for ShapeNet synset {synset}; specify `height`")
    category, min_height, max_height = SYNSETS[synset]
    fraction = hashlib.sha256(model_id.encode()).digest()[0] / 255
    return float(
        (min_height + fraction * (max_height - min_height)) / (size.max() if category == "knife" else size[2])
    )
