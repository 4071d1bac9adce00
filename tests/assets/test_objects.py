import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from tidygym.assets.catalog import SPLITS
from tidygym.assets.layout import Area, PlacementError
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.assets.procedural.objects import OBJECT_FAMILIES, TOOL_FAMILIES
from tidygym.geometry import Box, get_yaw, transform_points
from tidygym.mesh import Affordance

EXPECTED_AFFORDANCES = {
    "spoon": "SCOOP",
    "ladle": "SCOOP",
    "shovel": "SCOOP",
    "fork": "STICK",
    "knife": "CUT",
    "peeler": "CUT",
    "scissors": "CUT",
    "hammer": "POUND",
    "spatula": "SUPPORT",
    "plate": "SUPPORT",
    "mug": "CONTAIN",
    "bottle": "WRAP_GRASP",
}


@pytest.mark.parametrize("category", OBJECT_FAMILIES)
def test_family_has_valid_geometry_mass_and_affordances(category):
    for index in range(15):
        shape = build_procedural_shape(category, "train", index)
        mesh, affordances = shape.mesh, set(shape.mesh.affordances.tolist())
        assert np.isfinite(mesh.vertices).all() and np.isfinite(mesh.normals).all()
        assert trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).volume > 0, "faces are wound outward"
        assert np.abs(mesh.bounds - shape.bounds).max() < 0.012, "visual and collision bounds agree"
        assert abs(mesh.bounds[0, 2] - shape.bounds[0, 2]) < 0.004
        assert 0.02 <= shape.mass < 1.2 and len(shape.collision_primitives) <= 33
        assert Affordance.BACKGROUND not in affordances and (
            category not in TOOL_FAMILIES or Affordance.GRASP in affordances
        )
        assert (
            category not in EXPECTED_AFFORDANCES or Affordance[EXPECTED_AFFORDANCES[category]] in affordances
        )


@pytest.mark.parametrize("category", ["mug", "bookshelf"])
def test_shapes_are_deterministic_and_splits_are_disjoint(category):
    vertex_buffers = {
        build_procedural_shape(category, split, index).mesh.vertices.tobytes()
        for split in SPLITS
        for index in range(20)
    }
    assert len(vertex_buffers) == 60
    assert build_procedural_shape.__wrapped__(category, "val", 7).mesh.vertices.tobytes() in vertex_buffers


@given(st.integers(0, 10_000))
def test_placed_objects_are_disjoint_and_inside_area(seed):
    rng, area, boxes = np.random.default_rng(seed), Area((-0.2, -0.15), (0.2, 0.15), 0.4), []
    for index in range(12):
        shape = build_procedural_shape("box", "train", index)
        try:
            pose = area.place(shape, rng, 0.01)
        except PlacementError:
            continue
        outline = transform_points(pose, shape.collision_points)
        assert (np.abs(outline[:, :2]) <= (0.2 + 1e-9, 0.15 + 1e-9)).all()
        assert outline[:, 2].min() == pytest.approx(0.4)
        boxes.append(Box(pose[:3, 3], shape.size + 0.007, get_yaw(pose)))
    assert len(boxes) > 3 and all(a.compute_iou(b) == 0 for a in boxes for b in boxes if a is not b)
