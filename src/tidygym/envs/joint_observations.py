"""The entries of a state observation that change when a door or a drawer moves."""

import numpy as np

from tidygym.envs.link_geometry import measure_link
from tidygym.envs.row_encoding import MAX_VOLUMES, compute_sort_distance, encode_box
from tidygym.geometry import Array, transform_points
from tidygym.goal import Goal, JointAt
from tidygym.scene import Scene

JOINT_ROW_SIZE = 16


def encode_volumes(scene: Scene) -> Array:
    """Return the centre, size and yaw (`MAX_VOLUMES`, 7) of the nearest storage volumes."""
    rows = np.zeros((MAX_VOLUMES, 7), np.float32)
    volumes = sorted(scene.volumes, key=lambda box: compute_sort_distance(box.center[0], box.bottom_z))
    for row, box in zip(rows, volumes, strict=False):
        row[:] = encode_box(box)
    return rows


def encode_joints(scene: Scene, goal: Goal, row_count: int) -> Array:
    """Return one row for each of the `row_count` links that are nearest when closed, in the order of `Scene.joints`.

    Columns: type (0 absent, 1 revolute, 2 prismatic), origin, axis, limits, position, whether the goal requires a
    position, that position, whether there is a handle, and the handle's centre.
    """
    targets = {c.joint_index: c.position for c in goal.conditions if isinstance(c, JointAt)}
    rows, distances = np.zeros((max(row_count, len(scene.joints)), JOINT_ROW_SIZE), np.float32), []
    for index, (joint, link, body) in enumerate(
        zip(scene.joints, scene.links, scene.link_bodies, strict=True)
    ):
        geometry, position = measure_link(link), scene.joint_positions[index]
        type_code = 1 + (joint.type == "prismatic")
        rows[index, :9] = type_code, *joint.origin, *joint.axis, *joint.limits
        rows[index, 9:12] = position, index in targets, targets.get(index, 0.0)
        if geometry.handles:
            rows[index, 12:] = 1, *transform_points(body.pose, geometry.handles[0].center)
        x, _, z = transform_points(joint.compute_transform(-position) @ body.pose, geometry.panel.center)
        distances.append(round(compute_sort_distance(x, z), 6))
    return rows if len(rows) == row_count else rows[np.sort(np.argsort(distances, kind="stable")[:row_count])]
