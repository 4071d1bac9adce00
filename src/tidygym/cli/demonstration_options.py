"""Options and the report that `collect` and `convert` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tidygym.cli.report import CommandArgs, Report
from tidygym.errors import InputError

if TYPE_CHECKING:
    from tidygym.demonstrations.collection import DatasetSummary

_OPEN_CALLS = {
    "minari": "minari.MinariDataset({!r})",
    "lerobot": "LeRobotDataset('local/tidygym', root={!r})",
}


@dataclass(frozen=True, kw_only=True)
class DatasetArgs(CommandArgs):
    out: Path
    """Output directory, empty or new. Rerunning the same command resumes it."""
    actions: Literal["velocity", "pose"] = "velocity"
    """The form of LeRobot's feature `action`. Both forms are also stored under other names."""
    jobs: int | None = None
    """Number of worker processes. Default: one per core."""
    ray: str | None = None
    """Run on the Ray cluster at this address."""

    @property
    def output_directory(self) -> Path | None:
        return self.out


@contextmanager
def report_interruption() -> Iterator[None]:
    """Convert a failed write, as on a full disk, into an `InputError` that says how to continue."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error}; the finished episodes are kept, and the same command resumes") from None


def report_dataset(summary: DatasetSummary, format_name: str) -> Report:
    counts = {"episodes": summary.episode_count, "steps": summary.step_count}
    return Report(
        counts | {"data": str(summary.root)},
        [(name.capitalize(), str(count)) for name, count in counts.items()],
        notes=[f"Open it with {_OPEN_CALLS[format_name].format(str(summary.root))}"],
    )
