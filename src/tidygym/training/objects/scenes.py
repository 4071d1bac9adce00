"""Training scenes for the object network: data set presets, task scenes and table scenes."""

import contextlib
from dataclasses import replace

import numpy as np

from tidygym.assets.catalog import Catalog
from tidygym.assets.decoration import ImageLibrary, furnish_stage
from tidygym.assets.layout import PlacementError, sample_supported_pose
from tidygym.assets.loaders.texture_files import read_texture
from tidygym.assets.materials import Rng, sample_uniform
from tidygym.assets.procedural.robot_meshes import build_robot_meshes, compute_robot_mesh_poses
from tidygym.assets.rooms import create_visual_bodies
from tidygym.camera import Frame
from tidygym.cell import MAX_OPENING, Cell
from tidygym.datasets.labelling import SampleRenderer
from tidygym.datasets.presets import books, tabletop
from tidygym.envs.randomisation import Randomisation
from tidygym.envs.task import Task
from tidygym.envs.tasks.pick_tool import PickTool
from tidygym.envs.tasks.rearrange import Rearrange
from tidygym.envs.tasks.stow import Stow
from tidygym.envs.tasks.unshelve import Unshelve
from tidygym.errors import InputError
from tidygym.goal import Fetched, Seated
from tidygym.mesh import Mesh
from tidygym.physics.servo import compute_joint_positions
from tidygym.render.sensor import SENSORS
from tidygym.sample import Sample
from tidygym.scene import Body, Decoration, Scene
from tidygym.shape import CATEGORIES
from tidygym.training.objects import table_scenes
from tidygym.training.objects.examples import ObjectExample

_TASKS: dict[str, Task] = {
    "rearrange": Rearrange(),
    "picktool": PickTool(),
    "stow": Stow(),
    "unshelve": Unshelve(),
}
_TABLE_SCENES = {
    "supported": table_scenes.sample_support_scenes,
    "clutter": table_scenes.sample_clutter_scenes,
    "packages": table_scenes.sample_package_scenes,
}
_SCENE_PROBABILITIES = {
    "tabletop": 0.16, "supported": 0.1, "books": 0.09, "clutter": 0.24, "packages": 0.15,
    "rearrange": 0.09, "picktool": 0.1, "stow": 0.03, "unshelve": 0.04,
}  # fmt: skip
_AUGMENTATION_PROBABILITIES = {"clutter": 0.6, "packages": 0.85, "books": 0.5}
_DEFAULT_AUGMENTATION_PROBABILITY = 0.2
_FULL_QUALITY_PROBABILITY = 0.6  # the remainder is for environments, which default to fast
_IMPORTED_PROBABILITY = 0.35  # that a preset's or a task's scene has the user's objects
_USER_IMAGE_PROBABILITY = 0.25
_PHOTO_PROBABILITY = 0.07  # that one of the user's images is added, as an example without objects


def generate_examples(seed: int, index: int, catalog: Catalog, images: ImageLibrary) -> list[ObjectExample]:
    """Render two or three views of a random scene type, with shapes from `catalog` and surfaces from `images`."""
    rng = np.random.default_rng([seed, index, 3])
    kind = str(rng.choice(list(_SCENE_PROBABILITIES), p=list(_SCENE_PROBABILITIES.values())))
    sensor = SENSORS[
        str(rng.choice(["kinect_v1", "xtion", "sr305", "ideal"], p=(0.82, 0.06, 0.06, 0.06)))
    ].randomised(rng, 0.5)
    is_full_quality = kind in _TABLE_SCENES or rng.random() < _FULL_QUALITY_PROBABILITY
    decoration = (images if rng.random() < _USER_IMAGE_PROBABILITY else ImageLibrary()).sample_decoration(rng)
    renderer = SampleRenderer(
        index,
        catalog.split,
        sensor,
        sensor.intrinsics,
        rng,
        True,
        "full" if is_full_quality else "fast",
        decoration,
    )
    procedural_catalog = Catalog(catalog.split)
    if kind not in ("clutter", "tabletop", "rearrange", "picktool") or (
        kind != "clutter" and rng.random() > _IMPORTED_PROBABILITY
    ):
        catalog = procedural_catalog
    try:
        samples = _render_samples(kind, renderer, catalog)
    except InputError:  # the user's objects do not suit this scene type
        samples = _render_samples(kind, renderer, procedural_catalog)
    augmentation_probability = _AUGMENTATION_PROBABILITIES.get(kind, _DEFAULT_AUGMENTATION_PROBABILITY)
    if images.textures and rng.random() < _PHOTO_PROBABILITY:
        rgb = read_texture(images.textures[rng.integers(len(images.textures))], is_photo=True).decode_image()
        samples.append(
            Sample(index, 0, catalog.split, Frame.of_photo(rgb), instances=np.zeros(rgb.shape[:2], np.uint16))
        )
    return [ObjectExample.from_sample(sample, CATEGORIES, augmentation_probability) for sample in samples]


