"""Label sampled placements and grasps by applying them to the true object, without simulating the robot."""

import math
from typing import cast

import numpy as np
from scipy.spatial import KDTree

from tidygym.agents.grasps import DOWN
from tidygym.agents.learned.generalist.grasps import (
    COST_UNIT,
    GRASP_SIZE,
    describe_grasps,
    sample_grasps,
    transform_to_grasps,
)
from tidygym.agents.learned.generalist.layout import LayoutDestination
from tidygym.agents.learned.generalist.placements import (
    PLACEMENT_SIZE,
    RANK_COLUMN,
    describe_placements,
    sample_placements,
)
from tidygym.agents.planner import Planner
from tidygym.agents.scripted.instructed.requirements import is_top_in_view
from tidygym.assets.attributes import can_stand, find_up_axes
from tidygym.cell import FINGER_SIZE
from tidygym.conditions import ORIENTATION_TOLERANCE
from tidygym.geometry import Array, Box, invert_transform, make_unit_vector, transform_points
from tidygym.goal import PLACEMENT_TOLERANCE, Stowed, WorldState
from tidygym.mesh import is_graspable
from tidygym.placement import find_stable_faces
from tidygym.target_poses import HypotheticalState
from tidygym.training.agents.generalist.examples import LABEL_SIZE
from tidygym.training.agents.generalist.expert import Expert, sample_true_points

_MAX_PLACEMENTS, _MAX_GRASPS = 32, 24  # that are labelled, per destination and per approach
_LOAD_POINT_COUNT, _OBSTACLE_POINT_COUNT, _GRASP_POINT_COUNT = 80, 1200, 2500
_MIN_CLEARANCE, _SUFFICIENT_CLEARANCE = 0.003, 0.015  # m from a placed object to another
_UNDERSIDE_THICKNESS = 0.008  # m of a placed object that may touch its support
_RANK_COST, _TURN_COST, _LYING_COST = 2.0, 0.3, 1.0
_SLIP_MARGIN = 0.006  # m beside the pads, by which the contact may move as the fingers close
_MIN_HANDLE_FRACTION = 0.97
_MIN_CONTACT_POINTS, _MAX_STRUCK_POINTS = 4, 2


def label_placements(
    expert: Expert, planner: Planner, row: int, destination: LayoutDestination, rng: np.random.Generator
) -> Array:
    """Return labelled rows of `Example.placements` for some poses of the layout's object `row` at `destination`."""
    layout, geometry = expert.layout, expert.layout.objects[row].geometry
    volume = (
        expert.find_true_volume(destination.box) if destination.kind == "shelf" and destination.box else None
    )
    poses = sample_placements(layout, planner, row, destination)
    if not len(poses) or (destination.kind == "shelf" and volume is None):
        return np.empty((0, LABEL_SIZE + PLACEMENT_SIZE))
    features = describe_placements(layout.observation.frame, geometry, destination, poses)
    # The planner mostly takes the sampler's first poses, so those are labelled more often.
    indices = (features[:, RANK_COLUMN] + 2 * rng.random(len(poses))).argsort()[:_MAX_PLACEMENTS]
    poses, features = poses[indices], features[indices]
    motions = poses @ invert_transform(geometry.pose)
    labels = _test_placements(expert, expert.true_indices[row], motions, volume, destination.kind == "table")
    labels[:, 1] += _TURN_COST * (3 - np.trace(motions[:, :3, :3], axis1=1, axis2=2))
    if destination.target is None:
        labels[:, 1] += _RANK_COST * features[:, RANK_COLUMN]
    if volume and planner.cell.has_full_wrist:
        labels[:, 0] *= is_top_in_view(geometry.local_points, poses, layout.observation.frame)
    return np.column_stack([np.full(len(poses), row), labels, features])


