"""Imports PyBullet with stderr redirected, to suppress the banner that it prints."""

import os
from pathlib import Path

from tidygym.io.files import redirect_descriptor

with Path(os.devnull).open("wb") as _devnull, redirect_descriptor(2, target_descriptor=_devnull.fileno()):
    import pybullet

__all__ = ["pybullet"]
