"""URDF, MJCF and SDF files as furniture and as objects."""

import json
import math

import numpy as np
import pytest
import trimesh
from PIL import Image

from tidygym.assets.loaders.mesh_files import load_mesh, load_model
from tidygym.assets.loaders.mesh_library import MeshLibrary
from tidygym.assets.loaders.mesh_options import MeshOptions
from tidygym.cli import annotate
from tidygym.errors import InputError
from tidygym.scene import Body
from tidygym.shape import compute_primitive_points

# Each link is a list of boxes as (minimum corner, maximum corner). The cabinet faces +x.
BODY = [
    ((-0.2, -0.2, 0.0), (0.2, 0.2, 0.02)),
    ((-0.2, -0.2, 0.3), (0.2, 0.2, 0.32)),
    ((-0.2, -0.2, 0.52), (0.2, 0.2, 0.54)),
    ((-0.2, -0.2, 0.0), (0.2, -0.18, 0.54)),
    ((-0.2, 0.18, 0.0), (0.2, 0.2, 0.54)),
    ((-0.2, -0.2, 0.0), (-0.18, 0.2, 0.54)),
    ((0.18, -0.2, 0.48), (0.2, 0.2, 0.52)),
]
DOOR = [
    ((0.2, -0.2, 0.0), (0.22, 0.2, 0.31)),
    ((0.25, -0.16, 0.1), (0.26, -0.15, 0.22)),
    ((0.22, -0.16, 0.1), (0.25, -0.15, 0.11)),
]
DRAWER = [
    ((-0.17, -0.17, 0.33), (0.2, 0.17, 0.34)),
    ((-0.17, -0.17, 0.33), (0.2, -0.16, 0.45)),
    ((-0.17, 0.16, 0.33), (0.2, 0.17, 0.45)),
    ((-0.17, -0.17, 0.33), (-0.16, 0.17, 0.45)),
    ((0.2, -0.2, 0.32), (0.22, 0.2, 0.54)),
]
HINGE = np.array([0.2, 0.2, 0.0])


def format_numbers(values):
    return " ".join(f"{value:.6g}" for value in values)


def format_boxes(template, boxes, origin=(0, 0, 0)):
    """Return `template` formatted with the `center` relative to `origin`, `size` and `half` size of each box."""
    return "".join(
        template.format(
            center=format_numbers((low + high) / 2 - origin),
            size=format_numbers(high - low),
            half=format_numbers((high - low) / 2),
        )
        for low, high in np.array(boxes)
    )


def create_urdf(door_angle=0.0, drawer_offset=0.0, door_geometry=None):
    """Return a URDF whose door and drawer are open by `door_angle` and `drawer_offset` at position 0."""
    box = '<collision><origin xyz="{center}"/><geometry><box size="{size}"/></geometry></collision>'
    return f"""<!-- PyBullet's files declare this version. -->
<?xml version="0.0" ?>
<robot name="cabinet">
<link name="body">{format_boxes(box, BODY)}<contact><lateral_friction value="0.4"/></contact></link>
<link name="door">{door_geometry or format_boxes(box, DOOR, HINGE)}<inertial><mass value="1.5"/></inertial></link>
<link name="drawer">{format_boxes(box, DRAWER)}</link>
<joint name="hinge" type="revolute"><parent link="body"/><child link="door"/>
  <origin xyz="{format_numbers(HINGE)}" rpy="0 0 {door_angle}"/><axis xyz="0 0 1"/>
  <limit lower="{-door_angle}" upper="{1.5 - door_angle}"/><dynamics damping="0.7" friction="0.3"/></joint>
<joint name="slide" type="prismatic"><parent link="body"/><child link="drawer"/>
  <origin xyz="{drawer_offset} 0 0"/><limit lower="{-drawer_offset}" upper="{0.3 - drawer_offset}"/></joint>
</robot>"""


def create_mjcf():
    box = '<geom type="box" pos="{center}" size="{half}"/>'
    return f"""<mujoco><compiler angle="radian"/><default><geom friction="0.4"/></default>
<worldbody><geom type="plane" size="3 3 1"/><body name="body">{format_boxes(box, BODY)}
<body name="door" pos="{format_numbers(HINGE)}">{format_boxes(box, DOOR, HINGE)}
  <inertial pos="0 0 0" mass="1.5" diaginertia="1 1 1"/>
  <joint name="hinge" ref="0.5" range="0.5 2" damping="0.7" frictionloss="0.3"/></body>
<body name="drawer">{format_boxes(box, DRAWER)}<joint name="slide" type="slide" axis="1 0 0" range="0 0.3"/></body>
</body></worldbody></mujoco>"""


