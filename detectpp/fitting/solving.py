"""From rows that match by score, to the grids, formula and priors that give the answer's boxes."""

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
from detectpp.fitting import anchors, grids, squares
from detectpp.fitting.examples import rounding_of
from detectpp.fitting.formulas import Formula, Numbers, Rows, formulas
from detectpp.fitting.grids import Grids
from detectpp.fitting.matching import Match
from detectpp.models.spec import Field, Level, ModelSpec, Priors, SizeUnit, Values

_ON_OBJECT = 0.8
"""Grids are worth solving for if this share of the detections have a row whose cell lies on or beside them."""
_ROUGH = 0.08
"""As a share of the usual box's size: the error that weighted NMS may leave under the right formula."""
_FIRST_SCENES, _MOST_FORMULAS = 12, 12
_MOST_SCENES, _MOST_SNAPPED, _MOST_SOLVED = 60, 40, 3


class Solved(NamedTuple):
    spec: ModelSpec
    sizes: tuple[Size, ...]
    error: float
    cost: int
    notes: tuple[str, ...]


class _Scene(NamedTuple):
    """The pairs of all examples, under one choice of grids and one resize rule."""

    grids: Grids
    resize: str
    placements: list[Placement]
    rows: Rows
    owners: Array  # each pair's detection, counted through all examples
    targets: Array  # that detection's corners, in input pixels
    weights: Array  # from input pixels to the photo's, or 0 for an edge that may have been clipped
    distances: Array  # from the cell to the middle of the box: above 1 if it is off the box

    @property
    def counts(self) -> tuple[int, int]:
        return len(self.grids.levels), sum(level.points for level in self.grids.levels)

    def best(self, badness: Array) -> Array:
        """The least bad pair of each detection."""
        order = np.lexsort((badness, self.owners))
        return order[np.diff(self.owners[order], prepend=-1) > 0]


class _Attempt(NamedTuple):
    scene: _Scene
    formula: Formula
    chosen: Array  # a pair for each detection
    terms: Array
    targets: Array
    solution: squares.Solution


def solve(match: Match, resizes: Sequence[str]) -> list[Solved]:
    """The few models that give the boxes best; of those that do equally well, the simplest first."""
    binding, rounding = match.bindings[0], rounding_of(match.examples)
    scenes = list(_scenes(match, resizes))
    scenes.sort(key=lambda scene: round(float(scene.distances[scene.best(scene.distances)].mean()), 1))
    every = list(formulas(binding.widths.bins, match.values, Field.CENTRE in binding.parts[0].fields))
    attempts: list[_Attempt] = []
    for at, scene in enumerate(scenes[:_MOST_SCENES]):
        if at == _FIRST_SCENES:  # the grids are only a little off, so the formulas that did best remain the best
            errors = np.reshape([each.solution.error for each in attempts], (at, -1)).min(0)
            every = [every[place] for place in sorted(np.argsort(errors, kind="stable")[:_MOST_FORMULAS])]
        attempts += [_attempt(scene, formula) for formula in every]
    boxes = np.vstack([example.answer.xyxy for example in match.examples])
    least = min((each.solution.error for each in attempts), default=np.inf)
    if not least <= _ROUGH * np.median(boxes[:, 2:] - boxes[:, :2]):
        return []
    # Where nothing is exact, a formula with a size for each prior can follow the noise and outdo the right one.
    most = 2 * least + rounding if least < 1 else 4 * least
    attempts = [each for each in attempts if each.solution.error <= most]
    attempts.sort(
        key=lambda each: (
            np.count_nonzero(~np.isnan(each.solution.values)),
            max(each.solution.error, 2 * least + rounding),
        )
    )
    snapped = []
    for each in attempts[:_MOST_SNAPPED]:
        solution = squares.snapped(each.terms, each.targets, each.formula.usual(*each.scene.counts), rounding)
        if not (solution.values[2:] <= 0).any():
            snapped.append(each._replace(solution=solution))
    snapped.sort(key=lambda each: each.solution.cost)
    near = [at for at, each in enumerate(snapped) if each.solution.error <= 3 * least + 2 * rounding]
    return [_described(match, snapped[at]) for at in dict.fromkeys([*range(len(snapped))[:2], *near[:_MOST_SOLVED]])]


def _box_fields(reader: HeadReader, rows: Array) -> Array:
    bins, views = reader.plan.coding.bins, reader.head.views
    fields = np.hstack([reader.read(view, 2 * bins, rows) for view in (views.box_first, views.box_second)])
    return fields if bins == 1 else softmax(fields.reshape(-1, 4, bins), axis=2) @ np.arange(bins)


