"""Solves for the grids, box formula and priors with which the matched rows give the answer's boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.geometry import Placement, Size
from detectpp.core.vocabulary import Activation, Term, Unit
from detectpp.devices.reference.candidates import HeadReader
from detectpp.devices.reference.maths import softmax
from detectpp.fitting import anchors, squares
from detectpp.fitting.examples import rounding_of
from detectpp.fitting.formulas import Formula, Parameters, Rows, formulas
from detectpp.fitting.grids import Grids, candidates
from detectpp.fitting.match import Match
from detectpp.models.spec import Field, Level, ModelSpec, Priors, SizeUnit, Values

_ON_OBJECT = 0.8
"""Grids are worth solving for if this share of the detections have a row whose cell lies on or beside them."""
_MAX_RELATIVE_ERROR = 0.08
"""The error, as a share of the median box size, that weighted NMS could explain under the right formula."""
_FIRST_HYPOTHESES, _MOST_FORMULAS = 12, 12
_MOST_HYPOTHESES, _MOST_SNAPPED, _MOST_SOLVED = 60, 40, 3


class Solved(NamedTuple):
    """A model that gives the answer's boxes, with each example's input size and the `Solution`'s cost."""

    spec: ModelSpec
    sizes: tuple[Size, ...]
    cost: int
    notes: tuple[str, ...]


class _Hypothesis(NamedTuple):
    """One choice of grids and resize rule, with the pairs of a detection and a row from all examples."""

    grids: Grids
    resize: str
    placements: list[Placement]
    rows: Rows
    detections: Array  # each pair's detection, numbered across all examples
    targets: Array  # that detection's corners, in input pixels
    weights: Array  # photo pixels per input pixel, or 0 for an edge that may have been clipped
    distances: Array  # from the cell to the middle of the box: above 1 if it is off the box

    @property
    def counts(self) -> tuple[int, int]:
        """Return the number of levels and the number of priors."""
        return len(self.grids.levels), sum(level.points for level in self.grids.levels)

    def best(self, costs: Array) -> Array:
        """Return the index of each detection's pair with the lowest cost."""
        order = np.lexsort((costs, self.detections))
        return order[np.diff(self.detections[order], prepend=-1) > 0]


class _Attempt(NamedTuple):
    """The linear system of one formula under one hypothesis, and its solution."""

    hypothesis: _Hypothesis
    formula: Formula
    chosen: Array  # a pair for each detection
    terms: Array
    targets: Array
    solution: squares.Solution


def solve(match: Match, resizes: Sequence[str]) -> list[Solved]:
    """Return the few models that give the boxes best. Among those that fit equally well, the simplest is first."""
    attempts, rounding = _attempts(match, resizes), rounding_of(match.examples)
    boxes = np.vstack([example.answer.xyxy for example in match.examples])
    least_error = min((attempt.solution.error for attempt in attempts), default=np.inf)
    if not least_error <= _MAX_RELATIVE_ERROR * np.median(boxes[:, 2:] - boxes[:, :2]):
        return []
    # If nothing is exact, a formula with a size for each prior can overfit and beat the right one, so keep more.
    max_error = 2 * least_error + rounding if least_error < 1 else 4 * least_error
    attempts = [attempt for attempt in attempts if attempt.solution.error <= max_error]

    def unknowns_then_error(attempt: _Attempt) -> tuple[int, float]:
        unknowns = int(np.count_nonzero(~np.isnan(attempt.solution.values)))
        return unknowns, max(attempt.solution.error, 2 * least_error + rounding)

    snapped = []
    for attempt in sorted(attempts, key=unknowns_then_error)[:_MOST_SNAPPED]:
        usual = attempt.formula.usual(*attempt.hypothesis.counts)
        solution = squares.snapped(attempt.terms, attempt.targets, usual, rounding)
        if not (solution.values[2:] <= 0).any():  # the size's gain, `scale_xy` and the priors must be positive
            snapped.append(attempt._replace(solution=solution))
    snapped.sort(key=lambda attempt: attempt.solution.cost)
    simplest = range(min(len(snapped), 2))
    near = [index for index, attempt in enumerate(snapped) if attempt.solution.error <= 3 * least_error + 2 * rounding]
    return [_as_model(match, snapped[index]) for index in dict.fromkeys([*simplest, *near[:_MOST_SOLVED]])]


