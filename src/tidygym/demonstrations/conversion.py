"""Write a LeRobot data set from stored episodes: simulated ones, which are rendered again, or logs of deployments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tidygym.demonstrations.collection import DatasetSummary, Workers
from tidygym.demonstrations.deployment_logs import (
    describe_deployment,
    is_deployment_log,
    load_cell,
    open_log_writer,
)
from tidygym.demonstrations.lerobot_export import convert_episodes, open_trajectory_writer
from tidygym.demonstrations.sources import SOURCE_FILE, EnvDescription, find_source_root, read_trajectories
from tidygym.envs.lerobot_interface import ActionForm
from tidygym.errors import InputError, check_choice
from tidygym.io.digests import compute_digest
from tidygym.sim2real.run_log import LOG_FILE_NAME

_LOG_OPTIONS = ("obs_mode", "image_size", "control")
_APPEARANCE_OPTIONS = (
    "obs_mode",
    "image_size",
    "cameras",
    "camera",
    "render_quality",
    "randomise",
    "textures",
    "backgrounds",
)
_UNSUPPORTED_OPTIONS = ("segmentation", "point_cloud")
_FILE_OPTIONS = ("objects", "furniture", "cell")
"""A source's files may have moved, so these can be set too."""


@dataclass(frozen=True)
class Conversion:
    """The `items` of some sources, each of which `open_writer` converts to an episode. `digest` identifies them."""

    description: EnvDescription
    open_writer: Callable[..., Any]
    items: Sequence[Any]
    digest: str

    @classmethod
    def from_sources(
        cls, sources: Sequence[Path], options: dict[str, Any], env_id: str | None = None
    ) -> Conversion:
        """`options` override the `gym.make` arguments of `sources`. `env_id` is required for a user's task."""
        if not sources:
            raise InputError("pass at least one source")
        if all(map(is_deployment_log, sources)):
            return cls._from_logs(sources, options)
        return cls._from_trajectories([_get_root(source) for source in sources], options, env_id)

    @classmethod
    def _from_logs(cls, logs: Sequence[Path], options: dict[str, Any]) -> Conversion:
        for name in options:
            check_choice("option for logs:", name, _LOG_OPTIONS)
        signatures = [(describe_deployment(log), load_cell(log).wrist.joint_names) for log in logs]
        _check_all_equal(logs, signatures, "task or wrist")
        description = replace(signatures[0][0], options=signatures[0][0].options | options)
        return cls(description, open_log_writer, logs, compute_digest([log / LOG_FILE_NAME for log in logs]))

    @classmethod
    def _from_trajectories(
        cls, roots: Sequence[Path], options: dict[str, Any], env_id: str | None
    ) -> Conversion:
        for name in options:
            check_choice("option for rendering again:", name, _APPEARANCE_OPTIONS + _FILE_OPTIONS)
        descriptions = [EnvDescription.from_file(root / SOURCE_FILE) for root in roots]
        scene_settings = [
            (
                item.env_id,
                {name: value for name, value in item.options.items() if name not in _APPEARANCE_OPTIONS},
            )
            for item in descriptions
        ]
        _check_all_equal(roots, scene_settings, "task or task options")
        stored = descriptions[0]
        if ":" in stored.env_id and not env_id:  # a downloaded file must not select a module to import
            raise InputError(
                f"{roots[0]} has a user's task; to import its module, pass --task {stored.env_id}"
            )
        # The viewer stores the observation options of any agent.
        stored_options = {
            name: value for name, value in stored.options.items() if name not in _UNSUPPORTED_OPTIONS
        }
        obs_mode = "rgbd" if stored.options.get("obs_mode") == "rgbd" else "rgb"
        if not (trajectories := [trajectory for root in roots for trajectory in read_trajectories(root)]):
            raise InputError(f"{roots[0]} contains no episodes")
        description = EnvDescription(
            env_id or stored.env_id, stored_options | {"obs_mode": obs_mode} | options
        )
        return cls(description, open_trajectory_writer, trajectories, compute_digest(trajectories))

    def write_dataset(
        self,
        output_directory: Path,
        action_form: ActionForm,
        workers: Workers,
        on_progress: Callable[[int], None],
    ) -> DatasetSummary:
        """Write `output_directory/data` atomically. Repeating an interrupted call resumes it."""
        open_writer = partial(self.open_writer, self.description, action_form)
        settings = {"format": "lerobot", "sources": self.digest, "actions": action_form}
        return convert_episodes(
            self.description, open_writer, self.items, settings, output_directory, workers, on_progress
        )


def _get_root(source: Path) -> Path:
    if root := find_source_root(source):
        return root
    if is_deployment_log(source):
        raise InputError(
            f"{source} is a deployment's log, which cannot share a data set with simulated episodes"
        )
    raise InputError(
        f"{source} is neither a finished LeRobot data set of tidygym, nor a directory of `view --record`, nor a "
        "deployment's log"
    )


def _check_all_equal(sources: Sequence[Path], values: Sequence[object], name: str) -> None:
    for source, value in zip(sources, values, strict=True):
        if value != values[0]:
            raise InputError(f"{source} has another {name} than {sources[0]}; convert them separately")
