from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tidygym.agents.scripted.instructed.enclosed_volume import (
    add_content_margins,
    list_placement_volumes,
    remove_content_margins,
)
from tidygym.geometry import Box

CAMERA_POSITION = np.array([0.2, -0.5, 1.0])
sizes = st.tuples(st.floats(0.15, 0.8), st.floats(0.08, 0.4), st.floats(0.08, 0.4)).map(np.array)


@given(sizes, st.floats(-0.3, 0.3), st.booleans())
def test_placement_volumes_are_within_contents_volume(size, yaw, is_drawer):
    measured, link = Box(np.array([0.3, 0.5, 0.25]), size, yaw), SimpleNamespace(is_drawer=is_drawer)
    volume = add_content_margins(measured, link)
    assert np.allclose(remove_content_margins(volume, link).compute_corners(), measured.compute_corners())
    for part in (measured, *list_placement_volumes(volume, link, CAMERA_POSITION)):
        assert part.size.min() > 0
        assert volume.contains_points(part.compute_corners(), 1e-9).all()


def test_first_row_in_drawer_is_behind_what_its_panel_hides():
    volume = Box.from_bounds((0.1, 0.2, 0.05), (0.5, 0.5, 0.2))
    front_y = list_placement_volumes(volume, SimpleNamespace(is_drawer=True), CAMERA_POSITION)[0].bounds[0, 1]
    ray_height = np.interp(0.2, (CAMERA_POSITION[1], front_y), (CAMERA_POSITION[2], 0.05))
    assert ray_height > 0.2 - 1e-9
