"""Read the user's own objects, as meshes or photos, into a gallery for recognition."""

from pathlib import Path

import numpy as np

from tidygym.assets.loaders.cache import load_or_compute_array
from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.loaders.model_discovery import list_model_files
from tidygym.camera import Frame, Intrinsics
from tidygym.errors import InputError, check_path
from tidygym.geometry import Array, make_look_at_pose, make_unit_vector
from tidygym.io.digests import compute_digest
from tidygym.mesh import Mesh
from tidygym.perception.objects import detect_objects
from tidygym.perception.objects.box_segmentation import segment_box
from tidygym.perception.objects.recognition import VIEW_SIDE, ObjectGallery, compute_descriptor
from tidygym.perception.objects.resizing import resize_to_working_size
from tidygym.perception.photo_files import PHOTO_SUFFIXES, read_rgb_image
from tidygym.perception.rectangles import compute_iou_matrix
from tidygym.render.renderer import Renderer
from tidygym.scene import Light

MAX_OBJECT_COUNT, MAX_PHOTO_COUNT = 1000, 5000
_VIEW_COUNT = 40
_GOLDEN_ANGLE = 2.39996
_RESOURCE_DIRECTORIES = ("textures", "texture", "materials", "thumbnails", "meshes")
_MIN_CENTRAL_IOU = 0.06
_CACHE_KEY = "descriptors-2"


def load_gallery(root: str | Path, options: MeshOptions | None = None) -> ObjectGallery:
    """Return the gallery of `root`: a model file, or a directory of models and of subdirectories of photos.

    An object's name is its class in the manifest, or else the name of its model or subdirectory.
    """
    check_path("objects", root)
    root = Path(root).expanduser()
    photo_paths = _list_photo_directories(root)
    if len(photo_paths) > MAX_OBJECT_COUNT or sum(map(len, photo_paths.values())) > MAX_PHOTO_COUNT:
        raise InputError(f"{root} has more than {MAX_OBJECT_COUNT:,} objects or {MAX_PHOTO_COUNT:,} photos")
    if root.is_dir() and not photo_paths and not list_model_files(root):
        raise InputError(
            f"{root} has no models and no subdirectories of photos, such as {root / 'blue_mug/1.jpg'}"
        )
    library = MeshLibrary(root, "object", options, list(photo_paths))
    if len(library.files) > MAX_OBJECT_COUNT:
        raise InputError(f"{root} has {len(library.files):,} models; the limit is {MAX_OBJECT_COUNT:,}")
    views = {
        directory: np.array(list(map(_describe_photo, paths))) for directory, paths in photo_paths.items()
    }
    views |= {
        path: _describe_mesh(shape.mesh) for path in library.files if (shape := library.load_shape(path))
    }
    return ObjectGallery(list(map(library.get_class_name, views)), list(views.values()))


def _list_photo_directories(root: Path) -> dict[Path, list[Path]]:
    """Return the photos of each subdirectory of `root` that has no model, and is not named as textures are."""
    photo_paths = {}
    for directory in sorted(root.glob("[!.]*/")):
        paths = [path for path in sorted(directory.glob("[!.]*")) if path.suffix.lower() in PHOTO_SUFFIXES]
        if paths and directory.name.lower() not in _RESOURCE_DIRECTORIES and not list_model_files(directory):
            photo_paths[directory] = paths
    return photo_paths


def _describe_photo(path: Path) -> Array:
    """Return the descriptor of the detection that is largest and most central, or else of the photo's middle."""

    def compute_photo_descriptor() -> Array:
        frame = resize_to_working_size(Frame.of_photo(read_rgb_image(path)))
        detections, size = detect_objects(frame), np.tile(frame.depth.shape[::-1], 2)
        boxes = np.array([detection.box for detection in detections.objects])
        ious = compute_iou_matrix(size * (0.2, 0.2, 0.8, 0.8), boxes)[0]
        if ious.max(initial=0) < _MIN_CENTRAL_IOU:
            return compute_descriptor(frame.rgb, segment_box(frame.rgb, size * (0.08, 0.08, 0.92, 0.92)))
        return compute_descriptor(frame.rgb, detections.instances == detections.objects[ious.argmax()].id)

    return load_or_compute_array(f"{_CACHE_KEY}-{compute_digest(path)}", compute_photo_descriptor)


def _describe_mesh(mesh: Mesh) -> Array:
    """Return the descriptors of views of `mesh` from directions that cover the sphere evenly."""

    def render_descriptors() -> Array:
        center, side = mesh.bounds.mean(axis=0), 2 * VIEW_SIDE
        distance = 6 * np.linalg.norm(mesh.vertices - center, axis=1).max()
        intrinsics, descriptors = Intrinsics(side, side, 2.9 * side, 2.9 * side, side / 2, side / 2), []
        for index, height in enumerate(np.linspace(-0.97, 0.97, _VIEW_COUNT)):
            direction = make_unit_vector(index * _GOLDEN_ANGLE, np.arcsin(height))
            pose = make_look_at_pose(center + distance * direction, center)
            light = Light(tuple(0.8 * direction - 0.6 * pose[:3, 1]))
            view = Renderer([mesh], intrinsics, pose, light).render(np.eye(4)[None])
            descriptors += [compute_descriptor(view.rgb, view.faces >= 0)] if view.faces.max() >= 0 else []
        return np.array(descriptors)

    digest = compute_digest(mesh.vertices, mesh.faces, mesh.paint, mesh.texture_map)
    return load_or_compute_array(f"{_CACHE_KEY}-{digest}", render_descriptors)
