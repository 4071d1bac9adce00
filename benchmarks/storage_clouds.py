"""Storage detection in sparse, z-up point clouds of furniture meshes that the network was not trained on.

    python benchmarks/storage_clouds.py DIRECTORY [SCENES]

Scenes follow "Detection of Household Furniture Storage Space in Depth Images": one rescaled piece on a floor, half
of the time against a wall, with clutter that is scaled to its volumes. Every volume whose centre is in view is a
label, even if it is occluded. DIRECTORY has the meshes and a `truth.json`, a list of `file`, `up`, `volumes` and
`ignore`.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidygym.assets.catalog import Catalog
from tidygym.assets.loaders.annotation import annotate_mesh
from tidygym.assets.loaders.mesh_files import load_mesh
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.materials import Material, Rng
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.shelf_clutter import ClutterMeshSet
from tidygym.assets.volumes import MIN_SIDE, OPEN_TOP_HEIGHT, is_open_top
from tidygym.camera import Intrinsics
from tidygym.datasets.labelled_scans import LabelledScan
from tidygym.evaluation.perception.storage import score_storage
from tidygym.geometry import Array, Box, invert_transform, make_look_at_pose, make_transform, transform_points
from tidygym.mesh import Mesh
from tidygym.perception.scan import Scan
from tidygym.perception.storage import load_detector
from tidygym.render.renderer import Renderer
from tidygym.render.sensor import SENSORS

CONDITIONS = [(50_000, 0.0), (20_000, 0.0), (10_000, 0.0), (5_000, 0.0), (20_000, 0.01)]
"""Point counts, each with the standard deviation in metres of Gaussian noise. Zero selects the Kinect model."""
MAX_POINT_COUNT = 50_000


@dataclass(frozen=True, eq=False)
class Piece:
    """A z-up mesh that faces -y and stands on the origin."""

    mesh: Mesh
    volumes: list[Box]
    ignored_boxes: list[Box]

    @classmethod
    def from_mesh(cls, mesh: Mesh, volumes: list[Box], ignored_boxes: list[Box], front_yaw: float) -> Piece:
        rotation = make_transform(yaw=-np.pi / 2 - front_yaw)
        low, high = mesh.apply_transform(rotation).bounds
        pose = make_transform(-np.append((low + high)[:2] / 2, low[2])) @ rotation
        boxes = ([box.apply_transform(pose) for box in group] for group in (volumes, ignored_boxes))
        return cls(mesh.apply_transform(pose), *boxes)

    def rescale(self, scale: float) -> Piece:
        def rescale_box(box: Box) -> Box:
            height = OPEN_TOP_HEIGHT if is_open_top(box) else scale * box.size[2]
            center = np.append(scale * box.center[:2], scale * box.bottom_z + height / 2)
            return Box(center, np.append(scale * box.size[:2], height), box.yaw)

        volumes = [box for box in map(rescale_box, self.volumes) if box.size.min() >= MIN_SIDE]
        ignored_boxes = list(map(rescale_box, self.ignored_boxes))
        return Piece(self.mesh.apply_transform(np.eye(4), scale), volumes, ignored_boxes)


@dataclass(frozen=True, eq=False)
class CloudScene:
    """Shuffled points (N, 3) with and without a Kinect's noise, and labels, in a z-up frame at the camera."""

    kinect_points: Array
    exact_points: Array
    volumes: list[Box]
    ignored_boxes: list[Box]

    def create_scan(self, point_count: int, noise: float) -> LabelledScan:
        points = (self.exact_points if noise else self.kinect_points)[:point_count]
        points = points + np.random.default_rng(0).normal(0, noise, points.shape)
        labels = [(box, "storage") for box in self.volumes]
        return LabelledScan(Scan.from_point_cloud(points, is_z_up=True), labels, self.ignored_boxes)


def load_pieces(directory: Path) -> Iterator[Piece]:
    for entry in json.loads((directory / "truth.json").read_text()):
        mesh = load_mesh(directory / entry["file"], MeshOptions(entry["up"]))
        boxes = (list(map(Box.from_json, entry[key])) for key in ("volumes", "ignore"))
        yield Piece.from_mesh(mesh, *boxes, annotate_mesh(mesh).front_yaw)


