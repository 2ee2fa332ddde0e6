"""Cutting a stream of arrays into frames, without waiting for more than a frame needs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from detectpp.core import arrays
from detectpp.decoding import pinned
from detectpp.decoding.bind import bind
from detectpp.decoding.binding import Binding
from detectpp.decoding.declared import is_declared
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.decoding.unpack import unpack
from detectpp.errors import InputError, about
from detectpp.io.files import name_of
from detectpp.io.tensors.reader import LoadedTensors
from detectpp.models.candidates import CandidateModels, presets_with
from detectpp.models.spec import Arrangement

MOST_TENSORS = 25
"""In a frame: five tensors for each of five grids."""


class FileFrame(NamedTuple):
    frame: Frame
    paths: list[str]


def joined(bundles: Sequence[LoadedTensors]) -> FileFrame:
    if len(bundles) == 1 and len(bundles[0].arrays) == 1:  # the usual frame, which is worth a short cut
        (array,), names, path, _, is_headerless = bundles[0]
        with about(name_of(path)):
            tensor = arrays.stored("a tensor", array)
        return FileFrame(Frame([tensor], names, name_of(path), is_headerless, (), [array.dtype]), [path])
    paths = [bundle.path for bundle in bundles]
    shown = list(dict.fromkeys(map(name_of, paths)))
    shown[1:] = [Path(name).name for name in shown[1:]]
    source = ", ".join(shown) if len(shown) < 4 else f"{shown[0]} and {len(shown) - 1} more"
    with about(source):
        tensors = [arrays.stored("a tensor", array) for bundle in bundles for array in bundle.arrays]
    names = [name for bundle in bundles for name in bundle.names]
    types = [array.dtype for bundle in bundles for array in bundle.arrays]
    return FileFrame(Frame(tensors, names, source, any(each.is_headerless for each in bundles), (), types), paths)


def frames(bundles: Iterable[LoadedTensors], cutter: "Cutter") -> Iterator[FileFrame]:
    """An archive is a frame. Other arrays make frames that are all as long as the first."""
    held: list[LoadedTensors] = []
    count = cutter.count
    try:
        for bundle in bundles:
            if bundle.is_frame:
                waiting, held = held, []
                yield from _rest(waiting, count or cutter.at_the_end(waiting))
                count = count or len(waiting) or None
                yield joined([bundle])
                continue
            held.append(bundle)
            count = count or cutter.so_far(held)
            while count and len(held) >= count:
                yield joined(held[:count])
                held = held[count:]
    except InputError:
        if held and not count and cutter.is_whole(held):  # a damaged file costs no frame before it
            yield joined(held)
        raise
    yield from _rest(held, count or cutter.at_the_end(held))


def _rest(held: list[LoadedTensors], count: int) -> Iterator[FileFrame]:
    while held and len(held) >= count:
        yield joined(held[:count])
        held = held[count:]
    if held:
        frame = joined(held).frame
        raise InputError(
            f"{frame.source}: the last frame ends after {shapes_text(frame.shapes)}, with {len(held)} of its {count} "
            "tensors; check that none is missing or spare, or give `tensors_per_frame`"
        )


class Cutter:
    """Finds how many tensors make the first frame, unless the caller gave that `count`."""

    def __init__(self, models: CandidateModels, count: int | None, is_live: bool) -> None:
        self.models, self.count, self.is_live = models, count, is_live

    def so_far(self, held: Sequence[LoadedTensors]) -> int | None:
        """None if it is too soon to say. Files can be read on, so only a pipe's frame ends before its shapes recur."""
        if pinned_to := self.models.specs[0].pinned:
            return len(pinned_to.tensors)
        shapes, count = [bundle.arrays[0].shape for bundle in held], len(held)
        if is_declared(joined(held).frame, self.models.file) or (self.is_live and self.is_whole(held)):
            return count
        if count > 1 and shapes[-1] == shapes[0] and self.fits(held[:-1]) and not self.fits(held):
            return count - 1
        half = count // 2
        if (
            self.is_live
            and count % 2 == 0
            and not self.fits(held)
            and self.fits(held[:half])
            and self.fits(held[half:])
        ):
            return half  # inputs of two sizes
        return self.at_the_end(held) if count > MOST_TENSORS else None

    def at_the_end(self, held: Sequence[LoadedTensors]) -> int:
        """The longest start that is a frame, and is followed by another. If there is none, the decoder will say why."""
        if len(held) < 2:
            return 1
        for count in range(len(held), 0, -1):
            rest = held[count : 2 * count]
            is_followed = not rest or self.fits(rest) or (len(rest) < count and len(held) > MOST_TENSORS)
            if is_followed and self.fits(held[:count]):
                return count
        if self.models.is_named and held[0].path == held[1].path and self.is_whole(held[:1]):
            return 1  # a saved stream, which goes wrong after its first frame
        shapes = [bundle.arrays[0].shape for bundle in held]
        return shapes.index(shapes[0], 1) if len(held) > MOST_TENSORS and shapes[0] in shapes[1:] else len(held)

    def fits(self, held: Sequence[LoadedTensors]) -> bool:
        spec, frame = self.models.specs[0], joined(held).frame
        return pinned.fits(spec, frame) if spec.pinned else any(self._bindings(frame)) and not self._starts_whole(held)

    def _starts_whole(self, held: Sequence[LoadedTensors]) -> bool:
        """Return whether the first tensor alone has the rows of all its grids, and others differ only in their count.

        A dynamic export's frames are like that, and could pass for the levels of one frame.
        """
        shapes = [bundle.arrays[0].shape for bundle in held]
        if len(set(map(len, shapes))) > 1 or sum(len(set(sides)) > 1 for sides in zip(*shapes, strict=True)) != 1:
            return False
        if not self.fits(held[:1]):
            return False
        from detectpp.diagnosis import verdict

        chosen = verdict.examine(joined(held[:1]).frame, self.models).chosen
        return bool(chosen and chosen.grid and len(chosen.grid.pyramid.levels) > 1)

    def _bindings(self, frame: Frame) -> Iterator[Binding]:
        """Two files of one shape are two frames, even for a model whose rows may have a twin."""
        is_named, ignored = self.models.is_named, self.models.specs[0].stored.ignore
        if ignored and not frame.places_of(ignored):  # which may yet come
            return
        for spec in self.models.specs if is_named else presets_with(self.models.options):
            for export in self.models.exports_of(spec) if is_named else spec.exports:
                ready = None if export.by_class and frame.tensors[1:] else unpack(spec, export, frame)
                with suppress(InputError):
                    for binding in bind(spec, export, ready) if ready else ():
                        if not binding.has_twin and (binding.prototypes or not spec.masks) and self._is_likely(binding):
                            yield binding

    def _is_likely(self, binding: Binding) -> bool:
        """Tensors of one shape are more often frames than the parts of one, unless the values show the opposite."""
        shapes = binding.frame.shapes
        if len(shapes) < 2 or len(set(shapes)) > 1:
            return True
        from detectpp.diagnosis import verdict  # which a pinned model never needs

        first = binding.frame._replace(tensors=binding.frame.tensors[:1], names=())
        return verdict.is_likely(binding) and not any(map(verdict.is_likely, self._bindings(first)))

    def is_whole(self, held: Sequence[LoadedTensors]) -> bool:
        """Whether nothing can follow: the model has no longer form, or these tensors are usually all."""
        frame, others = joined(held).frame, not self.models.is_named
        if len(held) > 1 and others:
            return False
        bindings = list(self._bindings(frame))
        for binding in bindings:
            alike = [export for export in binding.spec.exports if export.arrangement == binding.export.arrangement]
            longest = max((len(layout) for export in alike for layout in export.tensors), default=0)
            is_longest = len(binding.export.tensors[0]) == longest and len(binding.field_groups) >= longest
            is_usual = len(binding.field_groups) == 1 and binding.widths.classes == binding.spec.usual_classes
            is_rows = binding.export.arrangement in (Arrangement.ROWS, Arrangement.LIST)
            if not binding.rarity and (is_usual or (is_longest and not others)) and (is_rows or not others):
                return True
        if not bindings or len(bindings[0].parts) > 1:
            return False
        from detectpp.diagnosis import verdict

        return verdict.examine(frame, self.models).is_proved
