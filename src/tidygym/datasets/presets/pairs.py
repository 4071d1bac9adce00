"""A table before and after one to four pick-and-place moves, with a slightly perturbed camera."""

import math
from dataclasses import replace

from tidygym.assets import materials, stage
from tidygym.assets.arrangements import Rearrangement, sample_rearrangement
from tidygym.assets.catalog import Catalog
from tidygym.assets.decoration import furnish_stage
from tidygym.assets.layout import PlacementError, retry
from tidygym.assets.materials import sample_uniform
from tidygym.cell import Cell
from tidygym.datasets.labelling import SampleRenderer
from tidygym.geometry import make_look_at_pose, make_transform, make_unit_vector, transform_points
from tidygym.sample import Move, Sample
from tidygym.scene import Light, Scene

_CELL = Cell()
_CAMERA_TRANSLATION_STD, _CAMERA_ROTATION_STD = 0.004, math.radians(0.4)


def render_views(renderer: SampleRenderer, catalog: Catalog) -> list[Sample]:
    rng = renderer.rng

    def try_sample_change() -> tuple[Rearrangement, list[Move]]:
        change = sample_rearrangement(rng, catalog, int(rng.integers(3, 9)), _CELL.work_box, min_moves=1)
        return change, _sort_moves(change)

    change, moves = retry(try_sample_change, "no feasible moves were sampled; use smaller `objects`")
    table, floor = stage.room(_CELL)
    material = materials.sample_board(rng)
    fixtures = [
        replace(table, shape=replace(table.shape, build_mesh=lambda: table.shape.mesh.apply_tint(material))),
        floor,
    ]
    azimuth = 7 * rng.random()
    elevation = sample_uniform(rng, 0.8, 1.45)
    distance = sample_uniform(rng, 1.15, 1.35)
    world_from_camera = make_look_at_pose(distance * make_unit_vector(azimuth, elevation), (0, 0, 0))
    light = Light().randomise_parameters(rng)
    perturbed_pose = world_from_camera @ make_transform(
        rng.normal(0, _CAMERA_TRANSLATION_STD, 3), *rng.normal(0, _CAMERA_ROTATION_STD, 3)
    )
    moved_objects = [
        replace(body, pose=final_pose)
        for body, final_pose in zip(change.initial_bodies, change.final_poses, strict=True)
    ]
    scene = Scene(fixtures, change.initial_bodies, world_from_camera, light, decoration=renderer.decoration)
    scene = furnish_stage(scene, _CELL)
    scenes = (scene, replace(scene, objects=moved_objects, world_from_camera=perturbed_pose))
    return [
        replace(renderer.render_object_sample(scene, view_index), moves=moves)
        for view_index, scene in enumerate(scenes)
    ]


def _sort_moves(change: Rearrangement) -> list[Move]:
    """Return the moves, each after those that clear its destination.

    A cyclic dependency, as in a swap, raises `PlacementError` so that the scene is resampled.
    """
    pending, moves = dict(change.target_supports), []
    while pending:
        index = next(
            (i for i in pending if not any(_is_blocking(change, j, i) for j in pending if j != i)), None
        )
        if index is None:
            raise PlacementError
        target, source = pending.pop(index), change.source_supports[index]
        support_surface = None if target is None else change.initial_bodies[target].shape.support_surface
        instance_ids = [None if other is None else other + 1 for other in (target, source)]
        moves.append(Move(index + 1, support_surface.relation if support_surface else "to", *instance_ids))
    return moves


def _is_blocking(change: Rearrangement, blocker_index: int, moved_index: int) -> bool:
    """Return whether object `blocker_index`, before its move, occupies the destination of `moved_index`."""
    if change.target_supports[moved_index] is not None:
        return change.source_supports[blocker_index] == change.target_supports[moved_index]
    blocker_points = change.initial_bodies[blocker_index].collision_points
    destination_points = transform_points(
        change.final_poses[moved_index], change.initial_bodies[moved_index].shape.collision_points
    )
    return bool(
        (
            (blocker_points.min(axis=0) < destination_points.max(axis=0))
            & (blocker_points.max(axis=0) > destination_points.min(axis=0))
        )[:2].all()
    )
