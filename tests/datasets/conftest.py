import hashlib

import pytest

from tidygym.datasets.generation import WRITER_CLASSES, generate_dataset
from tidygym.datasets.settings import Settings


@pytest.fixture(scope="session")
def get_dataset(tmp_path_factory):
    """A function that returns the directory and settings of a preset, generated once in all its formats."""
    directories = {}

    def get_dataset(preset):
        settings = Settings(preset, seed=3, views=2, camera="ideal" if preset == "tabletop" else "kinect_v1")
        if preset not in directories:
            directories[preset] = tmp_path_factory.mktemp(preset)
            generate_dataset(
                settings,
                5,
                [name for name, writer_class in WRITER_CLASSES.items() if preset in writer_class.presets],
                directories[preset],
                1,
            )
        return directories[preset], settings

    return get_dataset


@pytest.fixture(scope="session")
def hash_files():
    def hash_files(directory):
        paths = sorted(directory.rglob("*"))
        return {
            str(path.relative_to(directory)): path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
            for path in paths
        }

    return hash_files
