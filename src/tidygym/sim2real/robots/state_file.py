"""Per-robot data that outlives a process: the state that the device cannot report, and the lock on the device."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from platformdirs import user_state_path

from tidygym.errors import DeviceError, InputError, check_version
from tidygym.io.files import replacing
from tidygym.sim2real.addresses import resolve_device

VERSION = 1
RESET_INSTRUCTION = "run `tidygym doctor CELL.toml --reset-state`"
_LOCK_DIRECTORY = Path("/tmp" if os.name == "posix" else tempfile.gettempdir())
"""Independent of the user and of TMPDIR, so that all processes of the machine use the same lock file."""


class RobotRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The state that a robot was left in. Each default describes a robot that has not been used."""

    version: int = VERSION
    wrist_degrees: int = 0
    """The last confirmed angle of a wrist that takes relative commands."""
    pending_wrist_degrees: int | None = None
    """The target of a wrist command that may have been sent, but has not been confirmed."""
    is_gripper_closed: bool = False
    """Whether the gripper may hold an object."""
    joints: tuple[float, ...] = ()
    """The joint vector at the end of the last confirmed move."""
    is_position_lost: bool = False
    """Whether the camera has contradicted the controller's position during a run, as after a stall."""
    has_emergency_stop: bool = False
    """Whether a software stop has been sent to the controller, and not yet reset."""


class RobotStateFile:
    """The `RobotRecord` of the robot at `port`, under $TIDYGYM_STATE or the user's state directory.

    Update it before the command that it describes, while holding `lock_device`. Nothing is cached, so several
    instances for one robot agree.
    """

    def __init__(self, port: str) -> None:
        directory = Path(os.environ.get("TIDYGYM_STATE") or user_state_path("tidygym"))
        self.path = directory / "robots" / f"{_format_file_stem(port)}.json"

    def read_record(self) -> RobotRecord:
        try:
            record = msgspec.json.decode(self.path.read_bytes(), type=RobotRecord)
        except FileNotFoundError:
            return RobotRecord()
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(
                f"the robot's state file {self.path} cannot be read ({error}); "
                f"empty the gripper, turn the wrist to zero yaw, and {RESET_INSTRUCTION}"
            ) from None
        check_version(self.path, record.version, VERSION)
        return record

    def update_record(self, **changes: Any) -> None:
        """Atomically replace the fields named in `changes`."""
        record = self.read_record()
        if (updated_record := msgspec.structs.replace(record, **changes)) == record:
            return
        try:
            with replacing(self.path) as temporary_path, temporary_path.open("wb") as file:
                file.write(msgspec.json.encode(updated_record))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(
                f"the robot's state file {self.path} cannot be written ({error}); "
                "set TIDYGYM_STATE to a writable directory"
            ) from None

    def delete_record(self) -> None:
        self.path.unlink(missing_ok=True)


@contextmanager
def lock_device(port: str) -> Iterator[None]:
    """Exclude other users of the device at `port`. The operating system releases the lock of a killed process."""
    lock = FileLock(_LOCK_DIRECTORY / f"tidygym-{_format_file_stem(port)}.lock", mode=0o666)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise DeviceError(
            f"another process controls the device at {port}; stop it, or wait for it to end"
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # filelock retries if the file that it locked has been unlinked
            Path(lock.lock_file).unlink()
        lock.release()


def _format_file_stem(port: str) -> str:
    device = resolve_device(port)
    return f"{re.sub(r'[^\w.]+', '-', device).strip('-')[-60:]}-{hashlib.sha256(device.encode()).hexdigest()[:8]}"
