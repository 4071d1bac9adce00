import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidygym.camera import Frame, Intrinsics
from tidygym.perception.objects.resizing import crop_frame


@given(st.integers(0, 30), st.integers(0, 20), st.integers(4, 30), st.integers(4, 20), st.floats(0.5, 3))
def test_center_of_crop_has_ray_of_center_of_window(x, y, width, height, scale):
    intrinsics = Intrinsics(64, 48, 50.0, 55.0, 30.0, 25.0)
    frame = Frame(np.zeros((48, 64, 3), np.uint8), np.ones((48, 64), np.float32), intrinsics, np.eye(4))
    crop = crop_frame(frame, (x, y, width, height), scale)
    ray = np.linalg.solve(intrinsics.matrix, (x + (width - 1) / 2, y + (height - 1) / 2, 1))
    assert crop.intrinsics.project_points(ray[None])[0] == pytest.approx(
        (np.array(crop.depth.shape[::-1]) - 1) / 2
    )
