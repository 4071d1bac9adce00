"""Noise-free rendering of a set of meshes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from tidygym.camera import Intrinsics, compute_level_from_camera
from tidygym.geometry import Array, invert_transform, transform_points
from tidygym.mesh import Mesh
from tidygym.render.antialiasing import smooth_edges
from tidygym.render.lighting import pack_parameters
from tidygym.render.mesh_batch import MeshBatch
from tidygym.render.occlusion import apply_occlusion
from tidygym.render.raster import convert_to_depth, gather_face_values, rasterise_meshes
from tidygym.render.shading import shade_pixels
from tidygym.scene import Light, Scene

RenderQuality = Literal["fast", "full"]
RENDER_QUALITIES = get_args(RenderQuality)
_BACKGROUND_LEVEL = 205
_LIGHT_DISTANCE = 25.0  # m; far enough to be directional, and near enough for float32 inverse depth
_SHADOW_MAP_SCALE, _SHADOW_MAP_SIDES = 0.55, (128, 2048)
"""A shadow map's side as a fraction of the image's longer side, and its limits."""
_MAX_SHADOW_DEPTH_RATIO = 2.5  # to the median depth; the shadow map does not cover farther surfaces
_GLASS_TRANSMISSION = 0.7


@dataclass(frozen=True, eq=False)
class RenderBuffers:
    """Render buffers. `inverse_depth` is (H, W); `faces` (H, W) indexes the batch's faces, -1 for background.

    `shadow_rgb` is the image without the directional light. It is empty unless the quality is "full".
    """

    batch: MeshBatch
    inverse_depth: Array
    faces: Array
    rgb: Array
    shadow_rgb: Array

    @property
    def quality(self) -> RenderQuality:
        return "full" if self.shadow_rgb.size else "fast"

    @property
    def depth(self) -> Array:
        return convert_to_depth(self.inverse_depth)

    @property
    def ids(self) -> Array:
        """(H, W) uint16: 0 for the background, i + 1 for mesh i."""
        return gather_face_values(self.batch.mesh_ids, self.faces)

    @property
    def affordances(self) -> Array:
        return gather_face_values(np.append(np.uint8(0), self.batch.mesh.affordances), self.faces)


class Renderer:
    """Renders `meshes` in list order from a fixed camera.

    `layer_ends` holds mesh indices that split the list into layers. The buffers at the end of each layer are cached
    until a mesh in that layer or an earlier one moves. `quality` "full" adds shadows, ambient occlusion and
    anti-aliasing to the colour image, and changes no other buffer.
    """

    def __init__(
        self,
        meshes: Sequence[Mesh] | MeshBatch,
        intrinsics: Intrinsics,
        world_from_camera: Array,
        light: Light | None = None,
        layer_ends: Sequence[int] = (),
        quality: RenderQuality = "fast",
    ) -> None:
        """If `light` is None, shading is skipped and the rendered `rgb` is empty."""
        self._batch = meshes if isinstance(meshes, MeshBatch) else MeshBatch(meshes)
        self._intrinsics, self._world_from_camera = intrinsics, world_from_camera
        self._camera_from_world = invert_transform(world_from_camera)
        self._image_from_world = intrinsics.matrix @ self._camera_from_world[:3]
        self._light, self._is_full = light, bool(light) and quality == "full"
        self._layer_ends = layer_ends
        self._layer_keys = [b""] * len(layer_ends)
        self._cached_layers: list[RenderBuffers] = []
        self._projected = np.empty((len(self._batch.mesh.vertices), 3))
        self._shadow_renderer: Renderer | None = None
        self._opaque_renderer: Renderer | None = None
        if light is None:
            return
        pinhole = (intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy)
        self._shading_parameters = pack_parameters(pinhole, self._camera_from_world, light)
        if opaque_batch := self._batch.opaque_batch:
            self._opaque_renderer = Renderer(opaque_batch, intrinsics, world_from_camera, light, layer_ends)

    def render(self, poses: Array) -> RenderBuffers:
        """Render each mesh at its `world_from_mesh` in `poses` (N, 4, 4)."""
        view = self._draw_layers(poses)
        if self._opaque_renderer:
            _blend_glass(view, self._opaque_renderer.render(poses).rgb)
        if self._is_full:
            self._apply_shadows(view, poses)
            smooth_edges(
                self._projected,
                self._batch.mesh.faces,
                view.faces,
                view.inverse_depth,
                view.rgb,
            )
        return view

    def _draw_layers(self, poses: Array) -> RenderBuffers:
        start_mesh = 0
        for layer, end_mesh in enumerate(self._layer_ends):
            previous_key, self._layer_keys[layer] = self._layer_keys[layer], poses[:end_mesh].tobytes()
            if previous_key != self._layer_keys[layer]:
                del self._cached_layers[layer:]
                if layer:  # likely to move again on the next frame, so caching would waste a copy
                    break
            if layer == len(self._cached_layers):
                self._cached_layers.append(
                    self._draw_meshes(self._create_buffers(), poses, start_mesh, end_mesh)
                )
            start_mesh = end_mesh
        return self._draw_meshes(self._create_buffers(), poses, start_mesh, len(poses))

    def _create_buffers(self) -> RenderBuffers:
        """Return a copy of the last cached layer's buffers, or cleared buffers if none is cached."""
        if self._cached_layers:
            cached = self._cached_layers[-1]
            images = (cached.inverse_depth, cached.faces, cached.rgb, cached.shadow_rgb)
            return RenderBuffers(self._batch, *(image.copy() for image in images))
        shape = (self._intrinsics.height, self._intrinsics.width)
        rgb, shadow_rgb = (
            np.full((*(shape if is_used else (0, 0)), 3), _BACKGROUND_LEVEL, np.uint8)
            for is_used in (self._light, self._is_full)
        )
        return RenderBuffers(
            self._batch, np.zeros(shape, np.float32), np.full(shape, -1, np.int32), rgb, shadow_rgb
        )

    def _draw_meshes(
        self, view: RenderBuffers, poses: Array, start_mesh: int, end_mesh: int
    ) -> RenderBuffers:
        batch, mesh = self._batch, self._batch.mesh
        if start_mesh == 0:  # the shadow map is fitted to the first layer
            self._shadow_renderer = None
        rasterise_meshes(
            (mesh.vertices, mesh.faces, mesh.paint),
            batch.vertex_starts[start_mesh : end_mesh + 1],
            batch.face_starts[start_mesh : end_mesh + 1],
            self._image_from_world @ poses[start_mesh:end_mesh],
            self._projected,
            view.inverse_depth,
            view.faces,
        )
        if self._light:
            shade_pixels(
                self._projected,
                batch.shading_data,
                self._camera_from_world @ poses,
                self._shading_parameters,
                batch.face_starts[start_mesh],
                view.faces,
                view.rgb,
                view.shadow_rgb,
            )
        return view

    def _apply_shadows(self, view: RenderBuffers, poses: Array) -> None:
        assert self._light is not None
        if self._shadow_renderer is None:
            first_layer = (self._cached_layers or [view])[0]
            points = _sample_near_points(first_layer.inverse_depth, self._intrinsics)
            side = np.clip(_SHADOW_MAP_SCALE * max(view.faces.shape), *_SHADOW_MAP_SIDES)
            camera = _fit_light_camera(
                transform_points(self._world_from_camera, points), np.array(self._light.direction), int(side)
            )
            self._shadow_renderer = Renderer(
                self._batch.opaque_batch or self._batch, *camera, None, self._layer_ends
            )
        apply_occlusion(
            view.rgb,
            view.shadow_rgb,
            view.inverse_depth,
            self._intrinsics,
            self._shadow_renderer.render(poses).inverse_depth,
            self._shadow_renderer._image_from_world @ self._world_from_camera,
            self._light.angular_radius * _LIGHT_DISTANCE,
        )


