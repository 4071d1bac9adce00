"""A collection of user meshes and models: one file, a directory or a ShapeNetCore root."""

import hashlib
import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from tidygym.assets.loaders.category_names import infer_object_category
from tidygym.assets.loaders.manifest import (
    MANIFEST_NAME,
    ManifestEntry,
    collect_class_ids,
    find_manifest,
    match_manifest,
)
from tidygym.assets.loaders.mesh_files import MeshRole
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.loaders.mesh_parsing import MESH_SUFFIXES
from tidygym.assets.loaders.model_discovery import collect_references, get_model_key, list_model_files
from tidygym.assets.loaders.model_files import MODEL_SUFFIXES
from tidygym.assets.loaders.model_xml import MODEL_CONFIG_NAME
from tidygym.assets.loaders.shape_loading import NON_STORAGE_CATEGORIES, load_shape_cached
from tidygym.assets.loaders.shapenet import SHAPENET_MODEL_PATHS, SYNSETS, parse_shapenet_path
from tidygym.assets.procedural.objects import OBJECT_FAMILIES
from tidygym.errors import InputError, check_path
from tidygym.shape import Shape

MAIN_GROUP = "main"
_SPLIT_BY_HASH = ("test", "val", *["train"] * 8)
_MIN_FILES_TO_SPLIT = 3
_MAX_VALIDATED_FILE_COUNT = 30
_logger = logging.getLogger(__name__)


