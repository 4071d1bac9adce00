"""Rigid shapes: visual mesh, collision geometry, storage volumes and support surface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tidygym.articulation import Joint
from tidygym.geometry import CORNER_SIGNS, Array, Box, convert_matrix_to_pose, convert_poses_to_matrices
from tidygym.mesh import Mesh

BOX, CYLINDER = 0.0, 1.0
POINT_SPACING = 0.004
FRICTION_RANGE = (0.3, 0.8)
"""The friction coefficients that objects and furniture may have."""

CATEGORIES = (
    "object", "box", "bottle", "jar", "book", "cutting_board", "plate", "bowl", "mug", "pot", "pan", "tray",
    "spoon", "fork", "knife", "whisk", "ladle", "peeler", "spatula", "hammer", "scissors", "shovel",
    "can", "cup", "fruit", "packet", "ball", "toy",
)  # fmt: skip
"""Object categories. Append only: class indices in observations and in stored data refer to this order."""
GOAL_CATEGORIES = CATEGORIES[: CATEGORIES.index("can")]
"""The categories that a goal can name. Stored policies depend on their count, so a goal calls the others "object"."""
CUBOID_CATEGORIES = ("box", "book")

_RIM_ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
_CYLINDER_POINTS = np.array([(np.cos(angle), np.sin(angle), z) for z in (-1.0, 1.0) for angle in _RIM_ANGLES])


@dataclass(frozen=True)
class SupportSurface:
    """The horizontal surface on which a shape supports objects, in the shape's frame.

    It is a rectangle with `half_extents`, or a disc of radius `half_extents[0]` if `is_round`. `rim_height` is the
    height of the surrounding wall: the relation is "in" for a surface with a rim, and "on" otherwise.
    """

    center: tuple[float, float, float]
    half_extents: tuple[float, float]
    is_round: bool = False
    rim_height: float = 0.0

    @property
    def relation(self) -> str:
        return "in" if self.rim_height else "on"


@dataclass(frozen=True, eq=False)
class Shape:
    """A rigid shape. `name` is its identity: shapes with equal names must be equal.

    An object's origin is its centre of mass, and it is stable on a horizontal surface when its z axis is up.
    Furniture has zero mass; its origin is on the floor below its centre, and its front faces -y.

    The collision geometry is the union of `collision_primitives` (K, 11) and `hulls`. A primitive is a position, a
    quaternion, half extents, and `BOX` or `CYLINDER` (about its local z). A hull is a point set (N, 3).
    `unit_inertia` (3, 3) is the inertia tensor about the origin divided by `mass`, in m²; None selects that of the
    collision geometry at uniform density. The mesh is built lazily, because environments without a camera
    do not need it.

    Articulated furniture has `links`. Its mesh, collision geometry and `volumes` are then those of the base alone.
    `access_joints` is empty or has, for each of `volumes`, the names of the joints that open it.

    `class_name` is the label in exported data, and defaults to `category`. `class_id` and `friction` are None
    unless the user's files declare them.
    """

    name: str
    category: str
    build_mesh: Callable[[], Mesh]
    collision_primitives: Array
    hulls: tuple[Array, ...] = ()
    mass: float = 0.0
    volumes: tuple[Box, ...] = ()
    support_surface: SupportSurface | None = None
    unit_inertia: Array | None = None
    links: tuple[Link, ...] = ()
    access_joints: tuple[tuple[str, ...], ...] = ()
    class_name: str = ""
    class_id: int | None = None
    friction: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "class_name", self.class_name or self.category)

    def __getstate__(self) -> dict[str, object]:
        """Pickle the built mesh in place of `build_mesh`, which is often a closure."""
        return vars(self) | {"mesh": self.mesh, "build_mesh": None}

    @property
    def goal_category(self) -> str:
        return self.category if self.category in GOAL_CATEGORIES else "object"

    @cached_property
    def mesh(self) -> Mesh:
        return self.build_mesh()

    @cached_property
    def collision_points(self) -> Array:
        """Points (N, 3) whose convex hull is that of the collision geometry."""
        return np.concatenate([compute_primitive_points(self.collision_primitives), *self.hulls])

    @cached_property
    def bounds(self) -> Array:
        """Minimum and maximum corners (2, 3) of the collision geometry."""
        return np.array([self.collision_points.min(axis=0), self.collision_points.max(axis=0)])

    @property
    def size(self) -> Array:
        return self.bounds[1] - self.bounds[0]

    @cached_property
    def surface_samples(self) -> tuple[Array, Array]:
        """Points (N, 3) sampled on the mesh surface, and their affordances (N,)."""
        points, face_indices = self.mesh.sample_surface(POINT_SPACING, np.random.default_rng(0))
        return points, self.mesh.affordances[face_indices]


@dataclass(frozen=True, eq=False)
class Link:
    """A door or drawer. `shape` is rigid, has the link's mass and volumes, and is in the closed furniture's frame."""

    joint: Joint
    shape: Shape


def compute_primitive_points(primitives: Array) -> Array:
    """Return the box corners and cylinder rim points (N, 3) of `primitives` (K, 11)."""
    poses = convert_poses_to_matrices(primitives)
    point_sets = []
    for primitive_type, unit_points in ((BOX, CORNER_SIGNS), (CYLINDER, _CYLINDER_POINTS)):
        mask = primitives[:, 10] == primitive_type
        local_points = unit_points * primitives[mask, None, 7:10]
        point_sets.append(
            (local_points @ poses[mask, :3, :3].swapaxes(1, 2) + primitives[mask, None, :3]).reshape(-1, 3)
        )
    return np.concatenate(point_sets)


def transform_primitives(a_from_b: Array, primitives: Array) -> Array:
    """Return `primitives` (K, 11), given in frame b, in frame a."""
    poses = [convert_matrix_to_pose(pose) for pose in a_from_b @ convert_poses_to_matrices(primitives)]
    return np.hstack([np.reshape(poses, (-1, 7)), primitives[:, 7:]])


def list_convex_parts(primitives: Array, hulls: Sequence[Array] = ()) -> list[Array]:
    """Return the points (N, 3) of each of `primitives` (K, 11), followed by `hulls`."""
    return [*(compute_primitive_points(row[None]) for row in primitives), *hulls]
