"""Labelled frames, which data sets store and which scoring and training read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tidygym.camera import Frame
from tidygym.geometry import Array, Box
from tidygym.mesh import Mesh
from tidygym.shape import CATEGORIES

VOLUME_MARGIN = 0.035
"""An empty volume contains no points, so surface points within this distance (m) of it vote for it."""


@dataclass(frozen=True)
class Volume:
    """A storage volume in the world frame.

    `visible` is the fraction that is inside the image and not occluded by anything outside the volume. `ignore`
    marks a volume with too little visibility to require a detection: it is neither a true nor a false positive.
    `access_joints` are the indices in `Sample.joints` of the doors or the drawer that open it.
    """

    box: Box
    visible: float = 1.0
    ignore: bool = False
    access_joints: tuple[int, ...] = ()


@dataclass(frozen=True)
class JointLabel:
    """A door or a drawer, which covers `pixels` pixels. Its joint's `origin` and `axis` are in the world frame.

    `type` is "revolute" or "prismatic". `position` and `limits` are in radians or metres, and 0 is closed.
    """

    name: str
    type: str
    origin: tuple[float, ...]
    axis: tuple[float, ...]
    limits: tuple[float, ...]
    position: float
    pixels: int


@dataclass(frozen=True, eq=False)
class Instance:
    """An object, whose mask is `Sample.instances == id` and has `pixels` pixels.

    `box` is the mask's bounding box x0, y0, x1, y1, measured from the image's corner to the outer pixel edges.
    `model` is the key of its mesh in `Sample.models`, and `bounds` is its upright 3D box in the world frame.
    `class_name` is that of a user's object, and otherwise `category`.
    """

    id: int
    category: str
    box: tuple[int, int, int, int]
    pixels: int
    model: str | None = None
    camera_from_model: Array | None = None
    bounds: Box | None = None
    class_name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "class_name", self.class_name or self.category)


@dataclass(frozen=True)
class Annotation:
    """A COCO annotation. Unlike instances, annotations may overlap.

    `box` is x0, y0, x1, y1, and `mask` is compressed RLE, or None if only the box is labelled. `is_crowd` marks
    a region of unlabelled objects of `category`, in which a detection is neither a true nor a false positive.
    """

    category: str
    box: tuple[float, float, float, float]
    area: float
    mask: Mapping[str, Any] | None
    is_crowd: bool = False


@dataclass(frozen=True)
class Group:
    """Books arranged in one `pattern`. `members` are instance ids."""

    pattern: str
    members: tuple[int, ...]
    box: tuple[int, int, int, int]


@dataclass(frozen=True)
class Move:
    """Instance `object` moves "on" or "in" instance `target`, or "to" a position on the table if `target` is None.

    `source` is the instance that supported or contained it before the move, if any.
    """

    object: int
    relation: str
    target: int | None
    source: int | None


@dataclass(frozen=True, eq=False)
class Sample:
    """One labelled view. `scene` is the scene index, and `view` the view index within the scene.

    `instances` (H, W) uint16 and `affordances` (H, W) uint8 are 0 on the background. In a pair, view 0 precedes
    the change and view 1 follows it; both list the `moves` in an executable order.
    """

    scene: int
    view: int
    split: str
    frame: Frame
    volumes: Sequence[Volume] = ()
    objects: Sequence[Instance] = ()
    instances: Array | None = None
    affordances: Array | None = None
    groups: Sequence[Group] = ()
    moves: Sequence[Move] = ()
    models: Mapping[str, Mesh] = field(default_factory=dict)
    shapes: Sequence[str] = ()
    """Names of the furniture and objects in the scene."""
    joints: Sequence[JointLabel] = ()
    camera: str = ""
    """The name of the camera, if the data set has named cameras."""
    annotations: Sequence[Annotation] = ()
    """The labels of a COCO image. Its crowd regions have an id in `instances` that is not in `objects`."""

    @property
    def labelled_boxes(self) -> Sequence[Annotation | Instance]:
        """The annotations that are not crowd regions, or else the objects that have a visible pixel."""
        annotations = [item for item in self.annotations if not item.is_crowd]
        return annotations or [item for item in self.objects if item.pixels]

    @property
    def classes(self) -> Array | None:
        """Class image (H, W) uint8: 0 on the background, otherwise 1 + the index in `CATEGORIES`."""
        if self.instances is None:
            return None
        class_by_id = np.zeros(
            max([int(self.instances.max()), *(item.id for item in self.objects)]) + 1, np.uint8
        )
        for instance in self.objects:
            class_by_id[instance.id] = 1 + CATEGORIES.index(instance.category)
        return class_by_id[self.instances]