def _rows(match: Match, on: Grids, at: int, rows: Array, fields: Array) -> Rows:
    places = on.locate(at, match.bindings[at], rows)
    inputs = np.broadcast_to(on.sizes[at][::-1], (len(rows), 2))
    return Rows(fields, places[:, 0].astype(int), places[:, 1].astype(int), places[:, 2:4], places[:, 4:], inputs)


def _scenes(match: Match, resizes: Sequence[str]) -> Iterator[_Scene]:
    examples, pairs = match.examples, match.pairs
    fields = [match.fields(at, own.rows, _box_fields) for at, own in enumerate(pairs)]
    boxes = [example.answer.xyxy[own.detections] for example, own in zip(examples, pairs, strict=True)]
    photos = np.repeat(np.arange(len(examples)), list(map(len, boxes)))
    starts = np.cumsum([0, *(len(example.answer) for example in examples)])
    owners = np.concatenate([own.detections for own in pairs]) + starts[photos]
    is_inside = np.vstack([example.is_inside(own) for example, own in zip(examples, boxes, strict=True)])
    for on in grids.candidates(match):
        each = [_rows(match, on, at, own.rows, fields[at]) for at, own in enumerate(pairs)]
        rows, seen = Rows(*map(np.concatenate, zip(*each, strict=True))), set()
        for resize in resizes:
            placed = [example.placement(size, resize) for example, size in zip(examples, on.sizes, strict=True)]
            placements = [placement for placement in placed if placement]
            if len(placements) < len(placed) or (key := np.round(placements, 6).tobytes()) in seen:
                continue
            seen.add(key)
            gains, pads = np.tile(placements, 2)[photos].swapaxes(0, 1)
            targets = np.vstack(boxes) * gains + pads
            apart = abs((rows.cells + 0.5) * rows.steps - (targets[:, :2] + targets[:, 2:]) / 2)
            distances = (apart / (abs(targets[:, 2:] - targets[:, :2]) / 2 + rows.steps)).max(1)
            scene = _Scene(on, resize, placements, rows, owners, targets, is_inside / gains, distances)
            if np.mean(distances[scene.best(distances)] <= 1) >= _ON_OBJECT:
                yield scene


def _attempt(scene: _Scene, formula: Formula) -> _Attempt:
    """Where scores tie, the nearest cell is tried first, and then the row whose box comes nearest."""
    terms, constants = formula.edges(scene.rows, *scene.counts)
    terms, targets = terms * scene.weights[..., None], (scene.targets - constants) * scene.weights

    def on(chosen: Array) -> _Attempt:
        is_open = scene.weights[chosen] > 0
        own = terms[chosen][is_open], targets[chosen][is_open]
        return _Attempt(scene, formula, chosen, *own, squares.solve(*own))

    attempt = on(scene.best(scene.distances))
    for _ in range(3 if len(attempt.chosen) < len(targets) else 0):
        errors = abs(terms @ np.nan_to_num(attempt.solution.values) - targets).max(1)
        chosen = scene.best(errors)
        if np.array_equal(chosen, attempt.chosen):
            break
        attempt = on(chosen)
    return attempt


def _described(match: Match, attempt: _Attempt) -> Solved:
    scene, formula, solution = attempt.scene, attempt.formula, attempt.solution
    on, coder, numbers = scene.grids, formula.coder, Numbers.of(solution.values.copy(), scene.counts[0])
    notes, scales = [], numbers.scales
    if formula.is_stretched and (unseen := np.isnan(scales)).any():
        strides = " or ".join(f"{level.stride:g}" for level, is_so in zip(on.levels, unseen, strict=True) if is_so)
        notes.append(f"No detection came from stride {strides}, so its scale_xy is that of another grid.")
    scales[np.isnan(scales)] = next(iter(scales[~np.isnan(scales)]), 1.0)
    if has_sizes := Unit.PRIOR in coder.units:
        notes += _fill_sizes(match, attempt, numbers)
    sizes = np.split(numbers.sizes, np.cumsum([level.points for level in on.levels]))
    levels = [
        Level(level.stride, tuple(map(tuple, own.tolist())), scale_xy=float(scale))
        if has_sizes
        else level._replace(scale_xy=float(scale))
        for level, own, scale in zip(on.levels, sizes, scales, strict=False)
    ]
    if not np.isnan(numbers.centre_gain):
        coder = replace(coder, centre=coder.centre._replace(gain=numbers.centre_gain))
    if not np.isnan(numbers.size_gain):
        coder = replace(coder, size=coder.size._replace(gain=numbers.size_gain))
    offset, spec = 0.0 if np.isnan(numbers.offset) else numbers.offset, match.spec
    is_ragged = any(side % min(max(level.stride or 1 for level in levels), 32) for size in on.sizes for side in size)
    unit = SizeUnit.PIXELS if has_sizes and spec.score.activation == Activation.SOFTMAX else None
    spec = replace(
        spec,
        exports=(replace(spec.exports[0], row_order=on.order),),
        priors=Priors(tuple(levels), offset, on.step, unit, any_size=is_ragged),
        box=coder,
        score=replace(spec.score, stored=(Values(formula.values),)),
        input_size=on.sizes[0],
        resize=scene.resize,
    )
    if spec.keypoints:
        spec = replace(spec, keypoints=replace(spec.keypoints, point=_keypoint_term(match, attempt, offset, numbers)))
    return Solved(spec, on.sizes, solution.error, solution.cost, tuple(notes))


