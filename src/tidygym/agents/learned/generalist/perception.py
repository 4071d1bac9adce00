"""Build a `Layout` from an observation with the shared detectors, which know neither the task nor the instruction."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np

from tidygym.agents.failures import AgentFailureError
from tidygym.agents.frame_acquisition import MIN_OBSTACLE_SCORE, SceneObservation
from tidygym.agents.learned.generalist.layout import DestinationKind, Layout, LayoutDestination, LayoutObject
from tidygym.agents.planning_object import PlanningObject
from tidygym.agents.scripted.instructed.observed_object import ObservedObject
from tidygym.agents.scripted.instructed.storage_scene import StorageScene
from tidygym.agents.scripted.instructed.window_detection import compute_category_probabilities
from tidygym.agents.scripted.pick_tool import compute_handle_mask
from tidygym.agents.scripted.planning_scene import create_planning_object, create_table_planner
from tidygym.agents.scripted.unshelve import UnshelvePolicy
from tidygym.camera import Frame
from tidygym.geometry import Array, Box
from tidygym.goal_spec import GoalSpec
from tidygym.perception.object_clouds import ObjectPointCloud, extract_object_clouds
from tidygym.perception.objects import ObjectDetections
from tidygym.perception.rectangles import convert_box_to_slices
from tidygym.shape import CATEGORIES

_MIN_COLOR_CHANGE = 25  # 8-bit levels in one channel, above the sensor's noise
_MIN_DEPTH_CHANGE = 0.008  # m


@dataclass(eq=False)
class LayoutPerception:
    """Keeps what is static in an episode: the furniture, the shelves' first contents and the goal image's objects."""

    goal_spec: GoalSpec
    _storage: StorageScene | None = None
    _contents: list[Array] = field(default_factory=list)
    _goal_detections: ObjectDetections | None = None
    _tracker: UnshelvePolicy | None = None

    def observe_layout(self, observation: SceneObservation) -> Layout:
        if self.goal_spec.pixel is not None:
            self._tracker = self._tracker or UnshelvePolicy(self.goal_spec.pixel)
            return _observe_marked_object(observation, self._tracker)
        if observation.cell.has_furniture:
            return self._observe_storage(observation)
        return self._observe_table(observation)

    def _observe_storage(self, observation: SceneObservation) -> Layout:
        if (scene := self._storage) is None:
            scene = StorageScene.from_observation(observation)
            if not scene.shelves:
                raise AgentFailureError("perception", "no reachable storage volume was detected")
            self._storage = scene
            self._contents = [
                sum(map(_list_probabilities, scene.list_contents(shelf)), np.zeros(len(CATEGORIES)))
                for shelf in scene.shelves
            ]
        else:  # the shelves are not segmented again, since placements need only their points
            shelves, scene.shelves = scene.shelves, []
            scene.add_observation(observation)
            scene.shelves = shelves
        objects = scene.table_objects
        destinations = [
            LayoutDestination("shelf", shelf, None, contents, partial(_list_obstacles, scene, shelf))
            for shelf, contents in zip(scene.shelves, self._contents, strict=True)
        ]
        return Layout(
            observation,
            list(map(_convert_observed_object, objects)),
            [*destinations, LayoutDestination("table")],
            partial(scene.create_planner, objects),
        )

    def _observe_table(self, observation: SceneObservation) -> Layout:
        frame, image = observation.frame, self.goal_spec.image
        goal_frame = image and replace(image, world_from_camera=frame.world_from_camera)
        if goal_frame and goal_frame.depth.shape != frame.depth.shape:
            raise AgentFailureError("perception", "the goal image must have the size of the camera's frames")
        planner = create_table_planner(observation)[0]
        objects = [
            _convert_cloud(cloud, geometry, observation.detections, frame, goal_frame)
            for cloud, geometry in zip(observation.object_clouds, planner.objects, strict=True)
        ]
        targets: list[tuple[DestinationKind, LayoutObject]] = [("support", obj) for obj in objects]
        if goal_frame:
            targets += [("goal", obj) for obj in self._observe_goal_objects(observation, goal_frame)]
        destinations = [
            LayoutDestination(kind, obj.cloud.box if obj.cloud else None, obj) for kind, obj in targets
        ]
        return Layout(observation, objects, [*destinations, LayoutDestination("table")], lambda: planner)

    def _observe_goal_objects(self, observation: SceneObservation, goal_frame: Frame) -> list[LayoutObject]:
        if self._goal_detections is None:
            self._goal_detections = observation.run_detector(goal_frame).filter_by_score(MIN_OBSTACLE_SCORE)
        detections = self._goal_detections
        return [
            _convert_cloud(
                cloud, create_planning_object(cloud, 0.0), detections, goal_frame, observation.frame
            )
            for cloud in filter(observation.is_task_object, extract_object_clouds(goal_frame, detections))
        ]


def _observe_marked_object(observation: SceneObservation, tracker: UnshelvePolicy) -> Layout:
    extraction, attributes = tracker.measure_extraction(observation), {"is_marked": 1.0}
    if book := extraction.book:
        attributes |= {book.pattern: 1.0, "protrusion": book.max_grasp_y - book.box.bounds[0, 1]}
    destinations = [
        LayoutDestination(cast(DestinationKind, name), plan_skill=plan_skill)
        for name, plan_skill in extraction.skills.items()
    ]
    obj = LayoutObject(extraction.planner.objects[0], attributes=attributes)
    return Layout(observation, [obj], destinations, lambda: extraction.planner)


def _list_probabilities(obj: ObservedObject) -> Array:
    return np.array([obj.probabilities[name] for name in CATEGORIES])


def _list_obstacles(scene: StorageScene, shelf: Box) -> Array:
    return scene.list_obstacles([shelf], scene.table_objects[0])[:, 0]


def _convert_observed_object(obj: ObservedObject) -> LayoutObject:
    geometry, solid = obj.planning_object, obj.solid
    attributes = {
        "occlusion": obj.occlusion,
        "uncertainty": min(obj.uncertainty, 2.0),
        "is_fitted": float(solid is not None),
        "is_round": float(solid is not None and solid.radii is not None),
        "up_alignment": float(geometry.pose[:3, 2] @ obj.estimate.up),
    }
    return LayoutObject(geometry, _list_probabilities(obj), obj.frame.rgb[obj.rows, obj.columns], attributes)


def _convert_cloud(
    cloud: ObjectPointCloud,
    geometry: PlanningObject,
    detections: ObjectDetections,
    frame: Frame,
    other_frame: Frame | None,
) -> LayoutObject:
    """`other_frame` is the goal image for an object of the current frame, and the reverse."""
    detection = cloud.detection
    window = convert_box_to_slices(detection.box, 1)
    mask = detections.instances[window] == detection.id
    colors, attributes = frame.rgb[window][mask], {"score": detection.score}
    if other_frame:
        color_changes = np.abs(other_frame.rgb[window][mask].astype(int) - colors).max(axis=1)
        depth, other_depth = frame.depth[window][mask], other_frame.depth[window][mask]
        gaps = (other_depth - depth) * (np.minimum(depth, other_depth) > 0)
        attributes |= {
            "recolored_fraction": float(np.mean(color_changes > _MIN_COLOR_CHANGE)),
            "vacated_fraction": float(np.mean(gaps > _MIN_DEPTH_CHANGE)),
            "covered_fraction": float(np.mean(gaps < -_MIN_DEPTH_CHANGE)),
        }
    probabilities = compute_category_probabilities(detection, detections.classes)
    return LayoutObject(geometry, probabilities, colors, attributes, cloud, compute_handle_mask(cloud, 0))
