"""Pairs frames with the answer's records. An example is one photo's tensors with its expected detections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.core.geometry import Placement, Size
from detectpp.decoding.frame import Frame
from detectpp.detections import Detections
from detectpp.errors import InputError
from detectpp.io.detections.records import Record
from detectpp.io.media import names
from detectpp.io.media.names import Index, Name
from detectpp.io.media.pairing import Pairer
from detectpp.streams.frames import FileFrame

_FLOAT_NOISE = 0.002
"""In pixels: how far float32 rounding can put two correct results apart."""


@dataclass(frozen=True, eq=False)
class Example:
    """One photo's tensors, and the detections that they should give."""

    name: str
    frame: Frame  # of one image
    answer: Detections  # best first, with the photo's size, and any `input_size` and `resized_size` that are known
    has_model_ids: bool = True  # False if the class ids are a data set's, or were made up from labels

    @property
    def photo_size(self) -> Size:
        """Return the photo's size."""
        assert self.answer.image_size
        return self.answer.image_size

    def is_unclipped(self, points: Array) -> Array:
        """Return True for each x or y that is not on an edge of the photo, and so was not clipped.

        Some frameworks clip to the last pixel, which is 1 less than the photo's side.
        """
        far_edges = np.resize(self.photo_size[::-1], points.shape[-1])
        return np.asarray(np.minimum.reduce([abs(points), abs(points - far_edges), abs(points - far_edges + 1)]) > 0.01)

    @cached_property
    def rounding(self) -> float:
        """Return how far rounding may have moved the answer's corners, judging by their number of decimals."""
        corners = self.answer.xyxy.astype(np.float64)
        steps = (step for step in (1, 0.1, 0.01) if np.all(abs(corners / step - np.rint(corners / step)) <= 0.005))
        return _FLOAT_NOISE + (next(steps, 0.001) if corners.size else 0)

    def placement(self, input_size: Size, resize: str) -> Placement | None:
        """Return where the photo lies in the input, or None if this resize rule cannot give such an input."""
        try:
            return geometry.place(self.photo_size, input_size, resize, self.answer.resized_size)
        except InputError:
            return None


def rounding_of(examples: Sequence[Example]) -> float:
    """Return the smallest `rounding` among the examples that have detections."""
    return min(example.rounding for example in examples if len(example.answer))


def labels_by_id(examples: Sequence[Example]) -> dict[int, str]:
    """Return the label of each class id that occurs in the answer."""
    return {
        int(class_id): label
        for example in examples
        for class_id, label in zip(example.answer.class_ids, example.answer.labels, strict=True)
    }


def example_of(file: FileFrame, record: Record) -> Example:
    """Return the example for a frame and its record. Raise `InputError` if the record cannot be an answer."""
    answer = record.found[np.argsort(-record.found.scores, kind="stable")]
    name = record.source or file.frame.source
    if not (np.isfinite(answer.xyxy).all() and np.isfinite(answer.scores).all()):
        raise InputError(f"the detections of {name} hold NaN or infinity; expected a framework's finished boxes")
    if not (photo := answer.image_size or answer.input_size):
        raise InputError(f"the detections of {name} have no width and height; give `image_size`, `image` or `images`")
    has_model_ids = record.has_ids and not record.has_category_ids
    return Example(name, file.frame, replace(answer, image_size=photo), has_model_ids)


def paired(files: Sequence[FileFrame], records: Sequence[Record]) -> list[tuple[FileFrame, Record]]:
    """Return each frame with its record, or raise `InputError` if they cannot be paired.

    They pair by name if every frame, or every record, has a partner of its name. Otherwise the rows of an array pair by
    their image number, and other records in order, with batches split into their images if that is needed.
    """
    links = _links_by_name(files, records)
    if links and len(links) == min(len(files), len(records)):
        return [(files[frame_index], records[record_index]) for frame_index, record_index in links.items()]
    images = [image for file in files for image in _split_batch(file)]
    if records and all(record.is_from_rows and record.image < len(images) for record in records):
        return [(images[record.image], record) for record in records]  # arrays omit empty images
    # A name that contradicts the order forbids pairing by order. COCO's image ids are numbers that may match a dump's
    # name by chance, and a batch's name says nothing of its images, so those do not count.
    is_in_order = all(
        frame_index == record_index or records[record_index].coco_id is not None
        for frame_index, record_index in links.items()
    )
    for frames in (files, images):
        if len(frames) == len(records) and (is_in_order or len(frames) > len(files)):
            return list(zip(frames, records, strict=True))
    raise InputError(
        f"there are {len(files)} frames and {len(records)} records, and their names do not pair them; give a "
        "record for each frame, or name each frame's files or folder as its record's source"
    )


def _links_by_name(files: Sequence[FileFrame], records: Sequence[Record]) -> dict[int, int]:
    """Return the index of each frame's record, for the frames that are named after one.

    A frame may be named after a record's photo, its source or its source's folder. Whichever of the three matches
    the most frames is used.
    """
    frames = [list(map(names.of_dump, file.paths)) for file in files]
    sources = [names.of_source(record.source or "") for record in records]
    photos, folders = [record.name for record in records], [source.folder for source in sources]
    return max(_links(frames, photos), _links(frames, sources), _links(frames, folders), key=len)


def _links(frames: Sequence[Sequence[Name]], record_names: Sequence[Name | None]) -> dict[int, int]:
    """Look up each frame among the names. Return no links if two frames share a record, as those of a stream do."""
    index = Index(name or Name((), "") for name in record_names)
    pairer = Pairer(index, (name for frame in frames for name in frame))
    links = {}
    for frame_index, frame in enumerate(frames):
        record_index = pairer.try_to_find(frame)
        if record_index is not None:
            links[frame_index] = record_index
    return links if len(set(links.values())) == len(links) else {}


def _split_batch(file: FileFrame) -> list[FileFrame]:
    """Return a frame for each image if all tensors start with the same batch axis, or else the frame itself."""
    tensors = file.frame.on_host().tensors
    if len({tensor.shape[:1] for tensor in tensors}) != 1 or max(tensor.ndim for tensor in tensors) < 3:
        return [file]
    frames = [
        file.frame._replace(tensors=[tensor[image : image + 1] for tensor in tensors])
        for image in range(len(tensors[0]))
    ]
    return [FileFrame(frame, file.paths) for frame in frames]
