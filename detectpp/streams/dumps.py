"""From the paths on a command line to frames."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from detectpp.core.timing import timed
from detectpp.io.files import is_live
from detectpp.io.tensors.headerless import RawForm
from detectpp.io.tensors.reader import read_bundles
from detectpp.models.candidates import CandidateModels
from detectpp.streams import naming
from detectpp.streams.frames import MOST_TENSORS, Cutter, FileFrame, frames


def read_frames(
    files: Sequence[str],
    forms: Sequence[RawForm],
    models: CandidateModels,
    count: int | None = None,
    watched: Callable[[Sequence[str]], Iterable[str]] = iter,
) -> Iterator[FileFrame]:
    """Files are grouped by their names where those show the photos, and else taken in turn.

    `count` is the caller's number of tensors in a frame. The files are read through `watched`, which may show progress.
    """
    cutter = Cutter(models, count, any(map(is_live, files)))

    def is_frame(paths: Sequence[str]) -> bool:
        bundles = list(read_bundles(paths, forms, models.is_quantised))
        return len(bundles) == len(paths) and not any(each.is_frame for each in bundles) and cutter.fits(bundles)

    has_names = not cutter.is_live and not count and not any(map(_is_frame_by_itself, files))
    if has_names and (groups := naming.by_photo(files, is_frame, MOST_TENSORS)):
        files, cutter.count = [file for group in groups for file in group], len(groups[0])
    ahead = not cutter.is_live and len(files) > MOST_TENSORS
    bundles = read_bundles(watched(files), forms, models.is_quantised, ahead)
    return frames(timed("read", bundles), cutter)


def _is_frame_by_itself(path: str) -> bool:
    return path.lower().endswith((".npz", ".safetensors")) or os.path.isdir(path)
