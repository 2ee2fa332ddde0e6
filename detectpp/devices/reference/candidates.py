"""Thresholding and decoding a detector's heads: the one scoring rule and the one box coder."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Activation, BoxForm, Clip, Extra, Function, PriorSource, Term, Unit
from detectpp.devices.decode_plan import Bounds, DecodePlan, Head, ScoreRule, TopK, View
from detectpp.devices.reference.maths import corners, floats, sigmoid, softmax
from detectpp.devices.reference.nms import make_pile

FUNCTIONS: dict[Function, Callable[[Array], Array]] = {
    Function.IDENTITY: lambda t: t,
    Function.SIGMOID: sigmoid,
    Function.TANH: np.tanh,
    Function.EXP: np.exp,
    Function.SQUARED_SIGMOID: lambda t: np.square(2 * sigmoid(t)),
    Function.SQUARED: lambda t: np.square(2 * t),
    Function.ODDS: lambda t: t / (1 - t),
}


def stored_fields(tensor: Array, view: View, image: int, cells: int, priors_per_cell: int, fields: int) -> Array:
    """`(cells, priors_per_cell, fields)` of one image, as stored. Unless channels are blocked, nothing is copied."""
    values = tensor.reshape(-1)[view.start + image * view.image_step :]
    if view.block > 1:
        channels = view.channel + np.arange(priors_per_cell)[:, None] * view.prior_channels + np.arange(fields)
        places = channels // view.block * view.field_step + channels % view.block
        return np.asarray(values[np.arange(cells)[:, None, None] * view.cell_step + places])
    steps = (view.cell_step, view.prior_step + view.prior_channels * view.field_step, view.field_step)
    first = values[view.channel * view.field_step :]
    return as_strided(
        first, (cells, priors_per_cell, fields), [step * values.strides[0] for step in steps], False, False
    )


def score(rule: ScoreRule, classes: Array, objectness: Array | None) -> Array:
    """Scores from `(rows, classes)` class fields and any `(rows, 1)` objectness fields."""
    if rule.activation != Activation.NONE:
        classes = softmax(classes, axis=1) if rule.activation == Activation.SOFTMAX else sigmoid(classes)
    scores = _to_power(classes, rule.class_power)
    return scores if objectness is None else scores * _to_power(_objectness(rule, objectness), rule.objectness_power)


def _objectness(rule: ScoreRule, fields: Array) -> Array:
    return fields if rule.activation == Activation.NONE else sigmoid(fields)


def _to_power(probabilities: Array, power: float) -> Array:
    return probabilities if power == 1 else np.maximum(probabilities, 0) ** np.float32(power)


class HeadReader:
    """Decodes rows of one head in one image. Row `cell * priors_per_cell + prior` is that prior of that cell."""

    def __init__(self, plan: DecodePlan, head: Head, tensors: Sequence[Array], image: int) -> None:
        self.plan, self.head, self.tensors, self.image = plan, head, tensors, image

    def read(self, view: View, fields: int, rows: Array | None = None) -> Array:
        """`(rows, fields)` as real numbers, for some rows or all."""
        head, tensor = self.head, self.tensors[view.tensor]
        stored = stored_fields(tensor, view, self.image, head.height * head.width, head.priors_per_cell, fields)
        chosen = stored.reshape(-1, fields) if rows is None else stored[divmod(rows, head.priors_per_cell)]
        values = chosen.astype(np.float32, copy=False)
        scale, zero_point = self.plan.quant[view.tensor]
        return values if tensor.dtype.kind == "f" else (values - zero_point) * scale

    def passing_rows(self) -> tuple[Array, Array]:
        """The rows with a score that is above the threshold or NaN, and all their scores."""
        head, views, rule = self.head, self.head.views, self.plan.scoring
        rows, objectness = np.arange(head.rows), None
        if views.objectness:
            objectness = self.read(views.objectness, 1)
            at_most = _to_power(_objectness(rule, objectness), rule.objectness_power)
            rows = np.flatnonzero(~(at_most <= rule.threshold))
            objectness = objectness[rows]
        scores = score(rule, self.read(views.scores, rule.classes, rows if views.objectness else None), objectness)
        if rule.background >= 0:
            scores = np.where(np.arange(rule.classes) == rule.background, -np.inf, scores)
        if rule.peaks:
            scores = np.where(self._are_peaks()[rows], scores, -np.inf)
        passing = ~(scores.max(1) <= rule.threshold)
        if views.filled_rows:
            passing &= rows < self.read(views.filled_rows, 1, rows)[:, 0]
        return rows[passing], scores[passing]

    def _are_peaks(self) -> Array:
        head, classes = self.head, self.plan.scoring.classes
        planes = self.read(head.views.scores, classes).reshape(head.height, head.width, -1)
        padded = np.pad(planes, [(1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
        higher = sliding_window_view(padded, (3, 3), (0, 1)) > planes[..., None, None]
        return np.asarray(~higher.any((3, 4))).reshape(head.rows, classes)

    def priors(self, rows: Array) -> Array:
        head, coding = self.head, self.plan.coding
        cells, within = divmod(rows, head.priors_per_cell)
        priors: Array = head.priors[cells if head.source == PriorSource.TABLE else within]
        if head.step_x:
            positions = np.column_stack(divmod(cells, head.width)[::-1]).astype(np.float32)
            priors["point"] += positions * floats(head.step_x, head.step_y)
        if head.views.rois:
            rois = self.read(head.views.rois, 4, rows)
            priors["size"] = rois[:, 2:] - rois[:, :2] + floats(coding.roi_extra_x, coding.roi_extra_y)
            priors["point"] = rois[:, :2] + priors["size"] / 2
        return priors

    def angles(self, rows: Array) -> Array:
        """`(rows, 1)` radians, which are 0 for upright boxes."""
        extras, view = self.plan.extras, self.head.views.extras
        if extras.kind != Extra.ANGLE or not view:
            return np.zeros((len(rows), 1), np.float32)
        return FUNCTIONS[extras.term.function](self.read(view, 1, rows)) * extras.term.gain + extras.term.bias

    def boxes(self, rows: Array, class_ids: Array) -> Array:
        """In input pixels: the corners, or the centre and size of an oriented box."""
        coding, priors, is_oriented = self.plan.coding, self.priors(rows), self.plan.extras.kind == Extra.ANGLE
        first = self._box_half(self.head.views.box_first, rows, class_ids)
        second = self._box_half(self.head.views.box_second, rows, class_ids)
        match coding.form:
            case BoxForm.CXCYWH:
                centres, sizes = self._points(self.head.centre, priors, first), self._sizes(priors, second)
                return np.hstack([centres, sizes]) if is_oriented else corners(centres, sizes)
            case BoxForm.XYXY:
                return np.hstack([self._points(self.head.centre, priors, half) for half in (first, second)])
            case BoxForm.SIDES:
                before, after = self._sizes(priors, first), self._sizes(priors, second)
                if not is_oriented:
                    return np.hstack([priors["point"] - before, priors["point"] + after])
                shifts, angles = (after - before) / 2, self.angles(rows)
                turned = shifts * np.cos(angles) + shifts[:, ::-1] * floats(-1, 1) * np.sin(angles)
                return np.hstack([priors["point"] + turned, before + after])

    def extras(self, rows: Array) -> Array:
        """`(rows, fields)`: keypoints in input pixels, or mask coefficients."""
        extras, views = self.plan.extras, self.head.views
        assert views.extras
        values = self.read(views.extras, extras.fields, rows)
        if extras.kind == Extra.COEFFICIENTS:
            is_scaled = extras.times_objectness and views.objectness
            return values * _objectness(self.plan.scoring, self.read(is_scaled, 1, rows)) if is_scaled else values
        priors = self.priors(rows)
        priors["variances"] = 1
        if extras.term.unit == Unit.BOX:
            boxes = self.boxes(rows, np.zeros_like(rows))
            priors["point"], priors["size"] = clipped(self.plan.bounds, boxes)[:, :2], boxes[:, 2:] - boxes[:, :2]
        size, count = extras.point_size, extras.fields // extras.point_size
        points = values.reshape(-1, size, count).swapaxes(1, 2) if extras.by_axis else values.reshape(-1, count, size)
        pairs = points[..., 1::-1] if self.plan.coding.y_first else points[..., :2]
        points[..., :2] = pairs if extras.are_absolute else self._points(extras.term, priors[:, None], pairs)
        points[..., 2:] = FUNCTIONS[extras.visibility](points[..., 2:])
        return points.reshape(values.shape)

    def _box_half(self, view: View, rows: Array, class_ids: Array) -> Array:
        """Two of each box's four numbers, as x and y."""
        coding, fields = self.plan.coding, 2 * self.plan.coding.bins
        if coding.per_class:
            every = self.read(view, 2 * fields * self.plan.scoring.classes - fields, rows)
            t = np.take_along_axis(every, 2 * fields * class_ids[:, None] + np.arange(fields), axis=1)
        else:
            t = self.read(view, fields, rows)
        if coding.bins > 1:
            t = softmax(t.reshape(-1, 2, coding.bins), axis=2) @ np.arange(coding.bins, dtype=np.float32)
        return t[:, ::-1] if coding.y_first else t

    def _length(self, unit: Unit, priors: Array) -> Array:
        match unit:
            case Unit.PIXEL:
                return floats(1, 1)
            case Unit.INPUT:
                return floats(self.plan.coding.input_width, self.plan.coding.input_height)
            case Unit.STRIDE:
                return priors["stride"]
            case Unit.PRIOR | Unit.BOX:  # for which the caller passes the box as the prior
                return priors["size"]

    def _points(self, term: Term, priors: Array, t: Array) -> Array:
        offsets = FUNCTIONS[term.function](t) * (term.gain * priors["variances"][..., :2]) + term.bias
        return np.asarray(priors["point"] + offsets * self._length(term.unit, priors))

    def _sizes(self, priors: Array, t: Array) -> Array:
        term = self.plan.coding.size
        t = np.minimum(t * (term.gain * priors["variances"][:, 2:]), term.limit)
        return np.asarray(FUNCTIONS[term.function](t) * self._length(term.unit, priors))


