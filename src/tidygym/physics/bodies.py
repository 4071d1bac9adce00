"""Creation of the scene's bodies in PyBullet."""

import math
import tempfile
from pathlib import Path

import numpy as np

from tidygym.geometry import Array, convert_matrix_to_pose
from tidygym.physics.engine import pybullet as p
from tidygym.physics.principal_frame import PrincipalFrame
from tidygym.physics.rolling import add_rim_discs
from tidygym.scene import MAX_RESTITUTION, Body
from tidygym.shape import BOX, CYLINDER, Shape, compute_primitive_points

_WAKE_SPEED = 0.3
"""Norm of a twist, in m/s and rad/s, at which PyBullet wakes a body. It exceeds the solver's residual in a pile."""
_RECOVERY_RESTITUTION = 0.2
"""Measured restitution of a cylinder or hull from penetration recovery alone. It lands on one point per substep."""
_MIN_SIMULATED_MASS = 0.02
"""Kilograms. The solver does not converge on a lighter object between the fingers, and ejects it."""
_MAX_CHILDREN = 16
"""PyBullet silently discards the children of a compound shape beyond this count."""
_MAX_PRIMITIVES = 127 * _MAX_CHILDREN
"""A multibody has at most 127 links. An object's primitives beyond this count collide as hulls."""
IDENTITY_QUATERNION = (0.0, 0.0, 0.0, 1.0)


def add_fixture(client: int, body: Body, visual_id: int) -> list[int]:
    """Create the static base of `body`, and return its body ids. `FixtureJoints` creates its links."""
    pose, body_ids = convert_matrix_to_pose(body.pose), []
    for collision_id in create_collision_shapes(client, body.shape, np.zeros(3)):
        body_id = p.createMultiBody(
            0, collision_id, visual_id, pose[:3], pose[3:], useMaximalCoordinates=True, physicsClientId=client
        )
        set_fixture_material(client, body_id, -1, body)
        body_ids.append(body_id)
    return body_ids


def set_fixture_material(client: int, body_id: int, link_index: int, body: Body) -> None:
    p.changeDynamics(
        body_id,
        link_index,
        lateralFriction=body.friction,
        restitution=math.sqrt(body.restitution),
        physicsClientId=client,
    )


def enable_sleeping(client: int, body_id: int) -> None:
    """Let `deactivate_body`, and nothing else, put the multibody `body_id` to sleep. Remove its default damping."""
    p.changeDynamics(
        body_id,
        -1,
        linearDamping=0.0,
        angularDamping=0.0,
        sleepThreshold=0.0,
        activationState=p.ACTIVATION_STATE_ENABLE_SLEEPING,
        physicsClientId=client,
    )


def deactivate_body(client: int, body_id: int) -> None:
    """Put `body_id` to sleep. PyBullet still simulates it while any body near it is awake."""
    p.changeDynamics(
        body_id,
        -1,
        sleepThreshold=_WAKE_SPEED**2,
        activationState=p.ACTIVATION_STATE_SLEEP,
        physicsClientId=client,
    )


def activate_body(client: int, body_id: int) -> None:
    p.changeDynamics(
        body_id, -1, sleepThreshold=0.0, activationState=p.ACTIVATION_STATE_WAKE_UP, physicsClientId=client
    )


def create_placeholder_visual(client: int) -> int:
    """Create one visual shape for all bodies. Without it, PyBullet derives one from each collider, which is slow."""
    visual_id: int = p.createVisualShape(p.GEOM_BOX, halfExtents=(1, 1, 1), physicsClientId=client)
    return visual_id


def get_simulated_mass(body: Body) -> float:
    return max(body.shape.mass * body.mass_scale, _MIN_SIMULATED_MASS)


def compute_radius(body: Body) -> float:
    """Return half the diagonal of the bounding box of `body`, in metres."""
    return math.dist(*body.shape.bounds.tolist()) / 2


