"""Compare an observation with a goal image from the same camera."""

from dataclasses import dataclass, replace
from functools import cached_property

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.perception.changes import compare_frames
from tidygym.perception.changes.move import DetectedMove
from tidygym.perception.changes.segments import SegmentedFrame
from tidygym.perception.object_clouds import ObjectPointCloud, extract_object_clouds


@dataclass(frozen=True, eq=False)
class GoalComparison:
    observation: SceneObservation
    segmented_goal: SegmentedFrame
    goal: Frame

    @classmethod
    def from_image(
        cls, observation: SceneObservation, image: Frame, segmented_goal: SegmentedFrame | None = None
    ) -> GoalComparison:
        """`segmented_goal` is that of an earlier comparison with `image`, which saves a run of the detector."""
        goal = replace(image, world_from_camera=observation.frame.world_from_camera)
        segmented_goal = segmented_goal or SegmentedFrame.from_detections(
            goal, observation.run_detector(goal)
        )
        return cls(observation, segmented_goal, goal)

    @cached_property
    def segmented_frame(self) -> SegmentedFrame:
        return SegmentedFrame.from_detections(self.observation.frame, self.observation.detections)

    @cached_property
    def goal_clouds(self) -> list[ObjectPointCloud]:
        return extract_object_clouds(self.goal, self.segmented_goal.objects)

    def find_moves(self) -> list[DetectedMove]:
        """Return the moves to the goal. The parked tool or its marker, detected in the goal image, is no object."""
        try:
            moves = compare_frames(self.segmented_frame, self.segmented_goal).moves
        except InputError as error:
            raise AgentFailureError("perception", f"the goal image cannot be used: {error}") from None
        ignored = [
            cloud.detection for cloud in self.goal_clouds if not self.observation.is_task_object(cloud)
        ]
        return [move for move in moves if move.before is not None or move.after not in ignored]
