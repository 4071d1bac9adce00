"""`tidygym annotate`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.cli.report import CommandArgs, Report, format_box_columns


@dataclass(frozen=True)
class Args(CommandArgs):
    """Compute the storage volumes and joints of furniture, in metres, with z up and the file's origin."""

    file: Positional[Path]
    """An OBJ, STL, OFF, PLY, GLB, DAE, URDF, MJCF or SDF file."""
    out: Path | None = None
    """Output image path. Default: NAME-volumes.png in the working directory, or no image with --json."""
    mesh: MeshOptions = MeshOptions()

    @property
    def output_files(self) -> dict[str, Path | None]:
        return {"out": self.out or (None if self.json else Path(f"{self.file.stem}-volumes.png"))}


def run(args: Args) -> Report:
    from tidygym.assets.loaders.mesh_files import load_model
    from tidygym.assets.loaders.model_annotation import annotate_model

    model = load_model(args.file, args.mesh)
    annotation = annotate_model(model)
    mesh = annotation.model.merge_parts().build_mesh()
    volumes = [volume for part in annotation.parts for volume in part.volumes]
    access_joints = [names for part in annotation.parts for names in part.access_joints]
    joints = [
        {"name": joint.name, "type": joint.type, "limits": list(joint.limits), "closed_position": position}
        for joint, position in zip(model.joints, annotation.model.joint_offsets, strict=True)
    ]
    size_x, size_y, height = mesh.bounds[1] - mesh.bounds[0]
    notes = [
        f"{len(volumes)} storage volumes. The front faces {math.degrees(annotation.front_yaw):.0f}° from +x.",
        *map(_format_joint, joints),
        f"The mesh measures {size_x:.2f} × {size_y:.2f} m and is {height:.2f} m high; if not, specify --up or --units.",
    ]
    image_path = args.output_files["out"]
    if image_path:
        from tidygym.render.detection_overlays import render_annotated_mesh
        from tidygym.render.overlay import save_image

        save_image(image_path, render_annotated_mesh(mesh, volumes, annotation.front_yaw))
        notes.append(f"Image: {image_path}")
    entries = list(zip(volumes, access_joints, strict=True))
    data = {
        "volumes": [box.to_json() | {"access_joints": list(names)} for box, names in entries],
        "joints": joints,
        "front": annotation.front_yaw,
        "bounds": mesh.bounds.tolist(),
        "picture": image_path and str(image_path),
    }
    header = ("", "centre (m)", "size (m)", "yaw", "opened by")[: 4 + bool(joints)]
    rows = [
        (str(i), *format_box_columns(box), ", ".join(names))[: len(header)]
        for i, (box, names) in enumerate(entries)
    ]
    return Report(data, rows, header, notes)


def _format_joint(joint: dict[str, Any]) -> str:
    (low, high), unit = joint["limits"], "m" if joint["type"] == "prismatic" else "rad"
    return (
        f"Joint {joint['name']}: {joint['type']}, from {low:.3g} to {high:.3g} {unit}, "
        f"closed at {joint['closed_position']:.3g}."
    )