def add_object(client: int, body: Body, world_from_body: Array, visual_id: int) -> int:
    """Create the dynamic `body` and return its id. Its PyBullet frame is `PrincipalFrame.from_shape(body.shape)`."""
    frame = PrincipalFrame.from_shape(body.shape)
    primitives, hulls = frame.transform_solids(
        add_rim_discs(body.shape.collision_primitives), body.shape.hulls
    )
    hulls += tuple(compute_primitive_points(row[None]) for row in primitives[_MAX_PRIMITIVES:])
    # PyBullet sets the margin of a compound's children only on the base, so the hulls come first.
    collision_ids = [_create_hull_shape(client, hulls)] if hulls else []
    collision_ids += _create_compound_shapes(client, primitives[:_MAX_PRIMITIVES])
    mass = get_simulated_mass(body)
    body_id = _create_rigid_multibody(
        client, mass, collision_ids, visual_id, frame.to_engine_pose(world_from_body)
    )
    for link in range(-1, len(collision_ids) - 1):
        p.changeDynamics(
            body_id,
            link,
            lateralFriction=body.friction,
            restitution=math.sqrt(_compute_engine_restitution(body)),
            physicsClientId=client,
        )
    p.changeDynamics(
        body_id, -1, localInertiaDiagonal=(mass * frame.unit_moments).tolist(), physicsClientId=client
    )
    enable_sleeping(client, body_id)
    if hulls:
        p.changeDynamics(body_id, -1, collisionMargin=0.0001, physicsClientId=client)
    return body_id


def _compute_engine_restitution(body: Body) -> float:
    """Return the engine's coefficient for which the object `body` rebounds with about `body.restitution`."""
    if body.shape.hulls or CYLINDER in body.shape.collision_primitives[:, 10]:
        return float(
            np.interp(body.restitution, (_RECOVERY_RESTITUTION, MAX_RESTITUTION), (0, MAX_RESTITUTION))
        )
    return body.restitution


def _create_rigid_multibody(
    client: int, mass: float, collision_ids: list[int], visual_id: int, pose: tuple[float, ...]
) -> int:
    """Create one rigid body: the first of `collision_ids` is its base, and the others are massless fixed links."""
    link_count = len(collision_ids) - 1
    origins, orientations = [(0, 0, 0)] * link_count, [IDENTITY_QUATERNION] * link_count
    body_id: int = p.createMultiBody(
        mass,
        collision_ids[0],
        visual_id,
        pose[:3],
        pose[3:],
        linkMasses=[0] * link_count,
        linkCollisionShapeIndices=collision_ids[1:],
        linkVisualShapeIndices=[visual_id] * link_count,
        linkPositions=origins,
        linkOrientations=orientations,
        linkInertialFramePositions=origins,
        linkInertialFrameOrientations=orientations,
        linkParentIndices=[0] * link_count,
        linkJointTypes=[p.JOINT_FIXED] * link_count,
        linkJointAxis=origins,
        flags=p.URDF_ENABLE_SLEEPING,
        physicsClientId=client,
    )
    return body_id


def create_collision_shapes(client: int, shape: Shape, origin: Array) -> list[int]:
    """Create the compound shapes of a fixture's base or link, in a frame at `origin` (3,) in that of `shape`."""
    primitives = shape.collision_primitives - np.append(origin, np.zeros(8))
    hulls = tuple(hull - origin for hull in shape.hulls)
    return ([_create_hull_shape(client, hulls)] if hulls else []) + _create_compound_shapes(
        client, primitives
    )


def _create_compound_shapes(client: int, primitives: Array) -> list[int]:
    """Create as many compound shapes as `primitives` (K, 11) need."""
    return [
        create_compound_shape(client, primitives[start : start + _MAX_CHILDREN])
        for start in range(0, len(primitives), _MAX_CHILDREN)
    ]


def create_compound_shape(client: int, primitives: Array) -> int:
    rows = primitives.tolist()
    assert len(rows) <= _MAX_CHILDREN
    collision_id: int = p.createCollisionShapeArray(
        [p.GEOM_BOX if row[10] == BOX else p.GEOM_CYLINDER for row in rows],
        radii=[row[7] for row in rows],
        halfExtents=[row[7:10] for row in rows],
        lengths=[2 * row[9] for row in rows],
        collisionFramePositions=[row[:3] for row in rows],
        collisionFrameOrientations=[row[3:7] for row in rows],
        physicsClientId=client,
    )
    return collision_id


def _create_hull_shape(client: int, hulls: tuple[Array, ...]) -> int:
    """Create a compound of convex `hulls`. PyBullet builds one only from an OBJ file, with one hull per object."""
    lines, vertex_count = [], 0
    for hull in hulls:
        lines += ["o part", *(f"v {x:.6f} {y:.6f} {z:.6f}" for x, y, z in hull.tolist())]
        lines += [
            f"f {vertex_count + 1} {vertex_count + i} {vertex_count + i + 1}" for i in range(2, len(hull))
        ]
        vertex_count += len(hull)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "hulls.obj")
        path.write_text("\n".join(lines) + "\n", encoding="ascii")
        collision_id: int = p.createCollisionShape(p.GEOM_MESH, fileName=str(path), physicsClientId=client)
    return collision_id
