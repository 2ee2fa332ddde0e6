"""Defines `Record`, one image's detections, and converts records to and from JSON and `(N, 7)` arrays."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from detectpp.core import checks, geometry
from detectpp.core.array_types import Array
from detectpp.core.geometry import MAX_PIXELS, Size
from detectpp.detections import Detections
from detectpp.errors import InputError, about, naming_keys
from detectpp.io.detections import coco_results, rle
from detectpp.io.detections.json_text import numbers
from detectpp.io.files import STANDARD, open_input, size_of
from detectpp.io.media.names import Name, of_photo_text, of_source
from detectpp.io.media.photos import Photo
from detectpp.io.tensors import npy

_RECORD_KEYS = ("image", "source", "width", "height", "input_size", "resize", "resized_size", "detections")
_ROW_KEYS = ("class_id", "label", "score", "box", "keypoints", "obb", "mask")


@dataclass(frozen=True)
class Record:
    """One image's detections, with what is known about where they came from. Every output format encodes these."""

    image: int
    """The image's number in the run."""
    source: str | None
    """The name of the tensor file, or of the photo."""
    found: Detections
    """The detections."""
    photo: Photo | None = None
    names: tuple[str, ...] = ()
    """All the model's class names, where they are known."""
    other: dict[str, Any] = field(default_factory=dict)
    """Keys that another program added, which pass through; `other_rows` has each detection's."""
    other_rows: Sequence[dict[str, Any]] = ()
    is_from_rows: bool = False
    """True if it was read from an `(N, 7)` array."""
    has_ids: bool = True
    """False if only labels were stored, and the class ids were made up from them."""
    colours: Sequence[tuple[int, int, int]] = ()
    """A colour for drawing each detection, instead of its class's colour."""
    mask_codes: Sequence[dict[str, Any]] = ()
    """The masks as RLE, in place of `found.masks`, if the record was read from a file."""
    coco_id: int | str | None = None
    """The `image_id`, if this came from COCO results."""
    has_category_ids: bool = False
    """True if the class ids are the `category_id`s of COCO results, which need not start at 0 and may have gaps."""
    are_rois: bool = False
    """True if the boxes are ROIs, which have no real class or score."""
    photo_name: str | None = None
    """The photo's name, as a stored record gives it."""

    @property
    def name(self) -> Name | None:
        """Return the name by which a stored record is paired: its photo's name, or else its source."""
        if self.photo_name:
            return of_photo_text(self.photo_name)
        return of_source(self.source) if self.source and self.source != STANDARD else None

    @property
    def photo_file_name(self) -> str | None:
        """Return the name of the image's photo, such as `cam1/0.jpg`, if that is known."""
        name = (self.photo and self.photo.name) or self.photo_name
        return str(name) if name else None

    @property
    def omits_empty_images(self) -> bool:
        """Return True if it was read from a format that cannot list an image without detections."""
        return self.is_from_rows or self.coco_id is not None

    @property
    def has_masks(self) -> bool:
        """Return True if the detections have masks, as arrays or as RLE."""
        return self.found.masks is not None or bool(self.mask_codes)

    def masks(self) -> Iterable[Array]:
        """Return the masks as arrays. Those that are stored as RLE are decoded one at a time."""
        return map(rle.decode, self.mask_codes) if self.found.masks is None else self.found.masks

    def codes(self) -> list[dict[str, Any]]:
        """Return the masks as compressed RLE."""
        if self.found.masks is None:
            return list(map(rle.compressed, self.mask_codes))
        return list(map(rle.encode, self.found.masks))

    def only(self, rows: Array) -> Self:
        """Return a record with only the detections at these indices, in that order."""
        other_rows = [self.other_rows[row] for row in rows] if self.other_rows else ()
        codes = [self.mask_codes[row] for row in rows] if self.mask_codes else ()
        return replace(self, found=self.found[rows], other_rows=other_rows, mask_codes=codes)

    def emptied(self) -> Self:
        """Return the record without any detections."""
        return self.only(np.arange(0))

    def boxes_only(self) -> Self:
        """Return the record without keypoints, angles and masks."""
        return replace(self, found=replace(self.found, keypoints=None, obb=None, masks=None), mask_codes=())

    def on_photo(self, image_size: Size, input_size: Size, resize: str) -> Self:
        """Return the record mapped from input pixels to photo pixels. RLE masks are decoded one at a time."""
        codes = []
        for index, mask in enumerate(map(rle.decode, self.mask_codes)):
            masks = replace(self.found[index], masks=mask[None]).on_photo(image_size, input_size, resize).masks
            assert masks is not None
            codes.append(rle.encode(masks[0]))
        return replace(self, found=self.found.on_photo(image_size, input_size, resize), mask_codes=codes)

    def with_categories(self, categories: Mapping[int, str]) -> Self:
        """Return COCO results with their category names, and with classes numbered from 0 in order of the ids."""
        class_of = {category: class_id for class_id, category in enumerate(sorted(categories))}
        ids = self.found.class_ids.tolist()
        if unknown := set(ids) - set(class_of):
            raise InputError(f"category_id {min(unknown)} is not among the categories; decode with their `images`")
        class_ids = np.array([class_of[category] for category in ids], np.int32)
        detections = replace(self.found, class_ids=class_ids, labels=[categories[category] for category in ids])
        return replace(
            self, found=detections, names=tuple(map(categories.__getitem__, class_of)), has_category_ids=False
        )


