"""The furnished room round a task, and the user's images on its surfaces. Only cameras see either."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from tidygym.assets import materials
from tidygym.assets.catalog import Catalog
from tidygym.assets.loaders.texture_files import read_texture
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.builder import Builder
from tidygym.assets.room_layout import RoomLayout
from tidygym.assets.rooms import build_enclosure
from tidygym.assets.stage import FLOOR_NAME
from tidygym.cell import Cell
from tidygym.errors import InputError, check_path
from tidygym.geometry import Array, Vector, make_transform
from tidygym.io.digests import compute_digest
from tidygym.mesh import Mesh
from tidygym.scene import Body, Decoration, Scene
from tidygym.shape import Shape
from tidygym.texture import KIND_NAMES, Texture, TextureMap

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".tga")
_STORAGE_FREE_CATEGORIES = (
    "window", "sofa", "door", "picture", "plant", "window", "lamp", "chair", "picture", "ottoman", "plant", "chair",
)  # fmt: skip
"""None is, or holds, an object of a labelled class."""
_STORAGE_CATEGORIES = ("dresser", "counter", "dresser")
_VARIETY = 24  # shapes per category, so that they stay in the catalogue's cache
_CLEARANCE = 0.6  # m from the task's furniture: a door's swing, and beyond the range in which agents look
_MIN_FREE_HALF_SIZE, _FURNISHED_DEPTH, _ROOM_HEIGHT = 1.25, 1.0, 2.7  # m
_SIZE_STEP = 0.25  # m; the free space is rounded up to it, so that most episodes share a room
_TEXTURE_HEIGHT, _BACKGROUND_HEIGHT = 1.0, _ROOM_HEIGHT  # m that one of the user's images covers
_IS_FLOOR = np.isin(KIND_NAMES, ("planks", "parquet", "carpet", "tiles", "stone"))
_IS_WALL = np.isin(KIND_NAMES, ("plaster", "wallpaper"))
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageLibrary:
    """The user's image files: `textures`, which repeat on any surface, and `backgrounds`, which fill a wall."""

    textures: tuple[Path, ...] = ()
    backgrounds: tuple[Path, ...] = ()

    @classmethod
    def from_paths(cls, textures: str | Path | None, backgrounds: str | Path | None) -> ImageLibrary:
        """List the images of each argument, which is a file, or a directory with its subdirectories."""
        return cls(_list_images("textures", textures), _list_images("backgrounds", backgrounds))

    def __bool__(self) -> bool:
        return bool(self.textures or self.backgrounds)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the file names and sizes."""
        listing = [
            [(path.name, path.stat().st_size) for path in paths]
            for paths in (self.textures, self.backgrounds)
        ]
        return compute_digest(listing)

    def sample_decoration(self, rng: Rng) -> Decoration:
        """Sample a room. Backgrounds cover its walls, and its floor too unless there are textures."""
        seed = int(rng.integers(2**31))
        texture_source = (self.textures, _TEXTURE_HEIGHT)
        background_source = (self.backgrounds, _BACKGROUND_HEIGHT)
        return Decoration(
            seed,
            _sample_image(rng, *(texture_source if self.textures else background_source)),
            _sample_image(rng, *(background_source if self.backgrounds else texture_source)),
            _sample_image(rng, *texture_source) if rng.random() < 0.5 else None,
        )


def _list_images(name: str, root: str | Path | None) -> tuple[Path, ...]:
    if root is None:
        return ()
    check_path(name, root)
    if not (root := Path(root).expanduser()).exists():
        raise InputError(f"{name}: {root} does not exist")
    candidates = [root] if root.is_file() else sorted(root.rglob("[!.]*"))
    paths = tuple(path for path in candidates if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file())
    if not any(_load_image(path, path.stat().st_mtime_ns) for path in paths):
        raise InputError(f"{name}: {root} contains no readable image ({', '.join(IMAGE_SUFFIXES)})")
    return paths


def _sample_image(rng: Rng, paths: Sequence[Path], height: float) -> Texture | None:
    """Return the first readable one of `paths` from a random index, scaled to `height` metres."""
    start = int(rng.random() * len(paths))
    for path in (paths[(start + offset) % len(paths)] for offset in range(len(paths))):
        if texture := _load_image(path, path.stat().st_mtime_ns):
            return replace(texture, tile_size=(height * texture.tile_size[0], height))
    return None


@lru_cache(maxsize=64)
def _load_image(path: Path, _mtime_ns: int) -> Texture | None:
    """Return the image in `path` with a height of 1 m, or log a warning and return None."""
    try:
        texture = read_texture(path, is_photo=True)
    except InputError as error:
        _logger.warning("skipped: %s %s", path, error)
        return None
    height, width, _ = texture.decode_image().shape
    return replace(texture, tile_size=(width / height, 1.0))


def _furnish_room(rng: Rng, enclosure: Shape, reserved_bounds: Array, has_storage: bool) -> Shape:
    """Return `enclosure`, from `build_enclosure`, with render-only furniture outside `reserved_bounds` (K, 2, 3)."""
    half_size = enclosure.bounds[1, :2] - 0.1
    layout = RoomLayout(half_size, enclosure.bounds[1, 2], reserved_bounds)
    catalog = Catalog(variety=_VARIETY)
    for category in (*_STORAGE_CATEGORIES * has_storage, *_STORAGE_FREE_CATEGORIES):
        shape, wall_index = catalog.sample_furniture(rng, (category,)), int(4 * rng.random())
        if not layout.try_place(shape, rng, wall_index):
            layout.try_place(shape, rng, (wall_index + 1) % 4)
    meshes = [enclosure.mesh, *(body.shape.mesh.apply_transform(body.pose) for body in layout.bodies)]
    mesh = Mesh.from_meshes(meshes + [_build_rug(rng, half_size)] * (rng.random() < 0.6))
    return replace(enclosure, build_mesh=lambda: mesh)


def furnish_around_table(
    seed: int, enclosure: Shape, table: Shape, center: Array, camera_distance: float
) -> Shape:
    """Return `enclosure` furnished so that nothing hides `center`, on `table`, from within `camera_distance`."""
    radius = camera_distance + 0.15
    camera_bounds = (center - (radius, radius, 0.1), center + (radius, radius, _ROOM_HEIGHT))
    return _furnish_room(
        np.random.default_rng([seed, 7]), enclosure, np.array([table.bounds, camera_bounds]), True
    )


def _build_rug(rng: Rng, room_half_size: Array) -> Mesh:
    """Build a rug that is thinner than any depth sensor resolves."""
    builder, size = Builder(), (sample_uniform(rng, 1.0, 2.4), sample_uniform(rng, 0.8, 1.8), 0.001)
    position = rng.uniform(-1, 1, 2) * np.maximum(room_half_size - max(size) / 2 - 0.3, 0)
    material = materials.sample_hsv(rng, (0, 1), (0.05, 0.5), (0.4, 0.85), "carpet", "carpet", "plaid")
    builder.add_box(make_transform((*position, 0), np.pi / 2 * rng.integers(2)), size, material)
    return builder.build_mesh()


def furnish_stage(scene: Scene, cell: Cell) -> Scene:
    """Return `scene` with the room of `scene.decoration` in place of the bare floor of `stage.room`.

    The room's furniture is clear of the robot, the fixtures and the cell's camera. It has no storage where the
    task's furniture does.
    """
    floor = next((body for body in scene.fixtures if body.shape.name.startswith(FLOOR_NAME)), None)
    if floor is None:
        return scene
    arm_radius = cell.delta.base_radius + cell.delta.upper_arm + _CLEARANCE
    extents = [np.full(2, max(arm_radius, _MIN_FREE_HALF_SIZE)), np.abs(scene.world_from_camera[:2, 3]) + 0.2]
    for body in scene.fixtures:
        if body is not floor and len(body.shape.collision_points):
            extents.append(np.abs(body.collision_points[:, :2]).max(axis=0) + _CLEARANCE)
    free_half_size = np.ceil(np.max(extents, axis=0) / _SIZE_STEP) * _SIZE_STEP
    room = _build_room(scene.decoration.seed, tuple(free_half_size.tolist()), not cell.has_furniture)
    fixtures = [replace(body, shape=room) if body is floor else body for body in scene.fixtures]
    return replace(scene, fixtures=fixtures)


@lru_cache(maxsize=16)
def _build_room(seed: int, free_half_size: Vector, has_storage: bool) -> Shape:
    rng, (x, y) = np.random.default_rng([seed, 7]), free_half_size
    enclosure = build_enclosure(rng, np.add(free_half_size, _FURNISHED_DEPTH), _ROOM_HEIGHT)
    return _furnish_room(rng, enclosure, np.array([[(-x, -y, -1), (x, y, _ROOM_HEIGHT)]]), has_storage)


def apply_images(scene: Scene) -> Scene:
    """Return `scene` with the images of its decoration on the floor, the walls and the procedural furniture."""
    decoration = scene.decoration
    if not (decoration.floor_image or decoration.wall_image or decoration.furniture_image):
        return scene
    return replace(scene, fixtures=[_cover_body(body, decoration) for body in scene.fixtures])


def _cover_body(body: Body, decoration: Decoration) -> Body:
    mesh = body.shape.mesh
    if mesh.source or body.shape.category == "stock":
        return body
    is_floor, is_wall = _IS_FLOOR[mesh.paint[:, 3]], _IS_WALL[mesh.paint[:, 3]]
    if body.shape.category == "stage" and (is_floor.any() or is_wall.any()):
        mesh = _cover_faces(
            _cover_faces(mesh, is_floor, decoration.floor_image), is_wall, decoration.wall_image
        )
    else:  # the commonest material, which is that of the boards
        textures = mesh.paint[:, 3]
        mesh = _cover_faces(
            mesh, textures == np.bincount(textures, minlength=1).argmax(), decoration.furniture_image
        )
    return replace(body, shape=replace(body.shape, build_mesh=lambda: mesh))


def _cover_faces(mesh: Mesh, mask: Array, image: Texture | None) -> Mesh:
    if image is None:
        return mesh
    old = mesh.texture_map or TextureMap.from_projection(len(mask))
    uvs = np.where(mask[:, None, None], np.float32(np.nan), old.uvs)
    indices = np.where(mask, np.int32(len(old.images)), old.image_indices)
    return replace(mesh, texture_map=TextureMap(uvs, indices, (*old.images, image)))