def create_sdf():
    box = """<collision name="box"><pose>{center} 0 0 0</pose><geometry><box><size>{size}</size></box></geometry>
<surface><friction><ode><mu>0.4</mu></ode></friction></surface></collision>"""
    return f"""<sdf version="1.8"><model name="cabinet">
<frame name="edge"><pose>0.2 0 0 0 0 0</pose></frame>
<link name="body">{format_boxes(box, BODY)}</link>
<link name="door"><pose relative_to="edge">0 0.2 0 0 0 0</pose>{format_boxes(box, DOOR, HINGE)}
  <inertial><mass>1.5</mass></inertial></link>
<link name="drawer">{format_boxes(box, DRAWER)}</link>
<joint name="mount" type="fixed"><parent>world</parent><child>body</child></joint>
<joint name="hinge" type="revolute"><parent>body</parent><child>door</child><axis><xyz>0 0 1</xyz>
  <limit><lower>0</lower><upper>1.5</upper></limit>
  <dynamics><damping>0.7</damping><friction>0.3</friction></dynamics></axis></joint>
<joint name="slide" type="prismatic"><pose degrees="true">0 0 0 0 0 90</pose><parent>body</parent><child>drawer</child>
  <axis><xyz>0 -1 0</xyz><limit><lower>0</lower><upper>0.3</upper></limit></axis></joint>
</model></sdf>"""


