"""Memory usage of a process. Linux only."""

import re
from pathlib import Path


def get_peak_memory_mb(pid: int | str = "self") -> float:
    """Return the peak resident memory. Unlike `ru_maxrss`, it does not carry over from the parent process."""
    return _read_status_mb("VmHWM", pid)


def get_memory_mb() -> float:
    """Return the current resident memory."""
    return _read_status_mb("VmRSS", "self")


def _read_status_mb(field_name: str, pid: int | str) -> float:
    match = re.search(rf"{field_name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1024 if match else 0.0
