import numpy as np

from tidygym.assets import stage
from tidygym.assets.catalog import Catalog
from tidygym.assets.layout import Area
from tidygym.cell import Cell
from tidygym.physics import piles
from tidygym.physics.settling import settle_objects


def test_pile_is_repeatable_layered_and_at_rest():
    rng, fixtures, area = np.random.default_rng(0), stage.room(Cell()), Area((-0.3, -0.3), (0.3, 0.3))
    shapes = [Catalog("val").object(rng, ("box", "book"), fit=(0.2, 0.15, 0.2)) for _ in range(8)]
    bodies = piles.sample_pile(shapes, fixtures, area, np.random.default_rng(1))
    piles._settle_pile.cache_clear()
    repeated_bodies = piles.sample_pile(shapes, fixtures, area, np.random.default_rng(1))
    poses = np.array([body.pose for body in bodies])
    assert np.array_equal(poses, [body.pose for body in repeated_bodies])
    assert max(body.collision_points[:, 2].min() for body in bodies) > 0.01
    assert np.abs(settle_objects(fixtures, bodies) - poses)[:, :3, 3].max() < 0.002
