"""Cuts a stream of tensors into frames. `length_from_model` and `length_from_count` find the length of a frame."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from detectpp.core import arrays
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.errors import InputError, about
from detectpp.io.files import name_of
from detectpp.io.tensors.reader import LoadedTensors

MOST_TENSORS = 25
"""The most tensors that a frame is expected to have: five for each of five grids."""


class FileFrame(NamedTuple):
    """A frame, and the paths of the files that it was read from."""

    frame: Frame
    paths: list[str]


def join_tensors(loaded: Sequence[LoadedTensors]) -> FileFrame:
    """Return one frame that holds all these tensors."""
    if len(loaded) == 1 and len(loaded[0].arrays) == 1:  # a fast path for the usual frame
        (array,), names, path, _, is_headerless = loaded[0]
        with about(name_of(path)):
            tensor = arrays.stored("a tensor", array)
        return FileFrame(Frame([tensor], names, name_of(path), is_headerless, (), [array.dtype]), [path])
    paths = [item.path for item in loaded]
    file_names = list(dict.fromkeys(map(name_of, paths)))
    file_names[1:] = [Path(name).name for name in file_names[1:]]
    source = ", ".join(file_names) if len(file_names) < 4 else f"{file_names[0]} and {len(file_names) - 1} more"
    with about(source):
        tensors = [arrays.stored("a tensor", array) for item in loaded for array in item.arrays]
    names = [name for item in loaded for name in item.names]
    types = [array.dtype for item in loaded for array in item.arrays]
    return FileFrame(Frame(tensors, names, source, any(item.is_headerless for item in loaded), (), types), paths)


def cut_frames(loaded: Iterable[LoadedTensors], count: int) -> Iterator[FileFrame]:
    """Yield a frame for each archive or folder, and for every `count` single tensors, as soon as it is complete."""
    pending: list[LoadedTensors] = []
    for item in loaded:
        if item.is_frame:
            _check_none_left(pending, count)
            yield join_tensors([item])
            continue
        pending.append(item)
        if len(pending) == count:
            yield join_tensors(pending)
            pending = []
    _check_none_left(pending, count)


def _check_none_left(pending: Sequence[LoadedTensors], count: int) -> None:
    """Raise `InputError` if some tensors are left that do not make a whole frame."""
    if pending:
        frame = join_tensors(pending).frame
        raise InputError(
            f"{frame.source}: the last frame ends after {shapes_text(frame.shapes)}, with {len(pending)} of its "
            f"{count} tensors; check that none is missing or spare, or give `tensors_per_frame`"
        )
