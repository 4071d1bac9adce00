"""Read a URDF, MJCF or SDF file, selected by its root element."""

from pathlib import Path

import numpy as np

from tidygym.assets.loaders.model_description import Model
from tidygym.assets.loaders.model_xml import read_xml
from tidygym.errors import InputError, wrap_parse_errors

MODEL_SUFFIXES = (".urdf", ".sdf", ".mjcf", ".xml")


def read_model(path: Path) -> Model:
    """Return the model in `path`, in the file's axes and unit."""
    root = read_xml(path)
    # Each reader imports its parser, which takes up to half a second.
    match root.tag:
        case "robot":
            from tidygym.assets.loaders.urdf_files import read_urdf as read_root
        case "mujoco":
            from tidygym.assets.loaders.mjcf_files import read_mjcf as read_root
        case "sdf":
            from tidygym.assets.loaders.sdf_files import read_sdf as read_root
        case _:
            raise InputError(
                f"{path} has the root element <{root.tag}>; a model has <robot>, <mujoco> or <sdf>"
            )
    with wrap_parse_errors(path), np.errstate(all="ignore"):
        return read_root(path, root)
