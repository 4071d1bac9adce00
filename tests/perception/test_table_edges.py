import numpy as np

from tidygym.camera import Frame, Intrinsics
from tidygym.geometry import make_transform
from tidygym.perception.table_edges import measure_table


def test_table_that_fills_the_image_extends_beyond_it():
    rgb, depth = np.zeros((120, 160, 3), np.uint8), np.ones((120, 160), np.float32)
    intrinsics = Intrinsics(160, 120, 150, 150, 79.5, 59.5)
    box = measure_table(Frame(rgb, depth, intrinsics, make_transform((0, 0, 1), roll=np.pi)))
    assert box.size[:2].min() > 4
