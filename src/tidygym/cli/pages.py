"""Options and helpers shared by the commands that serve a browser page."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidygym.cli.report import CommandArgs, Report, wait_for_interrupt
from tidygym.errors import require_extra

if TYPE_CHECKING:
    from tidygym.browser.page import Page


@dataclass(frozen=True, kw_only=True)
class PageArgs(CommandArgs):
    port: int = 8080
    """Port on 127.0.0.1. For remote access, forward it: ssh -L 8080:127.0.0.1:8080 HOST."""

    @contextmanager
    def open_page(self, title: str) -> Iterator[Page]:
        with require_extra("real", "a page in the browser"):
            from tidygym.browser.page import Page
        with closing(Page(title, self.port)) as page:
            yield page


def serve_page(page: Page) -> None:
    print(f"Open {page.url} in a browser. Press Ctrl-C to stop.", file=sys.stderr, flush=True)
    wait_for_interrupt()


def run_labelling_session(
    page: Page, output_directory: Path, preset: str, frames: Any, build_page: Any
) -> Report:
    """Serve a labelling page until interrupted. `build_page` receives the `LabelStore` and populates `page`."""
    from tidygym.datasets.label_store import LabelStore

    store = LabelStore(output_directory, preset, frames)
    build_page(store)
    serve_page(page)
    page.actions.close()
    scene_count = len(store.list_scene_indices())
    return Report(
        {"scenes": scene_count, "out": str(output_directory)},
        [],
        notes=[f"{scene_count} labelled scenes are in {output_directory}"],
    )
