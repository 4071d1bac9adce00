"""Assemble episode files into a data set through LeRobot's writer, which stores their videos without encoding."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

import datasets
import numpy as np
from lerobot.configs import RGBEncoderConfig
from lerobot.datasets import LeRobotDatasetMetadata
from lerobot.datasets.compute_stats import RunningQuantileStats, get_feature_stats
from lerobot.datasets.dataset_writer import DatasetWriter
from lerobot.datasets.io_utils import embed_images, write_stats

from tidygym.demonstrations.episode_file import ENCODER_SETTINGS, FRAME_RATE, HEADER_NAME
from tidygym.demonstrations.sources import SOURCE_FILE, EnvDescription

_QUANTILE_BIN_COUNT = 500  # per episode, in place of 5,000: a quantile's error is within 0.2% of the range
_VIDEO_FILE_MEGABYTES = 0.001
"""Gives each episode its own video. LeRobot would otherwise rewrite a file of up to 200 MB for each episode."""


class _EpisodeAppender:
    """Appends episode files to a new data set."""

    def __init__(self, root: Path, features: dict[str, Any]) -> None:
        features = {key: feature | {"shape": tuple(feature["shape"])} for key, feature in features.items()}
        self._metadata = LeRobotDatasetMetadata.create(
            "local/tidygym",
            FRAME_RATE,
            features,
            "tidygym_delta",
            root,
            video_files_size_in_mb=_VIDEO_FILE_MEGABYTES,
        )
        encoder = RGBEncoderConfig("h264", g=None, crf=None, extra_options=ENCODER_SETTINGS)
        self._videos = _EncodedVideos()
        self._writer = DatasetWriter(
            self._metadata, root, encoder, None, None, 1, streaming_encoder=self._videos
        )

    def add_episode(
        self, archive: zipfile.ZipFile, header: dict[str, Any], temporary_directory: Path
    ) -> None:
        length = header["length"]
        episode = dict.fromkeys(self._metadata.features) | {
            "size": length,
            "task": [header["instruction"]] * length,
            "episode_index": self._metadata.total_episodes,
            "frame_index": np.arange(length),
            "timestamp": np.arange(length) / FRAME_RATE,
        }
        for key, feature in header["features"].items():
            if feature["dtype"] == "image":
                episode[key] = [
                    archive.extract(f"{key}/{i}.tiff", temporary_directory) for i in range(length)
                ]
                continue
            with archive.open(f"{key}.npy") as member:
                array = np.load(member)
            if feature["dtype"] == "video":
                path = Path(
                    archive.extract(f"{key}.mp4", temporary_directory / key)
                )  # LeRobot deletes its directory
                self._videos[key] = path, get_feature_stats(array, axis=0, keepdims=False)
            else:
                episode[key] = array
        with _reduce_episode_overhead(bool(self._metadata.image_keys)):
            self._writer.save_episode(episode)

    def finalize(self) -> None:
        write_stats(self._metadata.stats, self._metadata.root)
        self._writer.finalize()


class _EncodedVideos(dict[str, tuple[Path, dict[str, Any]]]):
    """The path and the statistics of each video of an episode. It replaces LeRobot's `StreamingVideoEncoder`."""

    def finish_episode(self) -> Self:
        return self

    def close(self) -> None:
        """Do nothing: there is no encoder to stop."""


@contextmanager
def _reduce_episode_overhead(has_images: bool) -> Iterator[None]:
    """Remove two thirds of the time that `save_episode` takes for a short episode.

    Without images to embed, `embed_images` only copies each row. The statistics are written once, by `finalize`.
    """
    statistics = partial(RunningQuantileStats, num_quantile_bins=_QUANTILE_BIN_COUNT)
    with (
        patch(
            "lerobot.datasets.dataset_writer.embed_images",
            embed_images if has_images else lambda table: table,
        ),
        patch("lerobot.datasets.dataset_metadata.write_stats", lambda *_: None),
        patch("lerobot.datasets.compute_stats.RunningQuantileStats", statistics),
    ):
        yield


def write_dataset(
    root: Path, episode_paths: Iterable[Path], temporary_directory: Path, description: EnvDescription
) -> None:
    """Create `root` atomically. `temporary_directory` must be on its file system, and its contents are replaced."""
    shutil.rmtree(temporary_directory, ignore_errors=True)
    datasets.disable_progress_bars()
    appender, temporary_root = None, temporary_directory / "data"
    for path in episode_paths:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(HEADER_NAME))
            appender = appender or _EpisodeAppender(temporary_root, header["features"])
            with tempfile.TemporaryDirectory(dir=temporary_directory) as directory:
                appender.add_episode(archive, header, Path(directory))
    assert appender is not None
    appender.finalize()
    description.write_file(temporary_root / SOURCE_FILE)
    temporary_root.rename(root)
