"""Domain randomisation, resampled at each reset."""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from tidygym.assets import materials
from tidygym.assets.materials import Rng
from tidygym.errors import check_integer, check_range
from tidygym.geometry import make_transform
from tidygym.scene import Body, Scene
from tidygym.shape import FRICTION_RANGE

_MAX_DELAY, _MAX_SCALE_RANGE = 10, 4
_MAX_VALUES = {
    "lights": 1,
    "textures": 1,
    "rooms": 1,
    "camera_shift": 0.3,
    "camera_turn": 0.5,
    "delay": _MAX_DELAY,
}
_TEXTURE_KINDS = ("plain", "wood", "fabric", "speckle", "stripes", "tiles", "print", "text")


@dataclass(frozen=True)
class Randomisation:
    """Randomisation ranges; 0 disables one. A scale range s multiplies a value by 1 / (1 + s) to 1 + s."""

    lights: float = 1.0
    """Magnitude, from 0 to 1, of the perturbation of the light's direction, intensity and colour."""
    textures: float = 0.5
    """Probability that a body gets a random colour and texture."""
    camera_shift: float = 0.03
    """Maximum camera translation along each axis, in metres."""
    camera_turn: float = math.radians(2)
    """Maximum camera rotation about each axis, in radians."""
    sensor: float = 0.5
    """Scale range of the depth noise and dropout, and of the colour sensor's parameters."""
    mass: float = 0.5
    """Scale range of each object's mass."""
    friction: float = 0.25
    """Scale range of each body's friction coefficient, which is clipped to 0.3 to 0.8."""
    delay: int = 1
    """Maximum action delay, in 40 ms steps."""
    rooms: float = 1.0
    """Probability that the surrounding room gets new furniture and textures."""

    def __post_init__(self) -> None:
        for field in fields(self):
            max_value = _MAX_VALUES.get(field.name, _MAX_SCALE_RANGE)
            check_range(f"Randomisation.{field.name}", getattr(self, field.name), 0, max_value)
        check_integer("Randomisation.delay", self.delay, 0, _MAX_DELAY)

    def randomise_scene(self, scene: Scene, rng: Rng, keeps_object_colors: bool = False) -> Scene:
        """Return a randomised copy of `scene`. Set `keeps_object_colors` if the goal refers to the colours."""
        object_ranges = replace(self, textures=0.0) if keeps_object_colors else self
        camera_perturbation = make_transform(
            rng.uniform(-1, 1, 3) * self.camera_shift, *rng.uniform(-1, 1, 3) * self.camera_turn
        )
        return Scene(
            [self._randomise_body(body, rng) for body in scene.fixtures],
            [object_ranges._randomise_body(body, rng) for body in scene.objects],
            scene.world_from_camera @ camera_perturbation,
            scene.light.randomise_parameters(rng, self.lights),
            scene.groups,
            scene.decoration,
        )

    def _randomise_body(self, body: Body, rng: Rng) -> Body:
        mass_scale, friction_scale = np.power([1 + self.mass, 1 + self.friction], rng.uniform(-1, 1, 2))
        shape, material = body.shape, materials.sample_hsv(rng, (0, 1), (0, 0.8), (0.3, 1), *_TEXTURE_KINDS)
        if rng.random() < self.textures:
            shape = replace(
                shape,
                name=f"{shape.name}#{material}",
                build_mesh=lambda: body.shape.mesh.apply_tint(material),
            )
        return replace(
            body,
            shape=shape,
            friction=float(np.clip(body.friction * friction_scale, *FRICTION_RANGE)),
            mass_scale=body.mass_scale * mass_scale,
        )
