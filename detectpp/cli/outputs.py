"""Where results go, and in what form."""

import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from detectpp import checks
from detectpp.arrays import Array
from detectpp.cli import console
from detectpp.cli.options import choice, option
from detectpp.cli.pictures import Pictures
from detectpp.errors import InputError, about
from detectpp.geometry import size_text
from detectpp.io import formats, npy
from detectpp.io.colours import colour_of, style_of
from detectpp.io.files import STANDARD, Guard, Output, is_stream
from detectpp.io.photos import read_pixels
from detectpp.io.records import Record
from detectpp.models.labels import read_labels
from detectpp.timing import stage

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("table", "jsonl", "json", "npy", "csv", "coco", "yolo", "png", "jpg")
_PICTURES = ("png", "jpg")
_SUFFIXES = {
    ".jsonl": ("jsonl",),
    ".ndjson": ("jsonl",),
    ".json": ("json", "coco", "jsonl"),
    ".npy": ("npy",),
    ".csv": ("csv",),
    ".txt": ("yolo", "table"),
    ".png": ("png",),
    ".jpg": ("jpg",),
    ".jpeg": ("jpg",),
}
_FOLDER = ("png", "jpg", "yolo")

Write = Callable[[Sequence[Record]], None]


@dataclass(eq=False, repr=False)
class Outputs:
    output: Annotated[
        list[str] | None,
        option(
            "Write here, as the suffix says: .json, .jsonl, .npy, .csv, or .png or .jpg for the picture. "
            "A folder/ gets a file for each image, and - is stdout. May be repeated.",
            "--output",
            "-o",
            metavar="FILE",
            panel="Output",
        ),
    ] = None
    format: Annotated[
        str | None, choice("In place of a table, or JSON Lines in a pipe", FORMATS, "--format", panel="Output")
    ] = None
    font: Annotated[str | None, option("A font file for labels.", metavar="FILE", panel="Output")] = None

    def _targets(self) -> list[tuple[str, str]]:
        """Each output with its format. `--format` goes to those that can take it, or else to stdout."""
        chosen = self.format and checks.choice("format", self.format, FORMATS)
        kinds = [(path, _kinds(path, chosen)) for path in ([STANDARD] if self.output is None else self.output)]
        if chosen and not any(chosen in fitting for _, fitting in kinds):
            data = [at for at, (_, fitting) in enumerate(kinds) if fitting[0] not in _PICTURES]
            if len(data) == 1:
                kinds[data[0]] = kinds[data[0]][0], (chosen,)
            else:
                kinds.append((STANDARD, (chosen,)))
        return [(path, chosen if chosen and chosen in fitting else fitting[0]) for path, fitting in kinds]

    @property
    def are_pictures(self) -> bool:
        return all(kind in _PICTURES for _, kind in self._targets())

    @contextmanager
    def opened(self, guard: Guard, pictures: Pictures, live: bool) -> Iterator[Write]:
        with ExitStack() as stack:
            writers = []
            for path, kind in self._targets():
                if kind in _PICTURES and not pictures.has_pixels:
                    raise InputError(f"{path}: there is no photo to draw on; give `image`, or a folder for `images`")
                if kind in (*_PICTURES, "yolo"):
                    encode = formats.yolo_text if kind == "yolo" else self._drawn(kind)
                    writers.append(_each_image(path, kind, encode, guard, live, stack))
                else:
                    writers.append(_one_file(path, kind, pictures, guard, live, stack))

            def write(frame: Sequence[Record]) -> None:
                with stage("write"):
                    for writer in writers:
                        writer(frame)

            yield write

    def _drawn(self, kind: str) -> Callable[[Record], bytes]:
        def encode(record: Record) -> bytes:
            from detectpp.io.drawing import annotate

            if not (record.photo and record.photo.path):
                raise InputError(f"there is no photo file for {record.source}; add its folder with `images`")
            with stage("draw"):
                return _picture_bytes(
                    annotate(read_pixels(record.photo.path), record.found, self.font, record.colours), kind
                )

        return encode


def _picture_bytes(picture: "Image", kind: str) -> bytes:
    data = io.BytesIO()
    picture.info.clear()  # what was true of the photo, such as its colour profile or orientation, may not be now
    picture.save(data, "PNG" if kind == "png" else "JPEG", quality=92, subsampling=0, compress_level=3)
    return data.getvalue()


def _is_folder(path: str) -> bool:
    return path != STANDARD and (path.endswith(("/", os.sep)) or os.path.isdir(path))  # noqa: PTH112


def _kinds(path: str, chosen: str | None) -> tuple[str, ...]:
    """The formats that an output can take, its default first."""
    suffix = Path(path).suffix.lower()
    if _is_folder(path):
        return _FOLDER
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    if not chosen and not is_stream(path):
        raise InputError(f"{path}: its name says no format; end it in {', '.join(_SUFFIXES)} or /, or give `format`")
    return (chosen or ("table" if path in (STANDARD, "/dev/stdout") and sys.stdout.isatty() else "jsonl"),)


