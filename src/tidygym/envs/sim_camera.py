"""A camera in the simulated cell."""

import numpy as np

from tidygym.assets.decoration import apply_images, furnish_stage
from tidygym.assets.procedural.robot_meshes import (
    PLATFORM_MESH_INDEX,
    build_robot_meshes,
    compute_robot_mesh_poses,
)
from tidygym.camera import CameraLink, Frame, Intrinsics
from tidygym.geometry import Array
from tidygym.goal import get_current_scene
from tidygym.mesh import Mesh
from tidygym.physics.world import World
from tidygym.render.mesh_batch import MeshBatch
from tidygym.render.raster import gather_face_values
from tidygym.render.renderer import RenderBuffers, Renderer, RenderQuality
from tidygym.render.sensor import Sensor

ROBOT_LABEL, FURNITURE_LABEL = -1, -2
"""In a segmentation, object i is i + 1, and the table and the room are 0."""
_STAGE_CATEGORIES = ("stage", "plinth")


class SimCamera:
    """Implements `Camera` for the current scene of `world`. If `color` is False, each frame's `rgb` is empty."""

    def __init__(
        self,
        world: World,
        sensor: Sensor,
        intrinsics: Intrinsics,
        rng: np.random.Generator,
        color: bool = True,
        link_from_camera: Array | None = None,
        link: CameraLink = "world",
        quality: RenderQuality = "fast",
    ) -> None:
        """Use the scene's camera pose unless `link_from_camera` overrides it."""
        self.sensor, self.intrinsics, self.rng = sensor, intrinsics, rng
        self._world, self._color, self._quality = world, color, quality
        self._link, self._link_from_camera = link, link_from_camera
        self._scene = world.scene
        self._cache_key: object = None
        self._attached_meshes: list[Mesh] = []
        self._update_renderer()

    @property
    def world_from_camera(self) -> Array:
        world = self._world
        if self._link_from_camera is None:
            return world.scene.world_from_camera
        if self._link == "world":
            return self._link_from_camera
        link_poses = world.cell.wrist.compute_link_poses(world.joint_positions)
        return link_poses[0 if self._link == "platform" else -1] @ self._link_from_camera

    def attach_mesh(self, mesh: Mesh) -> None:
        """Attach `mesh`, such as a calibration marker, to the robot's platform. It is given in the platform frame."""
        self._attached_meshes, self._cache_key = [*self._attached_meshes, mesh], None
        self._update_renderer()

    def capture(self) -> Frame:
        return self.measure_frame(self.render_view())

    def measure_frame(self, view: RenderBuffers) -> Frame:
        """Return the frame that the sensor model measures for the noise-free `view`."""
        return self.sensor.measure_frame(view, self.intrinsics, self.world_from_camera, self.rng)

    def compute_segmentation(self, view: RenderBuffers) -> Array:
        """Return the labels (H, W) int16 of `view`, a rendering of the current scene."""
        scene, robot_mesh_count = self._scene, len(build_robot_meshes(self._world.cell)[1])
        labels = [
            0,
            *(FURNITURE_LABEL * (body.shape.category not in _STAGE_CATEGORIES) for body in scene.fixtures),
        ]
        labels += [ROBOT_LABEL, *range(1, len(scene.objects) + 1)]
        labels += [FURNITURE_LABEL] * len(scene.links) + [ROBOT_LABEL] * robot_mesh_count
        return gather_face_values(np.array(labels, np.int16)[view.batch.mesh_ids], view.faces)

    def render_view(self, poses: Array | None = None) -> RenderBuffers:
        """Render the noise-free view, with the objects at `poses` (N, 4, 4) if given.

        Ids are assigned in the order: fixtures, robot base, objects, doors and drawers, moving robot parts.
        """
        world = self._world
        if world.scene is not self._scene:
            self._scene = world.scene
            self._update_renderer()
        if self._link != "world":
            self._renderer = self._create_renderer(())
        object_poses = world.poses if poses is None else poses
        link_poses = np.reshape([body.pose for body in get_current_scene(world).link_bodies], (-1, 4, 4))
        robot_poses = compute_robot_mesh_poses(world.cell, world.joint_positions)
        return self._renderer.render(
            np.concatenate([self._static_poses, object_poses, link_poses, robot_poses])
        )

    def _update_renderer(self) -> None:
        scene = self._scene
        self._static_poses = np.array([body.pose for body in scene.fixtures] + [np.eye(4)])
        shapes = [body.shape for body in (*scene.fixtures, *scene.objects, *scene.link_bodies)]
        cache_key = (
            shapes,
            self._static_poses.tobytes(),
            scene.world_from_camera.tobytes(),
            scene.light,
            scene.decoration,
        )
        if cache_key == self._cache_key:
            return
        self._cache_key = cache_key
        base_mesh, moving_meshes = build_robot_meshes(self._world.cell)
        fixtures = apply_images(furnish_stage(scene, self._world.cell)).fixtures
        meshes = [body.shape.mesh for body in (*fixtures, *scene.objects, *scene.link_bodies)] + moving_meshes
        platform_index = len(shapes) + PLATFORM_MESH_INDEX
        meshes[platform_index] = Mesh.from_meshes([meshes[platform_index], *self._attached_meshes])
        meshes.insert(len(scene.fixtures), base_mesh)
        self._batch = MeshBatch(meshes)
        self._renderer = self._create_renderer((len(self._static_poses), len(shapes) + 1))

    def _create_renderer(self, layer_ends: tuple[int, ...]) -> Renderer:
        light = self._scene.light if self._color else None
        return Renderer(
            self._batch, self.intrinsics, self.world_from_camera, light, layer_ends, self._quality
        )
