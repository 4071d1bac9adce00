"""Identify frames by their images and intrinsics, so that labels follow them when a recording is edited."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple

import numpy as np

from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.io.digests import compute_digest

_DEPTH_STEPS_PER_METRE = 10_000
"""Depth is rounded before hashing, so that floating-point rounding in its unit conversion has no effect."""


def compute_frame_hash(frame: Frame) -> str:
    """Return a hash of the images and intrinsics. It excludes the pose, which labelling estimates."""
    depth_steps = np.rint(frame.depth.astype(np.float32) * _DEPTH_STEPS_PER_METRE)
    return compute_digest(np.array(astuple(frame.intrinsics), np.float32), frame.rgb, depth_steps)


class FrameMatcher:
    """Finds frames by hash. A frame is read only when a search reaches it, and again only if that failed."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self._frames = frames
        self._hashes: dict[int, str] = {}
        self._indices_by_hash: dict[str, list[int]] = {}
        self._unread_indices = set(range(len(frames)))

    def get_hash(self, frame_index: int) -> str:
        """Return the frame's hash, or "" if it is unreadable."""
        if frame_index not in self._hashes:
            try:
                self._hashes[frame_index] = compute_frame_hash(self._frames[frame_index])
            except InputError, OSError:
                return ""
            self._indices_by_hash.setdefault(self._hashes[frame_index], []).append(frame_index)
            self._unread_indices.remove(frame_index)
        return self._hashes[frame_index]

    def find_frame(self, frame_hash: str, start_index: int = 0, excluded: Collection[int] = ()) -> int | None:
        """Return the index nearest to `start_index` of a frame with `frame_hash`, or None."""
        known_indices = [
            index for index in self._indices_by_hash.get(frame_hash, ()) if index not in excluded
        ]
        # Only an unread frame that is at least as near as every known match can replace it.
        radius = min((abs(index - start_index) for index in known_indices), default=math.inf)
        unread_indices = [index for index in self._unread_indices if abs(index - start_index) <= radius]
        indices = sorted(known_indices + unread_indices, key=lambda index: (abs(index - start_index), index))
        return next((i for i in indices if i not in excluded and self.get_hash(i) == frame_hash), None)

    def assign_scenes(self, scene_hashes: Mapping[int, str]) -> list[int]:
        """Return a distinct scene index for each frame: that of its scene in `scene_hashes`, or an unused one."""
        frame_count = len(self._frames)
        # Unmoved frames are matched first, so that identical frames keep their own labels.
        scene_by_frame = {
            index: index
            for index, frame_hash in scene_hashes.items()
            if index < frame_count and self.get_hash(index) == frame_hash
        }
        for scene_index in sorted(scene_hashes.keys() - scene_by_frame.keys()):
            frame_index = self.find_frame(scene_hashes[scene_index], scene_index, scene_by_frame)
            if frame_index is not None:
                scene_by_frame[frame_index] = scene_index
        unused_offset = max(frame_count, max(scene_hashes, default=0) + 1)
        return [
            scene_by_frame.get(index, index + unused_offset * (index in scene_hashes))
            for index in range(frame_count)
        ]
