"""The loss and the decoding that the networks for label images share."""

import cv2
import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from tidygym.geometry import Array
from tidygym.mesh import Affordance
from tidygym.perception.objects.detections import Candidates
from tidygym.perception.objects.networks.image_network import ImageNetwork, create_conv_block

IGNORED_LABEL = 255
OUTPUT_STRIDE = 2
"""Of the logits of the small sizes. At the input's resolution, layers and loss are limited by memory bandwidth."""
_JACCARD_WEIGHTS = {"affordance": 1.0, "class": 0.5}
_JACCARD_SMOOTHING = 20  # pixels; limits the gradient of a label that has only a few in the batch
_MAX_CANDIDATE_COUNT = 100


class SegmentationNetwork(ImageNetwork):
    """The output is the logits (B, `output_width`, H, W) of the affordances, the background and the classes.

    Its stride is 1 or `OUTPUT_STRIDE`.
    """

    predicts_masks = True

    @property
    def output_width(self) -> int:
        return len(Affordance) + 1 + len(self.spec.classes)

    def _split_logits(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Return the logits of the affordances and of the classes. Softmax is fastest with channels first."""
        return outputs.float().contiguous().split([len(Affordance), 1 + len(self.spec.classes)], 1)

    def compute_losses(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Each output cell is compared with all the labels that it covers."""
        stride, losses = targets.shape[1] // outputs.shape[2], {}
        cell_labels = functional.pixel_unshuffle(targets.permute(0, 3, 1, 2), stride).long().chunk(2, 1)
        for (name, weight), logits, labels in zip(
            _JACCARD_WEIGHTS.items(), self._split_logits(outputs), cell_labels[::-1], strict=True
        ):
            losses[name], jaccard_loss = compute_label_losses(logits, labels)
            losses[f"{name} overlap"] = weight * jaccard_loss
        return losses

    def decode_candidates(self, outputs: Tensor, size: tuple[int, int]) -> Candidates:
        """A candidate is a connected region of one class. Its score is its mean probability of being foreground."""
        affordance_probabilities, class_probabilities = (
            logits[0].softmax(0).cpu().numpy() for logits in self._split_logits(outputs)
        )
        affordances = _upsample_labels(affordance_probabilities, size)
        classes = _upsample_labels(class_probabilities, size)
        foreground = 1 - cv2.resize(class_probabilities[0], size)
        regions, region_classes = np.zeros(classes.shape, np.int32), [0]
        for class_index in np.flatnonzero(np.bincount(classes.ravel())[1:]):
            count, components = cv2.connectedComponents((classes == class_index + 1).view(np.uint8))
            regions += (components + len(region_classes) - 1) * (components > 0)
            region_classes += [int(class_index)] * (count - 1)
        areas = np.bincount(regions.ravel())
        kept = 1 + np.argsort(-areas[1:])[:_MAX_CANDIDATE_COUNT]
        id_map = np.zeros(len(areas), np.uint16)
        id_map[kept] = 1 + np.arange(len(kept))
        scores = np.bincount(regions.ravel(), foreground.ravel())[kept] / areas[kept]
        probabilities = np.eye(len(self.spec.classes))[np.take(region_classes, kept)]
        return Candidates(id_map[regions], affordances, scores, probabilities)


def _upsample_labels(probabilities: Array, size: tuple[int, int]) -> Array:
    """Return the most probable label of each pixel, after `probabilities` (C, H, W) are resized to `size`."""
    labels, maxima = np.zeros(size[::-1], np.uint8), np.zeros(size[::-1], np.float32)
    for label in np.flatnonzero((probabilities == probabilities.max(axis=0)).any(axis=(1, 2))):
        resized = cv2.resize(probabilities[label], size)
        labels[resized > maxima] = label
        np.maximum(maxima, resized, out=maxima)
    return labels


def create_strided_stem(width: int) -> nn.Sequential:
    """Return the first layer of a small size. Each output is centred on the `OUTPUT_STRIDE` pixels that it labels."""
    return create_conv_block(3, width, 2 * OUTPUT_STRIDE, OUTPUT_STRIDE)


def compute_label_losses(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy and the soft Jaccard loss of `logits` (B, C, H, W) for `labels` (B, K, H, W).

    The latter is the mean negative log IoU of the labels that occur. A rare label counts as much as the background, and
    the logarithm keeps its gradient from vanishing while its probability is low.
    """
    is_labelled, log_probabilities = labels != IGNORED_LABEL, logits.log_softmax(1)
    labels, weights = labels * is_labelled, is_labelled.float()
    true_log_probabilities = log_probabilities.gather(1, labels)
    zeros = logits.new_zeros(logits.shape[1])
    intersections, true_counts = (
        zeros.scatter_add(0, labels.flatten(), values.flatten())
        for values in (true_log_probabilities.exp() * weights, weights)
    )
    predicted_counts = (log_probabilities.exp() * weights.sum(1, keepdim=True)).sum((0, 2, 3))
    unions = true_counts + predicted_counts - intersections
    log_ious = ((intersections + _JACCARD_SMOOTHING) / (unions + _JACCARD_SMOOTHING)).log()
    is_present = true_counts > 0
    return (
        -(true_log_probabilities * weights).sum() / weights.sum().clamp(min=1),
        -(log_ious * is_present).sum() / is_present.sum().clamp(min=1),
    )
