"""The elements of a self-contained HTML report."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from tidygym.io.files import replacing

_STYLESHEET = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; margin: 1em 0 } th { text-align: left }
td, th { padding: .25em 1.5em .25em 0; border-bottom: 1px solid #ddd }
figure { margin: 1.5em 0 } video { width: 100% }
td { vertical-align: top; overflow-wrap: break-word }
code { font-size: .85em; user-select: all; overflow-wrap: anywhere }
"""


def write_page(path: Path, title: str, elements: Iterable[str]) -> None:
    """Write a page with the text `title` as its heading, followed by the HTML `elements`."""
    head = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f"<style>{_STYLESHEET}</style><h1>{escape(title)}</h1>"
    )
    with replacing(path) as temporary_path:
        temporary_path.write_text("\n".join([head, *elements]), "utf-8", "replace")


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    html_rows = [
        [f"<th>{escape(cell)}" for cell in header],
        *([f"<td>{escape(str(cell))}" for cell in row] for row in rows),
    ]
    return "<table>" + "".join(f"<tr>{''.join(cells)}" for cells in html_rows) + "</table>"


def format_video(path: Path, caption_html: str) -> str:
    """Return a `<figure>` element that embeds the MP4 file at `path`."""
    data_url = "data:video/mp4;base64," + base64.b64encode(path.read_bytes()).decode()
    return f'<figure><video controls muted src="{data_url}"></video><figcaption>{caption_html}</figcaption></figure>'


def format_rate_interval(interval: Sequence[float]) -> str:
    return "{:.1%}\xa0to\xa0{:.1%}".format(*interval)
