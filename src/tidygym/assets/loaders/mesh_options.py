"""Options for loading mesh files. The CLI imports this module, so it must have no slow imports."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from tidygym.errors import InputError, check_choice

LengthUnit = Literal["m", "cm", "mm", "in", "ft"]
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}


@dataclass(frozen=True)
class MeshOptions:
    """Overrides for metadata that a mesh file omits or declares incorrectly."""

    up: Literal["y", "z"] | None = None
    """Up axis of the mesh. Defaults to the axis that the file declares, or else z."""
    units: LengthUnit | None = None
    """Length unit of the mesh. Defaults to the unit that the file declares, or else metres."""
    height: float | None = None
    """Scale the mesh about its origin to this height, in metres."""

    def __post_init__(self) -> None:
        check_choice("up axis", self.up, ("y", "z", None))
        check_choice("units", self.units, (*METRES_PER_UNIT, None))
        if self.height is not None and not (isinstance(self.height, Real) and 0 < self.height < math.inf):
            raise InputError(f"height must be a positive number of metres, not {self.height!r}")
