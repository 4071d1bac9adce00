"""Render a scene and compute its labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from tidygym.assets.decoration import apply_images
from tidygym.camera import Intrinsics
from tidygym.geometry import Array, Box, get_yaw, invert_transform, make_transform, transform_points
from tidygym.perception.masks import compute_mask_extents
from tidygym.render.raster import gather_face_values
from tidygym.render.renderer import RenderBuffers, RenderQuality, render_scene
from tidygym.render.sensor import Sensor
from tidygym.sample import Instance, JointLabel, Sample, Volume
from tidygym.scene import Body, Decoration, Scene

_MIN_VISIBLE_FRACTION = 0.2
_MIN_VISIBLE_FLOOR_FRACTION = 0.08
_MAX_DISTANCE = 5.0
_MIN_APPARENT_SIZE = 0.04
"""Minimum angle in radians subtended by the shorter side of a volume's opening."""


@dataclass(frozen=True, eq=False)
class SampleRenderer:
    """Renders the samples of one scene. With `color=False`, frames have an empty `rgb`."""

    scene_index: int
    split: str
    sensor: Sensor
    intrinsics: Intrinsics
    rng: np.random.Generator
    color: bool = True
    quality: RenderQuality = "fast"
    decoration: Decoration = Decoration()
    """Its images cover each scene. Presets furnish their rooms from its seed."""

    def render_storage_sample(self, scene: Scene, require_center_in_view: bool) -> Sample:
        """Return a sample labelled with the storage volumes that are at least partly visible.

        With `require_center_in_view`, select those whose centre projects into the image instead.
        """
        view, sample = self._render_view(scene, 0)
        boxes = scene.volumes
        volumes = _label_volumes(
            boxes,
            view.depth,
            self.intrinsics,
            scene.world_from_camera,
            require_center_in_view,
            self.sensor.max_depth,
        )
        if not scene.links:
            return replace(sample, volumes=volumes)
        labels = {id(volume.box): volume for volume in volumes}
        return _add_joint_labels(sample, scene, view, [labels.get(id(box)) for box in boxes])

    def render_object_sample(self, scene: Scene, view_index: int = 0, include_models: bool = True) -> Sample:
        """Return a sample with masks, 2D boxes and, if `include_models`, poses. Object i has id i + 1."""
        view, sample = self._render_view(scene, view_index)
        return add_object_labels(sample, scene, view, include_models)

    def _render_view(self, scene: Scene, view_index: int) -> tuple[RenderBuffers, Sample]:
        decorated_scene = apply_images(replace(scene, decoration=self.decoration))
        view = render_scene(decorated_scene, self.intrinsics, self.color, self.quality)
        frame = self.sensor.measure_frame(view, self.intrinsics, scene.world_from_camera, self.rng)
        shape_names = {
            body.shape.name
            for body in (*scene.fixtures, *scene.objects)
            if body.shape.category not in ("stage", "stock")
        }
        return view, Sample(self.scene_index, view_index, self.split, frame, shapes=sorted(shape_names))


def add_object_labels(
    sample: Sample, scene: Scene, view: RenderBuffers, include_models: bool = True
) -> Sample:
    """Return `sample` with the object labels derived from `view`, a rendering of `scene`."""
    instance_ids = np.where(view.batch.mesh_ids <= len(scene.objects), view.batch.mesh_ids, 0)
    instances = gather_face_values(instance_ids, view.faces)
    affordances = gather_face_values(
        np.append(np.uint8(0), view.batch.mesh.affordances) * (instance_ids > 0), view.faces
    )
    camera_from_world, objects = invert_transform(scene.world_from_camera), []
    extents = compute_mask_extents(instances, len(scene.objects))[1:].tolist()
    for index, (body, (x0, y0, x1, y1, pixel_count)) in enumerate(zip(scene.objects, extents, strict=True)):
        if pixel_count:
            instance = Instance(
                index + 1,
                body.shape.category,
                (x0, y0, x1, y1),
                pixel_count,
                class_name=body.shape.class_name,
            )
            if include_models:
                pose, bounds = camera_from_world @ body.pose, _compute_upright_box(body)
                instance = replace(instance, model=body.shape.name, camera_from_model=pose, bounds=bounds)
            objects.append(instance)
    meshes = {body.shape.name: body.shape.mesh for body in scene.objects if include_models}
    return replace(sample, objects=objects, instances=instances, affordances=affordances, models=meshes)


