"""Turns a tuned trial into a model file, and confirms that the ordinary `Decoder` gives the answer with it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from detectpp.core.geometry import Size
from detectpp.decoder import Decoder
from detectpp.decoding import axis_orders, slots
from detectpp.decoding.reading import Reading
from detectpp.fitting.closeness import Closeness, Tolerance, closeness, total
from detectpp.fitting.examples import Example, labels_by_id
from detectpp.fitting.trials import Trial
from detectpp.models.labels import BUILT_IN, Labels, read_labels
from detectpp.models.spec import ModelSpec, Scoring, Selection


def file_specs(trial: Trial, spec: ModelSpec, base: ModelSpec | None) -> Iterator[ModelSpec]:
    """Yield two specs for the file. The first omits what the decoder can work out, and the second states it all.

    `base` is the preset that the file extends, if there is one.
    """
    reading, binding = trial.readings[0], trial.readings[0].binding
    resized_sizes = {example.answer.resized_size for example in trial.match.examples}
    spec = replace(
        spec,
        selection=_without_defaults(spec, reading, base),
        verified=True,
        labels=_labels(trial, spec),
        resized_size=resized_sizes.pop() if len(resized_sizes) == 1 else None,
    )
    if not base and binding.export.decoded:
        export = replace(binding.export, box_forms=(reading.box_form or "xyxy",), normalized=reading.normalized)
        spec = replace(spec, exports=(export,))
    if base or spec.score.stored[0] != "region":
        default_scoring = base.score if base else Scoring()
        yield replace(spec, score=replace(spec.score, stored=default_scoring.stored))
    else:
        yield spec
    yield _fully_stated(spec, reading, base)


def _without_defaults(spec: ModelSpec, reading: Reading, base: ModelSpec | None) -> Selection:
    """Return the spec's selection, with `nms` and `multi_label` unset where the decoder would choose the same."""
    selection, defaults = spec.selection, base.selection if base else Selection()
    if reading.needs_nms and not reading.binding.is_list:
        if defaults.nms is None and selection.nms == spec.usual_nms:
            selection = replace(selection, nms=None)
        if defaults.multi_label is None and not selection.multi_label:
            selection = replace(selection, multi_label=None)
    return selection


def _fully_stated(spec: ModelSpec, reading: Reading, base: ModelSpec | None) -> ModelSpec:
    """Return the spec with the reading's tensor order, layout, box form, units and number of classes."""
    binding, part = reading.binding, reading.binding.parts[0]
    order: tuple[str, ...] = ()
    if len({tensor.channels for tensor in part.tensor_axes}) < len(
        part.tensor_axes
    ):  # shapes cannot tell the tensors apart
        fields = sorted(part.fields, key=lambda field: part.fields[field].tensor)
        order = tuple(dict.fromkeys(slots.ROLES[field] for field in fields if field in slots.ROLES))
    layouts = {axis_orders.layout_of(tensor.axes) for tensor in part.tensor_axes if tensor.channels > 1}
    stored = replace(
        spec.stored,
        order=order,
        layout=layouts.pop() if len(layouts) == 1 and not spec.masks and not binding.is_list else "auto",
        box_form=reading.box_form,
        normalized=reading.normalized if binding.export.decoded else None,
        decoded=binding.export.decoded if base else None,
    )
    return replace(spec, stored=stored, classes=None if binding.has_single_score else binding.widths.classes)


def _labels(trial: Trial, spec: ModelSpec) -> Labels | None:
    """Return the user's labels, or else a known list that agrees with the answer, or else the answer's own labels.

    In the last case, a class that the answer lacks is named by its number.
    """
    if "labels" in spec.given:
        return spec.labels
    binding, answer_labels = trial.readings[0].binding, labels_by_id(trial.match.examples)
    named = {class_id: name for class_id, name in answer_labels.items() if not name.isdigit()}
    count = None if binding.has_single_score else binding.widths.classes
    candidates = [spec.labels]
    if named:
        candidates += [read_labels("labels", name) for name in BUILT_IN]
    for labels in filter(None, candidates):
        names = spec.score.with_background(labels.names, count) if count else labels.names
        agrees = all(names[class_id : class_id + 1] == (name,) for class_id, name in named.items())
        if agrees and count in (None, len(names)):
            return labels
    if named or (spec.labels and not spec.labels.built_in):
        class_ids = range(count or max(answer_labels) + 1)
        return Labels(tuple(named.get(class_id, str(class_id)) for class_id in class_ids))
    return spec.labels


def confirmed(text: str, examples: Sequence[Example], sizes: Sequence[Size | None], tolerance: Tolerance) -> Closeness:
    """Decode the examples with the model file `text`, and compare the results with the answer.

    `sizes` holds each example's `input_size`. Raise `InputError` if the decoder refuses a frame.
    """
    with TemporaryDirectory() as folder, _quietly():
        path, per_photo = Path(folder, "the fitted model.toml"), []
        path.write_text(text, "utf-8")
        for example, size in zip(examples, sizes, strict=True):
            decoder = Decoder(path, device="numpy", input_size=size, resized_size=example.answer.resized_size)
            (boxes,), _ = decoder.decode(example.frame, lambda _, photo=example.photo_size: [photo])  # type: ignore[misc]
            per_photo.append(closeness(boxes, example, tolerance))
    return total(per_photo)


@contextmanager
def _quietly() -> Iterator[None]:
    """Suppress the log, because messages about a model that is only being tried would confuse the user."""
    log = logging.getLogger("detectpp")

    def drop(record: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)