def names_of(records: Sequence[Record]) -> list[Name] | None:
    """Return the names that tell the records apart, or None if one has no name.

    They are the photos' names. But if frames of different sources were all placed on one photo, they are the sources.
    """
    names = [name for record in records if (name := record.name)]
    if len(names) < len(records):
        return None
    sources = [of_source(record.source or "") for record in records]
    return sources if len(set(names)) == 1 < len(set(sources)) else names


def to_json(record: Record) -> dict[str, Any]:
    """Return a record as the object that the json and jsonl formats write."""
    detections = record.found
    rows = [
        {"class_id": class_id, "label": label, "score": score, "box": box}
        for class_id, label, score, box in zip(
            detections.class_ids.tolist(),
            detections.labels,
            numbers(detections.scores),
            numbers(detections.xyxy),
            strict=True,
        )
    ]
    extras = {
        key: numbers(array)
        for key, array in (("keypoints", detections.keypoints), ("obb", detections.obb))
        if array is not None
    }
    if record.has_masks:
        extras["mask"] = record.codes()
    for key, values in extras.items():
        for row, value in zip(rows, values, strict=True):
            row[key] = value
    for row, extra_keys in zip(rows, record.other_rows, strict=False):
        row |= extra_keys
    height, width = detections.image_size or (None, None)
    photo = record.photo_file_name
    return {
        "image": record.image,
        "source": record.source,
        **({"photo": photo} if photo else {}),
        "width": width,
        "height": height,
        "input_size": detections.input_size and geometry.size_text(detections.input_size),
        "resize": detections.resize,
        **({"resized_size": geometry.size_text(detections.resized_size)} if detections.resized_size else {}),
        **record.other,
        "detections": rows,
    }


def to_rows(frame: Sequence[Record]) -> Array:
    """Return a frame's detections as an `(N, 7)` array: image, class, score, x1, y1, x2, y2."""
    parts = [
        np.column_stack(
            [np.full(len(record.found), record.image), record.found.class_ids, record.found.scores, record.found.xyxy]
        )
        for record in frame
    ]
    return np.vstack([np.empty((0, 7)), *parts]).astype(np.float32)


def read_frames(path: str) -> Iterator[list[Record]]:
    """Yield the records of a file as they arrive: a list for each array, or a list of one for each JSON record.

    Masks stay encoded as RLE.
    """
    for item in read_stored(path):
        if not isinstance(item, list):
            raise InputError(f"{path}: has shape {item.shape}; expected (N, 7): image, class, score, x1, y1, x2, y2")
        yield item


