"""Locate the photos, label files and class names of a YOLO data set.

File and directory names are matched case-insensitively, as on the systems where most labelling tools run.
"""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from tidygym.errors import InputError
from tidygym.io.documents import read_document
from tidygym.perception.photo_files import PHOTO_SUFFIXES

YAML_SUFFIXES = (".yaml", ".yml")
_SPLIT_ALIASES = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
_LABEL_SUFFIX = ".txt"


class YoloLayout:
    """The data set at `path`, which is its root directory or its YAML file."""

    def __init__(self, path: Path) -> None:
        self.root = _normalize_path(path if path.is_dir() else path.parent)
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self.config_path = self._find_config_path() if path.is_dir() else path
        document = read_document(self.config_path) if self.config_path else None
        self._config: dict[str, Any] = document if isinstance(document, dict) else {}

    @property
    def has_class_names(self) -> bool:
        return "names" in self._config or self._find_path(self.root, "classes.txt") is not None

    def read_class_names(self) -> list[str]:
        """Return `names` from the YAML file, or else the lines of `classes.txt`."""
        class_names = self._config.get("names")
        if class_names is None and (path := self._find_path(self.root, "classes.txt")):
            return _read_lines(path)
        if not isinstance(class_names, list | dict):
            raise InputError(
                f"{self.root} has no COCO annotation file, and no data.yaml with class names; "
                "for YOLO labels, specify the names with --names"
            )
        entries = enumerate(class_names) if isinstance(class_names, list) else class_names.items()
        names_by_index = {str(key): str(name) for key, name in entries}
        if set(names_by_index) != set(map(str, range(len(class_names)))):
            raise InputError(f"the names in {self.config_path} must be numbered consecutively from 0")
        if {"", "None"} & set(names_by_index.values()):
            raise InputError(f"a class name in {self.config_path} is empty")
        return [names_by_index[str(index)] for index in range(len(class_names))]

    def list_unsplit_photos(self) -> list[Path]:
        """Return all photos if the data set defines no splits, or if its YAML file trains on all of them."""
        splits = [photos for split in _SPLIT_ALIASES if (photos := self.list_split_photos(split))]
        if splits and not self._get_config_entries("train"):
            return []
        image_directory = self._find_path(self.root, "images")
        photos = _list_photos(image_directory or self.root)
        if not image_directory and len({photo.parent for photo in photos}) > 1:
            # Other subdirectories may hold masks or plots.
            photos = [photo for photo in photos if photo.parent == self.root]
        return photos if all(split_photos == photos for split_photos in splits) else []

    def list_split_photos(self, split: str) -> list[Path]:
        """Return the photos that the YAML file names for `split`, or else those in its conventional directories."""
        entries = self._get_config_entries(split)
        sources: Sequence[Path | None] = [
            self._resolve_entry(entry, self._base_directories) for entry in entries
        ]
        if not entries or None in sources:
            sources = [
                path
                for name in _SPLIT_ALIASES[split]
                for parts in (("images", name), (name, "images"), (name,))
                if (path := self._find_path(self.root, *parts)) and path.is_dir()
            ][:1]
            # Exporters write a `test` entry even if the data set has no such split.
            if entries and not sources and split != "test":
                raise InputError(
                    f"{self.config_path} has `{split}: {', '.join(entries)}`, which does not exist under "
                    f"{self.root}; correct the entry or remove it"
                )
        return sorted({photo for source in sources if source for photo in self._expand_source(source)})

    def find_label_file(self, photo: Path) -> Path | None:
        """Return the label file in the `labels` directory that mirrors `images`, beside `photo`, or in `labels`."""
        directory = photo.parent
        locations: list[tuple[Path, tuple[str, ...]]] = [
            (ancestor.parent, ("labels", *directory.relative_to(ancestor).parts))
            for ancestor in (directory, *directory.parents)
            if ancestor.name.casefold() == "images"
        ][:1]
        locations += [(directory, ()), (directory, ("labels",))]
        if directory != self.root:
            locations += [(directory.parent, ("labels", directory.name)), (directory.parent, ("labels",))]
        locations.append((self.root, ("labels",)))
        candidates = (
            self._find_path(base, *parts, name + _LABEL_SUFFIX)
            for base, parts in locations
            for name in (photo.stem, photo.name)
        )
        return next(filter(None, candidates), None)

    def _find_config_path(self) -> Path | None:
        paths = sorted(path for path in self.root.glob("[!.]*") if path.suffix.lower() in YAML_SUFFIXES)
        paths = [path for path in paths if path.stem.lower() == "data"][:1] or [
            path
            for path in paths
            if isinstance(document := read_document(path), dict) and "names" in document
        ]
        if len(paths) > 1:
            raise InputError(
                f"{self.root} has several data set files ({', '.join(path.name for path in paths)}); "
                "pass one of them instead of the directory"
            )
        return paths[0] if paths else None

    def _get_config_entries(self, split: str) -> list[str]:
        value: object = next(filter(None, map(self._config.get, _SPLIT_ALIASES[split])), [])
        return [str(entry) for entry in (value if isinstance(value, list) else [value])]

    @cached_property
    def _base_directories(self) -> list[Path]:
        """The directories that entries are relative to. A copy's `path` still names the original, so it is last."""
        declared_root = _normalize_path(self.root / str(self._config.get("path") or "."))
        return (
            [declared_root, self.root] if self.root in declared_root.parents else [self.root, declared_root]
        )

    def _resolve_entry(self, entry: str, base_directories: list[Path]) -> Path | None:
        """Return the existing path that `entry` names.

        Exporters write paths with a prefix that is valid only on their machine, such as `../`, `data/` or an
        absolute one. Leading components are therefore dropped until the remainder exists.
        """
        parts = PureWindowsPath(entry).parts  # accepts both separators
        searches = [(base, parts) for base in base_directories]
        if (absolute_path := Path(entry)).is_absolute():
            searches = [(Path(absolute_path.anchor), absolute_path.parts[1:])]
        searches += [
            (self.root, parts[start:]) for start in range(1, len(parts)) if parts[start:] != ("images",)
        ]
        path = next(filter(None, (self._find_path(base, *tail) for base, tail in searches)), None)
        return path and _normalize_path(path)

    def _expand_source(self, source: Path) -> list[Path]:
        """Return the photos in `source`: a directory, one photo, or a text file with one path per line."""
        if source.is_dir():
            return _list_photos(source)
        if source.suffix.lower() in PHOTO_SUFFIXES:
            return [source]
        image_directory = self._find_path(self.root, "images") or self.root
        photos = []
        for line in _read_lines(source):
            photo = self._resolve_entry(line, [source.parent, *self._base_directories, image_directory])
            if photo is None or not photo.is_file():
                raise InputError(
                    f"{source} lists {line!r}, which does not exist; correct the line or remove it"
                )
            photos.append(photo)
        return photos

    def _find_path(self, base: Path, *parts: str) -> Path | None:
        """Return the existing path `base / parts`, preferring an exact match to a case-insensitive one."""
        if not parts:
            return base
        if parts[0] == "..":
            return self._find_path(base.parent, *parts[1:])
        if os.path.lexists(base / parts[0]) and (path := self._find_path(base / parts[0], *parts[1:])):
            return path
        if base not in self._listings:
            self._listings[base] = {}
            for path in sorted(base.glob("*")):
                self._listings[base].setdefault(path.name.casefold(), []).append(path)
        matches = [
            path for path in self._listings[base].get(parts[0].casefold(), ()) if path.name != parts[0]
        ]
        return next(filter(None, (self._find_path(match, *parts[1:]) for match in matches)), None)


def _normalize_path(path: Path) -> Path:
    """Return an absolute path without `..`. Symbolic links are kept, since labels are found relative to the link."""
    return Path(os.path.normpath(path.absolute()))


def _read_lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip()]


def _list_photos(directory: Path) -> list[Path]:
    """Return the photos in `directory` and its subdirectories, except hidden ones."""
    paths = sorted(directory.glob("[!.]*"))
    photos = [path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES]
    return sorted(photos + [photo for path in paths if path.is_dir() for photo in _list_photos(path)])
