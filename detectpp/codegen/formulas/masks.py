"""An object's mask at the photo's size, as `decoding.masks` and `decoding.taps` make it."""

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
    maths,
    smaller,
    to_int,
    total,
    variable,
    varying,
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
    """A mask is a small map of `cells`, resampled. A pixel belongs to it where the result is above `level`."""

    width: Expr  # of the map
    height: Expr
    cell_value: Expr  # of the `box`, at a `cell`
    columns: Expr  # the `axis` of the `box`: which pixels to make, and how they lie on the map
    rows: Expr
    taps: Expr  # the three cells that a `pixel` of an `axis` blends, and their weights
    level: Expr
    whole_input: Expr | None  # the placement of the input itself, if an object whose mask is empty there is dropped
    only_photo: Size | None  # if the masks were pasted into a photo already


def mask_of(fields: Fields) -> Mask | None:
    return _MaskMaker(fields).mask() if fields.reading.binding.mask_block else None


class _MaskMaker:
    def __init__(self, fields: Fields) -> None:
        self.fields, self.reading, self.rule = fields, fields.reading, fields.reading.spec.masks
        block = self.reading.binding.mask_block
        assert block
        self.block, self.are_logits = block, bool(self.rule) or self.reading.binding.has(Field.MASK_LOGITS)
        self.grid = (
            prototype_grid(self.reading, self.reading.input_size or (1, 1))
            if self.rule
            else (block.height, block.width)
        )
        self.is_of_boxes = not self.are_logits and spans_a_box(self.grid, self.reading.input_size)
        self.is_pasted = not (self.are_logits or self.is_of_boxes) and self.grid != self.reading.input_size
        self.cells = [
            constant(f"MASK_{side.upper()}", self.grid[1 - at], is_public=True) for at, side in enumerate(SIDES)
        ]
        self.corners = [BOX.member(f"input_{name}") for name in CORNERS]
        self.cell_size = (
            []
            if not self.reading.input_size
            else [
                constant(
                    f"MASK_CELL_{side.upper()}", self.reading.input_size[1 - at] / self.grid[1 - at], "in input pixels"
                )
                for at, side in enumerate(SIDES)
            ]
        )
        # The map then covers exactly the photo.
        self.is_plain = self.is_pasted or not self.reading.input_size or resize_of(self.reading) == "stretch"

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
        body, view, doc = Body(), self.block.view, "Return one cell of an object's small mask."
        values = body.let("values", values_of(view.tensor, self.fields.outputs[view.tensor].dtype))
        quant = self.fields.quant_of(view.tensor)
        scale, zero_point = varying("MASK_SCALE", quant.scale), varying("MASK_ZERO_POINT", quant.zero_point)
        if not self.rule:
            stored = values[BOX.member("row", INT) * self.cells[0] * self.cells[1] + _CELL]
            return body.function("mask_cell", doc, dequantised(as_number(stored), scale, zero_point))()
        with body.loop("k", constant("PROTOTYPES", self.block.channels, is_public=True)) as k:
            place = k * varying("PROTOTYPE_STEP", view.field_step) + _CELL * varying("MASK_CELL_STEP", view.cell_step)
            prototype = body.let("prototype", dequantised(as_number(values[place]), scale, zero_point))
            value = body.fold("sum", "mix", BOX.member("coefficients", "real[]")[k] * prototype)
        if self.rule.crop_first:
            x = body.let("x", _CELL % self.cells[0] * self.cell_size[0])
            y = body.let("y", _CELL // self.cells[0] * self.cell_size[1])
            x1, y1, x2, y2 = self.corners
            value = where(body.let("is_inside", all_of(x >= x1, x < x2, y >= y1, y < y2)), sigmoid(value), 0) - 0.5
        return body.function("mask_cell", doc, value)()

    def _axis(self, at: int, name: str) -> Expr:
        body, side = Body(), photo_sides()[at]
        ends = [self.corners[at], self.corners[at + 2]]
        if self.rule and self.rule.crop_first:  # resizing then spreads a mask by up to a cell
            ends = [ends[0] - self.cell_size[at], ends[1] + 2 * self.cell_size[at]]
        low, high = (
            body.let(word, on_photo(self.reading, end, at)) for word, end in zip(("low", "high"), ends, strict=True)
        )
        first, last = self._seen_part(body, at)
        axis = body.new("axis")
        for member, end, whole in (("begin", low, first), ("end", high, last)):
            edge = to_int(maths("ceil", end - 0.5 if self.is_of_boxes else end), first, last)
            body.set(axis.member(member, INT), edge if self.rule or self.is_of_boxes else whole)
        body.set(axis.member("cells", INT), self.cells[at])
        if self.is_of_boxes:
            body.set(axis.member("start"), low)
            body.set(axis.member("length"), high - low)
        else:
            body.set(axis.member("pixels", INT), side)
            if not self.is_plain:
                body.set(axis.member("factor"), self._factor)
                body.set(axis.member("start"), self._edges[at] * axis.member("factor"))
                body.set(axis.member("length"), self._edges[at + 2] * axis.member("factor"))
        doc = f"Return the {name} of the photo that an object's mask can cover, and how they lie on its small mask."
        return body.function(f"mask_{name}", doc, axis, is_scalar=True)()

    def _seen_part(self, body: Body, at: int) -> tuple[Expr, Expr]:
        """Return the ends of the part of the photo that lay in the input."""
        side = photo_sides()[at]
        if resize_of(self.reading) not in ("crop", "none") or not self.reading.input_size or self.is_pasted:
            return expr(0), side
        first, last = (
            maths("rint", on_photo(self.reading, end, at)) for end in (expr(0), input_sides(self.reading)[at])
        )
        return body.let("first_seen", to_int(first, 0, side)), body.let("last_seen", to_int(last, 0, side))

    @property
    def _edges(self) -> Sequence[Expr]:
        """The photo's left, top, width and height, in cells."""
        lengths = [*pads(self.reading), *(PLACEMENT.member(f"covered_{side}") for side in SIDES)]
        return [length / self.cell_size[at % 2] for at, length in enumerate(lengths)]

    @cached_property
    def _factor(self) -> Expr:
        body, value = Body(), variable("value", REAL)
        fraction = Body().function("fraction_of", "", maths("abs", value - maths("rint", value)), is_scalar=True)
        names = ("left", "top", "across", "down")
        edges = [body.let(name, edge) for name, edge in zip(names, self._edges, strict=True) if not edge.is_number()]
        factors = [1]
        while factors[-1] < max(size.value.value for size in self.cell_size):
            factors.append(2 * factors[-1])
        factor = expr(factors[-1])
        for each in reversed(factors[:-1]):
            misfit = body.let(f"misfit_{each}", total([fraction(value=edge * each) for edge in edges]))
            factor = where(misfit < 1e-4, each, factor)
        doc = "Return the least power of two that enlarges a small mask so that the photo's edges lie on whole pixels."
        return body.function("mask_factor", doc, factor, is_scalar=True)()

    def _taps(self) -> Expr:
        body, cells = Body(), _AXIS.member("cells", INT)
        start, length, factor = (_AXIS.member(name) for name in ("start", "length", "factor"))
        pixels = _AXIS.member("pixels", INT)
        if self.is_of_boxes:
            reads = [(body.let("at", (_PIXEL + 0.5 - start) / length * cells - 0.5), expr(1))]
        elif self.is_plain:
            reads = [(body.let("at", clamp((_PIXEL + 0.5) * cells / pixels - 0.5, 0, cells - 1)), expr(1))]
        else:  # two bilinear resizes in one: by the factor, and then to the photo's size
            enlarged = body.let(
                "enlarged", start + clamp((_PIXEL + 0.5) * length / pixels - 0.5, 0, larger(length - 1, 0))
            )
            whole = body.let("whole", maths("floor", enlarged))
            share = body.let("share", enlarged - whole)
            before = body.let("before", clamp((whole + 0.5) / factor - 0.5, 0, cells - 1))
            after = body.let("after", clamp((whole + 1.5) / factor - 0.5, 0, cells - 1))
            reads = [(before, 1 - share), (after, share)]
        first = body.let("first", to_int(maths("floor", reads[0][0]), 0, cells - 1))
        distance = variable("distance", REAL)
        nearness = Body().function("nearness", "", larger(1 - maths("abs", distance), 0))
        taps = body.new("taps")
        with body.loop("k", constant("TAPS", 3, "cells that a pixel blends, along each axis")) as k:
            weight = total([share * nearness(distance=at - first - k) for at, share in reads])
            body.set(taps.member("cell", "int[]")[k], smaller(first + k, cells - 1))
            body.set(
                taps.member("weight", "real[]")[k], where(first + k < cells, weight, 0) if self.is_of_boxes else weight
            )
        return body.function(
            "taps_of",
            "Return the cells that a pixel blends along one axis, and their weights in a bilinear resize.",
            taps,
        )()

    def _whole_input(self) -> Expr:
        body = Body()
        placement = body.new("placement")
        for at, (side, length) in enumerate(zip(SIDES, input_sides(self.reading), strict=True)):
            body.set(photo_sides()[at], length)
            body.set(gains()[at], 1)
            if not pads(self.reading)[at].is_number():
                body.set(pads(self.reading)[at], 0)
            body.set(placement.member(f"covered_{side}"), length)
        return body.function(
            "whole_input", "Return the placement of a photo that is the input itself.", placement, is_scalar=True
        )()
