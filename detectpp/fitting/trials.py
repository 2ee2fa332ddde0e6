"""Makes trials, and finds their resize rule. A trial is a complete model with its reading of each example."""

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
from detectpp.evidence.proofs.boxes import MAX_KEYPOINT_FRACTION, can_be_fractions
from detectpp.fitting.closeness import Closeness, Tolerance, closeness, total
from detectpp.fitting.examples import Example, rounding_of
from detectpp.fitting.grids import pyramid_choices
from detectpp.fitting.match import Match, by_part, similar_binding
from detectpp.fitting.solving import Solved
from detectpp.models.spec import Level, ModelSpec, Priors

_MAX_RELATIVE_ERROR = 0.15
"""The mean error, as a share of the boxes' size, that weighted NMS could explain under the right model."""
_USUAL_INPUT = (640, 640)
_USUAL_STRIDES = (8, 16, 32)


@dataclass(frozen=True, eq=False)
class Trial:
    """A complete model to try, with its reading of each example."""

    spec: ModelSpec
    match: Match
    readings: tuple[Reading, ...]
    error: float = 0.0  # the mean, in the photos' pixels, before any NMS
    resizes: tuple[str, ...] = ()  # the resize rules that fit about equally well, starting with the spec's
    notes: tuple[str, ...] = ()

    def closeness(self, spec: ModelSpec, tolerance: Tolerance) -> Closeness:
        """Decode the examples with `spec`, and compare the results with the answer.

        The spec may differ from the trial's only in settings that do not affect the binding, such as its selection.
        """
        per_photo = []
        for reading, example in zip(self.readings, self.match.examples, strict=True):
            given = spec.given | {"nms", "clip", "resize"}
            example_spec = replace(spec, labels=None, resized_size=example.answer.resized_size, given=given)
            binding = replace(reading.binding, spec=example_spec, object_masks=None)
            if not (spec.masks and spec.masks.drop_empty):  # then the masks change no box, and need not be made
                binding = replace(binding, prototypes=None)
            (boxes,) = results.decode(
                replace(reading, binding=binding), reading.binding.frame.tensors, [example.photo_size], "numpy"
            )
            per_photo.append(closeness(boxes, example, tolerance))
        return total(per_photo)


def of_solved(match: Match, solved: Solved, resizes: Sequence[str]) -> Iterator[Trial]:
    """Yield the trial for a solved model, if it binds to every example and its boxes come near the answer's."""
    readings, spec = [], solved.spec
    for example, probed, size in zip(match.examples, match.bindings, solved.sizes, strict=True):
        sized = replace(spec, input_size=size, given=frozenset({"input_size", "strides"}))
        binding = similar_binding([sized], spec.exports[0], example, probed)
        if not binding:
            return
        readings.append(Reading(binding, match.quant, spec.score.stored[0], binding.pyramids[0]))
    yield from _with_best_resize(Trial(spec, match, tuple(readings), notes=solved.notes), resizes)


def of_model(match: Match, resizes: Sequence[str]) -> Iterator[Trial]:
    """Yield the trials for a match whose model has its own box formula, or whose boxes are already decoded."""
    readings = [Reading(binding, match.quant, match.values) for binding in match.bindings]
    if match.bindings[0].export.decoded:
        yield from _of_decoded(match, readings, resizes)
        return
    possible = [binding.pyramids or [Pyramid((), binding.spec.input_size)] for binding in match.bindings]
    for chosen in pyramid_choices(possible, match.examples):
        yield from _with_best_resize(_trial_for(match, readings, chosen), resizes)


