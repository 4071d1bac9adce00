"""The directory of a run: its settings, and a journal to which each finished episode is appended."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tidygym.errors import check_settings_match, wrap_parse_errors
from tidygym.evaluation.benchmark.episodes import EpisodeOutcome
from tidygym.io.files import check_directory_empty, replacing

JOURNAL_NAME = "episodes.jsonl"


class Journal:
    """The first line of the file holds `settings`, and each further line one outcome.

    Raise `InputError` unless `directory` is empty or holds a run with equal `settings`.
    """

    def __init__(self, directory: Path, settings: dict[str, Any]) -> None:
        self._path = directory / JOURNAL_NAME
        self.outcomes: dict[tuple[str, int], EpisodeOutcome] = {}
        """The finished episodes, by task name and seed."""
        if self._path.exists():
            self._read_outcomes(settings)
            return
        check_directory_empty(directory)
        with replacing(self._path) as temporary_path:
            temporary_path.write_text(json.dumps(settings) + "\n", "ascii")

    def append_outcome(self, task_name: str, outcome: EpisodeOutcome) -> None:
        with self._path.open("a", encoding="ascii") as file:
            file.write(json.dumps({"task": task_name, **asdict(outcome)}) + "\n")
        self.outcomes[task_name, outcome.seed] = outcome

    def _read_outcomes(self, settings: dict[str, Any]) -> None:
        contents = self._path.read_bytes()
        complete_length = contents.rfind(b"\n") + 1  # a kill or a full disk can leave part of the last line
        with wrap_parse_errors(self._path):
            stored_settings, *entries = map(json.loads, contents[:complete_length].splitlines())
            description = f"cannot resume in {self._path.parent}; choose another --out. It holds a run"
            check_settings_match(description, stored_settings, settings)
            for entry in entries:
                task_name = entry.pop("task")
                self.outcomes[task_name, entry["seed"]] = EpisodeOutcome.from_json(entry)
        os.truncate(self._path, complete_length)
