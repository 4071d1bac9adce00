"""The source of shapes for tasks and scene generators: procedural families or imported meshes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NoReturn

import numpy as np

from tidygym.assets.layout import PlacementError
from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.assets.loaders.shape_loading import NON_STORAGE_CATEGORIES
from tidygym.assets.materials import Rng, sample_choice
from tidygym.assets.procedural.cupboards import CUPBOARD_CATEGORY
from tidygym.assets.procedural.families import build_procedural_shape, find_fitting_indices
from tidygym.assets.procedural.objects import ALL_OBJECT_FAMILIES
from tidygym.assets.procedural.objects.sub_families import SPLITS as SPLITS
from tidygym.assets.procedural.objects.sub_families import get_spec_sizes
from tidygym.assets.roles import UNLIMITED_SIZE, Role, ShapePredicate, format_object, is_within_size
from tidygym.errors import InputError, check_choice
from tidygym.geometry import Vector
from tidygym.shape import Shape

STORAGE_CATEGORIES = ("bookshelf", "cabinet", "desk", "table")
_MAX_ATTEMPTS = 200


@dataclass(frozen=True)
class Catalog:
    """A sampler of furniture and objects for one split.

    `variety` is the number of shapes in each procedural family. A library whose `split` has no suitable mesh
    supplies those of its other splits, unless `strict` is set: see `MeshLibrary.select_files`.
    """

    split: str = "train"
    furniture_library: MeshLibrary | None = None
    object_library: MeshLibrary | None = None
    variety: int = 10_000
    strict: bool = False

    def __post_init__(self) -> None:
        check_choice("split", self.split, SPLITS)

    @classmethod
    def from_paths(
        cls, split: str, furniture: str | Path | None, objects: str | Path | None, options: MeshOptions
    ) -> Catalog:
        """Create a catalog from the mesh paths `furniture` and `objects`.

        `options.height` applies to the furniture, or to the objects if `furniture` is None.
        """
        object_options = options if furniture is None else replace(options, height=None)
        return cls(
            split,
            None if furniture is None else MeshLibrary(furniture, "furniture", options),
            None if objects is None else MeshLibrary(objects, "object", object_options),
        )

    def with_max_variety(self, variety: int) -> Catalog:
        """Return a copy with at most `variety` shapes per family, so that they stay in the LRU cache."""
        return replace(self, variety=min(variety, self.variety))

    @property
    def is_held_out(self) -> bool:
        """Whether the shapes sampled so far are disjoint from those of the `train` split."""
        libraries = (self.furniture_library, self.object_library)
        return self.split != "train" and not any(
            self.split in library.shared_splits for library in libraries if library
        )

    def sample_furniture(
        self,
        rng: Rng,
        categories: Sequence[str] = STORAGE_CATEGORIES,
        predicate: ShapePredicate | None = None,
        requirement: str = "",
    ) -> Shape:
        """Sample furniture that satisfies `predicate`, which `requirement` describes in the error message.

        Imported meshes replace all storage categories, and any other category that the library contains.
        """
        library, paths = self.furniture_library, []
        is_storage = categories[0] in (*STORAGE_CATEGORIES, CUPBOARD_CATEGORY)
        if library and is_storage:
            paths = library.select_files(self.split, self.strict, predicate or bool)
        elif library and categories[0] in NON_STORAGE_CATEGORIES:
            paths = library.get_split_files(self.split, categories[0])
        use_imported = library is not None and (is_storage or bool(paths))
        for shape in chain(
            self._iter_imported_shapes(rng, library, paths) if use_imported else (),
            self._iter_procedural_shapes(rng, categories)
            if not use_imported or self._has_procedural_fallback
            else (),
        ):
            if predicate is None or predicate(shape):
                return shape
        source_name = library.root if library and use_imported else "the procedural furniture"
        raise InputError(
            f"{source_name} has no {requirement or 'usable mesh'}" + self._format_split_suffix(library, paths)
        )

    def object(
        self,
        rng: Rng,
        categories: Sequence[str] = (),
        fit: Vector | None = None,
        predicate: ShapePredicate | None = None,
        *,
        name: str | None = None,
    ) -> Shape:
        """Sample an object of `categories` whose size is at most `fit` (x, y, z) and that satisfies `predicate`.

        A user's model matches by its category or its class name. A category of which the user has no model is
        procedural. `name` requests one model instead, whatever its split. Raise `InputError` if nothing fits.
        """
        categories = (categories,) if isinstance(categories, str) else categories
        if (name is None) == (not categories):
            raise InputError("Catalog.object requires either `categories` or `name`")
        max_size = UNLIMITED_SIZE if fit is None else fit
        description = "accepted by `predicate`" if predicate else ""
        role = Role(
            name or " or ".join(dict.fromkeys(categories)), categories, max_size, predicate, description
        )
        if name is not None:
            return self._load_named_object(name, role)
        shapes = self.generate_objects(rng, categories, max_size, role)
        return next(filter(role.accepts_shape, shapes), None) or self._raise_no_fit(
            role, self._find_class_paths(categories)
        )

    def generate_objects(
        self, rng: Rng, categories: Sequence[str], max_size: Vector, role: Role
    ) -> Iterator[Shape]:
        """Yield a bounded random sequence of objects of `categories`, the user's first, for the caller to filter.

        Procedural ones have a nominal size of at most `max_size`. `role` decides which split supplies the user's.
        """
        library = self.object_library
        imported_classes = library.indices_by_class if library else {}
        for category in categories:
            if category not in imported_classes and category not in ALL_OBJECT_FAMILIES:
                check_choice("category", category, sorted({*ALL_OBJECT_FAMILIES, *imported_classes}))
        matches = self._find_class_paths(categories)
        procedural_categories = [
            category
            for category in categories
            if category in ALL_OBJECT_FAMILIES and (self.strict or category not in imported_classes)
        ]
        return chain(
            self._iter_imported_shapes(rng, library, self._select_paths(role, matches) if matches else []),
            self._iter_procedural_objects(rng, procedural_categories, max_size),
        )

    def _find_class_paths(self, categories: Sequence[str]) -> list[Path]:
        if (library := self.object_library) is None:
            return []
        indices = {index for category in categories for index in library.indices_by_class.get(category, ())}
        return [library.files[index] for index in sorted(indices)]

    def fill_role(
        self, rng: Rng, role: Role, fit: Vector = UNLIMITED_SIZE, predicate: ShapePredicate | None = None
    ) -> Shape:
        """Sample an object for `role`. The user's objects have priority.

        `fit` (x, y, z) and `predicate` are further limits that depend on the scene. Raise `PlacementError` if they
        exclude every object, and `InputError` if `role` itself does.
        """
        library = self.object_library
        paths = self._select_paths(role, library.files) if library and role.is_required else []
        if library and not role.is_required:
            paths = library.select_files(self.split, self.strict)
        is_imported_only = bool(library) and role.is_required and not self._has_procedural_fallback
        categories = () if is_imported_only else role.categories
        shapes = chain(
            self._iter_imported_shapes(rng, library, paths),
            self._iter_procedural_objects(rng, categories, np.minimum(role.max_size, fit)),
        )
        has_candidate = False
        for shape in filter(role.accepts_shape, shapes):
            if is_within_size(shape, fit) and (predicate is None or predicate(shape)):
                return shape
            has_candidate = True
        if has_candidate or any(
            map(role.accepts_shape, self._iter_procedural_objects(rng, categories, role.max_size))
        ):
            raise PlacementError
        self._raise_no_fit(role, library.files if library and is_imported_only else [])

    def _select_paths(self, role: Role, candidates: list[Path]) -> list[Path]:
        """Return those of the object library's `candidates` that this split may use for `role`."""
        library = self.object_library
        assert library is not None
        candidate_set = set(candidates)
        paths = library.select_files(
            self.split,
            self.strict,
            lambda shape: library.find_path(shape) in candidate_set and role.accepts_shape(shape),
        )
        return [path for path in paths if path in candidate_set]

    def load_objects(self, paths: list[Path]) -> list[Shape]:
        """Return those of the object library's `paths` that load."""
        return list(filter(None, map(self.object_library.load_shape, paths))) if self.object_library else []

    def _load_named_object(self, name: str, role: Role) -> Shape:
        library = self.object_library
        if library is None:
            raise InputError(f"the object {name!r} is requested by name, which requires `objects`")
        paths = {
            get_name(path): path
            for get_name in (library.get_relative_name, library.get_model_name)
            for path in library.files
        }
        check_choice("name", name, sorted(paths))
        shape = library.load_shape(paths[name])
        if shape is None:
            raise InputError(library.skip_reasons[library.get_relative_name(paths[name])])
        return shape if role.accepts_shape(shape) else self._raise_no_fit(role, [paths[name]])

    def _raise_no_fit(self, role: Role, paths: list[Path]) -> NoReturn:
        """Raise `InputError` for `role`, with the nearest object of `paths`, or else the nearest procedural one."""
        shapes = self.load_objects(paths[:_MAX_ATTEMPTS])
        source_name = (
            self.object_library.root if self.object_library and paths else "the procedural catalogue"
        )
        for category in () if paths else sorted(set(role.categories) & set(ALL_OBJECT_FAMILIES)):
            sizes = get_spec_sizes(category, self.split)[:, : self.variety]
            index = int((sizes.T / role.max_size).max(axis=1).argmin())
            shapes.append(build_procedural_shape(category, self.split, index))
        shapes = list(filter(role.predicate, shapes)) or shapes
        nearest = min(shapes, key=lambda shape: abs((shape.size / role.max_size).max() - 1), default=None)
        requirement = role.format_requirement()
        raise InputError(
            f"{source_name} has no {role.name}"
            + f" that fits ({requirement})" * bool(requirement)
            + (f"; the nearest in size is {format_object(nearest)}" if nearest else "")
            + "; objects are never rescaled"
        )

    @property
    def _has_procedural_fallback(self) -> bool:
        """Whether this is the validation or test split of a strictly partitioned library.

        A tenth of a small library may contain no suitable mesh. Procedural shapes are then always the
        fallback, which keeps the splits disjoint.
        """
        return self.strict and self.split != "train"

    def _iter_procedural_shapes(self, rng: Rng, categories: Sequence[str]) -> Iterator[Shape]:
        for _ in range(_MAX_ATTEMPTS):
            category = sample_choice(rng, categories)
            yield build_procedural_shape(category, self.split, int(rng.random() * self.variety))

    def _iter_procedural_objects(
        self, rng: Rng, categories: Sequence[str], max_size: Vector
    ) -> Iterator[Shape]:
        """Yield objects of `categories` whose nominal size, which excludes handles, is at most `max_size`."""
        limits = tuple(map(float, max_size))
        categories = list(categories)
        for _ in range(_MAX_ATTEMPTS):
            if not categories:
                return
            category = sample_choice(rng, categories)
            indices = find_fitting_indices(category, self.split, self.variety, limits)
            if len(indices):
                yield build_procedural_shape(
                    category, self.split, int(indices[int(rng.random() * len(indices))])
                )
            else:
                categories.remove(category)

    def _iter_imported_shapes(
        self, rng: Rng, library: MeshLibrary | None, paths: list[Path]
    ) -> Iterator[Shape]:
        if library is not None:
            for index in rng.choice(len(paths), min(len(paths), _MAX_ATTEMPTS), replace=False):
                if shape := library.load_shape(paths[index]):
                    yield shape

    def _format_split_suffix(self, library: MeshLibrary | None, paths: list[Path]) -> str:
        if (
            library is None
            or {library.get_split(path) for path in paths} != {self.split}
            or library.root.is_file()
        ):
            return ""
        return f" (in its {self.split} split; a subdirectory named {self.split} assigns files to that split)"
