"""Converts lists whose length changes from frame to frame into one zero-padded tensor of `(images, rows, fields)`.

Such lists hold only a few final boxes, so this runs on the host, before binding. The number of rows is rounded up to a
power of two, so that a stream of lists keeps one shape, and therefore one plan.
"""

from collections.abc import Sequence

import numpy as np

from detectpp.core import arrays
from detectpp.core.array_types import Array
from detectpp.decoding.frame import Frame
from detectpp.models.spec import Arrangement, Export, Field, ModelSpec

_MIN_ROWS = 128
_MAX_IMAGES = 4096
FIELDS_BY_CLASS = 5  # a row of a list by class has a box and a score
_USUAL_ROWS_PER_CLASS = 100  # the capacity of Hailo's buffer
RECORD_BY_SCORE = np.dtype([("numbers", "<f4", FIELDS_BY_CLASS), ("class_id", "<u2")])  # in Hailo's list by score


def is_packed(export: Export) -> bool:
    """Return True if the export is a list whose length can change from frame to frame."""
    is_list = export.arrangement == Arrangement.LIST
    return is_list and (export.by_class or export.by_score or export.has(Field.IMAGE) or export.has(Field.COUNT))


def unpack(spec: ModelSpec, export: Export, frame: Frame, least_images: int = 1) -> Frame | None:
    """Return the frame in the form that `bind` needs for this export, or None if it cannot be this export."""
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
    """Stack the images' rows into one tensor, padded with zeros."""
    rows = max(_MIN_ROWS, 1 << (max(map(len, images)) - 1).bit_length())
    tensor = np.zeros((len(images), rows, images[0].shape[1]), np.float32)
    for padded, image in zip(tensor, images, strict=True):
        padded[: len(image)] = image
    return tensor


def _by_count(frame: Frame) -> Frame:
    """Unpack Paddle's list: the rows of all images joined, and each image's count. Return other frames unchanged."""
    for rows, counts in (frame.tensors, frame.tensors[::-1]):
        if rows.ndim == 2 and rows.dtype.kind == "f" and counts.ndim == 1 and _are_counts(counts, len(rows)):
            if counts.sum() != len(rows):
                return frame
            images = np.split(rows, counts.cumsum()[:-1].astype(int))
            return frame._replace(tensors=[_padded(images), counts], names=(), given_types=())
    return frame


def _are_counts(values: Array, most: int) -> bool:
    """Return True if there are values, and all are whole numbers from 0 to `most`."""
    return bool(values.size and ((values >= 0) & (values <= most) & (values == np.rint(values))).all())


def _by_image(tensors: Sequence[Array], least_images: int) -> list[Array] | None:
    """Return each image's rows from a list whose rows start with an image index, or None if it is not such a list.

    An index of -1 ends the list, and the rows after it may be stale.
    """
    if len(tensors) != 1 or len(shape := arrays.trimmed(tensors[0].shape, 2)) != 2 or not shape[1]:
        return None
    rows = tensors[0].reshape(shape)
    ends = np.flatnonzero(rows[:, 0] == -1)
    rows = rows[: ends[0] if len(ends) else len(rows)]
    rows = rows[rows.any(1)]
    image_indices = rows[:, 0]
    if len(rows) and not (_are_counts(image_indices, _MAX_IMAGES) and (image_indices[1:] >= image_indices[:-1]).all()):
        return None
    return np.split(
        rows, np.searchsorted(image_indices, range(1, max(int(image_indices.max(initial=0)) + 1, least_images)))
    )


def _by_score(tensors: Sequence[Array]) -> list[Array] | None:
    """Return each image's rows from Hailo's list by score, or None if it is not such a list.

    Each image's buffer has a 16-bit count, and then room for some records. Those past the count may be stale.
    """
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
    """Return each image's rows, with class ids added, from Hailo's list by class. None if it is not such a list."""
    is_array_per_class = (len(tensors) > 1 or classes == 1) and all(
        tensor.shape[1:] == (FIELDS_BY_CLASS,) or tensor.shape == (0,) for tensor in tensors
    )
    if is_array_per_class:
        images = [[tensor.reshape(-1, FIELDS_BY_CLASS) for tensor in tensors]]
    elif len(tensors) == 1 and tensors[0].size:
        images = _split_by_class(tensors[0], classes)
    else:
        return None
    if not images or not all(images):
        return None
    class_ids = [np.repeat(np.arange(len(image)), list(map(len, image))) for image in images]
    return [np.column_stack([np.concatenate(image), ids]) for image, ids in zip(images, class_ids, strict=True)]


def _split_by_class(tensor: Array, classes: int | None) -> list[list[Array]]:
    """Return the rows of each class of each image, from flat buffers or from a padded `(classes, 5, rows)` tensor."""
    if tensor.ndim in (1, 2):
        return [_from_buffer(buffer, classes) for buffer in np.atleast_2d(tensor)]
    if tensor.ndim not in (3, 4) or tensor.shape[-2] != FIELDS_BY_CLASS:
        return []
    if tensor.ndim == 3 and len(tensor) == 1 and classes != 1:  # this is the shape of a dense head with one class
        return []
    padded = tensor.reshape(-1, *tensor.shape[-3:]).swapaxes(2, 3)
    return [[rows[rows.any(1)] for rows in image] for image in padded]


def classes_in_buffer(length: int, stated_classes: int | None) -> int:
    """Return the stated number of classes, or else infer it from the length of Hailo's buffer."""
    return stated_classes or length // (1 + FIELDS_BY_CLASS * _USUAL_ROWS_PER_CLASS)


def _from_buffer(buffer: Array, classes: int | None) -> list[Array]:
    """Return each class's rows from one image's buffer, or an empty list if it is not such a buffer.

    Each class has a count and then that many rows. The buffer is long enough for the maximum count in every class.
    """
    classes = classes_in_buffer(len(buffer), classes)
    if not classes or len(buffer) % classes or len(buffer) // classes % FIELDS_BY_CLASS != 1:
        return []
    rows_by_class, offset = [], 0
    for _ in range(classes):
        count = float(buffer[offset])
        if not (count.is_integer() and 0 <= count <= len(buffer) // classes // FIELDS_BY_CLASS):
            return []
        rows_by_class.append(
            buffer[offset + 1 : offset + 1 + FIELDS_BY_CLASS * int(count)].reshape(-1, FIELDS_BY_CLASS)
        )
        offset += 1 + rows_by_class[-1].size
    return rows_by_class
