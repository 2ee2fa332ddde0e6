"""Frames from the files of a model that nothing describes yet, so that no preset can say where a frame ends."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from detectpp.errors import InputError
from detectpp.io.files import is_live
from detectpp.io.tensors.headerless import RawForm
from detectpp.io.tensors.reader import LoadedTensors, read_bundles
from detectpp.streams import naming
from detectpp.streams.frames import MOST_TENSORS, FileFrame, joined


def read_frames(files: Sequence[str], forms: Sequence[RawForm], count: int | None, records: int) -> list[FileFrame]:
    """An archive or a folder is a frame. Other arrays are grouped by the caller's `count`, or by folder, or by name, or
    else where their shapes start to repeat. `records` is the number of photos in the answer."""
    bundles = list(read_bundles(files, forms))
    loose = [bundle for bundle in bundles if not bundle.is_frame]
    groups = [[bundle] for bundle in bundles if bundle.is_frame]
    if count and len(loose) % count:
        raise InputError(f"{len(loose)} tensors do not make frames of {count}; check `tensors_per_frame`")
    if loose:
        groups += _in_turn(loose, count) if count else _grouped(loose, max(records - len(groups), 1))
    places = {id(bundle): at for at, bundle in enumerate(bundles)}
    return [joined(group) for group in sorted(groups, key=lambda group: places[id(group[0])])]


def _in_turn(bundles: list[LoadedTensors], count: int) -> list[list[LoadedTensors]]:
    return [bundles[at : at + count] for at in range(0, len(bundles), count)]


def _grouped(bundles: list[LoadedTensors], records: int) -> list[list[LoadedTensors]]:
    shapes, by_path = [bundle.arrays[0].shape for bundle in bundles], {bundle.path: bundle for bundle in bundles}
    ways = [[list(group) for _, group in groupby(bundles, lambda bundle: Path(bundle.path).parent)]]
    if len(by_path) == len(bundles) and not any(map(is_live, by_path)):

        def is_frame(paths: Sequence[str]) -> bool:
            own = [by_path[path].arrays[0].shape for path in paths]
            return len(paths) * records == len(bundles) and (len(set(own)) > 1 or len(set(shapes)) == 1)

        if records > 1 and (groups := naming.by_photo(list(by_path), is_frame, MOST_TENSORS)):
            ways.insert(0, [[by_path[path] for path in group] for group in groups])
    periods = [count for count in range(1, len(shapes) + 1) if shapes == shapes[:count] * (len(shapes) // count)]
    ways += [_in_turn(bundles, count) for count in periods]
    ways = [way for way in ways if len(set(map(len, way))) == 1]
    if len(bundles) % records == 0 and len(ways[0]) == 1 == len(periods):  # a batch, or inputs of several sizes
        is_batch = all(shape[:1] == (records,) and len(shape) > 1 for shape in shapes)
        ways += [] if is_batch else [_in_turn(bundles, len(bundles) // records)]
    exact = [way for way in ways if len(way) == records]
    several = [way for way in ways if len(way) > 1]
    has_spare_frames = several and len(several[0]) > records and len(set(shapes)) > 1
    return (several if has_spare_frames else exact or several or ways)[0]
