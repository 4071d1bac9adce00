"""Depth and ids of cluttered Stow scenes, against PyBullet's `getCameraImage` and Open3D's ray casting."""

import time
from collections.abc import Callable

import numpy as np
import open3d as o3d
import pybullet as p
from plain_pybullet import load_scene, render_image
from scipy import ndimage

from tidygym.assets.catalog import Catalog
from tidygym.cell import Cell
from tidygym.envs.tasks.stow import Stow
from tidygym.geometry import invert_transform
from tidygym.render.renderer import RenderBuffers, Renderer
from tidygym.render.sensor import SENSORS
from tidygym.scene import Scene

CAMERA = SENSORS["ideal"].intrinsics


def measure_milliseconds(call: Callable[[], object], repeat_count: int) -> float:
    call()
    start = time.process_time()
    for _ in range(repeat_count):
        call()
    return (time.process_time() - start) / repeat_count * 1000


def compare_with_ray_casting(scene: Scene, view: RenderBuffers) -> tuple[float, float]:
    """Return the largest depth error in mm away from face edges, and the fraction of all pixels within 0.1 mm."""
    caster = o3d.t.geometry.RaycastingScene()
    for body in (*scene.objects, *scene.fixtures):
        mesh = body.shape.mesh.apply_transform(invert_transform(scene.world_from_camera) @ body.pose)
        caster.add_triangles(mesh.vertices, mesh.faces.astype(np.uint32))
    rays = CAMERA.unproject_depth(np.ones(view.faces.shape, np.float32))
    error = np.abs(
        np.nan_to_num(caster.cast_rays(np.dstack([0 * rays, rays]))["t_hit"].numpy(), posinf=0) - view.depth
    )
    is_interior = ndimage.maximum_filter(view.faces, 3) == ndimage.minimum_filter(view.faces, 3)
    return 1000 * error[is_interior].max(), (error < 1e-4).mean()


def measure_scene(scene: Scene) -> tuple[float, ...]:
    bodies = [*scene.objects, *scene.fixtures]
    # No body is marked as static, so every triangle is rasterised on each call.
    renderer = Renderer([body.shape.mesh for body in bodies], CAMERA, scene.world_from_camera)
    poses = np.array([body.pose for body in bodies])
    render_ms = measure_milliseconds(lambda: ((view := renderer.render(poses)).depth, view.ids), 200)
    load_scene(scene)
    baseline_ms = measure_milliseconds(lambda: render_image(CAMERA, scene.world_from_camera), 3)
    triangle_count = sum(len(body.shape.mesh.faces) for body in bodies)
    return triangle_count, render_ms, baseline_ms, *compare_with_ray_casting(scene, renderer.render(poses))


if __name__ == "__main__":
    p.connect(p.DIRECT)
    cell, catalog = Cell.from_preset("default", "side"), Catalog("test")
    rows = np.array(
        [
            measure_scene(Stow(clutter=4).sample(np.random.default_rng(seed), cell, catalog)[0])
            for seed in range(10)
        ]
    )
    triangle_count, render_ms, baseline_ms, _, fraction = rows.mean(axis=0)
    print(
        f"{triangle_count:,.0f} triangles: tidygym {render_ms:.2f} ms, "
        f"getCameraImage {baseline_ms:.0f} ms, {baseline_ms / render_ms:.0f}x"
    )
    print(
        f"against Open3D: at most {rows[:, 3].max():.3f} mm inside faces, {fraction:.3%} of all pixels within 0.1 mm"
    )
