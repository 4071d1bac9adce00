"""The settings that determine a data set. Equal settings produce identical files."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.errors import InputError, check_choice, check_image_size, check_integer, check_range, check_seed

if TYPE_CHECKING:  # `--help` must not load NumPy
    from tidygym.camera import CameraSpec

PRESETS = ("storage", "tabletop", "books", "pairs")
MAX_IMAGES = 1_000_000
"""BOP, VoteNet and mmdetection3d use six-digit file indices."""


MAX_SCENE_PIXELS = 100_000_000
"""All views of a scene are in memory at once, at about 15 bytes per pixel."""


@dataclass(frozen=True)
class Settings:
    """See `tidygym generate --help` for each field."""

    preset: str
    seed: int = 0
    split: Literal["train", "val", "test"] | None = None
    camera: str = "kinect_v1"
    image_size: tuple[int, int] = (640, 480)
    kind: Literal["rooms", "paper"] = "rooms"
    wall_chance: float = 0.5
    views: int = 4
    variety: int | None = None
    sensor_spread: float = 0.3
    depth_unit: float | None = None
    furniture: str | None = None
    objects: str | None = None
    mesh: MeshOptions = MeshOptions()
    render_quality: Literal["fast", "full"] = "full"
    cameras: tuple[str | CameraSpec, ...] = ()
    textures: str | None = None
    backgrounds: str | None = None

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, PRESETS)
        check_choice("kind", self.kind, ("rooms", "paper"))
        check_choice("split", self.split, ("train", "val", "test", None))
        check_choice("render_quality", self.render_quality, ("fast", "full"))
        is_sequence = isinstance(self.cameras, list | tuple)
        object.__setattr__(self, "cameras", tuple(self.cameras) if is_sequence else (self.cameras,))
        for name in ("textures", "backgrounds"):
            object.__setattr__(self, name, getattr(self, name) and str(getattr(self, name)))
        if self.cameras and self.preset != "tabletop":
            raise InputError(f"cameras requires preset 'tabletop', not {self.preset!r}")
        check_seed(self.seed)
        check_integer("views", self.views, 1, 100)
        check_integer("variety", 1 if self.variety is None else self.variety, 1, 10**9)
        check_range("wall_chance", self.wall_chance, 0, 1)
        check_range("sensor_spread", self.sensor_spread, 0, 4)
        check_range("depth_unit (metres)", 0.001 if self.depth_unit is None else self.depth_unit, 1e-6, 0.01)
        check_image_size(self.image_size)
        if self.pixels_per_scene > MAX_SCENE_PIXELS:
            raise InputError(
                f"{self.views_per_scene} views with image_size {self.image_size} exceed the limit of "
                f"{MAX_SCENE_PIXELS:,} pixels per scene"
            )
        if self.kind == "paper" and self.preset != "storage":
            raise InputError(f"kind 'paper' requires preset 'storage', not {self.preset!r}")
        if self.furniture and self.preset == "pairs":
            raise InputError(
                f"preset 'pairs' uses the robot's table and accepts no furniture: {self.furniture!r}"
            )

    @property
    def views_per_scene(self) -> int:
        return {"tabletop": len(self.cameras) or self.views, "pairs": 2}.get(self.preset, 1)

    @property
    def pixels_per_scene(self) -> int:
        return self.views_per_scene * self.image_size[0] * self.image_size[1]
