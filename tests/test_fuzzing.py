"""Mutated copies of each file format either load or raise `InputError`.

`TIDYGYM_FUZZ=20000 pytest tests/test_fuzzing.py` sets the mutation count per file.
"""

import contextlib
import io
import json
import os
import random
import re
from pathlib import Path

import numpy as np
import pypcd4
import pytest
import trimesh
from PIL import Image

from tidygym.assets.loaders.annotation import annotate_mesh
from tidygym.assets.loaders.manifest import match_manifest
from tidygym.assets.loaders.mesh_files import load_mesh, load_model
from tidygym.assets.loaders.mesh_headers import count_triangles
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.camera import Frame
from tidygym.cell import Cell
from tidygym.datasets.coco_images import CocoDataset
from tidygym.datasets.formats.bop_reader import BopDataset
from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.labelled_images import open_labelled_groups, open_labelled_images
from tidygym.datasets.labelled_scans import open_labelled_scans
from tidygym.datasets.settings import Settings
from tidygym.envs.simulated_cell import create_simulated_cell
from tidygym.errors import InputError, wrap_parse_errors
from tidygym.evaluation.benchmark.comparison import compare_results
from tidygym.evaluation.benchmark.results import StoredResult
from tidygym.io.camera_files import read_calibration
from tidygym.io.cell_file import CellFile
from tidygym.io.documents import read_document
from tidygym.perception.patterns import detect_patterns
from tidygym.perception.scan_files import read_scan
from tidygym.render.renderer import Renderer
from tidygym.render.sensor import SENSORS
from tidygym.render.sensor_files import read_sensor, write_sensor
from tidygym.sim2real.replay import EndOfLogError, ReplayRobot
from tidygym.sim2real.run_log import read_log

