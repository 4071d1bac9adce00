import os
import struct
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from tidygym.io.cell_file import CellFile
from tidygym.sim2real.cameras.libraries import find_openni_directory, find_system_library
from tidygym.sim2real.emulation import emulate_cell
from tidygym.sim2real.emulation.plant import FaultSchedule

CELL_DIRECTORY = Path(__file__).parents[2] / "examples" / "cells"


@pytest.fixture(autouse=True)
def _isolated_robot_state(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TIDYGYM_STATE", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def write_cell_file(tmp_path):
    """A function that copies an example cell file, applies text `replacements` and appends `extra_text`."""
    counter = count()

    def write_file(name, *replacements, extra_text=""):
        text = (CELL_DIRECTORY / f"{name}.toml").read_text()
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        (path := tmp_path / f"{name}-{next(counter)}.toml").write_text(text + extra_text)
        return path

    return write_file


@pytest.fixture
def start_emulation(write_cell_file, tmp_path):
    with ExitStack() as stack:

        def start_emulation(
            name, *faults, seed=0, calibrated=True, timeout=None, replacements=(), task=None, **options
        ):
            limits_section = "" if timeout is None else f"[limits]\ntimeout = {timeout}\n"
            path = (
                write_cell_file(name, *replacements, extra_text=limits_section)
                if name == "taarlab" or not limits_section
                else write_cell_file(name, *replacements, ("[limits]\n", limits_section))
            )
            cell_file = CellFile.from_path(path)
            task = task or ("stow" if cell_file.cell.has_furniture else "rearrange")
            options = {"count": 3} | options if task == "rearrange" else options
            directory = tmp_path / path.stem
            return stack.enter_context(
                emulate_cell(
                    cell_file, task, directory, seed, FaultSchedule.from_specs(faults), calibrated, **options
                )
            )

        yield start_emulation


def _require_dependency(is_installed, install_command):
    if not is_installed:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"install it with: {install_command}")


@pytest.fixture
def fakenect(tmp_path, monkeypatch):
    """A function that makes libfreenect replay (disparity, RGB) pairs."""
    fakenect_library = find_system_library("fakenect/libfreenect.so.0.5")
    _require_dependency(fakenect_library, "sudo apt install libfreenect-dev libfreenect-bin")

    def play_frames(frames, repeat_count=400, frozen=False):
        (directory := tmp_path / "fakenect").mkdir()
        names = []
        for tick in range(repeat_count):
            disparity, rgb = frames[tick % len(frames)]
            stem = f"{tick / 60:.6f}-{0 if frozen else 1000 + tick}"
            for name, data in (
                (f"d-{stem}.pgm", b"P5 640 480 65535\n" + disparity.astype("<u2").tobytes()),
                (f"r-{stem}.ppm", b"P6 640 480 255\n" + rgb.tobytes()),
            ):
                if tick < len(frames):
                    (directory / name).write_bytes(data)
                else:
                    (directory / name).symlink_to(names[len(names) % (2 * len(frames))])
                names.append(name)
        (directory / "INDEX.txt").write_text("".join(name + "\n" for name in names))
        monkeypatch.setenv("FAKENECT_PATH", str(directory))
        monkeypatch.setenv("LD_PRELOAD", f"{fakenect_library} {find_system_library('libfreenect.so.0.5')}")

    return play_frames


@pytest.fixture
def write_oni(tmp_path):
    """A function that writes frames in OpenNI2's .oni format."""
    _require_dependency(find_openni_directory(), "sudo apt install libopenni2-dev")

    def pack_string(text):
        return struct.pack("<I", len(text) + 1) + text.encode() + b"\0"

    def pack_record(kind, node, fields=b"", payload=b""):
        return struct.pack("<5IQ", 0x52494E, kind, node, 28 + len(fields), len(payload), 0) + fields + payload

    def write_frames(frames, unit=0.001, mirrored=False, cropping=True):
        intrinsics, last_timestamp = frames[0].intrinsics, 33333 * len(frames)
        field_of_view = 2 * np.arctan(
            [intrinsics.width / 2 / intrinsics.fx, intrinsics.height / 2 / intrinsics.fy]
        )
        parts = [b"NI10" + struct.pack("<BBHIQI", 1, 0, 1, 0, last_timestamp, 2)]
        for node, name, pixel_format in ((1, "Depth", 100 if unit == 0.001 else 101), (2, "Image", 200)):
            fields = struct.pack("<I4sIQQQ", node + 1, b"NONE", len(frames), 0, last_timestamp, 0)
            parts.append(pack_record(0x0D, node, pack_string(name) + fields))
            for kind, key, data in (
                (6, "xnMapOutputMode", struct.pack("<3I", intrinsics.width, intrinsics.height, 30)),
                (3, "oniPixelFormat", struct.pack("<Q", pixel_format)),
                (3, "xnMirror", struct.pack("<Q", mirrored)),
                *[(6, "xnCropping", bytes(12))] * cropping,
                (6, "xnFOV", struct.pack("<2d", *field_of_view)),
            ):
                parts.append(pack_record(kind, node, pack_string(key) + struct.pack("<I", len(data)) + data))
        for node in (1, 2):
            parts += [
                pack_record(9, node),
                pack_record(8, node, struct.pack("<IQ", len(frames), last_timestamp)),
            ]
        for frame_number, frame in enumerate(frames, 1):
            for node, image in ((1, np.rint(frame.depth / unit).astype("<u2")), (2, frame.rgb)):
                pixels = image[:, :: -1 if mirrored else 1].tobytes()
                parts.append(
                    pack_record(0x0A, node, struct.pack("<QI", 33333 * frame_number, frame_number), pixels)
                )
        (path := tmp_path / "scène.oni").write_bytes(b"".join([*parts, pack_record(0x0B, 0)]))
        return str(path)

    return write_frames
