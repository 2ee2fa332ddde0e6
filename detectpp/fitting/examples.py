"""An example is one photo's tensors with the detections that they should give. This pairs the two."""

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
"""In pixels: what float32 arithmetic leaves between two right answers."""


@dataclass(frozen=True, eq=False)
class Example:
    name: str
    frame: Frame  # of one image
    answer: Detections  # best first, with the photo's size, and any `input_size` and `resized_size` that are known
    has_model_ids: bool = True  # False if the class ids are a data set's, or were made up from labels

    @property
    def photo(self) -> Size:
        assert self.answer.image_size
        return self.answer.image_size

    def is_inside(self, points: Array) -> Array:
        """Which of some x and y lie off the photo's edges, and so cannot have been clipped."""
        far = np.resize(self.photo[::-1], points.shape[-1])
        return np.asarray(np.minimum.reduce([abs(points), abs(points - far), abs(points - far + 1)]) > 0.01)

    @cached_property
    def rounding(self) -> float:
        """How far the answer's corners may be from the exact ones, to judge by their decimals."""
        corners = self.answer.xyxy.astype(np.float64)
        steps = (step for step in (1, 0.1, 0.01) if np.allclose(corners / step, np.rint(corners / step), 0, 0.005))
        return _FLOAT_NOISE + (next(steps, 0.001) if corners.size else 0)

    def placement(self, input_size: Size, resize: str) -> Placement | None:
        """None if that rule cannot have put this photo in such an input."""
        try:
            return geometry.place(self.photo, input_size, resize, self.answer.resized_size)
        except InputError:
            return None


def rounding_of(examples: Sequence[Example]) -> float:
    return min(example.rounding for example in examples if len(example.answer))


def example_of(file: FileFrame, record: Record) -> Example:
    found = record.found[np.argsort(-record.found.scores, kind="stable")]
    name = record.source or file.frame.source
    if not (np.isfinite(found.xyxy).all() and np.isfinite(found.scores).all()):
        raise InputError(f"the detections of {name} hold NaN or infinity; expected a framework's finished boxes")
    if not (photo := found.image_size or found.input_size):
        raise InputError(f"the detections of {name} have no width and height; give `image_size`, `image` or `images`")
    has_model_ids = record.has_ids and not record.has_category_ids
    return Example(name, file.frame, replace(found, image_size=photo), has_model_ids)


def paired(files: Sequence[FileFrame], records: Sequence[Record]) -> list[tuple[FileFrame, Record]]:
    """Pair by name if every frame, or every record, has one partner by name. Otherwise pair in order."""
    links = _namesakes(files, records)
    if links and len(links) == min(len(files), len(records)):
        return [(files[at], records[number]) for at, number in links.items()]
    images = [image for file in files for image in _images(file)]
    if records and all(record.is_from_rows and record.image < len(images) for record in records):
        return [(images[record.image], record) for record in records]  # which leave out empty images
    is_in_order = all(at == number or records[number].coco_id is not None for at, number in links.items())
    for frames in (files, images):
        if len(frames) == len(records) and (is_in_order or len(frames) > len(files)):
            return list(zip(frames, records, strict=True))
    raise InputError(
        f"there are {len(files)} frames and {len(records)} records, and their names do not pair them; give a "
        "record for each frame, or name each frame's files or folder as its record's source"
    )


def _namesakes(files: Sequence[FileFrame], records: Sequence[Record]) -> dict[int, int]:
    """Return the record of each frame that is named for one: for its photo, its source, or its source's folder."""
    frames = [list(map(names.of_dump, file.paths)) for file in files]
    sources = [names.of_source(record.source or "") for record in records]
    ways: list[Sequence[Name | None]] = [[each.name for each in records], sources, [each.folder for each in sources]]
    found = []
    for way in ways:
        pairer = Pairer(Index(name or Name((), "") for name in way), (name for frame in frames for name in frame))
        links = {at: number for at, frame in enumerate(frames) if (number := pairer.try_to_find(frame)) is not None}
        found.append(links if len(set(links.values())) == len(links) else {})  # the frames of one stream share a name
    return max(found, key=len)


def _images(file: FileFrame) -> list[FileFrame]:
    """A frame for each image, if all tensors start with one batch axis."""
    tensors = file.frame.on_host().tensors
    if len({tensor.shape[:1] for tensor in tensors}) != 1 or max(tensor.ndim for tensor in tensors) < 3:
        return [file]
    frames = [file.frame._replace(tensors=[each[at : at + 1] for each in tensors]) for at in range(len(tensors[0]))]
    return [FileFrame(frame, file.paths) for frame in frames]
