"""`Decoder`: works out how to read a model's frames, and then only decodes them."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from detectpp.core import checks
from detectpp.core.array_types import Tensor
from detectpp.core.checks import Pair
from detectpp.core.geometry import Size
from detectpp.core.timing import stage
from detectpp.decoding import pinned, results
from detectpp.decoding.declared import as_declared
from detectpp.decoding.frame import ALL_ZEROS, Frame, frame_of
from detectpp.decoding.reading import Reading
from detectpp.decoding.slots import name_hints
from detectpp.decoding.unpack import is_packed, unpack
from detectpp.detections import Detections
from detectpp.devices import DeviceChoice
from detectpp.errors import InputError
from detectpp.io.files import Guard, Output
from detectpp.io.tensors.headerless import is_named
from detectpp.models import keys
from detectpp.models.candidates import CandidateModels, candidate_models
from detectpp.models.load import ModelSource, with_options
from detectpp.models.spec import ModelSpec

if TYPE_CHECKING:  # `evidence` and `diagnosis` are imported where they are used, since a pinned model needs neither
    from detectpp.evidence.settled import SpotCheck

log = logging.getLogger("detectpp")

_MOST_KEPT = 256  # shapes of frame, and thresholds for each
_MOST_READINGS = 4  # for one shape
_SECOND_LOOKS = 3

Photos: TypeAlias = Callable[[int], Sequence[Size | None]]
"""From the number of images in a frame, which its reading decides, to the size of each one's photo."""
Changes: TypeAlias = tuple[tuple[str, Any], ...]
"""The checked keywords of one call."""


class Decoded(NamedTuple):
    results: list[Detections]
    reading: Reading


@dataclass(eq=False)
class _Settled:
    """A reading for later frames of the same shapes, as long as they pass its spot checks."""

    reading: Reading
    changes: Changes  # of the call that made it
    spot_checks: Sequence["SpotCheck"] | None = ()  # None if the reading holds only for its own frame
    is_proved: bool = True
    is_of_noise: bool = False
    second_looks: int = 0  # how many more frames with objects are examined, since this one's were too few for the hints
    variants: dict[Changes, Reading] = field(default_factory=dict)


