"""Defines `Decoder`, which works out how to read a model's frames once, and then reuses that reading."""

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

_MAX_CACHED = 256  # the limit on cached frame shapes, and on cached thresholds for each reading
_MAX_READINGS_PER_SHAPE = 4
_MAX_RECHECKS = 3  # how many later frames are examined if the first had too few objects for the hints

Photos: TypeAlias = Callable[[int], Sequence[Size | None]]
"""A function that takes a frame's batch size, which only its reading shows, and returns each photo's size."""
Changes: TypeAlias = tuple[tuple[str, Any], ...]
"""The validated keyword arguments of one call, as pairs of key and value. `input_size` comes first."""


class Decoded(NamedTuple):
    """The detections of each image of a frame, and the reading that gave them."""

    results: list[Detections]
    reading: Reading


@dataclass(eq=False)
class _CachedReading:
    """A reading that is reused for later frames of the same shapes, as long as they pass its spot checks."""

    reading: Reading
    changes: Changes  # of the call that made it
    spot_checks: Sequence["SpotCheck"] | None = ()  # None if the reading holds only for its own frame
    is_proved: bool = True
    is_of_noise: bool = False  # it was made from random values, such as a warm-up frame
    rechecks_left: int = 0  # how many more frames with objects are examined in full
    variants: dict[Changes, Reading] = field(default_factory=dict)  # the same reading with other thresholds


