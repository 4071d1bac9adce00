"""An editable native data set, with atomic edits and persistent undo."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tidygym.camera import Frame
from tidygym.datasets.edit_history import EditHistory
from tidygym.datasets.formats import native
from tidygym.datasets.formats.writer import encode_json
from tidygym.datasets.frame_matching import FrameMatcher, compute_frame_hash
from tidygym.datasets.settings import Settings
from tidygym.errors import InputError, check_version
from tidygym.io.files import check_directory_empty, replacing
from tidygym.sample import Sample

VERSION = 2
"""`labelling_version` in format.json. Version 1 lacks that key and `.metadata`, and stores frame i as scene i."""
DRAFT_SPLIT = ".draft"
"""The split of incomplete scenes, which readers ignore."""
_METADATA_DIRECTORY = ".metadata"

SceneKey = tuple[str, int]
"""Split name and scene index."""
Metadata = Mapping[str, Any]
"""A frame's editing state that is not a label, as JSON."""


class LabelStore:
    """Each scene belongs to the frame in `frames` that has the same images and intrinsics, at any index.

    Raises `InputError` if `directory` has labels and none belongs to `frames`. Without `frames`, only the
    scene-level methods apply.
    """

    def __init__(self, directory: Path, preset: str, frames: Sequence[Frame] = ()) -> None:
        self.directory, self.frames, self._matcher = directory, frames, FrameMatcher(frames)
        if frames and not any(map(self.is_readable, range(len(frames)))):
            frames[0].check_images()  # reading the frame raises the cause
        self._writer = native.NativeWriter(Settings(preset, views=1))
        header = self._writer.create_header() | {"unsplit": True, "labelling_version": VERSION}
        stored_header = self._read_header(preset)
        self._history = EditHistory(directory)
        self._scene_hashes: dict[int, str] = {}
        self._match_scenes(set())
        if self._scene_hashes:
            self._check_frames_match(compare_pose=preset == "storage")
        if stored_header != header:
            with replacing(directory / "format.json") as temporary_path:
                temporary_path.write_bytes(encode_json(header, 2))

    def count_edits(self) -> int:
        return self._history.count_edits()

    def is_readable(self, frame_index: int) -> bool:
        return bool(self._matcher.get_hash(frame_index))

    def list_scene_indices(self) -> list[int]:
        return sorted(map(_parse_scene_index, self.directory.glob("train/[0-9]*")))

    def list_labelled_frames(self) -> list[int]:
        stored_indices = set(self.list_scene_indices())
        return [index for index, scene in enumerate(self._scene_indices) if scene in stored_indices]

    def list_unmatched_scenes(self) -> list[int]:
        """Return the stored scenes whose frames are missing from `frames`, changed or unreadable."""
        return sorted(set(self.list_scene_indices()) - set(self._scene_indices))

    def load_sample(self, scene_index: int, view_index: int = 0, split: str = "train") -> Sample | None:
        path = self.directory / native.get_scene_path(split, scene_index)
        return native.read_sample(path, view_index) if path.exists() else None

    def load_frame_sample(self, frame_index: int) -> Sample | None:
        return self.load_sample(self._scene_indices[frame_index])

    def load_metadata(self, frame_index: int) -> Metadata:
        path = self.directory / self._get_metadata_path(frame_index)
        return json.loads(path.read_bytes()) if path.exists() else {}

    def save_scenes(self, scenes: Mapping[SceneKey, Sequence[Sample]]) -> None:
        """Replace the views of each scene in one edit. An empty list of views deletes the scene."""
        self._save_edit(list(scenes), scenes.__getitem__, {})

    def save_frames(
        self,
        frame_indices: Sequence[int],
        create_sample: Callable[[int], Sample | None],
        metadata: Mapping[int, Metadata] | None = None,
    ) -> None:
        """Store `create_sample(frame_index)` for each frame, and `metadata` by frame index, in one edit.

        None removes a frame's labels. One sample is in memory at a time.
        """
        frame_by_scene = {("train", self._scene_indices[index]): index for index in frame_indices}

        def create_views(key: SceneKey) -> list[Sample]:
            sample = create_sample(frame_by_scene[key])
            return [replace(sample, split=key[0], scene=key[1])] if sample else []

        documents = {self._get_metadata_path(index): data for index, data in (metadata or {}).items()}
        self._save_edit(list(frame_by_scene), create_views, documents)

    def undo_edit(self) -> list[int]:
        """Revert the last edit, and return the indices of the frames that it changed."""
        paths = list(map(Path, self._history.undo_edit()))
        scene_indices = {_parse_scene_index(path) for path in paths if path.parent.name == "train"}
        # A restored scene may belong to a different frame than the one that its index was reserved for.
        previous_assignment = self._scene_indices
        self._match_scenes(scene_indices)
        restored, deleted = (
            scene_indices & self._scene_hashes.keys(),
            scene_indices - self._scene_hashes.keys(),
        )
        assignments = enumerate(zip(previous_assignment, self._scene_indices, strict=True))
        frame_indices = [
            index for index, (previous, current) in assignments if current in restored or previous in deleted
        ]
        hashes = [path.stem for path in paths if path.parent.name == _METADATA_DIRECTORY]
        return frame_indices or [
            index for index in map(self._matcher.find_frame, hashes) if index is not None
        ]

    def _read_header(self, preset: str) -> dict[str, Any] | None:
        if not (self.directory / "format.json").exists():
            check_directory_empty(self.directory)
            return None
        header: dict[str, Any] = native.Dataset(self.directory).header
        if header["preset"] != preset or not header.get("unsplit"):
            raise InputError(
                f"{self.directory} contains other data, not {preset!r} labels; choose a different directory"
            )
        if "labelling_version" in header:
            check_version(self.directory, header["labelling_version"], VERSION)
        return header

    def _match_scenes(self, changed_indices: Set[int]) -> None:
        """Hash the scenes in `changed_indices` and those not yet hashed, and assign a scene index to each frame."""
        hashes = {index: value for index, value in self._scene_hashes.items() if index not in changed_indices}
        self._scene_hashes = {
            index: hashes.get(index) or compute_frame_hash(self._load_stored_frame(index))
            for index in (self.list_scene_indices() if self.frames else ())
        }
        self._scene_indices = self._matcher.assign_scenes(self._scene_hashes)

    def _load_stored_frame(self, scene_index: int) -> Frame:
        return native.read_sample(self.directory / native.get_scene_path("train", scene_index), 0).frame

    def _check_frames_match(self, compare_pose: bool) -> None:
        """Raise `InputError` if no scene matches a frame or, with `compare_pose`, if the camera pose differs."""
        advice = "restore the original input to continue these labels, or choose a different directory"
        if not (frame_indices := self.list_labelled_frames()):
            intrinsics = self._load_stored_frame(min(self._scene_hashes)).intrinsics
            raise InputError(
                f"{self.directory} contains other data: its frames differ from these in their images, depth scale "
                f"or calibration (it was labelled with intrinsics {intrinsics.fx:g} {intrinsics.fy:g} "
                f"{intrinsics.cx:g} {intrinsics.cy:g}); {advice}"
            )
        frame = self.frames[frame_indices[0]]
        stored_pose = self._load_stored_frame(self._scene_indices[frame_indices[0]]).world_from_camera
        if (
            compare_pose
            and frame.has_pose
            and not np.allclose(frame.world_from_camera, stored_pose, atol=1e-6)
        ):
            raise InputError(f"{self.directory} was labelled with a different world_from_camera; {advice}")

    def _get_metadata_path(self, frame_index: int) -> str:
        return f"{_METADATA_DIRECTORY}/{self._matcher.get_hash(frame_index)}.json"

    def _save_edit(
        self,
        keys: Sequence[SceneKey],
        get_views: Callable[[SceneKey], Sequence[Sample]],
        documents: Mapping[str, Metadata],
    ) -> None:
        def iter_files() -> Iterator[tuple[str, bytes | None]]:
            for key in keys:
                if views := get_views(key):
                    yield from self._writer.encode_scene(views)[0].items()
                else:
                    yield native.get_scene_path(*key), None
            for path, document in documents.items():
                yield path, encode_json(document) if document else None

        for _, scene_index in keys:
            self._scene_hashes.pop(scene_index, None)
        self._history.apply_edit([*(native.get_scene_path(*key) for key in keys), *documents], iter_files())


def _parse_scene_index(path: Path) -> int:
    return int(path.name.partition(".")[0])
