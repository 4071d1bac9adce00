"""How an object stands, and how an instruction may describe its size."""

from functools import lru_cache

import numpy as np

from tidygym.geometry import Array, make_transform
from tidygym.placement import FACE_ROTATIONS, find_stable_faces
from tidygym.shape import CUBOID_CATEGORIES, Shape
from tidygym.symmetry import find_equivalent_axes

_FORMLESS_CATEGORIES = ("object", "fruit", "ball", "toy", "packet")  # nothing says which way up they are
_MIN_LENGTH_RATIO = 0.8  # of a cuboid's longest side; a camera cannot tell a longer side from that one
_QUARTER_TURN = make_transform(yaw=np.pi / 2).round()[:3, :3]


def can_stand(shape: Shape) -> bool:
    """Return whether `shape` has an upright pose, and is stable in it."""
    stable_faces = find_stable_faces(shape.collision_points)
    is_stable = any((face == _get_upright_face(shape)).all() for face in stable_faces)
    return is_stable and shape.category not in _FORMLESS_CATEGORIES


def find_up_axes(shape: Shape) -> Array:
    """Return the directions (K, 3) in `shape` of which one points up when it stands.

    A box or a book stands on either end of its longest side. Any other object stands as modelled, or in a pose
    with the same form.
    """
    if shape.category not in CUBOID_CATEGORIES:
        return find_equivalent_axes(shape, (0.0, 0.0, 1.0))
    axes = np.eye(3)[shape.size >= _MIN_LENGTH_RATIO * shape.size.max()]
    return np.concatenate([axes, -axes])


@lru_cache(maxsize=1024)
def get_standing_rotation(shape: Shape) -> Array:
    """Return the rotation (3, 3) in which `shape` stands with its narrow side to the front, and a spine outwards."""
    return _rotate_narrow_side_to_front(shape, _get_upright_face(shape))


def get_flat_rotation(shape: Shape) -> Array:
    """Return the rotation (3, 3) in which `shape` is stacked: a cuboid on its largest face, any other upright."""
    face = _get_face(int(shape.size.argmin())) if shape.category in CUBOID_CATEGORIES else np.eye(3)
    return _rotate_narrow_side_to_front(shape, face)


def _rotate_narrow_side_to_front(shape: Shape, rotation: Array) -> Array:
    width, depth, _ = np.abs(rotation) @ shape.size
    return np.asarray(_QUARTER_TURN @ rotation) if width > depth else rotation


def _get_upright_face(shape: Shape) -> Array:
    return _get_face(int(shape.size.argmax()) if shape.category in CUBOID_CATEGORIES else 2)


def _get_face(axis: int) -> Array:
    return next(face for face in FACE_ROTATIONS if face[2, axis] > 0)