def write_file(path, contents):
    """Write text or a trimesh to `path`, and return it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(contents, str):
        path.write_text(contents, "utf-8")
    else:
        contents.export(path)
    return path


def write_box(path, size=(0.08, 0.06, 0.04)):
    return write_file(path, trimesh.creation.box(size))


def create_object_urdf(visual, collision=None, mass=0.25, scale="1 1 1", extra=""):
    elements = "".join(
        f'<{tag}><geometry><mesh filename="{name}" scale="{scale}"/></geometry></{tag}>'
        for tag, name in (("visual", visual), ("collision", collision or visual))
    )
    inertial = f'<inertial><mass value="{mass}"/><inertia ixx="1e-3" iyy="1e-3" izz="1e-3"/></inertial>'
    return f'<robot name="object"><link name="base">{elements}{inertial}{extra}</link></robot>'


URDF, MJCF, SDF = create_urdf(), create_mjcf(), create_sdf()


def load_shape(path, role="furniture", options=None):
    return MeshLibrary(path, role, options).load_shape(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.urdf", URDF),
        ("a.urdf", create_urdf(door_angle=1.5, drawer_offset=0.3)),
        ("a.urdf", create_urdf(door_angle=0.4, drawer_offset=0.1)),
        ("a.urdf", URDF.replace('lower="-0.0" upper="1.5"', 'lower="-1.5" upper="1.5"')),
        ("a.xml", MJCF),
        ("a.sdf", SDF),
    ],
    ids=["urdf", "open at 0", "ajar at 0", "symmetric range", "mjcf", "sdf"],
)
def test_cabinet_is_closed_and_faces_minus_y(tmp_path, name, text):
    shape = load_shape(write_file(tmp_path / name, text))
    door, drawer = shape.links
    assert shape.bounds == pytest.approx(np.array([(-0.2, -0.2, 0), (0.2, 0.2, 0.54)]), abs=1e-4)
    assert door.shape.bounds == pytest.approx(np.array([(-0.2, -0.26, 0), (0.2, -0.2, 0.31)]), abs=1e-4)
    assert (*door.joint.origin, *door.joint.limits) == pytest.approx((0.2, -0.2, 0, 0, 1.5), abs=1e-4)
    assert (*drawer.joint.axis, *drawer.joint.limits) == pytest.approx((0, -1, 0, 0, 0.3), abs=1e-4)
    assert (door.shape.mass, door.joint.damping, door.joint.friction) == (1.5, 0.7, 0.3)
    assert Body(shape, np.eye(4)).friction == pytest.approx(0.4) and drawer.joint.friction > 0
    assert shape.access_joints == (("hinge",), ()) and drawer.shape.access_joints == (("slide",),)
    assert shape.volumes[0].size == pytest.approx((0.36, 0.38, 0.28), abs=2e-3)
    # The rail at the drawer's opening is lower than the top of its compartment.
    assert drawer.shape.volumes[0].bounds[:, 2] == pytest.approx((0.34, 0.48), abs=2e-3)


def test_annotate_lists_joints_in_the_terms_of_the_file(tmp_path):
    path = write_file(tmp_path / "a.urdf", create_urdf(door_angle=1.5))
    data = json.loads(json.dumps(annotate.run(annotate.Args(path, json=True)).data))
    assert data["joints"] == [
        {"name": "hinge", "type": "revolute", "limits": [-1.5, 0], "closed_position": -1.5},
        {"name": "slide", "type": "prismatic", "limits": [0, 0.3], "closed_position": 0},
    ]
    assert [volume["access_joints"] for volume in data["volumes"]] == [["hinge"], [], ["slide"]]
    assert data["front"] == pytest.approx(0, abs=1e-6)


def test_sliding_door_is_closed_where_it_covers_a_volume(tmp_path):
    text = URDF.replace('type="revolute"', 'type="prismatic"').replace('xyz="0.2 0.2 0"', 'xyz="0.2 0.6 0"')
    text = text.replace('<axis xyz="0 0 1"/>', '<axis xyz="0 -1 0"/>').replace('upper="1.5"', 'upper="0.4"')
    block = '<collision><origin xyz="0 0.4 0.27"/><geometry><box size="0.4 0.4 0.54"/></geometry></collision>'
    shape = load_shape(write_file(tmp_path / "a.urdf", text.replace("<contact>", f"{block}<contact>")))
    assert shape.links[0].joint.limits == pytest.approx((-0.4, 0)) and ("hinge",) in shape.access_joints


def test_height_scales_geometry_and_prismatic_limits(tmp_path):
    shape = load_shape(write_file(tmp_path / "a.urdf", URDF), options=MeshOptions(height=0.81))
    assert shape.size[2] == pytest.approx(0.81)
    assert [link.joint.limits[1] for link in shape.links] == pytest.approx([1.5, 0.45])


def test_handle_in_one_mesh_with_its_door_leaves_a_gap(tmp_path):
    # The post shares a vertex with the door and another with the bar, so the mesh is one component.
    post = ((0.22, -0.2, 0.0), (0.25, -0.19, 0.01))
    bar = ((0.25, -0.2, 0.0), (0.26, -0.19, 0.2))
    boxes = [trimesh.creation.box(bounds=np.array(box) - HINGE) for box in (DOOR[0], post, bar)]
    write_file(tmp_path / "door.stl", trimesh.util.concatenate(boxes))
    geometry = '<collision><geometry><mesh filename="door.stl"/></geometry></collision>'
    door = load_shape(write_file(tmp_path / "a.urdf", create_urdf(door_geometry=geometry))).links[0].shape
    assert compute_primitive_points(door.collision_primitives)[:, 1].min() == pytest.approx(-0.22, abs=2e-3)
    upper_points = np.concatenate([hull[hull[:, 2] > 0.05] for hull in door.hulls])
    assert (upper_points[:, 1].min(), upper_points[:, 1].max()) == pytest.approx((-0.26, -0.25), abs=1e-3)


@pytest.mark.parametrize(
    "reference", ["../meshes/a.stl", "package://shop/meshes/a.stl", "/home/b/shop/urdf/c.stl"]
)
def test_object_has_declared_mass_scale_and_clamped_friction(tmp_path, reference):
    write_box(tmp_path / "shop/meshes/a.stl"), write_box(tmp_path / "shop/urdf/c.stl")
    text = create_object_urdf(
        reference, scale="2 1 1", extra='<contact><lateral_friction value="5"/></contact>'
    )
    shape = load_shape(write_file(tmp_path / "shop/urdf/a.urdf", text), "object")
    assert (*shape.size, shape.mass, shape.friction) == pytest.approx((0.16, 0.06, 0.04, 0.25, 0.8), abs=1e-4)
    assert shape.unit_inertia[0, 0] == pytest.approx(
        (0.06**2 + 0.04**2) / 12, rel=1e-3
    )  # the file's is a placeholder


def test_object_has_declared_collision_shape_and_inertial(tmp_path):
    text = """<robot name="a"><link name="a"><visual><geometry><sphere radius="0.02"/></geometry></visual>
    <collision><geometry><box size="0.1 0.06 0.04"/></geometry></collision><inertial><origin xyz="0.02 0 0"/>
    <mass value="0.5"/><inertia ixx="2e-4" iyy="3e-4" izz="4e-4"/></inertial></link></robot>"""
    shape = load_shape(write_file(tmp_path / "a.urdf", text), "object")
    assert shape.bounds[:, 0] == pytest.approx((-0.07, 0.03)) and not shape.hulls
    assert shape.unit_inertia.diagonal() == pytest.approx((4e-4, 6e-4, 8e-4))


@pytest.mark.parametrize(
    "text",
    [
        """<robot name="a"><material name="m"><texture filename="a.png"/></material><link name="a"><visual>
        <geometry><mesh filename="a.obj"/></geometry><material name="m"/></visual></link></robot>""",
        """<mujoco><asset><texture type="2d" file="a.png"/><material name="m" texture="a"/><mesh file="a.obj"/></asset>
        <worldbody><body><freejoint/><geom type="mesh" mesh="a" material="m"/></body></worldbody></mujoco>""",
        """<sdf version="1.7"><model name="a"><link name="a"><visual name="a"><geometry><mesh><uri>a.obj</uri></mesh>
        </geometry><material><pbr><metal><albedo_map>a.png</albedo_map></metal></pbr></material></visual></link>
        </model></sdf>""",
    ],
    ids=["urdf", "mjcf", "sdf"],
)
def test_texture_is_sampled_at_texture_coordinates(tmp_path, text):
    Image.fromarray(np.repeat([[(255, 0, 0)] * 8, [(0, 0, 255)] * 8], 4, axis=0).astype(np.uint8)).save(
        tmp_path / "a.png"
    )
    faces = "".join(f"f {a}/1 {b}/1 {c}/1\n" for a, b, c in ((1, 3, 2), (1, 2, 4), (1, 4, 3), (2, 3, 4)))
    write_file(tmp_path / "a.obj", f"v 0 0 0\nv 0.1 0 0\nv 0 0.1 0\nv 0 0 0.1\nvt 0.5 0.9\n{faces}")
    mesh = load_mesh(write_file(tmp_path / "a.xml", text), role="object")
    assert (mesh.colors == (255, 0, 0)).all()
    assert mesh.bounds == pytest.approx(np.array([(0, 0, 0), (0.1, 0.1, 0.1)]), abs=1e-6)


def test_sdf_includes_a_model_directory_at_a_pose(tmp_path):
    write_file(tmp_path / "cabinet/cabinet-1_8.sdf", SDF)
    write_file(tmp_path / "cabinet/model.config", '<model><sdf version="1.8">cabinet-1_8.sdf</sdf></model>')
    include = (
        f"<include><uri>model://cabinet</uri><name>left</name><pose>1 0 0 0 0 {math.pi / 2}</pose></include>"
    )
    path = write_file(
        tmp_path / "row/model.sdf", f'<sdf version="1.6"><model name="row">{include}</model></sdf>'
    )
    data = annotate.run(annotate.Args(path, json=True)).data
    assert data["volumes"][0]["access_joints"] == ["left::hinge"] and data["front"] == pytest.approx(
        math.pi / 2
    )
    assert data["volumes"][0]["center"][:2] == pytest.approx((1, 0.01), abs=2e-3)


ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))
MANY_LINKS = "".join(f'<link name="{index}"/>' for index in range(300))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (URDF[:-30], "not well-formed XML"),
        (f'<!DOCTYPE r [<!ENTITY e0 "x">{ENTITIES}]><robot name="&e9;"/>', "XML entity 'e0'"),
        ("<launch/>", "root element <launch>"),
        (URDF.replace('"prismatic"', '"planar"'), "'slide' has the unsupported type 'planar'"),
        (
            URDF.replace("<dynamics", '<mimic joint="slide"/><dynamics'),
            "'hinge' has the unsupported type 'mimic'",
        ),
        (URDF.replace('<limit lower="-0.0" upper="0.3"/>', ""), "'slide' has no limits"),
        (URDF.replace('upper="0.3"', 'upper="-0.3"'), "'slide' has the lower limit"),
        (URDF.replace('upper="0.3"', 'upper="300"'), "'slide' has a limit of 300 m"),
        (URDF.replace('<axis xyz="0 0 1"/>', '<axis xyz="0 0 0"/>'), "'hinge' has a zero axis"),
        (URDF.replace('child link="door"', 'child link="lid"'), "'hinge' references the link 'lid'"),
        (URDF.replace('child link="door"', 'child link="drawer"'), "'drawer' a second parent"),
        (URDF.replace('child link="door"', 'child link="body"'), "part of a loop"),
        (URDF.replace('value="1.5"', 'value="nan"'), "mass of link 'door' has the value nan"),
        (URDF.replace('value="1.5"', 'value="1,5"'), "<mass> in link 'door' must hold 1 number"),
        (URDF.replace('value="1.5"', 'value="${mass}"'), "xacro"),
        (URDF.replace("</robot>", f"{MANY_LINKS}</robot>"), "the limit is 256"),
        (
            create_object_urdf("package://shop/absent.stl"),
            "mesh 'package://shop/absent.stl', which is missing",
        ),
        (create_object_urdf("https://models.invalid/a.stl"), "never uses the network"),
        (MJCF.replace('type="slide" axis="1 0 0" range="0 0.3"', 'type="ball"'), "unsupported type 'ball'"),
        (MJCF.replace('ref="0.5"', 'reference="0.5"'), "not valid MJCF.*reference"),
        ('<mujoco><include file="a.xml"/></mujoco>', "includes 'a.xml' a second time"),
        ('<mujoco><asset><mesh file="absent.stl"/></asset></mujoco>', "mesh 'absent.stl', which is missing"),
        ('<mujoco><worldbody><replicate count="999999"/></worldbody></mujoco>', "the limit is 2,000"),
        (SDF.replace('"prismatic"', '"screw"'), "'slide' has the unsupported type 'screw'"),
        (SDF.replace('relative_to="edge"', 'relative_to="door"'), "relative to itself"),
        (SDF.replace("<xyz>0 0 1", "<xyz>0 1"), "'hinge' must hold 3 numbers"),
        ('<sdf><model name="a"><include><uri>a.xml</uri></include></model></sdf>', "the limit is 64"),
        (
            '<sdf><model name="a"><include><uri>https://models.invalid/b</uri></include></model></sdf>',
            "network",
        ),
    ],
    ids=lambda value: value if len(value) < 50 else "model",
)
def test_error_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"a\.xml.*{message}"):
        load_shape(write_file(tmp_path / "a.xml", text))


SMALL_BOX = '<geometry><box size="1 1 1"/></geometry>'
HINGED_BODY = '<body><joint/><geom size="0.1"/></body>'


@pytest.mark.parametrize(
    ("template", "element", "count", "message"),
    [
        ("<robot>{}</robot>", "<a/>", 200_000, "XML elements"),
        (
            '<robot><link name="a">{}</link></robot>',
            f"<visual>{SMALL_BOX}</visual>",
            2001,
            "collision elements",
        ),
        ("<robot>{}</robot>", '<material><texture filename="{}.png"/></material>', 1001, "textures"),
        ("<sdf><model>{}</model></sdf>", "<albedo_map>{}.png</albedo_map>", 1001, "textures"),
        ("<sdf><model>{}</model></sdf>", '<frame name="{}"/>', 5000, "frames"),
        ("<sdf><model>{}</model></sdf>", "<include><uri>large.xml</uri></include>", 5, "XML elements"),
        ("<mujoco><asset>{}</asset></mujoco>", '<texture file="{}.png"/>', 1001, "textures"),
        ("<mujoco><worldbody>{}</worldbody></mujoco>", HINGED_BODY, 129, "movable joints"),
        ("<mujoco><worldbody><body>{}</body></worldbody></mujoco>", "<joint/>", 1000, "joints"),
        (
            "<mujoco><asset>{}</asset></mujoco>",
            '<mesh builtin="supersphere" params="1600 1 1"/>',
            1,
            "triangles",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_oversized_model_is_refused(tmp_path, template, element, count, message):
    write_file(tmp_path / "large.xml", f"<sdf><model/>{'<a/>' * 50_000}</sdf>")
    path = write_file(tmp_path / "a.xml", template.format("".join(map(element.format, range(count)))))
    with pytest.raises(InputError, match=rf"a\.xml .*{message}.*the limit is"):
        load_shape(path)


def test_hinge_with_placeholder_limits_turns_at_most_half_a_revolution(tmp_path):
    path = write_file(tmp_path / "a.urdf", URDF.replace('upper="1.5"', 'upper="1000"'))
    assert load_model(path).joints[0].limits == pytest.approx((0, math.pi))


def test_third_party_cabinets_have_a_joint_for_each_compartment(real_data_directory):
    library = MeshLibrary(real_data_directory / "jointed", "furniture")
    assert len(library.files) == 4
    for shape in map(library.load_shape, library.files):
        parts = (shape, *(link.shape for link in shape.links))
        opening_joints = {name for part in parts for names in part.access_joints for name in names}
        assert opening_joints == {link.joint.name for link in shape.links}
