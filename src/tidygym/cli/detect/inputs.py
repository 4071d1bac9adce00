"""Options and helpers shared by the detect commands."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from tidygym.cli.report import CommandArgs, Report
from tidygym.errors import InputError

if TYPE_CHECKING:
    from tidygym.camera import Frame
    from tidygym.io.calibration import Calibration
    from tidygym.perception.depth_files import DepthScale
    from tidygym.perception.photo_files import FrameFiles


@dataclass(frozen=True, kw_only=True)
class FrameArgs(CommandArgs):
    intrinsics: tuple[float, float, float, float] | None = None
    """FX FY CX CY in pixels."""
    camera: Path | None = None
    """Camera file: tidygym format (with an optional pose), ROS camera_info, OpenCV, BOP, Open3D or a 3 × 3 matrix."""
    depth_scale: float | None = None
    """Depth units per metre. Default: the camera file's value, else 1000 for integers and 1 for floats."""
    depth_encoding: Literal["linear", "kinect_raw", "sunrgbd"] | None = None
    """Meaning of the depth image's values. Default: determined from the values."""
    z_buffer: tuple[float, float] | None = None
    """The depth image is an OpenGL z-buffer with these NEAR and FAR clip planes, in metres."""
    image_type: Literal["raw", "rectified"] | None = None
    """Whether the images still have the camera file's lens distortion. Default: raw, unless ROS's P differs from K."""

    def load_calibration(self, image_path: Path) -> Calibration | None:
        from tidygym.io.calibration import Calibration
        from tidygym.io.camera_files import read_calibration

        if self.camera:
            is_rectified = self.image_type == "rectified" if self.image_type else None
            calibration = read_calibration(self.camera, image_path.stem, is_rectified)
            if self.intrinsics:
                calibration = replace(calibration, pinhole=self.intrinsics, size=None, raw_calibration=None)
        elif self.intrinsics:
            calibration = Calibration(self.intrinsics)
        elif self.depth_encoding or self.z_buffer:
            raise InputError("--depth-encoding and --z-buffer need --intrinsics FX FY CX CY or --camera FILE")
        else:
            return None
        if self.depth_encoding or self.z_buffer:
            return replace(calibration, depth_encoding=self.depth_encoding, z_buffer=self.z_buffer)
        return calibration

    def load_frame(self, rgb_path: Path, depth_path: Path | None) -> Frame:
        return self.load_frame_files(rgb_path, depth_path).frame

    def load_frame_files(
        self, rgb_path: Path, depth_path: Path | None, require_intrinsics: bool = True
    ) -> FrameFiles:
        """Read a frame. With `require_intrinsics`, raise `InputError` for a depth image that has no intrinsics."""
        from tidygym.perception.photo_files import read_frame_files

        calibration = self.load_calibration(rgb_path)
        if depth_path and require_intrinsics and calibration is None:
            raise InputError("depth needs intrinsics: give --intrinsics FX FY CX CY or --camera FILE")
        return read_frame_files(rgb_path, depth_path, calibration, self.depth_scale)


@dataclass(frozen=True, kw_only=True)
class DetectArgs(FrameArgs):
    out: Path | None = None
    """Output image path. Default: named after the input, in the working directory, or no image with --json."""
    image_suffix: ClassVar[str]

    @property
    def output_files(self) -> dict[str, Path | None]:
        primary_input = next(getattr(self, name) for name in ("file", "rgb", "before") if hasattr(self, name))
        return {
            "out": self.out or (None if self.json else Path(f"{primary_input.stem}-{self.image_suffix}.png"))
        }

    def attach_image(self, report: Report, draw_image: Callable[[], Any]) -> Report:
        """Save the result of `draw_image` if an image is requested, and return `report` with the image path."""
        from tidygym.render.overlay import save_image

        if path := self.output_files["out"]:
            save_image(path, draw_image())
        notes = [*report.notes, *[f"Image: {path}"] * bool(path)]
        return replace(report, data=report.data | {"picture": path and str(path)}, notes=notes)


def attach_depth_scale(report: Report, scale: DepthScale | None) -> Report:
    """Return `report` with the depth scale and the resulting distance, from which a wrong scale is apparent."""
    if scale is None:
        return report
    data = {"depth_scale": scale.units_per_metre, "median_distance": round(scale.median_distance, 3)}
    note = (
        f"Depth was read at {scale.units_per_metre:g} units per metre, which gives a median distance of "
        f"{scale.median_distance:.2f} m. If that is wrong, set --depth-scale."
    )
    return replace(report, data=report.data | data, notes=[*report.notes, note])


def serialize_box(box: Any) -> list[float]:
    return [round(float(value), 2) for value in box]


def format_box(box: Any) -> str:
    return ", ".join(f"{value:.0f}" for value in box)
