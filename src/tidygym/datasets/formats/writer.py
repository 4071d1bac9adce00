"""The base class of format writers, and the encoders that they share."""

import io
import json
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import cv2
import numpy as np

from tidygym.assets.books import PATTERNS
from tidygym.datasets.settings import Settings
from tidygym.geometry import Array
from tidygym.render.sensor import resolve_sensor
from tidygym.sample import Instance, Sample
from tidygym.shape import CATEGORIES

_IDEAL_SENSOR_DEPTH_UNIT = 0.0002

FileContents = dict[str, bytes]
"""Contents by path in the format's directory.

Files are published in this order, so the files that readers enumerate must come last.
"""
IndexFile = tuple[str, Callable[[BinaryIO], object]]


@dataclass(frozen=True)
class StoredScenes:
    """The input of a format's index files. `directory` is the format's, and `splits` are those with scenes.

    `read_records(split)` lazily yields the scene records in order. `jobs` is the number of worker processes.
    """

    directory: Path
    splits: Sequence[str]
    read_records: Callable[[str], Iterator[Any]]
    jobs: int | None


@dataclass
class Writer(ABC):
    """Worker processes encode scenes. One process stores them in order, then writes the index files."""

    settings: Settings
    class_ids: Mapping[str, int] = field(default_factory=dict)
    """The id, from 1, of each class of a data set with a user's objects. If it is empty, the preset's classes apply."""
    presets: ClassVar[tuple[str, ...]]
    label_description: ClassVar[str]

    @abstractmethod
    def encode_scene(self, views: Sequence[Sample]) -> tuple[FileContents, Any]:
        """Return a scene's files, and a JSON-serialisable record of the data that the index files need."""

    def register_scene(self, files: FileContents, record: Any) -> FileContents:
        """Return the files to store.

        Called for each scene in order. On resume, `files` is empty for the scenes already stored, and a
        scene with deleted files is then registered a second time.
        """
        return files

    @abstractmethod
    def iter_index_files(self, scenes: StoredScenes) -> Iterator[IndexFile]:
        """Yield the path of each index file and a function that writes it, which is called if it is absent."""

    @cached_property
    def class_indices(self) -> dict[str, int]:
        """The index of each class, which is its id minus 1."""
        if self.class_ids:
            return {name: class_id - 1 for name, class_id in self.class_ids.items()}
        names = {"storage": ("storage",), "books": ("book", *PATTERNS)}.get(self.settings.preset, CATEGORIES)
        return {name: index for index, name in enumerate(names)}

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        """The name of each class index, with placeholders for the gaps between a manifest's ids."""
        names = {index: name for name, index in self.class_indices.items()}
        return tuple(names.get(index, f"unused_{index}") for index in range(max(names) + 1))

    def get_class_index(self, instance: Instance) -> int:
        return self.class_indices[instance.class_name if self.class_ids else instance.category]

    @property
    def depth_unit(self) -> float:
        """Metres per unit of an exported 16-bit depth image."""
        sensor = resolve_sensor(self.settings.camera)
        return self.settings.depth_unit or (_IDEAL_SENSOR_DEPTH_UNIT if sensor.ideal else sensor.depth_unit)

    def get_image_index(self, sample: Sample) -> int:
        return sample.scene * self.settings.views_per_scene + sample.view


def encode_image(image: Array, suffix: str = ".png") -> bytes:
    """Encode an RGB or single-channel `image` in the format given by `suffix`."""
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    return cv2.imencode(suffix, pixels)[1].tobytes()


def encode_npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def encode_npz(arrays: dict[str, Array], deflate: bool = False) -> bytes:
    """Encode `arrays` like `np.savez`, but without timestamps and with optional level-1 compression."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            compression = zipfile.ZIP_DEFLATED if deflate else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), encode_npy(array), compression, 1)
    return buffer.getvalue()


def encode_json(data: Any, indent: int | None = None) -> bytes:
    return json.dumps(data, indent=indent).encode()


def create_index_file(path: str, contents: bytes) -> IndexFile:
    return path, lambda file: file.write(contents)


def write_json_list(file: BinaryIO, items: Iterable[Any]) -> None:
    """Write `items` as a JSON array, one item in memory at a time."""
    file.write(b"[")
    for index, item in enumerate(items):
        file.write(b",\n" * (index > 0) + encode_json(item))
    file.write(b"]")
