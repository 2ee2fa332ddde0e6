"""What the commands that read stored detections share: their argument, and naming the classes."""

from dataclasses import replace
from functools import cache
from typing import Annotated

import numpy as np

from detectpp.cli.options import argument, option
from detectpp.errors import InputError
from detectpp.io.detections.coco import Categories
from detectpp.io.detections.records import Record
from detectpp.models.labels import read_labels

Stored = Annotated[str, argument("Detections as jsonl, json, npy or COCO results, or - for stdin.", "DETECTIONS")]
LabelFile = Annotated[
    str | None,
    option("Class names: a text or YAML file, or a,b,c. Default: the stored names.", "--labels", metavar="NAMES"),
]


def categories_of(annotated: dict[int, str]) -> Categories:
    """Return the mapping from classes to COCO categories. `annotated` has an annotation file's, if there is one."""
    spellings, coco_ids = _coco_classes()
    return Categories(annotated, spellings, coco_ids)


@cache
def _coco_classes() -> tuple[list[tuple[str, ...]], list[int]]:
    """Return the names of COCO's 80 classes in each spelling, and their category ids."""
    *spellings, with_gaps = (read_labels("", name).names for name in ("coco", "coco-darknet", "coco-91"))
    return spellings, [with_gaps.index(name) for name in spellings[0]]


def named(record: Record, names: tuple[str, ...]) -> Record:
    """Return the record with its classes named by `names`. If that is empty, return the record unchanged."""
    if not names:
        return record
    if record.has_category_ids and names in _coco_classes()[0]:
        return record.with_categories(dict(zip(_coco_classes()[1], names, strict=True)))
    ids = record.found.class_ids.tolist()
    if not record.has_ids:
        if unknown := set(record.found.labels) - set(names):
            raise InputError(f"the label {min(unknown)!r} has no class_id, and is not among `labels`")
        class_ids = np.array([names.index(label) for label in record.found.labels], np.int32)
        return replace(record, found=replace(record.found, class_ids=class_ids), names=names)
    if max(ids, default=0) >= len(names):
        raise InputError(f"there is a class {max(ids)}, but `labels` has {len(names)} names, numbered from 0")
    return replace(
        record, found=replace(record.found, labels=[names[class_id] or str(class_id) for class_id in ids]), names=names
    )
