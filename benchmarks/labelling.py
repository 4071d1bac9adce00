"""Accuracy of the labelling tools: `python benchmarks/labelling.py [REAL_FRAME_DIRECTORY]`."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from clicking import remove_camera_pose, simulate_box_clicks, simulate_point_pairs, simulate_recording

from tidygym.camera import Frame
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.errors import InputError
from tidygym.geometry import Box, invert_transform, transform_points
from tidygym.io.camera_files import read_calibration
from tidygym.io.documents import read_document
from tidygym.perception.scan_files import read_depth
from tidygym.sim2real.labelling import clicks, poses
from tidygym.sim2real.labelling.pose_propagation import propagate_poses

SEED = 100_000


def compute_click_iou(frame: Frame, box: Box, is_top: bool, margin: float, rng: np.random.Generator) -> float:
    """Return the IoU of `box` with the box fitted to simulated clicks, each with one pixel of noise."""
    camera_position = frame.world_from_camera[:3, 3]
    rays = simulate_box_clicks(frame, box, 6 - is_top, margin) - camera_position
    rays += rng.normal(0, 1 / frame.intrinsics.fx, rays.shape) * np.linalg.norm(rays, axis=1, keepdims=True)
    try:
        return box.compute_iou(
            clicks.fit_box_to_clicks(
                [clicks.pick_point(frame, camera_position, ray) for ray in rays], 0.5 if is_top else None
            )
        )
    except InputError:
        return 0.0


def is_in_view(frame: Frame, box: Box, is_top: bool) -> bool:
    corners = box.compute_corners()[:: 2 if is_top else 1]
    pixels = frame.intrinsics.project_points(
        transform_points(invert_transform(frame.world_from_camera), corners)
    )
    return bool(((pixels >= 0) & (pixels < frame.depth.shape[::-1])).all())


def measure_storage_labels(real_data_directory: Path | None) -> None:
    source, rng, ious = Source(Settings("storage", SEED, "test", kind="paper")), np.random.default_rng(0), []
    for sample in (source[index][0] for index in range(80)):
        for volume in sample.volumes:
            if (
                volume.visible > 0.6
                and abs(volume.box.size[2] - 0.5) > 1e-3
                and is_in_view(sample.frame, volume.box, False)
            ):
                ious.append(compute_click_iou(sample.frame, volume.box, False, 0.03, rng))
    print(f"{len(ious)} simulated shelves: IoU mean {np.mean(ious):.3f}, median {np.median(ious):.3f}")
    for path in sorted(real_data_directory.glob("*/truth.json")) if real_data_directory else ():
        calibration, depth = read_calibration(path), read_depth(path.with_name("depth.png"))
        frame = Frame(
            np.empty(0), depth, calibration.get_intrinsics(*depth.shape[::-1]), calibration.world_from_camera
        )
        for volume in read_document(path)["volumes"]:
            box, is_top = Box.from_json(volume), volume["kind"] == "top"
            visibility = "wholly" if is_in_view(frame, box, is_top) else "partly"
            print(
                f"{path.parent.name} {volume['kind']}, {visibility} in view: "
                f"{compute_click_iou(frame, box, is_top, 0.08, rng):.2f}"
            )


def measure_pose_propagation(seed: int, split: str = "test", frame_count: int = 100) -> None:
    samples = simulate_recording(seed, frame_count, ("box", "mug", "hammer", "bottle"), split)
    rng = np.random.default_rng(0)
    first, items, object_poses = samples[0], {}, {}
    for index, instance in enumerate(first.objects):
        items[instance.id] = item = poses.LabelTarget(
            instance.model, instance.category, first.models[instance.model]
        )
        object_poses[item] = poses.refine_pose(
            first.frame, item, poses.fit_pose_to_pairs(*simulate_point_pairs(first, index, rng)), np.eye(4)[2]
        )
    start = time.process_time()
    cameras, object_poses = propagate_poses(
        list(map(remove_camera_pose, samples)), 0, first.frame.world_from_camera, object_poses
    )
    labels = [
        (sample, poses.render_labels(replace(sample.frame, world_from_camera=pose), 0, object_poses))
        for sample, pose in zip(samples, cameras, strict=True)
        if pose is not None
    ]
    print(f"seed {seed}: {len(labels)} of {frame_count} frames in {time.process_time() - start:.0f} s")
    for index, item in items.items():
        rows = []
        for sample, label in labels:
            expected, actual = (
                next((instance for instance in s.objects if instance.id == index), None)
                for s in (sample, label)
            )
            if expected and actual:
                error = invert_transform(expected.camera_from_model) @ actual.camera_from_model
                cosine = error[2, 2] if item.category == "bottle" else (np.trace(error[:3, :3]) - 1) / 2
                expected_mask, actual_mask = sample.instances == index, label.instances == index
                rows.append(
                    (
                        1000 * np.linalg.norm(error[:3, 3]),
                        np.degrees(np.arccos(min(cosine, 1))),
                        (expected_mask & actual_mask).sum() / (expected_mask | actual_mask).sum(),
                    )
                )
        (mm, degrees, iou), max_errors = np.mean(rows, axis=0), np.max(rows, axis=0)
        print(
            f"  {item.category}: {mm:.1f} mm (worst {max_errors[0]:.1f}), {degrees:.1f}° (worst "
            f"{max_errors[1]:.1f}), mask IoU {iou:.3f}"
        )


if __name__ == "__main__":
    measure_storage_labels(Path(sys.argv[1]) if sys.argv[1:] else None)
    for offset in range(3):
        measure_pose_propagation(SEED + offset)