class MeshLibrary:
    """Lists the mesh files under `root` on construction, and loads each on first use.

    The manifest may also name `other_paths`, which have a class name but no shape.
    """

    def __init__(
        self,
        root: str | Path,
        role: MeshRole,
        options: MeshOptions | None = None,
        other_paths: Sequence[Path] = (),
    ) -> None:
        check_path(role, root)
        self.root, self.role, self.options = Path(root).expanduser(), role, options or MeshOptions()
        if not self.root.exists():
            raise InputError(f"{self.root} does not exist")
        paths = self._list_files()
        self._manifest_path = find_manifest(self.root.parent if self.root.is_file() else self.root)
        self._entries = match_manifest(
            self._manifest_path, [*paths, *other_paths], self._list_aliases, self.root.is_dir()
        )
        categories = {path: self._infer_category(path) for path in paths}
        self.categories = {path: category for path, category in categories.items() if category}
        if not (self.categories or other_paths):
            suffixes = ", ".join(MESH_SUFFIXES + MODEL_SUFFIXES)
            raise InputError(f"{self.root} contains no {role} meshes or models ({suffixes})")
        self.class_ids = collect_class_ids(
            self._manifest_path, ((self.get_class_name(path), self._entries[path]) for path in paths)
        )
        """The manifest's id by class name."""
        # Sort by a hash of the name, so that the order mixes directories and is independent of the file system.
        self.files = sorted(
            self.categories,
            key=lambda path: hashlib.sha256(os.fsencode(self.get_relative_name(path))).digest(),
        )
        self.skip_reasons: dict[str, str] = {}
        """Error message by relative name, for each file that has failed to load."""
        self.shared_splits: set[str] = set()
        """Each of `val` and `test` for which `select_files` has returned files that also serve `train`."""
        self._logged_warnings: set[str] = set()

    def get_relative_name(self, path: Path) -> str:
        return path.name if path == self.root else path.relative_to(self.root).as_posix()

    def find_path(self, shape: Shape) -> Path:
        """Return the path from which `load_shape` loaded `shape`."""
        return self.root if self.root in self.categories else self.root / shape.name

    def get_model_name(self, path: Path) -> str:
        """Return the stem of `path`, or its directory's name if the stem is generic, as in `mug/model.sdf`."""
        if shapenet_ids := parse_shapenet_path(path):
            return shapenet_ids[1]
        if path.is_dir():
            return unicodedata.normalize("NFC", path.name)
        if (path.parent / MODEL_CONFIG_NAME).exists():
            return unicodedata.normalize("NFC", path.resolve().parent.name)
        key = get_model_key(self.get_relative_name(path)) or get_model_key(path.resolve().as_posix())
        return unicodedata.normalize("NFC", key[-1]) if key and key[-1] != "/" else path.stem

    def get_class_name(self, path: Path) -> str:
        """Return the manifest's class of `path`, or else its ShapeNet category or its model name."""
        shapenet_ids = parse_shapenet_path(path)
        is_known_synset = shapenet_ids and shapenet_ids[0] in SYNSETS
        default_name = (
            SYNSETS[shapenet_ids[0]][0] if shapenet_ids and is_known_synset else self.get_model_name(path)
        )
        return self._entries[path].class_name or default_name

    @cached_property
    def indices_by_class(self) -> dict[str, list[int]]:
        """The indices in `files` of the models of each category, and of each class name."""
        indices: dict[str, list[int]] = {}
        for index, path in enumerate(self.files):
            for name in {self.categories[path], self.get_class_name(path)}:
                indices.setdefault(name, []).append(index)
        return indices

    def _list_aliases(self, path: Path) -> set[str]:
        name = PurePosixPath(self.get_relative_name(path))
        return {str(name), str(name.with_suffix("")), self.get_model_name(path)}

    def get_split(self, path: Path) -> str:
        """Return the split of `path`, which depends on its name only, and so on no other file.

        A single file is `train`. The manifest, or else a subdirectory named after a split, assigns a file's split.
        Otherwise a hash of the name selects `train`, `val` or `test`, with probabilities 0.8, 0.1 and 0.1.
        """
        if split := self._get_declared_split(path):
            return split
        name = PurePosixPath(self.get_relative_name(path))
        # One model has one key: in every file format, in every ShapeNet synset, and on every file system.
        shapenet_ids = parse_shapenet_path(path)
        key = shapenet_ids[1] if shapenet_ids else unicodedata.normalize("NFC", str(name.with_suffix("")))
        return _SPLIT_BY_HASH[int.from_bytes(hashlib.sha256(os.fsencode(key)).digest()) % len(_SPLIT_BY_HASH)]

    def _get_declared_split(self, path: Path) -> str | None:
        if path == self.root:
            return "train"
        directory_names = (part.lower() for part in path.relative_to(self.root).parent.parts)
        return self._entries[path].split or next(
            (name for name in directory_names if name in _SPLIT_BY_HASH), None
        )

    @cached_property
    def dataset_files(self) -> dict[str, list[Path]]:
        """The files of each split of a data set that holds all splits.

        They are those of `get_split_files`, except that no class of objects is held out by a hash alone, which would
        leave a detector nothing to learn it from. A class's only model serves all splits, and a larger class has
        a model in `train`. An otherwise empty split shares the models of `train`. A declared split always applies.
        """
        files = {split: list(self.get_split_files(split)) for split in _SPLIT_BY_HASH[:3]}
        if self.role != "object":
            return files
        model_counts = Counter(map(self.get_class_name, self.files))
        train_classes = set(map(self.get_class_name, files["train"]))
        undeclared_paths = [path for path in self.files if not self._get_declared_split(path)]
        for path in undeclared_paths:
            if self.get_class_name(path) not in train_classes:
                train_classes.add(self.get_class_name(path))
                files[self.get_split(path)].remove(path)
                files["train"].append(path)
        train_paths = set(files["train"])
        for split in ("val", "test"):
            files[split] += [
                path for path in undeclared_paths if model_counts[self.get_class_name(path)] == 1
            ]
            files[split] = files[split] or [path for path in undeclared_paths if path in train_paths]
        return files

    def get_split_files(self, split: str | None, group: str = MAIN_GROUP) -> list[Path]:
        """Return the files of `split`, or of all splits if it is None, including any that fail to load.

        `group` is one of `NON_STORAGE_CATEGORIES`, or `MAIN_GROUP` for all other categories.
        """
        return self._files_by_split.get((split, group), [])

    @cached_property
    def _files_by_split(self) -> dict[tuple[str | None, str], list[Path]]:
        files_by_split: dict[tuple[str | None, str], list[Path]] = {}
        for path in self.files:
            group = self.categories[path] if self.categories[path] in NON_STORAGE_CATEGORIES else MAIN_GROUP
            for split in (self.get_split(path), None):
                files_by_split.setdefault((split, group), []).append(path)
        return files_by_split

    def select_files(
        self, split: str, strict: bool, predicate: Callable[[Shape], object] = bool
    ) -> list[Path]:
        """Return the files of `MAIN_GROUP` to sample from for `split`.

        These are the files of `split`, or all files if none of those satisfies `predicate`. If `strict` is set, one
        data set holds all splits, so a library that `can_split` returns its `dataset_files`.
        """
        if strict and self.can_split:
            paths = self.dataset_files[split]
            if split != "train" and not self._has_shape(paths, predicate):
                self._warn_once(
                    f"{self.root} has no suitable {split} mesh, so procedural shapes replace them"
                )
            elif split != "train" and not set(paths).isdisjoint(self.dataset_files["train"]):
                self.shared_splits.add(split)
                self._warn_once(
                    f"{split} shares objects of {self.root} with train, so that every class is in train; "
                    f"the split column of a {MANIFEST_NAME} holds objects out"
                )
            return paths
        has_own_shape = self._has_shape(self.get_split_files(split), predicate)
        if split != "train" and not (
            has_own_shape and self._has_shape(self.get_split_files("train"), predicate)
        ):
            self.shared_splits.add(split)
            self._warn_once(
                f"the {split} split is not held out: it shares the meshes of {self.root} with train"
            )
        return self.get_split_files(split if has_own_shape else None)

    def _has_shape(self, paths: list[Path], predicate: Callable[[Shape], object]) -> bool:
        """Return whether one of `paths` loads and satisfies `predicate`. One of many is assumed to."""
        return len(paths) > _MAX_VALIDATED_FILE_COUNT or any(
            shape and predicate(shape) for shape in map(self.load_shape, paths)
        )

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            _logger.warning(message)

    @cached_property
    def can_split(self) -> bool:
        """Whether a generated data set gets three splits, rather than `train` scenes with every mesh.

        That requires a usable `train` mesh, and either a held-out mesh or three meshes in all.
        """
        paths = self.get_split_files(None)
        splits = [
            self.get_split(path)
            for path in paths
            if len(paths) > _MAX_VALIDATED_FILE_COUNT or self.load_shape(path)
        ]
        if self.role == "object" and len(splits) >= _MIN_FILES_TO_SPLIT:
            return any(map(self.load_shape, self.dataset_files["train"]))
        return "train" in splits and (len(set(splits)) > 1 or len(splits) >= _MIN_FILES_TO_SPLIT)

    def list_dependencies(self) -> list[Path]:
        """Return the manifest, and the meshes and fragments that the models reference."""
        models = (path for path in self.files if path.suffix.lower() in MODEL_SUFFIXES)
        paths = {self._manifest_path}.union(*map(collect_references, models))
        return sorted(path for path in paths if path.is_file())

    def compute_fingerprint(self) -> str:
        """Return a hash of the file names and sizes, of the manifest, and of the split of each file of a directory."""
        listing = "".join(f"{self.get_relative_name(path)}\0{path.stat().st_size}\0" for path in self.files)
        splits = "".join(self.get_split(path) for path in self.files if path != self.root)
        listing += "".join(f"{path.stat().st_size}\0" for path in self.list_dependencies())
        listing += "".join(str(self._entries[path]) for path in self.files if self._manifest_path.exists())
        return hashlib.sha256(os.fsencode(listing + splits)).hexdigest()[:16]

    def load_shape(self, path: Path) -> Shape | None:
        """Return the shape in `path`, or log the error, record it in `skip_reasons` and return None.

        Raise `InputError` if no other file remains usable.
        """
        name = self.get_relative_name(path)
        if name in self.skip_reasons:
            return None
        try:
            class_name = self.get_class_name(path)
            entry = ManifestEntry(class_name, self.class_ids.get(class_name), self._entries[path].mass)
            return load_shape_cached(
                path, path.stat().st_mtime_ns, name, self.categories[path], self.role, self.options, entry
            )
        except (InputError, OSError) as error:
            if len(self.skip_reasons) + 1 == len(self.files):
                raise InputError(str(error)) from None
            self.skip_reasons[name] = str(error)
            _logger.warning("skipped: %s", error)
            return None

    def _list_files(self) -> list[Path]:
        if self.root.is_file():
            return [self.root]
        directories = [self.root] if self.root.name in SYNSETS else [self.root / synset for synset in SYNSETS]
        shapenet_paths = [
            path
            for directory in directories
            for name in SHAPENET_MODEL_PATHS
            for path in directory.glob(f"*/{name}")
        ]
        return shapenet_paths or list_model_files(self.root)

    def _infer_category(self, path: Path) -> str | None:
        """Return the ShapeNet category of `path`, or else the one inferred from its relative name.

        Return None for a ShapeNet model that does not match `role`.
        """
        shapenet_ids = parse_shapenet_path(path)
        if shapenet_ids and shapenet_ids[0] in SYNSETS:
            category = SYNSETS[shapenet_ids[0]][0]
            return category if (category in OBJECT_FAMILIES) == (self.role == "object") else None
        if self.role == "furniture":
            return "furniture"
        names = (self.get_class_name(path), self.get_relative_name(path))
        return next((name for name in map(infer_object_category, names) if name != "object"), "object")
