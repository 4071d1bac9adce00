import numpy as np
import pytest

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.instructed.storage_scene import StorageScene
from tidygym.envs.tasks.tidy import Tidy

PARKED_POSITION = (-0.55, 0.1, 0.48)


@pytest.fixture
def observe_scene(make_env, monkeypatch):
    monkeypatch.setattr(Tidy, "get_initial_pose", lambda _, cell: cell.make_pose(PARKED_POSITION))
    env = make_env("Tidy", difficulty="hard", split="val").unwrapped
    env.reset(seed=39)
    camera = env.get_camera()
    return env, lambda: SceneObservation(camera.capture(), env.cell, env.cell.make_pose(PARKED_POSITION))


def test_shelf_includes_row_of_tall_books_and_keeps_its_objects_while_unchanged(observe_scene):
    env, observe = observe_scene
    scene = StorageScene.from_observation(observe())
    books = [obj for obj in scene.objects if obj.shelf and obj.category == "book"]
    true_xs = [
        pose[0, 3]
        for body, pose in zip(env.world.scene.objects, env.world.poses, strict=True)
        if body.shape.category == "book" and pose[1, 3] > env.cell.furniture_distance
    ]
    assert np.sort([book.center[0] for book in books]) == pytest.approx(sorted(true_xs), abs=0.02)
    scene.add_observation(observe())
    assert set(books) <= set(scene.objects)
