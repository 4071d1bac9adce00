"""`tidygym record`."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tidygym.cli.cells import CellArgs
from tidygym.cli.report import Report, show_progress
from tidygym.errors import check_integer


@dataclass(frozen=True, kw_only=True)
class Args(CellArgs):
    """Record frames from a cell's camera to a directory. Opens no robot port."""

    out: Path
    """Output directory, empty or new."""
    frames: int = 1

    @property
    def output_directory(self) -> Path | None:
        return self.out


def run(args: Args) -> Report:
    from tidygym.sim2real.cameras import open_cell_camera
    from tidygym.sim2real.cameras.recording import Recorder

    check_integer("frames", args.frames, 1, 1_000_000)
    cell_file = args.read_cell_file()
    with (
        open_cell_camera(cell_file, cell_file.find_calibration()) as camera,
        closing(Recorder(camera, args.out)) as recorder,
        show_progress("Frames", args.frames) as update_progress,
    ):
        for _ in range(args.frames):
            recorder.capture()
            update_progress(recorder.frame_count)
    return Report({"frames": args.frames, "out": str(args.out)}, [], notes=[f"Recording: {args.out}"])
