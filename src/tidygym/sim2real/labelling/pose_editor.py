"""The edit model of the pose page."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tidygym.datasets.label_store import LabelStore
from tidygym.errors import InputError
from tidygym.geometry import Array, invert_transform, transform_points
from tidygym.perception.table import fit_table_plane
from tidygym.sample import Sample
from tidygym.sim2real.labelling import clicks, poses
from tidygym.sim2real.labelling.frame_editor import FrameEditor
from tidygym.sim2real.labelling.pose_propagation import PoseLabel, propagate_poses

_MAX_BOUNDS_DIFFERENCE = 0.001  # m


class PoseEditor(FrameEditor):
    """Clicks alternate between a point in the frame of `selected_target` and the same point in the world.

    The metadata maps the name of each model that was fitted in a frame to the store's edit count at that fit.
    """

    def __init__(self, store: LabelStore, targets: Sequence[poses.LabelTarget]) -> None:
        self.targets = {target.name: target for target in targets}
        """The given models, followed by those that only the stored labels contain."""
        self.selected_target = targets[0]
        for sample in filter(None, map(store.load_sample, store.list_scene_indices())):
            self._add_stored_targets(sample, store)
        super().__init__(store)

    @property
    def object_poses(self) -> poses.PoseMap:
        return self._get_poses(self.sample)

    @property
    def model_points(self) -> list[Array]:
        return self.clicked_points[::2]

    @property
    def world_points(self) -> list[Array]:
        return self.clicked_points[1::2]

    def select_target(self, name: str) -> None:
        self.selected_target = self.targets[name]
        self.clear_clicks()

    def add_click(self, origin: Array, direction: Array, world_from_copy: Array) -> None:
        """Add the point where the ray hits the frame or, in turn, the model's copy at `world_from_copy`."""
        if len(self.model_points) > len(self.world_points):
            self._append_click(clicks.pick_point(self.frame, origin, direction))
            return
        model, model_from_world = self.selected_target.model, invert_transform(world_from_copy)
        point = clicks.intersect_point_cloud(
            model.points,
            transform_points(model_from_world, origin),
            model_from_world[:3, :3] @ direction,
            model.diameter / 90,
        )
        if point is None:
            raise InputError("the click missed the model: click on the copy in front of the scene")
        self._append_click(model.points[model.tree.query(point)[1]])

    def fit_pose(self) -> None:
        frame, target, world_points = self.frame, self.selected_target, np.array(self.world_points)
        pose = poses.fit_pose_to_pairs(np.array(self.model_points[: len(world_points)]), world_points)
        table_from_camera, table_plane = fit_table_plane(frame), None
        if table_from_camera is not None:
            table_plane = (table_from_camera @ invert_transform(frame.world_from_camera))[2]
        object_poses = self.object_poses | {target: poses.refine_pose(frame, target, pose, table_plane)}
        self._save_frame(
            poses.render_labels(frame, 0, object_poses),
            {**self.metadata, target.name: self.store.count_edits()},
        )
        self.clear_clicks()

    def remove_target(self, from_all_frames: bool = False) -> None:
        """Remove the selected model's label from the open frame, or from all frames."""
        store, name = self.store, self.selected_target.name

        def render_remaining(frame_index: int) -> Sample | None:
            sample = store.load_frame_sample(frame_index)
            remaining = {
                target: pose for target, pose in self._get_poses(sample).items() if target.name != name
            }
            return poses.render_labels(sample.frame, 0, remaining) if sample and remaining else None

        frame_indices = [
            index
            for index in (store.list_labelled_frames() if from_all_frames else [self.frame_index])
            if self.selected_target in self._get_poses(store.load_frame_sample(index))
        ]
        if not frame_indices:
            raise InputError(f"{name} is not labelled in {'any' if from_all_frames else 'this'} frame")
        metadata = {
            index: {key: value for key, value in store.load_metadata(index).items() if key != name}
            for index in frame_indices
        }
        store.save_frames(frame_indices, render_remaining, metadata)
        self.open_frame(self.frame_index)

    def propagate_poses(self, on_progress: Callable[[float], None]) -> str:
        """Label every model of any frame in all frames that show a marker. Return a summary for the user."""
        frames, labels = self.store.frames, self._list_pose_labels()
        if not labels:
            raise InputError("fit a model first")
        reference_index = self.frame_index if self.sample else labels[0].frame_index
        reference = self.store.load_frame_sample(reference_index)
        assert reference is not None
        camera_poses, object_poses = propagate_poses(
            frames, reference_index, reference.frame.world_from_camera, {}, on_progress, labels
        )
        localised_poses = {index: pose for index, pose in enumerate(camera_poses) if pose is not None}
        self.store.save_frames(
            list(localised_poses),
            lambda index: poses.render_labels(
                replace(frames[index], world_from_camera=localised_poses[index]), 0, object_poses
            ),
        )
        self.open_frame(self.frame_index)
        skipped_indices = sorted(set(range(len(frames))) - localised_poses.keys())
        unreadable_indices = [index for index in skipped_indices if not self.store.is_readable(index)]
        omissions: dict[str, Sequence[object]] = {
            "Skipped, because they are unreadable: frames": unreadable_indices,
            "Skipped, because no marker is visible: frames": sorted(
                {*skipped_indices} - {*unreadable_indices}
            ),
            "Not carried, because they are labelled only in skipped frames:": sorted(
                {label.target.name for label in labels if label.target not in object_poses}
            ),
        }
        lines = [f"{text} {', '.join(map(str, items))}." for text, items in omissions.items() if items]
        return "\n".join([f"Labelled {len(localised_poses)} frames.", *lines])

    def _list_pose_labels(self) -> list[PoseLabel]:
        """Return all stored poses: fitted ones from the newest, then propagated ones from the open frame outwards."""
        ranked_labels = []
        for index in self.store.list_labelled_frames():
            sample, fit_order = self.store.load_frame_sample(index), self.store.load_metadata(index)
            for target, pose in self._get_poses(sample).items():
                assert sample is not None
                label = PoseLabel(index, target, invert_transform(sample.frame.world_from_camera) @ pose)
                ranked_labels.append(
                    ((-fit_order.get(target.name, -1), abs(index - self.frame_index)), label)
                )
        return [label for _, label in sorted(ranked_labels, key=lambda item: item[0])]

    def _get_poses(self, sample: Sample | None) -> poses.PoseMap:
        if sample is None:
            return {}
        self._add_stored_targets(sample, self.store)
        return {
            self.targets[str(instance.model)]: sample.frame.world_from_camera
            @ np.asarray(instance.camera_from_model)
            for instance in sample.objects
        }

    def _add_stored_targets(self, sample: Sample, store: LabelStore) -> None:
        """Add the models of `sample` to `targets`. Raise `InputError` if one has the name of a different mesh."""
        for instance in sample.objects:
            name = str(instance.model)
            target = self.targets.setdefault(
                name, poses.LabelTarget(name, instance.category, sample.models[name])
            )
            if np.abs(target.mesh.bounds - sample.models[name].bounds).max() > _MAX_BOUNDS_DIFFERENCE:
                raise InputError(
                    f"the model {name} differs in size or orientation from the one labelled in {store.directory}; "
                    "use the original file and options, rename the file, or choose a different directory"
                )
