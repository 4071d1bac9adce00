"""Locate the annotation files and the images of a COCO data set."""

import mmap
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath

from tidygym.errors import InputError

_SPLIT_PATTERN = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)(?![a-z])")
_CONVENTIONAL_NAME = re.compile(r"instances(_.*)?\.json|.*\.coco\.json")
_REQUIRED_KEYS = (b'"images"', b'"annotations"', b'"categories"')


@dataclass(frozen=True)
class CocoFile:
    """The annotation file at `path`, in the data set whose directory is `root`."""

    path: Path
    root: Path

    @property
    def split(self) -> str | None:
        """The split that the file name or its directory names: "train", "val", "test" or None."""
        match = _SPLIT_PATTERN.search(self.path.relative_to(self.root).as_posix().lower())
        return match[match.lastindex or 0] if match else None

    def find_image(self, file_name: str) -> Path:
        """Return the image that `file_name` refers to.

        Labelling tools write paths that are valid only on their machine, so leading components are dropped until
        the remainder exists in a conventional directory, or in exactly one other subdirectory of `root`.
        """
        parts = PureWindowsPath(file_name).parts  # accepts both separators
        tails = [Path(file_name), *(Path(*parts[start:]) for start in range(len(parts)))]
        for tail in tails:
            for directory in self._image_directories:
                if (directory / tail).is_file():
                    return directory / tail
        for tail in tails:
            paths = {directory / tail for directory in self._subdirectories}
            if len(existing_paths := [path for path in paths if path.is_file()]) == 1:
                return existing_paths[0]
        raise InputError(
            f"{self.path} lists the image {file_name!r}, which is neither beside it nor in "
            f"{self.root / 'images'}; move the images there or remove the entry"
        )

    @cached_property
    def _image_directories(self) -> list[Path]:
        subset_name = self.path.stem.removeprefix("instances_")
        names = (f"images/{subset_name}", f"{subset_name}/images", subset_name, "images", "data", "")
        directories = (base / name for base in (self.path.parent, self.root) for name in names)
        return [directory for directory in dict.fromkeys(directories) if directory.is_dir()]

    @cached_property
    def _subdirectories(self) -> list[Path]:
        return [path for pattern in ("[!.]*/", "images/[!.]*/") for path in self.root.glob(pattern)]


def find_coco_files(path: Path) -> list[CocoFile]:
    """Return the annotation files at `path`: a JSON file, or a directory that has them or whose subdirectories do.

    The shallowest level that has any is used. Conventional names take precedence within it, which excludes the
    captions and keypoints that accompany the official data set.
    """
    path = path.absolute()
    directory = path if path.is_dir() else path.parent
    root = directory.parent if directory.name.lower() == "annotations" else directory
    if not path.is_dir():
        return [CocoFile(path, root)]
    for pattern in ("[!.]*.json", "[!.]*/[!.]*.json"):
        paths = sorted(file for file in directory.glob(pattern, case_sensitive=False) if file.is_file())
        if paths := [file for file in paths if _CONVENTIONAL_NAME.fullmatch(file.name.lower())] or [
            file for file in paths if _has_coco_keys(file)
        ]:
            return [CocoFile(file, root) for file in paths]
    return []


def _has_coco_keys(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return all(contents.find(key) >= 0 for key in _REQUIRED_KEYS)
