"""The cameras of an environment, and the image entries of its observations."""

import numpy as np
from gymnasium import spaces

from tidygym.camera import CELL_CAMERA, CameraSpec, Frame
from tidygym.envs.camera_specs import ImageOptions, select_sensor
from tidygym.envs.sim_camera import FURNITURE_LABEL, SimCamera
from tidygym.errors import InputError, check_choice
from tidygym.geometry import Array
from tidygym.physics.world import World
from tidygym.render.renderer import RenderQuality
from tidygym.render.sensor import Sensor

_IMAGE_KINDS = {"depth": ("depth",), "rgb": ("rgb",), "rgbd": ("depth", "rgb")}
"""The images of each `obs_mode` that has any."""
_MAX_PIXEL_COUNT = 60_000_000
"""The total of all cameras, such as three of the largest size. Their buffers take about 60 bytes per pixel."""
_MAX_COORDINATE = 200.0  # m; twice the largest range that a sensor may have


class CameraRig:
    """Creates each camera on first use, and keeps it so that it can reuse its rendered layers."""

    def __init__(
        self, options: ImageOptions, obs_mode: str, size: tuple[int, int], has_goal_image: bool
    ) -> None:
        extra_kinds = ("segmentation",) * options.segmentation + ("points",) * options.point_cloud
        if extra_kinds and obs_mode not in _IMAGE_KINDS:
            raise InputError(
                f"segmentation and point_cloud require obs_mode {' or '.join(map(repr, _IMAGE_KINDS))}"
            )
        if obs_mode in _IMAGE_KINDS and len(options.cameras) * size[0] * size[1] > _MAX_PIXEL_COUNT:
            raise InputError(
                f"{len(options.cameras)} cameras with image_size {size} exceed the limit of "
                f"{_MAX_PIXEL_COUNT:,} pixels per observation"
            )
        self._options, self._size, self._has_goal_image = options, size, has_goal_image
        self._kinds, self._has_color = _IMAGE_KINDS.get(obs_mode, ()) + extra_kinds, obs_mode != "depth"
        self._cache: dict[tuple[object, ...], SimCamera] = {}

    def create_spaces(self, sensor: Sensor) -> dict[str, spaces.Box]:
        return {
            _get_image_key(kind, spec.name): create_image_space(kind, self._size, select_sensor(spec, sensor))
            for spec in self._options.cameras
            for kind in self._kinds
        }

    def start_episode(self, world: World, sensor: Sensor, noise_rng: np.random.Generator) -> None:
        self._world, self._sensor, self._noise_rng = world, sensor, noise_rng
        self._observation_cameras = self.get_observation_cameras() if self._kinds else {}

    def clear_cameras(self) -> None:
        self._cache, self._observation_cameras = {}, {}

    def get_observation_cameras(self) -> dict[str, SimCamera]:
        return {spec.name: self.get_observation_camera(spec) for spec in self._options.cameras}

    def get_observation_camera(self, spec: CameraSpec) -> SimCamera:
        has_color = self._has_color or (self._has_goal_image and spec == CELL_CAMERA)
        return self.get_camera(spec, self._noise_rng, None, self._size, has_color)

    def get_camera(
        self,
        spec: CameraSpec,
        rng: np.random.Generator,
        quality: RenderQuality | None = None,
        size: tuple[int, int] | None = None,
        has_color: bool = True,
    ) -> SimCamera:
        """Return the camera of `spec`. By default it has the environment's quality, and its sensor's resolution."""
        sensor, quality = select_sensor(spec, self._sensor), quality or self._options.render_quality
        if (key := (spec, size, has_color, quality)) not in self._cache:
            intrinsics = sensor.intrinsics.resize(size) if size else sensor.intrinsics
            self._cache[key] = SimCamera(
                self._world, sensor, intrinsics, rng, has_color, spec.pose, spec.link, quality
            )
        camera = self._cache[key]
        camera.sensor, camera.rng = sensor, rng
        return camera

    def capture_images(self) -> dict[str, Array]:
        """Return the observation's images. Only the cell's camera draws from the noise generator itself."""
        entries, kinds = dict[str, Array](), self._kinds
        for name, camera in self._observation_cameras.items():
            view, sensor, images = camera.render_view(), camera.sensor, {}
            rng = self._noise_rng if name == CELL_CAMERA.name else self._noise_rng.spawn(1)[0]
            if "depth" in kinds or "points" in kinds:
                images["depth"] = sensor.measure_depth(view, camera.intrinsics, rng)[None]
            if "rgb" in kinds:
                images["rgb"] = sensor.measure_color(view, camera.intrinsics, rng)
            if "segmentation" in kinds:
                images["segmentation"] = camera.compute_segmentation(view)
            if "points" in kinds:
                depth, pose = images["depth"][0], camera.world_from_camera.astype(np.float32)
                points = camera.intrinsics.unproject_depth(depth) @ pose[:3, :3].T + pose[:3, 3]
                images["points"] = points * (depth > 0)[..., None]
            entries |= {_get_image_key(kind, name): images[kind] for kind in kinds}
        return entries

    def create_frame(self, observation: dict[str, Array], name: str) -> Frame:
        check_choice("camera", name, cameras := self.get_observation_cameras())
        rgb_key, depth_key = _get_image_key("rgb", name), _get_image_key("depth", name)
        shape = self._size[::-1]
        rgb = observation.get(rgb_key, np.zeros((*shape, 3), np.uint8))
        depth = observation.get(depth_key, np.zeros((1, *shape), np.float32))
        has_image = rgb_key in observation or depth_key in observation
        if not has_image or (np.shape(rgb), np.shape(depth)) != ((*shape, 3), (1, *shape)):
            raise InputError(
                f"the observation must have {depth_key!r} of shape {(1, *shape)}, or {rgb_key!r}; pass one "
                "unstacked observation of an environment with obs_mode='depth', 'rgb' or 'rgbd'"
            )
        return Frame(rgb, depth[0], cameras[name].intrinsics, cameras[name].world_from_camera.copy())


def _get_image_key(kind: str, camera_name: str) -> str:
    return kind if camera_name == CELL_CAMERA.name else f"{kind}_{camera_name}"


def get_image_kind(key: str) -> str:
    """Return the kind, such as "rgb", of the observation entry `key`: any camera's image, or a goal image."""
    return key.removeprefix("goal_").partition("_")[0]


def create_image_space(kind: str, size: tuple[int, int], sensor: Sensor) -> spaces.Box:
    width, height = size
    match kind:
        case "depth":
            return spaces.Box(0.0, sensor.max_depth, (1, height, width), np.float32)
        case "rgb":
            return spaces.Box(0, 255, (height, width, 3), np.uint8)
        case "segmentation":
            return spaces.Box(FURNITURE_LABEL, np.iinfo(np.int16).max - 1, (height, width), np.int16)
    return spaces.Box(-_MAX_COORDINATE, _MAX_COORDINATE, (height, width, 3), np.float32)
