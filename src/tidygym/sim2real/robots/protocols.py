"""Driver protocols. Each call blocks until completion, and raises `DeviceError` if completion is not confirmed."""

from collections.abc import Callable
from typing import ClassVar, Protocol, runtime_checkable

from tidygym.geometry import Array

Trace = Callable[[str, str], None]
"""Receives the direction ("sent" or "received") and the message."""

HomingCheck = Callable[[Array], list[Array]]
"""Takes the reported position before homing. Returns the positions to pass first, or raises an error to refuse."""


class Gripper(Protocol):
    def grip(self, opening: float) -> float:
        """Drive the fingers towards `opening` (m). Return the actual opening, or NaN if it is unknown."""
        ...


class Arm(Gripper, Protocol):
    """Positions are those of the platform's centre, in metres from the centre of the motor axes, with z up."""

    HEIGHTS: ClassVar[tuple[float, float]]
    """The range of z that the controller accepts, in metres."""

    def __init__(self, port: str, timeout: float, trace: Trace) -> None: ...

    def position(self) -> Array: ...

    def go(self, position: Array, yaw: float, seconds: float) -> None:
        """Move linearly to `position` in no less than `seconds`, and rotate the wrist to `yaw` (rad).

        The rotation may take place before, during or after the translation.
        """
        ...

    def pause(self, seconds: float) -> None: ...

    def close(self) -> None:
        """Disconnect without moving the arm or releasing the grasp."""
        ...


@runtime_checkable
class WristAxes(Protocol):
    """The methods that an `Arm` adds to drive a wrist with an axis other than yaw. They then replace `go`.

    Angles (K,) are in radians, in the order of `Wrist.joints`.
    """

    def read_wrist_angles(self) -> Array: ...

    def move_axes(self, position: Array, wrist_angles: Array, seconds: float) -> None:
        """Interpolate the position and all angles linearly and simultaneously, in no less than `seconds`."""
        ...
