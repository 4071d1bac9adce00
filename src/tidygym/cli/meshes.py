"""Options shared by the commands that take user meshes."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.cli.report import CommandArgs


@dataclass(frozen=True, kw_only=True)
class MeshArgs(CommandArgs):
    furniture: Path | None = None
    """Furniture mesh file, mesh directory or ShapeNet root. Default: procedural furniture."""
    objects: Path | None = None
    """Object mesh file, mesh directory or ShapeNet root. Default: procedural objects."""
    mesh: MeshOptions = MeshOptions()

    def get_mesh_options(self) -> dict[str, Any]:
        """Return the mesh arguments for `gym.make`, with absolute paths."""
        paths = {"furniture": self.furniture, "objects": self.objects}
        return {name: path and str(path.expanduser().absolute()) for name, path in paths.items()} | asdict(
            self.mesh
        )
