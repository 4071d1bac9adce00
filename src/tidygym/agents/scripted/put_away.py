"""Move every object on the table behind a door or into a drawer, and close it."""

from dataclasses import dataclass, field, replace

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.planner import Planner
from tidygym.agents.scripted.enclosure_model import shrink_volume
from tidygym.agents.scripted.enclosure_operator import EnclosureOperator
from tidygym.agents.scripted.enclosure_points import select_points
from tidygym.agents.scripted.planning_scene import create_planner, create_planning_object
from tidygym.agents.scripted.stow import StowPolicy, select_stow_transfer
from tidygym.agents.skill_policy import Decision
from tidygym.perception.object_clouds import ObjectPointCloud
from tidygym.perception.scan import Scan
from tidygym.perception.storage.free_space import FreeSpace

_MAX_STOW_FAILURES = 2  # plans without a result, after which another door is tried


@dataclass
class PutAwayPolicy:
    _operator: EnclosureOperator | None = None
    _stow_policy: StowPolicy = field(default_factory=StowPolicy)
    _stow_failure_count: int = 0
    _failed_transfer_count: int = 0

    def select_skill(self, observation: SceneObservation) -> Decision | None:
        operator = self._operator or self._detect_front(observation)
        operator.add_observation(observation)
        clouds, decision = self._find_objects(observation, operator), None

        def create_table_planner() -> Planner:
            objects = [create_planning_object(cloud, 0.0) for cloud in clouds]
            return create_planner(observation, objects, [operator.piece])

        if operator.link and clouds and not operator.is_abandoned:
            decision = operator.plan_opening(observation, create_table_planner)
            decision = decision or self._plan_transfer(observation, operator, create_table_planner(), clouds)
        if operator.link and not decision:
            decision = operator.plan_closing(observation, create_table_planner)
        if decision or not clouds:
            return decision
        self._stow_failure_count = 0
        return operator.plan_probe(observation, create_table_planner)

    def describe_remainder(self, first: SceneObservation, last: SceneObservation) -> list[str]:
        """Describe the objects on the table in `last`, and whether the furniture is less closed than in `first`."""
        operator = self._detect_front(first)
        descriptions = [
            f"the {cloud.detection.category} is on the table" for cloud in self._find_objects(last, operator)
        ]
        return descriptions or ["a door or a drawer is not closed"] * operator.is_left_open(last)

    def _detect_front(self, observation: SceneObservation) -> EnclosureOperator:
        if not (
            operator := EnclosureOperator.from_points(
                observation, select_points(observation, observation.frame)
            )
        ):
            raise AgentFailureError("perception", "no handle of a door or a drawer was detected")
        self._operator, self._stow_policy.pieces = operator, [operator.piece]
        operator.list_probes([cloud.box for cloud in self._find_objects(observation, operator)])
        return operator

    def _find_objects(
        self, observation: SceneObservation, operator: EnclosureOperator
    ) -> list[ObjectPointCloud]:
        """Return the objects on the table, from a frame in which the furniture and the link have no depth."""
        frame, depth = observation.frame, observation.frame.depth.copy()
        depth[frame.depth > 0] *= ~operator.find_points(frame.compute_world_points())
        return self._stow_policy.find_table_objects(replace(observation, frame=replace(frame, depth=depth)))

    def _plan_transfer(
        self,
        observation: SceneObservation,
        operator: EnclosureOperator,
        planner: Planner,
        clouds: list[ObjectPointCloud],
    ) -> Decision | None:
        """Return None if the open storage has proved unusable. Raise `AgentFailureError` to observe again."""
        assert operator.link is not None
        self._failed_transfer_count = (self._failed_transfer_count + 1) * observation.last_skill_failed
        try:
            if not (volume := operator.measure_volume(observation)):
                raise AgentFailureError(
                    "perception", f"no storage volume is seen behind the {operator.link.joint.name}"
                )
            volume, points = (
                shrink_volume(volume, self._failed_transfer_count),
                select_points(observation, observation.frame),
            )
            operator.add_obstacles(planner, volume, points, [cloud.box for cloud in clouds])
            return select_stow_transfer(
                planner, clouds, [FreeSpace.from_scan(volume, Scan.from_frame(observation.frame))]
            )
        except AgentFailureError as failure:
            self._stow_failure_count += 1
            if self._stow_failure_count < _MAX_STOW_FAILURES:
                raise
            operator.abandon_link(str(failure))
        return None
