"""`tidygym detect poses`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tyro.conf import Positional

from tidygym.assets.loaders.mesh_options import LengthUnit, MeshOptions
from tidygym.cli.detect.inputs import DetectArgs, attach_depth_scale
from tidygym.cli.report import Report
from tidygym.errors import InputError, check_range

if TYPE_CHECKING:
    from tidygym.perception.photo_files import FrameFiles
    from tidygym.perception.poses import PoseEstimate
    from tidygym.perception.poses.model import ObjectModel


@dataclass(frozen=True)
class Args(DetectArgs):
    """Estimate the 6DoF pose of an object with a known mesh. Without --mask or --box, try every detection."""

    rgb: Positional[Path]
    depth: Path
    mesh: Path
    mask: Path | None = None
    """Mask of the object: an image, whose alpha channel is used if it has transparency, or an NPY or NPZ array."""
    box: tuple[float, float, float, float] | None = None
    """Bounding box of the object as X0 Y0 X1 Y1, in pixels."""
    up: Literal["y", "z"] | None = None
    """Up axis of the mesh, if the file does not specify it. A y-up mesh is rotated to z-up first."""
    units: LengthUnit | None = None
    """Length unit of the mesh, if the file does not specify it. BOP models are in mm."""
    height: float | None = None
    """Scale the mesh to this height in metres."""
    min_score: float | None = None
    """Score threshold from 0 to 1. Default: 0.2."""
    csv: Path | None = None
    """Append the pose to this file in BOP CSV format."""
    ids: tuple[int, int, int] = (0, 0, 1)
    """Scene, image and object ids for --csv."""

    image_suffix = "poses"

    @property
    def output_files(self) -> dict[str, Path | None]:
        return super().output_files | {"csv": self.csv}


def run(args: Args) -> Report:
    from tidygym.assets.loaders.mesh_files import load_mesh
    from tidygym.evaluation.perception.poses import BopResult, append_bop_csv, read_bop_csv
    from tidygym.perception.poses.model import ObjectModel
    from tidygym.render.detection_overlays import draw_poses

    if args.csv:
        if args.csv.suffix.lower() != ".csv":
            raise InputError(f"--csv must have the suffix .csv, got {args.csv}")
        read_bop_csv(args.csv)  # reject another kind of file before the work starts
    files = args.load_frame_files(args.rgb, args.depth)
    mesh = load_mesh(args.mesh, MeshOptions(args.up, args.units, args.height), "object")
    pose = _find_best_pose(args, files, ObjectModel.from_mesh(mesh))
    poses = [pose] if pose else []
    data = [
        {
            "camera_from_model": pose.camera_from_model.tolist(),
            "score": pose.score,
            "symmetries": len(pose.symmetries),
        }
        for pose in poses
    ]
    rows = [[f"{value:.4f}" for value in row] for pose in poses for row in pose.camera_from_model]
    notes = [
        f"camera_from_model in metres, with a score of {pose.score:.2f}."
        if pose
        else "No detected object matches the mesh. Give --mask or --box, and check the mesh's --units."
    ]
    if args.csv:
        results = [BopResult(*args.ids, pose.score, pose.camera_from_model) for pose in poses]
        notes.append(append_bop_csv(args.csv, results))
    return args.attach_image(
        attach_depth_scale(Report({"poses": data}, rows, notes=notes), files.depth_scale),
        lambda: draw_poses(files.frame, [mesh] * len(poses), [pose.camera_from_model for pose in poses]),
    )


def _find_best_pose(args: Args, files: FrameFiles, model: ObjectModel) -> PoseEstimate | None:
    """Return the best pose over the search regions. Raise `InputError` if a given region does not match `model`."""
    from tidygym.perception.poses import MIN_SCORE, estimate_pose, select_best_pose

    min_score = MIN_SCORE if args.min_score is None else args.min_score
    check_range("min_score", min_score, 0, 1)
    candidates = [estimate_pose(files.frame, model, **region) for region in _get_search_regions(args, files)]
    if len(candidates) == 1 and (args.mask or args.box) and candidates[0].score >= min_score:
        return candidates[0]
    pose = select_best_pose(candidates, min_score)
    if pose is None and (args.mask or args.box):
        raise InputError(
            f"no pose of {args.mesh} fits the given {'--mask' if args.mask else '--box'}: the best score is "
            f"{max(pose.score * pose.visible_fraction for pose in candidates):.3f}, and --min-score is {min_score:g}. "
            f"Check the region, the mesh's --units (its diameter is {model.diameter:.3f} m) and --depth-scale"
        )
    return pose


def _get_search_regions(args: Args, files: FrameFiles) -> list[dict[str, Any]]:
    """Return the `mask` and `box` arguments of `estimate_pose`, in the undistorted frame."""
    from tidygym.perception.mask_files import read_masks
    from tidygym.perception.objects import detect_objects
    from tidygym.perception.poses.observation import MIN_POINTS

    frame, lens = files.frame, files.lens
    box = lens.undistort_box(args.box) if args.box else None
    if args.mask:
        masks = read_masks(args.mask)
        if masks[0].shape != frame.depth.shape:
            raise InputError(
                f"the mask has shape {masks[0].shape}, but the depth image has {frame.depth.shape}"
            )
        foreground, *masks = map(lens.undistort_image, masks)
        regions = [{"mask": foreground, "box": box}]
    elif args.box:
        return [{"box": box}]
    else:
        detections = detect_objects(frame)
        regions, masks = [], [detections.instances == detection.id for detection in detections.objects]
    return regions + [{"mask": mask} for mask in masks if (frame.depth[mask] > 0).sum() > 4 * MIN_POINTS]