MUTATION_COUNT = int(os.environ.get("TIDYGYM_FUZZ", "60"))
EDGE_CASE_TOKENS = b"0 -1 1e400 -1e30 1e-320 NaN nan Infinity 99999999999999999999 0.5 7".split()
EDGE_CASE_TOKENS += b'null true "" "x" [] {} [[]] [1] \xff'.split()
TOKEN_PATTERNS = [
    re.compile(pattern) for pattern in (rb"-?\d[\d.e-]*", rb'"[^"\n]*"|\w+', rb"\[[^][]*\]|\{[^{}]*\}|.+")
]
BOX = trimesh.creation.box((0.5, 0.4, 0.3))
POSE = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 1], [0, 0, 0, 1]]
CAMERA = {"version": 1, "intrinsics": [58, 58, 31.5, 23.5], "image_size": [64, 48], "world_from_camera": POSE}
VOLUME = {"center": [0, 1, 1], "size": [0.5, 0.3, 0.3], "yaw": 0.1}
GROUP = {"pattern": "shelved", "members": [0, 1]}
STATE = {"event": "state", "state": [0, 0, 0.2, 0, 0, None]}
LOG = [
    {"event": "start", "version": 1, "task": "stow", "category": None, "agent": "scripted"},
    STATE,
    {"event": "grip", "values": [0.01]},
    STATE | {"arrived": True},
]
POLYGONS = "0 0 0\n1 0 0\n.2 0 .2\n.1 0 .5\n0 0 1\n0 1 0\n5 1 2 3 4 0\n3 0 1 5\n"
PLY = b"ply\nformat binary_little_endian 1.0\nelement vertex 4\nproperty float x\nproperty float y\n"
PLY += b"property float z\nelement face 2\nproperty list uchar uchar vertex_indices\nend_header\n"
URDF = """<robot name="a">
<material name="wood"><color rgba="1 0.5 0 1"/><texture filename="photos/images/a.png"/></material>
<link name="body">
<visual><geometry><mesh filename="package://a/box.stl" scale="1 1 1"/></geometry><material name="wood"/></visual>
<collision><origin xyz="0 0 0" rpy="0 0 0"/><geometry><box size="0.5 0.4 0.3"/></geometry></collision>
<contact><lateral_friction value="0.4"/></contact>
</link>
<link name="door">
<visual><geometry><cylinder radius="0.01" length="0.3"/></geometry></visual>
<collision><geometry><sphere radius="0.02"/></geometry></collision>
<inertial><mass value="1.5"/><inertia ixx="0.1" iyy="0.1" izz="0.1"/></inertial>
</link>
<joint name="hinge" type="revolute"><parent link="body"/><child link="door"/>
<origin xyz="0.25 -0.2 0" rpy="0 0 0.1"/>
<axis xyz="0 0 1"/>
<limit lower="0" upper="1.5"/>
<dynamics damping="0.7" friction="0.3"/>
</joint>
</robot>"""
MJCF = """<mujoco>
<compiler angle="radian" meshdir="."/>
<default><geom friction="0.4"/></default>
<asset>
<mesh file="box.stl" scale="1 1 1"/>
<texture name="wood" file="photos/images/a.png"/>
<material name="wood" texture="wood" texrepeat="2 2" rgba="1 0.5 0 1"/>
</asset>
<worldbody>
<geom type="mesh" mesh="box" material="wood"/>
<body pos="0.25 -0.2 0" euler="0 0 0.1">
<replicate count="2" offset="0 0 0.1"><geom type="capsule" size="0.01 0.05" material="wood"/></replicate>
<inertial pos="0 0 0" mass="1.5" diaginertia="1 1 1"/>
<joint type="slide" axis="0 -1 0" ref="0.1" range="0.1 0.4" damping="0.7"/>
</body>
</worldbody>
</mujoco>"""
SDF = """<sdf version="1.8"><model name="a">
<frame name="edge"><pose degrees="true">0.25 -0.2 0 0 0 5</pose></frame>
<link name="body">
<visual><geometry><mesh><uri>model://a/box.stl</uri><scale>1 1 1</scale></mesh></geometry></visual>
<collision><geometry><box><size>0.5 0.4 0.3</size></box></geometry>
<surface><friction><ode><mu>0.4</mu></ode></friction></surface>
</collision></link>
<model name="door"><pose relative_to="edge" rotation_format="quat_xyzw">0 0 0 0 0 0 1</pose><link name="panel">
<visual><geometry><capsule><radius>0.01</radius><length>0.3</length></capsule></geometry>
<material><diffuse>1 0.5 0 1</diffuse></material>
</visual>
<inertial><mass>1.5</mass><inertia><ixx>0.1</ixx></inertia></inertial>
</link></model>
<joint name="hinge" type="revolute"><parent>body</parent><child>door::panel</child><axis>
<xyz expressed_in="edge">0 0 1</xyz>
<limit><lower>0</lower><upper>1.5</upper></limit>
<dynamics><damping>0.7</damping></dynamics>
</axis></joint>
</model></sdf>"""
COCO = {
    "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}],
    "categories": [{"id": 1, "name": "mug"}],
    "annotations": [
        {"id": 1, "image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 20], "area": 200, "segmentation": mask}
        for mask in (
            [[5, 5, 25, 5, 25, 25]],
            {"size": [48, 64], "counts": [100, 20, 2952]},
            {"size": [48, 64], "counts": "T3d0Xl2"},
        )
    ],
}
RESULT = {"version": 1, "suite_version": 1, "agent": "oracle", "track": "state-step", "is_privileged": True}
RESULT["tasks"] = {"Reach": {"options": {"obs_mode": "state"}, "episodes": [{"seed": 7, "success": True}]}}
SEED_FILES = {
    "a.urdf": URDF,
    "a.mjcf": MJCF,
    "a.sdf": SDF,
    "a.mtl": "newmtl wood\nKd 1 0.5 0\nd 0.9\nPm 0.1\nmap_Kd -s 2 2 1 -o 0.5 0 photos/images/a.png\n",
    "a.obj": "mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 1\nvt 0 0\nvt 1 1\nusemtl wood\nf 1/1 2/2 -1/-1\n",
    "manifest.csv": 'model,class,id,mass,split\nbox,"tea, green",1,0.118,train\na,,2,,test\n',
    "coco/instances.json": json.dumps(COCO),
    "result.json": json.dumps(RESULT),
    "cell.toml": (Path(__file__).parents[1] / "examples/cells/table.toml").read_bytes(),
    "ours.json": json.dumps(CAMERA | {"units_per_metre": 1000, "distortion": [-0.1, 0.01, 0, 0]}),
    "matrix.txt": "58 0 31.5\n0 58 23.5\n0 0 1\n",
    "info.yaml": "K: [58, 0, 31.5, 0, 58, 23.5, 0, 0, 1]\nD: [0.1, 0, 0, 0]\nbinning_x: 1\nroi: {x_offset: 0}\n"
    "P: [58, 0, 31.5, 0, 0, 58, 23.5, 0, 0, 0, 1, 0]\n",
    "ros.yaml": "image_width: 64\nimage_height: 48\ncamera_matrix:\n  data: [58, 0, 31.5, 0, 58, 23.5, 0, 0, 1]\n",
    "bop.json": json.dumps({"3": {"cam_K": [58, 0, 31.5, 0, 58, 23.5, 0, 0, 1], "depth_scale": 1.0}}),
    "boxes.json": json.dumps([[x, 5, x + 4, 40] for x in (5, 9, 13)]),
    "frame/truth.json": json.dumps(CAMERA | {"volumes": [VOLUME], "ignore": [VOLUME]}),
    "photos/groups.json": json.dumps(
        [{"image": "a.png", "boxes": [[5, 5, 9, 40], [9, 5, 13, 40]], "groups": [GROUP]}]
    ),
    "photos/data.yaml": "names:\n  0: book\n  1: mug\n",
    "photos/labels/a.txt": "0 0.1 0.1 0.5 0.1 0.5 0.6\n",
    "run/log.jsonl": "".join(json.dumps(event) + "\n" for event in LOG),
    "polygons.off": "OFF\n6 2 0\n" + POLYGONS,
    "polygons.ply": PLY + np.eye(4, 3, dtype="<f4").tobytes() + bytes([3, 0, 1, 3, 4, 0, 1, 2, 3]),
}


@pytest.fixture(scope="module")
def fuzz_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("fuzz")
    for name, contents in SEED_FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    for suffix in ("obj", "stl", "ply", "glb", "dae"):
        BOX.export(root / f"box.{suffix}")
    (root / "photos/images").mkdir()
    for directory in ("photos/images", "coco"):
        Image.new("RGB", (64, 48)).save(root / directory / "a.png")
    Image.fromarray(np.full((48, 64), 900, np.uint16)).save(root / "frame/depth.png")
    points = np.random.default_rng(0).uniform((-0.3, -0.3, 1), 1.1, (210, 3)).astype(np.float32)
    np.save(root / "cloud.npy", points)
    np.savez_compressed(root / "cloud.npz", pc=points)
    pypcd4.PointCloud.from_xyz_points(points).save(root / "cloud.pcd")
    write_sensor(root / "sensor.json", SENSORS["xtion"])
    settings = Settings("tabletop", split="test", views=1, image_size=(64, 48))
    generate_dataset(settings, 1, ["native", "bop"], root / "set", jobs=1)
    return root


def load_camera_file(path):
    camera = read_calibration(path, "000003")
    assert np.isfinite(read_scan(path.with_name("frame") / "depth.png", camera).points).all()


def load_sensor_file(path):
    sensor = read_sensor(path)
    camera = sensor.intrinsics.resize((32, 24))
    mesh = load_mesh(path.with_name("box.stl"))
    view = Renderer([mesh], camera, np.eye(4)).render(np.array([np.eye(4) + np.eye(4, k=1) * (0, 0, 0, 1)]))
    assert np.isfinite(sensor.measure_depth(view, camera, np.random.default_rng(0))).all()


def load_mesh_file(path):
    with contextlib.suppress(InputError), wrap_parse_errors(path):
        count_triangles(path, 5)
    assert all(np.isfinite(box.compute_corners()).all() for box in annotate_mesh(load_mesh(path)).volumes)


def load_model_file(path):
    model = load_model(path, MeshOptions("z", "m"))
    assert all(np.isfinite(part.build_mesh().vertices).all() for part in model.parts)


def load_material_file(path):
    texture_map = load_mesh(path.with_suffix(".obj"), MeshOptions("z", "m")).texture_map
    assert texture_map is None or not np.isinf(texture_map.uvs).any()


def load_manifest_file(path):
    match_manifest(path, [Path("a"), Path("box")], lambda model_path: {model_path.name}, is_complete=True)


def load_result_file(path):
    compare_results(path, path)
    StoredResult.from_path(path).find_episode("reach", 7)


def load_log_file(path):
    with contextlib.suppress(EndOfLogError):
        ReplayRobot(Cell(), read_log(path.parent)).grip(0.01)


def load_boxes_file(path):
    detect_patterns(Frame.of_photo(np.zeros((48, 64, 3), np.uint8)), read_document(path) or [])


LOADERS = {
    "cell.toml": lambda path: create_simulated_cell(CellFile.from_path(path)),
    "sensor.json": load_sensor_file,
    "boxes.json": load_boxes_file,
    "frame/truth.json": lambda path: list(open_labelled_scans(path.parent, "test")),
    "photos/groups.json": lambda path: open_labelled_groups(path.parent, "train"),
    "photos/data.yaml": lambda path: list(open_labelled_images(path.parent, "train")),
    "photos/labels/a.txt": lambda path: list(open_labelled_images(path.parents[1], "train")),
    "run/log.jsonl": load_log_file,
    "manifest.csv": load_manifest_file,
    "result.json": load_result_file,
    "coco/instances.json": lambda path: list(CocoDataset(path, "all")),
    "set/native/format.json": lambda path: Dataset(path.parent)[:3],
    "set/native/test/000000.npz.zst": lambda path: Dataset(path.parents[1])[0],
}
LOADERS |= dict.fromkeys(["ours.json", "ros.yaml", "bop.json", "matrix.txt", "info.yaml"], load_camera_file)
LOADERS |= dict.fromkeys(["a.urdf", "a.mjcf", "a.sdf"], load_model_file)
LOADERS |= dict.fromkeys(["a.mtl", "a.obj"], load_material_file)
LOADERS |= dict.fromkeys(["cloud.npy", "cloud.npz", "cloud.pcd"], read_scan)
LOADERS |= dict.fromkeys(
    ["polygons.off", "polygons.ply", "box.obj", "box.stl", "box.ply", "box.glb", "box.dae"], load_mesh_file
)
LOADERS |= {
    f"set/bop/test/000000/scene_{name}.json": lambda path: BopDataset(path.parents[2])[0]
    for name in ("camera", "gt", "gt_info")
}


def apply_mutations(contents, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        start, end = rng.choice(
            [match.span() for match in rng.choice(TOKEN_PATTERNS).finditer(contents)] or [(0, 0)]
        )
        if (kind := rng.random()) < 0.3:
            start = rng.randrange(len(contents) + 1)
            end = start + rng.choice([0, 1, 1, 4, 30, 10**6])
        contents = (
            contents[:start]
            + (rng.choice(EDGE_CASE_TOKENS) if kind > 0.2 else rng.randbytes(rng.randrange(3)))
            + contents[end:]
        )
    return contents


@pytest.mark.parametrize("name", LOADERS)
def test_mutated_file_loads_or_raises_input_error(fuzz_directory, name):
    original = (path := fuzz_directory / name).read_bytes()
    rng = random.Random(name)
    crashes = {}
    rejection_count = 0
    LOADERS[name](path)
    for _ in range(MUTATION_COUNT):
        path.write_bytes(contents := apply_mutations(original, rng))
        try:
            LOADERS[name](path)
        except InputError:
            rejection_count += 1
        except Exception as error:
            crashes.setdefault(f"{error!r:.70}"[:40], (repr(error), contents[:600]))
    path.write_bytes(original)
    assert rejection_count or name == "a.mtl"  # a faulty material is ignored, never refused
    assert not crashes, "\n".join(map(str, crashes.values()))


def test_mutated_taarlab_reply_parses_or_raises_expected_error():
    from tidygym.sim2real.robots.taarlab import encode_message, read_message

    rng, rejection_count = random.Random(0), 0
    for _ in range(10 * MUTATION_COUNT):
        try:
            read_message(io.BytesIO(apply_mutations(encode_message({"result": [0, 1.5, 2, -50]}), rng)))
        except ValueError, KeyError, TypeError, EOFError:  # the driver converts these to `DeviceFault`
            rejection_count += 1
    assert rejection_count
