"""Convert a model to the `Shape` of a piece of furniture."""

import math
from dataclasses import replace

from tidygym.articulation import Joint
from tidygym.assets.loaders.model_annotation import PartAnnotation, annotate_model
from tidygym.assets.loaders.model_description import Model, RigidPart
from tidygym.assets.loaders.smooth_normals import add_smooth_normals
from tidygym.assets.mass_properties import compute_mass_properties
from tidygym.geometry import Box, make_transform
from tidygym.shape import Link, Shape

_DENSITY = 600.0
"""Of a link without a declared mass, in kg/m³: that of chipboard."""
_DEFAULT_JOINT_DYNAMICS = {"revolute": (0.2, 0.2), "prismatic": (5.0, 3.0)}
"""Estimated damping and friction, in the units of `Joint`, of a household hinge and runner. No real joint has none."""


def create_furniture_shape(name: str, category: str, model: Model, has_storage: bool = True) -> Shape:
    """Return `model` as a closed, annotated shape that faces -y, with the centre of its base at the origin."""
    annotation = annotate_model(model)
    yaw = -math.pi / 2 - annotation.front_yaw
    low, high = annotation.model.parts[0].build_mesh().apply_transform(make_transform(yaw=yaw)).bounds
    bottom_z = min(part.build_mesh().bounds[0, 2] for part in annotation.model.parts if part.visuals)
    offset = (-(low[0] + high[0]) / 2, -(low[1] + high[1]) / 2, -bottom_z)
    annotation = annotation.apply_transform(make_transform(offset, yaw), yaw)
    (base, *parts), joints = (
        zip(annotation.model.parts, annotation.parts, strict=True),
        annotation.model.joints,
    )
    links = [
        _create_link(joint, _create_part_shape(f"{name}/{joint.name}", category, *part, has_storage), part[0])
        for joint, part in zip(joints, parts, strict=True)
    ]
    return replace(_create_part_shape(name, category, *base, has_storage), links=tuple(links))


def _create_part_shape(
    name: str, category: str, part: RigidPart, annotation: PartAnnotation, has_storage: bool
) -> Shape:
    mesh = add_smooth_normals(part.build_mesh())
    return Shape(
        name,
        category,
        lambda: mesh,
        annotation.primitives,
        annotation.hulls,
        volumes=tuple(Box.from_bounds(*volume.bounds) for volume in annotation.volumes if has_storage),
        access_joints=annotation.access_joints if has_storage else (),
        friction=part.compute_friction(),
    )


def _create_link(joint: Joint, shape: Shape, part: RigidPart) -> Link:
    if not (joint.damping or joint.friction):
        damping, friction = _DEFAULT_JOINT_DYNAMICS[joint.type]
        joint = replace(joint, damping=damping, friction=friction)
    if inertial := part.combine_inertials():
        shape = replace(shape, mass=inertial.mass)
    elif part.solid_elements:
        shape = replace(
            shape, mass=_DENSITY * compute_mass_properties(shape.collision_primitives, shape.hulls).volume
        )
    return Link(joint, shape)
