"""Builds the formulas for an object's mask at the photo's size. They follow `decoding.masks` and `decoding.taps`."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from detectpp.codegen.expressions import (
    INT,
    REAL,
    Expr,
    all_of,
    clamp,
    constant,
    expr,
    larger,
    lookup,
    maths,
    smaller,
    to_int,
    total,
    variable,
    where,
)
from detectpp.codegen.formulas.common import BOX, CORNERS, PLACEMENT, SIDES, gains, input_sides, photo_sides, sigmoid
from detectpp.codegen.formulas.fields import Fields, as_number, dequantised, values_of
from detectpp.codegen.formulas.placement import on_photo, pads, resize_of
from detectpp.codegen.functions import Body
from detectpp.core.geometry import Size
from detectpp.decoding.masks import prototype_grid, spans_a_box
from detectpp.models.spec import Field

_AXIS, _PIXEL, _CELL = variable("axis", "axis"), variable("pixel", INT), variable("cell", INT)


class Mask(NamedTuple):
    """The formulas for masks. A mask is a small map of cells, which is resampled to the photo and then thresholded."""

    width: Expr  # of the map, in cells
    height: Expr
    cell_value: Expr  # the map of `box` at `cell`
    columns: Expr  # an `axis` record for `box`: the range of pixels to compute, and their position on the map
    rows: Expr
    taps: Expr  # the three cells that `pixel` blends along `axis`, and their weights
    level: Expr  # the threshold: a pixel belongs to the mask if its value is higher
    whole_input: Expr | None  # the identity placement, if objects whose masks are empty on the input are dropped
    only_photo: Size | None  # the only valid photo size, if the model has pasted its masks into the photo already


def mask_of(fields: Fields) -> Mask | None:
    """Return the formulas for masks, or None if the model has no masks."""
    return _MaskMaker(fields).mask() if fields.reading.binding.mask_tensor else None


class _MaskMaker:
    """A builder for the formulas in `Mask`."""

    def __init__(self, fields: Fields) -> None:
        reading, input_size = fields.reading, fields.reading.input_size
        self.fields, self.reading, self.rule = fields, reading, reading.spec.masks  # the rule is set for prototypes
        assert reading.binding.mask_tensor
        self.tensor = reading.binding.mask_tensor
        self.are_logits = bool(self.rule) or reading.binding.has(Field.MASK_LOGITS)
        if self.rule:
            self.grid = prototype_grid(reading, input_size or (1, 1))
        else:
            self.grid = self.tensor.height, self.tensor.width
        # The map covers the object's box, exactly the photo, or else the input with any padding.
        self.spans_box = not self.are_logits and spans_a_box(self.grid, input_size)
        self.is_pasted = not (self.are_logits or self.spans_box) and self.grid != input_size
        self.spans_photo = self.is_pasted or not input_size or resize_of(reading) == "stretch"
        self.corners = [BOX.member(f"input_{name}") for name in CORNERS]
        self.cells: list[Expr] = []
        self.cell_size: list[Expr] = []
        for side, axis in (("WIDTH", 1), ("HEIGHT", 0)):
            self.cells.append(constant(f"MASK_{side}", self.grid[axis], is_public=True))
            if input_size:
                cell_size = input_size[axis] / self.grid[axis]
                self.cell_size.append(constant(f"MASK_CELL_{side}", cell_size, "in input pixels"))

    def mask(self) -> Mask:
        return Mask(
            self.cells[0],
            self.cells[1],
            self._cell_value(),
            self._axis(0, "columns"),
            self._axis(1, "rows"),
            self._taps(),
            expr(0.5 if not self.are_logits else 0),
            self._whole_input() if self.rule and self.rule.drop_empty else None,
            self.grid if self.is_pasted else None,
        )

    def _cell_value(self) -> Expr:
        """Return one cell of an object's map: a stored value, or the prototypes weighted by its coefficients."""
        body, view, doc = Body(), self.tensor.view, "Return one cell of an object's small mask."
        values = body.let("values", values_of(view.tensor, self.fields.outputs[view.tensor].dtype))
        quant = self.fields.quant_of(view.tensor)
        scale, zero_point = lookup("MASK_SCALE", quant.scale), lookup("MASK_ZERO_POINT", quant.zero_point)
        if not self.rule:
            stored = values[BOX.member("row", INT) * self.cells[0] * self.cells[1] + _CELL]
            return body.function("mask_cell", doc, dequantised(as_number(stored), scale, zero_point))()
        with body.loop("k", constant("PROTOTYPES", self.tensor.channels, is_public=True)) as k:
            index = k * lookup("PROTOTYPE_STEP", view.field_step) + _CELL * lookup("MASK_CELL_STEP", view.cell_step)
            prototype = body.let("prototype", dequantised(as_number(values[index]), scale, zero_point))
            value = body.fold("sum", "mix", BOX.member("coefficients", "real[]")[k] * prototype)
        if self.rule.crop_first:
            x = body.let("x", _CELL % self.cells[0] * self.cell_size[0])
            y = body.let("y", _CELL // self.cells[0] * self.cell_size[1])
            x1, y1, x2, y2 = self.corners
            value = where(body.let("is_inside", all_of(x >= x1, x < x2, y >= y1, y < y2)), sigmoid(value), 0) - 0.5
        return body.function("mask_cell", doc, value)()

    def _axis(self, axis: int, name: str) -> Expr:
        """Return the call that fills the `axis` record for x (0) or y (1)."""
        body, side = Body(), photo_sides()[axis]
        ends = [self.corners[axis], self.corners[axis + 2]]
        if self.rule and self.rule.crop_first:  # resizing then spreads a mask by up to a cell
            ends = [ends[0] - self.cell_size[axis], ends[1] + 2 * self.cell_size[axis]]
        low, high = (
            body.let(label, on_photo(self.reading, end, axis)) for label, end in zip(("low", "high"), ends, strict=True)
        )
        first, last = self._visible_range(body, axis)
        record = body.new("axis")
        for member, end, limit in (("begin", low, first), ("end", high, last)):
            edge = to_int(maths("ceil", end - 0.5 if self.spans_box else end), first, last)
            body.set(record.member(member, INT), edge if self.rule or self.spans_box else limit)
        body.set(record.member("cells", INT), self.cells[axis])
        if self.spans_box:
            body.set(record.member("start"), low)
            body.set(record.member("length"), high - low)
        else:
            body.set(record.member("pixels", INT), side)
            if not self.spans_photo:
                body.set(record.member("factor"), self._factor)
                body.set(record.member("start"), self._edges[axis] * record.member("factor"))
                body.set(record.member("length"), self._edges[axis + 2] * record.member("factor"))
        doc = f"Return the {name} of the photo that an object's mask can cover, and how they lie on its small mask."
        return body.function(f"mask_{name}", doc, record, is_scalar=True)()

    def _visible_range(self, body: Body, axis: int) -> tuple[Expr, Expr]:
        """Return the first and the end pixel of the part of the photo that the network saw, along one axis."""
        side = photo_sides()[axis]
        if resize_of(self.reading) not in ("crop", "none") or not self.reading.input_size or self.is_pasted:
            return expr(0), side
        first, last = (
            maths("rint", on_photo(self.reading, end, axis)) for end in (expr(0), input_sides(self.reading)[axis])
        )
        return body.let("first_seen", to_int(first, 0, side)), body.let("last_seen", to_int(last, 0, side))

    @property
    def _edges(self) -> Sequence[Expr]:
        """Return the photo's left, top, width and height on the map, in cells."""
        lengths = [*pads(self.reading), *(PLACEMENT.member(f"covered_{side}") for side in SIDES)]
        return [length / self.cell_size[index % 2] for index, length in enumerate(lengths)]

    @cached_property
    def _factor(self) -> Expr:
        """Return the power of two by which the map is enlarged before the photo's part is cut out of it."""
        body, value = Body(), variable("value", REAL)
        fraction = Body().function("fraction_of", "", maths("abs", value - maths("rint", value)), is_scalar=True)
        names = ("left", "top", "across", "down")
        edges = [body.let(name, edge) for name, edge in zip(names, self._edges, strict=True) if not edge.is_number()]
        factors = [1]
        while factors[-1] < max(size.value.value for size in self.cell_size):
            factors.append(2 * factors[-1])
        factor = expr(factors[-1])
        for smaller_factor in reversed(factors[:-1]):
            misfit = body.let(
                f"misfit_{smaller_factor}", total([fraction(value=edge * smaller_factor) for edge in edges])
            )
            factor = where(misfit < 1e-4, smaller_factor, factor)
        doc = "Return the least power of two that enlarges a small mask so that the photo's edges lie on whole pixels."
        return body.function("mask_factor", doc, factor, is_scalar=True)()

    def _taps(self) -> Expr:
        """Return the call that gives the cells and weights with which one pixel is interpolated along one axis."""
        body, cells = Body(), _AXIS.member("cells", INT)
        start, length, factor = (_AXIS.member(name) for name in ("start", "length", "factor"))
        pixels = _AXIS.member("pixels", INT)
        if self.spans_box:
            samples = [(body.let("at", (_PIXEL + 0.5 - start) / length * cells - 0.5), expr(1))]
        elif self.spans_photo:
            samples = [(body.let("at", clamp((_PIXEL + 0.5) * cells / pixels - 0.5, 0, cells - 1)), expr(1))]
        else:  # two bilinear resizes in one: by the factor, and then to the photo's size
            enlarged = body.let(
                "enlarged", start + clamp((_PIXEL + 0.5) * length / pixels - 0.5, 0, larger(length - 1, 0))
            )
            whole = body.let("whole", maths("floor", enlarged))
            share = body.let("share", enlarged - whole)
            before = body.let("before", clamp((whole + 0.5) / factor - 0.5, 0, cells - 1))
            after = body.let("after", clamp((whole + 1.5) / factor - 0.5, 0, cells - 1))
            samples = [(before, 1 - share), (after, share)]
        first = body.let("first", to_int(maths("floor", samples[0][0]), 0, cells - 1))
        distance = variable("distance", REAL)
        nearness = Body().function("nearness", "", larger(1 - maths("abs", distance), 0))
        taps = body.new("taps")
        with body.loop("k", constant("TAPS", 3, "cells that a pixel blends, along each axis")) as k:
            weight = total([share * nearness(distance=position - first - k) for position, share in samples])
            body.set(taps.member("cell", "int[]")[k], smaller(first + k, cells - 1))
            body.set(
                taps.member("weight", "real[]")[k], where(first + k < cells, weight, 0) if self.spans_box else weight
            )
        return body.function(
            "taps_of",
            "Return the cells that a pixel blends along one axis, and their weights in a bilinear resize.",
            taps,
        )()

    def _whole_input(self) -> Expr:
        """Return the call that gives the placement for computing a mask on the input itself."""
        body = Body()
        placement = body.new("placement")
        for axis, (side, length) in enumerate(zip(SIDES, input_sides(self.reading), strict=True)):
            body.set(photo_sides()[axis], length)
            body.set(gains()[axis], 1)
            if not pads(self.reading)[axis].is_number():
                body.set(pads(self.reading)[axis], 0)
            body.set(placement.member(f"covered_{side}"), length)
        return body.function(
            "whole_input", "Return the placement of a photo that is the input itself.", placement, is_scalar=True
        )()
