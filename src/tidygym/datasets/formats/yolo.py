"""Writer for YOLO's detection format: one text file of normalised boxes per image."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tidygym.datasets.formats.writer import (
    FileContents,
    IndexFile,
    StoredScenes,
    Writer,
    create_index_file,
    encode_image,
)
from tidygym.sample import Sample


class YoloWriter(Writer):
    """Writes each group of books as an additional box, with its pattern as the class."""

    presets = ("tabletop", "books")
    label_description = "2D boxes"

    def encode_scene(self, views: Sequence[Sample]) -> tuple[FileContents, Any]:
        label_files, image_files = {}, {}
        for sample in views:
            stem = f"{sample.split}/{self.get_image_index(sample):06d}"
            (height, width) = sample.frame.depth.shape
            rows = []
            for class_index, (x0, y0, x1, y1) in [
                (self.get_class_index(instance), instance.box) for instance in sample.objects
            ] + [(self.class_indices[group.pattern], group.box) for group in sample.groups]:
                normalized_box = (
                    (x0 + x1) / 2 / width,
                    (y0 + y1) / 2 / height,
                    (x1 - x0) / width,
                    (y1 - y0) / height,
                )
                rows.append(f"{class_index} {' '.join(f'{value:.6f}' for value in normalized_box)}\n")
            label_files[f"labels/{stem}.txt"] = "".join(rows).encode()
            image_files[f"images/{stem}.jpg"] = encode_image(sample.frame.rgb, ".jpg")
        return label_files | image_files, None

    def iter_index_files(self, scenes: StoredScenes) -> Iterator[IndexFile]:
        # Omit `path`: readers then resolve paths relative to this file, so the directory is relocatable.
        lines = [f"{split}: images/{split}" for split in scenes.splits]
        # Ultralytics requires both keys, and loads the images of both for training.
        lines += [
            f"{key}: images/{scenes.splits[0]}  # this data set has no {key} split: replace with other images"
            for key in ("train", "val")
            if key not in scenes.splits
        ]
        lines += [
            f"nc: {len(self.class_names)}",
            f"names: {json.dumps(self.class_names, ensure_ascii=False)}\n",
        ]
        yield create_index_file("data.yaml", "\n".join(lines).encode(errors="replace"))
