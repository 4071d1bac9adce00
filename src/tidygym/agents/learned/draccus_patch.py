"""Make draccus 0.11.6, which parses LeRobot's options and checkpoints, work in Python 3.14.

It passes each field's annotation to argparse as `type`, and argparse now rejects a union, which is not callable.
"""

from functools import cache
from typing import Any


@cache
def patch_draccus() -> None:
    """Pass `str` for such an annotation. No result changes: draccus replaces every type by `str` before parsing."""
    from draccus.wrappers.field_wrapper import FieldWrapper

    get_original_options = FieldWrapper.get_arg_options

    def get_options(wrapper: Any) -> dict[str, Any]:
        options: dict[str, Any] = get_original_options(wrapper)
        return options if callable(options.get("type", str)) else options | {"type": str}

    FieldWrapper.get_arg_options = get_options
