"""A trial is a whole model with its reading of each example. This makes trials, and finds their resize rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.decoding import pyramids, results
from detectpp.decoding.binding import Binding, Part
from detectpp.decoding.pyramids import Pyramid
from detectpp.decoding.reading import Reading
from detectpp.devices.reference.candidates import HeadReader
from detectpp.errors import InputError
from detectpp.fitting.closeness import Closeness, Tolerance, closeness, total
from detectpp.fitting.examples import Example, rounding_of
from detectpp.fitting.grids import one_each
from detectpp.fitting.matching import Match, bindings_of, by_part, roles
from detectpp.fitting.solving import Solved
from detectpp.models.spec import Level, ModelSpec, Priors

_ROUGH = 0.15
"""As a share of their size: boxes that are this near on average may be right but for weighted NMS."""
_USUAL_INPUT = (640, 640)
_USUAL_STRIDES = (8, 16, 32)


@dataclass(frozen=True, eq=False)
class Trial:
    spec: ModelSpec
    match: Match
    readings: tuple[Reading, ...]
    error: float = 0.0  # the mean, in the photos' pixels, before any NMS
    resizes: tuple[str, ...] = ()  # that do as well as the spec's
    notes: tuple[str, ...] = ()

    def closeness(self, spec: ModelSpec, tolerance: Tolerance) -> Closeness:
        """Of a spec that differs from the trial's only in its selection or its resize rule."""
        found = []
        for reading, example in zip(self.readings, self.match.examples, strict=True):
            given = spec.given | {"nms", "clip", "resize"}
            own = replace(spec, labels=None, resized_size=example.answer.resized_size, given=given)
            binding = replace(reading.binding, spec=own, object_masks=None)
            if not (spec.masks and spec.masks.drop_empty):  # then the masks change no box, and need not be made
                binding = replace(binding, prototypes=None)
            (boxes,) = results.decode(
                replace(reading, binding=binding), reading.binding.frame.tensors, [example.photo], "numpy"
            )
            found.append(closeness(boxes, example, tolerance))
        return total(found)


def of_solved(match: Match, solved: Solved, resizes: Sequence[str]) -> Iterator[Trial]:
    readings, spec = [], solved.spec
    for example, probed, size in zip(match.examples, match.bindings, solved.sizes, strict=True):
        sized = replace(spec, input_size=size, given=frozenset({"input_size", "strides"}))
        alike = (each for each in bindings_of([sized], spec.exports[0], example) if roles(each) == roles(probed))
        if not (binding := next(alike, None)):
            return
        readings.append(Reading(binding, match.quant, spec.score.stored[0], binding.pyramids[0]))
    yield from _placed(Trial(spec, match, tuple(readings), notes=solved.notes), resizes)


def of_model(match: Match, resizes: Sequence[str]) -> Iterator[Trial]:
    """For a match whose model has a formula of its own, or needs none because the boxes are decoded."""
    bindings, export = match.bindings, match.bindings[0].export
    plain = [Reading(binding, match.quant, match.values) for binding in bindings]
    if not export.decoded:
        fitting = [binding.pyramids or [Pyramid((), binding.spec.input_size)] for binding in bindings]
        for chosen in one_each(fitting, match.examples):
            yield from _placed(_on(match, plain, chosen), resizes)
        return
    units = (False, True) if export.normalized is None else (export.normalized,)
    for form, normalized in product(export.box_forms, units):
        readings = [replace(each, box_form=form, normalized=normalized) for each in plain]
        if normalized and match.spec.keypoints:
            readings = [replace(each, keypoints_normalized=_has_fractional_points(match)) for each in readings]
        try:
            boxes = [_boxes(reading, match, at) for at, reading in enumerate(readings)]
        except InputError:
            return
        if normalized != (np.median(abs(np.vstack(boxes))) < 1.5):
            continue
        if not normalized and "none" in resizes:  # some exports are told the photo's size, and scale their boxes to it
            yield from _placed(_on(match, readings, [Pyramid()] * len(readings)), ["none"])
        fitting = [_decoded_inputs(*pair, normalized) for pair in zip(bindings, match.examples, strict=True)]
        ways = one_each(fitting, match.examples)
        if not all(example.answer.input_size for example in match.examples):
            sizes = [_USUAL_INPUT] if normalized else _measured_inputs(match, boxes)
            ways += [(Pyramid((), size),) * len(bindings) for size in sizes]
        for chosen in dict.fromkeys(ways):
            yield from _placed(_on(match, readings, chosen), resizes)


def _on(match: Match, readings: Sequence[Reading], chosen: Sequence[Pyramid]) -> Trial:
    spec = replace(match.spec, input_size=chosen[0].input_size, is_size_usual=False)
    if not spec.priors.levels and len({each.input_size for each in chosen}) > 1:  # then only grids show each size
        spec = replace(spec, priors=Priors(chosen[0].levels))
    return Trial(spec, match, tuple(replace(a, pyramid=b) for a, b in zip(readings, chosen, strict=True)))


def _has_fractional_points(match: Match) -> bool:
    def read(reader: HeadReader, rows: Array) -> Array:
        assert reader.head.views.extras
        return reader.read(reader.head.views.extras, 2, rows)

    return bool(np.median(abs(match.fields(0, match.pairs[0].rows, read))) < 1.5)


