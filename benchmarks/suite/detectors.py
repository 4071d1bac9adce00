"""Each detector, on frames of 640 x 480."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from suite import SEED, Case, Work, as_unit_work, scale_image_size
from tidygym.camera import Frame
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.perception.changes import detect_changes
from tidygym.perception.objects import detect_objects
from tidygym.perception.patterns import detect_patterns
from tidygym.perception.poses import estimate_pose
from tidygym.perception.poses.model import ObjectModel
from tidygym.perception.scan import Scan
from tidygym.perception.storage import detect_storage
from tidygym.sample import Sample

Views = list[Sample]


def prepare_detection(preset: str, bind: Callable[[Views], Callable[[], object]], scale: int) -> Work:
    """`bind` takes a scene's views, and returns the call to time."""
    source = Source(Settings(preset, SEED, "test", image_size=scale_image_size((640, 480), scale), views=1))
    calls = [bind(source[index]) for index in range(6)]
    return lambda: len([call() for call in calls])


def bind_storage_from_depth(views: Views) -> Callable[[], object]:
    frame = views[0].frame
    return lambda: detect_storage(Scan.of_depth(frame.depth, frame.intrinsics))


def bind_storage_from_cloud(views: Views) -> Callable[[], object]:
    points = views[0].frame.intrinsics.unproject_depth(views[0].frame.depth).reshape(-1, 3)
    return lambda: detect_storage(Scan.from_point_cloud(points))


def bind_free_space(views: Views) -> Callable[[], object]:
    return lambda: [volume.free.find_largest_box() for volume in detect_storage(views[0].frame).volumes]


def bind_pose_estimation(use_mask: bool, views: Views) -> Callable[[], object]:
    sample, item = views[0], max(views[0].objects, key=lambda item: item.pixels)
    region = {"mask": sample.instances == item.id} if use_mask else {"box": item.box}
    return partial(estimate_pose, sample.frame, ObjectModel.from_mesh(sample.models[item.model]), **region)


def prepare_book_row(count: int, scale: int) -> Work:
    frame, rng = Frame.of_photo(np.zeros((3000, 4000, 3), np.uint8)), np.random.default_rng(SEED)
    edges = np.linspace(10, 3990, count * scale + 1)
    tops = 2000 - rng.uniform(6, 8, count * scale) * (edges[1] - edges[0])
    return as_unit_work(
        partial(detect_patterns, frame, np.column_stack([edges[:-1], tops, edges[1:], 0 * tops + 2000]))
    )


def iter_cases(_: Path) -> Iterator[Case]:
    for name, preset, bind in (
        ("storage, from depth", "storage", bind_storage_from_depth),
        ("storage, from a cloud", "storage", bind_storage_from_cloud),
        ("storage, with free space", "storage", bind_free_space),
        ("objects", "tabletop", lambda v: partial(detect_objects, v[0].frame)),
        (
            "objects, from a photo",
            "tabletop",
            lambda v: partial(detect_objects, Frame.of_photo(v[0].frame.rgb)),
        ),
        ("a pose, from a mask", "tabletop", partial(bind_pose_estimation, True)),
        ("a pose, from a box", "tabletop", partial(bind_pose_estimation, False)),
        ("patterns", "books", lambda v: partial(detect_patterns, v[0].frame)),
        (
            "patterns, from boxes",
            "books",
            lambda v: partial(detect_patterns, v[0].frame, [o.box for o in v[0].objects]),
        ),
        ("changes", "pairs", lambda v: partial(detect_changes, v[0].frame, v[1].frame)),
        (
            "changes, by the network",
            "pairs",
            lambda v: partial(detect_changes, v[0].frame, v[1].frame, "network"),
        ),
    ):
        yield Case(f"detect {name}", partial(prepare_detection, preset, bind), "pixels")
    for count in (30, 300):
        yield Case(f"detect patterns in a row of {count}", partial(prepare_book_row, count), "books")
