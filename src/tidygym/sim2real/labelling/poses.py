"""Register models to a frame with point pairs and ICP, and render labels from their poses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from tidygym.assets.loaders.category_names import infer_object_category
from tidygym.assets.loaders.mesh_files import load_mesh
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.camera import Frame
from tidygym.datasets.labelling import add_object_labels
from tidygym.errors import InputError
from tidygym.geometry import Array, fit_rigid_transform, invert_transform, transform_points
from tidygym.mesh import Mesh, compute_face_normals
from tidygym.perception.poses.model import ObjectModel
from tidygym.render.renderer import RenderBuffers, render_scene
from tidygym.sample import Sample
from tidygym.scene import Body, Scene
from tidygym.shape import Shape
from tidygym.sim2real.labelling.icp import Correspondences, register_points, solve_icp_step

_MIN_CLICK_SPREAD, _MAX_PAIR_ERROR = 0.004, 0.02  # m
_OCCLUSION_DISTANCE = 0.03
"""Metres. Measured depth this far in front of a model belongs to an occluder."""
_MAX_ICP_POINTS = 1500
_COARSE_MATCH_DISTANCE = 0.012  # m


@dataclass(frozen=True, eq=False)
class LabelTarget:
    """An object model whose pose is to be labelled."""

    name: str
    category: str
    mesh: Mesh

    @classmethod
    def from_file(cls, path: Path, options: MeshOptions) -> LabelTarget:
        return cls(path.stem, infer_object_category(path.name), load_mesh(path, options, "object"))

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.name, self.category, lambda: self.mesh, np.empty((0, 11)))

    @cached_property
    def model(self) -> ObjectModel:
        return ObjectModel.from_mesh(self.mesh)


PoseMap = dict[LabelTarget, Array]
"""The `world_from_model` of each target."""


def fit_pose_to_pairs(model_points: Array, world_points: Array) -> Array:
    """Return `world_from_model` from three or more corresponding points (N, 3)."""
    if len(world_points) < 3:
        raise InputError(f"a pose requires three or more pairs of points, got {len(world_points)}")
    for points in (model_points, world_points):
        singular_values = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        if singular_values[1] < _MIN_CLICK_SPREAD:
            degeneracy = "coincide" if singular_values[0] < _MIN_CLICK_SPREAD else "are collinear"
            raise InputError(
                f"the clicks {degeneracy}, so the rotation is undetermined: spread them over the object"
            )
    pose = fit_rigid_transform(model_points, world_points)
    if (
        residual := np.linalg.norm(transform_points(pose, model_points) - world_points, axis=1).max()
    ) > _MAX_PAIR_ERROR:
        raise InputError(f"the pairs disagree by {1000 * residual:.0f} mm: check them, and the model's units")
    return pose


def refine_pose(frame: Frame, target: LabelTarget, pose: Array, table_plane: Array | None) -> Array:
    """Refine an initial `world_from_model` by ICP.

    `table_plane` (4,) maps a homogeneous world point to its height above the table, whose points are excluded.
    """
    search_mask = cv2.dilate((_render_view(frame, {target: pose}).ids > 0).view(np.uint8), np.ones((9, 9)))
    points = transform_points(
        frame.world_from_camera, frame.unproject_pixels(*np.nonzero(search_mask * frame.depth))
    )
    points = points if table_plane is None else points[points @ table_plane[:3] + table_plane[3] > 0.005]
    # The coarse stage is point-to-point, so that the object's outline constrains motion along its flat faces.
    model_from_world = register_points(
        points[:: len(points) // _MAX_ICP_POINTS + 1],
        target.model.points,
        invert_transform(pose),
        _COARSE_MATCH_DISTANCE,
    )
    return refine_poses_multiview([frame], {target: invert_transform(model_from_world)})[target]


def refine_poses_multiview(frames: Sequence[Frame], object_poses: PoseMap) -> PoseMap:
    """Refine `object_poses` by point-to-plane ICP over all `frames`.

    Only visible model surfaces are matched, so that a mug's inner wall is not matched to its outer wall.
    """
    for kernel_scale in (0.008, 0.006, 0.004, 0.003, 0.003, 0.003):
        matches_by_frame = [find_correspondences(frame, object_poses) for frame in frames]
        object_poses = {
            target: solve_icp_step([matches[index] for matches in matches_by_frame], kernel_scale) @ pose
            for index, (target, pose) in enumerate(object_poses.items())
        }
    return object_poses


def find_correspondences(frame: Frame, object_poses: PoseMap) -> list[Correspondences]:
    """Match each target's rendered points (source) to the measured points at the same pixels, in the world frame."""
    view, correspondences = _render_view(frame, object_poses), []
    rendered, ids = replace(frame, depth=view.depth), view.ids
    for index, pose in enumerate(object_poses.values(), 1):
        eroded_mask = cv2.erode((ids == index).view(np.uint8), np.ones((3, 3))) > 0
        pixels = np.argwhere(
            eroded_mask & (frame.depth > 0) & (np.abs(frame.depth - rendered.depth) < _OCCLUSION_DISTANCE)
        )
        v, u = pixels[:: len(pixels) // _MAX_ICP_POINTS + 1].T
        mesh = view.batch.mesh
        normals = (
            compute_face_normals(mesh.vertices[mesh.faces[view.faces[v, u]]].astype(float)) @ pose[:3, :3].T
        )
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
        rendered_points, measured_points = (
            transform_points(frame.world_from_camera, source.unproject_pixels(v, u))
            for source in (rendered, frame)
        )
        correspondences.append(Correspondences(rendered_points, measured_points, normals))
    return correspondences


def render_labels(frame: Frame, scene: int, object_poses: PoseMap) -> Sample:
    """Return a sample with boxes, instance and affordance masks, and poses."""
    view = _render_view(frame, object_poses)
    view.faces[(frame.depth > 0) & (frame.depth < view.depth - _OCCLUSION_DISTANCE)] = -1
    sample = Sample(scene, 0, "train", frame, shapes=sorted(target.name for target in object_poses))
    return add_object_labels(sample, _create_scene(frame, object_poses), view)


def _create_scene(frame: Frame, object_poses: PoseMap) -> Scene:
    return Scene(
        [], [Body(target.shape, pose) for target, pose in object_poses.items()], frame.world_from_camera
    )


def _render_view(frame: Frame, object_poses: PoseMap) -> RenderBuffers:
    return render_scene(_create_scene(frame, object_poses), frame.intrinsics, color=False)
