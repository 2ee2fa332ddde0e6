"""Thresholds and decodes a detector's heads. One scoring rule and one box coder serve every model."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Activation, BoxForm, Clip, Extra, Function, PriorSource, Term, Unit
from detectpp.devices.decode_plan import Bounds, DecodePlan, Head, ScoreRule, TopK, View
from detectpp.devices.reference.maths import corners, floats, sigmoid, softmax
from detectpp.devices.reference.nms import make_candidates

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
    """Return one image's `(cells, priors_per_cell, fields)` as stored. Only blocked channels are copied."""
    values = tensor.reshape(-1)[view.start + image * view.image_step :]
    if view.block > 1:
        channels = view.channel + np.arange(priors_per_cell)[:, None] * view.prior_channels + np.arange(fields)
        offsets = channels // view.block * view.field_step + channels % view.block
        return np.asarray(values[np.arange(cells)[:, None, None] * view.cell_step + offsets])
    steps = (view.cell_step, view.prior_step + view.prior_channels * view.field_step, view.field_step)
    first = values[view.channel * view.field_step :]
    return as_strided(
        first, (cells, priors_per_cell, fields), [step * values.strides[0] for step in steps], False, False
    )


def score(rule: ScoreRule, classes: Array, objectness: Array | None) -> Array:
    """Return the scores for `(rows, classes)` class fields and optional `(rows, 1)` objectness fields."""
    if rule.activation != Activation.NONE:
        classes = softmax(classes, axis=1) if rule.activation == Activation.SOFTMAX else sigmoid(classes)
    scores = _to_power(classes, rule.class_power)
    return scores if objectness is None else scores * _to_power(_objectness(rule, objectness), rule.objectness_power)


def _objectness(rule: ScoreRule, fields: Array) -> Array:
    return fields if rule.activation == Activation.NONE else sigmoid(fields)


def _to_power(probabilities: Array, power: float) -> Array:
    return probabilities if power == 1 else np.maximum(probabilities, 0) ** np.float32(power)