def _attempts(match: Match, resizes: Sequence[str]) -> list[_Attempt]:
    """Solve every formula under the likeliest hypotheses, and only the best formulas under the others."""

    def mean_distance(hypothesis: _Hypothesis) -> float:
        return round(float(hypothesis.distances[hypothesis.best(hypothesis.distances)].mean()), 1)

    binding = match.bindings[0]
    to_try = list(formulas(binding.widths.bins, match.values, Field.CENTRE in binding.parts[0].fields))
    attempts: list[_Attempt] = []
    for index, hypothesis in enumerate(sorted(_hypotheses(match, resizes), key=mean_distance)[:_MOST_HYPOTHESES]):
        if index == _FIRST_HYPOTHESES:  # the grids differ only a little, so the best formulas remain the best
            errors = np.reshape([attempt.solution.error for attempt in attempts], (index, -1)).min(0)
            to_try = [to_try[best] for best in sorted(np.argsort(errors, kind="stable")[:_MOST_FORMULAS])]
        attempts += [_attempt(hypothesis, formula) for formula in to_try]
    return attempts


def _box_fields(reader: HeadReader, rows: Array) -> Array:
    """Return `(rows, 4)` box fields. DFL bins are reduced to their mean."""
    bins, views = reader.plan.coding.bins, reader.head.views
    fields = np.hstack([reader.read(view, 2 * bins, rows) for view in (views.box_first, views.box_second)])
    return fields if bins == 1 else softmax(fields.reshape(-1, 4, bins), axis=2) @ np.arange(bins)


def _located_rows(match: Match, grids: Grids, example_index: int, rows: Array, fields: Array) -> Rows:
    """Return one example's rows with their positions on the grids."""
    located = grids.locate(example_index, match.bindings[example_index], rows)
    inputs = np.broadcast_to(grids.sizes[example_index][::-1], (len(rows), 2))
    return Rows(fields, located[:, 0].astype(int), located[:, 1].astype(int), located[:, 2:4], located[:, 4:], inputs)


def _hypotheses(match: Match, resizes: Sequence[str]) -> Iterator[_Hypothesis]:
    """Yield each choice of grids and resize rule that puts most detections' cells on or beside their boxes."""
    examples, pairs = match.examples, match.pairs
    fields = [match.fields(index, photo_pairs.rows, _box_fields) for index, photo_pairs in enumerate(pairs)]
    boxes = [example.answer.xyxy[photo_pairs.detections] for example, photo_pairs in zip(examples, pairs, strict=True)]
    photos = np.repeat(np.arange(len(examples)), list(map(len, boxes)))
    starts = np.cumsum([0, *(len(example.answer) for example in examples)])
    detections = np.concatenate([photo_pairs.detections for photo_pairs in pairs]) + starts[photos]
    is_inside = np.vstack([example.is_unclipped(corners) for example, corners in zip(examples, boxes, strict=True)])
    for grids in candidates(match):
        per_photo = [
            _located_rows(match, grids, index, photo_pairs.rows, fields[index])
            for index, photo_pairs in enumerate(pairs)
        ]
        rows, seen = Rows(*map(np.concatenate, zip(*per_photo, strict=True))), set()
        for resize in resizes:
            placed = [example.placement(size, resize) for example, size in zip(examples, grids.sizes, strict=True)]
            placements = [placement for placement in placed if placement]
            key = np.round(placements, 6).tobytes()
            if len(placements) < len(placed) or key in seen:
                continue
            seen.add(key)
            gains, pads = np.tile(placements, 2)[photos].swapaxes(0, 1)
            targets = np.vstack(boxes) * gains + pads
            offsets = abs((rows.cells + 0.5) * rows.steps - (targets[:, :2] + targets[:, 2:]) / 2)
            distances = (offsets / (abs(targets[:, 2:] - targets[:, :2]) / 2 + rows.steps)).max(1)
            hypothesis = _Hypothesis(grids, resize, placements, rows, detections, targets, is_inside / gains, distances)
            if np.mean(distances[hypothesis.best(distances)] <= 1) >= _ON_OBJECT:
                yield hypothesis


