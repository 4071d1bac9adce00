"""Remember the grasps that failed, so that a camera policy tries another."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planner import Planner
from tidygym.agents.skill_policy import Decision
from tidygym.tool_pose import ToolPose

_MAX_PREVIEWS = 6  # after a failure; each takes about 0.1 s


@dataclass
class GraspHistory:
    _failed_poses: list[ToolPose] = field(default_factory=list)
    _last_pose: ToolPose | None = None

    def plan_decision(
        self, observation: SceneObservation, planner: Planner, plan: Callable[[Planner], Decision | None]
    ) -> Decision | None:
        """Return `plan(planner)` without the grasps that have failed or would be refused, or else with them."""
        if observation.last_skill_failed and self._last_pose:
            self._failed_poses.append(self._last_pose)
        decision = None
        for _ in range(_MAX_PREVIEWS if self._failed_poses else 0):
            decision = plan(replace(planner, tried_poses=self._failed_poses))
            if not decision or observation.is_skill_permitted(decision.skill):
                break
            self._failed_poses.append(decision.skill.start)
        decision = decision or plan(planner)
        self._last_pose = decision.skill.start if decision else None
        return decision
