"""The objects of an observation, and the destinations to which one could be moved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planner import Planner
from tidygym.agents.planning_object import PlanningObject
from tidygym.geometry import Array, Box
from tidygym.perception.object_clouds import ObjectPointCloud
from tidygym.shape import CATEGORIES
from tidygym.skills import Skill

DestinationKind = Literal["shelf", "support", "goal", "table", "pull", "tilt", "slide", "pickup"]
"""A storage volume, the top or the inside of an object, the position of an object in the goal image, free room on the
table, or one of the skills that bring an object out of furniture and into the gripper.
"""
DESTINATION_KINDS: tuple[DestinationKind, ...] = get_args(DestinationKind)


@dataclass(frozen=True, eq=False)
class LayoutObject:
    """A perceived object. `probabilities` follows `CATEGORIES`, and `colors` (N, 3) are its 8-bit pixels.

    `handle_mask` marks those of `geometry.points` that the detector takes for a grasp region. `attributes` has the
    other measurements by name; those that a sensor path does not make are absent.
    """

    geometry: PlanningObject
    probabilities: Array = field(default_factory=lambda: np.zeros(len(CATEGORIES)))
    colors: Array = field(default_factory=lambda: np.zeros((1, 3), np.uint8))
    attributes: Mapping[str, float] = field(default_factory=dict)
    cloud: ObjectPointCloud | None = None
    handle_mask: Array | None = None


@dataclass(frozen=True, eq=False)
class LayoutDestination:
    """`box` bounds a shelf or `target`, the object that a support or a goal refers to.

    `contents` is the expected number of objects of each of `CATEGORIES` on a shelf, as first seen. `get_obstacles`
    returns the points (M, 3) that are on it now. `plan_skill` is set for a kind that has no placement.
    """

    kind: DestinationKind
    box: Box | None = None
    target: LayoutObject | None = None
    contents: Array = field(default_factory=lambda: np.zeros(len(CATEGORIES)))
    get_obstacles: Callable[[], Array] = lambda: np.empty((0, 3))
    plan_skill: Callable[[Planner], Skill | None] | None = None


@dataclass(frozen=True, eq=False)
class Layout:
    """Object i of the planner that `create_planner` returns is `objects[i]`."""

    observation: SceneObservation
    objects: Sequence[LayoutObject]
    destinations: Sequence[LayoutDestination]
    create_planner: Callable[[], Planner]


@dataclass(eq=False)
class History:
    """The fingertip positions (3,) at which each skill of the episode started and ended."""

    starts: list[Array] = field(default_factory=list)
    ends: list[Array] = field(default_factory=list)
    max_object_count: int = 0
