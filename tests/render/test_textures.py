import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from tidygym.assets.procedural.families import build_procedural_shape
from tidygym.camera import Intrinsics
from tidygym.geometry import invert_transform, make_look_at_pose, make_transform, transform_points
from tidygym.mesh import Mesh
from tidygym.render import textures
from tidygym.render.renderer import Renderer
from tidygym.render.texture_baking import bake_texture
from tidygym.scene import Light
from tidygym.texture import TEXTURE_INDICES, Texture, TextureMap

INTRINSICS, UNLIT = Intrinsics(160, 120, 150, 140, 70.3, 66.1), Light(intensity=0, ambient=1)
NOISE = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)


def encode_texture(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return Texture(buffer.getvalue())


def create_textured_square(image):
    """Return the square from 0 to 2 in x and y, with its coordinates as texture coordinates."""
    vertices, faces = (
        np.float32([(0, 0, 0), (2, 0, 0), (2, 2, 0), (0, 2, 0)]),
        np.int32([(0, 1, 2), (0, 2, 3)]),
    )
    texture_map = TextureMap.from_uvs(vertices[faces, :2], encode_texture(image))
    return Mesh(vertices, 0 * vertices, faces, np.zeros((2, 6), np.uint8), texture_map=texture_map)


@settings(max_examples=15)
@given(st.floats(-0.7, 0.7), st.floats(-0.5, 0.5))
def test_lookup_is_perspective_correct_bilinear_and_repeating(pitch, roll):
    pose = make_transform((0, 0, 1.2), 0.3, pitch, roll) @ make_transform((-1, -1, 0))
    view = Renderer([create_textured_square(NOISE)], INTRINSICS, np.eye(4), UNLIT).render(pose[None])
    x, y, _ = transform_points(
        invert_transform(pose), INTRINSICS.unproject_depth(view.depth)[view.faces >= 0]
    ).T
    expected = [
        ndimage.map_coordinates(channel, (12 * y - 0.5, 20 * x - 0.5), float, order=1, mode="grid-wrap")
        for channel in np.moveaxis(NOISE, 2, 0)
    ]
    assert len(x) > 5000 and np.abs(view.rgb[view.faces >= 0].T - expected).max() < 1


def test_distant_checkerboard_is_filtered_to_its_mean():
    checkerboard = np.uint8(255) * (np.indices((256, 256, 3))[:2].sum(axis=0) % 2 == 0)
    renderer = Renderer([create_textured_square(checkerboard)], INTRINSICS, np.eye(4), UNLIT)
    view = renderer.render(make_transform((-1, -1, 4), pitch=0.5)[None])
    assert np.abs(view.rgb[view.faces >= 0] - 127.5).max() < 2


def test_pool_stays_within_capacity_by_eviction_then_by_downsampling():
    pool = textures._TexturePool(3 * 64 * 64)
    images = [encode_texture(np.full((64, 64, 3), level, np.uint8)) for level in range(6)]
    tables = [pool.create_table([image]) for image in images] + [pool.create_table(images)]
    assert all(len(table.texels) == 3 * 64 * 64 for table in tables)
    assert [table.texels[table.levels[-1, 0, 0]] & 255 for table in tables] == [0, 1, 2, 3, 4, 5, 5]
    assert [table.levels[0, 0, 1] for table in tables] == [64] * 6 + [32]


def test_pickled_renderer_omits_texture_pool_and_renders_the_same():
    renderer = Renderer([create_textured_square(NOISE)], INTRINSICS, np.eye(4), Light(), (1,), "full")
    poses = make_transform((-1, -1, 2))[None]
    expected = renderer.render(poses).rgb
    assert len(pickled := pickle.dumps(renderer)) < 1_000_000
    assert (pickle.loads(pickled).render(poses).rgb == expected).all()


@pytest.mark.parametrize("kind", ["wood", "parquet", "plaid", "stone", "packaging", "cover", "spine"])
def test_procedural_variants_are_patterned_and_distinct(kind):
    first, second = (textures._create_image(index)[..., :3] for index in TEXTURE_INDICES[kind][:2])
    assert first.std(axis=(0, 1)).max() > 1 and (first != second).mean() > 0.1


@pytest.mark.parametrize("category", ["box", "jar"])
def test_baked_texture_renders_like_the_original(category):
    mesh = build_procedural_shape(category, "val", 0).mesh
    uvs, image = bake_texture(mesh)
    baked_mesh = replace(mesh, texture_map=TextureMap.from_uvs(uvs, encode_texture(image)))
    pose = make_look_at_pose(np.ptp(mesh.bounds, axis=0).max() * np.array([1, -1.4, 0.6]), (0, 0, 0))
    expected, actual = (
        Renderer([item], INTRINSICS.resize((480, 360)), pose, UNLIT).render(np.eye(4)[None])
        for item in (mesh, baked_mesh)
    )
    mask = expected.faces >= 0
    assert (
        expected.rgb[mask].std() > 20 and np.abs(actual.rgb[mask] - expected.rgb[mask].astype(int)).mean() < 6
    )
