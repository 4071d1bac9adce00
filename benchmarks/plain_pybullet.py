"""The baseline of the rendering benchmarks: PyBullet's own renderer."""

import numpy as np
import pybullet as p

from tidygym.camera import Intrinsics
from tidygym.geometry import Array, convert_matrix_to_pose, invert_transform
from tidygym.scene import Scene

NEAR, FAR = 0.1, 20.0


def load_scene(scene: Scene) -> None:
    """Load the triangles of `scene`, with one colour per body and no textures."""
    p.resetSimulation()
    for body in (*scene.objects, *scene.fixtures):
        mesh, pose = body.shape.mesh, convert_matrix_to_pose(body.pose)
        visual = p.createVisualShape(
            p.GEOM_MESH,
            vertices=mesh.vertices.tolist(),
            indices=mesh.faces.ravel().tolist(),
            rgbaColor=[*mesh.colors[0] / 255, 1],
        )
        p.createMultiBody(0, -1, visual, pose[:3], pose[3:])


def render_image(intrinsics: Intrinsics, world_from_camera: Array) -> tuple[Array, Array, Array]:
    """Return the colour image, the depth in metres, and the body ids."""
    view = (np.diag([1, -1, -1, 1]) @ invert_transform(world_from_camera)).T.ravel()
    fov = np.degrees(2 * np.arctan(intrinsics.height / 2 / intrinsics.fy))
    projection = p.computeProjectionMatrixFOV(fov, intrinsics.width / intrinsics.height, NEAR, FAR)
    _, _, rgba, z_buffer, ids = p.getCameraImage(
        intrinsics.width, intrinsics.height, view, projection, renderer=p.ER_TINY_RENDERER
    )
    size = (intrinsics.height, intrinsics.width)
    return (
        np.reshape(rgba, (*size, 4))[..., :3],
        FAR * NEAR / (FAR - (FAR - NEAR) * np.reshape(z_buffer, size)),
        np.reshape(ids, size),
    )
