"""Command output: a report printed as JSON or as a table, and progress bars."""

import json
import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidygym.geometry import Box


@dataclass(frozen=True, kw_only=True)
class CommandArgs:
    json: bool = False
    """Print one JSON object instead of the table."""

    @property
    def output_files(self) -> dict[str, Path | None]:
        """The files that the command writes, by option name. `guard_outputs` checks them before it runs."""
        return {}

    @property
    def output_directory(self) -> Path | None:
        """The directory that the command writes, which `guard_outputs` checks and locks."""
        return None


@dataclass(frozen=True)
class Report:
    data: dict[str, Any]
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    notes: Sequence[str] = ()
    status: int = 0
    details: Report | None = None
    """A second table, printed before this one. Its `data` is unused."""

    def print_output(self, as_json: bool) -> None:
        if as_json:
            print(json.dumps(self.data))
            return
        if self.details:
            self.details.print_output(as_json=False)
        from rich import box
        from rich.console import Console
        from rich.table import Table

        table = Table(*self.header, show_header=bool(self.header), box=box.SIMPLE)
        for column in table.columns:
            column.overflow = "fold"
        for row in self.rows:
            table.add_row(*row)
        console = Console(markup=False, emoji=False, highlight=False)
        if self.rows:
            console.print(table)
        for note in self.notes:
            console.print(note, soft_wrap=True)


@contextmanager
def show_progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that sets the completed amount out of `total`. The bar is shown only if stderr is a TTY."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=total)
        yield lambda completed: bar.update(task, completed=completed)


def wait_for_interrupt() -> None:
    """Block until SIGINT or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(3600)


def format_box_columns(box: Box) -> tuple[str, str, str]:
    """Return the centre, size and yaw of `box` as table cells."""
    center = ", ".join(f"{value:.3f}" for value in box.center)
    size = " × ".join(f"{value:.3f}" for value in box.size)
    return center, size, f"{math.degrees(box.yaw):.1f}°"