class Decoder:
    """Turns a detector's output tensors into `Detections`.

    `model` is a preset's name, a model file, a darknet cfg, or an export's file or folder. Without one or `anchors`,
    it is identified from the tensors. `options` are flat keys of a model file, such as `score_threshold`, `input_size`,
    `resize` or `labels`, and override the model's own.

    A frame that decodes alone gives the same boxes after any other frames. If its values contradict the model, it
    raises `InputError`; with `force` it is decoded, with a warning.
    """

    def __init__(
        self, model: ModelSource = None, *, device: DeviceChoice = None, force: bool = False, **options: Any
    ) -> None:
        self.device, self.force = device, checks.flag("force", force)
        self.candidates = candidate_models(model, options)
        self._settled: dict[object, list[_Settled]] = {}
        self._proved: tuple[Reading, Frame] | None = None  # the last proved reading, and the outline of its frame
        self._said: set[str] = set()
        given = self.candidates.options
        if given.get("nms") in ("none", "gaussian") and "iou_threshold" in given:
            log.warning("`nms` %s has no threshold, so `iou_threshold` does nothing", given["nms"])
        for key in given if self.candidates.is_named else ():
            if not keys.KEYS[key].applies(self.models[0]):
                log.warning("`%s` does nothing for %s; leave it out, or check `model`", key, self.models[0].name)

    def __getstate__(self) -> dict[str, Any]:
        """A copy works out its own frames."""
        return vars(self) | {"_settled": {}, "_proved": None}

    @property
    def models(self) -> Sequence[ModelSpec]:
        """The model, or the presets that it may be."""
        return self.candidates.specs

    @property
    def proved_readings(self) -> list[Reading]:
        """The readings that real frames have proved, and that are kept for later ones."""
        return [each.reading for kept in self._settled.values() for each in kept if not each.is_of_noise]

    def has_proved(self, reading: Reading) -> bool:
        """Return whether the last frame's reading holds for this model's other frames too."""
        return bool(self._proved and self._proved[0] is reading) or any(
            each.reading is reading for kept in self._settled.values() for each in kept
        )

    def __call__(
        self,
        tensors: Iterable[Tensor] | Mapping[str, Tensor] | Tensor,
        image_size: Pair | Sequence[Pair] | None = None,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        input_size: Pair | None = None,
    ) -> list[Detections]:
        """Decode one frame's tensors, in any order, into a `Detections` for each image of the batch.

        `image_size` is the photo's `(height, width)` or its array's shape, or a list with one for each image. Without
        it the results are in the pixels of the network's input. The keywords hold for this call alone.
        """
        changes: Changes = ()
        if score_threshold is not None or iou_threshold is not None or input_size is not None:
            given = {"input_size": input_size, "score_threshold": score_threshold, "iou_threshold": iou_threshold}
            changes = tuple(
                (key, keys.KEYS[key].check(key, value)) for key, value in given.items() if value is not None
            )
        frame, sizes = frame_of(tensors), _image_sizes(image_size)
        if isinstance(sizes, list):
            return self.decode(frame, lambda batch: _one_each(sizes, batch), len(sizes), changes).results
        return self.decode(frame, lambda batch: [sizes] * batch, 1, changes).results

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a pinned model file, which holds every choice made for the frames so far and this decoder's options."""
        from detectpp.decoding.pinning import pinned_text

        if not self._proved:
            raise InputError(
                "no frame has shown yet how to read this model; decode one with some objects, and then save"
            )
        reading, frame = self._proved
        size = {"input_size": reading.input_size} if "input_size" in reading.spec.given else {}
        reading = reading.with_spec(with_options(self._model_of(reading), size))  # without one call's thresholds
        if any(each.choices != reading.choices for each in self.proved_readings):
            raise InputError("the frames so far were of different models or exports; give each its own Decoder")
        text = pinned_text(reading, frame, self.candidates, {each.input_size for each in self.proved_readings})
        with Output(os.fspath(path), Guard(self.candidates.files)) as output:
            output.write(text.encode())

    def decode(self, frame: Frame, photos: Photos, least_images: int = 1, changes: Changes = ()) -> Decoded:
        """As a call, for a `Frame`. `least_images` is for lists, which do not show a last image that is empty."""
        last, ready = self._proved and self._proved[0], frame
        if last and last.binding.is_list and is_packed(last.binding.export):
            ready = unpack(last.spec, last.binding.export, frame, least_images) or frame
        known, image = self._settled_for(ready, changes), 0
        if known:
            reading = known.reading if changes == known.changes else self._variant(known, changes)
            found = self._run(reading, ready, photos(reading.binding.batch))
            if not (known.second_looks and any(found)):
                return Decoded(found, reading)
            image = next(at for at, detections in enumerate(found) if detections)
        elif sized_otherwise := self._settled_for(ready, changes, at_any_size=True):
            reading = self._variant(sized_otherwise, changes)
            if not any(found := self._run(reading, ready, photos(reading.binding.batch))):  # then no size matters
                return Decoded(found, reading)
        with stage("work out the reading"):
            earlier = self._proved[0] if self._proved and not known else None  # or it would skip the hints
            settled, ready = self._work_out(frame, earlier, image, least_images, changes)
        if known:
            known.second_looks = settled.second_looks = min(settled.second_looks, known.second_looks - 1)
        return Decoded(self._run(settled.reading, ready, photos(settled.reading.binding.batch)), settled.reading)

    def _key(self, frame: Frame, changes: Changes) -> object:
        """Tensors of one shape may change places from frame to frame, and then only their names show it."""
        shapes = tuple([(tensor.shape, tensor.dtype) for tensor in frame.tensors])
        size = changes[0] if changes and changes[0][0] == "input_size" else None
        if len(shapes) < 2 or not frame.names or len(set(shapes)) == len(shapes):
            return shapes, size
        described = [[is_named(name, each) for name in frame.names] for each in self.candidates.tensor_names]
        return shapes, size, name_hints(frame.names), *map(tuple, described)

    def _settled_for(self, frame: Frame, changes: Changes, at_any_size: bool = False) -> _Settled | None:
        for settled in self._settled.get(self._key(frame, changes), ()):
            for check in settled.spot_checks or ():
                if not (at_any_size and check.is_only_of_size) and not check.passes(frame.tensors):
                    break
            else:
                return settled
        return None

    def _model_of(self, reading: Reading) -> ModelSpec:
        return next(spec for spec in self.models if spec.name == reading.spec.name)

    def _variant(self, settled: _Settled, changes: Changes) -> Reading:
        """Return a settled reading with other thresholds, which need no new proof."""
        if not (reading := settled.variants.get(changes)):
            reading = settled.reading.with_spec(with_options(self._model_of(settled.reading), dict(changes)))
            settled.variants = dict([*settled.variants.items(), (changes, reading)][-_MOST_KEPT:])
        return reading

    def _work_out(
        self, frame: Frame, earlier: Reading | None, image: int, least_images: int, changes: Changes
    ) -> tuple[_Settled, Frame]:
        """Return a frame's reading, and the frame as that reading takes it. Keep the reading if it was proved."""
        models = self.candidates.with_options(dict(changes))
        if models.specs[0].pinned:
            settled = _read_pinned(models.specs[0], frame, least_images, changes)
        else:
            settled = self._examine(frame, models, earlier, image, least_images, changes)
        binding = settled.reading.binding
        is_blank = len(binding.frame.unfilled_images(binding.batch)) == binding.batch  # which shows only on the host
        ready = binding.frame if is_packed(binding.export) or is_blank else frame
        settled.reading = replace(settled.reading, binding=replace(binding, frame=binding.frame.outline()))
        if settled.spot_checks is not None:
            key = self._key(ready, changes)
            kept = [settled, *self._settled.get(key, ())][:_MOST_READINGS]
            self._settled = dict([*self._settled.items(), (key, kept)][-_MOST_KEPT:])
        if settled.is_proved and not (settled.is_of_noise and self._proved):
            self._proved = settled.reading, as_declared(frame.outline(), models.file)
        return settled, ready

    @np.errstate(all="ignore")
    def _examine(
        self,
        frame: Frame,
        models: CandidateModels,
        earlier: Reading | None,
        image: int,
        least_images: int,
        changes: Changes,
    ) -> _Settled:
        from detectpp.diagnosis import hints, notes, verdict
        from detectpp.evidence.settled import spot_checks

        frame = as_declared(frame.on_host(), models.file)
        found = verdict.examine(frame, models, earlier, image, least_images)
        chosen = verdict.forced(frame, models, found) if found.refusal and self.force else found.chosen
        if found.refusal and not (self.force and chosen):
            raise InputError(found.refusal.message)
        assert chosen
        if found.refusal:
            self._say(found.refusal.fault, logging.WARNING, frame.about(found.refusal.message))
        is_proved = found.is_proved or bool(found.refusal and chosen.sample.filled.any())
        for note in notes.of_frame(chosen, is_assumed=is_proved and not models.is_named):
            self._say(*note)
        if not is_proved:
            return _Settled(chosen.reading, changes, spot_checks=None, is_proved=False)
        second_looks = 0 if hints.has_enough_objects(chosen) else _SECOND_LOOKS
        return _Settled(chosen.reading, changes, spot_checks(chosen), True, found.is_of_noise, second_looks)

    def _say(self, topic: str, level: int, message: str) -> None:
        """Log a message, once for each topic."""
        if topic not in self._said:
            self._said.add(topic)
            log.log(level, "%s", message)

    def _run(self, reading: Reading, frame: Frame, sizes: Sequence[Size | None]) -> list[Detections]:
        """A buffer that was never filled has no boxes, whatever its zeros would stand for."""
        unfilled = frame.unfilled_images(len(sizes))
        if unfilled and not reading.binding.is_list and reading.binding.rows:
            self._say(ALL_ZEROS, logging.WARNING, frame.about(ALL_ZEROS))
        if len(unfilled) == len(sizes):
            return [results.nothing(reading, size) for size in sizes]
        found = results.decode(reading, frame.tensors, sizes, self.device)
        for image in unfilled:
            found[image] = results.nothing(reading, sizes[image])
        return found


