"""The protocol of storage detectors, and their non-maximum suppression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tidygym.geometry import Box
from tidygym.perception.scan import Scan

_MAX_OVERLAP_FRACTION = 0.45


@dataclass(frozen=True)
class Proposal:
    """A `box` in the scan's world frame, a `score` from 0 to 1, and a `label` that indexes the detector's classes."""

    box: Box
    score: float
    label: int = 0


class StorageDetector(Protocol):
    @property
    def classes(self) -> Sequence[str]: ...

    def __call__(self, scan: Scan, min_score: float) -> list[Proposal]:
        """Return the proposals that score at least `min_score`, in descending score."""
        ...


def suppress_overlaps(proposals: Sequence[Proposal]) -> list[Proposal]:
    """Return `proposals` in descending score, without those that overlap a higher-scoring one of the same class.

    The overlap is measured as a fraction of the smaller volume.
    """
    accepted: list[tuple[Proposal, list[float], float, float]] = []
    for candidate in sorted(proposals, key=lambda proposal: -proposal.score):
        center = candidate.box.center.tolist()
        radius = math.hypot(*candidate.box.size) / 2
        volume = math.prod(candidate.box.size)
        for other, other_center, other_radius, other_volume in accepted:
            if other.label == candidate.label and math.dist(center, other_center) < 0.7 * (
                radius + other_radius
            ):
                iou = candidate.box.compute_iou(other.box)
                if iou * (volume + other_volume) / (1 + iou) > _MAX_OVERLAP_FRACTION * min(
                    volume, other_volume
                ):
                    break
        else:
            accepted.append((candidate, center, radius, volume))
    return [proposal for proposal, *_ in accepted]
