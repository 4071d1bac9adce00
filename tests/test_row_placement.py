import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tidygym.geometry import Box, make_transform, transform_points
from tidygym.row_placement import generate_row_poses, generate_stack_poses
from tidygym.rules import Destination, compute_color_fraction, select_shelves

SHELF = Box.from_bounds((-0.3, 0.45, 0.1), (0.3, 0.75, 0.35))


def create_points(size):
    return Box(np.zeros(3), np.array(size)).compute_corners()


def create_obstacles(xs, width=0.05):
    return np.array(
        [Box(np.array([x, 0.49, 0.15]), np.array([width, 0.06, 0.1])).compute_corners() for x in xs]
    ).reshape(-1, 8, 3)


@given(
    st.lists(st.floats(-0.3, 0.3), max_size=5),
    st.tuples(st.floats(0.02, 0.08), st.floats(0.02, 0.16), st.floats(0.03, 0.2)),
    st.floats(-3, 3),
)
def test_row_poses_rest_in_volume_with_room_for_fingers(xs, size, yaw):
    points, obstacles = create_points(size), create_obstacles(xs)
    for pose in generate_row_poses(points, make_transform(yaw=yaw)[:3, :3], [np.eye(3)], [SHELF], obstacles)[
        ::7
    ]:
        placed = transform_points(pose, points)
        assert SHELF.contains_points(placed, 1e-9).all()
        assert abs(placed[:, 2].min() - SHELF.bottom_z) < 1e-9
        for obstacle in obstacles:
            assert (
                max(obstacle[:, 0].min() - placed[:, 0].max(), placed[:, 0].min() - obstacle[:, 0].max())
                > 0.0159
            )


def test_first_row_pose_is_in_narrowest_gap_and_full_row_has_none():
    points = create_points((0.05, 0.05, 0.1))
    poses = generate_row_poses(points, np.eye(3), [np.eye(3)], [SHELF], create_obstacles([0.0, 0.16]))
    assert 0.07 < poses[0, 0, 3] < 0.09
    assert (
        len(
            generate_row_poses(
                points, np.eye(3), [np.eye(3)], [SHELF], create_obstacles(np.arange(-0.3, 0.31, 0.1))
            )
        )
        == 0
    )


def test_stack_poses_start_on_lowest_top_and_omit_full_stack():
    tops = np.array([(0.0, 0.5, 0.2), (0.1, 0.5, 0.15), (0.2, 0.5, 0.33)])
    poses = generate_stack_poses(create_points((0.05, 0.05, 0.04)), np.eye(3), [np.eye(3)], SHELF, tops)
    assert np.allclose(poses[0, :3, 3], (0.1, 0.5, 0.17))
    assert set(poses[:, 0, 3]) == {0.0, 0.1}


def test_destination_selects_shelves_by_level_side_and_anchor():
    shelves = {
        (side, level): Box(np.array([x, 0.6, z]), np.array([0.4, 0.3, 0.25]))
        for (side, x), (level, z) in itertools.product(
            (("left", -0.25), ("right", 0.25)), (("bottom", 0.15), ("top", 0.45))
        )
    }
    boxes = list(shelves.values())
    assert select_shelves(Destination("on", "top", "left"), boxes) == [shelves["left", "top"]]
    assert select_shelves(Destination(level="bottom"), boxes) == [
        shelves["left", "bottom"],
        shelves["right", "bottom"],
    ]
    assert select_shelves(Destination("below"), boxes, [shelves["right", "top"]]) == [
        shelves["right", "bottom"]
    ]
    assert select_shelves(Destination("above"), boxes, [shelves["right", "top"]]) == []


def test_color_fraction_counts_doubtful_hue_only_with_tolerance():
    red, orange, grey, blue = (200, 20, 20), (220, 90, 20), (120, 120, 120), (20, 60, 200)
    colors = np.array([red, orange, grey, blue], np.uint8)
    assert compute_color_fraction(colors, "red") == compute_color_fraction(colors, "blue") == 0.25
    assert compute_color_fraction(colors, "red", 1.0) == 0.5
