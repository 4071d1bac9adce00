"""Writer for COCO's instance format, with RLE masks. Affordance masks are separate PNG files."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from tidygym.datasets.formats.writer import (
    FileContents,
    IndexFile,
    StoredScenes,
    Writer,
    encode_image,
    encode_json,
    write_json_list,
)
from tidygym.geometry import Array
from tidygym.sample import Sample


class CocoWriter(Writer):
    """Writes each group of books as an additional annotation, with its pattern as the category."""

    presets = ("tabletop", "books")
    label_description = "2D boxes and masks"

    def encode_scene(self, views: Sequence[Sample]) -> tuple[FileContents, Any]:
        files, images, annotations = {}, [], []
        for sample in views:
            assert sample.instances is not None and sample.affordances is not None
            image_index, (height, width) = self.get_image_index(sample), sample.instances.shape
            files[f"affordances/{sample.split}/{image_index:06d}.png"] = encode_image(sample.affordances)
            files[f"images/{sample.split}/{image_index:06d}.jpg"] = encode_image(sample.frame.rgb, ".jpg")
            images.append(
                {
                    "id": image_index + 1,
                    "file_name": f"{image_index:06d}.jpg",
                    "width": width,
                    "height": height,
                }
            )
            regions = [
                (self.get_class_index(instance), instance.box, (instance.id,)) for instance in sample.objects
            ] + [(self.class_indices[group.pattern], group.box, group.members) for group in sample.groups]
            for class_index, (x0, y0, x1, y1), instance_ids in regions:
                columns = sample.instances[:, x0:x1]
                mask = (
                    columns == instance_ids[0] if len(instance_ids) == 1 else np.isin(columns, instance_ids)
                )
                annotations.append(
                    {
                        "image_id": image_index + 1,
                        "category_id": class_index + 1,
                        "bbox": [x0, y0, x1 - x0, y1 - y0],
                        "area": int(np.count_nonzero(mask)),
                        "segmentation": _encode_rle(mask, x0, width),
                        "iscrowd": 0,
                    }
                )
        return files, {"images": images, "annotations": annotations}

    def iter_index_files(self, scenes: StoredScenes) -> Iterator[IndexFile]:
        for split in scenes.splits:
            yield f"annotations/instances_{split}.json", partial(self._write_annotations, scenes, split)

    def _write_annotations(self, scenes: StoredScenes, split: str, file: BinaryIO) -> None:
        categories = [
            {"id": index + 1, "name": name, "supercategory": name}
            for name, index in self.class_indices.items()
        ]
        header = {
            "info": {"description": f"tidygym {self.settings.preset}"},
            "licenses": [],
            "categories": categories,
        }
        file.write(encode_json(header)[:-1] + b',\n"images": ')
        write_json_list(file, (image for record in scenes.read_records(split) for image in record["images"]))
        file.write(b',\n"annotations": ')
        annotations = (
            annotation for record in scenes.read_records(split) for annotation in record["annotations"]
        )
        write_json_list(file, ({"id": index} | annotation for index, annotation in enumerate(annotations, 1)))
        file.write(b"}\n")


def _encode_rle(columns: Array, first_column: int, width: int) -> dict[str, Any]:
    """Return COCO's compressed RLE for a mask of `width` that is zero except for `columns` at `first_column`."""
    from pycocotools.mask import encode

    mask = np.zeros((len(columns), width), np.uint8, order="F")
    mask[:, first_column : first_column + columns.shape[1]] = columns
    return {"size": list(mask.shape), "counts": encode(mask)["counts"].decode()}
