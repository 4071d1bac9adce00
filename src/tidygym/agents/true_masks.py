"""A detector that returns the simulator's masks and classes, to separate detection errors from all others."""

from collections import deque

import cv2
import numpy as np

from tidygym.camera import Frame
from tidygym.envs.sim_camera import SimCamera
from tidygym.perception.masks import compute_mask_extents
from tidygym.perception.objects import DetectedObject, ObjectDetections
from tidygym.perception.objects.resizing import resize_to_working_size
from tidygym.render.renderer import RenderBuffers
from tidygym.shape import CATEGORIES

_RECENT_VIEW_COUNT = 8  # the control loop captures at most four frames before it detects objects in one


class TrueMaskCamera(SimCamera):
    """A simulated camera whose `detect_objects` replaces an `ObjectDetector`. Depth keeps the sensor's noise."""

    _first_view: tuple[Frame, RenderBuffers] | None = None
    _recent_views: deque[tuple[Frame, RenderBuffers]] | None = None

    def measure_frame(self, view: RenderBuffers) -> Frame:
        frame = super().measure_frame(view)
        if self._recent_views is None:
            self._first_view, self._recent_views = (frame, view), deque(maxlen=_RECENT_VIEW_COUNT)
        self._recent_views.append((frame, view))
        return frame

    def detect_objects(self, frame: Frame) -> ObjectDetections:
        """Return the visible objects of `frame`: a recent frame of this camera, or its first, the goal image."""
        pairs = filter(None, (self._first_view, *(self._recent_views or ())))
        view = next(view for captured_frame, view in pairs if captured_frame.rgb is frame.rgb)
        objects = self._world.scene.objects
        instances = np.maximum(self.compute_segmentation(view), 0).astype(np.uint16)
        boxes = compute_mask_extents(instances, len(objects))
        detections = [
            DetectedObject(
                instance_id,
                body.shape.category,
                1.0,
                boxes[instance_id, :4].astype(float),
                np.equal(CATEGORIES, body.shape.category).astype(float),
            )
            for instance_id, body in enumerate(objects, 1)
            if boxes[instance_id, 4]
        ]
        working_size = resize_to_working_size(frame).depth.shape[::-1]
        instance_mask, affordance_mask = (
            cv2.resize(image, working_size, interpolation=cv2.INTER_NEAREST_EXACT)
            for image in (instances, view.affordances * (instances > 0))
        )
        return ObjectDetections(
            detections, CATEGORIES, frame.depth.shape[::-1], (instance_mask, affordance_mask)
        )
