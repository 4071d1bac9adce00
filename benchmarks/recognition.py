"""Recognition of individual objects in generated scenes, from their meshes or from four close views of each.

python benchmarks/recognition.py --objects DIR [--scenes 30] [--seed 0]
"""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import compute_resting_pose
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.cell import Cell
from tidygym.datasets.galleries import load_gallery
from tidygym.datasets.labelling import SampleRenderer
from tidygym.datasets.presets import tabletop
from tidygym.geometry import make_look_at_pose, make_unit_vector
from tidygym.perception.objects import detect_objects
from tidygym.render.sensor import SENSORS
from tidygym.sample import Sample
from tidygym.scene import Body, Decoration, Scene
from tidygym.shape import Shape

KINECT = SENSORS["kinect_v1"]
PHOTO_COUNT, KNOWN_OBJECTS_PER_SCENE = 4, 4


def create_renderer(index: int, rng: np.random.Generator) -> SampleRenderer:
    return SampleRenderer(index, "test", KINECT, KINECT.intrinsics, rng, True, "full", Decoration(index))


def write_photos(shape: Shape, directory: Path, rng: np.random.Generator) -> None:
    directory.mkdir()
    body = Body(shape, compute_resting_pose(shape, 0, 0, 0))
    for index in range(PHOTO_COUNT):
        offset = 3 * shape.size.max() * make_unit_vector(1.57 * index + rng.random(), rng.uniform(0.5, 1.1))
        scene = Scene(
            stage.room(Cell()), [body], make_look_at_pose(body.pose[:3, 3] + offset, body.pose[:3, 3])
        )
        Image.fromarray(create_renderer(index, rng).render_object_sample(scene).frame.rgb).save(
            directory / f"{index}.jpg"
        )


def find_true_name(sample: Sample, mask: np.ndarray) -> str | None:
    instance_id = np.bincount(sample.instances[mask]).argmax()
    return next((item.class_name for item in sample.objects if item.id == instance_id), None)


def main(objects: Path, scenes: int = 30, seed: int = 0) -> None:
    """Each scene has four of `objects`, and one to five procedural objects that must stay unnamed."""
    rng, catalog = np.random.default_rng(seed), Catalog.from_paths("test", None, objects, MeshOptions())
    shapes = catalog.load_objects(catalog.object_library.files)
    with tempfile.TemporaryDirectory() as directory:
        for shape in shapes:
            write_photos(shape, Path(directory, shape.class_name), rng)
        galleries = {"meshes": load_gallery(objects), "photos": load_gallery(directory)}
    counts, known_count = {source: Counter() for source in galleries}, 0
    for index in range(scenes):
        known_shapes = [shapes[i] for i in rng.permutation(len(shapes))[:KNOWN_OBJECTS_PER_SCENE]]
        (sample,) = tabletop.render_views(create_renderer(index, rng), Catalog("test"), 1, known_shapes)
        known_count += sum(item.class_name in galleries["meshes"].names for item in sample.objects)
        detections = detect_objects(sample.frame)
        for source, gallery in galleries.items():
            for item in gallery.name_objects(sample.frame, detections).objects:
                if item.name:
                    counts[source][item.name == find_true_name(sample, detections.instances == item.id)] += 1
    for source, count in counts.items():
        print(
            f"From {source}: {count[True]} of {known_count} objects named correctly, {count[False]} wrong names"
        )


if __name__ == "__main__":
    tyro.cli(main)