def read_stored(path: str) -> Iterator[list[Record] | Array]:
    """Yield what `read_frames` does, but yield an array that is not `(N, 7)` unchanged, since it may hold ROIs."""
    is_empty = True
    with open_input(path) as file:
        for item in _stored_arrays(file) if file.peek(1)[:1] == npy.MAGIC[:1] else _stored_json(file):
            is_empty = False
            yield item
        if is_empty:
            raise InputError("is empty; expected detections, so check the command that wrote it")


def _stored_arrays(file: io.BufferedReader) -> Iterator[list[Record] | Array]:
    number = 0
    for array in npy.read_arrays(file, size_of(file)):
        frame = _from_rows(array, number) if array.shape[1:] == (7,) else array
        number = frame[-1].image + 1 if isinstance(frame, list) else number
        yield frame


def _stored_json(file: io.BufferedReader) -> Iterator[list[Record]]:
    """Yield each record of JSON, JSON Lines or COCO results, in a list of its own."""
    number = 0
    classes: dict[str, int] = {}
    for line, value, spans_lines in _json_values(file):
        if coco_results.are_results(value):
            yield from ([record] for record in _from_coco(value))
            continue
        are_records = isinstance(value, list) and all(
            isinstance(member, dict) and "detections" in member for member in value
        )
        # `[]` on one line is an image without detections. Over several lines, it is an array without records.
        for item in value if are_records and (value or spans_lines) else [value]:
            with about(f"line {line}, record {number}"):
                record = _from_json({"detections": item} if isinstance(item, list) else item, number, classes)
            number += 1
            yield [record]


def _from_coco(results: list[Any]) -> Iterator[Record]:
    """Yield a record for each `image_id`, sorted by id. A numeric id is also used as the image's number."""
    images = coco_results.rows_by_image(results)
    for number, image_id in enumerate(sorted(images, key=lambda key: (isinstance(key, str), key))):
        with about(f"image_id {image_id}"):
            record = _from_json({"detections": images.pop(image_id)}, number, {})
        image = image_id if isinstance(image_id, int) else number
        record = record.only(np.argsort(-record.found.scores, kind="stable"))
        yield replace(record, image=image, source=str(image_id), coco_id=image_id, has_category_ids=True)


def _json_values(file: io.BufferedReader) -> Iterator[tuple[int, Any, bool]]:
    """Yield each top-level JSON value, with its first line number, and True if it spans several lines."""
    lines: list[str] = []
    first = 1
    for number, line in enumerate(chain((line.decode("utf-8-sig") for line in file), [""]), 1):
        if lines or line.strip():
            first = first if lines else number
            lines.append(line)
        if not lines or (len(lines) > 1 and line[:1] not in "]}"):
            continue
        text = "".join(lines)
        try:
            value = json.loads(text)
        except json.JSONDecodeError as error:
            if line and error.pos >= len(text.rstrip()):
                continue
            place = f"line {first + error.lineno - 1}"
            raise InputError(f"{place} is not JSON ({error.msg}); expected jsonl, json or npy detections") from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"line {first} is not JSON that can be read; expected detections") from error
        yield first, value, len(lines) > 1
        lines = []


def _from_rows(array: Array, number: int) -> list[Record]:
    """Return a record for each image in an `(N, 7)` array. An empty array is one image, with this `number`."""
    array = array.astype(np.float32)
    if not ((array[:, :2] >= 0) & (array[:, :2] <= checks.MAX_WHOLE) & (array[:, :2] == np.rint(array[:, :2]))).all():
        raise InputError("the first two columns are not whole numbers; expected image, class, score, x1, y1, x2, y2")
    records = []
    for image in np.unique(array[:, 0]) if len(array) else [number]:
        rows = array[array[:, 0] == image]
        ids = rows[:, 1].astype(np.int32)
        detections = Detections(rows[:, 3:], rows[:, 2], ids, ids.astype(str).tolist())
        records.append(Record(int(image), None, detections, is_from_rows=True))
    return records


