"""The classes of a user's objects in a generated data set: their ids, and their presence in `train`."""

import itertools
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np

from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.shape import Shape

_SCHEDULED_OBJECT_COUNT = 5
"""The minimum number of objects in a tabletop scene."""


def assign_class_ids(library: MeshLibrary, procedural_names: Iterable[str]) -> dict[str, int]:
    """Return the id of each class of `library`, and then of `procedural_names`, in order of id.

    Classes without an id in the manifest get the lowest free ids from 1, in alphabetical order.
    """
    class_ids = dict(library.class_ids)
    free_ids = (class_id for class_id in itertools.count(1) if class_id not in library.class_ids.values())
    for name in (*sorted(set(map(library.get_class_name, library.files))), *procedural_names):
        if name not in class_ids:
            class_ids[name] = next(free_ids)
    return dict(sorted(class_ids.items(), key=lambda item: item[1]))


def schedule_objects(library: MeshLibrary, strict: bool, seed: int, train_index: int) -> list[Shape]:
    """Return objects for training scene `train_index`. The first scenes get every class, then every model.

    Later scenes get none, and sample all of their objects at random.
    """
    schedule = _list_schedule(library, strict, seed)
    start = _SCHEDULED_OBJECT_COUNT * train_index
    return list(filter(None, map(library.load_shape, schedule[start : start + _SCHEDULED_OBJECT_COUNT])))


@lru_cache(maxsize=1)
def _list_schedule(library: MeshLibrary, strict: bool, seed: int) -> list[Path]:
    paths = library.select_files("train", strict)
    paths = [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))]
    # A class occurs again in the second part, since an object may not fit on its table, or be hidden in every view.
    return [*{library.get_class_name(path): path for path in paths}.values(), *paths]
