"""Guesses how many tensors make a frame when there is no model, from the number of photos. `fit` needs this."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from detectpp.core.array_types import Shape
from detectpp.io.files import is_live
from detectpp.io.tensors.reader import LoadedTensors
from detectpp.streams import naming
from detectpp.streams.frames import MOST_TENSORS


class Grouping(NamedTuple):
    """Tensors in the order of their frames, and the number of tensors in each frame."""

    tensors: list[LoadedTensors]
    length: int

    @property
    def frames(self) -> int:
        """Return the number of frames."""
        return len(self.tensors) // self.length


def guess_grouping(tensors: list[LoadedTensors], photos: int) -> Grouping:
    """Group single tensors by file name, or by folder, or else where their shapes start to repeat.

    Prefer a grouping with a frame for each of the `photos`, unless the tensors clearly hold more frames than that.
    """
    shapes = [tensor.arrays[0].shape for tensor in tensors]
    periods = _periods(shapes)
    groupings = [grouping for grouping in (_by_name(tensors, photos), _by_folder(tensors)) if grouping]
    groupings += [Grouping(tensors, period) for period in periods]
    # If nothing repeats, the tensors are one batch, or the frames of inputs that differ in size.
    if len(tensors) % photos == 0 and groupings[0].frames == 1 and len(periods) == 1:
        is_batch = all(len(shape) > 1 and shape[0] == photos for shape in shapes)
        if not is_batch:
            groupings.append(Grouping(tensors, len(tensors) // photos))

    several_frames = next((grouping for grouping in groupings if grouping.frames > 1), groupings[0])
    if several_frames.frames > photos and len(set(shapes)) > 1:
        return several_frames
    return next((grouping for grouping in groupings if grouping.frames == photos), several_frames)


def _periods(shapes: list[Shape]) -> list[int]:
    """Return each length after which the shapes repeat. The last is always the length of the whole list."""
    return [length for length in range(1, len(shapes) + 1) if shapes == shapes[:length] * (len(shapes) // length)]


def _by_name(tensors: list[LoadedTensors], photos: int) -> Grouping | None:
    """Return the grouping that the file names show, if they show one with a frame for each photo."""
    by_path = {tensor.path: tensor for tensor in tensors}
    if photos < 2 or len(by_path) < len(tensors) or any(map(is_live, by_path)):
        return None
    all_shapes = {tensor.arrays[0].shape for tensor in tensors}

    def is_frame(paths: Sequence[str]) -> bool:
        shapes = {by_path[path].arrays[0].shape for path in paths}
        return len(paths) * photos == len(tensors) and (len(shapes) > 1 or len(all_shapes) == 1)

    groups = naming.by_photo(list(by_path), is_frame, MOST_TENSORS)
    if not groups:
        return None
    return Grouping([by_path[path] for group in groups for path in group], len(groups[0]))


def _by_folder(tensors: list[LoadedTensors]) -> Grouping | None:
    """Return a frame for each folder, if all folders hold the same number of tensors."""
    lengths = {len(list(group)) for _, group in groupby(tensors, lambda tensor: Path(tensor.path).parent)}
    return Grouping(tensors, lengths.pop()) if len(lengths) == 1 else None
