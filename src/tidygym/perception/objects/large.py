"""The large model's photo stage: DETR at full precision and resolution, and masks from SAM 2.1."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import transformers
from safetensors import SafetensorError

from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.geometry import Array
from tidygym.mesh import Affordance
from tidygym.perception.image_normalization import normalize_rgb
from tidygym.perception.objects.depth_checks import has_depth
from tidygym.perception.objects.detections import MIN_SCORE, Candidates
from tidygym.perception.objects.photos import DETR_NAME, PhotoDetection, PhotoStage, decode_detections

SAM_NAME = "facebook/sam2.1-hiera-tiny"
_DETR_SCALE = 1.5  # relative to the working size; DETR was trained on short sides of 480 to 800 pixels
_SAM_SIDE = 1024
_MAX_SEGMENTED_COUNT = 100
_MIN_MASK_IOU = 0.5  # between a candidate's mask and SAM's, below which SAM found something else


class LargeStage(PhotoStage):
    """Loads both networks from the subdirectories of `directory` that have their names, or else from the hub."""

    def __init__(self, directory: Path | None) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._detr = _load_network(transformers.DetrForObjectDetection, DETR_NAME, directory).to(self._device)
        self._sam = _load_network(transformers.Sam2Model, SAM_NAME, directory).to(self._device)
        self._embeddings: list[torch.Tensor] = []

    @torch.no_grad()
    def refine_candidates(self, frame: Frame, candidates: Candidates) -> Candidates:
        """With depth, the object network's masks stay: they follow the depth image, and SAM's follow the colours."""
        self._embeddings = []
        if has_depth(frame):
            return self.apply_detections(frame.rgb, candidates, self.detect_coco_objects(frame.rgb, ()))
        return super().refine_candidates(frame, self._refine_masks(frame.rgb, candidates))

    def detect_coco_objects(self, rgb: Array, feature_maps: Sequence[Array]) -> list[PhotoDetection]:
        height, width = rgb.shape[:2]
        outputs = self._detr(
            self._prepare_image(rgb, (round(_DETR_SCALE * width), round(_DETR_SCALE * height)))
        )
        probabilities, boxes = (
            tensor[0].cpu().numpy() for tensor in (outputs.logits.softmax(-1), outputs.pred_boxes)
        )
        return decode_detections(probabilities, boxes, self._detr.config.id2label, (width, height))

    def segment_box(self, rgb: Array, box: Array) -> Array:
        if not self._embeddings:
            self._embeddings = self._sam.get_image_embeddings(
                self._prepare_image(rgb, (_SAM_SIDE, _SAM_SIDE))
            )
        size = rgb.shape[1::-1]
        prompt = torch.tensor(box * _SAM_SIDE / np.tile(size, 2), dtype=torch.float32, device=self._device)
        outputs = self._sam(
            image_embeddings=self._embeddings, input_boxes=prompt[None, None], multimask_output=False
        )
        return cv2.resize(outputs.pred_masks[0, 0, 0].cpu().numpy(), size) > 0

    def _prepare_image(self, rgb: Array, size: tuple[int, int]) -> torch.Tensor:
        return normalize_rgb(torch.tensor(cv2.resize(rgb, size), device=self._device)).permute(2, 0, 1)[None]

    def _refine_masks(self, rgb: Array, candidates: Candidates) -> Candidates:
        """Give each candidate SAM's mask, from the largest to the smallest."""
        extents = candidates.compute_extents()
        indices = np.flatnonzero((candidates.scores >= MIN_SCORE / 2) & (extents[:, 4] > 0))
        masks = {}
        for index in indices[np.argsort(-extents[indices, 4])][:_MAX_SEGMENTED_COUNT]:
            mask = self.segment_box(rgb, extents[index, :4])
            old_mask = candidates.instances == index + 1
            if (mask & old_mask).sum() > _MIN_MASK_IOU * (mask | old_mask).sum():
                masks[index + 1] = mask
        instances = candidates.instances * ~np.isin(candidates.instances, list(masks))
        for instance_id, mask in masks.items():
            instances[mask] = instance_id
        affordances = np.where(candidates.affordances, candidates.affordances, np.uint8(Affordance.NONE))
        return replace(candidates, instances=instances, affordances=affordances)


def _load_network(network_class: Any, name: str, directory: Path | None) -> Any:
    source = name if directory is None else directory / Path(name).name
    if isinstance(source, Path) and not (source / "config.json").is_file():
        raise InputError(
            f"{source} has no config.json; download it with: hf download {name} --local-dir {source}"
        )
    try:
        return network_class.from_pretrained(source, use_safetensors=True).eval()
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"cannot load the pretrained network {source}: {error}") from None