def _binary(output: Output, kind: str) -> Output:
    if kind in ("npy", *_PICTURES) and output.file.isatty():
        raise InputError(f"{kind} is binary, and {output.name} is a terminal; name a file with -o, or pipe it")
    return output


class _Table(formats.Encoder):
    def encode(self, frame: Sequence[Record]) -> bytes:
        return "".join(map(self._one, frame)).encode(errors="backslashreplace")

    def _one(self, record: Record) -> str:
        found = record.found
        space = "input pixels" if not found.image_size else "photo pixels"
        size = f" ({size_text(found.canvas)})" if found.canvas else ""
        title = f"image {record.image}" + (f", {record.source}" if record.source not in (None, STANDARD) else "")
        title += f": {len(found) or 'no'} detection{'s' * (len(found) != 1)}" + (f" in {space}{size}" if size else "")
        columns, values = [">x1", ">y1", ">x2", ">y2"], found.xyxy
        if found.obb is not None:
            columns = [">cx", ">cy", ">w", ">h", ">degrees"]
            values = np.hstack([found.obb[:, :4], np.degrees(found.obb[:, 4:])])
        rows = [
            (label, class_id, f"{score:.3f}", *(f"{value:.1f}" for value in row))
            for label, class_id, score, row in zip(found.labels, found.class_ids, found.scores, values, strict=True)
        ]
        styles = [style_of(colour_of(class_id)) for class_id in found.class_ids.tolist()]
        return console.table(["label", ">class", ">score", *columns], rows, self.is_terminal, title, styles)


def _one_file(path: str, kind: str, pictures: Pictures, guard: Guard, live: bool, stack: ExitStack) -> Write:
    encoder: formats.Encoder
    if kind == "coco":
        *spellings, with_gaps = (read_labels("", name).names for name in ("coco", "coco-darknet", "coco-91"))
        encoder = formats.Coco(pictures.album.categories, spellings, [with_gaps.index(n) for n in spellings[0]])
    else:
        encoder = {"table": _Table, "jsonl": formats.JsonLines, "json": formats.Json, "npy": formats.Npy}.get(
            kind, formats.Csv
        )()
    output = _binary(stack.enter_context(Output(path, guard, live, encoder.ending)), kind)
    encoder.is_terminal = output.file.isatty()
    output.write(encoder.opening, is_frame=False)

    @stack.push
    def leave_a_valid_file(failure: object, *_: object) -> None:
        if not failure and not output.frames and not is_stream(path):
            output.write(encoder.encode([]))

    return lambda frame: output.write(encoder.encode(frame))


def _each_image(
    path: str, kind: str, encode: Callable[[Record], bytes], guard: Guard, live: bool, stack: ExitStack
) -> Write:
    """A writer for a format with one image to a file."""
    if _is_folder(path) or "{image}" in path or "{stem}" in path:
        guard.wanted.add(path)
        return lambda frame: _to_own_files(frame, path, kind, encode, guard)
    output = _binary(stack.enter_context(Output(path, guard, live)), kind)

    @stack.push
    def refuse_nothing(failure: object, *_: object) -> None:
        if not failure and not output.frames and kind in _PICTURES and not is_stream(path):
            raise InputError(f"{path}: no image came, so there is nothing to draw")

    def write(frame: Sequence[Record]) -> None:
        for record in frame:
            if output.frames and (kind == "yolo" or not is_stream(path)):
                raise InputError(f"{output.name}: holds one image, and there are more; name a folder/ with -o")
            output.write(encode(record))

    return write


def _to_own_files(
    frame: Sequence[Record], path: str, kind: str, encode: Callable[[Record], bytes], guard: Guard
) -> None:
    for record in frame:
        stem = (record.photo and record.photo.stem) or Path(record.source or "").stem
        stem = console.plain(stem).replace("\\", "_") if stem.strip(".-") else str(record.image)
        pattern = str(Path(path, "{stem}.txt" if kind == "yolo" else f"{{stem}}.{kind}")) if _is_folder(path) else path
        pattern = pattern.replace("{image}", str(record.image))
        name = pattern.replace("{stem}", stem)
        if guard.is_taken(name):
            name = pattern.replace("{stem}", f"{stem}-{record.image}")
        data = encode(record)
        with about(name):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
        with Output(name, guard) as output:
            output.write(data)


@contextmanager
def tensor_output(path: str | None, guard: Guard, live: bool = False) -> Iterator[Callable[[Array], None]]:
    """A writer of arrays, end to end. A terminal gets a glimpse of each instead."""
    if path and Path(path).suffix.lower() in (*(set(_SUFFIXES) - {".npy"}), ".npz"):
        raise InputError(f"{path}: the result is a tensor; expected a name that ends in .npy")
    with Output(path or STANDARD, guard, live) as output:

        def write(array: Array) -> None:
            with stage("write"):
                if not output.file.isatty():
                    return output.write(*npy.encode(array))
                glimpse = np.array2string(array, precision=4, suppress_small=True, threshold=64, edgeitems=2)
                output.write(f"{glimpse}\n{array.dtype} {array.shape}; save it with -o FILE.npy, or pipe it\n".encode())

        yield write
