"""Reads the rows of lists, whose length may change from frame to frame. `decoding.unpack` describes packed lists."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import prod

from detectpp.codegen.expressions import (
    INT,
    REAL,
    Expr,
    Value,
    apply,
    constant,
    expr,
    maths,
    to_int,
    variable,
    where,
)
from detectpp.codegen.formulas.common import CELLS
from detectpp.codegen.formulas.fields import Fields, Output, as_number, dequantised, length_of, values_of
from detectpp.codegen.formulas.grids import Grid
from detectpp.codegen.functions import Body
from detectpp.decoding.reading import Reading
from detectpp.decoding.unpack import FIELDS_BY_CLASS, RECORD_BY_SCORE, classes_in_buffer, is_packed
from detectpp.devices.decode_plan import View, Views
from detectpp.errors import InputError
from detectpp.models.spec import Field

_MOST_IN_A_CLASS = 2**16


def fields_of(reading: Reading, outputs: Sequence[Output]) -> Fields:
    """Return the `Fields`, or the subclass of it, that can read these outputs."""
    binding, head = reading.binding, reading.plan.heads[0]
    export, is_unpacked = binding.export, binding.frame.shapes != [output.shape for output in outputs]
    if is_packed(export) and is_unpacked and binding.batch > 1:
        raise InputError("generated code cannot split a list that joins several images; give a frame of one image")
    if export.by_score:
        return RecordList(reading, outputs)
    if export.by_class:
        return ListByClass(reading, outputs)
    if is_packed(export) and is_unpacked and len(outputs) == 2 and outputs[0].shape[1:] == ():  # the count came first
        views = Views._make(view and view._replace(tensor=1 - view.tensor) for view in head.views)
        return RowList(reading, outputs, [Grid(replace(head, views=views))])
    return RowList(reading, outputs) if binding.is_list or head.views.rois else Fields(reading, outputs)


class RowList(Fields):
    """A list of consecutive rows. The length of the buffers gives its capacity."""

    @cached_property
    def _row_lengths(self) -> dict[int, int]:
        """Return the number of values in a row of each tensor. It is empty for channels first, where rows are fixed."""
        binding, views = self.reading.binding, self.heads[0].views
        tensors = [tensor for tensor in binding.parts[0].tensor_axes if tensor is not binding.object_masks]
        if any(tensor.axes != "nwc" and tensor.channels > 1 for tensor in tensors):
            return {}
        lengths = {view.tensor: view.cell_step for view in views._replace(filled_rows=None) if view}
        if masks := binding.object_masks:
            lengths[masks.view.tensor] = masks.cells
        return lengths

    @cached_property
    def _capacity(self) -> Expr:
        """Return the number of rows that the buffers can hold."""
        if not self._row_lengths:
            return constant("ROWS", self.heads[0].rows)
        tensor, row_length = next(iter(self._row_lengths.items()))
        return length_of(tensor, self.outputs[tensor].dtype) // row_length

    def size_checks(self) -> dict[int, Expr]:
        """Require whole rows in the first buffer, and the same number of rows in the others."""
        checks = super().size_checks()
        for index, (tensor, row_length) in enumerate(self._row_lengths.items()):
            length = length_of(tensor, self.outputs[tensor].dtype)
            checks[tensor] = length.equals(self._capacity * row_length) if index else (length % row_length).equals(0)
        return checks

    @cached_property
    def cells(self) -> Expr:
        """Return the number of rows in use: up to any count, and up to the first row of another image."""
        body, views = Body(), self.heads[0].views
        rows = body.let("room", self._capacity)
        if count := views.filled_rows:
            stored = as_number(values_of(count.tensor, self.outputs[count.tensor].dtype)[count.start])
            filled = body.let("count", dequantised(stored, *map(expr, self.quant_of(count.tensor))))
            rows = to_int(maths("ceil", filled), 0, rows)
        if image := self.reading.binding.parts[0].fields.get(Field.IMAGE):
            values = body.let("values", values_of(image.tensor, self.outputs[image.tensor].dtype))
            with body.loop("row", rows) as row:
                number = body.let("image", as_number(values[row * image.cell_step + image.channel]))
                rows = body.fold("min", "end", where(number.equals(0), rows, row), rows)
        if not body.statements:
            return rows
        return body.function("count_rows", "Return how many rows the list has.", rows, is_scalar=True)()


class ListByClass(Fields):
    """A list that is grouped by class, with each class read as a level.

    A class has a separate tensor, a part of one padded tensor, or a count followed by its rows in one flat buffer.
    """

    def __init__(self, reading: Reading, outputs: Sequence[Output]) -> None:
        shape, head = outputs[0].shape, reading.plan.heads[0]
        self._is_separate = len(outputs) > 1 or shape[1:] == (FIELDS_BY_CLASS,)
        self._is_padded = not self._is_separate and len(shape) > 2
        if self._is_separate or self._is_padded:
            classes = len(outputs) if self._is_separate else shape[-3]
        else:
            classes = classes_in_buffer(shape[-1], reading.spec.usual_classes)
        self._slots = slots = 1 if self._is_separate else prod(shape) // classes // FIELDS_BY_CLASS

        def view(old: View, level: int) -> View:
            if self._is_padded:
                return View(0, 0, 1, slots, channel=old.channel, start=level * FIELDS_BY_CLASS * slots)
            return View(level if self._is_separate else 0, 0, FIELDS_BY_CLASS, 1, channel=old.channel)

        without_ids = head.views._replace(class_ids=None)
        views = [Views._make(old and view(old, level) for old in without_ids) for level in range(classes)]
        super().__init__(reading, outputs, [Grid(replace(head, width=slots, views=of_class)) for of_class in views])
        self.class_id = self.level
        if not (self._is_separate or self._is_padded):
            self.next_start = variable("start", INT) + 1 + CELLS * FIELDS_BY_CLASS

    @cached_property
    def cells(self) -> Expr:
        """Return the number of rows of the current class."""
        dtype, slots = self.outputs[0].dtype, constant("PLACES", self._slots, "for each class")
        if self._is_padded:
            return slots
        if self._is_separate:
            rows = length_of(self.level, dtype) // FIELDS_BY_CLASS
        else:
            rows = to_int(as_number(values_of(0, dtype)[variable("start", INT)]), 0, slots)
        return Body().function("count_rows", "Return how many rows a class has.", rows, is_scalar=True)()

    @property
    def row(self) -> Expr:
        return self.level * constant("MOST_IN_A_CLASS", _MOST_IN_A_CLASS) + self.cell

    def size_checks(self) -> dict[int, Expr]:
        return {} if self._is_separate else super().size_checks()

    def _start(self, name: str, starts: list[int]) -> Expr:
        if self._is_padded:
            return self.level * FIELDS_BY_CLASS * self.cells
        return expr(0) if self._is_separate else variable("start", INT) + 1


class RecordList(Fields):
    """A list in a byte buffer: a 16-bit count, and then records of five floats and a 16-bit class id."""

    def __init__(self, reading: Reading, outputs: Sequence[Output]) -> None:
        super().__init__(reading, outputs)
        self._bytes, self._size = values_of(0, "uint8"), constant("RECORD_BYTES", RECORD_BY_SCORE.itemsize)
        body = Body()
        value = self._uint16_at(body, 2 + self.cell * self._size + 4 * FIELDS_BY_CLASS)
        self.class_id = body.function("read_class_id", "Return a row's class.", value)()
        offset = 2 + self.cell * self._size + 4 * variable("field", INT)
        self._float = Body().function(
            "read_field", "Return one field of a row.", apply("float_at", REAL, self._bytes, offset)
        )

    def _uint16_at(self, body: Body, offset: Value) -> Expr:
        """Return the little-endian 16-bit integer at a byte offset."""
        values, offset = body.let("values", self._bytes), body.let("place", offset)
        return apply("widen", INT, values[offset]) + 256 * apply("widen", INT, values[offset + 1])

    @cached_property
    def cells(self) -> Expr:
        """Return the stored count, limited to the buffer's capacity."""
        body, capacity = Body(), constant("RECORDS", prod(self.outputs[0].shape) // RECORD_BY_SCORE.itemsize)
        count = body.let("count", self._uint16_at(body, 0))
        rows = where(count < capacity, count, capacity)
        return body.function("count_rows", "Return how many rows the list has.", rows, is_scalar=True)()

    def read(self, role: str, field: Value = 0, cell: Expr | None = None) -> Expr:
        return self._float(field=self._first_field(role) + field)

    def stored(self, role: str, field: Value = 0) -> Expr:
        return self.read(role, field)

    def strided(self, role: str, field: Value = 0) -> None:
        return None
