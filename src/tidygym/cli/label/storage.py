"""`tidygym label storage`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from tidygym.cli.detect.inputs import FrameArgs
from tidygym.cli.pages import PageArgs, run_labelling_session
from tidygym.cli.report import Report
from tidygym.errors import InputError, check_range

if TYPE_CHECKING:
    from tidygym.camera import Frame


@dataclass(frozen=True, kw_only=True)
class Args(FrameArgs, PageArgs):
    """Label storage volumes with six clicks each, or by accepting and adjusting detections."""

    frames: Positional[Path]
    """A recording, or one depth image."""
    out: Path
    """Output directory: empty, new, or containing earlier labels of these frames."""
    rgb: Path | None = None
    """Colour image that matches the depth image."""

    @property
    def output_directory(self) -> Path | None:
        return self.out


def run(args: Args) -> Report:
    frames = _load_frames(args)
    with args.open_page(str(args.frames)) as page:
        from tidygym.browser.storage import StoragePage

        return run_labelling_session(
            page, args.out, "storage", frames, lambda store: StoragePage(page, store)
        )


def _load_frames(args: Args) -> Sequence[Frame]:
    import numpy as np

    from tidygym.perception.scan_files import read_depth

    if args.frames.is_dir():
        return _open_recording(args)
    if args.rgb:
        return [args.load_frame(args.rgb, args.frames)]
    depth = read_depth(args.frames, calibration := args.load_calibration(args.frames), args.depth_scale)
    if calibration is None:
        raise InputError("a depth image needs intrinsics: give --intrinsics FX FY CX CY or --camera FILE")
    return [calibration.create_frame(np.zeros((*depth.shape, 3), np.uint8), depth)]


def _open_recording(args: Args) -> Sequence[Frame]:
    """Open the recording with the camera options applied on top of its `camera.json`."""
    from tidygym.sim2real.cameras.recording import Recording

    if args.camera is None and (camera_path := args.frames / "camera.json").is_file():
        args = replace(args, camera=camera_path)
    calibration = args.load_calibration(args.frames)
    if calibration and args.depth_scale is not None:
        check_range("--depth-scale", args.depth_scale, 1e-6, 1e9)
        calibration = replace(calibration, units_per_metre=args.depth_scale)
    return Recording(args.frames, calibration)