def _fill_sizes(match: Match, attempt: _Attempt, numbers: Numbers) -> list[str]:
    """Give every prior a size, in place, and say which are estimates."""
    on, sizes, notes = attempt.scene.grids, numbers.sizes, []
    strides = np.repeat([level.stride or 1 for level in on.levels], [level.points for level in on.levels])
    if np.isnan(shared := anchors.from_other_grids(sizes, strides)).sum() < np.isnan(sizes).sum():
        sizes[:] = shared
        notes.append("The grids have the same anchors, so those that won no detection are another grid's.")
    if not (is_open := np.isnan(sizes)).any():
        return notes
    sightings = []
    for at, (example, placement) in enumerate(zip(match.examples, attempt.scene.placements, strict=True)):
        firing = match.scored(at, anchors.FAINT)
        rows, classes, scores = (each[np.argsort(-firing.scores)[: anchors.MOST_ROWS]] for each in firing)
        own = _rows(match, on, at, rows, match.fields(at, rows, _box_fields))
        boxes = placement.to_input(example.answer.xyxy)
        sightings.append(anchors.Sighting(own, scores, classes, boxes, example.answer.class_ids))
    rough = np.concatenate([numbers[:3], numbers.scales, anchors.from_trend(sizes, strides).ravel()])
    agreed = anchors.from_agreement(attempt.formula, rough, np.asarray(~is_open.any(1)), sightings)
    agreed = anchors.in_order(agreed, sizes, strides)
    guesses = anchors.from_trend(np.where(is_open, agreed, sizes), strides)
    sizes[is_open] = np.maximum(np.rint(guesses), 1)[is_open]
    has_fired = ~np.isnan(agreed).any(1)
    for chosen, text in (
        (has_fired, "Estimated from agreement with their neighbours, as they won no whole detection: the anchors"),
        (~has_fired, "Guessed from the others, as they never fired: the anchors"),
    ):
        which = np.flatnonzero(chosen & is_open.any(1))
        if names := [f"{sizes[at, 0]:g}x{sizes[at, 1]:g} at stride {strides[at]:g}" for at in which]:
            notes.append(f"{text} {', '.join(names)}. Add photos with objects of about that size.")
    return notes


def _keypoint_term(match: Match, attempt: _Attempt, offset: float, numbers: Numbers) -> Term:
    scene, chosen, (_, count, size, _) = attempt.scene, attempt.chosen, match.bindings[0].widths

    def read(reader: HeadReader, rows: Array) -> Array:
        assert reader.head.views.extras
        return reader.read(reader.head.views.extras, count * size, rows)

    stored, expected, is_inside = [], [], []
    for at, (example, own) in enumerate(zip(match.examples, match.pairs, strict=True)):
        if example.answer.keypoints is not None:
            points = example.answer.keypoints[own.detections, :, :2]
            stored.append(match.fields(at, own.rows, read).reshape(-1, count, size)[..., :2])
            expected.append(scene.placements[at].to_input(points))
            is_inside.append(example.is_inside(points))
    fields, targets, is_open = (np.concatenate(each)[chosen] for each in (stored, expected, is_inside))
    fields = fields[..., ::-1] if attempt.formula.coder.y_first else fields
    rows, boxes = scene.rows.where(chosen), scene.targets[chosen]
    lengths = {unit: rows.length(unit) for unit in (Unit.STRIDE, Unit.PIXEL, Unit.INPUT)}
    lengths |= {Unit.PRIOR: numbers.sizes[rows.priors], Unit.BOX: boxes[:, 2:] - boxes[:, :2]}
    snap = partial(squares.snapped, usual=[(1.0,), (0.0,)], rounding=rounding_of(match.examples))
    found = {}
    for unit, length in lengths.items():
        origins = boxes[:, :2] if unit == Unit.BOX else (rows.cells + offset) * rows.steps
        terms = np.stack([fields, np.ones_like(fields)], -1) * length[:, None, :, None]
        found[unit] = snap(terms[is_open], (targets - origins[:, None])[is_open])
    least = min(each.error for each in found.values())
    unit = min(found, key=lambda each: (found[each].error > 2 * least + 0.01, found[each].cost))
    gain, bias = np.nan_to_num(found[unit].values).tolist()
    return Term(gain=gain, bias=bias, unit=unit)
