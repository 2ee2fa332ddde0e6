"""From a tuned trial to a model file, which counts only once the ordinary `Decoder` gives the answer with it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from detectpp.core.geometry import Size
from detectpp.decoder import Decoder
from detectpp.decoding import axis_orders, slots
from detectpp.fitting.closeness import Closeness, Tolerance, closeness, total
from detectpp.fitting.examples import Example
from detectpp.fitting.trials import Trial
from detectpp.models.labels import BUILT_IN, Labels, read_labels
from detectpp.models.spec import ModelSpec, Scoring, Selection


def file_specs(trial: Trial, spec: ModelSpec, base: ModelSpec | None) -> Iterator[ModelSpec]:
    """Yield specs for the file: first one that leaves to the decoder what it can work out, then one that says all."""
    reading, examples, usual = trial.readings[0], trial.match.examples, base.selection if base else Selection()
    binding, selection = reading.binding, spec.selection
    if reading.needs_nms and not binding.is_list:
        if usual.nms is None and selection.nms == spec.usual_nms:
            selection = replace(selection, nms=None)
        if usual.multi_label is None and not selection.multi_label:
            selection = replace(selection, multi_label=None)
    resized = {example.answer.resized_size for example in examples}
    spec = replace(
        spec,
        selection=selection,
        verified=True,
        labels=_labels(trial, spec),
        resized_size=resized.pop() if len(resized) == 1 else None,
    )
    if not base and binding.export.decoded:
        export = replace(binding.export, box_forms=(reading.box_form or "xyxy",), normalized=reading.normalized)
        spec = replace(spec, exports=(export,))
    is_open = base or spec.score.stored[0] != "region"
    yield (
        replace(spec, score=replace(spec.score, stored=(base.score if base else Scoring()).stored)) if is_open else spec
    )

    part = binding.parts[0]
    by_place = sorted(part.fields, key=lambda field: part.fields[field].tensor)
    has_twins = len({block.channels for block in part.tensor_axes}) < len(part.tensor_axes)
    axes = {axis_orders.layout_of(each.axes) for each in part.tensor_axes if each.channels > 1}
    stored = replace(
        spec.stored,
        order=tuple(dict.fromkeys(slots.ROLES[field] for field in by_place if field in slots.ROLES))
        if has_twins
        else (),
        layout=axes.pop() if len(axes) == 1 and not spec.masks and not binding.is_list else "auto",
        box_form=reading.box_form,
        normalized=reading.normalized if binding.export.decoded else None,
        decoded=binding.export.decoded if base else None,
    )
    yield replace(spec, stored=stored, classes=None if binding.names_classes else binding.widths.classes)


def _labels(trial: Trial, spec: ModelSpec) -> Labels | None:
    """The caller's; or a known list that agrees with the answer; or the answer's own, with numbers for the rest."""
    binding, answers = trial.readings[0].binding, [example.answer for example in trial.match.examples]
    seen = {int(at): name for each in answers for at, name in zip(each.class_ids, each.labels, strict=True)}
    named = {at: name for at, name in seen.items() if not name.isdigit()}
    if "labels" in spec.given:
        return spec.labels
    count = None if binding.names_classes else binding.widths.classes
    for labels in filter(None, [spec.labels, *(read_labels("labels", name) for name in BUILT_IN if named)]):
        names = spec.score.with_background(labels.names, count) if count else labels.names
        if count in (None, len(names)) and all(names[at : at + 1] == (name,) for at, name in named.items()):
            return labels
    if named or (spec.labels and not spec.labels.built_in):
        return Labels(tuple(named.get(at, str(at)) for at in range(count or max(seen) + 1)))
    return spec.labels


def confirmed(text: str, examples: Sequence[Example], sizes: Sequence[Size | None], tolerance: Tolerance) -> Closeness:
    """Raises `InputError` if the decoder refuses. `sizes` are given to it as each example's `input_size`."""
    with TemporaryDirectory() as folder, _quietly():
        path, found = Path(folder, "the fitted model.toml"), []
        path.write_text(text, "utf-8")
        for example, size in zip(examples, sizes, strict=True):
            decoder = Decoder(path, device="numpy", input_size=size, resized_size=example.answer.resized_size)
            (boxes,), _ = decoder.decode(example.frame, lambda _, photo=example.photo: [photo])  # type: ignore[misc]
            found.append(closeness(boxes, example, tolerance))
    return total(found)


@contextmanager
def _quietly() -> Iterator[None]:
    """The notes of a decoder that is only being tried would confuse."""
    log = logging.getLogger("detectpp")

    def drop(record: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)
