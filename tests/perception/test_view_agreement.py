import numpy as np

from tidygym.geometry import invert_transform, make_transform
from tidygym.perception.table_segments import segment_points
from tidygym.perception.view_agreement import ObjectView

BOUNDS = np.array([(-0.5, -0.3, 0.007), (0.5, 0.3, 0.25)])


def test_true_motion_has_the_least_mismatch(make_env):
    env = make_env("Relocate", split="val").unwrapped
    env.reset(seed=0)
    camera, poses = env.get_camera(), (env.world.poses, env.goal.target_poses)
    frames = [camera.measure_frame(camera.render_view(pose)) for pose in poses]
    view, goal_view = (ObjectView(frame, max(segment_points(frame, BOUNDS), key=len)) for frame in frames)
    errors = [
        np.eye(4),
        make_transform(roll=np.pi / 2),
        make_transform(pitch=np.pi),
        make_transform((0.02, 0, 0)),
    ]
    motions = poses[1][0] @ np.array(errors) @ invert_transform(poses[0][0])
    costs = view.compute_mismatch(goal_view, motions)
    assert costs.argmin() == 0
    assert np.allclose(goal_view.compute_mismatch(view, np.linalg.inv(motions)), costs, atol=1e-4)
