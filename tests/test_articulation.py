import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidygym.articulation import Joint, fit_joint
from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.datasets.formats.native import Dataset
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.envs.link_geometry import measure_link
from tidygym.errors import InputError
from tidygym.geometry import CORNER_SIGNS, make_unit_vector, transform_points
from tidygym.scene import Body, Scene


def build_cupboards(split, count):
    return [build_procedural_shape("cupboard", split, index) for index in range(count)]


def get_layout(shape):
    return tuple(link.joint.name.rpartition("_")[0] for link in shape.links)


@given(
    st.sampled_from(["revolute", "prismatic"]),
    st.tuples(*[st.floats(-1, 1)] * 3),
    st.tuples(st.floats(-3, 3), st.floats(-1.5, 1.5)),
    st.floats(0.01, 3) | st.floats(-3, -0.01),
)
def test_fitted_joint_reproduces_the_motion(joint_type, origin, angles, position):
    joint = Joint("joint", joint_type, np.array(origin), make_unit_vector(*angles), (-3, 3))
    fitted_joint, distance = fit_joint(joint.compute_transform(position))
    assert fitted_joint.type == joint_type
    assert np.allclose(fitted_joint.compute_transform(distance / 2), joint.compute_transform(position / 2))


def test_links_have_one_handle_and_open_without_entering_the_carcass():
    for shape in build_cupboards("train", 25):
        poses, half_extents = Body(shape, np.eye(4)).compute_collision_boxes()
        for link in shape.links:
            geometry = measure_link(link)
            assert len(geometry.handles) == 1 and 0.008 < geometry.handles[0].width < 0.04
            for position in np.linspace(0, min(link.joint.open_position, math.pi / 2), 3):
                points = transform_points(link.joint.compute_transform(position), geometry.points[::20])
                offsets = np.einsum("kij,nki->nkj", poses[:, :3, :3], points[:, None] - poses[:, :3, 3])
                assert not (np.abs(offsets) < half_extents - 0.001).all(axis=2).any(), link.shape.name


def test_test_split_has_its_own_layout_and_widths():
    train_shapes, test_shapes = build_cupboards("train", 150), build_cupboards("test", 60)
    assert set(map(get_layout, test_shapes)) - set(map(get_layout, train_shapes)) == {
        ("door", "door", "drawer")
    }
    for layout in set(map(get_layout, train_shapes)):
        train_widths, test_widths = (
            [shape.volumes[0].size[0] for shape in shapes if get_layout(shape) == layout]
            for shapes in (train_shapes, test_shapes)
        )
        margin = 0.025 * max(train_widths) + 0.03  # the boards' thickness and overhang vary
        assert not any(
            min(test_widths) + margin < width < max(test_widths) - margin for width in train_widths
        )


def test_drawer_volume_and_contents_follow_the_joint():
    shape = next(shape for shape in build_cupboards("train", 20) if get_layout(shape) == ("drawer", "drawer"))
    scene = Scene([Body(shape, np.eye(4))], [], np.eye(4))
    opened_scene = scene.with_joint_positions([0.0, 0.2])
    assert scene.access_joint_indices == [(), (0,), (1,)]
    offsets = [new.center - old.center for new, old in zip(opened_scene.volumes, scene.volumes, strict=True)]
    assert np.allclose(offsets, [(0, 0, 0), (0, 0, 0), (0, -0.2, 0)])
    points = np.array([volume.center + 0.4 * volume.size * CORNER_SIGNS[0] for volume in scene.volumes])
    assert np.allclose(scene.compute_carrier_motions(points, [0.0, 0.2])[:, :3, 3], offsets)
    with pytest.raises(InputError, match=r"has 1 entries, but .* has 2 joints"):
        replace(scene.fixtures[0], joint_positions=(0.1,))


def test_generated_rooms_label_open_and_closed_joints(tmp_path):
    settings = Settings("storage", image_size=(80, 60))
    source = Source(settings)
    generate_dataset(settings, 40, ["native"], tmp_path, jobs=1)
    samples = [sample for sample in Dataset(tmp_path) if sample.joints]
    assert {joint.position > 0 for sample in samples for joint in sample.joints} == {False, True}
    for sample in samples:
        assert list(sample.joints) == list(source.render_views(sample.scene)[0].joints)
        for volume in (volume for volume in sample.volumes if volume.access_joints):
            assert volume.ignore or any(sample.joints[index].position for index in volume.access_joints)
