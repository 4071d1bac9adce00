"""Textured scans: a shelf of 20 against PyBullet's own renderer, and the texture lookup against ray casting.

    python benchmarks/scans.py DIRECTORY

DIRECTORY holds textured OBJ files of about 16,000 triangles, such as those of the YCB Object and Model Set.
"""

import sys
from pathlib import Path

import numpy as np
import open3d as o3d
import pybullet as p
import trimesh
from plain_pybullet import load_scene, render_image
from rendering import CAMERA, measure_milliseconds
from scipy import ndimage

from tidygym.assets import materials
from tidygym.assets.loaders.mesh_files import load_mesh
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.loaders.smooth_normals import add_smooth_normals
from tidygym.assets.procedural.builder import Builder
from tidygym.geometry import Array, invert_transform, make_look_at_pose, make_transform, transform_points
from tidygym.mesh import Mesh
from tidygym.render.renderer import Renderer
from tidygym.scene import Body, Light, Scene

SHELF_COUNT, COLUMN_COUNT, COLUMN_WIDTH, SHELF_HEIGHT = 4, 5, 0.26, 0.26
SUPERSAMPLING = 3


def compare_shelf(paths: list[Path], meshes: list[Mesh]) -> None:
    shelf, material = Builder(), materials.sample_wood(np.random.default_rng(0))
    half_width, height = COLUMN_COUNT * COLUMN_WIDTH / 2, SHELF_COUNT * SHELF_HEIGHT
    for z in np.linspace(0, height, SHELF_COUNT + 1):
        shelf.add_aligned_box((-half_width, half_width), (-0.15, 0.15), (z - 0.02, z), material)
    shelf.add_aligned_box((-half_width, half_width), (0.15, 0.17), (0, height), material)
    body = Body(shelf.build_fixture("shelf", "bookshelf"), np.eye(4))
    scene = Scene([body], [], make_look_at_pose((0.1, -1.3, 0.7), (0, 0, height / 2)))
    load_scene(scene)
    poses = [np.eye(4)]
    for index, (path, mesh) in enumerate(zip(paths, meshes, strict=True)):
        row, column = divmod(index, COLUMN_COUNT)
        position = np.array([(column + 0.5) * COLUMN_WIDTH - half_width, 0, row * SHELF_HEIGHT])
        position -= (*mesh.bounds.mean(axis=0)[:2], mesh.bounds[0, 2])
        p.createMultiBody(0, -1, p.createVisualShape(p.GEOM_MESH, fileName=str(path)), position)
        poses.append(make_transform(position))
    # Without layers, every call draws every triangle, into the image and into the shadow map.
    renderer = Renderer([body.shape.mesh, *meshes], CAMERA, scene.world_from_camera, Light(), quality="full")
    render_ms = measure_milliseconds(lambda: renderer.render(np.array(poses)), 30)
    baseline_ms = measure_milliseconds(lambda: render_image(CAMERA, scene.world_from_camera), 3)
    print(
        f"{sum(len(mesh.faces) for mesh in meshes):,} triangles: tidygym {render_ms:.1f} ms, "
        f"getCameraImage without shadows {baseline_ms:.0f} ms, {baseline_ms / render_ms:.1f}x"
    )


def cast_reference_image(path: Path, world_from_camera: Array) -> tuple[Array, Array]:
    """Return the unlit image of `path`, as trimesh reads it and Open3D casts it, and the mask of covered pixels."""
    source = trimesh.load_mesh(path, process=False)
    caster = o3d.t.geometry.RaycastingScene()
    vertices = transform_points(invert_transform(world_from_camera), source.vertices)
    caster.add_triangles(vertices.astype(np.float32), source.faces.astype(np.uint32))
    camera = CAMERA.resize((SUPERSAMPLING * CAMERA.width, SUPERSAMPLING * CAMERA.height))
    rays = camera.unproject_depth(np.ones((camera.height, camera.width), np.float32))
    hits = {name: values.numpy() for name, values in caster.cast_rays(np.dstack([0 * rays, rays])).items()}
    is_hit = np.isfinite(hits["t_hit"])
    weights = hits["primitive_uvs"][is_hit]
    corner_uvs = source.visual.uv[source.faces[hits["primitive_ids"][is_hit]]]
    u, v = np.einsum("nk,nkd->dn", np.column_stack([1 - weights.sum(axis=1), weights]), corner_uvs)
    texture, image = (
        np.asarray(source.visual.material.image.convert("RGB"), float),
        np.zeros((*is_hit.shape, 3)),
    )
    coordinates = ((1 - v) * texture.shape[0] - 0.5, u * texture.shape[1] - 0.5)
    for channel in range(3):
        image[is_hit, channel] = ndimage.map_coordinates(texture[..., channel], coordinates, order=1)
    blocks = (CAMERA.height, SUPERSAMPLING, CAMERA.width, SUPERSAMPLING)
    return image.reshape(*blocks, 3).mean(axis=(1, 3)), is_hit.reshape(blocks).all(axis=(1, 3))


def measure_psnr(path: Path, mesh: Mesh, distance_in_sizes: float) -> float:
    center, size = mesh.bounds.mean(axis=0), np.ptp(mesh.bounds, axis=0).max()
    pose = make_look_at_pose(center + distance_in_sizes * size * np.array([0.6, -0.6, 0.53]), center)
    expected, mask = cast_reference_image(path, pose)
    actual = Renderer([mesh], CAMERA, pose, Light(intensity=0, ambient=1)).render(np.eye(4)[None]).rgb
    return float(10 * np.log10(255**2 / np.square(actual - expected)[mask].mean()))


if __name__ == "__main__":
    p.connect(p.DIRECT)
    scans = {
        path: load_mesh(path, MeshOptions("z"), "object") for path in sorted(Path(sys.argv[1]).rglob("*.obj"))
    }
    fitting_paths = [
        path for path, mesh in scans.items() if np.ptp(mesh.bounds, axis=0).max() < SHELF_HEIGHT - 0.02
    ]
    paths = fitting_paths[: SHELF_COUNT * COLUMN_COUNT]
    compare_shelf(paths, [add_smooth_normals(scans[path]) for path in paths])
    for distance in (2, 6):
        ratios = [measure_psnr(path, scans[path], distance) for path in paths]
        print(
            f"PSNR from {distance} times a scan's size: median {np.median(ratios):.1f} dB, least {min(ratios):.1f} dB"
        )