class HeadReader:
    """A decoder for the rows of one head in one image. A row's number is `cell * priors_per_cell + prior`."""

    def __init__(self, plan: DecodePlan, head: Head, tensors: Sequence[Array], image: int) -> None:
        self.plan, self.head, self.tensors, self.image = plan, head, tensors, image

    def read(self, view: View, fields: int, rows: Array | None = None) -> Array:
        """Return `(rows, fields)` as dequantised float32, for the given rows or else for all."""
        head, tensor = self.head, self.tensors[view.tensor]
        stored = stored_fields(tensor, view, self.image, head.height * head.width, head.priors_per_cell, fields)
        chosen = stored.reshape(-1, fields) if rows is None else stored[divmod(rows, head.priors_per_cell)]
        values = chosen.astype(np.float32, copy=False)
        scale, zero_point = self.plan.quant[view.tensor]
        return values if tensor.dtype.kind == "f" else (values - zero_point) * scale

    def passing_rows(self) -> tuple[Array, Array]:
        """Return the rows that have a score above the threshold or NaN, and their scores for all classes."""
        head, views, rule = self.head, self.head.views, self.plan.scoring
        rows, objectness = np.arange(head.rows), None
        if views.objectness:
            objectness = self.read(views.objectness, 1)
            upper_bound = _to_power(_objectness(rule, objectness), rule.objectness_power)
            rows = np.flatnonzero(~(upper_bound <= rule.threshold))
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
        """Return `(rows, classes)`: True where no cell in the 3x3 neighbourhood has a higher value."""
        head, classes = self.head, self.plan.scoring.classes
        planes = self.read(head.views.scores, classes).reshape(head.height, head.width, -1)
        padded = np.pad(planes, [(1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
        higher = sliding_window_view(padded, (3, 3), (0, 1)) > planes[..., None, None]
        return np.asarray(~higher.any((3, 4))).reshape(head.rows, classes)

    def priors(self, rows: Array) -> Array:
        """Return each row's prior as a `PRIOR` array, placed at its cell or taken from its ROI."""
        head, coding = self.head, self.plan.coding
        cells, prior_in_cell = divmod(rows, head.priors_per_cell)
        priors: Array = head.priors[cells if head.source == PriorSource.TABLE else prior_in_cell]
        if head.step_x:
            positions = np.column_stack(divmod(cells, head.width)[::-1]).astype(np.float32)
            priors["point"] += positions * floats(head.step_x, head.step_y)
        if head.views.rois:
            rois = self.read(head.views.rois, 4, rows)
            priors["size"] = rois[:, 2:] - rois[:, :2] + floats(coding.roi_extra_x, coding.roi_extra_y)
            priors["point"] = rois[:, :2] + priors["size"] / 2
        return priors

    def angles(self, rows: Array) -> Array:
        """Return `(rows, 1)` angles in radians, which are 0 for upright boxes."""
        extras, view = self.plan.extras, self.head.views.extras
        if extras.kind != Extra.ANGLE or not view:
            return np.zeros((len(rows), 1), np.float32)
        return FUNCTIONS[extras.term.function](self.read(view, 1, rows)) * extras.term.gain + extras.term.bias

    def boxes(self, rows: Array, class_ids: Array) -> Array:
        """Return `(rows, 4)` boxes in input pixels: corners, or the centre and size of oriented boxes."""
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
                rotated = shifts * np.cos(angles) + shifts[:, ::-1] * floats(-1, 1) * np.sin(angles)
                return np.hstack([priors["point"] + rotated, before + after])

    def extras(self, rows: Array) -> Array:
        """Return `(rows, fields)`: keypoints in input pixels, or mask coefficients."""
        extras, views = self.plan.extras, self.head.views
        assert views.extras
        values = self.read(views.extras, extras.fields, rows)
        if extras.kind == Extra.COEFFICIENTS:
            if extras.times_objectness and views.objectness:
                return values * _objectness(self.plan.scoring, self.read(views.objectness, 1, rows))
            return values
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
        """Return two of each box's four numbers, in the order x, y. DFL bins are reduced to their mean."""
        coding, fields = self.plan.coding, 2 * self.plan.coding.bins
        if coding.per_class:
            all_classes = self.read(view, 2 * fields * self.plan.scoring.classes - fields, rows)
            values = np.take_along_axis(all_classes, 2 * fields * class_ids[:, None] + np.arange(fields), axis=1)
        else:
            values = self.read(view, fields, rows)
        if coding.bins > 1:
            values = softmax(values.reshape(-1, 2, coding.bins), axis=2) @ np.arange(coding.bins, dtype=np.float32)
        return values[:, ::-1] if coding.y_first else values

    def _length(self, unit: Unit, priors: Array) -> Array:
        """Return the unit's length in input pixels, as x and y."""
        match unit:
            case Unit.PIXEL:
                return floats(1, 1)
            case Unit.INPUT:
                return floats(self.plan.coding.input_width, self.plan.coding.input_height)
            case Unit.STRIDE:
                return priors["stride"]
            case Unit.PRIOR | Unit.BOX:  # for BOX, the caller passes the box as the prior
                return priors["size"]

    def _points(self, term: Term, priors: Array, values: Array) -> Array:
        """Decode offsets from the priors into points in input pixels."""
        offsets = FUNCTIONS[term.function](values) * (term.gain * priors["variances"][..., :2]) + term.bias
        return np.asarray(priors["point"] + offsets * self._length(term.unit, priors))

    def _sizes(self, priors: Array, values: Array) -> Array:
        """Decode sizes, or distances to the sides, into input pixels."""
        term = self.plan.coding.size
        values = np.minimum(values * (term.gain * priors["variances"][:, 2:]), term.limit)
        return np.asarray(FUNCTIONS[term.function](values) * self._length(term.unit, priors))


def clipped(bounds: Bounds, boxes: Array) -> Array:
    """Return the boxes, clipped to the bounds or shifted into them as `bounds.clip` says."""
    low, high = floats(bounds.left, bounds.top), floats(bounds.right, bounds.bottom)
    if bounds.clip == Clip.SHIFT:
        boxes = boxes + np.tile(np.maximum(low - boxes[:, :2], 0), 2)
    return boxes if bounds.clip == Clip.NONE else boxes.clip(np.tile(low, 2), np.tile(high, 2))


def find_candidates(plan: DecodePlan, image: int, *tensors: Array) -> tuple[Array, int]:
    """Return one image's candidates, and the number of rows that were dropped as invalid."""
    per_head, dropped, first_row = [], 0, 0
    for head in plan.heads:
        candidates, invalid_rows = _find_in_head(HeadReader(plan, head, tensors, image))
        candidates["index"] += first_row * plan.scoring.classes
        per_head.append(candidates)
        dropped, first_row = dropped + invalid_rows, first_row + head.rows
    candidates = np.concatenate(per_head)
    return _top_k(plan.top_k, candidates) if plan.top_k else candidates, dropped


def _top_k(rule: TopK, candidates: Array) -> Array:
    """Return the best `rule.most` candidates of each class or of each level."""
    scopes = (
        candidates["class_id"] if rule.by_class else np.searchsorted(rule.level_ends, candidates["index"], side="right")
    )
    order = np.lexsort((candidates["index"], -candidates["score"], scopes))
    ranks = np.arange(len(candidates)) - np.searchsorted(scopes[order], scopes[order])
    return np.asarray(candidates[order[ranks < rule.most]])


def _find_in_head(reader: HeadReader) -> tuple[Array, int]:
    """Return one head's candidates, and the number of rows with a non-finite value or an invalid class id."""
    rule, bounds, class_id_view = reader.plan.scoring, reader.plan.bounds, reader.head.views.class_ids
    rows, scores = reader.passing_rows()
    passing = (scores > rule.threshold) & np.isfinite(scores)
    is_invalid_row = np.asarray((~(scores <= rule.threshold) & ~passing).any(1))
    if not rule.multi_label:
        passing &= np.arange(rule.classes) == np.where(passing, scores, -np.inf).argmax(1, keepdims=True)
    indices, classes = np.nonzero(passing)
    boxes, angles = reader.boxes(rows[indices], classes), reader.angles(rows[indices])[:, 0]
    stored_ids = (
        np.rint(reader.read(class_id_view, 1, rows[indices]))[:, 0] if class_id_view else np.zeros(len(indices))
    )

    is_valid = np.isfinite(boxes).all(1) & np.isfinite(angles) & (stored_ids >= 0) & (stored_ids <= 2**24)
    is_invalid_row[indices[~is_valid]] = True
    boxes = clipped(bounds, boxes)
    kept = is_valid & ~(boxes[:, 2:] - boxes[:, :2] < bounds.min_size).any(1)
    if reader.plan.only:
        kept &= np.isin(classes + stored_ids, reader.plan.only)
    boxes = boxes * np.tile(floats(bounds.scale_x, bounds.scale_y), 2)
    candidates = make_candidates(
        boxes, scores[indices, classes], classes + stored_ids, rows[indices] * rule.classes + classes, angles
    )
    return candidates[kept], int(is_invalid_row.sum())


def gather_extras(plan: DecodePlan, image: int, tensors: Sequence[Array], kept: Array) -> Array:
    """Return the keypoints or mask coefficients of one image's kept boxes."""
    gathered = np.empty((len(kept), plan.extras.fields), np.float32)
    rows = kept["index"].astype(int) // plan.scoring.classes
    for head in plan.heads:
        in_head = (rows >= 0) & (rows < head.rows)
        gathered[in_head] = HeadReader(plan, head, tensors, image).extras(rows[in_head])
        rows = rows - head.rows
    return gathered
