"""Builds `read_box`, which decodes a row to a box in input pixels, with any keypoints, angle or mask coefficients."""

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
    lookup,
    maths,
    smaller,
    to_int,
    variable,
    where,
)
from detectpp.codegen.formulas.common import (
    AXES,
    CORNERS,
    SIDES,
    apply_function,
    corners_of,
    input_sides,
    keypoint_count,
)
from detectpp.codegen.formulas.fields import Fields
from detectpp.codegen.formulas.filters import clipped
from detectpp.codegen.formulas.overlap import pixel_offsets, set_spread
from detectpp.codegen.formulas.scores import Scores
from detectpp.codegen.functions import Body, Function
from detectpp.core.vocabulary import BoxForm, Extra, PriorSource, Term, Unit

Pair = Sequence[Expr]
"""One expression for x, and one for y."""


class Prior(NamedTuple):
    """The prior of the current row."""

    point: Pair
    stride: Pair
    size: Pair


def read_box(fields: Fields, scores: Scores) -> Function:
    """Return the generated function that decodes the current row."""
    return _BoxReader(fields, scores).function()


class _BoxReader:
    """A builder for `read_box`. Its methods add statements to one function body."""

    def __init__(self, fields: Fields, scores: Scores) -> None:
        self.fields, self.scores, self.reading = fields, scores, fields.reading
        self.plan, self.heads, self.body = fields.reading.plan, fields.heads, Body()
        self._mean_bin: dict[str, Function] = {}

    def function(self) -> Function:
        body, extras, prior = self.body, self.plan.extras, self._prior()
        angle = None
        if extras.kind == Extra.ANGLE:
            term = extras.term
            activated = apply_function(term.function, self.fields.read("extras"))
            angle = body.let("angle", activated * lookup("ANGLE_GAIN", term.gain) + lookup("ANGLE_BIAS", term.bias))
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

    def _prior_column(self, name: str, column: str, axis: int) -> Expr:
        """Return one number of the current row's prior, as a lookup in a table called `name`."""
        values = [head.priors[column][:, axis] for head in self.heads]
        if self.heads[0].source == PriorSource.TABLE:
            return lookup(name, values[0], self.fields.cell)
        return self.fields.per_prior(name, values)

    def _pair(self, name: str, column: str, first: int = 0) -> Pair:
        """Return two adjacent numbers of the current row's prior. If they are always equal, they share one table."""
        are_equal = all(np.array_equal(*head.priors[column][:, first : first + 2].T) for head in self.heads)
        return [
            self._prior_column(name if are_equal else f"{name}_{AXES[axis].upper()}", column, first + axis)
            for axis in (0, 1)
        ]

    def _prior(self) -> Prior:
        """Return the current row's prior: an ROI, a cell of a grid, or an entry of a table."""
        head = self.heads[0]
        if head.source == PriorSource.ROIS:
            return self._roi()
        stride = self._pair("STRIDE", "stride")
        size: Pair = [self._prior_column(f"PRIOR_{side.upper()}", "size", axis) for axis, side in enumerate(SIDES)]
        point = self._on_grid(stride) if head.step_x else self._pair("PRIOR", "point")
        if any(grid.clips_priors for grid in self.fields.grids):
            point, size = self._clip_prior(point, size)
        return Prior(self._let_pair("prior_x", "prior_y", point), stride, size)

    def _clip_prior(self, point: Pair, size: Pair) -> tuple[Pair, Pair]:
        """Return a prior's centre and size after clipping its corners to the input, on the levels that do so."""
        is_clipped = self.fields.per_level("CLIPS_PRIORS", [int(grid.clips_priors) for grid in self.fields.grids])
        point, corners = self._let_pair("middle_x", "middle_y", point), []
        for index, name in enumerate(CORNERS):
            axis = index % 2
            corner = point[axis] - size[axis] / 2 if index < 2 else point[axis] + size[axis] / 2
            inside = clamp(corner, 0, input_sides(self.reading)[axis])
            corner = inside if is_clipped.is_number() else where(is_clipped > 0, inside, corner)
            corners.append(self.body.let(f"prior_{name}", corner))
        size = self._let_pair("prior_width", "prior_height", [corners[axis + 2] - corners[axis] for axis in (0, 1)])
        return [(corners[axis] + corners[axis + 2]) / 2 for axis in (0, 1)], size

    def _on_grid(self, stride: Pair) -> Pair:
        """Return the prior's point, from its cell and its offset within that cell."""
        fields = self.fields
        width = fields.per_level("GRID_WIDTH", [head.width for head in self.heads])
        cell = self._let_pair("cell_x", "cell_y", [fields.cell % width, fields.cell // width])
        offsets = [np.round(head.priors["point"] / head.priors["stride"].astype(float), 6).T for head in self.heads]
        are_equal = all(np.array_equal(*of_level) for of_level in offsets)
        point = []
        for axis in (0, 1):
            name = "CELL_OFFSET" if are_equal else f"CELL_OFFSET_{AXES[axis].upper()}"
            offset = fields.per_prior(name, [of_level[axis] for of_level in offsets])
            point.append((cell[axis] + offset) * stride[axis])
        return point

    def _roi(self) -> Prior:
        """Return the current row's ROI as a prior."""
        low = self._let_pair("roi_x", "roi_y", [self.fields.read("rois", axis) for axis in (0, 1)])
        extra = pixel_offsets(self.reading)
        size = self._let_pair(
            "prior_width",
            "prior_height",
            [self.fields.read("rois", 2 + axis) - low[axis] + extra[axis] for axis in (0, 1)],
        )
        return Prior(
            self._let_pair("prior_x", "prior_y", [low[axis] + size[axis] / 2 for axis in (0, 1)]), [expr(1)] * 2, size
        )

    def _let_pair(self, x_name: str, y_name: str, pair: Pair) -> Pair:
        return self.body.let(x_name, pair[0]), self.body.let(y_name, pair[1])

    def _numbers(self, prior: Prior, angle: Expr | None) -> Sequence[Expr]:
        """Return the corners, or the centre and size of an oriented box."""
        first, second = self._half("box_first"), self._half("box_second")
        if not self.reading.binding.export.decoded and self.plan.coding.form == BoxForm.CXCYWH:
            first, second = self._let_pair("tx", "ty", first), self._let_pair("tw", "th", second)
        match self.plan.coding.form:
            case BoxForm.XYXY:
                return [*self._centres(prior, first), *self._centres(prior, second)]
            case BoxForm.CXCYWH:
                centre = self._let_pair("cx", "cy", self._centres(prior, first))
                size = self._let_pair(*SIDES, self._sizes(prior, second))
                if angle:
                    return [*centre, *size]
                return [
                    *(centre[axis] - size[axis] / 2 for axis in (0, 1)),
                    *(centre[axis] + size[axis] / 2 for axis in (0, 1)),
                ]
            case BoxForm.SIDES:
                before = self._let_pair("left", "top", self._sizes(prior, first))
                after = self._let_pair("right", "bottom", self._sizes(prior, second))
                x, y = prior.point
                if not angle:
                    return [x - before[0], y - before[1], x + after[0], y + after[1]]
                along, across = self._let_pair("along", "across", [(after[axis] - before[axis]) / 2 for axis in (0, 1)])
                cos, sin = maths("cos", angle), maths("sin", angle)
                centre = [x + along * cos - across * sin, y + along * sin + across * cos]
                return [*centre, before[0] + after[0], before[1] + after[1]]

    def _half(self, role: str) -> Pair:
        """Return the first or the second two of the box's four numbers, in the order x, y."""
        coding = self.plan.coding
        first = self.scores.class_id * (4 * coding.bins) if coding.per_class else expr(0)
        pair = [self._number(role, first + axis * coding.bins) for axis in (0, 1)]
        return pair[::-1] if coding.y_first else pair

    def _number(self, role: str, field: Expr) -> Expr:
        """Return one of the box's four numbers: a field, or the expected value of the bins that start there."""
        read = self.fields.read(role, field)
        if self.plan.coding.bins == 1:
            return read
        reader = read.value
        first_field = read.args[[parameter.value for parameter in reader.parameters].index("field")]
        if reader.name not in self._mean_bin:  # the two halves of a box may lie in two tensors
            name = "mean_bin_second" if self._mean_bin else "mean_bin"
            bins = constant("BINS", self.plan.coding.bins, "for each number of a box")
            self._mean_bin[reader.name] = _mean_bin(name, reader, bins)
        return self._mean_bin[reader.name](first=first_field)

    def _unit(self, unit: Unit, prior: Prior) -> Pair:
        """Return the length of a unit in input pixels."""
        units = {Unit.PIXEL: [expr(1)] * 2, Unit.INPUT: input_sides(self.reading), Unit.STRIDE: prior.stride}
        return units.get(unit, prior.size)

    def _points(self, term: Term, prior: Prior, t: Pair, gain: Pair, bias: Value) -> Pair:
        """Return the point that the offsets `t` from the prior stand for."""
        unit = self._unit(term.unit, prior)
        return [
            prior.point[axis] + (apply_function(term.function, t[axis]) * gain[axis] + bias) * unit[axis]
            for axis in (0, 1)
        ]

    def _centres(self, prior: Prior, t: Pair) -> Pair:
        """Decode two fields with the model's formula for centres."""
        gain = self.fields.per_level("CENTRE_GAIN", [head.centre.gain for head in self.heads])
        bias = self.fields.per_level("CENTRE_BIAS", [head.centre.bias for head in self.heads])
        gains = [gain * variance for variance in self._pair("CENTRE_VARIANCE", "variances")]
        return self._points(self.heads[0].centre, prior, t, gains, bias)

    def _sizes(self, prior: Prior, t: Pair) -> Pair:
        """Decode two fields with the model's formula for sizes."""
        term, variances = self.plan.coding.size, self._pair("SIZE_VARIANCE", "variances", 2)
        scaled = [t[axis] * lookup("SIZE_GAIN", term.gain) * variances[axis] for axis in (0, 1)]
        if term.limit != inf:
            scaled = [smaller(value, constant("SIZE_LIMIT", term.limit)) for value in scaled]
        return [
            apply_function(term.function, value) * unit
            for value, unit in zip(scaled, self._unit(term.unit, prior), strict=True)
        ]

    def _keypoints(self, box: Expr, prior: Prior) -> None:
        """Add the loop that decodes the keypoints into `box`."""
        body, extras, term = self.body, self.plan.extras, self.plan.extras.term
        count = keypoint_count(self.reading)
        if term.unit == Unit.BOX:
            corners = corners_of(box)
            size = self._let_pair("box_width", "box_height", [corners[side + 2] - corners[side] for side in (0, 1)])
            prior = Prior(self._let_pair("box_x", "box_y", clipped(self.reading, corners)[:2]), prior.stride, size)
        with body.loop("k", count) as k:
            indices = [k + part * count if extras.by_axis else k * extras.point_size + part for part in range(3)]
            x, y, visibility = (self.fields.read("extras", index) for index in indices)
            point: Pair = (y, x) if self.plan.coding.y_first else (x, y)
            if not extras.are_absolute:
                gain, bias = lookup("KEYPOINT_GAIN", term.gain), lookup("KEYPOINT_BIAS", term.bias)
                point = self._points(term, prior, point, [gain] * 2, bias)
            for axis, value in zip(AXES, point, strict=True):
                body.set(box.member(f"keypoint_{axis}", "real[]")[k], value)
            if extras.point_size == 3:
                body.set(box.member("visibility", "real[]")[k], apply_function(extras.visibility, visibility))


def _mean_bin(name: str, reader: Function, bins: Expr) -> Function:
    """Return the generated function that decodes a distribution over bins (DFL)."""
    body, first = Body(), variable("first", INT)
    with body.loop("bin", bins) as bin_index:
        highest = body.fold("max", "highest", reader(field=first + bin_index), -inf)
    with body.loop("bin", bins) as bin_index:
        weight = body.let("weight", maths("exp", reader(field=first + bin_index) - highest))
        total, moment = body.fold("sum", "total", weight), body.fold("sum", "moment", weight * bin_index)
    return body.function(name, "Return the mean of a softmax over the bins from field `first` on.", moment / total)