def clipped(bounds: Bounds, boxes: Array) -> Array:
    least, most = floats(bounds.left, bounds.top), floats(bounds.right, bounds.bottom)
    if bounds.clip == Clip.SHIFT:
        boxes = boxes + np.tile(np.maximum(least - boxes[:, :2], 0), 2)
    return boxes if bounds.clip == Clip.NONE else boxes.clip(np.tile(least, 2), np.tile(most, 2))


def find(plan: DecodePlan, image: int, *tensors: Array) -> tuple[Array, int]:
    """One image's candidates, and how many rows were dropped as damaged."""
    piles, dropped, first_row = [], 0, 0
    for head in plan.heads:
        pile, damaged = _find_in(HeadReader(plan, head, tensors, image))
        pile["index"] += first_row * plan.scoring.classes
        piles.append(pile)
        dropped, first_row = dropped + damaged, first_row + head.rows
    pile = np.concatenate(piles)
    return _best(plan.top_k, pile) if plan.top_k else pile, dropped


def _best(rule: TopK, pile: Array) -> Array:
    scopes = pile["class_id"] if rule.by_class else np.searchsorted(rule.level_ends, pile["index"], side="right")
    order = np.lexsort((pile["index"], -pile["score"], scopes))
    ranks = np.arange(len(pile)) - np.searchsorted(scopes[order], scopes[order])
    return np.asarray(pile[order[ranks < rule.most]])