def _of_decoded(match: Match, base_readings: Sequence[Reading], resizes: Sequence[str]) -> Iterator[Trial]:
    """Yield trials for each box form, unit and input size that decoded boxes could have."""
    export = match.bindings[0].export
    units = (False, True) if export.normalized is None else (export.normalized,)
    for form, normalized in product(export.box_forms, units):
        readings = [replace(reading, box_form=form, normalized=normalized) for reading in base_readings]
        if normalized and match.spec.keypoints:
            are_normalized = _has_fractional_points(match)
            readings = [replace(reading, keypoints_normalized=are_normalized) for reading in readings]
        try:
            boxes = [_matched_boxes(reading, match, index) for index, reading in enumerate(readings)]
        except InputError:
            return
        if normalized != can_be_fractions(np.vstack(boxes)):
            continue
        if not normalized and "none" in resizes:  # some exports are told the photo's size, and scale their boxes to it
            yield from _with_best_resize(_trial_for(match, readings, [Pyramid()] * len(readings)), ["none"])
        for chosen in _input_choices(match, boxes, normalized):
            yield from _with_best_resize(_trial_for(match, readings, chosen), resizes)


def _input_choices(match: Match, boxes: Sequence[Array], normalized: bool) -> list[tuple[Pyramid, ...]]:
    """Return ways to give each example of a decoded export an input size."""
    possible = [_decoded_inputs(*pair, normalized) for pair in zip(match.bindings, match.examples, strict=True)]
    choices = pyramid_choices(possible, match.examples)
    if not all(example.answer.input_size for example in match.examples):
        sizes = [_USUAL_INPUT] if normalized else _measured_inputs(match, boxes)
        choices += [(Pyramid((), size),) * len(match.examples) for size in sizes]
    return list(dict.fromkeys(choices))


def _trial_for(match: Match, readings: Sequence[Reading], chosen: Sequence[Pyramid]) -> Trial:
    """Return the trial in which each reading has its chosen pyramid."""
    spec = replace(match.spec, input_size=chosen[0].input_size, is_size_usual=False)
    if not spec.priors.levels and len({pyramid.input_size for pyramid in chosen}) > 1:  # only grids can show the sizes
        spec = replace(spec, priors=Priors(chosen[0].levels))
    return Trial(
        spec, match, tuple(replace(reading, pyramid=pyramid) for reading, pyramid in zip(readings, chosen, strict=True))
    )


def _has_fractional_points(match: Match) -> bool:
    """Return True if the first example's keypoints seem to be fractions of the input."""

    def read(reader: HeadReader, rows: Array) -> Array:
        assert reader.head.views.extras
        return reader.read(reader.head.views.extras, 2, rows)

    return can_be_fractions(match.fields(0, match.pairs[0].rows, read), MAX_KEYPOINT_FRACTION)


def _decoded_inputs(binding: Binding, example: Example, normalized: bool) -> list[Pyramid]:
    """Return the known input size, or else the sizes that the number of rows allows and the model's own size."""
    spec = binding.spec
    if example.answer.input_size:
        return [Pyramid((), example.answer.input_size)]
    if binding.is_list:
        models = []
    elif spec.priors.levels:
        models = [spec]
    else:
        usual_levels = [tuple(Level(stride, points=points) for stride in _USUAL_STRIDES) for points in (1, 3)]
        models = [replace(spec, priors=Priors(levels)) for levels in usual_levels]
    from_rows = [pyramid for model in models for pyramid in pyramids.for_rows(model, [binding.rows], are_decoded=True)]
    inputs = sorted(from_rows, key=lambda pyramid: pyramid.rarity)[:6]
    if spec.input_size or normalized:
        inputs.append(Pyramid((), spec.input_size))
    return inputs


def _measured_inputs(match: Match, boxes: Sequence[Array]) -> list[Size]:
    """Estimate input sizes from boxes in input pixels.

    Those are a linear function of the answer's boxes. Its slope and intercept give the resized photo and its padding.
    """
    sizes: list[Size] = []
    for example, pairs, input_boxes in zip(match.examples, match.pairs, boxes, strict=True):
        has_one_row = np.bincount(pairs.detections, minlength=1)[pairs.detections] == 1
        expected = example.answer.xyxy[pairs.detections]
        is_usable = (
            example.is_unclipped(expected) & (has_one_row | ~has_one_row.any())[:, None] & np.isfinite(input_boxes)
        )
        sides = []
        for axis, length in zip((1, 0), example.photo_size, strict=True):
            x, y = (corners[:, axis::2][is_usable[:, axis::2]] for corners in (expected, input_boxes))
            if len(x) > 1 and np.ptp(x):
                gain, pad = np.linalg.lstsq(np.column_stack([x, np.ones_like(x)]), y, rcond=None)[0]
                sides.append(gain * length + 2 * pad)
        if len(sides) < 2:
            continue
        for multiple in (32, 1):
            height, width = (max(round(side / multiple), 1) * multiple for side in sides)
            sizes += [(max(height, width),) * 2, (height, width)]
    return list(dict.fromkeys(sizes))[:12]


