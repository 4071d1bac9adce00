"""Find the closed position of each door and drawer. A file may have any position at 0."""

from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull

from tidygym.articulation import Joint
from tidygym.assets.loaders.model_description import Model, RigidPart
from tidygym.geometry import Array, transform_points
from tidygym.mesh import Mesh, compute_face_areas

_SAMPLE_COUNT = 400
_PROTRUSION_TOLERANCE = 0.01
"""Metres. A limit replaces position 0 only if the link protrudes less by this much."""
_DOOR_QUANTILE = 0.25
"""More than this fraction of a closed door's surface is its inner face, which touches the body at any thickness."""


def close_model(model: Model) -> Model:
    """Return `model` with each joint's position 0 where its link protrudes least from the base's convex hull.

    A range that extends to both sides of that position loses the side that moves the link into the base.
    """
    planes = np.unique(
        ConvexHull(model.parts[0].build_solid_mesh().vertices, qhull_options="QJ").equations.round(3), axis=0
    )
    for index in range(len(model.joints)):
        joint, parts = model.joints[index], [model.parts[i + 1] for i in model.find_subtree(index)]
        points, positions = _sample_points(parts), (float(np.clip(0.0, *joint.limits)), *joint.limits)
        protrusions = np.array(
            [_measure_protrusion(joint, position, points, planes) for position in positions]
        )
        closed_index = int(np.argmin(protrusions + np.array([0, 1, 1]) * _PROTRUSION_TOLERANCE))
        model = model.move_joint(index, positions[closed_index])
        low, high = model.joints[index].limits
        if low < 0 < high and abs(difference := protrusions[2] - protrusions[1]) > _PROTRUSION_TOLERANCE:
            joints = list(model.joints)
            joints[index] = replace(joints[index], limits=(0.0, high) if difference > 0 else (low, 0.0))
            model = replace(model, joints=tuple(joints))
    return model


def _sample_points(parts: list[RigidPart]) -> Array:
    if not (meshes := [element.mesh for part in parts for element in part.solid_elements]):
        return np.zeros((0, 3))
    mesh = Mesh.from_meshes(meshes)
    area = compute_face_areas(mesh.triangles).sum()
    return (
        mesh.sample_surface(np.sqrt(area / _SAMPLE_COUNT), np.random.default_rng(0))[0]
        if area
        else mesh.vertices
    )


def _measure_protrusion(joint: Joint, position: float, points: Array, planes: Array) -> float:
    """Return how far the link's `points` (N, 3) are outside the hull with `planes` (M, 4), in metres."""
    if not len(points):
        return 0.0
    points = transform_points(joint.compute_transform(position), points)
    distances = (points @ planes[:, :3].T + planes[:, 3]).max(axis=1).clip(min=0)
    return float(distances.mean() if joint.type == "prismatic" else np.quantile(distances, _DOOR_QUANTILE))
