"""Input past each stated limit is refused, in a process that has too little memory and time to read it."""

import io
import json
import resource
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

PROGRAM = Path(sys.executable).with_name("tidygym")
MEMORY_LIMIT_MB, CPU_LIMIT_SECONDS = 700, 30
TRIANGLE_COUNT, POINT_COUNT = 12_000_000, 60_000_000
STORAGE_COMMAND = "detect storage {} --intrinsics 525 525 319.5 239.5"


def create_sparse_writer(header, size):
    """Return a function that writes `header` and then `size` zero bytes as a sparse file."""

    def write_file(path):
        with path.open("wb") as file:
            file.write(header)
            file.truncate(len(header) + size)

    return write_file


def create_repeating_writer(header, line, count):
    return lambda path: path.write_bytes(header + line * count)


def encode_npy_header(shape):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return header.getvalue()


def write_npz(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("pc.npy", encode_npy_header((POINT_COUNT, 3)))


def create_png_writer(side, bits):
    def encode_chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = encode_chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, bits, 0, 0, 0, 0))
    return create_sparse_writer(b"\x89PNG\r\n\x1a\n" + header + encode_chunk(b"IDAT"), 0)


def create_glb_writer():
    tree = {
        "accessors": [{"count": 3 * TRIANGLE_COUNT}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
        "nodes": [{"mesh": 0}],
    }
    text = json.dumps(tree).encode()
    return create_sparse_writer(
        b"glTF" + struct.pack("<III", 2, 0, len(text)) + b"JSON" + text, 36 * TRIANGLE_COUNT
    )


def create_ply_writer(vertices, faces):
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {vertices}\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += f"element face {faces}\nproperty list uchar int vertex_indices\nend_header\n"
    return create_sparse_writer(header.encode(), 12 * vertices + 13 * faces)


def create_task_writer(count):
    code = "import dataclasses, tidygym\nfrom tidygym.envs.tasks.pick_place import PickPlace\n"
    return lambda path: path.write_text(
        f"{code}class Crowd(PickPlace):\n    max_objects = {count}\ntidygym.register('Crowd-v0', Crowd)\n"
    )


def write_mjcf(path):
    CASES["a.stl"][0](path.with_suffix(".stl"))
    path.write_text(f'<mujoco><asset><mesh file="{path.stem}.stl"/></asset></mujoco>')


def write_textured_obj(path):
    path.with_suffix(".mtl").write_text("".join(f"newmtl {i}\nmap_Kd {i}.png\n" for i in range(5000)))
    path.write_text(f"mtllib {path.stem}.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 1\nf 1 2 3\n")


PCD_HEADER = "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\n"
PCD_HEADER += f"WIDTH {POINT_COUNT}\nHEIGHT 1\nPOINTS {POINT_COUNT}\nDATA binary\n"
CASES = {
    "a.stl": (
        create_sparse_writer(bytes(80) + struct.pack("<I", TRIANGLE_COUNT), 50 * TRIANGLE_COUNT),
        "annotate {}",
        "5,000,000",
    ),
    "text.stl": (
        create_repeating_writer(b"solid\n", b"endloop\nendfacet\n", 6_000_000),
        "annotate {}",
        "5,000,000",
    ),
    "quads.obj": (
        create_repeating_writer(b"v 0 0 0\n" * 4, b"f 1000001 1000002 1000003 1000004\n", 2_600_000),
        "annotate {}",
        "5,000,000",
    ),
    "a.off": (
        create_sparse_writer(b"OFF\n3 %d 0\n" % TRIANGLE_COUNT, 8 * TRIANGLE_COUNT),
        "annotate {}",
        "5,000,000",
    ),
    "a.ply": (create_ply_writer(TRIANGLE_COUNT // 2, TRIANGLE_COUNT), "annotate {}", "5,000,000"),
    "a.glb": (create_glb_writer(), "annotate {}", "5,000,000"),
    "a.dae": (
        create_sparse_writer(b'<COLLADA><triangles count="%d">' % TRIANGLE_COUNT, 60 * TRIANGLE_COUNT),
        "annotate {}",
        "5,000,000",
    ),
    "huge.obj": (create_sparse_writer(b"", 3_000_000_000), "annotate {}", "1,000 MB"),
    "a.mjcf": (write_mjcf, "annotate {}", "5,000,000"),
    "textured.obj": (write_textured_obj, "annotate {}", "1,000"),
    "cloud.npy": (
        create_sparse_writer(encode_npy_header((POINT_COUNT, 3)), 12 * POINT_COUNT),
        STORAGE_COMMAND,
        "20,000,000",
    ),
    "cloud.npz": (write_npz, STORAGE_COMMAND, "20,000,000"),
    "cloud.ply": (create_ply_writer(POINT_COUNT, 0), STORAGE_COMMAND, "20,000,000"),
    "cloud.pcd": (create_sparse_writer(PCD_HEADER.encode(), 12 * POINT_COUNT), STORAGE_COMMAND, "20,000,000"),
    "depth.png": (create_png_writer(30_000, 16), STORAGE_COMMAND, "4096"),
    "photo.png": (create_png_writer(12_000, 8), "detect objects {}", "120,000,000"),
    "boxes.json": (
        create_repeating_writer(b"[[1,1,2,2]", b",[1,1,2,2]" * 99_999 + b"]", 1),
        "detect patterns p.png --boxes {}",
        "3,000",
    ),
    "camera.yaml": (
        create_repeating_writer(b"a:\n", b"- 1\n", 5_000_000),
        "detect objects p.png --camera {}",
        "1 MB",
    ),
    "cell.toml": (create_repeating_writer(b"", b"# 1\n", 5_000_000), "deploy {}", "1 MB"),
    "crowd.py": (create_task_writer(10**9), "evaluate crowd:Crowd-v0", "250"),
    "pixels": (
        create_sparse_writer(b"", 0),
        "evaluate tidygym/Reach-v0 --set image_size=[50000,50000]",
        "4096",
    ),
    "views": (
        create_sparse_writer(b"", 0),
        "generate tabletop --out o --views 100 --image-size 4096 4096",
        "100,000,000",
    ),
    "scenes": (create_sparse_writer(b"", 0), "generate storage --out o --scenes 1000000000", "1,000,000"),
}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_MB << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_SECONDS,) * 2)


@pytest.mark.parametrize("name", CASES)
def test_oversized_input_is_rejected_within_resource_limits(tmp_path, name):
    write_file, arguments, limit = CASES[name]
    write_file(tmp_path / name)
    Image.new("RGB", (64, 48)).save(tmp_path / "p.png")
    command = [PROGRAM, *arguments.format(name).split()]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=set_resource_limits
    )
    for path in {tmp_path / name, *tmp_path.glob(f"{Path(name).stem}.*")}:
        path.unlink()
    assert process.returncode == 2 and limit in process.stderr and "Traceback" not in process.stderr, (
        process.stderr
    )
    assert {path.name for path in tmp_path.iterdir()} <= {"p.png", "__pycache__"}