def _matched_boxes(reading: Reading, match: Match, example_index: int) -> Array:
    """Return the corners of an example's matched rows, in input pixels."""
    plan, pairs, binding = reading.plan, match.pairs[example_index], reading.binding
    classes = dict(
        zip(pairs.rows.tolist(), match.examples[example_index].answer.class_ids[pairs.detections], strict=True)
    )

    def read(part: Part, rows: Array) -> Array:
        head = next(head for head in plan.heads if head.views.scores == part.views.scores)
        reader = HeadReader(plan, head, binding.frame.on_host().tensors, 0)
        boxes = reader.boxes(rows, np.array([classes.get(row, 0) for row in rows.tolist()], int))
        return geometry.enclosing_boxes(np.hstack([boxes, reader.angles(rows)])) if reading.spec.angle else boxes

    if binding.export.is_by_level:  # its rows may be numbered differently from the probe's
        return by_part(binding, _renumbered(match.bindings[example_index], binding, pairs.rows), read)
    return by_part(binding, pairs.rows, read)


def _renumbered(probed: Binding, binding: Binding, rows: Array) -> Array:
    """Convert row numbers from a probe's order, which is as stored, to a model's, which is cell by cell."""
    renumbered, first_row = rows.copy(), 0
    for probed_part, part in zip(probed.parts, binding.parts, strict=True):
        if probed_part.priors_per_cell != part.priors_per_cell and binding.export.row_order == "prior-major":
            in_part = (rows >= first_row) & (rows < first_row + part.rows)
            prior, cell = divmod(rows[in_part] - first_row, part.cells)
            renumbered[in_part] = first_row + cell * part.priors_per_cell + prior
        first_row += part.rows
    return renumbered


def _with_best_resize(trial: Trial, resizes: Sequence[str]) -> Iterator[Trial]:
    """Yield the trial with the resize rule that puts its boxes nearest to the answer's, if any rule comes near."""
    match, errors = trial.match, {}
    try:
        boxes = [_matched_boxes(reading, match, index) for index, reading in enumerate(trial.readings)]
    except InputError:
        return
    for resize in sorted(resizes, key=lambda resize: resize != trial.spec.resize):
        pixels, shares = np.hstack(
            [_errors(match, index, boxes[index], reading, resize) for index, reading in enumerate(trial.readings)]
        )
        if shares.mean() <= _MAX_RELATIVE_ERROR:
            errors[resize] = float(pixels.mean())
    if errors:
        max_error = 1.2 * min(errors.values()) + rounding_of(match.examples)
        best = [resize for resize, error in errors.items() if error <= max_error]
        yield replace(trial, spec=replace(trial.spec, resize=best[0]), error=errors[best[0]], resizes=tuple(best))


def _errors(match: Match, example_index: int, boxes: Array, reading: Reading, resize: str) -> Array:
    """Return `(2, detections)`: the error of each detection's nearest row, in pixels and as a share of its size."""
    example, detections = match.examples[example_index], match.pairs[example_index].detections
    expected, least_errors = example.answer.xyxy, np.full(len(example.answer), np.inf)
    if resize == "none":
        is_placeable = not reading.input_size and not reading.in_fractions
    else:
        is_placeable = bool(reading.input_size) or (reading.in_fractions and resize == "stretch")
    if is_placeable and (placement := example.placement(reading.input_size or (1, 1), resize)):
        errors = abs(placement.to_image(boxes) - expected[detections]) * example.is_unclipped(expected[detections])
        np.fmin.at(least_errors, detections, errors.max(1))
    shares = least_errors / np.maximum((expected[:, 2:] - expected[:, :2]).max(1), 1)
    return np.stack([least_errors, np.minimum(shares, 1)])[:, np.unique(detections)]
