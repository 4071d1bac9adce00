"""`tidygym label poses`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.cli.pages import PageArgs, run_labelling_session
from tidygym.cli.report import Report
from tidygym.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Args(PageArgs):
    """Register models in one frame by point correspondences, and propagate the poses by ArUco markers."""

    recording: Positional[Path]
    models: tuple[Path, ...]
    """One mesh file per object. A category in the file name, as in mug-2.ply, sets the class."""
    out: Path
    """Output directory: empty, new, or containing earlier labels of this recording."""
    mesh: MeshOptions = MeshOptions()

    @property
    def output_directory(self) -> Path | None:
        return self.out


def run(args: Args) -> Report:
    from tidygym.sim2real.cameras.recording import Recording
    from tidygym.sim2real.labelling.poses import LabelTarget

    frames = Recording(args.recording)
    object_models = [LabelTarget.from_file(path, args.mesh) for path in args.models]
    if not object_models or len({path.stem for path in args.models}) < len(object_models):
        raise InputError("--models requires at least one file, and the file names must be unique")
    with args.open_page(str(args.recording)) as page:
        from tidygym.browser.poses import PosesPage

        return run_labelling_session(
            page, args.out, "tabletop", frames, lambda store: PosesPage(page, object_models, store)
        )
