"""Imports the `openni` package, whose latest release (2.3.0) cannot be imported as it is on Python 3.14.

Its enum metaclass instantiates each ctypes class in `__new__`, but ctypes now finishes a class in `__init__`.
"""

import ctypes
import importlib
from typing import Any

from openni import utils


class _EnumMeta(type(ctypes.c_int)):  # type: ignore[misc]
    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        cls._names_ = {member: namespace[member] for member in namespace["_names_"]}
        cls._values_ = {value: member for member, value in cls._names_.items()}
        for member, value in cls._names_.items():
            setattr(cls, member, cls(value))


_methods = {
    name: value for name, value in vars(utils.CEnum).items() if name not in ("__dict__", "__weakref__")
}
utils.CEnum = _EnumMeta("CEnum", (ctypes.c_int,), _methods)
openni2 = importlib.import_module("openni.openni2")
