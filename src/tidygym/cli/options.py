"""Options shared by the commands that create an environment."""

import json
from dataclasses import dataclass
from typing import Any

from tyro.conf import Positional

from tidygym.cli.meshes import MeshArgs
from tidygym.errors import InputError


@dataclass(frozen=True, kw_only=True)
class EnvArgs(MeshArgs):
    env_id: Positional[str]
    """Environment id, such as tidygym/Stow-v0, or MODULE:ID for a custom task in the working directory."""
    randomise: bool = False
    """Enable domain randomisation."""
    set: tuple[str, ...] = ()
    """Extra gym.make arguments as NAME=VALUE, such as obs_mode=depth or count=8. The option may be repeated."""

    def get_env_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `gym.make`."""
        if ":" in self.env_id:
            from tidygym.agents.user_policy import add_working_directory_to_path

            add_working_directory_to_path()
        arguments = self.get_mesh_options() | {"randomise": self.randomise}
        return {name: value for name, value in arguments.items() if value not in (None, False)} | dict(
            map(parse_assignment, self.set)
        )


def parse_assignment(text: str) -> tuple[str, Any]:
    name, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"--set takes NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
