"""Conversion of `gym.make` arguments to and from the JSON types that `EnvSpec.to_json` can store."""

import os
import pkgutil
from contextlib import suppress
from dataclasses import fields
from pathlib import PurePath
from typing import Any, get_origin, get_type_hints

import gymnasium as gym
import msgspec
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from tidygym import TaskReference
from tidygym.errors import InputError, check_choice


def encode_options(options: dict[str, Any], task_class: type) -> dict[str, Any]:
    """Return the arguments `options` of `make_env` as JSON types.

    A field of `task_class` is converted only if its annotation restores the value. Otherwise it stays unchanged, so
    that `gym.make(env.spec)` still creates an equal environment.
    """
    field_names = {field.name for field in fields(task_class)}
    encoded_options = {}
    for name, value in options.items():
        encoded_options[name] = value = value.item() if isinstance(value, np.generic) else value
        if name == "task":
            encoded_options[name] = value if isinstance(value, str) else TaskReference.from_class(value)
            continue
        with suppress(TypeError, ValueError):  # the value has no JSON form, or no scalar result of `==`
            encoded = msgspec.json.decode(msgspec.json.encode(value, enc_hook=_encode_custom_type))
            if name not in field_names or data_equivalence(
                decode_task_option(task_class, name, encoded), value, exact=True
            ):
                encoded_options[name] = encoded
    return encoded_options


def decode_dataclass(name: str, value: Any, dataclass_type: type) -> Any:
    """Return the argument `name` as a `dataclass_type` if `value` is a dict of its fields, otherwise unchanged."""
    if not isinstance(value, dict):
        return value
    for key in value:
        check_choice(f"key in {name}:", key, [field.name for field in fields(dataclass_type)])
    try:
        return msgspec.convert(value, dataclass_type, strict=False, dec_hook=_decode_custom_type)
    except msgspec.ValidationError as error:
        raise InputError(f"{name} is not a valid {dataclass_type.__name__}: {error}") from None


def decode_task_option(task_class: type, name: str, value: Any) -> Any:
    """Convert `value` to the annotated type of the field `name`, if it is that type's JSON form."""
    if isinstance(value, dict | list | str):
        # The task validates its own fields, and its annotations need not be types that msgspec supports.
        with suppress(NameError, TypeError, ValueError, msgspec.ValidationError):
            return msgspec.convert(value, get_type_hints(task_class)[name], dec_hook=_decode_custom_type)
    return value


def resolve_task_class(task: Any) -> Any:
    """Return the class of `task`: a class, or the "module:name" of a registered or importable one."""
    if isinstance(task, TaskReference):
        return task.task_class
    if not isinstance(task, str):
        return task
    references = [spec.kwargs.get("task") for spec in gym.registry.values()]
    classes = {item.task_class for item in references if isinstance(item, TaskReference) and item == task}
    if len(classes) == 1:
        return classes.pop()
    try:
        return pkgutil.resolve_name(task)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import the task class {task!r} ({error}); define it at the top level of a module on "
            "sys.path, or call tidygym.register with it first"
        ) from None


def _encode_custom_type(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else os.fspath(value)


def _decode_custom_type(annotation: Any, value: Any) -> Any:
    value_type = get_origin(annotation) or annotation
    value_type = get_origin(getattr(value_type, "__value__", None)) or value_type  # NDArray is a type alias
    if value_type is np.ndarray:
        return np.array(value)
    if issubclass(value_type, PurePath):
        return value_type(value)
    raise TypeError(f"{annotation} has no JSON form")
