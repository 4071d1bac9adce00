"""Options shared by the commands that take a cell file."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from tidygym.cli.report import CommandArgs

if TYPE_CHECKING:
    from tidygym.io.cell_file import CellFile


@dataclass(frozen=True, kw_only=True)
class CellArgs(CommandArgs):
    cell: Positional[Path]
    """Path of the cell file. examples/cells has one per robot."""
    camera: str | None = None
    """Name of a camera in the cell file. Default: the first."""

    def read_cell_file(self) -> CellFile:
        from tidygym.io.cell_file import CellFile

        cell_file = CellFile.from_path(self.cell, self.camera)
        if ":" in cell_file.contents.robot.driver:
            sys.path.append(str(self.cell.parent))
        return cell_file
