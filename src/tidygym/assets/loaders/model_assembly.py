"""Validate the links and joints that a reader has found, and assemble them into a `Model`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidygym.articulation import Joint
from tidygym.assets.loaders.model_description import (
    MAX_JOINT_COUNT,
    Inertial,
    Model,
    RigidPart,
)
from tidygym.errors import InputError, check_count
from tidygym.geometry import Array

_MAX_MAGNITUDE = 1e6
"""Of a coordinate, a mass or a coefficient in SI units. It also rejects NaN and infinity."""
_MAX_HINGE_LIMIT = 4 * math.pi
"""Radians. Exporters write a larger limit for a hinge that has none."""


@dataclass(frozen=True, eq=False)
class JointDeclaration:
    """A joint between the links `parent` and `child`. `origin` (3,) and `axis` (3,) are in the model's frame.

    `type` is "fixed", "revolute", "continuous", "prismatic", or an unsupported type. A limit may be infinite.
    """

    name: str
    type: str
    parent: str
    child: str
    origin: Array
    axis: Array
    limits: tuple[float, float] = (-math.inf, math.inf)
    damping: float = 0.0
    friction: float = 0.0


def check_finite(path: Path, description: str, values: object, minimum: float = -_MAX_MAGNITUDE) -> None:
    """Raise `InputError` unless all `values` are from `minimum` to `_MAX_MAGNITUDE`."""
    numbers = np.asarray(values, float)
    if not (is_valid := (numbers >= minimum) & (numbers <= _MAX_MAGNITUDE)).all():
        raise InputError(
            f"{path}: {description} has the value {numbers[~is_valid][0]:g}; "
            f"it must be from {minimum:g} to {_MAX_MAGNITUDE:g}"
        )


def create_inertials(
    path: Path, link_name: str, mass: float, model_from_inertial: Array, inertia: Array
) -> tuple[Inertial, ...]:
    """Return the inertial for `mass` and the tensor `inertia` (3, 3), or nothing for the placeholder mass 0."""
    check_finite(path, f"the mass of link {link_name!r}", mass, 0)
    check_finite(path, f"the inertial of link {link_name!r}", np.append(model_from_inertial, inertia))
    return (
        (Inertial(mass, np.zeros(3), inertia / mass).apply_transform(model_from_inertial),)
        if mass > 1e-9
        else ()
    )


def check_unique_names(path: Path, description: str, names: Iterable[str]) -> None:
    unique_names = set()
    for name in names:
        if name in unique_names:
            raise InputError(f"{path} has several {description} named {name!r}; give each a unique name")
        unique_names.add(name)


def sort_joints[T](
    path: Path, link_names: Iterable[str], edges: Sequence[tuple[str, str, str, T]]
) -> list[T]:
    """Return the values of `edges`, parents first. An edge is a joint's name, its parent, its child and a value."""
    links, children = set(link_names), set()
    check_unique_names(path, "joints", (edge[0] for edge in edges))
    for name, parent, child, _ in edges:
        for link in (parent, child):
            if link not in links:
                raise InputError(f"{path}: joint {name!r} references the link {link!r}, which is not defined")
        if child in children:
            raise InputError(
                f"{path}: joint {name!r} gives link {child!r} a second parent; loops are unsupported"
            )
        children.add(child)
    connected_links, remaining_edges, values = links - children, list(edges), []
    while remaining_edges:
        if not (edge := next((edge for edge in remaining_edges if edge[1] in connected_links), None)):
            raise InputError(
                f"{path}: joint {remaining_edges[0][0]!r} is part of a loop; links must form a tree"
            )
        remaining_edges = [other for other in remaining_edges if other is not edge]
        connected_links.add(edge[2])
        values.append(edge[3])
    return values


def assemble_model(
    path: Path, links: Mapping[str, RigidPart], declarations: Sequence[JointDeclaration]
) -> Model:
    """Merge the `links` that fixed joints connect. Links without a parent form the base."""
    part_indices, joints = dict.fromkeys(links, 0), list[Joint]()
    for declaration in sort_joints(path, links, [(d.name, d.parent, d.child, d) for d in declarations]):
        part_indices[declaration.child] = part_indices[declaration.parent]
        is_locked = declaration.type in ("revolute", "prismatic") and declaration.limits == (0, 0)
        if declaration.type != "fixed" and not is_locked:
            joints.append(_create_joint(path, declaration, part_indices[declaration.parent] - 1))
            part_indices[declaration.child] = len(joints)
    check_count(path, "movable joints", len(joints), MAX_JOINT_COUNT)
    parts = [RigidPart()] * (len(joints) + 1)
    for name, link in links.items():
        check_finite(path, f"the friction of link {name!r}", link.frictions, 0)
        parts[part_indices[name]] += link if link.visuals else RigidPart(link.collisions) + link
    if not any(part.visuals for part in parts):
        raise InputError(f"{path} has no link with visual or collision geometry")
    return Model(tuple(parts), tuple(joints), (0.0,) * len(joints))


def _create_joint(path: Path, declaration: JointDeclaration, parent_index: int) -> Joint:
    name, joint_type, (low, high) = declaration.name, declaration.type, declaration.limits
    if joint_type == "continuous":
        joint_type, low, high = "revolute", -math.inf, math.inf
    if joint_type not in ("revolute", "prismatic"):
        raise InputError(
            f"{path}: joint {name!r} has the unsupported type {joint_type!r}; "
            "the supported types are fixed, revolute (hinge, continuous) and prismatic (slide)"
        )
    if max(-low, high) > (_MAX_MAGNITUDE if joint_type == "prismatic" else _MAX_HINGE_LIMIT):
        if joint_type == "prismatic":
            raise InputError(
                f"{path}: the prismatic joint {name!r} has no limits; give it a lower and an upper limit"
            )
        low, high = max(low, min(high, 0) - math.pi), min(high, max(low, 0) + math.pi)
    check_finite(path, f"joint {name!r}", [low, high, *declaration.origin, *declaration.axis])
    check_finite(
        path, f"the damping or friction of joint {name!r}", [declaration.damping, declaration.friction], 0
    )
    if low > high:
        raise InputError(
            f"{path}: joint {name!r} has the lower limit {low:g}, above its upper limit {high:g}"
        )
    if (length := np.linalg.norm(declaration.axis)) < 1e-9:
        raise InputError(f"{path}: joint {name!r} has a zero axis")
    return Joint(
        name,
        "prismatic" if joint_type == "prismatic" else "revolute",
        declaration.origin,
        declaration.axis / length,
        (low, high),
        declaration.damping,
        declaration.friction,
        parent_index,
    )
