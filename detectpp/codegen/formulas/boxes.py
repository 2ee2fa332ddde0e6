"""From a row's fields to a box in the input's pixels, with any keypoints, angle or mask coefficients."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from detectpp.codegen.expressions import (
    INT,
    REAL,
    Expr,
    Value,
    clamp,
    constant,
    expr,
    maths,
    smaller,
    to_int,
    variable,
    varying,
    where,
)
from detectpp.codegen.formulas.common import AXES, CORNERS, SIDES, applied, input_sides
from detectpp.codegen.formulas.fields import Fields
from detectpp.codegen.formulas.filters import clipped
from detectpp.codegen.formulas.overlap import pixel_offsets, set_spread
from detectpp.codegen.formulas.scores import Scores
from detectpp.codegen.functions import Body, Function
from detectpp.core.vocabulary import BoxForm, Extra, PriorSource, Term, Unit

Pair = Sequence[Expr]
"""Something for x, and for y."""


class Prior(NamedTuple):
    point: Pair
    stride: Pair
    size: Pair


def read_box(fields: Fields, scores: Scores) -> Function:
    return _BoxReader(fields, scores).function()


class _BoxReader:
    def __init__(self, fields: Fields, scores: Scores) -> None:
        self.fields, self.scores, self.reading = fields, scores, fields.reading
        self.plan, self.heads, self.body = fields.reading.plan, fields.heads, Body()
        self._mean_bin: dict[str, Function] = {}

    def function(self) -> Function:
        body, extras, prior = self.body, self.plan.extras, self._prior()
        angle = None
        if extras.kind == Extra.ANGLE:
            term = extras.term
            turn = applied(term.function, self.fields.read("extras"))
            angle = body.let("angle", turn * varying("ANGLE_GAIN", term.gain) + varying("ANGLE_BIAS", term.bias))
        numbers = self._numbers(prior, angle)
        box = body.new("box")
        for name, number in zip(("cx", "cy", *SIDES) if angle else CORNERS, numbers, strict=True):
            body.set(box.member(name), number)
        if angle:
            body.set(box.member("angle"), angle)
            if self.reading.nms != "none":
                set_spread(body, box)
        body.set(box.member("score"), variable("score", REAL))
        body.set(box.member("class_id", INT), self._class_id())
        body.set(box.member("row", INT), self.fields.row)
        if extras.kind == Extra.KEYPOINTS:
            self._keypoints(box, prior)
        elif extras.kind == Extra.COEFFICIENTS:
            gain = body.let("objectness", self.scores.objectness()) if extras.times_objectness else 1
            with body.loop("k", constant("PROTOTYPES", extras.fields, is_public=True)) as k:
                body.set(box.member("coefficients", "real[]")[k], self.fields.read("extras", k) * gain)
        return body.function("read_box", "Return a row's box, in the input's pixels.", box)

    def _class_id(self) -> Expr:
        if self.fields.class_id:
            return self.fields.class_id
        if self.fields.has("class_ids"):
            return to_int(maths("rint", self.fields.read("class_ids")), -1, 2**24)
        return self.scores.class_id

    def _each_prior(self, name: str, column: str, axis: int) -> Expr:
        values = [head.priors[column][:, axis] for head in self.heads]
        if self.heads[0].source == PriorSource.TABLE:
            return varying(name, values[0], self.fields.cell)
        return self.fields.per_prior(name, values)

    def _pair(self, name: str, column: str, first: int = 0) -> Pair:
        """Return two columns of the priors. If they are equal, they share a name."""
        are_equal = all(np.array_equal(*head.priors[column][:, first : first + 2].T) for head in self.heads)
        return [
            self._each_prior(name if are_equal else f"{name}_{AXES[at].upper()}", column, first + at) for at in (0, 1)
        ]

    def _prior(self) -> Prior:
        body, fields, head = self.body, self.fields, self.heads[0]
        if head.source == PriorSource.ROIS:
            return self._roi()
        stride = self._pair("STRIDE", "stride")
        size: Pair = [self._each_prior(f"PRIOR_{side.upper()}", "size", at) for at, side in enumerate(SIDES)]
        point = self._on_grid(stride) if head.step_x else self._pair("PRIOR", "point")
        if not any(grid.clips_priors for grid in fields.grids):
            return Prior(self._lets("prior_x", "prior_y", point), stride, size)
        is_clipped = fields.per_level("CLIPS_PRIORS", [int(grid.clips_priors) for grid in fields.grids])
        point, ends = self._lets("middle_x", "middle_y", point), []
        for at, name in enumerate(CORNERS):
            corner = point[at % 2] - size[at % 2] / 2 if at < 2 else point[at % 2] + size[at % 2] / 2
            inside = clamp(corner, 0, input_sides(self.reading)[at % 2])
            ends.append(
                body.let(f"prior_{name}", inside if is_clipped.is_number() else where(is_clipped > 0, inside, corner))
            )
        size = self._lets("prior_width", "prior_height", [ends[at + 2] - ends[at] for at in (0, 1)])
        return Prior(self._lets("prior_x", "prior_y", [(ends[at] + ends[at + 2]) / 2 for at in (0, 1)]), stride, size)

    def _on_grid(self, stride: Pair) -> Pair:
        """Return the prior's point, from its cell and from where in a cell it lies."""
        fields = self.fields
        width = fields.per_level("GRID_WIDTH", [head.width for head in self.heads])
        place = self._lets("cell_x", "cell_y", [fields.cell % width, fields.cell // width])
        offsets = [np.round(head.priors["point"] / head.priors["stride"].astype(float), 6).T for head in self.heads]
        are_equal = all(np.array_equal(*own) for own in offsets)
        names = ["CELL_OFFSET" if are_equal else f"CELL_OFFSET_{axis.upper()}" for axis in AXES]
        return [(place[at] + fields.per_prior(names[at], [own[at] for own in offsets])) * stride[at] for at in (0, 1)]

    def _roi(self) -> Prior:
        low = self._lets("roi_x", "roi_y", [self.fields.read("rois", at) for at in (0, 1)])
        extra = pixel_offsets(self.reading)
        size = self._lets(
            "prior_width", "prior_height", [self.fields.read("rois", 2 + at) - low[at] + extra[at] for at in (0, 1)]
        )
        return Prior(self._lets("prior_x", "prior_y", [low[at] + size[at] / 2 for at in (0, 1)]), [expr(1)] * 2, size)

    def _lets(self, x_name: str, y_name: str, pair: Pair) -> Pair:
        return self.body.let(x_name, pair[0]), self.body.let(y_name, pair[1])

    def _numbers(self, prior: Prior, angle: Expr | None) -> Sequence[Expr]:
        """Return the corners, or the centre and size of an oriented box."""
        first, second = self._half("box_first"), self._half("box_second")
        if not self.reading.binding.export.decoded and self.plan.coding.form == BoxForm.CXCYWH:
            first, second = self._lets("tx", "ty", first), self._lets("tw", "th", second)
        match self.plan.coding.form:
            case BoxForm.XYXY:
                return [*self._centres(prior, first), *self._centres(prior, second)]
            case BoxForm.CXCYWH:
                centre = self._lets("cx", "cy", self._centres(prior, first))
                size = self._lets(*SIDES, self._sizes(prior, second))
                if angle:
                    return [*centre, *size]
                return [*(centre[at] - size[at] / 2 for at in (0, 1)), *(centre[at] + size[at] / 2 for at in (0, 1))]
            case BoxForm.SIDES:
                before = self._lets("left", "top", self._sizes(prior, first))
                after = self._lets("right", "bottom", self._sizes(prior, second))
                x, y = prior.point
                if not angle:
                    return [x - before[0], y - before[1], x + after[0], y + after[1]]
                along, across = self._lets("along", "across", [(after[at] - before[at]) / 2 for at in (0, 1)])
                cos, sin = maths("cos", angle), maths("sin", angle)
                centre = [x + along * cos - across * sin, y + along * sin + across * cos]
                return [*centre, before[0] + after[0], before[1] + after[1]]

    def _half(self, role: str) -> Pair:
        """Return two of the box's four numbers, as x and y."""
        coding = self.plan.coding
        first = self.scores.class_id * (4 * coding.bins) if coding.per_class else expr(0)
        pair = [self._number(role, first + at * coding.bins) for at in (0, 1)]
        return pair[::-1] if coding.y_first else pair

    def _number(self, role: str, field: Expr) -> Expr:
        if self.plan.coding.bins == 1:
            return self.fields.read(role, field)
        read = self.fields.read(role, field)
        reader, first = read.value, read.args[[each.value for each in read.value.parameters].index("field")]
        if reader.name not in self._mean_bin:
            name = "mean_bin" + "_second" * len(self._mean_bin)
            self._mean_bin[reader.name] = _mean_bin(
                name, reader, constant("BINS", self.plan.coding.bins, "for each number of a box")
            )
        return self._mean_bin[reader.name](first=first)

    def _unit(self, unit: Unit, prior: Prior) -> Pair:
        units = {Unit.PIXEL: [expr(1)] * 2, Unit.INPUT: input_sides(self.reading), Unit.STRIDE: prior.stride}
        return units.get(unit, prior.size)

    def _points(self, term: Term, prior: Prior, t: Pair, gain: Pair, bias: Value) -> Pair:
        unit = self._unit(term.unit, prior)
        return [prior.point[at] + (applied(term.function, t[at]) * gain[at] + bias) * unit[at] for at in (0, 1)]

    def _centres(self, prior: Prior, t: Pair) -> Pair:
        gain = self.fields.per_level("CENTRE_GAIN", [head.centre.gain for head in self.heads])
        bias = self.fields.per_level("CENTRE_BIAS", [head.centre.bias for head in self.heads])
        gains = [gain * variance for variance in self._pair("CENTRE_VARIANCE", "variances")]
        return self._points(self.heads[0].centre, prior, t, gains, bias)

    def _sizes(self, prior: Prior, t: Pair) -> Pair:
        term, variances = self.plan.coding.size, self._pair("SIZE_VARIANCE", "variances", 2)
        scaled = [t[at] * varying("SIZE_GAIN", term.gain) * variances[at] for at in (0, 1)]
        if term.limit != inf:
            scaled = [smaller(each, constant("SIZE_LIMIT", term.limit)) for each in scaled]
        return [
            applied(term.function, each) * unit for each, unit in zip(scaled, self._unit(term.unit, prior), strict=True)
        ]

    def _keypoints(self, box: Expr, prior: Prior) -> None:
        body, extras, term = self.body, self.plan.extras, self.plan.extras.term
        count = constant("KEYPOINTS", extras.fields // extras.point_size, is_public=True)
        if term.unit == Unit.BOX:
            corners = [box.member(name) for name in CORNERS]
            size = self._lets("box_width", "box_height", [corners[at + 2] - corners[at] for at in (0, 1)])
            prior = Prior(self._lets("box_x", "box_y", clipped(self.reading, corners)[:2]), prior.stride, size)
        with body.loop("k", count) as k:
            places = [k + at * count if extras.by_axis else k * extras.point_size + at for at in range(3)]
            x, y, visibility = (self.fields.read("extras", place) for place in places)
            point: Pair = (y, x) if self.plan.coding.y_first else (x, y)
            if not extras.are_absolute:
                gain, bias = varying("KEYPOINT_GAIN", term.gain), varying("KEYPOINT_BIAS", term.bias)
                point = self._points(term, prior, point, [gain] * 2, bias)
            for axis, value in zip(AXES, point, strict=True):
                body.set(box.member(f"keypoint_{axis}", "real[]")[k], value)
            if extras.point_size == 3:
                body.set(box.member("visibility", "real[]")[k], applied(extras.visibility, visibility))


def _mean_bin(name: str, reader: Function, bins: Expr) -> Function:
    body, first = Body(), variable("first", INT)
    with body.loop("bin", bins) as at:
        highest = body.fold("max", "highest", reader(field=first + at), -inf)
    with body.loop("bin", bins) as at:
        weight = body.let("weight", maths("exp", reader(field=first + at) - highest))
        total, moment = body.fold("sum", "total", weight), body.fold("sum", "moment", weight * at)
    return body.function(name, "Return the mean of a softmax over the bins from field `first` on.", moment / total)