class Decoder:
    """Turns an object detector's raw output tensors into `Detections`.

    Create one decoder for a model, and call it with the outputs of each run of the network (a "frame"):

        decoder = Decoder("yolov8", score_threshold=0.4)
        for detections in decoder(outputs, image_size=photo.shape):  # one for each image of the batch
            print(detections.labels, detections.scores, detections.xyxy)

    The first call works out how to read the tensors: their order, axes, activation and input size. That reading is
    cached, so later frames of the same shapes are much faster. A frame that decodes by itself gives the same boxes
    whatever frames came before it. A decoder can be pickled, and threads may share one. Warnings and notes go to the
    `detectpp` logger.

    Args:
        model: One of:
            - the name of a preset, such as "yolov8" (`detectpp models` lists them);
            - a model file (.toml) or a darknet .cfg;
            - the exported model's file or folder, such as an .onnx or a .tflite. It is never run: it only supplies
              facts such as the input size, labels and quantisation;
            - None, to identify the model from the tensors, or to describe a YOLO head with `anchors` and `softmax`.
              Raw anchor-based YOLO and SSD outputs cannot be identified, because they do not show their anchors.
        device: Where to decode: "auto", "gpu", "cpu", "numpy", or a device's index or part of its name. The default
            is `$DETECTPP_DEVICE`, or else "auto".
        force: If True, decode a frame even if its values contradict the model, and log a warning. The shapes must
            still fit.
        **options: Any flat key of a model file, which overrides the model's own value. docs/models.md lists them all.
            The most common are `score_threshold`, `iou_threshold`, `max_detections`, `labels`, `input_size` as
            `(height, width)`, `resize` (such as "letterbox" or "stretch"), and `quant` for integer tensors, as
            `(scale, zero_point)`.

    Raises:
        InputError: If the model cannot be loaded, or an option is unknown or invalid.
    """

    def __init__(
        self, model: ModelSource = None, *, device: DeviceChoice = None, force: bool = False, **options: Any
    ) -> None:
        self.device, self.force = device, checks.flag("force", force)
        self.candidates = candidate_models(model, options)
        self._cache: dict[object, list[_CachedReading]] = {}
        self._proved: tuple[Reading, Frame] | None = None  # the last proved reading, and the outline of its frame
        self._logged_topics: set[str] = set()
        given = self.candidates.options
        if given.get("nms") in ("none", "gaussian") and "iou_threshold" in given:
            log.warning("`nms` %s has no threshold, so `iou_threshold` does nothing", given["nms"])
        for key in given:
            if self.candidates.is_named and not keys.KEYS[key].applies(self.models[0]):
                log.warning("`%s` does nothing for %s; leave it out, or check `model`", key, self.models[0].name)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle or copy, without the cached readings."""
        return vars(self) | {"_cache": {}, "_proved": None}

    @property
    def models(self) -> Sequence[ModelSpec]:
        """Return the model in a list of one or, if it is to be identified, all the presets that it could be."""
        return self.candidates.specs

    @property
    def proved_readings(self) -> list[Reading]:
        """Return the cached readings that real frames have proved."""
        return [entry.reading for entries in self._cache.values() for entry in entries if not entry.is_of_noise]

    def has_proved(self, reading: Reading) -> bool:
        """Return True if this reading was proved, so that it also holds for the model's other frames."""
        return bool(self._proved and self._proved[0] is reading) or any(
            entry.reading is reading for entries in self._cache.values() for entry in entries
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
        """Decode the outputs of one run of the network.

        Args:
            tensors: One tensor, a list of tensors, or a mapping from output names to tensors. Each may be a NumPy
                array, a `pyopencl.array`, an `ov.Tensor`, or any array with DLPack or `__cuda_array_interface__`. The
                order matters only among tensors of the same shape, or if an option lists the tensors by position.
            image_size: The size of the original photo, as `(height, width)` or as its array's `shape`. For a batch,
                give one size for all images, or a list with one for each. Without it, the results are in the pixels
                of the network's input.
            score_threshold: Keep scores above this, for this call only.
            iou_threshold: Suppress overlaps above this, for this call only.
            input_size: The network's input size as `(height, width)`, for this call only.

        Returns:
            A list with one `Detections` for each image of the batch, even if the batch has only one image.

        Raises:
            InputError: If the tensors contradict the model or the options, or if the boxes depend on something that
                is not known, such as `resize`. The message suggests a fix.
            DeviceError: If the device is missing or fails.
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
        """Write a pinned model file, which records this decoder's options and every choice that it has made.

        `Decoder(path)` then decodes tensors of the same shapes in the same way, without checking their values.
        Thresholds that were given for a single call are not saved.

        Args:
            path: The .toml file to write.

        Raises:
            InputError: If no frame so far was enough to decide how to read the model, if the frames came from
                different models or exports, or if a needed `input_size` or `resize` is not known.
        """
        from detectpp.decoding.pinning import pinned_text

        if not self._proved:
            raise InputError(
                "no frame has shown yet how to read this model; decode one with some objects, and then save"
            )
        reading, frame = self._proved
        size = {"input_size": reading.input_size} if "input_size" in reading.spec.given else {}
        reading = reading.with_spec(with_options(self._model_of(reading), size))  # without one call's thresholds
        if any(entry.choices != reading.choices for entry in self.proved_readings):
            raise InputError("the frames so far were of different models or exports; give each its own Decoder")
        text = pinned_text(reading, frame, self.candidates, {entry.input_size for entry in self.proved_readings})
        with Output(os.fspath(path), Guard(self.candidates.files)) as output:
            output.write(text.encode())

    def decode(self, frame: Frame, photos: Photos, least_images: int = 1, changes: Changes = ()) -> Decoded:
        """Decode a `Frame`, and also return its reading. Most callers should call the decoder itself instead.

        `least_images` is the minimum batch size. Some lists need it, because they do not show an empty last image.
        """
        last_reading, unpacked = self._proved and self._proved[0], frame
        if last_reading and last_reading.binding.is_list and is_packed(last_reading.binding.export):
            unpacked = unpack(last_reading.spec, last_reading.binding.export, frame, least_images) or frame
        cached, image = self._find_cached(unpacked, changes), 0
        if cached:
            reading = cached.reading if changes == cached.changes else self._variant(cached, changes)
            detections = self._run(reading, unpacked, photos(reading.binding.batch))
            if not (cached.rechecks_left and any(detections)):
                return Decoded(detections, reading)
            image = next(index for index, objects in enumerate(detections) if objects)
        elif at_other_size := self._find_cached(unpacked, changes, at_any_size=True):
            reading = self._variant(at_other_size, changes)
            detections = self._run(reading, unpacked, photos(reading.binding.batch))
            if not any(detections):  # without boxes, the input size does not matter
                return Decoded(detections, reading)
        with stage("work out the reading"):
            # A recheck gets no earlier reading, because that would make it skip the hints.
            earlier = self._proved[0] if self._proved and not cached else None
            fresh, unpacked = self._work_out(frame, earlier, image, least_images, changes)
        if cached:
            cached.rechecks_left = fresh.rechecks_left = min(fresh.rechecks_left, cached.rechecks_left - 1)
        return Decoded(self._run(fresh.reading, unpacked, photos(fresh.reading.binding.batch)), fresh.reading)

    def _cache_key(self, frame: Frame, changes: Changes) -> object:
        """Return the cache key of a frame: its shapes and types, and any input size given for this call.

        Tensors of the same shape may swap places between frames. Only their names show that, so the key then also has
        what the names say.
        """
        shapes = tuple([(tensor.shape, tensor.dtype) for tensor in frame.tensors])
        size = changes[0] if changes and changes[0][0] == "input_size" else None
        if len(shapes) < 2 or not frame.names or len(set(shapes)) == len(shapes):
            return shapes, size
        name_matches = [
            [is_named(name, tensor_name) for name in frame.names] for tensor_name in self.candidates.tensor_names
        ]
        return shapes, size, name_hints(frame.names), *map(tuple, name_matches)

    def _find_cached(self, frame: Frame, changes: Changes, at_any_size: bool = False) -> _CachedReading | None:
        """Return a cached reading whose spot checks this frame passes. `at_any_size` skips checks of the input size."""
        for cached in self._cache.get(self._cache_key(frame, changes), ()):
            for check in cached.spot_checks or ():
                if not (at_any_size and check.is_only_of_size) and not check.passes(frame.tensors):
                    break
            else:
                return cached
        return None

    def _model_of(self, reading: Reading) -> ModelSpec:
        """Return the reading's model as it was loaded, without any single call's keywords."""
        return next(spec for spec in self.models if spec.name == reading.spec.name)

    def _variant(self, cached: _CachedReading, changes: Changes) -> Reading:
        """Return a cached reading with other thresholds, which need no new proof."""
        if not (reading := cached.variants.get(changes)):
            reading = cached.reading.with_spec(with_options(self._model_of(cached.reading), dict(changes)))
            cached.variants = dict([*cached.variants.items(), (changes, reading)][-_MAX_CACHED:])
        return reading

    def _work_out(
        self, frame: Frame, earlier: Reading | None, image: int, least_images: int, changes: Changes
    ) -> tuple[_CachedReading, Frame]:
        """Work out a frame's reading, and cache it if it can be reused. Also return the frame to run it on."""
        models = self.candidates.with_options(dict(changes))
        if models.specs[0].pinned:
            cached = _read_pinned(models.specs[0], frame, least_images, changes)
        else:
            cached = self._examine(frame, models, earlier, image, least_images, changes)
        binding = cached.reading.binding
        # All-zero tensors are detected only on the host, so a blank frame keeps its host copy.
        is_blank = len(binding.frame.unfilled_images(binding.batch)) == binding.batch
        unpacked = binding.frame if is_packed(binding.export) or is_blank else frame
        cached.reading = replace(cached.reading, binding=replace(binding, frame=binding.frame.outline()))
        if cached.spot_checks is not None:
            key = self._cache_key(unpacked, changes)
            entries = [cached, *self._cache.get(key, ())][:_MAX_READINGS_PER_SHAPE]
            self._cache = dict([*self._cache.items(), (key, entries)][-_MAX_CACHED:])
        if cached.is_proved and not (cached.is_of_noise and self._proved):
            self._proved = cached.reading, as_declared(frame.outline(), models.file)
        return cached, unpacked

    @np.errstate(all="ignore")
    def _examine(
        self,
        frame: Frame,
        models: CandidateModels,
        earlier: Reading | None,
        image: int,
        least_images: int,
        changes: Changes,
    ) -> _CachedReading:
        """Choose a reading from the frame's values. Raise InputError if they contradict the model, unless forced."""
        from detectpp.diagnosis import hints, notes, verdict
        from detectpp.evidence.settled import spot_checks

        frame = as_declared(frame.on_host(), models.file)
        outcome = verdict.examine(frame, models, earlier, image, least_images)
        chosen = verdict.forced(frame, models, outcome) if outcome.refusal and self.force else outcome.chosen
        if outcome.refusal and not (self.force and chosen):
            raise InputError(outcome.refusal.message)
        assert chosen
        if outcome.refusal:
            self._log_once(outcome.refusal.fault, logging.WARNING, frame.about(outcome.refusal.message))
        is_proved = outcome.is_proved or bool(outcome.refusal and chosen.sample.filled.any())
        for note in notes.of_frame(chosen, is_assumed=is_proved and not models.is_named):
            self._log_once(*note)
        if not is_proved:
            return _CachedReading(chosen.reading, changes, spot_checks=None, is_proved=False)
        rechecks_left = 0 if hints.has_enough_objects(chosen) else _MAX_RECHECKS
        return _CachedReading(chosen.reading, changes, spot_checks(chosen), True, outcome.is_of_noise, rechecks_left)

    def _log_once(self, topic: str, level: int, message: str) -> None:
        """Log a message, once for each topic."""
        if topic not in self._logged_topics:
            self._logged_topics.add(topic)
            log.log(level, "%s", message)

    def _run(self, reading: Reading, frame: Frame, sizes: Sequence[Size | None]) -> list[Detections]:
        """Run a reading. An image whose tensors are all zeros was never filled, so it gets no boxes."""
        unfilled = frame.unfilled_images(len(sizes))
        if unfilled and not reading.binding.is_list and reading.binding.rows:
            self._log_once(ALL_ZEROS, logging.WARNING, frame.about(ALL_ZEROS))
        if len(unfilled) == len(sizes):
            return [results.nothing(reading, size) for size in sizes]
        detections = results.decode(reading, frame.tensors, sizes, self.device)
        for image in unfilled:
            detections[image] = results.nothing(reading, sizes[image])
        return detections


def _read_pinned(spec: ModelSpec, frame: Frame, least_images: int, changes: Changes) -> _CachedReading:
    """Return a pinned model's reading. For a dynamic export, the input size is found from the frame's values."""
    if not (spec.pinned and spec.pinned.is_dynamic) or "input_size" in spec.given:
        return _CachedReading(pinned.reading_of(spec, frame, least_images), changes)
    from detectpp.evidence import resolve, settled

    sized = resolve.with_own_input(pinned.reading_of(spec, frame.on_host(), least_images))
    return _CachedReading(sized.reading, changes, settled.spot_checks(sized) if sized.sample.has_many_rows else None)


def _image_sizes(given: Any) -> Size | list[Size] | None:
    """Parse the argument `image_size` into one size, a list of sizes, or None."""
    if given is None:
        return None
    is_pair = type(given) is tuple and len(given) == 2 and type(given[0]) is type(given[1]) is int
    if is_pair and 0 < given[0] <= checks.MAX_WHOLE and 0 < given[1] <= checks.MAX_WHOLE:  # the fast path
        return given[0], given[1]
    members = [] if isinstance(given, str) else checks.items(given)
    if not members or isinstance(members[0], int | float | np.number):
        return checks.photo_size("image_size", given)
    return [checks.photo_size("image_size", member) for member in members]


def _one_each(sizes: list[Size], batch: int) -> list[Size]:
    if len(sizes) != batch:
        raise InputError(f"there are {len(sizes)} image sizes for a batch of {batch}; give one, or one each")
    return sizes
