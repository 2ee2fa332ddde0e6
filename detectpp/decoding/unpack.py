"""Lists whose length changes from frame to frame, as one tensor of `(images, rows, fields)` with zeros to spare.

Such lists hold a few finished boxes, so this is done on the host, before binding. The rows are rounded up to a power
of two, so that a stream of them keeps one shape, and with it one plan.
"""

from collections.abc import Sequence

import numpy as np

from detectpp.core import arrays
from detectpp.core.array_types import Array
from detectpp.decoding.frame import Frame
from detectpp.models.spec import Arrangement, Export, Field, ModelSpec

_LEAST_ROWS = 128
_MOST_IMAGES = 4096
FIELDS_BY_CLASS = 5  # of a row that comes by class: a box and a score
_USUAL_PLACES = 100  # for each class, in Hailo's buffer
RECORD_BY_SCORE = np.dtype([("numbers", "<f4", FIELDS_BY_CLASS), ("class_id", "<u2")])  # of Hailo's list by score


def is_packed(export: Export) -> bool:
    is_list = export.arrangement == Arrangement.LIST
    return is_list and (export.by_class or export.by_score or export.has(Field.IMAGE) or export.has(Field.COUNT))


def unpack(spec: ModelSpec, export: Export, frame: Frame, least_images: int = 1) -> Frame | None:
    """The frame as the binder needs it for this export, or None if it cannot be one."""
    if not is_packed(export):
        return frame
    if export.has(Field.COUNT):
        return _by_count(frame.on_host()) if len(frame.tensors) == 2 else frame
    tensors = frame.on_host().tensors
    if export.by_score:
        images = _by_score(tensors)
    elif any(tensor.dtype.kind != "f" for tensor in tensors):
        return None
    else:
        images = _by_class(tensors, spec.usual_classes) if export.by_class else _by_image(tensors, least_images)
    return frame._replace(tensors=[_padded(images)], names=(), quant=(), given_types=()) if images else None


def _padded(images: Sequence[Array]) -> Array:
    rows = max(_LEAST_ROWS, 1 << (max(map(len, images)) - 1).bit_length())
    tensor = np.zeros((len(images), rows, images[0].shape[1]), np.float32)
    for padded, image in zip(tensor, images, strict=True):
        padded[: len(image)] = image
    return tensor


def _by_count(frame: Frame) -> Frame:
    """Paddle joins the rows of all images, and counts each one's."""
    for at, other in ((0, 1), (1, 0)):
        rows, counts = frame.tensors[at], frame.tensors[other]
        if rows.ndim == 2 and rows.dtype.kind == "f" and counts.ndim == 1 and _are_counts(counts, len(rows)):
            images = np.split(rows, counts.cumsum()[:-1].astype(int))
            return (
                frame._replace(tensors=[_padded(images), counts], names=(), given_types=())
                if counts.sum() == len(rows)
                else frame
            )
    return frame


def _are_counts(values: Array, most: int) -> bool:
    return bool(values.size and ((values >= 0) & (values <= most) & (values == np.rint(values))).all())


def _by_image(tensors: Sequence[Array], least_images: int) -> list[Array] | None:
    """Each row starts with its image's number. An image of -1 ends the list, and what follows may be stale."""
    if len(tensors) != 1 or len(shape := arrays.trimmed(tensors[0].shape, 2)) != 2 or not shape[1]:
        return None
    rows = tensors[0].reshape(shape)
    ends = np.flatnonzero(rows[:, 0] == -1)
    rows = rows[: ends[0] if len(ends) else len(rows)]
    rows = rows[rows.any(1)]
    numbers = rows[:, 0]
    if len(rows) and not (_are_counts(numbers, _MOST_IMAGES) and (numbers[1:] >= numbers[:-1]).all()):
        return None
    return np.split(rows, np.searchsorted(numbers, range(1, max(int(numbers.max(initial=0)) + 1, least_images))))


def _by_score(tensors: Sequence[Array]) -> list[Array] | None:
    """Each image's buffer has a count of 16 bits, and room for some records. Those past the count may be stale."""
    if len(tensors) != 1 or tensors[0].dtype != np.uint8 or tensors[0].ndim not in (1, 2):
        return None
    buffers = np.atleast_2d(tensors[0])
    if buffers.shape[1] % RECORD_BY_SCORE.itemsize != 2:
        return None
    images = []
    for buffer in buffers:
        count, records = int(buffer[:2].view("<u2")[0]), buffer[2:].view(RECORD_BY_SCORE)
        if count > len(records):
            return None
        images.append(np.column_stack([records["numbers"][:count], records["class_id"][:count]]))
    return images


def _by_class(tensors: Sequence[Array], classes: int | None) -> list[Array] | None:
    """Hailo's three forms: an array for each class; `(classes, 5, places)`; and a buffer of counts and rows."""
    first = tensors[0] if tensors else np.empty(())
    if (len(tensors) > 1 or classes == 1) and all(
        t.shape[1:] == (FIELDS_BY_CLASS,) or t.shape == (0,) for t in tensors
    ):
        images = [[tensor.reshape(-1, FIELDS_BY_CLASS) for tensor in tensors]]
    elif len(tensors) == 1 and first.shape[-2:-1] == (FIELDS_BY_CLASS,) and first.size and first.ndim in (3, 4):
        if first.ndim == 3 and len(first) == 1 and classes != 1:  # which is a dense head of one class
            return None
        padded = first.reshape(-1, *first.shape[-3:]).swapaxes(2, 3)
        images = [[rows[rows.any(1)] for rows in image] for image in padded]
    elif len(tensors) == 1 and first.ndim in (1, 2) and first.size:
        images = [_from_buffer(buffer, classes) for buffer in np.atleast_2d(first)]
    else:
        return None
    if not images or not all(images):
        return None
    numbered = [np.repeat(np.arange(len(image)), list(map(len, image))) for image in images]
    return [np.column_stack([np.concatenate(image), ids]) for image, ids in zip(images, numbered, strict=True)]


def classes_in_buffer(length: int, known: int | None) -> int:
    return known or length // (1 + FIELDS_BY_CLASS * _USUAL_PLACES)


def _from_buffer(buffer: Array, classes: int | None) -> list[Array]:
    """Each class has a count and then that many rows. The buffer has room for the most that there could be."""
    classes = classes_in_buffer(len(buffer), classes)
    if not classes or len(buffer) % classes or len(buffer) // classes % FIELDS_BY_CLASS != 1:
        return []
    found, at = [], 0
    for _ in range(classes):
        count = float(buffer[at])
        if not (count.is_integer() and 0 <= count <= len(buffer) // classes // FIELDS_BY_CLASS):
            return []
        found.append(buffer[at + 1 : at + 1 + FIELDS_BY_CLASS * int(count)].reshape(-1, FIELDS_BY_CLASS))
        at += 1 + found[-1].size
    return found