def _attempt(hypothesis: _Hypothesis, formula: Formula) -> _Attempt:
    """Solve one formula. A detection with tied rows starts with the nearest cell, and then takes the nearest box."""
    terms, constants = formula.edges(hypothesis.rows, *hypothesis.counts)
    terms, targets = terms * hypothesis.weights[..., None], (hypothesis.targets - constants) * hypothesis.weights

    def solve_for(chosen: Array) -> _Attempt:
        is_unclipped = hypothesis.weights[chosen] > 0
        system = terms[chosen][is_unclipped], targets[chosen][is_unclipped]
        return _Attempt(hypothesis, formula, chosen, *system, squares.solve(*system))

    attempt = solve_for(hypothesis.best(hypothesis.distances))
    if len(attempt.chosen) == len(targets):  # there are no ties
        return attempt
    for _ in range(3):
        errors = abs(terms @ np.nan_to_num(attempt.solution.values) - targets).max(1)
        chosen = hypothesis.best(errors)
        if np.array_equal(chosen, attempt.chosen):
            break
        attempt = solve_for(chosen)
    return attempt


def _as_model(match: Match, attempt: _Attempt) -> Solved:
    """Return the model that the attempt describes, with estimates for the parameters that the answer leaves open."""
    hypothesis, formula, solution = attempt.hypothesis, attempt.formula, attempt.solution
    grids, coder, spec = hypothesis.grids, formula.coder, match.spec
    parameters = Parameters.of(solution.values.copy(), len(grids.levels))
    notes = _fill_scales(formula, grids, parameters.scales)
    has_sizes = Unit.PRIOR in coder.units
    if has_sizes:
        notes += _fill_sizes(match, attempt, parameters)
    levels = _levels(grids, parameters, has_sizes)
    if not np.isnan(parameters.centre_gain):
        coder = replace(coder, centre=coder.centre._replace(gain=parameters.centre_gain))
    if not np.isnan(parameters.size_gain):
        coder = replace(coder, size=coder.size._replace(gain=parameters.size_gain))
    offset = 0.0 if np.isnan(parameters.offset) else parameters.offset
    usual_multiple = min(max(level.stride or 1 for level in levels), 32)
    has_unusual_size = any(side % usual_multiple for size in grids.sizes for side in size)
    unit = SizeUnit.PIXELS if has_sizes and spec.score.activation == Activation.SOFTMAX else None
    spec = replace(
        spec,
        exports=(replace(spec.exports[0], row_order=grids.order),),
        priors=Priors(levels, offset, grids.step, unit, any_size=has_unusual_size),
        box=coder,
        score=replace(spec.score, stored=(Values(formula.values),)),
        input_size=grids.sizes[0],
        resize=hypothesis.resize,
    )
    if spec.keypoints:
        point = _keypoint_term(match, attempt, offset, parameters)
        spec = replace(spec, keypoints=replace(spec.keypoints, point=point))
    return Solved(spec, grids.sizes, solution.cost, tuple(notes))


def _levels(grids: Grids, parameters: Parameters, has_sizes: bool) -> tuple[Level, ...]:
    """Return the grids' levels with their `scale_xy` and, if the formula uses them, their priors' sizes."""
    sizes_by_level = np.split(parameters.sizes, np.cumsum([level.points for level in grids.levels])[:-1])
    levels = []
    for level, sizes, scale in zip(grids.levels, sizes_by_level, parameters.scales, strict=True):
        if has_sizes:
            levels.append(Level(level.stride, tuple(map(tuple, sizes.tolist())), scale_xy=float(scale)))
        else:
            levels.append(level._replace(scale_xy=float(scale)))
    return tuple(levels)


def _fill_scales(formula: Formula, grids: Grids, scales: Array) -> list[str]:
    """Set each unknown `scale_xy`, in place, to the first known one or to 1. Return a note if that matters."""
    is_unknown = np.isnan(scales)
    scales[is_unknown] = next(iter(scales[~is_unknown]), 1.0)
    if not (formula.uses_scale_xy and is_unknown.any()):
        return []
    strides = " or ".join(f"{grids.levels[index].stride:g}" for index in np.flatnonzero(is_unknown))
    return [f"No detection came from stride {strides}, so its scale_xy is that of another grid."]