def _read_pinned(spec: ModelSpec, frame: Frame, least_images: int, changes: Changes) -> _Settled:
    if not (spec.pinned and spec.pinned.is_dynamic) or "input_size" in spec.given:
        return _Settled(pinned.reading_of(spec, frame, least_images), changes)
    from detectpp.evidence import resolve, settled

    sized = resolve.with_own_input(pinned.reading_of(spec, frame.on_host(), least_images))
    return _Settled(sized.reading, changes, settled.spot_checks(sized) if sized.sample.has_many_rows else None)


def _image_sizes(given: Any) -> Size | list[Size] | None:
    if given is None:
        return None
    is_pair = type(given) is tuple and len(given) == 2 and type(given[0]) is type(given[1]) is int
    if is_pair and 0 < given[0] <= checks.MAX_WHOLE and 0 < given[1] <= checks.MAX_WHOLE:  # which needs no parsing
        return given[0], given[1]
    members = [] if isinstance(given, str) else checks.items(given)
    if not members or isinstance(members[0], int | float | np.number):
        return checks.photo_size("image_size", given)
    return [checks.photo_size("image_size", member) for member in members]


def _one_each(sizes: list[Size], batch: int) -> list[Size]:
    if len(sizes) != batch:
        raise InputError(f"there are {len(sizes)} image sizes for a batch of {batch}; give one, or one each")
    return sizes
