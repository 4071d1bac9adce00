"""The result types of change detection."""

from collections.abc import Sequence
from dataclasses import dataclass

from tidygym.perception.objects import DetectedObject, ObjectDetections

CONTAINER_CATEGORIES = ("bowl", "mug", "cup", "pot", "pan", "tray")


@dataclass(frozen=True, eq=False)
class DetectedMove:
    """`before` and `after` are the moved object's detections, or None in an image where it is not visible.

    `relation` is `on` or `in` (a `target`), `to` (a position on the table), `aside` (any free position, until a
    later move), `removed` or `added`. `source` is the object's previous support. `source` and `target` are
    detections in the first image if they are visible there.
    """

    before: DetectedObject | None
    after: DetectedObject | None
    relation: str
    target: DetectedObject | None = None
    source: DetectedObject | None = None

    @property
    def object(self) -> DetectedObject:
        detection = self.before or self.after
        assert detection is not None
        return detection

    def __str__(self) -> str:
        origin = f" from the {self.source.category}" if self.source else ""
        destination = f"{self.relation} the {self.target.category}" if self.target else self.relation
        return f"{self.object.category}{origin}: {'to another place' if destination == 'to' else destination}"


@dataclass(frozen=True, eq=False)
class SceneChanges:
    """The detections in each image, and the `moves` between them in an executable order."""

    before: ObjectDetections
    after: ObjectDetections
    moves: Sequence[DetectedMove]


def get_support_relation(target: DetectedObject) -> str:
    return "in" if target.category in CONTAINER_CATEGORIES else "on"