def _decoded_inputs(binding: Binding, example: Example, normalized: bool) -> list[Pyramid]:
    """The size that is known; or else those that a count of rows allows, and the model's own."""
    spec = binding.spec
    if example.answer.input_size:
        return [Pyramid((), example.answer.input_size)]
    usual = [Priors(tuple(Level(stride, points=points) for stride in _USUAL_STRIDES)) for points in (1, 3)]
    models = [] if binding.is_list else [spec] if spec.priors.levels else [replace(spec, priors=p) for p in usual]
    found = [each for model in models for each in pyramids.for_rows(model, [binding.rows], are_decoded=True)]
    own = [Pyramid((), spec.input_size)] if spec.input_size or normalized else []
    return sorted(found, key=lambda each: each.rarity)[:6] + own


def _measured_inputs(match: Match, boxes: Sequence[Array]) -> list[Size]:
    """Boxes in input pixels lie on a line against the answer's, whose slope and start give the input's size."""
    sizes: list[Size] = []
    for example, pairs, own in zip(match.examples, match.pairs, boxes, strict=True):
        is_single = np.bincount(pairs.detections, minlength=1)[pairs.detections] == 1
        expected = example.answer.xyxy[pairs.detections]
        is_open = example.is_inside(expected) & (is_single | ~is_single.any())[:, None] & np.isfinite(own)
        sides = []
        for axis, length in zip((1, 0), example.photo, strict=True):
            x, y = (each[:, axis::2][is_open[:, axis::2]] for each in (expected, own))
            if len(x) > 1 and np.ptp(x):
                gain, pad = np.linalg.lstsq(np.column_stack([x, np.ones_like(x)]), y, rcond=None)[0]
                sides.append(gain * length + 2 * pad)
        for multiple in (32, 1) if len(sides) == 2 else ():
            height, width = (max(round(side / multiple), 1) * multiple for side in sides)
            sizes += [(max(height, width),) * 2, (height, width)]
    return list(dict.fromkeys(sizes))[:12]


def _boxes(reading: Reading, match: Match, at: int) -> Array:
    """The corners of an example's matched rows, in input pixels."""
    plan, pairs, binding = reading.plan, match.pairs[at], reading.binding
    classes = dict(zip(pairs.rows.tolist(), match.examples[at].answer.class_ids[pairs.detections], strict=True))

    def read(part: Part, rows: Array) -> Array:
        head = next(head for head in plan.heads if head.views.scores == part.views.scores)
        reader = HeadReader(plan, head, binding.frame.on_host().tensors, 0)
        boxes = reader.boxes(rows, np.array([classes.get(row, 0) for row in rows.tolist()], int))
        return geometry.enclosing_boxes(np.hstack([boxes, reader.angles(rows)])) if reading.spec.angle else boxes

    if binding.export.is_by_level:  # whose rows may be counted otherwise than the probe's
        return by_part(binding, _recounted(match.bindings[at], binding, pairs.rows), read)
    return by_part(binding, pairs.rows, read)


def _recounted(probed: Binding, binding: Binding, rows: Array) -> Array:
    """A probe takes a grid's rows as they are stored, and a model counts them cell by cell."""
    counted, first = rows.copy(), 0
    for flat, part in zip(probed.parts, binding.parts, strict=True):
        if flat.priors_per_cell != part.priors_per_cell and binding.export.row_order == "prior-major":
            own = (rows >= first) & (rows < first + part.rows)
            prior, cell = divmod(rows[own] - first, part.cells)
            counted[own] = first + cell * part.priors_per_cell + prior
        first += part.rows
    return counted


def _placed(trial: Trial, resizes: Sequence[str]) -> Iterator[Trial]:
    """The trial under the resize rule that puts its boxes nearest to the answer's, if any puts them near."""
    match, errors = trial.match, {}
    try:
        boxes = [_boxes(reading, match, at) for at, reading in enumerate(trial.readings)]
    except InputError:
        return
    for resize in sorted(resizes, key=lambda each: each != trial.spec.resize):
        each = [_errors(match, at, own, trial.readings[at], resize) for at, own in enumerate(boxes)]
        pixels, shares = np.hstack(each)
        if shares.mean() <= _ROUGH:
            errors[resize] = float(pixels.mean())
    if errors:
        best = [each for each in errors if errors[each] <= 1.2 * min(errors.values()) + rounding_of(match.examples)]
        yield replace(trial, spec=replace(trial.spec, resize=best[0]), error=errors[best[0]], resizes=tuple(best))


def _errors(match: Match, at: int, boxes: Array, reading: Reading, resize: str) -> Array:
    """`(2, detections)`: the error of each one's nearest row, in pixels and as a share of its size."""
    example, detections = match.examples[at], match.pairs[at].detections
    expected, least = example.answer.xyxy, np.full(len(example.answer), np.inf)
    if resize == "none":
        is_placeable = not reading.input_size and not reading.in_fractions
    else:
        is_placeable = bool(reading.input_size) or (reading.in_fractions and resize == "stretch")
    if is_placeable and (placement := example.placement(reading.input_size or (1, 1), resize)):
        errors = abs(placement.to_image(boxes) - expected[detections]) * example.is_inside(expected[detections])
        np.fmin.at(least, detections, errors.max(1))
    shares = least / np.maximum((expected[:, 2:] - expected[:, :2]).max(1), 1)
    return np.stack([least, np.minimum(shares, 1)])[:, np.unique(detections)]
