"""Generate scenes in memory. Scene i depends only on the settings and on i."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from tidygym.assets.catalog import SPLITS, Catalog
from tidygym.assets.decoration import ImageLibrary
from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.assets.procedural.objects import OBJECT_FAMILIES
from tidygym.assets.rooms import sample_room_scene
from tidygym.assets.shelf_clutter import ClutterMeshSet
from tidygym.assets.single_furniture import sample_single_furniture_scene
from tidygym.cell import Cell
from tidygym.datasets.labelling import SampleRenderer
from tidygym.datasets.object_classes import assign_class_ids, schedule_objects
from tidygym.datasets.presets import books, pairs, tabletop
from tidygym.datasets.settings import Settings
from tidygym.envs.camera_specs import create_builtin_cameras, resolve_cameras
from tidygym.render.sensor import resolve_sensor
from tidygym.sample import Sample
from tidygym.scene import Scene

_EXPORTED_MODEL_VARIETY = 20
"""Shapes per family for presets that export a model file per shape. Other presets use 10,000."""


class Source:
    """`Source(settings)[i]` is the list of views of scene i. Iteration yields views indefinitely."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.sensor = settings, resolve_sensor(settings.camera)
        self.intrinsics = self.sensor.intrinsics.resize(settings.image_size)
        catalog = Catalog.from_paths("train", settings.furniture, settings.objects, settings.mesh)
        self.libraries: list[MeshLibrary] = [
            library for library in (catalog.furniture_library, catalog.object_library) if library
        ]
        variety = settings.variety or (
            _EXPORTED_MODEL_VARIETY if settings.preset in ("tabletop", "pairs") else catalog.variety
        )
        strict = settings.split is None
        self._catalogs = {
            split: replace(catalog, split=split, variety=variety, strict=strict) for split in SPLITS
        }
        self.images = ImageLibrary.from_paths(settings.textures, settings.backgrounds)
        self._cameras = (
            resolve_cameras(settings.cameras, create_builtin_cameras(Cell())) if settings.cameras else ()
        )
        self._clutter_meshes: dict[str, ClutterMeshSet] = {}

    @cached_property
    def fixed_split(self) -> str | None:
        """The split of all scenes, if `settings.split` is set or there are too few user meshes to split."""
        return self.settings.split or (
            None if all(library.can_split for library in self.libraries) else "train"
        )

    @cached_property
    def class_ids(self) -> dict[str, int]:
        """The id of each class that the scenes can contain, if they label a user's objects by class."""
        library = self._catalogs["train"].object_library
        if library is None or self.settings.preset not in ("tabletop", "pairs"):
            return {}
        splits = () if self.fixed_split else SPLITS
        has_all_splits = all(any(map(library.load_shape, library.dataset_files[split])) for split in splits)
        is_imported_only = self.settings.preset == "tabletop" and has_all_splits
        return assign_class_ids(library, () if is_imported_only else OBJECT_FAMILIES)

    def get_split(self, index: int) -> str:
        """Return the split of scene `index`: train, val and test in the ratio 8 : 1 : 1."""
        return self.fixed_split or {1: "val", 2: "test"}.get(index % 10, "train")

    def __getitem__(self, index: int) -> list[Sample]:
        return self.render_views(index)

    def __iter__(self) -> Iterator[Sample]:
        return (sample for index in itertools.count() for sample in self[index])

    def render_views(self, index: int) -> list[Sample]:
        """Return the views of scene `index`."""
        settings, split = self.settings, self.get_split(index)
        rng = np.random.default_rng([settings.seed, index, 0])
        sensor = self.sensor.randomised(rng, settings.sensor_spread)
        decoration = self.images.sample_decoration(np.random.default_rng([settings.seed, index, 4]))
        renderer = SampleRenderer(
            index, split, sensor, self.intrinsics, rng, True, settings.render_quality, decoration
        )
        catalog = self._catalogs[split]
        if settings.preset == "storage":
            return [
                renderer.render_storage_sample(
                    self.sample_storage_scene(index), require_center_in_view=settings.kind == "paper"
                )
            ]
        if settings.preset == "tabletop":
            library, shapes = catalog.object_library, []
            if library and split == "train":
                train_index = index if self.fixed_split else index - (index + 8) // 10 - (index + 7) // 10
                shapes = schedule_objects(library, catalog.strict, settings.seed, train_index)
            return tabletop.render_views(renderer, catalog, settings.views, shapes, self._cameras)
        return (books if settings.preset == "books" else pairs).render_views(renderer, catalog)

    def sample_storage_scene(self, index: int) -> Scene:
        settings, split = self.settings, self.get_split(index)
        if split not in self._clutter_meshes:
            self._clutter_meshes[split] = ClutterMeshSet.from_catalog(self._catalogs[split])
        arguments = (
            np.random.default_rng([settings.seed, index, 1]),
            self._catalogs[split],
            self._clutter_meshes[split],
        )
        if settings.kind == "paper":
            return sample_single_furniture_scene(*arguments, settings.wall_chance)
        return sample_room_scene(*arguments)