def _test_placements(
    expert: Expert, index: int, motions: Array, volume: Box | None, is_temporary: bool
) -> Array:
    """Return the validity, the cost and the uprightness (K, 3) of true object `index` after each of `motions`."""
    world, rows = expert.world, []
    shape, poses = world.scene.objects[index].shape, motions @ world.poses[index]
    condition = Stowed(index, [volume]) if volume else expert.pending_conditions[index]
    up_axes = find_up_axes(shape) if can_stand(shape) else np.empty((0, 3))
    stable_axes = np.array(
        [*up_axes, *(face[2] for face in find_stable_faces(shape.collision_points))]
    ).reshape(-1, 3)
    obstacles = _build_obstacle_tree(world, index, poses[:, :3, 3])
    for pose in poses:
        if volume:
            pose[2, 3] = volume.bottom_z - (shape.collision_points @ pose[2, :3]).min()
        state = cast(WorldState, HypotheticalState(world, world.poses.copy()))
        state.poses[index] = pose
        points = sample_true_points(world, index, pose, _LOAD_POINT_COUNT)
        points[:, 2] = points[:, 2].clip(min=points[:, 2].min() + _UNDERSIDE_THICKNESS)
        clearance = min(
            obstacles.query(points, distance_upper_bound=_SUFFICIENT_CLEARANCE)[0].min(),
            _SUFFICIENT_CLEARANCE,
        )
        is_upright, is_stable = (
            (axes @ pose[2, :3] > math.cos(ORIENTATION_TOLERANCE)).any() for axes in (up_axes, stable_axes)
        )
        is_satisfied = is_temporary or (condition.is_satisfied(state) and (is_stable or not volume))
        distance = 0.0 if is_temporary else min(condition.compute_distance(state) / PLACEMENT_TOLERANCE, 4)
        cost = (
            distance + 1 - clearance / _SUFFICIENT_CLEARANCE + _LYING_COST * bool(volume and not is_upright)
        )
        rows.append((is_satisfied and clearance > _MIN_CLEARANCE, cost, is_upright))
    return np.array(rows, float)


def _build_obstacle_tree(world: WorldState, index: int, positions: Array) -> KDTree:
    """Return the points of the objects that object `index` could touch at one of `positions` (K, 3)."""
    radii = np.array([np.linalg.norm(body.shape.size) / 2 for body in world.scene.objects])
    distances = np.linalg.norm(world.poses[:, None, :3, 3] - positions, axis=2).min(axis=1)
    others = set(np.flatnonzero(distances < radii + radii[index] + _SUFFICIENT_CLEARANCE).tolist()) - {index}
    point_sets = (sample_true_points(world, i, world.poses[i], _OBSTACLE_POINT_COUNT) for i in others)
    return KDTree(np.concatenate([np.empty((0, 3)), *point_sets]))


def label_grasps(expert: Expert, planner: Planner, row: int, rng: np.random.Generator) -> Array:
    """Return labelled rows of `Example.grasps` for the layout's object `row`, from one random approach."""
    obj, index, world = expert.layout.objects[row], expert.true_indices[row], expert.world
    approaches = planner.find_approaches(row)
    if planner.cell.has_full_wrist:
        approaches += [DOWN, make_unit_vector(rng.uniform(-math.pi, math.pi), -rng.uniform(0, math.pi / 2))]
    approach = approaches[rng.integers(len(approaches))]
    if not (grasps := next(sample_grasps(obj.geometry, obj.handle_mask, planner.cell, approach), None)):
        return np.empty((0, LABEL_SIZE + GRASP_SIZE))
    grasps = [grasps[i] for i in rng.permutation(len(grasps))[:_MAX_GRASPS]]
    points, affordances = world.scene.objects[index].shape.surface_samples
    stride = len(points) // _GRASP_POINT_COUNT + 1
    u, v, w = transform_to_grasps(transform_points(world.poses[index], points[::stride]), grasps)
    gaps = np.abs(u) - np.array([[grasp.opening / 2] for grasp in grasps])
    is_level = (w < 0) & (w > -FINGER_SIZE[2]) & (gaps < FINGER_SIZE[0])
    is_swept = is_level & (np.abs(v) < FINGER_SIZE[1] / 2)
    is_valid = ((is_swept & (gaps < 0)).sum(axis=1) >= _MIN_CONTACT_POINTS) & (
        (is_swept & (gaps > 0)).sum(axis=1) <= _MAX_STRUCK_POINTS
    )
    if expert.goal.require_handle_grasp:
        is_near = is_level & (np.abs(v) < FINGER_SIZE[1] / 2 + _SLIP_MARGIN)
        is_valid &= is_near @ is_graspable(affordances[::stride]).astype(
            float
        ) >= _MIN_HANDLE_FRACTION * is_near.sum(axis=1)
    # The sampler's cost includes the distance to the perceived centre of mass, which the true one replaces.
    costs = [
        g.cost
        + math.dist(g.pose.position, world.poses[index, :3, 3])
        - math.dist(g.pose.position, obj.geometry.center)
        for g in grasps
    ]
    labels = np.column_stack(
        [np.full(len(grasps), row), is_valid, np.divide(costs, COST_UNIT), np.ones(len(grasps))]
    )
    return np.column_stack([labels, describe_grasps(obj.geometry, obj.handle_mask, grasps)])
