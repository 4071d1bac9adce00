"""Follow an instruction's rules: open what is closed, move each object that is out of place, and close again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import SceneObservation
from tidygym.agents.scripted.instructed.grounding import (
    MIN_CONFIDENCE,
    assign_objects,
    check_objects_in_view,
    compute_category_weights,
    estimate_priors,
    ground_destination,
)
from tidygym.agents.scripted.instructed.homes import Homes
from tidygym.agents.scripted.instructed.move_selection import select_move
from tidygym.agents.scripted.instructed.observed_object import ObservedObject
from tidygym.agents.scripted.instructed.placements import PlacementLog
from tidygym.agents.scripted.instructed.requirements import Requirement
from tidygym.agents.scripted.instructed.storage_scene import StorageScene
from tidygym.agents.skill_policy import Decision
from tidygym.geometry import Box
from tidygym.perception.joint_estimation import LinkEstimate
from tidygym.rules import Rule
from tidygym.tool_pose import ToolPose

_MIN_MISNAMED_PROBABILITY = 0.95  # of another category, from which a placed object is moved again
_HOME_CATEGORY_WEIGHT = 33.0  # relative to a category that has no home
_MAX_INDIRECT_SKILLS = 5  # in a row that put nothing on a shelf; more are a cycle
_MAX_PLANNING_FAILURES = 2  # observations without a plan, after which the doors are closed


@dataclass(eq=False)
class InstructionPolicy:
    rules: Sequence[Rule]
    _scene: StorageScene | None = None
    _requirements: list[Requirement] = field(default_factory=list)
    _homes: Homes = field(default_factory=Homes)
    _log: PlacementLog = field(default_factory=PlacementLog)
    _stowed_objects: list[ObservedObject] = field(default_factory=list)
    """As they were seen before their transfer to a shelf."""
    _tried_poses: list[ToolPose] = field(default_factory=list)
    _is_searching: bool = False
    """Whether the storage behind doors has yet to be seen."""
    _enclosure: tuple[LinkEstimate, Box] | None = None
    """The door or drawer behind which a home was found, and that volume while it is open."""
    _planning_failure_count: int = 0
    _indirect_count: int = 0

    def select_skill(self, observation: SceneObservation) -> Decision | None:
        if (scene := self._scene) is None:
            scene = self._scene = self._ground_rules(observation)
        else:
            if scene.operator:
                scene.operator.add_observation(observation)
            scene.add_observation(observation)
        if self._is_searching and (decision := self._search_enclosures(scene)):
            return decision
        self._update_homes(scene)
        self._log.update(scene)
        pending = self._list_pending_objects(scene)
        if decision := self._plan_access(scene, pending):
            return decision
        if (
            pending
            and self._indirect_count <= _MAX_INDIRECT_SKILLS
            and (decision := self._plan_move(scene, pending))
        ):
            self._planning_failure_count = 0
            return decision
        if pending:
            self._planning_failure_count += 1
            names = ", ".join(sorted(obj.category for obj in pending))
            raise AgentFailureError("planning", f"no grasp, push or free position is feasible for: {names}")
        return None

    def _update_homes(self, scene: StorageScene) -> None:
        """The enclosed home's contents may be hidden, so its category is revised until something is put there."""
        volume = self._enclosure and self._enclosure[1]
        is_used = any(volume in requirement.shelves for requirement in self._log.requirements)
        if not self._homes.categories or (volume and not is_used):
            self._homes.infer_categories([*scene.table_objects, *self._stowed_objects])
        weights = dict.fromkeys(self._homes.categories.values(), _HOME_CATEGORY_WEIGHT)
        if weights and weights != scene.category_weights:
            scene.category_weights = weights
            scene.add_observation(scene.observation)

    def _plan_access(
        self, scene: StorageScene, pending: dict[ObservedObject, Requirement]
    ) -> Decision | None:
        """Keep the enclosed home open only while something is to go there, since its door obstructs the shelves."""
        if not (scene.operator and self._enclosure):
            return None
        operator, (link, volume) = scene.operator, self._enclosure
        is_needed = any(volume in requirement.shelves for requirement in pending.values())
        if pending and scene.enclosed_volume and not self._planning_failure_count:
            # A pile may hide what goes there.
            is_needed |= scene.has_pile or any(r.confidence < MIN_CONFIDENCE for r in pending.values())
        if is_needed and self._planning_failure_count < _MAX_PLANNING_FAILURES:
            if operator.link is None:
                operator.select_link(link)
            decision = (
                None
                if scene.enclosed_volume
                else operator.plan_opening(scene.observation, scene.create_link_planner)
            )
            scene.enclosed_volume = None if decision else volume
            return decision
        scene.enclosed_volume = None
        return operator.plan_closing(scene.observation, scene.create_link_planner) if operator.link else None

    def _ground_rules(self, observation: SceneObservation) -> StorageScene:
        """Raise `AgentFailureError` if something that the rules name is not in view."""
        scene = StorageScene.from_observation(observation, compute_category_weights(self.rules))
        named_rules = [rule for rule in self.rules if rule.destination.relation != "home"]
        check_objects_in_view(named_rules, scene)
        self._requirements = [ground_destination(rule, scene) for rule in named_rules]
        if len(named_rules) < len(self.rules):
            scene.detect_enclosure()
            if not (scene.shelves or scene.operator):
                raise AgentFailureError("perception", "no storage with contents is seen within reach")
            self._is_searching = scene.operator is not None
            for shelf in scene.shelves:
                self._homes.add_volume(shelf, scene.list_contents(shelf))
        return scene

    def _search_enclosures(self, scene: StorageScene) -> Decision | None:
        """Open one door or drawer after another, until one has contents. Return None once the search has ended."""
        operator, observation = scene.operator, scene.observation
        assert operator is not None
        create_planner = scene.create_link_planner
        if operator.link and not operator.is_abandoned:
            if decision := operator.plan_opening(observation, create_planner):
                return decision
            contents = scene.inspect_enclosure()
            if scene.enclosed_volume and (contents or not (operator.has_probes or self._enclosure)):
                self._homes.add_volume(scene.enclosed_volume, contents)
                self._is_searching, self._enclosure = False, (operator.link, scene.enclosed_volume)
                return None
            if scene.enclosed_volume:  # its panel may hide everything in it
                self._enclosure = self._enclosure or (operator.link, scene.enclosed_volume)
            scene.enclosed_volume = None
            operator.abandon_link("nothing is stored behind the doors within reach")
        if operator.link and (decision := operator.plan_closing(observation, create_planner)):
            return decision
        try:
            return operator.plan_probe(observation, create_planner)
        except AgentFailureError:
            self._is_searching = False
            if self._enclosure:
                self._homes.add_volume(self._enclosure[1], [])
            return None

    def _list_pending_objects(self, scene: StorageScene) -> dict[ObservedObject, Requirement]:
        """Return the objects that are out of place."""
        placed = self._log.requirements
        requirements = [r for r in self._requirements if not (r.rule.selector.is_single and r in placed)]
        rules, objects = [r.rule for r in requirements], scene.table_objects
        priors = estimate_priors(rules, [*self._stowed_objects, *objects])
        indices = assign_objects(rules, objects, priors)
        pending = {obj: requirements[index] for obj, index in indices.items()} | self._log.misplaced
        pending |= self._list_misnamed_objects(priors)
        home_rules = [rule for rule in self.rules if rule.destination.relation == "home"]
        if home_rules and self._homes.categories:
            others = [obj for obj in scene.objects if obj not in pending]
            for obj, index in assign_objects(home_rules, others).items():
                home, probability = self._homes.find_home(obj)
                if obj.shelf is None or (
                    obj.shelf in scene.shelves
                    and self._homes.is_intruder(obj, obj in self._log.placed_objects)
                ):
                    pending[obj] = Requirement(
                        home_rules[index], [home], self._homes.patterns[home], probability
                    )
        return pending

    def _list_misnamed_objects(self, priors: Mapping[str, float]) -> dict[ObservedObject, Requirement]:
        """Return the placed objects that prove to be another rule's. A lying jar may have looked like a can."""
        return {
            obj: other
            for obj, requirement in self._log.placed_objects.items()
            for other in self._requirements
            if requirement.rule.selector.category
            and obj.shelf not in other.shelves
            and other.rule.selector.category
            and obj.compute_match(other.rule.selector, priors) > _MIN_MISNAMED_PROBABILITY
            and obj.probabilities[requirement.rule.selector.category] < 1 - _MIN_MISNAMED_PROBABILITY
        }

    def _plan_move(self, scene: StorageScene, pending: dict[ObservedObject, Requirement]) -> Decision | None:
        if not (result := select_move(scene, pending, self._tried_poses, self._planning_failure_count != 1)):
            self._tried_poses.clear()  # the next observation may repeat a grasp
            return None
        obj, skill = result
        self._tried_poses.append(skill.start)
        is_direct = self._log.record_skill(obj, pending[obj], skill, scene.observation.frame)
        self._stowed_objects += [obj] * is_direct
        self._indirect_count = (self._indirect_count + 1) * (not is_direct)
        return Decision(skill, f"{skill.kind} the {obj.category}", pending[obj].shelves)