def _render_samples(kind: str, renderer: SampleRenderer, catalog: Catalog) -> list[Sample]:
    if kind == "tabletop":
        return tabletop.render_views(renderer, catalog, 3)
    if kind == "books":
        return books.render_views(renderer, catalog) + books.render_views(renderer, catalog)
    scenes = (
        _TABLE_SCENES[kind](renderer.rng, catalog)
        if kind in _TABLE_SCENES
        else _sample_task_scenes(_TASKS[kind], renderer.rng, catalog)
    )
    return [renderer.render_object_sample(scene, include_models=False) for scene in scenes]


def _sample_task_scenes(task: Task, rng: Rng, catalog: Catalog) -> list[Scene]:
    """Return the scene of `task` in its initial state and in a later state, including the robot."""
    robot_name = (
        str(rng.choice(["default", "delta_x1", "taarlab"], p=(0.6, 0.25, 0.15)))
        if task.hint == "picture"
        else "default"
    )
    task = Rearrange(3) if robot_name == "delta_x1" else task
    cell = Cell.from_preset(robot_name, task.tool, task.yaw, task.roll)
    scene, goal = task.sample(rng, cell, catalog)
    later_poses = (scene.poses if goal.target_poses is None else goal.target_poses).copy()
    condition = goal.conditions[0]
    if isinstance(condition, Seated):
        with contextlib.suppress(PlacementError):
            later_poses[condition.object_index] = sample_supported_pose(
                scene.objects[condition.object_index].shape, scene.objects[condition.support_index], rng
            )
    elif isinstance(condition, Fetched):
        later_poses[condition.object_index, 1, 3] -= sample_uniform(rng, 0.02, 0.07)
    scenes = []
    for poses in (scene.poses, later_poses):
        robot_bodies = _sample_robot_bodies(cell, rng)
        objects = [replace(body, pose=pose) for body, pose in zip(scene.objects, poses, strict=True)]
        full_scene = Scene([*scene.fixtures, *robot_bodies], objects, scene.world_from_camera)
        randomisation = Randomisation(
            camera_shift=0.08, camera_turn=0.08, textures=0.4 * (rng.random() < 0.4)
        )
        if rng.random() < 0.7:
            full_scene = replace(
                randomisation.randomise_scene(full_scene, rng),
                decoration=Decoration(int(rng.integers(2**31))),
            )
        scenes.append(furnish_stage(full_scene, cell))
    return scenes


def _sample_robot_bodies(cell: Cell, rng: Rng) -> list[Body]:
    """Return the render-only bodies of the robot, at its home pose or at a random position."""
    tool_pose = cell.home_pose
    if rng.random() >= 0.6:
        tool_pose = replace(tool_pose, position=rng.uniform(cell.work_box[0], cell.work_box[1], 3))
    base_mesh, link_meshes = build_robot_meshes(cell)
    link_poses = compute_robot_mesh_poses(cell, compute_joint_positions(cell, tool_pose, MAX_OPENING))
    posed_meshes = (mesh.apply_transform(pose) for mesh, pose in zip(link_meshes, link_poses, strict=True))
    return create_visual_bodies(Mesh.from_meshes([base_mesh, *posed_meshes]))
