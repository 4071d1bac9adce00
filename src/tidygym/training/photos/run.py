"""Build the files that the object detector uses for images without depth."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression

from tidygym.assets.loaders.texture_files import read_texture
from tidygym.assets.materials import Rng
from tidygym.camera import Frame
from tidygym.geometry import Array
from tidygym.io.files import replacing
from tidygym.perception.objects import load_default_detector
from tidygym.perception.objects.appearance import BACKBONE_FORMAT, BACKBONE_PATH, pool_features
from tidygym.perception.objects.photos import CLASSIFIER_PATH, DETR_NAME, TRANSFORMER_FORMAT, TRANSFORMER_PATH
from tidygym.shape import CATEGORIES
from tidygym.training.objects import scenes
from tidygym.training.objects.examples import IGNORED_INSTANCE, UNKNOWN_LABEL, ObjectExample
from tidygym.training.objects.run import TrainingData
from tidygym.training.onnx_files import export_network
from tidygym.training.photos.detr import Backbone, Transformer
from tidygym.training.quantization import quantize_network

_CALIBRATION_IMAGE_COUNT = 42
_BACKGROUND_LABEL = len(CATEGORIES)
_MIN_REGION_PIXELS = 60
_MAX_BACKGROUND_OVERLAP = 0.2  # the fraction of a candidate on objects, up to which it is a negative example
_MAX_OBJECTS_PER_IMAGE = 14
_REGULARIZATION = 1 / 300


@torch.no_grad()
def build_photo_models(
    data: TrainingData, image_count: int, seed: int, output_directory: Path
) -> dict[str, float]:
    """Compress DETR, fit the region classifier to `image_count` images, and return the classifier's accuracy.

    The images are generated scenes, `data.samples`, and crops of `data.images`, which must show no objects.
    """
    torch.manual_seed(seed)
    examples = _iter_examples(data, seed)
    calibration_images = [
        example.rgb for example in islice(examples, min(_CALIBRATION_IMAGE_COUNT, image_count))
    ]
    backbone = _compress_detr(calibration_images, output_directory)
    features, labels = [], []
    for example in islice(examples, image_count):
        masks, region_labels = _select_regions(example)
        feature_maps = backbone(torch.tensor(example.rgb)[None])[1:]
        features.append(pool_features([tensor[0].numpy() for tensor in feature_maps], masks))
        labels += region_labels
    return _fit_classifier(np.vstack(features), np.array(labels), output_directory / CLASSIFIER_PATH.name)


def _compress_detr(images: Sequence[Array], output_directory: Path) -> Backbone:
    """Write both quantised halves of DETR, and return the backbone."""
    state = load_file(hf_hub_download(DETR_NAME, "model.safetensors"))
    names = json.loads(Path(hf_hub_download(DETR_NAME, "config.json")).read_text())["id2label"]
    backbone, transformer = Backbone(state), Transformer(state)
    network = torch.nn.ModuleDict({"backbone": backbone, "transformer": transformer})
    weights = quantize_network(
        network, lambda: [transformer(backbone(torch.tensor(rgb)[None])[-1]) for rgb in images]
    )
    dynamic = torch.export.Dim.DYNAMIC
    classes = json.dumps([names[str(index)] for index in range(len(names))])
    exports = {
        "backbone": (BACKBONE_PATH, {"format": BACKBONE_FORMAT}, torch.zeros(1, 96, 128, 3).byte(), (1, 2)),
        "transformer": (
            TRANSFORMER_PATH,
            {"format": TRANSFORMER_FORMAT, "classes": classes},
            torch.zeros(1, 2048, 3, 5),
            (2, 3),
        ),
    }
    for name, (path, metadata, example_input, dynamic_axes) in exports.items():
        export_network(
            network[name],
            (example_input,),
            output_directory / path.name,
            metadata,
            [dict.fromkeys(dynamic_axes, dynamic)],
            {key.removeprefix(f"{name}."): weight for key, weight in weights.items()},
        )
    return backbone


def _iter_examples(data: TrainingData, seed: int) -> Iterator[ObjectExample]:
    """Yield generated scenes, photos without objects and the user's labelled images, in the ratio 4 : 2 : 1."""
    rng = np.random.default_rng(seed)
    for index in range(2**31):
        if index % 7 == 6 and len(data.samples):
            yield ObjectExample.from_sample(data.samples[index // 7 % len(data.samples)], CATEGORIES)
        elif index % 7 in (1, 3):
            yield _crop_photo(data.images.textures[rng.integers(len(data.images.textures))], rng)
        else:
            yield scenes.generate_examples(seed, index, data.catalog, data.images)[0]


def _crop_photo(path: Path, rng: Rng) -> ObjectExample:
    rgb = read_texture(path, is_photo=True).decode_image()[:, :: rng.choice((-1, 1))]
    size = np.array(rgb.shape[:2])
    extent = (size * rng.uniform(0.55, 1)).astype(int)
    (top, left), blank = rng.integers(size - extent + 1), np.zeros((384, 512), np.uint8)
    rgb = cv2.resize(
        rgb[top : top + extent[0], left : left + extent[1]], (512, 384), interpolation=cv2.INTER_AREA
    )
    return ObjectExample(rgb, None, 1.0, blank, blank, np.full(IGNORED_INSTANCE + 1, UNKNOWN_LABEL))


def _select_regions(example: ObjectExample) -> tuple[list[Array], list[int]]:
    """Return the masks and labels of the objects, and of the object network's candidates on the background."""
    areas = np.bincount(example.instances.ravel(), minlength=IGNORED_INSTANCE + 1)
    ids = np.flatnonzero((areas >= _MIN_REGION_PIXELS) & (example.classes != UNKNOWN_LABEL))
    masks = [example.instances == i for i in ids[:_MAX_OBJECTS_PER_IMAGE]]
    labels = example.classes[ids[:_MAX_OBJECTS_PER_IMAGE]].tolist()
    candidates = load_default_detector().find_candidates(Frame.of_photo(example.rgb))
    for index in np.argsort(-candidates.scores)[: 2 * _MAX_OBJECTS_PER_IMAGE]:
        mask = candidates.instances == index + 1
        if (
            mask.sum() >= _MIN_REGION_PIXELS
            and (example.instances[mask] > 0).mean() < _MAX_BACKGROUND_OVERLAP
        ):
            masks.append(mask)
            labels.append(_BACKGROUND_LABEL)
    return masks, labels


def _fit_classifier(features: Array, labels: Array, path: Path) -> dict[str, float]:
    """Write a softmax regression over `CATEGORIES` and the background. A tenth of the regions is held out."""
    count, mean = len(labels) * 9 // 10, features.mean(axis=0)
    model = LogisticRegression(alpha=_REGULARIZATION, max_iter=200).fit(
        features[:count] - mean, labels[:count]
    )
    weights, biases = np.zeros((_BACKGROUND_LABEL + 1, len(mean))), np.full(_BACKGROUND_LABEL + 1, -30.0)
    weights[model.classes_], biases[model.classes_] = model.coef_, model.intercept_ - model.coef_ @ mean
    with replacing(path) as temporary_path:
        np.savez(temporary_path, weights=weights.astype(np.float32), biases=biases.astype(np.float32))
    return {"regions": len(labels), "accuracy": model.score(features[count:] - mean, labels[count:])}