def _fill_sizes(match: Match, attempt: _Attempt, parameters: Parameters) -> list[str]:
    """Give every prior a size, in place. Return notes that say which sizes are estimates."""
    grids, sizes, notes = attempt.hypothesis.grids, parameters.sizes, []
    strides = np.repeat([level.stride or 1 for level in grids.levels], [level.points for level in grids.levels])
    shared = anchors.from_other_grids(sizes, strides)
    if np.isnan(shared).sum() < np.isnan(sizes).sum():
        sizes[:] = shared
        notes.append("The grids have the same anchors, so those that won no detection are another grid's.")
    is_unknown = np.isnan(sizes)
    if not is_unknown.any():
        return notes
    photos = []
    for index, (example, placement) in enumerate(zip(match.examples, attempt.hypothesis.placements, strict=True)):
        firing = match.scored(index, anchors.MIN_SCORE)
        rows, classes, scores = (column[np.argsort(-firing.scores)[: anchors.MOST_ROWS]] for column in firing)
        located = _located_rows(match, grids, index, rows, match.fields(index, rows, _box_fields))
        boxes = placement.to_input(example.answer.xyxy)
        photos.append(anchors.PhotoRows(located, scores, classes, boxes, example.answer.class_ids))
    rough = np.concatenate([parameters[:3], parameters.scales, anchors.from_trend(sizes, strides).ravel()])
    agreed = anchors.from_agreement(attempt.formula, rough, np.asarray(~is_unknown.any(1)), photos)
    agreed = anchors.without_too_large(agreed, sizes, strides)
    guesses = anchors.from_trend(np.where(is_unknown, agreed, sizes), strides)
    sizes[is_unknown] = np.maximum(np.rint(guesses), 1)[is_unknown]
    has_fired = ~np.isnan(agreed).any(1)
    for chosen, text in (
        (has_fired, "Estimated from agreement with their neighbours, as they won no whole detection: the anchors"),
        (~has_fired, "Guessed from the others, as they never fired: the anchors"),
    ):
        priors = np.flatnonzero(chosen & is_unknown.any(1))
        if names := [f"{sizes[index, 0]:g}x{sizes[index, 1]:g} at stride {strides[index]:g}" for index in priors]:
            notes.append(f"{text} {', '.join(names)}. Add photos with objects of about that size.")
    return notes


def _keypoint_term(match: Match, attempt: _Attempt, offset: float, parameters: Parameters) -> Term:
    """Solve for the unit, gain and bias that decode the keypoints. Among good fits, return the simplest."""
    hypothesis, chosen, (_, count, size, _) = attempt.hypothesis, attempt.chosen, match.bindings[0].widths

    def read(reader: HeadReader, rows: Array) -> Array:
        assert reader.head.views.extras
        return reader.read(reader.head.views.extras, count * size, rows)

    stored, expected, is_inside = [], [], []
    for index, (example, pairs) in enumerate(zip(match.examples, match.pairs, strict=True)):
        if example.answer.keypoints is not None:
            points = example.answer.keypoints[pairs.detections, :, :2]
            stored.append(match.fields(index, pairs.rows, read).reshape(-1, count, size)[..., :2])
            expected.append(hypothesis.placements[index].to_input(points))
            is_inside.append(example.is_unclipped(points))
    fields, targets, is_unclipped = (np.concatenate(per_photo)[chosen] for per_photo in (stored, expected, is_inside))
    fields = fields[..., ::-1] if attempt.formula.coder.y_first else fields
    rows, boxes = hypothesis.rows.where(chosen), hypothesis.targets[chosen]
    lengths = {unit: rows.length(unit) for unit in (Unit.STRIDE, Unit.PIXEL, Unit.INPUT)}
    lengths |= {Unit.PRIOR: parameters.sizes[rows.priors], Unit.BOX: boxes[:, 2:] - boxes[:, :2]}
    snap = partial(squares.snapped, usual=[(1.0,), (0.0,)], rounding=rounding_of(match.examples))
    solutions = {}
    for unit, length in lengths.items():
        origins = boxes[:, :2] if unit == Unit.BOX else (rows.cells + offset) * rows.steps
        terms = np.stack([fields, np.ones_like(fields)], -1) * length[:, None, :, None]
        solutions[unit] = snap(terms[is_unclipped], (targets - origins[:, None])[is_unclipped])
    least_error = min(solution.error for solution in solutions.values())
    unit = min(solutions, key=lambda unit: (solutions[unit].error > 2 * least_error + 0.01, solutions[unit].cost))
    gain, bias = np.nan_to_num(solutions[unit].values).tolist()
    return Term(gain=gain, bias=bias, unit=unit)
