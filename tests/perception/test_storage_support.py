import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidygym.geometry import Box, invert_transform, make_look_at_pose, transform_points
from tidygym.perception.storage.support import trim_to_support


@settings(max_examples=10)
@given(st.floats(0.05, 0.7), st.floats(0.2, 0.45))
def test_open_top_is_trimmed_at_a_step_down_but_not_where_it_is_hidden(drop, edge_y):
    camera = np.array([0.1, -1.0, 0.8])
    x, y = (grid.ravel() for grid in np.meshgrid(np.linspace(-0.2, 0.5, 50), np.linspace(-0.3, 0.6, 70)))
    points = np.column_stack([x, y, 0 * x])
    points[y > edge_y] += (points[y > edge_y] - camera) * drop / camera[2]
    world_from_camera = make_look_at_pose(camera, (0, 0, 0))
    volume = Box.from_bounds((-0.5, -0.3, 0), (0.5, 0.6, 0.5))
    trimmed = trim_to_support(
        volume, transform_points(invert_transform(world_from_camera), points), world_from_camera
    )
    assert trimmed.bounds == pytest.approx(np.array([(-0.5, -0.3, 0), (0.5, edge_y, 0.5)]), abs=0.03)
