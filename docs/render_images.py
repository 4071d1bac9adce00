"""Regenerate `docs/images`. `labelling.jpg` is a screenshot of `tidygym label` on storage scene 17."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from tidygym.agents.episode_loop import run_episode
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.assets.procedural.objects import OBJECT_FAMILIES
from tidygym.camera import Intrinsics
from tidygym.datasets.preview import draw_preview
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.envs.registry import make_registered_env
from tidygym.evaluation.video_recording import record_episode, render_panels
from tidygym.geometry import Array, make_look_at_pose
from tidygym.perception.changes import detect_changes
from tidygym.perception.objects import detect_objects
from tidygym.perception.patterns import detect_patterns
from tidygym.perception.storage import Scan, detect_storage
from tidygym.render import detection_overlays
from tidygym.render.overlay import save_image, tile_images
from tidygym.render.renderer import Renderer
from tidygym.scene import Light

IMAGE_DIRECTORY = Path(__file__).with_name("images")


def render_task(task: str, seed: int, step: int, **options: object) -> Array:
    env, frames = make_registered_env(f"tidygym/{task}-v0", render_mode="rgb_array", **options), []
    run_episode(
        env,
        "oracle",
        seed,
        lambda: frames.append(
            render_panels(env.unwrapped, show_goal=task not in ("ClearPile", "Unshelve"))
            if len(frames) == step
            else None
        ),
    )
    return tile_images([frames[step]], 1, 960)


def render_tidy_difficulties() -> Array:
    images = []
    for difficulty, seed in (("easy", 0), ("medium", 4), ("hard", 3)):
        with make_registered_env(
            "tidygym/Tidy-v0", difficulty=difficulty, split="val", render_quality="full"
        ) as env:
            env.reset(seed=seed)
            images.append(env.unwrapped.get_camera("cell").capture().rgb)
    return tile_images(images, 3, 420)


def render_object(category: str, index: int) -> Array:
    mesh = build_procedural_shape(category, "train", index).mesh
    center, size = mesh.bounds.mean(axis=0), np.linalg.norm(np.ptp(mesh.bounds, axis=0))
    camera = Intrinsics(320, 240, 520, 520, 159.5, 119.5)
    pose = make_look_at_pose(center + size * np.array([0.5, -1.6, 1.2]), center)
    return Renderer([mesh], camera, pose, Light(), quality="full").render(np.eye(4)[None]).rgb


def render_cameras() -> Array:
    names = ("cell", "overhead", "wrist")
    env, images = make_registered_env("tidygym/Rearrange-v0", cameras=names, render_quality="full"), []

    def capture_images() -> None:
        if len(images) < len(names) and env.unwrapped.world.tip_position[2] < 0.1:
            images.extend(env.unwrapped.get_camera(name).capture().rgb for name in names)

    run_episode(env, "oracle", 5, capture_images)
    return tile_images(images, 3, 420)


def render_qualities() -> Array:
    sources = [
        Source(Settings(preset, render_quality=quality))
        for preset in ("tabletop", "books")
        for quality in ("fast", "full")
    ]
    return tile_images(
        [source[index][0].frame.rgb for source, index in zip(sources, (3, 3, 7, 7), strict=True)], 2, 520
    )


def render_perception() -> Array:
    table, shelf, (before, after) = (
        Source(Settings(preset, split="test"))[index]
        for preset, index in (("tabletop", 3), ("books", 1), ("pairs", 5))
    )
    detections, patterns = detect_objects(table[0].frame), detect_patterns(shelf[0].frame)
    boxes, names = zip(*((item.box, item.category) for item in detections.objects), strict=True)
    moves = [
        (m.before and m.before.box, m.after and m.after.box, str(m))
        for m in detect_changes(before.frame, after.frame).moves
    ]
    tiles = [
        *np.split(
            detection_overlays.draw_objects(table[0].frame.rgb, *detections.masks, boxes, names), 2, axis=1
        ),
        detection_overlays.draw_groups(
            shelf[0].frame.rgb, patterns.boxes, [(g.box, g.pattern) for g in patterns.groups]
        ),
        detection_overlays.draw_moves(before.frame.rgb, after.frame.rgb, moves)[:, :800],
    ]
    return tile_images(tiles, 2, 520)


def write_clip(path: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        record_episode(
            make_registered_env("tidygym/Tidy-v0", split="test"),
            "scripted",
            5,
            video := Path(directory, "a.mp4"),
            compact=True,
            speed=4,
            show_goal=False,
        )
        filter_graph = "fps=6,split[a][b];[a]palettegen=max_colors=128[p];"
        filter_graph += "[b][p]paletteuse=dither=bayer:bayer_scale=4:diff_mode=rectangle"
        subprocess.run(
            [get_ffmpeg_exe(), "-v", "error", "-y", "-i", video, "-vf", filter_graph, path], check=True
        )


if __name__ == "__main__":
    write_clip(IMAGE_DIRECTORY / "demo.gif")
    save_image(IMAGE_DIRECTORY / "perception.jpg", render_perception())
    save_image(IMAGE_DIRECTORY / "cameras.jpg", render_cameras())
    save_image(IMAGE_DIRECTORY / "quality.jpg", render_qualities())
    save_image(IMAGE_DIRECTORY / "tidy.jpg", render_tidy_difficulties())
    seed_and_step = {
        "Reach": (0, 6),
        "PickPlace": (1, 36),
        "Stow": (7, 160),
        "Rearrange": (5, 40),
        "PickTool": (2, 42),
        "PutAway": (3, 240),
        "ClearPile": (0, 120),
    }
    for name, moment in seed_and_step.items():
        save_image(IMAGE_DIRECTORY / f"{name.lower()}.jpg", render_task(name, *moment))
    save_image(IMAGE_DIRECTORY / "unshelve.jpg", render_task("Unshelve", 3, 47, pattern="shelved"))
    save_image(
        IMAGE_DIRECTORY / "objects.jpg",
        tile_images([render_object(category, i) for category in OBJECT_FAMILIES for i in range(2)], 7, 140),
    )
    views = [
        Source(Settings(preset))[index][-1]
        for preset, index in (("storage", 17), ("tabletop", 3), ("books", 1), ("pairs", 3))
    ]
    save_image(IMAGE_DIRECTORY / "presets.jpg", tile_images([draw_preview(view) for view in views], 2, 640))
    scan = Scan.of_depth(views[0].frame.depth, views[0].frame.intrinsics)
    detections, image = detect_storage(scan).volumes, scan.image
    boxes, labels = [volume.box for volume in detections], [f"{volume.score:.2f}" for volume in detections]
    free_boxes = [box for volume in detections for box in volume.free.find_regions()]
    overlay = detection_overlays.draw_storage_detections(
        image.depth, image.intrinsics, scan.world_from_camera, boxes, labels, free_boxes
    )
    save_image(IMAGE_DIRECTORY / "detection.jpg", tile_images([overlay], 1, 960))