def _sample_near_points(inverse_depth: Array, intrinsics: Intrinsics) -> Array:
    """Return camera-frame points (N, 3) on a grid over the image, at no more than a multiple of the median depth."""
    rows, columns = (np.linspace(0, size - 1, 12).astype(int) for size in inverse_depth.shape)
    samples = inverse_depth[rows[:, None], columns].astype(float)
    median = np.median(samples[samples > 0]) if samples.any() else 1.0
    depth = 1 / np.maximum(samples, median / _MAX_SHADOW_DEPTH_RATIO)
    x, y = (columns - intrinsics.cx) / intrinsics.fx, (rows[:, None] - intrinsics.cy) / intrinsics.fy
    return np.stack([x * depth, y * depth, depth], axis=-1).reshape(-1, 3)


def _fit_light_camera(points: Array, to_light: Array, side: int) -> tuple[Intrinsics, Array]:
    """Return the intrinsics and the pose of a square image that sees the world `points` (N, 3) from the light."""
    world_from_light = compute_level_from_camera(-to_light).T
    local_points = points @ world_from_light[:3, :3]
    low, high = local_points.min(axis=0), local_points.max(axis=0)
    world_from_light[:3, 3] = world_from_light[:3, :3] @ ((low + high) / 2 - (0, 0, _LIGHT_DISTANCE))
    focal_length = side * _LIGHT_DISTANCE / max(1.2 * (high - low)[:2].max(), 0.1)
    return Intrinsics(
        side, side, focal_length, focal_length, (side - 1) / 2, (side - 1) / 2
    ), world_from_light


def _blend_glass(view: RenderBuffers, background: Array) -> None:
    """Blend the image of the opaque faces, `background`, into the pixels of transparent faces."""
    mask = gather_face_values(view.batch.is_glass, view.faces)
    color = view.batch.mesh.colors[view.faces[mask]] / np.float32(255)
    transmitted = _GLASS_TRANSMISSION * (0.5 + 0.5 * color) * background[mask]
    for image in (view.rgb, view.shadow_rgb):
        if image.size:
            image[mask] = transmitted + (1 - _GLASS_TRANSMISSION) * image[mask]


def render_scene(
    scene: Scene, intrinsics: Intrinsics, color: bool = True, quality: RenderQuality = "fast"
) -> RenderBuffers:
    """Render `scene`. In the result's `ids`, object i is i + 1 and the fixtures and their links follow the objects."""
    bodies = [*scene.objects, *scene.fixtures, *scene.link_bodies]
    meshes = [body.shape.mesh for body in bodies]
    renderer = Renderer(
        meshes, intrinsics, scene.world_from_camera, scene.light if color else None, (), quality
    )
    return renderer.render(np.array([body.pose for body in bodies]))