def _find_in(reader: HeadReader) -> tuple[Array, int]:
    rule, bounds, named_by = reader.plan.scoring, reader.plan.bounds, reader.head.views.class_ids
    rows, scores = reader.passing_rows()
    passing = (scores > rule.threshold) & np.isfinite(scores)
    damaged = np.asarray((~(scores <= rule.threshold) & ~passing).any(1))
    if not rule.multi_label:
        passing &= np.arange(rule.classes) == np.where(passing, scores, -np.inf).argmax(1, keepdims=True)
    at, classes = np.nonzero(passing)
    boxes, angles = reader.boxes(rows[at], classes), reader.angles(rows[at])[:, 0]
    named = np.rint(reader.read(named_by, 1, rows[at]))[:, 0] if named_by else np.zeros(len(at))

    sound = np.isfinite(boxes).all(1) & np.isfinite(angles) & (named >= 0) & (named <= 2**24)
    damaged[at[~sound]] = True
    boxes = clipped(bounds, boxes)
    kept = sound & ~(boxes[:, 2:] - boxes[:, :2] < bounds.min_size).any(1)
    if reader.plan.only:
        kept &= np.isin(classes + named, reader.plan.only)
    boxes = boxes * np.tile(floats(bounds.scale_x, bounds.scale_y), 2)
    pile = make_pile(boxes, scores[at, classes], classes + named, rows[at] * rule.classes + classes, angles)
    return pile[kept], int(damaged.sum())


def gather(plan: DecodePlan, image: int, tensors: Sequence[Array], survivors: Array) -> Array:
    """The keypoints or mask coefficients of one image's survivors."""
    gathered = np.empty((len(survivors), plan.extras.fields), np.float32)
    rows = survivors["index"].astype(int) // plan.scoring.classes
    for head in plan.heads:
        own = (rows >= 0) & (rows < head.rows)
        gathered[own] = HeadReader(plan, head, tensors, image).extras(rows[own])
        rows = rows - head.rows
    return gathered