def _add_joint_labels(
    sample: Sample, scene: Scene, view: RenderBuffers, labels: list[Volume | None]
) -> Sample:
    """Return `sample` with the `labels` of `scene.volumes`, and the joints that are visible or open one of them.

    A volume without a label is added if one of its links is visible. An enclosed one that is hidden is ignored.
    """
    first_id = 1 + len(scene.objects) + len(scene.fixtures)
    pixel_counts = np.bincount(view.ids.ravel(), minlength=first_id + len(scene.links))[first_id:]
    entries = [
        (label or Volume(box, 0.0), indices)
        for box, label, indices in zip(scene.volumes, labels, scene.access_joint_indices, strict=True)
        if label or pixel_counts[list(indices)].any()
    ]
    joint_indices = sorted(
        {*np.flatnonzero(pixel_counts).tolist(), *(i for _, indices in entries for i in indices)}
    )
    volumes = [
        replace(
            volume,
            ignore=volume.ignore or bool(indices and volume.visible < _MIN_VISIBLE_FRACTION),
            access_joints=tuple(map(joint_indices.index, indices)),
        )
        for volume, indices in entries
    ]
    joints = []
    for index in joint_indices:
        joint = scene.joints[index]
        vectors = (
            tuple(np.asarray(vector, float).tolist()) for vector in (joint.origin, joint.axis, joint.limits)
        )
        origin, axis, limits = vectors
        position = float(scene.joint_positions[index])
        joints.append(
            JointLabel(joint.name, joint.type, origin, axis, limits, position, int(pixel_counts[index]))
        )
    return replace(sample, volumes=volumes, joints=joints)


def _compute_upright_box(body: Body) -> Box:
    world_from_box = make_transform(yaw=get_yaw(body.pose))
    points = transform_points(invert_transform(world_from_box) @ body.pose, body.shape.mesh.vertices)
    return Box.from_bounds(points.min(axis=0), points.max(axis=0)).apply_transform(world_from_box)


def _label_volumes(
    boxes: Sequence[Box],
    depth: Array,
    intrinsics: Intrinsics,
    world_from_camera: Array,
    require_center_in_view: bool,
    max_depth: float,
) -> list[Volume]:
    if not boxes:
        return []
    poses = invert_transform(world_from_camera) @ np.array([box.pose for box in boxes])
    sizes = np.array([box.size for box in boxes])
    fractions = _compute_visible_fractions(
        poses, sizes, depth, (intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy)
    )
    volumes = []
    for box, pose, (visible_fraction, floor_fraction) in zip(boxes, poses, fractions.tolist(), strict=True):
        center = pose[:3, 3]
        if require_center_in_view:
            u, v = intrinsics.project_points(center) if center[2] > 0 else (-1, -1)
            volumes += [Volume(box, visible_fraction)] * bool(
                -0.5 <= u < intrinsics.width - 0.5 and -0.5 <= v < intrinsics.height - 0.5
            )
        elif visible_fraction or floor_fraction:
            distance = np.linalg.norm(center)
            is_too_small = min(box.size[2], box.size[:2].max()) < _MIN_APPARENT_SIZE * distance
            is_poorly_visible = (
                visible_fraction < _MIN_VISIBLE_FRACTION
                or floor_fraction < _MIN_VISIBLE_FLOOR_FRACTION
                or distance > min(_MAX_DISTANCE, max_depth)
            )
            volumes.append(Volume(box, visible_fraction, bool(is_poorly_visible or is_too_small)))
    return volumes


@njit(cache=True)
def _compute_visible_fractions(
    poses: Array, sizes: Array, depth: Array, intrinsics: tuple[float, float, float, float]
) -> Array:
    """Return (N, 2) visible fractions: of a point grid inside each box, and of one on its floor.

    A point is visible if the surface at its pixel is behind it, absent, or inside the box.
    """
    fx, fy, cx, cy = intrinsics
    visible_counts, point = np.zeros((len(poses), 2)), np.empty(3)
    for index in range(len(poses)):
        pose, size = poses[index], sizes[index]
        for i, j, k in np.ndindex(7, 7, 5):
            on_floor = k == 4
            divisor = 6.0 if on_floor else 7.0
            x = (i - 3) / divisor * size[0]
            y = (j - 3) / divisor * size[1]
            z = (-0.5 if on_floor else (k - 1.5) / 4) * size[2]
            for axis in range(3):
                point[axis] = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2] * z + pose[axis, 3]
            u, v = (
                (round(point[0] / point[2] * fx + cx), round(point[1] / point[2] * fy + cy))
                if point[2] > 0.05
                else (-1, -1)
            )
            if not (0 <= u < depth.shape[1] and 0 <= v < depth.shape[0]):
                continue
            depth_ratio, is_inside = depth[v, u] / point[2], True
            for axis in range(3):
                local_coordinate = 0.0
                for row in range(3):
                    local_coordinate += pose[row, axis] * (point[row] * depth_ratio - pose[row, 3])
                is_inside &= abs(local_coordinate) <= size[axis] / 2 + (0.03 if on_floor else 0.002)
            if is_inside or depth_ratio == 0 or depth_ratio >= 1:
                visible_counts[index, int(on_floor)] += 1
    return visible_counts / np.array([196.0, 49.0])
