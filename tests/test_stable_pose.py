import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from tidygym.stable_pose import find_resting_normals


@given(st.integers(0, 999), st.integers(8, 1500))
def test_center_of_mass_projects_into_hull_in_every_resting_pose(seed, point_count):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(point_count, 3))
    points *= rng.uniform(0.02, 0.1, 3) / np.linalg.norm(points, axis=1, keepdims=True)
    points -= points.mean(axis=0)
    planes, normals = ConvexHull(points).equations, find_resting_normals(points)
    contact_points = normals * (points @ normals.T).max(axis=0)[:, None]
    assert len(normals) and (contact_points @ planes[:, :3].T + planes[:, 3] < 1e-7).all()
