"""Sends each frame's result to all the outputs of a run."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.timing import stage
from detectpp.errors import DetectppError, InputError
from detectpp.io.detections.formats import Encoder
from detectpp.io.detections.records import Record
from detectpp.io.files import STANDARD, Guard, Output, is_stream
from detectpp.io.tensors import npy
from detectpp.outputs import routing
from detectpp.outputs.formats import FORMATS, known_suffixes, usual_suffix
from detectpp.outputs.image_files import FileForEachImage, LabelFiles, PictureFiles, check_labels_kept
from detectpp.outputs.pictures import Picture
from detectpp.outputs.routing import Target

Write: TypeAlias = Callable[[Sequence[Record]], None]

_MAX_THREADS = 8
_NO_FRAME = "the input is empty, so nothing was written; check the command that feeds it"


class _Writer(Protocol):
    """One open output. It writes in two steps, so that a frame can go to all outputs or to none."""

    def prepare(self, frame: Sequence[Record]) -> None:
        """Encode a frame, or raise InputError if the format cannot hold it. Write nothing yet."""

    def commit(self) -> None:
        """Write the frame that was prepared."""


@contextmanager
def detection_output(
    targets: Sequence[Target], encoder_for: Callable[[str], Encoder], guard: Guard, live: bool
) -> Iterator[Write]:
    """Yield a function that writes one frame's records to every target. Raise InputError if no frame is written."""
    frames = 0
    with ExitStack() as stack:
        encoders = [encoder_for(target.format) for target in targets]
        writers = [
            _open(target, encoder, guard, live, stack) for target, encoder in zip(targets, encoders, strict=True)
        ]

        def write(frame: Sequence[Record]) -> None:
            nonlocal frames
            with stage("write"):
                # A frame that one format refuses goes to no output, so that they all end at the same frame.
                for writer in writers:
                    writer.prepare(frame)
                for writer in writers:
                    writer.commit()
            frames += 1

        pictures = [encoder for encoder in encoders if isinstance(encoder, Picture)]
        with _drawing_ahead(pictures, write) if pictures and not live else nullcontext(write) as outer_write:
            yield outer_write
        if writers and not frames:
            raise InputError(_NO_FRAME)


@contextmanager
def _drawing_ahead(pictures: Sequence[Picture], write: Write) -> Iterator[Write]:
    """Yield a function that starts drawing a frame on another core. Frames are still written whole, and in order."""
    from concurrent.futures import ThreadPoolExecutor

    count = min((os.cpu_count() or 1) + 1, _MAX_THREADS)  # one more, to use a core whose thread waits for the GIL
    waiting: deque[Sequence[Record]] = deque()

    def write_oldest(max_waiting: int) -> None:
        try:
            while len(waiting) > max_waiting:
                write(waiting.popleft())
        except BaseException:
            waiting.clear()  # nothing may follow a frame that failed
            raise

    def start(frame: Sequence[Record]) -> None:
        for picture in pictures:
            picture.start(frame, threads)
        waiting.append(frame)
        if len(waiting) > 2 * _MAX_THREADS:  # writing several at once saves switches between the threads
            write_oldest(_MAX_THREADS)

    # Reading a photo changes the filters of warnings, which threads share. This restores them afterwards.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(count) as threads:
        try:
            yield start
        except DetectppError:
            write_oldest(0)  # the frames before the one that failed
            raise
        write_oldest(0)


@contextmanager
def tensor_output(path: str | None, guard: Guard, live: bool = False) -> Iterator[Callable[[Array], None]]:
    """Yield a function that writes arrays one after another.

    A terminal gets a short preview of each array instead. Raise InputError if no array is written.
    """
    if path and Path(path).suffix.lower() in (*(set(known_suffixes()) - {".npy"}), ".npz"):
        raise InputError(f"{path}: the result is a tensor; expected a name that ends in .npy")
    with Output(path or STANDARD, guard, live) as output:

        def write(array: Array) -> None:
            with stage("write"):
                if not output.file.isatty():
                    return output.write(*npy.encode(array))
                preview = np.array2string(array, precision=4, suppress_small=True, threshold=64, edgeitems=2)
                output.write(f"{preview}\n{array.dtype} {array.shape}; save it with -o FILE.npy, or pipe it\n".encode())

        yield write
        if not output.frames:
            raise InputError(_NO_FRAME)


def _open(target: Target, encoder: Encoder, guard: Guard, live: bool, stack: ExitStack) -> _Writer:
    """Open the right kind of writer for a target. `stack` closes it."""
    path, format = target
    holds_one_image = FORMATS[format].file_per_image
    if holds_one_image and (routing.is_folder(path) or "{image}" in path or "{stem}" in path):
        return stack.enter_context(_file_for_each_image(target, encoder, guard, live))
    output = stack.enter_context(Output(path, guard, live))
    encoder.is_terminal = output.file.isatty()
    if encoder.is_terminal and FORMATS[format].is_binary:
        raise InputError(f"{format} is binary, and {output.name} is a terminal; name a file with -o, or pipe it")
    if FORMATS[format].is_picture and is_stream(path):  # pictures can follow each other down a pipe
        holds_one_image = False
    check = partial(check_labels_kept, path, guard=guard) if FORMATS[format].holds_labels else None
    return _OneFile(output, encoder, holds_one_image, check)


def _file_for_each_image(target: Target, encoder: Encoder, guard: Guard, live: bool) -> FileForEachImage:
    """Return a writer for a folder, or for a name that has `{stem}` or `{image}` in it."""
    path, format = target
    is_folder = routing.is_folder(path)
    pattern = str(Path(path, "{stem}" + usual_suffix(format))) if is_folder else path
    if not FORMATS[format].holds_labels:
        return PictureFiles(pattern, encoder, guard)
    from detectpp.io.detections.data_yaml import DataYaml

    description = DataYaml(path, guard) if is_folder and FORMATS[format].has_data_yaml else None
    return LabelFiles(pattern, encoder, guard, live, description)


class _OneFile:
    """Writes all frames to one file or pipe. `check` may refuse the encoded bytes before they are written."""

    def __init__(
        self, output: Output, encoder: Encoder, holds_one_image: bool, check: Callable[[bytes], None] | None
    ) -> None:
        self._output, self._encoder, self._holds_one_image = output, encoder, holds_one_image
        self._check, self._data = check, b""

    def prepare(self, frame: Sequence[Record]) -> None:
        if self._holds_one_image and self._output.frames + len(frame) > 1:
            self._output.abandon()
            raise InputError(f"{self._output.name}: holds one image, and there are more; name a folder/ with -o")
        self._data = self._encoder.encode(frame)
        if self._check:
            self._check(self._data)

    def commit(self) -> None:
        opening = b"" if self._output.frames else self._encoder.opening
        self._output.write(opening, self._data, ending=self._encoder.ending)
