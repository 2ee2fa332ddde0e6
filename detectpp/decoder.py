"""One frame's way: match its tensors, find candidates, suppress, and map the survivors to the picture."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from detectpp import arrays, checks, geometry, masks
from detectpp.arrays import Array, Tensor
from detectpp.checks import Pair
from detectpp.detections import Detections
from detectpp.devices import DeviceChoice
from detectpp.errors import InputError
from detectpp.geometry import Size
from detectpp.models import identify, ssd
from detectpp.models.load import ModelSource, load_model
from detectpp.models.reading import Reading, read_frame
from detectpp.ops.execute import detect
from detectpp.timing import stage

log = logging.getLogger("detectpp")

_MOST_READINGS = 256


class Decoder:
    """Turns a detector's output tensors into `Detections`.

    `model` is a preset's name, a model file or a darknet cfg. Without one or `anchors`, it is identified from the
    tensors. `options` are keys of a model file, such as `score_threshold`, `iou_threshold`, `input_size`, `resize`
    or `labels`, and override the model's own. What is left open is settled by the first frame that can tell.
    """

    def __init__(self, model: ModelSource = None, *, device: DeviceChoice = None, **options: Any) -> None:
        is_described = model is not None or any(options.get(key) is not None for key in ("anchors", "family"))
        self.models = [load_model(model, options)] if is_described else identify.presets(options)
        """The model, or those that it may still be."""
        self.device, self._was_identified = device, not is_described
        self._readings: dict[object, Reading] = {}
        self._priors: Array | None = None
        self._said: set[str] = set()

    def __call__(
        self,
        tensors: Iterable[Tensor] | Mapping[str, Tensor] | Tensor,
        image_size: Pair | Sequence[Pair] | None = None,
    ) -> list[Detections]:
        """Decode one frame's tensors, in any order, into a `Detections` for each image of the batch.

        `image_size` is the photo's `(height, width)`, or a list with one for each image. Without it the
        results are in the pixels of the network's input.
        """
        frame = _frame(tensors)
        reading = self.reading(frame)
        sizes = _image_sizes(image_size, reading.search.batch)
        if reading.note:
            self._mind_input_size(reading, sizes)
        survivors = detect(reading.search, reading.rule, self.inputs(frame, reading), self.device)
        kept, extras = survivors.candidates, survivors.extras
        if extras is None:
            extras = np.empty((len(kept), reading.form.extras), np.float32)
        with stage("map to the picture"):
            if len(sizes) > 1 and len(set(sizes)) == 1:  # then all at once is faster
                together = _detections(reading, kept, extras, sizes[0])
                results = [together[part] for part in survivors.images]
            else:
                parts = zip(survivors.images, sizes, strict=True)
                results = [_detections(reading, kept[part], extras[part], size) for part, size in parts]
            for image, found in enumerate(results if reading.form.prototypes else ()):
                found.masks = masks.assemble(found, extras[survivors.images[image]], reading, frame, image, self.device)
        return results

    def reading(self, frame: Sequence[Tensor]) -> Reading:
        """How this decoder reads a frame of such arrays."""
        key = tuple([(tensor.shape, tensor.dtype) for tensor in frame])
        reading = self._readings.get(key)
        if not reading:
            with stage("match the tensors"):
                reading = self._read([arrays.to_host(tensor) for tensor in frame])
            if reading.final:
                self._readings = dict([*self._readings.items(), (key, reading)][-_MOST_READINGS:])
        return reading

    def inputs(self, frame: Sequence[Tensor], reading: Reading) -> Sequence[Tensor]:
        """What a device searches: the frame, and then any priors."""
        if reading.model.family != "ssd":
            return frame
        if self._priors is None:
            self._priors = ssd.make_priors(reading.model, self.device)
        return [*frame, self._priors]

    def _read(self, tensors: list[Array]) -> Reading:
        models = self.models
        if len(models) == 1:
            return read_frame(models[0], tensors, follow_boxes=self._was_identified)
        reading = identify.identify(models, tensors)
        if reading.final:
            log.info("assuming %s", " ".join(identify.as_options(reading)))
            self._said.add(reading.note)
            self.models = [model for model in models if model.name == reading.model.name]
        return reading

    def _mind_input_size(self, reading: Reading, sizes: list[Size | None]) -> None:
        """Say what size was assumed. Ask for one that is unknown, if the result depends on it."""
        model = reading.model
        if reading.form.input_size:
            if reading.note not in self._said:
                self._said.add(reading.note)
                log.info("%s", reading.note)
        elif reading.in_fractions:
            is_stretched = all(sizes) and model.resize == "stretch" and model.task != "oriented"
            if reading.final and not is_stretched:  # a blank frame has no boxes to place
                raise InputError(reading.note)
        elif any(sizes):
            raise InputError(reading.note)


def _frame(tensors: Any) -> list[Tensor]:
    if not isinstance(tensors, list):
        is_one = hasattr(tensors, "shape") or not isinstance(tensors, Iterable)
        tensors = tensors.values() if isinstance(tensors, Mapping) else [tensors] if is_one else tensors
    return [arrays.stored("a tensor", tensor) for tensor in tensors]


def _image_sizes(given: Any, batch: int) -> list[Size | None]:
    if given is None:
        return [None] * batch
    members = [] if isinstance(given, str) else checks.items(given)
    if not members or isinstance(members[0], int | float | np.number):
        return [checks.size("image_size", given)] * batch
    if len(members) != batch:
        raise InputError(f"there are {len(members)} image sizes for a batch of {batch}; give one, or one each")
    return [checks.size("image_size", member) for member in members]


def _detections(reading: Reading, kept: Array, extras: Array, image_size: Size | None) -> Detections:
    model, names, input_size = reading.model, reading.labels, reading.form.input_size
    xyxy, keypoints, obb = kept["box"].copy(), None, None
    if model.task == "oriented":
        obb = np.column_stack([xyxy, kept["angle"]])
        xyxy = geometry.enclosing_boxes(obb)
    elif model.task == "pose":
        keypoints = np.ones((len(kept), reading.form.extras // model.keypoint_size, 3), np.float32)
        keypoints[..., : model.keypoint_size] = extras.reshape(*keypoints.shape[:2], model.keypoint_size)
    scores, class_ids = kept["score"].copy(), kept["class_id"].copy()
    labels = list(map(names.__getitem__, class_ids.tolist()))
    found = Detections(xyxy, scores, class_ids, labels, keypoints, obb, input_size=input_size, resize=model.resize)
    if image_size:
        found = found.on_photo(image_size, input_size or (1, 1), model.resize)
    if model.clip:
        found.clip()
    return found
