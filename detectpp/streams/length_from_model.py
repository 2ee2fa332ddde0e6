"""Finds how many tensors make a frame, from the forms of output that the candidate models accept."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from detectpp.decoding import pinned
from detectpp.decoding.bind import bind
from detectpp.decoding.binding import Binding
from detectpp.decoding.declared import is_declared
from detectpp.decoding.frame import Frame
from detectpp.decoding.unpack import unpack
from detectpp.errors import InputError
from detectpp.io.tensors.reader import LoadedTensors
from detectpp.models.candidates import CandidateModels, presets_with
from detectpp.models.spec import Arrangement
from detectpp.streams.frames import MOST_TENSORS, FileFrame, cut_frames, join_tensors


class FrameLengthFinder:
    """A finder of the number of tensors in a stream's first frame. `is_live` is True for a pipe."""

    def __init__(self, models: CandidateModels, is_live: bool) -> None:
        self.models, self.is_live = models, is_live

    def frames(self, loaded: Iterable[LoadedTensors]) -> Iterator[FileFrame]:
        """Yield the frames. Read only as far as is needed to find the first one's length, and use that for the rest."""
        remaining = iter(loaded)
        pending: list[LoadedTensors] = []
        count, archive = None, None
        try:
            for item in remaining:
                if not item.is_frame:
                    pending.append(item)
                    if count := self._length_so_far(pending):
                        break
                elif pending:
                    archive = item
                    break
                else:
                    yield join_tensors([item])
        except InputError:
            if pending and self._is_complete(pending):  # a damaged file must not lose the frame before it
                yield join_tensors(pending)
            raise
        if count:
            yield from cut_frames(chain(pending, remaining), count)
            return
        count = self._length_at_end(pending)
        yield from cut_frames(pending, count)
        if archive:
            yield from cut_frames(chain([archive], remaining), count)

    def _length_so_far(self, tensors: Sequence[LoadedTensors]) -> int | None:
        """Return the frame's length, or None if more tensors must be read first.

        Waiting costs nothing with files, so their frame ends only when its shapes repeat. A pipe's frame may end
        sooner.
        """
        if pinned_frame := self.models.specs[0].pinned:
            return len(pinned_frame.tensors)
        shapes, count = [tensor.arrays[0].shape for tensor in tensors], len(tensors)
        if is_declared(join_tensors(tensors).frame, self.models.file) or (self.is_live and self._is_complete(tensors)):
            return count
        if count > 1 and shapes[-1] == shapes[0] and self.fits(tensors[:-1]) and not self.fits(tensors):
            return count - 1
        if self.is_live and self._are_two_frames(tensors):
            return count // 2
        return self._length_at_end(tensors) if count > MOST_TENSORS else None

    def _are_two_frames(self, tensors: Sequence[LoadedTensors]) -> bool:
        """Return True if each half is a frame and the whole is not, as happens with inputs of two sizes."""
        half, is_odd = divmod(len(tensors), 2)
        return not is_odd and not self.fits(tensors) and self.fits(tensors[:half]) and self.fits(tensors[half:])

    def _length_at_end(self, tensors: Sequence[LoadedTensors]) -> int:
        """Return the length of the longest prefix that is a frame, and is followed by another or by nothing.

        If there is no such prefix, return a guess. The decoder then explains why that frame does not fit.
        """
        if len(tensors) < 2:
            return 1
        for count in range(len(tensors), 0, -1):
            rest = tensors[count : 2 * count]
            is_followed = not rest or self.fits(rest) or (len(rest) < count and len(tensors) > MOST_TENSORS)
            if is_followed and self.fits(tensors[:count]):
                return count
        if self.models.is_named and tensors[0].path == tensors[1].path and self._is_complete(tensors[:1]):
            return 1  # a saved stream that is invalid after its first frame
        shapes = [tensor.arrays[0].shape for tensor in tensors]
        return shapes.index(shapes[0], 1) if len(tensors) > MOST_TENSORS and shapes[0] in shapes[1:] else len(tensors)

    def fits(self, tensors: Sequence[LoadedTensors]) -> bool:
        """Return True if the tensors could be one frame of a candidate model."""
        spec, frame = self.models.specs[0], join_tensors(tensors).frame
        if spec.pinned:
            return pinned.fits(spec, frame)
        return any(self._bindings(frame)) and not self._first_has_all_grids(tensors)

    def _first_has_all_grids(self, tensors: Sequence[LoadedTensors]) -> bool:
        """Return True if the first tensor has the rows of all grids, and the others differ only in row count.

        The frames of a dynamic export look like this, and could be mistaken for the levels of one frame.
        """
        shapes = [tensor.arrays[0].shape for tensor in tensors]
        if len(set(map(len, shapes))) > 1 or sum(len(set(sides)) > 1 for sides in zip(*shapes, strict=True)) != 1:
            return False
        if not self.fits(tensors[:1]):
            return False
        from detectpp.diagnosis import verdict

        chosen = verdict.examine(join_tensors(tensors[:1]).frame, self.models).chosen
        return bool(chosen and chosen.grid and len(chosen.grid.pyramid.levels) > 1)

    def _bindings(self, frame: Frame) -> Iterator[Binding]:
        """Yield the plausible bindings of the frame to the candidate models.

        Two files of one shape count as two frames, even for a model that may output two copies of its rows.
        """
        is_named, ignored = self.models.is_named, self.models.specs[0].stored.ignore
        if ignored and not frame.places_of(ignored):  # the ignored tensors may still follow
            return
        for spec in self.models.specs if is_named else presets_with(self.models.options):
            for export in self.models.exports_of(spec) if is_named else spec.exports:
                unpacked = None if export.by_class and frame.tensors[1:] else unpack(spec, export, frame)
                if not unpacked:
                    continue
                with suppress(InputError):
                    for binding in bind(spec, export, unpacked):
                        if not binding.has_twin and (binding.prototypes or not spec.masks) and self._is_likely(binding):
                            yield binding

    def _is_likely(self, binding: Binding) -> bool:
        """Return False for tensors of one shape, unless their values show one frame and not several."""
        shapes = binding.frame.shapes
        if len(shapes) < 2 or len(set(shapes)) > 1:
            return True
        from detectpp.diagnosis import verdict  # imported late, because a pinned model never needs it

        first = binding.frame._replace(tensors=binding.frame.tensors[:1], names=())
        return verdict.is_likely(binding) and not any(map(verdict.is_likely, self._bindings(first)))

    def _is_complete(self, tensors: Sequence[LoadedTensors]) -> bool:
        """Return True if these tensors are a complete frame, so that there is no need to wait for more."""
        frame = join_tensors(tensors).frame
        if len(tensors) > 1 and not self.models.is_named:
            return False
        bindings = list(self._bindings(frame))
        if any(map(self._is_complete_binding, bindings)):
            return True
        if not bindings or len(bindings[0].parts) > 1:
            return False
        from detectpp.diagnosis import verdict

        return verdict.examine(frame, self.models).is_proved

    def _is_complete_binding(self, binding: Binding) -> bool:
        """Return True if the binding is the model's usual output, or a named model has no form with more tensors."""
        if binding.rarity:
            return False
        arrangement = binding.export.arrangement
        is_usual = len(binding.field_groups) == 1 and binding.widths.classes == binding.spec.usual_classes
        if not self.models.is_named:
            return is_usual and arrangement in (Arrangement.ROWS, Arrangement.LIST)
        similar = [export for export in binding.spec.exports if export.arrangement == arrangement]
        longest = max((len(field_groups) for export in similar for field_groups in export.tensors), default=0)
        return is_usual or (len(binding.export.tensors[0]) == longest and len(binding.field_groups) >= longest)