def build_surroundings(piece: Piece, clutter: ClutterMeshSet, rng: Rng) -> list[Mesh]:
    """Return the meshes of a floor, an optional wall, and up to three objects in each volume."""
    builder, half_side, material = Builder(), rng.uniform(2, 5), Material(180, 180, 180)
    builder.add_aligned_box((-half_side, half_side), (-half_side, half_side), (-0.01, 0), material)
    if rng.random() < 0.5:
        wall_y = piece.mesh.bounds[1, 1] + 0.01
        builder.add_aligned_box((-half_side, half_side), (wall_y, wall_y + 0.01), (0, 3), material)
    instances = [np.empty((0, 9))]
    for box in piece.volumes:
        placed: list[tuple[Array, float]] = []
        for _ in range(rng.integers(4)):
            index = 0 if rng.random() < 0.5 else rng.integers(2, len(clutter.sizes))
            size = clutter.sizes[index] if index else np.array([1, 1, 0.6])
            size = size * (np.minimum(box.size, 0.5) / size).min() * rng.uniform(0.4, 0.9)
            offset = np.append(rng.uniform(-0.5, 0.5, 2) * (box.size - size)[:2], -box.size[2] / 2)
            position, radius = transform_points(box.pose, offset), size[:2].max() / 2
            if all(np.abs(position - other).max() > radius + other_radius for other, other_radius in placed):
                placed.append((position, radius))
                instances.append(np.array([(index, *position, *size, box.yaw, 0)]))
    clutter_mesh = clutter.build_mesh(np.concatenate(instances), rng)
    return [builder.build_mesh(), *[clutter_mesh] * bool(len(clutter_mesh.faces))]


def render_cloud_scene(piece: Piece, clutter: ClutterMeshSet, rng: Rng) -> CloudScene:
    piece = piece.rescale(rng.uniform(0.7, 1.4))
    low, high = piece.mesh.bounds
    position = np.array([rng.uniform(-3, 3), low[1] - rng.uniform(1, 2), rng.uniform(1.2, 1.5)])
    world_from_camera = make_look_at_pose(position, (0, 0, high[2] * rng.uniform(0.3, 0.7)))
    focal_length = rng.uniform(415, 580)
    intrinsics = Intrinsics(640, 480, focal_length, focal_length, 319.5, 239.5)
    meshes = [piece.mesh, *build_surroundings(piece, clutter, rng)]
    view = Renderer(meshes, intrinsics, world_from_camera).render(np.tile(np.eye(4), (len(meshes), 1, 1)))
    heading = make_transform(yaw=-np.arctan2(-world_from_camera[0, 2], world_from_camera[1, 2]))
    cloud_from_world, clouds = heading @ make_transform(-position), []
    for depth in (SENSORS["kinect_v1"].measure_depth(view, intrinsics, rng), view.depth):
        points = intrinsics.unproject_depth(depth)[depth > 0]
        points = points[rng.choice(len(points), min(len(points), MAX_POINT_COUNT), replace=False)]
        clouds.append(transform_points(cloud_from_world @ world_from_camera, points).astype(np.float32))

    def is_in_view(box: Box) -> bool:
        u, v = intrinsics.project_points(transform_points(invert_transform(world_from_camera), box.center))
        return bool(0 <= u < intrinsics.width and 0 <= v < intrinsics.height)

    groups = (filter(is_in_view, piece.volumes), piece.ignored_boxes)
    return CloudScene(
        *clouds, *([box.apply_transform(cloud_from_world) for box in group] for group in groups)
    )


def render_cloud_scenes(pieces: list[Piece], scene_count: int, seed: int = 100_000) -> list[CloudScene]:
    clutter = ClutterMeshSet.from_catalog(Catalog("test"))
    return [
        render_cloud_scene(pieces[index % len(pieces)], clutter, np.random.default_rng([seed, index]))
        for index in range(scene_count)
    ]


if __name__ == "__main__":
    scenes = render_cloud_scenes(list(load_pieces(Path(sys.argv[1]))), int([*sys.argv, 120][2]))
    for point_count, noise in CONDITIONS:
        scans = (scene.create_scan(point_count, noise) for scene in scenes)
        summary = score_storage(load_detector(), scans, known_pose=True).compute_summary()
        noise_name = f"{1000 * noise:.0f} mm Gaussian" if noise else "Kinect"
        print(f"{point_count} points, {noise_name} noise: AP {summary['ap_25']:.1%} / {summary['ap_50']:.1%}")