def _from_json(record: Any, number: int, classes: dict[str, int]) -> Record:
    """Check a parsed JSON record, and return it as a `Record`. `number` is used if it has no "image"."""
    rows = record.get("detections") if isinstance(record, dict) else None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError('has no list of "detections"; expected records as `detectpp decode` writes them')
    with naming_keys(quote='"'):
        detections = _detections(record, rows, classes)
        codes = _mask_codes(rows) if any("mask" in row for row in rows) else ()
        image = checks.whole("image", record.get("image", number), 0, 2**53)
    source, other = record.get("source"), {key: value for key, value in record.items() if key not in _RECORD_KEYS}
    photo_name = other.pop("photo") if isinstance(other.get("photo"), str) else None
    return Record(
        image,
        None if source is None else str(source),
        detections,
        mask_codes=codes,
        has_ids=all("class_id" in row or "label" not in row for row in rows),
        photo_name=photo_name,
        other=other,
        other_rows=[{key: value for key, value in row.items() if key not in _ROW_KEYS} for row in rows],
    )


def _detections(record: dict[str, Any], rows: list[dict[str, Any]], classes: dict[str, int]) -> Detections:
    """Return the detections of a JSON record.

    If they have no class ids, each new label gets the next id, which `classes` remembers for later records.
    """

    def column(key: str, expected: str, *shape: int) -> Array:
        try:
            values = np.array([row[key] for row in rows], np.float32)
            if rows and (values.ndim != len(shape) + 1 or values.shape[-1:][: len(shape)] != shape[-1:]):
                raise ValueError
            return values.reshape(len(rows), *shape)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f'each detection needs a "{key}" of {expected}') from error

    def has(key: str) -> bool:
        return any(key in row for row in rows)

    sides = record.get("height"), record.get("width")
    image_size = None if sides == (None, None) else (checks.whole("height", sides[0]), checks.whole("width", sides[1]))
    xyxy, scores = column("box", "x1, y1, x2 and y2", 4), column("score", "one number")
    has_ids = has("class_id")
    labels = [str(row.get("label") or row.get("class_id", 0)) for row in rows]
    ids = [
        checks.index("class_id", row.get("class_id")) if has_ids else classes.setdefault(label, len(classes))
        for row, label in zip(rows, labels, strict=True)
    ]
    return Detections(
        xyxy,
        scores,
        np.array(ids, np.int32),
        labels,
        keypoints=_keypoints(rows) if has("keypoints") else None,
        obb=column("obb", "cx, cy, w, h and radians", 5) if has("obb") else None,
        image_size=image_size,
        input_size=checks.size("input_size", record["input_size"]) if record.get("input_size") else None,
        resize=checks.choice("resize", record["resize"], geometry.RESIZES) if record.get("resize") else None,
        resized_size=checks.size("resized_size", record["resized_size"]) if record.get("resized_size") else None,
    )


def _keypoints(rows: list[dict[str, Any]]) -> Array:
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        points = np.array([row["keypoints"] for row in rows], np.float32)
        if points.ndim == 3 and points.shape[2] in (2, 3):
            return points
    raise InputError('each detection needs the same number of "keypoints": rows of x, y and any visibility')


def _mask_codes(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Check and return each detection's RLE mask."""
    try:
        size: Size = checks.size("size", rows[0]["mask"]["size"])
        if size[0] * size[1] > MAX_PIXELS:
            raise InputError(f"a mask of {geometry.size_text(size)} is past the limit of {MAX_PIXELS:,} pixels")
        for code in (row["mask"] for row in rows):
            if not isinstance(code["counts"], str) and not all(isinstance(run, int) for run in code["counts"]):
                raise TypeError
            if tuple(code["size"]) != size:
                raise InputError("the masks differ in size; expected COCO RLE, of one size in a record")
            rle.bounds(code)  # raises InputError if it is damaged
    except (KeyError, TypeError) as error:
        raise InputError('each detection needs a "mask" in COCO RLE, with "size" and "counts"') from error
    return [{"size": list(size), "counts": row["mask"]["counts"]} for row in rows]
