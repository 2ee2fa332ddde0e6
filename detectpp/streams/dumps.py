"""Reads frames from the paths on a command line."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from detectpp.core.timing import timed
from detectpp.io.files import is_live
from detectpp.io.tensors.headerless import RawForm
from detectpp.io.tensors.reader import read_bundles
from detectpp.models.candidates import CandidateModels
from detectpp.streams import naming
from detectpp.streams.frames import MOST_TENSORS, FileFrame, cut_frames
from detectpp.streams.length_from_model import FrameLengthFinder


def read_frames(
    files: Sequence[str],
    forms: Sequence[RawForm],
    models: CandidateModels,
    count: int | None = None,
    watched: Callable[[Sequence[str]], Iterable[str]] = iter,
) -> Iterator[FileFrame]:
    """Return an iterator over the frames. Files are grouped by photo if their names show that, or else in order.

    `count` is the number of tensors in a frame, if the user gave it. The files are read through `watched`, which may
    show progress.
    """
    finder = FrameLengthFinder(models, any(map(is_live, files)))

    def is_frame(paths: Sequence[str]) -> bool:
        tensors = list(read_bundles(paths, forms, models.is_quantised))
        return len(tensors) == len(paths) and not any(item.is_frame for item in tensors) and finder.fits(tensors)

    can_use_names = not finder.is_live and not count and not any(map(_is_frame_by_itself, files))
    if can_use_names and (groups := naming.by_photo(files, is_frame, MOST_TENSORS)):
        files, count = [file for group in groups for file in group], len(groups[0])
    loaded = timed("read", read_bundles(watched(files), forms, models.is_quantised))
    return cut_frames(loaded, count) if count else finder.frames(loaded)


def read_frames_without_model(
    files: Sequence[str], forms: Sequence[RawForm], count: int | None, photos: int
) -> list[FileFrame]:
    """Read all frames of an unknown model, of which there should be one for each of the `photos`.

    `count` is the number of tensors in a frame, if the user gave it.
    """
    from detectpp.streams.length_from_count import guess_grouping  # imported late, because only `fit` needs it

    loaded = list(read_bundles(files, forms))
    single_tensors = [item for item in loaded if not item.is_frame]
    if single_tensors and not count:
        archives = len(loaded) - len(single_tensors)
        grouping = guess_grouping(single_tensors, max(photos - archives, 1))
        in_order, count = iter(grouping.tensors), grouping.length
        loaded = [item if item.is_frame else next(in_order) for item in loaded]
    return list(cut_frames(loaded, count or 1))


def _is_frame_by_itself(path: str) -> bool:
    return path.lower().endswith((".npz", ".safetensors")) or os.path.isdir(path)
